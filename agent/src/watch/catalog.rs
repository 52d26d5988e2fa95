//! The rules, or the probes. Only metadata is watched, so a status write costs each agent little; a spec is
//! fetched when its generation moves.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use readiness_common::{
    api::{Meta, Spec, Stored},
    call::{Partial, Reply, Request, decode, optional, paths},
    health::WatchHealth,
    pacer::Pacer,
    time::Now,
    watch::Event,
};

/// How long the watch may lag behind a spec that was fetched, before it is taken for dead.
const LAG: Duration = Duration::from_secs(5);
const TOMBSTONES: usize = 64;

struct Entry<S> {
    meta: Meta,
    fetched: Option<Arc<Stored<S>>>,
    /// A fetch has been answered since `meta`'s generation was seen.
    asked: bool,
}

impl<S: Clone> Entry<S> {
    /// A spec newer than the watch does not count: beside the other objects it might be a state that never was.
    fn matching(&self) -> Option<&Arc<Stored<S>>> {
        self.fetched
            .as_ref()
            .filter(|stored| (stored.uid(), stored.meta.generation) == (&self.meta.uid, self.meta.generation))
    }

    /// Gives the fetched spec the watch's metadata, if they belong together.
    fn align(&mut self) {
        let Some(stored) = self.fetched.as_mut().filter(|stored| stored.uid() == self.meta.uid) else { return };
        // Deletion moves the generation by one, and leaves the spec.
        let deletion = i64::from(self.meta.deletion_timestamp.is_some() && !stored.is_deleted());
        let differs = deletion == 1 || stored.meta.annotations != self.meta.annotations;
        if differs && stored.meta.generation + deletion == self.meta.generation {
            Arc::make_mut(stored).meta = self.meta.clone();
        }
    }
}

/// What a catalog needs in order to settle.
pub enum CatchUp {
    Fetch(Request),
    Relist,
}

pub struct Catalog<S> {
    path: &'static str,
    health: WatchHealth,
    entries: BTreeMap<String, Entry<S>>,
    /// False while a list is outstanding.
    listed: bool,
    /// Whether `last_settled` is what `entries` hold now.
    is_settled: bool,
    last_settled: Option<Vec<Arc<Stored<S>>>>,
    /// UIDs that the last list was asked about. Those that it lacked are gone for good.
    looked_for: BTreeSet<String>,
    tombstones: VecDeque<String>,
    /// The name whose spec is being fetched.
    fetching: Option<String>,
    /// Since when a fetched spec has been ahead of the watch.
    lagging_since: Option<Instant>,
    fetches: Pacer,
}

impl<S: Spec + Clone> Catalog<S> {
    pub fn new(path: &'static str, resource: &'static str) -> Self {
        Self {
            path,
            health: WatchHealth::new(resource),
            entries: BTreeMap::new(),
            listed: false,
            is_settled: false,
            last_settled: None,
            looked_for: BTreeSet::new(),
            tombstones: VecDeque::new(),
            fetching: None,
            lagging_since: None,
            fetches: Pacer::new(Duration::from_millis(500)),
        }
    }

    /// All objects as they were at one moment, or `None` while a list or a changed spec is outstanding.
    pub fn settled(&self) -> Option<&[Arc<Stored<S>>]> {
        self.last_settled().filter(|_| self.is_settled)
    }

    pub fn last_settled(&self) -> Option<&[Arc<Stored<S>>]> {
        self.last_settled.as_deref()
    }

    pub fn health(&self) -> &WatchHealth {
        &self.health
    }

    /// Whether changes are being missed, so that what `settled` returns may be out of date.
    pub fn is_blind(&self) -> bool {
        self.health.failing().is_some() && !self.lacks_crd()
    }

    pub fn lacks_crd(&self) -> bool {
        self.health.failing().is_some_and(|failure| failure.error.is_not_found())
    }

    /// Whether a UID that `settled` lacks is known to be gone, and not just too new for the watch.
    pub fn is_confirmed_gone(&self, uid: &String) -> bool {
        self.looked_for.contains(uid) || self.tombstones.contains(uid)
    }

    /// To be called as the watch is told to list again. That list settles whether the `doubted` UIDs exist.
    pub fn await_list(&mut self, doubted: BTreeSet<String>) {
        (self.listed, self.is_settled, self.lagging_since, self.looked_for) = (false, false, None, doubted);
        self.fetches.end_pause();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.fetches.not_before().or(self.lagging_since.map(|since| since + LAG))
    }

    pub fn need(&mut self, now: Now) -> Option<CatchUp> {
        if !self.listed || !self.fetches.is_ready(now) {
            return None;
        }
        self.fetches.end_pause();
        if self.is_settled {
            self.lagging_since = None;
            return None;
        }
        if let Some(Entry { meta, .. }) = self.entries.values().find(|entry| !entry.asked && entry.matching().is_none())
        {
            self.fetching = Some(meta.name.clone());
            // "No older than this" lets the server answer from its cache, without a read of etcd for every agent.
            let path = paths::with(&paths::named(self.path, &meta.name), "resourceVersion", &meta.resource_version);
            return Some(CatchUp::Fetch(Request::get(path)));
        }
        if now.instant < *self.lagging_since.get_or_insert(now.instant) + LAG {
            return None;
        }
        self.await_list(BTreeSet::new());
        Some(CatchUp::Relist)
    }

    pub fn take_fetched(&mut self, reply: Reply, now: Now) -> Result<(), String> {
        let name = self.fetching.take().unwrap_or_default();
        let fetched: Option<Stored<S>> = optional(decode(reply)).map_err(|error| {
            self.fetches.failed(now, &error);
            format!("cannot fetch '{name}': {error}")
        })?;
        self.fetches.succeeded();
        fetched.iter().for_each(report);
        if let Some(Entry { meta, .. }) = self.entries.remove(&name) {
            self.insert(Entry { meta, fetched: fetched.map(Arc::new), asked: true });
        }
        self.settle();
        Ok(())
    }

    pub fn take(&mut self, event: Event<Partial>, now: Now) {
        let was_failing = self.health.failing().is_some();
        self.health.take(&event, now.time);
        match event {
            Event::Listed(all) => {
                let mut before = std::mem::take(&mut self.entries);
                for Partial { metadata } in all {
                    // After a restore from backup, a generation can come round again with another spec.
                    let is_same =
                        |old: &Entry<S>| !was_failing || old.meta.resource_version == metadata.resource_version;
                    let fetched = before.remove(&metadata.name).filter(is_same).and_then(|entry| entry.fetched);
                    self.insert(Entry { meta: metadata, fetched, asked: false });
                }
                self.listed = true;
            }
            Event::Changed(Partial { metadata }) => {
                let old = self.entries.remove(&metadata.name);
                let asked = old.as_ref().is_some_and(|old| old.asked && old.meta.generation == metadata.generation);
                self.insert(Entry { meta: metadata, fetched: old.and_then(|old| old.fetched), asked });
            }
            Event::Deleted(Partial { metadata }) => {
                self.entries.remove(&metadata.name);
                self.tombstones.truncate(TOMBSTONES - 1);
                self.tombstones.push_front(metadata.uid);
            }
            Event::Alive | Event::Failed(_) => return,
        }
        self.settle();
    }

    fn insert(&mut self, mut entry: Entry<S>) {
        entry.align();
        self.entries.insert(entry.meta.name.clone(), entry);
    }

    fn settle(&mut self) {
        let all: Option<Vec<_>> = self.entries.values().map(|entry| entry.matching().cloned()).collect();
        self.is_settled = self.listed && all.is_some();
        if self.is_settled {
            self.last_settled = all;
        }
    }
}

fn report<S>(stored: &Stored<S>) {
    if let Err(why) = &stored.spec {
        tracing::warn!(name = stored.name(), why, "cannot read this object; what it has on the node stays");
    } else if !stored.unknown_fields.is_empty() {
        tracing::warn!(name = stored.name(), fields = ?stored.unknown_fields, "this agent is too old for the object; a rule is left to the backstop, and a probe is not run");
    }
}
