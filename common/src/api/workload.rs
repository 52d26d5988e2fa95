//! The parts of Pods and DaemonSets that say where they can run.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Labels, Meta, Node, Taint};
use crate::toleration::{self, Toleration};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "wire::Pod")]
pub struct Pod {
    pub meta: Meta,
    /// The name of the DaemonSet that controls it.
    pub daemon_set: Option<String>,
    pub node_name: String,
    pub tolerations: Vec<Toleration>,
    pub ready: bool,
    pub finished: bool,
    /// When, by its node's clock, it last turned Ready or started a container.
    pub last_start: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "wire::DaemonSet")]
pub struct DaemonSet {
    pub meta: Meta,
    /// Its pods, with the tolerations that its controller adds.
    pub pod: Pod,
    node_selector: Labels,
    /// Required node affinity: one of the terms must match.
    terms: Option<Vec<wire::Term>>,
}

impl DaemonSet {
    /// `namespace/name`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.meta.namespace, self.meta.name)
    }

    /// Whether it would run on `node` if that had no taints.
    pub fn targets(&self, node: &Node) -> bool {
        let labels = &node.meta.labels;
        let matches = |term: &wire::Term| {
            !(term.match_expressions.is_empty() && term.match_fields.is_empty())
                && term.match_expressions.iter().all(|each| each.accepts(labels.get(&each.key).map(String::as_str)))
                && term.match_fields.iter().all(|each| each.accepts(Some(node.name())))
        };
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(matches))
    }

    pub fn is_blocked_by(&self, taint: &Taint) -> bool {
        toleration::blocks(taint, &self.pod.tolerations)
    }

    /// Whether `taint` is what keeps it off `node`, where it would otherwise run.
    pub fn is_kept_off(&self, node: &Node, taint: &Taint) -> bool {
        // Taints under Kubernetes' own prefixes come and go; any other foreign one keeps it away for good.
        let lasting = |other: &&Taint| {
            !other.is_allowed()
                && !other.key.starts_with("node.kubernetes.io/")
                && !other.key.starts_with("node.cloudprovider.")
        };
        self.is_blocked_by(taint)
            && self.targets(node)
            && !node.taints.iter().filter(lasting).any(|other| self.is_blocked_by(other))
    }
}

mod wire {
    use serde::Deserialize;

    use super::{Labels, Meta, Toleration, toleration};

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub struct Pod {
        metadata: serde_json::Value,
        spec: PodSpec,
        status: PodStatus,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct PodSpec {
        node_name: String,
        host_network: bool,
        node_selector: Labels,
        affinity: serde_json::Value,
        tolerations: Vec<Toleration>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct PodStatus {
        phase: String,
        conditions: Vec<crate::api::NodeCondition>,
        #[serde(rename = "containerStatuses")]
        containers: Vec<serde_json::Value>,
    }

    #[derive(Deserialize)]
    pub struct DaemonSet {
        metadata: Meta,
        spec: DaemonSetSpec,
    }

    #[derive(Deserialize)]
    struct DaemonSetSpec {
        template: Pod,
    }

    #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub struct Term {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }

    #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    pub struct Requirement {
        pub key: String,
        operator: String,
        values: Vec<String>,
    }

    impl Requirement {
        pub fn accepts(&self, value: Option<&str>) -> bool {
            let listed = self.values.iter().any(|candidate| Some(candidate.as_str()) == value);
            let number = |text: Option<&str>| text?.parse::<i64>().ok();
            let numbers = number(value).zip(number(self.values.first().map(String::as_str)));
            match self.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                "Gt" => numbers.is_some_and(|(found, bound)| found > bound),
                "Lt" => numbers.is_some_and(|(found, bound)| found < bound),
                _ => false,
            }
        }
    }

    impl From<Pod> for super::Pod {
        fn from(pod: Pod) -> Self {
            let mut owners = pod.metadata["ownerReferences"].as_array().into_iter().flatten();
            let owner = owners.find(|owner| owner["kind"] == "DaemonSet" && owner["controller"] == true);
            let ready = pod.status.conditions.iter().find(|each| each.kind == "Ready");
            let running = pod.status.containers.iter().map(|container| &container["state"]["running"]);
            let starts = running.filter_map(|state| crate::api::parse_time(state["startedAt"].as_str()?));
            Self {
                daemon_set: owner.and_then(|owner| owner["name"].as_str()).map(Into::into),
                meta: Meta::deserialize(&pod.metadata).unwrap_or_default(),
                node_name: pod.spec.node_name,
                tolerations: pod.spec.tolerations,
                ready: ready.is_some_and(|ready| ready.status == crate::api::Status::True),
                last_start: starts.chain(ready.and_then(|ready| ready.last_transition_time)).max(),
                finished: matches!(pod.status.phase.as_str(), "Succeeded" | "Failed"),
            }
        }
    }

    impl From<DaemonSet> for super::DaemonSet {
        fn from(set: DaemonSet) -> Self {
            let mut template = set.spec.template;
            let required = &template.spec.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
            let terms = Vec::deserialize(&required["nodeSelectorTerms"]).ok();
            template.spec.tolerations.extend(toleration::added_to_daemon_sets(template.spec.host_network));
            let node_selector = std::mem::take(&mut template.spec.node_selector);
            Self { meta: set.metadata, pod: template.into(), node_selector, terms }
        }
    }
}
