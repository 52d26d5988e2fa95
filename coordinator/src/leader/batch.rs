//! One batch of the leader's patches of Nodes.
//!
//! A Node's resourceVersion says nothing of stale rules. So once the patches are planned, the rules are checked against
//! the API server, and the patches go only while that check is fresh.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use readiness_common::{
    api::{Meta, Node},
    call::{Request, paths},
    plan::Plan,
    tally::Name,
    time::Now,
};

use crate::{index::Inputs, watch::decides_alike};

/// How long a check of the rules is relied on, so that a suspension stops a slow batch.
const CHECK_LASTS: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 8;

pub struct NodePatch {
    pub name: Name,
    /// The version that it was planned from.
    pub node: Arc<Node>,
    pub plan: Plan,
    /// It uses places under `maxHeld`.
    pub is_granted: bool,
    /// The node's agent has had the time that `--backstop-after` allows.
    pub is_overdue: bool,
}

enum Stage {
    Checking,
    Sending {
        until: Instant,
    },
    /// The check has failed, or something has happened since that the plans do not know of.
    CalledOff,
}

pub struct Batch {
    inputs: Arc<Inputs>,
    stage: Stage,
    /// The reply to the check is outstanding.
    is_checking: bool,
    waiting: VecDeque<NodePatch>,
    sent: BTreeMap<Name, NodePatch>,
}

impl Batch {
    /// Also returns the check of the rules.
    pub fn start(inputs: &Arc<Inputs>, waiting: VecDeque<NodePatch>) -> (Self, Request) {
        let batch =
            Self { inputs: inputs.clone(), stage: Stage::Checking, is_checking: true, waiting, sent: BTreeMap::new() };
        (batch, Request::list_metadata(paths::RULES))
    }

    /// `live` is `None` if the check failed. True if the patches were planned from those very rules.
    pub fn take_check(&mut self, live: Option<&[Meta]>, now: Now) -> bool {
        let cached = &self.inputs.rules;
        let is_cached = |meta: &Meta| cached.iter().any(|rule| decides_alike(&rule.meta, meta));
        let is_current = live.is_some_and(|live| live.len() == cached.len() && live.iter().all(is_cached));
        self.is_checking = false;
        self.stage = match self.stage {
            Stage::Checking if is_current => Stage::Sending { until: now.instant + CHECK_LASTS },
            _ => Stage::CalledOff,
        };
        is_current
    }

    pub fn call_off(&mut self) {
        self.stage = Stage::CalledOff;
    }

    /// Takes out the patches whose turn will not come. `inputs` are the latest.
    pub fn take_unsent(&mut self, inputs: &Arc<Inputs>, now: Now) -> VecDeque<NodePatch> {
        let is_late = matches!(self.stage, Stage::Sending { until } if until <= now.instant);
        if is_late || !Arc::ptr_eq(inputs, &self.inputs) {
            self.call_off();
        }
        match self.stage {
            Stage::CalledOff => std::mem::take(&mut self.waiting),
            _ => VecDeque::new(),
        }
    }

    /// The next patch to send, if there is room for one.
    pub fn next(&mut self) -> Option<(Name, Request)> {
        if !matches!(self.stage, Stage::Sending { .. }) || self.sent.len() >= CONCURRENCY {
            return None;
        }
        let patch = self.waiting.pop_front()?;
        let call = (patch.name.clone(), patch.plan.edit.request(&patch.node));
        self.sent.insert(patch.name.clone(), patch);
        Some(call)
    }

    pub fn take_answered(&mut self, name: &Name) -> Option<NodePatch> {
        self.sent.remove(name)
    }

    pub fn is_over(&self) -> bool {
        !self.is_checking && self.waiting.is_empty() && self.sent.is_empty()
    }
}
