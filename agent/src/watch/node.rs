//! The agent's own Node: the newest version seen, whether by the watch, a read or the answer to a patch.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use readiness_common::{
    api::Node,
    call::{Error, Reply, Request, decode, optional, paths},
    health::{Contact, WatchHealth},
    pacer::Pacer,
    time::Now,
    watch::Event,
};

use super::Snapshot;

/// A read of one Node that takes this long was kept waiting by a server that had stopped.
const STALLED: Duration = Duration::from_secs(5);

/// What became of the Node on its way to the current version.
#[derive(Default)]
pub struct Trail {
    /// Versions were missed, before those in `superseded`.
    pub has_gap: bool,
    /// Oldest first.
    pub superseded: Vec<Arc<Snapshot>>,
    /// Another writer may have changed our taints or annotations.
    pub tampered: bool,
    pub outage_ended: Option<Timestamp>,
}

/// What a patch that the server accepted did to the Node.
#[derive(Clone, Copy, PartialEq)]
pub enum Patched {
    Changed,
    Unchanged,
}

pub struct OwnNode {
    name: String,
    current: Option<Arc<Snapshot>>,
    /// Has a pause after a conflict or a failed call: `current` may be out of date, and is read at its end unless the
    /// watch is quicker.
    rereads: Pacer,
    trail: Trail,
    health: WatchHealth,
    contact: Contact,
}

impl OwnNode {
    pub fn new(name: &str, resource: &'static str) -> Self {
        Self {
            name: name.into(),
            current: None,
            rereads: Pacer::new(Duration::from_secs(1)),
            trail: Trail::default(),
            health: WatchHealth::new(resource),
            contact: Contact::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn health(&self) -> &WatchHealth {
        &self.health
    }

    pub fn current(&self) -> Option<&Arc<Snapshot>> {
        self.current.as_ref()
    }

    /// The Node, unless it is known to be out of date.
    pub fn writable(&self) -> Option<&Arc<Snapshot>> {
        self.current().filter(|_| self.deadline().is_none() && !self.contact.is_lost())
    }

    /// Since the last call.
    pub fn take_trail(&mut self) -> Trail {
        Trail { outage_ended: self.contact.outage_ended(), ..std::mem::take(&mut self.trail) }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.rereads.not_before()
    }

    pub fn read(&self) -> Request {
        Request::get(paths::named(paths::NODES, &self.name))
    }

    pub fn reread(&self, now: Now) -> Option<Request> {
        now.has_reached(self.deadline()).then(|| self.read())
    }

    pub fn take(&mut self, event: Event<Snapshot>, now: Now) {
        self.health.take(&event, now.time);
        match event {
            Event::Failed(_) => self.contact.failed(now.instant),
            _ => self.contact.answered(now),
        }
        match event {
            Event::Listed(mut found) => self.skip_to(found.pop()),
            Event::Changed(seen) if self.is_news(&seen.node) => {
                self.rereads.succeeded();
                self.trail.superseded.extend(self.current.clone());
                self.replace(Some(seen));
            }
            Event::Deleted(seen) if self.is_news(&seen.node) => self.replace(None),
            _ => {}
        }
    }

    pub fn take_read(&mut self, reply: Reply, started: Instant, now: Now) -> Result<(), String> {
        let found = self.note_read(optional(decode(reply)), started, now)?;
        self.skip_to(found);
        Ok(())
    }

    /// Takes a read that was only to show whether the server is still there. The watch has versions yet to deliver.
    pub fn take_contact(&mut self, reply: Reply, started: Instant, now: Now) -> Result<(), String> {
        self.note_read(optional(reply), started, now).map(drop)
    }

    /// Takes the answer to a patch of the Node or of its status.
    pub fn take_patched(&mut self, reply: Reply, started: Instant, now: Now) -> Result<Patched, Error> {
        let patched: Snapshot = decode(reply).inspect_err(|error| self.note_failed_patch(error, started, now))?;
        let outcome = if self.is_news(&patched.node) { Patched::Changed } else { Patched::Unchanged };
        let has_published = |before: &Arc<Snapshot>| before.node.conditions != patched.node.conditions;
        self.trail.superseded.extend(self.current.take().filter(has_published));
        self.current = Some(Arc::new(patched));
        self.rereads.succeeded();
        Ok(outcome)
    }

    fn note_failed_patch(&mut self, error: &Error, started: Instant, now: Now) {
        if error.is_outdated() {
            self.rereads.failed(now, error);
        } else if error.is_unavailable() {
            self.contact.failed(started);
            self.rereads.failed_briefly(now, error, STALLED);
        }
    }

    fn note_read<T>(&mut self, outcome: Result<T, Error>, started: Instant, now: Now) -> Result<T, String> {
        if outcome.is_err() || now.instant - started > STALLED {
            self.contact.failed(started);
        }
        match &outcome {
            Ok(_) => self.contact.answered(now),
            Err(error) => self.rereads.failed(now, error),
        }
        outcome.map_err(|error| format!("cannot read the Node: {error}"))
    }

    /// A patch's answer can overtake the watch.
    fn is_news(&self, seen: &Node) -> bool {
        self.current.as_ref().map(|current| &current.node.meta).is_none_or(|current| {
            !seen.meta.is_older_than(current) && seen.meta.resource_version != current.resource_version
        })
    }

    /// Takes a version that was read and not watched. In the versions between, anything may have happened.
    fn skip_to(&mut self, new: Option<Snapshot>) {
        if self.current.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.node != new.node) {
            self.trail = Trail { has_gap: true, tampered: true, ..Trail::default() };
        }
        self.replace(new);
    }

    fn replace(&mut self, new: Option<Snapshot>) {
        match (&self.current, &new) {
            (Some(old), Some(new)) => self.trail.tampered |= differ_in_ours(&old.node, &new.node),
            (_, None) => tracing::warn!(node = self.name, "the Node does not exist; waiting for it"),
            (None, Some(_)) => (self.trail.has_gap, self.trail.superseded) = (true, Vec::new()),
        }
        self.current = new.map(Arc::new);
        self.rereads.end_pause();
    }
}

fn differ_in_ours(old: &Node, new: &Node) -> bool {
    let [before, after] = [old, new].map(|node| node.taints.iter().filter(|taint| taint.is_allowed()));
    !before.eq(after) || old.meta.annotations != new.meta.annotations
}
