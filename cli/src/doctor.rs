//! `doctor`: the faults that keep the system from working, each with its mend.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use readiness_common::{
    api::{API_VERSION, INSTALL_CRDS, LEASE, Node, Pod, Probe, Rule, UPSTREAM_LEASE, crds},
    client::{Client, Error, optional, paths},
    conflict::conflicts,
    deadlock::{World, deadlocks},
    lease,
    plan::{Actor, plan},
    text,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Answer,
    output::{Output, nearest},
};

const AGENTS: &str = "app.kubernetes.io/name=node-readiness,app.kubernetes.io/component=agent";
const COORDINATORS: &str =
    "kubectl get pods -A -l app.kubernetes.io/name=node-readiness,app.kubernetes.io/component=coordinator";
const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    problem: String,
    mend: String,
}

type Found = Result<Vec<Problem>, Error>;

fn problem(problem: impl AsRef<str>, mend: impl AsRef<str>) -> Problem {
    Problem { problem: text::clean(problem.as_ref(), 4000), mend: text::clean(mend.as_ref(), 1000) }
}

pub async fn run(client: &Client, output: Output) -> anyhow::Result<Answer> {
    let nodes: Vec<Node> = client.list(paths::NODES).await?;
    let rules: Vec<Arc<Rule>> = optional(client.list(paths::RULES).await)?.unwrap_or_default();
    let probes: Vec<Arc<Probe>> = client.list(paths::PROBES).await.unwrap_or_default();
    let found = [
        ("crds", outdated_crds(client).await),
        ("leader", no_leader(client).await),
        ("webhook", unreachable_webhook(client).await),
        ("agents", missing_agents(client, &nodes, &rules, &probes, output).await),
        ("policy", missing_policy(client).await),
        ("upstream", upstream(client).await),
        ("rules", Ok(faulty_rules(&rules))),
        ("deadlocks", deadlocked(client, &nodes, &rules, &probes).await),
        ("taints", Ok(unowned_taints(client, &nodes, &rules, output))),
        ("conditions", Ok(unreported_conditions(&nodes, &rules))),
    ];
    let checks = found.map(|(name, found)| {
        let problems = found.unwrap_or_else(|error| {
            vec![problem(format!("Cannot check: {error}"), "Run this as a user who may do that")]
        });
        Check { name, ok: problems.is_empty(), problems }
    });
    let render = |check: &Check| {
        let mark = if check.ok { output.paint().good("ok  ") } else { output.paint().bad("FAIL") };
        let problems =
            check.problems.iter().map(|each| format!("        {}\n          Mend: {}\n", each.problem, each.mend));
        format!("{mark}  {}\n{}", check.name, problems.collect::<String>())
    };
    output.print(&json!({"checks": checks}), || checks.iter().map(render).collect())?;
    Ok(if checks.iter().all(|check| check.ok) { Answer::Good } else { Answer::Bad })
}

async fn outdated_crds(client: &Client) -> Found {
    let mut problems = Vec::new();
    for crd in crds() {
        let installed = optional(client.get(&paths::named(paths::CRDS, &crd.name())).await)?;
        problems.extend(
            crd.fault(installed.as_ref())
                .map(|fault| problem(fault, format!("Helm never upgrades a CRD: {INSTALL_CRDS}"))),
        );
    }
    Ok(problems)
}

async fn no_leader(client: &Client) -> Found {
    let none = || {
        problem(
            "No coordinator leads, so statuses, the backstop and holds under maxHeld stand still",
            format!("See why none runs: {COORDINATORS}"),
        )
    };
    Ok(Vec::from_iter(lease::held_in(client, LEASE).await?.is_empty().then(none)))
}

/// Only the API server can tell whether it reaches the webhook, so this asks it to admit a rule in a dry run.
async fn unreachable_webhook(client: &Client) -> Found {
    let configurations: Vec<ValidatingWebhookConfiguration> = client.list(paths::VALIDATING_WEBHOOKS).await?;
    let webhooks = configurations.into_iter().flat_map(|configuration| configuration.webhooks).flatten();
    let mut resources = webhooks.flat_map(|webhook| webhook.rules).flatten().flat_map(|rule| rule.resources).flatten();
    if !resources.any(|resource| resource == "nodereadinessrules") {
        return Ok(vec![problem(
            "No webhook checks rules for conflicts",
            "Turn the validating webhook on in the chart's values",
        )]);
    }
    let spec = json!({
        "nodeSelector": {"matchLabels": {"readiness.k8s.io/doctor": "none"}},
        "conditions": [{"type": "Ready", "requiredStatus": "True"}],
        "taint": {"key": "readiness.k8s.io/doctor", "effect": "PreferNoSchedule"},
        "enforcementMode": "continuous",
    });
    let rule = json!({"apiVersion": API_VERSION, "kind": "NodeReadinessRule", "metadata": {"generateName": "doctor-"}, "spec": spec});
    match client.create::<Value>(&paths::with(paths::RULES, "dryRun", "All"), &rule).await {
        Err(error) if error.to_string().contains("failed calling webhook") => Ok(vec![problem(
            format!("The API server cannot reach the webhook, so no rule can be enforced or edited: {error}"),
            format!(
                "Check that a coordinator is ready: {COORDINATORS}. If the control plane cannot reach pods, set coordinator.hostNetwork"
            ),
        )]),
        outcome => outcome.map(|_| Vec::new()),
    }
}

async fn missing_agents(
    client: &Client,
    nodes: &[Node],
    rules: &[Arc<Rule>],
    probes: &[Arc<Probe>],
    output: Output,
) -> Found {
    let pods: Vec<Pod> = client.list(&paths::with(paths::PODS, "labelSelector", AGENTS)).await?;
    let served: BTreeSet<_> = pods.iter().filter(|pod| pod.ready).map(|pod| pod.node_name.as_str()).collect();
    let selected = |node: &&Node| {
        rules.iter().filter_map(|rule| rule.enforcing()).any(|spec| spec.node_selector.matches(&node.meta.labels))
            || probes.iter().any(|probe| probe.selecting(node).is_some())
    };
    let unserved: Vec<_> =
        nodes.iter().filter(selected).map(Node::name).filter(|name| !served.contains(name)).collect();
    Ok(Vec::from_iter((!unserved.is_empty()).then(|| {
        problem(
            format!("No ready agent runs on {} that a rule or probe selects: {}", text::count(unserved.len(), "node"), text::some_of(&unserved, output.names())),
            format!("Look at kubectl get pods -A -o wide -l {AGENTS}. If a node has no pod, add its pool to the chart's pools"),
        )
    })))
}

async fn missing_policy(client: &Client) -> Found {
    let (policies, bindings): (Vec<Value>, Vec<Value>) = (client.list(POLICIES).await?, client.list(BINDINGS).await?);
    let confining = |policy: &&Value| {
        ["authentication.kubernetes.io/node-name", "readiness.k8s.io/"]
            .iter()
            .all(|words| policy["spec"].to_string().contains(words))
    };
    let is_bound = |policy: &Value| {
        bindings.iter().any(|binding| {
            binding["spec"]["policyName"] == policy["metadata"]["name"]
                && binding["spec"]["validationActions"].to_string().contains("Deny")
        })
    };
    let missing = || {
        problem(
            "No admission policy confines the agents, so each could change any Node",
            "Put it back with helm upgrade",
        )
    };
    Ok(Vec::from_iter((!policies.iter().filter(confining).any(is_bound)).then(missing)))
}

async fn upstream(client: &Client) -> Found {
    let running = |namespace| {
        problem(
            format!("Upstream's node-readiness-controller is still running in namespace {namespace}"),
            "Scale its Deployment to zero. Do not delete its CRD or the rules",
        )
    };
    Ok(lease::held_in(client, UPSTREAM_LEASE).await?.into_iter().map(running).collect())
}

fn faulty_rules(rules: &[Arc<Rule>]) -> Vec<Problem> {
    let fault = |rule: &Arc<Rule>| {
        let name = rule.name();
        if let Err(why) = &rule.spec {
            return Some(problem(
                format!("Rule {name} is unreadable, so its holds are frozen: {why}"),
                format!("Create a sound rule with the same taint, then: kubectl delete nrr {name}"),
            ));
        }
        let other = rule.enforcing().and(conflicts(rule, rules).into_iter().find(|other| other.name() > name))?.name();
        Some(problem(
            format!("Rules {name} and {other} share a taint on nodes that both could select"),
            "Delete one, or switch it to dry run",
        ))
    };
    rules.iter().filter_map(fault).collect()
}

async fn deadlocked(client: &Client, nodes: &[Node], rules: &[Arc<Rule>], probes: &[Arc<Probe>]) -> Found {
    let world = World { rules, probes, daemon_sets: &client.list(paths::DAEMON_SETS).await? };
    let stuck =
        nodes.iter().flat_map(|node| deadlocks(node, world, &plan(node, rules, client.clock().now(), Actor::OBSERVER)));
    let described = |(at, why): (usize, String)| {
        problem(format!("Rule {} holds nodes that it can never release", rules[at].name()), why)
    };
    Ok(stuck.collect::<BTreeSet<_>>().into_iter().map(described).collect())
}

fn unowned_taints(client: &Client, nodes: &[Node], rules: &[Arc<Rule>], output: Output) -> Vec<Problem> {
    let mut found = std::collections::BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        for taint in plan(node, rules, client.clock().now(), Actor::OBSERVER).unowned(node, rules) {
            found.entry(taint.id()).or_default().push(node.name());
        }
    }
    let unowned = |(taint, names): (_, Vec<&str>)| {
        problem(
            format!(
                "No rule owns taint {taint} on {}, so nothing will remove it",
                text::some_of(&names, output.names())
            ),
            format!("Enforce a rule with this taint that selects them, or: kubectl taint node {} {taint}-", names[0]),
        )
    };
    found.into_iter().map(unowned).collect()
}

fn unreported_conditions(nodes: &[Node], rules: &[Arc<Rule>]) -> Vec<Problem> {
    let reported: BTreeSet<_> =
        nodes.iter().flat_map(|node| &node.conditions).map(|condition| condition.kind.as_str()).collect();
    let specs = rules.iter().filter_map(|rule| Some((rule.name(), rule.spec.as_ref().ok()?)));
    let selecting = specs.filter(|(_, spec)| nodes.iter().any(|node| spec.node_selector.matches(&node.meta.labels)));
    let wanted =
        selecting.flat_map(|(name, spec)| spec.conditions.iter().map(move |wanted| (name, wanted.kind.as_str())));
    let unreported = |(rule, kind)| {
        let mend = match nearest(kind, reported.iter().copied()) {
            Some(similar) => format!(
                "Nodes do report {similar}. If that was meant, create a rule with it and spec.replaces: [{rule}]"
            ),
            None => "Check its spelling, and start the component or probe that publishes it".into(),
        };
        problem(format!("Rule {rule} waits for {kind}, which no node reports"), mend)
    };
    wanted.filter(|(_, kind)| !reported.contains(kind)).map(unreported).collect()
}
