//! Why a node is held: the answer of the agent's endpoint and of `kubectl readiness why`.
//!
//! The serialized form is documented in `docs/agent-endpoint.md`, and only ever gains fields.

mod render;

use std::sync::Arc;

use jiff::Timestamp;
pub use render::Paint;
use serde::Serialize;

use crate::{
    api::{Mode, Node, Policy, Probe, Rule, RuleSpec, Status, Time, Wanted, publisher},
    marks::{Annotation, Record},
    plan::{Actor, Decision, Finding, Insight, Plan, Presence, PutOff, State, Verdict, plan_with},
    text,
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub node: String,
    pub time: Time,
    /// A rule holds the node, or a rule's taint is still on it.
    pub held: bool,
    pub rules: Vec<RuleReport>,
    /// What the plan has yet to do to the Node.
    pub pending: Vec<String>,
    pub next_deadline: Option<Time>,
    pub unowned_taints: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReport {
    pub name: String,
    pub uid: String,
    pub mode: Option<Mode>,
    pub condition_policy: Option<Policy>,
    pub taint: Option<String>,
    pub dry_run: bool,
    pub state: &'static str,
    pub summary: String,
    /// The rule holds the node, or its taint is still on it.
    pub holds: bool,
    pub held_since: Option<Time>,
    pub conditions: Vec<ConditionReport>,
    /// What an operator can do about it.
    pub next: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConditionReport {
    #[serde(rename = "type")]
    pub kind: String,
    pub wanted: Status,
    /// As it is on the Node, even if `presence` says that it does not count.
    pub found: Option<Status>,
    pub presence: Presence,
    pub satisfied: bool,
    pub since: Option<Time>,
    pub heartbeat: Option<Time>,
    pub reason: String,
    pub message: String,
    /// The probe that publishes it on this node.
    pub probe: Option<String>,
}

pub fn explain(
    node: &Node,
    rules: &[Arc<Rule>],
    probes: &[Arc<Probe>],
    now: Timestamp,
    actor: Actor<'_>,
) -> Explanation {
    explain_with(node, rules, probes, now, actor, &Insight::default())
}

pub fn explain_with(
    node: &Node,
    rules: &[Arc<Rule>],
    probes: &[Arc<Probe>],
    now: Timestamp,
    actor: Actor<'_>,
    insight: &Insight,
) -> Explanation {
    let plan = plan_with(node, rules, now, actor, insight);
    let context = Context { node, probes, plan: &plan, now };
    let mut reports: Vec<_> =
        rules.iter().zip(&plan.verdicts).map(|(rule, verdict)| context.report(rule, verdict)).collect();
    reports.sort_by_key(|report| (!report.holds, report.conditions.is_empty(), report.name.clone()));
    let mut pending: Vec<_> = plan.steps.iter().map(|step| format!("Not yet written: {step}")).collect();
    if pending.is_empty() && !plan.edit.is_empty() {
        pending.push(format!("Not yet written: {}", text::count(plan.edit.annotations.len(), "annotation")));
    }
    Explanation {
        node: node.name().into(),
        time: now.into(),
        held: reports.iter().any(|report| report.holds) || !plan.edit.remove.is_empty(),
        rules: reports,
        pending,
        next_deadline: plan.wake.map(Time::from),
        unowned_taints: plan.unowned(node, rules).iter().map(ToString::to_string).collect(),
        warnings: plan.notices.clone(),
    }
}

struct Context<'a> {
    node: &'a Node,
    probes: &'a [Arc<Probe>],
    plan: &'a Plan,
    now: Timestamp,
}

impl Context<'_> {
    fn report(&self, rule: &Rule, verdict: &Verdict) -> RuleReport {
        let spec = rule.spec.as_ref().ok();
        let stored: Option<Record> = Annotation::Held.read(self.node, rule.uid());
        let recorded = stored.as_ref().is_some_and(|record| self.node.has_taint(&record.taint));
        let frozen = recorded
            && verdict.enforced().is_none()
            && stored.as_ref().is_some_and(|record| self.plan.kept.contains(&record.taint));
        let decided = spec.zip(verdict.decision());
        let conditions = decided.iter().flat_map(|(spec, decision)| spec.conditions.iter().zip(&decision.findings));
        let conditions: Vec<_> = conditions.map(|(wanted, finding)| self.condition(wanted, finding)).collect();
        let put_back = verdict
            .enforced()
            .is_some_and(|decision| decision.tainted && !decision.lets_go && decision.state == State::Completed);
        let holds = recorded || put_back || verdict.enforced().is_some_and(Decision::holds);

        let (state, mut summary) = match (verdict, &rule.spec) {
            (Verdict::Enforced(decision), Ok(spec)) => (decision.state.name(), self.summary(spec, decision)),
            (Verdict::Preview(decision), Ok(spec)) if decision.holds() => {
                ("DryRun", format!("would hold the node: {}", decision.reason(spec)))
            }
            (Verdict::Preview(decision), Ok(spec)) => {
                ("DryRun", format!("would not hold the node: {}", self.summary(spec, decision)))
            }
            (Verdict::Displaced { by }, _) => ("Displaced", format!("rule '{by}' replaces it on this node")),
            (Verdict::Deleted, _) => ("Deleted", "the rule is being deleted".into()),
            (Verdict::Deferred, _) => {
                ("Deferred", "this agent is too old for the rule, and leaves it to the coordinator".into())
            }
            (_, Err(why)) => ("Unreadable", text::clean(why, 300)),
            (_, Ok(spec)) => ("Unselected", self.mismatch(spec)),
        };
        let mut next = Vec::new();
        if frozen && *verdict != Verdict::Deferred {
            summary = format!("its hold is frozen; {summary}");
            next.push(format!(
                "A frozen hold stays until the rule is enforced again or deleted: kubectl delete nrr {}",
                rule.name()
            ));
        } else if holds {
            next.extend(conditions.iter().filter(|condition| !condition.satisfied).take(3).map(advice));
        }
        let since = verdict
            .enforced()
            .and_then(Decision::record)
            .or(stored.as_ref().filter(|_| recorded))
            .map(|record| record.since.into());
        RuleReport {
            name: rule.name().into(),
            uid: rule.uid().into(),
            mode: spec.map(|spec| spec.enforcement_mode),
            condition_policy: spec.map(RuleSpec::policy),
            taint: spec.map(|spec| spec.taint.to_string()),
            dry_run: spec.is_some_and(|spec| spec.dry_run),
            state,
            summary,
            holds,
            held_since: since,
            conditions,
            next,
        }
    }

    fn summary(&self, spec: &RuleSpec, decision: &Decision) -> String {
        let (wait, failures) = (|until| text::between(self.now, until), || decision.failures(spec));
        match &decision.state {
            State::Held { until: Some(until), .. } => {
                format!("the conditions pass; releaseAfter ends in {}", wait(*until))
            }
            State::Held { record, .. } if record.timed_out => format!("{}; past its timeout", failures()),
            State::Held { .. } if decision.passes => decision.reason(spec),
            State::Waiting { until } => match decision.put_off {
                None => format!("{}; holdAfter ends in {}", failures(), wait(*until)),
                Some(PutOff::ForProbe) => format!("{}; not held before a probe has had its say", failures()),
                Some(PutOff::ForOutage) => {
                    format!("{}; the API server was away, so its writer has another {}", failures(), wait(*until))
                }
            },
            State::Limited => format!("{}; not held until the coordinator has a free place under maxHeld", failures()),
            State::Overridden { until } => format!("{}; released by hand for another {}", failures(), wait(*until)),
            State::Suspended => format!("{}; the rule is suspended", failures()),
            State::Completed if decision.tainted && !decision.lets_go => {
                format!("bootstrap is over, but the taint is on the node again and {}", failures())
            }
            State::Completed => "bootstrap is over".into(),
            State::Held { .. } | State::Passing => failures(),
        }
    }

    fn mismatch(&self, spec: &RuleSpec) -> String {
        let label = |key: &str| self.node.meta.labels.get(key).map(String::as_str);
        let unmet = spec.node_selector.requirements().find(|each| !each.accepts(label(&each.key)));
        unmet.map_or_else(String::new, |unmet| {
            let found = label(&unmet.key).map_or("no such label".into(), |value| format!("{}={value}", unmet.key));
            text::clean(&format!("it selects {unmet}, and the node has {found}"), 300)
        })
    }

    fn condition(&self, wanted: &Wanted, finding: &Finding) -> ConditionReport {
        let found = self.node.condition(&wanted.kind);
        ConditionReport {
            kind: text::clean(&wanted.kind, 316),
            wanted: wanted.required_status,
            found: found.map(|found| found.status),
            presence: finding.presence,
            satisfied: finding.satisfied,
            since: found.and_then(|found| found.last_transition_time).map(Time::from),
            heartbeat: found.and_then(|found| found.last_heartbeat_time).map(Time::from),
            reason: found.map(|found| text::clean(&found.reason, 128)).unwrap_or_default(),
            message: found.map(|found| text::clean(&found.message, 300)).unwrap_or_default(),
            probe: publisher(self.probes.iter().map(Arc::as_ref), self.node, &wanted.kind)
                .map(|probe| probe.name().into()),
        }
    }
}

fn advice(condition: &ConditionReport) -> String {
    let kind = &condition.kind;
    match (condition.presence, &condition.probe) {
        (Presence::Present, Some(probe)) => {
            format!("Mend what probe '{probe}' checks: kubectl get nrp {probe} -o yaml")
        }
        (Presence::Present, None) => {
            format!("Look at the component that writes {kind}; the node goes free when that is {}", condition.wanted)
        }
        (_, Some(probe)) => format!(
            "The agent publishes {kind} for probe '{probe}'. Check that it runs on this node: kubectl readiness doctor"
        ),
        (Presence::Absent, None) => format!(
            "Nothing has reported {kind}. Check its spelling, and that its writer runs here and tolerates the taint"
        ),
        (Presence::Stale | Presence::BeforeReboot, None) => {
            format!("The writer of {kind} has gone quiet. Check that it runs here and tolerates the taint")
        }
    }
}
