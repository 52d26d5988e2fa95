//! Simulated time.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use readiness_common::time::Now;

/// A moment since the start of a run, or a length of time.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
const START: i64 = 1_800_000_000 * SECOND;
/// Only differences from it matter.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(START + time).expect("a time in range")
}

/// In whole seconds, as Kubernetes stores it.
pub fn stamp(time: Millis) -> String {
    timestamp(time - time.rem_euclid(SECOND)).to_string()
}

pub fn parse(text: &str) -> Option<Millis> {
    Some(text.parse::<Timestamp>().ok()?.as_millisecond() - START)
}

/// The time as a process has it whose estimate of the API server's clock is off by `skew`.
pub fn now(time: Millis, skew: Millis) -> Now {
    Now { instant: *ORIGIN + duration(time), time: timestamp(time + skew) }
}

/// Rounded up, so that a timer never fires early.
pub fn moment(instant: Instant) -> Millis {
    millis(instant.duration_since(*ORIGIN))
}

pub fn millis(length: Duration) -> Millis {
    length.as_nanos().div_ceil(1_000_000) as Millis
}

pub fn duration(length: Millis) -> Duration {
    Duration::from_millis(length.unsigned_abs())
}
