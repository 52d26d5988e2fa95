//! What users and other controllers do to the cluster meanwhile. It goes through an API server that is spared the faults.

use std::{collections::BTreeSet, fs, path::PathBuf};

use fastrand::Rng;
use readiness_common::client::{
    Client, Patch,
    paths::{self, NODES, PROBES, RULES},
};
use readiness_tests::{ago, condition, items, merge, node, probe, rule};
use serde_json::{Value, json};

use crate::judge::{CAPPED, PREVIEW, version};

pub const NAMES: [&str; 3] = ["n0", "n1", "n2"];
const CONDITIONS: [&str; 2] = ["example.com/A", "example.com/B"];
/// Its probe looks for a file on each host.
pub const PROBED: &str = "example.com/p";

pub struct Churn {
    client: Client,
    random: Rng,
    made: usize,
    hosts: tempfile::TempDir,
    /// The versions of Nodes that it wrote.
    pub written: BTreeSet<u64>,
}

impl Churn {
    pub async fn start(client: &Client, random: Rng) -> Self {
        let hosts = tempfile::tempdir().unwrap();
        let mut churn = Self { client: client.clone(), random, made: 0, hosts, written: BTreeSet::new() };
        for name in NAMES {
            fs::create_dir(churn.host_root(name)).unwrap();
            churn.add_node(name).await;
        }
        let check = json!({"nodeSelector": {"matchLabels": {"pool": null, "kubernetes.io/os": "linux"}}, "file": {"path": "/ok"}, "failureThreshold": 1});
        client.create::<Value>(PROBES, &probe("p", check)).await.unwrap();
        // Two rules that never let go, so that every release from one and every hold by the other is judged.
        let capped = json!({"conditions": wanting(CONDITIONS[1]), "taint": {"key": CAPPED}, "maxHeld": 1});
        for (name, spec) in [("steady", json!({"conditions": wanting(CONDITIONS[0])})), ("steady-capped", capped)] {
            client.create::<Value>(RULES, &rule(name, spec)).await.unwrap();
        }
        churn.add_rule(None).await;
        churn
    }

    pub fn host_root(&self, name: &str) -> PathBuf {
        self.hosts.path().join(name)
    }

    /// Whether the probe's check passes on this host.
    pub fn works(&self, name: &str) -> bool {
        self.host_root(name).join("ok").exists()
    }

    /// Renews the heartbeats of the conditions that it writes, as a monitor does after a reboot.
    pub async fn beat(&mut self, node: &Value) {
        let written = items(&node["status"]["conditions"]).iter().filter(|each| each["type"] != PROBED);
        let beats: Vec<_> = written.map(|each| json!({"type": each["type"], "lastHeartbeatTime": ago(0)})).collect();
        self.report(readiness_tests::text(&node["metadata"]["name"]), json!({"conditions": beats})).await;
    }

    pub async fn step(&mut self) {
        let name = self.pick(&NAMES);
        match self.random.u8(..100) {
            0..26 => {
                let (kind, status) = (self.pick(&CONDITIONS), self.pick(&["True", "False", "False"]));
                self.report(name, json!({"conditions": [condition(kind, status, ago(0))]})).await;
            }
            26..32 if self.works(name) => fs::remove_file(self.host_root(name).join("ok")).unwrap(),
            26..32 => fs::write(self.host_root(name).join("ok"), "yes").unwrap(),
            32..35 => {
                let boot = format!("boot-{}", self.random.u64(2..));
                self.report(name, json!({"nodeInfo": {"bootID": boot}})).await;
            }
            35..43 => {
                let labels = json!({"pool": self.pick(&["a", "a", "b"]), "canary": self.pick(&["yes", "no"])});
                self.patch(&paths::named(NODES, name), Patch::Merge, json!({"metadata": {"labels": labels}})).await;
            }
            43..70 => self.toggle_foreign(name).await,
            70..73 => {
                self.client.delete(&paths::named(NODES, name)).await.unwrap();
                self.add_node(name).await;
            }
            _ => self.change_rules().await,
        }
    }

    async fn toggle_foreign(&mut self, name: &str) {
        let (path, key) = (paths::named(NODES, name), self.pick(&["other/x", "other/y", PREVIEW]));
        let node: Value = self.client.get(&path).await.unwrap();
        let (found, mut taints): (Vec<_>, Vec<_>) =
            items(&node["spec"]["taints"]).iter().cloned().partition(|taint| taint["key"] == key);
        taints.extend(
            found.is_empty().then(|| json!({"key": key, "effect": "NoSchedule", "timeAdded": "2020-01-01T00:00:00Z"})),
        );
        let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {"other/note": found.is_empty().then_some(key)}});
        self.patch(&path, Patch::Merge, json!({"metadata": metadata, "spec": {"taints": taints}})).await;
    }

    async fn change_rules(&mut self) {
        let mut rules: Vec<Value> = self.client.list(RULES).await.unwrap();
        rules.retain(|rule| !readiness_tests::text(&rule["metadata"]["name"]).starts_with("steady"));
        let Some(chosen) = self.random.choice(&rules) else { return self.add_rule(None).await };
        let path = paths::named(RULES, readiness_tests::text(&chosen["metadata"]["name"]));
        let is_preview = chosen["spec"]["taint"]["key"] == PREVIEW;
        let suspended = chosen["metadata"]["annotations"]["readiness.k8s.io/suspend"].is_string();
        let patch = match self.random.u8(..12) {
            0..2 if rules.len() < 6 => return self.add_rule(None).await,
            2..5 if rules.len() < 6 && !is_preview => return self.add_rule(Some(chosen)).await,
            5..7 if !is_preview => json!({"spec": {"dryRun": chosen["spec"]["dryRun"] != true}}),
            7..9 => json!({"metadata": {"annotations": {"readiness.k8s.io/suspend": (!suspended).then_some("true")}}}),
            9 => json!({"metadata": {"finalizers": null}}),
            _ => return self.client.delete(&path).await.unwrap(),
        };
        readiness_common::client::optional(self.client.patch::<Value>(&path, Patch::Merge, &patch).await).unwrap();
    }

    async fn add_rule(&mut self, replaced: Option<&Value>) {
        self.made += 1;
        let key = self.pick(&["readiness.k8s.io/t", "readiness.k8s.io/u", "readiness.k8s.io/v", PREVIEW]);
        let mut spec = json!({
            "nodeSelector": {"matchLabels": {"canary": self.pick(&[None, None, Some("yes")])}},
            "conditions": wanting(self.pick(&[CONDITIONS[0], CONDITIONS[1], PROBED])),
            "enforcementMode": self.pick(&["continuous", "bootstrap-only"]),
            "taint": {"key": key},
            "dryRun": key == PREVIEW,
            "holdAfter": self.pick(&[None, None, Some("1s")]),
            "releaseAfter": self.pick(&[None, None, Some("1s")]),
            "maxHeld": self.pick(&[None, None, Some(1)]),
            "rearmOnReboot": self.pick(&[None, Some(true)]),
        });
        if let Some(replaced) = replaced {
            let heir = json!({"replaces": [replaced["metadata"]["name"]], "taint": replaced["spec"]["taint"], "dryRun": false});
            merge(&mut spec, &heir);
        }
        self.client.create::<Value>(RULES, &rule(&format!("r{}", self.made), spec)).await.unwrap();
    }

    async fn add_node(&mut self, name: &str) {
        self.written.insert(version(&self.client.create(NODES, &node(name, json!({}))).await.unwrap()));
    }

    async fn report(&mut self, name: &str, status: Value) {
        self.patch(&paths::status_of(NODES, name), Patch::Strategic, json!({"status": status})).await;
    }

    async fn patch(&mut self, path: &str, kind: Patch, patch: Value) {
        match self.client.patch(path, kind, &patch).await {
            Ok(node) => drop(self.written.insert(version(&node))),
            Err(error) => assert!(error.is_conflict(), "{error}"),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}

fn wanting(kind: &str) -> Value {
    json!([{"type": kind, "requiredStatus": "True"}])
}
