//! The change that a plan makes to a Node, and its forms on the wire.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    api::{Node, Taint, TaintId},
    call::{Patch, Request, paths},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub add: Vec<Taint>,
    pub remove: BTreeSet<TaintId>,
    /// `None` removes the annotation.
    pub annotations: BTreeMap<String, Option<String>>,
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        !self.changes_taints() && self.annotations.is_empty()
    }

    pub fn changes_taints(&self) -> bool {
        !(self.add.is_empty() && self.remove.is_empty())
    }

    /// The node's whole list of taints afterwards.
    pub fn taints(&self, node: &Node) -> Vec<Taint> {
        node.taints.iter().filter(|taint| !self.remove.contains(&taint.id())).chain(&self.add).cloned().collect()
    }

    pub fn applied_to(&self, node: &Node) -> Node {
        let mut edited = Node { taints: self.taints(node), ..node.clone() };
        for (key, value) in &self.annotations {
            match value {
                Some(value) => edited.meta.annotations.insert(key.clone(), value.clone()),
                None => edited.meta.annotations.remove(key),
            };
        }
        edited
    }

    pub fn request(&self, node: &Node) -> Request {
        Request::patch(paths::named(paths::NODES, node.name()), Patch::Merge, self.merge_patch(node))
    }

    /// A merge patch. It replaces the whole list of taints, which is safe only because of the resourceVersion in it.
    pub fn merge_patch(&self, node: &Node) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": node.meta.resource_version}});
        if !self.annotations.is_empty() {
            patch["metadata"]["annotations"] = json!(self.annotations);
        }
        if self.changes_taints() {
            patch["spec"] = json!({"taints": self.taints(node)});
        }
        patch
    }
}
