//! The objects that a watch has delivered, and how that watch is doing.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    api::{DaemonSet, Meta, Node, Pod, Stored},
    health::WatchHealth,
    watch::Event,
};

/// Anything that the API server stores.
pub trait Object {
    fn meta(&self) -> &Meta;
}

/// What an event did to a cache.
pub enum Update<T> {
    Nothing,
    /// Any object may differ.
    Listed,
    /// The object with this key is new, changed or gone.
    One {
        key: String,
        before: Option<T>,
    },
}

/// By name, or for objects in a namespace by `namespace/name`.
pub struct Cache<T> {
    objects: BTreeMap<String, T>,
    health: WatchHealth,
}

impl<T: Object> Cache<T> {
    pub fn new(resource: &'static str) -> Self {
        Self { objects: BTreeMap::new(), health: WatchHealth::new(resource) }
    }

    pub fn take(&mut self, event: Event<T>, now: Timestamp) -> Update<T> {
        self.health.take(&event, now);
        match event {
            Event::Listed(all) => {
                self.objects = all.into_iter().map(|object| (key_of(&object), object)).collect();
                Update::Listed
            }
            Event::Changed(object) => self.put(object),
            Event::Deleted(object) => self.remove(&key_of(&object)),
            Event::Alive | Event::Failed(_) => Update::Nothing,
        }
    }

    /// Keeps the newer version, since the answer to a write and the watch may overtake each other.
    pub fn put(&mut self, object: T) -> Update<T> {
        let key = key_of(&object);
        if self.objects.get(&key).is_some_and(|known| object.meta().is_older_than(known.meta())) {
            return Update::Nothing;
        }
        Update::One { before: self.objects.insert(key.clone(), object), key }
    }

    pub fn remove(&mut self, key: &str) -> Update<T> {
        Update::One { before: self.objects.remove(key), key: key.into() }
    }

    /// Empty until the first list.
    pub fn objects(&self) -> &BTreeMap<String, T> {
        &self.objects
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        self.objects.get(key)
    }

    pub fn has_listed(&self) -> bool {
        self.health.last_heard().is_some()
    }

    pub fn health(&self) -> &WatchHealth {
        &self.health
    }
}

fn key_of(object: &impl Object) -> String {
    let Meta { namespace, name, .. } = object.meta();
    if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") }
}

impl<T: Object> Object for Arc<T> {
    fn meta(&self) -> &Meta {
        T::meta(self)
    }
}

impl<S> Object for Stored<S> {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Node {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Pod {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for DaemonSet {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, node};

    fn version(number: u32) -> Node {
        let mut node = node("n", 0);
        node.meta.resource_version = number.to_string();
        node
    }

    #[test]
    fn only_a_list_takes_an_object_back_in_time() {
        let mut cache = Cache::new("nodes");
        cache.take(Event::Listed(vec![version(9)]), at(0));
        cache.put(version(11));
        assert!(matches!(cache.take(Event::Changed(version(10)), at(1)), Update::Nothing));
        assert_eq!(cache.get("n"), Some(&version(11)));
        cache.take(Event::Listed(vec![version(3)]), at(2));
        assert_eq!(cache.get("n"), Some(&version(3)));
    }
}
