//! Holds, completion and the cap, while one rule replaces another.

use futures::future::join_all;
use readiness_common::client::paths::{NODES, RULES};
use readiness_tests::*;
use serde_json::json;

use crate::{coordinator::renewals, safety::most_held};

#[tokio::test]
async fn a_taint_that_upstream_left_passes_to_a_replacement_with_another() {
    let cluster = Cluster::start().await;
    cluster.add_node("n", "False").await;
    cluster
        .patch(NODES, "n", json!({"spec": {"taints": [{"key": "readiness.k8s.io/old", "effect": "NoSchedule"}]}}))
        .await;
    cluster.add_rule("a", json!({"taint": {"key": "readiness.k8s.io/old"}})).await;
    cluster.add_rule("b", json!({"replaces": ["a"], "holdAfter": "1h"})).await;
    let _agent = cluster.agent("n").await;
    assert_eq!(items(&cluster.held("n").await["spec"]["taints"]).len(), 1);
    assert_eq!(cluster.writes_to("nodes"), 1);
}

#[tokio::test]
async fn a_rollback_holds_no_node_that_completed_under_the_replacement() {
    let cluster = Cluster::start().await;
    let bootstrap = json!({"enforcementMode": "bootstrap-only"});
    cluster.add_rule("b", json!({"enforcementMode": "bootstrap-only", "replaces": ["a"]})).await;
    let (names, mut agents) = (["up", "down"], Vec::new());
    for name in names {
        agents.push(cluster.join(name, "True").await);
        cluster.until(NODES, name, "completed", |node| marks(node, "bootstrap").len() == 1).await;
        cluster.set(name, "False").await;
    }
    let history = History::of_nodes(&cluster.client).await;
    agents[1].kill();
    let marker = [format!("readiness.k8s.io/bootstrap-completed-{}", cluster.add_rule("a", bootstrap).await)];
    cluster.delete(RULES, "b").await;
    agents[1].restart();
    for name in names {
        cluster.until(NODES, name, "the older rule's marker", |node| marks(node, "") == marker).await;
    }
    assert_eq!(taint_changes(&history.all().await), [false]);
}

#[tokio::test]
async fn the_cap_counts_the_taints_of_a_replaced_rule_until_they_are_gone() {
    let cluster = Cluster::start().await;
    let names = ["n0", "n1", "n2", "n3"];
    join_all(names.map(|name| cluster.add_node(name, "False"))).await;
    let _coordinator = cluster.coordinator(&[]).await;
    let history = History::of_nodes(&cluster.client).await;
    cluster.add_rule("a", json!({"maxHeld": 2})).await;
    for name in &names[..2] {
        cluster.held(name).await;
        cluster.set(name, "True").await;
    }
    cluster.add_rule("b", json!({"maxHeld": 2, "replaces": ["a"]})).await;
    cluster.status("b", json!({"nodes": {"matched": 4}})).await;
    renewals(&cluster, 2).await;
    let _agents = join_all(["n0", "n1"].map(|name| cluster.agent(name))).await;
    join_all(["n2", "n3"].map(|name| cluster.held(name))).await;
    assert_eq!(most_held(&history.all().await), 2);
}

#[tokio::test]
async fn a_replaced_rule_with_an_unknown_field_strands_no_taint() {
    let cluster = Cluster::start().await;
    cluster.create_with_new_field(RULES, "", &rule("a", json!({"newer": "x"}))).await;
    cluster.add_rule("b", json!({"replaces": ["a"]})).await;
    let _agent = cluster.join("n", "False").await;
    cluster.held("n").await;
    cluster.set("n", "True").await;
    cluster.released("n").await;
}
