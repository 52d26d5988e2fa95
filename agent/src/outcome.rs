//! What one run of a check found.

use readiness_common::{
    api::{NodeCondition, Status},
    text,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub status: Status,
    pub reason: String,
    pub message: String,
}

impl Outcome {
    pub fn passed(message: impl AsRef<str>) -> Self {
        Self::new(Status::True, "CheckPassed", message.as_ref())
    }

    pub fn failed(reason: &str, message: impl AsRef<str>) -> Self {
        Self::new(Status::False, reason, message.as_ref())
    }

    /// The check could not be made.
    pub fn unknown(reason: &str, message: impl AsRef<str>) -> Self {
        Self::new(Status::Unknown, reason, message.as_ref())
    }

    fn new(status: Status, reason: &str, message: &str) -> Self {
        Self { status, reason: reason.into(), message: text::clean(message, 256) }
    }

    /// A message may quote an endpoint, which may say something new each time. That alone is worth no write.
    pub fn says_the_same(&self, other: &Self) -> bool {
        self.status == other.status && self.reason == other.reason
    }
}

impl From<&NodeCondition> for Outcome {
    fn from(condition: &NodeCondition) -> Self {
        Self::new(condition.status, &condition.reason, &condition.message)
    }
}

/// Why a check was run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    Period,
    /// Something that it watches has changed.
    Change,
}
