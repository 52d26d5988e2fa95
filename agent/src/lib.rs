//! The agent: it watches its own Node and the rules, and patches its own Node.
//!
//! ```text
//!          ┌───────────────── agent: one state machine ─────────────────┐
//! events ─▶│ watch (node, catalog) ──▶ probes ──▶ enforce ──▶ actions   │─▶ send ──▶ API server, checks
//!    ▲     └────────────────────────────────────────────────────────────┘     │
//!    └────────────────────────── replies, results ◀───────────────────────────┘     report only reads
//! ```
//!
//! It is a library so that the benchmark and the simulation can run many in one process.

mod action;
mod agent;
#[cfg(feature = "daemon")]
mod checks;
#[cfg(feature = "daemon")]
mod daemon;
mod enforce;
mod outcome;
mod probes;
#[cfg(feature = "daemon")]
mod report;
#[cfg(feature = "daemon")]
mod send;
#[cfg(test)]
mod tests;
mod watch;

#[cfg(feature = "daemon")]
pub use daemon::{Options, run};

/// The agent without its I/O, for the simulation. It is not a stable API.
#[doc(hidden)]
pub mod machine {
    pub use crate::{
        action::{Action, CheckId, CheckOrder, CheckResult, Feed, Purpose},
        agent::{Agent, Input},
        outcome::{Outcome, Trigger},
    };
}

pub const NAME: &str = "readiness-agent";
