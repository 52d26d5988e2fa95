//! Convergence: once the faults are over, every node is as its rules want it, and nothing is stranded.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    Violation,
    node::{BOOT, COMPLETED, HELD, Node, PASSED, PROBE, items, text},
    rule::Rule,
};
use crate::{
    cast::{Host, PROBED},
    clock::Millis,
    features::Feature,
    process::Process,
    store::{Kind, Store},
    world::World,
};

pub struct End<'a> {
    pub world: &'a World,
    pub hosts: &'a [Host],
    pub processes: &'a [Process],
    /// The taints that others put on a node and that no rule has taken on, by the node's name and the key.
    pub unadopted: &'a BTreeSet<(String, String)>,
}

impl End<'_> {
    pub fn judge(&self) -> Result<(), Violation> {
        let store = &self.world.store;
        let rules: Vec<_> = store.all(Kind::Rule).cloned().map(Rule).collect();
        let nodes: Vec<_> = store.all(Kind::Node).map(|node| Node(&node.json)).collect();
        for node in nodes.iter().copied() {
            let on_node = |what| Violation::on(node.name(), what);
            for rule in rules.iter().filter(|rule| rule.decides(node, &rules)) {
                let outcome = judge_hold(node, rule, &rules, &nodes, self.has_old_agent(node), self.world.now);
                outcome.map_err(|why| on_node(format!("in the end, rule {} {why}", rule.name())))?;
            }
            self.judge_leftovers(node, &rules).and_then(|()| self.judge_probes(node)).map_err(on_node)?;
        }
        rules.iter().try_for_each(|rule| judge_rule(rule, &rules, &nodes)).map_err(Violation::new)?;
        if self.world.has(Feature::Evaluations) {
            judge_evaluations(store)?;
        }
        Ok(())
    }

    fn has_old_agent(&self, node: Node<'_>) -> bool {
        self.processes.iter().any(|process| process.name == node.name() && process.is_old_agent())
    }

    fn judge_leftovers(&self, node: Node<'_>, rules: &[Rule]) -> Result<(), String> {
        for kind in [HELD, COMPLETED, PASSED, BOOT] {
            let may_have_it = |rule: &Rule| {
                let is_frozen = !rule.is_enforcing() && rule.selects(node) && !rule.is_suspended();
                kind != HELD || rule.decides(node, rules) || is_frozen
            };
            let is_owned = |uid: &str| rules.iter().any(|rule| rule.uid() == uid && may_have_it(rule));
            if let Some((uid, _)) = node.notes(kind).find(|(uid, _)| !is_owned(uid)) {
                return Err(format!("the annotation {kind}{uid} is stranded"));
            }
        }
        let is_held = |taint: &str| node.notes(HELD).any(|(_, record)| record["taint"]["key"] == taint);
        let is_ours = |taint: &str| !self.unadopted.contains(&(node.name().into(), taint.into()));
        match node.taints().find(|taint| !is_held(taint) && is_ours(taint)) {
            Some(taint) => Err(format!("the taint {taint} is stranded")),
            None => Ok(()),
        }
    }

    fn judge_probes(&self, node: Node<'_>) -> Result<(), String> {
        let Some(slot) = self.hosts.iter().position(|host| host.name == node.name()) else { return Ok(()) };
        let is_old = self.has_old_agent(node);
        for kind in PROBED {
            let probe = self.world.store.all(Kind::Probe).find(|probe| probe.json["spec"]["conditionType"] == kind);
            if is_old && probe.is_some_and(|probe| !probe.json["spec"]["successThreshold"].is_null()) {
                continue;
            }
            let truth = probe.map(|_| if self.hosts[slot].failing_since(kind).is_some() { "False" } else { "True" });
            let records = node.notes(PROBE).filter(|(_, record)| record["conditionType"] == kind).count();
            if node.condition(kind).map(|found| text(&found["status"])) != truth
                || records != usize::from(truth.is_some())
            {
                return Err(format!("in the end, {kind} is not published as {truth:?}"));
            }
        }
        Ok(())
    }
}

fn judge_hold(
    node: Node<'_>,
    rule: &Rule,
    rules: &[Rule],
    nodes: &[Node<'_>],
    has_old_agent: bool,
    now: Millis,
) -> Result<(), &'static str> {
    let (is_held, passes) = (node.note(HELD, rule.uid()).is_some(), rule.passes(node, Some(now)));
    let is_completed = rule.is_bootstrap() && node.note(COMPLETED, rule.uid()).is_some();
    let is_exempt = rule.is_suspended() || node.is_released_by_hand(now);
    let decided: Vec<_> = nodes.iter().filter(|node| rule.decides(**node, rules)).collect();
    // A taint that someone put back on a completed node takes a place too.
    let is_in_service = |node: &Node<'_>| node.note(HELD, rule.uid()).is_none_or(|record| record["inService"] == true);
    let capped = decided.iter().filter(|node| node.has_taint(rule.taint()) && is_in_service(node));
    let is_full = rule.cap(decided.len()).is_some_and(|cap| capped.count() >= cap);
    // Nobody renews the condition of a probe that an older agent does not run, so nobody can vouch for it.
    let is_frozen = |kind: &str| PROBED.contains(&kind) && node.condition(kind).is_some();
    let may_be_unsure = rule.standings(node, None).iter().any(|(kind, _)| is_frozen(kind)) && has_old_agent;
    match (is_held, passes || is_completed || is_exempt) {
        (true, _) if !node.has_taint(rule.taint()) => Err("has a record and no taint"),
        (true, true) if !may_be_unsure => Err("still holds a node that it should let go"),
        (false, false) if !is_full => Err("does not hold a failing node"),
        _ => Ok(()),
    }
}

fn judge_rule(rule: &Rule, rules: &[Rule], nodes: &[Node<'_>]) -> Result<(), String> {
    let (json, name) = (&rule.0.json, rule.name());
    if rule.is_deleted() || items(&json["metadata"]["finalizers"]).is_empty() {
        return Err(format!("the finalizer of rule {name} is stuck, or missing"));
    }
    let counts =
        |node: &&Node<'_>| if rule.is_enforcing() { rule.decides(**node, rules) } else { rule.selects(**node) };
    let matched = nodes.iter().filter(counts).count();
    let held = nodes.iter().filter(counts).filter(|node| node.has_taint(rule.taint())).count();
    let recount = json!({"matched": matched, "held": held, "released": matched - held, "failed": 0, "uncovered": 0});
    if json["status"]["nodes"] != recount || json["status"]["observedGeneration"] != json["metadata"]["generation"] {
        return Err(format!("the status of rule {name} says {}, and not {recount}", json["status"]["nodes"]));
    }
    Ok(())
}

fn judge_evaluations(store: &Store) -> Result<(), Violation> {
    let is_written = |name: &str, uid| {
        let evaluation = store.get(Kind::Evaluation, name).map(|evaluation| &evaluation.json);
        evaluation.is_some_and(|json| {
            json["metadata"]["ownerReferences"][0]["uid"] == uid && json["status"]["state"].is_string()
        })
    };
    match store.all(Kind::Node).find(|node| !is_written(&node.name, node.json["metadata"]["uid"].clone())) {
        Some(node) => Err(Violation::on(&node.name, "in the end, the node has no evaluation")),
        None => Ok(()),
    }
}
