//! Admission of rules, and the warning on deleting a probe. The CRD has checked each object by itself already.

use std::sync::Arc;

use readiness_common::{
    api::{Probe, Rule},
    client::{Client, paths},
    conflict::refusal,
    daemon::Shared,
    preview::{cautions, survey},
    text,
};
use serde::Deserialize;

use super::{AdmissionRequest, Ruling};
use crate::coordinator::Coordinator;

pub(super) async fn rule_on(asked: &AdmissionRequest, client: &Client, coordinator: &Shared<Coordinator>) -> Ruling {
    if asked.operation == "DELETE" {
        let probe = Probe::deserialize(&asked.old_object).ok();
        return Ruling {
            warnings: Vec::from_iter(probe.and_then(|probe| still_needed(&probe, &coordinator.lock()))),
            ..Ruling::default()
        };
    }
    let refuse = |why| Ruling { refusal: Some(why), ..Ruling::default() };
    let rule = match Rule::deserialize(&asked.object) {
        Ok(rule) if rule.is_deleted() || asked.object["kind"] == "NodeReadinessProbe" => return Ruling::default(),
        Ok(rule) => rule,
        Err(error) => return refuse(format!("the object is not a rule: {}", text::clean(&error.to_string(), 200))),
    };
    let spec = match &rule.spec {
        Ok(spec) => spec,
        // It can still be annotated, switched to dry run and deleted.
        Err(_) if asked.object["spec"] == asked.old_object["spec"] || asked.object["spec"]["dryRun"] == true => {
            return Ruling::default();
        }
        Err(why) => return refuse(text::clean(why, 500)),
    };
    let mut warnings = cautions(spec);
    if spec.dry_run {
        return Ruling { warnings, ..Ruling::default() };
    }
    // The cache may not have the rule that was created a moment ago.
    let rules: Vec<Arc<Rule>> = match client.list(paths::RULES).await {
        Ok(rules) => rules,
        Err(error) => return refuse(format!("cannot check for conflicts: {error}")),
    };
    let was_enforcing = Rule::deserialize(&asked.old_object).is_ok_and(|old| old.enforcing().is_some());
    match refusal(&rule, &rules) {
        // The conflict is there already, and this edit may be what limits its harm.
        Some(why) if was_enforcing => warnings.push(why),
        Some(why) => return refuse(why),
        None => {}
    }
    let coordinator = coordinator.lock();
    let (caches, index) = (coordinator.caches(), coordinator.index());
    if caches.has_read() {
        let nodes = index.nodes().values().filter(|entry| entry.summary.covered).map(|entry| &*entry.node);
        let daemon_sets = caches.daemon_sets.objects().values().map(Arc::as_ref);
        warnings.extend(survey(&rule, &rules, nodes, client.clock().now()).warnings(spec, daemon_sets));
    }
    Ruling { warnings, ..Ruling::default() }
}

fn still_needed(probe: &Probe, coordinator: &Coordinator) -> Option<String> {
    let spec = probe.spec.as_ref().ok()?;
    let waiting = coordinator.index().inputs().rules.iter().filter(|rule| {
        rule.enforcing().is_some_and(|rule| {
            rule.conditions.iter().any(|wanted| wanted.kind == spec.condition_type)
                && rule.node_selector.overlaps(&spec.node_selector)
        })
    });
    let names = text::some_of(waiting.map(|rule| format!("'{}'", rule.name())), 3);
    (!names.is_empty()).then(|| {
        format!("rule {names} waits on {}, which goes with this probe: nodes may be held", spec.condition_type)
    })
}
