//! Counters and histograms, worked out from how Nodes change. So they cover what the agents do, too.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use readiness_common::{
    api::{Node, Rule, RuleSpec},
    marks::{Annotation, Marker, Record},
    metrics::{Labels, labels},
};

use crate::{
    index::{Entry, has_bit},
    leader::FAILURE_REASONS,
};

type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram>;

pub struct Activity {
    operations: Counters,
    completions: Counters,
    condition_failures: Counters,
    failures: Counters,
    timeouts: Counters,
    evaluation: Histograms,
    enforcement: Histograms,
    reconciliation: Histograms,
    bootstrap: Histograms,
    /// The rules that have series, by UID.
    rules: BTreeMap<String, Arc<Rule>>,
}

impl Default for Activity {
    fn default() -> Self {
        let latency: fn() -> Histogram = || Histogram::new([0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300.]);
        Self {
            operations: Family::default(),
            completions: Family::default(),
            condition_failures: Family::default(),
            failures: Family::default(),
            timeouts: Family::default(),
            evaluation: Family::new_with_constructor(|| Histogram::new(exponential_buckets(1e-5, 4., 9))),
            enforcement: Family::new_with_constructor(latency),
            reconciliation: Family::new_with_constructor(latency),
            bootstrap: Family::new_with_constructor(|| {
                Histogram::new([1., 5., 10., 30., 60., 120., 300., 600., 1200., 3600.])
            }),
            rules: BTreeMap::new(),
        }
    }
}

fn of(rule: &Rule, label: &'static str, value: &str) -> Labels {
    labels([("rule", rule.name()), (label, value)])
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64().max(0.)
}

impl Activity {
    pub fn register(&self, all: &mut Registry) {
        all.register("taint_operations", "Taints added and removed", self.operations.clone());
        all.register("bootstrap_completed", "Nodes that completed bootstrap", self.completions.clone());
        all.register(
            "condition_failures",
            "Times that a condition began to fail on a node",
            self.condition_failures.clone(),
        );
        all.register("failures", "Times that a node could not be brought in line", self.failures.clone());
        all.register("timeouts", "Holds that outlasted the rule's timeout", self.timeouts.clone());
        all.register(
            "evaluation_duration_seconds",
            "Time to plan a node that the rule selects",
            self.evaluation.clone(),
        );
        all.register(
            "enforcement_latency_seconds",
            "Time from a condition's change to the taint's",
            self.enforcement.clone(),
        );
        all.register(
            "reconciliation_latency_seconds",
            "The older name of enforcement_latency_seconds",
            self.reconciliation.clone(),
        );
        all.register(
            "bootstrap_duration_seconds",
            "Time from a node's first hold to its completion",
            self.bootstrap.clone(),
        );
    }

    /// Starts new rules' series at zero, so that `increase` sees their first step, and drops those of rules that went.
    pub fn keep_only(&mut self, rules: &[Arc<Rule>]) {
        let before =
            std::mem::replace(&mut self.rules, rules.iter().map(|rule| (rule.uid().into(), rule.clone())).collect());
        for rule in before.values().filter(|rule| !self.rules.contains_key(rule.uid())) {
            self.each_series(
                rule,
                |family, series| _ = family.remove(series),
                |family, series| _ = family.remove(series),
            );
        }
        for rule in rules {
            self.each_series(
                rule,
                |family, series| drop(family.get_or_create(series)),
                |family, series| drop(family.get_or_create(series)),
            );
        }
    }

    fn each_series(&self, rule: &Rule, counter: fn(&Counters, &Labels), histogram: fn(&Histograms, &Labels)) {
        let plain = labels([("rule", rule.name())]);
        counter(&self.completions, &plain);
        histogram(&self.evaluation, &plain);
        histogram(&self.bootstrap, &plain);
        for operation in ["add", "remove"] {
            counter(&self.operations, &of(rule, "operation", operation));
            histogram(&self.enforcement, &of(rule, "operation", operation));
            histogram(&self.reconciliation, &of(rule, "operation", &format!("{operation}_taint")));
        }
        FAILURE_REASONS.iter().for_each(|reason| counter(&self.failures, &of(rule, "reason", reason)));
        ["Report", "Release"].iter().for_each(|action| counter(&self.timeouts, &of(rule, "action", action)));
        for wanted in rule.spec.iter().flat_map(|spec| &spec.conditions) {
            counter(&self.condition_failures, &of(rule, "condition", &wanted.kind));
        }
    }

    pub fn failed(&self, rule: &Rule, reason: &str) {
        self.failures.get_or_create(&of(rule, "reason", reason)).inc();
    }

    pub fn observe(&self, rules: &[Arc<Rule>], before: Option<&Entry>, after: &Entry, now: Timestamp, took: Duration) {
        let unborn = Node::default();
        let old = before.map_or(&unborn, |entry| &entry.node);
        let marked = old.taints != after.node.taints || old.meta.annotations != after.node.meta.annotations;
        for (at, rule) in rules.iter().enumerate() {
            let (Ok(spec), rows) = (&rule.spec, [before.and_then(|entry| entry.row(at)), after.row(at)]) else {
                continue;
            };
            if rows[1].is_some() {
                self.evaluation.get_or_create(&labels([("rule", rule.name())])).observe(took.as_secs_f64());
            }
            let [failed, fails] = rows.map(|row| row.filter(|_| !spec.dry_run).map_or(0, |row| row.failing));
            for (_, wanted) in spec.conditions.iter().enumerate().filter(|(at, _)| has_bit(fails & !failed, *at)) {
                self.condition_failures.get_or_create(&of(rule, "condition", &wanted.kind)).inc();
            }
            if marked {
                self.observe_write(rule, spec, [old, &after.node], rows[0].is_some_and(|row| row.work), now);
            }
        }
    }

    fn observe_write(&self, rule: &Rule, spec: &RuleSpec, [old, new]: [&Node; 2], was_due: bool, now: Timestamp) {
        let [held, holds] = [old, new].map(|node| Annotation::Held.read::<Record>(node, rule.uid()));
        let operation = match [old, new].map(|node| node.has_taint(&spec.taint.id())) {
            [false, true] if holds.as_ref().is_some_and(|record| !record.adopted || held.is_some()) => Some("add"),
            [true, false] if holds.is_none() && (held.is_some() || was_due) => Some("remove"),
            _ => None,
        };
        if let Some(operation) = operation {
            self.operations.get_or_create(&of(rule, "operation", operation)).inc();
            // A condition that changed before the rule existed, or before this hold began, is not what caused this.
            let cause =
                spec.conditions.iter().filter_map(|wanted| new.condition(&wanted.kind)?.last_transition_time).max();
            if let Some(cause) = cause.filter(|cause| {
                Some(*cause) >= rule.meta.creation_timestamp.max(held.as_ref().map(|record| record.since))
            }) {
                self.enforcement.get_or_create(&of(rule, "operation", operation)).observe(seconds(cause, now));
                self.reconciliation
                    .get_or_create(&of(rule, "operation", &format!("{operation}_taint")))
                    .observe(seconds(cause, now));
            }
        }
        if holds.is_some_and(|record| record.timed_out) && !held.as_ref().is_some_and(|record| record.timed_out) {
            self.timeouts.get_or_create(&of(rule, "action", "Report")).inc();
        }
        let was_complete =
            [rule.uid(), rule.name()].iter().any(|owner| Annotation::Completed.get(old, owner).is_some());
        if let Some(marker) = Annotation::Completed.read::<Marker>(new, rule.uid()).filter(|_| !was_complete) {
            let plain = labels([("rule", rule.name())]);
            self.completions.get_or_create(&plain).inc();
            if let Some(record) = held {
                self.bootstrap.get_or_create(&plain).observe(seconds(record.since, now));
            }
            if marker.timed_out {
                self.timeouts.get_or_create(&of(rule, "action", "Release")).inc();
            }
        }
    }
}
