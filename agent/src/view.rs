//! What the agent knows and has done, kept for the endpoint. It is read without waiting on the loop.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::Arc,
};

use readiness_common::{
    api::{Probe, Rule, Status, Time},
    client::{Clock, Error, watch::Event},
    daemon::Shared,
    plan::Insight,
};
use serde::Serialize;

use crate::own_node::Snapshot;

const HISTORY: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    Node,
    Rules,
    Probes,
}

impl Feed {
    pub fn resource(self) -> &'static str {
        match self {
            Self::Node => "nodes",
            Self::Rules => "nodereadinessrules",
            Self::Probes => "nodereadinessprobes",
        }
    }
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FeedHealth {
    pub last_heard: Option<Time>,
    /// Set while the watch is failing.
    pub error: Option<String>,
    #[serde(skip)]
    pub unreachable: bool,
    #[serde(skip)]
    pub errors: u64,
}

#[derive(Clone, Serialize)]
pub struct Note {
    pub time: Time,
    pub message: String,
}

/// A probe's latest run, which thresholds may not have let through to its condition yet.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeResult {
    pub name: String,
    pub condition_type: String,
    pub status: Status,
    pub reason: String,
    pub message: String,
    pub checked_at: Time,
}

#[derive(Default)]
pub struct Known {
    pub node: Option<Arc<Snapshot>>,
    pub rules: Option<Vec<Arc<Rule>>>,
    pub probes: Vec<Arc<Probe>>,
    /// As of the last plan.
    pub insight: Insight,
    pub results: BTreeMap<String, ProbeResult>,
    pub feeds: BTreeMap<Feed, FeedHealth>,
    pub history: VecDeque<Note>,
    pub last_error: Option<Note>,
    pub patches: BTreeMap<&'static str, u64>,
    /// Once ready, always ready: a DaemonSet replaces all its unready pods at once.
    pub ready: bool,
}

impl Known {
    pub fn api_reachable(&self) -> bool {
        self.feeds.get(&Feed::Node).is_some_and(|feed| feed.last_heard.is_some() && !feed.unreachable)
    }
}

#[derive(Clone)]
pub struct View {
    pub name: Arc<str>,
    pub clock: Clock,
    pub proc_root: PathBuf,
    pub known: Shared<Known>,
}

impl View {
    pub fn new(name: &str, clock: &Clock, proc_root: &Path) -> Self {
        let feeds = [Feed::Node, Feed::Rules, Feed::Probes].map(|feed| (feed, FeedHealth::default())).into();
        let patches = [("ok", 0), ("conflict", 0), ("error", 0)].into();
        let known = Shared::new(Known { feeds, patches, ..Known::default() });
        Self { name: name.into(), clock: clock.clone(), proc_root: proc_root.into(), known }
    }

    /// While the rules or probes are unsettled, the last settled ones stay on show.
    pub fn show(&self, node: Option<Arc<Snapshot>>, rules: Option<Vec<Arc<Rule>>>, probes: Option<Vec<Arc<Probe>>>) {
        let mut known = self.known.lock();
        known.node = node;
        known.rules = rules.or(known.rules.take());
        known.probes = probes.unwrap_or(std::mem::take(&mut known.probes));
    }

    pub fn heard<T>(&self, feed: Feed, event: &Event<T>) {
        let mut known = self.known.lock();
        let health = known.feeds.entry(feed).or_default();
        let Event::Failed(error) = event else {
            if health.error.take().is_some() {
                tracing::info!(resource = feed.resource(), "watching again");
            }
            (health.last_heard, health.unreachable) = (Some(self.clock.now().into()), false);
            return;
        };
        let message = error.about(feed.resource());
        health.errors += 1;
        health.unreachable = matches!(error, Error::Unreachable(_));
        if health.error.replace(message.clone()).as_ref() != Some(&message) {
            tracing::warn!("{message}");
        }
        known.last_error = Some(self.note(message));
    }

    pub fn failed(&self, attempt: &str, error: &Error) {
        let message = format!("cannot {attempt}: {error}");
        tracing::warn!("{message}");
        self.known.lock().last_error = Some(self.note(message));
    }

    pub fn patched(&self, outcome: &Result<(), Error>) {
        let result =
            outcome.as_ref().map_or_else(|error| if error.is_conflict() { "conflict" } else { "error" }, |()| "ok");
        *self.known.lock().patches.entry(result).or_default() += 1;
    }

    pub fn proved(&self) {
        if !std::mem::replace(&mut self.known.lock().ready, true) {
            tracing::info!("ready");
        }
    }

    pub fn decided(&self, message: String) {
        tracing::info!("{message}");
        let mut known = self.known.lock();
        known.history.truncate(HISTORY - 1);
        known.history.push_front(self.note(message));
    }

    /// What keeps the agent from being ready.
    pub fn blockers(&self) -> Vec<String> {
        let known = self.known.lock();
        let waiting = |feed, otherwise: String| {
            known.feeds.get(&feed).and_then(|health| health.error.clone()).unwrap_or(otherwise)
        };
        let mut blockers = Vec::new();
        if known.node.is_none() {
            blockers.push(waiting(Feed::Node, format!("waiting for Node {} to exist", self.name)));
        }
        if known.rules.is_none() {
            blockers.push(waiting(Feed::Rules, "waiting for the rules".into()));
        }
        if blockers.is_empty() {
            let why = known.last_error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
            blockers.push(format!("it has yet to show that it may patch its Node{why}"));
        }
        if known.ready { Vec::new() } else { blockers }
    }

    fn note(&self, message: String) -> Note {
        Note { time: self.clock.now().into(), message }
    }
}
