//! The coordinator's I/O: it does what the state machine asks for, and feeds it what comes of that.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use readiness_common::{
    api::{DaemonSet, Node},
    call::{Error, Request, paths},
    client::{Client, Clock, Detail, events::Events, watch::Watch},
    daemon::{Shared, until},
    watch::Event,
};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use crate::{
    action::{Action, Ticket},
    coordinator::{Coordinator, Input},
    leader::Evaluation,
    metrics::Metrics,
    watch::{Feed, ProbeWithStatus, RuleWithStatus},
};

/// How many waiting inputs are taken in before the leader and the HTTP handlers get a turn.
const BATCH: usize = 64;

type UnderWay = FuturesUnordered<LocalBoxFuture<'static, Input>>;

pub struct Sender {
    client: Client,
    metrics: Metrics,
    events: Events,
    nodes: Watch<Node>,
    rules: Watch<RuleWithStatus>,
    probes: Watch<ProbeWithStatus>,
    daemon_sets: Watch<Arc<DaemonSet>>,
    keeps_evaluations: bool,
    evaluations: Option<Watch<Evaluation>>,
    lease_calls: UnderWay,
    leader_calls: UnderWay,
    /// From the tasks beside this one.
    inbox: mpsc::Receiver<Input>,
}

impl Sender {
    pub fn new(client: &Client, keeps_evaluations: bool, metrics: &Metrics, inbox: mpsc::Receiver<Input>) -> Self {
        Self {
            client: client.clone(),
            metrics: metrics.clone(),
            events: Events::start(client),
            nodes: Watch::start(client, Feed::Nodes.path(), Detail::Whole),
            rules: Watch::start(client, Feed::Rules.path(), Detail::Whole),
            probes: Watch::start(client, Feed::Probes.path(), Detail::Whole),
            daemon_sets: Watch::start(client, Feed::DaemonSets.path(), Detail::Whole),
            keeps_evaluations,
            evaluations: None,
            lease_calls: UnderWay::new(),
            leader_calls: UnderWay::new(),
            inbox,
        }
    }

    /// Ends once the coordinator has been told to stop, and has given up the Lease.
    pub async fn drive(mut self, coordinator: &Shared<Coordinator>) {
        while !coordinator.lock().has_stopped() {
            let deadline = coordinator.lock().deadline(self.client.clock().read()).map(Instant::from);
            let first = match deadline {
                Some(deadline) if deadline <= Instant::now() => None,
                _ => tokio::select! {
                    biased;
                    () = until(deadline) => None,
                    input = self.next() => Some(input),
                },
            };
            self.turn(first, &mut coordinator.lock());
            tokio::task::yield_now().await;
        }
    }

    /// Waiting inputs are taken at a deadline too, or a job that always has more to do would starve the Lease.
    fn turn(&mut self, first: Option<Input>, coordinator: &mut Coordinator) {
        // Looking for inputs sends the calls that are waiting. A pause may have held those up past the term.
        if first.is_none() {
            self.advance(coordinator, None);
        }
        let (clock, mut timings) = (self.client.clock().clone(), Vec::new());
        let waiting = std::iter::from_fn(|| self.next().now_or_never()).take(BATCH);
        for input in first.into_iter().chain(waiting) {
            timings.extend(take_and_time(input, coordinator, &clock));
        }
        self.advance(coordinator, timings.iter().sum::<Duration>().checked_div(timings.len() as u32));
    }

    /// `each_plan` is how long it took to plan a node, if any was timed.
    fn advance(&mut self, coordinator: &mut Coordinator, each_plan: Option<Duration>) {
        for action in coordinator.advance(self.client.clock().read()) {
            self.perform(action, each_plan);
        }
    }

    /// Cancel safe. The Nodes come last, so that a storm of them delays nothing else.
    async fn next(&mut self) -> Input {
        tokio::select! {
            biased;
            Some(input) = self.inbox.recv() => input,
            Some(reply) = self.lease_calls.next() => reply,
            Some(reply) = self.leader_calls.next() => reply,
            event = self.rules.next() => Input::Rule(event),
            event = self.probes.next() => Input::Probe(event),
            event = self.daemon_sets.next() => Input::DaemonSet(event),
            Some(event) = next_if_open(&mut self.evaluations) => Input::Evaluation(event),
            event = self.nodes.next() => Input::Node(event),
        }
    }

    fn perform(&mut self, action: Action, each_plan: Option<Duration>) {
        match action {
            Action::Call(Ticket::Lease, request) => self.lease_calls.push(self.send(Ticket::Lease, request)),
            Action::Call(ticket, request) => self.leader_calls.push(self.send(ticket, request)),
            Action::Relist(Feed::Nodes) => self.nodes.relist(),
            Action::Relist(Feed::Rules) => self.rules.relist(),
            Action::Relist(Feed::Probes) => self.probes.relist(),
            Action::Relist(Feed::DaemonSets) => self.daemon_sets.relist(),
            Action::BeginTerm => {
                let watch = || Watch::start(&self.client, paths::EVALUATIONS, Detail::Whole);
                self.evaluations = self.keeps_evaluations.then(watch);
            }
            Action::EndTerm => {
                self.leader_calls.clear();
                self.evaluations = None;
            }
            Action::Announce(announcement) => self.events.announce(announcement),
            Action::Observe(observation) => self.metrics.observe(observation, self.client.clock().now(), each_plan),
        }
    }

    fn send(&self, ticket: Ticket, request: Request) -> LocalBoxFuture<'static, Input> {
        let (client, metrics, started) = (self.client.clone(), self.metrics.clone(), Instant::now());
        Box::pin(async move {
            let reply = match ticket.timeout() {
                Some(limit) => timeout(limit, client.perform(&request)).await.unwrap_or(Err(Error::silent(limit))),
                None => client.perform(&request).await,
            };
            metrics.count_call(&ticket, &reply, started.elapsed());
            Input::Reply(ticket, reply)
        })
    }
}

/// Returns how long that took, if it was the planning of one node.
fn take_and_time(input: Input, coordinator: &mut Coordinator, clock: &Clock) -> Option<Duration> {
    let is_one_node = matches!(input, Input::Node(Event::Changed(_)));
    if is_one_node {
        coordinator.replan(clock.read());
    }
    let started = Instant::now();
    coordinator.take(input, clock.read());
    is_one_node.then(|| started.elapsed())
}

async fn next_if_open<T>(watch: &mut Option<Watch<T>>) -> Option<Event<T>> {
    Some(watch.as_mut()?.next().await)
}
