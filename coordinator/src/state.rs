//! What the loop keeps, and the HTTP handlers read.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use readiness_common::{
    api::DaemonSet,
    client::{Contact, watch::Event},
};

use crate::{
    caches::{DAEMON_SETS, NODES, PROBES, RULES},
    index::Index,
    metrics::Activity,
};

#[derive(Default)]
pub struct State {
    pub index: Index,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    /// It holds the Lease, and has read the cluster afresh since it took it.
    pub leading: bool,
    pub activity: Activity,
    pub health: Health,
}

/// This replica's own condition.
pub struct Health {
    /// What keeps it from being ready, by subject.
    blockers: BTreeMap<&'static str, String>,
    /// By resource, since when its watch has been failing, and why.
    watch_failures: BTreeMap<&'static str, (Timestamp, String)>,
    /// As the calls for the Lease find it.
    pub contact: Contact,
    pub watch_errors: BTreeMap<&'static str, u64>,
    pub conflicts: BTreeMap<&'static str, u64>,
    pub admissions: BTreeMap<(&'static str, &'static str), u64>,
    pub backstop_writes: u64,
    pub certificate_expiry: Option<Timestamp>,
}

/// Longer than a watch may wait before it tries again.
const UNREADY_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub const CRDS: &str = "crds";
pub const CERTIFICATE: &str = "certificate";

impl Default for Health {
    fn default() -> Self {
        let results = |webhook| ["allowed", "denied", "error"].map(|result| ((webhook, result), 0));
        Self {
            blockers: [NODES, RULES, CRDS].map(|subject| (subject, format!("waiting to read the {subject}"))).into(),
            watch_failures: BTreeMap::new(),
            contact: Contact::default(),
            watch_errors: [NODES, RULES, PROBES, DAEMON_SETS].map(|resource| (resource, 0)).into(),
            conflicts: [NODES, RULES, PROBES].map(|resource| (resource, 0)).into(),
            admissions: ["validate", "mutate-node"].into_iter().flat_map(results).collect(),
            backstop_writes: 0,
            certificate_expiry: None,
        }
    }
}

impl Health {
    /// An outage of the API server is no reason for a replica to stop answering admission. Being blind without one is.
    pub fn blockers(&self, now: Timestamp) -> Vec<String> {
        let is_blind = self.has_read() && self.blind_for(now) >= UNREADY_AFTER;
        let failures = self.vital_failures().filter(|_| is_blind).map(|(_, why)| why);
        self.blockers.values().chain(failures).cloned().collect()
    }

    /// Since when changes to the Nodes or the rules have been missed.
    pub fn blind_since(&self) -> Option<Timestamp> {
        self.vital_failures().map(|(since, _)| *since).min()
    }

    /// For how long they have been missed although the API server was there.
    pub fn blind_for(&self, now: Timestamp) -> SignedDuration {
        match self.blind_since() {
            Some(since) if !self.contact.is_lost() => {
                now.duration_since(self.contact.outage_ended().map_or(since, |ended| ended.max(since)))
            }
            _ => SignedDuration::ZERO,
        }
    }

    fn vital_failures(&self) -> impl Iterator<Item = &(Timestamp, String)> {
        [NODES, RULES].into_iter().filter_map(|resource| self.watch_failures.get(resource))
    }

    pub fn is_blocked_by(&self, subject: &str) -> bool {
        self.blockers.contains_key(subject)
    }

    /// Blocks readiness on something that has yet to be tried.
    pub fn expect(&mut self, subject: &'static str) {
        self.blockers.insert(subject, format!("waiting for the {subject}"));
    }

    pub fn block(&mut self, subject: &'static str, why: String) {
        if self.blockers.insert(subject, why.clone()).as_ref() != Some(&why) {
            tracing::warn!("not ready: {why}");
        }
    }

    pub fn unblock(&mut self, subject: &str) {
        self.blockers.remove(subject);
    }

    /// Whether the nodes and the rules have been read at least once.
    pub fn has_read(&self) -> bool {
        !self.is_blocked_by(NODES) && !self.is_blocked_by(RULES)
    }

    pub fn heard<T>(&mut self, resource: &'static str, event: &Event<T>, now: Timestamp) {
        let Event::Failed(error) = event else {
            self.unblock(resource);
            // A list may succeed each time that the watch after it fails.
            if !matches!(event, Event::Listed(_)) && self.watch_failures.remove(resource).is_some() {
                tracing::info!(resource, "watching again");
            }
            return;
        };
        // No call for the Lease is made yet, so this is how a replica that starts during an outage learns of it.
        if !self.has_read() && error.is_unavailable() && error.code() != Some(429) {
            self.contact.failed(tokio::time::Instant::now());
        }
        let message = error.about(resource);
        *self.watch_errors.entry(resource).or_default() += 1;
        self.blockers.entry(resource).and_modify(|why| why.clone_from(&message));
        let (_, why) = self.watch_failures.entry(resource).or_insert((now, String::new()));
        if *why != message {
            tracing::warn!("{message}");
            *why = message;
        }
    }
}
