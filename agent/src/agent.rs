//! The agent as a state machine: it takes in whatever changed, then asks for the one call that is most due.

use std::{sync::Arc, time::Instant};

use readiness_common::{
    api::{Node, Probe, ProbeSpec, Rule, RuleSpec},
    call::{Error, Partial, Reply, Request, paths},
    health::WatchHealth,
    plan::Insight,
    time::{Now, earliest},
    watch::Event,
};

use crate::{
    action::{Action, CheckResult, Feed, Purpose},
    enforce::{Enforcer, Move},
    probes::{ProbeResult, Prober},
    watch::{Catalog, CatchUp, OwnNode, Snapshot},
};

#[derive(Debug)]
pub enum Input {
    Node(Event<Snapshot>),
    Rules(Event<Partial>),
    Probes(Event<Partial>),
    Checked(CheckResult),
    /// To the latest `Action::Call`.
    Reply(Reply),
}

pub struct Agent {
    node: OwnNode,
    rules: Catalog<RuleSpec>,
    probes: Catalog<ProbeSpec>,
    enforcer: Enforcer,
    prober: Prober,
    /// The call under way, and when it began. There is one at a time, so each starts from the last one's Node.
    call: Option<(Purpose, Instant)>,
    /// Something has changed since `advance` last found nothing to do.
    has_news: bool,
    actions: Vec<Action>,
}

impl Agent {
    pub fn new(node_name: &str) -> Self {
        Self {
            node: OwnNode::new(node_name, Feed::Node.resource()),
            rules: Catalog::new(paths::RULES, Feed::Rules.resource()),
            probes: Catalog::new(paths::PROBES, Feed::Probes.resource()),
            enforcer: Enforcer::new(),
            prober: Prober::new(),
            call: None,
            has_news: false,
            actions: Vec::new(),
        }
    }

    pub fn take(&mut self, input: Input, now: Now) {
        match input {
            Input::Node(event) => self.node.take(event, now),
            Input::Rules(event) => self.rules.take(event, now),
            Input::Probes(event) => self.probes.take(event, now),
            Input::Reply(reply) => self.take_reply(reply, now),
            Input::Checked(result) => {
                self.has_news |= self.prober.take(result, now, &mut self.actions);
                return;
            }
        }
        self.has_news = true;
    }

    /// To be called once all waiting inputs have been taken, and at the deadline.
    pub fn advance(&mut self, now: Now) -> Vec<Action> {
        if !self.is_calling() && (self.has_news || now.has_reached(self.deadline())) {
            self.has_news = false;
            if let Some((purpose, request)) = self.next_call(now) {
                self.call = Some((purpose, now.instant));
                self.actions.push(Action::Call(purpose, request));
            }
        }
        std::mem::take(&mut self.actions)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let Self { node, rules, probes, enforcer, prober, .. } = self;
        let all = [node.deadline(), rules.deadline(), probes.deadline(), enforcer.deadline(), prober.deadline()];
        earliest(all).filter(|_| !self.is_calling())
    }

    pub fn is_calling(&self) -> bool {
        self.call.is_some()
    }

    /// Reads come before the writes that rest on them, and taints before conditions.
    fn next_call(&mut self, now: Now) -> Option<(Purpose, Request)> {
        if let Some(request) = self.node.reread(now) {
            return Some((Purpose::ReadNode, request));
        }
        if let Some(request) = self.catch_up(Feed::Rules, now) {
            return Some((Purpose::FetchRule, request));
        }
        // The enforcer must know which conditions are behind their checks.
        self.prober.follow(self.node.current(), &self.probes, self.enforcer.demands(), now, &mut self.actions);
        if let Some(call) = self.enforce(now) {
            return Some(call);
        }
        if let Some(request) = self.catch_up(Feed::Probes, now) {
            return Some((Purpose::FetchProbe, request));
        }
        Some((Purpose::Publish, self.prober.publish(self.node.writable(), self.enforcer.demands(), now)?))
    }

    fn catch_up(&mut self, feed: Feed, now: Now) -> Option<Request> {
        let need = if feed == Feed::Rules { self.rules.need(now) } else { self.probes.need(now) };
        match need? {
            CatchUp::Fetch(request) => return Some(request),
            CatchUp::Relist => self.actions.push(Action::Relist(feed)),
        }
        None
    }

    fn enforce(&mut self, now: Now) -> Option<(Purpose, Request)> {
        self.enforcer.follow(self.node.take_trail(), now);
        match self.enforcer.decide(self.node.writable(), &self.rules, &self.prober, now, &mut self.actions)? {
            Move::Patch(request) => Some((Purpose::Enforce, request)),
            Move::Rehearse(request) => Some((Purpose::Rehearse, request)),
            Move::CheckContact => Some((Purpose::CheckContact, self.node.read())),
            Move::RereadRules { doubted } => {
                self.rules.await_list(doubted);
                self.actions.push(Action::Relist(Feed::Rules));
                None
            }
        }
    }

    fn take_reply(&mut self, reply: Reply, now: Now) {
        let Some((purpose, started)) = self.call.take() else { return };
        let Self { node, rules, probes, enforcer, prober, actions, .. } = self;
        let failure = match purpose {
            Purpose::ReadNode => node.take_read(reply, started, now).err(),
            Purpose::CheckContact => node.take_contact(reply, started, now).err(),
            Purpose::FetchRule => rules.take_fetched(reply, now).err(),
            Purpose::FetchProbe => probes.take_fetched(reply, now).err(),
            Purpose::Enforce => return enforcer.take_patched(node.take_patched(reply, started, now), now, actions),
            Purpose::Rehearse => return enforcer.take_rehearsed(reply.map(drop), now, actions),
            Purpose::Publish => return prober.take_published(node.take_patched(reply, started, now), now, actions),
        };
        actions.extend(failure.map(Action::Failed));
    }
}

/// What it knows, for the endpoint.
impl Agent {
    pub fn node_name(&self) -> &str {
        self.node.name()
    }

    pub fn node(&self) -> Option<&Node> {
        self.node.current().map(|snapshot| &snapshot.node)
    }

    /// As they were when they were last settled.
    pub fn rules(&self) -> Option<&[Arc<Rule>]> {
        self.rules.last_settled()
    }

    pub fn probes(&self) -> &[Arc<Probe>] {
        self.probes.last_settled().unwrap_or_default()
    }

    /// As of the last plan.
    pub fn insight(&self) -> &Insight {
        self.enforcer.insight()
    }

    /// By the probes' names.
    pub fn probe_results(&self) -> impl Iterator<Item = &ProbeResult> {
        self.prober.results()
    }

    pub fn health(&self, feed: Feed) -> &WatchHealth {
        match feed {
            Feed::Node => self.node.health(),
            Feed::Rules => self.rules.health(),
            Feed::Probes => self.probes.health(),
        }
    }

    pub fn reaches_the_api(&self) -> bool {
        let health = self.node.health();
        let is_cut_off = health.failing().is_some_and(|failure| matches!(failure.error, Error::Unreachable(_)));
        health.last_heard().is_some() && !is_cut_off
    }

    /// Once ready, always ready: a DaemonSet replaces all its unready pods at once.
    pub fn is_ready(&self) -> bool {
        self.enforcer.may_patch()
    }
}
