//! What keeps this replica from being ready, apart from its watches.

use std::collections::BTreeMap;

use readiness_common::daemon::Shared;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Certificate,
    Crds,
}

/// Clones share their blockers.
#[derive(Clone, Default)]
pub struct Readiness(Shared<BTreeMap<Subject, String>>);

impl Readiness {
    /// Blocks it on something that has yet to be tried.
    pub fn expect(&self, subject: Subject, waiting: &str) {
        self.0.lock().insert(subject, waiting.into());
    }

    pub fn block(&self, subject: Subject, why: String) {
        if self.0.lock().insert(subject, why.clone()).as_ref() != Some(&why) {
            tracing::warn!("not ready: {why}");
        }
    }

    pub fn unblock(&self, subject: Subject) {
        self.0.lock().remove(&subject);
    }

    pub fn is_blocked_by(&self, subject: Subject) -> bool {
        self.0.lock().contains_key(&subject)
    }

    pub fn blockers(&self) -> Vec<String> {
        self.0.lock().values().cloned().collect()
    }
}
