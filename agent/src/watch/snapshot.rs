//! One version of the agent's own Node.

use std::{collections::BTreeMap, net::IpAddr};

use readiness_common::api::{Node, Status};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The Node, and what only probes need of it.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Snapshot {
    pub node: Node,
    pub facts: Facts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub allocatable: BTreeMap<String, String>,
    addresses: Vec<NodeAddress>,
    /// Kubelet says so, or has gone quiet.
    #[serde(skip)]
    pub not_ready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct NodeAddress {
    r#type: String,
    address: String,
}

impl Facts {
    /// The internal addresses, one for each family on a dual-stack node, or else the external ones.
    pub fn ips(&self) -> Vec<IpAddr> {
        let of = |kind| -> Vec<_> {
            self.addresses
                .iter()
                .filter(|each| each.r#type == kind)
                .filter_map(|each| each.address.parse().ok())
                .collect()
        };
        Some(of("InternalIP")).filter(|found| !found.is_empty()).unwrap_or_else(|| of("ExternalIP"))
    }
}

impl TryFrom<Box<RawValue>> for Snapshot {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct WithFacts {
            #[serde(default)]
            status: Facts,
        }
        let node: Node = serde_json::from_str(raw.get())?;
        let not_ready = node.condition("Ready").is_some_and(|ready| ready.status != Status::True);
        Ok(Self { node, facts: Facts { not_ready, ..serde_json::from_str::<WithFacts>(raw.get())?.status } })
    }
}
