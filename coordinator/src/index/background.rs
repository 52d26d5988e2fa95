//! What the coordinator knows of one node beyond its current version.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use readiness_common::{
    api::Node,
    plan::{Insight, ProbeState},
};

use super::inputs::Inputs;

#[derive(Clone, Default)]
pub struct Background {
    pub insight: Insight,
    /// By UID, the probes whose condition the node lacks, and by when its agent should have published it.
    first_results: BTreeMap<String, Timestamp>,
    /// Of the rules that select the node.
    digest: Option<u64>,
}

impl Background {
    /// Brings this up to a new version of the node, or to new inputs.
    pub fn update(&mut self, node: &Node, inputs: &Inputs, now: Timestamp) {
        let before = std::mem::take(&mut self.first_results);
        self.insight.outage_ended = inputs.outage_ended;
        self.insight.probes = BTreeMap::new();
        for probe in &inputs.probes {
            let Some(spec) = probe.selecting(node) else { continue };
            if node.condition(&spec.condition_type).is_none() && probe.publishes_on(node, &inputs.probes) {
                let until = before.get(probe.uid()).copied().unwrap_or_else(|| spec.first_result_by(now));
                self.first_results.insert(probe.uid().into(), until);
                self.insight.probes.insert(spec.condition_type.clone(), ProbeState::Unheard { until });
            }
        }
        inputs.new_rules.expect_probes(node, &mut self.insight.probes);
        let digest = digest(node, inputs);
        if std::mem::replace(&mut self.digest, digest) != digest {
            self.insight.rules_changed = Some(now);
        }
    }
}

/// Differs once other rules select the node, or one of them is edited. `None` if no probe can be subject to a `maxAge`.
fn digest(node: &Node, inputs: &Inputs) -> Option<u64> {
    let enforcing = || inputs.rules.iter().filter_map(|rule| Some((rule, rule.enforcing()?)));
    if inputs.probes.is_empty() || enforcing().all(|(_, spec)| spec.max_age.is_none()) {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    for (rule, _) in enforcing().filter(|(_, spec)| spec.node_selector.matches(&node.meta.labels)) {
        (rule.uid(), rule.meta.generation).hash(&mut hasher);
    }
    Some(hasher.finish())
}
