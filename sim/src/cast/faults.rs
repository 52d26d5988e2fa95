//! What goes wrong with the processes, the network and the API server. Each fault cues its own end.

use super::Cue;
use crate::{
    clock::{Millis, SECOND},
    features::Feature,
    network::Link,
    process::{Connection, Outage, Process, Signal},
    store::{Backup, Kind},
    world::World,
};

/// The end of a fault of the process in a slot.
#[derive(Clone, Copy)]
pub enum Mend {
    Start,
    Resume,
    Link,
    Watch(Kind),
}

#[derive(Default)]
pub struct Faults {
    backup: Option<Backup>,
    outage_began: Millis,
    /// The store has been restored, and the judge has yet to hear of it.
    pub has_restored: bool,
}

impl Faults {
    pub fn strike(&mut self, processes: &mut [Process], world: &mut World) {
        // The coordinators are last, and get as many faults as all the agents.
        let count = processes.len();
        let slot = if world.random.bool() { world.random.usize(count - 2..count) } else { world.random.usize(..count) };
        let process = &mut processes[slot];
        let mend = match world.random.u8(..14) {
            0..3 if world.has(Feature::Crashes) => crash(process, world),
            3..5 if world.has(Feature::Pauses) => {
                process.pause(world);
                Mend::Resume
            }
            5..7 if world.has(Feature::Partitions) => {
                process.set_link(world.pick(&[Link::Refusing, Link::Silent]), world);
                Mend::Link
            }
            7..10 if world.has(Feature::Flakiness) => {
                process.set_link(Link::Flaky, world);
                Mend::Link
            }
            10..12 if world.has(Feature::Blindness) => blind(process, world),
            12 if world.has(Feature::Outages) => {
                let link = world.pick(&[Link::Refusing, Link::Refusing, Link::Silent]);
                return self.begin_outage(link, processes, world);
            }
            13 if world.has(Feature::Restores) => return self.back_up_or_restore(processes, world),
            _ => return,
        };
        let length = world.span(90);
        world.cue(length, Cue::Mend(slot, mend));
    }

    pub fn end_outage(&mut self, processes: &mut [Process], world: &mut World) {
        let (began, was_silent) = (self.outage_began, world.server == Link::Silent);
        let outage = Outage { began, ended: world.now, was_silent, rules_serial: world.store.serial() };
        if world.server == Link::Sound {
            return;
        }
        for running in processes.iter_mut().filter_map(|process| process.running.as_mut()) {
            let witness = &running.connection.witness;
            let was_there = witness.started.max(witness.resumed) < outage.began && !running.is_paused();
            let was_connected = witness.troubled == outage.began && running.connection.link == Link::Sound;
            if let Some(rules_serial) = witness.at_outage.filter(|_| was_there && was_connected) {
                running.connection.witness.outage = Some(Outage { rules_serial, ..outage });
            }
        }
        world.last_outage = Some(outage);
        set_server(Link::Sound, processes, world);
    }

    fn begin_outage(&mut self, link: Link, processes: &mut [Process], world: &mut World) {
        if world.server != Link::Sound {
            return;
        }
        self.outage_began = world.now;
        for running in processes.iter_mut().filter_map(|process| process.running.as_mut()) {
            let Connection { witness, watchers, .. } = &mut running.connection;
            witness.at_outage = (!watchers[&Kind::Node].is_deaf()).then(|| witness.serial(Kind::Rule));
        }
        set_server(link, processes, world);
        let length = world.pick(&[5, 20, 50, 100]) * SECOND;
        world.cue(length, Cue::EndOutage);
    }

    fn back_up_or_restore(&mut self, processes: &mut [Process], world: &mut World) {
        let Some(backup) = self.backup.take_if(|_| world.server == Link::Sound) else {
            world.tell(None, || "the store is backed up".into());
            self.backup = Some(world.store.back_up());
            return;
        };
        self.begin_outage(Link::Refusing, processes, world);
        let bump = world.pick(&[0, 0, 100_000]);
        world.store.restore(backup, bump);
        let revision = world.store.revision();
        world.tell(None, || format!("the store is restored from its backup, at revision {revision}"));
        self.has_restored = true;
    }
}

impl Mend {
    pub fn apply(self, process: &mut Process, world: &mut World) {
        match self {
            Self::Start => process.start(world),
            Self::Resume => process.resume(world),
            Self::Link => process.set_link(Link::Sound, world),
            Self::Watch(kind) => {
                let Some(running) = &mut process.running else { return };
                let refused =
                    running.connection.watchers.get_mut(&kind).and_then(|watcher| watcher.refused_with.take());
                if refused.is_some() {
                    running.connection.witness.watch_troubled = world.now;
                    process.tell(&format!("may watch {kind:?}s again"), world);
                }
            }
        }
    }
}

/// Takes a process out at once, in one way or another.
pub fn cut_down(process: &mut Process, slot: usize, world: &mut World) {
    let mend = match world.random.u8(..3) {
        0 => {
            process.pause(world);
            Mend::Resume
        }
        _ => crash(process, world),
    };
    let length = world.span(60);
    world.cue(length, Cue::Mend(slot, mend));
}

/// A coordinator may instead be stopped in good order.
fn crash(process: &mut Process, world: &mut World) -> Mend {
    match &process.running {
        Some(running) if process.node().is_none() && !running.is_paused() && world.random.bool() => {
            running.connection.signal(0, Signal::Terminate, world);
            let slot = running.connection.address.slot;
            world.cue(20 * SECOND, Cue::Replace(slot));
        }
        _ => process.kill(world),
    }
    Mend::Start
}

/// One watch is turned away, or its connection dies without a word.
fn blind(process: &mut Process, world: &mut World) -> Mend {
    let kind = world.pick(&[Kind::Node, Kind::Rule, Kind::Rule, Kind::Probe]);
    let code = world.pick(&[None, Some(403), Some(500)]);
    if let Some(running) = &mut process.running
        && let Some(watcher) = running.connection.watchers.get_mut(&kind)
    {
        running.connection.witness.watch_troubled = world.now;
        watcher.refused_with = code;
        watcher.disconnect(if code.is_some() { running.connection.link } else { Link::Silent }, world);
        let words = code.map_or("dies silently".into(), |code| format!("is turned away with {code}"));
        process.tell(&format!("has a watch of {kind:?}s that {words}"), world);
    }
    Mend::Watch(kind)
}

fn set_server(link: Link, processes: &mut [Process], world: &mut World) {
    let before = std::mem::replace(&mut world.server, link);
    world.tell(None, || format!("the API server is {link:?}"));
    if link == Link::Refusing {
        world.era += 1;
        world.store.restart();
    }
    for running in processes.iter_mut().filter_map(|process| process.running.as_mut()) {
        running.reconnect(running.connection.link.to(before), world);
    }
}
