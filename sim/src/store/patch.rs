//! The three kinds of patch.

use readiness_common::call::Patch;
use serde::Deserialize;
use serde_json::Value;

/// `None` if a JSON patch does not apply.
pub fn apply(object: &Value, kind: Patch, patch: &Value) -> Option<Value> {
    let mut patched = object.clone();
    match kind {
        Patch::Merge => json_patch::merge(&mut patched, patch),
        Patch::Json => json_patch::patch(&mut patched, &json_patch::Patch::deserialize(patch).ok()?).ok()?,
        // The only list that anyone here merges by key.
        Patch::Strategic => {
            json_patch::merge(&mut patched, patch);
            if let Some(changes) = patch["status"]["conditions"].as_array() {
                patched["status"]["conditions"] = merge_by_type(&object["status"]["conditions"], changes).into();
            }
        }
    }
    Some(patched)
}

fn merge_by_type(stored: &Value, changes: &[Value]) -> Vec<Value> {
    let mut conditions = stored.as_array().cloned().unwrap_or_default();
    for change in changes {
        match conditions.iter().position(|condition| condition["type"] == change["type"]) {
            Some(at) if change["$patch"] == "delete" => drop(conditions.remove(at)),
            Some(at) => json_patch::merge(&mut conditions[at], change),
            None if change["$patch"] == "delete" => {}
            None => conditions.push(change.clone()),
        }
    }
    conditions
}

/// The API server stores no empty list or map in these places.
pub fn drop_empty(object: &mut Value) {
    for (parent, key) in
        [("metadata", "annotations"), ("metadata", "finalizers"), ("spec", "taints"), ("status", "conditions")]
    {
        let value = &object[parent][key];
        let is_empty =
            value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|map| map.is_empty());
        if is_empty && let Some(parent) = object[parent].as_object_mut() {
            parent.remove(key);
        }
    }
}
