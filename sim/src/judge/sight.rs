//! Nothing is blind and looks well: a process that cannot see the cluster says so, and gives way.

use readiness_agent::machine::Feed as AgentFeed;
use readiness_coordinator::machine::Feed as CoordinatorFeed;

use crate::{
    clock::{Millis, SECOND},
    network::Link,
    process::{Program, Running, agent, coordinator},
    store::Kind,
    world::World,
};

/// A silent watch is replaced within 150 s, and the request that shows it to have been dead may take its timeout.
const NOTICED_WITHIN: Millis = 190 * SECOND;
const GIVES_WAY_WITHIN: Millis = 15 * SECOND;
const UNREADY_WITHIN: Millis = 35 * SECOND;
/// After this long with no fault, every watch has been renewed.
const AFTERMATH: Millis = 200 * SECOND;

pub fn judge(running: &mut Running, world: &World) -> Result<(), String> {
    if running.is_paused() {
        return Ok(());
    }
    for kind in [Kind::Node, Kind::Rule, Kind::Probe] {
        if behind_for(running, kind, world) > NOTICED_WITHIN && !admits_blindness(running, kind) {
            return Err(format!("has long missed changes to {kind:?}s, and does not say so"));
        }
    }
    let witness = &running.connection.witness;
    let is_connected = running.connection.link.to(world.server) == Link::Sound;
    let is_refused = running.connection.watchers.values().any(|watcher| watcher.refused_with.is_some());
    let has_no_cause = |alarmed: Millis| witness.troubled.max(witness.watch_troubled) + AFTERMATH < alarmed;
    if is_connected && !is_refused && witness.alarmed.is_some_and(has_no_cause) {
        return Err("took a quiet watch for a broken one".into());
    }
    let Program::Coordinator(coordinator) = &running.program else { return Ok(()) };
    let broken =
        [Kind::Node, Kind::Rule].into_iter().filter_map(|kind| witness.pictures.get(&kind)?.broken_since).min();
    let blind_for =
        broken.filter(|_| is_connected).map_or(0, |since| world.now - since.max(witness.troubled + 20 * SECOND));
    if blind_for > GIVES_WAY_WITHIN && coordinator.machine.is_leading() {
        return Err("cannot watch the Nodes or the rules, and still leads".into());
    }
    if blind_for > UNREADY_WITHIN && coordinator.machine.blockers(running.now(world)).is_empty() {
        return Err("cannot watch the Nodes or the rules, and is still ready".into());
    }
    Ok(())
}

/// For how long its watch has delivered nothing although the store differs.
fn behind_for(running: &mut Running, kind: Kind, world: &World) -> Millis {
    let is_current = running.connection.is_current(kind, &world.store);
    let witness = &mut running.connection.witness;
    let Some(picture) = witness.pictures.get_mut(&kind) else { return 0 };
    picture.behind_since = if is_current { None } else { picture.behind_since.or(Some(world.now)) };
    picture.behind_since.map_or(0, |since| world.now - since.max(witness.resumed))
}

fn admits_blindness(running: &Running, kind: Kind) -> bool {
    match &running.program {
        Program::Agent(program) => {
            let mut feeds = AgentFeed::ALL.into_iter().filter(|feed| agent::kind_of(*feed) == kind);
            feeds.any(|feed| program.machine.health(feed).failing().is_some())
        }
        Program::Coordinator(program) => {
            let mut feeds = CoordinatorFeed::ALL.into_iter().filter(|feed| coordinator::kind_of(*feed) == kind);
            feeds.any(|feed| program.machine.caches().health(feed).broken().is_some())
        }
    }
}
