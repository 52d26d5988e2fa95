//! The status that a probe should have.

use readiness_common::{
    api::{Probe, ProbeStatus, Status, Time},
    text,
};

use super::conditions::{ConditionWriter, Trouble};
use crate::index::{Index, ProbeTally};

pub fn status(index: &Index, at: usize, before: &ProbeStatus, now: Time) -> ProbeStatus {
    let (probe, ProbeTally { counts, outranked }) = (&index.inputs().probes[at], index.figures().probes[at]);
    let writer = ConditionWriter { before: &before.conditions, generation: Some(probe.meta.generation), now };
    let (status, reason, message) = match &probe.spec {
        Ok(spec) => (Status::True, "Published", format!("Agents publish {}", spec.condition_type)),
        Err(why) => (Status::False, "Unreadable", format!("The probe cannot be read. Delete it, or mend {why}")),
    };
    let conflict = (outranked > 0).then(|| conflict(probe, outranked, index));
    ProbeStatus {
        observed_generation: writer.generation,
        nodes: Some(counts),
        conditions: vec![writer.write("Ready", status, reason, &message), writer.trouble("Conflict", conflict)],
    }
}

fn conflict(probe: &Probe, outranked: usize, index: &Index) -> Trouble {
    let rivals = index.inputs().probes.iter().filter(|other| outranks(other, probe));
    let names = text::some_of(rivals.map(|other| format!("'{}'", other.name())), 3);
    let nodes = text::count(outranked, "node");
    ("OlderProbeWins", format!("On {nodes} the older probe {names} publishes this condition"))
}

fn outranks(other: &Probe, probe: &Probe) -> bool {
    let (Ok(theirs), Ok(ours)) = (&other.spec, &probe.spec) else { return false };
    (other.meta.creation_timestamp, other.name()) < (probe.meta.creation_timestamp, probe.name())
        && ours.condition_type == theirs.condition_type
        && ours.node_selector.overlaps(&theirs.node_selector)
}
