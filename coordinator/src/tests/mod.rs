//! The state machine on made-up time, with no server: each test gives it events, and reads the calls that it makes.

mod backstop;
mod cap;
mod election;
mod objects;

use std::collections::BTreeMap;

use readiness_common::{
    call::{Reply, Request, Verb},
    fixtures::{now, refused, wire},
    watch::Event,
};
use serde_json::{Value, json};

use crate::machine::{Action, Coordinator, Feed, Input, Settings, Ticket};

/// What the server has. There is one rule, `r`.
#[derive(Clone)]
struct Stored {
    nodes: BTreeMap<String, Value>,
    rule: Value,
    lease: Value,
}

impl Stored {
    /// Each node is its name and the status of its condition.
    fn new(changes: Value, nodes: &[(&str, &str)]) -> Self {
        let nodes = nodes.iter().map(|(name, status)| (name.to_string(), wire::node(name, status))).collect();
        Self { nodes, rule: wire::rule("r", changes), lease: Value::Null }
    }

    fn answer(&mut self, ticket: &Ticket, request: &Request) -> Reply {
        let object = match ticket {
            Ticket::CheckRules => return wire::answer(&json!({"items": [self.rule]})),
            Ticket::Lease => &mut self.lease,
            Ticket::PatchNode(name) => self.nodes.get_mut(&**name).unwrap(),
            _ => &mut self.rule,
        };
        let version = &wire::body(request)["metadata"]["resourceVersion"];
        match request.verb {
            Verb::Get if object.is_null() => return Err(refused(404)),
            Verb::Get => {}
            _ if version.is_string() && *version != object["metadata"]["resourceVersion"] => return Err(refused(409)),
            _ => *object = wire::patched(object, request),
        }
        wire::answer(object)
    }
}

struct Bench {
    coordinator: Coordinator,
    /// In seconds.
    time: f64,
    stored: Stored,
    /// Those that have not been answered.
    calls: Vec<(Ticket, Request)>,
    relists: Vec<Feed>,
    /// `run` leaves the calls for which this is true unanswered.
    withholds: fn(&Ticket) -> bool,
    /// When each call was answered, but for those for the Lease.
    served: Vec<(f64, Ticket)>,
}

impl Bench {
    /// Replica `identity`, which has been given its lists at `time`, and no more.
    fn listing(identity: &str, backstop: &str, stored: Stored, time: f64) -> Self {
        let coordinator = Coordinator::new(Settings {
            namespace: "default".into(),
            identity: identity.into(),
            coverage: Default::default(),
            backstop_after: backstop.parse().unwrap(),
            evaluations: false,
            status_list_limit: 100,
        });
        let (calls, relists, served) = Default::default();
        let mut bench = Self { coordinator, time, stored, calls, relists, withholds: |_| false, served };
        bench.give(Input::CrdsAreCurrent(true));
        for feed in Feed::ALL {
            bench.give(bench.list(feed));
        }
        bench
    }

    /// Replica `a`, which takes the Lease as soon as it runs.
    fn start(backstop: &str, changes: Value, nodes: &[(&str, &str)]) -> Self {
        Self::listing("a", backstop, Stored::new(changes, nodes), 0.)
    }

    fn list(&self, feed: Feed) -> Input {
        match feed {
            Feed::Nodes => Input::Node(Event::Listed(self.stored.nodes.values().map(wire::read).collect())),
            Feed::Rules => Input::Rule(Event::Listed(vec![wire::read(&self.stored.rule)])),
            Feed::Probes => Input::Probe(Event::Listed(Vec::new())),
            Feed::DaemonSets => Input::DaemonSet(Event::Listed(Vec::new())),
        }
    }

    /// Jumps to `time`, as after a pause.
    fn at(&mut self, time: f64) -> &mut Self {
        self.time = time;
        for action in self.coordinator.advance(now(time)) {
            match action {
                Action::Call(ticket, request) => self.calls.push((ticket, request)),
                Action::Relist(feed) => self.relists.push(feed),
                Action::EndTerm => self.calls.retain(|(ticket, _)| *ticket == Ticket::Lease),
                Action::BeginTerm | Action::Announce(_) | Action::Observe(_) => {}
            }
        }
        self
    }

    fn give(&mut self, input: Input) -> &mut Self {
        self.coordinator.take(input, now(self.time));
        self.at(self.time)
    }

    /// Answers as a sound server would, and wakes the machine at each deadline, up to `end`.
    fn run(&mut self, end: f64) -> &mut Self {
        loop {
            self.serve();
            let deadline = self.coordinator.deadline(now(self.time));
            let due = deadline.map_or(f64::MAX, |deadline| (deadline - now(0.).instant).as_secs_f64());
            if self.time >= end {
                return self;
            }
            self.at(due.max(self.time + 0.001).min(end));
        }
    }

    fn serve(&mut self) {
        loop {
            if let Some(feed) = self.relists.pop() {
                self.give(self.list(feed));
            } else if let Some(next) = self.calls.iter().position(|(ticket, _)| !(self.withholds)(ticket)) {
                let (ticket, request) = self.calls.remove(next);
                let reply = self.stored.answer(&ticket, &request);
                self.served.extend((ticket != Ticket::Lease).then(|| (self.time, ticket.clone())));
                self.give(Input::Reply(ticket, reply));
            } else {
                return;
            }
        }
    }

    /// Answers the oldest call that has had no answer.
    fn reply(&mut self, reply: Reply) -> &mut Self {
        let (ticket, _) = self.calls.remove(0);
        self.give(Input::Reply(ticket, reply))
    }

    /// Another writer merges `changes` into a Node.
    fn change_node(&mut self, name: &str, changes: Value) -> &mut Self {
        let node = wire::changed(&self.stored.nodes[name], &changes);
        self.stored.nodes.insert(name.into(), node.clone());
        self.give(Input::Node(Event::Changed(wire::read(&node))))
    }

    fn set(&mut self, name: &str, status: &str) -> &mut Self {
        self.change_node(name, json!({"status": wire::node(name, status)["status"]}))
    }

    fn change_rule(&mut self, changes: Value) -> &mut Self {
        self.stored.rule = wire::changed(&self.stored.rule, &changes);
        self.give(Input::Rule(Event::Changed(wire::read(&self.stored.rule))))
    }

    fn held(&self) -> Vec<&str> {
        self.stored.nodes.iter().filter(|(_, node)| wire::is_tainted(node)).map(|(name, _)| name.as_str()).collect()
    }

    fn leads(&self) -> bool {
        self.coordinator.is_leading()
    }
}

fn is_node_patch(ticket: &Ticket) -> bool {
    matches!(ticket, Ticket::PatchNode(_))
}
