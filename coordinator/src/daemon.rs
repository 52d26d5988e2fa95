//! Wiring: the state machine's sender, and the tasks beside it.

use std::process::ExitCode;

use clap::Parser;
use http::StatusCode;
use readiness_common::{
    client::{Client, find_cluster},
    daemon::{self, Shared},
    serve,
};
use tokio::sync::mpsc;

use crate::{
    cleanup,
    coordinator::{Coordinator, Input},
    installation,
    metrics::Metrics,
    options::{Command, Options},
    readiness::{Readiness, Subject},
    send::Sender,
    settings::Settings,
    webhook::{self, Admission},
};

pub fn main() -> ExitCode {
    let options = Options::parse();
    daemon::run(&options.logging, async {
        let stop = daemon::stop_signal()?;
        let client = Client::new(find_cluster().await?, "readiness-coordinator")?;
        let namespace = options.namespace.as_deref().unwrap_or(client.namespace());
        match &options.command {
            None => coordinate(&client, namespace, &options, stop).await,
            Some(Command::Cleanup { release }) => tokio::select! {
                outcome = cleanup::run(&client, namespace, &options.node_selector, release.as_ref()) => outcome,
                () = stop => anyhow::bail!("the clean-up was interrupted; run it again"),
            },
        }
    })
}

async fn coordinate(
    client: &Client,
    namespace: &str,
    options: &Options,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    tracing::info!(namespace, version = readiness_common::VERSION, "starting");
    let coordinator = Shared::new(Coordinator::new(settings(namespace, options)));
    let (readiness, metrics) = (Readiness::default(), Metrics::new());
    readiness.expect(Subject::Crds, "waiting to read the crds");
    let listener = serve::bind(options.listen, "--listen").await?;
    let admission = Admission { client: client.clone(), coordinator: coordinator.clone(), metrics: metrics.clone() };
    let webhook = webhook::start(admission, namespace, &options.webhook, &readiness).await?;
    let endpoint = serve::read_only(listener, routes(client, &coordinator, &readiness, &metrics));

    let (tell, inbox) = mpsc::channel(4);
    let check_crds = installation::check_crds(client, options.evaluations, &readiness, &tell);
    let shut_down = async {
        stop.await;
        drop(tell.send(Input::Stop).await);
        tokio::time::sleep(options.shutdown_delay.get()).await;
    };
    let work = Sender::new(client, options.evaluations, &metrics, inbox).drive(&coordinator);
    tokio::select! {
        never = endpoint => match never {},
        never = webhook => match never {},
        never = check_crds => match never {},
        never = installation::look_for_upstream(client) => match never {},
        _ = futures::future::join(work, shut_down) => Ok(()),
    }
}

fn settings(namespace: &str, options: &Options) -> Settings {
    let pod = std::env::var("POD_NAME").unwrap_or_else(|_| "coordinator".into());
    Settings {
        namespace: namespace.into(),
        identity: format!("{}_{:08x}", pod.chars().take(100).collect::<String>(), fastrand::u32(..)),
        coverage: options.node_selector.clone(),
        backstop_after: options.backstop_after,
        evaluations: options.evaluations,
        status_list_limit: options.status_list_limit.into(),
    }
}

fn routes(
    client: &Client,
    coordinator: &Shared<Coordinator>,
    readiness: &Readiness,
    metrics: &Metrics,
) -> impl Fn(&str) -> Option<serve::Response> + Clone + Send + Sync + 'static {
    let (clock, coordinator) = (client.clock().clone(), coordinator.clone());
    let (readiness, metrics) = (readiness.clone(), metrics.clone());
    move |path| match path {
        "/healthz" => Some(serve::text(StatusCode::OK, "ok\n")),
        "/readyz" => {
            Some(serve::readiness(&[readiness.blockers(), coordinator.lock().blockers(clock.read())].concat()))
        }
        "/metrics" => Some(serve::metrics(&metrics.registry(&coordinator.lock(), clock.now()))),
        _ => None,
    }
}
