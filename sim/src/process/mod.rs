//! An agent or a coordinator, which can crash, pause and lose its connection.

pub mod agent;
mod connection;
pub mod coordinator;
mod watcher;
mod witness;

use std::{rc::Rc, time::Instant};

pub use connection::{Call, Connection, Grounds};
use readiness_agent::machine::{CheckId, Trigger};
use readiness_common::{call::Reply, time::Now, watch::Event};
use readiness_coordinator::machine::{Input, Settings};
use serde::de::DeserializeOwned;
pub use witness::Outage;

use self::{agent::AgentProgram, connection::Label, coordinator::CoordinatorProgram, watcher::WatchSignal};
use crate::{
    cast::Host,
    clock::{self, Millis, SECOND, moment},
    network::Link,
    store::{Kind, Version},
    world::World,
};

/// How long the real client waits for an answer.
const PATIENCE: Millis = 15 * SECOND;

/// A process, from one start to the crash that follows.
#[derive(Clone, Copy, PartialEq)]
pub struct Address {
    pub slot: usize,
    life: u32,
}

pub enum Signal {
    Timer,
    Reply(Label, Reply),
    Watch(Kind, u64, WatchSignal),
    RunCheck(CheckId, Trigger, Option<Instant>),
    Terminate,
}

pub enum Role {
    /// Its slot is its host's position.
    Agent {
        is_old: bool,
    },
    Coordinator(Settings),
}

pub enum Program {
    Agent(Box<AgentProgram>),
    Coordinator(Box<CoordinatorProgram>),
}

pub struct Running {
    pub program: Program,
    pub connection: Connection,
    /// How far its estimate of the API server's clock is off.
    skew: Millis,
    /// The earliest timer that is in the queue.
    timer: Option<Millis>,
    /// Set while it is paused: what has come for it meanwhile.
    backlog: Option<Vec<Signal>>,
}

/// The place where one agent or one coordinator runs, again and again.
pub struct Process {
    /// An agent has its node's.
    pub name: String,
    pub role: Role,
    pub running: Option<Running>,
    link: Link,
    address: Address,
}

impl Process {
    pub fn new(slot: usize, name: String, role: Role) -> Self {
        Self { name, role, running: None, link: Link::Sound, address: Address { slot, life: 0 } }
    }

    pub fn node(&self) -> Option<&str> {
        matches!(self.role, Role::Agent { .. }).then_some(&self.name)
    }

    pub fn is_old_agent(&self) -> bool {
        matches!(self.role, Role::Agent { is_old: true })
    }

    pub fn title(&self) -> String {
        format!("{} {}", if self.node().is_some() { "agent" } else { "coordinator" }, self.name)
    }

    pub fn tell(&self, words: &str, world: &mut World) {
        world.tell(self.node(), || format!("{} {words}", self.title()));
    }

    /// Does nothing if it is running.
    pub fn start(&mut self, world: &mut World) {
        if self.running.is_some() {
            return;
        }
        self.address.life += 1;
        let (mut connection, skew) = (Connection::new(self.address, self.link, world.now), world.random.i64(-900..900));
        let program = match &self.role {
            Role::Agent { is_old } => {
                Program::Agent(AgentProgram::start(&self.name, *is_old, &mut connection, world).into())
            }
            Role::Coordinator(settings) => {
                let settings =
                    Settings { identity: format!("{}_{}", self.name, self.address.life), ..settings.clone() };
                let now = clock::now(world.now, skew);
                Program::Coordinator(CoordinatorProgram::start(settings, &mut connection, now, world).into())
            }
        };
        self.running = Some(Running { program, connection, skew, timer: None, backlog: None });
        self.tell(if self.is_old_agent() { "starts, and is old" } else { "starts" }, world);
    }

    pub fn kill(&mut self, world: &mut World) {
        if self.running.take().is_some() {
            self.tell("ends", world);
        }
    }

    pub fn pause(&mut self, world: &mut World) {
        if let Some(running) = &mut self.running {
            running.backlog.get_or_insert_default();
            self.tell("is paused", world);
        }
    }

    /// Its timers may fire before it has read what came meanwhile.
    pub fn resume(&mut self, world: &mut World) {
        let Some(Running { backlog, connection, .. }) = &mut self.running else { return };
        let Some(mut backlog) = backlog.take() else { return };
        (connection.witness.troubled, connection.witness.resumed) = (world.now, world.now);
        if world.random.bool() {
            backlog.sort_by_key(|signal| !matches!(signal, Signal::Timer));
        }
        for signal in backlog {
            connection.signal(0, signal, world);
        }
        self.tell("resumes", world);
    }

    pub fn set_link(&mut self, link: Link, world: &mut World) {
        if std::mem::replace(&mut self.link, link) == link {
            return;
        }
        self.tell(&format!("has a {link:?} link"), world);
        if let Some(running) = &mut self.running {
            let before = std::mem::replace(&mut running.connection.link, link).to(world.server);
            running.reconnect(before, world);
        }
    }

    pub fn take(&mut self, to: Address, signal: Signal, hosts: &[Host], world: &mut World) {
        let Some(running) = self.running.as_mut().filter(|_| to == self.address) else { return };
        if let Some(backlog) = &mut running.backlog {
            return backlog.push(signal);
        }
        running.take(signal, hosts.get(to.slot), world);
        if matches!(&running.program, Program::Coordinator(coordinator) if coordinator.machine.has_stopped()) {
            self.kill(world);
        }
    }
}

impl Running {
    pub fn is_paused(&self) -> bool {
        self.backlog.is_some()
    }

    pub fn now(&self, world: &World) -> Now {
        clock::now(world.now, self.skew)
    }

    /// Its link or the server has changed. `before` is what the two came to until now.
    pub fn reconnect(&mut self, before: Link, world: &mut World) {
        let link = self.connection.link.to(world.server);
        self.connection.witness.troubled = world.now;
        for watcher in self.connection.watchers.values_mut() {
            if link == Link::Refusing || before == Link::Silent && world.random.bool() {
                watcher.disconnect(before, world);
            }
            watcher.nudge(link, world);
        }
        self.prompt_checks(world);
    }

    pub fn prompt_checks(&self, world: &mut World) {
        if let Program::Agent(agent) = &self.program {
            agent.prompt(&self.connection, world);
        }
    }

    fn take(&mut self, signal: Signal, host: Option<&Host>, world: &mut World) {
        let (now, connection) = (self.now(world), &mut self.connection);
        match (signal, &mut self.program) {
            (Signal::Timer, _) if self.timer.is_none_or(|timer| timer > world.now) => return,
            (Signal::Timer, _) => self.timer = None,
            (Signal::Watch(kind, ticket, signal), _) => connection.take_watch_signal(kind, ticket, signal, world),
            (Signal::Reply(_, reply), Program::Agent(agent)) => agent.take_reply(reply, now),
            (Signal::Reply(label, reply), Program::Coordinator(coordinator)) => {
                coordinator.take_reply(label.expect("a coordinator's ticket"), reply, now);
            }
            (Signal::RunCheck(id, trigger, ordered), Program::Agent(agent)) => {
                agent.run_check((id, trigger, ordered), host.expect("an agent's host"), connection, now, world);
            }
            (Signal::Terminate, Program::Coordinator(coordinator)) => coordinator.machine.take(Input::Stop, now),
            (Signal::RunCheck(..) | Signal::Terminate, _) => {}
        }
        let deadline = self.advance(now, world).map(|deadline| moment(deadline).max(world.now + 1));
        if let Some(deadline) = deadline.filter(|deadline| self.timer.is_none_or(|timer| *deadline < timer)) {
            self.timer = Some(deadline);
            self.connection.signal(deadline - world.now, Signal::Timer, world);
        }
    }

    /// Returns the machine's deadline.
    fn advance(&mut self, now: Now, world: &mut World) -> Option<Instant> {
        let connection = &mut self.connection;
        match &mut self.program {
            Program::Agent(agent) => {
                while !agent.machine.is_calling()
                    && let Some((kind, (event, _))) = connection.next_delivery(world)
                {
                    agent.take_event(kind, event, now);
                }
                agent.advance(connection, now, world);
                agent.machine.deadline()
            }
            Program::Coordinator(coordinator) => {
                while let Some((kind, (event, _))) = connection.next_delivery(world) {
                    coordinator.take_event(kind, event, now);
                }
                coordinator.advance(connection, now, world);
                coordinator.machine.deadline(now)
            }
        }
    }
}

fn decode<T: DeserializeOwned>(event: Event<Rc<Version>>) -> Event<T> {
    let read = |version: Rc<Version>| serde_json::from_slice(&version.text).expect("an object that can be read");
    match event {
        Event::Listed(all) => Event::Listed(all.into_iter().map(read).collect()),
        Event::Changed(version) => Event::Changed(read(version)),
        Event::Deleted(version) => Event::Deleted(read(version)),
        Event::Alive => Event::Alive,
        Event::Failed(error) => Event::Failed(error),
    }
}
