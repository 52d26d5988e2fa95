//! NodeReadinessProbe: a check that the agent makes on its own node, published as a node condition.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Condition, Node, Pod, Selector, Span, Spec, Stored,
    names::{is_label_key, is_label_key_in_cel},
};

pub type Probe = Stored<ProbeSpec>;

const NEEDS_PREFIX: &str = "conditionType must be a qualified name with a domain prefix, such as example.com/CNIReady";

/// Where to check what, and the condition that reports the result.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "readiness.node.x-k8s.io",
    version = "v1alpha1",
    kind = "NodeReadinessProbe",
    doc = "A check that each selected node's agent makes, and publishes as a node condition.",
    shortname = "nrp",
    status = "ProbeStatus",
    selectable = ".spec.conditionType",
    printcolumn = r#"{"name":"Condition","type":"string","jsonPath":".spec.conditionType"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.nodes.matched"}"#,
    printcolumn = r#"{"name":"Passing","type":"integer","jsonPath":".status.nodes.passing"}"#,
    printcolumn = r#"{"name":"Failing","type":"integer","jsonPath":".status.nodes.failing"}"#,
    printcolumn = r#"{"name":"Unknown","type":"integer","jsonPath":".status.nodes.unknown"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = probe_cel()))]
pub struct ProbeSpec {
    /// The nodes to check. It must not be empty.
    pub node_selector: Selector,
    /// The type of the node condition to publish. It needs a domain prefix. Immutable.
    #[schemars(length(max = 316))]
    pub condition_type: String,
    /// The time between checks, at least 1s.
    #[serde(default = "seconds::<10>")]
    pub period: Span,
    /// How long one check may take.
    #[serde(default = "seconds::<1>")]
    pub timeout: Span,
    /// Failures in a row that turn True into False.
    #[serde(default = "count::<3>")]
    #[schemars(range(min = 1, max = 1000))]
    pub failure_threshold: u32,
    /// Successes in a row that make the condition True.
    #[serde(default = "count::<1>")]
    #[schemars(range(min = 1, max = 1000))]
    pub success_threshold: u32,
    #[serde(flatten)]
    pub check: Check,
}

/// The fields of `ProbeSpec` beside its check.
const COMMON_FIELDS: [&str; 6] =
    ["nodeSelector", "conditionType", "period", "timeout", "failureThreshold", "successThreshold"];

fn seconds<const N: u64>() -> Span {
    Span::from_secs(N)
}

fn count<const N: u32>() -> u32 {
    N
}

fn probe_cel() -> Value {
    let filled = |field: &str| format!("has(self.nodeSelector.{field}) && size(self.nodeSelector.{field}) > 0");
    let checks = [
        (
            format!("{} || {}", filled("matchLabels"), filled("matchExpressions")),
            ".nodeSelector",
            "nodeSelector must not be empty",
        ),
        (
            format!("self.conditionType.contains('/') && {}", is_label_key_in_cel("self.conditionType")),
            ".conditionType",
            NEEDS_PREFIX,
        ),
        ("self.conditionType == oldSelf.conditionType".into(), ".conditionType", "conditionType is immutable"),
        ("duration(self.period) >= duration('1s')".into(), ".period", "period must be at least 1s"),
        ("duration(self.timeout) >= duration('1ms')".into(), ".timeout", "timeout must be at least 1ms"),
    ];
    checks.iter().map(|(rule, field, message)| json!({"rule": rule, "fieldPath": field, "message": message})).collect()
}

/// The CRD's "exactly one check" rule is derived from these variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    Http(HttpCheck),
    Tcp(TcpCheck),
    DaemonSet(DaemonSetCheck),
    CsiDriver(NameCheck),
    Resource(ResourceCheck),
    Process(NameCheck),
    KernelModule(NameCheck),
    Mount(PathCheck),
    Pressure(PressureCheck),
    File(PathCheck),
}

impl Check {
    /// Whether it judges objects in the API, and so knows no more than the API server does.
    pub fn reads_the_api(&self) -> bool {
        matches!(self, Self::DaemonSet(_) | Self::CsiDriver(_) | Self::Resource(_))
    }
}

/// Passes when a GET on this node answers 2xx. Redirects are not followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpCheck {
    #[schemars(range(min = 1))]
    pub port: u16,
    #[serde(default = "root")]
    #[schemars(length(max = 2048), pattern(r#"^/[!$-;=?-_a-z|~]*$"#))]
    pub path: String,
    /// With HTTPS, the certificate is not verified.
    #[serde(default)]
    pub scheme: Scheme,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub headers: Vec<Header>,
    #[serde(default)]
    pub address: Address,
}

fn root() -> String {
    "/".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    #[schemars(length(max = 128), pattern(r"^[-A-Za-z0-9_]+$"))]
    pub name: String,
    #[schemars(length(max = 4096), pattern(r"^[ -~]*$"))]
    pub value: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Address {
    #[default]
    Loopback,
    NodeIP,
}

/// Passes when a port on this node accepts a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TcpCheck {
    #[schemars(range(min = 1))]
    pub port: u16,
    #[serde(default)]
    pub address: Address,
}

/// Passes when the DaemonSet's pod on this node is Ready and not terminating.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.selector)", "message": NAME_OR_SELECTOR},
    {
        "rule": format!("!has(self.selector) || {}", super::selector::is_filled_in_cel("self.selector")),
        "message": "selector must not be empty",
    },
]))]
pub struct DaemonSetCheck {
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// Labels of the pod, for a DaemonSet whose name varies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

const NAME_OR_SELECTOR: &str = "exactly one of name and selector is required";

impl DaemonSetCheck {
    /// Whether `pod`, of the DaemonSet called `owner`, is one that this check looks for.
    pub fn selects(&self, owner: &str, pod: &Pod) -> bool {
        self.name.as_deref() == Some(owner)
            || self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
    }
}

/// Passes when the node has something of this name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameCheck {
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
}

/// Passes when the host has something at this absolute path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathCheck {
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = [{
        "rule": "self.startsWith('/') && !self.matches('/[.][.](/|$)')",
        "message": "path must be absolute, with no '..'",
    }]))]
    pub path: String,
}

/// Passes when the node's allocatable has enough of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceCheck {
    #[schemars(length(min = 1, max = 317))]
    pub name: String,
    /// A quantity, such as 8 or 2Gi.
    #[serde(default = "one")]
    #[schemars(schema_with = "quantity_schema")]
    pub min: IntOrString,
}

impl ResourceCheck {
    pub fn minimum(&self) -> String {
        match &self.min {
            IntOrString::Int(count) => count.to_string(),
            IntOrString::String(quantity) => quantity.clone(),
        }
    }
}

fn one() -> IntOrString {
    IntOrString::Int(1)
}

fn quantity_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [{
            "rule": "type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^[0-9]{1,18}([.][0-9]{1,9})?([mkMGTPE]|[KMGTPE]i)?$')",
            "message": "min must be a quantity, such as 8 or 2Gi",
        }],
    })
}

/// Passes when the host's "some avg60" stall time is at most max percent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PressureCheck {
    pub resource: Pressure,
    #[schemars(range(min = 0, max = 100))]
    pub max: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pressure {
    Cpu,
    Memory,
    Io,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProbeStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The selected nodes, by the status of the condition. An absent condition is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<ProbeCounts>,
    /// Ready and Conflict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProbeCounts {
    pub matched: usize,
    pub passing: usize,
    pub failing: usize,
    pub unknown: usize,
}

/// Whether a probe may write a condition of this type. Kubelet's own have no prefix.
pub fn is_probe_condition(kind: &str) -> bool {
    kind.contains('/') && is_label_key(kind)
}

/// The entry in a strategic merge patch that takes a probe's condition off `node`, if it is there.
pub fn condition_removal(node: &Node, kind: &str) -> Option<Value> {
    (is_probe_condition(kind) && node.condition(kind).is_some()).then(|| json!({"type": kind, "$patch": "delete"}))
}

impl Spec for ProbeSpec {
    fn fault(&self) -> Option<String> {
        if !is_probe_condition(&self.condition_type) {
            return Some(format!("spec.conditionType: {NEEDS_PREFIX}"));
        }
        if self.period < Span::from_secs(1) {
            return Some("spec.period: period must be at least 1s".into());
        }
        if matches!(&self.check, Check::DaemonSet(check) if check.name.is_some() == check.selector.is_some()) {
            return Some(format!("spec.daemonSet: {NAME_OR_SELECTOR}"));
        }
        Some(format!("spec.nodeSelector.{}", self.node_selector.fault()?))
    }

    fn note_flattened(spec: &Value, note: &mut impl FnMut(serde_ignored::Path<'_>)) {
        use serde_ignored::Path;
        let mut has_check = false;
        let fields = spec.as_object().into_iter().flatten();
        for (key, value) in fields.filter(|(key, _)| !COMMON_FIELDS.contains(&key.as_str())) {
            let field = Path::Map { parent: &Path::Root, key: key.clone() };
            let is_the_check = !has_check
                && serde_ignored::deserialize::<_, _, Check>(&json!({key: value}), |inner| {
                    note(Path::Map { parent: &field, key: inner.to_string().trim_start_matches("?.").into() })
                })
                .is_ok();
            has_check |= is_the_check;
            if !is_the_check {
                note(field);
            }
        }
    }
}

impl ProbeSpec {
    /// By when an agent that starts the probe at `start` has published a result, if the check passes.
    pub fn first_result_by(&self, start: Timestamp) -> Timestamp {
        let runs = (self.period.get() + self.timeout.get()).saturating_mul(self.success_threshold.saturating_sub(1));
        let fetching_and_publishing = Duration::from_secs(15);
        start.checked_add(runs + self.timeout.get() + fetching_and_publishing).unwrap_or(Timestamp::MAX)
    }

    /// What the CRD's own rules would refuse in a spec that can be run all the same.
    pub fn refusals(&self) -> Vec<String> {
        let fault = match &self.check {
            Check::Mount(PathCheck { path }) | Check::File(PathCheck { path }) => (!path.starts_with('/')
                || path.split('/').any(|step| step == ".."))
            .then(|| "path must be absolute, with no '..'".into()),
            Check::DaemonSet(DaemonSetCheck { selector: Some(selector), .. }) => {
                selector.fault().or_else(|| selector.is_empty().then(|| "daemonSet.selector must not be empty".into()))
            }
            Check::Resource(check) => super::quantity(&check.minimum())
                .is_none_or(|min| min < 0.)
                .then(|| "min must be a quantity, such as 8 or 2Gi".into()),
            _ => None,
        };
        let plain = [
            (self.node_selector.is_empty(), "nodeSelector must not be empty"),
            (self.timeout.get().as_millis() == 0, "timeout must be at least 1ms"),
        ];
        let plain = plain.into_iter().filter(|(fails, _)| *fails).map(|(_, why)| why.into());
        plain.chain(fault).map(|why: String| format!("spec: {why}")).collect()
    }
}

impl Probe {
    /// Whether it selects `node`, and no older one of `probes` publishes its condition there.
    pub fn publishes_on(&self, node: &Node, probes: &[std::sync::Arc<Self>]) -> bool {
        let winner = |spec: &ProbeSpec| publisher(probes.iter().map(AsRef::as_ref), node, &spec.condition_type);
        self.selecting(node).and_then(winner).is_some_and(|winner| winner.uid() == self.uid())
    }

    /// Whether it selects `node`, but has fields that this build does not know.
    pub fn is_too_new_on(&self, node: &Node) -> bool {
        !self.unknown_fields.is_empty() && self.selecting(node).is_some()
    }

    /// The spec, if this probe is to run on `node`.
    pub fn selecting(&self, node: &Node) -> Option<&ProbeSpec> {
        self.spec.as_ref().ok().filter(|spec| !self.is_deleted() && spec.node_selector.matches(&node.meta.labels))
    }
}

/// The probe that publishes condition `kind` on `node`: of several, the oldest.
pub fn publisher<'a>(probes: impl IntoIterator<Item = &'a Probe>, node: &Node, kind: &str) -> Option<&'a Probe> {
    let rivals =
        probes.into_iter().filter(|probe| probe.selecting(node).is_some_and(|spec| spec.condition_type == kind));
    rivals.min_by_key(|probe| (probe.meta.creation_timestamp, probe.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_field_is_noticed_wherever_it_is() {
        let known = json!({"nodeSelector": {}, "conditionType": "x/A", "http": {"port": 1, "headers": []}});
        let every_field = serde_json::to_value(ProbeSpec::deserialize(&known).unwrap()).unwrap();
        let table = [
            (json!({}), &[][..]),
            (json!({"http": {"port": 1, "body": "ok"}}), &["spec.http.body"]),
            (
                json!({"http": {"port": 1, "headers": [{"name": "a", "value": "", "from": 1}]}}),
                &["spec.http.headers.0.from"],
            ),
            (json!({"delay": "1s"}), &["spec.delay"]),
            (json!({"tcp": {"port": 1}}), &["spec.tcp"]),
            (json!({"nodeSelector": {"matchFields": []}}), &["spec.nodeSelector.matchFields"]),
        ];
        for (changes, unknown) in table {
            let mut spec = every_field.clone();
            changes.as_object().unwrap().iter().for_each(|(key, value)| spec[key] = value.clone());
            assert_eq!(Probe::read(Default::default(), &spec).unknown_fields, unknown);
        }
    }
}
