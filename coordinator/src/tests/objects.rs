//! What the leader writes to a rule: its finalizer and its status.

use readiness_common::api::FINALIZER;

use super::*;

fn status_writes(bench: &Bench) -> Vec<f64> {
    bench.served.iter().filter(|(_, ticket)| matches!(ticket, Ticket::Status(_))).map(|(time, _)| *time).collect()
}

#[test]
fn the_finalizer_is_added_beside_others_and_stays_until_the_nodes_are_clean() {
    let mut stored = Stored::new(json!({}), &[("n", "False")]);
    stored.rule["metadata"]["finalizers"] = json!(["other"]);
    let mut bench = Bench::listing("a", "15s", stored, 0.);
    assert_eq!(bench.run(20.).held(), ["n"]);
    bench.withholds = is_node_patch;
    bench.change_rule(json!({"metadata": {"generation": 2, "deletionTimestamp": now(20.).time}}));
    assert_eq!(bench.run(30.).stored.rule["metadata"]["finalizers"], json!(["other", FINALIZER]));
    bench.withholds = |_| false;
    assert_eq!(bench.run(31.).stored.rule["metadata"]["finalizers"], json!(["other"]));
    assert!(bench.held().is_empty());
}

#[test]
fn a_status_is_written_once_and_then_not_while_nothing_changes() {
    let mut bench = Bench::start("15s", json!({}), &[("n", "True")]);
    assert_eq!(status_writes(bench.run(600.)), [0.2]);
    assert_eq!(bench.stored.rule["status"]["nodes"]["released"], 1);
    let mut next = Bench::listing("b", "15s", bench.stored.clone(), 600.);
    assert!(next.run(700.).leads() && next.served.is_empty());
}

#[test]
fn a_storm_of_changes_makes_one_status_write_a_second() {
    let mut bench = Bench::start("15s", json!({}), &[("n", "True")]);
    for step in 0..100 {
        bench.run(f64::from(step) / 10.).set("n", if step / 7 % 2 == 0 { "True" } else { "False" });
    }
    let writes = status_writes(&bench);
    assert!(writes.len() > 3 && writes.windows(2).all(|pair| pair[1] - pair[0] > 0.999), "{writes:?}");
}

#[test]
fn no_status_is_written_under_an_outdated_crd() {
    let mut bench = Bench::start("15s", json!({}), &[("n", "True")]);
    assert!(status_writes(bench.give(Input::CrdsAreCurrent(false)).run(10.)).is_empty());
    assert_eq!(status_writes(bench.give(Input::CrdsAreCurrent(true)).run(12.)).len(), 1);
}
