//! What a reboot leaves behind, the gate for a node that returns, and Nodes with no room for our notes.

use readiness_common::client::paths::{self, NODES, PROBES, RULES};
use readiness_tests::*;
use serde_json::{Value, json};

use crate::probes::finds;

async fn reboot(cluster: &Cluster, node: &str, boot: &str) {
    cluster.report(node, json!({"nodeInfo": {"bootID": boot}})).await;
}

/// Annotations that leave a Node `spare` bytes.
fn filler(spare: usize) -> Value {
    json!({"filler": "x".repeat((256 << 10) - "filler".len() - spare)})
}

#[tokio::test]
async fn release_after_starts_anew_at_a_reboot_even_if_the_agent_misses_the_heartbeat() {
    let cluster = Cluster::start().await;
    cluster.add_node("n", "").await;
    cluster.set_at("n", "True", ago(9000)).await;
    cluster.add_rule("r", json!({"releaseAfter": "1h", "rearmOnReboot": true})).await;
    let mut agent = cluster.agent("n").await;
    for (boot, restarts) in [("boot-2", false), ("boot-3", true)] {
        reboot(&cluster, "n", boot).await;
        cluster.until(NODES, "n", boot, |node| node["metadata"]["annotations"].to_string().contains(boot)).await;
        if restarts {
            agent.kill();
        }
        let moved = ago(0);
        cluster.beat("n", ago(i64::from(restarts) * 60)).await;
        if restarts {
            agent.restart();
        }
        agent.says("/", "releaseAfter ends in").await;
        let deadline: jiff::Timestamp = text(&agent.json("/status").await["nextDeadline"]).parse().unwrap();
        assert!(deadline.as_second() >= moved.as_second() + 3600 && has_taint(&cluster.node("n").await, TAINT));
    }
}

#[tokio::test]
async fn a_node_that_returns_with_a_new_boot_id_has_no_schedulable_version() {
    let cluster = Cluster::start().await;
    cluster.add_rule("r", json!({"enforcementMode": "bootstrap-only", "rearmOnReboot": true, "holdAfter": "1h"})).await;
    for name in ["rebooted", "partitioned"] {
        let _agent = cluster.join(name, "True").await;
    }
    // It covers the nodes, but another holds the Lease: only the gate can act.
    let _leader = cluster.coordinator(&["--node-selector=none"]).await;
    let follower = cluster.start_coordinator(&cluster.kubeconfig("rival"), &[]).ready().await;
    cluster.register_webhooks(&follower).await;
    let calls = async || follower.metric(r#"admission_requests_total{webhook="mutate-node""#).await.unwrap();
    let before = calls().await;
    let taints = async |name, taints: Value| cluster.patch(NODES, name, json!({"spec": {"taints": taints}})).await;
    for name in ["rebooted", "partitioned"] {
        taints(name, json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])).await;
    }
    reboot(&cluster, "rebooted", "boot-2").await;
    cluster.label("rebooted", json!({"other": "update"})).await;
    assert!(!has_taint(&taints("partitioned", json!([])).await, TAINT));
    assert_eq!(calls().await, before, "no other update reaches the webhook");
    assert!(has_taint(&taints("rebooted", json!([])).await, TAINT));

    let agent = cluster.agent("rebooted").await;
    agent.says("/", "dates from before the reboot").await;
    assert_eq!(marks(&cluster.held("rebooted").await, "bootstrap"), [""; 0]);
    cluster.beat("rebooted", ago(60)).await;
    cluster.released("rebooted").await;
}

#[tokio::test]
async fn a_pod_status_from_before_the_reboot_does_not_pass() {
    let cluster = Cluster::start().await;
    let mut agent = cluster.join("n", "").await;
    cluster.add_daemon_pod("cni-1", "cni", "n").await;
    cluster.set_pod("cni-1", "True").await;
    cluster.create(PROBES, &probe("p", json!({"daemonSet": {"namespace": "default", "name": "cni"}}))).await;
    cluster.create(PROBES, &probe("cpu", json!({"resource": {"name": "cpu"}}))).await;
    finds(&cluster, "p", "True", "CheckPassed").await;
    finds(&cluster, "cpu", "True", "CheckPassed").await;

    agent.kill();
    let ready = |status| json!([condition("Ready", status, ago(0))]);
    cluster.report("n", json!({"nodeInfo": {"bootID": "boot-2"}, "conditions": ready("False")})).await;
    let history = History::of_nodes(&cluster.client).await;
    for _ in 0..2 {
        agent.restart();
        agent.says("/history", "finds example.com/p Unknown").await;
        finds(&cluster, "p", "Unknown", "Leftover").await;
        finds(&cluster, "cpu", "Unknown", "Leftover").await;
    }
    assert!(history.node("n").await[1..].iter().all(|node| condition_of(node, "example.com/p")["status"] != "True"));
    cluster.report("n", json!({"conditions": ready("True")})).await;
    finds(&cluster, "cpu", "True", "CheckPassed").await;
    cluster.set_pod("cni-1", "False").await;
    cluster.set_pod("cni-1", "True").await;
    finds(&cluster, "p", "True", "CheckPassed").await;

    // The pod is back before the agent is.
    agent.kill();
    past(ago(-1)).await;
    reboot(&cluster, "n", "boot-3").await;
    cluster.set_pod("cni-1", "True").await;
    agent.restart();
    assert!(agent.says("/history", "finds example.com/p").await.contains("finds example.com/p True"));
}

#[tokio::test]
async fn what_an_earlier_node_of_the_same_name_left_does_not_pass() {
    let cluster = Cluster::start().await;
    let _agent = cluster.join("n", "").await;
    let owned_by = |node: &Value| json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": node["metadata"]["uid"]}]});
    let mut csi_node = json!({"metadata": owned_by(&cluster.node("n").await), "spec": {"drivers": [{"name": "disk.example.com", "nodeID": "n"}]}});
    csi_node["metadata"]["name"] = json!("n");
    cluster.create(paths::CSI_NODES, &csi_node).await;
    cluster.add_daemon_pod("cni-1", "cni", "n").await;
    cluster.set_pod("cni-1", "True").await;
    cluster.create(PROBES, &probe("pod", json!({"daemonSet": {"namespace": "default", "name": "cni"}}))).await;
    cluster.create(PROBES, &probe("csi", json!({"csiDriver": {"name": "disk.example.com"}}))).await;
    let both = async |status, reason| {
        for name in ["pod", "csi"] {
            finds(&cluster, name, status, reason).await;
        }
    };
    both("True", "CheckPassed").await;
    past(ago(-1)).await;
    cluster.delete(NODES, "n").await;
    let successor = cluster.add_node("n", "").await;
    both("Unknown", "Leftover").await;
    cluster.patch(paths::CSI_NODES, "n", json!({"metadata": owned_by(&successor)})).await;
    cluster.set_pod("cni-1", "True").await;
    both("True", "CheckPassed").await;
}

#[tokio::test]
async fn a_node_with_no_room_for_our_notes_is_created_held_probed_and_freed() {
    let cluster = Cluster::start().await;
    let coordinator = cluster.coordinator(&[]).await;
    cluster.add_rule("r", json!({"enforcementMode": "bootstrap-only", "rearmOnReboot": true})).await;
    cluster.register_webhooks(&coordinator).await;
    cluster.status("r", json!({"observedGeneration": 1})).await;
    let tainted = async |name, expected| {
        cluster.until(NODES, name, "its taint", |node| has_taint(node, TAINT) == expected).await;
    };
    let mut agents = Vec::new();
    for (name, spare) in [("probed", 100), ("deselected", 0), ("left", 0)] {
        let born = cluster.create(NODES, &node(name, json!({"metadata": {"annotations": filler(spare)}}))).await;
        assert!(has_taint(&born, TAINT));
        agents.push(cluster.agent(name).await);
    }
    cluster.patch(NODES, "left", json!({"spec": {"taints": null}})).await;
    tainted("left", true).await;
    cluster.event("left", "InvalidAnnotation", "256 KiB").await;
    let check = json!({"conditionType": CONDITION, "resource": {"name": "cpu"}, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "probed"}}});
    cluster.create(PROBES, &probe("p", check)).await;
    tainted("probed", false).await;
    cluster.label("deselected", json!({"pool": "b"})).await;
    tainted("deselected", false).await;
    cluster.delete(RULES, "r").await;
    tainted("left", false).await;
    cluster.gone(RULES, "r").await;
}
