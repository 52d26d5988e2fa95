//! What may be expected of the probes.

use std::collections::BTreeMap;

use super::node::{Node, text, time};
use crate::{
    cast::PROBED,
    clock::{Millis, SECOND},
    network::Link,
    process::Process,
    store::{Change, Kind, Store},
    world::World,
};

/// After this long without a fault, a process is held to what it should do on a good day.
const UNTROUBLED: Millis = 160 * SECOND;

/// Whether all that has changed is the heartbeat of probes' conditions, and not too soon.
pub fn is_heartbeat(Change { before, after }: &Change) -> bool {
    let Some(before) = before.as_ref().filter(|before| before.kind == Kind::Node) else { return false };
    let (before, after) = (Node(&before.json), Node(&after.json));
    let mut beats = Vec::new();
    for (old, new) in PROBED.iter().filter_map(|kind| before.condition(kind).zip(after.condition(kind))) {
        let [from, to] = [old, new].map(|found| time(&found["lastHeartbeatTime"]).unwrap_or_default());
        beats.push(if old["status"] == new["status"] { to - from } else { -1 });
    }
    before.0["metadata"]["annotations"] == after.0["metadata"]["annotations"]
        && beats.iter().all(|beat| *beat >= 0)
        && beats.iter().any(|beat| *beat >= 15 * SECOND)
}

/// By the type of the condition, when its probe was created. Empty unless the agent and the writer are having a good day.
pub fn probed_since(agent: &Process, writer: &Process, world: &World) -> BTreeMap<String, Millis> {
    let is_untroubled = |process: &Process| {
        process.running.as_ref().is_some_and(|running| {
            let (connection, witness) = (&running.connection, &running.connection.witness);
            let has_been_fine = witness.troubled == witness.started && witness.watch_troubled < witness.started;
            let has_recovered = witness.troubled.max(witness.watch_troubled) + UNTROUBLED < world.now;
            connection.link == Link::Sound && !running.is_paused() && (has_been_fine || has_recovered)
        })
    };
    let has_been_running =
        agent.running.as_ref().is_some_and(|it| it.connection.witness.started + 30 * SECOND < world.now);
    if agent.is_old_agent() || !has_been_running || !is_untroubled(agent) || !is_untroubled(writer) {
        return BTreeMap::new();
    }
    probes(&world.store).collect()
}

fn probes(store: &Store) -> impl Iterator<Item = (String, Millis)> {
    let created = |json: &serde_json::Value| time(&json["metadata"]["creationTimestamp"]).unwrap_or_default();
    store.all(Kind::Probe).map(move |probe| (text(&probe.json["spec"]["conditionType"]).into(), created(&probe.json)))
}
