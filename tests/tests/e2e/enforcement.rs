//! Holding and releasing, by agents alone.

use std::collections::BTreeSet;

use readiness_common::client::paths::{NODES, RULES};
use readiness_tests::*;
use serde_json::{Value, json};

fn bootstrap() -> Value {
    json!({"enforcementMode": "bootstrap-only"})
}

#[tokio::test]
async fn an_agent_needs_no_coordinator_and_one_write_per_transition() {
    let cluster = Cluster::start().await;
    let mut agent = cluster.join("n", "").await;
    cluster.add_rule("r", json!({"taint": {"value": "pending"}})).await;
    let held = cluster.held("n").await;
    assert_eq!(held["spec"]["taints"], json!([{"key": TAINT, "value": "pending", "effect": "NoSchedule"}]));
    cluster.set("n", "True").await;
    cluster.released("n").await;
    cluster.set("n", "False").await;
    cluster.held("n").await;
    for (reason, words) in
        [("TaintAdded", "is absent"), ("TaintRemoved", "the conditions pass"), ("TaintAdded", "is False")]
    {
        let event = cluster.event("n", reason, words).await;
        assert!(text(&event["message"]).contains(TAINT) && text(&event["message"]).contains("rule 'r'"), "{event}");
    }
    assert_eq!(cluster.writes_to("nodes"), 3);
    assert!(!cluster.calls().iter().any(|call| call.verb == "get" && call.resource == "nodes"));

    assert!(agent.terminate().await.success());
    assert!(has_taint(&cluster.node("n").await, TAINT));
}

#[tokio::test]
async fn all_rules_share_one_patch_and_a_registered_taint_is_adopted() {
    let cluster = Cluster::start().await;
    cluster.add_rule("first", json!({})).await;
    cluster.add_rule("second", json!({"taint": {"key": "readiness.k8s.io/second", "effect": "NoExecute"}})).await;
    cluster.create(NODES, &node("n", json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}}))).await;
    let mut agent = cluster.agent("n").await;
    let node = cluster.held("n").await;
    assert_eq!((items(&node["spec"]["taints"]).len(), marks(&node, "held-").len()), (2, 2));
    cluster.event("n", "TaintAdopted", "rule 'first'").await;
    agent.restart();
    let _agent = agent.ready().await;
    assert_eq!((cluster.writes_to("nodes"), cluster.events("n", "TaintAdopted").await.len()), (1, 1));
}

#[tokio::test]
async fn markers_are_keyed_by_uid() {
    let cluster = Cluster::start().await;
    let (name, agent) = ("a".repeat(253), cluster.join("n", "False").await);
    let uid = cluster.add_rule(&name, bootstrap()).await;
    cluster.held("n").await;
    cluster.set("n", "True").await;
    let marker = format!("readiness.k8s.io/bootstrap-completed-{uid}");
    assert_eq!(cluster.released("n").await["metadata"]["annotations"][&marker], json!({"rule": name}).to_string());

    cluster.set("n", "False").await;
    agent.says("/status", r#""found": "False""#).await;
    assert_eq!(cluster.writes_to("nodes"), 2, "a completed node is not held again");
    cluster.patch(NODES, "n", json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})).await;
    cluster.set("n", "True").await;
    cluster.released("n").await;

    cluster.set("n", "False").await;
    cluster.delete(RULES, &name).await;
    cluster.add_rule(&name, bootstrap()).await;
    assert_eq!(marks(&cluster.held("n").await, "bootstrap"), [""; 0]);
}

#[tokio::test]
async fn the_name_keyed_marker_is_swapped_once_with_no_taint_between() {
    let cluster = Cluster::start().await;
    let uid = cluster.add_rule("r", bootstrap()).await;
    let key = |owner: &str| format!("readiness.k8s.io/bootstrap-completed-{owner}");
    cluster
        .create(NODES, &node("n", json!({"metadata": {"annotations": {key("r"): "true", key("stranger"): "true"}}})))
        .await;
    let history = History::of_nodes(&cluster.client).await;
    let _agent = cluster.agent("n").await;
    let versions = history.node("n").await;
    assert_eq!(versions.len(), 2);
    assert_eq!(marks(&versions[1], ""), [key(&uid), key("stranger")]);
    assert!(!has_taint(&versions[1], TAINT));
}

#[tokio::test]
async fn a_client_that_changes_taints_all_the_while_loses_nothing() {
    let cluster = Cluster::start().await;
    let _agent = cluster.join("n", "False").await;
    cluster.add_rule("r", json!({})).await;
    let history = History::of_nodes(&cluster.client).await;
    let (done, mut own_versions) = (std::cell::Cell::new(false), BTreeSet::new());
    let landed = std::cell::Cell::new(0);
    let churn = async {
        for round in (0..).take_while(|_| !done.get()) {
            let node = cluster.node("n").await;
            let mut taints: Vec<_> =
                items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] == TAINT).cloned().collect();
            taints.push(
                json!({"key": format!("other/t{round}"), "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}),
            );
            let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {"other/round": round.to_string()}});
            if let Ok(written) =
                cluster.try_patch(NODES, "n", json!({"metadata": metadata, "spec": {"taints": taints}})).await
            {
                own_versions.insert(text(&written["metadata"]["resourceVersion"]).to_owned());
                landed.set(landed.get() + 1);
            }
        }
    };
    let flip = async {
        for _ in 0..10 {
            cluster.held("n").await;
            // The client can lose every race while the node flips, so each round waits for one of its writes.
            let before = landed.get();
            eventually("the client's write", async || (landed.get() > before).then_some(()).ok_or(())).await;
            cluster.set("n", "True").await;
            cluster.released("n").await;
            cluster.set("n", "False").await;
        }
        done.set(true);
    };
    tokio::join!(churn, flip);
    let foreign = |node: &Value| {
        let taints: Vec<_> =
            items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != TAINT).cloned().collect();
        (taints, node["metadata"]["annotations"]["other/round"].clone())
    };
    assert!(own_versions.len() >= 10);
    for pair in history
        .node("n")
        .await
        .windows(2)
        .filter(|pair| !own_versions.contains(text(&pair[1]["metadata"]["resourceVersion"])))
    {
        assert_eq!(foreign(&pair[0]), foreign(&pair[1]));
    }
}

#[tokio::test]
async fn nothing_is_stranded_whether_the_agent_is_up_or_down() {
    let cluster = Cluster::start().await;
    let mut agent = cluster.join("n", "False").await;
    for (way, down) in ["relabel", "delete", "force"].into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let mut finalized = rule("r", json!({}));
        finalized["metadata"]["finalizers"] = json!([readiness_common::api::FINALIZER]);
        cluster.create(RULES, &finalized).await;
        cluster.label("n", json!({"pool": "a"})).await;
        cluster.held("n").await;
        let force = async || drop(cluster.try_patch(RULES, "r", json!({"metadata": {"finalizers": null}})).await);
        if down {
            agent.kill();
        }
        match way {
            "relabel" => cluster.label("n", json!({"pool": "b"})).await,
            _ => cluster.delete(RULES, "r").await,
        }
        if way == "force" {
            force().await;
        }
        if down {
            agent.restart();
        }
        assert_eq!(marks(&cluster.released("n").await, ""), [""; 0], "{way} {down}");
        force().await;
        cluster.delete(RULES, "r").await;
    }
}

#[tokio::test]
async fn two_rules_that_clash_do_not_flap_and_both_say_so() {
    let cluster = Cluster::start().await;
    let (_coordinator, _agent) = (cluster.coordinator(&[]).await, cluster.join("n", "False").await);
    cluster.add_rule("wants-true", json!({})).await;
    cluster.held("n").await;
    let history = History::of_nodes(&cluster.client).await;
    let uid =
        cluster.add_rule("wants-false", json!({"conditions": [{"type": CONDITION, "requiredStatus": "False"}]})).await;
    for (rule, other) in [("wants-true", "wants-false"), ("wants-false", "wants-true")] {
        assert!(text(&cluster.reports(RULES, rule, "Conflict", "True").await["message"]).contains(other));
    }
    cluster.set("n", "True").await;
    cluster
        .until(NODES, "n", "held by the other", |node| marks(node, "held-") == [format!("readiness.k8s.io/held-{uid}")])
        .await;
    assert!(history.node("n").await.iter().all(|node| has_taint(node, TAINT)));
    assert_eq!(cluster.writes_to("nodes"), 2);
}

#[tokio::test]
async fn garbled_and_forged_annotations_harm_nothing() {
    let cluster = Cluster::start().await;
    let uid = cluster.add_rule("r", json!({})).await;
    let forged =
        json!({"rule": "x", "taint": {"key": "dedicated", "effect": "NoSchedule"}, "since": "2020-01-01T00:00:00Z"});
    let annotations = json!({
        format!("readiness.k8s.io/held-{uid}"): "{\u{1b}[2J",
        "readiness.k8s.io/held-00000000-0000-0000-0000-000000000000": forged.to_string(),
    });
    let taints = json!([{"key": "dedicated", "effect": "NoSchedule"}]);
    cluster
        .create(NODES, &node("n", json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints}})))
        .await;
    let agent = cluster.agent("n").await;
    let node = cluster.held("n").await;
    assert!(has_taint(&node, "dedicated"));
    assert_eq!(marks(&node, "held-").len(), 1);
    assert_eq!(cluster.event("n", "InvalidAnnotation", "not a hold record").await["type"], "Warning");
    assert!(!agent.log().contains('\u{1b}'));
}
