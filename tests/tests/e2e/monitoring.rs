//! The leader's metrics, and the chart's dashboard against a real Prometheus.

use readiness_common::client::paths::{self, NODES, PROBES, RULES};
use readiness_tests::*;
use serde_json::{Value, json};

/// Takes node `a` through bootstrap, and leaves `b` held.
async fn busy_cluster() -> (Cluster, [Daemon; 3]) {
    let cluster = Cluster::start().await;
    let daemons = [cluster.coordinator(&[]).await, cluster.join("a", "False").await, cluster.join("b", "False").await];
    cluster.add_rule("r", json!({"enforcementMode": "bootstrap-only"})).await;
    cluster.create(PROBES, &probe("p", json!({"resource": {"name": "cpu"}}))).await;
    cluster.status("r", json!({"nodes": {"held": 2}})).await;
    cluster.set("a", "True").await;
    cluster.released("a").await;
    (cluster, daemons)
}

#[tokio::test]
async fn the_leader_exports_what_the_agents_did_and_forgets_a_deleted_rule() {
    let (cluster, [coordinator, _, holding]) = &busy_cluster().await;
    holding.shows(r#"agent_calls_total{purpose="enforce",result="ok"}"#, 1.).await;
    holding.shows(r#"agent_call_duration_seconds_count{purpose="rehearse"}"#, 1.).await;
    let odd = json!([{"type": "a\"b\\c\nd", "requiredStatus": "True"}]);
    cluster.add_rule("odd", json!({"conditions": odd, "nodeSelector": {"matchLabels": {"pool": "none"}}})).await;
    let stray =
        json!({"metadata": {"labels": {"pool": "b"}}, "spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}});
    cluster.create(NODES, &node("stray", stray)).await;
    let expected = [
        ("rules_total", 2.),
        (r#"rules{enforcement_mode="bootstrap-only",dry_run="false"}"#, 1.),
        (r#"rule_nodes{rule="r",state="held"}"#, 1.),
        (r#"rule_nodes{rule="r",state="released"}"#, 1.),
        (r#"rule_matched_nodes{rule="r"}"#, 2.),
        (r#"blocked_nodes{rule="r",condition="example.com/Ready"}"#, 1.),
        (r#"blocked_nodes{rule="odd",condition="a\"b\\c\nd"}"#, 0.),
        ("unowned_taints", 1.),
        (r#"nodes_by_state{rule="r",state="bootstrapping"}"#, 1.),
        (r#"nodes_by_state{rule="r",state="ready"}"#, 1.),
        (r#"taint_operations_total{rule="r",operation="add"}"#, 2.),
        (r#"taint_operations_total{rule="r",operation="remove"}"#, 1.),
        (r#"bootstrap_completed_total{rule="r"}"#, 1.),
        (r#"bootstrap_duration_seconds_count{rule="r"}"#, 1.),
        (r#"enforcement_latency_seconds_count{rule="r",operation="remove"}"#, 1.),
        (r#"reconciliation_latency_seconds_count{rule="r",operation="remove_taint"}"#, 1.),
        (r#"failures_total{rule="r""#, 0.),
        (r#"probe_nodes{probe="p",state="passing"}"#, 2.),
        ("build_info{version=", 1.),
        (r#"calls_total{purpose="finalizer",result="ok"}"#, 2.),
    ];
    for (series, value) in expected {
        coordinator.shows(series, value).await;
    }
    cluster.set("a", "False").await;
    for series in [
        "oldest_hold_seconds",
        "rule_last_reconciliation_timestamp_seconds",
        "evaluation_duration_seconds_count",
        "condition_failures_total",
    ] {
        eventually(series, async || {
            coordinator.metric(&format!("{series}{{rule=\"r\"")).await.filter(|value| *value > 0.).ok_or(())
        })
        .await;
    }
    cluster.delete(RULES, "r").await;
    coordinator.shows("rules_total", 1.).await;
    assert!(!web::get(coordinator.port, "/metrics").await.unwrap().1.contains(r#"rule="r""#));
}

fn queries(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            fields.values().flat_map(queries).chain(value["expr"].as_str().map(String::from)).collect()
        }
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn every_query_of_the_dashboard_returns_data_from_a_real_prometheus() {
    if std::process::Command::new("prometheus").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "prometheus is not on PATH");
        // Straight to the terminal: the test runner hides what a passing test prints.
        return drop(std::io::Write::write_all(
            &mut std::io::stderr(),
            b"SKIPPED the dashboard test: prometheus is not on PATH\n",
        ));
    }
    let (cluster, [coordinator, ..]) = &busy_cluster().await;
    let (config, port) = (cluster.folder().join("prometheus.yml"), free_port());
    let job = json!({"job_name": "coordinator", "scrape_interval": "500ms", "static_configs": [{"targets": [format!("127.0.0.1:{}", coordinator.port)]}]});
    std::fs::write(&config, json!({"scrape_configs": [job]}).to_string()).unwrap();
    let flags = [
        format!("--config.file={}", config.display()),
        format!("--storage.tsdb.path={}", cluster.folder().join("tsdb").display()),
        format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    let _prometheus =
        Process::start(Process::command("prometheus", &flags), cluster.folder().join("prometheus.log")).unwrap();
    let has_data = async |query: &str| {
        eventually(query, async || {
            let (_, body) = web::get(port, &paths::with("/api/v1/query", "query", query))
                .await
                .map_err(|error| error.to_string())?;
            let answer: Value = serde_json::from_str(&body).map_err(|_| body.clone())?;
            items(&answer["data"]["result"]).iter().any(|series| series["value"][1] != "NaN").then_some(()).ok_or(body)
        })
        .await;
    };
    has_data("node_readiness_leader").await;
    cluster.set("b", "True").await;

    let dashboard = std::fs::read_to_string(repository().join("charts/node-readiness/files/dashboard.json")).unwrap();
    let queries = queries(&serde_json::from_str(&dashboard).unwrap());
    assert!(queries.len() >= 10);
    for query in queries {
        has_data(&query.replace("$__rate_interval", "5m").replace("$rule", ".*")).await;
    }
}
