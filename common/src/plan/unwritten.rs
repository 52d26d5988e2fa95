//! Hold records and boot notes that a Node has no room for. They are kept in memory, and planned with as if it had.

use std::borrow::Cow;

use super::{Memory, Plan};
use crate::{
    api::Node,
    marks::{Annotation, Boot, Record},
    room,
};

const FULL: &str = "The Node's annotations are at Kubernetes' limit of 256 KiB, so some of the rules' notes are left out. \
    Taints are still added and removed, but completion and reboots may go unnoted. Remove other annotations to make room";

/// `stored`, with the remembered notes that still apply.
pub(super) fn restore<'a>(stored: &'a Node, memory: &Memory) -> Cow<'a, Node> {
    let mut node = Cow::Borrowed(stored);
    for (key, value) in &memory.unwritten {
        let applies = match (as_record(key, value), Annotation::Boot.owner(key)) {
            // Otherwise its taint never landed, or is gone.
            (Some(record), _) => stored.has_taint(&record.taint),
            (None, Some(uid)) => {
                !Annotation::Boot.read::<Boot>(stored, uid).is_some_and(|written| written.is_of(stored))
            }
            (None, None) => false,
        };
        if applies {
            node.to_mut().meta.annotations.insert(key.clone(), value.clone());
        }
    }
    node
}

/// Turns a plan for `restored` into one that fits on `stored`, and puts what does not into its memory.
pub(super) fn set_aside(stored: &Node, restored: &Node, plan: &mut Plan) {
    let Plan { edit, memory, notices, .. } = plan;
    let remembered =
        restored.meta.annotations.iter().filter(|(key, value)| stored.meta.annotations.get(*key) != Some(value));
    let remembered: Vec<_> = remembered.collect();
    for (key, value) in &remembered {
        edit.annotations.entry((*key).clone()).or_insert_with(|| Some((*value).clone()));
    }
    edit.annotations.retain(|key, value| stored.meta.annotations.get(key) != value.as_ref());
    let left_out = room::fit(stored, &mut edit.annotations);
    notices.extend((!left_out.is_empty()).then(|| FULL.into()));

    // The patch may fail. The next plan must then know the notes that it was to end, and not yet a reboot that it was
    // to act on.
    if !edit.is_empty() {
        memory.unwritten.extend(remembered.into_iter().map(|(key, value)| (key.clone(), value.clone())));
    }
    let is_due =
        |key: &str| Annotation::Held.owner(key).is_some() || Annotation::Boot.owner(key).is_some() && edit.is_empty();
    memory.unwritten.extend(left_out.into_iter().filter(|(key, _)| is_due(key)));
}

fn as_record(key: &str, value: &str) -> Option<Record> {
    Annotation::Held.owner(key).and_then(|_| serde_json::from_str(value).ok())
}
