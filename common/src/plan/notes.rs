//! What a rule's annotations on a node are to say, once its state is decided.

use jiff::Timestamp;

use super::{
    State,
    decide::{Case, Evidence},
    insight::Streak,
    streak,
};
use crate::marks::{self, Boot, Marker, Passed, Record};

/// What the rule's annotations on the node are to be, apart from the record.
#[derive(Default)]
pub(super) struct Notes {
    pub marker: Option<Marker>,
    pub passed: Option<Passed>,
    pub boot: Option<Boot>,
    /// Kept in memory only.
    pub streak: Option<Streak>,
}

impl Case<'_> {
    pub(super) fn passing_note(
        &self,
        record: &Record,
        evidence: &Evidence,
        since: Timestamp,
    ) -> Option<marks::Passing> {
        self.spec.release_after?;
        match evidence.dating.passes {
            true => evidence.dating.pass_note(since, record),
            false => streak::not_passing_note(record, &evidence.findings),
        }
    }

    pub(super) fn passed_note(&self, state: &State, evidence: &Evidence, since: Timestamp) -> Option<Passed> {
        let stored = evidence.passed.as_ref();
        let replaces = match stored {
            Some(stored) if !self.is_agent => stored.replaces.clone(),
            _ => self.spec.replaces.clone(),
        };
        let mut note = Passed { rule: self.rule.name().into(), replaces, ..Passed::default() };
        if matches!(state, State::Waiting { .. } | State::Limited) && self.spec.hold_after.is_some() {
            let noted = stored.and_then(|stored| stored.failing_since);
            note.absent_since.clone_from(&evidence.absences);
            note.failing_since = if self.is_agent { evidence.dating.failure_note(since, noted) } else { noted };
        }
        let serving = state.is_cleared() && self.is_protected();
        let has_news = !note.absent_since.is_empty() || note.failing_since.is_some();
        (stored.is_some() || serving || has_news).then_some(note)
    }

    pub(super) fn marker(&self, timed_out: bool, is_copied: bool) -> Marker {
        let replaces = self.spec.replaces.clone();
        let boot_id = if is_copied || replaces.is_empty() { String::new() } else { self.node.boot_id.clone() };
        Marker { rule: self.rule.name().into(), timed_out, replaces, boot_id }
    }
}
