//! Every node's plan, and the figures that follow from them.
//!
//! A change to a node costs one plan, however large the cluster. A change to the `Inputs` costs one for each node.

mod background;
mod inputs;
mod intake;
mod probes;
mod summary;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use inputs::Inputs;
pub use intake::Order;
use jiff::Timestamp;
pub use probes::ProbeTally;
use readiness_common::{
    api::{Node, Rule},
    plan::Insight,
    tally::{Direction, Name, Tally},
};
pub use summary::{Need, Summary};

use self::background::Background;

/// A version of a node, and what its plan comes to.
#[derive(Clone)]
pub struct Planned {
    pub node: Arc<Node>,
    pub summary: Arc<Summary>,
}

pub struct Entry {
    pub node: Arc<Node>,
    pub summary: Arc<Summary>,
    background: Background,
}

/// A node was planned anew.
pub struct Sighting {
    pub inputs: Arc<Inputs>,
    pub before: Option<Planned>,
    pub after: Planned,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    /// In the order of `Inputs::rules`.
    pub rules: Vec<Tally>,
    /// In the order of `Inputs::probes`.
    pub probes: Vec<ProbeTally>,
    pub unowned: usize,
    pub overridden: usize,
    wakes: BTreeSet<(Timestamp, Name)>,
}

/// What has changed since the leader last looked.
#[derive(Default)]
pub struct Changes {
    pub nodes: BTreeSet<Name>,
    /// Positions in `Inputs::rules`.
    pub rules: BTreeSet<usize>,
    pub probes: bool,
    /// The `Inputs` are new, so positions have moved and everything may differ.
    pub everything: bool,
}

#[derive(Default)]
pub struct Index {
    inputs: Arc<Inputs>,
    nodes: BTreeMap<Name, Entry>,
    figures: Figures,
    changes: Changes,
    sightings: Vec<Sighting>,
}

impl Figures {
    fn count(&mut self, direction: Direction, name: &Name, summary: &Summary) {
        for row in &summary.rows {
            match summary.covered {
                true => self.rules[row.rule].count(direction, name, row),
                false => self.rules[row.rule].count_uncovered(direction, row),
            }
        }
        for row in &summary.probes {
            self.probes[row.probe].count(direction, row);
        }
        direction.count(&mut self.unowned, summary.unowned);
        direction.count(&mut self.overridden, summary.overridden);
        direction.list(&mut self.wakes, summary.wake.map(|time| (time, name.clone())));
    }
}

impl Changes {
    /// Notes what `summary` has that `other` lacks.
    fn note_difference(&mut self, summary: &Summary, other: Option<&Summary>) {
        let other = other.filter(|other| other.covered == summary.covered);
        let differing = summary.rows.iter().filter(|row| other.is_none_or(|other| other.row(row.rule) != Some(row)));
        self.rules.extend(differing.map(|row| row.rule));
        self.probes |= other.is_none_or(|other| other.probes != summary.probes);
    }
}

impl Entry {
    fn new(node: Arc<Node>, inputs: &Inputs, now: Timestamp, mut background: Background) -> Self {
        background.update(&node, inputs, now);
        Self { summary: Summary::of(&node, inputs, now, &mut background.insight).into(), node, background }
    }

    /// What `summary` was planned with.
    pub fn insight(&self) -> &Insight {
        &self.background.insight
    }

    fn planned(&self) -> Planned {
        Planned { node: self.node.clone(), summary: self.summary.clone() }
    }
}

impl Index {
    pub fn inputs(&self) -> &Arc<Inputs> {
        &self.inputs
    }

    pub fn figures(&self) -> &Figures {
        &self.figures
    }

    pub fn nodes(&self) -> &BTreeMap<Name, Entry> {
        &self.nodes
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &Tally)> + Clone {
        self.inputs.rules.iter().map(Arc::as_ref).zip(&self.figures.rules)
    }

    pub fn position_of(&self, rule_uid: &str) -> Option<usize> {
        self.inputs.rules.iter().position(|rule| rule.uid() == rule_uid)
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.sightings)
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.figures.wakes.first().map(|(time, _)| *time)
    }

    pub fn set_inputs(&mut self, inputs: Inputs, now: Timestamp) {
        let (rules, probes) =
            (vec![Tally::default(); inputs.rules.len()], vec![ProbeTally::default(); inputs.probes.len()]);
        self.figures = Figures { rules, probes, ..Figures::default() };
        for (name, entry) in &mut self.nodes {
            *entry = Entry::new(entry.node.clone(), &inputs, now, std::mem::take(&mut entry.background));
            self.figures.count(Direction::Add, name, &entry.summary);
        }
        self.inputs = inputs.into();
        self.changes = Changes { everything: true, ..Changes::default() };
    }

    /// Plans the nodes anew whose deadlines have come.
    pub fn replan_overdue(&mut self, now: Timestamp) {
        while let Some((_, name)) = self.figures.wakes.first().filter(|(time, _)| *time <= now) {
            let Some(entry) = self.nodes.get(name) else { return };
            self.set_node(entry.node.clone(), now);
        }
    }

    fn set_node(&mut self, node: Arc<Node>, now: Timestamp) {
        let (name, before, background) = match self.nodes.remove_entry(node.name()) {
            Some((name, old)) => (name, Some(old.planned()), old.background),
            None => (node.name().into(), None, Background::default()),
        };
        let entry = Entry::new(node, &self.inputs, now, background);
        self.recount(&name, before.as_ref().map(|before| &*before.summary), Some(&entry.summary));
        self.sightings.push(Sighting { inputs: self.inputs.clone(), before, after: entry.planned() });
        self.nodes.insert(name, entry);
    }

    fn remove_node(&mut self, name: &str) {
        if let Some((name, old)) = self.nodes.remove_entry(name) {
            self.recount(&name, Some(&old.summary), None);
        }
    }

    fn recount(&mut self, name: &Name, old: Option<&Summary>, new: Option<&Summary>) {
        for (direction, summary, other) in [(Direction::Remove, old, new), (Direction::Add, new, old)] {
            if let Some(summary) = summary {
                self.figures.count(direction, name, summary);
                self.changes.note_difference(summary, other);
            }
        }
        self.changes.nodes.insert(name.clone());
    }
}
