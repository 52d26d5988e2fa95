//! Metrics that are worked out at each scrape, so that a series goes when its subject does.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::call::{Reply, result_of};

pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

pub fn gauge(registry: &mut Registry, name: &str, help: &str, value: impl Into<f64>) {
    let gauge = Gauge::<f64, AtomicU64>::default();
    gauge.set(value.into());
    registry.register(name, help, gauge);
}

pub fn gauges<'a, const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = ([(&'static str, &'a str); N], f64)>,
) {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (pairs, value) in samples {
        family.get_or_create(&labels(pairs)).set(value);
    }
    registry.register(name, help, family);
}

/// The encoder appends `_total` to `name`.
pub fn counters<'a, const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = ([(&'static str, &'a str); N], u64)>,
) {
    let family = Family::<Labels, Counter>::default();
    for (pairs, value) in samples {
        family.get_or_create(&labels(pairs)).inc_by(value);
    }
    registry.register(name, help, family);
}

/// How many calls a sender has made, and how long they took, by what they were for. Clones share their figures.
#[derive(Clone)]
pub struct Calls {
    results: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Default for Calls {
    fn default() -> Self {
        let durations: fn() -> Histogram = || Histogram::new([0.01, 0.05, 0.25, 1., 5., 15.]);
        Self { results: Family::default(), durations: Family::new_with_constructor(durations) }
    }
}

impl Calls {
    pub fn observe(&self, purpose: &str, reply: &Reply, took: Duration) {
        self.results.get_or_create(&labels([("purpose", purpose), ("result", result_of(reply))])).inc();
        self.durations.get_or_create(&labels([("purpose", purpose)])).observe(took.as_secs_f64());
    }

    pub fn count(&self, purpose: &str, result: &str) -> u64 {
        self.results.get(&labels([("purpose", purpose), ("result", result)])).map_or(0, |counter| counter.get())
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("calls", "Calls to the API server, other than watches and events", self.results.clone());
        registry.register("call_duration_seconds", "How long those calls took", self.durations.clone());
    }
}
