//! The status that a node's NodeReadinessEvaluation should have.

use std::sync::Arc;

use jiff::Timestamp;
use readiness_common::{
    api::*,
    marks::{Annotation, Record},
    plan::{Actor, Decision, plan},
    text,
};

use crate::leader::status::ConditionWriter;

/// Times are carried over from `before`, so they outlive the leader that first wrote them.
pub fn evaluate(node: &Node, rules: &[Arc<Rule>], before: &EvaluationStatus, now: Timestamp) -> EvaluationStatus {
    let plan = plan(node, rules, now, Actor::OBSERVER);
    let decided = rules
        .iter()
        .zip(&plan.verdicts)
        .filter_map(|(rule, verdict)| Some((rule, rule.enforcing()?, verdict.enforced()?)));
    let entries: Vec<_> = decided
        .map(|(rule, spec, decision)| {
            entry(node, rule, spec, decision, before.rules.iter().find(|old| old.rule_uid == rule.uid()), now.into())
        })
        .collect();
    let unowned = plan.unowned(node, rules);
    let present: Vec<_> = node
        .taints
        .iter()
        .filter(|taint| taint.is_allowed() && !unowned.contains(taint))
        .map(ToString::to_string)
        .collect();
    let (state, status, reason, message) = match present.as_slice() {
        [] => (Availability::Available, Status::True, "NoTaints", "No rule's taint is on the node".into()),
        _ => {
            let message = format!("The node has {}", text::some_of(&present, 5));
            (Availability::NotAvailable, Status::False, "TaintsPresent", message)
        }
    };
    let writer = ConditionWriter { before: &before.conditions, generation: None, now: now.into() };
    let judged = format!("It is judged by {}", text::count(entries.len(), "rule"));
    let conditions = vec![
        writer.write("Evaluated", Status::True, "Evaluated", &judged),
        writer.write("Available", status, reason, &message),
    ];
    EvaluationStatus { state: Some(state), conditions, rules: entries }
}

fn entry(
    node: &Node,
    rule: &Rule,
    spec: &RuleSpec,
    decision: &Decision,
    old: Option<&RuleEvaluation>,
    now: Time,
) -> RuleEvaluation {
    let was_present = old.is_some_and(|old| old.taint_status == TaintStatus::Present);
    let (observed, added, removed) =
        old.map_or((None, None, None), |old| (old.taint_observed_at, old.taint_added_at, old.taint_removed_at));
    let (taint_observed_at, taint_added_at, taint_removed_at) =
        match (decision.tainted, Annotation::Held.read::<Record>(node, rule.uid())) {
            (true, Some(record)) => (Some(record.since.into()), (!record.adopted).then(|| record.since.into()), None),
            (true, None) => (observed.filter(|_| was_present).or(Some(now)), None, None),
            (false, _) => (observed, added, if was_present { Some(now) } else { removed }),
        };
    let mut entry = RuleEvaluation {
        rule_name: rule.name().into(),
        rule_uid: rule.uid().into(),
        rule_status: if decision.passes { Satisfaction::Satisfied } else { Satisfaction::Unsatisfied },
        taint_status: TaintStatus::of(decision.tainted),
        taint_key: spec.taint.key.clone(),
        taint_effect: spec.taint.effect,
        condition_policy: spec.policy(),
        reason: decision.state.name().into(),
        message: decision.reason(spec),
        readiness_conditions: spec
            .conditions
            .iter()
            .zip(&decision.findings)
            .map(|(wanted, finding)| wanted.result(finding.current))
            .collect(),
        last_evaluated_at: old.and_then(|old| old.last_evaluated_at),
        first_evaluated_at: old.and_then(|old| old.first_evaluated_at).or(Some(now)),
        taint_observed_at,
        taint_added_at,
        taint_removed_at,
    };
    if old != Some(&entry) {
        entry.last_evaluated_at = Some(now);
    }
    entry
}
