//! The resources that the store has, and what a request's path names.

use readiness_common::call::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Rule,
    Probe,
    Evaluation,
    Lease,
    DaemonSet,
}

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

impl Kind {
    const ALL: [Self; 6] = [Self::Node, Self::Rule, Self::Probe, Self::Evaluation, Self::Lease, Self::DaemonSet];

    pub fn path(self) -> &'static str {
        match self {
            Self::Node => paths::NODES,
            Self::Rule => paths::RULES,
            Self::Probe => paths::PROBES,
            Self::Evaluation => paths::EVALUATIONS,
            Self::Lease => LEASES,
            Self::DaemonSet => paths::DAEMON_SETS,
        }
    }

    pub(super) fn is_custom(self) -> bool {
        matches!(self, Self::Rule | Self::Probe | Self::Evaluation)
    }
}

pub(super) struct Target<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub is_status: bool,
    pub is_dry_run: bool,
    /// The version that a read is to be no older than.
    pub oldest: Option<u64>,
}

impl<'a> Target<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let (kind, rest) = Kind::ALL.into_iter().find_map(|kind| Some((kind, path.strip_prefix(kind.path())?)))?;
        let rest = rest.trim_start_matches('/');
        Some(Self {
            kind,
            name: rest.trim_end_matches("/status"),
            is_status: rest.ends_with("/status"),
            is_dry_run: query == "dryRun=All",
            oldest: query.strip_prefix("resourceVersion=").and_then(|version| version.parse().ok()),
        })
    }
}
