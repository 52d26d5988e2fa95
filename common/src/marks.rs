//! The annotations that rules and probes keep on a Node. Kubelets can write them too, so all are untrusted.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use crate::api::annotations::{PREFIX, SUSPEND};
use crate::api::{Node, TaintId};

/// On a Node: a time until which no rule holds it.
pub const RELEASE_UNTIL: &str = "readiness.k8s.io/release-until";

/// A kind of annotation. Its key ends in the UID of the rule or probe that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotation {
    Held,
    Completed,
    Passed,
    Boot,
    Probe,
}

pub use Annotation as Mark;

impl Annotation {
    pub(crate) const OF_RULES: [Self; 4] = [Self::Held, Self::Completed, Self::Passed, Self::Boot];

    fn prefix(self) -> &'static str {
        match self {
            Self::Held => "readiness.k8s.io/held-",
            Self::Completed => "readiness.k8s.io/bootstrap-completed-",
            Self::Passed => "readiness.k8s.io/passed-",
            Self::Boot => "readiness.k8s.io/boot-",
            Self::Probe => "readiness.k8s.io/probe-",
        }
    }

    pub fn key(self, owner: &str) -> String {
        [self.prefix(), owner].concat()
    }

    /// The UID or name that `key` ends in, if it is a key of this kind.
    pub fn owner(self, key: &str) -> Option<&str> {
        key.strip_prefix(self.prefix())
    }

    pub fn get<'a>(self, node: &'a Node, owner: &str) -> Option<&'a str> {
        self.all(node).find(|(suffix, _)| *suffix == owner).map(|(_, value)| value)
    }

    /// The value, if it is there and well formed.
    pub fn read<T: DeserializeOwned>(self, node: &Node, owner: &str) -> Option<T> {
        serde_json::from_str(self.get(node, owner)?).ok()
    }

    /// Each well formed annotation of this kind on `node`, as owner and value.
    pub fn read_all<T: DeserializeOwned>(self, node: &Node) -> impl Iterator<Item = (&str, T)> {
        self.all(node).filter_map(|(owner, text)| Some((owner, serde_json::from_str(text).ok()?)))
    }

    /// Each annotation of this kind on `node`, as owner and value.
    pub fn all(self, node: &Node) -> impl Iterator<Item = (&str, &str)> {
        let annotations = node.meta.annotations.iter();
        annotations.filter_map(move |(key, value)| Some((self.owner(key)?, value.as_str())))
    }
}

fn is_false(value: &bool) -> bool {
    !value
}

/// The hold record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub rule: String,
    pub taint: TaintId,
    pub since: Timestamp,
    /// The taint was there before the rule held the node.
    #[serde(default, skip_serializing_if = "is_false")]
    pub adopted: bool,
    /// The hold took the node out of service, so it counts towards `maxHeld`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub in_service: bool,
    /// The rules that get the hold back if this one goes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    /// The rule's timeout has been reported.
    #[serde(default, skip_serializing_if = "is_false")]
    pub timed_out: bool,
    /// Under `releaseAfter`, where the conditions' own timestamps would release the node too soon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passing: Option<Passing>,
}

/// When a held node began to pass.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Passing {
    /// It fails in a way that moves no `lastTransitionTime`, so a pass counts from when it is seen.
    NotYet,
    Since(Timestamp),
}

/// The completion marker. Its key alone counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Marker {
    pub rule: String,
    #[serde(skip_serializing_if = "is_false")]
    pub timed_out: bool,
    /// The rules that count as completed if this one goes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    /// For those of them that have `rearmOnReboot`, the boot in which the node completed.
    #[serde(rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
}

/// Says that the node is in service. Its key alone counts for that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Passed {
    pub rule: String,
    /// When each condition was first seen to be absent, since it has no timestamps of its own then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub absent_since: BTreeMap<String, Timestamp>,
    /// Under `holdAfter`, when the node began to fail, where the conditions' own timestamps say otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    /// The rules under which the node is in service if this one goes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
}

/// The boot that a rule's verdict belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Boot {
    pub rule: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// Heartbeats from before this boot. Each condition counts again once its own has moved.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub awaiting: BTreeMap<String, Option<Timestamp>>,
    /// Stands in for an `awaiting` that would be long. `boot_id` is then still that of the boot before, so that a
    /// release which does not know this field sees a reboot, and holds the node too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<NextBoot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NextBoot {
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// A digest of each condition's type and its heartbeat from before this boot.
    pub awaiting: Vec<u32>,
}

/// Ties a condition to the probe that published it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeRecord {
    pub probe: String,
    pub condition_type: String,
    #[serde(default, rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
}

impl ProbeRecord {
    /// Whether the node has rebooted since the condition was published.
    pub fn predates_boot_of(&self, node: &Node) -> bool {
        !self.boot_id.is_empty() && !node.boot_id.is_empty() && self.boot_id != node.boot_id
    }
}

pub fn encode(value: &impl Serialize) -> String {
    // These types hold only strings, times and string-keyed maps, which always serialize.
    serde_json::to_string(value).unwrap_or_default()
}

/// The Node's `release-until` time, or why it is being ignored.
pub fn release_until(node: &Node) -> Option<Result<Timestamp, String>> {
    let value = node.meta.annotations.get(RELEASE_UNTIL)?;
    Some(crate::api::parse_time(value).ok_or_else(|| {
        let value = crate::text::clean(value, 64);
        format!("Ignoring {RELEASE_UNTIL}={value:?}: it must be an RFC 3339 time such as 2030-01-02T15:04:05Z")
    }))
}
