//! Delays against misleading timestamps, and probes against rules that would act before them.

use std::net::TcpListener;

use jiff::SignedDuration;
use readiness_common::client::paths::{NODES, PROBES};
use readiness_tests::*;
use serde_json::json;

#[tokio::test]
async fn a_writer_that_dates_each_write_anew_is_held_and_released_even_across_restarts() {
    let cluster = Cluster::start().await;
    let mut agent = cluster.join("n", "True").await;
    cluster.add_rule("r", json!({"holdAfter": "8s", "releaseAfter": "5s"})).await;
    cluster.until(NODES, "n", "passed", |node| marks(node, "passed-").len() == 1).await;
    for (status, delay) in [("False", 8), ("True", 5)] {
        let (began, mut restarted) = (ago(0), false);
        eventually("the delay to end", async || {
            let node = cluster.set("n", status).await;
            if node["metadata"]["annotations"].to_string().contains("failingSince")
                && !std::mem::replace(&mut restarted, true)
            {
                agent.restart();
            }
            past(ago(-1)).await;
            let node = cluster.node("n").await;
            if has_taint(&node, TAINT) == (status == "False") { Ok(()) } else { Err(node) }
        })
        .await;
        assert!(ago(delay) >= began && restarted == (status == "False"));
    }
}

#[tokio::test]
async fn a_probe_and_its_rule_applied_together_never_taint_a_working_node() {
    let cluster = Cluster::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _coordinator = cluster.coordinator(&["--backstop-after=0s"]).await;
    let _agents = [cluster.join("a", "").await, cluster.join("b", "").await];
    let history = History::of_nodes(&cluster.client).await;
    for (name, extra) in [("probe-first", json!({})), ("rule-first", json!({})), ("capped", json!({"maxHeld": 5}))] {
        let kind = format!("example.com/{name}");
        let mut spec = json!({"conditions": [{"type": kind, "requiredStatus": "True"}], "taint": {"key": format!("readiness.k8s.io/{name}"), "effect": "NoExecute"}});
        merge(&mut spec, &extra);
        let check = json!({"tcp": {"port": listener.local_addr().unwrap().port()}, "successThreshold": 6});
        let mut objects = [probe(name, check), rule(name, spec)];
        objects.rotate_left(usize::from(name == "rule-first"));
        let file = cluster.folder().join("together.json");
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
        cluster.kubectl(&["create", "-f", file.to_str().unwrap()]).await.unwrap();
        for node in ["a", "b"] {
            cluster.reports(NODES, node, &kind, "True").await;
        }
    }
    for version in history.all().await {
        assert_eq!(items(&version["spec"]["taints"]).len(), 0, "{version}");
    }
    cluster.create(PROBES, &probe("closed", json!({"conditionType": CONDITION, "tcp": {"port": free_port()}}))).await;
    cluster.add_rule("r", json!({})).await;
    cluster.held("a").await;
}

#[tokio::test]
async fn the_failure_threshold_keeps_a_node_in_service_but_releases_none() {
    let cluster = Cluster::start().await;
    let agent = cluster.join("n", "").await;
    cluster.add_daemon_pod("cni-1", "cni", "n").await;
    let check =
        json!({"conditionType": CONDITION, "daemonSet": {"namespace": "default", "name": "cni"}, "period": "1h"});
    cluster.create(PROBES, &probe("p", check)).await;
    cluster.add_rule("r", json!({"releaseAfter": "1h"})).await;
    cluster.held("n").await;
    cluster.set_pod("cni-1", "True").await;
    agent.says("/", "releaseAfter ends in").await;
    let history = History::of_nodes(&cluster.client).await;
    cluster.set_pod("cni-1", "False").await;
    cluster.reports(NODES, "n", CONDITION, "False").await;
    cluster.set_pod("cni-1", "True").await;
    cluster.reports(NODES, "n", CONDITION, "True").await;

    // This rule has the node in service, so the condition has to stay True, for the leader's sake too.
    let evicting = "readiness.k8s.io/evicting";
    cluster.add_rule("evicting", json!({"taint": {"key": evicting, "effect": "NoExecute"}, "maxHeld": 1})).await;
    agent.says("/", "Rule evicting: Passing").await;
    let _coordinator = cluster.coordinator(&["--backstop-after=0s"]).await;
    cluster.set_pod("cni-1", "False").await;
    agent.says("/", "but its check has just failed").await;
    cluster.edit_rule("r", json!({"releaseAfter": "2s"})).await;
    past(ago(-3)).await;
    let recovered = ago(0);
    cluster.set_pod("cni-1", "True").await;
    cluster.released("n").await;
    assert!(jiff::Timestamp::now() >= recovered + SignedDuration::from_secs(2));

    cluster.set_pod("cni-1", "False").await;
    agent.says("/", "is not Ready").await;
    assert_eq!(condition_of(&cluster.node("n").await, CONDITION)["status"], "True");
    let versions = history.node("n").await;
    assert_eq!(taint_changes(&versions), [true, false]);
    assert!(!versions.iter().any(|node| has_taint(node, evicting)));
}

#[tokio::test]
async fn a_restarted_agent_runs_its_checks_before_it_acts_on_their_old_conditions() {
    let cluster = Cluster::start().await;
    let (mut agent, port) = (cluster.join("n", "").await, free_port());
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    cluster
        .create(
            PROBES,
            &probe("p", json!({"conditionType": CONDITION, "tcp": {"port": port}, "failureThreshold": 1000})),
        )
        .await;
    cluster.reports(NODES, "n", CONDITION, "True").await;
    let history = History::of_nodes(&cluster.client).await;

    agent.kill();
    cluster.beat("n", ago(3600)).await;
    cluster.add_rule("r", json!({"maxAge": "10m"})).await;
    agent.restart();
    agent.says("/", "Rule r: Passing").await;

    agent.kill();
    drop(listener);
    cluster.patch(NODES, "n", json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})).await;
    agent.restart();
    cluster.reports(NODES, "n", CONDITION, "False").await;
    assert_eq!(taint_changes(&history.node("n").await), [false, true]);
}
