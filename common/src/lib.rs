//! What the agent, the coordinator and the CLI share. It serves those programs only, and is not a stable API.
//!
//! ```text
//! deciding   api, plan, explain, tally, analysis              what the rules call for
//!            call, watch, cache, event, time, pacer, health   what a state machine takes, keeps and returns
//! with I/O   client, serve, daemon, metrics, tls              behind the feature `client`
//! ```

pub mod analysis;
pub mod api;
pub mod cache;
pub mod call;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "client")]
pub mod daemon;
pub mod event;
pub mod explain;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod health;
pub mod lease;
pub mod marks;
#[cfg(feature = "client")]
pub mod metrics;
pub mod pacer;
pub mod plan;
pub mod room;
#[cfg(feature = "client")]
pub mod serve;
pub mod tally;
pub mod text;
pub mod time;
#[cfg(feature = "client")]
pub mod tls;
pub mod watch;

pub use analysis::{conflict, deadlock, preview, toleration};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The cryptography behind every TLS connection.
#[cfg(feature = "client")]
#[expect(deprecated, reason = "kube links ring already, and a second library would double the agent's size")]
pub fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
