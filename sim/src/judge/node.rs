//! A Node's JSON, read as docs/concepts.md describes it.

use serde_json::Value;

use crate::clock::{Millis, parse};

pub const OURS: &str = "readiness.k8s.io/";

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn time(value: &Value) -> Option<Millis> {
    parse(value.as_str()?)
}

#[derive(Clone, Copy)]
pub struct Node<'a>(pub &'a Value);

impl<'a> Node<'a> {
    pub fn name(self) -> &'a str {
        text(&self.0["metadata"]["name"])
    }

    pub fn created(self) -> Millis {
        time(&self.0["metadata"]["creationTimestamp"]).unwrap_or_default()
    }

    pub fn boot_id(self) -> &'a Value {
        &self.0["status"]["nodeInfo"]["bootID"]
    }

    /// The keys of its taints under our prefix.
    pub fn taints(self) -> impl Iterator<Item = &'a str> {
        items(&self.0["spec"]["taints"]).iter().map(|taint| text(&taint["key"])).filter(|key| key.starts_with(OURS))
    }

    pub fn has_taint(self, key: &str) -> bool {
        self.taints().any(|found| found == key)
    }

    pub fn condition(self, kind: &str) -> Option<&'a Value> {
        items(&self.0["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
    }

    /// Those of its annotations that start with our prefix and `kind`: the rest of each key, and the value.
    pub fn notes(self, kind: &'a str) -> impl Iterator<Item = (&'a str, Value)> {
        let all = self.0["metadata"]["annotations"].as_object().into_iter().flatten();
        let ours = all.filter_map(move |(key, value)| Some((key.strip_prefix(OURS)?.strip_prefix(kind)?, value)));
        ours.map(|(uid, value)| (uid, serde_json::from_str(text(value)).unwrap_or_default()))
    }

    pub fn note(self, kind: &str, uid: &str) -> Option<Value> {
        serde_json::from_str(self.0["metadata"]["annotations"][format!("{OURS}{kind}{uid}")].as_str()?).ok()
    }

    pub fn is_released_by_hand(self, at: Millis) -> bool {
        time(&self.0["metadata"]["annotations"]["readiness.k8s.io/release-until"]).is_some_and(|until| at < until)
    }
}

pub const HELD: &str = "held-";
pub const COMPLETED: &str = "bootstrap-completed-";
pub const PASSED: &str = "passed-";
pub const BOOT: &str = "boot-";
pub const PROBE: &str = "probe-";
