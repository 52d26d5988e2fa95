//! A real control plane on loopback, with our daemons as child processes. The tests, demo and benchmark share it.
//!
//! Helpers here panic on failure, as a test would.

mod audit;
mod cluster;
mod daemons;
mod history;
mod objects;
pub mod pki;
mod process;
pub mod proxy;
mod wait;
pub mod web;

pub use audit::Call;
pub use cluster::{Cluster, Options};
pub use daemons::Daemon;
pub use history::History;
pub use objects::*;
pub use process::{Process, binary, free_port, repository};
pub use wait::{eventually, eventually_within, past};
