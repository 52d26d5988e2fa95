//! What the coordinator knows of one node beyond its current version.

use std::collections::BTreeMap;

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
    }
}
