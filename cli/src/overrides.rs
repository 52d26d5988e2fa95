//! `release`, `suspend` and `resume`. Each only sets an annotation, so each works with the coordinator down.

use anyhow::{Context, ensure};
use readiness_common::{
    api::{Span, Time},
    client::{Client, Partial, Patch, paths},
    marks,
};
use serde_json::{Value, json};

use crate::{
    Answer,
    cluster::{Selection, bare_name},
    output::Output,
};

#[derive(clap::Args)]
pub struct Release {
    #[arg(value_name = "NODE", value_parser = bare_name, required_unless_present = "selector", conflicts_with = "selector")]
    nodes: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// For how long, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "cancel", conflicts_with = "cancel")]
    span: Option<Span>,
    /// End an earlier release now
    #[arg(long)]
    cancel: bool,
}

#[derive(clap::Args)]
pub struct Rules {
    #[arg(value_name = "RULE", value_parser = bare_name, required = true)]
    names: Vec<String>,
}

pub async fn release(client: &Client, arguments: &Release, output: Output) -> anyhow::Result<Answer> {
    let mut names = arguments.nodes.clone();
    if names.is_empty() {
        ensure!(!arguments.selection.selector.is_empty(), "an empty selector would release every node");
        names.extend(client.list_metadata(&arguments.selection.path()).await?.into_iter().map(|meta| meta.name));
        ensure!(!names.is_empty(), "no node matches {}", arguments.selection.selector);
    }
    // This also finds a misspelt name before anything is changed, and sets the clock by the API server's.
    check(client, paths::NODES, &arguments.nodes).await?;
    let until = arguments.span.map(|span| Time::from(client.clock().now() + span.get()));
    let said = until.map_or("is subject to the rules again".into(), |until| {
        format!("is released from every rule until {}", until.0)
    });
    annotate(client, paths::NODES, &names, marks::RELEASE_UNTIL, json!(until)).await?;
    output.print(&json!({"nodes": names, "until": until}), || {
        names.iter().map(|name| format!("node/{name} {said}\n")).collect()
    })?;
    Ok(Answer::Good)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    Suspend,
    Resume,
}

pub async fn switch(
    client: &Client,
    Rules { names }: &Rules,
    switch: Switch,
    output: Output,
) -> anyhow::Result<Answer> {
    let suspended = switch == Switch::Suspend;
    check(client, paths::RULES, names).await?;
    annotate(client, paths::RULES, names, marks::SUSPEND, json!(suspended.then_some("true"))).await?;
    let line = |name: &String| match suspended {
        true => format!("rule/{name} is suspended, and holds no node until: kubectl readiness resume {name}\n"),
        false => format!("rule/{name} is resumed, and holds failing nodes again\n"),
    };
    output.print(&json!({"rules": names, "suspended": suspended}), || names.iter().map(line).collect())?;
    Ok(Answer::Good)
}

async fn check(client: &Client, collection: &str, names: &[String]) -> anyhow::Result<()> {
    for name in names {
        client.get::<Partial>(&paths::named(collection, name)).await.with_context(|| format!("cannot find {name}"))?;
    }
    Ok(())
}

async fn annotate(client: &Client, collection: &str, names: &[String], key: &str, value: Value) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    for (done, name) in names.iter().enumerate() {
        let patched = client.patch::<Partial>(&paths::named(collection, name), Patch::Merge, &patch).await;
        patched.with_context(|| format!("cannot annotate {name} ({done} of {} were done before it)", names.len()))?;
    }
    Ok(())
}
