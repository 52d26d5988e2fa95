//! What a process has been told and put through. The judge goes by this, and not by what the process believes.

use std::{collections::BTreeMap, rc::Rc};

use readiness_common::watch::Event;

use super::watcher::Delivery;
use crate::{
    clock::Millis,
    store::{Kind, Version},
};

/// What one watch has handed to the state machine.
#[derive(Default)]
pub struct Picture {
    pub objects: BTreeMap<String, Rc<Version>>,
    /// The store's `serial` as of which it is complete.
    pub serial: u64,
    /// The latest event was a list that brought news.
    pub has_just_caught_up: bool,
    /// When the watch first failed, unless it has been open since.
    pub broken_since: Option<Millis>,
    /// When an inspection first found it to differ from the store, unless it has been updated since.
    pub behind_since: Option<Millis>,
}

/// The runs of one check that an agent has been given.
#[derive(Clone, Copy, Default)]
pub struct Runs {
    pub last_failure: Option<Millis>,
    pub is_failing: bool,
}

#[derive(Clone, Copy)]
pub struct Outage {
    pub began: Millis,
    pub ended: Millis,
    pub was_silent: bool,
    /// The store's `serial` as of which the process knew the rules when it began.
    pub rules_serial: u64,
}

#[derive(Default)]
pub struct Witness {
    pub started: Millis,
    /// When a fault that touched it last began or ended, other than one of a single watch.
    pub troubled: Millis,
    /// The same, for faults of a single watch.
    pub watch_troubled: Millis,
    pub resumed: Millis,
    pub pictures: BTreeMap<Kind, Picture>,
    /// By the type of the condition.
    pub runs: BTreeMap<String, Runs>,
    /// Its `serial` of the rules when the last outage began, unless its watch of Nodes had already died without a word.
    pub at_outage: Option<u64>,
    /// The last outage of the API server that it was running all through.
    pub outage: Option<Outage>,
    /// When a watch last failed that had missed nothing.
    pub alarmed: Option<Millis>,
}

impl Witness {
    pub fn saw(&mut self, kind: Kind, (event, serial): &Delivery, now: Millis) {
        let picture = self.pictures.entry(kind).or_default();
        match event {
            Event::Listed(all) => picture.objects = all.iter().map(|item| (item.name.clone(), item.clone())).collect(),
            Event::Changed(version) => drop(picture.objects.insert(version.name.clone(), version.clone())),
            Event::Deleted(version) => drop(picture.objects.remove(&version.name)),
            Event::Alive => picture.broken_since = None,
            Event::Failed(_) => picture.broken_since = picture.broken_since.or(Some(now)),
        }
        if let Some(serial) = serial {
            (picture.serial, picture.behind_since) = (*serial, None);
        }
    }

    pub fn serial(&self, kind: Kind) -> u64 {
        self.pictures.get(&kind).map_or(0, |picture| picture.serial)
    }
}
