//! `rearmOnReboot`: noticing a new boot, and which heartbeats date from before it.

use std::hash::Hasher;

use crate::{
    api::{Node, NodeCondition, Rule, RuleSpec},
    marks::{self, Annotation, Boot, NextBoot},
    room,
};

/// The most bytes that a note spends on naming the conditions that it awaits.
const LONGEST_LIST: usize = 512;

/// The boot note to keep, and whether the node has rebooted since the stored one.
pub(super) fn boot(node: &Node, rule: &Rule, spec: &RuleSpec, inherited: Option<Boot>) -> (Option<Boot>, bool) {
    if !spec.rearm_on_reboot {
        return (None, false);
    }
    let plain = |boot_id: &str| Boot {
        rule: rule.name().into(),
        boot_id: boot_id.into(),
        awaiting: Default::default(),
        next: None,
    };
    let Some(stored) = Annotation::Boot.read(node, rule.uid()).or(inherited) else {
        return ((!node.boot_id.is_empty()).then(|| plain(&node.boot_id)), false);
    };
    let mut present = spec.conditions.iter().filter_map(|wanted| node.condition(&wanted.kind));
    if stored.is_of(node) {
        // A short list may stay, which spares a write.
        let is_in_the_way = stored.next.is_some() || stored.is_long() || room::is_tight(node);
        let spent = is_in_the_way && !present.any(|found| stored.awaits(found));
        return (Some(if spent { plain(stored.latest()) } else { Boot { rule: rule.name().into(), ..stored } }), false);
    }
    let awaiting = present.clone().map(|found| (found.kind.clone(), found.last_heartbeat_time)).collect();
    let named = Boot { awaiting, ..plain(&node.boot_id) };
    if !named.is_long() {
        return (Some(named), true);
    }
    let next = NextBoot { boot_id: node.boot_id.clone(), awaiting: present.map(digest).collect() };
    (Some(Boot { next: Some(next), ..plain(&stored.boot_id) }), true)
}

impl Boot {
    /// Whether the node is still in the boot that this note was written in.
    pub(super) fn is_of(&self, node: &Node) -> bool {
        node.boot_id.is_empty() || self.latest() == node.boot_id
    }

    /// Whether the condition's heartbeat is still the one from before the reboot.
    pub(super) fn awaits(&self, found: &NodeCondition) -> bool {
        self.awaiting.get(&found.kind) == Some(&found.last_heartbeat_time)
            || self.next.as_ref().is_some_and(|next| next.awaiting.contains(&digest(found)))
    }

    /// The note for a node that has been let go, which an older release must not hold for this reboot any more.
    pub(super) fn outlived(self) -> Self {
        Self { boot_id: self.latest().into(), ..self }
    }

    fn latest(&self) -> &str {
        self.next.as_ref().map_or(&self.boot_id, |next| &next.boot_id)
    }

    fn is_long(&self) -> bool {
        !self.awaiting.is_empty() && marks::encode(&self.awaiting).len() > LONGEST_LIST
    }
}

/// This is stored on Nodes, so it must never change. A collision costs a wait for one more heartbeat.
fn digest(found: &NodeCondition) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&found.last_heartbeat_time.map_or(0, |beat| beat.as_second()).to_be_bytes());
    hasher.write(found.kind.as_bytes());
    (hasher.finish() >> 32) as u32
}
