//! Checks that judge objects in the API. Each has a watch of its own, open only while its probe runs.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use readiness_common::{
    api::Meta,
    client::{
        Detail,
        watch::{Event, Watch},
    },
};
use serde::de::DeserializeOwned;

use super::{Checker, Context, Outcome};

pub trait Judge: Send + 'static {
    type Object: DeserializeOwned + Send + 'static;

    fn meta(object: &Self::Object) -> &Meta;

    fn judge<'a>(&mut self, objects: impl Iterator<Item = &'a Self::Object>) -> Outcome;

    /// What to say when the agent may not read the objects.
    fn forbidden(&self) -> String;
}

struct Watched<J: Judge> {
    judge: J,
    watch: Watch<J::Object>,
    objects: Option<BTreeMap<String, J::Object>>,
    forbidden: bool,
    /// The watch is failing. An outage of the API server says nothing about the node, so there is no result.
    blind: bool,
}

pub fn watched(context: &Context, path: String, judge: impl Judge) -> Box<dyn Checker> {
    Box::new(Watched {
        judge,
        watch: Watch::start(&context.client, path, Detail::Whole),
        objects: None,
        forbidden: false,
        blind: false,
    })
}

impl<J: Judge> Checker for Watched<J> {
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>> {
        let outcome = match &self.objects {
            _ if self.forbidden => Some(Outcome::unknown("Forbidden", self.judge.forbidden())),
            _ if self.blind => None,
            objects => objects.as_ref().map(|objects| self.judge.judge(objects.values())),
        };
        Box::pin(std::future::ready(outcome))
    }

    fn watches(&self) -> bool {
        true
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let keyed = |object: J::Object| (J::meta(&object).name.clone(), object);
            let event = self.watch.next().await;
            if let (Event::Failed(error), false) = (&event, self.blind) {
                tracing::warn!(%error, "a probe's watch has failed; its condition stays as it is, with no heartbeat");
            }
            self.blind = matches!(event, Event::Failed(_));
            match event {
                Event::Listed(all) => self.objects = Some(all.into_iter().map(keyed).collect()),
                Event::Changed(object) => self.objects.get_or_insert_default().extend([keyed(object)]),
                Event::Deleted(object) => drop(self.objects.get_or_insert_default().remove(&J::meta(&object).name)),
                Event::Alive => self.forbidden = false,
                Event::Failed(error) => self.forbidden |= error.code() == Some(403),
            }
        })
    }
}
