//! How each probe's condition stands on each node, and the figures that follow.

use std::sync::Arc;

use readiness_common::{
    api::{Node, Probe, ProbeCounts, Status},
    tally::Direction,
};

/// How one probe stands on a node that it selects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProbeRow {
    /// Its position in `Inputs::probes`.
    pub probe: usize,
    status: Status,
    /// An older probe publishes the same condition here.
    outranked: bool,
}

pub fn probe_rows(node: &Node, probes: &[Arc<Probe>]) -> Vec<ProbeRow> {
    let row = |(at, probe): (usize, &Arc<Probe>)| {
        let condition = node.condition(&probe.selecting(node)?.condition_type);
        let outranked = !probe.publishes_on(node, probes);
        let status = condition.filter(|_| !outranked).map_or(Status::Unknown, |found| found.status);
        Some(ProbeRow { probe: at, status, outranked })
    };
    probes.iter().enumerate().filter_map(row).collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProbeTally {
    pub counts: ProbeCounts,
    /// Nodes on which an older probe publishes the same condition.
    pub outranked: usize,
}

impl ProbeTally {
    pub fn count(&mut self, direction: Direction, row: &ProbeRow) {
        direction.count(&mut self.counts.matched, true);
        direction.count(&mut self.counts.passing, row.status == Status::True);
        direction.count(&mut self.counts.failing, row.status == Status::False);
        direction.count(&mut self.counts.unknown, row.status == Status::Unknown);
        direction.count(&mut self.outranked, row.outranked);
    }
}
