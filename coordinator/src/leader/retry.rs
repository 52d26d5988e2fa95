//! Paces the writes to one object, and notices when conflicts show that its cached version is stuck.

use std::time::Duration;

use readiness_common::{call::Error, pacer::Pacer, time::Now};

pub struct Retry {
    pub pacer: Pacer,
    /// In a row.
    conflicts: u8,
    stale_after: u8,
}

impl Retry {
    /// The cache counts as stale after `stale_after` conflicts.
    pub fn new(first_pause: Duration, stale_after: u8) -> Self {
        Self { pacer: Pacer::new(first_pause), conflicts: 0, stale_after }
    }

    pub fn succeeded(&mut self) {
        self.conflicts = 0;
        self.pacer.succeeded();
    }

    /// True if the object keeps turning out to have changed, and the watch does not say so.
    pub fn failed(&mut self, error: &Error, now: Now) -> bool {
        self.pacer.failed(now, error);
        self.conflicts += u8::from(error.is_outdated());
        let is_stale = self.conflicts == self.stale_after;
        if is_stale {
            self.conflicts = 0;
        }
        is_stale
    }
}
