//! What the rules on this node need of its probes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use readiness_common::{
    api::{Rule, Status},
    plan::{Decision, Plan, Presence, State, Verdict},
};

/// Each by the type of the condition.
#[derive(Default)]
pub struct Demands {
    /// A rule ignores these until their heartbeat moves.
    pub awaited: Vec<String>,
    /// A rule that holds the node wants these True, and none that has it in service does.
    pub holding: BTreeSet<String>,
    /// The shortest `maxAge` on each.
    pub max_ages: BTreeMap<String, Duration>,
}

impl Demands {
    pub fn of(rules: &[Arc<Rule>], plan: &Plan) -> Self {
        let mut demands = Self::default();
        let decided =
            rules.iter().zip(&plan.verdicts).filter_map(|(rule, verdict)| rule.enforcing().zip(verdict.enforced()));
        for (spec, decision) in decided {
            for (wanted, finding) in spec.conditions.iter().zip(&decision.findings) {
                // Until the reboot is on record, a new heartbeat would only be awaited in its turn.
                if finding.presence == Presence::BeforeReboot && !decision.rebooted {
                    demands.awaited.push(wanted.kind.clone());
                }
            }
        }
        demands.max_ages = max_ages(rules, plan);
        demands.holding = &wanted_true(rules, plan, is_holding) - &wanted_true(rules, plan, may_take_out_of_service);
        demands
    }
}

/// The backstop goes by the `maxAge` of a rule that is left to it, too.
fn max_ages(rules: &[Arc<Rule>], plan: &Plan) -> BTreeMap<String, Duration> {
    let is_in_force = |verdict: &Verdict| matches!(verdict, Verdict::Enforced(_) | Verdict::Deferred);
    let specs =
        rules.iter().zip(&plan.verdicts).filter(|(_, verdict)| is_in_force(verdict)).flat_map(|(rule, _)| &rule.spec);
    let mut max_ages = BTreeMap::new();
    for (spec, max_age) in specs.filter_map(|spec| Some((spec, spec.max_age?.get()))) {
        for wanted in &spec.conditions {
            let shortest = max_ages.entry(wanted.kind.clone()).or_insert(max_age);
            *shortest = max_age.min(*shortest);
        }
    }
    max_ages
}

fn wanted_true(rules: &[Arc<Rule>], plan: &Plan, by: fn(&Verdict) -> bool) -> BTreeSet<String> {
    let specs = rules.iter().zip(&plan.verdicts).filter(|(_, verdict)| by(verdict)).flat_map(|(rule, _)| &rule.spec);
    let wanted = specs.flat_map(|spec| &spec.conditions).filter(|wanted| wanted.required_status == Status::True);
    wanted.map(|wanted| wanted.kind.clone()).collect()
}

/// A hold lasts until its release has been written, which an outage may put off.
fn is_holding(verdict: &Verdict) -> bool {
    verdict.enforced().is_some_and(|decision| decision.holds() || decision.lets_go && decision.tainted)
}

fn may_take_out_of_service(verdict: &Verdict) -> bool {
    let is_watching =
        |decision: &Decision| matches!(decision.state, State::Passing | State::Waiting { .. } | State::Limited);
    *verdict == Verdict::Deferred || !is_holding(verdict) && verdict.enforced().is_some_and(is_watching)
}
