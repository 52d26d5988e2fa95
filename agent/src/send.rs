//! The agent's I/O: it does what the state machine asks for, and feeds it what comes of that. Nothing polls.

use std::convert::Infallible;

use futures::{FutureExt, future::BoxFuture};
use readiness_common::{
    call::{Partial, Reply, Request},
    client::{Client, Detail, events::Events, watch::Watch},
    daemon::{Shared, until},
    watch::Event,
};
use tokio::time::Instant;

use crate::{
    action::{Action, Feed, Purpose},
    agent::{Agent, Input},
    checks::{Host, Tasks},
    report::History,
    watch::Snapshot,
};

/// How many waiting inputs are taken in before the machine and the HTTP handlers get a turn.
const BATCH: usize = 256;

pub struct Sender {
    client: Client,
    node: Watch<Snapshot>,
    rules: Watch<Partial>,
    probes: Watch<Partial>,
    checks: Tasks,
    events: Events,
    call: Option<BoxFuture<'static, Reply>>,
    history: Shared<History>,
}

impl Sender {
    pub fn new(client: Client, node_name: &str, host: Host, history: Shared<History>) -> Self {
        let catalog = |feed: Feed| Watch::listing(&client, feed.path(node_name), Detail::Metadata, feed.lists());
        Self {
            node: Watch::listing(&client, Feed::Node.path(node_name), Detail::Whole, Feed::Node.lists()),
            rules: catalog(Feed::Rules),
            probes: catalog(Feed::Probes),
            checks: Tasks::new(&client, node_name, host),
            events: Events::start(&client),
            call: None,
            client,
            history,
        }
    }

    pub async fn drive(mut self, agent: Shared<Agent>) -> Infallible {
        let clock = self.client.clock().clone();
        loop {
            let deadline = agent.lock().deadline();
            let first = tokio::select! {
                input = self.next() => Some(input),
                () = until(deadline.map(Into::into)) => None,
            };
            let waiting = std::iter::from_fn(|| self.next().now_or_never()).take(BATCH);
            for input in first.into_iter().chain(waiting) {
                agent.lock().take(input, clock.read());
            }
            let actions = agent.lock().advance(clock.read());
            for action in actions {
                self.perform(action);
            }
        }
    }

    /// Cancel safe.
    async fn next(&mut self) -> Input {
        if let Some(call) = &mut self.call {
            let reply = tokio::select! {
                Some(result) = self.checks.next() => return Input::Checked(result),
                reply = call => reply,
            };
            self.call = None;
            return Input::Reply(reply);
        }
        tokio::select! {
            Some(result) = self.checks.next() => Input::Checked(result),
            event = self.node.next() => Input::Node(self.noted(Feed::Node, event)),
            event = self.rules.next() => Input::Rules(self.noted(Feed::Rules, event)),
            event = self.probes.next() => Input::Probes(self.noted(Feed::Probes, event)),
        }
    }

    fn noted<T>(&self, feed: Feed, event: Event<T>) -> Event<T> {
        if let Event::Failed(error) = &event {
            self.history.lock().failed(error.about(feed.resource()), self.client.clock().now());
        }
        event
    }

    fn perform(&mut self, action: Action) {
        let now = self.client.clock().now();
        match action {
            Action::Call(purpose, request) => self.call = Some(self.send(purpose, request)),
            Action::Relist(Feed::Node) => self.node.relist(),
            Action::Relist(Feed::Rules) => self.rules.relist(),
            Action::Relist(Feed::Probes) => self.probes.relist(),
            Action::Announce(announcement) => self.events.announce(announcement),
            Action::Check(order) => self.checks.obey(order),
            Action::Decided(message) => {
                tracing::info!("{message}");
                self.history.lock().decided(message, now);
            }
            Action::Failed(message) => {
                tracing::warn!("{message}");
                self.history.lock().failed(message, now);
            }
        }
    }

    fn send(&self, purpose: Purpose, request: Request) -> BoxFuture<'static, Reply> {
        let (client, history, started) = (self.client.clone(), self.history.clone(), Instant::now());
        Box::pin(async move {
            let reply = client.perform(&request).await;
            history.lock().calls.observe(purpose.name(), &reply, started.elapsed());
            reply
        })
    }
}
