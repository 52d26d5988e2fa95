//! A rule or a probe, with the status that is stored beside its spec.

use std::sync::Arc;

use readiness_common::{
    api::{Meta, ProbeSpec, ProbeStatus, RuleSpec, RuleStatus, Spec, Stored},
    cache::Object,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

pub type RuleWithStatus = WithStatus<RuleSpec, RuleStatus>;
pub type ProbeWithStatus = WithStatus<ProbeSpec, ProbeStatus>;

#[derive(Debug, Deserialize)]
#[serde(from = "Wire", bound = "S: Spec, T: DeserializeOwned")]
pub struct WithStatus<S, T> {
    pub stored: Arc<Stored<S>>,
    /// `None` if it has none, or one that cannot be read.
    pub status: Option<T>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Meta,
    #[serde(default)]
    spec: Value,
    status: Option<Box<RawValue>>,
}

impl<S: Spec, T: DeserializeOwned> From<Wire> for WithStatus<S, T> {
    fn from(wire: Wire) -> Self {
        let status = wire.status.and_then(|status| serde_json::from_str(status.get()).ok());
        Self { stored: Arc::new(Stored::read(wire.metadata, &wire.spec)), status }
    }
}

impl<S, T> Object for WithStatus<S, T> {
    fn meta(&self) -> &Meta {
        &self.stored.meta
    }
}

/// Whether two versions of an object lead to the same plans.
pub fn decides_alike(first: &Meta, second: &Meta) -> bool {
    (&first.uid, first.generation, &first.annotations, &first.deletion_timestamp)
        == (&second.uid, second.generation, &second.annotations, &second.deletion_timestamp)
}
