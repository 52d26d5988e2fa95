//! The state machine on made-up time, with no server: each test gives it events, and reads the calls that it makes.

mod catalog;
mod enforce;
mod probes;

use readiness_common::{
    call::{Error, Reply, Request},
    fixtures::{now, wire},
    watch::Event,
};
use serde_json::{Value, json};

use crate::machine::{Action, Agent, CheckOrder, CheckResult, Feed, Input, Outcome, Purpose, Trigger};

fn unreachable() -> Error {
    Error::Unreachable("connection refused".into())
}

struct Bench {
    agent: Agent,
    /// In seconds.
    time: f64,
    /// As the server has them.
    node: Value,
    rules: Vec<Value>,
    probes: Vec<Value>,
    call: Option<(Purpose, Request)>,
    relists: Vec<Feed>,
    checks: Vec<CheckOrder>,
}

impl Bench {
    /// An agent that has been given its three lists, and no more.
    fn listing(node: Value, rules: &[Value], probes: &[Value]) -> Self {
        let (call, relists, checks) = Default::default();
        let (rules, probes) = (rules.to_vec(), probes.to_vec());
        let mut bench = Self { agent: Agent::new("n"), time: 0., node, rules, probes, call, relists, checks };
        for feed in Feed::ALL {
            bench.agent.take(bench.list(feed), now(0.));
        }
        bench.at(0.);
        bench
    }

    /// One that has done all there was to do for rule `r`, on a node whose condition has `status`.
    fn settled(status: &str, changes: Value) -> Self {
        let mut bench = Self::listing(wire::node("n", status), &[wire::rule("r", changes)], &[]);
        bench.serve();
        bench
    }

    fn list(&self, feed: Feed) -> Input {
        match feed {
            Feed::Node => Input::Node(Event::Listed(vec![wire::read(&self.node)])),
            Feed::Rules => Input::Rules(Event::Listed(self.rules.iter().map(wire::read).collect())),
            Feed::Probes => Input::Probes(Event::Listed(self.probes.iter().map(wire::read).collect())),
        }
    }

    fn at(&mut self, time: f64) -> &mut Self {
        self.time = time;
        for action in self.agent.advance(now(time)) {
            match action {
                Action::Call(purpose, request) => assert!(self.call.replace((purpose, request)).is_none()),
                Action::Relist(feed) => self.relists.push(feed),
                Action::Check(order) => self.checks.push(order),
                Action::Announce(_) | Action::Decided(_) | Action::Failed(_) => {}
            }
        }
        self
    }

    /// In seconds.
    fn deadline(&self) -> Option<f64> {
        self.agent.deadline().map(|deadline| (deadline - now(0.).instant).as_secs_f64())
    }

    fn give(&mut self, input: Input) -> &mut Self {
        self.agent.take(input, now(self.time));
        self.at(self.time)
    }

    fn calling(&self) -> Option<Purpose> {
        self.call.as_ref().map(|(purpose, _)| *purpose)
    }

    fn reply(&mut self, reply: Reply) -> &mut Self {
        self.call.take().expect("a call");
        self.give(Input::Reply(reply))
    }

    /// Another writer merges `changes` into the Node.
    fn change_node(&mut self, changes: Value) -> &mut Self {
        self.node = wire::changed(&self.node, &changes);
        self.give(Input::Node(Event::Changed(wire::read(&self.node))))
    }

    fn set(&mut self, status: &str) -> &mut Self {
        let time = now(self.time.floor()).time;
        let condition = json!({"type": "x/A", "status": status, "lastTransitionTime": time, "lastHeartbeatTime": time});
        self.change_node(json!({"status": {"conditions": [condition]}}))
    }

    /// A periodic run of the check that was started last.
    fn run_check(&mut self, passes: bool) -> &mut Self {
        let started = |order: &CheckOrder| if let CheckOrder::Start { id, .. } = order { Some(*id) } else { None };
        let id = self.checks.iter().rev().find_map(started).expect("a check");
        let outcome = Some(if passes { Outcome::passed("") } else { Outcome::failed("ConnectionFailed", "") });
        self.give(Input::Checked(CheckResult { id, trigger: Trigger::Period, outcome, ended: now(self.time) }))
    }

    /// Answers as a sound server would, until the agent is silent. Returns what the calls were for.
    fn serve(&mut self) -> Vec<Purpose> {
        let mut served = Vec::new();
        loop {
            if let Some((purpose, request)) = self.call.clone() {
                served.push(purpose);
                let answer = self.answer(purpose, &request);
                self.reply(wire::answer(&answer));
            } else if let Some(feed) = self.relists.pop() {
                self.give(self.list(feed));
            } else {
                return served;
            }
        }
    }

    fn answer(&mut self, purpose: Purpose, request: &Request) -> Value {
        let is_asked_for =
            |object: &&Value| request.path.contains(&format!("/{}?", object["metadata"]["name"].as_str().unwrap()));
        match purpose {
            Purpose::FetchRule => return self.rules.iter().find(is_asked_for).unwrap().clone(),
            Purpose::FetchProbe => return self.probes.iter().find(is_asked_for).unwrap().clone(),
            Purpose::Enforce | Purpose::Publish => self.node = wire::patched(&self.node, request),
            Purpose::ReadNode | Purpose::CheckContact | Purpose::Rehearse => {}
        }
        self.node.clone()
    }

    /// Whether the node is tainted once the agent has been served.
    fn holds(&mut self) -> bool {
        self.serve();
        wire::is_tainted(&self.node)
    }
}
