//! What passes between a rule and those that replace it, in both directions.

use super::*;

fn replacing(name: &str, key: &str) -> Value {
    json!({"replaces": [name], "holdAfter": "1h", "taint": {"key": format!("readiness.k8s.io/{key}"), "effect": "NoSchedule"}})
}

fn newer(mut changes: Value) -> Value {
    changes["fromTheFuture"] = json!(1);
    changes
}

/// The ways in which the last rule can stop deciding on the node.
const DEPARTURES: [fn(&mut Vec<Arc<Rule>>); 4] = [
    |rules| drop(rules.pop()),
    |rules| *rules.last_mut().unwrap() = deleted(rules.last().unwrap()),
    |rules| last_spec(rules).dry_run = true,
    |rules| last_spec(rules).node_selector = "pool=b".parse().unwrap(),
];

fn last_spec(rules: &mut [Arc<Rule>]) -> &mut crate::api::RuleSpec {
    Arc::make_mut(rules.last_mut().unwrap()).spec.as_mut().unwrap()
}

#[test]
fn a_taint_with_no_usable_record_is_handed_over_as_a_hold() {
    for (record, is_deleted) in [(None, false), (None, true), (Some("garbled"), false), (Some("garbled"), true)] {
        let mut story = Story::old(json!({}));
        story.set(False, 1).taint("readiness.k8s.io/t");
        story.node.meta.annotations.extend(record.map(|text| (Annotation::Held.key(&uid("r")), text.into())));
        if is_deleted {
            story.rules[0] = deleted(&story.rules[0]);
        }
        story.rules.push(rule("s", replacing("r", "u")));
        story.run(2);
        assert_eq!(story.keys(), ["u"], "{record:?} {is_deleted}");
    }
}

#[test]
fn a_hold_passes_along_a_chain_of_replacements_and_back() {
    let mut story = Story::old(json!({"holdAfter": "1h"}));
    story.set(False, 1).taint("readiness.k8s.io/t").run(1);
    story.rules.extend([rule("s", replacing("r", "u")), rule("t", replacing("s", "v"))]);
    story.run(2);
    assert_eq!(story.keys(), ["v"]);
    story.rules = vec![story.rules[0].clone(), deleted(&story.rules[1]), deleted(&story.rules[2])];
    story.run(3);
    assert_eq!(story.keys(), ["t"]);
}

#[test]
fn completion_passes_along_a_chain_of_replacements() {
    let mut story = Story::old(bootstrap(json!({})));
    story.set(True, 1).run(1);
    story
        .rules
        .extend([rule("s", bootstrap(json!({"replaces": ["r"]}))), rule("t", bootstrap(json!({"replaces": ["s"]})))]);
    assert!(!story.set(False, 2).held(2) && story.has(Annotation::Completed, "t"));
}

#[test]
fn completion_passes_back_however_the_replacement_goes() {
    for (depart, rearm) in DEPARTURES.into_iter().flat_map(|depart| [(depart, false), (depart, true)]) {
        let mut story = Story::new(bootstrap(json!({"rearmOnReboot": rearm})));
        story.rules.push(rule("s", bootstrap(json!({"replaces": ["r"], "rearmOnReboot": rearm}))));
        story.set(True, 1).run(1);
        depart(&mut story.rules);
        assert!(!story.set(False, 2).held(2) && !story.held(3) && story.has(Annotation::Completed, "r"));
        assert_eq!([story.reboot().held(4), story.held(5)], [rearm; 2]);
    }
}

#[test]
fn completion_after_a_reboot_passes_back_but_not_one_that_a_reboot_voided() {
    for completes_again in [true, false] {
        let mut story = Story::old(bootstrap(json!({"rearmOnReboot": true})));
        story.set(True, 1).run(1);
        story.rules.push(rule("s", bootstrap(json!({"replaces": ["r"], "rearmOnReboot": true}))));
        story.run(2);
        story.reboot();
        if completes_again {
            assert!(story.held(3) && !story.beat(4).held(4));
        }
        story.rules.pop();
        assert_eq!(story.set(False, 5).held(5), !completes_again);
    }
}

#[test]
fn a_marker_from_the_first_release_learns_whom_to_pass_back_to() {
    let mut story = Story::new(bootstrap(json!({})));
    story.rules.push(rule("s", bootstrap(json!({"replaces": ["r"]}))));
    story.set(False, 1).annotate(&Annotation::Completed.key(&uid("s")), r#"{"rule":"s"}"#);
    assert!(story.run_as(2, Actor::OBSERVER).edit.is_empty(), "the leader leaves an older agent's marker alone");
    story.run(2);
    story.rules.pop();
    assert!(!story.held(3));
}

#[test]
fn being_in_service_passes_back() {
    for depart in DEPARTURES {
        let mut story = Story::new(json!({"holdAfter": "1h"}));
        story.rules.push(rule("s", replacing("r", "u")));
        story.set(True, 1).run(1);
        depart(&mut story.rules);
        assert!(!story.set(False, 2).held(2));
    }
}

#[test]
fn a_rule_that_the_agent_cannot_read_does_not_keep_the_taint_of_its_replacement() {
    let mut story = Story::old(newer(json!({})));
    story.set(False, 1).run_as(1, Actor::OBSERVER);
    story.rules.push(rule("s", replacing("r", "t")));
    assert!(story.held(2) && story.has(Annotation::Held, "s") && !story.has(Annotation::Held, "r"));
    assert!(!story.set(True, 3).held(3));
}

#[test]
fn what_is_due_to_a_rule_that_the_agent_cannot_read_waits_for_the_leader() {
    for depart in DEPARTURES {
        for (status, keys) in [(False, &["t"][..]), (True, &[])] {
            let mut story = Story::new(newer(bootstrap(json!({}))));
            story.rules.push(rule("s", bootstrap(replacing("r", "u"))));
            story.set(status, 1).run_as(1, Actor::OBSERVER);
            depart(&mut story.rules);
            assert!(story.set(False, 2).run(2).edit.is_empty());
            story.run_as(3, Actor::OBSERVER);
            assert_eq!(story.keys().into_iter().filter(|key| *key == "t").collect::<Vec<_>>(), keys);
        }
    }
}

#[test]
fn completion_passes_back_to_a_rearming_rule_that_once_held_the_node_unless_it_has_rebooted_since() {
    for reboots in [false, true] {
        let mut story = Story::new(bootstrap(json!({"rearmOnReboot": true})));
        story.set(False, 1).run(1);
        story.rules.push(rule("s", bootstrap(json!({"replaces": ["r"]}))));
        assert!(story.held(2) && !story.set(True, 3).held(3));
        if reboots {
            story.reboot().run(4);
        }
        story.rules.pop();
        assert_eq!(story.set(False, 5).held(5), reboots);
    }
}

#[test]
fn a_release_by_hand_leaves_the_completion_that_is_due_to_a_rule_that_the_agent_cannot_read() {
    for depart in DEPARTURES {
        let mut story = Story::new(newer(bootstrap(json!({}))));
        story.rules.push(rule("s", bootstrap(replacing("r", "u"))));
        story.set(True, 1).run_as(1, Actor::OBSERVER);
        depart(&mut story.rules);
        story.set(False, 2).annotate("readiness.k8s.io/release-until", &at(3).to_string()).run(2);
        story.run_as(4, Actor::OBSERVER);
        assert!(story.keys().is_empty() && story.has(Annotation::Completed, "r"));
    }
}

#[test]
fn a_rule_that_one_which_the_agent_cannot_read_replaces_does_not_keep_the_taint_of_another() {
    let mut story = Story::old(json!({}));
    story.rules.push(rule("s", newer(replacing("r", "u"))));
    story.rules.push(rule("t", json!({"replaces": ["r", "s"]})));
    assert!(story.set(False, 1).held(1) && !story.set(True, 2).held(2));
}

#[test]
fn a_hold_that_is_due_to_a_rule_that_the_agent_cannot_read_ends_only_if_that_one_is_suspended() {
    for (suspended, is_frozen, stays) in [(0, false, true), (0, true, true), (1, false, false)] {
        let mut story = Story::old(json!({}));
        story.set(False, 1).run(1);
        last_spec(&mut story.rules).dry_run = is_frozen;
        story.rules.push(rule("s", newer(replacing("r", "u"))));
        let annotations = &mut Arc::make_mut(&mut story.rules[suspended]).meta.annotations;
        annotations.insert("readiness.k8s.io/suspend".into(), "true".into());
        assert_eq!(story.held(2), stays);
    }
}
