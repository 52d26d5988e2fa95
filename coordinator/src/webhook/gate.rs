//! The gate: a Node gets its holds in the request that creates it, or that opens it to pods after a reboot.
//! It has no side effects, and refuses nothing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use readiness_common::{
    api::{Node, Taint},
    marks::Annotation,
    plan::{Actor, plan},
    room,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AdmissionRequest, Ruling};
use crate::{coordinator::Coordinator, index::Inputs};

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Birth,
    /// The chart sends only the updates that take one of Kubernetes' own taints off.
    Return,
}

pub(super) fn rule_on(asked: &AdmissionRequest, coordinator: &Coordinator, now: Timestamp) -> Ruling {
    let occasion = match asked.operation.as_str() {
        "CREATE" => Some(Occasion::Birth),
        "UPDATE" => Some(Occasion::Return),
        _ => None,
    };
    let occasion = occasion.filter(|_| coordinator.caches().has_read());
    let patch = occasion.and_then(|occasion| patch(&asked.object, occasion, coordinator.index().inputs(), now));
    Ruling { patch, ..Ruling::default() }
}

fn patch(object: &Value, occasion: Occasion, inputs: &Inputs, now: Timestamp) -> Option<Value> {
    let mut node = Node::deserialize(object).ok().filter(|node| inputs.coverage.matches(&node.meta.labels))?;
    if occasion == Occasion::Birth {
        node.meta.creation_timestamp = None;
    }
    let (taints, records) = holds(&node, occasion, inputs, now);
    if taints.is_empty() && records.is_empty() {
        return None;
    }
    let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.extend(records.into_iter().map(|(key, value)| (key, json!(value))));
    let mut spec = object["spec"].as_object().cloned().unwrap_or_default();
    spec.insert("taints".into(), json!([node.taints, taints].concat()));
    Some(json!([
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec", "value": spec},
    ]))
}

/// These rules may be stale, so the gate only ever adds taints and records. Releases and other notes are the agent's.
fn holds(
    node: &Node,
    occasion: Occasion,
    inputs: &Inputs,
    now: Timestamp,
) -> (Vec<Taint>, BTreeMap<String, Option<String>>) {
    let mut plan = plan(node, &inputs.rules, now, Actor::OBSERVER);
    let (mut taints, mut records) = (Vec::new(), BTreeMap::new());
    for (rule, verdict) in inputs.rules.iter().zip(&plan.verdicts) {
        let due = verdict.enforced().filter(|decision| occasion == Occasion::Birth || decision.rebooted);
        let Some(record) = due.and_then(|decision| decision.record()) else { continue };
        taints.extend(plan.edit.add.extract_if(.., |taint| taint.is(&record.taint)));
        records.extend(plan.edit.annotations.remove_entry(&Annotation::Held.key(rule.uid())));
    }
    // The plan may have counted on removals for its room.
    room::fit(node, &mut records);
    (taints, records)
}
