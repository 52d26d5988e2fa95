use std::{collections::BTreeMap, sync::Arc};

use proptest::prelude::*;
use readiness_common::{
    api::{DaemonSet, Meta, Node, Probe, Status},
    fixtures::{at, deleted, generated, node, rule, seeded, set_condition},
    plan::{Actor, plan},
};
use serde_json::{Value, json};

use super::{Entry, Index, Inputs};

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn figures_kept_by_delta_equal_a_recount(
        rules in generated::rules(),
        changes in prop::collection::vec((0..5u8, generated::nodes("n"), 0..20i64, prop::bool::weighted(0.2)), 1..25),
    ) {
        let inputs = Inputs { rules, coverage: "zone!=far".parse().unwrap(), ..Inputs::default() };
        let (mut index, mut nodes, mut now) = (Index::default(), BTreeMap::new(), 0);
        index.set_inputs(inputs.clone(), at(now));
        for (number, mut node, later, is_gone) in changes {
            now += later;
            node.meta.name = format!("n{number}");
            node.meta.labels.extend((later % 5 == 0).then(|| ("zone".into(), "far".into())));
            if is_gone {
                index.remove_node(node.name());
                nodes.remove(&number);
            } else {
                nodes.insert(number, Arc::new(node));
                index.set_node(nodes[&number].clone(), at(now));
            }
            index.replan_overdue(at(now));
        }
        let mut recount = Index::default();
        for node in nodes.into_values() {
            // A delay counts from when a change was seen, which a recount has to be told.
            let background = index.nodes[node.name()].background.clone();
            recount.nodes.insert(node.name().into(), Entry { node, summary: Default::default(), background });
        }
        recount.set_inputs(inputs, at(now));
        // A record may be dated up to two seconds ahead, so only the deadlines may differ.
        prop_assert_eq!(&index.figures().rules, &recount.figures().rules);
        prop_assert_eq!((index.figures().unowned, index.figures().overridden), (recount.figures().unowned, recount.figures().overridden));
    }
}

/// Rules `a` and `b` each wait for their own DaemonSet, which tolerates the taints named.
fn deadlocked(tolerated: [&[&str]; 2], reason: &str) -> [bool; 2] {
    let mut inputs = Inputs::default();
    let mut node = node("n", 1);
    for (name, tolerated) in ["a", "b"].into_iter().zip(tolerated) {
        let (kind, key) = (format!("x/{name}"), |name: &str| format!("readiness.k8s.io/{name}"));
        let wanted = json!({"conditions": [{"type": kind, "requiredStatus": "True"}], "taint": {"key": key(name), "effect": "NoSchedule"}});
        inputs.rules.push(rule(name, wanted));
        let check = json!({"nodeSelector": {}, "conditionType": kind, "daemonSet": {"namespace": "ns", "name": name}});
        inputs
            .probes
            .push(Arc::new(Probe::read(Meta { name: name.into(), uid: name.into(), ..Meta::default() }, &check)));
        let tolerations: Vec<Value> =
            tolerated.iter().map(|name| json!({"key": key(name), "operator": "Exists"})).collect();
        let set = json!({"metadata": {"namespace": "ns", "name": name}, "spec": {"template": {"spec": {"tolerations": tolerations}}}});
        inputs.daemon_sets.push(Arc::new(serde_json::from_value::<DaemonSet>(set).unwrap()));
        set_condition(&mut node, &kind, Status::False, 1, 1);
    }
    node.conditions.iter_mut().for_each(|condition| condition.reason = reason.into());
    let mut index = Index::default();
    index.set_inputs(inputs, at(1));
    index.set_node(Arc::new(node), at(1));
    [0, 1].map(|at| !index.figures().rules[at].deadlocked.is_empty())
}

#[test]
fn a_deadlock_runs_through_a_rules_own_taint_or_a_cycle() {
    assert_eq!(deadlocked([&["b"], &["a", "b"]], "NoPod"), [true, false], "its own taint");
    assert_eq!(deadlocked([&["a"], &["b"]], "NoPod"), [true, true], "each other's");
    assert_eq!(deadlocked([&["a", "b"], &["b"]], "NoPod"), [false, false], "b only waits for a");
    assert_eq!(deadlocked([&["b"], &["b"]], "NoPod"), [true, true], "b waits for a, which is stuck");
    assert_eq!(deadlocked([&[], &[]], "PodNotReady"), [false, false], "the pods are there already");
}

#[test]
fn a_place_under_the_cap_is_taken_until_the_release_is_written() {
    let (mut index, mut node) = (Index::default(), node("n", -1));
    let rules = vec![rule("r", json!({"maxHeld": 1}))];
    node = plan(&node, &rules, at(0), Actor::Leader { granted: &[rules[0].uid().into()] }).edit.applied_to(&node);
    node.meta.labels.clear();
    index.set_inputs(Inputs { rules, ..Inputs::default() }, at(0));
    index.set_node(Arc::new(node), at(0));
    assert_eq!(index.figures().rules[0].capped, 1);
}

#[test]
fn a_taint_that_is_still_there_takes_a_place_under_whichever_rule_inherits_it() {
    let old = rule("r", json!({"maxHeld": 1}));
    let mut held = node("n", -1);
    held = plan(&held, std::slice::from_ref(&old), at(0), Actor::Leader { granted: &[old.uid().into()] })
        .edit
        .applied_to(&held);
    set_condition(&mut held, "x/A", Status::True, 1, 1);
    let unrecorded = Node { meta: node("n", -1).meta, ..held.clone() };
    let other_taint = json!({"key": "readiness.k8s.io/u", "effect": "NoSchedule"});
    let successions = [
        vec![old.clone(), rule("s", json!({"maxHeld": 1, "replaces": ["r"]}))],
        vec![old.clone(), rule("s", json!({"maxHeld": 1, "replaces": ["r"], "taint": other_taint}))],
        vec![deleted(&old), rule("s", json!({"maxHeld": 1}))],
        vec![rule("s", json!({"maxHeld": 1}))],
    ];
    for (rules, node) in successions.iter().flat_map(|rules| [(rules, &held), (rules, &unrecorded)]) {
        let mut index = Index::default();
        index.set_inputs(Inputs { rules: rules.clone(), ..Inputs::default() }, at(2));
        index.set_node(Arc::new(node.clone()), at(2));
        assert_eq!(index.figures().rules.last().unwrap().capped, 1, "{rules:?}");
    }
}

#[test]
fn the_cap_gives_no_place_before_a_probes_first_result_is_due() {
    let check = json!({"nodeSelector": {}, "conditionType": "x/A", "tcp": {"port": 1}, "successThreshold": 3});
    let probes = vec![Arc::new(Probe::read(Meta::default(), &check))];
    let mut index = Index::default();
    index.set_inputs(Inputs { rules: vec![rule("r", json!({"maxHeld": 1}))], probes, ..Inputs::default() }, at(0));
    let limited = [0, 37, 38].map(|time| {
        index.set_node(Arc::new(node("n", -1)), at(time));
        index.figures().rules[0].limited.len()
    });
    assert_eq!(limited, [0, 0, 1]);
}
