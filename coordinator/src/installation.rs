//! Occasional looks at the installation itself.

use std::{convert::Infallible, time::Duration};

use readiness_common::{
    api::{INSTALL_CRDS, UPSTREAM_LEASE, crds},
    client::{Client, Error, optional, paths},
    lease,
};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    coordinator::Input,
    readiness::{Readiness, Subject},
};

pub async fn check_crds(
    client: &Client,
    evaluations: bool,
    readiness: &Readiness,
    coordinator: &mpsc::Sender<Input>,
) -> Infallible {
    loop {
        let faults = crd_faults(client, evaluations).await;
        let pause = if faults.as_ref().is_ok_and(Vec::is_empty) { 30 } else { 2 };
        match faults {
            Ok(faults) if faults.is_empty() => readiness.unblock(Subject::Crds),
            Ok(faults) => {
                let why = format!("{}. Helm never upgrades a CRD: {INSTALL_CRDS}", faults.join("; "));
                readiness.block(Subject::Crds, why);
            }
            // An outage of the API server is no reason for a ready replica to stop answering admission.
            Err(error) if readiness.is_blocked_by(Subject::Crds) => {
                readiness.block(Subject::Crds, format!("cannot read the CRDs: {error}"));
            }
            Err(_) => {}
        }
        // This fails only once the coordinator has stopped.
        drop(coordinator.send(Input::CrdsAreCurrent(!readiness.is_blocked_by(Subject::Crds))).await);
        sleep(Duration::from_secs(pause)).await;
    }
}

async fn crd_faults(client: &Client, evaluations: bool) -> Result<Vec<String>, Error> {
    let mut faults = Vec::new();
    for crd in crds().iter().take(if evaluations { 3 } else { 2 }) {
        faults.extend(crd.fault(optional(client.get(&paths::named(paths::CRDS, &crd.name())).await)?.as_ref()));
    }
    Ok(faults)
}

pub async fn look_for_upstream(client: &Client) -> Infallible {
    loop {
        for namespace in lease::held_in(client, UPSTREAM_LEASE).await.unwrap_or_default() {
            tracing::warn!(
                namespace,
                lease = UPSTREAM_LEASE,
                "upstream's node-readiness-controller is still running; scale it to zero"
            );
        }
        sleep(Duration::from_secs(30)).await;
    }
}
