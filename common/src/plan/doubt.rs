//! Holds and releases that are put off, because the conditions that call for them are known to be out of date.

use jiff::Timestamp;

use super::{
    Finding, Presence, ProbeState,
    conditions::passes,
    decide::Case,
    horizon::{Horizon, after},
};
use crate::{
    api::{Policy, Span, Wanted},
    marks::{Annotation, ProbeRecord},
};

/// How long after an outage a writer may take to report a change. Agents retry within 25 s, and kubelet within 10.
const CATCH_UP: Span = Span::from_secs(30);
/// How long after an outage a writer may take to renew a heartbeat.
const HEARTBEAT: Span = Span::from_secs(300);
/// How long an agent may take to renew its probes' heartbeats for a `maxAge` that is new to it.
const RENEWAL: Span = Span::from_secs(5);

/// Why a node that fails is not held yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PutOff {
    /// A probe has no result yet, or has one that is not on the Node.
    ForProbe,
    /// Nobody could renew a heartbeat while the API server was away.
    ForOutage,
}

impl Case<'_> {
    /// For a node that the rule holds: `failureThreshold` is there to keep a node in service, and must release none.
    pub(super) fn fail_wavering(&self, findings: &mut [Finding]) {
        for (wanted, finding) in self.spec.conditions.iter().zip(findings) {
            finding.satisfied &= self.insight.probes.get(&wanted.kind) != Some(&ProbeState::Wavering);
        }
    }

    /// Whether the node passes on conditions that are not known to be out of date.
    pub(super) fn surely_passes(&self, findings: &[Finding], must_vouch_at: Option<Timestamp>) -> bool {
        let discounted = self.spec.conditions.iter().zip(findings).map(|(wanted, finding)| Finding {
            satisfied: finding.satisfied
                && (finding.presence == Presence::Absent || !self.is_outdated(wanted, must_vouch_at)),
            ..*finding
        });
        passes(self.spec.policy(), &discounted.collect::<Vec<_>>())
    }

    fn is_outdated(&self, wanted: &Wanted, must_vouch_at: Option<Timestamp>) -> bool {
        let node = self.node;
        if let Some(state) = self.insight.probes.get(&wanted.kind) {
            return !matches!(state, ProbeState::Current | ProbeState::Confirmed);
        }
        let is_quiet = node.condition(&wanted.kind).and_then(|found| found.last_heartbeat_time) < must_vouch_at;
        self.probe_records(wanted).any(|record| is_quiet || record.predates_boot_of(node))
    }

    fn probe_records(&self, wanted: &Wanted) -> impl Iterator<Item = ProbeRecord> {
        let records = Annotation::Probe.read_all::<ProbeRecord>(self.node).map(|(_, record)| record);
        records.filter(|record| record.condition_type == wanted.kind)
    }

    /// Since when a node that passes has done so by the runs of its checks, if one of them has ever failed.
    pub(super) fn recovered(&self, findings: &[Finding]) -> Option<Timestamp> {
        let satisfied = self.spec.conditions.iter().zip(findings).filter(|(_, finding)| finding.satisfied);
        let recoveries = satisfied.map(|(wanted, _)| self.insight.recoveries.get(&wanted.kind).copied());
        // `None` sorts first.
        match self.spec.policy() {
            Policy::AllOf => recoveries.max().flatten(),
            Policy::AnyOf => recoveries.min().flatten(),
        }
    }

    /// When a delay that began at `since` ends, or `None` if it has. One that spans an outage lasts until the
    /// conditions' writers have had time to say what happened meanwhile.
    pub(super) fn delay_ends(&self, since: Timestamp, delay: Option<Span>, time: &mut Horizon) -> Option<Timestamp> {
        let end = after(since, delay.filter(|delay| !delay.get().is_zero())?);
        let is_confirmed = |wanted: &Wanted| self.insight.probes.get(&wanted.kind) == Some(&ProbeState::Confirmed);
        let end = match self.insight.outage_ended {
            Some(ended) if since <= ended && !self.spec.conditions.iter().all(is_confirmed) => {
                end.max(after(ended, CATCH_UP))
            }
            _ => end,
        };
        (!time.reached(end)).then_some(end)
    }

    /// Until when a new hold is put off, and why, if the node would pass but for conditions that have an excuse.
    pub(super) fn put_off(&self, findings: &[Finding], time: &mut Horizon) -> Option<(Timestamp, PutOff)> {
        let failing = self.spec.conditions.iter().zip(findings).filter(|(_, finding)| !finding.satisfied);
        let excuses = failing.map(|(wanted, finding)| self.excuse(wanted, finding.presence, time));
        // `None` sorts first.
        match self.spec.policy() {
            Policy::AllOf => excuses.min().flatten(),
            Policy::AnyOf => excuses.max().flatten(),
        }
    }

    /// An excuse that lasts until the probe's state changes has no deadline, and ends at `Timestamp::MAX`.
    fn excuse(&self, wanted: &Wanted, presence: Presence, time: &mut Horizon) -> Option<(Timestamp, PutOff)> {
        let state = self.insight.probes.get(&wanted.kind);
        let for_probe = match (state, presence) {
            (_, Presence::BeforeReboot) => return None,
            (Some(ProbeState::Unsettled(status)), _) if *status == wanted.required_status => {
                let applies = presence != Presence::Absent || self.takes_pods(time);
                return applies.then_some((Timestamp::MAX, PutOff::ForProbe));
            }
            (Some(ProbeState::Wavering | ProbeState::Current | ProbeState::Confirmed), _)
                if self.only_stale(wanted, presence).is_some() =>
            {
                return Some((Timestamp::MAX, PutOff::ForProbe));
            }
            (Some(ProbeState::Unheard { until }), _) if presence == Presence::Stale || self.takes_pods(time) => {
                Some(self.insight.outage_ended.map_or(*until, |ended| after(ended, CATCH_UP).max(*until)))
            }
            _ => None,
        };
        let last_beat = self.only_stale(wanted, presence);
        let for_outage = self.insight.outage_ended.filter(|ended| last_beat.is_some_and(|beat| beat <= *ended));
        let is_renewable = last_beat.is_some() && self.probe_records(wanted).next().is_some();
        let for_renewal = self.insight.rules_changed.filter(|_| is_renewable);
        let excuses = [
            for_renewal.map(|changed| (after(changed, RENEWAL), PutOff::ForProbe)),
            for_probe.map(|until| (until, PutOff::ForProbe)),
            for_outage.map(|ended| (after(ended, HEARTBEAT), PutOff::ForOutage)),
        ];
        excuses.into_iter().flatten().max().filter(|(until, _)| !time.reached(*until))
    }

    pub(super) fn has_only_gone_stale(&self, findings: &[Finding]) -> bool {
        let mut failing = self.spec.conditions.iter().zip(findings).filter(|(_, finding)| !finding.satisfied);
        failing.all(|(wanted, finding)| self.only_stale(wanted, finding.presence).is_some())
    }

    /// The last heartbeat of a condition that is as wanted, but stale.
    fn only_stale(&self, wanted: &Wanted, presence: Presence) -> Option<Timestamp> {
        let found = self.node.condition(&wanted.kind)?;
        found.last_heartbeat_time.filter(|_| presence == Presence::Stale && found.status == wanted.required_status)
    }
}
