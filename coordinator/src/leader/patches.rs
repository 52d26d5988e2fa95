//! The leader's patches of Nodes: it plans those that the backstop and the cap call for, and acts on their outcomes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use readiness_common::{
    api::Node,
    call::{Error, Reply, decode, decode_list},
    event::{About, Announcement},
    pacer::Pacer,
    plan::{Actor, plan_with},
    tally::Name,
    time::{Now, earliest},
};

use super::{
    agenda::Agenda,
    backstop::Backstop,
    batch::{Batch, NodePatch},
    cap::Grants,
    failures::{Failures, NodeFailure, UNRESPONSIVE},
    job::Feedback,
    retry::Retry,
};
use crate::{
    action::{Action, Observation, Ticket},
    index::{Changes, Index},
    settings::BackstopAfter,
    watch::Feed,
};

const BATCH: usize = 128;
const LONGEST_BETWEEN_CHECKS: Duration = Duration::from_secs(5);
/// Some seconds' worth.
const CONFLICTS_BEFORE_RELIST: u8 = 15;

pub struct Patches {
    pub cap: Grants,
    pub failures: Failures,
    backstop: Backstop,
    batch: Option<Batch>,
    /// Spaces out batches whose check of the rules fails.
    checks: Pacer,
    /// For each node that has been patched and is still out of line.
    retries: BTreeMap<Name, Retry>,
    /// When those may be patched again.
    pauses: Agenda<Name>,
}

impl Patches {
    pub fn new(backstop_after: BackstopAfter, cap: Grants) -> Self {
        Self {
            cap,
            failures: Failures::default(),
            backstop: Backstop::new(backstop_after),
            batch: None,
            checks: Pacer::new(Duration::from_millis(200)),
            retries: BTreeMap::new(),
            pauses: Agenda::default(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.batch.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let next_batch = self.checks.not_before().or(self.backstop.writes.next()).filter(|_| !self.is_busy());
        earliest([next_batch, self.pauses.next(), self.backstop.give_ups.next()])
    }

    pub fn notice(&mut self, changes: &Changes, index: &Index, now: Now) {
        let mut others = BTreeSet::new();
        if changes.everything {
            let tracked = self.backstop.nodes().chain(self.failures.nodes()).chain(self.retries.keys());
            others.extend(index.nodes().keys().chain(tracked).cloned());
        }
        for name in changes.nodes.union(&others) {
            self.review(name, index, now);
        }
    }

    /// What has been planned must not be sent.
    pub fn call_off(&mut self) {
        if let Some(batch) = &mut self.batch {
            batch.call_off();
        }
    }

    pub fn advance(&mut self, index: &Index, now: Now, actions: &mut Vec<Action>) {
        while let Some(name) = self.pauses.pop_due(now) {
            self.review(&name, index, now);
        }
        while let Some(name) = self.backstop.give_ups.pop_due(now) {
            self.failures.set(&name, NodeFailure::unresponsive(), index, actions);
        }
        self.continue_batch(index, now, actions);
        if self.batch.is_none() && self.checks.is_ready(now) {
            self.checks.end_pause();
            self.start_batch(index, now, actions);
        }
    }

    pub fn take_check(&mut self, reply: Reply, now: Now) -> Option<Feedback> {
        let live = decode_list(reply);
        if self.batch.as_mut()?.take_check(live.as_deref().ok(), now) {
            self.checks.succeeded();
            return None;
        }
        self.checks.back_off(now, LONGEST_BETWEEN_CHECKS);
        match live {
            Ok(_) => return Some(Feedback::Stale(Feed::Rules)),
            Err(error) => tracing::warn!(%error, "cannot check the rules before writing to nodes"),
        }
        None
    }

    pub fn take_patched(
        &mut self,
        name: &Name,
        reply: Reply,
        index: &Index,
        now: Now,
        actions: &mut Vec<Action>,
    ) -> Option<Feedback> {
        let patch = self.batch.as_mut()?.take_answered(name)?;
        let outcome = decode::<Node>(reply);
        let is_stale = self.pause(&patch, outcome.as_ref(), index, now);
        match outcome {
            Ok(written) => {
                announce(&patch, actions);
                return Some(Feedback::Node { base: patch.node, written: written.into() });
            }
            Err(error) if error.is_outdated() => {}
            Err(error) => self.failed(&patch, &error, index, actions),
        }
        is_stale.then_some(Feedback::Stale(Feed::Nodes))
    }

    fn review(&mut self, name: &Name, index: &Index, now: Now) {
        let entry = index.nodes().get(name);
        self.backstop.schedule(name, entry, now);
        self.failures.review(name, entry);
        if !entry.is_some_and(|entry| entry.summary.is_out_of_line()) {
            self.retries.remove(name);
            self.pauses.set(name, None);
        }
    }

    fn continue_batch(&mut self, index: &Index, now: Now, actions: &mut Vec<Action>) {
        let Some(mut batch) = self.batch.take() else { return };
        for patch in batch.take_unsent(index.inputs(), now) {
            if patch.is_granted {
                self.cap.note_unsent(&patch.name, &patch.node.meta.resource_version);
            }
            self.review(&patch.name, index, now);
        }
        while let Some((name, request)) = batch.next() {
            actions.push(Action::Call(Ticket::PatchNode(name), request));
        }
        self.batch = Some(batch).filter(|batch| !batch.is_over());
    }

    fn start_batch(&mut self, index: &Index, now: Now, actions: &mut Vec<Action>) {
        let chosen = self.choose(index, now);
        let patches: VecDeque<_> =
            chosen.into_iter().filter_map(|(name, granted)| self.plan(name, &granted, index, now)).collect();
        if patches.is_empty() {
            return;
        }
        for patch in patches.iter().filter(|patch| patch.is_granted) {
            self.cap.note_planned(&patch.name);
        }
        let (batch, check) = Batch::start(index.inputs(), patches);
        self.batch = Some(batch);
        actions.push(Action::Call(Ticket::CheckRules, check));
    }

    /// The nodes to patch now, each with the UIDs of the rules that have a place for it.
    fn choose(&mut self, index: &Index, now: Now) -> BTreeMap<Name, Vec<String>> {
        let is_rested = |name: &Name| self.retries.get(name).is_none_or(|retry| retry.pacer.is_ready(now));
        let mut chosen: BTreeMap<_, _> = self.cap.ration(index, is_rested).into_iter().take(BATCH).collect();
        // One that is not rested comes back on the agenda when its pause ends.
        let due = std::iter::from_fn(|| self.backstop.writes.pop_due(now));
        for name in due.filter(is_rested).take(BATCH) {
            chosen.entry(name).or_default();
        }
        chosen
    }

    fn plan(&self, name: Name, granted: &[String], index: &Index, now: Now) -> Option<NodePatch> {
        let entry = index.nodes().get(&name).filter(|entry| entry.summary.covered)?;
        let plan = plan_with(&entry.node, &index.inputs().rules, now.time, Actor::Leader { granted }, entry.insight());
        let (is_granted, is_overdue) = (!granted.is_empty(), self.backstop.is_overdue(&name, now));
        (!plan.edit.is_empty()).then(|| NodePatch { name, node: entry.node.clone(), plan, is_granted, is_overdue })
    }

    /// Pauses after a success too: if admission undid the patch, it is due again at once. True if the Node has
    /// changed, and for seconds the watch has not said so.
    fn pause(&mut self, patch: &NodePatch, outcome: Result<&Node, &Error>, index: &Index, now: Now) -> bool {
        let new = || Retry::new(Duration::from_millis(500), CONFLICTS_BEFORE_RELIST);
        let retry = self.retries.entry(patch.name.clone()).or_insert_with(new);
        let has_moved_on = match outcome {
            Ok(written) => written.meta.resource_version != patch.node.meta.resource_version,
            Err(error) => error.is_outdated() && !index.is_current(&patch.node),
        };
        if has_moved_on {
            retry.succeeded();
        }
        let mut is_stale = false;
        match outcome {
            Ok(_) => retry.pacer.back_off(now, Duration::MAX),
            // A conflict says nothing against trying again soon.
            Err(error) if error.is_outdated() => {
                retry.pacer.succeeded();
                is_stale = retry.failed(error, now);
            }
            Err(error) => retry.pacer.failed(now, error),
        }
        self.pauses.set(&patch.name, retry.pacer.not_before());
        is_stale
    }

    fn failed(&mut self, patch: &NodePatch, error: &Error, index: &Index, actions: &mut Vec<Action>) {
        if patch.is_granted && matches!(error.code(), Some(400..=428)) {
            self.cap.note_refused(&patch.name, &patch.node.meta.resource_version);
        }
        if self.failures.set(&patch.name, NodeFailure::refused(error), index, actions) {
            tracing::warn!(node = &*patch.name, %error, "cannot patch a Node");
        }
    }
}

fn announce(NodePatch { node, plan, is_overdue, .. }: &NodePatch, actions: &mut Vec<Action>) {
    for step in &plan.steps {
        tracing::info!(node = node.name(), "{step}");
        actions.push(Action::Announce(Announcement::of_step(&node.meta, step)));
    }
    if *is_overdue {
        let what = plan.steps.first().map_or("Its annotations were brought up to date".into(), ToString::to_string);
        let message = format!("The node's agent did not act, so the coordinator did. {what}");
        actions.push(Action::Announce(Announcement::warning(About::Node(&node.meta), UNRESPONSIVE, &message)));
        actions.push(Action::Observe(Observation::BackstopWrite));
    }
}
