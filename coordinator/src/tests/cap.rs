//! Who gets the places under `maxHeld`.

use readiness_common::fixtures::uid;

use super::*;

/// With a cap of one, a leader that has sent a patch of `n2` and had no answer.
fn with_a_patch_on_its_way() -> Bench {
    let mut bench = Bench::start("never", json!({"maxHeld": 1}), &[("n1", "True"), ("n2", "False")]);
    bench.withholds = is_node_patch;
    assert_eq!(bench.run(1.).calls[0].0, Ticket::PatchNode("n2".into()));
    bench.withholds = |_| false;
    bench.calls.clear();
    bench
}

#[test]
fn a_place_is_given_at_once_and_again_when_it_is_free() {
    let mut bench = Bench::start("15s", json!({"maxHeld": 2}), &[("n1", "False"), ("n2", "False"), ("n3", "False")]);
    assert_eq!(bench.run(0.).held(), ["n1", "n2"]);
    assert_eq!(bench.run(10.).set("n1", "True").run(24.9).held(), ["n1", "n2"], "its taint is still there");
    assert_eq!(bench.run(25.).held(), ["n2", "n3"]);
}

#[test]
fn the_next_leader_counts_a_patch_that_may_still_land() {
    let mut stored = with_a_patch_on_its_way().stored;
    stored.nodes.insert("n1".into(), wire::changed(&wire::node("n1", "False"), &json!({})));
    assert_eq!(Bench::listing("b", "never", stored, 1.).run(30.).held(), ["n2"]);
}

#[test]
fn a_place_is_free_once_the_node_has_moved_on_from_the_version_that_the_patch_names() {
    let mut bench = with_a_patch_on_its_way();
    bench.give(Input::Reply(Ticket::PatchNode("n2".into()), Err(refused(504))));
    assert!(bench.set("n1", "False").run(1.).held().is_empty());
    assert_eq!(bench.set("n2", "True").run(1.).held(), ["n1"]);
    assert_eq!(bench.run(5.).stored.lease["metadata"]["annotations"], json!({}));
}

#[test]
fn a_node_that_cannot_be_patched_does_not_keep_its_place() {
    let mut bench = with_a_patch_on_its_way();
    bench.set("n1", "False").give(Input::Reply(Ticket::PatchNode("n2".into()), Err(refused(403))));
    assert_eq!(bench.run(1.).held(), ["n1"]);
}

#[test]
fn a_node_that_only_waits_for_a_place_has_not_failed() {
    let mut bench = Bench::start("never", json!({"maxHeld": 0}), &[("n", "True")]);
    assert_eq!(bench.run(20.).stored.rule["status"]["nodes"]["failed"], 1, "it lacks its note");
    let note = json!({format!("readiness.k8s.io/passed-{}", uid("r")): r#"{"rule":"r"}"#});
    bench.change_node("n", json!({"metadata": {"annotations": note}, "status": wire::node("n", "False")["status"]}));
    assert_eq!(bench.run(25.).stored.rule["status"]["nodes"]["failed"], 0);
}

#[test]
fn a_probe_gets_time_to_renew_its_heartbeat_for_a_new_max_age() {
    let mut bench = Bench::start("15s", json!({"maxHeld": 1}), &[("n", "True")]);
    bench.give(Input::Probe(Event::Changed(wire::read(&wire::probe("p")))));
    let record = json!({format!("readiness.k8s.io/probe-{}", uid("p")): r#"{"probe":"p","conditionType":"x/A"}"#});
    bench.change_node("n", json!({"metadata": {"annotations": record}})).run(100.);
    bench.change_rule(json!({"metadata": {"generation": 2}, "spec": {"maxAge": "1m"}}));
    assert!(bench.run(104.9).held().is_empty());
    assert_eq!(bench.run(105.).held(), ["n"]);
}

#[test]
fn if_admission_takes_the_grants_out_of_the_lease_the_next_try_waits_for_its_round() {
    let mut bench = Bench::start("15s", json!({"maxHeld": 1}), &[("n", "True")]);
    bench.run(1.).set("n", "False");
    let stripped = wire::answer(&bench.stored.lease);
    assert_eq!(bench.calls[0].0, Ticket::Lease);
    assert!(bench.reply(stripped).run(2.9).held().is_empty());
    assert_eq!(bench.run(3.).held(), ["n"]);
}
