//! What happened, in words. A run is told only when it is replayed, after it has failed.

use serde_json::Value;

use crate::{
    clock::Millis,
    store::{Change, Version},
};

#[derive(Default)]
pub struct Story {
    pub is_told: bool,
    /// The time, the node that it concerns if only one, and the words.
    lines: Vec<(Millis, Option<String>, String)>,
}

impl Story {
    pub fn tell(&mut self, time: Millis, node: Option<&str>, words: impl FnOnce() -> String) {
        if self.is_told {
            self.lines.push((time, node.map(Into::into), words()));
        }
    }

    /// Without the lines about nodes other than `node`.
    pub fn lines(&self, node: Option<&str>) -> Vec<String> {
        let bears_on_it = |about: &Option<String>| about.as_deref().zip(node).is_none_or(|(about, node)| about == node);
        let lines = self.lines.iter().filter(|(_, about, _)| bears_on_it(about));
        lines.map(|(time, _, words)| format!("{:8.3}  {words}", *time as f64 / 1000.)).collect()
    }
}

pub fn describe(Change { before, after }: &Change) -> String {
    let (name, version) = (&after.name, after.number);
    let words = match before {
        _ if after.is_gone => "gone".into(),
        None => format!("created {}", differences("", &Value::Null, &after.json).join(", ")),
        Some(before) => differences("", &before.json, &after.json).join(", "),
    };
    shorten(&format!("{name}@{version}: {words}"))
}

/// A Node's labels, taints and holds.
pub fn summarize(node: &Version) -> String {
    let annotations = node.json["metadata"]["annotations"].as_object().into_iter().flatten();
    let holds: Vec<_> = annotations.filter(|(key, _)| key.contains("/held-")).map(|(_, record)| record).collect();
    let (labels, taints) = (&node.json["metadata"]["labels"], &node.json["spec"]["taints"]);
    shorten(&format!("{} has labels {labels}, taints {taints} and holds {}", node.name, serde_json::json!(holds)))
}

/// Leaves of a UID its last four digits, and of a time its minutes and seconds.
fn shorten(words: &str) -> String {
    let noise = ["readiness.k8s.io/", "example.com/", "\\", "\"", "00000000-0000-0000-0000-00000000", "2027-01-15T08:"];
    noise.into_iter().fold(words.into(), |words, noise| words.replace(noise, ""))
}

fn differences(key: &str, before: &Value, after: &Value) -> Vec<String> {
    let is_noise = ["resourceVersion", "generation", "name", "apiVersion", "kind", "nodeEvaluations", "appliedNodes"];
    if before == after || is_noise.contains(&key) {
        return Vec::new();
    }
    match (before, after) {
        (_, Value::Array(items)) if key == "conditions" && items.iter().all(|item| item["status"].is_string()) => {
            conditions(before.as_array().map_or(&[], Vec::as_slice), items)
        }
        (Value::Object(_) | Value::Null, Value::Object(_)) | (Value::Object(_), Value::Null) => {
            let mut keys: Vec<_> = [before, after].into_iter().filter_map(Value::as_object).flatten().collect();
            keys.sort_by_key(|(key, _)| *key);
            keys.dedup_by_key(|(key, _)| *key);
            keys.into_iter().flat_map(|(key, _)| differences(key, &before[key], &after[key])).collect()
        }
        (_, Value::Null) => vec![format!("no {key}")],
        _ => vec![format!("{key}={after}")],
    }
}

fn conditions(before: &[Value], after: &[Value]) -> Vec<String> {
    let gone = before.iter().filter(|old| after.iter().all(|new| new["type"] != old["type"]));
    let written = after.iter().filter(|new| !before.contains(new));
    let written = written.map(|new| format!("{}={} since {}", new["type"], new["status"], new["lastTransitionTime"]));
    gone.map(|old| format!("no {}", old["type"])).chain(written).collect()
}
