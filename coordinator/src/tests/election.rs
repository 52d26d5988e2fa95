//! Who leads, and for how long.

use super::*;

fn leader() -> Bench {
    let mut bench = Bench::start("15s", json!({}), &[]);
    assert!(bench.run(4.).leads());
    bench
}

fn follower(leader: &Bench) -> Bench {
    Bench::listing("b", "15s", leader.stored.clone(), leader.time)
}

#[test]
fn a_leader_that_gets_no_answer_stops_five_seconds_before_another_starts() {
    let mut first = leader();
    let mut second = follower(&first);
    first.withholds = |_| true;
    assert!(first.run(13.9).leads() && !first.run(14.).leads());
    assert!(!second.run(18.9).leads() && second.run(21.).leads());
    assert_eq!(second.stored.lease["spec"]["leaseTransitions"], 1);
}

#[test]
fn an_answer_that_comes_after_a_pause_gives_no_mandate() {
    let mut bench = leader();
    let (ticket, request) = bench.at(6.).calls[0].clone();
    let reply = bench.stored.answer(&ticket, &request);
    assert!(!bench.at(16.).reply(reply).leads());
}

#[test]
fn a_lease_that_looks_old_by_our_clock_is_left_alone_while_it_is_renewed() {
    let mut second = follower(&leader());
    for round in 1..20 {
        second.stored.lease = wire::changed(&second.stored.lease, &json!({}));
        assert!(!second.run(4. + 2. * f64::from(round)).leads());
    }
}

#[test]
fn a_leader_that_is_stopped_hands_over_at_once() {
    let mut first = leader();
    assert!(!first.give(Input::Stop).leads() && !first.coordinator.has_stopped());
    assert!(first.run(4.).coordinator.has_stopped());
    assert!(follower(&first).run(4.).leads());
}

#[test]
fn a_leader_whose_lease_was_taken_stops_at_its_next_read() {
    let mut bench = leader();
    bench.stored.lease = wire::changed(&bench.stored.lease, &json!({"spec": {"holderIdentity": "b"}}));
    assert!(!bench.run(8.).leads());
}

#[test]
fn a_blind_leader_gives_way_after_ten_seconds_and_is_unready_after_thirty() {
    let failures: [fn() -> Input; 2] =
        [|| Input::Node(Event::Failed(refused(403))), || Input::Rule(Event::Failed(refused(500)))];
    for failure in failures {
        let mut bench = leader();
        assert!(bench.give(failure()).run(13.).leads() && !bench.run(14.).leads());
        assert_eq!(bench.run(33.).stored.lease["spec"]["holderIdentity"], "");
        assert!(bench.coordinator.blockers(now(33.)).is_empty());
        assert!(bench.coordinator.blockers(now(34.))[0].contains("cannot watch"));
    }
}

#[test]
fn a_leader_that_is_stopped_after_a_failed_renewal_hands_over_too() {
    let mut bench = leader();
    bench.at(6.).reply(Err(refused(500))).give(Input::Stop);
    assert!(!bench.coordinator.has_stopped() && bench.run(6.).coordinator.has_stopped());
    assert_eq!(bench.stored.lease["spec"]["holderIdentity"], "");
}
