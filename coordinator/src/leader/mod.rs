//! What only the leader does. It decides between events, with no waiting; its writes run beside the loop.

mod backstop;
mod evaluation;
mod evaluations;
mod reports;
mod status;

use std::sync::Arc;

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use readiness_common::{
    api::Rule,
    client::{
        Client, Error,
        events::{About, Events, Severity},
        watch::Event,
    },
};
use tokio::time::Instant;

pub use self::backstop::FAILURE_REASONS;
use self::{backstop::Backstop, evaluations::Evaluations, reports::Reports};
use crate::{caches::Caches, election::Leadership, metrics::Activity, options::Options, state::State};

/// A client that refuses to write once its term is over.
#[derive(Clone)]
struct Pen {
    client: Client,
    leadership: Leadership,
    term: u64,
}

impl Pen {
    /// To be called straight before each write.
    fn check(&self) -> Result<&Client, Error> {
        let leads = self.leadership.term() == Some(self.term);
        leads.then_some(&self.client).ok_or_else(|| Error::Unreachable("this replica no longer leads".into()))
    }
}

pub enum News {
    Patched(backstop::Batch),
    Reported(reports::Written),
    Evaluated(evaluations::Written),
    Evaluation(Event<evaluations::Object>),
}

type Job = LocalBoxFuture<'static, News>;

pub struct Leader {
    pen: Pen,
    events: Events,
    /// Malformed annotations on rules that have had their event.
    ignored: Vec<String>,
    jobs: FuturesUnordered<Job>,
    backstop: Backstop,
    reports: Reports,
    evaluations: Option<Evaluations>,
}

impl Leader {
    pub fn new(client: &Client, options: &Options, leadership: &Leadership, term: u64) -> Self {
        Self {
            pen: Pen { client: client.clone(), leadership: leadership.clone(), term },
            events: Events::start(client),
            ignored: Vec::new(),
            jobs: FuturesUnordered::new(),
            backstop: Backstop::new(options.backstop_after),
            reports: Reports::new(options.status_list_limit.into()),
            evaluations: options.evaluations.then(|| Evaluations::watch(client)),
        }
    }

    pub fn term(&self) -> u64 {
        self.pen.term
    }

    /// Starts the writes that are due, and says when more will be.
    pub fn advance(&mut self, caches: &mut Caches, state: &mut State) -> Option<Instant> {
        let mut first = !std::mem::replace(&mut state.leading, true);
        if first {
            state.activity = Activity::default();
            state.activity.keep_only(&state.index.world().rules);
        }
        // Noting a failure is itself a change, so this takes up to two rounds.
        loop {
            let mut changes = state.index.take_changes();
            changes.everything |= std::mem::take(&mut first);
            if changes.everything {
                self.announce_ignored(&state.index.world().rules);
            }
            self.backstop.notice(&changes, &state.index);
            self.reports.notice(&changes, caches, &state.index);
            if let Some(evaluations) = &mut self.evaluations {
                evaluations.notice(&changes, &state.index);
            }
            if !self.backstop.give_up_on_overdue(state, self.pen.client.clock().now()) {
                break;
            }
        }
        self.jobs.extend(self.backstop.start(&self.pen, &state.index));
        self.jobs.extend(self.reports.start(&self.pen, caches, state));
        let idle = self.jobs.is_empty();
        let evaluations = self.evaluations.as_mut().filter(|_| idle);
        let paced = evaluations.and_then(|evaluations| {
            self.jobs.extend(evaluations.start(&self.pen, state));
            evaluations.deadline()
        });
        [self.backstop.deadline(), self.reports.deadline(), paced].into_iter().flatten().min()
    }

    fn announce_ignored(&mut self, rules: &[Arc<Rule>]) {
        let before = std::mem::take(&mut self.ignored);
        for (rule, notice) in rules.iter().filter_map(|rule| Some((rule, rule.suspend_fault()?))) {
            if !before.contains(&notice) {
                self.events.publish(About::Rule(&rule.meta), Severity::Warning, "InvalidAnnotation", &notice);
            }
            self.ignored.push(notice);
        }
    }

    pub fn take(&mut self, news: News, caches: &mut Caches, state: &mut State) {
        match (news, &mut self.evaluations) {
            (News::Patched(batch), _) => {
                self.backstop.finished(batch, caches, state, &mut self.events, self.pen.client.clock().now())
            }
            (News::Reported(written), _) => self.reports.finished(written, caches, state, &mut self.events),
            (News::Evaluated(written), Some(evaluations)) => evaluations.finished(written),
            (News::Evaluation(event), Some(evaluations)) => {
                evaluations.heard(event, state, self.pen.client.clock().now())
            }
            (_, None) => {}
        }
    }
}

/// Waits for a write to end or an evaluation to change. Cancel safe.
pub async fn next(leader: &mut Option<Leader>) -> (&mut Leader, News) {
    let Some(leader) = leader else { return std::future::pending().await };
    let watched = async {
        let Some(evaluations) = &mut leader.evaluations else { return std::future::pending().await };
        evaluations.next().await
    };
    let news = tokio::select! {
        Some(news) = leader.jobs.next() => news,
        event = watched => News::Evaluation(event),
    };
    (leader, news)
}

/// A JSON patch that replaces a status whole, if the object is still at `version`.
fn replace_status(version: &str, status: &impl serde::Serialize) -> serde_json::Value {
    serde_json::json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/status", "value": status},
    ])
}
