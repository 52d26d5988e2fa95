//! One running probe: when its check is to run, and how its findings compare with the Node.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use readiness_common::{
    api::{Probe, ProbeSpec, Status, Time},
    marks::{Annotation, ProbeRecord},
    plan::ProbeState,
    time::Now,
};
use serde::Serialize;

use super::tracker::Tracker;
use crate::{
    action::{Action, CheckId, CheckOrder, CheckResult},
    outcome::{Outcome, Trigger},
    watch::Snapshot,
};

/// How late a run may be before the last one no longer speaks for the node, as after a pause of the process.
const LATE: Duration = Duration::from_secs(2);

/// A probe's latest run, which thresholds may not have let through to its condition yet.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeResult {
    pub name: String,
    pub condition_type: String,
    pub status: Status,
    pub reason: String,
    pub message: String,
    pub checked_at: Time,
}

pub struct Runner {
    pub id: CheckId,
    pub probe: Arc<Probe>,
    pub started: Instant,
    pub latest: Option<ProbeResult>,
    /// When a run last passed after one that did not.
    pub recovered: Option<Timestamp>,
    spec: ProbeSpec,
    tracker: Tracker,
    first_result_by: Timestamp,
    next_run: Instant,
    /// A rule holds the node until the condition is True.
    held: bool,
    /// The latest run gave a result. That of a check whose watch is failing gives none.
    sees: bool,
}

impl Runner {
    pub fn start(
        id: CheckId,
        (probe, spec): (&Arc<Probe>, &ProbeSpec),
        snapshot: &Arc<Snapshot>,
        now: Now,
        actions: &mut Vec<Action>,
    ) -> Self {
        // Carrying on from what was published in this boot keeps a restart or an edit from flapping it.
        let node = &snapshot.node;
        let record = Annotation::Probe.read::<ProbeRecord>(node, probe.uid());
        let was_true = record.as_ref().is_some_and(|record| record.boot_id == node.boot_id)
            && node.condition(&spec.condition_type).is_some_and(|found| found.status == Status::True);
        let order = CheckOrder::Start { id, spec: spec.clone().into(), snapshot: snapshot.clone(), record, was_true };
        actions.push(Action::Check(order));
        Self {
            id,
            probe: probe.clone(),
            started: now.instant,
            latest: None,
            recovered: None,
            spec: spec.clone(),
            tracker: Tracker::new(was_true),
            first_result_by: spec.first_result_by(now.time),
            next_run: now.instant,
            held: false,
            sees: false,
        }
    }

    /// True if the result may change what is published or planned.
    pub fn take(&mut self, result: CheckResult, now: Now, actions: &mut Vec<Action>) -> bool {
        let CheckResult { trigger, outcome, ended, .. } = result;
        let (before, is_first) = (self.digest(now), self.next_run == self.started);
        self.sees = outcome.is_some();
        let restarts_period = match outcome {
            Some(outcome) => self.observe(outcome, trigger, ended, actions),
            None => trigger == Trigger::Period,
        };
        if restarts_period || is_first {
            let running_for = ended.instant.saturating_duration_since(self.started);
            self.next_run = ended.instant + self.tracker.pause(self.spec.period.get(), running_for);
            actions.push(Action::Check(CheckOrder::RunAt(self.id, self.next_run)));
        }
        self.digest(now) != before
    }

    /// `shown` is the condition's status on the Node.
    pub fn follow(&mut self, held: bool, shown: Option<Status>) {
        self.held = held;
        if !held || shown != Some(Status::True) {
            self.tracker.mark_reported();
        }
    }

    /// What the condition is to say. `None` unless recent runs of the check have decided that.
    pub fn outcome(&self, now: Now) -> Option<&Outcome> {
        let outcome = if self.held { self.tracker.published_while_held() } else { self.tracker.published.as_ref() };
        outcome.filter(|_| self.sees && !self.is_overdue(now))
    }

    pub fn state(&self, shown: Option<Status>, now: Now) -> ProbeState {
        let (outcome, status) = (self.outcome(now).map(|outcome| outcome.status), self.tracker.status());
        if self.tracker.is_wavering() && status == Status::True && shown == Some(status) {
            ProbeState::Wavering
        } else if !self.sees || outcome.is_none() && !self.is_overdue(now) {
            ProbeState::Unheard { until: self.first_result_by }
        } else if outcome != Some(status) || shown != Some(status) || self.tracker.is_wavering() {
            ProbeState::Unsettled(status)
        } else if self.spec.check.reads_the_api() {
            ProbeState::Current
        } else {
            ProbeState::Confirmed
        }
    }

    fn is_overdue(&self, now: Now) -> bool {
        now.instant > self.next_run + self.spec.timeout.get() + LATE
    }

    /// All that `outcome` and `state` go by.
    fn digest(&self, now: Now) -> impl PartialEq + use<> {
        let said = |outcome: Option<&Outcome>| outcome.map(|outcome| (outcome.status, outcome.reason.clone()));
        let outcomes = [said(self.tracker.published.as_ref()), said(self.tracker.published_while_held())];
        (outcomes, self.tracker.is_wavering(), self.sees, self.is_overdue(now))
    }

    /// Shows and counts a run, and says whether the period starts anew.
    fn observe(&mut self, run: Outcome, trigger: Trigger, ended: Now, actions: &mut Vec<Action>) -> bool {
        let (name, kind) = (self.probe.name(), &self.spec.condition_type);
        if run.status == Status::True && self.latest.as_ref().is_some_and(|latest| latest.status != Status::True) {
            self.recovered = Some(ended.time);
        }
        self.latest = Some(ProbeResult {
            name: name.into(),
            condition_type: kind.clone(),
            status: run.status,
            reason: run.reason.clone(),
            message: run.message.clone(),
            checked_at: ended.time.into(),
        });
        let before = self.tracker.published.clone();
        let restarts_period = self.tracker.observe(&self.spec, run, trigger);
        if let Some(found) = &self.tracker.published
            && before.is_none_or(|before| !before.says_the_same(found))
        {
            actions.push(Action::Decided(format!("Probe '{name}' finds {kind} {}: {}", found.status, found.message)));
        }
        restarts_period
    }
}
