//! What the types themselves must know of annotations. `marks` has the rest.

use std::collections::BTreeMap;

pub const PREFIX: &str = "readiness.k8s.io/";
/// On a rule: `"true"` releases all its nodes.
pub const SUSPEND: &str = "readiness.k8s.io/suspend";

/// As the API server counts them.
pub fn bytes(annotations: &BTreeMap<String, String>) -> usize {
    annotations.iter().map(|(key, value)| key.len() + value.len()).sum()
}
