//! Taints, and the prefixes outside which none is ever touched.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selector::LABEL_VALUE;

pub const ALLOWED_PREFIXES: [&str; 3] = [
    "readiness.k8s.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// Starts with readiness.k8s.io/, or with Cluster Autoscaler's startup-taint or status-taint prefix.
    #[schemars(length(max = 317))]
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub value: String,
    pub effect: Effect,
    /// Ignored in a rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

/// What identifies a taint on a node: its value plays no part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaintId {
    pub key: String,
    pub effect: Effect,
}

impl Taint {
    pub fn id(&self) -> TaintId {
        TaintId { key: self.key.clone(), effect: self.effect }
    }

    pub fn is(&self, id: &TaintId) -> bool {
        self.key == id.key && self.effect == id.effect
    }

    pub fn is_allowed(&self) -> bool {
        ALLOWED_PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }
}

impl fmt::Display for TaintId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.effect)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}
