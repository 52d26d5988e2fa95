//! What the coordinator's state machine asks to have done.

use std::{sync::Arc, time::Duration};

use readiness_common::{call::Request, event::Announcement, tally::Name};

use crate::{
    index::{Inputs, Sighting},
    watch::Feed,
};

pub enum Action {
    /// Answer with `Input::Reply`, and the same ticket.
    Call(Ticket, Request),
    /// Start this watch over with a live list, and discard what it has yet to deliver.
    Relist(Feed),
    /// Watch the evaluations, if they are kept.
    BeginTerm,
    /// Abandon that watch, and every call but the one for the Lease.
    EndTerm,
    Announce(Announcement),
    Observe(Observation),
}

/// What a call is for, and so who gets its reply.
#[derive(Clone, Debug, PartialEq)]
pub enum Ticket {
    Lease,
    CheckRules,
    PatchNode(Name),
    Finalizer,
    /// Of a rule or of a probe.
    Status(Feed),
    Evaluation,
}

impl Ticket {
    /// As metrics label it.
    pub fn purpose(&self) -> &'static str {
        match self {
            Self::Lease => "lease",
            Self::CheckRules => "check-rules",
            Self::PatchNode(_) => "patch-node",
            Self::Finalizer => "finalizer",
            Self::Status(_) => "status",
            Self::Evaluation => "evaluation",
        }
    }

    /// How long to wait for the reply, if less long than for any other. A leader needs two tries within its mandate.
    pub fn timeout(&self) -> Option<Duration> {
        (*self == Self::Lease).then_some(Duration::from_secs(4))
    }
}

/// Something that the leader's metrics count.
pub enum Observation {
    /// Counting starts from zero.
    BeganToLead,
    Rules(Arc<Inputs>),
    Node(Sighting),
    /// A node could not be brought in line with this rule.
    Failure {
        rule: String,
        reason: &'static str,
    },
    /// A plan was applied because an agent did not.
    BackstopWrite,
}
