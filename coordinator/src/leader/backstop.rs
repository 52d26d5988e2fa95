//! The backstop: when the leader is to carry out a plan that a node's agent has left undone.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use readiness_common::{api::Node, tally::Name, time::Now};

use super::agenda::Agenda;
use crate::{
    index::{Entry, Need},
    settings::BackstopAfter,
};

/// How long agents get to clean up after a deleted rule.
const CLEAN_UP_AFTER: Duration = Duration::from_secs(2);
/// With the backstop off, how long they get before their node counts as failed.
const FAIL_AFTER: Duration = Duration::from_secs(15);

/// A node whose plan is not empty.
struct Undone {
    /// The version from which on its annotations have not changed. If they do, its agent is at work.
    node: Arc<Node>,
    since: Instant,
}

pub struct Backstop {
    after: Option<Duration>,
    undone: BTreeMap<Name, Undone>,
    /// When to patch each.
    pub writes: Agenda<Name>,
    /// With the backstop off, when to list each as failed.
    pub give_ups: Agenda<Name>,
}

impl Backstop {
    pub fn new(BackstopAfter(after): BackstopAfter) -> Self {
        Self { after, undone: BTreeMap::new(), writes: Agenda::default(), give_ups: Agenda::default() }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.undone.keys()
    }

    /// Puts the node on the agendas, or takes it off. `entry` is `None` if it is gone.
    pub fn schedule(&mut self, name: &Name, entry: Option<&Entry>, now: Now) {
        let before = self.undone.remove(name);
        let Some((entry, need)) = entry.and_then(|entry| Some((entry, entry.summary.need?))) else {
            self.writes.set(name, None);
            self.give_ups.set(name, None);
            return;
        };
        let undone = match before {
            Some(before) if is_untouched(&before.node, &entry.node) => before,
            _ => Undone { node: entry.node.clone(), since: now.instant },
        };
        let patience = self.patience(need);
        self.writes.set(name, patience.map(|patience| undone.since + patience));
        self.give_ups.set(name, patience.is_none().then(|| undone.since + FAIL_AFTER));
        self.undone.insert(name.clone(), undone);
    }

    /// Whether the node's agent has had the time that `--backstop-after` allows.
    pub fn is_overdue(&self, name: &Name, now: Now) -> bool {
        now.has_reached(self.undone.get(name).zip(self.after).map(|(undone, after)| undone.since + after))
    }

    /// How long the agent gets. `None` is for ever.
    fn patience(&self, need: Need) -> Option<Duration> {
        match need {
            Need::Routine => self.after,
            Need::CleanUp => Some(self.after.map_or(CLEAN_UP_AFTER, |after| after.min(CLEAN_UP_AFTER))),
            Need::Rebooted => Some(Duration::ZERO),
        }
    }
}

fn is_untouched(old: &Node, new: &Node) -> bool {
    old.meta.uid == new.meta.uid && old.meta.annotations == new.meta.annotations
}
