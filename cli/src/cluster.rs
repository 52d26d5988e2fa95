//! Reading the Nodes and rules, once or live.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, anyhow, bail};
use readiness_common::{
    api::{Node, Rule, Selector},
    client::{
        Client, Detail, Error, paths,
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
    nodes: Option<Nodes>,
    rules: Option<BTreeMap<String, Arc<Rule>>>,
    /// Why the nodes' watch and the rules' are failing, if they are.
    failures: [Option<String>; 2],
}

impl Live {
    pub fn watch(client: &Client, nodes: String) -> Self {
        let (node_watch, rule_watch) =
            (Watch::start(client, nodes, Detail::Whole), Watch::start(client, paths::RULES, Detail::Whole));
        Self { node_watch, rule_watch, nodes: None, rules: None, failures: [None, None] }
    }

    /// `None` until both have been read.
    pub fn current(&self) -> Option<(&Nodes, Vec<Arc<Rule>>)> {
        Some((self.nodes.as_ref()?, self.rules.as_ref()?.values().cloned().collect()))
    }

    pub fn failure(&self) -> Option<&String> {
        self.failures.iter().flatten().next()
    }

    /// Fails only if the first read does. Later failures are retried. Cancel safe.
    pub async fn changed(&mut self) -> anyhow::Result<()> {
        tokio::select! {
            event = self.node_watch.next() => self.failures[0] = take(&mut self.nodes, "nodes", event, |node| node.name().into())?,
            event = self.rule_watch.next() => self.failures[1] = take(&mut self.rules, "nodereadinessrules", event, |rule| rule.name().into())?,
        }
        Ok(())
    }
}

fn take<T>(
    cache: &mut Option<BTreeMap<String, T>>,
    resource: &str,
    event: Event<T>,
    name: fn(&T) -> String,
) -> anyhow::Result<Option<String>> {
    match (event, cache) {
        (Event::Listed(all), cache) => *cache = Some(all.into_iter().map(|object| (name(&object), object)).collect()),
        (Event::Changed(object), Some(cache)) => drop(cache.insert(name(&object), object)),
        (Event::Deleted(object), Some(cache)) => drop(cache.remove(&name(&object))),
        (Event::Failed(error), None) => bail!(unread(resource, &error)),
        (Event::Failed(error), Some(_)) => return Ok(Some(error.about(resource))),
        _ => {}
    }
    Ok(None)
}
