//! Kubernetes Events, as values.

use crate::{
    api::{API_VERSION, Meta},
    plan::{Action, Step},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Normal,
    Warning,
}

/// The object that an event is about.
#[derive(Clone, Copy)]
pub enum About<'a> {
    Node(&'a Meta),
    Rule(&'a Meta),
}

/// An Event that is to be recorded.
#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub name: String,
    pub uid: String,
    pub severity: Severity,
    pub reason: String,
    pub message: String,
}

impl Announcement {
    pub fn new(about: About<'_>, severity: Severity, reason: &str, message: &str) -> Self {
        let (api_version, kind, meta) = match about {
            About::Node(meta) => ("v1", "Node", meta),
            About::Rule(meta) => (API_VERSION, "NodeReadinessRule", meta),
        };
        let (name, uid) = (meta.name.clone(), meta.uid.clone());
        Self { api_version, kind, name, uid, severity, reason: reason.into(), message: message.into() }
    }

    pub fn warning(about: About<'_>, reason: &str, message: &str) -> Self {
        Self::new(about, Severity::Warning, reason, message)
    }

    pub fn of_step(node: &Meta, step: &Step) -> Self {
        let (severity, reason) = match step.action {
            Action::Added => (Severity::Normal, "TaintAdded"),
            Action::Removed => (Severity::Normal, "TaintRemoved"),
            Action::Adopted => (Severity::Normal, "TaintAdopted"),
            Action::TimedOut => (Severity::Warning, "HoldTimedOut"),
        };
        Self::new(About::Node(node), severity, reason, &step.to_string())
    }
}
