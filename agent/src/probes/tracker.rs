//! Thresholds: which runs of a check change its condition, and how soon to run it again.

use std::time::Duration;

use readiness_common::api::{ProbeSpec, Status};

use crate::outcome::{Outcome, Trigger};

pub struct Tracker {
    /// What this tracker's own runs have decided. What it started from is never offered for publishing again:
    /// that would give an old `True` a new heartbeat while the check is failing.
    pub published: Option<Outcome>,
    is_true: bool,
    /// Whether the latest runs passed, and how many in a row have counted.
    streak: Option<(bool, u32)>,
    has_passed: bool,
    /// The latest failing run, unless `successThreshold` runs have passed since.
    failure: Option<Outcome>,
    /// The latest failing run that the Node has yet to show, even if it is over.
    unreported: Option<Outcome>,
}

impl Tracker {
    pub fn new(was_true: bool) -> Self {
        Self { published: None, is_true: was_true, has_passed: was_true, streak: None, failure: None, unreported: None }
    }

    /// Takes a run, and says whether the period starts anew.
    ///
    /// A run that a watch prompted may begin a streak but does not add to it, so that a threshold also takes time.
    pub fn observe(&mut self, spec: &ProbeSpec, outcome: Outcome, trigger: Trigger) -> bool {
        let periodic = trigger == Trigger::Period;
        let passes = outcome.status == Status::True;
        let continued = self.streak.filter(|(passed, _)| *passed == passes).map(|(_, count)| count);
        let count = continued.unwrap_or(0).saturating_add(u32::from(periodic || passes && continued.is_none()));
        self.streak = Some((passes, count));
        self.has_passed |= passes;
        if !passes {
            (self.failure, self.unreported) = (Some(outcome.clone()), Some(outcome.clone()));
        } else if count >= spec.success_threshold {
            self.failure = None;
        }
        let settled = match (self.is_true, passes) {
            (true, false) => count >= spec.failure_threshold,
            (false, true) => count >= spec.success_threshold,
            _ => true,
        };
        if settled {
            (self.published, self.is_true) = (Some(outcome), passes);
        }
        periodic || continued.is_none()
    }

    /// What the condition is to say while a rule holds the node for it. `failureThreshold` is there to keep a node in
    /// service, so here every failure counts, and is published so that `releaseAfter` starts anew.
    pub fn published_while_held(&self) -> Option<&Outcome> {
        self.failure.as_ref().or(self.unreported.as_ref()).or(self.published.as_ref())
    }

    /// The Node shows a failure, or has no need to.
    pub fn mark_reported(&mut self) {
        self.unreported = None;
    }

    /// The status by the thresholds, which decides whether a node leaves service.
    pub fn status(&self) -> Status {
        if self.is_true {
            Status::True
        } else {
            self.published.as_ref().map_or(Status::Unknown, |outcome| outcome.status)
        }
    }

    /// Whether a threshold is keeping the latest run from the condition.
    pub fn is_wavering(&self) -> bool {
        self.streak.is_some_and(|(passes, _)| passes != self.is_true)
    }

    /// A booting node must not wait out a period, and a check that never passes must not stay costly.
    pub fn pause(&self, period: Duration, running_for: Duration) -> Duration {
        if self.has_passed { period } else { (running_for / 120).max(Duration::from_millis(500)).min(period) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Capitals are periodic runs, small letters prompted ones, and at `.` the Node shows a failure.
    fn trace(before: bool, successes: u32, runs: &str, look: fn(&Tracker) -> Option<&Outcome>) -> String {
        let spec =
            json!({"nodeSelector": {}, "conditionType": "x/A", "tcp": {"port": 1}, "successThreshold": successes});
        let (spec, mut tracker) = (serde_json::from_value(spec).unwrap(), Tracker::new(before));
        let step = |run: char| {
            let outcome = if "Tt".contains(run) { Outcome::passed("") } else { Outcome::failed("No", "") };
            if run == '.' {
                tracker.mark_reported();
            } else {
                tracker.observe(&spec, outcome, if run.is_uppercase() { Trigger::Period } else { Trigger::Change });
            }
            look(&tracker).map_or("-".into(), |outcome| outcome.status.to_string()[..1].to_owned())
        };
        runs.chars().map(step).collect()
    }

    /// What is published after each run.
    fn publish(before: bool, successes: u32, runs: &str) -> String {
        trace(before, successes, runs, |tracker| tracker.published.as_ref())
    }

    #[test]
    fn on_a_held_node_every_failure_is_published() {
        assert_eq!(trace(true, 1, "Tf.tfT.", Tracker::published_while_held), "TFFTFFT");
        assert_eq!(trace(true, 2, "F.TT", Tracker::published_while_held), "FFFT");
    }

    #[test]
    fn thresholds_count_runs_in_a_row() {
        assert_eq!(publish(false, 1, "FTFFTFFFT"), "FTTTTTTFT");
        assert_eq!(publish(false, 2, "TTFFFTFTT"), "-TTTFFFFT");
    }

    #[test]
    fn prompted_failures_do_not_hasten_the_threshold() {
        assert_eq!(publish(false, 1, "tfffFfFFt"), "TTTTTTTFT");
    }

    #[test]
    fn a_restart_neither_flaps_a_true_condition_nor_vouches_for_it() {
        assert_eq!(publish(true, 1, "FFF"), "--F");
        assert_eq!(publish(true, 2, "FT"), "-T");
    }

    #[test]
    fn only_a_check_that_has_yet_to_pass_is_hurried() {
        let pause = |before, running| {
            Tracker::new(before).pause(Duration::from_secs(10), Duration::from_secs(running)).as_millis()
        };
        assert_eq!(
            [pause(false, 0), pause(false, 240), pause(false, 9999), pause(true, 0)],
            [500, 2000, 10_000, 10_000]
        );
    }
}
