//! The one function that decides: `plan(node, rules, now)`. It has no I/O and no clock.
//!
//! ```text
//! roles    each rule's part on this node: deciding, leaving, frozen, ... (lineage)
//! scene    rules that give way leave their notes, and those that decide take them over (family)
//! decide   for each deciding rule: hold or let go (conditions, reboot, streak, doubt, notes, horizon)
//! draft    all of that as one edit of the Node (unwritten)
//! ```

mod conditions;
mod decide;
mod doubt;
mod draft;
mod edit;
mod family;
mod horizon;
mod insight;
mod lineage;
mod notes;
#[cfg(test)]
mod properties;
mod reason;
mod reboot;
mod roles;
mod scene;
mod streak;
#[cfg(test)]
mod tests;
mod unwritten;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use conditions::{Finding, Presence};
pub use decide::{Decision, State};
pub use doubt::PutOff;
pub use edit::Edit;
pub use insight::{Insight, Memory, NewRules, ProbeState};
use jiff::Timestamp;
pub use lineage::{displaces, leads_to};

use self::{draft::Draft, family::Family, horizon::Horizon, scene::Scene};
use crate::{
    api::{Node, Rule, Taint, TaintId, names::is_uid},
    marks::{self, Annotation},
};

/// Who is planning.
#[derive(Clone, Copy)]
pub enum Actor<'a> {
    /// Leaves a rule with fields that it does not know to the backstop.
    Agent,
    /// `granted` lists the UIDs of the rules that have a place for this node under their `maxHeld`.
    Leader { granted: &'a [String] },
}

impl Actor<'_> {
    /// Sees every rule as the leader does, and grants nothing.
    pub const OBSERVER: Self = Self::Leader { granted: &[] };
}

/// A rule's part on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Unselected,
    Deleted,
    Unreadable,
    /// Left to the backstop: this build does not know all of the rule.
    Deferred,
    Displaced {
        by: String,
    },
    /// What a dry-run rule would decide.
    Preview(Decision),
    Enforced(Decision),
}

impl Verdict {
    pub fn decision(&self) -> Option<&Decision> {
        match self {
            Self::Preview(decision) | Self::Enforced(decision) => Some(decision),
            _ => None,
        }
    }

    pub fn enforced(&self) -> Option<&Decision> {
        self.decision().filter(|_| matches!(self, Self::Enforced(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Added,
    Removed,
    Adopted,
    TimedOut,
}

/// A part of an edit that is worth an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub rule: String,
    pub taint: TaintId,
    pub why: String,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = match self.action {
            Action::Added => "added",
            Action::Removed => "removed",
            Action::Adopted => "adopted",
            Action::TimedOut => "timed out",
        };
        write!(f, "Taint '{}' {done} by rule '{}': {}", self.taint, self.rule, self.why)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// One for each rule, in the order given.
    pub verdicts: Vec<Verdict>,
    pub edit: Edit,
    pub steps: Vec<Step>,
    /// The UIDs of the rules on whose behalf the edit is made.
    pub work: BTreeSet<String>,
    /// UIDs on the node that no given rule has. A live read must confirm that before the edit is made.
    pub assumes_gone: BTreeSet<String>,
    /// Taints that a frozen or deferred rule keeps, though no enforcing rule holds them.
    pub kept: BTreeSet<TaintId>,
    /// Annotations that are being ignored or replaced, in words.
    pub notices: Vec<String>,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
    /// For the `Insight` of the next plan.
    pub memory: Memory,
}

impl Plan {
    /// The taints on `node` under an allowed prefix that no rule accounts for, so that nothing will remove them.
    pub fn unowned<'a>(&self, node: &'a Node, rules: &[Arc<Rule>]) -> Vec<&'a Taint> {
        let enforced = rules.iter().zip(&self.verdicts).filter(|(_, verdict)| verdict.enforced().is_some());
        let owned = |id: &TaintId| {
            self.kept.contains(id)
                || self.edit.remove.contains(id)
                || enforced.clone().any(|(rule, _)| rule.enforcing().is_some_and(|spec| spec.taint.is(id)))
        };
        node.taints.iter().filter(|taint| taint.is_allowed() && !owned(&taint.id())).collect()
    }
}

/// The plan of a process that knows only the Node and the rules.
pub fn plan(node: &Node, rules: &[Arc<Rule>], now: Timestamp, actor: Actor<'_>) -> Plan {
    plan_with(node, rules, now, actor, &Insight::default())
}

pub fn plan_with(stored: &Node, rules: &[Arc<Rule>], now: Timestamp, actor: Actor<'_>, insight: &Insight) -> Plan {
    let node = &*unwritten::restore(stored, &insight.memory);
    let mut time = Horizon::new(now);
    let roles = roles::assign(node, rules, actor);
    let gone = gone_rules(node, rules);
    let scene = Scene {
        node,
        actor,
        insight,
        deciders: rules.iter().zip(&roles).filter_map(|(rule, role)| Some((&**rule, role.deciding()?))).collect(),
        family: Family::new(node, rules, &roles, &gone),
        overridden: decide::overridden_until(node, &mut time).is_some(),
    };

    let mut draft = Draft::new(node, now);
    gone.iter().for_each(|uid| scene.forget(uid, &mut draft));
    for (rule, role) in rules.iter().zip(&roles) {
        scene.give_way(rule, *role, &mut draft);
    }
    let dropped = std::mem::take(&mut draft.dropped);
    let judged = rules.iter().zip(&roles).map(|(rule, role)| scene.judge(rule, *role, &dropped, &mut draft, &mut time));
    let verdicts = judged.collect();
    draft.plan.notices.extend(marks::release_until(node).and_then(Result::err));
    Plan { verdicts, wake: time.wake, ..draft.finish(stored) }
}

/// The UIDs on `node` that none of `rules` has.
fn gone_rules<'a>(node: &'a Node, rules: &[Arc<Rule>]) -> BTreeSet<&'a str> {
    let owners = Annotation::OF_RULES.iter().flat_map(|mark| mark.all(node)).map(|(owner, _)| owner);
    let known = |owner: &str| rules.iter().any(|rule| rule.uid() == owner || rule.name() == owner);
    owners.filter(|owner| is_uid(owner) && !known(owner)).collect()
}
