//! How a rule stands on each node, and the figures that follow. Rule status, metrics and the plugin all count here.
//!
//! A tally is kept current by removing a node's old row and adding its new one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    api::{ConditionResult, Node, NodeCounts, Rule, RuleSpec, Status},
    marks::{Annotation, Record},
    plan::{Decision, Finding, Plan, State, Verdict},
};

/// A node's name.
pub type Name = Arc<str>;

/// Some of a rule's conditions, by their positions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Positions(u32);

impl Positions {
    fn of(findings: &[Finding], test: fn(&Finding) -> bool) -> Self {
        Self(findings.iter().take(32).enumerate().map(|(at, finding)| u32::from(test(finding)) << at).sum())
    }

    pub fn contains(self, position: usize) -> bool {
        position < 32 && self.0 >> position & 1 == 1
    }
}

/// How one rule stands on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// The rule's position among those that the plan was made from.
    pub rule: usize,
    /// False for a node that the rule only has to clean up, or that a replacing rule has taken over.
    pub matched: bool,
    pub deleted: bool,
    pub displaced: bool,
    pub tainted: bool,
    /// It carries the hold of a rule that no longer enforces.
    pub frozen: bool,
    /// The plan has something left to do for this rule.
    pub work: bool,
    pub passes: bool,
    pub completed: bool,
    /// It takes up a place under `maxHeld`.
    pub capped: bool,
    pub limited: bool,
    pub timed_out: bool,
    /// `None` unless the rule is in dry run.
    pub would_hold: Option<bool>,
    pub would_remove: bool,
    pub risky: bool,
    pub held_since: Option<Timestamp>,
    pub deadlock: Option<Arc<str>>,
    pub failing: Positions,
    is_true: Positions,
    is_false: Positions,
}

/// A row for each rule, in order. `plan` was made from `node` and `rules`.
pub fn rows<'a>(node: &'a Node, rules: &'a [Arc<Rule>], plan: &'a Plan) -> impl Iterator<Item = Row> + 'a {
    rules.iter().zip(&plan.verdicts).enumerate().map(|(at, (rule, verdict))| Row {
        rule: at,
        work: plan.work.contains(rule.uid()),
        ..Row::of(node, rule, verdict)
    })
}

impl Row {
    fn of(node: &Node, rule: &Rule, verdict: &Verdict) -> Self {
        let stored: Option<Record> = Annotation::Held.read(node, rule.uid());
        let is_on_record = stored.as_ref().is_some_and(|record| node.has_taint(&record.taint));
        let row = match verdict {
            Verdict::Enforced(decision) => Self {
                // A place is taken from when a hold is planned until its release has been written.
                capped: decision.takes_place,
                limited: decision.state == State::Limited,
                timed_out: decision.record().is_some_and(|record| record.timed_out),
                ..Self::decided(decision)
            },
            Verdict::Preview(decision) => Self {
                frozen: is_on_record,
                would_hold: Some(decision.holds()),
                would_remove: decision.lets_go && decision.tainted,
                risky: decision.lacks_a_condition(),
                ..Self::decided(decision)
            },
            // Its frozen holds are all that is known of it.
            Verdict::Unreadable => {
                Self { matched: is_on_record, tainted: is_on_record, frozen: is_on_record, ..Self::default() }
            }
            // A hold that is on its way out has its place until it is gone.
            _ => Self {
                capped: stored.as_ref().is_some_and(|record| record.in_service),
                deleted: rule.is_deleted(),
                displaced: matches!(verdict, Verdict::Displaced { .. }),
                ..Self::default()
            },
        };
        Self { held_since: stored.filter(|_| row.tainted).map(|record| record.since), ..row }
    }

    fn decided(decision: &Decision) -> Self {
        Self {
            matched: true,
            tainted: decision.tainted,
            passes: decision.passes,
            completed: decision.state == State::Completed,
            failing: Positions::of(&decision.findings, |finding| !finding.satisfied),
            is_true: Positions::of(&decision.findings, |finding| finding.current == Status::True),
            is_false: Positions::of(&decision.findings, |finding| finding.current == Status::False),
            ..Self::default()
        }
    }

    pub fn results(&self, spec: &RuleSpec) -> Vec<ConditionResult> {
        let status = |at| match (self.is_true.contains(at), self.is_false.contains(at)) {
            (true, _) => Status::True,
            (_, true) => Status::False,
            _ => Status::Unknown,
        };
        spec.conditions.iter().enumerate().map(|(at, wanted)| wanted.result(status(at))).collect()
    }
}

/// Whether something is entering the figures or leaving them.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Add,
    Remove,
}

impl Direction {
    pub fn count(self, figure: &mut usize, by: impl Into<usize>) {
        *figure = match self {
            Self::Add => *figure + by.into(),
            Self::Remove => figure.saturating_sub(by.into()),
        };
    }

    pub fn list<T: Ord>(self, set: &mut BTreeSet<T>, item: Option<T>) {
        let Some(item) = item else { return };
        match self {
            Self::Add => set.insert(item),
            Self::Remove => set.remove(&item),
        };
    }
}

/// One rule's figures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    /// The nodes that carry the taint.
    pub held: BTreeSet<Name>,
    pub released: BTreeSet<Name>,
    /// In dry run, the nodes that enforcing would hold.
    pub would_hold: BTreeSet<Name>,
    pub limited: BTreeSet<Name>,
    pub timed_out: BTreeSet<Name>,
    /// Oldest first.
    pub holds: BTreeSet<(Timestamp, Name)>,
    pub deadlocked: BTreeSet<(Name, Arc<str>)>,
    /// Nodes that are held, or in dry run would be, by the position of each condition that fails on them.
    pub blocked: BTreeMap<usize, usize>,
    pub uncovered: usize,
    /// Covered nodes whose plan has work left for the rule.
    pub work: usize,
    pub capped: usize,
    pub ready: usize,
    pub frozen: usize,
    pub displaced: usize,
    pub would_add: usize,
    pub would_remove: usize,
    pub risky: usize,
}

impl Tally {
    pub fn matched(&self) -> usize {
        self.held.len() + self.released.len() + self.uncovered
    }

    /// How many more nodes `rule` may take out of service under its `maxHeld`. With no cap it needs no room, and has none.
    pub fn room_under(&self, rule: &Rule) -> usize {
        let cap = rule.enforcing().and_then(|spec| spec.max_held);
        cap.map_or(0, |cap| cap.of(self.matched()).saturating_sub(self.capped))
    }

    pub fn counts(&self, failed: usize) -> NodeCounts {
        let (held, released) = (self.held.len(), self.released.len());
        NodeCounts { matched: self.matched(), held, released, failed, uncovered: self.uncovered }
    }

    /// Counts the row of a node that this install does not serve.
    pub fn count_uncovered(&mut self, direction: Direction, row: &Row) {
        direction.count(&mut self.capped, row.capped);
        direction.count(&mut self.risky, row.risky);
        direction.count(&mut self.uncovered, row.matched);
    }

    pub fn count(&mut self, direction: Direction, name: &Name, row: &Row) {
        direction.count(&mut self.work, row.work);
        direction.count(&mut self.capped, row.capped);
        direction.count(&mut self.displaced, row.displaced);
        if !row.matched {
            return;
        }
        let when = |applies: bool| applies.then(|| name.clone());
        direction.list(&mut self.held, when(row.tainted));
        direction.list(&mut self.released, when(!row.tainted));
        direction.list(&mut self.would_hold, when(row.would_hold == Some(true)));
        direction.list(&mut self.limited, when(row.limited));
        direction.list(&mut self.timed_out, when(row.timed_out));
        direction.list(&mut self.holds, row.held_since.map(|since| (since, name.clone())));
        direction.list(&mut self.deadlocked, row.deadlock.clone().map(|why| (name.clone(), why)));
        direction.count(&mut self.ready, row.passes || row.completed);
        direction.count(&mut self.frozen, row.frozen);
        direction.count(&mut self.would_add, row.would_hold == Some(true) && !row.tainted);
        direction.count(&mut self.would_remove, row.would_remove);
        direction.count(&mut self.risky, row.risky);
        if row.would_hold.unwrap_or(row.tainted) {
            for at in (0..32).filter(|at| row.failing.contains(*at)) {
                direction.count(self.blocked.entry(at).or_default(), true);
            }
            self.blocked.retain(|_, nodes| *nodes > 0);
        }
    }
}
