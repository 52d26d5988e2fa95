//! `daemonSet`: its pod on this node is Ready and not terminating.

use std::collections::BTreeMap;

use jiff::Timestamp;
use readiness_common::{
    api::{DaemonSetCheck, Pod},
    client::paths,
};

use super::{
    Checker, Context, Leftovers, Outcome,
    watched::{Judge, watched},
};

struct DaemonSets {
    check: DaemonSetCheck,
    leftovers: Leftovers,
    /// By UID, the `last_start` of each pod whose status looked left over at first sight, and has not changed since.
    suspects: Option<BTreeMap<String, Option<Timestamp>>>,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Terminating,
    NotReady,
    Leftover,
    Ready,
}

pub fn checker(check: DaemonSetCheck, context: &Context, leftovers: Leftovers) -> Box<dyn Checker> {
    let here = paths::with(
        &paths::within(paths::PODS, &check.namespace),
        "fieldSelector",
        &format!("spec.nodeName={}", context.node),
    );
    let labels = check.selector.as_ref().map(ToString::to_string).unwrap_or_default();
    watched(context, paths::with(&here, "labelSelector", &labels), DaemonSets { check, leftovers, suspects: None })
}

impl DaemonSets {
    fn update_suspects(&mut self, pods: &[&Pod]) {
        let is_as_before = |pod: &Pod| {
            self.suspects.as_ref().is_none_or(|suspects| suspects.get(&pod.meta.uid) == Some(&pod.last_start))
        };
        let suspects = pods.iter().filter(|pod| pod.ready && is_as_before(pod) && self.leftovers.may_include(pod));
        self.suspects = Some(suspects.map(|pod| (pod.meta.uid.clone(), pod.last_start)).collect());
    }

    fn standing(&self, pod: &Pod) -> Standing {
        if pod.meta.deletion_timestamp.is_some() {
            Standing::Terminating
        } else if !pod.ready || pod.finished {
            Standing::NotReady
        } else if self.suspects.as_ref().is_some_and(|suspects| suspects.contains_key(&pod.meta.uid)) {
            Standing::Leftover
        } else {
            Standing::Ready
        }
    }
}

impl Judge for DaemonSets {
    type Object = Pod;
    const RESOURCE: &str = "pods";

    fn judge<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) -> Outcome {
        let is_selected = |pod: &&Pod| pod.daemon_set.as_ref().is_some_and(|owner| self.check.selects(owner, pod));
        let pods: Vec<_> = pods.filter(is_selected).collect();
        self.update_suspects(&pods);
        // During a surge a DaemonSet has two pods, and the better one counts.
        let mut sets = BTreeMap::new();
        for pod in pods {
            let best = sets.entry(pod.daemon_set.as_deref().unwrap_or_default()).or_insert(Standing::Terminating);
            *best = self.standing(pod).max(*best);
        }
        let DaemonSetCheck { namespace, name, selector } = &self.check;
        let set = |which: &str| format!("DaemonSet {namespace}/{which}");
        let all =
            set(&name.clone().or(selector.as_ref().map(|selector| format!("{{{selector}}}"))).unwrap_or_default());
        // A leftover is named first, since its reason is what carries the suspicion over a restart of the agent.
        match sets.into_iter().min_by_key(|(_, standing)| (*standing != Standing::Leftover, *standing)) {
            None => Outcome::failed("NoPod", format!("{all} has no pod on this node")),
            Some((_, Standing::Ready)) => Outcome::passed(format!("the pod of {all} is Ready")),
            Some((name, Standing::Leftover)) => Leftovers::outcome(format!(
                "the status of the pod of {} dates from before the node's reboot or registration",
                set(name)
            )),
            Some((name, Standing::NotReady)) => {
                Outcome::failed("PodNotReady", format!("the pod of {} is not Ready", set(name)))
            }
            Some((name, Standing::Terminating)) => {
                Outcome::failed("PodTerminating", format!("the pod of {} is terminating", set(name)))
            }
        }
    }

    fn forbidden(&self) -> String {
        format!("the agent may not read pods in {}; add it to the chart's pod namespaces", self.check.namespace)
    }
}
