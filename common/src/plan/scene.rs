//! What each role calls for, given the other rules on the node.

use super::{
    Actor, Insight, Verdict,
    decide::{Case, decide},
    draft::{self, Draft},
    family::Family,
    horizon::Horizon,
    roles::Role,
};
use crate::{
    api::{Node, Rule, RuleSpec, TaintId},
    marks::{Annotation, Record},
};

/// What is the same for every rule in one plan.
pub(super) struct Scene<'a> {
    pub node: &'a Node,
    pub actor: Actor<'a>,
    pub insight: &'a Insight,
    pub deciders: Vec<(&'a Rule, &'a RuleSpec)>,
    pub family: Family<'a>,
    /// The Node's `release-until` is in force.
    pub overridden: bool,
}

impl<'a> Scene<'a> {
    pub fn forget(&self, uid: &str, draft: &mut Draft<'_>) {
        if !self.family.has_deferred_relative(uid) {
            draft.forget_gone(uid);
        } else if !self.leaves_its_hold_to_the_leader(uid) {
            draft.release_gone(uid);
        } else if let Some(record) = Annotation::Held.read::<Record>(self.node, uid) {
            draft.keep(record.taint);
        }
    }

    /// Sees to what a rule that does not decide has on the node.
    pub fn give_way(&self, rule: &Rule, role: Role<'_>, draft: &mut Draft<'_>) {
        let is_exempt = self.overridden || rule.is_suspended();
        let decided = |taint: &TaintId| self.deciders.iter().any(|(_, spec)| spec.taint.is(taint));
        match role {
            Role::Deciding(_) => draft.plan.notices.extend(rule.suspend_fault()),
            Role::Deferred(_) if is_exempt => return draft.step_back(rule, true, draft::EXEMPT),
            Role::Deferred(spec) => return draft.keep(spec.taint.id()),
            Role::Deleted | Role::Unselected | Role::Displaced { .. }
                if self.leaves_its_hold_to_the_leader(rule.uid()) =>
            {
                return draft.plan.kept.extend(draft.recorded_taint(rule));
            }
            Role::Deleted if self.family.has_deferred_relative(rule.uid()) => draft.release_deleted(rule),
            Role::Deleted => draft.forget_deleted(rule),
            Role::Unselected => draft.step_back(rule, false, "the rule no longer selects the node"),
            Role::Displaced { spec, by } => {
                draft.step_back(rule, !decided(&spec.taint.id()), &format!("rule '{by}' replaces it"));
                draft.follow_reboot(rule, spec);
            }
            Role::Previewing(_) | Role::Unreadable => match draft.recorded_taint(rule) {
                Some(_) if is_exempt && !self.leaves_its_hold_to_the_leader(rule.uid()) => {
                    draft.step_back(rule, false, draft::EXEMPT)
                }
                Some(taint) if decided(&taint) => draft.step_back(rule, false, "an enforcing rule took the taint over"),
                Some(taint) => draft.keep(taint),
                None => {}
            },
        }
        draft.swap_legacy_marker(rule);
    }

    pub fn judge(
        &self,
        rule: &Rule,
        role: Role<'a>,
        dropped: &[Record],
        draft: &mut Draft<'a>,
        time: &mut Horizon,
    ) -> Verdict {
        let spec = match role {
            Role::Deciding(spec) | Role::Previewing(spec) => spec,
            Role::Unselected => return Verdict::Unselected,
            Role::Deleted => return Verdict::Deleted,
            Role::Unreadable => return Verdict::Unreadable,
            Role::Deferred(_) => return Verdict::Deferred,
            Role::Displaced { by, .. } => return Verdict::Displaced { by: by.into() },
        };
        let case = Case {
            node: self.node,
            rule,
            spec,
            insight: self.insight,
            inherited: self.family.inheritance(rule, spec, dropped),
            may_adopt: spec.dry_run || !self.is_claimed(rule, &spec.taint.id(), draft),
            granted: spec.dry_run
                || matches!(self.actor, Actor::Leader { granted } if granted.iter().any(|uid| uid == rule.uid())),
            is_agent: matches!(self.actor, Actor::Agent),
        };
        let (decision, notes) = decide(&case, time);
        draft.plan.memory.streaks.extend(notes.streak.map(|streak| (rule.uid().into(), streak)));
        if spec.dry_run {
            return Verdict::Preview(decision);
        }
        draft.enforce(rule, spec, &decision, &notes);
        if case.is_agent && !spec.replaces.is_empty() {
            draft.refine_marker(rule, spec);
        }
        Verdict::Enforced(decision)
    }

    /// Only the leader can hand it over to a rule that this build does not know all of.
    fn leaves_its_hold_to_the_leader(&self, uid: &str) -> bool {
        !self.overridden && self.family.has_deferred_heir(uid)
    }

    /// Whether a rule other than `rule` accounts for `taint`.
    fn is_claimed(&self, rule: &Rule, taint: &TaintId, draft: &Draft<'_>) -> bool {
        let mut rivals = self.deciders.iter().filter(|(other, spec)| other.uid() != rule.uid() && spec.taint.is(taint));
        draft.plan.kept.contains(taint)
            || rivals.any(|(other, _)| Annotation::Held.read::<Record>(self.node, other.uid()).is_some())
    }
}
