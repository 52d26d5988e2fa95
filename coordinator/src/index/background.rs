//! What the coordinator knows of one node beyond its current version.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use readiness_common::{
    api::{Node, publisher},
    plan::{Insight, ProbeState},
};

use super::World;

#[derive(Clone, Default)]
pub struct Background {
    pub insight: Insight,
    /// By UID, the probes whose condition the node lacks, and by when its agent should have published it.
    first_results: BTreeMap<String, Timestamp>,
}

impl Background {
    /// Brings this up to a new version of the node, or to a new `World`.
    pub fn update(&mut self, node: &Node, world: &World, now: Timestamp) {
        let before = std::mem::take(&mut self.first_results);
        self.insight.outage_ended = world.outage_ended;
        self.insight.probes = BTreeMap::new();
        let selecting = world.probes.iter().filter_map(|probe| Some((probe, probe.selecting(node)?)));
        for (probe, spec) in selecting.filter(|(_, spec)| node.condition(&spec.condition_type).is_none()) {
            let winner = publisher(world.probes.iter().map(Arc::as_ref), node, &spec.condition_type);
            if winner.is_some_and(|winner| winner.uid() == probe.uid()) {
                let until = before.get(probe.uid()).copied().unwrap_or_else(|| spec.first_result_by(now));
                self.first_results.insert(probe.uid().into(), until);
                self.insight.probes.insert(spec.condition_type.clone(), ProbeState::Unheard { until });
            }
        }
        world.new_rules.expect_probes(node, &mut self.insight.probes);
    }
}
