//! The command line, and the wiring of the process.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf};

use readiness_common::{
    api::is_subdomain,
    client::Client,
    daemon::Shared,
    serve::{self, bind},
};

use crate::{
    agent::Agent,
    checks::Host,
    report::{self, History, Reporter},
    send::Sender,
};

#[derive(clap::Args)]
pub struct Options {
    /// The Node to look after
    #[arg(long, env = "NODE_NAME", value_parser = node_name)]
    node_name: String,
    /// Where to serve /, /status, /history, /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:9446")]
    listen: SocketAddr,
    /// Where to serve /metrics alone, for scraping from outside the node [default: off]
    #[arg(long)]
    metrics_listen: Option<SocketAddr>,
    /// Where the host's procfs is mounted
    #[arg(long, default_value = "/proc")]
    proc_root: PathBuf,
    /// Where the host's files are mounted
    #[arg(long, default_value = "/")]
    host_root: PathBuf,
    /// A host folder that file probes may look in, or "none"; may be repeated
    #[arg(long, default_value = "/", value_parser = host_path)]
    host_path: Vec<PathBuf>,
}

fn node_name(text: &str) -> Result<String, &'static str> {
    is_subdomain(text).then(|| text.into()).ok_or("a Node's name has lower-case letters, digits, '-' and '.'")
}

fn host_path(text: &str) -> Result<PathBuf, &'static str> {
    (text.starts_with('/') || text == "none").then(|| text.into()).ok_or("it must be an absolute path, or \"none\"")
}

/// Runs until dropped. It fails only at the start.
pub async fn run(client: Client, options: Options) -> anyhow::Result<Infallible> {
    let Options { node_name, listen, metrics_listen, proc_root, host_root, mut host_path } = options;
    tracing::info!(node = node_name, version = readiness_common::VERSION, "starting");
    let listener = bind(listen, "--listen").await?;
    let metrics_listener = match metrics_listen {
        Some(address) => Some(bind(address, "--metrics-listen").await?),
        None => None,
    };
    host_path.retain(|folder| folder.is_absolute());
    let (agent, history) = (Shared::new(Agent::new(&node_name)), Shared::<History>::default());
    let for_all = Reporter {
        agent: agent.clone(),
        history: history.clone(),
        clock: client.clock().clone(),
        proc_root: proc_root.clone(),
    };
    let for_metrics = for_all.clone();
    let host = Host { proc_root, root: host_root, folders: host_path };
    let scraping = async {
        let Some(listener) = metrics_listener else { return std::future::pending().await };
        serve::read_only(listener, move |path| match path {
            "/metrics" => report::route(&for_metrics, path),
            _ => None,
        })
        .await
    };
    tokio::select! {
        never = Sender::new(client, &node_name, host, history).drive(agent) => Ok(never),
        never = serve::read_only(listener, move |path| report::route(&for_all, path)) => Ok(never),
        never = scraping => Ok(never),
    }
}
