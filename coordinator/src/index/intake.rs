//! Which version of a Node to believe, of those that the watch, a list and our own patches bring.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use readiness_common::{api::Node, watch::Event};

use super::Index;

#[derive(PartialEq)]
pub enum Order {
    Forward,
    /// A list had an older version than the index. Either the store was restored from a backup, or our own patch
    /// overtook the list. Another list will tell.
    WentBack,
}

impl Index {
    pub fn take(&mut self, event: Event<Node>, now: Timestamp) -> Order {
        match event {
            Event::Listed(all) => return self.take_list(all, now),
            Event::Changed(node) if self.is_news(&node) => self.set_node(slim(node), now),
            Event::Deleted(node) => self.remove_node(node.name()),
            _ => {}
        }
        Order::Forward
    }

    /// Takes the answer to our own patch of `base`, unless the watch has overtaken it.
    pub fn take_written(&mut self, base: &Arc<Node>, written: Node, now: Timestamp) {
        if self.is_current(base) && self.is_news(&written) {
            self.set_node(slim(written), now);
        }
    }

    pub fn is_current(&self, node: &Arc<Node>) -> bool {
        self.nodes.get(node.name()).is_some_and(|known| Arc::ptr_eq(&known.node, node))
    }

    fn is_news(&self, node: &Node) -> bool {
        self.nodes
            .get(node.name())
            .map(|known| &known.node.meta)
            .is_none_or(|known| known.resource_version != node.meta.resource_version && !node.meta.is_older_than(known))
    }

    fn take_list(&mut self, all: Vec<Node>, now: Timestamp) -> Order {
        let listed: BTreeSet<_> = all.iter().map(Node::name).collect();
        let gone: Vec<_> = self.nodes.keys().filter(|name| !listed.contains(&***name)).cloned().collect();
        for name in gone {
            self.remove_node(&name);
        }
        let mut order = Order::Forward;
        for node in all.into_iter().map(slim) {
            if let Some(known) = self.nodes.get_mut(node.name()) {
                if known.node == node {
                    continue;
                }
                if node.meta.is_older_than(&known.node.meta) {
                    order = Order::WentBack;
                }
                // In the versions between, it may have passed or failed.
                known.background.insight.memory.break_off();
            }
            self.set_node(node, now);
        }
        order
    }
}

fn slim(mut node: Node) -> Arc<Node> {
    for condition in &mut node.conditions {
        condition.message = String::new();
    }
    Arc::new(node)
}
