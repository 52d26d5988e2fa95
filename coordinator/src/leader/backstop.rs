//! The leader's writes to Nodes: plans that an agent left undone, and the holds that `maxHeld` rations.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use readiness_common::{
    api::{Node, Rule},
    client::{
        Backoff, Error, Patch,
        events::{About, Events, Severity},
        paths,
    },
    plan::{Actor, Plan, plan_with},
    text,
};
use tokio::time::Instant;

use super::{Job, News, Pen};
use crate::{
    caches::{Caches, NODES},
    index::{Changes, Failure, Index, Name, Need},
    options,
    state::State,
    store::decides_alike,
};

const UNRESPONSIVE: &str = "AgentUnresponsive";
const REFUSED: &str = "PatchRefused";
pub const FAILURE_REASONS: [&str; 2] = [UNRESPONSIVE, REFUSED];

/// How long agents get to clean up after a deleted rule.
const CLEAN_UP_AFTER: Duration = Duration::from_secs(2);
/// With the backstop off, how long they get before their node counts as failed.
const FAIL_AFTER: Duration = Duration::from_secs(15);
/// How long a check of the rules is relied on, so that a suspension stops a slow batch.
const CHECK_LASTS: Duration = Duration::from_millis(500);
const BATCH: usize = 128;
const CONCURRENCY: usize = 8;

/// A node with something undone.
struct Pending {
    /// The version from which on its taints and annotations have not changed, and when that was seen.
    unchanged: (Arc<Node>, Instant),
    write_at: Option<Instant>,
    fail_at: Option<Instant>,
    not_before: Instant,
    backoff: Backoff,
    conflicts: u8,
}

pub struct Attempt {
    node: Arc<Node>,
    plan: Plan,
    /// Its agent has had the time that `--backstop-after` allows.
    overdue: bool,
    outcome: Result<Node, Error>,
}

pub enum Batch {
    /// The attempts, and the nodes whose turn did not come while the check of the rules was fresh.
    Sent(Vec<Attempt>, Vec<Name>),
    /// Nothing was sent: the cached rules are out of date, or could not be checked.
    Unverified(Option<Error>),
}

pub struct Backstop {
    after: options::Backstop,
    pending: BTreeMap<Name, Pending>,
    writes: BTreeSet<(Instant, Name)>,
    failures: BTreeSet<(Instant, Name)>,
    /// Holds under `maxHeld` that may yet land: the Node's version, and the rules' UIDs. They count until it moves on.
    granted: BTreeMap<Name, (String, Vec<String>)>,
    busy: bool,
    not_before: Instant,
    backoff: Backoff,
}

impl Backstop {
    pub fn new(after: options::Backstop) -> Self {
        Self {
            after,
            pending: BTreeMap::new(),
            writes: BTreeSet::new(),
            failures: BTreeSet::new(),
            granted: BTreeMap::new(),
            busy: false,
            not_before: Instant::now(),
            backoff: Backoff::starting_at(Duration::from_millis(200)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let paused = Some(self.not_before).filter(|time| *time > Instant::now());
        let write = paused.or(self.writes.first().map(|(time, _)| *time)).filter(|_| !self.busy);
        write.into_iter().chain(self.failures.first().map(|(time, _)| *time)).min()
    }

    pub fn notice(&mut self, changes: &Changes, index: &Index) {
        let mut names = changes.nodes.clone();
        if changes.everything {
            names.extend(index.nodes().keys().chain(self.pending.keys()).chain(self.granted.keys()).cloned());
        }
        names.iter().for_each(|name| self.schedule(name, index));
    }

    fn schedule(&mut self, name: &Name, index: &Index) {
        let (entry, now) = (index.nodes().get(name), Instant::now());
        if self
            .granted
            .get(name)
            .is_some_and(|(version, _)| entry.is_none_or(|entry| entry.node.meta.resource_version != *version))
        {
            self.granted.remove(name);
        }
        let before = self.pending.remove(name);
        if let Some(before) = &before {
            before.write_at.map(|time| self.writes.remove(&(time, name.clone())));
            before.fail_at.map(|time| self.failures.remove(&(time, name.clone())));
        }
        let retrying = before.as_ref().is_some_and(|before| before.not_before > now) || self.granted.contains_key(name);
        let Some(entry) = entry
            .filter(|entry| entry.summary.need.is_some() || retrying && entry.is_limited() || entry.failure.is_some())
        else {
            return;
        };
        let fresh = || Pending {
            unchanged: (entry.node.clone(), now),
            write_at: None,
            fail_at: None,
            not_before: now,
            backoff: Backoff::starting_at(Duration::from_millis(500)),
            conflicts: 0,
        };
        let untouched =
            |old: &Node| old.meta.annotations == entry.node.meta.annotations && old.meta.uid == entry.node.meta.uid;
        let mut pending = before.filter(|before| untouched(&before.unchanged.0)).unwrap_or_else(fresh);
        let since = pending.unchanged.1;
        let backstop = if let options::Backstop::After(after) = self.after { Some(since + after) } else { None };
        let due = match entry.summary.need {
            Some(Need::Routine) => backstop,
            Some(Need::CleanUp) => backstop.into_iter().chain([since + CLEAN_UP_AFTER]).min(),
            Some(Need::Rebooted) => Some(since),
            // Only a grant can be retried, which `start` does once it is woken.
            None => Some(pending.not_before).filter(|time| *time > now),
        };
        pending.write_at = due.map(|due| due.max(pending.not_before));
        pending.fail_at =
            (due.is_none() && entry.summary.need.is_some() && entry.failure.is_none()).then(|| since + FAIL_AFTER);
        self.writes.extend(pending.write_at.map(|time| (time, name.clone())));
        self.failures.extend(pending.fail_at.map(|time| (time, name.clone())));
        self.pending.insert(name.clone(), pending);
    }

    /// With the backstop off, lists the nodes whose time is up as failed. True if there were any.
    pub fn give_up_on_overdue(&mut self, state: &mut State, now: Timestamp) -> bool {
        let overdue: Vec<_> = self.failures.iter().take_while(|(time, _)| *time <= Instant::now()).cloned().collect();
        for item in &overdue {
            self.failures.remove(item);
            let message = "its agent is not running, or its patches are refused; the backstop is off".into();
            fail(state, &item.1, Failure { reason: UNRESPONSIVE, message }, now);
        }
        !overdue.is_empty()
    }

    /// The nodes to hold now under each rule's `maxHeld`, with those rules' UIDs.
    fn ration(&self, index: &Index) -> BTreeMap<Name, Vec<String>> {
        let mut grants = BTreeMap::<Name, Vec<String>>::new();
        let rested = |name: &&Name| self.pending.get(*name).is_none_or(|pending| pending.not_before <= Instant::now());
        for (at, (rule, tally)) in index.rules().enumerate().filter(|(_, (_, tally))| !tally.limited.is_empty()) {
            let Some(cap) = rule.enforcing().and_then(|spec| spec.max_held) else { continue };
            let in_flight = self.granted.iter().filter(|(name, (_, uids))| {
                uids.contains(&rule.meta.uid) || uids.iter().any(|uid| may_inherit(index, name, at, uid))
            });
            let in_flight: BTreeSet<_> = in_flight.map(|(name, _)| name).collect();
            let Some(free) = cap.of(tally.counts().matched).checked_sub(tally.capped + in_flight.len()) else {
                continue;
            };
            let again = in_flight.iter().copied().filter(|name| tally.limited.contains(*name)).filter(rested);
            let new = tally.limited.iter().filter(|name| !in_flight.contains(name)).filter(rested).take(free);
            for name in again.chain(new).take(BATCH) {
                grants.entry(name.clone()).or_default().push(rule.uid().into());
            }
        }
        grants
    }

    pub(super) fn start(&mut self, pen: &Pen, index: &Index) -> Option<Job> {
        let now = Instant::now();
        if self.busy || self.not_before > now {
            return None;
        }
        let mut chosen = self.ration(index);
        let due: Vec<_> = self.writes.iter().take_while(|(time, _)| *time <= now).take(BATCH).cloned().collect();
        for item in due {
            self.writes.remove(&item);
            chosen.entry(item.1).or_default();
        }
        let (rules, mut planned) = (index.world().rules.clone(), Vec::new());
        for (name, granted) in chosen {
            let Some(entry) = index.nodes().get(&name).filter(|entry| entry.summary.covered) else { continue };
            let actor = Actor::Leader { granted: &granted };
            let plan = plan_with(&entry.node, &rules, pen.client.clock().now(), actor, entry.insight());
            let waited = self.pending.get(&name).map(|pending| pending.unchanged.1.elapsed());
            let overdue = entry.summary.need.is_some()
                && matches!(self.after, options::Backstop::After(after) if waited >= Some(after));
            if !granted.is_empty() {
                let (_, uids) =
                    self.granted.entry(name).or_insert_with(|| (entry.node.meta.resource_version.clone(), Vec::new()));
                uids.extend(granted);
                uids.sort_unstable();
                uids.dedup();
            }
            planned.extend((!plan.edit.is_empty()).then(|| (entry.node.clone(), plan, overdue)));
        }
        self.busy = !planned.is_empty();
        let pen = pen.clone();
        self.busy.then(|| -> Job { Box::pin(async move { News::Patched(send(&pen, &rules, planned).await) }) })
    }

    pub fn finished(
        &mut self,
        batch: Batch,
        caches: &mut Caches,
        state: &mut State,
        events: &mut Events,
        now: Timestamp,
    ) {
        self.busy = false;
        let attempts = match batch {
            Batch::Sent(attempts, left) => {
                left.iter().for_each(|name| self.schedule(name, &state.index));
                attempts
            }
            Batch::Unverified(error) => {
                match error {
                    Some(error) => tracing::warn!(%error, "cannot check the rules before writing to nodes"),
                    None => caches.reread_rules(),
                }
                self.not_before = Instant::now() + self.backoff.delay().min(Duration::from_secs(5));
                return self
                    .pending
                    .keys()
                    .cloned()
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|name| self.schedule(name, &state.index));
            }
        };
        self.backoff.reset();
        for Attempt { node, plan, overdue, outcome } in attempts {
            let name = Name::from(node.name());
            let error = match outcome {
                Ok(patched) => {
                    announce(&node, &plan, overdue, events);
                    state.health.backstop_writes += u64::from(overdue);
                    caches.written(patched, state);
                    None
                }
                Err(error) => Some(error),
            };
            self.schedule(&name, &state.index);
            // Pause after a success too: if admission undid the patch, it is due again at once.
            let Some(pending) = self.pending.get_mut(&name) else { continue };
            pending.not_before = Instant::now() + pending.backoff.delay();
            match error {
                Some(error) if error.is_conflict() || error.is_not_found() => {
                    *state.health.conflicts.entry(NODES).or_default() += 1;
                    pending.backoff.reset();
                    let stuck = state.index.nodes().get(&name).is_some_and(|entry| Arc::ptr_eq(&entry.node, &node));
                    pending.conflicts = if stuck { (pending.conflicts + 1) % 16 } else { 0 };
                    // The Node has changed, and for seconds the watch has not said so.
                    if pending.conflicts == 15 {
                        caches.reread_nodes();
                    }
                }
                Some(error) => {
                    if matches!(error.code(), Some(400..=428)) {
                        self.granted.remove(&name);
                    }
                    if fail(
                        state,
                        &name,
                        Failure { reason: REFUSED, message: text::clean(&error.to_string(), 256) },
                        now,
                    ) {
                        tracing::warn!(node = &*name, %error, "cannot patch a Node");
                    }
                }
                None => {}
            }
            self.schedule(&name, &state.index);
        }
    }
}

/// Whether the rule at position `heir` decides on the node, and the one that was granted a hold there no longer does.
fn may_inherit(index: &Index, name: &Name, heir: usize, granted: &str) -> bool {
    let decides = |at| index.nodes().get(name).and_then(|entry| entry.row(at)).is_some_and(|row| row.matched);
    decides(heir) && !index.world().rules.iter().position(|rule| rule.uid() == granted).is_some_and(decides)
}

/// A Node's resourceVersion says nothing of stale rules, so they are checked first, after the Nodes were read.
async fn send(pen: &Pen, rules: &[Arc<Rule>], planned: Vec<(Arc<Node>, Plan, bool)>) -> Batch {
    let is_cached = |meta| rules.iter().any(|rule| decides_alike(&rule.meta, meta));
    let live = match pen.client.list_metadata(paths::RULES).await {
        Ok(live) => live,
        Err(error) => return Batch::Unverified(Some(error)),
    };
    if live.len() != rules.len() || !live.iter().all(is_cached) {
        return Batch::Unverified(None);
    }
    let (checked, mut planned) = (Instant::now(), planned.into_iter());
    let in_time = std::iter::from_fn(|| if checked.elapsed() < CHECK_LASTS { planned.next() } else { None });
    let attempts = futures::stream::iter(in_time).map(async |(node, plan, overdue)| {
        let write = async {
            pen.check()?
                .patch(&paths::named(paths::NODES, node.name()), Patch::Merge, &plan.edit.merge_patch(&node))
                .await
        };
        Attempt { outcome: write.await, node, plan, overdue }
    });
    let attempts = attempts.buffer_unordered(CONCURRENCY).collect().await;
    Batch::Sent(attempts, planned.map(|(node, ..)| node.name().into()).collect())
}

fn announce(node: &Node, plan: &Plan, overdue: bool, events: &mut Events) {
    for step in &plan.steps {
        tracing::info!(node = node.name(), "{step}");
        events.step(&node.meta, step);
    }
    if overdue {
        let what = plan.steps.first().map_or("Its annotations were brought up to date".into(), ToString::to_string);
        let message = format!("The node's agent did not act, so the coordinator did. {what}");
        events.publish(About::Node(&node.meta), Severity::Warning, UNRESPONSIVE, &message);
    }
}

/// True if that is news.
fn fail(state: &mut State, name: &Name, failure: Failure, now: Timestamp) -> bool {
    let reason = failure.reason;
    let news = state.index.set_failure(name, failure, now);
    let rows = state.index.nodes().get(name).into_iter().flat_map(|entry| &entry.summary.rows);
    rows.filter(|row| news && (row.work || row.limited))
        .for_each(|row| state.activity.failed(&state.index.world().rules[row.rule], reason));
    news
}
