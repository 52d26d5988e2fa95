//! The coordinator: it reports on rules, admits them, and backs up the agents, which work without it.
//!
//! ```text
//!          ┌────────────── coordinator: one state machine ──────────────┐
//! events ─▶│ watch ──▶ index ──▶ leader's jobs ──▶ actions ◀── election │─▶ send ──▶ API server
//!    ▲     └────────────────────────────────────────────────────────────┘     │
//!    └───────────────────────────────── replies ◀─────────────────────────────┘   webhook and metrics only read
//! ```
//!
//! It is a library so that the simulation can run it.

mod action;
#[cfg(feature = "daemon")]
mod cleanup;
mod coordinator;
#[cfg(feature = "daemon")]
mod daemon;
mod election;
mod index;
#[cfg(feature = "daemon")]
mod installation;
mod leader;
#[cfg(feature = "daemon")]
mod metrics;
#[cfg(feature = "daemon")]
mod options;
#[cfg(feature = "daemon")]
mod readiness;
#[cfg(feature = "daemon")]
mod send;
mod settings;
#[cfg(test)]
mod tests;
mod watch;
#[cfg(feature = "daemon")]
mod webhook;

#[cfg(feature = "daemon")]
pub use daemon::main;

/// The coordinator without its I/O, for the simulation. It is not a stable API.
#[doc(hidden)]
pub mod machine {
    pub use crate::{
        action::{Action, Ticket},
        coordinator::{Coordinator, Input},
        settings::{BackstopAfter, Settings},
        watch::Feed,
    };
}
