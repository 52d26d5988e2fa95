//! What one rule wants for one node that it selects. Enforcement and dry run both come through here.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Insight, PutOff,
    conditions::{self, Finding, Presence},
    family::Inheritance,
    horizon::{Horizon, after},
    insight::Streak,
    notes::Notes,
    reboot::boot,
    streak::Dating,
};
use crate::{
    api::{Node, Rule, RuleSpec, Span, Time, TimeoutAction},
    marks::{self, Annotation, Boot, Passed, Record},
};

/// How long a node that is younger than a rule, and was never held by it, still counts as joining.
const NEW_FOR: Span = Span::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// `until` is when `releaseAfter` runs out, for a node that passes already.
    Held {
        record: Box<Record>,
        until: Option<Timestamp>,
    },
    Passing,
    /// Bootstrap is over, whatever the conditions say now.
    Completed,
    /// Failing, but not yet for as long as `holdAfter`, or the hold is put off.
    Waiting {
        until: Timestamp,
    },
    /// Failing, but it needs a place under `maxHeld`, which only the leader can give.
    Limited,
    Suspended,
    /// The Node's `release-until` annotation is in force.
    Overridden {
        until: Timestamp,
    },
}

impl State {
    fn record(&self) -> Option<&Record> {
        match self {
            Self::Held { record, .. } => Some(record),
            _ => None,
        }
    }

    /// The node is in service on its own merits.
    pub(super) fn is_cleared(&self) -> bool {
        matches!(self, Self::Passing | Self::Completed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub state: State,
    /// One for each of the rule's conditions, in order.
    pub findings: Vec<Finding>,
    pub passes: bool,
    /// Whether the rule's taint is on the node now, before the plan is applied.
    pub tainted: bool,
    /// Whether the rule wants its taint gone. One that neither holds nor lets go leaves the taint as it is.
    pub lets_go: bool,
    /// The node has rebooted, and this plan is the first to say so.
    pub rebooted: bool,
    /// The node is, or is about to be, out of service by a hold of this rule, even one that is on its way out.
    pub takes_place: bool,
    /// Set if that, and not `holdAfter`, is why the state is `Waiting`.
    pub put_off: Option<PutOff>,
}

impl Decision {
    pub fn record(&self) -> Option<&Record> {
        self.state.record()
    }

    pub fn holds(&self) -> bool {
        self.record().is_some()
    }

    pub fn lacks_a_condition(&self) -> bool {
        self.findings.iter().any(|finding| finding.presence == Presence::Absent)
    }
}

pub(super) struct Case<'a> {
    pub node: &'a Node,
    pub rule: &'a Rule,
    pub spec: &'a RuleSpec,
    pub insight: &'a Insight,
    pub inherited: Inheritance,
    /// No other rule accounts for the taint, so if it is on the node, it is this rule's hold.
    pub may_adopt: bool,
    /// The leader has a place for this node under `maxHeld`.
    pub granted: bool,
    /// Only the agent sees its checks run. And only it spends a write on refining a note: the leader would take an
    /// older agent for a dead one.
    pub is_agent: bool,
}

/// How the node stands, before anything is decided.
pub(super) struct Evidence {
    pub findings: Vec<Finding>,
    pub dating: Dating,
    /// The `passed-` note as it is, or as it is inherited.
    pub passed: Option<Passed>,
    /// When each absent condition that fails was first missed.
    pub absences: BTreeMap<String, Timestamp>,
    /// The hold on record, this rule's own or inherited.
    recorded: Option<Record>,
    /// That hold, or else one for a taint that is there to adopt.
    hold: Option<Record>,
}

/// What the evidence amounts to.
struct Standing {
    /// `Suspended` or `Overridden`, if a person has said that the node is not to be held.
    exemption: Option<State>,
    /// When the node began to pass, or to fail.
    since: Timestamp,
    /// It passes on conditions that are not known to be out of date.
    surely_passes: bool,
    was_completed: bool,
}

pub(super) fn decide(case: &Case<'_>, outer: &mut Horizon) -> (Decision, Notes) {
    let own: Option<Record> = Annotation::Held.read(case.node, case.rule.uid());
    // A hold placed at a deadline must not be undone by a process whose clock has yet to reach that deadline.
    let placed = outer.past(own.as_ref().map(|record| record.since));
    let mut time = Horizon { now: placed.map_or(outer.now, |since| since.max(outer.now)), wake: outer.wake };
    let outcome = case.decide(own, &mut time);
    outer.wake = time.wake;
    outcome
}

impl Case<'_> {
    fn decide(&self, own: Option<Record>, time: &mut Horizon) -> (Decision, Notes) {
        let (boot, rebooted) = boot(self.node, self.rule, self.spec, self.inherited.boot.clone());
        let writes_anyway = own.is_none() || rebooted;
        let evidence = self.gather(own, boot.as_ref(), time);
        let standing = self.weigh(&evidence, rebooted, time);

        let (mut state, put_off) = self.choose_state(&evidence, &standing, time);
        let mut timed_out = false;
        if let State::Held { record, .. } = &mut state {
            timed_out = self.settle_record(record, time);
            let ends_a_noted_pass = !evidence.dating.passes && record.passing.is_some();
            if self.is_agent || writes_anyway || ends_a_noted_pass {
                record.passing = self.passing_note(record, &evidence, standing.since);
            }
        }
        let has_earned_completion = state == State::Passing && standing.surely_passes;
        if self.spec.is_bootstrap() && (has_earned_completion || timed_out) {
            state = State::Completed;
        }

        let notes = Notes {
            marker: (state == State::Completed).then(|| self.marker(timed_out, standing.was_completed)),
            passed: self.passed_note(&state, &evidence, standing.since),
            boot: if state.is_cleared() { boot.map(Boot::outlived) } else { boot },
            streak: self.spec.has_delay().then_some(Streak { passes: evidence.dating.passes, since: standing.since }),
        };
        let decision = Decision {
            lets_go: timed_out || lets_go(&state, &evidence, &standing),
            takes_place: evidence.hold.as_ref().into_iter().chain(state.record()).any(|record| record.in_service),
            tainted: self.node.has_taint(&self.spec.taint.id()),
            passes: evidence.dating.passes,
            findings: evidence.findings,
            state,
            rebooted,
            put_off,
        };
        (decision, notes)
    }

    fn weigh(&self, evidence: &Evidence, rebooted: bool, time: &mut Horizon) -> Standing {
        let exemption = self.exemption(time);
        let since = self.since(evidence, exemption.as_ref(), time);
        let must_vouch_at = self.must_vouch_at(evidence, since);
        Standing {
            surely_passes: evidence.dating.passes && self.surely_passes(&evidence.findings, must_vouch_at),
            was_completed: self.is_completed(rebooted, exemption.as_ref()),
            exemption,
            since,
        }
    }

    /// The state before a timeout or a completion is applied.
    fn choose_state(&self, evidence: &Evidence, standing: &Standing, time: &mut Horizon) -> (State, Option<PutOff>) {
        if standing.was_completed {
            return (State::Completed, None);
        }
        if evidence.dating.passes {
            return (self.when_passing(evidence, standing, time), None);
        }
        match (&standing.exemption, &evidence.hold) {
            (Some(exemption), _) => (exemption.clone(), None),
            (None, Some(record)) => (State::Held { record: record.clone().into(), until: None }, None),
            (None, None) => self.when_newly_failing(evidence, standing.since, time),
        }
    }

    fn gather(&self, own: Option<Record>, boot: Option<&Boot>, time: &mut Horizon) -> Evidence {
        let Self { node, rule, spec, .. } = *self;
        let examine = |wanted| conditions::examine(wanted, spec.max_age, node, boot, time);
        let mut findings: Vec<_> = spec.conditions.iter().map(examine).collect();
        let recorded = own.or_else(|| self.inherited.record.clone());
        let adoptable = self.may_adopt && node.has_taint(&spec.taint.id());
        let hold = recorded.clone().or_else(|| adoptable.then(|| Record::adopting(node, rule, spec, time.now)));
        if hold.is_some() {
            self.fail_wavering(&mut findings);
        }
        let passed = self.passed();
        let mut absences = BTreeMap::new();
        if spec.hold_after.is_some() {
            let noted = passed.as_ref().map_or(&absences, |passed| &passed.absent_since);
            absences = conditions::date_absences(spec, &mut findings, noted, self.first_seen(time));
        }
        let dating = Dating {
            passes: conditions::passes(spec.policy(), &findings),
            claimed: self.spec.has_delay().then(|| conditions::claimed_since(spec.policy(), &findings, time)).flatten(),
            before: self.insight.memory.streaks.get(rule.uid()).copied(),
            now: time.now,
        };
        Evidence { findings, dating, passed, absences, recorded, hold }
    }

    /// When the node began to pass, or to fail.
    fn since(&self, evidence: &Evidence, exemption: Option<&State>, time: &Horizon) -> Timestamp {
        if evidence.dating.passes {
            let shown = evidence.dating.passing_since(evidence.recorded.as_ref().filter(|_| exemption.is_none()));
            return self.recovered(&evidence.findings).map_or(shown, |recovered| recovered.max(shown));
        }
        let noted = evidence.passed.as_ref().and_then(|passed| passed.failing_since);
        let since = evidence.dating.failing_since(noted, self.first_seen(time));
        // A version that a lagging watch brings may be stale by now, and have passed in its day.
        let expired = evidence.dating.claimed.filter(|_| self.has_only_gone_stale(&evidence.findings));
        expired.map_or(since, |expired| expired.max(since))
    }

    /// When a probe must have been heard from, for anyone but its agent to end `releaseAfter`. An agent that is dead or
    /// cut off cannot say that its check has failed meanwhile.
    fn must_vouch_at(&self, evidence: &Evidence, since: Timestamp) -> Option<Timestamp> {
        let delay = self.spec.release_after.filter(|delay| !delay.get().is_zero())?;
        (!self.is_agent && evidence.hold.is_some()).then(|| after(since, delay))
    }

    fn when_passing(&self, evidence: &Evidence, standing: &Standing, time: &mut Horizon) -> State {
        let delay = self.spec.release_after.filter(|_| evidence.hold.is_some() || standing.exemption.is_some());
        let until = self.delay_ends(standing.since, delay, time);
        if standing.surely_passes && until.is_none() {
            return State::Passing;
        }
        match (&standing.exemption, &evidence.hold) {
            // An exemption skips the wait, and must not complete a bootstrap.
            (Some(exemption), _) => exemption.clone(),
            (None, Some(record)) => State::Held { record: record.clone().into(), until },
            (None, None) => State::Passing,
        }
    }

    fn when_newly_failing(&self, evidence: &Evidence, since: Timestamp, time: &mut Horizon) -> (State, Option<PutOff>) {
        let Self { node, rule, spec, .. } = *self;
        let in_service =
            predates(node, rule) || evidence.passed.is_some() || self.is_protected() && self.has_been_running(time);
        let rebooting = evidence.findings.iter().any(|finding| finding.presence == Presence::BeforeReboot);
        if let Some(until) = self.delay_ends(since, spec.hold_after.filter(|_| in_service && !rebooting), time) {
            return (State::Waiting { until }, None);
        }
        if let Some((until, why)) = self.put_off(&evidence.findings, time) {
            return (State::Waiting { until }, Some(why));
        }
        if in_service && spec.max_held.is_some() && !self.granted {
            return (State::Limited, None);
        }
        let record = Record { adopted: false, in_service, ..Record::adopting(node, rule, spec, time.now) };
        (State::Held { record: record.into(), until: None }, None)
    }

    /// Makes a held node's record this rule's own and applies the timeout. True if that releases the node.
    fn settle_record(&self, record: &mut Record, time: &mut Horizon) -> bool {
        let expired = self.spec.timeout.filter(|timeout| time.pending(record.since, timeout.after).is_none());
        record.rule = self.rule.name().into();
        record.taint = self.spec.taint.id();
        record.replaces.clone_from(&self.spec.replaces);
        record.timed_out = expired.is_some();
        self.spec.is_bootstrap() && expired.is_some_and(|timeout| timeout.action == TimeoutAction::Release)
    }

    /// Whether the rule treats nodes in service more gently than new ones.
    pub(super) fn is_protected(&self) -> bool {
        self.spec.hold_after.is_some() || self.spec.max_held.is_some()
    }

    /// Whether a node that the rule does not hold has been taking pods, and is not just joining.
    pub(super) fn takes_pods(&self, time: &mut Horizon) -> bool {
        predates(self.node, self.rule)
            || self.inherited.passed
            || self.passed().is_some()
            || self.has_been_running(time)
    }

    /// A node that joined while the rule was in dry run or suspended has no `passed-` note, yet it has been taking pods.
    fn has_been_running(&self, time: &mut Horizon) -> bool {
        self.node.meta.creation_timestamp.is_some_and(|born| time.reached(after(born, NEW_FOR)))
    }

    fn exemption(&self, time: &mut Horizon) -> Option<State> {
        if self.rule.is_suspended() {
            return Some(State::Suspended);
        }
        overridden_until(self.node, time).map(|until| State::Overridden { until })
    }

    /// A dry run notes nothing, so it dates an absence from when both the rule and the node first existed.
    fn first_seen(&self, time: &Horizon) -> Timestamp {
        let both_existed = self.rule.meta.creation_timestamp.max(self.node.meta.creation_timestamp);
        both_existed.filter(|_| self.spec.dry_run).unwrap_or(Time::from(time.now).0)
    }

    fn is_completed(&self, rebooted: bool, exemption: Option<&State>) -> bool {
        let has = |mark: Annotation, owner| mark.get(self.node, owner).is_some();
        let (uid, inherited) = (self.rule.uid(), &self.inherited);
        let own = has(Annotation::Completed, uid) || has(Annotation::Completed, self.rule.name());
        let holds = has(Annotation::Held, uid) && exemption.is_none();
        // Once the rule has a boot note, a reboot may have voided an earlier copy of a relative's completion.
        let at_takeover = inherited.completed && !holds && !(self.spec.rearm_on_reboot && has(Annotation::Boot, uid));
        let since_boot = inherited.completed_in_this_boot && !holds;
        self.spec.is_bootstrap() && ((own || at_takeover) && !rebooted || since_boot)
    }

    fn passed(&self) -> Option<Passed> {
        let present = Annotation::Passed.get(self.node, self.rule.uid()).is_some();
        let inherited = self.inherited.passed && self.is_protected();
        (present || inherited).then(|| Annotation::Passed.read(self.node, self.rule.uid()).unwrap_or_default())
    }
}

fn lets_go(state: &State, evidence: &Evidence, standing: &Standing) -> bool {
    match state {
        State::Held { .. } | State::Waiting { .. } | State::Limited => false,
        // Someone put the taint back on a completed node. It goes once the conditions pass.
        State::Completed => standing.surely_passes || evidence.recorded.is_some() || standing.exemption.is_some(),
        State::Passing => standing.surely_passes,
        State::Suspended | State::Overridden { .. } => true,
    }
}

impl Record {
    /// The record for a taint of `rule` that is on `node` with none.
    pub(super) fn adopting(node: &Node, rule: &Rule, spec: &RuleSpec, now: Timestamp) -> Self {
        Self {
            rule: rule.name().into(),
            taint: spec.taint.id(),
            since: Time::from(now).0,
            adopted: true,
            in_service: predates(node, rule) || Annotation::Passed.get(node, rule.uid()).is_some(),
            replaces: spec.replaces.clone(),
            timed_out: false,
            passing: None,
        }
    }
}

fn predates(node: &Node, rule: &Rule) -> bool {
    node.meta.creation_timestamp.is_some_and(|born| rule.meta.creation_timestamp.is_none_or(|made| born <= made))
}

pub(super) fn overridden_until(node: &Node, time: &mut Horizon) -> Option<Timestamp> {
    marks::release_until(node)?.ok().filter(|until| !time.reached(*until))
}
