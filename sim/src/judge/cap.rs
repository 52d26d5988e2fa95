//! The cap: a hold under `maxHeld` never takes more nodes out of service than that.

use std::collections::BTreeMap;

use super::{
    hold,
    node::{HELD, Node},
    rule::Rule,
    write::Write,
};

/// Counts only the holds that were given a place. Others, such as adopted ones, may arrive at any time.
#[derive(Clone, Default)]
pub struct Places {
    /// By the node's name and the rule's family, the rule that has the hold now.
    taken: BTreeMap<(String, char), Rule>,
}

impl Places {
    /// `nodes` are all there are, with the write applied.
    pub fn judge(&self, write: &Write<'_>, nodes: &[Node<'_>]) -> Result<(), String> {
        for (rule, cap) in write.deciders().filter_map(|rule| Some((rule, rule.cap(write.fleet)?))) {
            let is_out = |node: &&Node<'_>| {
                let holder = self.taken.get(&(node.name().into(), family(rule)));
                holder.is_some_and(|holder| counts_for(rule, holder, write.rules)) && rule.decides(**node, write.rules)
            };
            if takes_a_place(write, rule) && nodes.iter().filter(is_out).count() >= cap {
                return Err(format!("rule {} took more nodes out of service than its cap of {cap}", rule.name()));
            }
        }
        Ok(())
    }

    /// True if the write takes one.
    pub fn note_write(&mut self, write: &Write<'_>) -> bool {
        let rule = write.deciders().find(|rule| rule.cap(1).is_some() && takes_a_place(write, rule));
        self.taken.extend(rule.map(|rule| ((write.after.name().into(), family(rule)), rule.clone())));
        rule.is_some()
    }

    /// A place is free once its taint is gone, whichever rule has come to hold it.
    pub fn follow(&mut self, node: Node<'_>, ever: &BTreeMap<String, Rule>) {
        self.taken.retain(|(name, _), holder| {
            if name != node.name() {
                return true;
            }
            let mut holders = node.notes(HELD).filter(|(_, record)| record["inService"] == true);
            let heir = holders.find_map(|(uid, _)| ever.get(uid).filter(|rule| rule.is_in_family_of(holder)));
            *holder = heir.unwrap_or(holder).clone();
            heir.is_some_and(|heir| node.has_taint(heir.taint()))
        });
    }

    pub fn forget(&mut self, node: &str) {
        self.taken.retain(|(name, _), _| name != node);
    }
}

/// A hold that a dry run has frozen is not handed over.
fn counts_for(rule: &Rule, holder: &Rule, rules: &[Rule]) -> bool {
    let is_frozen = rules.iter().any(|now| now.uid() == holder.uid() && !now.is_enforcing() && !now.is_deleted());
    holder.uid() == rule.uid() || holder.is_next_of_kin(rule) && !is_frozen
}

fn takes_a_place(write: &Write<'_>, rule: &Rule) -> bool {
    let is_in_service = write.after.note(HELD, rule.uid()).is_some_and(|record| record["inService"] == true);
    !write.is_by_agent && is_in_service && hold::is_new(write, rule)
}

fn family(rule: &Rule) -> char {
    rule.name().chars().next().unwrap_or_default()
}
