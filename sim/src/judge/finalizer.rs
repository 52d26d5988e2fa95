//! A deleted rule stays until nothing of it is left on a node, as far as the leader can know.

use std::collections::BTreeMap;

use super::{
    Violation,
    node::{BOOT, COMPLETED, HELD, Node, PASSED},
    rule::Rule,
    write::Past,
};
use crate::process::Grounds;

/// The leader has taken the finalizer off `rule`.
pub fn judge(rule: &Rule, grounds: &Grounds, histories: &BTreeMap<String, Vec<Past>>) -> Result<(), Violation> {
    let has_a_note = |past: &Past| {
        [HELD, COMPLETED, PASSED, BOOT].iter().any(|kind| Node(&past.version.json).note(kind, rule.uid()).is_some())
    };
    for (name, history) in histories {
        let seen = history.iter().rposition(|past| past.version.serial <= grounds.nodes_serial);
        if seen.is_some_and(|seen| history[seen..].iter().all(has_a_note)) {
            return Err(Violation::on(
                name,
                format!("rule {} still has a note, and its finalizer is gone", rule.name()),
            ));
        }
    }
    Ok(())
}
