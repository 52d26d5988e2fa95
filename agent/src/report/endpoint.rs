//! The agent's read-only HTTP routes.

use std::{collections::BTreeMap, path::PathBuf};

use http::StatusCode;
use jiff::Timestamp;
use procfs::{FromRead, Uptime};
use readiness_common::{
    VERSION,
    api::Time,
    client::Clock,
    daemon::Shared,
    explain::{Explanation, Paint, explain_with},
    health::WatchHealth,
    plan::Actor,
    serve::{self, Response},
    text,
};
use serde::Serialize;

use super::{
    history::{History, Note},
    metrics,
};
use crate::{action::Feed, agent::Agent, probes::ProbeResult};

/// What the routes read. They change none of it.
#[derive(Clone)]
pub struct Reporter {
    pub agent: Shared<Agent>,
    pub history: Shared<History>,
    pub clock: Clock,
    pub proc_root: PathBuf,
}

#[derive(Serialize)]
struct Report {
    /// Absent until the Node and the rules have been read.
    #[serde(flatten)]
    explanation: Option<Explanation>,
    probes: Vec<ProbeResult>,
    agent: Health,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Health {
    version: &'static str,
    ready: bool,
    blockers: Vec<String>,
    api_reachable: bool,
    host_uptime_seconds: Option<i64>,
    caches: BTreeMap<Feed, FeedHealth>,
    last_error: Option<Note>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FeedHealth {
    last_heard: Option<Time>,
    /// Set while the watch is failing.
    error: Option<String>,
}

impl From<&WatchHealth> for FeedHealth {
    fn from(health: &WatchHealth) -> Self {
        let error = health.failing().map(|failure| failure.message.clone());
        Self { last_heard: health.last_heard().map(Into::into), error }
    }
}

pub fn route(reporter: &Reporter, path: &str) -> Option<Response> {
    let (agent, history, now) = (&*reporter.agent.lock(), &*reporter.history.lock(), reporter.clock.now());
    let report = || {
        let uptime = Uptime::from_file(reporter.proc_root.join("uptime")).ok();
        report(agent, history, uptime.map(|uptime| uptime.uptime as i64), now)
    };
    Some(match path {
        "/" => serve::text(StatusCode::OK, render(agent.node_name(), &report(), now)),
        "/status" => serve::json(&report()),
        "/history" => serve::json(&history.decisions),
        "/healthz" => serve::text(StatusCode::OK, "ok\n"),
        "/readyz" => serve::readiness(&blockers(agent, history)),
        "/metrics" => serve::metrics(&metrics::registry(agent, &history.calls, explanation(agent, now).as_ref())),
        _ => return None,
    })
}

fn explanation(agent: &Agent, now: Timestamp) -> Option<Explanation> {
    let (node, rules, probes) = (agent.node()?, agent.rules()?, agent.probes());
    let mut explanation = explain_with(node, rules, probes, now, Actor::Agent, agent.insight());
    for probe in probes.iter().filter(|probe| probe.is_too_new_on(node)) {
        let fields = text::clean(&text::some_of(&probe.unknown_fields, 3), 200);
        explanation
            .warnings
            .push(format!("This agent is too old for {fields}, so it does not run probe '{}'", probe.name()));
    }
    Some(explanation)
}

/// What keeps the agent from being ready.
fn blockers(agent: &Agent, history: &History) -> Vec<String> {
    let mut blockers = Vec::new();
    if agent.is_ready() {
        return blockers;
    }
    let failure = |feed| agent.health(feed).failing().map(|failure| failure.message.clone());
    if agent.node().is_none() {
        blockers.push(failure(Feed::Node).unwrap_or(format!("waiting for Node {} to exist", agent.node_name())));
    }
    if agent.rules().is_none() {
        blockers.push(failure(Feed::Rules).unwrap_or("waiting for the rules".into()));
    }
    if blockers.is_empty() {
        let why = history.last_error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
        blockers.push(format!("it has yet to show that it may patch its Node{why}"));
    }
    blockers
}

fn report(agent: &Agent, history: &History, host_uptime_seconds: Option<i64>, now: Timestamp) -> Report {
    let health = Health {
        version: VERSION,
        ready: agent.is_ready(),
        blockers: blockers(agent, history),
        api_reachable: agent.reaches_the_api(),
        host_uptime_seconds,
        caches: Feed::ALL.map(|feed| (feed, agent.health(feed).into())).into(),
        last_error: history.last_error.clone(),
    };
    Report { explanation: explanation(agent, now), probes: agent.probe_results().cloned().collect(), agent: health }
}

fn render(node_name: &str, Report { explanation, probes, agent }: &Report, now: Timestamp) -> String {
    let ago = |time: Time| format!("{} ago", text::between(time.0, now));
    let mut out = String::new();
    if !agent.api_reachable {
        out += "The API server is unreachable. This is what the agent last saw; it cannot change the node.\n\n";
    } else if let Some(error) = agent.caches.values().find_map(|health| health.error.as_ref()) {
        out += &format!("This may be out of date: {error}\n\n");
    }
    out += &explanation
        .as_ref()
        .map_or_else(|| format!("Nothing is known of Node {node_name} yet.\n"), |known| known.render(Paint::Plain));
    if !probes.is_empty() {
        let row = |probe: &ProbeResult| {
            vec![
                probe.name.clone(),
                probe.condition_type.clone(),
                probe.status.to_string(),
                ago(probe.checked_at),
                probe.message.clone(),
            ]
        };
        out += &format!(
            "\nProbes, at their last run:\n{}",
            text::columns("  ", &probes.iter().map(row).collect::<Vec<_>>())
        );
    }
    let mut rows: Vec<_> = agent.blockers.iter().map(|why| vec!["not ready".into(), why.clone()]).collect();
    rows.push(vec![
        "host uptime".into(),
        agent.host_uptime_seconds.map_or("unknown: no procfs".into(), text::duration),
    ]);
    for (feed, health) in &agent.caches {
        let heard = health.last_heard.map_or("never read".into(), |time| format!("confirmed {}", ago(time)));
        let failing = health.error.as_ref().map(|error| format!("; {error}")).unwrap_or_default();
        rows.push(vec![format!("{feed:?} cache").to_lowercase(), heard + &failing]);
    }
    let last_error =
        agent.last_error.as_ref().map_or("none".into(), |error| format!("{}: {}", ago(error.time), error.message));
    rows.push(vec!["last error".into(), last_error]);
    out + &format!("\nAgent {}:\n{}", agent.version, text::columns("  ", &rows))
}
