//! The four watches that every replica keeps, and how their events reach the index.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use readiness_common::{
    api::{Check, DaemonSet, Node, ProbeSpec, ProbeStatus, RuleSpec, RuleStatus, Selector},
    client::{
        Client, Clock, Detail, paths,
        watch::{Event, Watch},
    },
};

use crate::{
    index::World,
    state::State,
    store::{Object, Store},
};

pub type RuleObject = Object<RuleSpec, RuleStatus>;
pub type ProbeObject = Object<ProbeSpec, ProbeStatus>;

pub const NODES: &str = "nodes";
pub const RULES: &str = "nodereadinessrules";
pub const PROBES: &str = "nodereadinessprobes";
pub const DAEMON_SETS: &str = "daemonsets";

pub enum Heard {
    Node(Event<Node>),
    Rule(Event<RuleObject>),
    Probe(Event<ProbeObject>),
    DaemonSet(Event<Arc<DaemonSet>>),
}

pub struct Caches {
    pub rules: Store<RuleSpec, RuleStatus>,
    pub probes: Store<ProbeSpec, ProbeStatus>,
    /// Names of rules and probes whose stored status may have changed.
    pub touched: BTreeSet<String>,
    daemon_sets: BTreeMap<String, Arc<DaemonSet>>,
    coverage: Selector,
    clock: Clock,
    node_watch: Watch<Node>,
    rule_watch: Watch<RuleObject>,
    probe_watch: Watch<ProbeObject>,
    daemon_set_watch: Watch<Arc<DaemonSet>>,
    /// Resources whose list is outstanding.
    awaited: BTreeSet<&'static str>,
    world_changed: bool,
    /// We have patched a Node since the Nodes were last listed on demand.
    has_written: bool,
}

impl Caches {
    pub fn watch(client: &Client, coverage: Selector) -> Self {
        Self {
            rules: Store::default(),
            probes: Store::default(),
            touched: BTreeSet::new(),
            daemon_sets: BTreeMap::new(),
            coverage,
            clock: client.clock().clone(),
            node_watch: Watch::start(client, paths::NODES, Detail::Whole),
            rule_watch: Watch::start(client, paths::RULES, Detail::Whole),
            probe_watch: Watch::start(client, paths::PROBES, Detail::Whole),
            daemon_set_watch: Watch::start(client, paths::DAEMON_SETS, Detail::Whole),
            awaited: [NODES, RULES].into(),
            world_changed: true,
            has_written: false,
        }
    }

    /// Whether the nodes and rules may be acted on.
    pub fn are_synced(&self, state: &State) -> bool {
        self.awaited.is_empty() && state.health.blind_since().is_none() && !state.health.contact.is_lost()
    }

    pub fn reread_nodes(&mut self) {
        if self.awaited.insert(NODES) {
            self.has_written = false;
            self.node_watch.relist();
        }
    }

    pub fn reread_rules(&mut self) {
        if self.awaited.insert(RULES) {
            self.rule_watch.relist();
        }
    }

    pub fn reread_probes(&mut self) {
        self.probe_watch.relist();
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Heard {
        tokio::select! {
            biased;
            event = self.rule_watch.next() => Heard::Rule(event),
            event = self.probe_watch.next() => Heard::Probe(event),
            event = self.daemon_set_watch.next() => Heard::DaemonSet(event),
            event = self.node_watch.next() => Heard::Node(event),
        }
    }

    pub fn take(&mut self, heard: Heard, state: &mut State) {
        match heard {
            Heard::Node(event) => {
                self.note(NODES, &event, state);
                self.settle(state);
                self.take_node(event, state);
            }
            Heard::Rule(event) => {
                self.note(RULES, &event, state);
                if let Event::Changed(object) = &event {
                    self.touched.insert(object.stored.name().into());
                }
                self.world_changed |= self.rules.take(event);
            }
            Heard::Probe(event) => {
                self.note(PROBES, &event, state);
                if let Event::Changed(object) = &event {
                    self.touched.insert(object.stored.name().into());
                }
                self.world_changed |= self.probes.take(event);
            }
            Heard::DaemonSet(event) => {
                self.note(DAEMON_SETS, &event, state);
                self.take_daemon_set(event, state);
            }
        }
    }

    /// Brings the index up to the latest rules and to the time.
    pub fn settle(&mut self, state: &mut State) {
        let now = self.clock.now();
        let outage_ended = state.health.contact.outage_ended();
        if std::mem::take(&mut self.world_changed) || outage_ended != state.index.world().outage_ended {
            let (rules, mut new_rules) = (self.rules.all(), state.index.world().new_rules.clone());
            if !state.health.is_blocked_by(RULES) {
                new_rules.notice(&rules, now);
            }
            let (probes, daemon_sets, coverage) = (self.probes.all(), state.daemon_sets.clone(), self.coverage.clone());
            state.index.set_world(World { rules, probes, daemon_sets, coverage, new_rules, outage_ended }, now);
            state.activity.keep_only(&state.index.world().rules);
        }
        while let Some(node) = state.index.overdue(now) {
            self.set_node(node, state);
        }
    }

    /// Takes the answer to our own patch, unless the watch has overtaken it.
    pub fn written(&mut self, node: Node, state: &mut State) {
        self.has_written = true;
        if state.index.nodes().get(node.name()).is_some_and(|known| known.node.meta.is_older_than(&node.meta)) {
            self.set_node(slim(node), state);
        }
    }

    fn take_node(&mut self, event: Event<Node>, state: &mut State) {
        match event {
            Event::Listed(all) => self.take_list(all, state),
            Event::Changed(node) => {
                let known = state.index.nodes().get(node.name()).map(|entry| &entry.node.meta);
                if known.is_none_or(|known| {
                    known.resource_version != node.meta.resource_version && !node.meta.is_older_than(known)
                }) {
                    self.set_node(slim(node), state);
                }
            }
            Event::Deleted(node) => state.index.remove_node(node.name()),
            Event::Alive | Event::Failed(_) => {}
        }
    }

    fn take_list(&mut self, all: Vec<Node>, state: &mut State) {
        let listed: BTreeSet<_> = all.iter().map(Node::name).collect();
        let gone: Vec<_> = state.index.nodes().keys().filter(|name| !listed.contains(&***name)).cloned().collect();
        gone.iter().for_each(|name| state.index.remove_node(name));
        let mut went_back = false;
        for node in all {
            let known = state.index.nodes().get(node.name()).map(|entry| &entry.node.meta);
            if known.is_none_or(|known| known.resource_version != node.meta.resource_version) {
                went_back |= known.is_some_and(|known| node.meta.is_older_than(known));
                state.index.break_off(node.name());
                self.set_node(slim(node), state);
            }
        }
        // Either the store was restored from a backup, or our own patch overtook the list. The next list will tell.
        if went_back && self.has_written {
            self.reread_nodes();
        }
    }

    fn set_node(&self, node: Arc<Node>, state: &mut State) {
        let (started, now) = (Instant::now(), self.clock.now());
        let before = state.index.set_node(node.clone(), now);
        if let Some(after) = state.index.nodes().get(node.name()).filter(|_| state.leading) {
            state.activity.observe(&state.index.world().rules, before.as_ref(), after, now, started.elapsed());
        }
    }

    fn take_daemon_set(&mut self, event: Event<Arc<DaemonSet>>, state: &mut State) {
        let keyed = |set: Arc<DaemonSet>| (set.id(), set);
        match event {
            Event::Listed(all) => self.daemon_sets = all.into_iter().map(keyed).collect(),
            Event::Changed(set) => {
                let spec_of = |set: &DaemonSet| (set.meta.uid.clone(), set.meta.generation);
                if self.daemon_sets.get(&set.id()).is_some_and(|known| spec_of(known) == spec_of(&set)) {
                    return;
                }
                self.daemon_sets.extend([keyed(set)]);
            }
            Event::Deleted(set) => drop(self.daemon_sets.remove(&set.id())),
            Event::Alive | Event::Failed(_) => return,
        }
        state.daemon_sets = self.daemon_sets.values().cloned().collect();
        let mut specs = self.probes.objects.values().filter_map(|probe| probe.stored.spec.as_ref().ok());
        self.world_changed |= specs.any(|spec| matches!(spec.check, Check::DaemonSet(_)));
    }

    fn note<T>(&mut self, resource: &'static str, event: &Event<T>, state: &mut State) {
        if matches!(event, Event::Listed(_)) {
            self.awaited.remove(resource);
        }
        state.health.heard(resource, event, self.clock.now());
    }
}

fn slim(mut node: Node) -> Arc<Node> {
    node.conditions.iter_mut().for_each(|condition| condition.message = String::new());
    Arc::new(node)
}
