//! What each rule in the files would do. No I/O.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use readiness_common::{
    api::{DaemonSet, Node, Pod, Probe, Rule, RuleSpec},
    conflict::refusal,
    plan::{Decision, State},
    preview::{cautions, survey},
    text, toleration,
};
use serde::Serialize;

use crate::output::Output;

/// The cluster as it would be once the files are applied.
#[derive(Default)]
pub struct Scene {
    pub nodes: Vec<Node>,
    pub rules: Vec<Arc<Rule>>,
    /// Those in the files.
    pub probes: Vec<Probe>,
    /// `None` offline.
    pub workloads: Option<(Vec<DaemonSet>, Vec<Pod>)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    name: String,
    taint: String,
    dry_run: bool,
    selected: usize,
    held: Vec<String>,
    /// Failing, and to be held once `holdAfter` has run.
    held_later: Vec<String>,
    released: Vec<String>,
    taints_to_add: usize,
    taints_to_remove: usize,
    missing_conditions: usize,
    /// Why the rule could not be enforced.
    pub refusal: Option<String>,
    blocked_daemon_sets: Option<Vec<String>>,
    evicted_pods: Option<Vec<String>>,
    warnings: Vec<String>,
    #[serde(skip)]
    pub can_be_applied: bool,
}

/// `stored` is the rule of the same name that the cluster has now.
pub fn preview(rule: &Rule, spec: &RuleSpec, stored: Option<&RuleSpec>, scene: &Scene, now: Timestamp) -> Preview {
    let survey = survey(rule, &scene.rules, &scene.nodes, now);
    let names = |test: &dyn Fn(&Decision) -> bool| -> Vec<String> {
        survey
            .nodes
            .iter()
            .filter(|(_, decision)| test(decision))
            .map(|(node, _)| text::clean(node.name(), 253))
            .collect()
    };
    let waits = |decision: &Decision| matches!(decision.state, State::Waiting { .. });
    let threatened: BTreeSet<_> = names(&|decision| decision.holds() || waits(decision)).into_iter().collect();
    let evicted = |pod: &Pod| {
        let after = toleration::evicts_after(&spec.taint, &pod.tolerations)
            .filter(|_| !pod.finished && threatened.contains(&pod.node_name))?;
        let grace = if after > 0 { format!(" (after {})", text::duration(after)) } else { String::new() };
        Some(format!("{}/{}{grace}", pod.meta.namespace, pod.meta.name))
    };
    let mut warnings = cautions(spec);
    warnings.extend(survey.nodes.is_empty().then(|| "the nodeSelector matches no node".into()));
    warnings.extend(survey.cap_note(spec));
    let unpublished =
        scene.probes.iter().filter_map(|probe| Some((probe.name(), &probe.spec.as_ref().ok()?.condition_type))).filter(
            |(_, kind)| {
                spec.conditions.iter().any(|wanted| wanted.kind == **kind)
                    && scene.nodes.iter().all(|node| node.condition(kind).is_none())
            },
        );
    warnings.extend(unpublished.map(|(probe, kind)| {
        format!("{kind} is absent until probe '{probe}' runs; apply the probe first to see real figures")
    }));

    let immutable = stored.and_then(|stored| spec.edit_refusal(stored));
    let conflict = refusal(rule, &scene.rules);
    Preview {
        name: rule.name().into(),
        taint: spec.taint.to_string(),
        dry_run: spec.dry_run,
        selected: survey.nodes.len(),
        held: names(&Decision::holds),
        held_later: names(&waits),
        released: names(&|decision| !decision.holds() && !waits(decision)),
        taints_to_add: names(&|decision| decision.holds() && !decision.tainted).len(),
        taints_to_remove: names(&|decision| decision.lets_go && decision.tainted).len(),
        missing_conditions: names(&Decision::lacks_a_condition).len(),
        can_be_applied: immutable.is_none() && (spec.dry_run || conflict.is_none()),
        refusal: immutable.or(conflict),
        blocked_daemon_sets: scene
            .workloads
            .as_ref()
            .map(|(sets, _)| survey.blocked(spec, sets).iter().map(|set| set.id()).collect()),
        evicted_pods: scene.workloads.as_ref().map(|(_, pods)| pods.iter().filter_map(evicted).collect()),
        warnings,
    }
}

impl Preview {
    pub fn render(&self, output: Output) -> String {
        let list = |names: &[String]| match names {
            [] => "none".into(),
            _ => format!("{}: {}", names.len(), text::some_of(names, output.names())),
        };
        let online = |names: &Option<Vec<String>>| names.as_deref().map_or("not checked offline".into(), list);
        let mut rows = vec![("would hold", list(&self.held))];
        rows.extend((!self.held_later.is_empty()).then(|| ("after holdAfter", list(&self.held_later))));
        rows.extend([
            ("would release", list(&self.released)),
            ("taints", format!("{} to add, {} to remove", self.taints_to_add, self.taints_to_remove)),
            ("lack a condition", text::count(self.missing_conditions, "node")),
            ("blocks DaemonSets", online(&self.blocked_daemon_sets)),
            ("evicts pods", online(&self.evicted_pods)),
        ]);
        let rows: Vec<_> = rows.into_iter().map(|(label, value)| vec![label.into(), value]).collect();
        let once = if self.dry_run { ", once out of dry run" } else { "" };
        let mut out = format!(
            "Rule {} selects {}, with taint {}{once}:\n{}",
            self.name,
            text::count(self.selected, "node"),
            self.taint,
            text::columns("  ", &rows)
        );
        out.extend(self.warnings.iter().map(|warning| format!("  {} {warning}\n", output.paint().caution("Warning:"))));
        let label = if self.can_be_applied { "Refused once enforced:" } else { "Refused:" };
        out.extend(
            self.refusal.iter().map(|why| format!("  {} {}\n", output.paint().bad(label), text::clean(why, 1000))),
        );
        out
    }
}
