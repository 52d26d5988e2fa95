//! What the leader's jobs read, and what their replies teach.

use std::sync::Arc;

use readiness_common::api::Node;

use crate::{
    index::Index,
    watch::{Caches, Feed, ProbeWithStatus, RuleWithStatus},
};

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub index: &'a Index,
    pub caches: &'a Caches,
    /// An outdated CRD would drop fields, and a status would never look written.
    pub crds_are_current: bool,
}

/// An event for the caches, which no job changes itself.
pub enum Feedback {
    /// A patch turned `base` into `written`.
    Node {
        base: Arc<Node>,
        written: Box<Node>,
    },
    Rule(Box<RuleWithStatus>),
    Probe(Box<ProbeWithStatus>),
    /// This watch has missed a change.
    Stale(Feed),
}
