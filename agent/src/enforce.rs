//! Plans, and carries the plan out as one patch once it can be trusted.

use std::{sync::Arc, time::Duration};

use readiness_common::{
    api::{Node, Rule, RuleSpec},
    client::{
        Backoff, Client, Error, Patch,
        events::{About, Events, Severity},
        paths,
    },
    plan::{Actor, Insight, NewRules, Plan, plan_with},
    text,
};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::{
    catalog::Catalog,
    own_node::OwnNode,
    probes::{Demands, Prober},
    view::View,
};

const FAILURES_BEFORE_EVENT: u32 = 3;
/// Another writer that has left us alone this long is not in a fight with us.
const CALM: Duration = Duration::from_secs(60);

pub struct Enforcer {
    client: Client,
    view: View,
    events: Events,
    wake: Option<Instant>,
    not_before: Option<Instant>,
    backoff: Backoff,
    failures: u32,
    failure_announced: bool,
    /// The rules may be stale: they are the first list, their watch is failing, or another writer has changed what we wrote.
    doubting: bool,
    /// The rules have been listed for the write that is due. Their watch may well have failed again since.
    has_reread: bool,
    last_reread: Option<Instant>,
    rereads: Backoff,
    notices: Vec<String>,
    /// The last that were settled.
    rules: Vec<Arc<Rule>>,
    new_rules: NewRules,
    insight: Insight,
    demands: Demands,
    may_patch: bool,
}

impl Enforcer {
    pub fn new(client: &Client, view: &View) -> Self {
        Self {
            client: client.clone(),
            view: view.clone(),
            events: Events::start(client),
            wake: None,
            not_before: None,
            backoff: Backoff::starting_at(Duration::from_millis(500)),
            failures: 0,
            failure_announced: false,
            doubting: true,
            has_reread: false,
            last_reread: None,
            rereads: Backoff::starting_at(Duration::from_millis(100)),
            notices: Vec::new(),
            rules: Vec::new(),
            new_rules: NewRules::default(),
            insight: Insight::default(),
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

    /// True if it called the API server, so that the caches are worth another look.
    pub async fn act(&mut self, own: &mut OwnNode, catalog: &mut Catalog<RuleSpec>, prober: &Prober) -> bool {
        let at_deadline = self.wake.take().is_some_and(|wake| wake <= Instant::now());
        self.demands.awaited.clear();
        self.follow_trail(own);
        let (Some(snapshot), Some(rules)) = (own.writable(), catalog.settled()) else { return false };
        let node = &snapshot.node;
        let plan = self.plan(node, rules, prober);
        self.announce(node, &plan.notices);

        self.has_reread &= !plan.edit.is_empty();
        let is_blind = catalog.is_blind() && !self.has_reread;
        self.doubting = (own.take_tampered() || is_blind || self.doubting) && !plan.edit.is_empty();
        if plan.edit.is_empty() && self.may_patch {
            self.succeeded();
            return false;
        }
        if let Some(time) = self.not_before.filter(|time| *time > Instant::now()) {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
            return false;
        }
        if self.doubting || !plan.assumes_gone.iter().all(|uid| catalog.is_confirmed_gone(uid)) {
            catalog.reread(plan.assumes_gone);
            self.pace_after_reread();
            return false;
        }
        // Time alone calls for this, and time also passes in an outage. A patch sent into one could land at its end.
        if at_deadline && !plan.edit.is_empty() && self.rules.iter().filter_map(|rule| rule.enforcing()).any(is_timed) {
            self.wake = None;
            own.check_contact().await;
            return true;
        }
        self.has_reread = false;
        let outcome = if plan.edit.is_empty() { self.rehearse(node).await } else { self.apply(own, node, &plan).await };
        match outcome {
            Ok(()) => {
                self.may_patch = true;
                self.view.proved();
                self.succeeded();
            }
            Err(error) if error.is_conflict() && !plan.edit.is_empty() => {}
            Err(error) => self.failed(node, &plan, &error),
        }
        true
    }

    /// A node that fails for one version only has still failed, which starts a delay anew.
    fn follow_trail(&mut self, own: &mut OwnNode) {
        let trail = own.take_trail();
        if trail.has_gap {
            self.insight.memory.break_off();
        }
        self.insight.outage_ended = own.outage_ended();
        for version in trail.superseded {
            if self.insight.memory.is_timing() {
                let now = self.client.clock().now();
                self.insight.memory = plan_with(&version.node, &self.rules, now, Actor::Agent, &self.insight).memory;
            }
        }
    }

    fn plan(&mut self, node: &Node, rules: Vec<Arc<Rule>>, prober: &Prober) -> Plan {
        let now = self.client.clock().now();
        let wanted = rules.iter().flat_map(|rule| &rule.spec).flat_map(|spec| &spec.conditions);
        self.insight.probes = prober.states(node, wanted.map(|wanted| wanted.kind.as_str()));
        self.new_rules.notice(&rules, now);
        self.new_rules.expect_probes(node, &mut self.insight.probes);

        let mut plan = plan_with(node, &rules, now, Actor::Agent, &self.insight);
        self.insight.memory = std::mem::take(&mut plan.memory);
        self.view.known.lock().insight.clone_from(&self.insight);
        self.wake = plan.wake.map(|time| self.client.clock().instant_of(time));
        self.demands = Demands::of(&rules, &plan);
        self.rules = rules;
        plan
    }

    async fn apply(&mut self, own: &mut OwnNode, node: &Node, plan: &Plan) -> Result<(), Error> {
        own.patch(Patch::Merge, false, &plan.edit.merge_patch(node)).await?;
        for step in &plan.steps {
            self.events.step(&node.meta, step);
            self.view.decided(step.to_string());
        }
        if plan.steps.is_empty() {
            self.view.decided(format!(
                "Updated {}",
                text::some_of(plan.edit.annotations.keys().map(|key| text::clean(key, 320)), 5)
            ));
        }
        // Admission may have undone the patch. Without a pause, that would be a tight loop.
        if own.current().is_some_and(|after| after.node.meta.resource_version == node.meta.resource_version) {
            return Err(Error::Unreadable("the patch changed nothing; a mutating webhook may be undoing it".into()));
        }
        Ok(())
    }

    /// Shows that this agent may patch its Node, so that a rollout of one that may not comes to a stop.
    async fn rehearse(&self, node: &Node) -> Result<(), Error> {
        let path = paths::with(&paths::named(paths::NODES, node.name()), "dryRun", "All");
        self.client.patch::<IgnoredAny>(&path, Patch::Merge, &serde_json::json!({})).await.map(drop)
    }

    fn succeeded(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.backoff.reset();
            (self.not_before, self.failure_announced) = (None, false);
        }
    }

    fn failed(&mut self, node: &Node, plan: &Plan, error: &Error) {
        self.view.failed("patch the Node", error);
        self.not_before = Some(Instant::now() + self.backoff.after(error));
        self.failures += 1;
        if self.failures >= FAILURES_BEFORE_EVENT
            && !plan.edit.is_empty()
            && !std::mem::replace(&mut self.failure_announced, true)
        {
            let what = plan.steps.first().map_or("the rules' annotations".into(), |step| {
                format!("taint '{}' for rule '{}'", step.taint, step.rule)
            });
            self.events.publish(
                About::Node(&node.meta),
                Severity::Warning,
                "PatchFailed",
                &format!("Cannot update {what}: {error}"),
            );
        }
    }

    /// Slows a fight with a writer that keeps undoing our patches.
    fn pace_after_reread(&mut self) {
        (self.doubting, self.has_reread) = (false, true);
        match self.last_reread.replace(Instant::now()) {
            Some(last) if last.elapsed() < CALM => {
                self.not_before = Some(Instant::now() + self.rereads.delay().min(Duration::from_secs(5)))
            }
            _ => self.rereads.reset(),
        }
    }

    fn announce(&mut self, node: &Node, notices: &[String]) {
        for notice in notices.iter().filter(|notice| !self.notices.contains(notice)) {
            tracing::warn!("{notice}");
            self.events.publish(About::Node(&node.meta), Severity::Warning, "InvalidAnnotation", notice);
        }
        notices.clone_into(&mut self.notices);
    }
}

/// Whether the rule holds or releases for what did not happen in some time.
fn is_timed(spec: &RuleSpec) -> bool {
    spec.max_age.or(spec.hold_after).or(spec.release_after).is_some()
}
