//! The part that each rule plays on a node.

use std::sync::Arc;

use super::{Actor, lineage::displaces};
use crate::{
    api::{Node, Rule, RuleSpec},
    marks::Annotation,
};

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Deciding(&'a RuleSpec),
    Previewing(&'a RuleSpec),
    Displaced { spec: &'a RuleSpec, by: &'a str },
    Deferred(&'a RuleSpec),
    Unselected,
    Deleted,
    Unreadable,
}

impl<'a> Role<'a> {
    pub fn deciding(self) -> Option<&'a RuleSpec> {
        match self {
            Self::Deciding(spec) => Some(spec),
            _ => None,
        }
    }
}

pub(super) fn assign<'a>(node: &Node, rules: &'a [Arc<Rule>], actor: Actor<'_>) -> Vec<Role<'a>> {
    let selects = |spec: &RuleSpec| spec.node_selector.matches(&node.meta.labels);
    let deferred = |rule: &Rule| matches!(actor, Actor::Agent) && !rule.unknown_fields.is_empty();
    let replacing: Vec<_> = rules
        .iter()
        .filter(|rule| rule.enforcing().is_some_and(|spec| !spec.replaces.is_empty() && selects(spec)))
        .collect();
    let role = |rule: &'a Arc<Rule>| match &rule.spec {
        _ if rule.is_deleted() => Role::Deleted,
        Err(_) => Role::Unreadable,
        Ok(spec) if spec.dry_run => {
            if selects(spec) {
                Role::Previewing(spec)
            } else {
                Role::Unselected
            }
        }
        Ok(spec) if !(selects(spec) || deferred(rule) && Annotation::Held.get(node, rule.uid()).is_some()) => {
            Role::Unselected
        }
        Ok(spec) => {
            let successors = replacing.iter().filter(|newer| displaces(rules, newer, rule));
            match successors.map(|newer| newer.name()).min() {
                Some(by) => Role::Displaced { spec, by },
                None if deferred(rule) => Role::Deferred(spec),
                None => Role::Deciding(spec),
            }
        }
    };
    rules.iter().map(role).collect()
}
