//! The part of a Node that decisions need. Images and managed fields, the bulk of the object, are never kept.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Labels, Taint, TaintId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Status {
    True,
    False,
    #[default]
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The metadata of any object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "wire::Meta")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    /// Only those under `readiness.k8s.io/`.
    pub annotations: BTreeMap<String, String>,
    /// The length of the keys and values of all other annotations.
    pub foreign_annotation_bytes: usize,
    pub finalizers: Vec<String>,
}

impl Meta {
    /// Whether this version of an object was stored before `other`. Versions that are not numbers have no order.
    pub fn is_older_than(&self, other: &Self) -> bool {
        is_older(&self.resource_version, &other.resource_version)
    }
}

/// Whether the first resourceVersion was stored before the second.
pub(crate) fn is_older(first: &str, second: &str) -> bool {
    first.parse::<u64>().ok().zip(second.parse().ok()).is_some_and(|(first, second)| first < second)
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "wire::Node")]
pub struct Node {
    pub meta: Meta,
    pub taints: Vec<Taint>,
    pub conditions: Vec<NodeCondition>,
    /// Empty until the kubelet reports one.
    pub boot_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(deserialize_with = "lenient_status")]
    pub status: Status,
    #[serde(deserialize_with = "lenient_time")]
    pub last_heartbeat_time: Option<Timestamp>,
    #[serde(deserialize_with = "lenient_time")]
    pub last_transition_time: Option<Timestamp>,
    pub reason: String,
    pub message: String,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.meta.name
    }

    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn has_taint(&self, id: &TaintId) -> bool {
        self.taints.iter().any(|taint| taint.is(id))
    }
}

/// Parses RFC 3339. The last day of 9999, a common way to write "for ever", is past what `Timestamp` holds.
pub(crate) fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| text.replacen("9999-", "9998-", 1).parse().ok())
}

fn lenient_time<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.as_deref().and_then(parse_time))
}

/// The API server stores any text as a condition's status.
fn lenient_status<'de, D: Deserializer<'de>>(input: D) -> Result<Status, D::Error> {
    Ok(match Option::<String>::deserialize(input)?.as_deref() {
        Some("True") => Status::True,
        Some("False") => Status::False,
        _ => Status::Unknown,
    })
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

mod wire {
    use std::collections::BTreeMap;

    use jiff::Timestamp;
    use serde::Deserialize;

    use super::{Labels, lenient_time, or_default};
    use crate::api::annotations::{PREFIX, bytes};

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub struct Meta {
        name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        generation: i64,
        #[serde(deserialize_with = "lenient_time")]
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<String>,
        #[serde(deserialize_with = "or_default")]
        labels: Labels,
        #[serde(deserialize_with = "or_default")]
        annotations: BTreeMap<String, String>,
        finalizers: Vec<String>,
    }

    impl From<Meta> for super::Meta {
        fn from(meta: Meta) -> Self {
            let (annotations, foreign): (BTreeMap<_, _>, _) =
                meta.annotations.into_iter().partition(|(key, _)| key.starts_with(PREFIX));
            Self {
                name: meta.name,
                namespace: meta.namespace,
                uid: meta.uid,
                resource_version: meta.resource_version,
                generation: meta.generation,
                creation_timestamp: meta.creation_timestamp,
                deletion_timestamp: meta.deletion_timestamp,
                labels: meta.labels,
                annotations,
                foreign_annotation_bytes: bytes(&foreign),
                finalizers: meta.finalizers,
            }
        }
    }

    #[derive(Deserialize)]
    pub struct Node {
        metadata: super::Meta,
        #[serde(default)]
        spec: Spec,
        #[serde(default)]
        status: Status,
    }

    #[derive(Default, Deserialize)]
    struct Spec {
        taints: Option<Vec<super::Taint>>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        conditions: Option<Vec<super::NodeCondition>>,
        node_info: Info,
    }

    #[derive(Default, Deserialize)]
    struct Info {
        #[serde(default, rename = "bootID")]
        boot_id: String,
    }

    impl From<Node> for super::Node {
        fn from(node: Node) -> Self {
            let mut conditions = node.status.conditions.unwrap_or_default();
            conditions.shrink_to_fit();
            Self {
                meta: node.metadata,
                taints: node.spec.taints.unwrap_or_default(),
                conditions,
                boot_id: node.status.node_info.boot_id,
            }
        }
    }
}
