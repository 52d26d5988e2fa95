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
mod tasks;
mod tcp;
mod watched;

use std::sync::Arc;

use futures::future::BoxFuture;
pub use on_host::Host;
use readiness_common::{api::Check, client::Client};
pub use tasks::Tasks;
use tokio::sync::watch;

use self::{leftovers::Leftovers, on_host::on_host};
use crate::{outcome::Outcome, watch::Facts};

fn checker(check: &Check, context: &Context, leftovers: Leftovers) -> Box<dyn Checker> {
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

    /// For a check that `reads_the_api`, resolves when the result may have changed. Cancel safe.
    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}
