//! A deterministic simulation of the whole system. The agents and coordinators are the real state machines.
//!
//! ```text
//! cast (operator, hosts, faults) ──▶ store ◀── network ◀──▶ process (agent, coordinator, their watches)
//!                                      │
//!                                      └──▶ judge, which shares no code with `plan`
//! ```
//!
//! All of it happens on one thread and one queue, and every choice comes from the seed.

mod cast;
mod clock;
mod features;
mod judge;
mod network;
mod process;
mod simulation;
pub mod store;
mod story;
mod world;

pub use judge::Counts;
pub use simulation::{Failure, Options, Summary, run, run_with};
