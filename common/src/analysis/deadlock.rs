//! Holds that can never end: the rule waits for a DaemonSet's pod that a hold keeps off the node.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::{Check, DaemonSet, Node, Policy, Probe, Rule, RuleSpec, Status, Wanted, publisher},
    plan::{Decision, Plan},
    toleration,
};

/// The objects that a deadlock runs through. `rules` are those that the plan was made from.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub rules: &'a [Arc<Rule>],
    pub probes: &'a [Arc<Probe>],
    pub daemon_sets: &'a [Arc<DaemonSet>],
}

type Holder<'a> = (usize, &'a RuleSpec, &'a Decision);

/// For each deadlocked rule's position, the reason and its mend.
pub fn deadlocks(node: &Node, world: World<'_>, plan: &Plan) -> BTreeMap<usize, String> {
    let decided = world.rules.iter().zip(&plan.verdicts).enumerate();
    let decided = decided.filter_map(|(at, (rule, verdict))| Some((at, rule.enforcing()?, verdict.enforced()?)));
    let mut stuck: Vec<Holder<'_>> = decided.filter(|(_, _, decision)| decision.holds() && !decision.passes).collect();
    // Take out the rules that may yet pass, and so free their taints, until only those that block each other remain.
    loop {
        let reasons: BTreeMap<_, _> =
            stuck.iter().filter_map(|holder| Some((holder.0, blocked(node, world, holder, &stuck)?))).collect();
        if reasons.len() == stuck.len() {
            return reasons;
        }
        stuck.retain(|(at, ..)| reasons.contains_key(at));
    }
}

fn blocked(node: &Node, world: World<'_>, (_, spec, decision): &Holder<'_>, stuck: &[Holder<'_>]) -> Option<String> {
    let failing = spec.conditions.iter().zip(&decision.findings).filter(|(_, finding)| !finding.satisfied);
    let mut reasons = failing.map(|(wanted, _)| cannot_land(node, world, wanted, stuck));
    match spec.policy() {
        Policy::AllOf => reasons.find_map(|reason| reason),
        Policy::AnyOf => reasons.collect::<Option<Vec<_>>>()?.into_iter().next(),
    }
}

fn cannot_land(node: &Node, world: World<'_>, wanted: &Wanted, stuck: &[Holder<'_>]) -> Option<String> {
    let probe = publisher(world.probes.iter().map(Arc::as_ref), node, &wanted.kind)?;
    let Check::DaemonSet(check) = &probe.spec.as_ref().ok()?.check else { return None };
    // A pod that landed before the hold may still turn Ready.
    let landed =
        node.condition(&wanted.kind).is_some_and(|found| found.reason == "PodNotReady" || found.status == Status::True);
    if landed || wanted.required_status != Status::True {
        return None;
    }
    let sets = world.daemon_sets.iter().filter(|set| {
        set.meta.namespace == check.namespace && check.selects(&set.meta.name, &set.pod) && set.targets(node)
    });
    let reasons = sets.map(|set| {
        let (at, spec, _) = stuck.iter().find(|(_, spec, _)| set.is_blocked_by(&spec.taint))?;
        Some(format!(
            "{} waits for DaemonSet {}, which does not tolerate the taint of rule '{}'. Add the toleration {}",
            wanted.kind,
            set.id(),
            world.rules[*at].name(),
            toleration::mend(&spec.taint)
        ))
    });
    reasons.collect::<Option<Vec<_>>>()?.into_iter().next()
}
