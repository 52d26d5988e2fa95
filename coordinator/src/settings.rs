//! What the state machine is configured with.

use std::time::Duration;

use readiness_common::api::{Selector, Span};

#[derive(Clone)]
pub struct Settings {
    /// Where the Lease lives.
    pub namespace: String,
    /// This process's name in the Lease. No other process may ever have had it.
    pub identity: String,
    /// The nodes that this install serves.
    pub coverage: Selector,
    pub backstop_after: BackstopAfter,
    pub evaluations: bool,
    pub status_list_limit: usize,
}

/// How long a node's plan may stay undone before the leader applies it. `None` is never.
#[derive(Clone, Copy, PartialEq)]
pub struct BackstopAfter(pub Option<Duration>);

impl std::str::FromStr for BackstopAfter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "never" { Ok(Self(None)) } else { text.parse().map(|span: Span| Self(Some(span.get()))) }
    }
}
