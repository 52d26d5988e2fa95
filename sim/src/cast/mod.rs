//! Everyone in the cluster but us, and everything that goes wrong. They stir for a while, and then leave it in peace.

mod faults;
mod host;
mod manifests;
mod meddler;
mod operator;

pub use host::{Host, MONITORED, PROBED};
use readiness_common::call::Request;

use self::{
    faults::{Faults, Mend},
    operator::Operator,
};
use crate::{
    clock::{Millis, SECOND},
    features::Feature,
    process::Process,
    store::Kind,
    world::World,
};

/// When the stirring ends, and every fault with it.
pub const CALM: Millis = 300 * SECOND;

/// Each `usize` is the slot of a host, or of a process.
pub enum Cue {
    Stir,
    Calm,
    Ask(Box<Request>),
    Report(usize),
    Flip(usize, &'static str),
    Boot(usize),
    /// It has just sent a patch of a Node.
    Ambush(usize),
    StartMonitor(usize),
    Mend(usize, Mend),
    /// Its grace period is over.
    Replace(usize),
    EndOutage,
}

pub struct Cast {
    pub hosts: Vec<Host>,
    operator: Operator,
    faults: Faults,
}

impl Cast {
    pub fn enter(nodes: usize, world: &mut World) -> Self {
        let mut hosts: Vec<_> = (0..nodes).map(|slot| Host::new(slot, world)).collect();
        for (slot, host) in hosts.iter_mut().enumerate() {
            host.join(Vec::new(), world);
            let delay = world.span(20);
            world.cue(delay, Cue::Mend(slot, Mend::Start));
        }
        for slot in nodes..nodes + 2 {
            let delay = world.span(5);
            world.cue(delay, Cue::Mend(slot, Mend::Start));
        }
        world.cue(SECOND, Cue::Stir);
        world.cue(CALM, Cue::Calm);
        Self { hosts, operator: Operator::default(), faults: Faults::default() }
    }

    /// Whether the store has been restored since the last call.
    pub fn take_restored(&mut self) -> bool {
        std::mem::take(&mut self.faults.has_restored)
    }

    pub fn take(&mut self, cue: Cue, processes: &mut [Process], world: &mut World) {
        match cue {
            Cue::Stir if world.now < CALM => self.stir(processes, world),
            Cue::Calm => self.calm(processes, world),
            Cue::Ask(request) if world.server.is_up() => drop(world.ask(&request)),
            Cue::Report(slot) => self.hosts[slot].report(world),
            Cue::Flip(slot, condition) if world.now < CALM => self.flip(slot, condition, processes, world),
            Cue::Ambush(slot) if world.now < CALM => self.ambush(slot, processes, world),
            Cue::Boot(slot) => self.boot(slot, world),
            Cue::StartMonitor(slot) => {
                self.hosts[slot].has_monitor = self.hosts[slot].is_up;
                self.hosts[slot].report_in(0, world);
            }
            Cue::Mend(slot, Mend::Start) if self.hosts.get(slot).is_some_and(|host| !host.is_up) => {}
            Cue::Mend(slot, mend) => mend.apply(&mut processes[slot], world),
            Cue::Replace(slot) => {
                processes[slot].kill(world);
                processes[slot].start(world);
            }
            Cue::EndOutage => self.faults.end_outage(processes, world),
            Cue::Stir | Cue::Ask(_) | Cue::Flip(..) | Cue::Ambush(_) => {}
        }
    }

    fn stir(&mut self, processes: &mut [Process], world: &mut World) {
        let slot = world.random.usize(..self.hosts.len());
        let has_no_rules = world.store.all(Kind::Rule).next().is_none();
        match world.random.u8(..20) {
            _ if has_no_rules && world.server.is_up() => self.operator.act(world),
            0..4 if world.server.is_up() => self.operator.act(world),
            4..6 if world.server.is_up() => meddler::meddle(&mut self.hosts[slot], world),
            6 if world.has(Feature::Reboots) => self.reboot(slot, processes, world),
            7 if world.chance(Feature::MaxAge, 2) => self.stop_monitor(slot, world),
            8..14 => self.faults.strike(processes, world),
            _ => self.break_or_mend(slot, world),
        }
        let pause = world.span(25);
        world.cue(pause, Cue::Stir);
    }

    /// The hosts change too, so that whoever takes over decides otherwise.
    fn ambush(&mut self, slot: usize, processes: &mut [Process], world: &mut World) {
        faults::cut_down(&mut processes[slot], slot, world);
        for host in 0..self.hosts.len() {
            if world.random.u8(..3) == 0 {
                self.break_or_mend(host, world);
            }
        }
    }

    /// Sometimes only for a moment, and sometimes on every host.
    fn break_or_mend(&mut self, slot: usize, world: &mut World) {
        let kinds = if world.has(Feature::Probes) {
            [MONITORED[0], PROBED[0], PROBED[1]]
        } else {
            [MONITORED[0], MONITORED[1], MONITORED[1]]
        };
        let condition = world.pick(&kinds);
        let slots = if world.random.u8(..5) == 0 { 0..self.hosts.len() } else { slot..slot + 1 };
        for slot in slots {
            world.cue(0, Cue::Flip(slot, condition));
        }
        if world.random.u8(..3) == 0 {
            let length = world.span(20);
            world.cue(length, Cue::Flip(slot, condition));
        }
    }

    fn flip(&mut self, slot: usize, condition: &str, processes: &[Process], world: &mut World) {
        self.hosts[slot].flip(condition, world);
        if let Some(agent) = &processes[slot].running {
            agent.prompt_checks(world);
        }
    }

    fn stop_monitor(&mut self, slot: usize, world: &mut World) {
        let host = &mut self.hosts[slot];
        host.has_monitor = false;
        world.tell(Some(&host.name), || format!("the monitor on {} stops", host.name));
        let length = world.random.i64(30..400) * SECOND;
        if world.now + length < CALM {
            world.cue(length, Cue::StartMonitor(slot));
        }
    }

    fn reboot(&mut self, slot: usize, processes: &mut [Process], world: &mut World) {
        if self.hosts[slot].is_up {
            self.hosts[slot].shut_down(world);
            processes[slot].kill(world);
            let length = SECOND + world.span(30);
            world.cue(length, Cue::Boot(slot));
        }
    }

    /// Kubelet comes first, and then the pods in any order.
    fn boot(&mut self, slot: usize, world: &mut World) {
        self.hosts[slot].is_up = true;
        self.hosts[slot].report_in(0, world);
        for cue in [Cue::StartMonitor(slot), Cue::Mend(slot, Mend::Start)] {
            let delay = SECOND + world.span(20);
            world.cue(delay, cue);
        }
    }

    fn calm(&mut self, processes: &mut [Process], world: &mut World) {
        world.tell(None, || "all faults end".into());
        self.faults.end_outage(processes, world);
        let watches = [Kind::Node, Kind::Rule, Kind::Probe].map(Mend::Watch);
        for slot in 0..processes.len() {
            for mend in [Mend::Start, Mend::Resume, Mend::Link].into_iter().chain(watches) {
                world.cue(0, Cue::Mend(slot, mend));
            }
        }
        for host in &mut self.hosts {
            meddler::join(host, world);
        }
    }
}
