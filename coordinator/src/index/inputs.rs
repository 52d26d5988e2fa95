//! All that a node's summary depends on, besides the node and the time.

use std::sync::Arc;

use jiff::Timestamp;
use readiness_common::{
    api::{DaemonSet, Probe, Rule, Selector},
    plan::NewRules,
};

#[derive(Clone, Default)]
pub struct Inputs {
    pub rules: Vec<Arc<Rule>>,
    pub probes: Vec<Arc<Probe>>,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    pub coverage: Selector,
    pub new_rules: NewRules,
    /// When this replica last got the API server back.
    pub outage_ended: Option<Timestamp>,
}

impl Inputs {
    /// That of the rule or the probe with this UID.
    pub fn name_of(&self, uid: &str) -> Option<&str> {
        let mut all = self.rules.iter().map(|rule| &rule.meta).chain(self.probes.iter().map(|probe| &probe.meta));
        all.find(|meta| meta.uid == uid).map(|meta| meta.name.as_str())
    }
}
