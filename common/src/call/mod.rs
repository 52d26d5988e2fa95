//! Calls to the API server, as values. A state machine returns a `Request`, and is later given its `Reply`.

mod error;
pub mod paths;

pub use error::{Error, optional};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::api::Meta;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: Verb,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Get,
    /// A live list, in one piece, that `decode_list` reads.
    ListMetadata,
    Create(Value),
    Patch(Patch, Value),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patch {
    Merge,
    Strategic,
    Json,
}

/// The body of a successful answer.
pub type Reply = Result<bytes::Bytes, Error>;

/// An object of which only the metadata is wanted.
#[derive(Clone, Debug, Deserialize)]
pub struct Partial {
    pub metadata: Meta,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self { verb: Verb::Get, path: path.into() }
    }

    pub fn list_metadata(path: impl Into<String>) -> Self {
        Self { verb: Verb::ListMetadata, path: path.into() }
    }

    pub fn create(collection: impl Into<String>, object: Value) -> Self {
        Self { verb: Verb::Create(object), path: collection.into() }
    }

    pub fn patch(path: impl Into<String>, kind: Patch, patch: Value) -> Self {
        Self { verb: Verb::Patch(kind, patch), path: path.into() }
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self { verb: Verb::Delete, path: path.into() }
    }

    /// Replaces an object's status whole, if the object is still at the version in `meta`.
    pub fn replace_status(collection: &str, meta: &Meta, status: &impl Serialize) -> Self {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        Self::patch(paths::status_of(collection, &meta.name), Patch::Json, patch)
    }
}

pub fn decode<T: DeserializeOwned>(reply: Reply) -> Result<T, Error> {
    Ok(serde_json::from_slice(&reply?)?)
}

pub fn decode_list(reply: Reply) -> Result<Vec<Meta>, Error> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Partial>>,
    }
    let list: List = decode(reply)?;
    Ok(list.items.into_iter().flatten().map(|item| item.metadata).collect())
}

/// `ok`, `conflict` or `error`, as metrics count it.
pub fn result_of(reply: &Reply) -> &'static str {
    match reply {
        Ok(_) => "ok",
        Err(error) if error.is_conflict() => "conflict",
        Err(_) => "error",
    }
}
