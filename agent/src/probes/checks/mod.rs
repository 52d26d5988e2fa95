//! The kinds of check. Each has a file here, and an arm in `checker`.

mod csi_driver;
mod daemon_set;
mod file;
mod http;
mod kernel_module;
mod leftovers;
mod mount;
mod on_host;
mod pressure;
mod process;
mod resource;
mod tcp;
mod watched;

use std::sync::Arc;

use futures::future::BoxFuture;
pub use leftovers::Leftovers;
pub use on_host::Host;
use readiness_common::{
    api::{Check, NodeCondition, Status},
    client::Client,
    text,
};
use tokio::sync::watch;

use self::on_host::on_host;
use crate::own_node::Facts;

pub fn checker(check: &Check, context: &Context, leftovers: Leftovers) -> Box<dyn Checker> {
    match check.clone() {
        Check::Http(check) => http::checker(check, context),
        Check::Tcp(check) => tcp::checker(check, context),
        Check::DaemonSet(check) => daemon_set::checker(check, context, leftovers),
        Check::CsiDriver(check) => csi_driver::checker(check, context, leftovers),
        Check::Resource(check) => resource::checker(check, context, leftovers),
        Check::Process(check) => process::checker(check, context),
        Check::KernelModule(check) => on_host(context, move |host| kernel_module::check(host, &check.name)),
        Check::Mount(check) => on_host(context, move |host| mount::check(host, &check.path)),
        Check::Pressure(check) => on_host(context, move |host| pressure::check(host, &check)),
        Check::File(check) => on_host(context, move |host| file::check(host, &check.path)),
    }
}

/// What a check may use.
pub struct Context {
    pub client: Client,
    pub node: Arc<str>,
    pub host: Arc<Host>,
    pub facts: watch::Receiver<Facts>,
}

pub trait Checker: Send {
    /// `None` while its watch has yet to deliver, or is failing. The caller applies the timeout.
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>>;

    /// Whether `changed` ever resolves.
    fn watches(&self) -> bool {
        false
    }

    /// Resolves when the result may have changed. Cancel safe.
    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub status: Status,
    pub reason: String,
    pub message: String,
}

impl Outcome {
    pub fn passed(message: impl AsRef<str>) -> Self {
        Self::new(Status::True, "CheckPassed", message.as_ref())
    }

    pub fn failed(reason: &str, message: impl AsRef<str>) -> Self {
        Self::new(Status::False, reason, message.as_ref())
    }

    /// The check could not be made.
    pub fn unknown(reason: &str, message: impl AsRef<str>) -> Self {
        Self::new(Status::Unknown, reason, message.as_ref())
    }

    fn new(status: Status, reason: &str, message: &str) -> Self {
        Self { status, reason: reason.into(), message: text::clean(message, 256) }
    }

    /// A message may quote an endpoint, which may say something new each time. That alone is worth no write.
    pub fn says_the_same(&self, other: &Self) -> bool {
        self.status == other.status && self.reason == other.reason
    }
}

impl From<&NodeCondition> for Outcome {
    fn from(condition: &NodeCondition) -> Self {
        Self::new(condition.status, &condition.reason, &condition.message)
    }
}
