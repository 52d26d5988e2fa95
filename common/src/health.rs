//! What a process knows of its own sight: how each watch is doing, and whether it has the API server.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::{call::Error, time::Now, watch::Event};

/// A call that fails and whose first retry succeeds kept nobody from writing.
const BLIP: Duration = Duration::from_secs(3);

/// How one watch is doing. A failure is first `Failing`, then `Relisted`, and over once the watch is open again.
pub struct WatchHealth {
    resource: &'static str,
    state: WatchState,
    last_heard: Option<Timestamp>,
    errors: u64,
}

enum WatchState {
    Sound,
    Failing(WatchFailure),
    /// The objects are current. But a list may succeed each time that the watch after it fails.
    Relisted(WatchFailure),
}

pub struct WatchFailure {
    /// When the first of an unbroken run of failures was.
    pub since: Timestamp,
    pub error: Error,
    /// The error in words, with the mend if there is one.
    pub message: String,
}

impl WatchHealth {
    pub fn new(resource: &'static str) -> Self {
        Self { resource, state: WatchState::Sound, last_heard: None, errors: 0 }
    }

    pub fn take<T>(&mut self, event: &Event<T>, now: Timestamp) {
        let before = match std::mem::replace(&mut self.state, WatchState::Sound) {
            WatchState::Sound => None,
            WatchState::Failing(failure) | WatchState::Relisted(failure) => Some(failure),
        };
        match (event, before) {
            (Event::Failed(error), before) => return self.fail(error, before, now),
            (Event::Listed(_), Some(failure)) => self.state = WatchState::Relisted(failure),
            (_, Some(_)) => tracing::info!(resource = self.resource, "watching again"),
            (_, None) => {}
        }
        self.last_heard = Some(now);
    }

    fn fail(&mut self, error: &Error, before: Option<WatchFailure>, now: Timestamp) {
        let message = error.about(self.resource);
        if before.as_ref().is_none_or(|before| before.message != message) {
            tracing::warn!("{message}");
        }
        let since = before.map_or(now, |before| before.since);
        self.state = WatchState::Failing(WatchFailure { since, error: error.clone(), message });
        self.errors += 1;
    }

    /// Set while what was last read may be out of date.
    pub fn failing(&self) -> Option<&WatchFailure> {
        match &self.state {
            WatchState::Failing(failure) => Some(failure),
            _ => None,
        }
    }

    /// Set until the watch is open again, so that the next change would be missed.
    pub fn broken(&self) -> Option<&WatchFailure> {
        match &self.state {
            WatchState::Sound => None,
            WatchState::Failing(failure) | WatchState::Relisted(failure) => Some(failure),
        }
    }

    pub fn resource(&self) -> &'static str {
        self.resource
    }

    /// `None` until the first list.
    pub fn last_heard(&self) -> Option<Timestamp> {
        self.last_heard
    }

    pub fn errors(&self) -> u64 {
        self.errors
    }
}

/// Whether a process has the API server, and when it last got it back.
#[derive(Clone, Copy, Default)]
pub struct Contact {
    lost_at: Option<Instant>,
    outage_ended: Option<Timestamp>,
}

impl Contact {
    /// A call that began at `started` has failed.
    pub fn failed(&mut self, started: Instant) {
        self.lost_at.get_or_insert(started);
    }

    pub fn answered(&mut self, now: Now) {
        let Some(lost_at) = self.lost_at.take() else { return };
        let away = now.instant.saturating_duration_since(lost_at);
        if away >= BLIP {
            tracing::info!(seconds = away.as_secs(), "the API server is back; stale heartbeats get time to be renewed");
            self.outage_ended = Some(now.time);
        }
    }

    pub fn is_lost(&self) -> bool {
        self.lost_at.is_some()
    }

    pub fn outage_ended(&self) -> Option<Timestamp> {
        self.outage_ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, now, refused};

    #[test]
    fn only_a_lasting_failure_is_an_outage() {
        let mut contact = Contact::default();
        contact.failed(now(0.).instant);
        assert!(contact.is_lost());
        contact.answered(now(2.));
        assert_eq!((contact.is_lost(), contact.outage_ended()), (false, None));
        contact.failed(now(3.).instant);
        contact.failed(now(5.).instant);
        contact.answered(now(6.));
        contact.answered(now(7.));
        assert_eq!(contact.outage_ended(), Some(at(6)));
    }

    #[test]
    fn a_watch_that_lists_and_fails_by_turns_has_been_broken_all_along() {
        let mut health = WatchHealth::new("nodes");
        let mut after = |event: Event<()>, second| {
            health.take(&event, at(second));
            (health.failing().is_some(), health.broken().map(|failure| failure.since))
        };
        assert_eq!(after(Event::Failed(refused(500)), 1), (true, Some(at(1))));
        assert_eq!(after(Event::Listed(Vec::new()), 2), (false, Some(at(1))));
        assert_eq!(after(Event::Failed(refused(403)), 3), (true, Some(at(1))));
        assert_eq!(after(Event::Alive, 4), (false, None));
        assert_eq!((health.errors(), health.last_heard()), (2, Some(at(4))));
    }
}
