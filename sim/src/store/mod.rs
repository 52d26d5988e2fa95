//! As much of an API server as the state machines use. A test holds its answers against those of a real one.

mod kind;
mod patch;

use std::{collections::BTreeMap, rc::Rc};

use bytes::Bytes;
pub use kind::Kind;
use readiness_common::call::{Error, Patch, Reply, Request, Verb};
use serde_json::{Value, json};

use self::kind::Target;
use crate::clock::{Millis, stamp};

/// One version of one object.
#[derive(Debug)]
pub struct Version {
    pub kind: Kind,
    pub name: String,
    /// Its resourceVersion.
    pub number: u64,
    /// Unlike `number`, this keeps growing through a restore.
    pub serial: u64,
    pub json: Value,
    pub text: Bytes,
    /// This is how it was when it was deleted.
    pub is_gone: bool,
}

pub struct Change {
    pub before: Option<Rc<Version>>,
    pub after: Rc<Version>,
}

/// How long the log was.
#[derive(Clone, Copy)]
pub struct Backup(usize);

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Kind, BTreeMap<String, Rc<Version>>>,
    log: Vec<Rc<Version>>,
    revision: u64,
    serial: u64,
    /// The oldest version that a watch can start from.
    horizon: u64,
    changes: Vec<Change>,
}

pub fn refusal(code: u16, message: &str) -> Error {
    Error::Refused { code, message: message.into(), retry_after: None }
}

impl Store {
    pub fn serve(&mut self, request: &Request, now: Millis) -> Reply {
        let target = Target::of(&request.path).ok_or_else(|| refusal(404, "no such resource"))?;
        if target.oldest > Some(self.revision) {
            return Err(refusal(504, "too large resource version"));
        }
        let found = self.get(target.kind, target.name).cloned().ok_or_else(|| refusal(404, "not found"));
        match &request.verb {
            Verb::Get => Ok(found?.text.clone()),
            Verb::ListMetadata => {
                let items = self.all(target.kind).map(|item| json!({"metadata": item.json["metadata"]}));
                Ok(json!({"items": Vec::from_iter(items)}).to_string().into())
            }
            Verb::Create(object) => self.create(target.kind, object.clone(), now),
            Verb::Patch(kind, patch) => self.patch(&target, &*found?, *kind, patch),
            Verb::Delete => Ok(self.delete(&*found?, now)),
        }
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Rc<Version>> {
        self.objects.get(&kind)?.get(name)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Rc<Version>> + Clone {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn horizon(&self) -> u64 {
        self.horizon
    }

    /// The versions after `from`, up to and including `to`.
    pub fn between(&self, from: u64, to: u64) -> &[Rc<Version>] {
        let position = |number| self.log.partition_point(|version| version.number <= number);
        &self.log[position(from.min(to))..position(to)]
    }

    /// The objects as they were at `revision`.
    pub fn at(&self, kind: Kind, revision: u64) -> Vec<Rc<Version>> {
        if revision == self.revision {
            return self.all(kind).cloned().collect();
        }
        let versions = self.between(0, revision).iter().filter(|version| version.kind == kind);
        let latest: BTreeMap<_, _> = versions.map(|version| (&version.name, version)).collect();
        latest.into_values().filter(|version| !version.is_gone).cloned().collect()
    }

    /// Since the last call.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The API server's cache starts out with no history.
    pub fn restart(&mut self) {
        self.horizon = self.revision;
    }

    pub fn back_up(&self) -> Backup {
        Backup(self.log.len())
    }

    /// `bump` is added to the backup's revision, as `etcdutl snapshot restore --bump-revision` does.
    pub fn restore(&mut self, Backup(length): Backup, bump: u64) {
        self.log.truncate(length);
        self.objects.clear();
        for version in self.log.clone() {
            self.put(version);
        }
        self.revision = self.log.last().map_or(0, |version| version.number) + bump;
        self.serial += 1;
        self.restart();
    }

    fn create(&mut self, kind: Kind, mut object: Value, now: Millis) -> Reply {
        if self.get(kind, object["metadata"]["name"].as_str().unwrap_or_default()).is_some() {
            return Err(refusal(409, "already exists"));
        }
        object["metadata"]["uid"] = format!("00000000-0000-0000-0000-{:012}", self.serial).into();
        object["metadata"]["creationTimestamp"] = stamp(now).into();
        if kind.is_custom() {
            object["metadata"]["generation"] = 1.into();
            keep(&mut object, "status", &Value::Null);
        }
        patch::drop_empty(&mut object);
        Ok(self.commit(kind, object, Fate::Stays))
    }

    fn patch(&mut self, target: &Target<'_>, old: &Version, kind: Patch, patch: &Value) -> Reply {
        let mut new = patch::apply(&old.json, kind, patch).ok_or_else(|| refusal(422, "the patch does not apply"))?;
        if new["metadata"]["resourceVersion"] != old.json["metadata"]["resourceVersion"] {
            return Err(refusal(409, "the object has been modified"));
        }
        keep(&mut new, if target.is_status { "spec" } else { "status" }, &old.json);
        if old.kind.is_custom() && target.is_status {
            keep(&mut new, "metadata", &old.json);
        }
        patch::drop_empty(&mut new);
        let is_deleted = !old.json["metadata"]["deletionTimestamp"].is_null();
        if is_deleted && finalizers(&new) > finalizers(&old.json) {
            return Err(refusal(422, "no new finalizers can be added if the object is being deleted"));
        }
        if target.is_dry_run || new == old.json {
            return Ok(old.text.clone());
        }
        if is_deleted && finalizers(&new) == 0 {
            self.commit(old.kind, old.json.clone(), Fate::Goes);
            return Ok(new.to_string().into());
        }
        if old.kind.is_custom() && new["spec"] != old.json["spec"] {
            next_generation(&mut new);
        }
        Ok(self.commit(old.kind, new, Fate::Stays))
    }

    fn delete(&mut self, old: &Version, now: Millis) -> Bytes {
        let mut new = old.json.clone();
        if finalizers(&new) == 0 {
            return self.commit(old.kind, new, Fate::Goes);
        }
        if !new["metadata"]["deletionTimestamp"].is_null() {
            return old.text.clone();
        }
        new["metadata"]["deletionTimestamp"] = stamp(now).into();
        next_generation(&mut new);
        self.commit(old.kind, new, Fate::Stays)
    }

    fn commit(&mut self, kind: Kind, mut json: Value, fate: Fate) -> Bytes {
        (self.revision, self.serial) = (self.revision + 1, self.serial + 1);
        json["metadata"]["resourceVersion"] = self.revision.to_string().into();
        let name = json["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let text = Bytes::from(serde_json::to_vec(&json).expect("JSON"));
        let (number, serial, is_gone) = (self.revision, self.serial, fate == Fate::Goes);
        let after = Rc::new(Version { kind, name, number, serial, json, text: text.clone(), is_gone });
        self.log.push(after.clone());
        let before = self.put(after.clone());
        self.changes.push(Change { before, after });
        text
    }

    fn put(&mut self, version: Rc<Version>) -> Option<Rc<Version>> {
        let objects = self.objects.entry(version.kind).or_default();
        if version.is_gone { objects.remove(&version.name) } else { objects.insert(version.name.clone(), version) }
    }
}

#[derive(PartialEq)]
enum Fate {
    Stays,
    Goes,
}

/// Gives `object` the field `key` as `old` has it, or lacks it.
fn keep(object: &mut Value, key: &str, old: &Value) {
    match (old.get(key), object.as_object_mut()) {
        (Some(value), Some(fields)) if fields.get(key) != Some(value) => drop(fields.insert(key.into(), value.clone())),
        (None, Some(fields)) => drop(fields.remove(key)),
        _ => {}
    }
}

fn finalizers(object: &Value) -> usize {
    object["metadata"]["finalizers"].as_array().map_or(0, Vec::len)
}

fn next_generation(object: &mut Value) {
    object["metadata"]["generation"] = (object["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
}
