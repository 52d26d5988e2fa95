//! The conditions in a status.

use readiness_common::{
    api::{Condition, Status, Time},
    text,
};

/// The reason and the message of a condition that says that something is wrong.
pub type Trouble = (&'static str, String);

/// Carries each `lastTransitionTime` over from the stored conditions, so that an idle cluster sees no write.
pub struct ConditionWriter<'a> {
    pub before: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Time,
}

impl ConditionWriter<'_> {
    pub fn write(&self, kind: &str, status: Status, reason: &str, message: &str) -> Condition {
        let same = self.before.iter().find(|old| old.kind == kind && old.status == status);
        Condition {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message: text::clean(message, 1024),
            last_transition_time: same.map_or(self.now, |old| old.last_transition_time),
            observed_generation: self.generation,
        }
    }

    /// True if there is trouble.
    pub fn trouble(&self, kind: &str, trouble: Option<Trouble>) -> Condition {
        match trouble {
            Some((reason, message)) => self.write(kind, Status::True, reason, &message),
            None => self.write(kind, Status::False, "AsExpected", ""),
        }
    }
}
