//! What the agent, the coordinator and the CLI share. It serves those programs only, and is not a stable API.
//!
//! ```text
//! client::watch ──▶ api (caches) ──▶ plan ──▶ client (patch) ──▶ explain, events, metrics
//! ```

pub mod api;
pub mod client;
pub mod conflict;
pub mod daemon;
pub mod deadlock;
pub mod explain;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod lease;
pub mod marks;
pub mod metrics;
pub mod plan;
pub mod preview;
pub mod room;
pub mod serve;
pub mod text;
pub mod tls;
pub mod toleration;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The cryptography behind every TLS connection.
#[expect(deprecated, reason = "kube links ring already, and a second library would double the agent's size")]
pub fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
