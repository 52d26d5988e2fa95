//! `csiDriver`: this node's CSINode lists the driver.

use readiness_common::{
    api::{Meta, NameCheck},
    cache::Object,
    client::paths,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Checker, Context, Leftovers, Outcome,
    watched::{Judge, watched},
};

struct Driver {
    name: String,
    node_uid: String,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct CsiNode {
    metadata: Meta,
    /// The UID of the Node that it belongs to, if it names one.
    owner: Option<String>,
    drivers: Vec<String>,
}

impl TryFrom<Value> for CsiNode {
    type Error = serde_json::Error;

    fn try_from(object: Value) -> Result<Self, Self::Error> {
        let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let drivers = object["spec"]["drivers"].as_array().into_iter().flatten();
        Ok(Self {
            metadata: Meta::deserialize(&object["metadata"])?,
            owner: owners.find(|owner| owner["kind"] == "Node").and_then(|owner| owner["uid"].as_str()).map(Into::into),
            drivers: drivers.filter_map(|driver| driver["name"].as_str()).map(Into::into).collect(),
        })
    }
}

impl Object for CsiNode {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

pub fn checker(check: NameCheck, context: &Context, leftovers: Leftovers) -> Box<dyn Checker> {
    let driver = Driver { name: check.name, node_uid: leftovers.node_uid };
    watched(context, paths::only(paths::CSI_NODES, &context.node), driver)
}

impl Judge for Driver {
    type Object = CsiNode;
    const RESOURCE: &str = "csinodes";

    fn judge<'a>(&mut self, mut nodes: impl Iterator<Item = &'a CsiNode>) -> Outcome {
        let Self { name, node_uid } = self;
        match nodes.find(|node| node.drivers.contains(name)) {
            Some(CsiNode { owner: Some(owner), .. }) if owner != node_uid => {
                Leftovers::outcome("the CSINode belongs to an earlier Node of this name")
            }
            Some(_) => Outcome::passed(format!("CSI driver {name} is registered")),
            None => Outcome::failed("NotFound", format!("CSI driver {name} is not in this node's CSINode")),
        }
    }

    fn forbidden(&self) -> String {
        "the agent may not read CSINodes".into()
    }
}
