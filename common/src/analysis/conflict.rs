//! When two rules would fight over one taint.

use std::sync::Arc;

use crate::{
    api::Rule,
    plan::{displaces, leads_to},
};

/// The enforcing rules that share `rule`'s taint on a node that both could select, were `rule` enforced.
///
/// `rules` may hold an earlier version of `rule`, which is skipped.
pub fn conflicts<'a>(rule: &Rule, rules: &'a [Arc<Rule>]) -> Vec<&'a Rule> {
    let Some(spec) = rule.spec.as_ref().ok().filter(|_| !rule.is_deleted()) else { return Vec::new() };
    let world = as_if_enforced(rule, rules);
    let Some(enforced) = world.last() else { return Vec::new() };
    let clashes = |other: &&Rule| {
        other.name() != rule.name()
            && other.enforcing().is_some_and(|theirs| {
                theirs.taint.is(&spec.taint.id()) && theirs.node_selector.overlaps(&spec.node_selector)
            })
            && !displaces(&world, enforced, other)
            && !displaces(&world, other, enforced)
    };
    rules.iter().map(Arc::as_ref).filter(clashes).collect()
}

/// A name in `rule`'s `replaces` that leads back to it, were it enforced.
pub fn cycle<'a>(rule: &'a Rule, rules: &[Arc<Rule>]) -> Option<&'a str> {
    let replaces = &rule.spec.as_ref().ok()?.replaces;
    let world = if replaces.is_empty() { Vec::new() } else { as_if_enforced(rule, rules) };
    replaces.iter().map(String::as_str).find(|name| leads_to(&world, name, rule.name()))
}

/// Why admission refuses to enforce `rule`, if it does.
pub fn refusal(rule: &Rule, rules: &[Arc<Rule>]) -> Option<String> {
    if let Some(name) = cycle(rule, rules) {
        return Some(format!("spec.replaces forms a cycle: rule '{name}' leads back to '{}'", rule.name()));
    }
    let (spec, other) = (rule.spec.as_ref().ok()?, conflicts(rule, rules).first()?.name());
    Some(format!(
        "conflicts with existing rule '{other}': both use taint {}, and one node could match both selectors. \
         Use another taint, narrow a selector, or take over with spec.replaces: [{other}]",
        spec.taint.id()
    ))
}

/// `rules` with `rule` last, in place of its namesake and out of dry run.
pub fn as_if_enforced(rule: &Rule, rules: &[Arc<Rule>]) -> Vec<Arc<Rule>> {
    let mut enforced = rule.clone();
    if let Ok(spec) = &mut enforced.spec {
        spec.dry_run = false;
    }
    rules.iter().filter(|other| other.name() != rule.name()).cloned().chain([Arc::new(enforced)]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{deleted, rule};

    #[test]
    fn only_enforcing_rules_with_one_taint_and_a_common_node_conflict() {
        let table = [
            ("same", rule("old", json!({})), true),
            ("dry run", rule("old", json!({"dryRun": true})), false),
            ("deleted", deleted(&rule("old", json!({}))), false),
            (
                "other effect",
                rule("old", json!({"taint": {"key": "readiness.k8s.io/t", "effect": "NoExecute"}})),
                false,
            ),
            ("other pool", rule("old", json!({"nodeSelector": {"matchLabels": {"pool": "b"}}})), false),
            ("other label", rule("old", json!({"nodeSelector": {"matchLabels": {"zone": "b"}}})), true),
            ("it replaces the new one", rule("old", json!({"replaces": ["new"]})), false),
        ];
        for (name, old, refused) in table {
            let refusal = refusal(&rule("new", json!({})), &[old]);
            assert_eq!(
                refusal.is_some_and(|text| text.contains("conflicts with existing rule 'old'")),
                refused,
                "{name}"
            );
        }
    }

    #[test]
    fn replaces_is_not_transitive_and_must_not_loop() {
        let rules = [rule("a", json!({"replaces": ["d"]})), rule("b", json!({"replaces": ["a"]}))];
        assert!(refusal(&rule("c", json!({"replaces": ["b"]})), &rules).unwrap().contains("existing rule 'a'"));
        assert_eq!(refusal(&rule("c", json!({"replaces": ["a", "b", "nobody"]})), &rules), None);
        assert!(refusal(&rule("d", json!({"replaces": ["b"]})), &rules).unwrap().contains("cycle"));
    }
}
