//! Whether a node's conditions are as a rule wants them, and since when.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::horizon::{Horizon, after};
use crate::{
    api::{Node, Policy, RuleSpec, Span, Status, Wanted},
    marks::Boot,
};

/// Whether a condition's own status counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Presence {
    Present,
    Absent,
    /// Its heartbeat is older than `maxAge`.
    Stale,
    /// Its heartbeat has not moved since the node rebooted.
    BeforeReboot,
}

/// How one of a rule's conditions stands on a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finding {
    pub presence: Presence,
    /// `Unknown` unless the condition is `Present`.
    pub current: Status,
    pub satisfied: bool,
    /// When `satisfied` took its value, if that is known.
    pub since: Option<Timestamp>,
}

pub(super) fn examine(
    wanted: &Wanted,
    max_age: Option<Span>,
    node: &Node,
    boot: Option<&Boot>,
    time: &mut Horizon,
) -> Finding {
    let unknown = |presence, satisfied, since| Finding { presence, current: Status::Unknown, satisfied, since };
    let Some(found) = node.condition(&wanted.kind) else {
        return unknown(Presence::Absent, wanted.default_status.unwrap_or_default() == wanted.required_status, None);
    };
    if boot.is_some_and(|boot| boot.awaits(found)) {
        return unknown(Presence::BeforeReboot, false, None);
    }
    let satisfied = found.status == wanted.required_status;
    if let Some(max_age) = max_age {
        let expiry = time.credible(found.last_heartbeat_time).map(|beat| after(beat, max_age));
        if expiry.is_none_or(|expiry| time.reached(expiry)) {
            let wants_unknown = wanted.required_status == Status::Unknown;
            let since = if wants_unknown == satisfied { found.last_transition_time } else { expiry };
            return unknown(Presence::Stale, wants_unknown, since);
        }
    }
    Finding { presence: Presence::Present, current: found.status, satisfied, since: found.last_transition_time }
}

pub(super) fn passes(policy: Policy, findings: &[Finding]) -> bool {
    match policy {
        Policy::AllOf => findings.iter().all(|finding| finding.satisfied),
        Policy::AnyOf => findings.iter().any(|finding| finding.satisfied),
    }
}

/// Since when the node has passed, or failed, by its conditions' own timestamps. `None` if they do not say.
pub(super) fn claimed_since(policy: Policy, findings: &[Finding], time: &mut Horizon) -> Option<Timestamp> {
    let passes = passes(policy, findings);
    let by_default = |finding: &Finding| finding.satisfied && finding.presence == Presence::Absent;
    let causes = findings.iter().filter(|finding| finding.satisfied == passes && !by_default(finding));
    let dates: Vec<_> = causes.map(|finding| time.past(finding.since)).collect();
    let needs_all = passes == (policy == Policy::AllOf);
    if needs_all && dates.contains(&None) {
        return None;
    }
    let dates = dates.into_iter().flatten();
    if needs_all { dates.max() } else { dates.min() }
}

/// Dates the absent conditions that fail, from `noted` or else `first_seen`, and returns the dates to keep.
pub(super) fn date_absences(
    spec: &RuleSpec,
    findings: &mut [Finding],
    noted: &BTreeMap<String, Timestamp>,
    first_seen: Timestamp,
) -> BTreeMap<String, Timestamp> {
    let absent = spec
        .conditions
        .iter()
        .zip(findings)
        .filter(|(_, finding)| finding.presence == Presence::Absent && !finding.satisfied);
    absent
        .map(|(wanted, finding)| {
            let since = noted.get(&wanted.kind).copied().unwrap_or(first_seen);
            finding.since = Some(since);
            (wanted.kind.clone(), since)
        })
        .collect()
}
