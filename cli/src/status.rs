//! `status`: every rule at a glance.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use readiness_common::{
    api::{Mode, Node, Rule, Time},
    client::Client,
    explain::Paint,
    marks::{Annotation, Record},
    plan::{Actor, State, Verdict, plan},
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

#[derive(Default, PartialEq, Serialize)]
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

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
    let mut report = Report { nodes: nodes.len(), rules: rules.iter().map(|rule| Line::new(rule)).collect() };
    for node in nodes {
        let plan = plan(node, rules, now, Actor::OBSERVER);
        for ((line, rule), verdict) in report.rules.iter_mut().zip(rules).zip(&plan.verdicts) {
            line.pending += usize::from(plan.work.contains(rule.uid()));
            line.count(node, rule, verdict);
        }
    }
    for line in &mut report.rules {
        line.blocking.retain(|blocking| blocking.nodes > 0);
        line.blocking.sort_by_key(|blocking| std::cmp::Reverse(blocking.nodes));
    }
    report
}

impl Line {
    fn new(rule: &Rule) -> Self {
        let spec = rule.spec.as_ref().ok();
        let state = match spec {
            _ if rule.is_deleted() => "Deleting",
            None => "Unreadable",
            Some(spec) if spec.dry_run => "DryRun",
            Some(_) if rule.is_suspended() => "Suspended",
            Some(_) => "Enforced",
        };
        let conditions = spec.iter().flat_map(|spec| &spec.conditions);
        Self {
            name: rule.name().into(),
            mode: spec.map(|spec| spec.enforcement_mode),
            taint: spec.map(|spec| spec.taint.to_string()),
            state,
            blocking: conditions
                .map(|wanted| Blocking { condition: text::clean(&wanted.kind, 316), nodes: 0 })
                .collect(),
            ..Self::default()
        }
    }

    fn count(&mut self, node: &Node, rule: &Rule, verdict: &Verdict) {
        let record = Annotation::Held.read::<Record>(node, rule.uid()).filter(|record| node.has_taint(&record.taint));
        self.frozen += usize::from(record.is_some() && matches!(verdict, Verdict::Preview(_) | Verdict::Unreadable));
        self.displaced += usize::from(matches!(verdict, Verdict::Displaced { .. }));
        let held = match verdict {
            Verdict::Enforced(decision) => decision.tainted,
            Verdict::Preview(decision) => decision.holds(),
            Verdict::Unreadable if record.is_some() => true,
            _ => return,
        };
        self.matched += 1;
        self.limited += usize::from(verdict.decision().is_some_and(|decision| decision.state == State::Limited));
        if !held {
            self.released += 1;
            return;
        }
        self.held += 1;
        self.held_nodes.push(node.name().into());
        for (blocking, finding) in
            self.blocking.iter_mut().zip(verdict.decision().iter().flat_map(|decision| &decision.findings))
        {
            blocking.nodes += usize::from(!finding.satisfied);
        }
        let hold = record.map(|record| Hold { since: record.since.into(), node: node.name().into() });
        self.oldest_hold = self.oldest_hold.take().into_iter().chain(hold).min();
    }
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
