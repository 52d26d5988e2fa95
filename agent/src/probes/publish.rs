//! The patch of `nodes/status` that the probes' results call for. No I/O and no clock.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use readiness_common::{
    api::{Node, Time, condition_removal},
    marks::{self, Annotation, ProbeRecord},
    room,
};
use serde_json::{Value, json};

use crate::outcome::Outcome;

/// A probe that publishes on this node.
pub struct Source<'a> {
    pub uid: &'a str,
    pub name: &'a str,
    pub kind: &'a str,
    pub outcome: Option<Outcome>,
}

#[derive(Debug, PartialEq)]
pub enum Publication {
    /// A strategic merge patch, which leaves other writers' conditions alone.
    Patch(Value),
    /// Nothing to write before this time.
    Until(Option<Timestamp>),
}

/// `frozen` are the UIDs of probes that are not run here but may exist: what they published stays.
pub fn publication(
    node: &Node,
    sources: &[Source<'_>],
    frozen: &[&str],
    awaited: &[String],
    now: Timestamp,
    heartbeat: Duration,
) -> Publication {
    let (mut annotations, mut conditions) = (BTreeMap::new(), BTreeMap::new());
    let leaving = |uid: &&str| !frozen.contains(uid) && sources.iter().all(|source| source.uid != *uid);
    for uid in Annotation::Probe.all(node).map(|(uid, _)| uid).filter(leaving) {
        let kind =
            Annotation::Probe.read::<ProbeRecord>(node, uid).map(|record| record.condition_type).unwrap_or_default();
        match sources.iter().find(|source| source.kind == kind) {
            // The record stays until its successor has written one, so the condition is never without an owner.
            Some(successor) if successor.outcome.is_none() => continue,
            Some(_) => {}
            None => conditions.extend(condition_removal(node, &kind).map(|removal| (kind, removal))),
        }
        annotations.insert(Annotation::Probe.key(uid), None);
    }

    let (now, mut due) = (Time::from(now).0, Vec::new());
    for (source, outcome) in sources.iter().filter_map(|source| Some((source, source.outcome.as_ref()?))) {
        let record = ProbeRecord {
            probe: source.name.into(),
            condition_type: source.kind.into(),
            boot_id: node.boot_id.clone(),
        };
        if Annotation::Probe.read(node, source.uid).as_ref() != Some(&record) {
            annotations.insert(Annotation::Probe.key(source.uid), Some(marks::encode(&record)));
        }
        let found = node.condition(source.kind);
        let beat = found.and_then(|found| found.last_heartbeat_time);
        let is_awaited = awaited.iter().any(|kind| kind == source.kind);
        let current = !is_awaited && found.is_some_and(|found| outcome.says_the_same(&found.into()));
        let credible = beat.filter(|beat| current && beat.duration_since(now) < SignedDuration::from_secs(60));
        due.push(credible.and_then(|beat| beat.checked_add(heartbeat).ok()).unwrap_or(now));
        let since = found.filter(|found| found.status == outcome.status).and_then(|found| found.last_transition_time);
        let condition = json!({
            "type": source.kind,
            "status": outcome.status,
            "reason": outcome.reason,
            "message": outcome.message,
            "lastTransitionTime": since.unwrap_or(now),
            // An awaited heartbeat has to move, even within the same second.
            "lastHeartbeatTime": if is_awaited && beat == Some(now) { now + SignedDuration::from_secs(1) } else { now },
        });
        conditions.insert(source.kind.into(), condition);
    }

    room::fit(node, &mut annotations);
    let due = due.into_iter().min();
    if annotations.is_empty() && due.is_none_or(|due| due > now) {
        return Publication::Until(due);
    }
    Publication::Patch(json!({
        "metadata": {"resourceVersion": node.meta.resource_version, "annotations": annotations},
        "status": {"conditions": conditions.into_values().collect::<Vec<_>>()},
    }))
}

#[cfg(test)]
mod tests {
    use readiness_common::{
        api::Status,
        fixtures::{at, node, set_condition},
    };

    use super::*;

    fn published(kinds: [(&str, i64); 2]) -> Node {
        let mut node = node("n", 0);
        for (kind, beat) in kinds {
            set_condition(&mut node, kind, Status::True, 0, beat);
            let record = json!({"probe": "p", "conditionType": kind, "bootID": "boot-1"});
            node.meta.annotations.insert(Annotation::Probe.key(kind), record.to_string());
        }
        node.conditions.iter_mut().for_each(|condition| condition.reason = Outcome::passed("").reason);
        node
    }

    fn run(node: &Node, kinds: &[&str], now: i64) -> Publication {
        let source =
            |kind| Source { uid: kind, name: "p", kind, outcome: Some(Outcome::passed(format!("run at {now}"))) };
        publication(
            node,
            &kinds.iter().copied().map(source).collect::<Vec<_>>(),
            &[],
            &[],
            at(now),
            Duration::from_secs(300),
        )
    }

    #[test]
    fn steady_probes_share_one_write_per_heartbeat() {
        let node = published([("x/A", 0), ("x/B", 100)]);
        assert_eq!(run(&node, &["x/A", "x/B"], 299), Publication::Until(Some(at(300))));
        let Publication::Patch(patch) = run(&node, &["x/A", "x/B"], 300) else { panic!("no heartbeat") };
        for condition in [0, 1].map(|index| &patch["status"]["conditions"][index]) {
            assert_eq!(
                (&condition["lastHeartbeatTime"], &condition["lastTransitionTime"]),
                (&json!(at(300)), &json!(at(0)))
            );
        }
    }

    #[test]
    fn a_reboot_is_written_at_once() {
        let node = Node { boot_id: "boot-2".into(), ..published([("x/A", 0), ("x/B", 0)]) };
        assert!(matches!(run(&node, &["x/A", "x/B"], 1), Publication::Patch(_)));
    }

    #[test]
    fn a_condition_goes_with_its_probe_but_a_forged_record_cannot_take_the_kubelets() {
        let Publication::Patch(patch) = run(&published([("x/A", 0), ("Ready", 0)]), &[], 1) else {
            panic!("no clean-up")
        };
        assert_eq!(patch["status"]["conditions"], json!([{"type": "x/A", "$patch": "delete"}]));
        assert_eq!(
            patch["metadata"]["annotations"],
            json!({Annotation::Probe.key("x/A"): null, Annotation::Probe.key("Ready"): null})
        );
    }
}
