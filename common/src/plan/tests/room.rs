//! Notes that are small, and Nodes with no room for them.

use super::*;

fn long_conditions(rule: usize) -> Vec<String> {
    (0..32).map(|number| format!("{}.example.com/{}-{rule}-{number}", "d".repeat(230), "n".repeat(50))).collect()
}

/// The most that a rule may ask for, 24 times over.
fn demanding() -> Story {
    let mut story = Story { rules: Vec::new(), ..Story::old(json!({})) };
    for number in 0..24 {
        let kinds = long_conditions(number);
        kinds.iter().for_each(|kind| set_condition(&mut story.node, kind, True, 0, 0));
        let wanted: Vec<_> = kinds.iter().map(|kind| json!({"type": kind, "requiredStatus": "True"})).collect();
        let taint = json!({"key": format!("readiness.k8s.io/t{number}"), "effect": "NoSchedule"});
        story
            .rules
            .push(rule(&format!("r{number}"), json!({"conditions": wanted, "taint": taint, "rearmOnReboot": true})));
    }
    story
}

impl Story {
    fn bytes(&self) -> usize {
        crate::api::annotations::bytes(&self.node.meta.annotations)
    }
}

#[test]
fn the_notes_of_a_reboot_are_small_and_go_once_every_heartbeat_has_moved() {
    let mut story = demanding();
    story.run(1);
    let before = story.bytes();
    story.reboot().run(2);
    assert!(story.keys().len() == 24 && story.bytes() < 20_000, "{}", story.bytes());
    story.beat(3).node.conditions[0].last_heartbeat_time = Some(at(0));
    story.run(3);
    assert_eq!(story.keys(), ["t0"]);
    assert!(!story.beat(4).held(4) && story.bytes() == before + 24);
}

/// The first release knows `bootID` and `awaiting`. It holds a node if the one is not the Node's, or by the other.
#[test]
fn the_first_release_sees_a_reboot_in_either_form_of_note() {
    let note = |story: &Story, name| Annotation::Boot.read::<Value>(&story.node, &uid(name)).unwrap();
    let mut story = demanding();
    story.run(1);
    story.reboot().run(2);
    assert_eq!(note(&story, "r0")["bootID"], "boot-1");
    let mut story = Story::old(json!({"rearmOnReboot": true}));
    story.set(True, 0).run(1);
    story.reboot().run(2);
    assert_eq!(note(&story, "r"), json!({"rule": "r", "bootID": "boot-1+", "awaiting": {"x/A": at(0)}}));
}

#[test]
fn a_long_note_from_the_first_release_is_read_and_then_dropped() {
    let mut story = demanding();
    story.rules.truncate(1);
    let awaiting: serde_json::Map<_, _> = long_conditions(0).into_iter().map(|kind| (kind, json!(at(0)))).collect();
    let note = json!({"rule": "r0", "bootID": "boot-1", "awaiting": awaiting}).to_string();
    assert!(story.annotate(&Annotation::Boot.key(&uid("r0")), &note).held(1));
    assert!(!story.beat(2).held(2) && story.bytes() < 100);
}

fn leave_room(story: &mut Story, spare: usize) {
    story.node.meta.foreign_annotation_bytes = (256 << 10) - story.bytes() - spare;
}

#[test]
fn a_node_with_no_room_for_a_record_is_held_and_freed_all_the_same() {
    let ways: [fn(&mut Story); 4] = [
        |story| _ = story.set(True, 2),
        |story| story.node.meta.labels.clear(),
        |story| story.rules[0] = deleted(&story.rules[0]),
        |story| story.rules.clear(),
    ];
    for (free, spare) in ways.into_iter().flat_map(|way| [(way, 0), (way, 100)]) {
        let mut story = Story::old(bootstrap(json!({}))).watched();
        leave_room(&mut story, spare);
        assert!(story.run(1).notices[0].contains("256 KiB") && story.keys() == ["t"]);
        let again = story.run(2);
        assert!(again.edit.is_empty() && again.work.is_empty() && again.steps.is_empty());
        free(&mut story);
        let held = story.node.clone();
        story.run(3);
        story.node = held;
        assert!(!story.held(4), "the patch is sent again if it did not land");
        assert!(story.bytes() <= spare && story.run(5).edit.is_empty());
    }
}

#[test]
fn a_record_is_written_once_there_is_room() {
    let mut story = Story::old(json!({})).watched();
    leave_room(&mut story, 0);
    story.run(1);
    leave_room(&mut story, 1000);
    assert!(story.run(50).notices.is_empty());
    assert_eq!(Annotation::Held.read::<Record>(&story.node, &uid("r")).unwrap().since, at(1));
}

#[test]
fn a_reboot_on_a_full_node_holds_it_only_until_its_heartbeats_move() {
    for mode in ["continuous", "bootstrap-only"] {
        let mut story = Story::old(json!({"enforcementMode": mode, "rearmOnReboot": true})).watched();
        story.set(True, 0).run(1);
        leave_room(&mut story, 1);
        story.reboot();
        let rebooted = story.node.clone();
        story.run(2);
        story.node = rebooted;
        assert!(story.held(3), "the patch is sent again if it did not land");
        assert!(story.held(4) && story.held(5) && !story.beat(6).held(6) && !story.restart().held(7), "{mode}");
    }
}

#[test]
fn the_first_release_sees_no_reboot_on_a_node_that_has_been_released_since() {
    let mut story = demanding();
    story.rules.truncate(1);
    Arc::make_mut(&mut story.rules[0]).spec.as_mut().unwrap().condition_policy = Some(crate::api::Policy::AnyOf);
    story.run(1);
    story.reboot().run(2);
    story.node.conditions[0].last_heartbeat_time = Some(at(3));
    assert!(!story.held(3));
    assert_eq!(Annotation::Boot.read::<Value>(&story.node, &uid("r0")).unwrap()["bootID"], "boot-1+");
}
