//! The cap: which failing nodes get the free places under each rule's `maxHeld`.
//!
//! A patch that gets no answer may land at any time, until its Node has moved on from the version that it names. So a
//! place is granted for that one version, and is written into the Lease before the patch is sent. The next leader
//! finds it there, and counts it too.
//!
//! ```text
//! granted ──▶ in the Lease ──▶ patch sent ──▶ the Node has a new version: the index counts the hold, if it landed
//! ```

use std::collections::{BTreeMap, BTreeSet};

use readiness_common::{
    api::Rule,
    marks,
    tally::{Name, Tally},
};

use crate::{election::Handover, index::Index};

/// So that they fit into one annotation, whatever the nodes are called.
const MOST_GRANTS: usize = 512;

/// A grant as the Lease has it: the node, its version, and the rule's UID.
type Noted = (Name, String, String);

/// The places of one version of a node.
struct Grant {
    version: String,
    /// By the rule's UID, whether the place is in the Lease.
    places: BTreeMap<String, bool>,
    /// Patches that use these places, and that are not known to have been refused.
    may_land: u32,
}

#[derive(Default)]
pub struct Grants {
    grants: BTreeMap<Name, Grant>,
}

impl Grants {
    /// `note` is what the last leader left in the Lease.
    pub fn inheriting(note: Option<&str>) -> Self {
        let mut cap = Self::default();
        for (name, version, uid) in read(note.unwrap_or_default()).into_iter().take(MOST_GRANTS) {
            let grant = cap.grants.entry(name).or_insert(Grant { version, places: BTreeMap::new(), may_land: 1 });
            grant.places.insert(uid, true);
        }
        cap
    }

    /// `note` is in the Lease now.
    pub fn take_recorded(&mut self, note: &str) {
        for (name, version, uid) in read(note) {
            let grant = self.grants.get_mut(&name).filter(|grant| grant.version == version);
            if let Some(is_recorded) = grant.and_then(|grant| grant.places.get_mut(&uid)) {
                *is_recorded = true;
            }
        }
    }

    /// Grants the free places, and returns the nodes that may be held now, each with the UIDs of its rules.
    ///
    /// `is_rested` is false for a node that may not be patched yet.
    pub fn ration(&mut self, index: &Index, is_rested: impl Fn(&Name) -> bool) -> BTreeMap<Name, Vec<String>> {
        self.take_back_spent(index);
        let mut ready = BTreeMap::<Name, Vec<String>>::new();
        for (at, (rule, tally)) in index.rules().enumerate().filter(|(_, (_, tally))| !tally.limited.is_empty()) {
            for name in self.choose(index, at, rule, tally, &is_rested) {
                if self.grant(&name, rule.uid(), index) {
                    ready.entry(name).or_default().push(rule.uid().into());
                }
            }
        }
        ready
    }

    /// A patch that uses the node's places is about to be sent.
    pub fn note_planned(&mut self, name: &Name) {
        if let Some(grant) = self.grants.get_mut(name) {
            grant.may_land += 1;
        }
    }

    /// That patch, of this version, was never sent.
    pub fn note_unsent(&mut self, name: &Name, version: &str) {
        if let Some(grant) = self.grants.get_mut(name).filter(|grant| grant.version == version) {
            grant.may_land = grant.may_land.saturating_sub(1);
        }
    }

    /// The server has refused it for good, so the places are better given to another node.
    pub fn note_refused(&mut self, name: &Name, version: &str) {
        self.note_unsent(name, version);
        if self.grants.get(name).is_some_and(|grant| grant.may_land == 0) {
            self.grants.remove(name);
        }
    }

    /// Drops the grants of versions that are history, and the places that are neither used nor needed.
    fn take_back_spent(&mut self, index: &Index) {
        self.grants.retain(|name, grant| {
            let entry = index.nodes().get(name).filter(|entry| entry.node.meta.resource_version == grant.version);
            let Some(entry) = entry else { return false };
            let is_needed =
                |uid: &str| index.position_of(uid).and_then(|at| entry.summary.row(at)).is_some_and(|row| row.limited);
            grant.places.retain(|uid, _| grant.may_land > 0 || is_needed(uid));
            !grant.places.is_empty()
        });
    }

    /// The nodes that the rule at position `at` is to hold: those that have a place already, then as many as fit.
    fn choose(
        &self,
        index: &Index,
        at: usize,
        rule: &Rule,
        tally: &Tally,
        is_rested: impl Fn(&Name) -> bool,
    ) -> Vec<Name> {
        let counts_here = |name: &Name, uid: &String| uid == rule.uid() || may_inherit(index, name, at, uid);
        let placed = self.grants.iter().filter(|(name, grant)| grant.places.keys().any(|uid| counts_here(name, uid)));
        let placed: BTreeSet<_> = placed.map(|(name, _)| name).collect();

        let room = tally.room_under(rule);
        let free = room.saturating_sub(placed.len()).min(MOST_GRANTS);
        let again = placed.iter().copied().filter(|name| tally.limited.contains(*name)).take(room);
        let new = tally.limited.iter().filter(|name| !placed.contains(name) && is_rested(name)).take(free);
        again.filter(|name| is_rested(name)).chain(new).cloned().collect()
    }

    /// Gives the node a place unless it has one. True once that is in the Lease.
    fn grant(&mut self, name: &Name, uid: &str, index: &Index) -> bool {
        if let Some(is_recorded) = self.grants.get(name).and_then(|grant| grant.places.get(uid)) {
            return *is_recorded;
        }
        if let Some(entry) = index.nodes().get(name).filter(|_| self.places().count() < MOST_GRANTS) {
            let version = entry.node.meta.resource_version.clone();
            let grant =
                self.grants.entry(name.clone()).or_insert(Grant { version, places: BTreeMap::new(), may_land: 0 });
            grant.places.insert(uid.into(), false);
        }
        false
    }

    fn places(&self) -> impl Iterator<Item = (&Name, &String, &String)> {
        self.grants.iter().flat_map(|(name, grant)| grant.places.keys().map(move |uid| (name, &grant.version, uid)))
    }
}

impl Handover for Grants {
    fn is_urgent(&self) -> bool {
        self.grants.values().flat_map(|grant| grant.places.values()).any(|is_recorded| !is_recorded)
    }

    fn note(&self) -> Option<String> {
        (!self.grants.is_empty()).then(|| marks::encode(&Vec::from_iter(self.places())))
    }
}

fn read(note: &str) -> Vec<Noted> {
    serde_json::from_str(note).unwrap_or_default()
}

/// Whether the rule at position `heir` decides on the node, and the one that was granted a hold there no longer does.
fn may_inherit(index: &Index, name: &Name, heir: usize, granted: &str) -> bool {
    let summary = index.nodes().get(name).map(|entry| &entry.summary);
    let decides = |at| summary.and_then(|summary| summary.row(at)).is_some_and(|row| row.matched);
    decides(heir) && !index.position_of(granted).is_some_and(decides)
}
