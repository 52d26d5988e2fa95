//! Outages, and probes whose conditions are behind their checks.

use super::*;
use crate::plan::{NewRules, ProbeState, PutOff};

impl Story {
    fn after_outage(&mut self, ended: i64) -> &mut Self {
        self.insight.outage_ended = Some(at(ended));
        self
    }

    fn probe(&mut self, state: ProbeState) -> &mut Self {
        self.insight.probes.insert("x/A".into(), state);
        self
    }
}

#[test]
fn after_an_outage_staleness_waits_for_one_heartbeat_period() {
    for mut story in [Story::old(json!({"maxAge": "10m"})), Story::new(json!({"maxAge": "10m"}))] {
        let planned = story.set(True, 0).after_outage(590).run(600);
        assert_eq!(planned.verdicts[0].decision().unwrap().put_off, Some(PutOff::ForOutage));
        assert_eq!(planned.wake, Some(at(890)));
        assert!(!story.held(889) && story.held(890));
    }
}

#[test]
fn an_outage_excuses_nothing_but_missed_heartbeats() {
    let aging = || Story::old(json!({"maxAge": "10s"}));
    assert!(aging().set(False, 0).after_outage(100).held(100), "it is False as well as stale");
    assert!(aging().after_outage(100).held(100), "it is absent");
    assert!(aging().set(True, 101).after_outage(100).held(111), "its writer has been back since");
    for (policy, held) in [("allOf", true), ("anyOf", false)] {
        let both = json!([{"type": "x/A", "requiredStatus": "True"}, {"type": "x/B", "requiredStatus": "True"}]);
        let mut story = Story::old(json!({"maxAge": "10s", "conditions": both, "conditionPolicy": policy}));
        assert_eq!(story.set(True, 0).after_outage(100).held(100), held);
    }
}

#[test]
fn a_delay_that_spans_an_outage_lets_the_writers_catch_up() {
    let mut story = Story::old(json!({"holdAfter": "25s", "releaseAfter": "25s"}));
    assert!(!story.set(False, 10).after_outage(100).held(129) && story.held(130));
    assert!(story.set(True, 140).after_outage(200).held(229) && !story.held(230));
    assert!(story.set(False, 231).held(256), "a later delay is not stretched");
    assert!(!story.set(True, 260).after_outage(300).probe(ProbeState::Confirmed).held(300));
}

#[test]
fn nothing_is_released_or_completed_on_a_condition_that_its_probe_does_not_back() {
    for state in [ProbeState::Unheard { until: at(0) }, ProbeState::Unsettled(False), ProbeState::Unsettled(True)] {
        for was_held in [true, false] {
            let mut story = Story::old(bootstrap(json!({})));
            story.set(if was_held { False } else { True }, 1).probe(state).run(1);
            if state != ProbeState::Unsettled(True) {
                assert_eq!(story.set(True, 2).held(2), was_held);
            }
            assert!(!story.has(Annotation::Completed, "r"));
            assert!(!story.set(True, 2).probe(ProbeState::Confirmed).held(3) && story.has(Annotation::Completed, "r"));
        }
    }
}

#[test]
fn a_failed_run_below_the_threshold_starts_release_after_anew_but_holds_nothing() {
    assert!(!Story::old(json!({})).set(True, 0).probe(ProbeState::Wavering).held(1));
    let mut story = Story::old(json!({"releaseAfter": "10s"})).watched();
    story.run(1);
    story.set(True, 2).run(2);
    let leaders = story.insight.clone();
    assert!(story.probe(ProbeState::Wavering).held(12) && story.probe(ProbeState::Confirmed).held(13));
    assert!(plan_with(&story.node, &story.rules, at(22), Actor::OBSERVER, &leaders).edit.is_empty());
    assert!(story.held(22) && !story.held(23));
}

#[test]
fn a_probes_condition_from_an_earlier_boot_releases_nothing() {
    let mut story = Story::old(json!({"releaseAfter": "10s"}));
    let record = |boot| json!({"probe": "p", "conditionType": "x/A", "bootID": boot}).to_string();
    story.annotate(&Annotation::Probe.key("p"), &record("boot-1")).run(1);
    assert!(story.set(True, 2).reboot().held(100));
    assert!(!story.annotate(&Annotation::Probe.key("p"), &record("boot-1+")).held(101));
}

#[test]
fn the_leader_does_not_end_release_after_on_a_probe_that_has_gone_quiet() {
    let mut story = Story::old(json!({"releaseAfter": "10s"}));
    story.annotate(&Annotation::Probe.key("p"), r#"{"probe":"p","conditionType":"x/A"}"#).run(1);
    assert!(story.set(True, 2).beat(11).run_as(100, Actor::OBSERVER).edit.is_empty());
    assert_eq!(actions(&story.beat(12).run_as(100, Actor::OBSERVER)), [Action::Removed]);
}

#[test]
fn a_probes_first_result_comes_first_but_only_on_a_node_that_takes_pods() {
    let unheard = ProbeState::Unheard { until: at(1000) };
    assert!(Story::new(json!({})).probe(unheard).held(2));
    assert!(Story::new(json!({})).probe(ProbeState::Unsettled(True)).held(2));
    for (mut story, time) in [(Story::old(json!({})), 2), (Story::new(json!({})), 700)] {
        assert!(!story.probe(ProbeState::Unsettled(True)).held(time));
        assert!(!story.probe(unheard).held(time) && story.held(1000));
    }
    assert!(Story::old(json!({})).probe(ProbeState::Unsettled(False)).held(2));
    let mut capped = Story::old(json!({"maxHeld": 1}));
    assert!(capped.probe(unheard).run_as(2, Actor::Leader { granted: &[uid("r")] }).edit.is_empty());
}

#[test]
fn a_probe_may_arrive_just_after_a_new_or_promoted_rule() {
    let expected = |new: &NewRules| {
        let mut probes = Default::default();
        new.expect_probes(&node("n", 0), &mut probes);
        probes.into_values().collect::<Vec<_>>()
    };
    let (mut new, old) = (NewRules::default(), rule("old", json!({})));
    new.notice(&[old.clone(), rule("r", json!({"dryRun": true}))], at(100));
    assert_eq!(expected(&new), []);
    for (time, until) in [(200, Some(203)), (201, Some(203)), (203, None)] {
        new.notice(&[old.clone(), rule("r", json!({}))], at(time));
        assert_eq!(expected(&new), Vec::from_iter(until.map(|until| ProbeState::Unheard { until: at(until) })));
    }
}

#[test]
fn a_failed_run_that_no_plan_saw_starts_release_after_anew() {
    let both = json!([{"type": "x/A", "requiredStatus": "True"}, {"type": "x/B", "requiredStatus": "True"}]);
    for (policy, released) in [("allOf", 18), ("anyOf", 12)] {
        let mut story = Story::old(json!({"releaseAfter": "10s", "conditions": both, "conditionPolicy": policy}));
        story.run(1);
        set_condition(&mut story.node, "x/B", True, 2, 2);
        story.set(True, 2).run(2);
        story.insight.recoveries.insert("x/A".into(), at(8));
        assert!(story.held(released - 1) && !story.restart().held(released), "{policy}");
    }
}

#[test]
fn the_leader_lets_an_agent_renew_its_probes_heartbeat_for_a_new_max_age() {
    for is_probed in [true, false] {
        let mut story = Story::old(json!({"maxAge": "10s"}));
        if is_probed {
            story.annotate(&Annotation::Probe.key("p"), r#"{"probe":"p","conditionType":"x/A"}"#);
        }
        story.set(True, 0).insight.rules_changed = Some(at(100));
        assert_eq!(story.run_as(104, Actor::OBSERVER).edit.is_empty(), is_probed);
        story.run_as(105, Actor::OBSERVER);
        assert_eq!(story.keys(), ["t"]);
    }
}
