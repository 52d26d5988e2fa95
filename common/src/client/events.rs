//! Kubernetes Events: best effort, rate-limited, and never in the way of a patch.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::{Client, paths};
pub use crate::event::{About, Severity};
use crate::{
    api::{Meta, Time},
    event::Announcement,
    plan::Step,
    text,
};

const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(30);
/// Lets the API server pass a change on to its watchers, the scheduler among them, before it hears of the event.
const GIVE_WAY: Duration = Duration::from_millis(20);
const QUEUE: usize = 256;

pub struct Events {
    client: Client,
    queue: mpsc::Sender<(Instant, Value)>,
    /// For each object and severity, when its allowance is whole again. Routine events cannot crowd out warnings.
    spent_until: HashMap<(String, bool), Instant>,
}

impl Events {
    pub fn start(client: &Client) -> Self {
        let (queue, mut pending) = mpsc::channel::<(Instant, Value)>(QUEUE);
        let sender = client.clone();
        tokio::spawn(async move {
            while let Some((due, event)) = pending.recv().await {
                tokio::time::sleep_until(due).await;
                let sent =
                    sender.create::<serde::de::IgnoredAny>(&paths::within(paths::EVENTS, "default"), &event).await;
                if let Err(error) = sent {
                    tracing::debug!(%error, "an event was not recorded");
                }
            }
        });
        Self { client: client.clone(), queue, spent_until: HashMap::new() }
    }

    pub fn step(&mut self, node: &Meta, step: &Step) {
        self.announce(Announcement::of_step(node, step));
    }

    pub fn publish(&mut self, about: About<'_>, severity: Severity, reason: &str, message: &str) {
        self.announce(Announcement::new(about, severity, reason, message));
    }

    pub fn announce(&mut self, announcement: Announcement) {
        let Announcement { api_version, kind, name, uid, severity, reason, message } = announcement;
        let warning = severity == Severity::Warning;
        if !self.allows((uid.clone(), warning)) {
            return;
        }
        let now = Time::from(self.client.clock().now());
        let event = json!({
            "metadata": {"generateName": "node-readiness-"},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid},
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": text::clean(&message, 1000),
            "source": {"component": self.client.name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        if self.queue.try_send((Instant::now() + GIVE_WAY, event)).is_err() {
            tracing::debug!(reason, "an event was dropped: the queue is full");
        }
    }

    fn allows(&mut self, key: (String, bool)) -> bool {
        let now = Instant::now();
        if self.spent_until.len() == self.spent_until.capacity() {
            self.spent_until.retain(|_, until| *until > now);
        }
        let until = self.spent_until.entry(key).or_insert(now);
        let next = (*until).max(now) + REFILL;
        let allowed = next <= now + REFILL * BURST;
        if allowed {
            *until = next;
        }
        allowed
    }
}
