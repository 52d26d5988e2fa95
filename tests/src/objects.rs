//! Making, changing and waiting for Nodes, rules and probes, as plain JSON.

use jiff::Timestamp;
use readiness_common::{
    api::{API_VERSION, GROUP, Time},
    client::{Error, Patch, optional, paths},
};
use serde_json::{Value, json};

use crate::{Cluster, eventually};

pub const TAINT: &str = "readiness.k8s.io/test";
pub const CONDITION: &str = "example.com/Ready";

/// Applies `patch` as a JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().and_then(|target| target.remove(key))),
            _ => merge(&mut target[key], value),
        }
    }
}

/// A continuous rule that wants `CONDITION` on `pool=a` and holds with `TAINT`, with `changes` merged into its spec.
pub fn rule(name: &str, changes: Value) -> Value {
    let mut spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "conditions": [{"type": CONDITION, "requiredStatus": "True"}],
        "taint": {"key": TAINT, "effect": "NoSchedule"},
        "enforcementMode": "continuous",
    });
    merge(&mut spec, &changes);
    json!({"apiVersion": API_VERSION, "kind": "NodeReadinessRule", "metadata": {"name": name}, "spec": spec})
}

/// A probe that publishes `example.com/<name>` on `pool=a` each second, with `changes` merged into its spec.
pub fn probe(name: &str, changes: Value) -> Value {
    let mut spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "conditionType": format!("example.com/{name}"),
        "period": "1s",
    });
    merge(&mut spec, &changes);
    json!({"apiVersion": API_VERSION, "kind": "NodeReadinessProbe", "metadata": {"name": name}, "spec": spec})
}

/// A Node in `pool=a` that pods fit on, with `changes` merged in.
pub fn node(name: &str, changes: Value) -> Value {
    let capacity = json!({"cpu": "4", "memory": "16Gi", "pods": "500"});
    let mut node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": "a", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": capacity, "allocatable": capacity, "nodeInfo": {"bootID": "boot-1"}},
    });
    merge(&mut node, &changes);
    node
}

pub fn condition(kind: &str, status: &str, time: Timestamp) -> Value {
    let time = Time::from(time);
    json!({"type": kind, "status": status, "lastTransitionTime": time, "lastHeartbeatTime": time})
}

/// A whole second, as the API stores times.
pub fn ago(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() - seconds).expect("a time in range")
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == key)
}

/// Whether these versions of a Node have `TAINT`, with repeats left out.
pub fn taint_changes(versions: &[Value]) -> Vec<bool> {
    let mut changes: Vec<_> = versions.iter().map(|node| has_taint(node, TAINT)).collect();
    changes.dedup();
    changes
}

/// The keys of the Node's annotations that start with `readiness.k8s.io/<kind>`.
pub fn marks(node: &Value, kind: &str) -> Vec<String> {
    let keys = node["metadata"]["annotations"].as_object().into_iter().flat_map(|annotations| annotations.keys());
    keys.filter(|key| key.starts_with(&format!("readiness.k8s.io/{kind}"))).cloned().collect()
}

/// The entry of this type in the object's `status.conditions`, or null.
pub fn condition_of<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether `actual` has every field of `expected`. Lists must match item by item.
pub fn contains(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&actual[key], value)),
        Value::Array(list) => {
            items(actual).len() == list.len() && items(actual).iter().zip(list).all(|(a, b)| contains(a, b))
        }
        _ => actual == expected,
    }
}

impl Cluster {
    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.client.create(path, object).await.unwrap_or_else(|error| panic!("cannot create {object}: {error}"))
    }

    /// Adds the field `newer` to the CRD's spec, or to a part of it such as `/properties/tcp`, and creates `object`.
    pub async fn create_with_new_field(&self, collection: &str, within: &str, object: &Value) -> Value {
        let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec{within}/properties/newer");
        let field = json!([{"op": "add", "path": path, "value": {"type": "string"}}]);
        let crd = format!("{}.{GROUP}", collection.rsplit('/').next().unwrap_or_default());
        self.client.patch::<Value>(&paths::named(paths::CRDS, &crd), Patch::Json, &field).await.expect("a new field");
        let strict = paths::with(collection, "fieldValidation", "Strict");
        eventually("the new field", async || self.client.create(&strict, object).await).await
    }

    /// Adds a pod of DaemonSet `owner` in `default`, with the label `app=cni`, and returns its collection.
    pub async fn add_daemon_pod(&self, name: &str, owner: &str, node: &str) -> String {
        let owners =
            json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner, "uid": owner, "controller": true}]);
        let spec = json!({"nodeName": node, "containers": [{"name": "c", "image": "c"}]});
        let pods = paths::within(paths::PODS, "default");
        let metadata = json!({"name": name, "labels": {"app": "cni"}, "ownerReferences": owners});
        self.create(&pods, &json!({"metadata": metadata, "spec": spec})).await;
        pods
    }

    /// Sets the `Ready` condition of a pod in `default`, as of now.
    pub async fn set_pod(&self, name: &str, status: &str) {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": Time::from(Timestamp::now())});
        let path = paths::status_of(&paths::within(paths::PODS, "default"), name);
        self.client
            .patch::<Value>(&path, Patch::Strategic, &json!({"status": {"conditions": [ready]}}))
            .await
            .expect(name);
    }

    pub async fn get(&self, collection: &str, name: &str) -> Value {
        self.client.get(&paths::named(collection, name)).await.expect(name)
    }

    pub async fn try_patch(&self, collection: &str, name: &str, patch: Value) -> Result<Value, Error> {
        self.client.patch(&paths::named(collection, name), Patch::Merge, &patch).await
    }

    pub async fn patch(&self, collection: &str, name: &str, patch: Value) -> Value {
        self.try_patch(collection, name, patch).await.expect(name)
    }

    pub async fn delete(&self, collection: &str, name: &str) {
        self.client.delete(&paths::named(collection, name)).await.expect(name);
    }

    /// Returns the rule's UID.
    pub async fn add_rule(&self, name: &str, changes: Value) -> String {
        text(&self.create(paths::RULES, &rule(name, changes)).await["metadata"]["uid"]).into()
    }

    pub async fn edit_rule(&self, name: &str, spec: Value) {
        self.patch(paths::RULES, name, json!({"spec": spec})).await;
    }

    /// Adds a Node in `pool=a` whose `CONDITION` has `status`, or is absent if that is empty.
    pub async fn add_node(&self, name: &str, status: &str) -> Value {
        let conditions = Vec::from_iter((!status.is_empty()).then(|| condition(CONDITION, status, Timestamp::now())));
        self.create(paths::NODES, &node(name, json!({"status": {"conditions": conditions}}))).await
    }

    pub async fn node(&self, name: &str) -> Value {
        self.get(paths::NODES, name).await
    }

    pub async fn label(&self, node: &str, labels: Value) {
        self.patch(paths::NODES, node, json!({"metadata": {"labels": labels}})).await;
    }

    pub async fn annotate(&self, collection: &str, name: &str, annotations: Value) {
        self.patch(collection, name, json!({"metadata": {"annotations": annotations}})).await;
    }

    /// Writes to a Node's status as a kubelet does.
    pub async fn report(&self, node: &str, status: Value) -> Value {
        self.client
            .patch(&paths::status_of(paths::NODES, node), Patch::Strategic, &json!({"status": status}))
            .await
            .expect(node)
    }

    /// Sets `CONDITION`, as of now.
    pub async fn set(&self, node: &str, status: &str) -> Value {
        self.set_at(node, status, Timestamp::now()).await
    }

    pub async fn set_at(&self, node: &str, status: &str, time: Timestamp) -> Value {
        self.report(node, json!({"conditions": [condition(CONDITION, status, time)]})).await
    }

    /// Moves the heartbeat of `CONDITION`, and nothing else.
    pub async fn beat(&self, node: &str, time: Timestamp) -> Value {
        self.report(node, json!({"conditions": [{"type": CONDITION, "lastHeartbeatTime": Time::from(time)}]})).await
    }

    pub async fn until(&self, collection: &str, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{name}: {what}"), async || {
            let mut object: Value =
                self.client.get(&paths::named(collection, name)).await.map_err(|error| json!(error.to_string()))?;
            object["metadata"]["managedFields"].take();
            if check(&object) { Ok(object) } else { Err(object) }
        })
        .await
    }

    pub async fn held(&self, node: &str) -> Value {
        self.until(paths::NODES, node, "held", |node| has_taint(node, TAINT) && !marks(node, "held-").is_empty()).await
    }

    pub async fn released(&self, node: &str) -> Value {
        self.until(paths::NODES, node, "released", |node| !has_taint(node, TAINT) && marks(node, "held-").is_empty())
            .await
    }

    /// Waits until the rule's status `contains` `expected`.
    pub async fn status(&self, rule: &str, expected: Value) -> Value {
        self.until(paths::RULES, rule, &expected.to_string(), |rule| contains(&rule["status"], &expected)).await
    }

    /// Waits until the object has this condition with this status, and returns the condition.
    pub async fn reports(&self, collection: &str, name: &str, kind: &str, status: &str) -> Value {
        let check = |object: &Value| condition_of(object, kind)["status"] == status;
        condition_of(&self.until(collection, name, &format!("{kind}={status}"), check).await, kind).clone()
    }

    pub async fn gone(&self, collection: &str, name: &str) {
        let absent = async || match optional(self.client.get::<Value>(&paths::named(collection, name)).await) {
            Ok(None) => Ok(()),
            other => Err(other),
        };
        eventually(&format!("{name} to go"), absent).await;
    }

    pub async fn events(&self, object: &str, reason: &str) -> Vec<Value> {
        let path =
            paths::with(paths::EVENTS, "fieldSelector", &format!("involvedObject.name={object},reason={reason}"));
        self.client.list(&path).await.expect("events")
    }

    /// Waits for an event about `object` whose message has `words`.
    pub async fn event(&self, object: &str, reason: &str, words: &str) -> Value {
        eventually(&format!("a {reason} event on {object} saying {words:?}"), async || {
            let events = self.events(object, reason).await;
            events.iter().find(|event| text(&event["message"]).contains(words)).cloned().ok_or(events)
        })
        .await
    }
}
