//! The loop: take in whatever changed, then write what that calls for. Nothing polls.

use std::convert::Infallible;

use readiness_common::{
    api::{ProbeSpec, RuleSpec},
    client::{Client, paths, watch::Lists},
    daemon::until,
};

use crate::{
    catalog::Catalog,
    enforce::Enforcer,
    own_node::OwnNode,
    probes::{Host, Prober},
    view::{Feed, View},
};

pub async fn run(client: Client, name: &str, host: Host, view: View) -> Infallible {
    let mut node = OwnNode::watch(&client, name, &view);
    // With an older etcd a live list decodes every rule's status, which a fleet that starts at once cannot afford.
    // So the enforcer asks for one only if it has something to write.
    let mut rules = Catalog::<RuleSpec>::watch(&client, paths::RULES, Feed::Rules, Lists::Cached, &view);
    let mut probes = Catalog::<ProbeSpec>::watch(&client, paths::PROBES, Feed::Probes, Lists::Live, &view);
    let mut enforcer = Enforcer::new(&client, &view);
    let mut prober = Prober::new(&client, host, &view);
    loop {
        node.catch_up().await;
        rules.catch_up().await;
        probes.take_waiting();
        view.show(node.current(), rules.settled(), probes.settled());
        // The enforcer must know which conditions are behind their checks.
        prober.follow(&node, &probes, enforcer.demands());
        // Taints come first. After a call, all start over from the Node that it returned.
        if enforcer.act(&mut node, &mut rules, &prober).await
            || probes.catch_up().await
            || prober.publish(&mut node, enforcer.demands()).await
        {
            continue;
        }
        let deadlines = [node.deadline(), rules.deadline(), probes.deadline(), enforcer.deadline(), prober.deadline()];
        tokio::select! {
            () = node.changed() => {}
            () = rules.changed() => {}
            () = probes.changed() => {}
            () = prober.changed() => {}
            () = until(deadlines.into_iter().flatten().min()) => {}
        }
    }
}
