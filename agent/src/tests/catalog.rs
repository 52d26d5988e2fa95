//! How the agent keeps up with rules of which it watches only the metadata.

use readiness_common::fixtures::refused;

use super::*;

impl Bench {
    /// The rule changes, and the watch says so.
    fn change_rule(&mut self, changes: Value) -> &mut Self {
        self.rules[0] = wire::changed(&self.rules[0], &changes);
        self.give(Input::Rules(Event::Changed(wire::read(&self.rules[0]))))
    }
}

#[test]
fn only_a_new_generation_is_fetched() {
    let mut bench = Bench::settled("False", json!({}));
    assert_eq!(bench.change_rule(json!({"status": {"observedGeneration": 1}})).serve(), []);
    let edit = json!({"metadata": {"generation": 2}, "spec": {"maxHeld": 1}});
    assert_eq!(bench.change_rule(edit).serve(), [Purpose::FetchRule]);
    let deletion = json!({"metadata": {"generation": 3, "deletionTimestamp": now(0.).time}});
    assert_eq!(bench.change_rule(deletion).serve(), [Purpose::Enforce]);
    assert!(!bench.holds());
}

#[test]
fn nothing_is_written_while_a_changed_rule_cannot_be_fetched() {
    let mut bench = Bench::settled("True", json!({}));
    bench.change_rule(json!({"metadata": {"generation": 2}, "spec": {"dryRun": true}})).reply(Err(refused(500)));
    assert_eq!(bench.set("False").calling(), None);
    assert_eq!(bench.at(1.).serve(), [Purpose::FetchRule]);
}

#[test]
fn a_watch_that_stays_behind_a_fetched_rule_is_started_over() {
    let mut bench = Bench::settled("True", json!({}));
    bench.change_rule(json!({"metadata": {"generation": 2}}));
    bench.rules[0]["metadata"]["generation"] = 3.into();
    assert_eq!(bench.serve(), [Purpose::FetchRule]);
    assert_eq!(bench.deadline(), Some(5.));
    assert_eq!(bench.at(5.).relists, [Feed::Rules]);
}

#[test]
fn a_hold_of_a_rule_that_the_watch_has_yet_to_show_stays() {
    let held = Bench::settled("False", json!({}));
    for exists in [true, false] {
        let mut bench = Bench::listing(wire::node("n", "False"), &[], &[]);
        bench.serve();
        bench.rules = if exists { held.rules.clone() } else { Vec::new() };
        assert_eq!(bench.at(100.).change_node(held.node.clone()).holds(), exists);
    }
}

#[test]
fn while_the_watch_fails_each_write_follows_a_list() {
    let mut bench = Bench::settled("True", json!({}));
    bench.at(100.).give(Input::Rules(Event::Failed(refused(403))));
    assert_eq!((bench.set("False").calling(), bench.relists.as_slice()), (None, &[Feed::Rules][..]));
    assert!(bench.holds());
}
