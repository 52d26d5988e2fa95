//! Wiring: the loop, and the tasks beside it. None of them ends before the process does.

use std::convert::Infallible;

use futures::FutureExt;
use http::StatusCode;
use readiness_common::{
    client::Client,
    daemon::{Shared, until},
    serve,
};

use crate::{
    caches::Caches,
    election::{Election, Leadership},
    leader::{self, Leader},
    metrics,
    options::Options,
    state::State,
    upkeep, webhook,
};

/// How many waiting events are taken in before the leader and the HTTP handlers get a turn.
const BATCH: usize = 64;

pub async fn run(
    client: &Client,
    config: kube::Config,
    namespace: &str,
    options: &Options,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    tracing::info!(namespace, version = readiness_common::VERSION, "starting");
    let state = Shared::<State>::default();
    let listener = serve::bind(options.listen, "--listen").await?;
    let webhook = webhook::start(client, namespace, &options.webhook, &state).await?;
    let (mut election, leadership) = Election::new(client, config, namespace)?;
    let (shared, clock) = (state.clone(), client.clock().clone());
    let endpoint = serve::read_only(listener, move |path| match path {
        "/healthz" => Some(serve::text(StatusCode::OK, "ok\n")),
        "/readyz" => Some(serve::readiness(&shared.lock().health.blockers(clock.now()))),
        "/metrics" => Some(serve::metrics(&metrics::registry(&shared.lock(), clock.now()))),
        _ => None,
    });
    let until_stopped = async {
        tokio::select! {
            never = election.run(&state) => match never {},
            never = work(client, options, &state, leadership) => match never {},
            () = stop => {}
        }
        state.lock().leading = false;
        tokio::join!(election.step_down(), tokio::time::sleep(options.shutdown_delay.get()));
    };
    tokio::select! {
        never = endpoint => match never {},
        never = webhook => match never {},
        never = upkeep::check_crds(client, options.evaluations, &state) => match never {},
        never = upkeep::look_for_upstream(client) => match never {},
        () = until_stopped => Ok(()),
    }
}

async fn work(client: &Client, options: &Options, state: &Shared<State>, mut leadership: Leadership) -> Infallible {
    let mut caches = Caches::watch(client, options.node_selector.clone());
    let mut leader: Option<Leader> = None;
    loop {
        let deadline = {
            let mut state = state.lock();
            let term = leadership.term();
            if leader.as_ref().map(Leader::term) != term {
                // Dropping a leader drops its writes. A new one may be counting holds that it has not seen yet.
                leader = term.map(|term| Leader::new(client, options, &leadership, term));
                state.leading = false;
                if term.is_some() && state.health.has_read() {
                    caches.reread_nodes();
                }
            }
            caches.settle(&mut state);
            let wake = state.index.next_wake().map(|time| client.clock().instant_of(time));
            let due = match &mut leader {
                Some(leader) if caches.are_synced(&state) => leader.advance(&mut caches, &mut state),
                Some(_) => None,
                None => {
                    drop((state.index.take_changes(), std::mem::take(&mut caches.touched)));
                    None
                }
            };
            wake.into_iter().chain(due).min()
        };
        tokio::select! {
            heard = caches.next() => {
                let mut state = state.lock();
                caches.take(heard, &mut state);
                for _ in 0..BATCH {
                    let Some(heard) = caches.next().now_or_never() else { break };
                    caches.take(heard, &mut state);
                }
            }
            (leader, news) = leader::next(&mut leader) => leader.take(news, &mut caches, &mut state.lock()),
            () = leadership.changed() => {}
            () = until(deadline) => {}
        }
    }
}
