//! Plans with all that the agent has seen, and hands each plan's memory on to the next.

use std::sync::Arc;

use readiness_common::{
    api::{Node, Rule},
    plan::{Actor, Insight, NewRules, Plan, plan_with},
    time::Now,
};

use crate::{probes::Prober, watch::Trail};

#[derive(Default)]
pub struct Planner {
    /// Those of the last plan.
    rules: Vec<Arc<Rule>>,
    new_rules: NewRules,
    insight: Insight,
}

impl Planner {
    pub fn insight(&self) -> &Insight {
        &self.insight
    }

    /// A node that fails for one version only has still failed, which starts a delay anew.
    pub fn follow(&mut self, trail: &Trail, now: Now) {
        if trail.has_gap {
            self.insight.memory.break_off();
        }
        self.insight.outage_ended = trail.outage_ended;
        for version in &trail.superseded {
            if self.insight.memory.is_timing() {
                let plan = plan_with(&version.node, &self.rules, now.time, Actor::Agent, &self.insight);
                self.insight.memory = plan.memory;
            }
        }
    }

    pub fn plan(&mut self, node: &Node, rules: &[Arc<Rule>], prober: &Prober, now: Now) -> Plan {
        let wanted = rules.iter().flat_map(|rule| &rule.spec).flat_map(|spec| &spec.conditions);
        self.insight.probes = prober.states(node, wanted.map(|wanted| wanted.kind.as_str()), now);
        self.insight.recoveries = prober.recoveries();
        self.new_rules.notice(rules, now.time);
        self.new_rules.expect_probes(node, &mut self.insight.probes);
        rules.clone_into(&mut self.rules);

        let mut plan = plan_with(node, rules, now.time, Actor::Agent, &self.insight);
        self.insight.memory = std::mem::take(&mut plan.memory);
        plan
    }
}
