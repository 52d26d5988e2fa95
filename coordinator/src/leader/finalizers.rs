//! Keeps our finalizer on each rule until it is deleted and no covered node has anything left of it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use readiness_common::{
    api::{FINALIZER, Meta},
    call::{Patch, Reply, Request, decode, paths},
    time::Now,
};
use serde_json::json;

use super::{
    agenda::Agenda,
    job::{Cluster, Feedback},
    retry::Retry,
};
use crate::watch::Feed;

/// Lets the agents' first writes for a new or deleted rule arrive.
const SETTLE: Duration = Duration::from_millis(200);
/// If admission undoes the write, it is due again at once.
const AFTER_WRITE: Duration = Duration::from_secs(1);

/// All by the rule's UID.
#[derive(Default)]
pub struct Finalizers {
    due: Agenda<String>,
    retries: BTreeMap<String, Retry>,
    writing: Option<String>,
}

impl Finalizers {
    pub fn is_busy(&self) -> bool {
        self.writing.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due.next()
    }

    /// The rule at position `at`, or its figures, may have changed.
    pub fn notice(&mut self, at: usize, cluster: Cluster<'_>, now: Now) {
        if let Some((meta, _)) = change_for(at, cluster) {
            let settled = now.instant + SETTLE;
            let due = self.retries.get(&meta.uid).map_or(settled, |retry| retry.pacer.delay(settled));
            self.due.set_at_latest(&meta.uid, due);
        }
    }

    pub fn forget_gone(&mut self, cluster: Cluster<'_>) {
        self.retries.retain(|uid, _| cluster.index.position_of(uid).is_some());
    }

    pub fn next(&mut self, cluster: Cluster<'_>, now: Now) -> Option<Request> {
        let mut due = std::iter::from_fn(|| self.due.pop_due(now));
        let (meta, change) = due.find_map(|uid| change_for(cluster.index.position_of(&uid)?, cluster))?;
        self.writing = Some(meta.uid.clone());
        Some(request(meta, change))
    }

    pub fn take(&mut self, reply: Reply, cluster: Cluster<'_>, now: Now) -> Option<Feedback> {
        let uid = self.writing.take()?;
        let retry = self.retries.entry(uid.clone()).or_insert_with(|| Retry::new(Duration::from_secs(1), 3));
        let feedback = match decode(reply) {
            Ok(written) => {
                retry.succeeded();
                retry.pacer.pause(now, AFTER_WRITE);
                Some(Feedback::Rule(written))
            }
            Err(error) => {
                if !error.is_outdated() {
                    tracing::warn!(name = cluster.index.inputs().name_of(&uid), %error, "cannot write a rule's finalizer");
                }
                retry.failed(&error, now).then_some(Feedback::Stale(Feed::Rules))
            }
        };
        self.due.set(&uid, retry.pacer.not_before());
        feedback
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum FinalizerEdit {
    Add,
    Remove,
}

/// What the finalizers of the rule at position `at` need, with the rule's latest metadata.
fn change_for(at: usize, Cluster { index, caches, .. }: Cluster<'_>) -> Option<(&Meta, FinalizerEdit)> {
    let (rule, tally) = (&index.inputs().rules[at], &index.figures().rules[at]);
    let meta = &caches.rules.get(rule.name())?.stored.meta;
    match (has_finalizer(meta), rule.is_deleted()) {
        (false, false) => Some((meta, FinalizerEdit::Add)),
        (true, true) if tally.work == 0 => Some((meta, FinalizerEdit::Remove)),
        _ => None,
    }
}

pub fn has_finalizer(rule: &Meta) -> bool {
    rule.finalizers.iter().any(|name| name == FINALIZER)
}

pub fn request(rule: &Meta, change: FinalizerEdit) -> Request {
    let mut finalizers: Vec<_> = rule.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER).collect();
    if change == FinalizerEdit::Add {
        finalizers.push(FINALIZER);
    }
    let patch = json!({"metadata": {"resourceVersion": rule.resource_version, "finalizers": finalizers}});
    Request::patch(paths::named(paths::RULES, &rule.name), Patch::Merge, patch)
}
