//! What the agent shows of itself, over HTTP.

mod endpoint;
mod history;
mod metrics;

pub use endpoint::{Reporter, route};
pub use history::History;
