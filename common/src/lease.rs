//! Reading a Lease, ours or upstream's.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

#[cfg(feature = "client")]
use crate::client::{Client, Error, paths};

/// Who holds the Lease, if it has not run out.
pub fn holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let live = now.duration_since(spec.renew_time.as_ref()?.0)
        < SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    spec.holder_identity.as_deref().filter(|holder| live && !holder.is_empty())
}

/// The namespaces in which a Lease called `name` is held.
#[cfg(feature = "client")]
pub async fn held_in(client: &Client, name: &str) -> Result<Vec<String>, Error> {
    let leases: Vec<Lease> = client.list(&paths::only(paths::LEASES, name)).await?;
    let held = leases.into_iter().filter(|lease| holder(lease, client.clock().now()).is_some());
    Ok(held.filter_map(|lease| lease.metadata.namespace).collect())
}
