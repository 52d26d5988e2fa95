//! Delays, stale conditions, reboots, the cap, and breaking the glass.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use readiness_common::client::paths::{NODES, RULES};
use readiness_tests::{proxy::Proxy, *};
use serde_json::{Value, json};

use crate::coordinator::renewals;

fn held_since(node: &Value) -> Timestamp {
    let record: Value = serde_json::from_str(text(&node["metadata"]["annotations"][&marks(node, "held-")[0]])).unwrap();
    text(&record["since"]).parse().unwrap()
}

/// The most nodes that were held at one moment.
pub fn most_held(versions: &[Value]) -> usize {
    let mut nodes = BTreeMap::new();
    let held_after = |node: &Value| {
        nodes.insert(text(&node["metadata"]["name"]).to_owned(), has_taint(node, TAINT));
        nodes.values().filter(|held| **held).count()
    };
    versions.iter().map(held_after).max().unwrap()
}

#[tokio::test]
async fn a_blip_costs_no_write_and_a_restart_neither_resets_nor_skips_a_delay() {
    let cluster = Cluster::start().await;
    let mut agent = cluster.join("n", "True").await;
    cluster.add_rule("r", json!({"holdAfter": "1h", "releaseAfter": "1h"})).await;
    cluster.until(NODES, "n", "passed", |node| marks(node, "passed-").len() == 1).await;
    cluster.set("n", "False").await;
    agent.says("/", "holdAfter ends in").await;
    cluster.set("n", "True").await;
    agent.says("/", "the conditions pass").await;
    assert_eq!(cluster.writes_to("nodes"), 1);

    // Had the restart reset the hour, the test would give up first. The agent does not see these changes happen.
    let deadline = ago(-5);
    agent.kill();
    cluster.set_at("n", "False", deadline - SignedDuration::from_hours(1)).await;
    agent.restart();
    let held = cluster.held("n").await;
    assert!(held_since(&held) >= deadline);
    let (deadline, key) = (ago(-5), &marks(&held, "held-")[0]);
    agent.kill();
    let older =
        text(&held["metadata"]["annotations"][key]).replace(&held_since(&held).to_string(), &ago(7200).to_string());
    cluster.annotate(NODES, "n", json!({key: older})).await;
    cluster.set_at("n", "True", deadline - SignedDuration::from_hours(1)).await;
    agent.restart();
    cluster.released("n").await;
    assert!(Timestamp::now() >= deadline);
}

#[tokio::test]
async fn a_dead_writers_condition_holds_its_node_at_the_deadline_and_then_times_out() {
    let cluster = Cluster::start().await;
    let (coordinator, _agent) = (cluster.coordinator(&[]).await, cluster.join("n", "True").await);
    cluster.add_rule("r", json!({"maxAge": "1h", "timeout": {"after": "2s"}})).await;
    let deadline = ago(-3);
    cluster.set_at("n", "True", deadline - SignedDuration::from_hours(1)).await;
    assert!(held_since(&cluster.held("n").await) >= deadline);
    assert_eq!(cluster.event("n", "HoldTimedOut", "older than maxAge").await["type"], "Warning");
    cluster.reports(RULES, "r", "TimedOut", "True").await;
    coordinator.shows(r#"timeouts_total{rule="r",action="Report"}"#, 1.).await;
    cluster.set("n", "True").await;
    cluster.reports(RULES, "r", "TimedOut", "False").await;
    cluster.released("n").await;

    let never = json!([{"type": "x/never", "requiredStatus": "True"}]);
    let giving_up = json!({"enforcementMode": "bootstrap-only", "conditions": never, "timeout": {"after": "2s", "action": "Release"}});
    cluster.add_rule("gives-up", giving_up).await;
    cluster.event("n", "HoldTimedOut", "is released").await;
    assert_eq!(marks(&cluster.released("n").await, "bootstrap-completed-").len(), 1);
    coordinator.shows(r#"timeouts_total{rule="gives-up",action="Release"}"#, 1.).await;
}

#[tokio::test]
async fn after_a_reboot_only_a_moved_heartbeat_releases() {
    let cluster = Cluster::start().await;
    let mut agent = cluster.join("n", "True").await;
    cluster.add_rule("r", json!({"enforcementMode": "bootstrap-only", "rearmOnReboot": true})).await;
    cluster.until(NODES, "n", "completed", |node| marks(node, "bootstrap-").len() == 1).await;
    let mut coordinator = None;
    for (boot, beat) in [("agent-up", 30), ("agent-down", 20), ("leader-first", 10)] {
        if boot != "agent-up" {
            agent.kill();
        }
        if boot == "leader-first" {
            coordinator = Some(cluster.coordinator(&[]).await);
        }
        cluster.report("n", json!({"nodeInfo": {"bootID": boot}})).await;
        if coordinator.is_some() {
            cluster.held("n").await;
        }
        if boot != "agent-up" {
            agent.restart();
        }
        agent.says("/", "dates from before the reboot").await;
        assert_eq!(marks(&cluster.held("n").await, "bootstrap-"), [""; 0]);
        cluster.beat("n", ago(beat)).await;
        assert_eq!(marks(&cluster.released("n").await, "bootstrap-").len(), 1);
    }
}

#[tokio::test]
async fn the_cap_holds_across_a_change_of_leader() {
    let cluster = Cluster::start().await;
    let (names, mut agents) = ((0..10).map(|number| format!("n{number}")).collect::<Vec<_>>(), Vec::new());
    for name in &names {
        agents.push(cluster.join(name, "True").await);
    }
    cluster.add_rule("r", json!({"maxHeld": 2})).await;
    let history = History::of_nodes(&cluster.client).await;
    for name in &names[..8] {
        cluster.set(name, "False").await;
    }
    agents[7].says("/", "a free place under maxHeld").await;
    assert_eq!(most_held(&history.all().await), 0, "with no leader, no hold is added");

    let mut first = cluster.coordinator(&[]).await;
    let _second = cluster.start_coordinator(&cluster.kubeconfig("rival"), &[]).ready().await;
    assert!(text(&cluster.reports(RULES, "r", "Limited", "True").await["message"]).contains("6 nodes"));
    cluster.set("n0", "True").await;
    cluster.held("n2").await;
    cluster.set("n1", "True").await;
    first.kill();
    cluster.set("n2", "True").await;
    cluster.held("n4").await;
    cluster.status("r", json!({"nodes": {"held": 2}})).await;
    assert_eq!(most_held(&history.all().await), 2);

    cluster.edit_rule("r", json!({"maxHeld": null})).await;
    let rule = cluster.status("r", json!({"nodes": {"held": 5}})).await;
    assert_eq!(items(&rule["status"]["appliedNodes"])[..5], ["n3", "n4", "n5", "n6", "n7"]);
    cluster.reports(RULES, "r", "Limited", "False").await;
}

#[tokio::test]
async fn a_misspelt_condition_holds_no_more_than_the_cap_in_either_mode() {
    let cluster = Cluster::start().await;
    for number in 0..10 {
        cluster.add_node(&format!("n{number}"), "True").await;
    }
    let (coordinator, _agent) = (cluster.coordinator(&["--backstop-after=0s"]).await, cluster.agent("n9").await);
    let history = History::of_nodes(&cluster.client).await;
    for mode in ["continuous", "bootstrap-only"] {
        let misspelt = json!([{"type": "example.com/Raedy", "requiredStatus": "True"}]);
        cluster.add_rule(mode, json!({"enforcementMode": mode, "maxHeld": "25%", "conditions": misspelt})).await;
        cluster.reports(RULES, mode, "Limited", "True").await;
        cluster.status(mode, json!({"nodes": {"held": 3}})).await;
        coordinator.shows("limited_nodes", 7.).await;
        cluster.delete(RULES, mode).await;
        cluster.gone(RULES, mode).await;
    }
    assert_eq!(most_held(&history.all().await), 3);
}

#[tokio::test]
async fn breaking_the_glass_needs_no_coordinator() {
    let cluster = Cluster::start().await;
    let _agent = cluster.join("n", "False").await;
    cluster.add_rule("r", json!({"enforcementMode": "bootstrap-only"})).await;
    let (suspend, release) = ("readiness.k8s.io/suspend", "readiness.k8s.io/release-until");
    cluster.held("n").await;
    cluster.annotate(RULES, "r", json!({suspend: "true"})).await;
    cluster.released("n").await;
    cluster.event("n", "TaintRemoved", "suspended").await;
    cluster.patch(NODES, "n", json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})).await;
    cluster.released("n").await;
    cluster.annotate(RULES, "r", json!({suspend: "yes"})).await;
    cluster.held("n").await;
    assert_eq!(cluster.event("n", "InvalidAnnotation", suspend).await["type"], "Warning");

    cluster.annotate(NODES, "n", json!({release: ago(-3600)})).await;
    cluster.event("n", "TaintRemoved", "released by hand").await;
    let until = ago(-2);
    cluster.annotate(NODES, "n", json!({release: until})).await;
    assert!(held_since(&cluster.held("n").await) >= until);
    cluster.annotate(NODES, "n", json!({release: "tomorrow"})).await;
    cluster.event("n", "InvalidAnnotation", "RFC 3339").await;
    assert!(has_taint(&cluster.node("n").await, TAINT));

    let coordinator = cluster.coordinator(&[]).await;
    cluster.event("r", "InvalidAnnotation", suspend).await;
    cluster.annotate(RULES, "r", json!({suspend: "true"})).await;
    cluster.annotate(NODES, "n", json!({release: ago(-3600)})).await;
    cluster.reports(RULES, "r", "Suspended", "True").await;
    coordinator.shows(r#"rule_suspended{rule="r"}"#, 1.).await;
    coordinator.shows("overridden_nodes", 1.).await;
}

/// The API server's time, as both daemons and the writer of the condition get it, is ten minutes off their own.
#[tokio::test]
async fn with_clocks_ten_minutes_off_agent_and_backstop_do_not_undo_each_other() {
    for minutes in [10, -10] {
        let (cluster, shift) = (Cluster::start().await, SignedDuration::from_mins(minutes));
        let proxies = [Proxy::start(&cluster, "agent").await, Proxy::start(&cluster, "coordinator").await];
        proxies.iter().for_each(|proxy| proxy.shift_date(shift));
        cluster.add_node("n", "").await;
        cluster.set_at("n", "True", ago(0) + shift).await;
        cluster.add_rule("r", json!({"maxAge": "5m"})).await;
        let history = History::of_nodes(&cluster.client).await;
        let _agent = cluster.daemon("readiness-agent", &proxies[0].kubeconfig, &["--node-name=n"]).ready().await;
        let _coordinator = cluster.start_coordinator(&proxies[1].kubeconfig, &["--backstop-after=0s"]);
        cluster.status("r", json!({"appliedNodes": ["n"]})).await;
        let deadline = ago(-3) + shift;
        cluster.set_at("n", "True", deadline - SignedDuration::from_mins(5)).await;
        assert!(held_since(&cluster.held("n").await) >= deadline);
        renewals(&cluster, 2).await;
        assert_eq!(
            history.node("n").await.iter().map(|node| has_taint(node, TAINT)).collect::<Vec<_>>(),
            [false, false, true]
        );
    }
}
