//! When the status of each rule and probe is written.
//!
//! Every agent watches these objects, so each write is a broadcast. They are coalesced, more so in a large cluster.

mod conditions;
mod probe;
mod rule;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

pub use conditions::ConditionWriter;
use readiness_common::{
    api::{Meta, Rule},
    call::{Error, Reply, Request, decode},
    event::{About, Announcement},
    time::Now,
};
use serde::Serialize;

use super::{
    agenda::Agenda,
    failures::Failures,
    job::{Cluster, Feedback},
    retry::Retry,
};
use crate::{action::Action, index::Index, watch::Feed};

/// Lets a node's agent act before its change is reported, so that one write covers both.
const SETTLE: Duration = Duration::from_millis(200);
const SECOND: Duration = Duration::from_secs(1);

/// The kind of object, and its UID.
type Key = (Feed, String);

struct Slot {
    /// Keeps writes apart, and spaces out retries.
    retry: Retry,
    /// The generation that has had its prompt first report.
    generation: i64,
    refusal_announced: bool,
}

pub struct Statuses {
    list_limit: usize,
    slots: BTreeMap<Key, Slot>,
    due: Agenda<Key>,
    writing: Option<Key>,
}

/// The least time between two status writes to one object. It grows with the number of agents that hear each.
fn interval(index: &Index) -> Duration {
    let nodes = index.nodes().len() as f64;
    let objects = (index.inputs().rules.len() + index.inputs().probes.len()) as f64;
    Duration::from_secs_f64((nodes / 250.).clamp(1., 20.).max(nodes * objects / 2500.).min(40.))
}

impl Statuses {
    pub fn new(list_limit: usize) -> Self {
        Self { list_limit, slots: BTreeMap::new(), due: Agenda::default(), writing: None }
    }

    pub fn is_busy(&self) -> bool {
        self.writing.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due.next()
    }

    pub fn forget_gone(&mut self, index: &Index) {
        let (rules, probes) = (index.inputs().rules.iter(), index.inputs().probes.iter());
        let present: BTreeSet<_> = rules.map(|rule| rule.uid()).chain(probes.map(|probe| probe.uid())).collect();
        self.slots.retain(|(_, uid), _| present.contains(uid.as_str()));
    }

    /// The object, or its figures, may have changed.
    pub fn notice(&mut self, feed: Feed, meta: &Meta, index: &Index, now: Now) {
        let key = (feed, meta.uid.clone());
        let new = || Slot { retry: Retry::new(SECOND, 3), generation: 0, refusal_announced: false };
        let slot = self.slots.entry(key.clone()).or_insert_with(new);
        // Whoever changed the spec or deleted the object is waiting for the answer.
        let is_awaited = slot.generation != meta.generation || meta.deletion_timestamp.is_some();
        slot.generation = meta.generation;
        let due = if is_awaited {
            slot.retry.pacer.delay(now.instant + SETTLE).min(now.instant + SECOND)
        } else {
            let gather = SETTLE.max(interval(index).saturating_sub(SECOND) / 2);
            slot.retry.pacer.delay(now.instant + gather)
        };
        self.due.set_at_latest(&key, due);
    }

    pub fn next(&mut self, cluster: Cluster<'_>, failures: &Failures, now: Now) -> Option<(Feed, Request)> {
        while let Some(key) = self.due.pop_due(now) {
            if !cluster.crds_are_current {
                self.due.set(&key, self.slots.contains_key(&key).then(|| now.instant + SECOND));
                continue;
            }
            let request = match key.0 {
                Feed::Rules => self.for_rule(&key.1, cluster, failures, now),
                _ => for_probe(&key.1, cluster, now),
            };
            if let Some((request, slot)) = request.zip(self.slots.get_mut(&key)) {
                slot.retry.pacer.pause(now, interval(cluster.index));
                return Some((self.writing.insert(key).0, request));
            }
        }
        None
    }

    pub fn take(
        &mut self,
        reply: Reply,
        cluster: Cluster<'_>,
        now: Now,
        actions: &mut Vec<Action>,
    ) -> Option<Feedback> {
        let key = self.writing.take()?;
        let slot = self.slots.get_mut(&key)?;
        let written = match key.0 {
            Feed::Rules => decode(reply).map(Feedback::Rule),
            _ => decode(reply).map(Feedback::Probe),
        };
        let Err(error) = written else {
            slot.retry.succeeded();
            return written.ok();
        };
        let is_stale = slot.retry.failed(&error, now);
        self.due.set(&key, slot.retry.pacer.not_before());
        let rule = cluster.index.position_of(&key.1).map(|at| &cluster.index.inputs().rules[at]);
        if !error.is_outdated() {
            tracing::warn!(name = cluster.index.inputs().name_of(&key.1), %error, "cannot write a status");
        }
        // Before Kubernetes 1.33, a rule that today's CRD would refuse may get no status either.
        if let Some(rule) = rule.filter(|_| error.code() == Some(422) && !slot.refusal_announced) {
            slot.refusal_announced = true;
            actions.push(Action::Announce(refusal(rule, &error)));
        }
        is_stale.then_some(Feedback::Stale(key.0))
    }

    fn for_rule(&self, uid: &str, cluster: Cluster<'_>, failures: &Failures, now: Now) -> Option<Request> {
        let (index, at) = (cluster.index, cluster.index.position_of(uid)?);
        let object = cluster.caches.rules.get(index.inputs().rules[at].name())?;
        let failed = failures.of_rule(index, at);
        // A deletion that agents are still working on is not worth a broadcast; one that is stuck is.
        if object.stored.is_deleted() && failed.is_empty() {
            return None;
        }
        let (stored, blank) = (object.status.as_ref(), Default::default());
        let status = rule::status(index, at, &failed, stored.unwrap_or(&blank), self.list_limit, now.time.into());
        write(Feed::Rules, &object.stored.meta, stored, &status)
    }
}

fn for_probe(uid: &str, Cluster { index, caches, .. }: Cluster<'_>, now: Now) -> Option<Request> {
    let at = index.inputs().probes.iter().position(|probe| probe.uid() == uid && !probe.is_deleted())?;
    let object = caches.probes.get(index.inputs().probes[at].name())?;
    let (stored, blank) = (object.status.as_ref(), Default::default());
    let status = probe::status(index, at, stored.unwrap_or(&blank), now.time.into());
    write(Feed::Probes, &object.stored.meta, stored, &status)
}

fn write<T: PartialEq + Serialize>(feed: Feed, meta: &Meta, stored: Option<&T>, status: &T) -> Option<Request> {
    (stored != Some(status)).then(|| Request::replace_status(feed.path(), meta, status))
}

fn refusal(rule: &Rule, error: &Error) -> Announcement {
    let faults: Vec<_> = rule.spec.clone().err().into_iter().chain(rule::warnings(rule)).collect();
    let message = format!("{}. Cannot write its status: {error}", faults.join(". "));
    Announcement::warning(About::Rule(&rule.meta), "StatusRefused", &message)
}
