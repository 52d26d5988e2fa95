//! What the agent has done, and what last went wrong.

use std::collections::VecDeque;

use jiff::Timestamp;
use readiness_common::{api::Time, metrics::Calls};
use serde::Serialize;

const DECISIONS: usize = 100;

#[derive(Clone, Serialize)]
pub struct Note {
    pub time: Time,
    pub message: String,
}

#[derive(Default)]
pub struct History {
    /// Newest first.
    pub decisions: VecDeque<Note>,
    pub last_error: Option<Note>,
    pub calls: Calls,
}

impl History {
    pub fn decided(&mut self, message: String, now: Timestamp) {
        self.decisions.truncate(DECISIONS - 1);
        self.decisions.push_front(Note { time: now.into(), message });
    }

    pub fn failed(&mut self, message: String, now: Timestamp) {
        self.last_error = Some(Note { time: now.into(), message });
    }
}
