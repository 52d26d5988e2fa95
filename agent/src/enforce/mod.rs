//! Plans, and carries the plan out as one patch once it can be trusted.

mod doubt;
mod planner;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use readiness_common::{
    api::{Node, Rule, RuleSpec},
    call::{Error, Patch, Request, paths},
    event::{About, Announcement},
    pacer::Pacer,
    plan::{Insight, Plan, State, Verdict},
    text,
    time::{Now, earliest},
};

use self::{doubt::Doubt, planner::Planner};
use crate::{
    action::Action,
    probes::{Demands, Prober},
    watch::{Catalog, Patched, Snapshot, Trail},
};

const FAILURES_BEFORE_EVENT: u32 = 3;

/// What the enforcer needs next.
pub enum Move {
    /// A live list, which also settles whether the `doubted` UIDs exist.
    RereadRules {
        doubted: BTreeSet<String>,
    },
    /// A read that shows whether the server is still there. A watch that is cut off without a word does not.
    CheckContact,
    Patch(Request),
    /// A dry run that shows that this agent may patch its Node, so that a rollout of one that may not comes to a stop.
    Rehearse(Request),
}

pub struct Enforcer {
    planner: Planner,
    doubt: Doubt,
    /// When to plan again even if nothing changes.
    wake: Option<Instant>,
    /// The patch under way, and the Node that it was planned from.
    sent: Option<(Arc<Snapshot>, Plan)>,
    retries: Pacer,
    /// In a row.
    failures: u32,
    failure_announced: bool,
    /// Those of the last plan, which have had their event.
    notices: Vec<String>,
    demands: Demands,
    may_patch: bool,
}

impl Enforcer {
    pub fn new() -> Self {
        Self {
            planner: Planner::default(),
            doubt: Doubt::new(),
            wake: None,
            sent: None,
            retries: Pacer::new(Duration::from_millis(500)),
            failures: 0,
            failure_announced: false,
            notices: Vec::new(),
            demands: Demands::default(),
            may_patch: false,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wake
    }

    /// As of the last plan.
    pub fn demands(&self) -> &Demands {
        &self.demands
    }

    pub fn insight(&self) -> &Insight {
        self.planner.insight()
    }

    /// Whether a patch has ever been accepted.
    pub fn may_patch(&self) -> bool {
        self.may_patch
    }

    pub fn follow(&mut self, trail: Trail, now: Now) {
        if trail.tampered {
            self.doubt.raise();
        }
        self.planner.follow(&trail, now);
    }

    /// `snapshot` is the Node, unless that is known to be out of date.
    pub fn decide(
        &mut self,
        snapshot: Option<&Arc<Snapshot>>,
        catalog: &Catalog<RuleSpec>,
        prober: &Prober,
        now: Now,
        actions: &mut Vec<Action>,
    ) -> Option<Move> {
        let is_at_deadline = now.has_reached(self.wake.take());
        self.demands.awaited.clear();
        let (snapshot, rules) = (snapshot?, catalog.settled()?);
        let node = &snapshot.node;
        let plan = self.planner.plan(node, rules, prober, now);
        self.wake = plan.wake.map(|time| now.instant_of(time));
        self.demands = Demands::of(rules, &plan);
        self.announce(node, &plan.notices, actions);
        self.doubt.weigh(&plan, catalog);

        // Time also passes in an outage, and a patch that is sent into one could land at its end.
        if is_at_deadline && leads_to_a_write(&plan) && rules.iter().any(|rule| is_timed(rule)) {
            self.wake = None;
            return Some(Move::CheckContact);
        }
        if plan.edit.is_empty() && self.may_patch {
            self.succeeded();
            return None;
        }
        if let Some(pause_ends) = self.retries.paused_until(now).max(self.doubt.paused_until(now)) {
            self.wake = earliest([self.wake, Some(pause_ends)]);
            return None;
        }
        if self.doubt.forbids(&plan, catalog) {
            self.doubt.note_reread(now);
            return Some(Move::RereadRules { doubted: plan.assumes_gone });
        }
        if plan.edit.is_empty() {
            let path = paths::with(&paths::named(paths::NODES, node.name()), "dryRun", "All");
            return Some(Move::Rehearse(Request::patch(path, Patch::Merge, serde_json::json!({}))));
        }
        self.doubt.note_write();
        let request = plan.edit.request(node);
        self.sent = Some((snapshot.clone(), plan));
        Some(Move::Patch(request))
    }

    pub fn take_patched(&mut self, outcome: Result<Patched, Error>, now: Now, actions: &mut Vec<Action>) {
        let Some((snapshot, plan)) = self.sent.take() else { return };
        let error = match outcome {
            Ok(Patched::Changed) => {
                report(&snapshot.node, &plan, actions);
                return self.proved();
            }
            // Without a pause, that would be a tight loop.
            Ok(Patched::Unchanged) => {
                Error::Unreadable("the patch changed nothing; a mutating webhook may be undoing it".into())
            }
            Err(error) if error.is_conflict() => return,
            Err(error) => error,
        };
        self.failed(&error, now, actions);
        if self.failures >= FAILURES_BEFORE_EVENT && !self.failure_announced {
            self.failure_announced = true;
            actions.push(Action::Announce(patch_failed(&snapshot.node, &plan, &error)));
        }
    }

    pub fn take_rehearsed(&mut self, outcome: Result<(), Error>, now: Now, actions: &mut Vec<Action>) {
        match outcome {
            Ok(()) => self.proved(),
            Err(error) => self.failed(&error, now, actions),
        }
    }

    fn proved(&mut self) {
        if !self.may_patch {
            tracing::info!("ready");
        }
        self.may_patch = true;
        self.succeeded();
    }

    fn succeeded(&mut self) {
        (self.failures, self.failure_announced) = (0, false);
        self.retries.succeeded();
        self.retries.end_pause();
    }

    fn failed(&mut self, error: &Error, now: Now, actions: &mut Vec<Action>) {
        actions.push(Action::failed("patch the Node", error));
        self.retries.failed(now, error);
        self.failures += 1;
    }

    fn announce(&mut self, node: &Node, notices: &[String], actions: &mut Vec<Action>) {
        for notice in notices.iter().filter(|notice| !self.notices.contains(notice)) {
            tracing::warn!("{notice}");
            actions.push(Action::Announce(Announcement::warning(About::Node(&node.meta), "InvalidAnnotation", notice)));
        }
        notices.clone_into(&mut self.notices);
    }
}

fn report(node: &Node, plan: &Plan, actions: &mut Vec<Action>) {
    for step in &plan.steps {
        actions.push(Action::Announce(Announcement::of_step(&node.meta, step)));
        actions.push(Action::Decided(step.to_string()));
    }
    if plan.steps.is_empty() {
        let keys = plan.edit.annotations.keys().map(|key| text::clean(key, 320));
        actions.push(Action::Decided(format!("Updated {}", text::some_of(keys, 5))));
    }
}

fn patch_failed(node: &Node, plan: &Plan, error: &Error) -> Announcement {
    let what = match plan.steps.first() {
        Some(step) => format!("taint '{}' for rule '{}'", step.taint, step.rule),
        None => "the rules' annotations".into(),
    };
    Announcement::warning(About::Node(&node.meta), "PatchFailed", &format!("Cannot update {what}: {error}"))
}

/// Now, or at the end of a wait.
fn leads_to_a_write(plan: &Plan) -> bool {
    let mut decisions = plan.verdicts.iter().filter_map(Verdict::enforced);
    !plan.edit.is_empty() || decisions.any(|decision| matches!(decision.state, State::Waiting { .. }))
}

/// Whether the rule holds or releases for what did not happen in some time.
fn is_timed(rule: &Rule) -> bool {
    rule.enforcing().is_some_and(|spec| spec.max_age.is_some() || spec.has_delay())
}
