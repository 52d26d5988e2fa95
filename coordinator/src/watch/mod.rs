//! What every replica watches. The Nodes themselves are kept in the index, beside their plans.

mod with_status;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use readiness_common::{
    api::{Check, DaemonSet, Node},
    cache::{Cache, Object, Update},
    call::paths,
    health::{WatchFailure, WatchHealth},
    watch::Event,
};
pub use with_status::{ProbeWithStatus, RuleWithStatus, decides_alike};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Nodes,
    Rules,
    Probes,
    DaemonSets,
}

impl Feed {
    pub const ALL: [Self; 4] = [Self::Nodes, Self::Rules, Self::Probes, Self::DaemonSets];
    /// Those without which nothing may be decided.
    const VITAL: [Self; 2] = [Self::Nodes, Self::Rules];

    pub fn path(self) -> &'static str {
        match self {
            Self::Nodes => paths::NODES,
            Self::Rules => paths::RULES,
            Self::Probes => paths::PROBES,
            Self::DaemonSets => paths::DAEMON_SETS,
        }
    }

    pub fn resource(self) -> &'static str {
        self.path().rsplit('/').next().unwrap_or_default()
    }
}

/// What has changed in the caches, other than Nodes.
#[derive(Default)]
pub struct CacheChanges {
    /// Any node's plan may differ.
    pub affects_plans: bool,
    /// The names of rules and probes whose stored status or finalizers may differ.
    pub touched: BTreeSet<String>,
}

pub struct Caches {
    pub rules: Cache<RuleWithStatus>,
    pub probes: Cache<ProbeWithStatus>,
    pub daemon_sets: Cache<Arc<DaemonSet>>,
    pub changes: CacheChanges,
    nodes: WatchHealth,
    /// The feeds whose list is outstanding.
    awaited: BTreeSet<Feed>,
}

impl Caches {
    pub fn new() -> Self {
        Self {
            rules: Cache::new(Feed::Rules.resource()),
            probes: Cache::new(Feed::Probes.resource()),
            daemon_sets: Cache::new(Feed::DaemonSets.resource()),
            changes: CacheChanges { affects_plans: true, ..CacheChanges::default() },
            nodes: WatchHealth::new(Feed::Nodes.resource()),
            awaited: Feed::ALL.into(),
        }
    }

    pub fn health(&self, feed: Feed) -> &WatchHealth {
        match feed {
            Feed::Nodes => &self.nodes,
            Feed::Rules => self.rules.health(),
            Feed::Probes => self.probes.health(),
            Feed::DaemonSets => self.daemon_sets.health(),
        }
    }

    /// The vital watches that have yet to deliver their first list.
    pub fn unread(&self) -> impl Iterator<Item = &WatchHealth> {
        Feed::VITAL.into_iter().map(|feed| self.health(feed)).filter(|health| health.last_heard().is_none())
    }

    pub fn has_read(&self) -> bool {
        self.unread().next().is_none()
    }

    /// Why changes to the Nodes or the rules are being missed.
    pub fn vital_failures(&self) -> impl Iterator<Item = &WatchFailure> {
        Feed::VITAL.into_iter().filter_map(|feed| self.health(feed).broken())
    }

    pub fn blind_since(&self) -> Option<Timestamp> {
        self.vital_failures().map(|failure| failure.since).min()
    }

    /// Whether the Nodes and the rules are as current as a watch can make them.
    pub fn are_synced(&self) -> bool {
        !Feed::VITAL.iter().any(|feed| self.awaited.contains(feed)) && self.blind_since().is_none()
    }

    /// To be called as a watch is told to list again.
    pub fn await_list(&mut self, feed: Feed) {
        self.awaited.insert(feed);
    }

    pub fn is_awaiting(&self, feed: Feed) -> bool {
        self.awaited.contains(&feed)
    }

    pub fn note_node(&mut self, event: &Event<Node>, now: Timestamp) {
        self.note_list(Feed::Nodes, event);
        self.nodes.take(event, now);
    }

    pub fn take_rule(&mut self, event: Event<RuleWithStatus>, now: Timestamp) {
        self.note_list(Feed::Rules, &event);
        let update = self.rules.take(event, now);
        self.changes.note(update, &self.rules);
    }

    pub fn take_probe(&mut self, event: Event<ProbeWithStatus>, now: Timestamp) {
        self.note_list(Feed::Probes, &event);
        let update = self.probes.take(event, now);
        self.changes.note(update, &self.probes);
    }

    pub fn take_daemon_set(&mut self, event: Event<Arc<DaemonSet>>, now: Timestamp) {
        self.note_list(Feed::DaemonSets, &event);
        let update = self.daemon_sets.take(event, now);
        let mut specs = self.probes.objects().values().flat_map(|probe| &probe.stored.spec);
        if affects_plans(&update, &self.daemon_sets) && specs.any(|spec| matches!(spec.check, Check::DaemonSet(_))) {
            self.changes.affects_plans = true;
        }
    }

    fn note_list<T>(&mut self, feed: Feed, event: &Event<T>) {
        if matches!(event, Event::Listed(_)) {
            self.awaited.remove(&feed);
        }
    }
}

impl CacheChanges {
    fn note<T: Object>(&mut self, update: Update<T>, cache: &Cache<T>) {
        self.affects_plans |= affects_plans(&update, cache);
        if let Update::One { key, .. } = update {
            self.touched.insert(key);
        }
    }
}

fn affects_plans<T: Object>(update: &Update<T>, cache: &Cache<T>) -> bool {
    match update {
        Update::Nothing => false,
        Update::Listed => true,
        Update::One { key, before } => match (before, cache.get(key)) {
            (Some(before), Some(after)) => !decides_alike(before.meta(), after.meta()),
            _ => true,
        },
    }
}

/// Takes the answer to our own write, so that the next one need not wait for the watch. A change that affects plans
/// has to come by the watch, in its turn.
pub fn take_written<T: Object>(cache: &mut Cache<T>, written: T) {
    if cache.get(&written.meta().name).is_some_and(|known| decides_alike(known.meta(), written.meta())) {
        cache.put(written);
    }
}
