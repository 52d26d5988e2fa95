//! Judges every write of ours, every process's sight, and the end of the run.
//!
//! It reads plain JSON by what the docs say, and shares no code with `plan`. A writer may act on rules that are as old as
//! its watch has left them, so a write is right if the rules bore it out at any moment from then until it landed.

mod cap;
mod counts;
mod end;
mod finalizer;
mod foreign;
mod hold;
mod node;
mod probes;
mod release;
mod rule;
mod sight;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

pub use counts::Counts;

use self::{
    cap::Places,
    end::End,
    node::{HELD, Node},
    probes::{is_heartbeat, probed_since},
    rule::Rule,
    write::{Past, Write},
};
use crate::{
    cast::{CALM, Host},
    clock::{Millis, SECOND},
    process::{Grounds, Outage, Process, Program},
    store::{Change, Kind, Version},
    world::World,
};

/// A watch that died silently, the wait for a heartbeat after an outage, a delay, and the backstop.
const CONVERGES_WITHIN: Millis = 600 * SECOND;
const SILENCE: Millis = 45 * SECOND;
#[derive(Debug)]
pub struct Violation {
    pub what: String,
    pub node: Option<String>,
}

impl Violation {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), node: None }
    }

    fn on(node: &str, what: impl fmt::Display) -> Self {
        Self { what: format!("on {node}, {what}"), node: Some(node.into()) }
    }
}

/// Which of our processes wrote something.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub slot: usize,
    pub grounds: &'a Grounds,
}

pub struct Converged;

#[derive(Default)]
pub struct Judge {
    pub counts: Counts,
    /// Each state that the rules have had, and the store's `serial` from which on.
    rules: Vec<(u64, Vec<Rule>)>,
    ever: BTreeMap<String, Rule>,
    /// By name, the versions of each Node since it was created or restored.
    histories: BTreeMap<String, Vec<Past>>,
    places: Places,
    unadopted: BTreeSet<(String, String)>,
    last_write: Millis,
    restored: Option<Millis>,
}

impl Judge {
    pub fn new() -> Self {
        Self { rules: vec![(0, Vec::new())], ..Self::default() }
    }

    pub fn last_write(&self) -> Millis {
        self.last_write
    }

    /// One of ours sent a write that changed nothing.
    pub fn note_idle_write(&mut self, now: Millis) {
        self.last_write = now;
    }

    pub fn note_restore(&mut self, world: &World) {
        self.rules.push((world.store.serial(), world.store.all(Kind::Rule).cloned().map(Rule).collect()));
        (self.places, self.restored) = (Places::default(), Some(world.now));
        self.histories.clear();
        for version in world.store.all(Kind::Node) {
            let past = Past { version: version.clone(), decided: world.now, stored: world.now, leaders_rules: None };
            self.histories.insert(version.name.clone(), vec![past]);
            self.follow_adoption(None, Node(&version.json));
        }
    }

    pub fn take(&mut self, change: &Change, author: Option<Author<'_>>, scene: Scene<'_>) -> Result<(), Violation> {
        let (after, now) = (&change.after, scene.world.now);
        if author.is_some() && after.kind != Kind::Lease && !is_heartbeat(change) && !previews_a_max_age(after) {
            self.last_write = now;
        }
        match after.kind {
            Kind::Rule => {
                // A restore brings notes back that the leader has seen go.
                if let Some(author) = author.filter(|_| after.is_gone && self.restored.is_none()) {
                    finalizer::judge(&Rule(after.clone()), author.grounds, &self.histories)?;
                }
                self.take_rule(change);
            }
            Kind::Node if after.is_gone => {
                self.histories.remove(&after.name);
                self.places.forget(&after.name);
            }
            Kind::Node => {
                let before = change.before.as_ref().map(|before| Node(&before.json));
                match before.zip(author) {
                    Some((before, author)) => self
                        .judge_write(before, Node(&after.json), author, scene)
                        .map_err(|what| Violation::on(&after.name, what))?,
                    None => self.follow_adoption(before, Node(&after.json)),
                }
                self.places.follow(Node(&after.json), &self.ever);
                let changes_taints = before.is_some_and(|before| !before.taints().eq(Node(&after.json).taints()));
                let leader = author.filter(|author| changes_taints && author.slot >= scene.hosts.len());
                let past = Past {
                    version: after.clone(),
                    decided: author.map_or(now, |author| author.grounds.decided),
                    stored: now,
                    leaders_rules: leader.map(|leader| leader.grounds.rules_serial),
                };
                self.histories.entry(after.name.clone()).or_default().push(past);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn inspect(
        &self,
        processes: &mut [Process],
        hosts: &[Host],
        world: &World,
    ) -> Result<Option<Converged>, Violation> {
        for process in processes.iter_mut() {
            if let Some(Err(why)) = process.running.as_mut().map(|running| sight::judge(running, world)) {
                return Err(Violation {
                    what: format!("{} {why}", process.title()),
                    node: process.node().map(Into::into),
                });
            }
        }
        self.judge_leadership(processes, world.now)?;
        let is_silent = world.now >= self.last_write.max(CALM) + SILENCE;
        let is_overdue = world.now >= CALM + CONVERGES_WITHIN + SILENCE;
        if !is_silent && !is_overdue {
            return Ok(None);
        }
        match (End { world, hosts, processes, unadopted: &self.unadopted }).judge() {
            Ok(()) if is_silent => Ok(Some(Converged)),
            Ok(()) => Err(Violation::new("the writes never cease")),
            Err(violation) if is_overdue => Err(violation),
            Err(_) => Ok(None),
        }
    }

    /// A restore takes the Lease back in time, whoever holds it.
    fn judge_leadership(&self, processes: &[Process], now: Millis) -> Result<(), Violation> {
        let running = processes.iter().filter_map(|process| process.running.as_ref());
        let awake = running.filter(|running| !running.is_paused() && running.connection.witness.resumed < now);
        let leaders =
            awake.filter(|running| matches!(&running.program, Program::Coordinator(it) if it.machine.is_leading()));
        if leaders.count() > 1 && self.restored.is_none_or(|restored| restored + 10 * SECOND < now) {
            return Err(Violation::new("two coordinators lead"));
        }
        Ok(())
    }

    fn take_rule(&mut self, Change { before, after }: &Change) {
        let decisive = |json: &serde_json::Value| {
            (json["metadata"]["generation"].clone(), json["metadata"]["annotations"].clone())
        };
        if !after.is_gone && before.as_ref().is_some_and(|before| decisive(&before.json) == decisive(&after.json)) {
            return;
        }
        let rule = Rule(after.clone());
        let mut rules = self.rules.last().map(|(_, rules)| rules.clone()).unwrap_or_default();
        rules.retain(|other| other.name() != rule.name());
        rules.extend((!after.is_gone).then(|| rule.clone()));
        self.rules.push((after.serial, rules));
        self.ever.insert(rule.uid().into(), rule);
    }

    fn judge_write(
        &mut self,
        before: Node<'_>,
        after: Node<'_>,
        author: Author<'_>,
        scene: Scene<'_>,
    ) -> Result<(), String> {
        let Scene { processes, hosts, world } = scene;
        foreign::judge(before, after)?;
        let slot = hosts.iter().position(|host| host.name == after.name()).expect("a node's host");
        let probed_since = probed_since(&processes[slot], &processes[author.slot], world);
        let nodes: Vec<_> = world.store.all(Kind::Node).map(|node| Node(&node.json)).collect();
        let history = &self.histories[after.name()];
        let known = oldest_excusable_rules(author.grounds, history);
        let first = self.rules.partition_point(|(serial, _)| *serial <= known) - 1;
        let is_decided_in = |outage: &Outage| (outage.began..outage.ended).contains(&author.grounds.decided);
        let writes = self.rules[first..].iter().map(|(_, rules)| Write {
            before,
            after,
            grounds: author.grounds,
            is_by_agent: author.slot == slot,
            outage: world.last_outage.filter(is_decided_in).or(author.grounds.outage),
            history,
            host: &hosts[slot],
            fleet: hosts.len(),
            rules,
            ever: &self.ever,
            probed_since: &probed_since,
        });
        let verdict = |write: &Write<'_>| {
            release::judge(write)?;
            hold::judge(write)?;
            self.places.judge(write, &nodes)
        };
        let Some(write) = writes.clone().find(|write| verdict(write).is_ok()) else {
            return writes.take(1).try_for_each(|write| verdict(&write));
        };
        self.counts += Counts {
            writes: 1,
            holds: after.taints().filter(|taint| !before.has_taint(taint)).count() as u64,
            releases: before.taints().filter(|taint| !after.has_taint(taint)).count() as u64,
            by_leader: (!write.is_by_agent).into(),
            under_cap: self.places.note_write(&write).into(),
        };
        self.unadopted
            .retain(|(name, taint)| name != after.name() || after.has_taint(taint) && !is_recorded(after, taint));
        Ok(())
    }

    /// Notes the taints that someone else has put on the node.
    fn follow_adoption(&mut self, before: Option<Node<'_>>, after: Node<'_>) {
        let added = after.taints().filter(|taint| !before.is_some_and(|before| before.has_taint(taint)));
        self.unadopted
            .extend(added.filter(|taint| !is_recorded(after, taint)).map(|taint| (after.name().into(), taint.into())));
    }
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub processes: &'a [Process],
    pub hosts: &'a [Host],
    pub world: &'a World,
}

/// The store's `serial` as of which the writer must have known the rules. An agent that overrules the leader on sight
/// must know all that the leader did.
fn oldest_excusable_rules(grounds: &Grounds, history: &[Past]) -> u64 {
    let overruled = history.last().filter(|past| grounds.decided < past.stored + SECOND / 5);
    overruled.and_then(|past| past.leaders_rules).unwrap_or(0).max(grounds.rules_serial)
}

/// No heartbeat is hastened for a dry run, so its figures may rightly come and go for ever.
fn previews_a_max_age(object: &Version) -> bool {
    object.json["spec"]["dryRun"] == true && object.json["spec"]["maxAge"].is_string()
}

fn is_recorded(node: Node<'_>, taint: &str) -> bool {
    node.notes(HELD).any(|(_, record)| record["taint"]["key"] == taint)
}
