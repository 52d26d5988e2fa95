//! Has the checks of the probes that select this node run, and publishes their conditions in one patch.

mod demands;
mod publish;
mod runner;
mod tracker;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

pub use demands::Demands;
use jiff::Timestamp;
use readiness_common::{
    api::{Node, Probe, ProbeSpec},
    call::{Error, Patch, Request, paths},
    marks::{Annotation, ProbeRecord},
    pacer::Pacer,
    plan::ProbeState,
    time::Now,
};
pub use runner::ProbeResult;

use self::{
    publish::{Publication, Source},
    runner::Runner,
};
use crate::{
    action::{Action, CheckId, CheckOrder, CheckResult},
    watch::{Catalog, Facts, Patched, Snapshot},
};

/// How long a write waits for probes that have just started, so that they share a patch.
const GATHER: Duration = Duration::from_millis(500);
/// Another writer of the same condition would otherwise be answered in a tight loop.
const BETWEEN_WRITES: Duration = Duration::from_millis(250);
/// How long a hold waits for the probes to be read, in case one of them publishes what it misses.
const CATALOG_PATIENCE: Duration = Duration::from_secs(30);

pub struct Prober {
    /// By the type of the condition.
    runners: BTreeMap<String, Runner>,
    last_id: CheckId,
    /// As the checks last learnt them.
    facts: Facts,
    /// The UIDs of probes that do not run, but whose conditions are to stay. `None` while the probes are unsettled.
    frozen: Option<Vec<String>>,
    /// Set while there may be probes that this agent has not heard of: until when a hold waits for them.
    unsure_until: Option<Timestamp>,
    /// The Node's UID and boot that the runners' results belong to.
    life: (String, String),
    heartbeat: Duration,
    wake: Option<Instant>,
    writes: Pacer,
}

/// Just under five minutes, and different on each node.
fn heartbeat() -> Duration {
    Duration::from_secs(fastrand::u64(270..300))
}

impl Prober {
    pub fn new() -> Self {
        Self {
            runners: BTreeMap::new(),
            last_id: 0,
            facts: Facts::default(),
            frozen: None,
            unsure_until: None,
            life: Default::default(),
            heartbeat: heartbeat(),
            wake: None,
            writes: Pacer::new(Duration::from_millis(500)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wake
    }

    /// By the probes' names.
    pub fn results(&self) -> impl Iterator<Item = &ProbeResult> {
        let latest = self.runners.values().filter_map(|runner| runner.latest.as_ref());
        latest.map(|result| (&result.name, result)).collect::<BTreeMap<_, _>>().into_values()
    }

    /// True if the result may change what is published or planned.
    pub fn take(&mut self, result: CheckResult, now: Now, actions: &mut Vec<Action>) -> bool {
        let runner = self.runners.values_mut().find(|runner| runner.id == result.id);
        runner.is_some_and(|runner| runner.take(result, now, actions))
    }

    /// Starts and stops checks as the Node and the probes call for.
    pub fn follow(
        &mut self,
        snapshot: Option<&Arc<Snapshot>>,
        catalog: &Catalog<ProbeSpec>,
        demands: &Demands,
        now: Now,
        actions: &mut Vec<Action>,
    ) {
        let is_unsure = catalog.is_blind() || catalog.settled().is_none() && !catalog.lacks_crd();
        self.unsure_until = self.unsure_until.or(now.time.checked_add(CATALOG_PATIENCE).ok()).filter(|_| is_unsure);
        self.frozen = None;
        let Some(snapshot) = snapshot else { return };
        let node = &snapshot.node;
        self.follow_node(snapshot, actions);
        if let Some(probes) = catalog.settled() {
            self.supervise(snapshot, probes, now, actions);
            self.frozen = Some(match is_unsure {
                true => recorded(node).map(|(uid, _)| uid.into()).collect(),
                false => frozen(node, probes),
            });
        }
        self.pass_on(node, demands);
    }

    /// How those of `kinds` stand that a probe publishes here, or may be about to.
    pub fn states<'a>(
        &self,
        node: &Node,
        kinds: impl Iterator<Item = &'a str>,
        now: Now,
    ) -> BTreeMap<String, ProbeState> {
        let recorded: BTreeSet<_> = recorded(node).map(|(_, record)| record.condition_type).collect();
        let state = |kind: &str| {
            let shown = node.condition(kind).map(|found| found.status);
            match (self.runners.get(kind), self.unsure_until) {
                (Some(runner), _) if self.frozen.is_some() => Some(runner.state(shown, now)),
                (runner, Some(until)) if runner.is_some() || shown.is_none() || recorded.contains(kind) => {
                    Some(ProbeState::Unheard { until })
                }
                // Its probe is gone, or cannot be run here.
                _ => (recorded.contains(kind) && shown.is_some()).then_some(ProbeState::Unsettled(Default::default())),
            }
        };
        kinds.filter_map(|kind| Some((kind.to_owned(), state(kind)?))).collect()
    }

    /// By the type of the condition, when its check last began to pass again.
    pub fn recoveries(&self) -> BTreeMap<String, Timestamp> {
        self.runners.iter().filter_map(|(kind, runner)| Some((kind.clone(), runner.recovered?))).collect()
    }

    /// The patch that is due. `snapshot` is the Node, unless that is known to be out of date.
    pub fn publish(&mut self, snapshot: Option<&Arc<Snapshot>>, demands: &Demands, now: Now) -> Option<Request> {
        self.wake = None;
        let node = &snapshot?.node;
        self.pass_on(node, demands);
        let patch = match self.publication(node, demands, now)? {
            Publication::Patch(patch) => patch,
            Publication::Until(time) => {
                self.wake = time.map(|time| now.instant_of(time));
                return None;
            }
        };
        let starting = self.runners.values().filter(|runner| runner.outcome(now).is_none());
        let gathered = starting.map(|runner| runner.started + GATHER).max();
        self.wake = gathered.max(self.writes.not_before()).filter(|time| *time > now.instant);
        let path = paths::status_of(paths::NODES, node.name());
        self.wake.is_none().then(|| Request::patch(path, Patch::Strategic, patch))
    }

    pub fn take_published(&mut self, outcome: Result<Patched, Error>, now: Now, actions: &mut Vec<Action>) {
        match outcome {
            Ok(_) => {
                self.heartbeat = heartbeat();
                self.writes.succeeded();
                self.writes.pause(now, BETWEEN_WRITES);
            }
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                actions.push(Action::failed("publish the probes' conditions", &error));
                self.writes.failed(now, &error);
            }
        }
    }

    fn publication(&self, node: &Node, demands: &Demands, now: Now) -> Option<Publication> {
        let frozen: Vec<_> = self.frozen.as_ref()?.iter().map(String::as_str).collect();
        let sources = self.runners.iter().map(|(kind, runner)| Source {
            uid: runner.probe.uid(),
            name: runner.probe.name(),
            kind,
            outcome: runner.outcome(now).cloned(),
        });
        // A condition that works must not go stale between two heartbeats.
        let max_ages = self.runners.keys().filter_map(|kind| demands.max_ages.get(kind));
        let interval = max_ages.map(|age| (*age / 2).max(Duration::from_secs(1))).fold(self.heartbeat, Duration::min);
        Some(publish::publication(node, &Vec::from_iter(sources), &frozen, &demands.awaited, now.time, interval))
    }

    fn follow_node(&mut self, Snapshot { node, facts }: &Snapshot, actions: &mut Vec<Action>) {
        if self.facts != *facts {
            self.facts.clone_from(facts);
            actions.push(Action::Check(CheckOrder::Learn(facts.clone())));
        }
        if (&self.life.0, &self.life.1) != (&node.meta.uid, &node.boot_id) {
            self.life = (node.meta.uid.clone(), node.boot_id.clone());
            self.stop(|_| true, actions);
        }
    }

    fn pass_on(&mut self, node: &Node, demands: &Demands) {
        for (kind, runner) in &mut self.runners {
            runner.follow(demands.holding.contains(kind), node.condition(kind).map(|found| found.status));
        }
    }

    fn supervise(&mut self, snapshot: &Arc<Snapshot>, probes: &[Arc<Probe>], now: Now, actions: &mut Vec<Action>) {
        let node = &snapshot.node;
        let running = probes.iter().filter(|probe| probe.unknown_fields.is_empty() && probe.publishes_on(node, probes));
        let running: Vec<_> = running.filter_map(|probe| Some((probe, probe.selecting(node)?))).collect();
        let is_as_started = |started: &Probe| {
            running.iter().any(|(probe, _)| probe.uid() == started.uid() && probe.spec == started.spec)
        };
        self.stop(|runner| !is_as_started(&runner.probe), actions);
        for (probe, spec) in running {
            if !self.runners.contains_key(&spec.condition_type) {
                self.last_id += 1;
                let runner = Runner::start(self.last_id, (probe, spec), snapshot, now, actions);
                self.runners.insert(spec.condition_type.clone(), runner);
            }
        }
    }

    fn stop(&mut self, is_over: impl Fn(&Runner) -> bool, actions: &mut Vec<Action>) {
        let over = self.runners.values().filter(|runner| is_over(runner));
        actions.extend(over.map(|runner| Action::Check(CheckOrder::Stop(runner.id))));
        self.runners.retain(|_, runner| !is_over(runner));
    }
}

/// The probes that have published on `node`, by UID.
fn recorded(node: &Node) -> impl Iterator<Item = (&str, ProbeRecord)> {
    Annotation::Probe.read_all(node)
}

/// The UIDs of the probes that this agent cannot read, or knows only in part.
fn frozen(node: &Node, probes: &[Arc<Probe>]) -> Vec<String> {
    let frozen = probes.iter().filter(|probe| probe.spec.is_err() || probe.is_too_new_on(node));
    frozen.map(|probe| probe.uid().into()).collect()
}
