//! Does for the coordinator's state machine what `send` does in the real process.

use std::rc::Rc;

use readiness_common::{
    call::Reply,
    time::Now,
    watch::{Event, Lists},
};
use readiness_coordinator::machine::{Action, Coordinator, Feed, Input, Settings, Ticket};

use super::{
    connection::{Connection, Grounds},
    decode,
};
use crate::{
    store::{Kind, Version},
    world::World,
};

pub struct CoordinatorProgram {
    pub machine: Coordinator,
    identity: String,
    keeps_evaluations: bool,
    /// Counts the ends of terms, each of which abandons the calls under way.
    term: u32,
    /// What it knew when it planned the latest batch of patches.
    batch: Option<Grounds>,
}

pub fn kind_of(feed: Feed) -> Kind {
    match feed {
        Feed::Nodes => Kind::Node,
        Feed::Rules => Kind::Rule,
        Feed::Probes => Kind::Probe,
        Feed::DaemonSets => Kind::DaemonSet,
    }
}

impl CoordinatorProgram {
    pub fn start(settings: Settings, connection: &mut Connection, now: Now, world: &mut World) -> Self {
        for feed in Feed::ALL {
            connection.watch(kind_of(feed), None, Lists::Live, world);
        }
        let (identity, keeps_evaluations) = (settings.identity.clone(), settings.evaluations);
        let mut machine = Coordinator::new(settings);
        machine.take(Input::CrdsAreCurrent(true), now);
        Self { machine, identity, keeps_evaluations, term: 0, batch: None }
    }

    pub fn take_event(&mut self, kind: Kind, event: Event<Rc<Version>>, now: Now) {
        let input = match kind {
            Kind::Node => Input::Node(decode(event)),
            Kind::Rule => Input::Rule(decode(event)),
            Kind::Probe => Input::Probe(decode(event)),
            Kind::Evaluation => Input::Evaluation(decode(event)),
            _ => Input::DaemonSet(decode(event)),
        };
        self.machine.take(input, now);
    }

    pub fn take_reply(&mut self, (ticket, term): (Ticket, u32), reply: Reply, now: Now) {
        if ticket == Ticket::Lease || term == self.term {
            self.machine.take(Input::Reply(ticket, reply), now);
        }
    }

    pub fn advance(&mut self, connection: &mut Connection, now: Now, world: &mut World) {
        for action in self.machine.advance(now) {
            match action {
                Action::Call(ticket, request) => {
                    let grounds = self.grounds_for(&ticket, connection, world);
                    connection.call(Some((ticket, self.term)), request, grounds, world);
                }
                Action::Relist(feed) => connection.relist(kind_of(feed), world),
                Action::BeginTerm => {
                    world.tell(None, || format!("{} leads", self.identity));
                    if self.keeps_evaluations {
                        connection.watch(Kind::Evaluation, None, Lists::Live, world);
                    }
                }
                Action::EndTerm => {
                    world.tell(None, || format!("{} no longer leads", self.identity));
                    self.term += 1;
                    connection.unwatch(Kind::Evaluation);
                }
                Action::Announce(_) | Action::Observe(_) => {}
            }
        }
    }

    /// A leader checks its rules before each batch, so a lagging watch of them is no excuse.
    fn grounds_for(&mut self, ticket: &Ticket, connection: &Connection, world: &World) -> Grounds {
        let current = Grounds { rules_serial: world.store.serial(), ..connection.grounds(world.now) };
        match ticket {
            Ticket::CheckRules => self.batch.insert(current).clone(),
            Ticket::PatchNode(_) => self.batch.clone().unwrap_or(current),
            _ => current,
        }
    }
}
