//! One of our writes to a Node, with all that bears on whether it was right.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    node::{BOOT, COMPLETED, HELD, Node, PASSED},
    rule::Rule,
};
use crate::{
    cast::Host,
    clock::{Millis, SECOND},
    process::{Grounds, Outage},
    store::Version,
};

/// A process's clock may be off by a second, and stored times lose up to another. It allows for two of each itself.
pub const SLACK: Millis = 5 * SECOND;
/// How far a process's clock may be off.
pub const SKEW: Millis = SECOND;

/// A version of a Node.
pub struct Past {
    pub version: Rc<Version>,
    /// When its writer decided on it, which is the time that it would date it with.
    pub decided: Millis,
    pub stored: Millis,
    /// If a leader changed its taints, the store's `serial` as of which that knew the rules.
    pub leaders_rules: Option<u64>,
}

pub struct Write<'a> {
    pub before: Node<'a>,
    pub after: Node<'a>,
    pub grounds: &'a Grounds,
    pub is_by_agent: bool,
    /// One that the writer sat through, or in which it decided on the write.
    pub outage: Option<Outage>,
    /// Oldest first, and ending with `before`.
    pub history: &'a [Past],
    pub host: &'a Host,
    /// How many nodes there can be.
    pub fleet: usize,
    /// The rules, at some moment between what the writer knew and now.
    pub rules: &'a [Rule],
    /// By UID, every rule that there has ever been.
    pub ever: &'a BTreeMap<String, Rule>,
    /// By the type of the condition, since when it has had a probe that the node's agent was in a state to run.
    pub probed_since: &'a BTreeMap<String, Millis>,
}

impl Write<'_> {
    /// The earliest and the latest that the writer can have thought the time to be.
    pub fn earliest(&self) -> Millis {
        self.grounds.decided - SKEW
    }

    pub fn latest(&self) -> Millis {
        self.grounds.decided + SKEW
    }

    pub fn deciders(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|rule| rule.decides(self.before, self.rules))
    }

    /// The rules that have a note of this kind on the Node.
    pub fn owners(&self, kind: &'static str) -> impl Iterator<Item = &Rule> {
        self.before.notes(kind).filter_map(|(uid, _)| self.ever.get(uid))
    }

    /// Whether a person may have said that `rule` is not to hold the node.
    pub fn may_be_exempt(&self, rule: &Rule) -> bool {
        rule.is_suspended() || self.before.is_released_by_hand(self.earliest())
    }

    /// Whether a note of the rule's or of a relative's shows a reboot that has yet to be acted on.
    pub fn may_have_rebooted(&self, rule: &Rule) -> bool {
        rule.rearms() && self.before.notes(BOOT).any(|(_, note)| note["bootID"] != *self.before.boot_id())
    }

    pub fn may_be_completed(&self, rule: &Rule) -> bool {
        let boot = self.before.note(BOOT, rule.uid()).filter(|_| rule.rearms());
        let has_rebooted = boot.is_some_and(|note| note["bootID"] != *self.before.boot_id());
        let counts = |owner: &Rule| owner.is_in_family_of(rule) && !(has_rebooted && owner.uid() == rule.uid());
        rule.is_bootstrap() && self.owners(COMPLETED).any(counts)
    }

    pub fn is_held_in_family_of(&self, rule: &Rule) -> bool {
        let is_kin = |other: &Rule| other.is_in_family_of(rule);
        self.owners(HELD).any(is_kin)
            || self.ever.values().any(|other| is_kin(other) && self.before.has_taint(other.taint()))
    }

    pub fn is_surely_in_service(&self, rule: &Rule) -> bool {
        self.before.created() <= rule.created() || self.before.note(PASSED, rule.uid()).is_some()
    }
}
