//! List, then watch, for ever: which request comes next, and which failures are worth telling.
//!
//! A server that was restored from a backup accepts a version that it has lost, and then stays silent or skips changes.
//! So a version is reused blindly only after a watch that ran its course.
//!
//! ```text
//! List ──▶ Watch ─┬─ ran its course ──▶ Watch
//!                 ├─ closed early ────▶ CheckVersion ──▶ Watch, or List if the server is behind us
//!                 ├─ fell silent ─────▶ ListAfterSilence ──▶ Watch
//!                 └─ failed ──────────▶ List
//! ```

use std::time::Duration;

use super::Lists;
use crate::{
    api::is_older,
    call::Error,
    pacer::{Backoff, jitter},
};

/// Bookmarks come once a minute, but only while the server's store reports progress. After this long without one, the
/// connection is dead or the resource is quiet.
const SILENCE: Duration = Duration::from_secs(135);
const LIFETIME: Duration = Duration::from_secs(3600);
/// Shorter than `SILENCE`, so that the server's closing of a quiet watch shows that it was alive.
const QUIET_LIFETIME: Duration = Duration::from_secs(125);
/// A watch that lasted this long worked, so its end is not a reason to back off further.
const HEALTHY: Duration = Duration::from_secs(5);
/// The longest pause after an error that shows the server to be there.
const SOON: Duration = Duration::from_secs(4);

/// A request to make.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchStep {
    /// Live, or with `oldest` from the server's cache if that has reached this version.
    List { oldest: Option<String> },
    /// The server is to close it after `lifetime`, and the client after `silence` with no line.
    Watch { version: String, lifetime: Duration, silence: Duration },
    /// Read the version that the server's store has reached.
    CheckVersion { version: String },
    /// A live list, since a restore may be long past. The silence was an error only if the list shows a missed change.
    ListAfterSilence { version: String, silence: Duration },
}

/// How a step ended.
pub enum StepOutcome {
    /// `objects` has the version of each, after `ListAfterSilence`.
    Listed {
        version: String,
        objects: Vec<String>,
    },
    Checked {
        latest: String,
    },
    Watched(Session),
    Failed(Error),
}

/// A watch that the server accepted.
pub struct Session {
    pub lasted: Duration,
    /// The version in the last line that the server sent.
    pub reached: Option<String>,
    pub ending: Ending,
}

pub enum Ending {
    Closed,
    Silent,
    Failed(Error),
}

/// What to do before the next step.
#[derive(Default)]
pub struct Next {
    /// To be passed on as `Event::Failed`.
    pub failure: Option<Error>,
    pub pause: Duration,
}

pub struct Cursor {
    lists: Lists,
    step: WatchStep,
    backoff: Backoff,
    /// The last watch heard nothing, so the next is kept short enough to tell quiet from dead.
    is_quiet: bool,
}

impl Cursor {
    pub fn new(lists: Lists) -> Self {
        let oldest = (lists == Lists::Cached).then(|| "0".to_owned());
        Self { step: WatchStep::List { oldest }, ..Self::relisting(lists) }
    }

    /// One that starts with a live list.
    pub fn relisting(lists: Lists) -> Self {
        let backoff = Backoff::starting_at(Duration::from_secs(1));
        Self { lists, step: WatchStep::List { oldest: None }, backoff, is_quiet: false }
    }

    pub fn step(&self) -> &WatchStep {
        &self.step
    }

    /// Moves on to the next step.
    pub fn take(&mut self, outcome: StepOutcome) -> Next {
        match outcome {
            StepOutcome::Listed { version, objects } => self.listed(version, &objects),
            StepOutcome::Checked { latest } => self.checked(&latest),
            StepOutcome::Watched(session) => self.watched(session),
            StepOutcome::Failed(error) => {
                // After a restore from backup, a cached list is refused as too new.
                let is_routine = error.code() == Some(504) && matches!(self.step, WatchStep::List { oldest: Some(_) });
                self.recover_from(&error, self.version());
                if is_routine { self.retry_soon() } else { self.report(error) }
            }
        }
    }

    fn listed(&mut self, latest: String, objects: &[String]) -> Next {
        let failure = match &self.step {
            WatchStep::ListAfterSilence { version, silence }
                if objects.iter().any(|object| is_older(version, object)) =>
            {
                Some(Error::silent(*silence))
            }
            _ => None,
        };
        self.step = self.watch_from(latest);
        Next { failure, pause: Duration::ZERO }
    }

    fn checked(&mut self, latest: &str) -> Next {
        let version = self.version().unwrap_or_default();
        self.step =
            if is_older(latest, &version) { WatchStep::List { oldest: None } } else { self.watch_from(version) };
        Next::default()
    }

    fn watched(&mut self, Session { lasted, reached, ending }: Session) -> Next {
        let WatchStep::Watch { version, lifetime, silence } = self.step.clone() else { return Next::default() };
        let ending = match ending {
            Ending::Silent if self.is_quiet => Ending::Failed(Error::silent(silence)),
            ending => ending,
        };
        if lasted > HEALTHY {
            self.backoff.reset();
            self.is_quiet = reached.is_none() && !matches!(ending, Ending::Failed(_));
        }
        let version = reached.unwrap_or(version);
        self.step = match ending {
            Ending::Closed if lasted.abs_diff(lifetime) < HEALTHY => self.watch_from(version),
            Ending::Closed => WatchStep::CheckVersion { version },
            Ending::Silent => {
                // A change that came during a pause would be taken for one that was missed.
                self.step = WatchStep::ListAfterSilence { version, silence };
                return Next::default();
            }
            Ending::Failed(error) => {
                // After a restart of the server, every watch ends at once as too old.
                let is_routine = error.code() == Some(410) && lasted <= HEALTHY;
                self.recover_from(&error, Some(version));
                return if is_routine { self.retry_soon() } else { self.report(error) };
            }
        };
        Next { failure: None, pause: self.backoff.delay() }
    }

    /// `reached` is the version up to which every change has been passed on.
    fn recover_from(&mut self, error: &Error, reached: Option<String>) {
        if error.code() == Some(429) {
            // A list would only add to the server's load.
            if let (WatchStep::Watch { .. }, Some(version)) = (&self.step, reached) {
                self.step = WatchStep::CheckVersion { version };
            }
            return;
        }
        // Gone with its CRD, unreadable, or ahead of the server.
        let is_void = matches!(error.code(), Some(404 | 504)) || matches!(error, Error::Unreadable(_));
        self.step = WatchStep::List { oldest: reached.filter(|_| self.lists == Lists::Cached && !is_void) };
    }

    fn retry_soon(&mut self) -> Next {
        Next { failure: None, pause: self.backoff.delay().min(jitter(SOON)) }
    }

    fn report(&mut self, error: Error) -> Next {
        Next { pause: self.backoff.after(&error), failure: Some(error) }
    }

    fn watch_from(&self, version: String) -> WatchStep {
        let lifetime = if self.is_quiet { QUIET_LIFETIME - jitter(Duration::from_secs(20)) } else { jitter(LIFETIME) };
        WatchStep::Watch { version, lifetime, silence: SILENCE + jitter(Duration::from_secs(10)) }
    }

    fn version(&self) -> Option<String> {
        match &self.step {
            WatchStep::List { oldest } => oldest.clone(),
            WatchStep::Watch { version, .. }
            | WatchStep::CheckVersion { version }
            | WatchStep::ListAfterSilence { version, .. } => Some(version.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::refused;

    fn watching(lists: Lists) -> Cursor {
        let mut cursor = Cursor::new(lists);
        list(&mut cursor, "10", "1");
        cursor
    }

    fn end(cursor: &mut Cursor, lasted: Duration, ending: Ending) -> Option<Error> {
        cursor.take(StepOutcome::Watched(Session { lasted, reached: None, ending })).failure
    }

    fn list(cursor: &mut Cursor, version: &str, object: &str) -> Option<Error> {
        cursor.take(StepOutcome::Listed { version: version.into(), objects: vec![object.into()] }).failure
    }

    #[test]
    fn a_server_that_is_behind_us_is_listed_anew() {
        let mut cursor = watching(Lists::Cached);
        end(&mut cursor, Duration::from_secs(9), Ending::Closed);
        assert_eq!(*cursor.step(), WatchStep::CheckVersion { version: "10".into() });
        cursor.take(StepOutcome::Checked { latest: "9".into() });
        assert_eq!(*cursor.step(), WatchStep::List { oldest: None });
    }

    #[test]
    fn silence_is_an_error_only_if_a_change_was_missed_but_always_leads_to_a_list() {
        for (object, is_error) in [("10", false), ("11", true)] {
            let mut cursor = watching(Lists::Live);
            let session = Session { lasted: SILENCE, reached: None, ending: Ending::Silent };
            let next = cursor.take(StepOutcome::Watched(session));
            assert_eq!((next.failure, next.pause), (None, Duration::ZERO), "a change in a pause would look missed");
            assert!(matches!(cursor.step(), WatchStep::ListAfterSilence { .. }));
            assert_eq!(list(&mut cursor, "20", object).is_some(), is_error);
        }
    }

    #[test]
    fn a_quiet_watch_is_kept_so_short_that_silence_means_it_is_dead() {
        let mut cursor = watching(Lists::Live);
        end(&mut cursor, SILENCE, Ending::Silent);
        list(&mut cursor, "20", "1");
        let WatchStep::Watch { lifetime, silence, .. } = *cursor.step() else { panic!("{:?}", cursor.step()) };
        assert!(lifetime + HEALTHY < silence);
        assert!(end(&mut cursor, lifetime, Ending::Closed).is_none());
        assert!(end(&mut cursor, silence, Ending::Silent).unwrap().to_string().contains("no answer within"));
    }

    #[test]
    fn a_failure_is_followed_by_the_cheapest_request_that_is_safe() {
        let from_cache = WatchStep::List { oldest: Some("10".into()) };
        for (lists, code, is_told, next) in [
            (Lists::Cached, 410, false, from_cache.clone()),
            (Lists::Cached, 500, true, from_cache),
            (Lists::Cached, 504, true, WatchStep::List { oldest: None }),
            (Lists::Live, 500, true, WatchStep::List { oldest: None }),
            (Lists::Live, 429, true, WatchStep::CheckVersion { version: "10".into() }),
        ] {
            let mut cursor = watching(lists);
            let told = end(&mut cursor, Duration::ZERO, Ending::Failed(refused(code)));
            assert_eq!((told.is_some(), cursor.step()), (is_told, &next), "{code}");
        }
    }
}
