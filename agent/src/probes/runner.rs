//! The task that runs one probe's check, and how its findings compare with the Node.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use readiness_common::{
    api::{Node, Probe, ProbeSpec, Status},
    daemon::Shared,
    marks::{Annotation, ProbeRecord},
    plan::ProbeState,
};
use tokio::{
    sync::Notify,
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use super::{
    checks::{self, Checker, Context, Leftovers, Outcome},
    tracker::Tracker,
};
use crate::view::{ProbeResult, View};

/// How late a run may be before the last one no longer speaks for the node, as after a pause of the process.
const LATE: Duration = Duration::from_secs(2);

/// Stops when dropped.
pub struct Runner {
    pub uid: String,
    pub name: String,
    pub generation: i64,
    pub started: Instant,
    first_result_by: Timestamp,
    /// Its check reads the API, and so knows no more than the API server does.
    watches: bool,
    /// A rule holds the node until the condition is True.
    held: bool,
    progress: Shared<Progress>,
    task: JoinHandle<()>,
}

struct Progress {
    tracker: Tracker,
    /// The latest run gave a result. That of a check whose watch is failing gives none.
    sees: bool,
    next_result_by: Instant,
}

impl Progress {
    fn is_overdue(&self) -> bool {
        Instant::now() > self.next_result_by + LATE
    }

    /// All that the agent's loop acts on.
    fn digest(&self) -> impl PartialEq + use<> {
        let said = |outcome: Option<&Outcome>| outcome.map(|outcome| (outcome.status, outcome.reason.clone()));
        let tracker = &self.tracker;
        let outcomes = [said(tracker.published.as_ref()), said(tracker.published_while_held())];
        (outcomes, tracker.is_wavering(), self.sees, self.is_overdue())
    }
}

impl Runner {
    pub fn start(
        probe: &Probe,
        spec: &ProbeSpec,
        node: &Node,
        context: &Context,
        view: &View,
        changed: &Arc<Notify>,
    ) -> Self {
        // Carrying on from what was published in this boot keeps a restart or an edit from flapping it.
        let record = Annotation::Probe.read::<ProbeRecord>(node, probe.uid());
        let was_true = record.as_ref().is_some_and(|record| record.boot_id == node.boot_id)
            && node.condition(&spec.condition_type).is_some_and(|found| found.status == Status::True);
        let leftovers = Leftovers::of(node, &spec.condition_type, record.as_ref(), was_true, context);
        let (checker, started) = (checks::checker(&spec.check, context, leftovers), Instant::now());
        let next_result_by = started + spec.timeout.get();
        let progress = Shared::new(Progress { tracker: Tracker::new(was_true), sees: false, next_result_by });
        let task = Task {
            name: probe.name().into(),
            spec: spec.clone(),
            view: view.clone(),
            changed: changed.clone(),
            progress: progress.clone(),
        };
        Self {
            uid: probe.uid().into(),
            name: probe.name().into(),
            generation: probe.meta.generation,
            started,
            first_result_by: spec.first_result_by(view.clock.now()),
            watches: checker.watches(),
            held: false,
            progress,
            task: tokio::spawn(task.run(checker)),
        }
    }

    /// `shown` is the condition's status on the Node.
    pub fn follow(&mut self, held: bool, shown: Option<Status>) {
        self.held = held;
        if !held || shown != Some(Status::True) {
            self.progress.lock().tracker.mark_reported();
        }
    }

    /// What the condition is to say. `None` unless recent runs of the check have decided that.
    pub fn outcome(&self) -> Option<Outcome> {
        let progress = self.progress.lock();
        let outcome =
            if self.held { progress.tracker.published_while_held() } else { progress.tracker.published.as_ref() };
        outcome.filter(|_| progress.sees && !progress.is_overdue()).cloned()
    }

    pub fn state(&self, shown: Option<Status>) -> ProbeState {
        let outcome = self.outcome().map(|outcome| outcome.status);
        let progress = self.progress.lock();
        let status = progress.tracker.status();
        if progress.tracker.is_wavering() && status == Status::True && shown == Some(status) {
            ProbeState::Wavering
        } else if !progress.sees || outcome.is_none() && !progress.is_overdue() {
            ProbeState::Unheard { until: self.first_result_by }
        } else if outcome != Some(status) || shown != Some(status) || progress.tracker.is_wavering() {
            ProbeState::Unsettled(status)
        } else if self.watches {
            ProbeState::Current
        } else {
            ProbeState::Confirmed
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    name: String,
    spec: ProbeSpec,
    view: View,
    changed: Arc<Notify>,
    progress: Shared<Progress>,
}

impl Task {
    async fn run(self, mut checker: Box<dyn Checker>) {
        let (spec, started) = (&self.spec, Instant::now());
        let (mut periodic, mut next) = (!checker.watches(), started + spec.period.get());
        loop {
            let too_slow = |_| Some(Outcome::failed("Timeout", format!("no result within {}", spec.timeout)));
            let run = timeout(spec.timeout.get(), checker.check()).await.unwrap_or_else(too_slow);
            {
                let mut progress = self.progress.lock();
                let before = progress.digest();
                progress.sees = run.is_some();
                if run.map_or(periodic, |run| self.observe(&mut progress.tracker, run, periodic)) {
                    next = Instant::now() + progress.tracker.pause(spec.period.get(), started.elapsed());
                }
                progress.next_result_by = next + spec.timeout.get();
                if progress.digest() != before {
                    self.changed.notify_one();
                }
            }
            periodic = tokio::select! {
                () = sleep_until(next) => true,
                () = checker.changed() => false,
            };
        }
    }

    /// Shows and counts a run, and says whether the period starts anew.
    fn observe(&self, tracker: &mut Tracker, run: Outcome, periodic: bool) -> bool {
        let Self { name, spec, view, .. } = self;
        let result = ProbeResult {
            name: name.clone(),
            condition_type: spec.condition_type.clone(),
            status: run.status,
            reason: run.reason.clone(),
            message: run.message.clone(),
            checked_at: view.clock.now().into(),
        };
        view.known.lock().results.insert(name.clone(), result);
        let before = tracker.published.clone();
        let restart = tracker.observe(spec, run, periodic);
        if let Some(now) = &tracker.published
            && before.is_none_or(|before| !before.says_the_same(now))
        {
            view.decided(format!("Probe '{name}' finds {} {}: {}", spec.condition_type, now.status, now.message));
        }
        restart
    }
}
