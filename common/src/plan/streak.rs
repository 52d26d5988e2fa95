//! For how long a node has passed or failed, which `releaseAfter` and `holdAfter` count.
//!
//! A condition's `lastTransitionTime` may move with each write, or stay put through a reboot or a spell of staleness.
//! So a change counts from when it was seen, and the timestamp serves only for one that was not. Where the two differ,
//! the agent notes its own on the Node, for itself after a restart and for the leader.

use jiff::Timestamp;

use super::{Finding, Presence, horizon::CLOCK_GRAIN, insight::Streak};
use crate::marks::{Passing, Record};

pub(super) struct Dating {
    pub passes: bool,
    /// What the conditions' timestamps say.
    pub claimed: Option<Timestamp>,
    /// What the plan of the Node's previous version found.
    pub before: Option<Streak>,
    pub now: Timestamp,
}

impl Dating {
    /// `noted` is from the `passed-` note. `first_seen` stands in where nothing dates the failure.
    pub fn failing_since(&self, noted: Option<Timestamp>, first_seen: Timestamp) -> Timestamp {
        let noted = noted.filter(|noted| *noted <= self.now + CLOCK_GRAIN);
        // `None` sorts first. A later note means that the agent saw a pass which this process missed.
        self.seen().max(noted).or(self.claimed).unwrap_or(first_seen)
    }

    /// `record` is the hold's, if one is on the Node.
    pub fn passing_since(&self, record: Option<&Record>) -> Timestamp {
        match (self.seen(), record) {
            // The agent may have seen a check fail that the condition never showed.
            (Some(seen), Some(record)) => self.noted_pass(record).map_or(seen, |noted| noted.max(seen)),
            (Some(seen), None) => seen,
            (None, Some(record)) => self.on_record(record).unwrap_or(self.now),
            (None, None) => self.claimed.unwrap_or(self.now),
        }
    }

    /// What the `passed-` note must say, for a reader with no memory to arrive at `since`.
    pub fn failure_note(&self, since: Timestamp, noted: Option<Timestamp>) -> Option<Timestamp> {
        match (noted, self.claimed) {
            (Some(noted), _) if is_close(noted, since) => Some(noted),
            (_, Some(claimed)) if claimed <= since && is_close(claimed, since) => None,
            _ => Some(since),
        }
    }

    /// What the record must say, for a reader with no memory not to arrive at a time before `since`.
    pub fn pass_note(&self, since: Timestamp, record: &Record) -> Option<Passing> {
        match self.on_record(record) {
            Some(dated) if dated >= since || is_close(dated, since) => record.passing,
            _ => Some(Passing::Since(since)),
        }
    }

    fn seen(&self) -> Option<Timestamp> {
        self.before.map(|before| if before.passes == self.passes { before.since } else { self.now })
    }

    fn noted_pass(&self, record: &Record) -> Option<Timestamp> {
        let Some(Passing::Since(noted)) = record.passing else { return None };
        (noted <= self.now + CLOCK_GRAIN).then_some(noted)
    }

    /// A later timestamp beats the note: the node may have failed unseen.
    fn on_record(&self, record: &Record) -> Option<Timestamp> {
        match record.passing {
            Some(_) => self.noted_pass(record).map(|noted| self.claimed.map_or(noted, |claimed| claimed.max(noted))),
            None => self.claimed.filter(|claimed| *claimed >= record.since),
        }
    }
}

/// What the record of a node that fails must say.
pub(super) fn not_passing_note(record: &Record, findings: &[Finding]) -> Option<Passing> {
    let leaves_no_trace = |finding: &Finding| matches!(finding.presence, Presence::Stale | Presence::BeforeReboot);
    (record.passing.is_some() || findings.iter().any(leaves_no_trace)).then_some(Passing::NotYet)
}

fn is_close(first: Timestamp, second: Timestamp) -> bool {
    first.duration_since(second).abs() <= CLOCK_GRAIN
}
