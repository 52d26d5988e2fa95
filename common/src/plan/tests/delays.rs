//! `holdAfter` and `releaseAfter` against writers whose timestamps mislead.

use super::*;

#[test]
fn release_after_starts_anew_after_a_reboot() {
    for mode in ["continuous", "bootstrap-only"] {
        let mut story = Story::old(json!({"enforcementMode": mode, "releaseAfter": "1h", "rearmOnReboot": true}));
        story.set(True, -9000).run(1);
        assert!(story.reboot().held(10) && story.beat(20).held(20));
        assert!(story.beat(3000).held(3619) && !story.held(3620));
    }
}

#[test]
fn release_after_starts_anew_when_a_node_that_is_waiting_reboots_or_goes_stale() {
    let interruptions: [fn(&mut Story) -> &mut Story; 2] = [Story::reboot, |story| story.beat(-900)];
    for interrupt in interruptions {
        let mut story = Story::old(json!({"releaseAfter": "1m", "rearmOnReboot": true, "maxAge": "10m"}));
        story.run(1);
        assert!(story.set(True, 10).held(10) && interrupt(&mut story).held(50));
        assert!(story.beat(60).held(60) && story.held(119) && !story.held(120));
    }
}

#[test]
fn a_pass_cannot_date_from_before_the_hold() {
    for claimed in [Some(at(-9000)), Some(at(9000)), None] {
        let mut story = Story::old(json!({"releaseAfter": "1m"}));
        story.set(False, 1).run(1);
        story.set(True, 10).node.conditions[0].last_transition_time = claimed;
        assert!(story.held(10) && story.held(69) && !story.held(70), "{claimed:?}");
    }
}

#[test]
fn a_failure_with_no_believable_time_counts_from_when_it_is_seen() {
    for claimed in [Some(at(9000)), Some(at(50)), None] {
        let mut story = Story::old(json!({"holdAfter": "30s"}));
        story.set(False, 10).node.conditions[0].last_transition_time = claimed;
        assert!(!story.held(10) && !story.held(39) && story.held(40), "{claimed:?}");
    }
}

#[test]
fn an_adopted_taint_waits_for_what_is_left_of_release_after() {
    let mut story = Story::old(json!({"releaseAfter": "1m"}));
    assert!(story.set(True, 0).taint("readiness.k8s.io/t").held(20) && story.held(59) && !story.held(60));
}

#[test]
fn a_writer_that_dates_each_write_anew_resets_neither_delay() {
    for (status, delay) in [(False, "holdAfter"), (True, "releaseAfter")] {
        for actor in [Actor::Agent, Actor::OBSERVER] {
            let mut story = Story::old(json!({delay: "9s"})).watched();
            story.set(if status == True { False } else { True }, 1).run_as(1, actor);
            let plans = [10, 12, 14, 16, 18, 19].map(|time| story.set(status, time).run_as(time, actor));
            assert_eq!(
                plans.each_ref().map(|plan| plan.edit.changes_taints()),
                [false, false, false, false, false, true]
            );
            let notes = plans[..5].iter().filter(|plan| !plan.edit.is_empty()).count();
            assert_eq!(notes, usize::from(status == False && matches!(actor, Actor::Agent)));
        }
    }
}

#[test]
fn a_noted_failure_outlives_a_restart_and_ends_with_a_pass() {
    let mut story = Story::old(json!({"holdAfter": "9s"})).watched();
    assert!(!story.set(False, 10).held(10) && !story.set(False, 12).held(12));
    assert!(!story.restart().set(True, 14).held(14));
    assert!(!story.restart().set(False, 16).held(16) && !story.set(False, 20).held(20));
    assert!(!story.restart().set(False, 24).held(24) && story.restart().held(25));
}

#[test]
fn a_change_that_is_seen_counts_from_then_whatever_its_timestamp() {
    let mut story = Story::old(json!({"holdAfter": "1m", "releaseAfter": "1m"})).watched();
    story.set(True, -9000).run(1);
    assert!(!story.set(False, -9000).held(10) && !story.restart().held(69) && story.held(70));
    assert!(story.set(True, 80).held(80) && story.set(False, 80).held(100));
    assert!(story.set(True, 80).held(110) && story.restart().held(169) && !story.held(170));
}

#[test]
fn conditions_that_take_turns_to_fail_make_one_failure() {
    let both = json!([{"type": "x/A", "requiredStatus": "True"}, {"type": "x/B", "requiredStatus": "True"}]);
    let mut story = Story::old(json!({"holdAfter": "30s", "conditions": both})).watched();
    set_condition(&mut story.set(False, 10).node, "x/B", True, 0, 0);
    story.run(10);
    set_condition(&mut story.set(True, 30).node, "x/B", False, 30, 30);
    assert!(!story.held(30) && story.restart().held(40));
}

#[test]
fn a_pass_that_a_lagging_watch_shows_when_it_is_stale_still_starts_hold_after_anew() {
    let mut story = Story::old(json!({"holdAfter": "40s", "maxAge": "40s"})).watched();
    let first = story.set(False, 1).node.clone();
    story.run(100);
    story.node = first;
    assert!(!story.set(True, 50).held(100) && !story.set(False, 80).held(100));
    assert!(story.held(130));
}

#[test]
fn the_leader_goes_by_a_later_note_of_when_the_failure_began() {
    let mut story = Story::old(json!({"holdAfter": "40s"})).watched();
    let (key, note) =
        (Annotation::Passed.key(&uid("r")), |time| json!({"rule": "r", "failingSince": at(time)}).to_string());
    story.set(False, 20).annotate(&key, &note(1)).run_as(21, Actor::OBSERVER);
    assert!(story.annotate(&key, &note(25)).run_as(64, Actor::OBSERVER).edit.is_empty());
    assert_eq!(actions(&story.run_as(65, Actor::OBSERVER)), [Action::Added]);
}
