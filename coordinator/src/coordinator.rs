//! The coordinator as a state machine. Events go into the caches and the index, and the leader's jobs only read those.

use std::{sync::Arc, time::Instant};

use jiff::SignedDuration;
use readiness_common::{
    api::{DaemonSet, Node},
    call::Reply,
    time::{Now, earliest},
    watch::Event,
};

use crate::{
    action::{Action, Observation, Ticket},
    election::{Election, Sight},
    index::{Index, Inputs, Order},
    leader::{Cluster, Evaluation, Feedback, Leader},
    settings::Settings,
    watch::{Caches, Feed, ProbeWithStatus, RuleWithStatus, take_written},
};

/// Longer than a watch may wait before it tries again.
const UNREADY_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub enum Input {
    Node(Event<Node>),
    Rule(Event<RuleWithStatus>),
    Probe(Event<ProbeWithStatus>),
    DaemonSet(Event<Arc<DaemonSet>>),
    Evaluation(Event<Evaluation>),
    Reply(Ticket, Reply),
    /// Whether the CRDs have every field that this build writes.
    CrdsAreCurrent(bool),
    /// The process is about to end.
    Stop,
}

pub struct Coordinator {
    settings: Settings,
    caches: Caches,
    index: Index,
    election: Election,
    /// There during a term, with that term's number.
    leader: Option<(u64, Leader)>,
    crds_are_current: bool,
    actions: Vec<Action>,
}

impl Coordinator {
    pub fn new(settings: Settings) -> Self {
        Self {
            caches: Caches::new(),
            index: Index::default(),
            election: Election::new(&settings.namespace, &settings.identity),
            leader: None,
            crds_are_current: false,
            actions: Vec::new(),
            settings,
        }
    }

    pub fn take(&mut self, input: Input, now: Now) {
        match input {
            Input::Node(event) => self.take_node(event, now),
            Input::Rule(event) => {
                self.note_outage_at_start(&event, now);
                self.caches.take_rule(event, now.time);
            }
            Input::Probe(event) => self.caches.take_probe(event, now.time),
            Input::DaemonSet(event) => self.caches.take_daemon_set(event, now.time),
            Input::Evaluation(event) => {
                if let Some((_, leader)) = &mut self.leader {
                    leader.take_evaluation(event, &self.index, now);
                }
            }
            Input::Reply(Ticket::Lease, reply) => self.take_lease(reply, now),
            Input::Reply(ticket, reply) => self.take_reply(ticket, reply, now),
            Input::CrdsAreCurrent(are_current) => self.crds_are_current = are_current,
            Input::Stop => self.election.stop(),
        }
        self.pass_on_sightings();
    }

    /// Brings the index up to the latest rules and to the time. `advance` begins with it.
    pub fn replan(&mut self, now: Now) {
        let outage_ended = self.election.contact().outage_ended();
        if self.caches.changes.affects_plans || outage_ended != self.index.inputs().outage_ended {
            self.caches.changes.affects_plans = false;
            self.index.set_inputs(Inputs { outage_ended, ..self.gather_inputs(now) }, now.time);
            if self.is_leading() {
                self.actions.push(Action::Observe(Observation::Rules(self.index.inputs().clone())));
            }
        }
        self.index.replan_overdue(now.time);
        self.pass_on_sightings();
    }

    /// To be called once the waiting inputs have been taken, and at the deadline.
    pub fn advance(&mut self, now: Now) -> Vec<Action> {
        self.follow_election(now);
        self.replan(now);
        self.lead(now);
        let handover = self.leader.as_ref().map(|(_, leader)| leader.handover());
        if let Some(request) = self.election.next(self.sight(), handover, now) {
            self.actions.push(Action::Call(Ticket::Lease, request));
        }
        std::mem::take(&mut self.actions)
    }

    /// `now` relates the API server's clock to the monotonic one.
    pub fn deadline(&self, now: Now) -> Option<Instant> {
        let leader = self.leader.as_ref().filter(|_| self.may_write()).and_then(|(_, leader)| leader.deadline());
        earliest([self.index.next_wake().map(|time| now.instant_of(time)), self.election.deadline(), leader])
    }

    /// After `Input::Stop`, whether the Lease has been seen to.
    pub fn has_stopped(&self) -> bool {
        self.election.has_stopped()
    }

    fn sight(&self) -> Sight {
        match self.caches.blind_since() {
            _ if !self.caches.has_read() => Sight::Unread,
            Some(since) => Sight::BlindSince(since),
            None => Sight::Sound,
        }
    }

    fn may_write(&self) -> bool {
        self.caches.are_synced() && !self.election.contact().is_lost()
    }

    fn gather_inputs(&self, now: Now) -> Inputs {
        let Caches { rules, probes, daemon_sets, .. } = &self.caches;
        let mut inputs = Inputs {
            rules: rules.objects().values().map(|rule| rule.stored.clone()).collect(),
            probes: probes.objects().values().map(|probe| probe.stored.clone()).collect(),
            daemon_sets: daemon_sets.objects().values().cloned().collect(),
            coverage: self.settings.coverage.clone(),
            new_rules: self.index.inputs().new_rules.clone(),
            outage_ended: None,
        };
        if rules.has_listed() {
            inputs.new_rules.notice(&inputs.rules, now.time);
        }
        inputs
    }

    fn take_node(&mut self, event: Event<Node>, now: Now) {
        self.note_outage_at_start(&event, now);
        self.caches.note_node(&event, now.time);
        self.replan(now);
        if self.index.take(event, now.time) == Order::WentBack {
            self.relist(Feed::Nodes);
        }
    }

    fn note_outage_at_start<T>(&mut self, event: &Event<T>, now: Now) {
        let is_outage = matches!(event, Event::Failed(error) if error.is_unavailable() && error.code() != Some(429));
        if is_outage && !self.caches.has_read() {
            self.election.note_outage(now);
        }
    }

    fn take_lease(&mut self, reply: Reply, now: Now) {
        self.election.take(reply, now);
        self.follow_election(now);
        if let Some(((_, leader), note)) = self.leader.as_mut().zip(self.election.handover()) {
            leader.take_recorded(note);
        }
    }

    fn take_reply(&mut self, ticket: Ticket, reply: Reply, now: Now) {
        let Self { leader: Some((_, leader)), caches, index, crds_are_current, actions, .. } = self else { return };
        let cluster = Cluster { index, caches, crds_are_current: *crds_are_current };
        match leader.take_reply(ticket, reply, cluster, now, actions) {
            Some(Feedback::Node { base, written }) => {
                self.replan(now);
                self.index.take_written(&base, *written, now.time);
            }
            Some(Feedback::Rule(written)) => take_written(&mut caches.rules, *written),
            Some(Feedback::Probe(written)) => take_written(&mut caches.probes, *written),
            Some(Feedback::Stale(feed)) if !caches.is_awaiting(feed) => self.relist(feed),
            Some(Feedback::Stale(_)) | None => {}
        }
    }

    fn follow_election(&mut self, now: Now) {
        self.election.review(self.sight(), now);
        let term = self.election.term(now);
        if self.leader.as_ref().map(|(term, _)| *term) == term {
            return;
        }
        if self.leader.take().is_some() {
            self.actions.push(Action::EndTerm);
        }
        if let Some(term) = term {
            self.leader = Some((term, Leader::new(&self.settings, self.election.handover())));
            self.actions.push(Action::BeginTerm);
            // The last leader may have placed holds that the watch has yet to show.
            self.relist(Feed::Nodes);
        }
    }

    fn lead(&mut self, now: Now) {
        let may_write = self.may_write();
        let Self { leader, caches, index, crds_are_current, actions, .. } = self;
        match leader {
            Some((_, leader)) if !may_write => leader.hold_off(),
            _ => {
                let (changes, touched) = (index.take_changes(), std::mem::take(&mut caches.changes.touched));
                if let Some((_, leader)) = leader {
                    let cluster = Cluster { index, caches, crds_are_current: *crds_are_current };
                    leader.advance(changes, &touched, cluster, now, actions);
                }
            }
        }
    }

    fn relist(&mut self, feed: Feed) {
        self.caches.await_list(feed);
        self.actions.push(Action::Relist(feed));
    }

    fn pass_on_sightings(&mut self) {
        let sightings = self.index.take_sightings();
        if self.is_leading() {
            self.actions.extend(sightings.into_iter().map(|sighting| Action::Observe(Observation::Node(sighting))));
        }
    }
}

/// What it knows, for the endpoints.
impl Coordinator {
    pub fn caches(&self) -> &Caches {
        &self.caches
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Once it holds the Lease, and has read the cluster afresh since it took it.
    pub fn leader(&self) -> Option<&Leader> {
        self.leader.as_ref().map(|(_, leader)| leader).filter(|leader| leader.has_begun())
    }

    pub fn is_leading(&self) -> bool {
        self.leader().is_some()
    }

    /// An outage of the API server is no reason for a replica to stop answering admission. Being blind without one is.
    pub fn blockers(&self, now: Now) -> Vec<String> {
        let unread = self.caches.unread().map(|health| match health.failing() {
            Some(failure) => failure.message.clone(),
            None => format!("waiting to read the {}", health.resource()),
        });
        let mut blockers: Vec<_> = unread.collect();
        if self.election.blind_for(self.sight(), now) >= UNREADY_AFTER {
            blockers.extend(self.caches.vital_failures().map(|failure| failure.message.clone()));
        }
        blockers
    }
}
