//! What the API may still say of an earlier boot, or of an earlier Node of the same name.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use procfs::{FromRead, Uptime};
use readiness_common::{
    api::{Node, Pod},
    marks::ProbeRecord,
};
use tokio::time::Instant;

use super::{Context, Outcome};

const REASON: &str = "Leftover";
/// Kubelet corrects a status within seconds of starting. One that has stood for this long is current, whatever the
/// clocks suggest.
const SUSPECT_FOR: Duration = Duration::from_secs(300);

pub struct Leftovers {
    pub node_uid: String,
    /// On the API server's clock, the last moment that belongs to an earlier Node or boot.
    cutoff: Option<Timestamp>,
    rebooted: bool,
    /// How far this node's clock, which dates its pods' statuses, is behind the API server's.
    skew: SignedDuration,
    suspect_until: Instant,
}

impl Leftovers {
    /// `record` and the condition `kind` are what the probe has published on `node`. If that `was_true` in this
    /// boot, the leftovers are behind it.
    pub fn of(node: &Node, kind: &str, record: Option<&ProbeRecord>, was_true: bool, context: &Context) -> Self {
        let (now, published) = (context.client.clock().now(), node.condition(kind));
        let rebooted = record.is_some_and(|record| record.predates_boot_of(node))
            || published.is_some_and(|found| found.reason == REASON);
        let registered = node.meta.creation_timestamp.and_then(|born| born.checked_sub(Duration::from_secs(1)).ok());
        let mut cutoff = registered;
        if rebooted {
            let booted = uptime(context).and_then(|uptime| now.checked_sub(uptime).ok());
            cutoff = cutoff.max(booted).max(published.and_then(|found| found.last_heartbeat_time));
        }
        Self {
            node_uid: node.meta.uid.clone(),
            cutoff: cutoff.filter(|_| !was_true),
            rebooted,
            skew: SignedDuration::from_secs(now.duration_since(Timestamp::now()).as_secs()),
            suspect_until: Instant::now() + SUSPECT_FOR,
        }
    }

    pub fn outcome(message: impl AsRef<str>) -> Outcome {
        Outcome::unknown(REASON, message)
    }

    pub fn may_predate_reboot(&self) -> bool {
        self.rebooted && Instant::now() < self.suspect_until
    }

    /// Whether nothing in the pod's status is known to have been written since the cutoff.
    pub fn may_include(&self, pod: &Pod) -> bool {
        let started = pod.last_start.and_then(|time| time.checked_add(self.skew).ok());
        Instant::now() < self.suspect_until
            && self.cutoff.is_some_and(|cutoff| started.max(pod.meta.creation_timestamp) <= Some(cutoff))
    }
}

/// The container's own procfs has the host's uptime too.
fn uptime(context: &Context) -> Option<Duration> {
    let read = Uptime::from_file(context.host.proc_root.join("uptime")).or_else(|_| Uptime::from_file("/proc/uptime"));
    Duration::try_from_secs_f64(read.ok()?.uptime).ok()
}
