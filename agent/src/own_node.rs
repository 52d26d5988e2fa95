//! The agent's own Node: the newest version seen, and conditional writes to it.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use readiness_common::{
    api::{Node, Status},
    client::{
        Backoff, Client, Contact, Detail, Error, Patch, optional, paths,
        watch::{Event, Watch},
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use tokio::time::Instant;

use crate::view::{Feed, View};

/// A read of one Node that takes this long was kept waiting by a server that had stopped.
const STALLED: Duration = Duration::from_secs(5);

/// The Node, and what only probes need of it.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Snapshot {
    pub node: Node,
    pub facts: Facts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub allocatable: BTreeMap<String, String>,
    addresses: Vec<NodeAddress>,
    /// Kubelet says so, or has gone quiet.
    #[serde(skip)]
    pub not_ready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct NodeAddress {
    r#type: String,
    address: String,
}

impl Facts {
    /// The internal addresses, one for each family on a dual-stack node, or else the external ones.
    pub fn ips(&self) -> Vec<IpAddr> {
        let of = |kind| -> Vec<_> {
            self.addresses
                .iter()
                .filter(|each| each.r#type == kind)
                .filter_map(|each| each.address.parse().ok())
                .collect()
        };
        Some(of("InternalIP")).filter(|found| !found.is_empty()).unwrap_or_else(|| of("ExternalIP"))
    }
}

impl TryFrom<Box<RawValue>> for Snapshot {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct WithFacts {
            #[serde(default)]
            status: Facts,
        }
        let node: Node = serde_json::from_str(raw.get())?;
        let not_ready = node.condition("Ready").is_some_and(|ready| ready.status != Status::True);
        Ok(Self { node, facts: Facts { not_ready, ..serde_json::from_str::<WithFacts>(raw.get())?.status } })
    }
}

/// What became of the Node on its way to the current version.
#[derive(Default)]
pub struct Trail {
    /// Versions were missed, before those in `superseded`.
    pub has_gap: bool,
    /// Oldest first.
    pub superseded: Vec<Arc<Snapshot>>,
}

pub struct OwnNode {
    client: Client,
    name: String,
    view: View,
    watch: Watch<Snapshot>,
    current: Option<Arc<Snapshot>>,
    /// Set after a conflict or a failed call: `current` may be out of date, and is read at this time unless the watch is quicker.
    reread_at: Option<Instant>,
    rereads: Backoff,
    tampered: bool,
    trail: Trail,
    contact: Contact,
}

impl OwnNode {
    pub fn watch(client: &Client, name: &str, view: &View) -> Self {
        Self {
            client: client.clone(),
            name: name.into(),
            view: view.clone(),
            watch: Watch::start(client, paths::only(paths::NODES, name), Detail::Whole),
            current: None,
            reread_at: None,
            rereads: Backoff::starting_at(Duration::from_secs(1)),
            tampered: false,
            trail: Trail::default(),
            contact: Contact::default(),
        }
    }

    pub fn current(&self) -> Option<Arc<Snapshot>> {
        self.current.clone()
    }

    /// The Node, unless it is known to be out of date.
    pub fn writable(&self) -> Option<Arc<Snapshot>> {
        self.current().filter(|_| self.reread_at.is_none() && !self.contact.is_lost())
    }

    /// Whether another writer may have changed our taints or annotations since the last call.
    pub fn take_tampered(&mut self) -> bool {
        std::mem::take(&mut self.tampered)
    }

    /// Since the last call.
    pub fn take_trail(&mut self) -> Trail {
        std::mem::take(&mut self.trail)
    }

    pub fn outage_ended(&self) -> Option<Timestamp> {
        self.contact.outage_ended()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.reread_at
    }

    pub async fn changed(&mut self) {
        let event = self.watch.next().await;
        self.take(event);
    }

    pub async fn catch_up(&mut self) {
        while let Some(event) = self.watch.ready() {
            self.take(event);
        }
        if self.reread_at.is_some_and(|time| time <= Instant::now())
            && let Some(found) = self.read().await
        {
            self.skip_to(found);
        }
    }

    /// Finds out whether the server is still there. A watch that is cut off without a word does not show that.
    pub async fn check_contact(&mut self) {
        self.read::<IgnoredAny>().await;
    }

    /// The Node if it exists, or `None` if the read failed.
    async fn read<T: serde::de::DeserializeOwned>(&mut self) -> Option<Option<T>> {
        let started = Instant::now();
        let outcome = optional(self.client.get(&paths::named(paths::NODES, &self.name)).await);
        if outcome.is_err() || started.elapsed() > STALLED {
            self.contact.failed(started);
        }
        match &outcome {
            Ok(_) => self.contact.answered(self.client.clock().now()),
            Err(error) => {
                self.view.failed("read the Node", error);
                self.reread_at = Some(Instant::now() + self.rereads.after(error));
            }
        }
        outcome.ok()
    }

    /// Sends a patch that carries the current resourceVersion, to the Node or to its status.
    pub async fn patch(&mut self, kind: Patch, status: bool, patch: &Value) -> Result<(), Error> {
        let path =
            if status { paths::status_of(paths::NODES, &self.name) } else { paths::named(paths::NODES, &self.name) };
        let started = Instant::now();
        let outcome = self.client.patch(&path, kind, patch).await.map(|patched| self.current = Some(Arc::new(patched)));
        match &outcome {
            Ok(()) => self.rereads.reset(),
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.reread_at = Some(Instant::now() + self.rereads.delay())
            }
            Err(error) if error.is_unavailable() => {
                self.contact.failed(started);
                self.reread_at = Some(Instant::now() + self.rereads.after(error).min(STALLED))
            }
            Err(_) => {}
        }
        self.view.patched(&outcome);
        outcome
    }

    fn take(&mut self, event: Event<Snapshot>) {
        self.view.heard(Feed::Node, &event);
        match event {
            Event::Failed(_) => self.contact.failed(Instant::now()),
            _ => self.contact.answered(self.client.clock().now()),
        }
        let current = self.current.as_ref().map(|current| &current.node.meta);
        // A patch's answer can overtake the watch.
        let is_news = |seen: &Snapshot| {
            current.is_none_or(|meta| {
                !seen.node.meta.is_older_than(meta) && seen.node.meta.resource_version != meta.resource_version
            })
        };
        match event {
            Event::Listed(mut found) => self.skip_to(found.pop()),
            Event::Changed(seen) if is_news(&seen) => {
                self.rereads.reset();
                self.trail.superseded.extend(self.current());
                self.replace(Some(seen));
            }
            Event::Deleted(seen) if is_news(&seen) => self.replace(None),
            _ => {}
        }
    }

    /// Takes a version that was read and not watched. In the versions between, anything may have happened.
    fn skip_to(&mut self, new: Option<Snapshot>) {
        let versions = self.current.as_ref().zip(new.as_ref());
        if versions.is_some_and(|(old, new)| old.node.meta.resource_version != new.node.meta.resource_version) {
            (self.tampered, self.trail) = (true, Trail { has_gap: true, superseded: Vec::new() });
        }
        self.replace(new);
    }

    fn replace(&mut self, new: Option<Snapshot>) {
        match (&self.current, &new) {
            (Some(old), Some(new)) => {
                let [before, after] =
                    [&old.node, &new.node].map(|node| node.taints.iter().filter(|taint| taint.is_allowed()));
                self.tampered |= !before.eq(after) || old.node.meta.annotations != new.node.meta.annotations;
            }
            (_, None) => tracing::warn!(node = self.name, "the Node does not exist; waiting for it"),
            (None, Some(_)) => self.trail = Trail { has_gap: true, superseded: Vec::new() },
        }
        self.current = new.map(Arc::new);
        self.reread_at = None;
    }
}
