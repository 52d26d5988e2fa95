//! Keeps a NodeReadinessEvaluation for each covered node: one write at a time, paced, and only when all else is done.

mod status;

use std::{
    collections::BTreeSet,
    ops::Bound,
    time::{Duration, Instant},
};

use readiness_common::{
    api::{API_VERSION, EvaluationStatus, Meta, Node},
    cache::{Cache, Object, Update},
    call::{Reply, Request, Verb, decode, optional, paths},
    health::WatchHealth,
    pacer::Pacer,
    tally::Name,
    time::Now,
    watch::Event,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::job::Cluster;
use crate::index::{Changes, Index};

const PACE: Duration = Duration::from_millis(40);
/// How many nodes are compared before other work gets a turn.
const LOOK_AT: usize = 32;

#[derive(Deserialize)]
pub struct Evaluation {
    metadata: Owned,
    #[serde(default, deserialize_with = "or_default")]
    status: EvaluationStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owned {
    #[serde(flatten)]
    meta: Meta,
    #[serde(default)]
    owner_references: Vec<Meta>,
}

fn or_default<'de, D: Deserializer<'de>>(input: D) -> Result<EvaluationStatus, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(input)?).unwrap_or_default())
}

impl Object for Evaluation {
    fn meta(&self) -> &Meta {
        &self.metadata.meta
    }
}

impl Evaluation {
    /// False for that of an earlier Node of the same name.
    fn is_of(&self, node: &Node) -> bool {
        self.metadata.owner_references.iter().all(|owner| owner.uid == node.meta.uid)
    }
}

enum Writing {
    Object(Name),
    Deletion(Name),
}

pub struct Evaluations {
    stored: Cache<Evaluation>,
    /// The nodes whose evaluation may differ from what it should be.
    stale: BTreeSet<Name>,
    /// Nodes take turns in the order of their names, so that a flapping one starves no other.
    cursor: Bound<Name>,
    writing: Option<Writing>,
    pacer: Pacer,
}

impl Evaluations {
    pub fn new() -> Self {
        Self {
            stored: Cache::new("nodereadinessevaluations"),
            stale: BTreeSet::new(),
            cursor: Bound::Unbounded,
            writing: None,
            pacer: Pacer::new(Duration::from_millis(100)),
        }
    }

    pub fn health(&self) -> &WatchHealth {
        self.stored.health()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pacer.not_before().filter(|_| self.has_work())
    }

    pub fn notice(&mut self, changes: &Changes, index: &Index) {
        self.stale.extend(changes.nodes.iter().cloned());
        if changes.everything {
            self.doubt_all(index);
        }
    }

    pub fn take(&mut self, event: Event<Evaluation>, index: &Index, now: Now) {
        match self.stored.take(event, now.time) {
            Update::Nothing => {}
            Update::Listed => self.doubt_all(index),
            Update::One { key, .. } => drop(self.stale.insert(key.into())),
        }
    }

    pub fn next(&mut self, cluster: Cluster<'_>, now: Now) -> Option<Request> {
        if !self.has_work() || !self.pacer.is_ready(now) {
            return None;
        }
        if !cluster.crds_are_current {
            self.pacer.pause(now, Duration::from_secs(1));
            return None;
        }
        self.pacer.pause(now, Duration::from_millis(1));
        for _ in 0..LOOK_AT {
            let name = self.take_turn()?;
            let Some(request) = self.write_for(&name, cluster.index, now) else { continue };
            // A new object gets its status next.
            if matches!(request.verb, Verb::Create(_)) {
                self.cursor = Bound::Included(name.clone());
            }
            self.writing =
                Some(if request.verb == Verb::Delete { Writing::Deletion(name) } else { Writing::Object(name) });
            self.pacer.pause(now, PACE);
            return Some(request);
        }
        None
    }

    pub fn take_written(&mut self, reply: Reply, now: Now) {
        let (outcome, name) = match self.writing.take() {
            Some(Writing::Object(name)) => (decode(reply).map(|written| self.stored.put(written)), name),
            Some(Writing::Deletion(name)) => (optional(reply).map(|_| self.stored.remove(&name)), name),
            None => return,
        };
        match outcome {
            Ok(_) => self.pacer.succeeded(),
            Err(error) => {
                tracing::warn!(node = &*name, %error, "cannot write an evaluation");
                self.pacer.failed(now, &error);
                self.cursor = Bound::Excluded(name.clone());
            }
        }
        self.stale.insert(name);
    }

    fn has_work(&self) -> bool {
        self.writing.is_none() && self.stored.has_listed() && !self.stale.is_empty()
    }

    fn doubt_all(&mut self, index: &Index) {
        self.stale.extend(index.nodes().keys().cloned());
        self.stale.extend(self.stored.objects().keys().map(|name| name.as_str().into()));
    }

    fn take_turn(&mut self) -> Option<Name> {
        let name = self.stale.range((self.cursor.clone(), Bound::Unbounded)).next().or(self.stale.first())?.clone();
        self.stale.remove(&name);
        self.cursor = Bound::Excluded(name.clone());
        Some(name)
    }

    fn write_for(&self, name: &Name, index: &Index, now: Now) -> Option<Request> {
        let node = index.nodes().get(name).filter(|entry| entry.summary.covered).map(|entry| &entry.node);
        match (node, self.stored.get(name)) {
            (None, None) => None,
            (Some(node), None) => Some(Request::create(paths::EVALUATIONS, blank_for(node))),
            (Some(node), Some(stored)) if stored.is_of(node) => {
                let status = status::evaluate(node, &index.inputs().rules, &stored.status, now.time);
                (status != stored.status).then(|| Request::replace_status(paths::EVALUATIONS, stored.meta(), &status))
            }
            (_, Some(stored)) if stored.meta().deletion_timestamp.is_some() => None,
            (_, Some(_)) => Some(Request::delete(paths::named(paths::EVALUATIONS, name))),
        }
    }
}

fn blank_for(node: &Node) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.meta.uid});
    json!({
        "apiVersion": API_VERSION,
        "kind": "NodeReadinessEvaluation",
        "metadata": {"name": node.name(), "ownerReferences": [owner]},
        "spec": {"nodeName": node.name()},
    })
}
