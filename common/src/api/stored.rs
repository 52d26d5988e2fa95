//! A rule or probe as the cluster stores it, which may be laxer or newer than this build expects.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::Meta;

pub trait Spec: DeserializeOwned {
    /// Why a spec that parsed still cannot be acted on.
    fn fault(&self) -> Option<String>;

    /// Notes the unknown fields that `#[serde(flatten)]` swallows.
    fn note_flattened(_spec: &Value, _note: &mut impl FnMut(serde_ignored::Path<'_>)) {}
}

/// Deserializing one never fails on its spec, so a bad object does not spoil the list that it is in.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire", bound = "S: Spec")]
pub struct Stored<S> {
    pub meta: Meta,
    /// The spec, or why it cannot be read.
    pub spec: Result<S, String>,
    /// Spec fields that this build does not know.
    pub unknown_fields: Vec<String>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Meta,
    #[serde(default)]
    spec: Value,
}

impl<S: Spec> From<Wire> for Stored<S> {
    fn from(wire: Wire) -> Self {
        Self::read(wire.metadata, &wire.spec)
    }
}

impl<S: Spec> Stored<S> {
    pub fn read(meta: Meta, spec: &Value) -> Self {
        let mut unknown_fields = Vec::new();
        let mut note = |path: serde_ignored::Path<'_>| unknown_fields.push(format!("spec.{path}").replace(".?", ""));
        let spec = match serde_path_to_error::deserialize::<_, S>(serde_ignored::Deserializer::new(spec, &mut note)) {
            Ok(parsed) => {
                S::note_flattened(spec, &mut note);
                parsed.fault().map_or(Ok(parsed), Err)
            }
            Err(_) if spec.is_null() => Err("spec: Required value".into()),
            Err(error) if error.path().iter().len() == 0 => Err(format!("spec: {}", error.inner())),
            Err(error) => Err(format!("spec.{}: {}", error.path(), error.inner())),
        };
        Self { meta, spec, unknown_fields }
    }
}

impl<S> Stored<S> {
    pub fn name(&self) -> &str {
        &self.meta.name
    }

    pub fn uid(&self) -> &str {
        &self.meta.uid
    }

    pub fn is_deleted(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }
}
