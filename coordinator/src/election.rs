//! Leader election. Leadership is a deadline on this process's own monotonic clock, so a pause cannot extend it.

use std::{convert::Infallible, time::Duration};

use anyhow::anyhow;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use jiff::SignedDuration;
use kube::client::Body;
use kube_leader_election::{LeaseLock, LeaseLockParams, LeaseLockResult};
use readiness_common::{
    api::LEASE,
    client::{Client, Patch, optional, paths},
    daemon::{Shared, until},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use crate::state::State;

const LEASE_TIME: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// How long a renewal makes this replica the leader. The rest of the lease time lets its last writes land.
const MANDATE: Duration = Duration::from_secs(10);
/// How long a leader that cannot watch the Nodes or the rules keeps the Lease.
const GIVE_WAY_AFTER: SignedDuration = SignedDuration::from_secs(10);
const CALL: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Default)]
struct Mandate {
    /// Counts unbroken spells of leadership.
    term: u64,
    until: Option<Instant>,
}

impl Mandate {
    fn deadline(self) -> Option<Instant> {
        self.until.filter(|until| *until > Instant::now())
    }
}

#[derive(Clone)]
pub struct Leadership(watch::Receiver<Mandate>);

impl Leadership {
    /// `None` unless this replica leads at this very moment.
    pub fn term(&self) -> Option<u64> {
        let mandate = *self.0.borrow();
        mandate.deadline().map(|_| mandate.term)
    }

    /// Resolves when `term` may have changed.
    pub async fn changed(&mut self) {
        let deadline = self.0.borrow().deadline();
        tokio::select! {
            Ok(()) = self.0.changed() => {}
            () = until(deadline) => {}
        }
    }
}

pub struct Election {
    client: Client,
    path: String,
    identity: String,
    lock: LeaseLock,
    mandate: watch::Sender<Mandate>,
    /// The version of another holder's Lease that was last seen, and since when.
    seen: (Value, Instant),
}

impl Election {
    pub fn new(client: &Client, mut config: kube::Config, namespace: &str) -> anyhow::Result<(Self, Leadership)> {
        let pod = std::env::var("POD_NAME").unwrap_or_else(|_| "coordinator".into());
        let identity = format!("{}_{:08x}", pod.chars().take(100).collect::<String>(), fastrand::u32(..));
        config.default_retry = false;
        let params = LeaseLockParams { lease_name: LEASE.into(), holder_id: identity.clone(), lease_ttl: LEASE_TIME };
        let lock = LeaseLock::new(conditional(config.try_into()?), namespace, params);
        let (mandate, receiver) = watch::channel(Mandate::default());
        let path = paths::named(&paths::within(paths::LEASES, namespace), LEASE);
        Ok((
            Self { client: client.clone(), path, identity, lock, mandate, seen: (Value::Null, Instant::now()) },
            Leadership(receiver),
        ))
    }

    pub async fn run(&mut self, state: &Shared<State>) -> Infallible {
        let mut last_error = String::new();
        loop {
            // A replica that cannot read the cluster must not keep one that can from leading.
            if !state.lock().health.has_read() {
                sleep_until(Instant::now() + Duration::from_millis(50)).await;
                continue;
            }
            let blind_for = state.lock().health.blind_for(self.client.clock().now());
            if blind_for >= GIVE_WAY_AFTER && self.mandate.borrow().deadline().is_some() {
                tracing::warn!("giving up the Lease, since the Nodes or the rules cannot be watched");
                self.step_down().await;
            }
            let (started, before) = (Instant::now(), *self.mandate.borrow());
            let is_blind = state.lock().health.blind_since().is_some();
            let attempt = async {
                match (before.deadline(), is_blind) {
                    (Some(_), _) => self.acquire_or_renew().await,
                    (None, true) => self.observe().await.map(|_| false),
                    (None, false) => Ok(self.may_try().await? && self.acquire_or_renew().await?),
                }
            };
            let outcome = timeout(CALL, attempt).await.unwrap_or_else(|_| Err(anyhow!("no answer")));
            match &outcome {
                Ok(_) => state.lock().health.contact.answered(self.client.clock().now()),
                Err(_) => state.lock().health.contact.failed(started),
            }
            match outcome {
                Ok(true) => {
                    let fresh = before.deadline().is_none();
                    self.mandate
                        .send_replace(Mandate { term: before.term + u64::from(fresh), until: Some(started + MANDATE) });
                    if fresh {
                        tracing::info!(identity = self.identity, "leading");
                    }
                    last_error.clear();
                }
                Ok(false) if before.until.is_some() => {
                    self.mandate.send_replace(Mandate { until: None, ..before });
                    tracing::warn!("no longer leading");
                }
                Ok(false) => {}
                Err(error) if error.to_string() == last_error => {}
                Err(error) => {
                    last_error = error.to_string();
                    tracing::warn!(
                        error = readiness_common::text::clean(&last_error, 300),
                        "cannot take or renew the Lease"
                    );
                }
            }
            sleep_until(started + RETRY).await;
        }
    }

    async fn acquire_or_renew(&self) -> anyhow::Result<bool> {
        Ok(match self.lock.try_acquire_or_renew().await? {
            LeaseLockResult::Acquired(lease) => {
                lease.spec.and_then(|spec| spec.holder_identity).as_ref() == Some(&self.identity)
            }
            LeaseLockResult::NotAcquired(_) => false,
        })
    }

    /// Reads the Lease. The library compares wall clocks, which differ between nodes, so a follower times it too.
    async fn observe(&mut self) -> anyhow::Result<Option<Value>> {
        let lease = optional(self.client.get::<Value>(&self.path).await)?;
        if let Some(version) = lease.as_ref().map(|lease| &lease["metadata"]["resourceVersion"])
            && self.seen.0 != *version
        {
            self.seen = (version.clone(), Instant::now());
        }
        Ok(lease)
    }

    async fn may_try(&mut self) -> anyhow::Result<bool> {
        let Some(lease) = self.observe().await? else { return Ok(true) };
        let (version, spec) = (&lease["metadata"]["resourceVersion"], &lease["spec"]);
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        if holder.is_empty() || self.seen.1.elapsed() >= LEASE_TIME {
            // Leave it plainly expired, and with every field that the library insists on.
            let transitions = spec["leaseTransitions"].as_i64().unwrap_or(0);
            let spec = json!({"holderIdentity": "", "renewTime": "2000-01-01T00:00:00.000000Z", "leaseDurationSeconds": 1, "leaseTransitions": transitions});
            self.client
                .patch::<Value>(
                    &self.path,
                    Patch::Merge,
                    &json!({"metadata": {"resourceVersion": version}, "spec": spec}),
                )
                .await?;
            return Ok(true);
        }
        Ok(holder == self.identity || self.seen.1.elapsed() >= MANDATE)
    }

    /// Lets the other replica take over at its next try.
    pub async fn step_down(&self) {
        let term = self.mandate.borrow().term;
        if self.mandate.send_replace(Mandate { term, until: None }).deadline().is_some()
            && !matches!(timeout(CALL, self.lock.step_down()).await, Ok(Ok(())))
        {
            tracing::warn!("could not give up the Lease; it will run out");
        }
    }
}

/// The library's patches carry no resourceVersion, so two candidates could both win. This client adds that of the last GET.
fn conditional(inner: kube::Client) -> kube::Client {
    let last_read = Shared::<Value>::default();
    let service = tower::service_fn(move |request: Request<Body>| {
        let (inner, last_read) = (inner.clone(), last_read.clone());
        async move {
            let (head, mut body) = request.into_parts();
            let method = head.method.clone();
            if method == Method::PATCH {
                let mut patch: Value = serde_json::from_slice(&body.collect_bytes().await?)?;
                let version = last_read.lock().take();
                version.as_str().ok_or("a patch of the Lease must follow a read")?;
                patch["metadata"]["resourceVersion"] = version;
                body = patch.to_string().into_bytes().into();
            }
            let (head, body) = inner.send(Request::from_parts(head, body)).await?.into_parts();
            let bytes = http_body_util::Limited::new(body, 4 << 20).collect().await?.to_bytes();
            if method == Method::GET {
                *last_read.lock() =
                    serde_json::from_slice::<Value>(&bytes).unwrap_or_default()["metadata"]["resourceVersion"].clone();
            }
            Ok::<_, tower::BoxError>(Response::from_parts(head, Body::from(bytes)))
        }
    });
    kube::Client::new(service, "default")
}
