//! When the leader patches a Node in its agent's stead.

use super::*;

fn with_a_failing_node(backstop: &str) -> Bench {
    Bench::start(backstop, json!({}), &[("n", "False")])
}

#[test]
fn a_plan_that_stays_undone_is_applied_once_after_a_check_of_the_rules() {
    let mut bench = with_a_failing_node("15s");
    bench.run(100.).served.retain(|(_, ticket)| !matches!(ticket, Ticket::Status(_)));
    assert_eq!(bench.served, [(15., Ticket::CheckRules), (15., Ticket::PatchNode("n".into()))]);
    assert_eq!(bench.held(), ["n"]);
}

#[test]
fn an_agent_that_is_at_work_gets_its_time_anew_but_a_heartbeat_gives_none() {
    let note = json!({"metadata": {"annotations": {"readiness.k8s.io/probe-p": "{}"}}});
    for (changes, due) in [(note, 25.), (json!({}), 15.)] {
        let mut bench = with_a_failing_node("15s");
        assert!(bench.run(10.).change_node("n", changes).run(due - 0.1).held().is_empty());
        assert_eq!(bench.run(due).held(), ["n"]);
    }
}

#[test]
fn a_suspension_that_the_watch_has_missed_stops_the_patch() {
    let mut bench = with_a_failing_node("15s");
    bench.run(10.).stored.rule["metadata"]["annotations"] = json!({"readiness.k8s.io/suspend": "true"});
    assert!(bench.run(100.).held().is_empty());
}

#[test]
fn a_leader_that_cannot_watch_patches_nothing() {
    let mut bench = with_a_failing_node("15s");
    assert!(bench.run(14.).give(Input::Node(Event::Failed(refused(500)))).run(20.).held().is_empty());
    assert_eq!(bench.give(Input::Node(Event::Alive)).run(20.).held(), ["n"]);
}

#[test]
fn with_the_backstop_off_the_node_is_listed_as_failed_until_nothing_is_left_to_do() {
    let mut bench = with_a_failing_node("never");
    assert_eq!(bench.run(20.).stored.rule["status"]["failedNodes"][0]["reason"], "AgentUnresponsive");
    assert!(bench.held().is_empty());
    assert_eq!(bench.set("n", "True").run(25.).stored.rule["status"]["nodes"]["failed"], 0);
}

#[test]
fn a_refused_patch_is_reported_and_tried_again() {
    let mut bench = with_a_failing_node("1s");
    bench.withholds = is_node_patch;
    bench.run(1.).reply(Err(refused(403)));
    assert_eq!(bench.run(5.).stored.rule["status"]["failedNodes"][0]["reason"], "PatchRefused");
    bench.withholds = |_| false;
    assert_eq!(bench.run(10.).held(), ["n"]);
    assert_eq!(bench.stored.rule["status"]["nodes"]["failed"], 0);
}
