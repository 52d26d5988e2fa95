//! The nodes that could not be brought in line, and why.

use std::collections::{BTreeMap, BTreeSet};

use readiness_common::{
    call::Error,
    tally::{Name, Row},
    text,
};

use crate::{
    action::{Action, Observation},
    index::{Entry, Index},
};

pub const UNRESPONSIVE: &str = "AgentUnresponsive";
pub const REFUSED: &str = "PatchRefused";

#[derive(Clone, Debug, PartialEq)]
pub struct NodeFailure {
    pub reason: &'static str,
    pub message: String,
}

impl NodeFailure {
    pub fn unresponsive() -> Self {
        let message = "its agent is not running, or its patches are refused; the backstop is off".into();
        Self { reason: UNRESPONSIVE, message }
    }

    pub fn refused(error: &Error) -> Self {
        Self { reason: REFUSED, message: text::clean(&error.to_string(), 256) }
    }
}

#[derive(Default)]
pub struct Failures {
    by_node: BTreeMap<Name, NodeFailure>,
    /// The UIDs of the rules that have had a new failure since `take_affected`.
    affected: BTreeSet<String>,
}

impl Failures {
    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.by_node.keys()
    }

    /// Those of the rule at position `at`, by the node's name.
    pub fn of_rule<'a>(&'a self, index: &Index, at: usize) -> BTreeMap<&'a Name, &'a NodeFailure> {
        let row = |name: &Name| index.nodes().get(name)?.summary.row(at);
        self.by_node.iter().filter(|(name, _)| row(name).is_some_and(|row| is_listed(row, index))).collect()
    }

    /// How many each rule has, in the order of the rules.
    pub fn counts(&self, index: &Index) -> Vec<usize> {
        let mut counts = vec![0; index.inputs().rules.len()];
        let rows = self.nodes().filter_map(|name| index.nodes().get(name)).flat_map(|entry| &entry.summary.rows);
        for row in rows.filter(|row| is_listed(row, index)) {
            counts[row.rule] += 1;
        }
        counts
    }

    /// True if that is news.
    pub fn set(&mut self, name: &Name, failure: NodeFailure, index: &Index, actions: &mut Vec<Action>) -> bool {
        let Some(entry) = index.nodes().get(name).filter(|entry| entry.summary.is_out_of_line()) else { return false };
        if self.by_node.get(name) == Some(&failure) {
            return false;
        }
        for row in entry.summary.rows.iter().filter(|row| row.work || row.limited) {
            let rule = &index.inputs().rules[row.rule];
            self.affected.insert(rule.uid().into());
            actions.push(Action::Observe(Observation::Failure { rule: rule.name().into(), reason: failure.reason }));
        }
        self.by_node.insert(name.clone(), failure);
        true
    }

    /// A failure clears when nothing is left to do. Waiting for a place is no fault of the agent's.
    pub fn review(&mut self, name: &Name, entry: Option<&Entry>) {
        let Some(failure) = self.by_node.get(name) else { return };
        let stands = |entry: &Entry| match failure.reason {
            UNRESPONSIVE => entry.summary.need.is_some(),
            _ => entry.summary.is_out_of_line(),
        };
        if !entry.is_some_and(stands) {
            self.by_node.remove(name);
        }
    }

    pub fn take_affected(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.affected)
    }
}

/// Once the cap is reached, a node that waits for a place is as the rule wants it.
fn is_listed(row: &Row, index: &Index) -> bool {
    let has_room = || index.figures().rules[row.rule].room_under(&index.inputs().rules[row.rule]) > 0;
    (row.work || row.limited && has_room()) && (row.matched || row.deleted)
}
