//! Whether a pod tolerates a taint, exactly as kube-scheduler decides it.

use serde::Deserialize;

use crate::api::{Effect, Taint};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
    toleration_seconds: Option<i64>,
}

impl Toleration {
    fn matches(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect.to_string())
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                _ => false,
            }
    }
}

/// Whether `taint` keeps a pod with these tolerations off a node. A pod fits only if no taint does.
pub fn blocks(taint: &Taint, tolerations: &[Toleration]) -> bool {
    taint.effect != Effect::PreferNoSchedule && !tolerations.iter().any(|toleration| toleration.matches(taint))
}

/// After how many seconds `taint` evicts a running pod, if it does. The first matching toleration decides.
pub fn evicts_after(taint: &Taint, tolerations: &[Toleration]) -> Option<i64> {
    if taint.effect != Effect::NoExecute {
        return None;
    }
    let first = tolerations.iter().find(|toleration| toleration.matches(taint));
    first.map_or(Some(0), |toleration| Some(toleration.toleration_seconds?.max(0)))
}

/// The toleration that lets a pod past `taint`, as one line of YAML.
pub fn mend(taint: &Taint) -> String {
    format!("{{key: {}, operator: Exists, effect: {}}}", taint.key, taint.effect)
}

/// What the DaemonSet controller adds to each of its pods.
pub(crate) fn added_to_daemon_sets(host_network: bool) -> impl Iterator<Item = Toleration> {
    let evicting = ["not-ready", "unreachable"].map(|name| (name, Effect::NoExecute));
    let blocking = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].into_iter();
    let blocking = blocking.chain(host_network.then_some("network-unavailable")).map(|name| (name, Effect::NoSchedule));
    evicting.into_iter().chain(blocking).map(|(name, effect)| Toleration {
        key: format!("node.kubernetes.io/{name}"),
        operator: "Exists".into(),
        effect: effect.to_string(),
        ..Toleration::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn tolerations_match_as_in_the_scheduler() {
        let taint = from_value(json!({"key": "k", "value": "v", "effect": "NoExecute"})).unwrap();
        let table = [
            (json!([]), true, Some(0)),
            (json!([{"operator": "Exists"}]), false, None),
            (json!([{"key": "k", "value": "v"}]), false, None),
            (json!([{"key": "k"}]), true, Some(0)),
            (json!([{"key": "k", "operator": "Exists", "effect": "NoSchedule"}]), true, Some(0)),
            (json!([{"key": "k", "operator": "Gt", "value": "v"}]), true, Some(0)),
            (
                json!([{"key": "k", "operator": "Exists", "tolerationSeconds": 30}, {"operator": "Exists"}]),
                false,
                Some(30),
            ),
        ];
        for (input, blocked, evicted) in table {
            let tolerations: Vec<Toleration> = from_value(input.clone()).unwrap();
            assert_eq!(
                (blocks(&taint, &tolerations), evicts_after(&taint, &tolerations)),
                (blocked, evicted),
                "{input}"
            );
        }
    }
}
