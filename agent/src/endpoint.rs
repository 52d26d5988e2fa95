//! The agent's read-only HTTP routes.

use std::collections::BTreeMap;

use http::StatusCode;
use procfs::{FromRead, Uptime};
use readiness_common::{
    VERSION,
    api::Time,
    explain::{Explanation, Paint, explain_with},
    plan::Actor,
    serve::{self, Response},
    text,
};
use serde::Serialize;

use crate::{
    metrics,
    view::{Feed, FeedHealth, Note, ProbeResult, View},
};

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

pub fn route(view: &View, path: &str) -> Option<Response> {
    Some(match path {
        "/" => serve::text(StatusCode::OK, render(view, &report(view))),
        "/status" => serve::json(&report(view)),
        "/history" => serve::json(&view.known.lock().history),
        "/healthz" => serve::text(StatusCode::OK, "ok\n"),
        "/readyz" => serve::readiness(&view.blockers()),
        "/metrics" => {
            let explanation = explanation(view);
            serve::metrics(&metrics::registry(&view.known.lock(), explanation.as_ref()))
        }
        _ => return None,
    })
}

fn explanation(view: &View) -> Option<Explanation> {
    let known = view.known.lock();
    let (node, rules) = (&known.node.as_ref()?.node, known.rules.as_ref()?);
    let mut explanation = explain_with(node, rules, &known.probes, view.clock.now(), Actor::Agent, &known.insight);
    for probe in known.probes.iter().filter(|probe| !probe.unknown_fields.is_empty() && probe.selecting(node).is_some())
    {
        let fields = text::clean(&text::some_of(&probe.unknown_fields, 3), 200);
        explanation
            .warnings
            .push(format!("This agent is too old for {fields}, so it does not run probe '{}'", probe.name()));
    }
    Some(explanation)
}

fn report(view: &View) -> Report {
    let (explanation, blockers) = (explanation(view), view.blockers());
    let uptime = Uptime::from_file(view.proc_root.join("uptime")).ok();
    let known = view.known.lock();
    let agent = Health {
        version: VERSION,
        ready: known.ready,
        blockers,
        api_reachable: known.api_reachable(),
        host_uptime_seconds: uptime.map(|uptime| uptime.uptime as i64),
        caches: known.feeds.clone(),
        last_error: known.last_error.clone(),
    };
    Report { explanation, probes: known.results.values().cloned().collect(), agent }
}

fn render(view: &View, Report { explanation, probes, agent }: &Report) -> String {
    let ago = |time: Time| format!("{} ago", text::between(time.0, view.clock.now()));
    let mut out = String::new();
    if !agent.api_reachable {
        out += "The API server is unreachable. This is what the agent last saw; it cannot change the node.\n\n";
    } else if let Some(error) = agent.caches.values().find_map(|health| health.error.as_ref()) {
        out += &format!("This may be out of date: {error}\n\n");
    }
    out += &explanation
        .as_ref()
        .map_or_else(|| format!("Nothing is known of Node {} yet.\n", view.name), |known| known.render(Paint::Plain));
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
