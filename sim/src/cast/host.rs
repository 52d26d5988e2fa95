//! A machine: what is really so on it, and the kubelet and the monitor that report some of that.

use readiness_common::call::{Patch, Request, paths};
use serde_json::{Value, json};

use super::Cue;
use crate::{
    clock::{Millis, SECOND, stamp},
    features::Feature,
    store::Kind,
    world::World,
};

/// The conditions that its monitor writes.
pub const MONITORED: [&str; 2] = ["example.com/A", "example.com/B"];
/// Those that probes publish.
pub const PROBED: [&str; 2] = ["example.com/P", "example.com/Q"];

/// Something on the host that works or does not.
struct Part {
    condition: &'static str,
    works: bool,
    since: Millis,
}

pub struct Host {
    pub name: String,
    slot: usize,
    parts: [Part; 4],
    boot: u32,
    pub is_up: bool,
    pub has_monitor: bool,
    /// Its monitor gives each failure that it writes a new `lastTransitionTime`.
    redates: bool,
    next_report: Millis,
}

impl Host {
    pub fn new(slot: usize, world: &mut World) -> Self {
        let [first, second] = MONITORED;
        let parts = [first, second, PROBED[0], PROBED[1]];
        let parts = parts.map(|condition| Part { condition, works: world.random.u8(..3) > 0, since: world.now });
        let redates = world.chance(Feature::Redating, 3);
        Self { name: format!("n{slot}"), slot, parts, boot: 1, is_up: true, has_monitor: true, redates, next_report: 0 }
    }

    pub fn failing_since(&self, condition: &str) -> Option<Millis> {
        self.parts.iter().find(|part| part.condition == condition && !part.works).map(|part| part.since)
    }

    pub fn working_since(&self, condition: &str) -> Option<Millis> {
        self.parts.iter().find(|part| part.condition == condition && part.works).map(|part| part.since)
    }

    /// Registers its Node, with `taints`.
    pub fn join(&mut self, taints: Vec<Value>, world: &mut World) {
        let labels = json!({"os": "linux", "pool": "a", "canary": world.pick(&["yes", "no"])});
        let node = json!({
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": taints},
            "status": {"nodeInfo": {"bootID": self.boot_id()}},
        });
        drop(world.ask(&Request::create(paths::NODES, node)));
        let delay = world.span(10);
        self.report_in(delay, world);
    }

    /// Breaks or mends the part behind `condition`.
    pub fn flip(&mut self, condition: &str, world: &mut World) {
        for part in self.parts.iter_mut().filter(|part| part.condition == condition) {
            (part.works, part.since) = (!part.works, world.now);
            let words = if part.works { "works" } else { "is broken" };
            world.tell(Some(&self.name), || format!("on {}, {condition} {words}", self.name));
        }
        if MONITORED.contains(&condition) {
            self.report_in(0, world);
        }
    }

    pub fn shut_down(&mut self, world: &mut World) {
        (self.is_up, self.has_monitor, self.boot) = (false, false, self.boot + 1);
        world.tell(Some(&self.name), || format!("{} reboots", self.name));
    }

    pub fn report_in(&mut self, delay: Millis, world: &mut World) {
        self.next_report = world.now + delay;
        world.cue(delay, Cue::Report(self.slot));
    }

    /// Writes the Node's status, if that is due.
    pub fn report(&mut self, world: &mut World) {
        if self.next_report != world.now || !self.is_up {
            return;
        }
        if !world.server.is_up() {
            let retry = world.random.i64(SECOND..10 * SECOND);
            return self.report_in(retry, world);
        }
        let Some(node) = world.store.get(Kind::Node, &self.name) else { return };
        let monitored = self.parts.iter().filter(|part| self.has_monitor && MONITORED.contains(&part.condition));
        let mut conditions: Vec<_> = monitored.map(|part| self.condition(part, &node.json, world.now)).collect();
        conditions.push(json!({"type": "Ready", "status": "True", "lastHeartbeatTime": stamp(world.now)}));
        let patch = json!({"status": {"nodeInfo": {"bootID": self.boot_id()}, "conditions": conditions}});
        drop(world.ask(&Request::patch(paths::status_of(paths::NODES, &self.name), Patch::Strategic, patch)));
        self.report_in(self.period(world), world);
    }

    fn period(&self, world: &World) -> Millis {
        let is_failing = MONITORED.iter().any(|condition| self.failing_since(condition).is_some());
        if self.has_monitor && self.redates && is_failing {
            8 * SECOND
        } else if self.has_monitor && (world.has(Feature::MaxAge) || world.has(Feature::Reboots)) {
            25 * SECOND
        } else {
            300 * SECOND
        }
    }

    fn condition(&self, part: &Part, node: &Value, now: Millis) -> Value {
        let status = if part.works { "True" } else { "False" };
        let mut condition = json!({"type": part.condition, "status": status, "lastHeartbeatTime": stamp(now)});
        let mut stored = node["status"]["conditions"].as_array().into_iter().flatten();
        let is_as_before = stored.any(|stored| stored["type"] == part.condition && stored["status"] == status);
        if !is_as_before || self.redates && !part.works {
            condition["lastTransitionTime"] = stamp(now).into();
        }
        condition
    }

    fn boot_id(&self) -> String {
        format!("boot-{}", self.boot)
    }
}
