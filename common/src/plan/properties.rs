//! What must hold for every plan.

use std::sync::Arc;

use proptest::prelude::*;

use super::{Actor, Insight, plan, plan_with};
use crate::{
    api::{Node, Policy, Rule, RuleSpec, Status, TimeoutAction},
    fixtures::{
        at, deleted,
        generated::{nodes, rules},
        seeded, uid,
    },
    marks::{self, Annotation, Record},
};

fn actor(leader: bool, granted: &[String]) -> Actor<'_> {
    if leader { Actor::Leader { granted } } else { Actor::Agent }
}

/// Whether the statuses alone fail the rule. The generated rules all want `True`.
fn fails(spec: &RuleSpec, node: &Node) -> bool {
    let mut failing = spec.conditions.iter().map(|wanted| {
        node.condition(&wanted.kind).map(|found| found.status).or(wanted.default_status) != Some(Status::True)
    });
    if spec.policy() == Policy::AllOf { failing.any(|fails| fails) } else { failing.all(|fails| fails) }
}

/// The rules that must keep their taint on `node` once they hold it: it fails them, and no person has said otherwise.
fn strict<'a>(node: &'a Node, rules: &'a [Arc<Rule>]) -> impl Iterator<Item = (&'a Rule, &'a RuleSpec)> {
    let is_replaced =
        |name: &String| rules.iter().filter_map(|rule| rule.enforcing()).any(|spec| spec.replaces.contains(name));
    let may_complete = |spec: &RuleSpec| {
        spec.is_bootstrap()
            && (Annotation::Completed.all(node).count() > 0
                || spec.timeout.is_some_and(|timeout| timeout.action == TimeoutAction::Release))
    };
    rules.iter().filter_map(|rule| Some((&**rule, rule.enforcing()?))).filter(move |(rule, spec)| {
        spec.node_selector.matches(&node.meta.labels)
            && fails(spec, node)
            && !(rule.is_suspended() || is_replaced(&rule.meta.name) || may_complete(spec))
    })
}

fn without_override(mut node: Node) -> Node {
    node.meta.annotations.remove(marks::RELEASE_UNTIL);
    node
}

/// `node` as one that works and is in service: no hold, no reboot, and every condition `True` as of `heartbeat`.
fn working(mut node: Node, heartbeat: i64) -> Node {
    node.taints.retain(|taint| !taint.is_allowed());
    node.meta.annotations.retain(|key, _| Annotation::Held.owner(key).or(Annotation::Boot.owner(key)).is_none());
    for kind in ["x/A", "x/B"] {
        crate::fixtures::set_condition(&mut node, kind, Status::True, -50, heartbeat);
    }
    node
}

proptest! {
    #![proptest_config(seeded(6000))]

    #[test]
    fn applying_a_plan_leaves_an_empty_plan(node in nodes("n"), rules in rules(), now in 0..200i64, leader: bool) {
        let granted = [uid("p"), uid("q")];
        let first = plan(&node, &rules, at(now), actor(leader, &granted));
        let second = plan(&first.edit.applied_to(&node), &rules, at(now), actor(leader, &[]));
        prop_assert!(second.edit.is_empty(), "first {:?}\nsecond {:?}", first.edit, second.edit);
        prop_assert!(second.work.is_empty() && second.steps.is_empty());
    }

    #[test]
    fn a_failing_tainted_node_stays_tainted(node in nodes("n"), rules in rules(), now in 0..200i64, leader: bool, full: bool) {
        let mut node = without_override(node);
        node.meta.foreign_annotation_bytes = if full { (256 << 10) - crate::api::annotations::bytes(&node.meta.annotations) } else { 0 };
        let after = plan(&node, &rules, at(now), actor(leader, &[])).edit.applied_to(&node);
        for (rule, spec) in strict(&node, &rules).filter(|(_, spec)| node.has_taint(&spec.taint.id())) {
            // Where only another rule is on record, the taint is that one's hold.
            let is_its_own = Annotation::Held.read::<Record>(&node, rule.uid()).is_some() || Annotation::Held.all(&node).count() == 0;
            prop_assert!(!is_its_own || after.has_taint(&spec.taint.id()), "{}", rule.name());
        }
    }

    #[test]
    fn a_failing_node_stays_held_when_its_rule_is_replaced(node in nodes("n"), rules in rules(), now in 0..200i64, leader: bool) {
        let (before, successors): (Vec<_>, Vec<_>) = rules.iter().cloned().partition(|rule| rule.spec.iter().all(|spec| spec.replaces.is_empty()));
        let node = without_override(node);
        let node = plan(&node, &before, at(now), Actor::OBSERVER).edit.applied_to(&node);
        let after = plan(&node, &rules, at(now), actor(leader, &[])).edit.applied_to(&node);
        for (newer, spec) in strict(&node, &rules).filter(|(rule, _)| successors.iter().any(|newer| newer.uid() == rule.uid())) {
            let replaced = before.iter().filter(|older| older.enforcing().is_some() && spec.replaces.contains(&older.meta.name));
            for record in replaced.filter_map(|older| Annotation::Held.read::<Record>(&node, older.uid())).filter(|record| node.has_taint(&record.taint)) {
                prop_assert!(after.has_taint(&spec.taint.id()) || after.has_taint(&record.taint), "{}", newer.name());
            }
        }
    }

    #[test]
    fn a_working_node_is_not_held_whichever_rules_come_and_go(node in nodes("n"), first in rules(), then in rules(), now in 0..200i64, leader: bool) {
        let (mut node, granted) = (working(node, now), ["p", "q", "r", "s"].map(uid));
        for rules in [&first, &then, &first] {
            let edit = plan(&node, rules, at(now), actor(leader, &granted)).edit;
            prop_assert_eq!(&edit.add, &[]);
            node = edit.applied_to(&node);
        }
    }

    #[test]
    fn a_working_node_is_not_held_for_heartbeats_that_an_outage_swallowed(node in nodes("n"), rules in rules(), ended in 0..900i64, later in 0..300i64, leader: bool) {
        let (node, granted) = (working(node, 0), ["p", "q", "r", "s"].map(uid));
        let insight = Insight { outage_ended: Some(at(ended)), ..Insight::default() };
        prop_assert_eq!(plan_with(&node, &rules, at(ended + later), actor(leader, &granted), &insight).edit.add, []);
    }

    #[test]
    fn nothing_that_a_rule_placed_outlives_it(node in nodes("n"), history in prop::collection::vec(rules(), 1..4), now in 0..200i64, at_once: bool) {
        let mut bare = node;
        bare.taints.retain(|taint| !taint.is_allowed());
        bare.meta.annotations.clear();
        let (mut node, mut rules) = (bare.clone(), Vec::new());
        for (round, new) in history.into_iter().enumerate() {
            // A rule's taint cannot be edited, so each round's rules are new objects.
            let renew = |mut rule: Arc<Rule>| { Arc::make_mut(&mut rule).meta.uid = uid(&format!("{}{round}", rule.name())); rule };
            rules = new.into_iter().map(renew).collect();
            node = plan(&node, &rules, at(now), Actor::Leader { granted: &[] }).edit.applied_to(&node);
        }
        let leaving: Vec<_> = rules.iter().filter(|_| !at_once).map(|rule| deleted(rule)).collect();
        prop_assert_eq!(plan(&node, &leaving, at(now), Actor::Agent).edit.applied_to(&node), bare);
    }

    #[test]
    fn plans_fit_on_a_full_node_and_come_to_rest(node in nodes("n"), rules in rules(), now in 0..200i64, spare in 0..400usize) {
        let (mut node, mut insight) = (node, Insight::default());
        node.meta.foreign_annotation_bytes = (256 << 10) - crate::api::annotations::bytes(&node.meta.annotations) - spare;
        // A note that is left out may change the next plan, but not for ever.
        for round in 0..4 {
            let planned = plan_with(&node, &rules, at(now), Actor::Agent, &insight);
            prop_assert!(round < 3 || planned.edit.is_empty(), "{:?}", planned.edit);
            (node, insight.memory) = (planned.edit.applied_to(&node), planned.memory);
            prop_assert!(node.meta.foreign_annotation_bytes + crate::api::annotations::bytes(&node.meta.annotations) <= 256 << 10);
        }
    }

    #[test]
    fn the_order_of_rules_does_not_matter(node in nodes("n"), rules in rules(), now in 0..200i64, turn in 0..4usize) {
        let mut shuffled: Vec<_> = rules.iter().rev().cloned().collect();
        shuffled.rotate_left(turn.min(rules.len()));
        let [first, second] = [&rules, &shuffled].map(|rules| plan(&node, rules, at(now), Actor::Agent));
        prop_assert_eq!((first.edit, first.wake), (second.edit, second.wake));
    }

    #[test]
    fn nothing_foreign_is_touched(node in nodes("n"), rules in rules(), now in 0..200i64, leader: bool) {
        let after = plan(&node, &rules, at(now), actor(leader, &[])).edit.applied_to(&node);
        let foreign = |node: &Node| (
            node.taints.iter().filter(|taint| taint.key == "foreign").cloned().collect::<Vec<_>>(),
            [marks::RELEASE_UNTIL.into(), Annotation::Completed.key("nobody")].map(|key| node.meta.annotations.get(&key).cloned()),
        );
        prop_assert_eq!(foreign(&after), foreign(&node));
    }

    #[test]
    fn nothing_changes_before_the_time_that_the_plan_names(node in nodes("n"), rules in rules(), now in 0..200i64, ahead in 1..300i64) {
        let node = plan(&node, &rules, at(now), Actor::Agent).edit.applied_to(&node);
        let settled = plan(&node, &rules, at(now), Actor::Agent);
        prop_assert!(settled.wake.is_none_or(|wake| wake > at(now)));
        let later = settled.wake.map_or(at(now + ahead), |wake| at(now + ahead).min(wake - jiff::SignedDuration::from_millis(1)));
        let later = plan(&node, &rules, later, Actor::Agent);
        prop_assert!(later.edit.is_empty(), "{:?}", later.edit);
        let outcome = |plan: &super::Plan| plan.verdicts.iter().map(|verdict| {
            verdict.decision().map(|decision| (decision.passes, std::mem::discriminant(&decision.state)))
        }).collect::<Vec<_>>();
        prop_assert_eq!(outcome(&later), outcome(&settled));
    }

    #[test]
    fn a_dry_run_rule_that_never_enforced_changes_no_plan(node in nodes("n"), rules in rules(), now in 0..200i64, gone: bool) {
        let preview = crate::fixtures::rule("preview", serde_json::json!({"dryRun": true, "replaces": ["p", "q"]}));
        let with = [rules.clone(), vec![if gone { deleted(&preview) } else { preview }]].concat();
        prop_assert_eq!(plan(&node, &with, at(now), Actor::Agent).edit, plan(&node, &rules, at(now), Actor::Agent).edit);
    }
}
