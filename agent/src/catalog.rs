//! The rules, or the probes. Only metadata is watched, so a status write costs each agent little; a spec is
//! fetched when its generation moves.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use readiness_common::{
    api::{Meta, Spec, Stored},
    client::{
        Backoff, Client, Detail, Error, Partial, optional, paths,
        watch::{Event, Lists, Watch},
    },
};
use tokio::time::Instant;

use crate::view::{Feed, View};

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

pub struct Catalog<S> {
    client: Client,
    path: &'static str,
    feed: Feed,
    view: View,
    watch: Watch<Partial>,
    entries: BTreeMap<String, Entry<S>>,
    listed: bool,
    /// Why the watch is failing, while it is.
    failure: Option<Error>,
    /// UIDs that the last list was asked about. Those that it lacked are gone for good.
    looked_for: BTreeSet<String>,
    tombstones: VecDeque<String>,
    retry_at: Option<Instant>,
    lagging_since: Option<Instant>,
    backoff: Backoff,
}

impl<S: Spec + Clone> Catalog<S> {
    pub fn watch(client: &Client, path: &'static str, feed: Feed, lists: Lists, view: &View) -> Self {
        Self {
            client: client.clone(),
            path,
            feed,
            view: view.clone(),
            watch: Watch::listing(client, path, Detail::Metadata, lists),
            entries: BTreeMap::new(),
            listed: false,
            failure: None,
            looked_for: BTreeSet::new(),
            tombstones: VecDeque::new(),
            retry_at: None,
            lagging_since: None,
            backoff: Backoff::starting_at(Duration::from_millis(500)),
        }
    }

    /// All objects as they were at one moment, or `None` while a list or a changed spec is outstanding.
    pub fn settled(&self) -> Option<Vec<Arc<Stored<S>>>> {
        self.listed.then(|| self.entries.values().map(|entry| entry.matching().cloned()).collect())?
    }

    /// Whether changes are being missed, so that what `settled` returns may be out of date.
    pub fn is_blind(&self) -> bool {
        self.failure.is_some() && !self.lacks_crd()
    }

    pub fn lacks_crd(&self) -> bool {
        self.failure.as_ref().is_some_and(Error::is_not_found)
    }

    /// Whether a UID that `settled` lacks is known to be gone, and not just too new for the watch.
    pub fn is_confirmed_gone(&self, uid: &String) -> bool {
        self.looked_for.contains(uid) || self.tombstones.contains(uid)
    }

    /// Reads everything afresh, which also settles whether the objects with these UIDs exist.
    pub fn reread(&mut self, doubted: BTreeSet<String>) {
        (self.listed, self.lagging_since, self.retry_at, self.looked_for) = (false, None, None, doubted);
        self.watch.relist();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at.or(self.lagging_since.map(|since| since + LAG))
    }

    pub async fn changed(&mut self) {
        let event = self.watch.next().await;
        self.take(event);
    }

    /// Takes what the watch has delivered, with no call. True if there was anything.
    pub fn take_waiting(&mut self) -> bool {
        let mut any = false;
        while let Some(event) = self.watch.ready() {
            self.take(event);
            any = true;
        }
        any
    }

    /// Also fetches the specs that have changed. True if anything was taken or fetched.
    pub async fn catch_up(&mut self) -> bool {
        let mut any = false;
        loop {
            any |= self.take_waiting();
            if !self.listed || self.retry_at.is_some_and(|time| time > Instant::now()) {
                return any;
            }
            self.retry_at = None;
            let Some(entry) = self.entries.values_mut().find(|entry| !entry.asked && entry.matching().is_none()) else {
                break;
            };
            any = true;
            // "No older than this" lets the server answer from its cache, without a read of etcd for every agent.
            let path = paths::with(
                &paths::named(self.path, &entry.meta.name),
                "resourceVersion",
                &entry.meta.resource_version,
            );
            match optional(self.client.get::<Stored<S>>(&path).await) {
                Ok(fetched) => {
                    fetched.iter().for_each(report);
                    (entry.fetched, entry.asked) = (fetched.map(Arc::new), true);
                    entry.align();
                    self.backoff.reset();
                }
                Err(error) => {
                    self.view.failed(&format!("fetch '{}'", entry.meta.name), &error);
                    self.retry_at = Some(Instant::now() + self.backoff.after(&error));
                }
            }
        }
        if self.entries.values().all(|entry| entry.matching().is_some()) {
            self.lagging_since = None;
        } else if self.lagging_since.get_or_insert_with(Instant::now).elapsed() >= LAG {
            self.reread(BTreeSet::new());
        }
        any
    }

    fn take(&mut self, event: Event<Partial>) {
        self.view.heard(self.feed, &event);
        let was_failing = self.failure.take().is_some();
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
            Event::Alive => {}
            Event::Failed(error) => self.failure = Some(error),
        }
    }

    fn insert(&mut self, mut entry: Entry<S>) {
        entry.align();
        self.entries.insert(entry.meta.name.clone(), entry);
    }
}

fn report<S>(stored: &Stored<S>) {
    if let Err(why) = &stored.spec {
        tracing::warn!(name = stored.name(), why, "cannot read this object; what it has on the node stays");
    } else if !stored.unknown_fields.is_empty() {
        tracing::warn!(name = stored.name(), fields = ?stored.unknown_fields, "this agent is too old for the object; a rule is left to the backstop, and a probe is not run");
    }
}
