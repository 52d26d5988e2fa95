//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use readiness_common::{
    api::{Selector, Span},
    daemon::Logging,
};

use crate::settings::BackstopAfter;

/// Reports on, admits and backs up NodeReadinessRules
#[derive(clap::Parser)]
#[command(name = "readiness-coordinator", version)]
pub struct Options {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Where the Lease and the webhook's Secret live [default: its own]
    #[arg(long, global = true)]
    pub namespace: Option<String>,
    /// The nodes that this install covers, as for kubectl -l [default: all]
    #[arg(long, global = true, default_value = "", hide_default_value = true)]
    pub node_selector: Selector,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:9447")]
    pub listen: SocketAddr,
    /// How long a node's plan may stay undone before the leader applies it, or "never"
    #[arg(long, default_value = "15s")]
    pub backstop_after: BackstopAfter,
    /// Keep a NodeReadinessEvaluation for each node
    #[arg(long)]
    pub evaluations: bool,
    /// The most entries in each list of a rule's status
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(..=1000))]
    pub status_list_limit: u16,
    /// How long to keep answering admission after SIGTERM, while the Service forgets this pod
    #[arg(long, default_value = "0s")]
    pub shutdown_delay: Span,
    #[command(flatten)]
    pub webhook: Webhook,
    #[command(flatten)]
    pub logging: Logging,
}

#[derive(clap::Args)]
pub struct Webhook {
    /// Where to answer admission, over TLS [default: off]
    #[arg(long = "webhook-listen", id = "webhook_listen", value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    /// A folder with tls.crt and tls.key, reloaded on change. Without it the coordinator makes its own
    #[arg(long = "webhook-cert-dir")]
    pub cert_dir: Option<PathBuf>,
    /// The Secret in which the replicas share their own certificate
    #[arg(long = "webhook-secret", default_value = "node-readiness-webhook-tls")]
    pub secret: String,
    /// The Service that their own certificate is for
    #[arg(long = "webhook-service", default_value = "node-readiness-webhook")]
    pub service: String,
    /// The validating and mutating webhook configurations that are to trust it
    #[arg(long = "webhook-configuration", default_value = "node-readiness")]
    pub configuration: String,
    /// How long each of their own certificates is valid
    #[arg(long = "webhook-cert-lifetime", default_value = "8760h", value_parser = lifetime)]
    pub cert_lifetime: Span,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Remove our taints, records, probe conditions and finalizers from the cluster. Completion markers stay
    Cleanup {
        /// First delete the webhooks, DaemonSets and Deployments with these labels, as `helm uninstall` needs
        #[arg(long, value_name = "SELECTOR", value_parser = some_labels)]
        release: Option<Selector>,
    },
}

fn lifetime(text: &str) -> Result<Span, String> {
    text.parse()
        .and_then(|span| if span < Span::from_secs(10) { Err("it must be at least 10s".into()) } else { Ok(span) })
}

fn some_labels(text: &str) -> Result<Selector, String> {
    text.parse().and_then(
        |selector: Selector| if selector.is_empty() { Err("it would select everything".into()) } else { Ok(selector) },
    )
}
