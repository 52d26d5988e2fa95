//! What the rules on this node need of its probes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use readiness_common::{
    api::{Rule, Status},
    plan::{Plan, Presence},
};

/// Each by the type of the condition.
#[derive(Default)]
pub struct Demands {
    /// A rule ignores these until their heartbeat moves.
    pub awaited: Vec<String>,
    /// A rule that holds the node wants these True.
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
                if decision.holds() && wanted.required_status == Status::True {
                    demands.holding.insert(wanted.kind.clone());
                }
                if let Some(max_age) = spec.max_age {
                    let shortest = demands.max_ages.entry(wanted.kind.clone()).or_insert(Duration::MAX);
                    *shortest = max_age.get().min(*shortest);
                }
            }
        }
        demands
    }
}
