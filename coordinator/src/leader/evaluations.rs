//! Keeps a NodeReadinessEvaluation for each covered node: one write at a time, paced, and only when all else is done.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use jiff::Timestamp;
use readiness_common::{
    api::{API_VERSION, EvaluationStatus, Meta, Node},
    client::{
        Backoff, Client, Detail, Error, Patch, paths,
        watch::{Event, Watch},
    },
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Job, News, Pen, evaluation::evaluate, replace_status};
use crate::{
    index::{Changes, Index, Name},
    state::{CRDS, State},
};

const PACE: Duration = Duration::from_millis(40);
/// How many nodes are compared before other work gets a turn.
const LOOK_AT: usize = 32;

#[derive(Deserialize)]
pub struct Object {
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

pub struct Written {
    name: Name,
    /// The object now, or `None` once it is deleted.
    outcome: Result<Option<Object>, Error>,
}

enum Write {
    Create(Value),
    Status(Value),
    Delete,
}

pub struct Evaluations {
    watch: Watch<Object>,
    stored: Option<BTreeMap<Name, Object>>,
    stale: BTreeSet<Name>,
    /// Nodes take turns in the order of their names, so that a flapping one starves no other.
    cursor: Bound<Name>,
    not_before: Instant,
    backoff: Backoff,
}

impl Evaluations {
    pub fn watch(client: &Client) -> Self {
        Self {
            watch: Watch::start(client, paths::EVALUATIONS, Detail::Whole),
            stored: None,
            stale: BTreeSet::new(),
            cursor: Bound::Unbounded,
            not_before: Instant::now(),
            backoff: Backoff::starting_at(Duration::from_millis(100)),
        }
    }

    pub async fn next(&mut self) -> Event<Object> {
        self.watch.next().await
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.stored.is_some() && !self.stale.is_empty()).then_some(self.not_before)
    }

    pub fn notice(&mut self, changes: &Changes, index: &Index) {
        self.stale.extend(changes.nodes.iter().cloned());
        if changes.everything {
            self.stale.extend(index.nodes().keys().chain(self.stored.iter().flat_map(BTreeMap::keys)).cloned());
        }
    }

    pub fn heard(&mut self, event: Event<Object>, state: &mut State, now: Timestamp) {
        state.health.heard("nodereadinessevaluations", &event, now);
        match event {
            Event::Listed(all) => {
                self.stored = Some(BTreeMap::new());
                self.stale.extend(state.index.nodes().keys().cloned());
                all.into_iter().for_each(|object| self.store(object.metadata.meta.name.as_str().into(), Some(object)));
            }
            Event::Changed(object) => self.store(object.metadata.meta.name.as_str().into(), Some(object)),
            Event::Deleted(object) => self.store(object.metadata.meta.name.as_str().into(), None),
            Event::Alive | Event::Failed(_) => {}
        }
    }

    pub(super) fn start(&mut self, pen: &Pen, state: &State) -> Option<Job> {
        self.deadline().filter(|time| *time <= Instant::now())?;
        if state.health.is_blocked_by(CRDS) {
            self.not_before = Instant::now() + Duration::from_secs(1);
            return None;
        }
        self.not_before = Instant::now() + Duration::from_millis(1);
        let (name, write) = (0..LOOK_AT).find_map(|_| {
            let name = self.stale.range((self.cursor.clone(), Bound::Unbounded)).next().or(self.stale.first())?.clone();
            self.stale.remove(&name);
            self.cursor = Bound::Excluded(name.clone());
            self.write_for(&name, &state.index, pen).map(|write| (name, write))
        })?;
        // A new object gets its status next.
        if matches!(write, Write::Create(_)) {
            self.cursor = Bound::Included(name.clone());
        }
        self.not_before = Instant::now() + PACE;
        let pen = pen.clone();
        Some(Box::pin(async move {
            let send = async {
                match write {
                    Write::Create(object) => pen.check()?.create(paths::EVALUATIONS, &object).await,
                    Write::Status(patch) => {
                        pen.check()?.patch(&paths::status_of(paths::EVALUATIONS, &name), Patch::Json, &patch).await
                    }
                    Write::Delete => pen.check()?.delete(&paths::named(paths::EVALUATIONS, &name)).await.map(|()| None),
                }
            };
            News::Evaluated(Written { outcome: send.await, name })
        }))
    }

    pub fn finished(&mut self, Written { name, outcome }: Written) {
        match outcome {
            Ok(object) => {
                self.backoff.reset();
                self.store(name, object);
            }
            Err(error) => {
                tracing::warn!(node = &*name, %error, "cannot write an evaluation");
                self.not_before = Instant::now() + self.backoff.after(&error);
                self.cursor = Bound::Excluded(name.clone());
                self.stale.insert(name);
            }
        }
    }

    fn write_for(&self, name: &Name, index: &Index, pen: &Pen) -> Option<Write> {
        let entry = index.nodes().get(name).filter(|entry| entry.summary.covered);
        let owns = |node: &Node, object: &Object| {
            object.metadata.owner_references.iter().all(|owner| owner.uid == node.meta.uid)
        };
        match (entry.map(|entry| &entry.node), self.stored.as_ref()?.get(name)) {
            (None, None) => None,
            (Some(node), None) => Some(Write::Create(json!({
                "apiVersion": API_VERSION,
                "kind": "NodeReadinessEvaluation",
                "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.meta.uid}]},
                "spec": {"nodeName": name},
            }))),
            (Some(node), Some(object)) if owns(node, object) => {
                let status = evaluate(node, &index.world().rules, &object.status, pen.client.clock().now());
                (status != object.status)
                    .then(|| Write::Status(replace_status(&object.metadata.meta.resource_version, &status)))
            }
            (_, Some(object)) => object.metadata.meta.deletion_timestamp.is_none().then_some(Write::Delete),
        }
    }

    fn store(&mut self, name: Name, object: Option<Object>) {
        let Some(stored) = &mut self.stored else { return };
        match object {
            Some(new) if stored.get(&name).is_some_and(|old| new.metadata.meta.is_older_than(&old.metadata.meta)) => {
                return;
            }
            Some(new) => stored.insert(name.clone(), new),
            None => stored.remove(&name),
        };
        self.stale.insert(name);
    }
}
