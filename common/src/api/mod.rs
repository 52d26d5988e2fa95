//! The API: our three resources, and the parts of Kubernetes' own that we read.

pub(crate) mod annotations;
mod cap;
mod crd;
mod evaluation;
pub(crate) mod names;
mod node;
mod probe;
mod quantity;
mod rule;
mod selector;
mod span;
mod status;
mod stored;
mod taint;
mod validate;
mod workload;

pub use cap::Cap;
pub use crd::{Crd, crds};
pub use evaluation::*;
pub use names::is_subdomain;
pub use node::{Meta, Node, NodeCondition, Status};
pub(crate) use node::{is_older, parse_time};
pub use probe::*;
pub use quantity::quantity;
pub use rule::*;
pub use selector::{Labels, Selector};
pub use span::Span;
pub use status::*;
pub use stored::{Spec, Stored};
pub use taint::{ALLOWED_PREFIXES, Effect, Taint, TaintId};
pub use workload::{DaemonSet, Pod};

pub const GROUP: &str = "readiness.node.x-k8s.io";
pub const API_VERSION: &str = "readiness.node.x-k8s.io/v1alpha1";
pub const FINALIZER: &str = "readiness.node.x-k8s.io/cleanup-taints";

/// The Lease that the leading coordinator holds.
pub const LEASE: &str = "node-readiness-coordinator";
/// The Lease that upstream's controller holds while it runs.
pub const UPSTREAM_LEASE: &str = "ba65f13e.readiness.node.x-k8s.io";

/// The mend for a missing or outdated CRD. Helm never upgrades one.
pub const INSTALL_CRDS: &str = "run `helm show crds CHART | kubectl apply --server-side --force-conflicts -f -`";
