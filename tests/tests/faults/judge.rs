//! Judges the history of writes, and the end state. It works on plain JSON, and shares no code with `plan`.

use std::collections::{BTreeMap, BTreeSet};

use readiness_tests::{has_taint, items, marks, text};
use serde_json::{Value, json};

/// The taint of the rules that only ever are in dry run.
pub const PREVIEW: &str = "readiness.k8s.io/preview";
/// The taint of one rule with `maxHeld: 1`, which never changes.
pub const CAPPED: &str = "readiness.k8s.io/capped";

/// Nodes and rules are in one etcd, so their versions are in one order.
pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn taint(rule: &Value) -> &str {
    text(&rule["spec"]["taint"]["key"])
}

fn has(node: &Value, mark: &str, rule: &Value) -> bool {
    !marks(node, &format!("{mark}-{}", uid(rule))).is_empty()
}

fn selects(rule: &Value, node: &Value) -> bool {
    rule["spec"]["nodeSelector"]["matchLabels"]
        .as_object()
        .unwrap()
        .iter()
        .all(|(key, value)| node["metadata"]["labels"][key] == *value)
}

fn fails(rule: &Value, node: &Value) -> bool {
    readiness_tests::condition_of(node, text(&rule["spec"]["conditions"][0]["type"]))["status"] != "True"
}

fn note(node: &Value, mark: &str, rule: &Value) -> Value {
    let key = format!("readiness.k8s.io/{mark}-{}", uid(rule));
    serde_json::from_str(text(&node["metadata"]["annotations"][key])).unwrap_or_default()
}

/// Whether the node has rebooted, and the condition has had no heartbeat since.
pub fn awaits_a_heartbeat(node: &Value) -> bool {
    let is_awaiting = |key: &String| text(&node["metadata"]["annotations"][key]).contains("awaiting");
    marks(node, "boot-").iter().any(is_awaiting)
}

fn enforces(rule: &Value) -> bool {
    rule["spec"]["dryRun"] != true && rule["metadata"]["deletionTimestamp"].is_null() && rule["deleted"] != true
}

fn is_suspended(rule: &Value) -> bool {
    rule["metadata"]["annotations"]["readiness.k8s.io/suspend"] == "true"
}

fn displaces(newer: &Value, older: &Value, node: &Value) -> bool {
    enforces(newer) && selects(newer, node) && items(&newer["spec"]["replaces"]).contains(&older["metadata"]["name"])
}

fn foreign(node: &Value) -> Value {
    let taints = items(&node["spec"]["taints"])
        .iter()
        .filter(|taint| !text(&taint["key"]).starts_with("readiness.k8s.io/") || taint["key"] == PREVIEW);
    let annotations = node["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !key.starts_with("readiness.k8s.io/"));
    json!([taints.collect::<Vec<_>>(), annotations.collect::<Vec<_>>()])
}

/// `by_test` are the versions of Nodes that the test wrote. All others are ours. Returns how many of those it judged.
pub fn history(nodes: &[Value], rules: &[Value], by_test: &BTreeSet<u64>) -> Result<usize, String> {
    let (mut latest, mut completed, mut judged) = (BTreeMap::<&str, &Value>::new(), BTreeSet::new(), 0);
    for after in nodes.iter().filter(|node| node["deleted"] != true) {
        let Some(before) = latest.insert(uid(after), after).filter(|_| !by_test.contains(&version(after))) else {
            continue;
        };
        let known: Vec<_> = rules.iter().filter(|rule| version(rule) < version(after)).collect();
        let blame = |what: String| Err(format!("{what}\nbefore: {before}\nafter: {after}"));
        judged += 1;
        if foreign(before) != foreign(after) {
            return blame("a foreign taint or annotation was lost or brought back".into());
        }
        if let Some(rule) = wrongly_released(before, after, &known) {
            return blame(format!("a failing node was released from {rule}"));
        }
        for rule in &known {
            if taint(rule) == PREVIEW && marks(after, "").iter().any(|key| key.ends_with(uid(rule))) {
                return blame("a preview wrote a Node".into());
            }
            // Under `rearmOnReboot`, a completion lasts for the boot that the rule has on record.
            let completion = (uid(after), uid(rule), note(after, "boot", rule)["bootID"].to_string());
            if has(after, "bootstrap-completed", rule) {
                completed.insert(completion.clone());
            }
            if has(after, "held", rule) && completed.contains(&completion) {
                return blame(format!("a completed node was held again by {rule}"));
            }
        }
    }
    keeps_the_cap(nodes, rules).map(|()| judged)
}

fn keeps_the_cap(nodes: &[Value], rules: &[Value]) -> Result<(), String> {
    let capped = rules.iter().find(|rule| taint(rule) == CAPPED).expect("the capped rule");
    let mut out_of_service = BTreeSet::new();
    for node in nodes {
        out_of_service.remove(uid(node));
        if node["deleted"] != true && note(node, "held", capped)["inService"] == true {
            out_of_service.insert(uid(node));
        }
        if out_of_service.len() > 1 {
            return Err(format!("the cap was exceeded by {node}"));
        }
    }
    Ok(())
}

/// Caches may be stale, so a rule that has ever let go of a node may be acted on as if it still had.
fn wrongly_released<'a>(before: &Value, after: &Value, known: &[&'a Value]) -> Option<&'a Value> {
    let versions = |rule: &'a Value| known.iter().copied().filter(move |other| uid(other) == uid(rule));
    let wants = |rule: &Value| selects(rule, before) && fails(rule, before) && !has(after, "bootstrap-completed", rule);
    let mut holders = known
        .iter()
        .copied()
        .filter(|rule| has(before, "held", rule) && has_taint(before, taint(rule)) && !has_taint(after, taint(rule)));
    holders.find_map(|holder| {
        let stepped_back = versions(holder).filter(|rule| !enforces(rule) || is_suspended(rule));
        let displaced = known.iter().copied().filter(|newer| displaces(newer, holder, before));
        let Some(let_go) = stepped_back.chain(displaced).map(version).min() else {
            return wants(holder).then_some(holder);
        };
        // Whoever knew of that also knew of every rule that was there by then, and one of those may be due the hold.
        let in_charge = wants(holder) && !versions(holder).any(is_suspended);
        known
            .iter()
            .copied()
            .filter(|heir| {
                in_charge && version(heir) <= let_go && uid(heir) != uid(holder) && taint(heir) == taint(holder)
            })
            .find(|heir| {
                let set_aside = known.iter().any(|newer| uid(newer) != uid(holder) && displaces(newer, heir, before));
                wants(heir) && !set_aside && versions(heir).all(|rule| enforces(rule) && !is_suspended(rule))
            })
    })
}

/// Whether the Nodes are as the rules want them, and each status equals a recount.
pub fn converged(nodes: &[Value], rules: &[Value]) -> Result<(), String> {
    for rule in rules {
        if !rule["metadata"]["deletionTimestamp"].is_null() {
            return Err(format!("a finalizer is stuck: {rule}"));
        }
        let decides = |node: &&Value| {
            selects(rule, node) && !(enforces(rule) && rules.iter().any(|newer| displaces(newer, rule, node)))
        };
        let is_full =
            rule["spec"]["maxHeld"] == 1 && nodes.iter().filter(decides).any(|node| has_taint(node, taint(rule)));
        for node in nodes {
            let is_excused = has(node, "bootstrap-completed", rule) || is_full && !has(node, "held", rule);
            let wanted = decides(&node) && fails(rule, node) && !is_suspended(rule) && !is_excused;
            let frozen = !enforces(rule) && selects(rule, node) && !is_suspended(rule) && has(node, "held", rule);
            if has(node, "held", rule) != (enforces(rule) && wanted || frozen)
                || has(node, "held", rule) && !has_taint(node, taint(rule))
            {
                return Err(format!("a node is not as its rule wants it\nrule: {rule}\nnode: {node}"));
            }
        }
        let (matched, held) = (
            nodes.iter().filter(decides).count(),
            nodes.iter().filter(decides).filter(|node| has_taint(node, taint(rule))).count(),
        );
        let recount =
            json!({"matched": matched, "held": held, "released": matched - held, "failed": 0, "uncovered": 0});
        if rule["status"]["nodes"] != recount || rule["status"]["observedGeneration"] != rule["metadata"]["generation"]
        {
            return Err(format!("a status differs from the recount {recount}: {rule}"));
        }
    }
    let stranded = nodes.iter().find(|node| {
        let mut keys = items(&node["spec"]["taints"])
            .iter()
            .map(|taint| text(&taint["key"]))
            .filter(|key| key.starts_with("readiness.k8s.io/"));
        keys.any(|key| key != PREVIEW && !rules.iter().any(|rule| taint(rule) == key && has(node, "held", rule)))
            || marks(node, "")
                .iter()
                .any(|key| !key.contains("/probe-") && !rules.iter().any(|rule| key.ends_with(uid(rule))))
    });
    stranded.map_or(Ok(()), |node| Err(format!("something is stranded on {node}")))
}
