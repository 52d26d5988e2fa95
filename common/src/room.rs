//! A Node's annotations may total 256 KiB. Ours must never cost it a taint, a condition or its creation.

use std::collections::BTreeMap;

use crate::{
    api::{Node, annotations::bytes},
    marks::Annotation,
};

const LIMIT: usize = 256 << 10;

fn used(node: &Node) -> usize {
    node.meta.foreign_annotation_bytes + bytes(&node.meta.annotations)
}

/// Whether a note that is exchanged for a longer one might be lost.
pub(crate) fn is_tight(node: &Node) -> bool {
    used(node) + (16 << 10) > LIMIT
}

/// Takes out of `changes` the values that `node` has no room for, and returns them. `None` removes an annotation.
pub fn fit(node: &Node, changes: &mut BTreeMap<String, Option<String>>) -> BTreeMap<String, String> {
    let size = |key: &str, value: Option<&String>| value.map_or(0, |value| key.len() + value.len());
    let mut used = used(node);
    let mut growing = Vec::new();
    for (key, value) in changes.iter() {
        let (old, new) = (size(key, node.meta.annotations.get(key)), size(key, value.as_ref()));
        if new > old {
            growing.push((rank(key), key.clone(), new - old));
        } else {
            used -= old - new;
        }
    }
    growing.sort();
    let mut left_out = BTreeMap::new();
    for (_, key, growth) in growing {
        if used + growth <= LIMIT {
            used += growth;
        } else if let Some(value) = changes.remove(&key).flatten() {
            left_out.insert(key, value);
        }
    }
    left_out
}

/// Nothing stands in for a marker or a boot note, whereas a taint with no record is still adopted.
fn rank(key: &str) -> usize {
    let order = [Annotation::Completed, Annotation::Boot, Annotation::Held];
    order.iter().position(|mark| mark.owner(key).is_some()).unwrap_or(order.len())
}
