//! What only the leader does. Each job reads the index, returns its writes as values, and is given their replies.
//!
//! | Job | Writes |
//! |---|---|
//! | `patches` | Nodes, as `backstop` and `cap` call for, a `batch` at a time. It keeps the `failures` |
//! | `finalizers` | the rules' finalizers |
//! | `status` | the status of rules and probes |
//! | `evaluations` | NodeReadinessEvaluations, when all else is done |

mod agenda;
mod backstop;
mod batch;
mod cap;
mod evaluations;
pub mod failures;
pub mod finalizers;
mod job;
mod patches;
mod retry;
mod status;

use std::{collections::BTreeSet, time::Instant};

pub use evaluations::Evaluation;
pub use job::{Cluster, Feedback};
use readiness_common::{
    call::Reply,
    event::{About, Announcement},
    health::WatchHealth,
    time::{Now, earliest},
    watch::Event,
};

use self::{
    cap::Grants, evaluations::Evaluations, failures::Failures, finalizers::Finalizers, patches::Patches,
    status::Statuses,
};
use crate::{
    action::{Action, Observation, Ticket},
    election::Handover,
    index::{Changes, Index},
    settings::Settings,
    watch::Feed,
};

/// It lasts for one term.
pub struct Leader {
    patches: Patches,
    finalizers: Finalizers,
    statuses: Statuses,
    evaluations: Option<Evaluations>,
    has_begun: bool,
    /// Malformed annotations on rules that have had their event.
    ignored: Vec<String>,
}

impl Leader {
    /// `handover` is the note that the last leader left.
    pub fn new(settings: &Settings, handover: Option<&str>) -> Self {
        Self {
            patches: Patches::new(settings.backstop_after, Grants::inheriting(handover)),
            finalizers: Finalizers::default(),
            statuses: Statuses::new(settings.status_list_limit),
            evaluations: settings.evaluations.then(Evaluations::new),
            has_begun: false,
            ignored: Vec::new(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn failures(&self) -> &Failures {
        &self.patches.failures
    }

    pub fn evaluations_health(&self) -> Option<&WatchHealth> {
        self.evaluations.as_ref().map(Evaluations::health)
    }

    pub fn handover(&self) -> &impl Handover {
        &self.patches.cap
    }

    /// `note` is in the Lease now.
    pub fn take_recorded(&mut self, note: &str) {
        self.patches.cap.take_recorded(note);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let objects = earliest([self.finalizers.deadline(), self.statuses.deadline()]);
        let evaluations = self.evaluations.as_ref().filter(|_| self.is_idle()).and_then(Evaluations::deadline);
        earliest([self.patches.deadline(), objects.filter(|_| !self.is_writing_an_object()), evaluations])
    }

    /// The cluster cannot be seen just now, so what has been planned may be out of date.
    pub fn hold_off(&mut self) {
        self.patches.call_off();
    }

    /// Starts the writes that are due. `touched` names the rules and probes that have been written to.
    pub fn advance(
        &mut self,
        mut changes: Changes,
        touched: &BTreeSet<String>,
        cluster: Cluster<'_>,
        now: Now,
        actions: &mut Vec<Action>,
    ) {
        let index = cluster.index;
        if !self.has_begun {
            (self.has_begun, changes.everything) = (true, true);
            actions.push(Action::Observe(Observation::BeganToLead));
            actions.push(Action::Observe(Observation::Rules(index.inputs().clone())));
        }
        if changes.everything {
            self.announce_ignored(index, actions);
        }
        self.patches.notice(&changes, index, now);
        self.patches.advance(index, now, actions);
        self.notice_objects(&changes, touched, cluster, now);
        self.write_an_object(cluster, now, actions);

        let is_idle = self.is_idle();
        if let Some(evaluations) = &mut self.evaluations {
            evaluations.notice(&changes, index);
            if is_idle && let Some(request) = evaluations.next(cluster, now) {
                actions.push(Action::Call(Ticket::Evaluation, request));
            }
        }
    }

    pub fn take_reply(
        &mut self,
        ticket: Ticket,
        reply: Reply,
        cluster: Cluster<'_>,
        now: Now,
        actions: &mut Vec<Action>,
    ) -> Option<Feedback> {
        match ticket {
            Ticket::CheckRules => self.patches.take_check(reply, now),
            Ticket::PatchNode(name) => self.patches.take_patched(&name, reply, cluster.index, now, actions),
            Ticket::Finalizer => self.finalizers.take(reply, cluster, now),
            Ticket::Status(_) => self.statuses.take(reply, cluster, now, actions),
            Ticket::Evaluation => {
                self.evaluations.as_mut()?.take_written(reply, now);
                None
            }
            Ticket::Lease => None,
        }
    }

    pub fn take_evaluation(&mut self, event: Event<Evaluation>, index: &Index, now: Now) {
        if let Some(evaluations) = &mut self.evaluations {
            evaluations.take(event, index, now);
        }
    }

    fn notice_objects(&mut self, changes: &Changes, touched: &BTreeSet<String>, cluster: Cluster<'_>, now: Now) {
        let (index, failed) = (cluster.index, self.patches.failures.take_affected());
        if changes.everything {
            self.finalizers.forget_gone(cluster);
            self.statuses.forget_gone(index);
        }
        let may_differ = |name: &str| changes.everything || touched.contains(name);
        for (at, rule) in index.inputs().rules.iter().enumerate() {
            if may_differ(rule.name()) || changes.rules.contains(&at) || failed.contains(rule.uid()) {
                self.finalizers.notice(at, cluster, now);
                self.statuses.notice(Feed::Rules, &rule.meta, index, now);
            }
        }
        for probe in index.inputs().probes.iter().filter(|probe| changes.probes || may_differ(probe.name())) {
            self.statuses.notice(Feed::Probes, &probe.meta, index, now);
        }
    }

    /// One at a time, since a finalizer and a status would conflict.
    fn write_an_object(&mut self, cluster: Cluster<'_>, now: Now, actions: &mut Vec<Action>) {
        if self.is_writing_an_object() {
            return;
        }
        if let Some(request) = self.finalizers.next(cluster, now) {
            actions.push(Action::Call(Ticket::Finalizer, request));
        } else if let Some((feed, request)) = self.statuses.next(cluster, &self.patches.failures, now) {
            actions.push(Action::Call(Ticket::Status(feed), request));
        }
    }

    fn is_writing_an_object(&self) -> bool {
        self.finalizers.is_busy() || self.statuses.is_busy()
    }

    fn is_idle(&self) -> bool {
        !self.patches.is_busy() && !self.is_writing_an_object()
    }

    fn announce_ignored(&mut self, index: &Index, actions: &mut Vec<Action>) {
        let before = std::mem::take(&mut self.ignored);
        for rule in &index.inputs().rules {
            let Some(notice) = rule.suspend_fault() else { continue };
            if !before.contains(&notice) {
                let event = Announcement::warning(About::Rule(&rule.meta), "InvalidAnnotation", &notice);
                actions.push(Action::Announce(event));
            }
            self.ignored.push(notice);
        }
    }
}
