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
    tally::Row,
};

use crate::{
    index::Sighting,
    leader::failures::{REFUSED, UNRESPONSIVE},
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
        [UNRESPONSIVE, REFUSED].iter().for_each(|reason| counter(&self.failures, &of(rule, "reason", reason)));
        ["Report", "Release"].iter().for_each(|action| counter(&self.timeouts, &of(rule, "action", action)));
        for wanted in rule.spec.iter().flat_map(|spec| &spec.conditions) {
            counter(&self.condition_failures, &of(rule, "condition", &wanted.kind));
        }
    }

    pub fn failed(&self, rule: &str, reason: &str) {
        self.failures.get_or_create(&labels([("rule", rule), ("reason", reason)])).inc();
    }

    pub fn observe(&self, Sighting { inputs, before, after }: &Sighting, now: Timestamp, took: Option<Duration>) {
        let unborn = Node::default();
        let (old, new) = (before.as_ref().map_or(&unborn, |before| &before.node), &*after.node);
        let was_written = old.taints != new.taints || old.meta.annotations != new.meta.annotations;
        for (at, rule) in inputs.rules.iter().enumerate() {
            let Ok(spec) = &rule.spec else { continue };
            let old_row = before.as_ref().and_then(|before| before.summary.row(at));
            if let Some(row) = after.summary.row(at) {
                let evaluation = self.evaluation.get_or_create_owned(&labels([("rule", rule.name())]));
                if let Some(took) = took {
                    evaluation.observe(took.as_secs_f64());
                }
                self.count_new_failures(rule, spec, old_row, row);
            }
            if was_written {
                let write = Write { rule, spec, old, new, was_due: old_row.is_some_and(|row| row.work) };
                self.count_taint(&write, now);
                self.count_timeout_and_completion(&write, now);
            }
        }
    }

    fn count_new_failures(&self, rule: &Rule, spec: &RuleSpec, old: Option<&Row>, new: &Row) {
        for (at, wanted) in spec.conditions.iter().enumerate() {
            if !spec.dry_run && new.failing.contains(at) && !old.is_some_and(|old| old.failing.contains(at)) {
                self.condition_failures.get_or_create(&of(rule, "condition", &wanted.kind)).inc();
            }
        }
    }

    fn count_taint(&self, write: &Write<'_>, now: Timestamp) {
        let (rule, Some(operation)) = (write.rule, write.operation()) else { return };
        self.operations.get_or_create(&of(rule, "operation", operation)).inc();
        if let Some(latency) = write.cause().map(|cause| seconds(cause, now)) {
            self.enforcement.get_or_create(&of(rule, "operation", operation)).observe(latency);
            self.reconciliation.get_or_create(&of(rule, "operation", &format!("{operation}_taint"))).observe(latency);
        }
    }

    fn count_timeout_and_completion(&self, write: &Write<'_>, now: Timestamp) {
        let (Write { rule, old, new, .. }, [held, holds]) = (*write, write.records());
        if holds.is_some_and(|record| record.timed_out) && !held.as_ref().is_some_and(|record| record.timed_out) {
            self.timeouts.get_or_create(&of(rule, "action", "Report")).inc();
        }
        let was_complete =
            [rule.uid(), rule.name()].iter().any(|owner| Annotation::Completed.get(old, owner).is_some());
        let Some(marker) = Annotation::Completed.read::<Marker>(new, rule.uid()).filter(|_| !was_complete) else {
            return;
        };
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

/// A change to a Node's taints or annotations, as it concerns one rule.
#[derive(Clone, Copy)]
struct Write<'a> {
    rule: &'a Rule,
    spec: &'a RuleSpec,
    old: &'a Node,
    new: &'a Node,
    /// The plan of `old` had work for the rule.
    was_due: bool,
}

impl Write<'_> {
    fn records(&self) -> [Option<Record>; 2] {
        [self.old, self.new].map(|node| Annotation::Held.read(node, self.rule.uid()))
    }

    fn operation(&self) -> Option<&'static str> {
        let [held, holds] = self.records();
        match [self.old, self.new].map(|node| node.has_taint(&self.spec.taint.id())) {
            [false, true] if holds.as_ref().is_some_and(|record| !record.adopted || held.is_some()) => Some("add"),
            [true, false] if holds.is_none() && (held.is_some() || self.was_due) => Some("remove"),
            _ => None,
        }
    }

    /// When the condition changed that led to this. One from before the rule, or before this hold, did not.
    fn cause(&self) -> Option<Timestamp> {
        let [held, _] = self.records();
        let changes =
            self.spec.conditions.iter().filter_map(|wanted| self.new.condition(&wanted.kind)?.last_transition_time);
        let earliest = self.rule.meta.creation_timestamp.max(held.map(|record| record.since));
        changes.max().filter(|cause| Some(*cause) >= earliest)
    }
}
