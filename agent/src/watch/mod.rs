//! What the agent knows of the cluster: its own Node, the rules and the probes.

mod catalog;
mod node;
mod snapshot;

pub use catalog::{Catalog, CatchUp};
pub use node::{OwnNode, Patched, Trail};
pub use snapshot::{Facts, Snapshot};
