//! NodeReadinessRule's spec. Doc comments on its fields are what `kubectl explain` prints.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cap, ConditionResult, RuleStatus, Selector, Span, Status, Stored, Taint, validate};
use crate::api::annotations::SUSPEND;

pub type Rule = Stored<RuleSpec>;

/// Which nodes to hold, with which taint, until which conditions hold.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "readiness.node.x-k8s.io",
    version = "v1alpha1",
    kind = "NodeReadinessRule",
    doc = "Keeps a taint on the selected nodes until the named node conditions hold.",
    shortname = "nrr",
    status = "RuleStatus",
    selectable = ".spec.enforcementMode",
    selectable = ".spec.taint.key",
    selectable = ".spec.dryRun",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.enforcementMode"}"#,
    printcolumn = r#"{"name":"Taint","type":"string","jsonPath":".spec.taint.key"}"#,
    printcolumn = r#"{"name":"Effect","type":"string","jsonPath":".spec.taint.effect"}"#,
    printcolumn = r#"{"name":"DryRun","type":"boolean","jsonPath":".spec.dryRun"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.nodes.matched"}"#,
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.nodes.held"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = validate::rule_cel()))]
pub struct RuleSpec {
    /// The nodes that the rule applies to. It must not be empty. Immutable.
    pub node_selector: Selector,
    /// The node conditions to wait for. Immutable.
    #[schemars(length(min = 1, max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Wanted>,
    /// Whether all conditions must hold (allOf, the default) or one is enough (anyOf). Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition_policy: Option<Policy>,
    /// The taint that a held node carries. Immutable.
    #[schemars(extend("x-kubernetes-validations" = validate::taint_cel()))]
    pub taint: Taint,
    /// continuous holds a node whenever it fails, bootstrap-only until it first passes. Immutable.
    pub enforcement_mode: Mode,
    /// Report what the rule would do, and write to no node.
    #[serde(default)]
    pub dry_run: bool,
    /// Rules that this one takes over from, with no gap, on the nodes that both select. Immutable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 253)))]
    pub replaces: Vec<String>,
    /// Hold a node that is in service only once it has failed this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_after: Option<Span>,
    /// Release a held node only once it has passed this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_after: Option<Span>,
    /// A condition whose heartbeat is older than this counts as Unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Span>,
    /// What to do about a node that stays held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Timeout>,
    /// After a reboot, void completion and count each condition only once its heartbeat has moved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rearm_on_reboot: bool,
    /// How many selected nodes, as a count or a percentage, the rule may take out of service at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_held: Option<Cap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wanted {
    /// The type of the node condition.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub kind: String,
    /// The status that the condition must have.
    pub required_status: Status,
    /// The status that stands in while the node lacks the condition. Unknown if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_status: Option<Status>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Policy {
    #[default]
    AllOf,
    AnyOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Continuous,
    BootstrapOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeout {
    /// How long a node may stay held.
    pub after: Span,
    /// Report says so in an event, the status and a metric. Release, for bootstrap-only, also lets the node go.
    #[serde(default)]
    pub action: TimeoutAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TimeoutAction {
    #[default]
    Report,
    Release,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Continuous => "continuous",
            Self::BootstrapOnly => "bootstrap-only",
        })
    }
}

impl Wanted {
    pub fn result(&self, current_status: Status) -> ConditionResult {
        let (required_status, default_status) = (self.required_status, self.default_status);
        ConditionResult { kind: self.kind.clone(), current_status, required_status, default_status }
    }
}

impl RuleSpec {
    pub fn policy(&self) -> Policy {
        self.condition_policy.unwrap_or_default()
    }

    pub fn has_delay(&self) -> bool {
        self.hold_after.is_some() || self.release_after.is_some()
    }

    pub fn is_bootstrap(&self) -> bool {
        self.enforcement_mode == Mode::BootstrapOnly
    }
}

impl Rule {
    /// The spec of a rule that is readable, not in dry run and not being deleted.
    pub fn enforcing(&self) -> Option<&RuleSpec> {
        self.spec.as_ref().ok().filter(|spec| !spec.dry_run && !self.is_deleted())
    }

    pub fn is_suspended(&self) -> bool {
        self.meta.annotations.get(SUSPEND).is_some_and(|value| value == "true")
    }

    /// Why the suspend annotation is being ignored, if it is.
    pub fn suspend_fault(&self) -> Option<String> {
        let value = self.meta.annotations.get(SUSPEND).filter(|value| !["true", "false"].contains(&value.as_str()))?;
        Some(format!(
            "Ignoring {}={:?} on rule '{}': the value must be \"true\"",
            SUSPEND,
            crate::text::clean(value, 64),
            self.name()
        ))
    }
}
