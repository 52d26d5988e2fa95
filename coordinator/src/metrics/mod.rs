//! The coordinator's metrics. Only the leader exports those about rules, so that sums over replicas are right.

mod activity;
mod figures;

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use readiness_common::{
    VERSION,
    call::{Error, Reply},
    daemon::Shared,
    metrics::{Calls, Labels, counters, gauge, gauges, labels},
};

use self::activity::Activity;
use crate::{
    action::{Observation, Ticket},
    coordinator::Coordinator,
    leader::Leader,
    watch::Feed,
};

/// What is counted as it happens. Clones share their figures.
#[derive(Clone, Default)]
pub struct Metrics {
    calls: Calls,
    conflicts: Family<Labels, Counter>,
    admissions: Family<Labels, Counter>,
    backstop_writes: Counter,
    certificate_expiry: Shared<Option<Timestamp>>,
    activity: Shared<Activity>,
}

impl Metrics {
    /// With each series at zero, so that `increase` sees its first step.
    pub fn new() -> Self {
        let metrics = Self::default();
        for feed in [Feed::Nodes, Feed::Rules, Feed::Probes] {
            metrics.conflicts_on(feed);
        }
        for webhook in ["validate", "mutate-node"] {
            for result in ["allowed", "denied", "error"] {
                metrics.admissions(webhook, result);
            }
        }
        metrics
    }

    pub fn admissions(&self, webhook: &str, result: &str) -> Counter {
        self.admissions.get_or_create_owned(&labels([("webhook", webhook), ("result", result)]))
    }

    pub fn set_certificate_expiry(&self, expiry: Timestamp) {
        *self.certificate_expiry.lock() = Some(expiry);
    }

    pub fn count_call(&self, ticket: &Ticket, reply: &Reply, took: Duration) {
        self.calls.observe(ticket.purpose(), reply, took);
        let written = match ticket {
            Ticket::PatchNode(_) => Feed::Nodes,
            Ticket::Finalizer => Feed::Rules,
            Ticket::Status(feed) => *feed,
            _ => return,
        };
        if reply.as_ref().is_err_and(Error::is_outdated) {
            self.conflicts_on(written).inc();
        }
    }

    /// `each_plan` is how long it took to plan a node, if that was timed.
    pub fn observe(&self, observation: Observation, now: Timestamp, each_plan: Option<Duration>) {
        let mut activity = self.activity.lock();
        match observation {
            Observation::BeganToLead => *activity = Activity::default(),
            Observation::Rules(inputs) => activity.keep_only(&inputs.rules),
            Observation::Node(sighting) => activity.observe(&sighting, now, each_plan),
            Observation::Failure { rule, reason } => activity.failed(&rule, reason),
            Observation::BackstopWrite => drop(self.backstop_writes.inc()),
        }
    }

    pub fn registry(&self, coordinator: &Coordinator, now: Timestamp) -> Registry {
        let mut all = Registry::with_prefix("node_readiness");
        gauges(&mut all, "build_info", "The coordinator's version", [([("version", VERSION)], 1.)]);
        gauge(&mut all, "leader", "Whether this replica leads", coordinator.is_leading());
        self.register_own_health(&mut all, coordinator);
        if let Some(leader) = coordinator.leader() {
            let current_as_of = coordinator.caches().blind_since().unwrap_or(now);
            figures::rules(&mut all, coordinator.index(), leader.failures(), now, current_as_of);
            figures::nodes(&mut all, coordinator.index());
            self.activity.lock().register(&mut all);
        }
        all
    }

    fn register_own_health(&self, all: &mut Registry, coordinator: &Coordinator) {
        let watches = Feed::ALL.map(|feed| coordinator.caches().health(feed));
        let watches = watches.into_iter().chain(coordinator.leader().and_then(Leader::evaluations_health));
        let errors = watches.map(|health| ([("resource", health.resource())], health.errors()));
        counters(all, "watch_errors", "Failed lists and watches", errors);
        self.calls.register(all);
        all.register("write_conflicts", "Writes refused because the object had changed", self.conflicts.clone());
        all.register("admission_requests", "Admission requests answered", self.admissions.clone());
        all.register("backstop_writes", "Plans applied because an agent did not", self.backstop_writes.clone());
        if let Some(expiry) = *self.certificate_expiry.lock() {
            let (name, help) =
                ("webhook_certificate_expiry_timestamp_seconds", "When the webhook's certificate expires");
            gauge(all, name, help, expiry.as_second() as f64);
        }
    }

    fn conflicts_on(&self, feed: Feed) -> Counter {
        self.conflicts.get_or_create_owned(&labels([("resource", feed.resource())]))
    }
}
