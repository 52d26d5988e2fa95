//! `replaces`: which rule displaces which.

use std::{collections::BTreeSet, sync::Arc};

use crate::api::{Rule, RuleSpec};

/// These names, those that `replaced_by` gives for each of them, and so on.
pub(super) fn ancestors<'a, I: IntoIterator<Item = &'a String>>(
    names: impl IntoIterator<Item = &'a str>,
    replaced_by: impl Fn(&'a str) -> I,
) -> BTreeSet<&'a str> {
    let (mut found, mut queue) = (BTreeSet::new(), Vec::from_iter(names));
    while let Some(name) = queue.pop() {
        if found.insert(name) {
            queue.extend(replaced_by(name).into_iter().map(String::as_str));
        }
    }
    found
}

/// Whether following `replaces` through enforcing rules leads from the rule called `from` to the one called `to`.
pub fn leads_to(rules: &[Arc<Rule>], from: &str, to: &str) -> bool {
    let replaced_by = |name| {
        let named = rules.iter().filter(move |rule| rule.name() == name);
        named.filter_map(|rule| rule.enforcing()).flat_map(|spec| &spec.replaces)
    };
    ancestors([from], replaced_by).contains(to)
}

/// Whether `newer` decides instead of `older` on the nodes that both select. A cycle displaces nothing.
pub fn displaces(rules: &[Arc<Rule>], newer: &Rule, older: &Rule) -> bool {
    newer.enforcing().is_some_and(|spec| names(spec, older.name())) && !leads_to(rules, older.name(), newer.name())
}

fn names(spec: &RuleSpec, name: &str) -> bool {
    spec.replaces.iter().any(|replaced| replaced == name)
}
