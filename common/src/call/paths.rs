//! Where each resource lives in the API.

pub const NODES: &str = "/api/v1/nodes";
pub const RULES: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules";
pub const PROBES: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessprobes";
pub const EVALUATIONS: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessevaluations";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";
pub const DAEMON_SETS: &str = "/apis/apps/v1/daemonsets";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
pub const PODS: &str = "/api/v1/pods";
pub const SECRETS: &str = "/api/v1/secrets";
pub const EVENTS: &str = "/api/v1/events";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/leases";
pub const VALIDATING_WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
pub const MUTATING_WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn named(collection: &str, name: &str) -> String {
    format!("{collection}/{}", escape(name))
}

pub fn status_of(collection: &str, name: &str) -> String {
    named(collection, name) + "/status"
}

/// The part of `collection` that is in `namespace`.
pub fn within(collection: &str, namespace: &str) -> String {
    let (group, plural) = collection.rsplit_once('/').unwrap_or_default();
    format!("{group}/namespaces/{}/{plural}", escape(namespace))
}

/// `path` with one more query parameter, unless its value is empty.
pub fn with(path: &str, key: &str, value: &str) -> String {
    match value {
        "" => path.into(),
        _ => format!("{path}{}{key}={}", if path.contains('?') { '&' } else { '?' }, escape(value)),
    }
}

/// `collection`, narrowed to the object called `name`.
pub fn only(collection: &str, name: &str) -> String {
    with(collection, "fieldSelector", &format!("metadata.name={name}"))
}
