//! Runs the probes that select this node, each in a task of its own, and publishes their conditions in one patch.

mod checks;
mod demands;
mod publish;
mod runner;
mod tracker;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use checks::Host;
pub use demands::Demands;
use jiff::Timestamp;
use readiness_common::{
    api::{Node, Probe, ProbeSpec, publisher},
    client::{Backoff, Client, Patch},
    marks::{Annotation, ProbeRecord},
    plan::ProbeState,
};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use self::{
    checks::Context,
    publish::{Publication, Source},
    runner::Runner,
};
use crate::{
    catalog::Catalog,
    own_node::{Facts, OwnNode},
    view::View,
};

/// How long a write waits for probes that have just started, so that they share a patch.
const GATHER: Duration = Duration::from_millis(500);
/// How long a hold waits for the probes to be read, in case one of them publishes what it misses.
const CATALOG_PATIENCE: Duration = Duration::from_secs(30);

pub struct Prober {
    context: Context,
    view: View,
    facts: watch::Sender<Facts>,
    /// By the type of the condition.
    runners: BTreeMap<String, Runner>,
    /// The UIDs of probes that do not run, but whose conditions are to stay. `None` while the probes are unsettled.
    frozen: Option<Vec<String>>,
    /// Set while there may be probes that this agent has not heard of: until when a hold waits for them.
    unsure_until: Option<Timestamp>,
    /// The Node's UID and boot that the runners' results belong to.
    life: (String, String),
    changed: Arc<Notify>,
    heartbeat: Duration,
    wake: Option<Instant>,
    not_before: Instant,
    backoff: Backoff,
}

/// Just under five minutes, and different on each node.
fn heartbeat() -> Duration {
    Duration::from_secs(fastrand::u64(270..300))
}

impl Prober {
    pub fn new(client: &Client, host: Host, view: &View) -> Self {
        let (facts, receiver) = watch::channel(Facts::default());
        Self {
            context: Context { client: client.clone(), node: view.name.clone(), host: Arc::new(host), facts: receiver },
            view: view.clone(),
            facts,
            runners: BTreeMap::new(),
            frozen: None,
            unsure_until: None,
            life: Default::default(),
            changed: Arc::default(),
            heartbeat: heartbeat(),
            wake: None,
            not_before: Instant::now(),
            backoff: Backoff::starting_at(Duration::from_millis(500)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wake
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Starts and stops checks as the Node and the probes call for. It writes nothing.
    pub fn follow(&mut self, own: &OwnNode, catalog: &Catalog<ProbeSpec>, demands: &Demands) {
        let (probes, now) = (catalog.settled(), self.context.client.clock().now());
        let is_unsure = catalog.is_blind() || probes.is_none() && !catalog.lacks_crd();
        self.unsure_until = self.unsure_until.or(now.checked_add(CATALOG_PATIENCE).ok()).filter(|_| is_unsure);
        self.frozen = None;
        let Some(snapshot) = own.current() else { return };
        let node = &snapshot.node;
        self.facts.send_if_modified(|facts| {
            let differs = *facts != snapshot.facts;
            facts.clone_from(&snapshot.facts);
            differs
        });
        let life = (node.meta.uid.clone(), node.boot_id.clone());
        if self.life != life {
            self.life = life;
            self.runners.clear();
        }
        if let Some(probes) = probes {
            self.supervise(node, &probes);
            self.frozen = Some(if is_unsure {
                recorded(node).map(|(uid, _)| uid.into()).collect()
            } else {
                frozen(node, &probes)
            });
        }
        self.pass_on(node, demands);
    }

    /// How those of `kinds` stand that a probe publishes here, or may be about to.
    pub fn states<'a>(&self, node: &Node, kinds: impl Iterator<Item = &'a str>) -> BTreeMap<String, ProbeState> {
        let recorded: BTreeSet<_> = recorded(node).map(|(_, record)| record.condition_type).collect();
        let state = |kind: &str| {
            let shown = node.condition(kind).map(|found| found.status);
            match (self.runners.get(kind), self.unsure_until) {
                (Some(runner), _) if self.frozen.is_some() => Some(runner.state(shown)),
                (runner, Some(until)) if runner.is_some() || shown.is_none() || recorded.contains(kind) => {
                    Some(ProbeState::Unheard { until })
                }
                // Its probe is gone, or cannot be run here.
                _ => (recorded.contains(kind) && shown.is_some()).then_some(ProbeState::Unsettled(Default::default())),
            }
        };
        kinds.filter_map(|kind| Some((kind.to_owned(), state(kind)?))).collect()
    }

    /// True if it called the API server.
    pub async fn publish(&mut self, own: &mut OwnNode, demands: &Demands) -> bool {
        self.wake = None;
        let Some(snapshot) = own.writable() else { return false };
        let node = &snapshot.node;
        self.pass_on(node, demands);
        let Some(frozen) = &self.frozen else { return false };
        let sources = self.runners.iter().map(|(kind, runner)| Source {
            uid: &runner.uid,
            name: &runner.name,
            kind,
            outcome: runner.outcome(),
        });
        let sources: Vec<_> = sources.collect();
        let frozen: Vec<_> = frozen.iter().map(String::as_str).collect();
        // A condition that works must not go stale between two heartbeats.
        let max_ages = self.runners.keys().filter_map(|kind| demands.max_ages.get(kind));
        let interval = max_ages.map(|age| (*age / 2).max(Duration::from_secs(1))).fold(self.heartbeat, Duration::min);
        let clock = self.context.client.clock();
        let patch = match publish::publication(node, &sources, &frozen, &demands.awaited, clock.now(), interval) {
            Publication::Patch(patch) => patch,
            Publication::Until(time) => {
                self.wake = time.map(|time| clock.instant_of(time));
                return false;
            }
        };
        let starting =
            self.runners.values().filter(|runner| runner.outcome().is_none()).map(|runner| runner.started + GATHER);
        self.wake = starting.chain([self.not_before]).max().filter(|time| *time > Instant::now());
        if self.wake.is_some() {
            return false;
        }
        match own.patch(Patch::Strategic, true, &patch).await {
            Ok(()) => {
                self.backoff.reset();
                self.heartbeat = heartbeat();
                // Another writer of the same condition would otherwise be answered in a tight loop.
                self.not_before = Instant::now() + Duration::from_millis(250);
            }
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                self.view.failed("publish the probes' conditions", &error);
                self.not_before = Instant::now() + self.backoff.after(&error);
            }
        }
        true
    }

    fn pass_on(&mut self, node: &Node, demands: &Demands) {
        for (kind, runner) in &mut self.runners {
            runner.follow(demands.holding.contains(kind), node.condition(kind).map(|found| found.status));
        }
    }

    fn supervise(&mut self, node: &Node, probes: &[Arc<Probe>]) {
        let runs_here = |probe: &Probe, spec: &ProbeSpec| {
            let winner = publisher(probes.iter().map(Arc::as_ref), node, &spec.condition_type);
            probe.unknown_fields.is_empty() && winner.is_some_and(|winner| winner.uid() == probe.uid())
        };
        let selecting = probes.iter().filter_map(|probe| Some((&**probe, probe.selecting(node)?)));
        let active: Vec<_> = selecting.filter(|(probe, spec)| runs_here(probe, spec)).collect();
        self.runners.retain(|_, runner| {
            active.iter().any(|(probe, _)| probe.uid() == runner.uid && probe.meta.generation == runner.generation)
        });
        self.view.known.lock().results.retain(|name, _| active.iter().any(|(probe, _)| probe.name() == name));
        for (probe, spec) in active {
            let start = || Runner::start(probe, spec, node, &self.context, &self.view, &self.changed);
            self.runners.entry(spec.condition_type.clone()).or_insert_with(start);
        }
    }
}

/// The probes that have published on `node`, by UID.
fn recorded(node: &Node) -> impl Iterator<Item = (&str, ProbeRecord)> {
    Annotation::Probe.read_all(node)
}

/// The UIDs of the probes that this agent cannot read, or knows only in part.
fn frozen(node: &Node, probes: &[Arc<Probe>]) -> Vec<String> {
    let is_frozen = |probe: &&Arc<Probe>| {
        probe.spec.is_err() || !probe.unknown_fields.is_empty() && probe.selecting(node).is_some()
    };
    probes.iter().filter(is_frozen).map(|probe| probe.uid().into()).collect()
}
