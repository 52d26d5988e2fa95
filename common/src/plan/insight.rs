//! What a running agent or leader knows that the Node does not show. It only ever times or puts off a change.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::horizon::after;
use crate::api::{Node, Rule, Span, Status};

/// How long after a rule its probe may arrive, if the two are applied together.
const APPLIED_TOGETHER: Span = Span::from_secs(3);

/// The default is what a process knows that has only just read the Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Insight {
    /// When this process last got the API server back, after losing it.
    pub outage_ended: Option<Timestamp>,
    /// By the type of the condition.
    pub probes: BTreeMap<String, ProbeState>,
    /// By the type of the condition, when its check last began to pass again. The condition may never have shown that.
    pub recoveries: BTreeMap<String, Timestamp>,
    /// When the rules that select the node last changed. Its agent may have yet to hear of a new `maxAge`.
    pub rules_changed: Option<Timestamp>,
    /// From the plan of the Node's previous version.
    pub memory: Memory,
}

/// How a probe's condition on the Node compares with what its check finds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeState {
    /// It has no result yet. A hold waits for one until then.
    Unheard { until: Timestamp },
    /// The Node is behind the check, or the probe is gone. This is the status that a hold is to go by.
    Unsettled(Status),
    /// The latest run failed, and `failureThreshold` keeps the condition True. It fails only a rule that holds the node.
    Wavering,
    /// The check agrees with the Node. If the heartbeat is stale, it is about to be renewed.
    Current,
    /// As `Current`, by a check that needs no API server, so that an outage has hidden nothing.
    Confirmed,
}

/// What one plan of a node hands to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// By the rule's UID.
    pub(super) streaks: BTreeMap<String, Streak>,
    /// Annotations that the Node has no room for.
    pub(super) unwritten: BTreeMap<String, String>,
}

/// An unbroken spell of passing, or of failing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Streak {
    pub passes: bool,
    pub since: Timestamp,
}

impl Memory {
    /// Whether a delay is being timed, so that every version of the Node counts.
    pub fn is_timing(&self) -> bool {
        !self.streaks.is_empty()
    }

    /// To be called when versions of the Node were missed, since it may have passed or failed in them.
    pub fn break_off(&mut self) {
        self.streaks.clear();
    }
}

/// Rules that have only just begun to enforce, so that a probe which was applied with them may still be on its way.
#[derive(Clone, Default)]
pub struct NewRules {
    /// By UID, when each enforcing rule stops being new. `None` before the first look, at which none is new.
    new_until: Option<BTreeMap<String, Timestamp>>,
    /// By type, until when the conditions of new rules may be absent.
    expected: BTreeMap<String, Timestamp>,
}

impl NewRules {
    pub fn notice(&mut self, rules: &[Arc<Rule>], now: Timestamp) {
        let before = self.new_until.take();
        let new_until = self.new_until.insert(BTreeMap::new());
        self.expected.clear();
        for (rule, spec) in rules.iter().filter_map(|rule| Some((rule, rule.enforcing()?))) {
            let until = match &before {
                Some(before) => before.get(rule.uid()).copied().unwrap_or(after(now, APPLIED_TOGETHER)),
                None => now,
            };
            new_until.insert(rule.uid().into(), until);
            for wanted in spec.conditions.iter().filter(|_| until > now) {
                let latest = self.expected.entry(wanted.kind.clone()).or_insert(until);
                *latest = until.max(*latest);
            }
        }
    }

    /// Adds to `probes` the conditions of new rules that `node` lacks, and of which nothing else is known.
    pub fn expect_probes(&self, node: &Node, probes: &mut BTreeMap<String, ProbeState>) {
        for (kind, until) in self.expected.iter().filter(|(kind, _)| node.condition(kind).is_none()) {
            probes.entry(kind.clone()).or_insert(ProbeState::Unheard { until: *until });
        }
    }
}
