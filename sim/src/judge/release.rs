//! No wrong release: a taint leaves a failing node only because a person said so.

use super::{
    node::{COMPLETED, HELD, Node, PROBE, time},
    rule::{Rule, Standing},
    write::{SLACK, Write},
};
use crate::{
    cast::PROBED,
    clock::{Millis, SECOND},
};

/// The longest period and timeout of a probe, and the time for which the agent trusts a run beyond those.
const NOTICED_WITHIN: Millis = 14 * SECOND;

pub fn judge(write: &Write<'_>) -> Result<(), String> {
    for taint in write.before.taints().filter(|taint| !write.after.has_taint(taint)) {
        judge_removal(write, taint)?;
    }
    for rule in write.deciders() {
        if leaves_its_taint(write, rule) {
            return Err(format!("the record of rule {} went, and its taint stayed", rule.name()));
        }
        let completes =
            write.before.note(COMPLETED, rule.uid()).is_none() && write.after.note(COMPLETED, rule.uid()).is_some();
        if completes && !write.may_be_completed(rule) && !has_timed_out(write, rule) && fails(write, rule) {
            return Err(format!("a failing node completed rule {}", rule.name()));
        }
    }
    Ok(())
}

/// Another rule may be keeping the taint: one that decides too, or one in dry run.
fn leaves_its_taint(write: &Write<'_>, rule: &Rule) -> bool {
    let loses_its_record =
        write.before.note(HELD, rule.uid()).is_some() && write.after.note(HELD, rule.uid()).is_none();
    let may_keep_it = |other: &Rule| {
        let has_a_say = other.decides(write.before, write.rules) || write.after.note(HELD, other.uid()).is_some();
        other.uid() != rule.uid() && other.taint() == rule.taint() && has_a_say
    };
    loses_its_record && write.after.has_taint(rule.taint()) && !write.rules.iter().any(may_keep_it)
}

fn judge_removal(write: &Write<'_>, taint: &str) -> Result<(), String> {
    let mut holders: Vec<_> = write.owners(HELD).filter(|rule| rule.taint() == taint).collect();
    if let Some(frozen) = holders.iter().find(|holder| is_frozen(write, holder)) {
        return Err(format!("a hold of rule {}, which is in dry run, was released", frozen.name()));
    }
    // Upstream keeps no records, and kubelet may have registered the taint.
    if holders.is_empty() {
        let would_hold = |rule: &&Rule| rule.is_enforcing() && rule.selects(write.before) && rule.taint() == taint;
        holders.extend(write.rules.iter().filter(would_hold));
    }
    let is_heir = |rule: &&Rule| rule.taint() == taint || holders.iter().any(|holder| holder.is_next_of_kin(rule));
    for rule in write.deciders().filter(is_heir) {
        let is_excused = write.may_be_exempt(rule) || write.may_be_completed(rule) || has_timed_out(write, rule);
        if is_excused || write.after.has_taint(rule.taint()) {
            continue;
        }
        if fails(write, rule) {
            return Err(format!("a failing node was released from rule {}", rule.name()));
        }
        judge_delay(write, rule, taint)?;
    }
    Ok(())
}

fn is_frozen(write: &Write<'_>, holder: &Rule) -> bool {
    let Some(rule) = write.rules.iter().find(|rule| rule.uid() == holder.uid()) else { return false };
    let is_taken_over = write.rules.iter().any(|other| other.is_enforcing() && other.taint() == rule.taint());
    !rule.is_enforcing()
        && !rule.is_deleted()
        && rule.selects(write.before)
        && !write.may_be_exempt(rule)
        && !is_taken_over
}

fn has_timed_out(write: &Write<'_>, rule: &Rule) -> bool {
    let began = write.before.notes(HELD).filter_map(|(_, record)| time(&record["since"])).min();
    rule.gives_up_after().zip(began).is_some_and(|(after, began)| began + after <= write.latest())
}

/// By its conditions, or by what the writer must know of the probes behind them.
fn fails(write: &Write<'_>, rule: &Rule) -> bool {
    let is_belied =
        |kind: &str| PROBED.contains(&kind) && write.before.condition(kind).is_some() && is_known_to_fail(write, kind);
    let standings = rule.standings(write.before, Some(write.earliest()));
    !rule.accepts(&standings, |kind, standing| standing == Standing::Good && !is_belied(kind))
}

fn is_known_to_fail(write: &Write<'_>, kind: &str) -> bool {
    let mut records = write.before.notes(PROBE).filter(|(_, record)| record["conditionType"] == kind);
    let is_from_another_boot = records.any(|(_, record)| record["bootID"] != *write.before.boot_id());
    let has_long_failed =
        write.host.failing_since(kind).is_some_and(|since| since + NOTICED_WITHIN < write.grounds.decided);
    let last_run_failed = write.grounds.runs.get(kind).is_some_and(|runs| runs.is_failing);
    is_from_another_boot && !write.grounds.runs.contains_key(kind)
        || write.is_by_agent && (has_long_failed || last_run_failed)
}

fn judge_delay(write: &Write<'_>, rule: &Rule, taint: &str) -> Result<(), String> {
    let Some(delay) = rule.duration("releaseAfter") else { return Ok(()) };
    let Some(passing_since) = passing_since(write, rule, taint) else { return Ok(()) };
    let ends = passing_since + delay - SLACK;
    if write.grounds.decided < ends {
        let passed_for = (write.grounds.decided - passing_since) / SECOND;
        return Err(format!("a node was released from rule {} after passing for only {passed_for} s", rule.name()));
    }
    // An agent that is dead or cut off cannot say that its check has failed meanwhile.
    let is_vouched_for = |kind: &str| {
        let beat = write.before.condition(kind).and_then(|found| time(&found["lastHeartbeatTime"]));
        !PROBED.contains(&kind) || beat.is_none_or(|beat| beat >= ends)
    };
    let standings = rule.standings(write.before, None);
    if !write.is_by_agent
        && !rule.accepts(&standings, |kind, standing| standing == Standing::Good && is_vouched_for(kind))
    {
        return Err(format!("the leader ended releaseAfter of rule {} on a probe that has been silent", rule.name()));
    }
    Ok(())
}

/// When the node last stopped failing, if it has failed since it got the taint.
fn passing_since(write: &Write<'_>, rule: &Rule, taint: &str) -> Option<Millis> {
    let held = write.history.windows(2).rev().take_while(|pair| Node(&pair[0].version.json).has_taint(taint));
    let mut failing = held.clone().filter(|pair| is_a_datable_failure(rule, Node(&pair[0].version.json)));
    let by_conditions = failing.next().map(|pair| pair[1].decided);

    let is_on_record = |pair: &&[super::write::Past]| Node(&pair[0].version.json).note(HELD, rule.uid()).is_some();
    let held_since = held.take_while(is_on_record).last().map(|pair| pair[0].stored + SLACK);
    let standings = rule.standings(write.before, None);
    let failed_runs = standings.iter().filter_map(|(kind, _)| write.grounds.runs.get(*kind)?.last_failure);
    let needs_all = rule.spec()["conditionPolicy"] != "anyOf";
    let by_runs = failed_runs.filter(|failed| needs_all && held_since.is_some_and(|since| since < *failed)).max();
    by_conditions.max(by_runs)
}

/// A reboot moves no `lastTransitionTime`, so only a rule that had both the hold and its delay then can know of it.
fn is_a_datable_failure(rule: &Rule, node: Node<'_>) -> bool {
    let was_timing = node.note(HELD, rule.uid()).is_some() && rule.is_unedited();
    let is_good = |standing| standing == Standing::Good || standing == Standing::BeforeReboot && !was_timing;
    !rule.accepts(&rule.standings(node, None), |_, standing| is_good(standing))
}
