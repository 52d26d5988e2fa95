//! A node's plan, boiled down to what status, metrics and the backstop need.

use std::sync::Arc;

use jiff::Timestamp;
use readiness_common::{
    api::{ConditionResult, Node, Rule, RuleSpec, Status, publisher},
    deadlock::{self, deadlocks},
    marks::{self, Annotation, Record},
    plan::{Actor, Decision, Insight, Plan, State, Verdict, plan_with},
};

use super::World;

/// How one rule stands on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// The rule's position in `World::rules`.
    pub rule: usize,
    /// False for a node that the rule only has to clean up.
    pub matched: bool,
    pub deleted: bool,
    pub tainted: bool,
    /// The plan has something left to do for this rule.
    pub work: bool,
    pub passes: bool,
    pub completed: bool,
    /// It takes up a place under `maxHeld`.
    pub capped: bool,
    pub limited: bool,
    pub timed_out: bool,
    pub would_add: bool,
    pub would_remove: bool,
    pub risky: bool,
    pub held_since: Option<Timestamp>,
    pub deadlock: Option<Arc<str>>,
    /// One bit for each of the rule's conditions.
    pub failing: u32,
    is_true: u32,
    is_false: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub covered: bool,
    pub rows: Vec<Row>,
    /// For each probe that selects the node: its position, its condition's status, and whether an older one wins.
    pub probes: Vec<(usize, Status, bool)>,
    pub unowned: usize,
    pub overridden: bool,
    pub need: Option<Need>,
    pub wake: Option<Timestamp>,
}

/// Why a node's plan is not empty, most pressing last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Routine,
    CleanUp,
    Rebooted,
}

pub fn has_bit(mask: u32, position: usize) -> bool {
    position < 32 && mask >> position & 1 == 1
}

impl Row {
    pub fn results(&self, spec: &RuleSpec) -> Vec<ConditionResult> {
        let status = |at| match (has_bit(self.is_true, at), has_bit(self.is_false, at)) {
            (true, _) => Status::True,
            (_, true) => Status::False,
            _ => Status::Unknown,
        };
        spec.conditions.iter().enumerate().map(|(at, wanted)| wanted.result(status(at))).collect()
    }

    fn of(decision: &Decision) -> Self {
        let mask = |test: fn(&readiness_common::plan::Finding) -> bool| {
            decision.findings.iter().take(32).enumerate().map(|(at, finding)| u32::from(test(finding)) << at).sum()
        };
        Self {
            matched: true,
            tainted: decision.tainted,
            passes: decision.passes,
            completed: decision.state == State::Completed,
            failing: mask(|finding| !finding.satisfied),
            is_true: mask(|finding| finding.current == Status::True),
            is_false: mask(|finding| finding.current == Status::False),
            ..Self::default()
        }
    }
}

fn row(node: &Node, rule: &Rule, verdict: &Verdict) -> Row {
    let stored: Option<Record> = Annotation::Held.read(node, rule.uid());
    let row = match verdict {
        Verdict::Enforced(decision) => Row {
            // A place is taken from when a hold is planned until its release has been written.
            capped: decision.takes_place,
            limited: decision.state == State::Limited,
            timed_out: decision.record().is_some_and(|record| record.timed_out),
            ..Row::of(decision)
        },
        Verdict::Preview(decision) => Row {
            would_add: decision.holds() && !decision.tainted,
            would_remove: decision.lets_go && decision.tainted,
            risky: decision.lacks_a_condition(),
            ..Row::of(decision)
        },
        // Its frozen holds are all that is known of it.
        Verdict::Unreadable => {
            let tainted = stored.as_ref().is_some_and(|record| node.has_taint(&record.taint));
            Row { matched: tainted, tainted, ..Row::default() }
        }
        // A hold that is on its way out has its place until it is gone.
        _ => {
            return Row {
                capped: stored.is_some_and(|record| record.in_service),
                deleted: rule.is_deleted(),
                ..Row::default()
            };
        }
    };
    Row { held_since: stored.filter(|_| row.tainted).map(|record| record.since), ..row }
}

fn need(plan: &Plan, rules: &[Arc<Rule>]) -> Option<Need> {
    let cleans_up =
        !plan.assumes_gone.is_empty() || rules.iter().any(|rule| rule.is_deleted() && plan.work.contains(rule.uid()));
    let rebooted = plan.verdicts.iter().filter_map(Verdict::enforced).any(|decision| decision.rebooted);
    let needs = [(true, Need::Routine), (cleans_up, Need::CleanUp), (rebooted, Need::Rebooted)];
    needs.into_iter().filter(|(applies, _)| *applies && !plan.edit.is_empty()).map(|(_, need)| need).max()
}

/// Leaves in `insight` the memory for the next call.
pub fn summarize(node: &Node, world: &World, now: Timestamp, insight: &mut Insight) -> Summary {
    let covered = world.coverage.matches(&node.meta.labels);
    let mut plan = plan_with(node, &world.rules, now, Actor::OBSERVER, insight);
    insight.memory = std::mem::take(&mut plan.memory);
    let mut stuck = deadlocks(
        node,
        deadlock::World { rules: &world.rules, probes: &world.probes, daemon_sets: &world.daemon_sets },
        &plan,
    );
    let rows = world.rules.iter().zip(&plan.verdicts).enumerate().map(|(at, (rule, verdict))| Row {
        rule: at,
        work: covered && plan.work.contains(rule.uid()),
        deadlock: stuck.remove(&at).map(Arc::from),
        ..row(node, rule, verdict)
    });
    let mut rows: Vec<_> = rows.filter(|row| row.matched || row.work).collect();
    rows.shrink_to_fit();
    let probes = world.probes.iter().enumerate().filter_map(|(at, probe)| {
        let kind = &probe.selecting(node)?.condition_type;
        let outranked = publisher(world.probes.iter().map(Arc::as_ref), node, kind)
            .is_some_and(|winner| winner.uid() != probe.uid());
        Some((at, node.condition(kind).filter(|_| !outranked).map_or(Status::Unknown, |found| found.status), outranked))
    });
    Summary {
        covered,
        rows,
        probes: probes.collect(),
        // Nothing carries out the plan of an uncovered node.
        unowned: plan.unowned(node, &world.rules).len() + if covered { 0 } else { plan.edit.remove.len() },
        overridden: marks::release_until(node).is_some_and(|until| until.is_ok_and(|until| until > now)),
        need: need(&plan, &world.rules).filter(|_| covered),
        wake: plan.wake,
    }
}
