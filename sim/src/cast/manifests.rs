//! Rules and probes as people might write them, within what the CRDs allow.

use serde_json::{Value, json};

use super::host::{MONITORED, PROBED};
use crate::{features::Feature, world::World};

/// The fields that can be edited, and the feature that brings each in.
pub const EDITABLE: [(&str, Feature); 7] = [
    ("holdAfter", Feature::HoldAfter),
    ("releaseAfter", Feature::ReleaseAfter),
    ("maxAge", Feature::MaxAge),
    ("timeout", Feature::Timeout),
    ("rearmOnReboot", Feature::Reboots),
    ("maxHeld", Feature::Cap),
    ("dryRun", Feature::DryRun),
];

/// The rules of one family stand in for each other, and share their taints with no other.
pub fn rule_spec(family: char, world: &mut World) -> Value {
    let mode = world.pick(&["continuous", "bootstrap-only"]);
    let canary = if world.chance(Feature::Relabelling, 4) { json!({"canary": "yes"}) } else { json!({"pool": "a"}) };
    let (key, effect) = world.pick(&[("x", "NoSchedule"), ("x", "NoSchedule"), ("y", "NoExecute")]);
    let mut spec = json!({
        "nodeSelector": {"matchLabels": canary},
        "enforcementMode": mode,
        "taint": {"key": format!("readiness.k8s.io/{family}-{key}"), "effect": effect},
    });
    add_conditions(&mut spec, world);
    for (field, feature) in EDITABLE {
        if world.has(feature) && world.random.u8(..8) < if field == "dryRun" { 1 } else { 5 } {
            spec[field] = value_for(field, &spec, world);
        }
    }
    spec
}

fn add_conditions(spec: &mut Value, world: &mut World) {
    let mut kinds = MONITORED.to_vec();
    if world.has(Feature::Probes) {
        kinds = [&MONITORED[..1], &PROBED].concat();
    }
    // The first is the likeliest, so that a rule and its successor often agree.
    if world.random.bool() {
        world.random.shuffle(&mut kinds);
    } else {
        kinds.reverse();
    }
    kinds.truncate(world.pick(&[1, 1, 2]));
    let is_continuous = spec["enforcementMode"] == "continuous";
    let is_any_of = is_continuous && kinds.len() > 1 && world.random.bool();
    let mut conditions = Vec::new();
    for kind in kinds {
        let required = if MONITORED.contains(&kind) && world.random.u8(..8) == 0 { "False" } else { "True" };
        let mut wanted = json!({"type": kind, "requiredStatus": required});
        if is_continuous && !is_any_of && world.random.u8(..8) == 0 {
            wanted["defaultStatus"] = required.into();
        }
        conditions.push(wanted);
    }
    spec["conditions"] = conditions.into();
    if is_any_of {
        spec["conditionPolicy"] = "anyOf".into();
    }
}

pub fn value_for(field: &str, spec: &Value, world: &mut World) -> Value {
    match field {
        "holdAfter" | "releaseAfter" => world.pick(&["10s", "25s", "40s"]).into(),
        "maxAge" => world.pick(&["40s", "70s"]).into(),
        "timeout" => {
            let releases = spec["enforcementMode"] == "bootstrap-only" && world.random.bool();
            json!({"after": world.pick(&["20s", "60s"]), "action": if releases { "Release" } else { "Report" }})
        }
        "maxHeld" => world.pick(&[json!(1), json!(1), json!(2), json!("50%"), json!(0)]),
        _ => true.into(),
    }
}

pub fn probe(condition: &str, world: &mut World) -> Value {
    let mut spec = json!({
        "nodeSelector": {"matchLabels": {"os": "linux"}},
        "conditionType": condition,
        "period": world.pick(&["5s", "10s"]),
        "failureThreshold": world.pick(&[1, 3, 3]),
    });
    if world.random.u8(..4) == 0 {
        spec["successThreshold"] = 2.into();
    }
    match world.random.bool() {
        true => spec["tcp"] = json!({"port": 1}),
        false => spec["daemonSet"] = json!({"namespace": "default", "name": "driver"}),
    }
    json!({"metadata": {"name": probe_name(condition)}, "spec": spec})
}

pub fn probe_name(condition: &str) -> String {
    condition.trim_start_matches("example.com/").to_lowercase()
}
