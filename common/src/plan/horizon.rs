//! Every comparison with the time goes through here, so a plan cannot forget a deadline.

use jiff::{SignedDuration, Timestamp};

use crate::api::Span;

/// A timestamp further ahead than this is not believed.
const TOLERATED_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// How far two processes that follow the API server's `Date` header can disagree.
pub(super) const CLOCK_GRAIN: SignedDuration = SignedDuration::from_secs(2);

pub(super) struct Horizon {
    pub now: Timestamp,
    /// The first moment at which one of the comparisons made so far would come out differently.
    pub wake: Option<Timestamp>,
}

impl Horizon {
    pub fn new(now: Timestamp) -> Self {
        Self { now, wake: None }
    }

    pub fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        self.now >= time
    }

    /// Whether `time` is at most `margin` ahead.
    pub fn within(&mut self, time: Timestamp, margin: SignedDuration) -> bool {
        self.reached(time.checked_sub(margin).unwrap_or(Timestamp::MIN))
    }

    /// `time`, unless it is too far ahead to believe.
    pub fn credible(&mut self, time: Option<Timestamp>) -> Option<Timestamp> {
        time.filter(|time| self.within(*time, TOLERATED_SKEW))
    }

    /// `time`, unless it has yet to come.
    pub fn past(&mut self, time: Option<Timestamp>) -> Option<Timestamp> {
        time.filter(|time| self.within(*time, CLOCK_GRAIN))
    }

    /// When a delay that began at `start` ends, or `None` if it has. With no credible start, it has.
    pub fn pending(&mut self, start: Timestamp, delay: Span) -> Option<Timestamp> {
        if delay.get().is_zero() {
            return None;
        }
        let end = after(self.credible(Some(start))?, delay);
        (!self.reached(end)).then_some(end)
    }
}

pub(super) fn after(start: Timestamp, span: Span) -> Timestamp {
    start.checked_add(span.get()).unwrap_or(Timestamp::MAX)
}
