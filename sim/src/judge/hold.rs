//! No wrong hold: a node that works is not taken out of service by our own outage, restart, upgrade or rollback.

use super::{
    node::{BOOT, COMPLETED, HELD, Node, PASSED, time},
    rule::{Rule, Standing, is_from_before},
    write::{SLACK, Write},
};
use crate::clock::{Millis, SECOND};

/// How long after an outage a writer may take to renew a heartbeat.
const HEARTBEAT: Millis = 300 * SECOND;

pub fn judge(write: &Write<'_>) -> Result<(), String> {
    for taint in write.after.taints().filter(|taint| !write.before.has_taint(taint)) {
        let mut verdict = Err(format!("taint {taint} was added, and no rule calls for it"));
        for rule in write.deciders().filter(|rule| rule.taint() == taint) {
            verdict = verdict.or_else(|_| judge_hold(write, rule).map_err(|why| format!("rule {} {why}", rule.name())));
        }
        verdict?;
    }
    write.deciders().try_for_each(|rule| judge_completion(write, rule))
}

/// Whether the write takes a node out of service, as opposed to putting a taint back or handing a hold over.
pub fn is_new(write: &Write<'_>, rule: &Rule) -> bool {
    write.after.has_taint(rule.taint()) && !write.is_held_in_family_of(rule)
}

fn judge_hold(write: &Write<'_>, rule: &Rule) -> Result<(), &'static str> {
    if rule.is_suspended() || write.before.is_released_by_hand(write.latest() + SLACK) {
        return Err("held a node against a person's word");
    }
    if is_completed(write, rule) {
        return Err("held a node that had completed");
    }
    if !is_new(write, rule) {
        return Ok(());
    }
    if write.is_by_agent && write.is_surely_in_service(rule) && rule.cap(1).is_some() {
        return Err("has a cap, and an agent took its node out of service");
    }
    if may_await_a_heartbeat(write, rule) {
        return Ok(());
    }
    let standings = rule.standings(write.before, Some(write.latest()));
    let passes_but_for = |is_excused: &dyn Fn(&str, Standing) -> bool| {
        rule.accepts(&standings, |kind, standing| standing == Standing::Good || is_excused(kind, standing))
    };
    if passes_but_for(&|_, _| false) {
        Err("held a node that passes")
    } else if passes_but_for(&|kind, standing| is_stale_from_an_outage(write, rule, kind, standing)) {
        Err("held a node for a heartbeat that an outage kept from being renewed")
    } else if !write.is_surely_in_service(rule) {
        Ok(())
    } else if passes_but_for(&|kind, standing| is_about_to_be_published(write, rule, kind, standing)) {
        Err("held a working node ahead of its probe's result")
    } else if has_passed_too_lately(write, rule) {
        Err("held a node before holdAfter had run out")
    } else {
        Ok(())
    }
}

fn is_completed(write: &Write<'_>, rule: &Rule) -> bool {
    let is_own = write.before.note(COMPLETED, rule.uid()).is_some();
    let is_held = write.before.note(HELD, rule.uid()).is_some();
    let is_inherited = !rule.rearms() && !is_held && write.owners(COMPLETED).any(|owner| owner.is_next_of_kin(rule));
    rule.is_bootstrap() && (is_own && !write.may_have_rebooted(rule) || is_inherited)
}

/// Completion passes between rules as holds do.
fn judge_completion(write: &Write<'_>, rule: &Rule) -> Result<(), String> {
    let is_kept = |owner: &Rule| write.after.note(COMPLETED, owner.uid()).is_some();
    let mut heirlooms = write.owners(COMPLETED).filter(|owner| owner.is_next_of_kin(rule));
    if is_completed(write, rule) && !is_kept(rule) && !heirlooms.any(is_kept) {
        return Err(format!("a node's completion did not pass to rule {}", rule.name()));
    }
    Ok(())
}

/// By the rule's own boot note, or by one that it may have taken over.
fn may_await_a_heartbeat(write: &Write<'_>, rule: &Rule) -> bool {
    let standings = rule.standings(write.before, None);
    let mut conditions = standings.iter().filter_map(|(kind, _)| write.before.condition(kind));
    rule.rearms()
        && conditions.any(|found| write.before.notes(BOOT).any(|(_, note)| is_from_before(found, &note, write.before)))
}

/// An outage that closes no connection is noticed only by whoever has a deadline in it.
fn is_stale_from_an_outage(write: &Write<'_>, rule: &Rule, kind: &str, standing: Standing) -> bool {
    let (Standing::Stale(expiry), Some(outage)) = (standing, write.outage) else { return false };
    let beat = write.before.condition(kind).and_then(|found| time(&found["lastHeartbeatTime"]));
    let as_it_began = write.history.iter().rfind(|past| past.stored + SLACK < outage.began);
    let was_selected = as_it_began.is_some_and(|past| rule.selects(Node(&past.version.json)));
    let was_known = rule.0.serial <= outage.rules_serial && rule.created() + SLACK < outage.began;
    let was_displaced = write.ever.values().any(|other| other.replaces(rule) && other.created() < outage.ended);
    let was_in_force = rule.is_unedited() && was_known && was_selected && !was_displaced;
    let had_a_deadline = was_in_force && (outage.began + SLACK..outage.ended - SLACK).contains(&expiry);
    (!outage.was_silent || had_a_deadline)
        && outage.ended - outage.began >= 10 * SECOND
        && beat < Some(outage.began)
        && write.grounds.decided < outage.ended + HEARTBEAT - SLACK
}

/// The probe came with the rule or before it, and what it checks has worked all along.
fn is_about_to_be_published(write: &Write<'_>, rule: &Rule, kind: &str, standing: Standing) -> bool {
    let Some(probed_since) = write.probed_since.get(kind) else { return false };
    let has_worked = write.host.working_since(kind).is_some_and(|since| since < write.grounds.decided - 40 * SECOND);
    standing != Standing::Wrong && has_worked && *probed_since <= rule.created() + 2 * SECOND
}

fn has_passed_too_lately(write: &Write<'_>, rule: &Rule) -> bool {
    let Some(delay) = rule.duration("holdAfter").filter(|_| rule.is_unedited()) else { return false };
    // A process that missed a short pass cannot tell it from a writer that dates each failure anew.
    let first_seen = write.history.iter().rfind(|past| past.stored <= write.grounds.started);
    let mut versions = first_seen.map(|past| Node(&past.version.json)).into_iter().chain([write.before]);
    let noted = versions.find_map(|node| time(&node.note(PASSED, rule.uid())?["failingSince"]));
    let began = write.grounds.decided - delay + SLACK;
    let recent = write.history.windows(2).rev().take_while(|pair| pair[1].decided > began);
    let mut passes = recent.filter(|pair| rule.passes(Node(&pair[0].version.json), Some(pair[1].stored)));
    noted.is_none_or(|noted| noted > began) && passes.next().is_some()
}
