//! Nothing that is not ours is touched.

use serde_json::{Value, json};

use super::node::{Node, OURS, items, text};
use crate::cast::PROBED;

pub fn judge(before: Node<'_>, after: Node<'_>) -> Result<(), String> {
    if of_others(before) == of_others(after) {
        return Ok(());
    }
    Err("another writer's taint, annotation, label or condition was lost or brought back".into())
}

fn of_others(Node(node): Node<'_>) -> Value {
    let taints = items(&node["spec"]["taints"]).iter().filter(|taint| !text(&taint["key"]).starts_with(OURS));
    let annotations = node["metadata"]["annotations"].as_object().into_iter().flatten();
    let annotations = annotations.filter(|(key, _)| !key.starts_with(OURS) || key.ends_with("/release-until"));
    let conditions = items(&node["status"]["conditions"]).iter().filter(|each| !PROBED.contains(&text(&each["type"])));
    json!([Vec::from_iter(taints), Vec::from_iter(annotations), Vec::from_iter(conditions), node["metadata"]["labels"]])
}
