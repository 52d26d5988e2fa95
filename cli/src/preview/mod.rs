//! `preview`: what the rules in some files would do, before anything is applied.

mod files;
mod lint;
mod report;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use readiness_common::{
    api::{Effect, Meta, Node, Probe, Rule},
    client::{optional, paths},
};
use serde::Deserialize;
use serde_json::json;

use self::{lint::Object, report::Scene};
use crate::{Answer, cluster::Selection, connect::Connection, output::Output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with rules, a folder of them, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Also read the folders within a folder
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Work offline, on the output of `kubectl get nodes -o json` or `-o yaml`
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(connection: &Connection, arguments: &Arguments, output: Output) -> anyhow::Result<Answer> {
    let (mut rules, probes) = read_objects(arguments)?;
    let mut scene = Scene { probes, ..Scene::default() };
    let now = if let Some(path) = &arguments.nodes {
        scene.nodes = read_nodes(path)?;
        scene.nodes.retain(|node| arguments.selection.selector.matches(&node.meta.labels));
        Timestamp::now()
    } else {
        let client = connection.open().await?;
        scene.nodes = arguments.selection.nodes(&client).await?;
        scene.rules = optional(client.list(paths::RULES).await).context("cannot list the rules")?.unwrap_or_default();
        let evicts = rules.iter().flat_map(|rule| &rule.spec).any(|spec| spec.taint.effect == Effect::NoExecute);
        let pods = if evicts { client.list(paths::PODS).await.context("cannot list the pods")? } else { Vec::new() };
        scene.workloads = Some((client.list(paths::DAEMON_SETS).await.context("cannot list the DaemonSets")?, pods));
        client.clock().now()
    };

    let (stored, others): (Vec<_>, _) =
        scene.rules.into_iter().partition(|stored| rules.iter().any(|rule| rule.name() == stored.name()));
    let stored_as = |rule: &Rule| stored.iter().find(|stored| stored.name() == rule.name() && !stored.is_deleted());
    for rule in &mut rules {
        // An edit keeps the UID, and with it the markers.
        let new = Meta { uid: format!("new-{}", rule.name()), ..rule.meta.clone() };
        rule.meta = stored_as(rule).map_or(new, |stored| stored.meta.clone());
    }
    scene.rules = others;
    scene.rules.extend(rules.iter().cloned().map(Arc::new));
    let previews = rules.iter().filter_map(|rule| {
        let before = stored_as(rule).and_then(|stored| stored.spec.as_ref().ok());
        Some(report::preview(rule, rule.spec.as_ref().ok()?, before, &scene, now))
    });
    let previews: Vec<_> = previews.collect();
    output.print(&json!({"rules": previews}), || {
        previews.iter().map(|preview| preview.render(output)).collect::<Vec<_>>().join("\n")
    })?;
    Ok(if previews.iter().all(|preview| preview.can_be_applied) { Answer::Good } else { Answer::Bad })
}

fn read_objects(arguments: &Arguments) -> anyhow::Result<(Vec<Rule>, Vec<Probe>)> {
    let (mut rules, mut probes, mut faults) = (Vec::<Rule>::new(), Vec::new(), Vec::new());
    for path in &arguments.files {
        for files::Document { file, object } in files::read(path, arguments.recursive)? {
            match lint::check(&object) {
                // As with kubectl, the last of two with one name is what ends up applied.
                Ok(Object::Rule(rule)) => {
                    rules.retain(|earlier| earlier.name() != rule.name());
                    rules.push(*rule);
                }
                Ok(Object::Probe(probe)) => probes.push(*probe),
                Ok(Object::Other) => {}
                Err(found) => {
                    let name = object["metadata"]["name"].as_str().unwrap_or("(no name)");
                    faults.extend(found.iter().map(|fault| format!("{file}: {name}: {fault}").replace('\n', " ")));
                }
            }
        }
    }
    ensure!(faults.is_empty(), faults.join("\n"));
    let given: Vec<_> = arguments.files.iter().map(|path| path.display().to_string()).collect();
    ensure!(!rules.is_empty(), "there is no NodeReadinessRule in {}", given.join(", "));
    Ok((rules, probes))
}

fn read_nodes(path: &std::path::Path) -> anyhow::Result<Vec<Node>> {
    let documents = files::read(path, false)?;
    let nodes = documents.iter().map(|document| {
        let (file, kind) = (&document.file, &document.object["kind"]);
        // Skipping it would make the figures look whole when they are not.
        ensure!(kind == "Node", "{file}: {} is of kind {kind}, not Node", document.object["metadata"]["name"]);
        Node::deserialize(&document.object)
            .with_context(|| format!("{}: Node {} is malformed", document.file, document.object["metadata"]["name"]))
    });
    let nodes = nodes.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!nodes.is_empty(), "--nodes {} holds no Node; make it with `kubectl get nodes -o json`", path.display());
    Ok(nodes)
}
