//! One run: it takes what is next from the queue, and shows the judge what comes of it.

use std::{panic::AssertUnwindSafe, time::Duration};

use readiness_common::call::{Request, Verb};
use readiness_coordinator::machine::{BackstopAfter, Settings};

use crate::{
    cast::{CALM, Cast},
    clock::{Millis, SECOND},
    features::Feature,
    judge::{Author, Counts, Judge, Scene, Violation},
    network::connection_refused,
    process::{Call, Process, Role, Signal},
    store::Kind,
    story::{Story, describe, summarize},
    world::{Happening, World},
};

const INSPECTIONS: Millis = 10 * SECOND;
/// Far more than any run needs. A machine whose deadline never moves gets here.
const MOST_STEPS: u64 = 200_000;

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub counts: Counts,
    /// From the end of the faults to the last write.
    pub converged_in: Millis,
    /// Differs if the run does.
    pub fingerprint: u64,
}

#[derive(Debug, PartialEq)]
pub struct Failure {
    pub what: String,
    /// Without what happened to other nodes, if the failure concerns one.
    pub story: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Takes the resourceVersion out of each patch of a Node, to show that the judge can tell.
    pub unconditional: bool,
}

pub fn run(seed: u64) -> Result<Summary, Failure> {
    run_with(seed, Options::default())
}

/// A run that fails is replayed, to tell its story.
pub fn run_with(seed: u64, options: Options) -> Result<Summary, Failure> {
    Simulation::new(seed, options, Story::default()).finish().map_err(|_| {
        let mut story = Story::default();
        story.is_told = true;
        let mut replay = Simulation::new(seed, options, story);
        let Violation { what, node } = replay.finish().expect_err("a replay fails as its run did");
        replay.tell_the_end();
        Failure { what, story: replay.world.story.lines(node.as_deref()) }
    })
}

struct Simulation {
    world: World,
    cast: Cast,
    /// The agents, in the order of their hosts, and then two coordinators.
    processes: Vec<Process>,
    judge: Judge,
    options: Options,
}

impl Simulation {
    fn new(seed: u64, options: Options, story: Story) -> Self {
        let mut world = World::new(seed, story);
        let nodes = world.random.usize(2..=4);
        let backstop = world.pick(&[Some(15), Some(15), Some(1), None]);
        let mut processes = Vec::new();
        for slot in 0..nodes {
            // What an older agent leaves undone needs the backstop.
            let is_old = backstop.is_some() && world.chance(Feature::OldAgents, 3);
            processes.push(Process::new(slot, format!("n{slot}"), Role::Agent { is_old }));
        }
        let settings = Settings {
            namespace: "default".into(),
            identity: String::new(),
            coverage: Default::default(),
            backstop_after: BackstopAfter(backstop.map(Duration::from_secs)),
            evaluations: world.has(Feature::Evaluations),
            status_list_limit: 100,
        };
        for replica in 0..2 {
            processes.push(Process::new(nodes + replica, format!("c{replica}"), Role::Coordinator(settings.clone())));
        }
        let features = format!("{:?}", world.features);
        world.tell(None, || format!("{nodes} nodes, backstop after {backstop:?} s, {features}"));
        let cast = Cast::enter(nodes, &mut world);
        world.after(INSPECTIONS, Happening::Inspection);
        Self { world, cast, processes, judge: Judge::new(), options }
    }

    fn tell_the_end(&mut self) {
        for node in Vec::from_iter(self.world.store.all(Kind::Node).cloned()) {
            self.world.tell(None, || format!("in the end, {}", summarize(&node)));
        }
    }

    fn finish(&mut self) -> Result<Summary, Violation> {
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| self.take_steps()));
        outcome.unwrap_or_else(|_| Err(Violation::new("something panicked")))?;
        let (counts, converged_in) = (self.judge.counts, (self.judge.last_write() - CALM).max(0));
        Ok(Summary { counts, converged_in, fingerprint: self.world.random.u64(..) ^ self.world.store.serial() })
    }

    fn take_steps(&mut self) -> Result<(), Violation> {
        self.publish(None)?;
        for _ in 0..MOST_STEPS {
            match self.world.next().expect("an inspection is always ahead") {
                Happening::Arrival(call) => self.serve(*call)?,
                Happening::Signal(to, signal) => {
                    self.processes[to.slot].take(to, signal, &self.cast.hosts, &mut self.world)
                }
                Happening::Cue(cue) => {
                    self.cast.take(cue, &mut self.processes, &mut self.world);
                    if self.cast.take_restored() {
                        self.judge.note_restore(&self.world);
                    }
                    self.publish(None)?;
                }
                Happening::Inspection => {
                    if self.judge.inspect(&mut self.processes, &self.cast.hosts, &self.world)?.is_some() {
                        return Ok(());
                    }
                    self.world.after(INSPECTIONS, Happening::Inspection);
                }
            }
        }
        Err(Violation::new("a process is spinning"))
    }

    fn serve(&mut self, mut call: Call) -> Result<(), Violation> {
        if self.options.unconditional {
            drop_precondition(&mut call.request);
        }
        let world = &mut self.world;
        let is_served = world.server.is_up() && call.era == world.era;
        let serial = world.store.serial();
        let reply = if is_served { world.store.serve(&call.request, world.now) } else { Err(connection_refused()) };
        let is_write = !matches!(call.request.verb, Verb::Get | Verb::ListMetadata);
        // A probe's heartbeat may meet a monitor's, time and again.
        let is_a_lost_race = call.label.is_none() && call.request.path.ends_with("/status") && reply.is_err();
        if is_write && !is_a_lost_race && world.store.serial() == serial {
            self.judge.note_idle_write(world.now);
            let by = &self.processes[call.from.slot];
            let outcome = reply.as_ref().map_or_else(ToString::to_string, |_| "it changes nothing".into());
            world.tell(by.node(), || format!("{} writes to {} in vain: {outcome}", by.title(), call.request.path));
        }
        self.publish(Some(&call))?;
        if let Some(back) = call.back {
            self.world.after(back, Happening::Signal(call.from, Signal::Reply(call.label, reply)));
        }
        Ok(())
    }

    /// Passes the store's changes on to the story, the watches and the judge. `call` made them, if one of ours did.
    fn publish(&mut self, call: Option<&Call>) -> Result<(), Violation> {
        let Self { world, processes, cast, judge, .. } = self;
        for change in world.store.take_changes() {
            let after = &change.after;
            let by = call.map(|call| &processes[call.from.slot]);
            if is_worth_telling(after.kind, call, world.now) {
                let node = (after.kind == Kind::Node).then_some(after.name.as_str());
                let decided = call.map_or(0, |call| world.now - call.grounds.decided);
                let by =
                    by.map(|by| format!("{} writes, {decided} ms after deciding: ", by.title())).unwrap_or_default();
                world.tell(node, || by + &describe(&change));
            }
            for running in processes.iter().filter_map(|process| process.running.as_ref()) {
                let connection = &running.connection;
                if let Some(watcher) = connection.watchers.get(&after.kind).filter(|watcher| watcher.covers(after)) {
                    watcher.nudge(connection.link.to(world.server), world);
                }
            }
            let author = call.map(|call| Author { grounds: &call.grounds, slot: call.from.slot });
            judge.take(&change, author, Scene { processes, hosts: &cast.hosts, world })?;
        }
        Ok(())
    }
}

fn drop_precondition(Request { verb, path }: &mut Request) {
    if let Verb::Patch(_, patch) = verb
        && path.starts_with(Kind::Node.path())
        && let Some(metadata) = patch.get_mut("metadata").and_then(|metadata| metadata.as_object_mut())
    {
        metadata.remove("resourceVersion");
    }
}

/// Renewals, statuses that are expected, and the heartbeats of the long wait at the end would drown the rest.
fn is_worth_telling(kind: Kind, call: Option<&Call>, now: Millis) -> bool {
    let is_late = now > CALM + 30 * SECOND;
    match call {
        Some(_) => kind == Kind::Node || kind != Kind::Lease && is_late,
        None => !is_late,
    }
}
