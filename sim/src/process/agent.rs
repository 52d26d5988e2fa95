//! Does for the agent's state machine what `send` does in the real process.

use std::{collections::BTreeMap, rc::Rc, time::Instant};

use readiness_agent::machine::{
    Action, Agent, CheckId, CheckOrder, CheckResult, Feed, Input, Outcome, Purpose, Trigger,
};
use readiness_common::{call::Reply, time::Now, watch::Event};

use super::{Signal, connection::Connection, decode};
use crate::{
    cast::Host,
    clock::moment,
    store::{Kind, Version},
    world::World,
};

/// An older agent is this build, shown these fields under names that it does not know.
const NEWER_FIELDS: [&str; 2] = ["\"releaseAfter\"", "\"successThreshold\""];

struct Check {
    condition: String,
    reads_the_api: bool,
    next_run: Option<Instant>,
}

pub struct AgentProgram {
    pub machine: Agent,
    is_old: bool,
    checks: BTreeMap<CheckId, Check>,
    purpose: Option<Purpose>,
}

pub fn kind_of(feed: Feed) -> Kind {
    match feed {
        Feed::Node => Kind::Node,
        Feed::Rules => Kind::Rule,
        Feed::Probes => Kind::Probe,
    }
}

impl AgentProgram {
    pub fn start(node: &str, is_old: bool, connection: &mut Connection, world: &mut World) -> Self {
        for feed in Feed::ALL {
            connection.watch(kind_of(feed), (feed == Feed::Node).then_some(node), feed.lists(), world);
        }
        Self { machine: Agent::new(node), is_old, checks: BTreeMap::new(), purpose: None }
    }

    pub fn take_event(&mut self, kind: Kind, event: Event<Rc<Version>>, now: Now) {
        let input = match kind {
            Kind::Node => Input::Node(decode(event)),
            Kind::Rule => Input::Rules(decode(event)),
            _ => Input::Probes(decode(event)),
        };
        self.machine.take(input, now);
    }

    pub fn take_reply(&mut self, mut reply: Reply, now: Now) {
        if let Ok(body) = &mut reply
            && self.is_old
            && matches!(self.purpose, Some(Purpose::FetchRule | Purpose::FetchProbe))
        {
            let disguise = |text: String, field| text.replace(field, "\"aNewerField\"");
            *body = NEWER_FIELDS.into_iter().fold(String::from_utf8_lossy(body).into(), disguise).into();
        }
        self.machine.take(Input::Reply(reply), now);
    }

    /// Has the checks that watch something run.
    pub fn prompt(&self, connection: &Connection, world: &mut World) {
        for (id, _) in self.checks.iter().filter(|(_, check)| check.reads_the_api) {
            connection.signal(5, Signal::RunCheck(*id, Trigger::Change, None), world);
        }
    }

    /// `ordered` is the time that a periodic run was ordered for.
    pub fn run_check(
        &mut self,
        (id, trigger, ordered): (CheckId, Trigger, Option<Instant>),
        host: &Host,
        connection: &mut Connection,
        now: Now,
        world: &World,
    ) {
        let Some(check) = self.checks.get(&id).filter(|check| ordered.is_none() || ordered == check.next_run) else {
            return;
        };
        let is_blind = check.reads_the_api && !connection.link.to(world.server).is_up();
        let passes = host.failing_since(&check.condition).is_none();
        if !is_blind {
            let runs = connection.witness.runs.entry(check.condition.clone()).or_default();
            runs.is_failing = !passes;
            runs.last_failure = if passes { runs.last_failure } else { Some(world.now) };
        }
        let outcome = if passes { Outcome::passed("") } else { Outcome::failed("ConnectionFailed", "") };
        let result = CheckResult { id, trigger, outcome: Some(outcome).filter(|_| !is_blind), ended: now };
        self.machine.take(Input::Checked(result), now);
    }

    pub fn advance(&mut self, connection: &mut Connection, now: Now, world: &mut World) {
        for action in self.machine.advance(now) {
            match action {
                Action::Call(purpose, request) => {
                    self.purpose = Some(purpose);
                    connection.call(None, request, connection.grounds(world.now), world);
                }
                Action::Relist(feed) => connection.relist(kind_of(feed), world),
                Action::Check(order) => self.obey(order, connection, world),
                Action::Failed(message) => {
                    let node = self.machine.node_name();
                    world.tell(Some(node), || format!("agent {node}: {message}"));
                }
                Action::Announce(_) | Action::Decided(_) => {}
            }
        }
    }

    fn obey(&mut self, order: CheckOrder, connection: &mut Connection, world: &mut World) {
        match order {
            CheckOrder::Start { id, spec, .. } => {
                let reads_the_api = spec.check.reads_the_api();
                self.checks.insert(id, Check { condition: spec.condition_type, reads_the_api, next_run: None });
                let trigger = if reads_the_api { Trigger::Change } else { Trigger::Period };
                let takes = world.random.i64(1..400);
                connection.signal(takes, Signal::RunCheck(id, trigger, None), world);
            }
            CheckOrder::RunAt(id, time) => {
                self.checks.entry(id).and_modify(|check| check.next_run = Some(time));
                connection.signal(moment(time) - world.now, Signal::RunCheck(id, Trigger::Period, Some(time)), world);
            }
            CheckOrder::Stop(id) => {
                if let Some(check) = self.checks.remove(&id) {
                    connection.witness.runs.remove(&check.condition);
                }
            }
            CheckOrder::Learn(_) => {}
        }
    }
}
