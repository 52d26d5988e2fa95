//! How the runs of a check become a condition, and what the enforcer makes of one that is behind.

use readiness_common::fixtures::refused;

use super::*;

fn probed(status: &str, rules: &[Value]) -> Bench {
    let mut bench = Bench::listing(wire::node("n", status), rules, &[wire::probe("p")]);
    bench.serve();
    bench
}

fn published(bench: &mut Bench) -> Value {
    bench.serve();
    bench.node["status"]["conditions"][0]["status"].clone()
}

#[test]
fn a_steady_check_is_run_each_period_and_published_each_heartbeat() {
    let mut bench = probed("False", &[]);
    assert_eq!(bench.run_check(true).serve(), [Purpose::Publish]);
    assert!(matches!(bench.checks.last(), Some(CheckOrder::RunAt(_, time)) if *time == now(10.).instant));
    let writes: usize = (1..=50).map(|run| bench.at(f64::from(run) * 10.).run_check(true).serve().len()).sum();
    assert_eq!(writes, 1);
}

#[test]
fn a_node_in_service_is_held_at_the_third_failed_run() {
    let mut bench = probed("True", &[wire::rule("r", json!({}))]);
    bench.run_check(true).serve();
    assert_eq!([10., 20., 30.].map(|time| bench.at(time).run_check(false).holds()), [false, false, true]);
    assert_eq!(published(&mut bench), "False");
}

#[test]
fn a_deleted_probe_stops_its_check_and_a_late_result_is_dropped() {
    let mut bench = probed("False", &[]);
    let probe = bench.probes.remove(0);
    bench.give(Input::Probes(Event::Deleted(wire::read(&probe))));
    assert!(matches!(bench.checks.last(), Some(CheckOrder::Stop(_))));
    assert_eq!(published(bench.at(1.).run_check(true)), "False");
}

#[test]
fn after_a_pause_a_run_comes_before_a_release() {
    let mut bench = probed("False", &[wire::rule("r", json!({"releaseAfter": "25s"}))]);
    assert!(bench.run_check(false).holds() && bench.at(1.).run_check(true).holds());
    assert!(bench.at(100.).holds());
    assert!(!bench.run_check(true).holds());
}

#[test]
fn a_failed_run_in_an_outage_starts_release_after_anew_although_another_rule_keeps_it_from_the_condition() {
    let lenient = json!({"holdAfter": "1h", "taint": {"key": "readiness.k8s.io/u", "effect": "NoSchedule"}});
    let mut bench = probed("False", &[wire::rule("r", json!({"releaseAfter": "25s"})), wire::rule("s", lenient)]);
    assert!(bench.run_check(false).holds() && bench.at(1.).run_check(true).holds());
    bench.give(Input::Node(Event::Failed(unreachable())));
    bench.at(11.).run_check(false).at(21.).run_check(true).give(Input::Node(Event::Alive));
    for time in [31., 41.] {
        bench.serve();
        assert!(bench.at(time).run_check(true).holds(), "at {time}");
    }
    assert!(!bench.at(46.).holds());
}

#[test]
fn a_pass_that_is_published_while_the_rules_cannot_be_read_starts_hold_after_anew() {
    let mut bench = probed("False", &[wire::rule("r", json!({"holdAfter": "1m"}))]);
    assert!(!bench.run_check(false).holds());
    let rule = bench.rules[0].clone();
    bench
        .give(Input::Rules(Event::Changed(wire::read(&wire::changed(&rule, &json!({"metadata": {"generation": 2}}))))));
    bench.reply(Err(refused(404)));
    for (time, passes) in [(1., true), (2., false), (3., false), (4., false)] {
        bench.at(time).run_check(passes).serve();
    }
    assert_eq!(published(&mut bench), "False");
    assert!(!bench.at(5.).holds() && !bench.at(60.).run_check(false).holds());
    assert!(bench.at(65.).holds());
}

#[test]
fn heartbeats_keep_up_with_the_max_age_of_a_rule_that_is_left_to_the_backstop() {
    let mut bench = probed("True", &[wire::rule("r", json!({"maxAge": "40s", "fromTheFuture": 1}))]);
    bench.run_check(true).serve();
    assert_eq!(bench.deadline(), Some(20.));
}
