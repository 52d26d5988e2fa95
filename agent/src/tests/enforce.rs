//! What the agent writes, and what it waits for first.

use std::time::Duration;

use readiness_common::fixtures::{at, refused, uid};

use super::*;

#[test]
fn a_failing_node_gets_one_patch_and_then_silence() {
    let mut bench = Bench::settled("True", json!({}));
    let (purpose, request) = bench.at(5.).set("False").call.clone().unwrap();
    let record = json!({"rule": "r", "taint": {"key": "readiness.k8s.io/t", "effect": "NoSchedule"}, "since": at(5), "inService": true});
    let patch = wire::body(&request);
    let noted = patch["metadata"]["annotations"][format!("readiness.k8s.io/held-{}", uid("r"))].as_str().unwrap();
    assert_eq!((purpose, request.path.as_str()), (Purpose::Enforce, "/api/v1/nodes/n"));
    assert_eq!(patch["metadata"]["resourceVersion"], "2");
    assert_eq!(patch["spec"], json!({"taints": [record["taint"]]}));
    assert_eq!(serde_json::from_str::<Value>(noted).unwrap(), record);
    assert_eq!(bench.serve(), [Purpose::Enforce]);
    assert_eq!(bench.deadline(), None);
}

#[test]
fn an_agent_with_nothing_to_write_is_ready_once_a_rehearsal_is_accepted() {
    let mut bench = Bench::listing(wire::node("n", "True"), &[], &[]);
    assert!(bench.call.as_ref().unwrap().1.path.ends_with("?dryRun=All"));
    assert!(!bench.reply(Err(refused(403))).agent.is_ready());
    assert_eq!(bench.at(1.).serve(), [Purpose::Rehearse]);
    assert!(bench.agent.is_ready());
}

#[test]
fn after_a_conflict_it_waits_for_the_watch_and_reads_the_node_if_that_stays_silent() {
    let mut bench = Bench::settled("True", json!({}));
    bench.set("False").reply(Err(refused(409)));
    assert_eq!(bench.calling(), None);
    assert_eq!(bench.set("False").calling(), Some(Purpose::Enforce));
    assert_eq!(bench.reply(Err(refused(409))).at(1.).calling(), Some(Purpose::ReadNode));
}

#[test]
fn a_refused_patch_is_tried_again_ever_more_slowly_but_at_least_every_25_seconds() {
    let mut bench = Bench::settled("True", json!({}));
    bench.set("False");
    let mut pauses = Vec::new();
    for _ in 0..10 {
        let due = bench.reply(Err(refused(403))).deadline().unwrap();
        pauses.push(due - bench.time);
        assert_eq!(bench.at(due + 0.001).calling(), Some(Purpose::Enforce));
    }
    assert!(pauses[0] <= 0.5 && pauses[9] >= 12.5 && pauses.iter().all(|pause| *pause <= 25.), "{pauses:?}");
}

#[test]
fn it_lists_the_rules_before_it_undoes_another_writers_change() {
    let mut bench = Bench::settled("False", json!({}));
    bench.rules[0]["metadata"]["annotations"] = json!({"readiness.k8s.io/suspend": "true"});
    bench.at(10.).change_node(json!({"metadata": {"annotations": null}, "spec": {"taints": null}}));
    assert_eq!((bench.calling(), bench.relists.as_slice()), (None, &[Feed::Rules][..]));
    assert!(!bench.at(20.).holds());
}

#[test]
fn a_delay_ends_at_its_deadline_once_the_server_has_shown_itself() {
    let mut bench = Bench::settled("True", json!({"holdAfter": "2m"}));
    assert!(!bench.at(10.).set("False").holds());
    assert_eq!(bench.deadline(), Some(130.));
    assert_eq!(bench.at(130.).serve(), [Purpose::CheckContact, Purpose::Enforce]);
}

#[test]
fn a_heartbeat_that_runs_out_in_a_silent_outage_holds_nothing_for_five_minutes() {
    for changes in [json!({"maxAge": "1m"}), json!({"maxAge": "1m", "holdAfter": "40s"})] {
        let mut bench = Bench::settled("True", changes);
        assert_eq!(bench.at(60.).calling(), Some(Purpose::CheckContact));
        bench.at(75.).reply(Err(unreachable()));
        assert!(!bench.at(90.).holds() && !bench.at(130.).holds() && !bench.at(389.).holds());
        assert!(bench.at(390.).holds());
    }
}

#[test]
fn a_server_that_asks_for_time_gets_it() {
    let busy = Error::Refused { code: 429, message: "busy".into(), retry_after: Some(Duration::from_secs(3)) };
    let mut bench = Bench::settled("True", json!({}));
    assert_eq!(bench.set("False").reply(Err(busy)).at(2.9).calling(), None);
    assert_eq!(bench.at(5.).calling(), Some(Purpose::ReadNode));
}
