//! Leader election. Leadership is a deadline on this process's own monotonic clock, so a pause cannot extend it.
//!
//! ```text
//! every 2 s:  read ──▶ free, or ours? ──▶ claim ──▶ claim ──▶ … ──▶ release, on going blind or stopping
//!              ▲                            │ failed
//!              └────────────────────────────┘
//! ```
//!
//! Every write is conditional on the version that it was decided from. So two candidates cannot both win, and a late
//! renewal cannot hit a successor's Lease.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use readiness_common::{
    api::LEASE,
    call::{Error, Patch, Reply, Request, decode, optional, paths},
    health::Contact,
    lease,
    time::{Now, earliest},
};
use serde_json::json;

const LEASE_TIME: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// How long a claim makes this replica the leader. The rest of the lease time lets its last writes land.
const MANDATE: Duration = Duration::from_secs(10);
/// How long a leader that cannot watch the Nodes or the rules keeps the Lease.
const GIVE_WAY_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// The annotation of the Lease in which a leader leaves word for the next.
const HANDOVER: &str = "readiness.k8s.io/granted";

/// How well this replica sees the Nodes and the rules.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    Unread,
    Sound,
    BlindSince(Timestamp),
}

/// What the leader wants its successor to know.
pub trait Handover {
    /// Whether it is waiting for `note` to be in the Lease.
    fn is_urgent(&self) -> bool;
    fn note(&self) -> Option<String>;
}

#[derive(Clone, Copy, PartialEq)]
enum LeaseCall {
    Read,
    Claim,
    Release,
}

/// What is known of the Lease.
enum Known {
    /// A call has failed, or nothing came of the last read.
    Nothing,
    /// From a read that has yet to be acted on. `None` if there is no Lease.
    Read(Option<Lease>),
    /// From the answer to our claim, so that the next needs no read.
    Claimed(Lease),
}

pub struct Election {
    leases: String,
    identity: String,
    known: Known,
    /// The call under way, and when it began.
    call: Option<(LeaseCall, Instant)>,
    next_round: Option<Instant>,
    /// Counts unbroken spells of leadership.
    term: u64,
    leads_until: Option<Instant>,
    /// The version that was last read, and since when. Wall clocks differ between nodes, so a follower times it too.
    unchanged: Option<(String, Instant)>,
    is_stopping: bool,
    /// It was stopped during a term, and has yet to make a call since.
    owes_a_release: bool,
    /// The note in the latest call, if that was a claim.
    sent_note: Option<String>,
    /// The Lease came back without that note, so a claim ahead of its round would be in vain.
    is_note_dropped: bool,
    /// As the calls for the Lease find it.
    contact: Contact,
    last_error: Option<Error>,
}

impl Election {
    pub fn new(namespace: &str, identity: &str) -> Self {
        Self {
            leases: paths::within(paths::LEASES, namespace),
            identity: identity.into(),
            known: Known::Nothing,
            call: None,
            next_round: None,
            term: 0,
            leads_until: None,
            unchanged: None,
            is_stopping: false,
            owes_a_release: false,
            sent_note: None,
            is_note_dropped: false,
            contact: Contact::default(),
            last_error: None,
        }
    }

    /// `None` unless this replica leads at this very moment.
    pub fn term(&self, now: Now) -> Option<u64> {
        self.leads_until.is_some_and(|until| until > now.instant).then_some(self.term)
    }

    /// The note in the Lease, as the latest claim left it.
    pub fn handover(&self) -> Option<&str> {
        let Known::Claimed(lease) = &self.known else { return None };
        lease.metadata.annotations.as_ref()?.get(HANDOVER).map(String::as_str)
    }

    pub fn contact(&self) -> Contact {
        self.contact
    }

    /// For a replica that starts during an outage, and so has made no call for the Lease.
    pub fn note_outage(&mut self, now: Now) {
        self.contact.failed(now.instant);
    }

    /// For how long changes have been missed although the API server was there.
    pub fn blind_for(&self, sight: Sight, now: Now) -> SignedDuration {
        match sight {
            Sight::BlindSince(since) if !self.contact.is_lost() => {
                now.time.duration_since(self.contact.outage_ended().map_or(since, |ended| ended.max(since)))
            }
            _ => SignedDuration::ZERO,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let round = self.next_round.filter(|_| self.call.is_none() && !self.is_stopping);
        earliest([round, self.leads_until])
    }

    /// Ends the term, and lets the other replica take over at its next try.
    pub fn stop(&mut self) {
        (self.is_stopping, self.owes_a_release) = (true, self.leads_until.take().is_some());
    }

    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.call.is_none()
    }

    /// Ends a term that has run out, or that this replica is too blind to serve.
    pub fn review(&mut self, sight: Sight, now: Now) {
        if self.leads_until.is_none() {
            return;
        }
        if self.term(now).is_none() {
            self.resign("the Lease could not be renewed");
        } else if self.blind_for(sight, now) >= GIVE_WAY_AFTER {
            self.resign("giving up the Lease, since the Nodes or the rules cannot be watched");
        }
    }

    /// The call that is due. `leader` is there during a term.
    pub fn next(&mut self, sight: Sight, leader: Option<&impl Handover>, now: Now) -> Option<Request> {
        // A replica that cannot read the cluster must not keep one that can from leading.
        if self.call.is_some() || sight == Sight::Unread {
            return None;
        }
        let is_round_due = match self.is_stopping {
            true => std::mem::take(&mut self.owes_a_release),
            false => self.next_round.is_none_or(|time| time <= now.instant),
        };
        let wants_lease = !self.is_stopping && (self.term(now).is_some() || sight == Sight::Sound);
        let is_urgent = !self.is_note_dropped && leader.is_some_and(Handover::is_urgent);
        let (step, request) = match std::mem::replace(&mut self.known, Known::Nothing) {
            Known::Claimed(lease) | Known::Read(Some(lease)) if !wants_lease && self.is_ours(&lease) => {
                (LeaseCall::Release, self.release(&lease))
            }
            Known::Claimed(lease) if is_round_due || is_urgent => (LeaseCall::Claim, self.claim(&lease, leader, now)),
            Known::Claimed(lease) => {
                self.known = Known::Claimed(lease);
                return None;
            }
            Known::Read(None) if wants_lease => (LeaseCall::Claim, self.create(now)),
            Known::Read(Some(lease)) if wants_lease && self.may_claim(&lease, now) => {
                (LeaseCall::Claim, self.claim(&lease, leader, now))
            }
            _ if is_round_due => (LeaseCall::Read, Request::get(self.path())),
            _ => return None,
        };
        self.sent_note = leader.filter(|_| step == LeaseCall::Claim).and_then(Handover::note);
        (self.call, self.next_round) = (Some((step, now.instant)), Some(now.instant + RETRY));
        Some(request)
    }

    pub fn take(&mut self, reply: Reply, now: Now) {
        let Some((step, started)) = self.call.take() else { return };
        let outcome = match step {
            LeaseCall::Read => optional(decode(reply)).map(|found| self.take_read(found, now)),
            LeaseCall::Claim => decode(reply).map(|lease| self.take_claimed(lease, started, now)),
            LeaseCall::Release => reply.map(drop),
        };
        match outcome {
            // Losing a race for the Lease shows that the server is there.
            Err(error) if !error.is_conflict() => {
                self.contact.failed(started);
                if self.last_error.as_ref() != Some(&error) {
                    tracing::warn!(%error, "cannot take, renew or give up the Lease");
                }
                self.last_error = Some(error);
            }
            _ => self.contact.answered(now),
        }
    }

    fn take_read(&mut self, found: Option<Lease>, now: Now) {
        let version = found.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
        if self.unchanged.as_ref().map(|(version, _)| version) != version.as_ref() {
            self.unchanged = version.map(|version| (version, now.instant));
        }
        if self.leads_until.is_some() && !found.as_ref().is_some_and(|lease| self.is_ours(lease)) {
            self.resign("the Lease is no longer ours");
        }
        self.known = Known::Read(found);
    }

    fn take_claimed(&mut self, lease: Lease, started: Instant, now: Now) {
        if self.term(now).is_none() {
            self.term += 1;
        }
        // A claim that outlasts its own mandate, as across a pause, gives none.
        let until = Some(started + MANDATE).filter(|until| *until > now.instant);
        let leads_until = until.filter(|_| !self.is_stopping && self.is_ours(&lease));
        if self.term(now).is_none() && leads_until.is_some() {
            tracing::info!(identity = self.identity, "leading");
        }
        (self.leads_until, self.known, self.last_error) = (leads_until, Known::Claimed(lease), None);
        self.check_note();
    }

    fn check_note(&mut self) {
        let is_dropped = self.sent_note.is_some() && self.handover() != self.sent_note.as_deref();
        if is_dropped && !self.is_note_dropped {
            tracing::warn!(
                "no node can be held under maxHeld: something removes the annotation {HANDOVER} from the Lease"
            );
        }
        self.is_note_dropped = is_dropped;
    }

    fn resign(&mut self, why: &str) {
        tracing::warn!("no longer leading: {why}");
        self.leads_until = None;
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        holder(lease) == self.identity
    }

    fn may_claim(&self, lease: &Lease, now: Now) -> bool {
        let unchanged_for = self.unchanged.as_ref().map_or(Duration::ZERO, |(_, since)| now.instant - *since);
        let has_run_out =
            unchanged_for >= LEASE_TIME || unchanged_for >= MANDATE && lease::holder(lease, now.time).is_none();
        self.is_ours(lease) || holder(lease).is_empty() || has_run_out
    }

    fn create(&self, now: Now) -> Request {
        let spec =
            LeaseSpec { acquire_time: Some(MicroTime(now.time)), lease_transitions: Some(0), ..self.renewal(now) };
        Request::create(&self.leases, json!({"metadata": {"name": LEASE}, "spec": spec}))
    }

    /// A claim from outside a term leaves the last leader's note, for this replica to take over.
    fn claim(&self, lease: &Lease, leader: Option<&impl Handover>, now: Now) -> Request {
        let mut spec = self.renewal(now);
        if !self.is_ours(lease) {
            let transitions = lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0);
            (spec.acquire_time, spec.lease_transitions) =
                (Some(MicroTime(now.time)), Some(transitions.saturating_add(1)));
        }
        let mut metadata = json!({"resourceVersion": lease.metadata.resource_version});
        if let Some(leader) = leader {
            metadata["annotations"] = json!({HANDOVER: leader.note()});
        }
        Request::patch(self.path(), Patch::Merge, json!({"metadata": metadata, "spec": spec}))
    }

    fn release(&self, lease: &Lease) -> Request {
        let spec = LeaseSpec { holder_identity: Some(String::new()), ..LeaseSpec::default() };
        let patch = json!({"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec});
        Request::patch(self.path(), Patch::Merge, patch)
    }

    fn renewal(&self, now: Now) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_TIME.as_secs() as i32),
            renew_time: Some(MicroTime(now.time)),
            ..LeaseSpec::default()
        }
    }

    fn path(&self) -> String {
        paths::named(&self.leases, LEASE)
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
