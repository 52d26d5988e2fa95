//! Stories of one node, a plan at a time.

mod delays;
mod doubts;
mod handover;
mod room;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Action, Actor, Insight, Plan, State, Verdict, plan, plan_with};
use crate::{
    api::{Node, Rule, Status, Status::*},
    fixtures::{at, deleted, node, rule, set_condition, uid},
    marks::{self, Annotation, Record},
};

struct Story {
    node: Node,
    rules: Vec<Arc<Rule>>,
    insight: Insight,
    /// One process makes all the plans. Otherwise each is made by one that has just started.
    remembers: bool,
}

impl Story {
    /// A node that is older than its rule `r`, so in service.
    fn old(changes: Value) -> Self {
        Self { node: node("n", -100), rules: vec![rule("r", changes)], insight: Insight::default(), remembers: false }
    }

    fn new(changes: Value) -> Self {
        Self { node: node("n", 1), ..Self::old(changes) }
    }

    fn watched(self) -> Self {
        Self { remembers: true, ..self }
    }

    fn restart(&mut self) -> &mut Self {
        self.insight = Insight::default();
        self
    }

    fn set(&mut self, status: Status, time: i64) -> &mut Self {
        set_condition(&mut self.node, "x/A", status, time, time);
        self
    }

    fn taint(&mut self, key: &str) -> &mut Self {
        self.node.taints.push(serde_json::from_value(json!({"key": key, "effect": "NoSchedule"})).unwrap());
        self
    }

    fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.node.meta.annotations.insert(key.into(), value.into());
        self
    }

    fn run_as(&mut self, time: i64, actor: Actor<'_>) -> Plan {
        let planned = plan_with(&self.node, &self.rules, at(time), actor, &self.insight);
        if self.remembers {
            self.insight.memory = planned.memory.clone();
        }
        self.node = planned.edit.applied_to(&self.node);
        planned
    }

    fn run(&mut self, time: i64) -> Plan {
        self.run_as(time, Actor::Agent)
    }

    fn held(&mut self, time: i64) -> bool {
        self.run(time);
        !self.node.taints.is_empty()
    }

    fn keys(&self) -> Vec<&str> {
        self.node.taints.iter().map(|taint| taint.key.trim_start_matches(marks::PREFIX)).collect()
    }

    fn reboot(&mut self) -> &mut Self {
        self.node.boot_id += "+";
        self
    }

    /// Moves the heartbeat of every condition, and nothing else.
    fn beat(&mut self, time: i64) -> &mut Self {
        self.node.conditions.iter_mut().for_each(|condition| condition.last_heartbeat_time = Some(at(time)));
        self
    }

    fn has(&self, mark: Annotation, rule: &str) -> bool {
        mark.get(&self.node, &uid(rule)).is_some()
    }
}

fn bootstrap(mut changes: Value) -> Value {
    changes["enforcementMode"] = json!("bootstrap-only");
    changes
}

fn actions(plan: &Plan) -> Vec<Action> {
    plan.steps.iter().map(|step| step.action).collect()
}

#[test]
fn a_hold_is_one_conditional_patch_that_keeps_other_taints() {
    let mut story = Story::old(json!({}));
    story.taint("other").node.meta.resource_version = "7".into();
    let patch = plan(&story.node, &story.rules, at(5), Actor::Agent).edit.merge_patch(&story.node);
    let record = r#"{"rule":"r","taint":{"key":"readiness.k8s.io/t","effect":"NoSchedule"},"since":"2027-01-15T08:00:05Z","inService":true}"#;
    let expected = json!({
        "metadata": {"resourceVersion": "7", "annotations": {Annotation::Held.key(&uid("r")): record}},
        "spec": {"taints": [{"key": "other", "effect": "NoSchedule"}, {"key": "readiness.k8s.io/t", "effect": "NoSchedule"}]},
    });
    assert_eq!(patch, expected);
}

#[test]
fn a_passing_node_under_a_plain_rule_costs_no_write() {
    assert!(Story::new(json!({})).set(True, 1).run(2).edit.is_empty());
}

#[test]
fn policies_and_defaults_decide_as_documented() {
    let two = |policy, default: Value| {
        json!({"conditionPolicy": policy, "conditions": [
        {"type": "x/A", "requiredStatus": "True"}, {"type": "x/B", "requiredStatus": "False", "defaultStatus": default}]})
    };
    let table = [
        ("allOf", json!(null), True, true),
        ("allOf", json!("False"), True, false),
        ("anyOf", json!(null), True, false),
        ("anyOf", json!("True"), False, true),
    ];
    for (policy, default, status, held) in table {
        assert_eq!(
            Story::old(two(policy, default.clone())).set(status, 0).held(1),
            held,
            "{policy} {default} {status}"
        );
    }
}

#[test]
fn a_taint_that_is_already_there_is_adopted_once() {
    let mut story = Story::new(json!({}));
    assert_eq!(actions(&story.taint("readiness.k8s.io/t").run(1)), [Action::Adopted]);
    assert_eq!((actions(&story.run(2)), story.node.taints.len()), (vec![], 1));
}

#[test]
fn a_completed_node_is_not_held_again_and_a_returned_taint_goes_once_it_passes() {
    let mut story = Story::new(bootstrap(json!({})));
    assert!(story.held(1));
    assert!(!story.set(True, 2).held(2));
    assert_eq!(Annotation::Completed.get(&story.node, &uid("r")), Some(r#"{"rule":"r"}"#));
    assert!(!story.set(False, 3).held(3));
    assert!(story.taint("readiness.k8s.io/t").run(4).edit.is_empty());
    assert!(!story.set(True, 5).held(5));
}

#[test]
fn the_older_marker_is_swapped_and_a_strangers_is_left() {
    let mut story = Story::old(bootstrap(json!({})));
    story.annotate(&Annotation::Completed.key("r"), "true").annotate(&Annotation::Completed.key("nobody"), "true");
    assert!(!story.held(1));
    let keys: Vec<_> = Annotation::Completed.all(&story.node).map(|(owner, _)| owner).collect();
    assert_eq!(keys, [&uid("r"), "nobody"]);
}

#[test]
fn nothing_is_stranded() {
    let ways: [fn(&mut Story); 3] = [
        |story| story.node.meta.labels.clear(),
        |story| story.rules[0] = deleted(&story.rules[0]),
        |story| story.rules.clear(),
    ];
    for leave in ways {
        let mut story = Story::old(json!({}));
        assert!(story.held(1));
        leave(&mut story);
        assert!(!story.held(2) && story.node.meta.annotations.is_empty());
    }
}

#[test]
fn a_forged_record_cannot_remove_a_foreign_taint() {
    let mut story = Story { rules: vec![], ..Story::old(json!({})) };
    let forged = r#"{"rule":"x","taint":{"key":"dedicated","effect":"NoSchedule"},"since":"2027-01-15T08:00:00Z"}"#;
    let planned = story.taint("dedicated").annotate(&Annotation::Held.key(&uid("x")), forged).run(1);
    assert_eq!((story.node.taints.len(), story.node.meta.annotations.len()), (1, 0));
    assert_eq!(planned.assumes_gone, [uid("x")].into());
}

#[test]
fn a_frozen_hold_stays_until_another_rule_takes_the_taint() {
    for frozen in [json!({"dryRun": true}), json!({"enforcementMode": "sometimes"})] {
        let mut story = Story::old(json!({}));
        story.run(1);
        story.rules[0] = rule("r", frozen);
        assert!(story.set(True, 2).run(2).edit.is_empty());
        story.rules.push(rule("s", json!({})));
        assert!(!story.held(3) && !story.has(Annotation::Held, "r"));
    }
}

#[test]
fn an_agent_leaves_a_rule_with_an_unknown_field_to_the_leader() {
    let mut story = Story::old(json!({"fromTheFuture": 1}));
    assert_eq!(story.run(1).verdicts, [Verdict::Deferred]);
    assert!(story.node.taints.is_empty());
    assert_eq!(actions(&story.run_as(1, Actor::OBSERVER)), [Action::Added]);
}

#[test]
fn a_replacement_and_its_rollback_hand_over_the_hold_past_delay_and_cap() {
    let slow = json!({"holdAfter": "1h", "maxHeld": 0});
    let mut story = Story::new(slow.clone());
    story.set(False, 1).run(1);
    let other =
        json!({"replaces": ["r"], "holdAfter": "1h", "taint": {"key": "readiness.k8s.io/u", "effect": "NoSchedule"}});
    story.rules.push(rule("s", other));
    assert!(story.held(2) && story.has(Annotation::Held, "s") && !story.has(Annotation::Held, "r"));
    story.rules.pop();
    story.node.meta.creation_timestamp = Some(at(-1));
    assert!(story.held(3));
    assert_eq!(Annotation::Held.read::<Record>(&story.node, &uid("r")).unwrap().since, at(1));
}

#[test]
fn a_replacement_copies_completion_but_not_again_after_a_reboot() {
    let mut story = Story::old(bootstrap(json!({})));
    story.set(True, 1).run(1);
    story.rules.push(rule("s", bootstrap(json!({"replaces": ["r"], "rearmOnReboot": true}))));
    assert!(!story.set(False, 2).held(2) && story.has(Annotation::Completed, "s"));
    story.node.boot_id = "boot-2".into();
    assert!(story.held(3) && story.held(4));
}

#[test]
fn hold_after_delays_only_nodes_in_service() {
    let delayed = || json!({"holdAfter": "30s"});
    assert!(Story::new(delayed()).set(False, 1).held(1));
    let mut story = Story::new(delayed());
    story.set(True, 1).run(1);
    let waiting = story.set(False, 10).run(39);
    assert_eq!((waiting.edit.is_empty(), waiting.wake), (true, Some(at(40))));
    assert!(story.held(40));
}

#[test]
fn an_absent_condition_is_timed_from_when_it_was_first_missed() {
    let mut story = Story::old(json!({"holdAfter": "30s"}));
    assert!(!story.held(100) && !story.held(129) && story.held(130));
}

#[test]
fn release_after_runs_from_the_last_condition_to_pass() {
    let both = json!([{"type": "x/A", "requiredStatus": "True"}, {"type": "x/B", "requiredStatus": "True"}]);
    let mut story = Story::old(json!({"releaseAfter": "1m", "conditions": both}));
    story.run(1);
    set_condition(&mut story.set(True, 10).node, "x/B", True, 20, 20);
    assert!(story.held(79) && !story.held(80));
}

#[test]
fn a_stale_condition_holds_at_its_deadline_and_a_slower_clock_does_not_undo_that() {
    let mut story = Story::old(json!({"maxAge": "10m"}));
    assert_eq!(story.set(True, 0).run(5).wake, Some(at(600)));
    assert!(story.held(600) && story.held(599));
}

#[test]
fn a_timeout_reports_once_or_releases() {
    let mut story = Story::old(json!({"timeout": {"after": "1m"}}));
    story.run(0);
    assert_eq!([actions(&story.run(60)), actions(&story.run(61))], [vec![Action::TimedOut], vec![]]);
    let mut story = Story::old(bootstrap(json!({"timeout": {"after": "1m", "action": "Release"}})));
    assert!(story.held(0) && story.held(59) && !story.held(60) && story.has(Annotation::Completed, "r"));
}

#[test]
fn after_a_reboot_only_a_moved_heartbeat_counts() {
    let mut story = Story::old(bootstrap(json!({"rearmOnReboot": true, "holdAfter": "1h"})));
    assert!(!story.set(True, 1).held(1));
    story.node.boot_id = "boot-2".into();
    assert!(story.held(10) && story.held(20) && !story.has(Annotation::Completed, "r"));
    set_condition(&mut story.node, "x/A", True, 1, 30);
    assert!(!story.held(30) && story.has(Annotation::Completed, "r"));
}

#[test]
fn a_capped_hold_needs_a_grant_unless_the_node_is_new() {
    let mut story = Story::old(json!({"maxHeld": 1}));
    assert_eq!(story.run(1).verdicts[0].decision().unwrap().state, State::Limited);
    assert_eq!(actions(&story.run_as(1, Actor::Leader { granted: &[uid("r")] })), [Action::Added]);
    assert!(story.held(2) && !story.set(True, 3).held(3));
    assert!(Story::new(json!({"maxHeld": 0})).held(1));
}

#[test]
fn breaking_the_glass_releases_without_completing() {
    let mut story = Story::old(bootstrap(json!({})));
    story.run(1);
    assert!(!story.annotate(marks::RELEASE_UNTIL, &at(50).to_string()).held(2) && story.held(50));
    assert!(!story.annotate(marks::RELEASE_UNTIL, "9999-12-31T23:59:59Z").held(51));
    assert!(story.annotate(marks::RELEASE_UNTIL, "soon").run(52).notices[0].contains("RFC 3339"));
    Arc::make_mut(&mut story.rules[0]).meta.annotations.insert(marks::SUSPEND.into(), "true".into());
    assert!(!story.held(53) && !story.taint("readiness.k8s.io/t").held(54) && !story.has(Annotation::Completed, "r"));
}

#[test]
fn breaking_the_glass_does_not_cut_release_after_short_of_completion() {
    let mut story = Story::old(bootstrap(json!({"releaseAfter": "1h"})));
    story.run(1);
    assert!(!story.set(True, 2).annotate(marks::RELEASE_UNTIL, &at(50).to_string()).held(3) && !story.held(4));
    assert!(story.set(False, 5).held(50));
}

#[test]
fn a_node_that_joined_during_a_dry_run_is_protected_by_the_cap() {
    let capped = || json!({"maxHeld": 0, "replaces": ["old"]});
    assert!(Story::new(capped()).held(600) && !Story::new(capped()).held(601));
    let mut story = Story::new(capped());
    story.rules.push(rule("old", bootstrap(json!({}))));
    assert!(!story.annotate(&Annotation::Completed.key(&uid("old")), "{}").held(2));
}

#[test]
fn a_reboot_under_a_replacement_is_neither_forgotten_by_the_next_nor_repeated_on_rollback() {
    let rearming = |replaces: &[&str]| bootstrap(json!({"rearmOnReboot": true, "replaces": replaces}));
    for first in [rearming(&[]), bootstrap(json!({}))] {
        let mut story = Story::old(first);
        story.set(True, 1).run(1);
        story.rules.push(rule("s", rearming(&["r"])));
        story.run(2);
        story.node.boot_id = "boot-2".into();
        assert!(story.held(3) && story.set(False, 4).held(4));
        story.rules.push(rule("t", rearming(&["r", "s"])));
        assert!(story.held(5) && !story.set(True, 6).held(6));
        story.rules.truncate(1);
        assert!(!story.held(7));
    }
}
