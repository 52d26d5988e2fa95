//! `resource`: the Node's allocatable has enough of something.

use futures::future::BoxFuture;
use readiness_common::api::{ResourceCheck, quantity};
use tokio::sync::watch;

use super::{Checker, Context, Leftovers, Outcome};
use crate::watch::Facts;

struct Resource {
    name: String,
    min: String,
    facts: watch::Receiver<Facts>,
    leftovers: Leftovers,
}

pub fn checker(check: ResourceCheck, context: &Context, leftovers: Leftovers) -> Box<dyn Checker> {
    Box::new(Resource { min: check.minimum(), name: check.name, facts: context.facts.clone(), leftovers })
}

impl Checker for Resource {
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>> {
        let Self { name, min, facts, leftovers } = self;
        let facts = facts.borrow_and_update();
        let outcome = match facts.allocatable.get(name) {
            // Kubelet counts devices anew only once its runtime is up, which Ready shows.
            Some(_) if facts.not_ready && leftovers.may_predate_reboot() => Leftovers::outcome(format!(
                "allocatable {name} may date from before the reboot until the Node is Ready"
            )),
            None => Outcome::failed("NotFound", format!("the Node has no allocatable {name}")),
            Some(found) => match quantity(found).zip(quantity(min)) {
                Some((have, need)) if have >= need => Outcome::passed(format!("allocatable {name} is at least {min}")),
                Some(_) => Outcome::failed("TooLittle", format!("allocatable {name} is {found}, less than {min}")),
                None => Outcome::unknown("Unreadable", format!("cannot compare {found} with {min}")),
            },
        };
        Box::pin(std::future::ready(Some(outcome)))
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if self.facts.changed().await.is_err() {
                std::future::pending().await
            }
        })
    }
}
