//! What people and other controllers do to a Node.

use readiness_common::call::{Request, paths};
use serde_json::{Value, json};

use super::Host;
use crate::{
    clock::{SECOND, stamp},
    features::Feature,
    store::Kind,
    world::World,
};

pub fn meddle(host: &mut Host, world: &mut World) {
    let Some(node) = world.store.get(Kind::Node, &host.name).cloned() else { return join(host, world) };
    let mut taints = node.json["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let patch = match world.random.u8(..8) {
        0 | 1 if world.has(Feature::Relabelling) => {
            json!({"metadata": {"labels": {"pool": world.pick(&["a", "a", "b"]), "canary": world.pick(&["yes", "no"])}}})
        }
        2 if world.has(Feature::Suspension) => {
            let until = stamp(world.now + world.random.i64(5..40) * SECOND);
            json!({"metadata": {"annotations": {"readiness.k8s.io/release-until": until}}})
        }
        3 if world.has(Feature::Turnover) => {
            drop(world.ask(&Request::delete(paths::named(paths::NODES, &host.name))));
            return if world.random.bool() {
                join(host, world)
            };
        }
        // Someone takes a taint off by hand, or upstream's controller has left one.
        4 | 5 if world.has(Feature::Meddling) => {
            let Some(taint) = a_rules_taint(world) else { return };
            toggle(&mut taints, taint);
            json!({"spec": {"taints": taints}})
        }
        _ => {
            toggle(&mut taints, json!({"key": "other/taint", "effect": "NoSchedule"}));
            json!({"metadata": {"annotations": {"other/note": world.now.to_string()}}, "spec": {"taints": taints}})
        }
    };
    world.merge(Kind::Node, &host.name, patch);
}

pub fn join(host: &mut Host, world: &mut World) {
    let registered_with = a_rules_taint(world).filter(|_| world.random.bool());
    host.join(Vec::from_iter(registered_with), world);
}

fn a_rules_taint(world: &mut World) -> Option<Value> {
    let taints: Vec<_> = world.store.all(Kind::Rule).map(|rule| rule.json["spec"]["taint"].clone()).collect();
    world.random.choice(taints)
}

fn toggle(taints: &mut Vec<Value>, taint: Value) {
    match taints.iter().position(|other| other["key"] == taint["key"]) {
        Some(at) => drop(taints.remove(at)),
        None => taints.push(taint),
    }
}
