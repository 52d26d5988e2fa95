//! What people do to the rules and the probes.

use std::collections::BTreeMap;

use readiness_common::call::{Request, paths};
use serde_json::{Value, json};

use super::{
    Cue,
    host::PROBED,
    manifests::{EDITABLE, probe, probe_name, rule_spec, value_for},
};
use crate::{features::Feature, store::Kind, world::World};

const FAMILIES: [char; 2] = ['a', 'b'];

#[derive(Default)]
pub struct Operator {
    /// By name, the spec that each rule was first applied with. A name is its family and a growing number.
    applied: BTreeMap<String, Value>,
}

impl Operator {
    pub fn act(&mut self, world: &mut World) {
        let family = world.pick(&[FAMILIES[0], FAMILIES[0], FAMILIES[1]]);
        let is_live = |json: &Value| json["metadata"]["deletionTimestamp"].is_null();
        let rules = world.store.all(Kind::Rule).filter(|rule| rule.name.starts_with(family) && is_live(&rule.json));
        let live: Vec<_> = rules.map(|rule| rule.name.clone()).collect();
        let Some(newest) = live.last() else { return self.apply_new(family, &[], world) };
        let any = world.pick(&live);
        match world.random.u8(..16) {
            0..4 if world.has(Feature::Replacement) && live.len() < 3 => self.apply_new(family, &live, world),
            4..7 if world.has(Feature::Replacement) => self.roll_back(newest, world),
            7..9 => delete_rule(&any, world),
            9..11 if world.has(Feature::Suspension) => toggle_suspension(&any, world),
            11 if world.has(Feature::Probes) => change_a_probe(world),
            12..15 => edit(&any, world),
            _ => {}
        }
    }

    fn apply_new(&mut self, family: char, replaces: &[String], world: &mut World) {
        let mut spec = rule_spec(family, world);
        if let Some(last) = replaces.last() {
            // Half of all successors change little but the taint.
            if world.random.bool() {
                let taint = spec["taint"].take();
                spec = self.applied[last].clone();
                spec["taint"] = taint;
            }
            spec["replaces"] = replaces.into();
        }
        let name = format!("{family}{:02}", self.applied.len());
        apply(&name, &spec, world);
        self.applied.insert(name, spec);
    }

    /// As `helm rollback` does it: the predecessor is created anew if it is gone, and then the rule is deleted.
    fn roll_back(&self, name: &str, world: &mut World) {
        let Some(older) = self.applied[name]["replaces"].as_array().and_then(|names| names.last()?.as_str()) else {
            return;
        };
        apply(older, &self.applied[older], world);
        let delay = world.pick(&[0, 5, 300]);
        world.cue(delay, Cue::Ask(Request::delete(paths::named(paths::RULES, name)).into()));
    }
}

/// Its probes follow at once, as in one file.
fn apply(name: &str, spec: &Value, world: &mut World) {
    drop(world.ask(&Request::create(paths::RULES, json!({"metadata": {"name": name}, "spec": spec}))));
    let is_wanted = |kind: &&str| spec["conditions"].as_array().into_iter().flatten().any(|each| each["type"] == *kind);
    for condition in PROBED.into_iter().filter(is_wanted) {
        let (delay, probe) = (world.random.i64(0..1000), probe(condition, world));
        world.cue(delay, Cue::Ask(Request::create(paths::PROBES, probe).into()));
    }
}

fn delete_rule(name: &str, world: &mut World) {
    if world.chance(Feature::Meddling, 4) {
        world.merge(Kind::Rule, name, json!({"metadata": {"finalizers": null}}));
    }
    drop(world.ask(&Request::delete(paths::named(paths::RULES, name))));
}

fn toggle_suspension(name: &str, world: &mut World) {
    let is_suspended =
        world.store.get(Kind::Rule, name).is_some_and(|rule| rule.json["metadata"]["annotations"].is_object());
    let annotations = json!({"readiness.k8s.io/suspend": (!is_suspended).then_some("true")});
    world.merge(Kind::Rule, name, json!({"metadata": {"annotations": annotations}}));
}

fn edit(name: &str, world: &mut World) {
    let (field, feature) = world.pick(&EDITABLE);
    let Some(rule) = world.store.get(Kind::Rule, name).cloned().filter(|_| world.has(feature)) else { return };
    let spec = &rule.json["spec"];
    let is_dropped = !spec[field].is_null() && (field == "dryRun" || world.random.bool());
    let value = if is_dropped { Value::Null } else { value_for(field, spec, world) };
    world.merge(Kind::Rule, name, json!({"spec": {field: value}}));
}

fn change_a_probe(world: &mut World) {
    let condition = world.pick(&PROBED);
    let name = probe_name(condition);
    if world.store.get(Kind::Probe, &name).is_none() {
        let probe = probe(condition, world);
        drop(world.ask(&Request::create(paths::PROBES, probe)));
    } else if world.random.bool() {
        drop(world.ask(&Request::delete(paths::named(paths::PROBES, &name))));
    } else {
        let period = world.pick(&["5s", "10s"]);
        world.merge(Kind::Probe, &name, json!({"spec": {"period": period}}));
    }
}
