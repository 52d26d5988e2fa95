//! `cleanup`: takes all that we put on the cluster off it again. Completion markers stay, so a reinstall gates no running node.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use readiness_common::{
    api::{LEASE, Node, Rule, Selector, condition_removal},
    call::decode,
    client::{Backoff, Client, Error, Partial, Patch, optional, paths},
    lease,
    marks::{Annotation, ProbeRecord},
    plan::{Actor, Edit, plan},
    text,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::leader::finalizers::{self, FinalizerEdit};

/// Pods on a dead node never go. Nor do they write.
const WAIT_FOR_PODS: Duration = Duration::from_secs(40);
const ATTEMPTS: usize = 7;

pub async fn run(
    client: &Client,
    namespace: &str,
    coverage: &Selector,
    release: Option<&Selector>,
) -> anyhow::Result<()> {
    match release {
        Some(release) => retry(async || stop_release(client, namespace, release).await)
            .await
            .context("cannot stop the release's workloads")?,
        None => {
            if let Some(namespace) = lease::held_in(client, LEASE).await?.first() {
                bail!(
                    "a coordinator in namespace {namespace} is still running, and would undo the clean-up. Stop it and the agents first"
                );
            }
        }
    }
    let rules: Vec<Arc<Rule>> = retry(async || optional(client.list(paths::RULES).await)).await?.unwrap_or_default();
    let nodes = retry(async || client.list::<Node>(paths::NODES).await).await?;
    let total = nodes.len();
    let outcomes = futures::stream::iter(nodes).map(async |node| {
        let (path, mut known) = (paths::named(paths::NODES, node.name()), Some(node));
        let attempt = async || {
            let node = match known.take() {
                Some(node) => node,
                None => client.get(&path).await?,
            };
            clean_node(client, node, &rules, coverage, release).await
        };
        optional(retry(attempt).await).err().map(|error| format!("{path}: {error}"))
    });
    let failures: Vec<_> = outcomes.buffer_unordered(16).filter_map(std::future::ready).collect().await;
    ensure!(
        failures.is_empty(),
        "cannot clean {}: {}",
        text::count(failures.len(), "node"),
        text::some_of(&failures, 3)
    );

    for rule in &rules {
        optional(retry(async || drop_finalizer(client, rule.name()).await).await)
            .with_context(|| format!("cannot free rule {}", rule.name()))?;
    }
    for path in [paths::EVALUATIONS.into(), paths::named(&paths::within(paths::LEASES, namespace), LEASE)] {
        retry(async || client.delete(&path).await).await.with_context(|| format!("cannot delete {path}"))?;
    }
    tracing::info!(nodes = total, rules = rules.len(), "cleaned up");
    Ok(())
}

async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    let mut backoff = Backoff::starting_at(Duration::from_millis(200));
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if !matches!(error.code(), Some(403 | 404 | 422)) => sleep(backoff.after(&error)).await,
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Helm runs its hook while the release is still up, and that would put every hold back.
async fn stop_release(client: &Client, namespace: &str, release: &Selector) -> Result<(), Error> {
    let labelled = |collection: &str| paths::with(collection, "labelSelector", &release.to_string());
    let workloads = [paths::DAEMON_SETS, paths::DEPLOYMENTS].map(|collection| paths::within(collection, namespace));
    for collection in [paths::VALIDATING_WEBHOOKS, paths::MUTATING_WEBHOOKS].map(String::from).iter().chain(&workloads)
    {
        for meta in client.list_metadata(&labelled(collection)).await? {
            client.delete(&paths::named(collection, &meta.name)).await?;
        }
    }
    let deadline = Instant::now() + WAIT_FOR_PODS;
    loop {
        let pods = client.list_metadata(&labelled(&paths::within(paths::PODS, namespace))).await?;
        let left: Vec<_> = pods
            .iter()
            .filter(|pod| !pod.labels.contains_key("batch.kubernetes.io/job-name"))
            .map(|pod| &pod.name)
            .collect();
        if left.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            tracing::warn!(pods = text::some_of(left, 5), "going on although these pods have not stopped");
            return Ok(());
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// The edit that deleting every rule would make, but for the markers of rules that stay.
fn undo(node: &Node, rules: &[Arc<Rule>], coverage: &Selector, release: Option<&Selector>) -> Edit {
    // On a node that this install never covered, only what a record vouches for is ours.
    let covered = coverage.matches(&node.meta.labels);
    let deleted = rules.iter().filter(|_| covered).map(|rule| {
        let mut rule = Rule::clone(rule);
        rule.meta.deletion_timestamp.get_or_insert_default();
        Arc::new(rule)
    });
    let mut edit = plan(node, &deleted.collect::<Vec<_>>(), jiff::Timestamp::UNIX_EPOCH, Actor::OBSERVER).edit;
    let staying = rules
        .iter()
        .filter(|rule| !rule.is_deleted() && release.is_none_or(|release| !release.matches(&rule.meta.labels)));
    for owner in staying.flat_map(|rule| [rule.uid(), rule.name()]) {
        edit.annotations.remove(&Annotation::Completed.key(owner));
    }
    edit
}

async fn clean_node(
    client: &Client,
    mut node: Node,
    rules: &[Arc<Rule>],
    coverage: &Selector,
    release: Option<&Selector>,
) -> Result<(), Error> {
    let edit = undo(&node, rules, coverage, release);
    if !edit.is_empty() {
        node = decode(client.perform(&edit.request(&node)).await)?;
    }
    let records: serde_json::Map<_, _> =
        Annotation::Probe.all(&node).map(|(uid, _)| (Annotation::Probe.key(uid), Value::Null)).collect();
    if records.is_empty() {
        return Ok(());
    }
    let kinds = Annotation::Probe.read_all::<ProbeRecord>(&node).map(|(_, record)| record.condition_type);
    let kinds: BTreeSet<_> = kinds.collect();
    let conditions: Vec<_> = kinds.iter().filter_map(|kind| condition_removal(&node, kind)).collect();
    let patch = json!({
        "metadata": {"resourceVersion": node.meta.resource_version, "annotations": records},
        "status": {"conditions": conditions},
    });
    client.patch::<IgnoredAny>(&paths::status_of(paths::NODES, node.name()), Patch::Strategic, &patch).await.map(drop)
}

async fn drop_finalizer(client: &Client, name: &str) -> Result<(), Error> {
    let Partial { metadata } = client.get(&paths::named(paths::RULES, name)).await?;
    if finalizers::has_finalizer(&metadata) {
        client.perform(&finalizers::request(&metadata, FinalizerEdit::Remove)).await?;
    }
    Ok(())
}
