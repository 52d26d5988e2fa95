//! The simulation's store is no authority on Kubernetes. Here it gets the same requests as a real API server.

use readiness_common::{
    api::API_VERSION,
    call::{
        Patch, Reply, Request, Verb,
        paths::{self, EVALUATIONS, NODES, RULES},
    },
};
use readiness_sim::store::{Kind, Store};
use readiness_tests::*;
use serde_json::{Value, json};

/// In a request, these stand for the object's latest resourceVersion, its first, and one that is far ahead.
const LATEST: &str = "LATEST";
const FIRST: &str = "FIRST";
const AHEAD: &str = "999999999";

/// What one of the two has made of one object.
#[derive(Default)]
struct Side {
    /// Every resourceVersion that it has shown, oldest first.
    versions: Vec<String>,
}

impl Side {
    fn fill_in(&self, Request { verb, path }: &Request) -> Request {
        let version = |found: Option<&String>| found.cloned().unwrap_or_default();
        let fill = |text: &str| {
            text.replace(LATEST, &version(self.versions.last())).replace(FIRST, &version(self.versions.first()))
        };
        let verb = match verb {
            Verb::Patch(kind, patch) => Verb::Patch(*kind, serde_json::from_str(&fill(&patch.to_string())).unwrap()),
            other => other.clone(),
        };
        Request { verb, path: fill(path) }
    }

    /// The code of a refusal, or else all of the answer that the state machines read.
    fn gist(&mut self, verb: &Verb, reply: Reply) -> Value {
        match (verb, reply.map(|body| serde_json::from_slice::<Value>(&body).unwrap())) {
            (_, Err(error)) => json!(error.code()),
            (Verb::Delete, Ok(_)) => json!("deleted"),
            (Verb::ListMetadata, Ok(list)) => items(&list["items"]).iter().map(|item| self.metadata(item)).collect(),
            (_, Ok(object)) => self.object(&object),
        }
    }

    fn object(&mut self, object: &Value) -> Value {
        let status = &object["status"];
        let mut conditions = items(&status["conditions"]).to_vec();
        conditions.sort_by_key(|condition| condition["type"].to_string());
        let status = json!([conditions, status["nodeInfo"]["bootID"], status["observedGeneration"], status["state"]]);
        json!({"metadata": self.metadata(object), "spec": object["spec"], "status": status})
    }

    /// Versions are numbered in the order in which they were first seen.
    fn metadata(&mut self, object: &Value) -> Value {
        let metadata = &object["metadata"];
        let version = text(&metadata["resourceVersion"]).to_owned();
        if !self.versions.contains(&version) {
            self.versions.push(version.clone());
        }
        let same = ["name", "labels", "annotations", "finalizers", "generation"].map(|key| &metadata[key]);
        let set = ["uid", "creationTimestamp", "deletionTimestamp"].map(|key| metadata[key].is_string());
        json!([same, set, self.versions.iter().position(|seen| *seen == version)])
    }
}

/// Sends each request to both, reads the object back after each, and then compares what a watch is sent.
async fn compare(cluster: &Cluster, kind: Kind, requests: &[Request]) {
    let (mut store, mut real, mut simulated) = (Store::default(), Side::default(), Side::default());
    let read_back = Request::get(paths::named(kind.path(), "x"));
    for request in requests {
        for sent in [request, &read_back] {
            let expected = real.gist(&sent.verb, cluster.client.perform(&real.fill_in(sent)).await);
            let actual = simulated.gist(&sent.verb, store.serve(&simulated.fill_in(sent), 0));
            assert_eq!(actual, expected, "{sent:?}, after {request:?}");
        }
    }
    let changes = store.between(simulated.versions[0].parse().unwrap(), store.revision());
    let actual: Vec<_> = changes.iter().map(|version| (version.is_gone, simulated.object(&version.json))).collect();
    let events = watch(cluster, kind, &real.versions[0]).await;
    let expected: Vec<_> =
        events.iter().map(|event| (event["type"] == "DELETED", real.object(&event["object"]))).collect();
    assert_eq!(actual, expected, "the watch of {kind:?}s");
}

/// All that a watch is sent until the server closes it, as it was asked to.
async fn watch(cluster: &Cluster, kind: Kind, from: &str) -> Vec<Value> {
    let path = format!("{}&watch=true&timeoutSeconds=5&resourceVersion={from}", paths::only(kind.path(), "x"));
    let body = cluster.client.perform(&Request::get(path)).await.unwrap();
    serde_json::Deserializer::from_slice(&body).into_iter().map(Result::unwrap).collect()
}

fn merge_into(kind: Kind, patch: Value) -> Request {
    Request::patch(paths::named(kind.path(), "x"), Patch::Merge, patch)
}

fn annotate(kind: Kind, version: &str, value: Option<&str>) -> Request {
    merge_into(kind, json!({"metadata": {"resourceVersion": version, "annotations": {"a/b": value}}}))
}

fn delete(kind: Kind) -> Request {
    Request::delete(paths::named(kind.path(), "x"))
}

fn replace_status(collection: &str, version: &str, status: Value) -> Request {
    let meta = serde_json::from_value(json!({"name": "x", "resourceVersion": version})).unwrap();
    Request::replace_status(collection, &meta, &status)
}

/// Creates `object`, tries what is the same for every kind, then `particular`, and deletes it.
fn life_of(kind: Kind, object: Value, particular: impl IntoIterator<Item = Request>) -> Vec<Request> {
    let mut requests = vec![
        merge_into(kind, json!({})),
        Request::create(kind.path(), object.clone()),
        Request::create(kind.path(), object),
        annotate(kind, LATEST, Some("1")),
        annotate(kind, LATEST, Some("1")),
        annotate(kind, FIRST, Some("1")),
        annotate(kind, FIRST, Some("2")),
        annotate(kind, AHEAD, Some("2")),
        annotate(kind, LATEST, None),
        Request::list_metadata(kind.path()),
    ];
    requests.extend(particular);
    requests.extend([delete(kind), delete(kind), annotate(kind, LATEST, Some("3"))]);
    requests
}

fn of_a_node() -> Vec<Request> {
    let report = |version, conditions: Value| {
        let metadata = json!({"resourceVersion": version, "annotations": {"a/probe": "1"}});
        let patch =
            json!({"metadata": metadata, "spec": {"unschedulable": true}, "status": {"conditions": conditions}});
        Request::patch(paths::status_of(NODES, "x"), Patch::Strategic, patch)
    };
    let [first, second] = ["a/A", "a/B"].map(|kind| condition(kind, "True", ago(60)));
    let taints = |taints: Value| json!({"spec": {"taints": taints}, "status": {"nodeInfo": {"bootID": "ignored"}}});
    let object = node("x", json!({"spec": {"taints": [{"key": "a/first", "effect": "NoSchedule"}]}}));
    life_of(
        Kind::Node,
        object,
        [
            merge_into(Kind::Node, taints(json!([{"key": TAINT, "effect": "NoSchedule"}]))),
            merge_into(Kind::Node, taints(json!([]))),
            Request::patch(paths::named(NODES, "x") + "?dryRun=All", Patch::Merge, json!({})),
            report(LATEST, json!([first])),
            report(FIRST, json!([second])),
            report(LATEST, json!([second])),
            report(LATEST, json!([{"type": "a/A", "status": "False"}])),
            report(LATEST, json!([{"type": "a/A", "$patch": "delete"}, {"type": "a/B", "$patch": "delete"}])),
        ],
    )
}

fn of_a_rule() -> Vec<Request> {
    let finalizers = |names: &[&str]| merge_into(Kind::Rule, json!({"metadata": {"finalizers": names}}));
    let no_older_than = |version| Request::get(paths::with(&paths::named(RULES, "x"), "resourceVersion", version));
    // The store knows no schema, so it neither fills in defaults nor validates.
    let mut object = rule("x", json!({"dryRun": false}));
    object["status"] = json!({"observedGeneration": 7});
    life_of(
        Kind::Rule,
        object,
        [
            merge_into(Kind::Rule, json!({"spec": {"holdAfter": "5s"}, "status": {"observedGeneration": 7}})),
            replace_status(RULES, LATEST, json!({"observedGeneration": 2})),
            replace_status(RULES, LATEST, json!({"observedGeneration": 2})),
            replace_status(RULES, FIRST, json!({"observedGeneration": 3})),
            no_older_than(LATEST),
            no_older_than(AHEAD),
            finalizers(&["a/first"]),
            delete(Kind::Rule),
            delete(Kind::Rule),
            finalizers(&["a/first", "a/second"]),
            finalizers(&[]),
        ],
    )
}

fn of_a_lease() -> Vec<Request> {
    let claim = |version| json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": ""}});
    let object = json!({"metadata": {"name": "x"}, "spec": {"holderIdentity": "a", "leaseDurationSeconds": 15}});
    life_of(Kind::Lease, object, [FIRST, LATEST].map(|version| merge_into(Kind::Lease, claim(version))))
}

fn of_an_evaluation() -> Vec<Request> {
    let mut object = json!({"apiVersion": API_VERSION, "kind": "NodeReadinessEvaluation", "spec": {"nodeName": "x"}});
    object["metadata"] = json!({"name": "x"});
    life_of(Kind::Evaluation, object, [replace_status(EVALUATIONS, LATEST, json!({"state": "Available"}))])
}

#[tokio::test]
async fn the_simulations_store_answers_as_the_api_server_does() {
    let cluster = Cluster::start().await;
    tokio::join!(
        async { compare(&cluster, Kind::Node, &of_a_node()).await },
        async { compare(&cluster, Kind::Rule, &of_a_rule()).await },
        async { compare(&cluster, Kind::Lease, &of_a_lease()).await },
        async { compare(&cluster, Kind::Evaluation, &of_an_evaluation()).await },
    );
}

/// As after a restore from backup.
#[tokio::test]
async fn a_watch_from_a_version_that_the_server_has_yet_to_reach_is_accepted_and_gets_nothing() {
    let cluster = Cluster::with(Options { frequent_progress: false, ..Options::default() }).await.unwrap();
    let (events, _) = tokio::join!(watch(&cluster, Kind::Node, AHEAD), cluster.add_node("x", "True"));
    assert_eq!(events, [Value::Null; 0]);
}
