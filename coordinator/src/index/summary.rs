//! A node's plan, boiled down to what status, metrics and the backstop need.

use std::sync::Arc;

use jiff::Timestamp;
use readiness_common::{
    api::{Node, Rule},
    deadlock::{World, deadlocks},
    marks,
    plan::{Actor, Insight, Plan, Verdict, plan_with},
    tally::{self, Row},
};

use super::{
    inputs::Inputs,
    probes::{ProbeRow, probe_rows},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub covered: bool,
    /// For the rules that decide on the node, or have work left there, in the order of the rules.
    pub rows: Vec<Row>,
    pub probes: Vec<ProbeRow>,
    pub unowned: usize,
    pub overridden: bool,
    pub need: Option<Need>,
    pub wake: Option<Timestamp>,
}

/// Why a node's plan is not empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Routine,
    CleanUp,
    Rebooted,
}

impl Summary {
    /// Leaves in `insight` the memory for the next call.
    pub fn of(node: &Node, inputs: &Inputs, now: Timestamp, insight: &mut Insight) -> Self {
        let covered = inputs.coverage.matches(&node.meta.labels);
        let mut plan = plan_with(node, &inputs.rules, now, Actor::OBSERVER, insight);
        insight.memory = std::mem::take(&mut plan.memory);
        // Nothing carries out the plan of an uncovered node.
        let never_removed = if covered { 0 } else { plan.edit.remove.len() };
        Self {
            covered,
            rows: rows(node, inputs, &plan, covered),
            probes: probe_rows(node, &inputs.probes),
            unowned: plan.unowned(node, &inputs.rules).len() + never_removed,
            overridden: marks::release_until(node).is_some_and(|until| until.is_ok_and(|until| until > now)),
            need: need(&plan, &inputs.rules).filter(|_| covered),
            wake: plan.wake,
        }
    }

    pub fn row(&self, rule: usize) -> Option<&Row> {
        self.rows.binary_search_by_key(&rule, |row| row.rule).ok().map(|at| &self.rows[at])
    }

    /// Whether its plan has yet to be applied, or it waits for a place under `maxHeld`.
    pub fn is_out_of_line(&self) -> bool {
        self.need.is_some() || self.rows.iter().any(|row| row.limited)
    }
}

fn rows(node: &Node, inputs: &Inputs, plan: &Plan, covered: bool) -> Vec<Row> {
    let Inputs { rules, probes, daemon_sets, .. } = inputs;
    let mut stuck = deadlocks(node, World { rules, probes, daemon_sets }, plan);
    let mut rows = Vec::new();
    for mut row in tally::rows(node, rules, plan) {
        row.work &= covered;
        row.deadlock = stuck.remove(&row.rule).map(Arc::from);
        if row.matched || row.work {
            rows.push(row);
        }
    }
    rows.shrink_to_fit();
    rows
}

fn need(plan: &Plan, rules: &[Arc<Rule>]) -> Option<Need> {
    let is_cleaned_up = |rule: &Arc<Rule>| rule.is_deleted() && plan.work.contains(rule.uid());
    if plan.edit.is_empty() {
        None
    } else if plan.verdicts.iter().filter_map(Verdict::enforced).any(|decision| decision.rebooted) {
        Some(Need::Rebooted)
    } else if !plan.assumes_gone.is_empty() || rules.iter().any(is_cleaned_up) {
        Some(Need::CleanUp)
    } else {
        Some(Need::Routine)
    }
}
