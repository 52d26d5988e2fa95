//! Whether a process has the API server, and when it last got it back.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// A call that fails and whose first retry succeeds kept nobody from writing.
const BLIP: Duration = Duration::from_secs(3);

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

    pub fn answered(&mut self, now: Timestamp) {
        if let Some(away) = self.lost_at.take().map(|lost| lost.elapsed()).filter(|away| *away >= BLIP) {
            tracing::info!(seconds = away.as_secs(), "the API server is back; stale heartbeats get time to be renewed");
            self.outage_ended = Some(now);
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
    use crate::fixtures::at;

    #[test]
    fn only_a_lasting_failure_is_an_outage() {
        let mut contact = Contact::default();
        contact.answered(at(0));
        contact.failed(Instant::now() + Duration::from_secs(60));
        assert!(contact.is_lost());
        contact.answered(at(1));
        assert_eq!((contact.is_lost(), contact.outage_ended()), (false, None));
        contact.failed(Instant::now() - BLIP);
        contact.failed(Instant::now());
        contact.answered(at(2));
        contact.answered(at(3));
        assert_eq!(contact.outage_ended(), Some(at(2)));
    }
}
