//! Checks that judge objects in the API. Each has a watch of its own, open only while its probe runs.

use futures::future::BoxFuture;
use readiness_common::{
    cache::{Cache, Object},
    client::{Clock, Detail, watch::Watch},
    watch::Event,
};
use serde::de::DeserializeOwned;

use super::{Checker, Context, Outcome};

pub trait Judge: Send + 'static {
    type Object: Object + DeserializeOwned + Send + 'static;
    const RESOURCE: &str;

    fn judge<'a>(&mut self, objects: impl Iterator<Item = &'a Self::Object>) -> Outcome;

    /// What to say when the agent may not read the objects.
    fn forbidden(&self) -> String;
}

struct Watched<J: Judge> {
    judge: J,
    watch: Watch<J::Object>,
    cache: Cache<J::Object>,
    clock: Clock,
    /// Stays set through other failures, until a watch is open.
    forbidden: bool,
}

pub fn watched<J: Judge>(context: &Context, path: String, judge: J) -> Box<dyn Checker> {
    Box::new(Watched {
        judge,
        watch: Watch::start(&context.client, path, Detail::Whole),
        cache: Cache::new(J::RESOURCE),
        clock: context.client.clock().clone(),
        forbidden: false,
    })
}

impl<J: Judge> Checker for Watched<J> {
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>> {
        // An outage of the API server says nothing about the node, so there is no result.
        let sees = self.cache.has_listed() && self.cache.health().failing().is_none();
        let outcome = match self.forbidden {
            true => Some(Outcome::unknown("Forbidden", self.judge.forbidden())),
            false => sees.then(|| self.judge.judge(self.cache.objects().values())),
        };
        Box::pin(std::future::ready(outcome))
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let event = self.watch.next().await;
            match &event {
                Event::Alive => self.forbidden = false,
                Event::Failed(error) => self.forbidden |= error.code() == Some(403),
                _ => {}
            }
            if matches!(event, Event::Failed(_)) && !self.forbidden && self.cache.health().broken().is_none() {
                tracing::warn!("a probe's watch has failed; its condition stays as it is, with no heartbeat");
            }
            self.cache.take(event, self.clock.now());
        })
    }
}
