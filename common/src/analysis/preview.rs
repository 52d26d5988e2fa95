//! What enforcing a rule would do, for admission's warnings and `kubectl readiness preview`.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    api::{DaemonSet, Effect, Node, Rule, RuleSpec, Span},
    plan::{Actor, Decision, State, Verdict, leads_to, plan},
    text, toleration,
};

/// The nodes that a rule selects, each with what the rule would decide in dry run.
pub struct Survey<'a> {
    pub nodes: Vec<(&'a Node, Decision)>,
}

/// `rules` are those in the cluster. One with the same name as `rule` is taken to be its earlier version.
pub fn survey<'a>(
    rule: &Rule,
    rules: &[Arc<Rule>],
    nodes: impl IntoIterator<Item = &'a Node>,
    now: Timestamp,
) -> Survey<'a> {
    let mut candidate = rule.clone();
    candidate.meta.creation_timestamp.get_or_insert(now);
    candidate.spec.iter_mut().for_each(|spec| spec.dry_run = true);
    let replaced = rules.iter().filter(|other| {
        other.name() != rule.name()
            && rule.spec.as_ref().is_ok_and(|spec| spec.replaces.iter().any(|name| leads_to(rules, name, other.name())))
    });
    let world: Vec<_> = replaced.cloned().chain([Arc::new(candidate)]).collect();
    let decide = |node| match plan(node, &world, now, Actor::OBSERVER).verdicts.pop() {
        Some(Verdict::Preview(decision)) => Some((node, decision)),
        _ => None,
    };
    Survey { nodes: nodes.into_iter().filter_map(decide).collect() }
}

impl Survey<'_> {
    fn count(&self, test: impl Fn(&State) -> bool) -> usize {
        self.nodes.iter().filter(|(_, decision)| test(&decision.state)).count()
    }

    /// The DaemonSets that could not start on a selected node while the rule held it.
    pub fn blocked<'d>(&self, spec: &RuleSpec, sets: impl IntoIterator<Item = &'d DaemonSet>) -> Vec<&'d DaemonSet> {
        let kept_off = |set: &&DaemonSet| {
            self.nodes.is_empty() || self.nodes.iter().any(|(node, _)| set.is_kept_off(node, &spec.taint))
        };
        sets.into_iter().filter(|set| set.is_blocked_by(&spec.taint)).filter(kept_off).collect()
    }

    /// What `maxHeld` changes about the figures, which leave it aside.
    pub fn cap_note(&self, spec: &RuleSpec) -> Option<String> {
        let cap = spec.max_held?.of(self.nodes.len());
        let joining = self.count(|state| matches!(state, State::Held { record, .. } if !record.in_service));
        let failing = self.count(|state| matches!(state, State::Held { .. } | State::Waiting { .. }));
        let beside = if joining > 0 {
            format!(", beside {joining} that count as joining, which it does not limit")
        } else {
            String::new()
        };
        (failing > cap).then(|| format!("maxHeld lets it take at most {cap} out of service at once{beside}"))
    }

    pub fn warnings<'d>(&self, spec: &RuleSpec, sets: impl IntoIterator<Item = &'d DaemonSet>) -> Vec<String> {
        let mut warnings = Vec::new();
        let selected = self.nodes.len();
        let held = self.count(|state| matches!(state, State::Held { .. }));
        let waiting = self.count(|state| matches!(state, State::Waiting { .. }));
        warnings.extend((selected == 0).then(|| "the nodeSelector matches no node".into()));
        warnings.extend((held > 0).then(|| format!("this rule would hold {held} of {selected} nodes now")));
        warnings.extend(
            (waiting > 0).then(|| format!("this rule would hold {waiting} of {selected} nodes once holdAfter has run")),
        );
        warnings.extend(self.cap_note(spec));
        let blocked = self.blocked(spec, sets);
        if !blocked.is_empty() {
            let names = text::some_of(blocked.iter().map(|set| set.id()), 5);
            warnings.push(format!("these DaemonSets would be blocked on held nodes: {names}"));
            warnings.push(format!(
                "a DaemonSet that makes a node ready needs the toleration {}",
                toleration::mend(&spec.taint)
            ));
        }
        warnings
    }
}

/// What is allowed in a spec, but often a mistake.
pub fn cautions(spec: &RuleSpec) -> Vec<String> {
    let needs_heartbeats = spec.max_age.is_some() || spec.rearm_on_reboot;
    let checks = [
        (
            spec.taint.effect == Effect::NoExecute,
            "a NoExecute taint evicts running pods that do not tolerate it whenever a node is held",
        ),
        (
            spec.max_age.is_some_and(|age| age < Span::from_secs(600)),
            "maxAge is below 10 minutes, and most writers of conditions beat only every 5: healthy nodes may be held",
        ),
        (
            needs_heartbeats && spec.conditions.iter().any(|wanted| wanted.kind == "NetworkUnavailable"),
            "the heartbeat of NetworkUnavailable never moves, so with maxAge or rearmOnReboot a node would stay held",
        ),
    ];
    checks.iter().filter(|(applies, _)| *applies).map(|(_, warning)| (*warning).into()).collect()
}
