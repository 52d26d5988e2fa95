//! Missing, outdated and unreadable things, outages, and stale caches.

use readiness_common::client::paths::{NODES, RULES};
use readiness_tests::{
    proxy::{Fault, Proxy},
    *,
};
use serde_json::json;

#[tokio::test]
async fn both_daemons_wait_for_a_missing_crd_and_node_and_say_so() {
    let cluster = Cluster::with(Options { crds: false, ..Options::default() }).await.unwrap();
    let (agent, coordinator) =
        (cluster.start_agent("n", &[]), cluster.start_coordinator(&cluster.kubeconfig("coordinator"), &[]));
    agent.says("/readyz", "waiting for Node n").await;
    for daemon in [&agent, &coordinator] {
        assert!(daemon.says("/readyz", "is not installed").await.contains("kubectl apply"));
    }
    cluster.install_crds().await;
    cluster.add_rule("r", json!({})).await;
    cluster.add_node("n", "").await;
    cluster.status("r", json!({"nodes": {"held": 1}})).await;
    cluster.delete(NODES, "n").await;
    agent.says("/", "Nothing is known of Node n").await;
    cluster.add_node("n", "").await;
    cluster.held("n").await;
}

#[tokio::test]
async fn enforcement_goes_on_after_a_restart_of_the_api_server() {
    let mut cluster = Cluster::start().await;
    let (_coordinator, agent) = (cluster.coordinator(&[]).await, cluster.join("n", "False").await);
    cluster.add_rule("r", json!({})).await;
    cluster.held("n").await;
    cluster.apiserver.kill();
    assert!(agent.says("/", "The API server is unreachable").await.contains("is HELD by r"));
    assert_eq!(web::get(agent.port, "/readyz").await.unwrap().0, 200);
    cluster.revive().await;
    cluster.set("n", "True").await;
    cluster.released("n").await;
    cluster.status("r", json!({"nodes": {"released": 1}})).await;
    agent.shows("agent_api_reachable", 1.).await;
}

#[tokio::test]
async fn rules_from_a_laxer_crd_are_enforced_or_if_unreadable_frozen() {
    let cluster = Cluster::with(Options { crds: false, ..Options::default() }).await.unwrap();
    let lax = repository().join("tests/install/upstream/crd.yaml");
    cluster.kubectl(&["apply", "-f", lax.to_str().unwrap()]).await.unwrap();
    let everywhere = rule("lax", json!({"nodeSelector": {"matchLabels": null}}));
    eventually("the lax CRD", async || cluster.client.create::<serde_json::Value>(RULES, &everywhere).await).await;
    let odd = json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}, "taint": {"key": "readiness.k8s.io/odd"}});
    let uid = cluster.add_rule("unreadable", odd).await;
    let taint = json!({"key": "readiness.k8s.io/odd", "effect": "NoSchedule"});
    let record = json!({"rule": "unreadable", "taint": taint, "since": "2020-01-01T00:00:00Z"}).to_string();
    cluster.create(NODES, &node("n", json!({"metadata": {"annotations": {format!("readiness.k8s.io/held-{uid}"): record}}, "spec": {"taints": [taint]}}))).await;

    let (coordinator, agent) =
        (cluster.start_coordinator(&cluster.kubeconfig("coordinator"), &[]), cluster.agent("n").await);
    assert!(coordinator.says("/readyz", "is outdated").await.contains("spec.holdAfter"));
    assert!(has_taint(&cluster.held("n").await, "readiness.k8s.io/odd"));
    agent.says("/", "unknown variant `Like`").await;
    cluster.install_crds().await;
    for (name, ready, words) in
        [("lax", "True", "nodeSelector must not be empty"), ("unreadable", "False", "matchExpressions[0].operator")]
    {
        eventually(&format!("{name} to say {words:?}"), async || {
            let status = condition_of(&cluster.get(RULES, name).await, "Ready").clone();
            let events = cluster.events(name, "StatusRefused").await;
            let said = status["status"] == ready && text(&status["message"]).contains(words)
                || events.iter().any(|event| text(&event["message"]).contains(words));
            said.then_some(()).ok_or(status)
        })
        .await;
    }
    cluster.edit_rule("lax", json!({"dryRun": true})).await;
    cluster.delete(RULES, "unreadable").await;
    cluster.gone(RULES, "unreadable").await;
    cluster.until(NODES, "n", "thawed", |node| !has_taint(node, "readiness.k8s.io/odd")).await;
}

#[tokio::test]
async fn an_agent_leaves_a_rule_with_a_newer_field_to_the_backstop() {
    let cluster = Cluster::start().await;
    cluster.create_with_new_field(RULES, "", &rule("r", json!({"newer": "x"}))).await;
    let agent = cluster.join("n", "False").await;
    agent.says("/", "too old for the rule").await;
    assert_eq!(cluster.writes_to("nodes"), 0);
    let history = History::of_nodes(&cluster.client).await;
    let _coordinator = cluster.coordinator(&["--backstop-after=1s"]).await;
    cluster.held("n").await;
    agent.says("/", "is HELD by r").await;
    cluster.set("n", "True").await;
    cluster.released("n").await;
    assert_eq!(taint_changes(&history.node("n").await), [false, true, false]);
    assert!(cluster.calls().iter().all(|call| !(call.user == "agent" && call.is_write() && call.resource == "nodes")));
}

#[tokio::test]
async fn an_agent_with_stale_rules_does_not_undo_the_leader() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster, "agent").await;
    cluster.add_node("n", "False").await;
    let agent = cluster.daemon("readiness-agent", &proxy.kubeconfig, &["--node-name=n"]).ready().await;
    let _coordinator = cluster.coordinator(&["--backstop-after=0s"]).await;
    let history = History::of_nodes(&cluster.client).await;
    proxy.stall("nodereadinessrules");

    // The record names a rule that the agent has not heard of.
    cluster.add_rule("r", json!({})).await;
    agent.says("/", "is HELD by r").await;
    // The leader takes away a hold that the agent's cached rule still calls for.
    cluster.annotate(RULES, "r", json!({"readiness.k8s.io/suspend": "true"})).await;
    agent.says("/", "the rule is suspended").await;
    cluster.released("n").await;
    assert_eq!(
        history.node("n").await.iter().map(|node| has_taint(node, TAINT)).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[tokio::test]
async fn no_patch_is_sent_while_a_changed_spec_is_unfetched() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster, "agent").await;
    cluster.add_node("n", "True").await;
    cluster.add_rule("r", json!({})).await;
    let agent = cluster.daemon("readiness-agent", &proxy.kubeconfig, &["--node-name=n"]).ready().await;
    proxy.script(|_, path| if path.contains("nodereadinessrules/r?") { Fault::Answer(500) } else { Fault::None });
    cluster.edit_rule("r", json!({"dryRun": true})).await;
    agent.logs("cannot fetch 'r'").await;
    cluster.set("n", "False").await;
    agent.says("/", "Not yet written").await;
    proxy.heal();
    agent.says("/", "would hold the node").await;
    assert_eq!(cluster.writes_to("nodes"), 0);
}

#[tokio::test]
async fn a_fatal_error_is_one_line_and_a_failing_exit() {
    let folder = tempfile::tempdir().unwrap();
    for (program, arguments) in
        [("readiness-agent", &["--node-name=n"][..]), ("readiness-coordinator", &["--log-format=json"])]
    {
        let mut command = Process::command(binary(program), arguments);
        command.env("KUBECONFIG", folder.path().join("missing"));
        let mut process = Process::start(command, folder.path().join(program)).unwrap();
        assert_eq!(process.exit().await.code(), Some(1));
        let log = process.log();
        assert!(log.lines().count() == 1 && log.contains("cannot use KUBECONFIG"), "{log}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&log).is_ok(), program == "readiness-coordinator");
    }
}

#[tokio::test]
async fn a_starting_agent_lists_the_rules_live_only_if_it_has_something_to_write() {
    let cluster = Cluster::start().await;
    cluster.add_rule("r", json!({})).await;
    for (name, status, live_lists) in [("passing", "True", 0), ("failing", "False", 1)] {
        cluster.add_node(name, status).await;
        let proxy = Proxy::start(&cluster, "agent").await;
        let _agent = cluster.daemon("readiness-agent", &proxy.kubeconfig, &["--node-name", name]).ready().await;
        let is_live = |request: &str| request.contains("nodereadinessrules") && !request.contains("resourceVersion=");
        assert_eq!(proxy.requests().iter().filter(|(_, request)| is_live(request)).count(), live_lists);
    }
}
