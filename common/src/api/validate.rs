//! What makes a rule invalid: as CEL for the CRD, and as Rust for files and for rules stored under a laxer CRD.
//!
//! An end-to-end test holds the two to the same verdicts.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    ALLOWED_PREFIXES, Policy, RuleSpec, Spec, Taint, TimeoutAction,
    names::{is_label_value, is_name_part},
    selector::is_filled_in_cel,
};

const EMPTY_SELECTOR: &str =
    "nodeSelector must not be empty; to select every node, require kubernetes.io/hostname to exist";
const BOOTSTRAP_DEFAULT: &str = "defaultStatus cannot be used with bootstrap-only";
const BOOTSTRAP_ANY_OF: &str = "conditionPolicy anyOf cannot be used with bootstrap-only";
const ANY_OF_DEFAULT: &str =
    "with anyOf, a defaultStatus must differ from its requiredStatus, or the rule could never hold a silent node";
const RELEASE_CONTINUOUS: &str = "timeout.action Release needs enforcementMode bootstrap-only";
const ZERO_MAX_AGE: &str = "maxAge must be at least 1s";
const PREFIX: &str = "taint key must start with 'readiness.k8s.io/', \
    'startup-taint.cluster-autoscaler.kubernetes.io/' or 'status-taint.cluster-autoscaler.kubernetes.io/'";
const SEPARATOR: &str = "taint key must have exactly one '/' separator";
const NAME_LENGTH: &str = "taint key name part must be 1-63 characters";
const NAME_SYNTAX: &str = "taint key name part must consist of alphanumeric characters, '-', '_' or '.', \
    and must start and end with an alphanumeric character";

/// Checks on immutable fields run at creation only, so that a rule stored under a laxer CRD can still go to dry run.
fn at_creation(field: &str, rule: &str, message: &str) -> Value {
    json!({"rule": format!("oldSelf.hasValue() || ({rule})"), "optionalOldSelf": true, "fieldPath": field, "message": message})
}

fn immutable(field: &str, value_of: &str) -> Value {
    json!({
        "rule": format!("({}) == ({})", value_of.replace('@', "self"), value_of.replace('@', "oldSelf")),
        "fieldPath": format!(".{field}"),
        "message": immutable_message(field),
    })
}

fn immutable_message(field: &str) -> String {
    format!("{field} is immutable; create a new rule that names this one in spec.replaces")
}

pub(super) fn rule_cel() -> Value {
    let bootstrap = "self.enforcementMode == 'bootstrap-only'";
    let any_of = "has(self.conditionPolicy) && self.conditionPolicy == 'anyOf'";
    let default_passes = "self.conditions.exists(c, has(c.defaultStatus) && c.defaultStatus == c.requiredStatus)";
    json!([
        at_creation(".nodeSelector", &is_filled_in_cel("self.nodeSelector"), EMPTY_SELECTOR),
        at_creation(".conditions", &format!("!({bootstrap} && self.conditions.exists(c, has(c.defaultStatus)))"), BOOTSTRAP_DEFAULT),
        at_creation(".conditionPolicy", &format!("!({bootstrap} && {any_of})"), BOOTSTRAP_ANY_OF),
        at_creation(".conditions", &format!("!({any_of} && {default_passes})"), ANY_OF_DEFAULT),
        {
            "rule": format!("!has(self.timeout) || self.timeout.action != 'Release' || {bootstrap}"),
            "fieldPath": ".timeout.action",
            "message": RELEASE_CONTINUOUS,
        },
        {"rule": "!has(self.maxAge) || duration(self.maxAge) >= duration('1s')", "fieldPath": ".maxAge", "message": ZERO_MAX_AGE},
        immutable("nodeSelector", "@.nodeSelector"),
        immutable("conditions", "@.conditions"),
        immutable("conditionPolicy", "has(@.conditionPolicy) ? @.conditionPolicy : 'allOf'"),
        immutable("enforcementMode", "@.enforcementMode"),
        immutable("replaces", "has(@.replaces) ? @.replaces : []"),
        immutable("taint.key", "@.taint.key"),
        immutable("taint.value", "has(@.taint.value) ? @.taint.value : ''"),
        immutable("taint.effect", "@.taint.effect"),
    ])
}

pub(super) fn taint_cel() -> Value {
    let prefixed = ALLOWED_PREFIXES.map(|prefix| format!("self.key.startsWith('{prefix}')")).join(" || ");
    let checks = [
        (prefixed.as_str(), PREFIX),
        ("!self.key.matches('/.*/')", SEPARATOR),
        ("!self.key.matches('/([^/]{64,})?$')", NAME_LENGTH),
        ("self.key.matches('(^|/)([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')", NAME_SYNTAX),
    ];
    checks.iter().map(|(rule, message)| json!({"rule": rule, "fieldPath": ".key", "message": message})).collect()
}

fn taint_fault(taint: &Taint) -> Option<String> {
    let name = taint.key.split_once('/').map_or("", |(_, name)| name);
    let checks = [
        (taint.is_allowed(), "key", PREFIX),
        (!name.contains('/'), "key", SEPARATOR),
        ((1..=63).contains(&name.len()), "key", NAME_LENGTH),
        (is_name_part(name), "key", NAME_SYNTAX),
        (is_label_value(&taint.value), "value", "a taint value must be a valid label value of at most 63 characters"),
    ];
    checks.iter().find(|(passes, ..)| !passes).map(|(_, field, message)| format!("spec.taint.{field}: {message}"))
}

impl Spec for RuleSpec {
    fn fault(&self) -> Option<String> {
        if self.conditions.is_empty() {
            return Some("spec.conditions: at least one condition is required".into());
        }
        taint_fault(&self.taint).or_else(|| Some(format!("spec.nodeSelector.{}", self.node_selector.fault()?)))
    }
}

impl RuleSpec {
    /// Why the CRD would refuse this spec as an edit of `stored`.
    pub fn edit_refusal(&self, stored: &Self) -> Option<String> {
        let sorted = |spec: &Self| {
            let mut conditions = spec.conditions.clone();
            conditions.sort_by(|first, second| first.kind.cmp(&second.kind));
            conditions
        };
        let fields = [
            ("nodeSelector", stored.node_selector != self.node_selector),
            ("conditions", sorted(stored) != sorted(self)),
            ("conditionPolicy", stored.policy() != self.policy()),
            ("enforcementMode", stored.enforcement_mode != self.enforcement_mode),
            ("replaces", stored.replaces != self.replaces),
            ("taint", stored.taint.to_string() != self.taint.to_string()),
        ];
        fields.into_iter().find(|(_, differs)| *differs).map(|(field, _)| immutable_message(field))
    }

    /// What the CRD would refuse in a spec that can be enforced all the same.
    pub fn refusals(&self) -> Vec<String> {
        let (selector, conditions) = (&self.node_selector, &self.conditions);
        let any_of = self.policy() == Policy::AnyOf;
        let kinds: BTreeSet<_> = conditions.iter().map(|wanted| &wanted.kind).collect();
        let releases = self.timeout.is_some_and(|timeout| timeout.action == TimeoutAction::Release);
        let oversized = selector.match_labels.len() > 64
            || selector.match_expressions.len() > 64
            || selector.match_expressions.iter().any(|each| each.values.len() > 5000);
        let checks = [
            (selector.is_empty(), "nodeSelector", EMPTY_SELECTOR),
            (oversized, "nodeSelector", "at most 64 labels, 64 expressions and 5000 values are allowed"),
            (conditions.len() > 32, "conditions", "at most 32 conditions are allowed"),
            (kinds.len() < conditions.len(), "conditions", "Duplicate value: each type may appear once"),
            (
                kinds.iter().any(|kind| !(1..=316).contains(&kind.chars().count())),
                "conditions",
                "a type must be 1-316 characters",
            ),
            (
                self.is_bootstrap() && conditions.iter().any(|each| each.default_status.is_some()),
                "conditions",
                BOOTSTRAP_DEFAULT,
            ),
            (self.is_bootstrap() && any_of, "conditionPolicy", BOOTSTRAP_ANY_OF),
            (
                any_of && conditions.iter().any(|each| each.default_status == Some(each.required_status)),
                "conditions",
                ANY_OF_DEFAULT,
            ),
            (releases && !self.is_bootstrap(), "timeout.action", RELEASE_CONTINUOUS),
            (self.max_age.is_some_and(|age| age.get().as_secs() == 0), "maxAge", ZERO_MAX_AGE),
            (self.replaces.len() > 32, "replaces", "at most 32 names are allowed"),
            (
                self.replaces.iter().any(|name| !(1..=253).contains(&name.len())),
                "replaces",
                "a name must be 1-253 characters",
            ),
        ];
        checks
            .iter()
            .filter(|(fails, ..)| *fails)
            .map(|(_, field, message)| format!("spec.{field}: {message}"))
            .collect()
    }
}
