//! Runs each check in a task of its own, so that one that hangs delays no other.

use std::{collections::BTreeMap, sync::Arc};

use readiness_common::{
    api::ProbeSpec,
    client::{Client, Clock},
    daemon::until,
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{Checker, Context, Host, Leftovers, checker};
use crate::{
    action::{CheckId, CheckOrder, CheckResult},
    outcome::{Outcome, Trigger},
    watch::Facts,
};

const QUEUE: usize = 32;

pub struct Tasks {
    context: Context,
    facts: watch::Sender<Facts>,
    running: BTreeMap<CheckId, Task>,
    results: (mpsc::Sender<CheckResult>, mpsc::Receiver<CheckResult>),
}

/// Stops when dropped.
struct Task {
    next_run: watch::Sender<Option<Instant>>,
    handle: JoinHandle<()>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl Tasks {
    pub fn new(client: &Client, node_name: &str, host: Host) -> Self {
        let (facts, receiver) = watch::channel(Facts::default());
        let context = Context { client: client.clone(), node: node_name.into(), host: Arc::new(host), facts: receiver };
        Self { context, facts, running: BTreeMap::new(), results: mpsc::channel(QUEUE) }
    }

    pub fn obey(&mut self, order: CheckOrder) {
        match order {
            CheckOrder::Start { id, spec, snapshot, record, was_true } => {
                let kind = &spec.condition_type;
                let leftovers = Leftovers::of(&snapshot.node, kind, record.as_ref(), was_true, &self.context);
                let (next_run, orders) = watch::channel(None);
                let runs = Runs {
                    id,
                    checker: checker(&spec.check, &self.context, leftovers),
                    spec,
                    orders,
                    results: self.results.0.clone(),
                    clock: self.context.client.clock().clone(),
                };
                self.running.insert(id, Task { next_run, handle: tokio::spawn(runs.repeat()) });
            }
            CheckOrder::RunAt(id, time) => {
                if let Some(task) = self.running.get(&id) {
                    task.next_run.send_replace(Some(time.into()));
                }
            }
            CheckOrder::Stop(id) => drop(self.running.remove(&id)),
            CheckOrder::Learn(facts) => drop(self.facts.send_replace(facts)),
        }
    }

    /// Cancel safe. It never gives `None`, since it holds a sender itself.
    pub async fn next(&mut self) -> Option<CheckResult> {
        self.results.1.recv().await
    }
}

struct Runs {
    id: CheckId,
    spec: Box<ProbeSpec>,
    checker: Box<dyn Checker>,
    orders: watch::Receiver<Option<Instant>>,
    results: mpsc::Sender<CheckResult>,
    clock: Clock,
}

impl Runs {
    async fn repeat(mut self) {
        let mut trigger = if self.spec.check.reads_the_api() { Trigger::Change } else { Trigger::Period };
        let mut next_run = None;
        loop {
            let too_slow = |_| Some(Outcome::failed("Timeout", format!("no result within {}", self.spec.timeout)));
            let outcome = timeout(self.spec.timeout.get(), self.checker.check()).await.unwrap_or_else(too_slow);
            let result = CheckResult { id: self.id, trigger, outcome, ended: self.clock.read() };
            if self.results.send(result).await.is_err() {
                return;
            }
            trigger = self.wait(&mut next_run).await;
        }
    }

    async fn wait(&mut self, next_run: &mut Option<Instant>) -> Trigger {
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.orders.changed() => *next_run = *self.orders.borrow_and_update(),
                () = until(*next_run) => {
                    *next_run = None;
                    return Trigger::Period;
                }
                () = self.checker.changed() => return Trigger::Change,
            }
        }
    }
}
