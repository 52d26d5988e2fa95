//! Every node's plan, and the figures that follow from them. No I/O and no clock.
//!
//! A change to a node costs one plan, however large the cluster. A change to the `World` costs one for each node.

mod background;
mod summary;
mod tally;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use readiness_common::{
    api::{DaemonSet, Node, Probe, Rule, Selector},
    plan::{Insight, NewRules},
};
pub use summary::{Need, Row, Summary, has_bit};
pub use tally::{Name, ProbeTally, Tally};

use self::{background::Background, summary::summarize, tally::Way};

/// All that a node's summary depends on, besides the node and the time.
#[derive(Clone, Default)]
pub struct World {
    pub rules: Vec<Arc<Rule>>,
    pub probes: Vec<Arc<Probe>>,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    pub coverage: Selector,
    pub new_rules: NewRules,
    /// When this replica last got the API server back.
    pub outage_ended: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

pub struct Entry {
    pub node: Arc<Node>,
    pub summary: Summary,
    /// Why its plan stays undone. It clears when nothing is left to do.
    pub failure: Option<Failure>,
    background: Background,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    /// In the order of `World::rules`.
    pub rules: Vec<Tally>,
    /// In the order of `World::probes`.
    pub probes: Vec<ProbeTally>,
    pub unowned: usize,
    pub overridden: usize,
    wakes: BTreeSet<(Timestamp, Name)>,
}

/// What has changed since the leader last looked.
#[derive(Default)]
pub struct Changes {
    pub nodes: BTreeSet<Name>,
    /// Positions in `World::rules`.
    pub rules: BTreeSet<usize>,
    pub probes: bool,
    /// The `World` is new, so positions have moved and everything may differ.
    pub everything: bool,
}

#[derive(Default)]
pub struct Index {
    world: World,
    nodes: BTreeMap<Name, Entry>,
    figures: Figures,
    changes: Changes,
}

impl Figures {
    fn take(&mut self, way: Way, name: &Name, Entry { summary, failure, .. }: &Entry) {
        for row in &summary.rows {
            self.rules[row.rule].take(way, name, row, summary.covered, failure.is_some());
        }
        for (at, status, outranked) in &summary.probes {
            self.probes[*at].take(way, *status, *outranked);
        }
        way.count(&mut self.unowned, summary.unowned);
        way.count(&mut self.overridden, summary.overridden);
        way.list(&mut self.wakes, summary.wake.map(|time| (time, name.clone())));
    }
}

impl Entry {
    pub fn row(&self, rule: usize) -> Option<&Row> {
        self.summary.rows.iter().find(|row| row.rule == rule)
    }

    pub fn is_limited(&self) -> bool {
        self.summary.rows.iter().any(|row| row.limited)
    }

    /// What `summary` was planned with.
    pub fn insight(&self) -> &Insight {
        &self.background.insight
    }

    fn new(
        node: Arc<Node>,
        world: &World,
        now: Timestamp,
        failure: Option<Failure>,
        mut background: Background,
    ) -> Self {
        background.update(&node, world, now);
        let entry =
            Self { summary: summarize(&node, world, now, &mut background.insight), node, failure: None, background };
        Self { failure: failure.filter(|_| entry.summary.need.is_some() || entry.is_limited()), ..entry }
    }
}

impl Index {
    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn figures(&self) -> &Figures {
        &self.figures
    }

    pub fn nodes(&self) -> &BTreeMap<Name, Entry> {
        &self.nodes
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &Tally)> + Clone {
        self.world.rules.iter().map(Arc::as_ref).zip(&self.figures.rules)
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub fn set_world(&mut self, world: World, now: Timestamp) {
        let (rules, probes) =
            (vec![Tally::default(); world.rules.len()], vec![ProbeTally::default(); world.probes.len()]);
        self.figures = Figures { rules, probes, ..Figures::default() };
        for (name, entry) in &mut self.nodes {
            *entry = Entry::new(
                entry.node.clone(),
                &world,
                now,
                entry.failure.take(),
                std::mem::take(&mut entry.background),
            );
            self.figures.take(Way::In, name, entry);
        }
        self.world = world;
        self.changes = Changes { everything: true, ..Changes::default() };
    }

    /// Returns the entry that it replaces.
    pub fn set_node(&mut self, node: Arc<Node>, now: Timestamp) -> Option<Entry> {
        let known = self.nodes.get_key_value(node.name());
        let name = known.map_or_else(|| node.name().into(), |(name, _)| name.clone());
        let failure = known.and_then(|(_, entry)| entry.failure.clone());
        let background = known.map(|(_, entry)| entry.background.clone()).unwrap_or_default();
        self.swap(name, Some(Entry::new(node, &self.world, now, failure, background)))
    }

    /// To be called before `set_node` if versions of the node were missed.
    pub fn break_off(&mut self, name: &str) {
        if let Some(entry) = self.nodes.get_mut(name) {
            entry.background.insight.memory.break_off();
        }
    }

    pub fn remove_node(&mut self, name: &str) {
        self.swap(name.into(), None);
    }

    /// True if that is news.
    pub fn set_failure(&mut self, name: &Name, failure: Failure, now: Timestamp) -> bool {
        let Some(entry) = self.nodes.get(name).filter(|entry| entry.failure.as_ref() != Some(&failure)) else {
            return false;
        };
        let entry = Entry::new(entry.node.clone(), &self.world, now, Some(failure), entry.background.clone());
        self.swap(name.clone(), Some(entry));
        true
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.figures.wakes.first().map(|(time, _)| *time)
    }

    /// A node whose deadline has come, which is to be set again.
    pub fn overdue(&self, now: Timestamp) -> Option<Arc<Node>> {
        let (_, name) = self.figures.wakes.first().filter(|(time, _)| *time <= now)?;
        Some(self.nodes.get(name)?.node.clone())
    }

    fn swap(&mut self, name: Name, new: Option<Entry>) -> Option<Entry> {
        let old = self.nodes.remove(&name);
        let sides = [(Way::Out, &old), (Way::In, &new)];
        for ((way, entry), other) in sides.into_iter().zip([&new, &old]) {
            let Some(entry) = entry else { continue };
            self.figures.take(way, &name, entry);
            let alike = other
                .as_ref()
                .filter(|other| (&other.failure, other.summary.covered) == (&entry.failure, entry.summary.covered));
            let differing =
                entry.summary.rows.iter().filter(|row| alike.is_none_or(|other| other.row(row.rule) != Some(row)));
            self.changes.rules.extend(differing.map(|row| row.rule));
            self.changes.probes |= alike.is_none_or(|other| other.summary.probes != entry.summary.probes);
        }
        self.changes.nodes.insert(name.clone());
        self.nodes.extend(new.map(|entry| (name, entry)));
        old
    }
}
