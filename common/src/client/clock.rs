//! The API server's time, followed through its `Date` header, so that a node's wrong clock decides nothing.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::time::Now;

#[derive(Clone)]
pub struct Clock(Arc<Mutex<(Instant, Timestamp)>>);

impl Clock {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), Timestamp::now()))))
    }

    pub fn read(&self) -> Now {
        let (then, time) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let instant = Instant::now();
        Now { instant: instant.into_std(), time: time.checked_add(instant - then).unwrap_or(time) }
    }

    pub fn now(&self) -> Timestamp {
        self.read().time
    }

    /// The moment at which this clock will read `time`, or an hour from now if that is sooner.
    pub fn instant_of(&self, time: Timestamp) -> Instant {
        self.read().instant_of(time).into()
    }

    pub(super) fn observe(&self, header: &str, round_trip: Duration) {
        let Ok(date) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header) else { return };
        let corrected = correct(self.now(), date, round_trip);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (Instant::now(), corrected);
    }
}

/// The header drops fractions and was written during the round trip. An estimate that agrees with it is kept.
fn correct(estimate: Timestamp, date: Timestamp, round_trip: Duration) -> Timestamp {
    let latest = date.checked_add(Duration::from_secs(1) + round_trip).unwrap_or(date);
    match estimate.duration_since(latest) {
        ahead if ahead > SignedDuration::from_secs(1) => date,
        _ => estimate.clamp(date, latest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn only_an_estimate_that_the_header_rules_out_is_moved() {
        for (estimate, round_trip, corrected) in [(1, 0, 1), (5, 9, 5), (-600, 0, 0), (600, 9, 0), (2, 0, 1)] {
            assert_eq!(correct(at(estimate), at(0), Duration::from_secs(round_trip)), at(corrected), "{estimate}");
        }
    }
}
