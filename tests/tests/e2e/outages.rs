//! Outages of the API server, a restore from backup, and processes that cannot see.

use std::net::TcpListener;

use futures::future::join_all;
use readiness_common::client::paths::{self, NODES, PROBES, RULES};
use readiness_tests::{
    proxy::{Fault, Proxy},
    *,
};
use serde_json::json;

fn cut_off(proxy: &Proxy) {
    proxy.script(|_, _| Fault::Drop);
    proxy.cut();
}

async fn agent_behind(cluster: &Cluster, proxy: &Proxy, node: &str) -> Daemon {
    cluster.daemon("readiness-agent", &proxy.kubeconfig, &["--node-name", node]).ready().await
}

#[tokio::test]
async fn a_check_that_failed_during_an_outage_releases_nothing() {
    let mut cluster = Cluster::start().await;
    let (_coordinator, port, names) =
        (cluster.coordinator(&["--backstop-after=1s"]).await, free_port(), ["a", "b", "c"]);
    let agents = join_all(names.map(|name| cluster.join(name, ""))).await;
    let check = json!({"conditionType": CONDITION, "tcp": {"port": port}, "failureThreshold": 1000});
    cluster.create(PROBES, &probe("p", check)).await;
    cluster.add_rule("r", json!({"enforcementMode": "bootstrap-only", "releaseAfter": "15s"})).await;
    join_all(names.map(|name| cluster.held(name))).await;
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    join_all(agents.iter().map(|agent| agent.says("/", "releaseAfter ends in"))).await;
    let deadline = ago(-16);
    cluster.apiserver.kill();
    drop(listener);
    past(deadline).await;
    cluster.revive().await;
    for name in names {
        cluster.reports(NODES, name, CONDITION, "False").await;
        let node = cluster.node(name).await;
        assert!(has_taint(&node, TAINT) && marks(&node, "bootstrap").is_empty(), "{node}");
        assert_eq!(cluster.events(name, "TaintRemoved").await.len(), 0);
    }
}

#[tokio::test]
async fn heartbeats_that_an_outage_swallowed_hold_no_node() {
    let mut cluster = Cluster::start().await;
    let coordinator = cluster.coordinator(&["--backstop-after=0s"]).await;
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.add_apiserver().await);
    let agents = [cluster.join("probed", "").await, cluster.join("reported", "True").await];
    cluster.add_node("agentless", "True").await;
    cluster.label("probed", json!({"probed": "yes"})).await;
    let check = json!({"conditionType": CONDITION, "tcp": {"port": listener.local_addr().unwrap().port()}, "nodeSelector": {"matchLabels": {"probed": "yes"}}});
    cluster.create(PROBES, &probe("p", check)).await;
    cluster.reports(NODES, "probed", CONDITION, "True").await;
    let spared = readiness_common::client::Client::new(cluster.config("admin", port).await, "test").unwrap();
    let history = History::of_nodes(&spared).await;
    let stale_at = ago(-16);
    join_all(["reported", "agentless"].map(|name| cluster.set(name, "True"))).await;
    cluster.add_rule("r", json!({"maxAge": "15s", "taint": {"effect": "NoExecute"}})).await;
    cluster.status("r", json!({"nodes": {"released": 3}})).await;

    cluster.apiserver.kill();
    past(stale_at).await;
    cluster.revive().await;
    agents[1].says("/", "the API server was away").await;
    let renewed = |node: &serde_json::Value| {
        text(&condition_of(node, CONDITION)["lastHeartbeatTime"]) > stale_at.to_string().as_str()
    };
    cluster.until(NODES, "probed", "a new heartbeat", renewed).await;
    // Once the backstop has held a node that really fails, it has passed the others over.
    cluster.add_node("failing", "False").await;
    cluster.held("failing").await;
    coordinator.shows("leader", 1.).await;
    assert!(history.all().await.iter().all(|node| node["metadata"]["name"] == "failing" || !has_taint(node, TAINT)));

    // A writer that has been heard since has no excuse, and neither has one under an agent that has merely started.
    cluster.set("reported", "True").await;
    cluster.held("reported").await;
    let _agent = cluster.agent("agentless").await;
    cluster.held("agentless").await;
}

#[tokio::test]
async fn a_coordinator_that_starts_during_an_outage_counts_it_as_one() {
    let cluster = Cluster::start().await;
    cluster.add_node("stale", "").await;
    cluster.set_at("stale", "True", ago(3600)).await;
    cluster.add_node("failing", "False").await;
    cluster.add_rule("r", json!({"maxAge": "10m"})).await;
    let proxy = Proxy::start(&cluster, "coordinator").await;
    cut_off(&proxy);
    let coordinator = cluster.start_coordinator(&proxy.kubeconfig, &["--backstop-after=0s"]);
    coordinator.logs("cannot watch nodes").await;
    past(ago(-4)).await;
    proxy.heal();
    cluster.status("r", json!({"nodes": {"held": 1}, "appliedNodes": ["failing", "stale"]})).await;
}

#[tokio::test]
async fn an_outage_that_breaks_no_watch_is_noticed_before_a_deadline_is_acted_on() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster, "agent").await;
    cluster.add_node("n", "True").await;
    cluster.add_rule("r", json!({"maxAge": "1h"})).await;
    let agent = agent_behind(&cluster, &proxy, "n").await;
    proxy.script(|_, _| Fault::Delay(std::time::Duration::from_secs(3)));
    cluster.beat("n", ago(3600 - 10)).await;
    agent.says("/", "the API server was away").await;
    assert_eq!(cluster.writes_to("nodes"), 0);
}

#[tokio::test]
async fn a_delay_that_ran_out_in_an_outage_waits_for_the_writer() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster, "agent").await;
    cluster.add_node("n", "False").await;
    cluster.add_rule("r", json!({"releaseAfter": "8s"})).await;
    let agent = agent_behind(&cluster, &proxy, "n").await;
    let history = History::of_nodes(&cluster.client).await;
    cluster.set("n", "True").await;
    agent.says("/", "releaseAfter ends in").await;
    cut_off(&proxy);
    past(ago(-9)).await;
    proxy.heal();
    let healed = ago(0);
    cluster.released("n").await;
    assert!(ago(29) >= healed);
    assert_eq!(taint_changes(&history.node("n").await), [true, false]);
}

#[tokio::test]
async fn an_agent_whose_watch_of_the_rules_fails_reads_them_before_it_writes() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster, "agent").await;
    cluster.add_node("n", "True").await;
    cluster.add_rule("r", json!({})).await;
    let agent = agent_behind(&cluster, &proxy, "n").await;
    let is_blocked =
        |path: &str| path.contains("rules?") && (path.contains("resourceVersion") || path.contains("limit=1&"));
    proxy.script(move |_, path| if is_blocked(path) { Fault::Answer(500) } else { Fault::None });
    proxy.cut();
    agent.says("/", "cannot watch nodereadinessrules").await;
    cluster.annotate(RULES, "r", json!({"readiness.k8s.io/suspend": "true"})).await;
    cluster.set("n", "False").await;
    agent.says("/", "is False; the rule is suspended").await;
    assert_eq!(cluster.writes_to("nodes"), 0);
}

#[tokio::test]
async fn an_agent_that_can_list_the_rules_but_not_watch_them_carries_on() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster, "agent").await;
    proxy.script(|_, path| if path.contains("rules?watch") { Fault::Answer(403) } else { Fault::None });
    cluster.add_node("n", "True").await;
    cluster.add_rule("r", json!({})).await;
    let agent = agent_behind(&cluster, &proxy, "n").await;
    for _ in 0..3 {
        cluster.set("n", "False").await;
        cluster.held("n").await;
        cluster.set("n", "True").await;
        cluster.released("n").await;
    }
    agent.says("/", "This may be out of date: cannot watch nodereadinessrules").await;
}

#[tokio::test]
async fn a_failure_between_a_deadline_and_the_end_of_an_outage_starts_release_after_anew() {
    let cluster = Cluster::start().await;
    let (proxy, port) = (Proxy::start(&cluster, "agent").await, free_port());
    cluster.add_node("n", "").await;
    cluster.create(PROBES, &probe("p", json!({"conditionType": CONDITION, "tcp": {"port": port}}))).await;
    cluster.add_rule("r", json!({"releaseAfter": "8s"})).await;
    let agent = agent_behind(&cluster, &proxy, "n").await;
    cluster.reports(NODES, "n", CONDITION, "False").await;
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    agent.says("/", "releaseAfter ends in").await;
    proxy.script(|_, _| Fault::Drop);
    agent.logs("cannot read the Node").await;
    drop(listener);
    agent.says("/status", "ConnectionFailed").await;
    let (reopened, _listener) = (ago(0), TcpListener::bind(("127.0.0.1", port)).unwrap());
    eventually("a passing run", async || {
        (agent.json("/status").await["probes"][0]["status"] == "True").then_some(()).ok_or(())
    })
    .await;
    proxy.heal();
    cluster.released("n").await;
    assert!(ago(8) >= reopened);
}

#[tokio::test]
async fn both_daemons_follow_a_store_that_was_restored_from_a_backup() {
    let mut cluster = Cluster::start().await;
    cluster.add_node("n", "True").await;
    cluster.add_node("agentless", "True").await;
    cluster.add_rule("r", json!({})).await;
    cluster.copy_store("etcd", "backup").await;
    let (_coordinator, agent) = (cluster.coordinator(&["--backstop-after=0s"]).await, cluster.agent("n").await);
    // This generation comes round again after the restore.
    cluster.edit_rule("r", json!({"holdAfter": "1h"})).await;
    cluster.until(NODES, "agentless", "the leader's write", |node| !marks(node, "passed-").is_empty()).await;
    for round in 0..500 {
        join_all(["n", "agentless"].map(|name| cluster.label(name, json!({"round": round.to_string()})))).await;
    }
    cluster.add_rule("lost", json!({"dryRun": true})).await;
    agent.says("/", "Rule lost").await;

    cluster.copy_store("backup", "etcd").await;
    cluster.edit_rule("r", json!({"timeout": {"after": "1h"}})).await;
    join_all(["n", "agentless"].map(|name| cluster.set(name, "False"))).await;
    cluster.status("r", json!({"nodes": {"held": 2}})).await;
    eventually("the agent to see it", async || {
        let rules = agent.json("/status").await["rules"].clone();
        if contains(&rules, &json!([{"name": "r", "state": "Held"}])) { Ok(()) } else { Err(rules) }
    })
    .await;
}

#[tokio::test]
async fn a_leader_that_cannot_watch_the_nodes_says_so_and_gives_way() {
    let cluster = Cluster::start().await;
    cluster.add_node("n", "True").await;
    cluster.add_rule("r", json!({})).await;
    let proxy = Proxy::start(&cluster, "coordinator").await;
    let blind = cluster.start_coordinator(&proxy.kubeconfig, &[]).ready().await;
    blind.shows("leader", 1.).await;
    let other = cluster.start_coordinator(&cluster.kubeconfig("rival"), &["--backstop-after=0s"]).ready().await;
    proxy.script(|_, path| if path.starts_with(paths::NODES) { Fault::Answer(500) } else { Fault::None });
    proxy.cut();
    blind.logs("cannot watch nodes").await;
    let failed = ago(0);
    past(ago(-2)).await;
    let claimed = blind.metric("rule_last_reconciliation_timestamp_seconds").await;
    assert!(claimed.is_none_or(|time| time <= failed.as_second() as f64), "{claimed:?}");

    cluster.set("n", "False").await;
    other.shows("leader", 1.).await;
    cluster.held("n").await;
    blind.shows("leader", 0.).await;
    blind.says("/readyz", "cannot watch nodes").await;
    proxy.heal();
    blind.ready().await;
}
