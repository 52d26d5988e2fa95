//! Gathers what each rule wants into one edit. A taint is on the node while any rule holds or keeps it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Action, Decision, Plan, Step, notes::Notes, unwritten};
use crate::{
    api::{Effect, Node, Rule, RuleSpec, Taint, TaintId, Time},
    marks::{self, Annotation, Marker, Record},
    room, text,
};

pub(super) const EXEMPT: &str = "the rule is suspended or the node released by hand";

/// One rule's wish for a taint.
struct Vote {
    uid: String,
    rule: String,
    why: String,
}

pub(super) struct Draft<'a> {
    node: &'a Node,
    now: Timestamp,
    pub plan: Plan,
    /// Records that are being removed, which another rule may take over.
    pub dropped: Vec<Record>,
    holds: BTreeMap<TaintId, Vec<(Vote, &'a Taint)>>,
    releases: BTreeMap<TaintId, Vec<Vote>>,
    /// By key, the UID of the rule for which an annotation changes.
    owners: BTreeMap<String, String>,
}

impl<'a> Draft<'a> {
    pub fn new(node: &'a Node, now: Timestamp) -> Self {
        Self {
            node,
            now,
            plan: Plan::default(),
            dropped: Vec::new(),
            holds: BTreeMap::new(),
            releases: BTreeMap::new(),
            owners: BTreeMap::new(),
        }
    }

    pub fn keep(&mut self, taint: TaintId) {
        self.plan.kept.insert(taint);
    }

    /// The taint that `rule` has recorded. The record's own word is taken only if the rule cannot be read.
    pub fn recorded_taint(&self, rule: &Rule) -> Option<TaintId> {
        Annotation::Held.get(self.node, rule.uid())?;
        let by_record = || Some(Annotation::Held.read::<Record>(self.node, rule.uid())?.taint);
        rule.spec.as_ref().ok().map(|spec| spec.taint.id()).or_else(by_record)
    }

    /// Drops the rule's record and lets go of the recorded taint, or with `unrecorded` of its taint in any case.
    pub fn step_back(&mut self, rule: &Rule, unrecorded: bool, why: &str) {
        let own = rule.spec.as_ref().ok().filter(|_| unrecorded).map(|spec| spec.taint.id());
        if let Some(taint) = self.recorded_taint(rule).or(own) {
            let record = Annotation::Held.read(self.node, rule.uid()).or_else(|| self.unrecorded_hold(rule));
            self.dropped.extend(record.map(|record| Record {
                rule: rule.name().into(),
                taint: taint.clone(),
                ..record
            }));
            self.let_go(taint, rule.uid(), rule.name(), || why.into());
        }
        self.annotate(rule.uid(), Annotation::Held, None);
    }

    /// Upstream keeps no records, yet its taints are holds, which a relative is to take over.
    fn unrecorded_hold(&self, rule: &Rule) -> Option<Record> {
        let spec = rule.spec.as_ref().ok().filter(|spec| self.node.has_taint(&spec.taint.id()))?;
        let is_anothers =
            Annotation::Held.read_all::<Record>(self.node).any(|(_, record)| spec.taint.is(&record.taint));
        (!is_anothers).then(|| Record::adopting(self.node, rule, spec, self.now))
    }

    /// Lets go of its hold, and leaves its other notes.
    pub fn release_deleted(&mut self, rule: &Rule) {
        let selects = |spec: &RuleSpec| !spec.dry_run && spec.node_selector.matches(&self.node.meta.labels);
        self.step_back(rule, rule.spec.as_ref().is_ok_and(selects), "the rule was deleted");
    }

    pub fn forget_deleted(&mut self, rule: &Rule) {
        self.release_deleted(rule);
        Annotation::OF_RULES.into_iter().for_each(|mark| self.annotate(rule.uid(), mark, None));
        if rule.spec.as_ref().is_ok_and(|spec| !spec.dry_run) {
            self.set(rule.uid(), Annotation::Completed.key(rule.name()), None);
        }
    }

    /// Lets go of its hold, and leaves its other notes.
    pub fn release_gone(&mut self, uid: &str) {
        self.plan.assumes_gone.insert(uid.into());
        if let Some(record) = self.read_record(uid) {
            self.let_go(record.taint.clone(), uid, &text::clean(&record.rule, 253), || {
                "the rule no longer exists".into()
            });
            self.dropped.push(record);
        }
        self.annotate(uid, Annotation::Held, None);
    }

    pub fn forget_gone(&mut self, uid: &str) {
        self.release_gone(uid);
        Annotation::OF_RULES.into_iter().for_each(|mark| self.annotate(uid, mark, None));
    }

    /// A displaced rule keeps up with reboots, so that after a rollback it neither trusts an old completion nor
    /// holds a node for a reboot that is long over.
    pub fn follow_reboot(&mut self, rule: &Rule, spec: &RuleSpec) {
        let Some(stored) = Annotation::Boot.read(self.node, rule.uid()) else { return };
        let (note, rebooted) = super::reboot::boot(self.node, rule, spec, None);
        if let Some(note) = note.filter(|note| *note != stored) {
            self.annotate(rule.uid(), Annotation::Boot, Some(marks::encode(&note)));
        }
        if rebooted {
            self.void_completion(rule);
        }
    }

    fn void_completion(&mut self, rule: &Rule) {
        self.annotate(rule.uid(), Annotation::Completed, None);
        self.set(rule.uid(), Annotation::Completed.key(rule.name()), None);
    }

    /// A marker of ours from before markers had `replaces` could not pass completion back once its rule is gone.
    pub fn refine_marker(&mut self, rule: &Rule, spec: &RuleSpec) {
        let is_changing = self.plan.edit.annotations.contains_key(&Annotation::Completed.key(rule.uid()));
        if let Some(stored) = Annotation::Completed.read::<Marker>(self.node, rule.uid())
            && !is_changing
            && stored.rule == rule.name()
            && stored.replaces != spec.replaces
        {
            let marker = Marker { replaces: spec.replaces.clone(), ..stored };
            self.annotate(rule.uid(), Annotation::Completed, Some(marks::encode(&marker)));
        }
    }

    pub fn swap_legacy_marker(&mut self, rule: &Rule) {
        if let Some(spec) = rule.enforcing().filter(|spec| spec.is_bootstrap())
            && Annotation::Completed.get(self.node, rule.name()).is_some()
            && !self.plan.edit.annotations.contains_key(&Annotation::Completed.key(rule.name()))
            && !room::is_tight(self.node)
        {
            self.set(rule.uid(), Annotation::Completed.key(rule.name()), None);
            if Annotation::Completed.get(self.node, rule.uid()).is_none() {
                let marker = Marker { rule: rule.name().into(), replaces: spec.replaces.clone(), ..Marker::default() };
                self.annotate(rule.uid(), Annotation::Completed, Some(marks::encode(&marker)));
            }
        }
    }

    pub fn enforce(&mut self, rule: &Rule, spec: &'a RuleSpec, decision: &Decision, notes: &Notes) {
        let (uid, taint) = (rule.uid(), spec.taint.id());
        let stored = self.read_record(uid);
        let mut steps = Vec::new();
        if let Some(record) = decision.record() {
            if decision.tainted && stored.is_none() {
                steps.push((Action::Adopted, decision.reason(spec)));
            }
            let vote = Vote { uid: uid.into(), rule: rule.name().into(), why: decision.reason(spec) };
            self.holds.entry(taint.clone()).or_default().push((vote, &spec.taint));
            if stored.as_ref() != Some(record) {
                self.annotate(uid, Annotation::Held, Some(marks::encode(record)));
            }
        } else {
            self.annotate(uid, Annotation::Held, None);
        }
        if decision.lets_go {
            self.let_go(taint.clone(), uid, rule.name(), || decision.reason(spec));
        }

        let gave_up = notes.marker.as_ref().is_some_and(|marker| marker.timed_out);
        let reported =
            decision.record().is_some_and(|record| record.timed_out) && !stored.is_some_and(|record| record.timed_out);
        if let Some(timeout) = spec.timeout.filter(|_| gave_up || reported) {
            let outcome = if gave_up { "is released" } else { "stays held" };
            steps.push((
                Action::TimedOut,
                format!("after {} the node {outcome}: {}", timeout.after, decision.failures(spec)),
            ));
        }
        let step = |(action, why)| Step { action, rule: rule.name().into(), taint: taint.clone(), why };
        self.plan.steps.extend(steps.into_iter().map(step));

        if spec.is_bootstrap() && decision.rebooted {
            self.void_completion(rule);
        }
        // An existing marker is not replaced: upstream gives it other values.
        let marked = Annotation::Completed.get(self.node, uid).is_some();
        if spec.is_bootstrap() && (decision.rebooted || !marked || notes.marker.is_none()) {
            self.annotate(uid, Annotation::Completed, notes.marker.as_ref().map(marks::encode));
        }
        if Annotation::Passed.read(self.node, uid) != notes.passed {
            self.annotate(uid, Annotation::Passed, notes.passed.as_ref().map(marks::encode));
        }
        if notes.boot.is_none() || Annotation::Boot.read(self.node, uid) != notes.boot {
            self.annotate(uid, Annotation::Boot, notes.boot.as_ref().map(marks::encode));
        }
    }

    /// `stored` is the Node as the API server has it, without the records that only `memory` holds.
    pub fn finish(mut self, stored: &Node) -> Plan {
        self.settle_taints();
        self.settle_annotations(stored);
        self.plan
    }

    fn settle_taints(&mut self) {
        let step = |action, taint: &TaintId, vote: &Vote| Step {
            action,
            rule: vote.rule.clone(),
            taint: taint.clone(),
            why: vote.why.clone(),
        };
        for (id, votes) in self.holds.iter().filter(|(id, _)| !self.node.has_taint(id)) {
            let Some((vote, taint)) = votes.iter().min_by_key(|(vote, _)| &vote.rule) else { continue };
            let time_added = (taint.effect == Effect::NoExecute).then(|| Time::from(self.now).0.to_string());
            self.plan.edit.add.push(Taint { time_added, ..(*taint).clone() });
            self.plan.steps.push(step(Action::Added, id, vote));
            self.plan.work.extend(votes.iter().map(|(vote, _)| vote.uid.clone()));
        }
        for (id, votes) in
            self.releases.iter().filter(|(id, _)| !self.holds.contains_key(id) && !self.plan.kept.contains(id))
        {
            // Name the rule that held the node, if one of them did.
            let first =
                votes.iter().min_by_key(|vote| (Annotation::Held.get(self.node, &vote.uid).is_none(), &vote.rule));
            self.plan.edit.remove.insert(id.clone());
            self.plan.steps.extend(first.map(|vote| step(Action::Removed, id, vote)));
            self.plan.work.extend(votes.iter().map(|vote| vote.uid.clone()));
        }
    }

    fn settle_annotations(&mut self, stored: &Node) {
        unwritten::set_aside(stored, self.node, &mut self.plan);
        let owner =
            |key: &String| self.owners.get(key).map(String::as_str).or(Annotation::Held.owner(key)).map(String::from);
        self.plan.work.extend(self.plan.edit.annotations.keys().filter_map(owner));
        if self.plan.edit.is_empty() {
            self.plan.steps.clear();
        }
    }

    /// The only way to remove a taint, so the only place that must check its prefix.
    fn let_go(&mut self, taint: TaintId, uid: &str, rule: &str, why: impl FnOnce() -> String) {
        if self.node.taints.iter().any(|present| present.is(&taint) && present.is_allowed()) {
            self.releases.entry(taint).or_default().push(Vote { uid: uid.into(), rule: rule.into(), why: why() });
        }
    }

    fn read_record(&mut self, uid: &str) -> Option<Record> {
        let parsed = serde_json::from_str(Annotation::Held.get(self.node, uid)?);
        let notice = |error: serde_json::Error| {
            format!(
                "Discarding {}, which is not a hold record: {}",
                Annotation::Held.key(uid),
                text::clean(&error.to_string(), 120)
            )
        };
        parsed.map_err(|error| self.plan.notices.push(notice(error))).ok()
    }

    fn annotate(&mut self, uid: &str, mark: Annotation, value: Option<String>) {
        if value.is_some() || !self.plan.edit.annotations.is_empty() || mark.get(self.node, uid).is_some() {
            self.set(uid, mark.key(uid), value);
        }
    }

    fn set(&mut self, uid: &str, key: String, value: Option<String>) {
        if self.node.meta.annotations.get(&key) == value.as_ref() {
            self.plan.edit.annotations.remove(&key);
        } else {
            self.owners.insert(key.clone(), uid.into());
            self.plan.edit.annotations.insert(key, value);
        }
    }
}
