//! A process's calls and watches.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use readiness_common::{
    call::{Error, Request, Verb},
    watch::{Event, Lists},
};
use readiness_coordinator::machine::Ticket;

use super::{
    Address, PATIENCE, Signal,
    watcher::{Delivery, WatchSignal, Watcher},
    witness::{Outage, Runs, Witness},
};
use crate::{
    cast::{CALM, Cue},
    clock::{Millis, SECOND, duration, millis},
    features::Feature,
    network::{Link, Passage},
    store::{Kind, Store},
    world::{Happening, World},
};

/// A coordinator's ticket, and the term that it is from. An agent has one call at a time, and needs none.
pub type Label = Option<(Ticket, u32)>;

/// A request on its way.
pub struct Call {
    pub from: Address,
    pub label: Label,
    pub request: Request,
    pub era: u32,
    /// How long the reply will take. `None` if nobody will get it.
    pub back: Option<Millis>,
    pub grounds: Grounds,
}

/// What the caller knew when it decided on a call.
#[derive(Clone)]
pub struct Grounds {
    pub decided: Millis,
    /// When the process started.
    pub started: Millis,
    /// The store's `serial` as of which it must have known the rules.
    pub rules_serial: u64,
    /// The same, for the Nodes.
    pub nodes_serial: u64,
    pub runs: BTreeMap<String, Runs>,
    pub outage: Option<Outage>,
}

pub struct Connection {
    pub address: Address,
    pub link: Link,
    pub watchers: BTreeMap<Kind, Watcher>,
    pub witness: Witness,
    /// What the watches have delivered, and the state machine has yet to take.
    inbox: VecDeque<(Kind, Delivery)>,
}

impl Connection {
    pub fn new(address: Address, link: Link, now: Millis) -> Self {
        let witness = Witness { started: now, troubled: now, ..Witness::default() };
        Self { address, link, watchers: BTreeMap::new(), witness, inbox: VecDeque::new() }
    }

    pub fn watch(&mut self, kind: Kind, only: Option<&str>, lists: Lists, world: &mut World) {
        self.watchers.insert(kind, Watcher::start(kind, only.map(Into::into), lists, self.address, world));
    }

    pub fn unwatch(&mut self, kind: Kind) {
        self.inbox.retain(|(other, _)| *other != kind);
        self.watchers.remove(&kind);
    }

    pub fn relist(&mut self, kind: Kind, world: &mut World) {
        self.inbox.retain(|(other, _)| *other != kind);
        if let Some(watcher) = self.watchers.get_mut(&kind) {
            watcher.relist(world);
        }
    }

    pub fn take_watch_signal(&mut self, kind: Kind, ticket: u64, signal: WatchSignal, world: &mut World) {
        let Some(watcher) = self.watchers.get_mut(&kind) else { return };
        let deliveries = watcher.take(ticket, signal, self.link.to(world.server), world);
        self.inbox.extend(deliveries.into_iter().map(|delivery| (kind, delivery)));
    }

    pub fn next_delivery(&mut self, world: &World) -> Option<(Kind, Delivery)> {
        let (kind, delivery) = self.inbox.pop_front()?;
        let is_current =
            matches!(delivery.0, Event::Listed(_) | Event::Failed(_)) && self.is_current(kind, &world.store);
        let picture = self.witness.pictures.entry(kind).or_default();
        if matches!(delivery.0, Event::Failed(_)) && is_current && !picture.has_just_caught_up {
            self.witness.alarmed = Some(world.now);
        }
        picture.has_just_caught_up = matches!(delivery.0, Event::Listed(_)) && !is_current;
        self.witness.saw(kind, &delivery, world.now);
        Some((kind, delivery))
    }

    /// Whether the state machine has been given all that the store has of this kind.
    pub fn is_current(&self, kind: Kind, store: &Store) -> bool {
        let (Some(watcher), Some(picture)) = (self.watchers.get(&kind), self.witness.pictures.get(&kind)) else {
            return false;
        };
        let stored = store.all(kind).filter(|version| watcher.covers(version));
        stored.map(Rc::as_ptr).eq(picture.objects.values().map(Rc::as_ptr))
    }

    pub fn grounds(&self, now: Millis) -> Grounds {
        let witness = &self.witness;
        Grounds {
            decided: now,
            started: witness.started,
            rules_serial: witness.serial(Kind::Rule),
            nodes_serial: witness.serial(Kind::Node),
            runs: witness.runs.clone(),
            outage: witness.outage,
        }
    }

    pub fn call(&self, label: Label, request: Request, grounds: Grounds, world: &mut World) {
        let patience = label.as_ref().and_then(|(ticket, _)| ticket.timeout()).map_or(PATIENCE, millis);
        let link = self.link.to(world.server);
        let is_ambushed = link.is_up() && self.is_ambushed(&request, &label, world);
        let (there, back) = match link.passage(&mut world.random) {
            _ if is_ambushed => {
                world.cue(0, Cue::Ambush(self.address.slot));
                (Some(world.random.i64(SECOND..45 * SECOND)), None)
            }
            Passage::Fails(error) => return self.signal(1, Signal::Reply(label, Err(error)), world),
            Passage::Takes { there, back } => (there, back),
        };
        let back = back.filter(|back| link.is_up() && there.is_some_and(|there| there + back < patience));
        if back.is_none() {
            self.signal(patience, Signal::Reply(label.clone(), Err(Error::silent(duration(patience)))), world);
        }
        if let Some(there) = there {
            let call = Call { from: self.address, label, request, era: world.era, back, grounds };
            world.after(there, Happening::Arrival(call.into()));
        }
    }

    /// The leader patches far fewer Nodes than the agents do.
    fn is_ambushed(&self, request: &Request, label: &Label, world: &mut World) -> bool {
        let patches_a_node = matches!(request.verb, Verb::Patch(..)) && request.path.starts_with(Kind::Node.path());
        patches_a_node && world.now < CALM && world.chance(Feature::Ambushes, if label.is_some() { 3 } else { 30 })
    }

    pub fn signal(&self, delay: Millis, signal: Signal, world: &mut World) {
        world.after(delay, Happening::Signal(self.address, signal));
    }
}
