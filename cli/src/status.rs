//! `status`: every rule at a glance.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use readiness_common::{
    api::{Mode, Node, Rule, RuleSpec, Time},
    client::Client,
    explain::Paint,
    plan::{Actor, plan},
    tally::{self, Direction, Tally},
    text,
};
use serde::Serialize;

use crate::{
    Answer,
    cluster::{self, Live, Selection},
    output::{self, Output},
};

const BAR: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Keep the report live
    #[arg(short, long)]
    watch: bool,
}

#[derive(PartialEq, Serialize)]
struct Report {
    nodes: usize,
    rules: Vec<Line>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    name: String,
    mode: Option<Mode>,
    taint: Option<String>,
    state: &'static str,
    matched: usize,
    /// In dry run, the nodes that would be held.
    held: usize,
    released: usize,
    /// Failing nodes that `maxHeld` keeps in service.
    limited: usize,
    /// Nodes whose taint or annotations have yet to follow the rule.
    pending: usize,
    /// Nodes that still carry the hold of a rule that no longer enforces.
    frozen: usize,
    /// Selected nodes that a replacing rule has taken over.
    displaced: usize,
    blocking: Vec<Blocking>,
    oldest_hold: Option<Hold>,
    held_nodes: Vec<String>,
}

#[derive(PartialEq, Serialize)]
struct Blocking {
    condition: String,
    nodes: usize,
}

#[derive(PartialEq, Serialize)]
struct Hold {
    since: Time,
    node: String,
}

pub async fn run(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<Answer> {
    let show = |report: &Report| output.print(report, || render(report, client.clock().now(), output));
    if !arguments.watch {
        let (rules, nodes) = (cluster::rules(client).await?, arguments.selection.nodes(client).await?);
        show(&report(nodes.iter(), &rules, client.clock().now()))?;
        return Ok(Answer::Good);
    }
    let (mut live, mut shown) = (Live::watch(client, arguments.selection.path()), None);
    loop {
        // Planning every node again is cheap at this pace, and it keeps deadlines current too.
        let mut pause =
            std::pin::pin!(tokio::time::sleep(Duration::from_millis(if shown.is_some() { 1000 } else { 50 })).fuse());
        loop {
            tokio::select! {
                outcome = live.changed() => outcome?,
                () = &mut pause => break,
            }
        }
        let latest = live
            .current()
            .map(|(nodes, rules)| (report(nodes.values(), &rules, client.clock().now()), live.failure().cloned()));
        if let Some((report, failure)) = latest.as_ref().filter(|_| latest != shown || output.paint() == Paint::Colour)
        {
            output::write(output.separator())?;
            show(report)?;
            failure.iter().for_each(|failure| eprintln!("warning: this may be out of date: {failure}"));
        }
        shown = latest;
    }
}

fn report<'a>(nodes: impl ExactSizeIterator<Item = &'a Node>, rules: &[Arc<Rule>], now: Timestamp) -> Report {
    let (total, mut tallies) = (nodes.len(), vec![Tally::default(); rules.len()]);
    for node in nodes {
        let (name, plan) = (node.name().into(), plan(node, rules, now, Actor::OBSERVER));
        for (tally, row) in tallies.iter_mut().zip(tally::rows(node, rules, &plan)) {
            tally.count(Direction::Add, &name, &row);
        }
    }
    Report { nodes: total, rules: rules.iter().zip(&tallies).map(|(rule, tally)| Line::new(rule, tally)).collect() }
}

impl Line {
    fn new(rule: &Rule, tally: &Tally) -> Self {
        let spec = rule.spec.as_ref().ok();
        let state = match spec {
            _ if rule.is_deleted() => "Deleting",
            None => "Unreadable",
            Some(spec) if spec.dry_run => "DryRun",
            Some(_) if rule.is_suspended() => "Suspended",
            Some(_) => "Enforced",
        };
        let held = if spec.is_some_and(|spec| spec.dry_run) { &tally.would_hold } else { &tally.held };
        let oldest_hold = tally.holds.iter().find(|(_, node)| held.contains(node));
        Self {
            name: rule.name().into(),
            mode: spec.map(|spec| spec.enforcement_mode),
            taint: spec.map(|spec| spec.taint.to_string()),
            state,
            matched: tally.matched(),
            held: held.len(),
            released: tally.matched() - held.len(),
            limited: tally.limited.len(),
            pending: tally.work,
            frozen: tally.frozen,
            displaced: tally.displaced,
            blocking: spec.map(|spec| blocking(spec, tally)).unwrap_or_default(),
            oldest_hold: oldest_hold.map(|(since, node)| Hold { since: (*since).into(), node: node.to_string() }),
            held_nodes: held.iter().map(ToString::to_string).collect(),
        }
    }
}

/// The conditions that fail on held nodes, the commonest first.
fn blocking(spec: &RuleSpec, tally: &Tally) -> Vec<Blocking> {
    let counted = spec.conditions.iter().enumerate().filter_map(|(at, wanted)| {
        Some(Blocking { condition: text::clean(&wanted.kind, 316), nodes: *tally.blocked.get(&at)? })
    });
    let mut blocking: Vec<_> = counted.collect();
    blocking.sort_by_key(|blocking| std::cmp::Reverse(blocking.nodes));
    blocking
}

fn render(report: &Report, now: Timestamp, output: Output) -> String {
    if report.rules.is_empty() {
        return "There are no NodeReadinessRules.\n".into();
    }
    let block = |line: &Line| {
        let about =
            line.mode.zip(line.taint.as_ref()).map(|(mode, taint)| format!(", {mode}, {taint}")).unwrap_or_default();
        // One held node in a thousand still shows.
        let filled = (line.held * BAR).div_ceil(line.matched.max(1)).min(BAR - usize::from(line.released > 0));
        let bar = output.paint().bad(&"#".repeat(filled)) + &output.paint().good(&".".repeat(BAR - filled));
        let verb = if line.state == "DryRun" { "would be held" } else { "held" };
        let mut rows = Vec::new();
        let mut row =
            |label: &str, value: String| rows.extend((!value.is_empty()).then(|| vec![label.to_owned(), value]));
        row(
            "blocked by",
            text::some_of(
                line.blocking.iter().map(|each| format!("{} ({})", each.condition, each.nodes)),
                output.names().min(32),
            ),
        );
        row(
            "oldest hold",
            line.oldest_hold
                .iter()
                .map(|hold| format!("{} on {}", text::between(hold.since.0, now), hold.node))
                .collect(),
        );
        row("nodes", text::some_of(&line.held_nodes, output.names()));
        for (label, count, why) in [
            ("limited", line.limited, "failing, but kept in service by maxHeld"),
            ("frozen", line.frozen, "still tainted from when it was enforced"),
            ("replaced", line.displaced, "taken over by another rule"),
            ("pending", line.pending, "yet to follow the rule"),
        ] {
            row(label, if count > 0 { format!("{} {why}", text::count(count, "node")) } else { String::new() });
        }
        format!(
            "{} ({}{about})\n  [{bar}] {} {verb}, {} released\n{}",
            line.name,
            line.state,
            line.held,
            line.released,
            text::columns("  ", &rows)
        )
    };
    report.rules.iter().map(block).collect::<Vec<_>>().join("\n")
}
