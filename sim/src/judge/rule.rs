//! A rule's JSON, and what docs/rules.md says that it means.

use std::rc::Rc;

use serde_json::Value;

use super::node::{BOOT, Node, items, text, time};
use crate::{
    clock::{Millis, SECOND},
    store::Version,
};

#[derive(Clone)]
pub struct Rule(pub Rc<Version>);

/// How one of a rule's conditions stands on a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Good,
    Wrong,
    Absent,
    /// It is as wanted, but its heartbeat ran out at this time.
    Stale(Millis),
    BeforeReboot,
}

impl Rule {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn uid(&self) -> &str {
        text(&self.0.json["metadata"]["uid"])
    }

    pub fn created(&self) -> Millis {
        time(&self.0.json["metadata"]["creationTimestamp"]).unwrap_or_default()
    }

    pub fn is_unedited(&self) -> bool {
        self.0.json["metadata"]["generation"] == 1
    }

    pub fn spec(&self) -> &Value {
        &self.0.json["spec"]
    }

    pub fn taint(&self) -> &str {
        text(&self.spec()["taint"]["key"])
    }

    pub fn is_bootstrap(&self) -> bool {
        self.spec()["enforcementMode"] == "bootstrap-only"
    }

    pub fn rearms(&self) -> bool {
        self.spec()["rearmOnReboot"] == true
    }

    pub fn is_deleted(&self) -> bool {
        !self.0.json["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn is_enforcing(&self) -> bool {
        self.spec()["dryRun"] != true && !self.is_deleted()
    }

    pub fn is_suspended(&self) -> bool {
        self.0.json["metadata"]["annotations"]["readiness.k8s.io/suspend"] == "true"
    }

    /// The value of a field such as `holdAfter`.
    pub fn duration(&self, field: &str) -> Option<Millis> {
        seconds(&self.spec()[field])
    }

    /// After how long a hold ends by `timeout.action: Release`.
    pub fn gives_up_after(&self) -> Option<Millis> {
        seconds(&self.spec()["timeout"]["after"]).filter(|_| self.spec()["timeout"]["action"] == "Release")
    }

    pub fn cap(&self, selected: usize) -> Option<usize> {
        let percent = |text: &str| Some((text.strip_suffix('%')?.parse::<usize>().ok()? * selected).div_ceil(100));
        let cap = &self.spec()["maxHeld"];
        cap.as_u64().map(|count| count as usize).or_else(|| percent(cap.as_str()?))
    }

    pub fn selects(&self, node: Node<'_>) -> bool {
        let mut labels = self.spec()["nodeSelector"]["matchLabels"].as_object().into_iter().flatten();
        labels.all(|(key, value)| node.0["metadata"]["labels"][key] == *value)
    }

    pub fn replaces(&self, other: &Self) -> bool {
        items(&self.spec()["replaces"]).iter().any(|name| name == other.name())
    }

    /// Whether one of the two names the other.
    pub fn is_next_of_kin(&self, other: &Self) -> bool {
        self.replaces(other) || other.replaces(self)
    }

    /// Whether the two could be related at all.
    pub fn is_in_family_of(&self, other: &Self) -> bool {
        self.name()[..1] == other.name()[..1]
    }

    /// Whether it is the one of `rules` that has the say on the node.
    pub fn decides(&self, node: Node<'_>, rules: &[Self]) -> bool {
        let displaces = |newer: &Self| newer.is_enforcing() && newer.selects(node) && newer.replaces(self);
        self.is_enforcing() && self.selects(node) && !rules.iter().any(displaces)
    }

    /// The type of each condition, and how it stands at a time. With none, no heartbeat is too old.
    pub fn standings<'a>(&'a self, node: Node<'_>, at: Option<Millis>) -> Vec<(&'a str, Standing)> {
        let boot = node.note(BOOT, self.uid()).filter(|_| self.rearms());
        let standing = |wanted: &Value| {
            let Some(found) = node.condition(text(&wanted["type"])) else {
                return if wanted["defaultStatus"] == wanted["requiredStatus"] {
                    Standing::Good
                } else {
                    Standing::Absent
                };
            };
            let expiry = time(&found["lastHeartbeatTime"]).zip(self.duration("maxAge")).map(|(beat, age)| beat + age);
            match expiry.filter(|expiry| Some(*expiry) <= at) {
                _ if boot.as_ref().is_some_and(|boot| is_from_before(found, boot, node)) => Standing::BeforeReboot,
                _ if found["status"] != wanted["requiredStatus"] => Standing::Wrong,
                Some(expiry) => Standing::Stale(expiry),
                None => Standing::Good,
            }
        };
        items(&self.spec()["conditions"]).iter().map(|wanted| (text(&wanted["type"]), standing(wanted))).collect()
    }

    /// Whether the node passes, given which of its conditions are good.
    pub fn accepts(&self, standings: &[(&str, Standing)], is_good: impl Fn(&str, Standing) -> bool) -> bool {
        let mut goods = standings.iter().map(|(kind, standing)| is_good(kind, *standing));
        if self.spec()["conditionPolicy"] == "anyOf" { goods.any(|good| good) } else { goods.all(|good| good) }
    }

    pub fn passes(&self, node: Node<'_>, at: Option<Millis>) -> bool {
        self.accepts(&self.standings(node, at), |_, standing| standing == Standing::Good)
    }
}

/// Whether a boot note says that the condition has not been written since a reboot.
pub fn is_from_before(condition: &Value, boot: &Value, node: Node<'_>) -> bool {
    boot["bootID"] != *node.boot_id() || boot["awaiting"][text(&condition["type"])] == condition["lastHeartbeatTime"]
}

fn seconds(value: &Value) -> Option<Millis> {
    Some(value.as_str()?.strip_suffix('s')?.parse::<Millis>().ok()? * SECOND)
}
