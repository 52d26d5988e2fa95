//! What everything in a run shares: the time, the queue of what is to happen, the store and the dice.

use std::collections::BTreeMap;

use fastrand::Rng;
use readiness_common::call::{Patch, Reply, Request, paths};
use serde_json::Value;

use crate::{
    cast::Cue,
    clock::{Millis, SECOND},
    features::{Feature, Features},
    network::Link,
    process::{Address, Call, Outage, Signal},
    store::{Kind, Store},
    story::Story,
};

pub enum Happening {
    /// A request reaches the API server.
    Arrival(Box<Call>),
    Signal(Address, Signal),
    Cue(Cue),
    Inspection,
}

pub struct World {
    pub now: Millis,
    pub random: Rng,
    pub features: Features,
    pub store: Store,
    pub server: Link,
    /// Counts the API server's restarts. No connection outlives one.
    pub era: u32,
    /// The latest that has ended.
    pub last_outage: Option<Outage>,
    pub story: Story,
    /// By the time, then in the order of scheduling.
    queue: BTreeMap<(Millis, u64), Happening>,
    scheduled: u64,
}

impl World {
    pub fn new(seed: u64, story: Story) -> Self {
        let mut random = Rng::with_seed(seed);
        // The state machines take their jitter from the thread's own generator.
        fastrand::seed(random.u64(..));
        let features = Features::choose(&mut random);
        let (store, server, queue) = Default::default();
        Self { now: 0, random, features, store, server, era: 0, last_outage: None, story, queue, scheduled: 0 }
    }

    pub fn after(&mut self, delay: Millis, happening: Happening) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay.max(0), self.scheduled), happening);
    }

    pub fn cue(&mut self, delay: Millis, cue: Cue) {
        self.after(delay, Happening::Cue(cue));
    }

    /// Moves the time on to it.
    pub fn next(&mut self) -> Option<Happening> {
        let ((time, _), happening) = self.queue.pop_first()?;
        self.now = time;
        Some(happening)
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.has(feature)
    }

    /// True one time in `odds`, if the seed has the feature.
    pub fn chance(&mut self, feature: Feature, odds: u8) -> bool {
        self.has(feature) && self.random.u8(..odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// A length of time up to `longest` seconds. Short ones are as likely as long ones, so that races happen.
    pub fn span(&mut self, longest: i64) -> Millis {
        let longest = self.pick(&[SECOND / 10, 2 * SECOND, longest * SECOND / 3, longest * SECOND]);
        self.random.i64(0..=longest)
    }

    pub fn tell(&mut self, node: Option<&str>, words: impl FnOnce() -> String) {
        self.story.tell(self.now, node, words);
    }

    /// Serves a request of the cast's, which has a perfect connection.
    pub fn ask(&mut self, request: &Request) -> Reply {
        self.store.serve(request, self.now)
    }

    /// Does nothing if the object is gone.
    pub fn merge(&mut self, kind: Kind, name: &str, patch: Value) {
        drop(self.ask(&Request::patch(paths::named(kind.path(), name), Patch::Merge, patch)));
    }
}
