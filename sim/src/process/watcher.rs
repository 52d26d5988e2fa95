//! One watch: the real `Cursor`, and a connection to the store that lags, stalls and breaks.

use std::rc::Rc;

use readiness_common::{
    call::Error,
    watch::{Cursor, Ending, Event, Lists, Session, StepOutcome, WatchStep},
};

use super::{Address, PATIENCE, Signal};
use crate::{
    clock::{Millis, SECOND, duration, millis},
    features::Feature,
    network::{Link, Passage, connection_refused},
    store::{Kind, Version, refusal},
    world::{Happening, World},
};

const BOOKMARKS: Millis = 60 * SECOND;

/// An event, and the `serial` of the store as of which it leaves the watcher's picture complete.
pub type Delivery = (Event<Rc<Version>>, Option<u64>);

pub enum WatchSignal {
    /// Send the cursor's next request.
    Ask,
    /// That request reaches the server. Its answer takes this long.
    Arrive(Millis),
    Answer(StepOutcome, Option<Delivery>),
    /// The changes up to this version come through.
    Flush(u64),
    Tick,
    Close(Ending),
}

/// An open watch.
struct Stream {
    era: u32,
    opened: Millis,
    closes: Millis,
    silence: Millis,
    last_line: Millis,
    next_bookmark: Millis,
    position: u64,
    has_heard: bool,
    /// Nothing will ever come through again.
    is_dead: bool,
}

pub struct Watcher {
    pub kind: Kind,
    /// Only the object of this name.
    only: Option<String>,
    address: Address,
    lists: Lists,
    cursor: Cursor,
    stream: Option<Stream>,
    /// Signals from before the last change of step are void.
    ticket: u64,
    /// The server turns this one watch away, with this code.
    pub refused_with: Option<u16>,
}

impl Watcher {
    pub fn start(kind: Kind, only: Option<String>, lists: Lists, address: Address, world: &mut World) -> Self {
        let cursor = Cursor::new(lists);
        let mut watcher = Self { kind, only, address, lists, cursor, stream: None, ticket: 0, refused_with: None };
        watcher.move_on(0, world);
        watcher
    }

    pub fn relist(&mut self, world: &mut World) {
        self.cursor = Cursor::relisting(self.lists);
        self.move_on(0, world);
    }

    pub fn covers(&self, version: &Version) -> bool {
        version.kind == self.kind && self.only.as_ref().is_none_or(|name| *name == version.name)
    }

    /// The store has changed, or the link works again.
    pub fn nudge(&self, link: Link, world: &mut World) {
        if self.stream.is_some() {
            let lag = link.lag(&mut world.random);
            self.signal(lag, WatchSignal::Flush(world.store.revision()), world);
        }
    }

    /// Ends the connection, and lets the process know unless `link` is silent.
    pub fn disconnect(&mut self, link: Link, world: &mut World) {
        let Some(stream) = self.stream.as_mut().filter(|stream| !stream.is_dead) else { return };
        stream.is_dead = true;
        if link != Link::Silent {
            let ending = if world.random.bool() { Ending::Closed } else { Ending::Failed(connection_refused()) };
            self.signal(1, WatchSignal::Close(ending), world);
        }
    }

    pub fn take(&mut self, ticket: u64, signal: WatchSignal, link: Link, world: &mut World) -> Vec<Delivery> {
        if ticket != self.ticket {
            return Vec::new();
        }
        match signal {
            WatchSignal::Ask => self.ask(link, world),
            WatchSignal::Arrive(back) => return self.arrive(back, link, world),
            WatchSignal::Answer(outcome, listed) => {
                return listed.into_iter().chain(self.conclude(outcome, world)).collect();
            }
            WatchSignal::Flush(revision) => return self.flush(revision, link, world),
            WatchSignal::Tick => return self.tick(link, world),
            WatchSignal::Close(ending) => return Vec::from_iter(self.close(ending, world)),
        }
        Vec::new()
    }

    fn ask(&mut self, link: Link, world: &mut World) {
        match link.passage(&mut world.random) {
            Passage::Fails(error) => self.fail(1, error, world),
            Passage::Takes { there: Some(there), back: Some(back) } if there + back < PATIENCE && link.is_up() => {
                self.signal(there, WatchSignal::Arrive(back), world);
            }
            Passage::Takes { .. } => self.fail(PATIENCE, Error::silent(duration(PATIENCE)), world),
        }
    }

    fn arrive(&mut self, back: Millis, link: Link, world: &mut World) -> Vec<Delivery> {
        let revision = world.store.revision();
        let refused = self.refused_with.map(|code| refusal(code, "this watch is turned away"));
        if let Some(error) = refused.or((!link.is_up()).then(connection_refused)) {
            self.fail(back, error, world);
            return Vec::new();
        }
        match self.cursor.step().clone() {
            WatchStep::List { oldest } => self.list(oldest.map(|version| number(&version)), back, world),
            WatchStep::Watch { version, lifetime, silence } => {
                self.open(number(&version), millis(lifetime), millis(silence), link, world);
                return vec![(Event::Alive, None)];
            }
            WatchStep::ListAfterSilence { .. } => self.list(None, back, world),
            WatchStep::CheckVersion { .. } => {
                self.signal(
                    back,
                    WatchSignal::Answer(StepOutcome::Checked { latest: revision.to_string() }, None),
                    world,
                );
            }
        }
        Vec::new()
    }

    /// The server's cache may be a few versions behind its store.
    fn list(&mut self, oldest: Option<u64>, back: Millis, world: &mut World) {
        let latest = world.store.revision();
        let revision = match oldest {
            Some(oldest) if oldest > latest => {
                return self.fail(back, refusal(504, "too large resource version"), world);
            }
            Some(oldest) => latest.saturating_sub(world.pick(&[0, 0, 2, 6])).max(oldest).max(world.store.horizon()),
            None => latest,
        };
        let serial = world.store.serial() - (latest - revision);
        let items: Vec<_> = world.store.at(self.kind, revision).into_iter().filter(|item| self.covers(item)).collect();
        let objects = items.iter().map(|item| item.number.to_string()).collect();
        let outcome = StepOutcome::Listed { version: revision.to_string(), objects };
        self.signal(back, WatchSignal::Answer(outcome, Some((Event::Listed(items), Some(serial)))), world);
    }

    /// A version that the store has yet to reach is accepted, and what comes before it is never sent.
    fn open(&mut self, position: u64, lifetime: Millis, silence: Millis, link: Link, world: &mut World) {
        let (now, is_too_old) = (world.now, position < world.store.horizon());
        self.stream = Some(Stream {
            era: world.era,
            opened: now,
            closes: now + lifetime,
            silence,
            last_line: now,
            next_bookmark: if world.has(Feature::Bookmarks) { now + BOOKMARKS } else { Millis::MAX },
            position,
            has_heard: false,
            is_dead: is_too_old,
        });
        if is_too_old {
            return self.signal(1, WatchSignal::Close(Ending::Failed(refusal(410, "too old resource version"))), world);
        }
        self.nudge(link, world);
        self.await_tick(world);
    }

    /// Whether its connection has died, and it does not know.
    pub fn is_deaf(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.is_dead)
    }

    fn is_flowing(&self, link: Link, world: &World) -> bool {
        link.is_up() && self.stream.as_ref().is_some_and(|stream| !stream.is_dead && stream.era == world.era)
    }

    fn flush(&mut self, revision: u64, link: Link, world: &World) -> Vec<Delivery> {
        let from = self.stream.as_ref().filter(|_| self.is_flowing(link, world)).map(|stream| stream.position);
        let versions = from.map(|from| world.store.between(from, revision)).unwrap_or_default();
        let versions: Vec<_> = versions.iter().filter(|version| self.covers(version)).cloned().collect();
        if let Some((stream, last)) = self.stream.as_mut().zip(versions.last()) {
            (stream.position, stream.last_line, stream.has_heard) = (last.number, world.now, true);
        }
        let deliver = |version: Rc<Version>| {
            let serial = Some(version.serial);
            (if version.is_gone { Event::Deleted(version) } else { Event::Changed(version) }, serial)
        };
        versions.into_iter().map(deliver).collect()
    }

    fn tick(&mut self, link: Link, world: &mut World) -> Vec<Delivery> {
        let (revision, is_flowing) = (world.store.revision(), self.is_flowing(link, world));
        let mut deliveries = self.flush(revision, link, world);
        let Some(stream) = &mut self.stream else { return deliveries };
        if stream.next_bookmark <= world.now {
            stream.next_bookmark = world.now + BOOKMARKS;
            if is_flowing && stream.position <= revision {
                (stream.position, stream.last_line, stream.has_heard) = (revision, world.now, true);
                deliveries.push((Event::Alive, None));
            }
        }
        if stream.closes <= world.now && is_flowing {
            deliveries.extend(self.close(Ending::Closed, world));
        } else if stream.last_line + stream.silence <= world.now {
            deliveries.extend(self.close(Ending::Silent, world));
        } else {
            stream.is_dead |= stream.closes <= world.now;
            self.await_tick(world);
        }
        deliveries
    }

    fn await_tick(&self, world: &mut World) {
        let Some(stream) = &self.stream else { return };
        let times = [stream.closes, stream.last_line + stream.silence, stream.next_bookmark];
        let next = times.into_iter().filter(|time| *time > world.now).min().unwrap_or(world.now);
        self.signal(next - world.now, WatchSignal::Tick, world);
    }

    fn close(&mut self, ending: Ending, world: &mut World) -> Option<Delivery> {
        let stream = self.stream.take()?;
        let reached = stream.has_heard.then(|| stream.position.to_string());
        self.conclude(
            StepOutcome::Watched(Session { lasted: duration(world.now - stream.opened), reached, ending }),
            world,
        )
    }

    fn conclude(&mut self, outcome: StepOutcome, world: &mut World) -> Option<Delivery> {
        let next = self.cursor.take(outcome);
        self.move_on(millis(next.pause), world);
        Some((Event::Failed(next.failure?), None))
    }

    fn move_on(&mut self, pause: Millis, world: &mut World) {
        (self.stream, self.ticket) = (None, world.random.u64(..));
        self.signal(pause, WatchSignal::Ask, world);
    }

    fn fail(&self, delay: Millis, error: Error, world: &mut World) {
        self.signal(delay, WatchSignal::Answer(StepOutcome::Failed(error), None), world);
    }

    fn signal(&self, delay: Millis, signal: WatchSignal, world: &mut World) {
        world.after(delay, Happening::Signal(self.address, Signal::Watch(self.kind, self.ticket, signal)));
    }
}

fn number(version: &str) -> u64 {
    version.parse().expect("a resourceVersion")
}
