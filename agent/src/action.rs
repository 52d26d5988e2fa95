//! What the agent's state machine asks to have done.

use std::{sync::Arc, time::Instant};

use readiness_common::{
    api::ProbeSpec,
    call::{Error, Request, paths},
    event::Announcement,
    marks::ProbeRecord,
    time::Now,
    watch::Lists,
};
use serde::Serialize;

use crate::{
    outcome::{Outcome, Trigger},
    watch::{Facts, Snapshot},
};

#[derive(Debug)]
pub enum Action {
    /// Answer with `Input::Reply`. Until then, keep the watches' events back.
    Call(Purpose, Request),
    /// Start this watch over with a live list, and discard what it has yet to deliver.
    Relist(Feed),
    Announce(Announcement),
    Check(CheckOrder),
    /// For the log and `/history`.
    Decided(String),
    /// For the log and the endpoint's last error.
    Failed(String),
}

impl Action {
    pub(crate) fn failed(attempt: &str, error: &Error) -> Self {
        Self::Failed(format!("cannot {attempt}: {error}"))
    }
}

/// What a call is for, and so who gets its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    ReadNode,
    CheckContact,
    FetchRule,
    FetchProbe,
    Enforce,
    Rehearse,
    Publish,
}

impl Purpose {
    /// As metrics label it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadNode | Self::CheckContact => "read-node",
            Self::FetchRule | Self::FetchProbe => "fetch-spec",
            Self::Enforce => "enforce",
            Self::Rehearse => "rehearse",
            Self::Publish => "publish",
        }
    }
}

/// One of the agent's three watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    Node,
    Rules,
    Probes,
}

impl Feed {
    pub const ALL: [Self; 3] = [Self::Node, Self::Rules, Self::Probes];

    pub fn resource(self) -> &'static str {
        match self {
            Self::Node => "nodes",
            Self::Rules => "nodereadinessrules",
            Self::Probes => "nodereadinessprobes",
        }
    }

    pub fn path(self, node_name: &str) -> String {
        match self {
            Self::Node => paths::only(paths::NODES, node_name),
            Self::Rules => paths::RULES.into(),
            Self::Probes => paths::PROBES.into(),
        }
    }

    /// With an older etcd a live list decodes every rule's status, which a fleet that starts at once cannot afford.
    /// So the enforcer asks for one only if it has something to write.
    pub fn lists(self) -> Lists {
        if self == Self::Rules { Lists::Cached } else { Lists::Live }
    }
}

/// Names a check from its start to its stop. It is never used again, so a late result finds no owner.
pub type CheckId = u64;

#[derive(Debug)]
pub enum CheckOrder {
    /// Run it now, and whenever something that it watches changes.
    Start {
        id: CheckId,
        spec: Box<ProbeSpec>,
        snapshot: Arc<Snapshot>,
        /// What the probe has noted on the Node.
        record: Option<ProbeRecord>,
        /// It has published True in this boot.
        was_true: bool,
    },
    /// Run it once at this time, instead of at any that was ordered before.
    RunAt(CheckId, Instant),
    Stop(CheckId),
    /// The Node's addresses or allocatable have changed.
    Learn(Facts),
}

#[derive(Debug)]
pub struct CheckResult {
    pub id: CheckId,
    pub trigger: Trigger,
    /// `None` while the check's watch has yet to deliver, or is failing.
    pub outcome: Option<Outcome>,
    /// The process may have been paused since.
    pub ended: Now,
}
