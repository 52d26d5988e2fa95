//! What the CRDs refuse by themselves, with no webhook installed.

use readiness_common::client::paths::{self, PROBES, RULES};
use readiness_tests::*;
use serde_json::{Value, json};

fn selecting(expression: Value) -> Value {
    json!({"nodeSelector": {"matchLabels": null, "matchExpressions": [expression]}})
}

fn keyed(key: &str) -> Value {
    json!({"taint": {"key": key}})
}

fn refused_rules() -> Vec<(Value, &'static str)> {
    let wanted = |kind: &str| json!({"type": kind, "requiredStatus": "True"});
    let defaulted = |status| json!([{"type": "a", "requiredStatus": "True", "defaultStatus": status}]);
    let mut table = vec![
        (json!({"nodeSelector": null}), "Required value"),
        (json!({"nodeSelector": {"matchLabels": null}}), "nodeSelector must not be empty"),
        (json!({"nodeSelector": {"matchLabels": {"pool": null}}}), "nodeSelector must not be empty"),
        (json!({"nodeSelector": {"matchLabels": null, "matchExpressions": []}}), "nodeSelector must not be empty"),
        (selecting(json!({"key": "a", "operator": "Like"})), "matchExpressions[0].operator"),
        (selecting(json!({"key": "a", "operator": "In"})), "matchExpressions[0].values"),
        (selecting(json!({"key": "a", "operator": "NotIn", "values": []})), "matchExpressions[0].values"),
        (selecting(json!({"key": "a", "operator": "Exists", "values": ["x"]})), "matchExpressions[0].values"),
        (selecting(json!({"key": "a b", "operator": "Exists"})), "matchExpressions[0].key"),
        (selecting(json!({"key": "a", "operator": "In", "values": ["x y"]})), "matchExpressions[0].values[0]"),
        (json!({"nodeSelector": {"matchLabels": {"A.io/x": "y"}}}), "matchLabels"),
        (json!({"nodeSelector": {"matchLabels": {"x": "-y"}}}), "matchLabels"),
        (keyed("example.com/x"), "taint key must start with 'readiness.k8s.io/'"),
        (keyed("readiness.k8s.io/a/b"), "exactly one '/' separator"),
        (keyed("readiness.k8s.io/"), "name part must be 1-63 characters"),
        (keyed(&format!("readiness.k8s.io/{}", "a".repeat(64))), "name part must be 1-63 characters"),
        (keyed("readiness.k8s.io/a b"), "must consist of alphanumeric characters"),
        (keyed("readiness.k8s.io/-a"), "must start and end with an alphanumeric character"),
        (json!({"taint": {"value": "a b"}}), "taint.value"),
        (json!({"taint": {"value": "a".repeat(64)}}), "taint.value"),
        (json!({"taint": {"effect": "Evict"}}), "taint.effect"),
        (json!({"enforcementMode": "bootstrap-only", "conditions": defaulted("False")}), "bootstrap-only"),
        (json!({"enforcementMode": "bootstrap-only", "conditionPolicy": "anyOf"}), "bootstrap-only"),
        (json!({"conditionPolicy": "anyOf", "conditions": defaulted("True")}), "anyOf"),
        (json!({"conditions": []}), "spec.conditions"),
        (json!({"conditions": [wanted("a"), wanted("a")]}), "Duplicate value"),
        (json!({"conditions": [wanted(&"a".repeat(317))]}), "conditions[0].type"),
        (json!({"conditions": (0..33).map(|n| wanted(&format!("c{n}"))).collect::<Vec<_>>()}), "spec.conditions"),
        (json!({"timeout": {"after": "1m", "action": "Release"}}), "timeout.action"),
        (json!({"timeout": {"after": "soon"}}), "timeout.after"),
        (json!({"maxAge": "0s"}), "maxAge"),
    ];
    for field in ["holdAfter", "releaseAfter", "maxAge"] {
        let values = [
            json!("5"),
            json!("-1s"),
            json!("1s-1s"),
            json!("8761h"),
            json!("999999999h"),
            json!("9".repeat(40) + "s"),
            json!(5),
        ];
        table.extend(values.map(|value| (json!({field: value}), field)));
    }
    table.extend(
        [json!(-1), json!("101%"), json!("-5%"), json!("5"), json!(1.5), json!(1u64 << 40)]
            .map(|value| (json!({"maxHeld": value}), "maxHeld")),
    );
    table
}

/// The verdict of `kubectl readiness preview`, which must be the CRD's: `Err` with what it says is wrong with `object`.
async fn previewed(cluster: &Cluster, object: &Value) -> Result<(), String> {
    let files =
        json!([object, rule("sound", json!({"dryRun": true, "taint": {"effect": "PreferNoSchedule"}}))]).to_string();
    let about_it = format!("error: standard input: {}: spec", text(&object["metadata"]["name"]));
    match crate::cli::run(cluster, "preview -f -", files.as_bytes()).await {
        (0, _) => Ok(()),
        (2, printed) if !printed.is_empty() && printed.lines().all(|line| line.starts_with(&about_it)) => Err(printed),
        (code, printed) => panic!("{object}: exit {code} is no verdict\n{printed}"),
    }
}

#[tokio::test]
async fn the_crds_refuse_bad_objects_with_a_reason_and_accept_good_ones() {
    let cluster = Cluster::start().await;
    let attempt =
        async |path, object: &Value| cluster.client.create::<Value>(&paths::with(path, "dryRun", "All"), object).await;
    let refused = async |path, object: &Value, words: &str| {
        let message = attempt(path, object).await.expect_err(&object.to_string()).to_string();
        assert!(message.contains(words), "{object}: {message:?} lacks {words:?}");
        let printed = previewed(&cluster, object).await.expect_err(&object.to_string());
        assert!(printed.contains(words), "{object}: {printed:?} lacks {words:?}");
    };
    for (changes, words) in refused_rules() {
        refused(RULES, &rule("r", changes), words).await;
    }
    let mut bare = rule("r", json!({}));
    merge(&mut bare, &json!({"spec": null}));
    refused(RULES, &bare, "Required value").await;
    refused(RULES, &rule("r", json!({"replaces": ["r"]})), "cycle").await;

    let good = [
        keyed("startup-taint.cluster-autoscaler.kubernetes.io/a_b.c"),
        keyed(&format!("status-taint.cluster-autoscaler.kubernetes.io/{}", "a".repeat(63))),
        selecting(json!({"key": "example.com/a", "operator": "NotIn", "values": [""]})),
        json!({"holdAfter": "0", "releaseAfter": "1h30m", "maxAge": "1.5s", "maxHeld": "100%", "timeout": {"after": "8760h"}}),
        json!({"maxHeld": 0, "rearmOnReboot": true, "replaces": ["other"], "taint": {"value": ""}}),
    ];
    for rule in good.map(|changes| rule("r", changes)) {
        attempt(RULES, &rule).await.unwrap();
        previewed(&cluster, &rule).await.unwrap();
    }

    let tcp = json!({"port": 1});
    let probes = [
        (json!({}), "exactly one check"),
        (json!({"tcp": tcp, "http": tcp}), "exactly one check"),
        (json!({"tcp": tcp, "conditionType": "Ready"}), "domain prefix"),
        (json!({"tcp": tcp, "period": "500ms"}), "at least 1s"),
        (json!({"tcp": tcp, "nodeSelector": {"matchLabels": null}}), "nodeSelector must not be empty"),
        (json!({"tcp": {"port": 70000}}), "tcp.port"),
        (json!({"tcp": {"port": 1, "address": "example.com"}}), "tcp.address"),
        (json!({"http": {"port": 1, "path": "@example.com/"}}), "http.path"),
        (json!({"http": {"port": 1, "headers": [{"name": "a", "value": "b\r\nc: d"}]}}), "headers[0].value"),
        (json!({"file": {"path": "/a/../b"}}), "no '..'"),
        (json!({"daemonSet": {"namespace": "a"}}), "exactly one of name and selector"),
        (json!({"resource": {"name": "a", "min": "lots"}}), "must be a quantity"),
        (json!({"pressure": {"resource": "cpu", "max": 101}}), "pressure.max"),
    ];
    for (changes, words) in probes {
        refused(PROBES, &probe("p", changes), words).await;
    }
}

#[tokio::test]
async fn only_timing_and_dry_run_may_be_edited() {
    let cluster = Cluster::start().await;
    cluster.add_rule("r", json!({})).await;
    let edits = [
        (json!({"nodeSelector": {"matchLabels": {"pool": "b"}}}), "nodeSelector"),
        (json!({"conditions": [{"type": CONDITION, "requiredStatus": "False"}]}), "conditions"),
        (json!({"conditionPolicy": "anyOf"}), "conditionPolicy"),
        (json!({"enforcementMode": "bootstrap-only"}), "enforcementMode"),
        (json!({"replaces": ["other"]}), "replaces"),
        (keyed("readiness.k8s.io/other"), "taint.key"),
        (json!({"taint": {"value": "v"}}), "taint.value"),
        (json!({"taint": {"effect": "NoExecute"}}), "taint.effect"),
    ];
    for (spec, field) in edits {
        let message = cluster.try_patch(RULES, "r", json!({"spec": spec})).await.unwrap_err().to_string();
        assert!(message.contains(&format!("{field} is immutable")) && message.contains("spec.replaces"), "{message}");
    }
    let found =
        async |field| cluster.client.list_metadata(&paths::with(RULES, "fieldSelector", field)).await.unwrap().len();
    assert_eq!(
        found("spec.dryRun=false,spec.enforcementMode=continuous,spec.taint.key=readiness.k8s.io/test").await,
        1
    );
    cluster
        .edit_rule("r", json!({"conditionPolicy": "allOf", "dryRun": true, "holdAfter": "1m", "maxHeld": "5%"}))
        .await;
    assert_eq!(found("spec.dryRun=false").await, 0);

    cluster.create(PROBES, &probe("p", json!({"tcp": {"port": 1}}))).await;
    cluster.patch(PROBES, "p", json!({"spec": {"tcp": null, "file": {"path": "/x"}}})).await;
    let renamed = cluster.try_patch(PROBES, "p", json!({"spec": {"conditionType": "example.com/other"}})).await;
    assert!(renamed.unwrap_err().to_string().contains("conditionType is immutable"));
}
