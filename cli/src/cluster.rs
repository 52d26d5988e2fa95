//! Reading the Nodes and rules, once or live.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, anyhow, bail};
use readiness_common::{
    api::{Node, Rule, Selector},
    cache::{Cache, Object},
    client::{
        Client, Clock, Detail, Error, paths,
        watch::{Event, Watch},
    },
};

#[derive(clap::Args)]
pub struct Selection {
    /// Only nodes with these labels
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    pub selector: Selector,
}

impl Selection {
    pub fn path(&self) -> String {
        paths::with(paths::NODES, "labelSelector", &self.selector.to_string())
    }

    pub async fn nodes(&self, client: &Client) -> anyhow::Result<Vec<Node>> {
        client.list(&self.path()).await.context("cannot list the nodes")
    }
}

/// A name as kubectl prints it, such as `node/a`, without its kind.
pub fn bare_name(text: &str) -> Result<String, String> {
    let name = text.rsplit('/').next().unwrap_or(text);
    readiness_common::api::is_subdomain(name)
        .then(|| name.into())
        .ok_or_else(|| "a name has lower-case letters, digits, '-' and '.'".into())
}

pub async fn rules(client: &Client) -> anyhow::Result<Vec<Arc<Rule>>> {
    client.list(paths::RULES).await.map_err(|error| unread("nodereadinessrules", &error))
}

fn unread(resource: &str, error: &Error) -> anyhow::Error {
    if error.is_not_found() { anyhow!(error.about(resource)) } else { anyhow!("cannot read the {resource}: {error}") }
}

type Nodes = BTreeMap<String, Node>;

/// The Nodes and rules, kept current.
pub struct Live {
    node_watch: Watch<Node>,
    rule_watch: Watch<Arc<Rule>>,
    nodes: Cache<Node>,
    rules: Cache<Arc<Rule>>,
    clock: Clock,
}

impl Live {
    pub fn watch(client: &Client, nodes: String) -> Self {
        let (node_watch, rule_watch) =
            (Watch::start(client, nodes, Detail::Whole), Watch::start(client, paths::RULES, Detail::Whole));
        Self {
            node_watch,
            rule_watch,
            nodes: Cache::new("nodes"),
            rules: Cache::new("nodereadinessrules"),
            clock: client.clock().clone(),
        }
    }

    /// `None` until both have been read.
    pub fn current(&self) -> Option<(&Nodes, Vec<Arc<Rule>>)> {
        let rules = || self.rules.objects().values().cloned().collect();
        (self.nodes.has_listed() && self.rules.has_listed()).then(|| (self.nodes.objects(), rules()))
    }

    pub fn failure(&self) -> Option<&String> {
        self.nodes.health().failing().or(self.rules.health().failing()).map(|failure| &failure.message)
    }

    /// Fails only if the first read does. Later failures are retried. Cancel safe.
    pub async fn changed(&mut self) -> anyhow::Result<()> {
        tokio::select! {
            event = self.node_watch.next() => take(&mut self.nodes, event, &self.clock),
            event = self.rule_watch.next() => take(&mut self.rules, event, &self.clock),
        }
    }
}

fn take<T: Object>(cache: &mut Cache<T>, event: Event<T>, clock: &Clock) -> anyhow::Result<()> {
    if let (Event::Failed(error), false) = (&event, cache.has_listed()) {
        bail!(unread(cache.health().resource(), error));
    }
    cache.take(event, clock.now());
    Ok(())
}
