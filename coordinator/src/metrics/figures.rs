//! The gauges that the index gives, worked out at each scrape.

use jiff::Timestamp;
use prometheus_client::registry::Registry;
use readiness_common::{
    api::{Mode, Rule},
    conflict::conflicts,
    metrics::{gauge, gauges},
    tally::Tally,
};

use crate::{index::Index, leader::failures::Failures};

pub fn rules(all: &mut Registry, index: &Index, failures: &Failures, now: Timestamp, current_as_of: Timestamp) {
    let rules = &index.inputs().rules;
    gauge(all, "rules_total", "Rules in the cluster", rules.len() as f64);
    let kinds = [(Mode::Continuous, "continuous"), (Mode::BootstrapOnly, "bootstrap-only")].into_iter().flat_map(
        |(mode, name)| {
            [(false, "false"), (true, "true")].map(|(dry_run, text)| {
                let specs = rules.iter().filter_map(|rule| rule.spec.as_ref().ok());
                let count = specs.filter(|spec| (spec.enforcement_mode, spec.dry_run) == (mode, dry_run)).count();
                ([("enforcement_mode", name), ("dry_run", text)], count as f64)
            })
        },
    );
    gauges(all, "rules", "Rules, by mode and dry run", kinds);

    let mut each = |name, help, value: &dyn Fn(&Rule, &Tally) -> usize| {
        gauges(
            all,
            name,
            help,
            index.rules().map(|(rule, tally)| ([("rule", rule.name())], value(rule, tally) as f64)),
        );
    };
    let seconds = |time: Timestamp| usize::try_from(time.as_second()).unwrap_or(0);
    each("rule_matched_nodes", "Nodes that the rule selects", &|_, tally| tally.matched());
    each("oldest_hold_seconds", "The age of the rule's oldest hold", &|_, tally| {
        tally.holds.first().map_or(0, |(since, _)| seconds(now).saturating_sub(seconds(*since)))
    });
    each("rule_last_reconciliation_timestamp_seconds", "When the rule's figures were last current", &|_, _| {
        seconds(current_as_of)
    });
    each("rule_suspended", "Whether the rule is suspended", &|rule, _| rule.is_suspended().into());
    each("rule_conflict", "Whether the rule conflicts with another", &|rule, _| {
        (rule.enforcing().is_some() && !conflicts(rule, rules).is_empty()).into()
    });
    each("limited_nodes", "Failing nodes that maxHeld keeps in service", &|_, tally| tally.limited.len());
    each("timed_out_nodes", "Nodes held past the rule's timeout", &|_, tally| tally.timed_out.len());
    each("deadlocked_nodes", "Nodes whose hold keeps off the pod that would end it", &|_, tally| {
        tally.deadlocked.len()
    });
    let failed = rules.iter().zip(failures.counts(index)).map(|(rule, count)| ([("rule", rule.name())], count as f64));
    gauges(all, "failed_nodes", "Nodes that could not be brought in line", failed);
}

pub fn nodes(all: &mut Registry, index: &Index) {
    let enforcing = index.rules().filter_map(|(rule, tally)| Some((rule.name(), rule.enforcing()?, tally)));
    let by_taint = enforcing.clone().flat_map(|(rule, _, tally)| {
        [("held", &tally.held), ("released", &tally.released)]
            .map(|(state, nodes)| ([("rule", rule), ("state", state)], nodes.len() as f64))
    });
    gauges(all, "rule_nodes", "Nodes that an enforcing rule holds and has released", by_taint);
    let by_state = enforcing.clone().flat_map(|(rule, spec, tally)| {
        let failing = (tally.held.len() + tally.released.len()).saturating_sub(tally.ready);
        let (not_ready, bootstrapping) = if spec.is_bootstrap() { (0, failing) } else { (failing, 0) };
        [("ready", tally.ready), ("not_ready", not_ready), ("bootstrapping", bootstrapping)]
            .map(|(state, count)| ([("rule", rule), ("state", state)], count as f64))
    });
    gauges(all, "nodes_by_state", "Nodes by what an enforcing rule's conditions say", by_state);
    let blocked = enforcing.flat_map(|(rule, spec, tally)| {
        let nodes = |at| tally.blocked.get(&at).copied().unwrap_or(0) as f64;
        spec.conditions
            .iter()
            .enumerate()
            .map(move |(at, wanted)| ([("rule", rule), ("condition", wanted.kind.as_str())], nodes(at)))
    });
    gauges(all, "blocked_nodes", "Held nodes on which the condition fails", blocked);

    let figures = index.figures();
    gauge(all, "unowned_taints", "Taints under an allowed prefix that no rule accounts for", figures.unowned as f64);
    gauge(all, "overridden_nodes", "Nodes whose release-until annotation is in force", figures.overridden as f64);
    let probes = index.inputs().probes.iter().zip(&figures.probes).flat_map(|(probe, tally)| {
        [("passing", tally.counts.passing), ("failing", tally.counts.failing), ("unknown", tally.counts.unknown)]
            .map(|(state, count)| ([("probe", probe.name()), ("state", state)], count as f64))
    });
    gauges(all, "probe_nodes", "Nodes that the probe selects, by its condition", probes);
}
