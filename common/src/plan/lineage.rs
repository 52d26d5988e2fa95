//! `replaces`: which rule displaces which.

use std::{collections::BTreeSet, sync::Arc};

use crate::api::{Rule, RuleSpec};

/// Whether following `replaces` through enforcing rules leads from the rule called `from` to the one called `to`.
pub fn leads_to(rules: &[Arc<Rule>], from: &str, to: &str) -> bool {
    let (mut seen, mut queue) = (BTreeSet::new(), vec![from]);
    while let Some(name) = queue.pop() {
        if name == to {
            return true;
        }
        if seen.insert(name) {
            let named = rules.iter().filter(|rule| rule.name() == name).filter_map(|rule| rule.enforcing());
            queue.extend(named.flat_map(|spec| &spec.replaces).map(String::as_str));
        }
    }
    false
}

/// Whether `newer` decides instead of `older` on the nodes that both select. A cycle displaces nothing.
pub fn displaces(rules: &[Arc<Rule>], newer: &Rule, older: &Rule) -> bool {
    newer.enforcing().is_some_and(|spec| names(spec, older.name())) && !leads_to(rules, older.name(), newer.name())
}

fn names(spec: &RuleSpec, name: &str) -> bool {
    spec.replaces.iter().any(|replaced| replaced == name)
}
