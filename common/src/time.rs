//! The time, as a value. A state machine is handed it, and never reads a clock.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Now {
    /// This process's monotonic clock, which times retries and leadership.
    pub instant: Instant,
    /// The API server's clock, which dates everything that is stored.
    pub time: Timestamp,
}

impl Now {
    /// The moment at which the API server's clock will read `time`, or an hour from now if that is sooner.
    pub fn instant_of(self, time: Timestamp) -> Instant {
        let wait = time.duration_since(self.time).clamp(SignedDuration::ZERO, SignedDuration::from_hours(1));
        self.instant + wait.unsigned_abs()
    }

    pub fn has_reached(self, deadline: Option<Instant>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.instant)
    }
}

pub fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}
