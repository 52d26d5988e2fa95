//! Delays between retries: growing, capped, and jittered so that a fleet does not come back in step.
//!
//! The jitter comes from the thread's `fastrand`, so seeding that replays it.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{call::Error, time::Now};

const LONGEST: Duration = Duration::from_secs(25);

/// Says when something may be tried next.
pub struct Pacer {
    backoff: Backoff,
    not_before: Option<Instant>,
}

impl Pacer {
    /// `first` is the first step of its backoff.
    pub fn new(first: Duration) -> Self {
        Self { backoff: Backoff::starting_at(first), not_before: None }
    }

    /// The end of the latest pause, which may be past.
    pub fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    pub fn paused_until(&self, now: Now) -> Option<Instant> {
        self.not_before.filter(|time| *time > now.instant)
    }

    pub fn is_ready(&self, now: Now) -> bool {
        self.paused_until(now).is_none()
    }

    /// `due`, or the end of the pause if that is later.
    pub fn delay(&self, due: Instant) -> Instant {
        self.not_before.map_or(due, |time| time.max(due))
    }

    pub fn pause(&mut self, now: Now, length: Duration) {
        self.not_before = Some(now.instant + length);
    }

    /// Pauses for the next step of the backoff, but no longer than `longest`.
    pub fn back_off(&mut self, now: Now, longest: Duration) {
        let step = self.backoff.delay();
        self.pause(now, step.min(longest));
    }

    /// Pauses for the next step of the backoff, or for as long as the server asked.
    pub fn failed(&mut self, now: Now, error: &Error) {
        self.failed_briefly(now, error, Duration::MAX);
    }

    /// As `failed`, but for no longer than `longest`.
    pub fn failed_briefly(&mut self, now: Now, error: &Error, longest: Duration) {
        let step = self.backoff.after(error);
        self.pause(now, step.min(longest));
    }

    /// Starts the backoff anew. A pause that is under way stands.
    pub fn succeeded(&mut self) {
        self.backoff.reset();
    }

    pub fn end_pause(&mut self) {
        self.not_before = None;
    }
}

pub struct Backoff {
    builder: ExponentialBuilder,
    steps: ExponentialBackoff,
}

impl Backoff {
    pub fn starting_at(first: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(LONGEST).without_max_times();
        Self { builder, steps: builder.build() }
    }

    /// Between half of the next step and all of it.
    pub fn delay(&mut self) -> Duration {
        jitter(self.steps.next().unwrap_or(LONGEST))
    }

    /// As `delay`, but no sooner than the server asked for.
    pub fn after(&mut self, error: &Error) -> Duration {
        let asked = match error {
            Error::Refused { retry_after: Some(asked), .. } => asked.mul_f64(1. + fastrand::f64()).min(LONGEST),
            _ => Duration::ZERO,
        };
        self.delay().max(asked)
    }

    pub fn reset(&mut self) {
        self.steps = self.builder.build();
    }
}

pub fn jitter(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + fastrand::f64() / 2.)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{now, refused};

    fn pause_after(pacer: &mut Pacer, error: &Error) -> f64 {
        pacer.failed(now(0.), error);
        (pacer.paused_until(now(0.)).unwrap() - now(0.).instant).as_secs_f64()
    }

    #[test]
    fn pauses_double_up_to_a_limit_and_start_over_after_a_success() {
        let mut pacer = Pacer::new(Duration::from_secs(4));
        for step in [4., 8., 16., 25., 25.] {
            assert!((step / 2. ..=step).contains(&pause_after(&mut pacer, &refused(500))), "{step}");
        }
        pacer.succeeded();
        assert!(!pacer.is_ready(now(12.)) && pacer.is_ready(now(25.)));
        assert!(pause_after(&mut pacer, &refused(500)) <= 4.);
    }

    #[test]
    fn a_pause_is_as_long_as_the_server_asks() {
        let busy = Error::Refused { code: 429, message: String::new(), retry_after: Some(Duration::from_secs(7)) };
        assert!((7. ..=14.).contains(&pause_after(&mut Pacer::new(Duration::from_secs(1)), &busy)));
    }
}
