//! The agent's metrics, worked out at each scrape.

use prometheus_client::registry::Registry;
use readiness_common::{
    VERSION,
    api::Status,
    explain::Explanation,
    metrics::{Calls, counters, gauge, gauges},
};

use crate::{
    action::{Feed, Purpose},
    agent::Agent,
};

pub fn registry(agent: &Agent, calls: &Calls, explanation: Option<&Explanation>) -> Registry {
    let mut all = Registry::with_prefix("node_readiness_agent");
    gauges(&mut all, "build_info", "The agent's version", [([("version", VERSION)], 1.)]);
    gauge(&mut all, "ready", "Whether the agent is ready", agent.is_ready());
    gauge(&mut all, "api_reachable", "Whether the watch of the Node reaches the API server", agent.reaches_the_api());
    let rules = explanation.iter().flat_map(|explanation| &explanation.rules);
    gauges(
        &mut all,
        "rule_held",
        "Whether the rule holds this node",
        rules.map(|rule| ([("rule", rule.name.as_str())], rule.holds.into())),
    );
    calls.register(&mut all);
    let count = |result| calls.count(Purpose::Enforce.name(), result) + calls.count(Purpose::Publish.name(), result);
    let patches = ["ok", "conflict", "error"].map(|result| ([("result", result)], count(result)));
    counters(&mut all, "patches", "Patches of the Node and its status", patches);
    let errors = Feed::ALL.map(|feed| ([("resource", feed.resource())], agent.health(feed).errors()));
    counters(&mut all, "watch_errors", "Failed lists and watches", errors);
    let statuses = [(Status::True, "True"), (Status::False, "False"), (Status::Unknown, "Unknown")];
    let results = agent.probe_results().flat_map(|result| {
        statuses.map(|(status, name)| {
            ([("probe", result.name.as_str()), ("status", name)], (result.status == status).into())
        })
    });
    gauges(&mut all, "probe_status", "The result of each probe's last run", results);
    all
}
