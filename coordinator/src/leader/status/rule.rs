//! The status that a rule should have.
//!
//! Times are carried over from the stored status while nothing else differs, so an idle cluster sees no write.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use readiness_common::{
    api::*,
    conflict::{conflicts, cycle},
    marks,
    tally::{Name, Row, Tally},
    text,
};
use serde::Serialize;

use super::conditions::{ConditionWriter, Trouble};
use crate::{index::Index, leader::failures::NodeFailure};

/// Bytes that the three lists may take together, for each entry that the limit allows.
const BYTES_PER_ENTRY: usize = 420;

type Failed<'a> = BTreeMap<&'a Name, &'a NodeFailure>;

pub fn status(
    index: &Index,
    at: usize,
    failed: &Failed<'_>,
    before: &RuleStatus,
    limit: usize,
    now: Time,
) -> RuleStatus {
    let (rule, tally) = (&index.inputs().rules[at], &index.figures().rules[at]);
    let others = tally.held.iter().chain(&tally.released).filter(|name| !failed.contains_key(name));
    let row = |name| index.nodes().get(name)?.summary.row(at).filter(|row| row.matched);
    let rows = failed.keys().copied().chain(others).filter_map(|name| Some((name, row(name)?)));
    let applied = rows.clone().filter(|(_, row)| !row.work && !row.limited).map(|(name, _)| name.to_string());

    let mut room = Room { entries: limit, bytes: limit.max(100) * BYTES_PER_ENTRY };
    let spec = rule.spec.as_ref().ok();
    let writer = ConditionWriter { before: &before.conditions, generation: Some(rule.meta.generation), now };
    RuleStatus {
        observed_generation: writer.generation,
        nodes: Some(tally.counts(failed.len())),
        conditions: conditions(rule, tally, &index.inputs().rules, &writer),
        failed_nodes: room.fill(failed_nodes(failed, &before.failed_nodes, now)),
        applied_nodes: rule.enforcing().map(|_| room.fill(applied)).unwrap_or_default(),
        node_evaluations: spec
            .map(|spec| room.fill(evaluations(spec, rows, &before.node_evaluations, now)))
            .unwrap_or_default(),
        dry_run_results: spec
            .filter(|spec| spec.dry_run)
            .map(|_| DryRunResults::new(tally.matched(), tally.would_add, tally.would_remove, tally.risky)),
    }
}

/// What is amiss with a rule that is enforced all the same.
pub fn warnings(rule: &Rule) -> Vec<String> {
    let refusals =
        rule.spec.iter().flat_map(RuleSpec::refusals).map(|refusal| format!("A new rule would be refused: {refusal}"));
    let unknown = rule.unknown_fields.iter().map(|field| format!("This coordinator does not know {field}"));
    refusals.chain(unknown).chain(rule.suspend_fault()).collect()
}

/// What the lists may take: `entries` each, and `bytes` together.
struct Room {
    entries: usize,
    bytes: usize,
}

impl Room {
    fn fill<T: Serialize>(&mut self, items: impl Iterator<Item = T>) -> Vec<T> {
        let mut list = Vec::new();
        for item in items.take(self.entries) {
            let Some(left) = self.bytes.checked_sub(marks::encode(&item).len() + 1) else { break };
            self.bytes = left;
            list.push(item);
        }
        list
    }
}

fn failed_nodes(failed: &Failed<'_>, before: &[FailedNode], now: Time) -> impl Iterator<Item = FailedNode> {
    let before: BTreeMap<_, _> = before.iter().map(|old| (old.node_name.as_str(), old)).collect();
    failed.iter().map(move |(name, NodeFailure { reason, message })| {
        let same = before.get(&***name).filter(|old| old.reason == *reason && old.message == *message);
        FailedNode {
            node_name: name.to_string(),
            reason: (*reason).into(),
            message: message.clone(),
            last_evaluation_time: same.map_or(now, |old| old.last_evaluation_time),
        }
    })
}

fn evaluations<'a>(
    spec: &RuleSpec,
    rows: impl Iterator<Item = (&'a Name, &'a Row)>,
    before: &[NodeEvaluation],
    now: Time,
) -> impl Iterator<Item = NodeEvaluation> {
    let before: BTreeMap<_, _> = before.iter().map(|old| (old.node_name.as_str(), old)).collect();
    rows.map(move |(name, row)| {
        let (taint_status, condition_results) = (TaintStatus::of(row.tainted), row.results(spec));
        let same = before
            .get(&**name)
            .filter(|old| old.taint_status == taint_status && old.condition_results == condition_results);
        let last_evaluation_time = same.map_or(now, |old| old.last_evaluation_time);
        NodeEvaluation { node_name: name.to_string(), taint_status, last_evaluation_time, condition_results }
    })
}

fn conditions(rule: &Rule, tally: &Tally, rules: &[Arc<Rule>], writer: &ConditionWriter<'_>) -> Vec<Condition> {
    let (status, reason, message) = readiness(rule, tally);
    let suspended = || ("Annotated", format!("It holds no node until {} is removed", marks::SUSPEND));
    vec![
        writer.write("Ready", status, reason, &message),
        writer.trouble("Conflict", conflict(rule, rules)),
        writer.trouble("Suspended", rule.is_suspended().then(suspended)),
        writer.trouble("TimedOut", timed_out(rule, tally)),
        writer.trouble("Limited", limited(rule, tally)),
        writer.trouble("Deadlock", deadlock(tally)),
    ]
}

fn readiness(rule: &Rule, tally: &Tally) -> (Status, &'static str, String) {
    let warnings = warnings(rule).join(". ");
    match &rule.spec {
        _ if rule.is_deleted() => {
            (Status::False, "Deleting", format!("Waiting to clean up {}", text::count(tally.work, "node")))
        }
        Err(why) => {
            let message = format!("The rule cannot be read, so its holds are frozen. Delete it, or mend {why}");
            (Status::False, "Unreadable", message)
        }
        Ok(spec) if spec.dry_run => {
            (Status::True, "DryRun", format!("The rule is in dry run and writes to no node. {warnings}"))
        }
        Ok(_) if !warnings.is_empty() => (Status::True, "EnforcedWithWarnings", format!("Warning: {warnings}")),
        Ok(_) => (Status::True, "Enforced", "The rule is in effect".into()),
    }
}

fn conflict(rule: &Rule, rules: &[Arc<Rule>]) -> Option<Trouble> {
    rule.enforcing()?;
    if let Some(name) = cycle(rule, rules) {
        return Some(("ReplacesCycle", format!("spec.replaces forms a cycle through '{name}', and displaces nothing")));
    }
    let names = text::some_of(conflicts(rule, rules).iter().map(|other| format!("'{}'", other.name())), 3);
    let message = format!("It conflicts with rule {names}: the taint is on a node while either holds it");
    (!names.is_empty()).then_some(("TaintShared", message))
}

fn timed_out(rule: &Rule, tally: &Tally) -> Option<Trouble> {
    let timeout = rule.enforcing()?.timeout.filter(|_| !tally.timed_out.is_empty())?;
    Some(("HeldTooLong", format!("Held for over {}: {}", timeout.after, some_nodes(&tally.timed_out))))
}

fn limited(rule: &Rule, tally: &Tally) -> Option<Trouble> {
    let cap = rule.enforcing()?.max_held?;
    // Below the cap, a limited node is about to be held.
    let is_reached = !tally.limited.is_empty() && tally.room_under(rule) == 0;
    is_reached
        .then(|| ("MaxHeldReached", format!("maxHeld is {cap}. Failing but not held: {}", some_nodes(&tally.limited))))
}

fn deadlock(tally: &Tally) -> Option<Trouble> {
    let (node, why) = tally.deadlocked.first()?;
    let held = text::count(tally.deadlocked.len(), "node");
    Some(("TaintNotTolerated", format!("{why}. This keeps {held} held, such as {node}")))
}

fn some_nodes(names: &BTreeSet<Name>) -> String {
    format!("{} ({})", text::count(names.len(), "node"), text::some_of(names, 3))
}
