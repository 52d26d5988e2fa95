//! When each of many things is due.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use readiness_common::time::Now;

pub struct Agenda<K> {
    times: BTreeMap<K, Instant>,
    queue: BTreeSet<(Instant, K)>,
}

impl<K> Default for Agenda<K> {
    fn default() -> Self {
        Self { times: BTreeMap::new(), queue: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Agenda<K> {
    /// `None` takes it off.
    pub fn set(&mut self, key: &K, time: Option<Instant>) {
        if let Some(before) = self.times.remove(key) {
            self.queue.remove(&(before, key.clone()));
        }
        if let Some(time) = time {
            self.times.insert(key.clone(), time);
            self.queue.insert((time, key.clone()));
        }
    }

    /// Leaves it as it is if it is due sooner.
    pub fn set_at_latest(&mut self, key: &K, time: Instant) {
        self.set(key, Some(self.times.get(key).map_or(time, |before| time.min(*before))));
    }

    pub fn next(&self) -> Option<Instant> {
        self.queue.first().map(|(time, _)| *time)
    }

    /// Takes off the one that has been due the longest.
    pub fn pop_due(&mut self, now: Now) -> Option<K> {
        if !now.has_reached(self.next()) {
            return None;
        }
        let (_, key) = self.queue.pop_first()?;
        self.times.remove(&key);
        Some(key)
    }
}
