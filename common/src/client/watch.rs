//! List, then watch, for ever.
//!
//! kube's own watcher notices a dead connection only by re-watching often, and cannot be told to list again.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use http::Method;
use http_body_util::BodyExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{Backoff, Client, Detail, Error, Partial, jitter, paths};
use crate::api::is_older;

/// Bookmarks come once a minute, but only while the server's store reports progress. After this long without one, the
/// connection is dead or the resource is quiet.
const SILENCE: Duration = Duration::from_secs(135);
const LIFETIME: Duration = Duration::from_secs(3600);
/// Shorter than `SILENCE`, so that the server's closing of a quiet watch shows that it was alive.
const QUIET_LIFETIME: Duration = Duration::from_secs(125);
/// A watch that lasted this long worked, so its end is not a reason to back off further.
const HEALTHY: Duration = Duration::from_secs(5);
const EVENT_LIMIT: usize = 16 << 20;
const QUEUE: usize = 32;

#[derive(Debug)]
pub enum Event<T> {
    /// Everything there is, from a read that began after the last call of `relist`.
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    /// The server has confirmed that nothing was missed.
    Alive,
    /// It is retried without the caller's help. Until `Listed` or `Alive`, changes are being missed.
    Failed(Error),
}

/// Where lists come from, apart from those that `relist` asks for, which are always live.
#[derive(Clone, Copy, PartialEq)]
pub enum Lists {
    Live,
    /// The API server's cache. The first list may be stale; later ones never go back in time.
    Cached,
}

/// Stops when dropped.
pub struct Watch<T> {
    events: mpsc::Receiver<(u64, Event<T>)>,
    relist: Arc<Relist>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Relist {
    /// Counts calls of `relist`. Events that were read under an earlier count are discarded.
    epoch: std::sync::atomic::AtomicU64,
    signal: Notify,
}

impl Relist {
    fn epoch(&self) -> u64 {
        self.epoch.load(std::sync::atomic::Ordering::SeqCst)
    }
}

impl<T: DeserializeOwned + Send + 'static> Watch<T> {
    pub fn start(client: &Client, path: impl Into<String>, detail: Detail) -> Self {
        Self::listing(client, path, detail, Lists::Live)
    }

    pub fn listing(client: &Client, path: impl Into<String>, detail: Detail, lists: Lists) -> Self {
        let (sender, events) = mpsc::channel(QUEUE);
        let relist = Arc::<Relist>::default();
        let source = Source {
            client: client.clone(),
            path: path.into(),
            detail,
            lists,
            sender,
            relist: relist.clone(),
            epoch: 0,
        };
        Self { events, relist, task: tokio::spawn(source.run()) }
    }
}

impl<T> Watch<T> {
    /// Cancel safe.
    pub async fn next(&mut self) -> Event<T> {
        loop {
            match self.events.recv().await {
                Some((epoch, event)) if epoch == self.relist.epoch() => return event,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }

    /// The next event, if one is waiting.
    pub fn ready(&mut self) -> Option<Event<T>> {
        futures::FutureExt::now_or_never(self.next())
    }

    /// Drops the connection. The next event other than `Failed` is `Listed`.
    pub fn relist(&self) {
        self.relist.epoch.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        self.relist.signal.notify_one();
    }
}

impl<T> Drop for Watch<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Source<T> {
    client: Client,
    path: String,
    detail: Detail,
    lists: Lists,
    sender: mpsc::Sender<(u64, Event<T>)>,
    relist: Arc<Relist>,
    epoch: u64,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

/// How the next watch comes by its resourceVersion.
///
/// A server that was restored from a backup accepts a version that it has lost, and then stays silent or skips changes.
/// So a version is reused blindly only after a watch that ran its course.
enum Start {
    /// From a list: live, or from the server's cache if that has reached this version.
    List(Option<String>),
    Resume(String),
    /// The server closed the watch early, or was too busy for it.
    CheckVersion(String),
    /// Nothing came for this long, which is an error only if something should have.
    CheckObjects(String, Duration),
}

/// One watch request.
#[derive(Default)]
struct Session {
    /// The version up to which every change has been passed on, once there is one.
    version: Option<String>,
    opened: Option<Instant>,
    /// The server has sent something.
    heard: bool,
}

impl<T: DeserializeOwned> Source<T> {
    async fn run(mut self) {
        let relist = self.relist.clone();
        loop {
            self.epoch = relist.epoch();
            tokio::select! {
                () = self.follow() => {}
                () = relist.signal.notified() => {}
            }
        }
    }

    async fn follow(&self) {
        let mut backoff = Backoff::starting_at(Duration::from_secs(1));
        let mut start = Start::List((self.lists == Lists::Cached && self.epoch == 0).then(|| "0".to_owned()));
        let mut is_quiet = false;
        loop {
            let mut session = Session::default();
            let outcome = self.attempt(&start, is_quiet, &mut session).await;
            let lasted = session.opened.is_some_and(|at| at.elapsed() > HEALTHY);
            if lasted {
                backoff.reset();
                is_quiet = !session.heard && outcome.is_ok();
            }
            let delay;
            (start, delay) = match outcome {
                Ok(next) => (next, backoff.delay()),
                Err(error) => {
                    // After a restart of the server every watch ends as too old, and after a restore a cached list
                    // as too new. It has answered, so it is worth asking again soon.
                    let is_routine = match error.code() {
                        Some(410) => session.opened.is_some() && !lasted,
                        Some(504) => matches!(&start, Start::List(Some(_))) && session.version.is_none(),
                        _ => false,
                    };
                    let next = self.start_after(&error, start, session.version);
                    if is_routine {
                        (next, backoff.delay().min(jitter(Duration::from_secs(4))))
                    } else {
                        let delay = backoff.after(&error);
                        self.emit(Event::Failed(error)).await;
                        (next, delay)
                    }
                }
            };
            sleep(delay).await;
        }
    }

    fn start_after(&self, error: &Error, tried: Start, reached: Option<String>) -> Start {
        let known = match (error.code(), reached, tried) {
            // A list would only add to its load.
            (Some(429), Some(version), _) => return Start::CheckVersion(version),
            (Some(429), None, tried) => return tried,
            (_, Some(version), _) => Some(version),
            (_, None, Start::List(oldest)) => oldest,
            (_, None, Start::Resume(version) | Start::CheckVersion(version) | Start::CheckObjects(version, _)) => {
                Some(version)
            }
        };
        // Gone with its CRD, unreadable, or ahead of the server.
        let is_void = matches!(error.code(), Some(404 | 504)) || matches!(error, Error::Unreadable(_));
        Start::List(known.filter(|_| self.lists == Lists::Cached && !is_void))
    }

    async fn attempt(&self, start: &Start, is_quiet: bool, session: &mut Session) -> Result<Start, Error> {
        let version = session.version.insert(self.version_for(start).await?);
        let lifetime = if is_quiet { QUIET_LIFETIME - jitter(Duration::from_secs(20)) } else { jitter(LIFETIME) };
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &lifetime.as_secs().to_string()),
        ];
        let path = query.iter().fold(self.path.clone(), |path, (key, value)| paths::with(&path, key, value));
        let response = self.client.send(Method::GET, &path, self.detail.accept(false), None).await?;
        let opened = *session.opened.insert(Instant::now());
        self.emit(Event::Alive).await;
        let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other));
        let mut lines = FramedRead::with_capacity(bytes, LinesCodec::new_with_max_length(EVENT_LIMIT), 1024);
        let silence = SILENCE + jitter(Duration::from_secs(10));
        loop {
            match timeout(silence, lines.next()).await {
                Ok(Some(text)) => *version = self.pass_on(&text.map_err(|error| Error::unreachable(&error))?).await?,
                Ok(None) if opened.elapsed().abs_diff(lifetime) < HEALTHY => return Ok(Start::Resume(version.clone())),
                Ok(None) => return Ok(Start::CheckVersion(version.clone())),
                Err(_) if is_quiet => return Err(Error::silent(silence)),
                Err(_) => return Ok(Start::CheckObjects(version.clone(), silence)),
            }
            session.heard = true;
        }
    }

    async fn version_for(&self, start: &Start) -> Result<String, Error> {
        let (version, latest) = match start {
            Start::List(oldest) => return self.list(oldest.as_deref()).await,
            Start::Resume(version) => return Ok(version.clone()),
            Start::CheckVersion(version) => (version, self.client.latest_version(&self.path).await?),
            Start::CheckObjects(version, silence) => {
                let (objects, latest) = self.client.snapshot::<Partial>(&self.path, Detail::Metadata, None).await?;
                if objects.iter().any(|object| is_older(version, &object.metadata.resource_version)) {
                    self.emit(Event::Failed(Error::silent(*silence))).await;
                }
                (version, latest)
            }
        };
        if is_older(&latest, version) { self.list(None).await } else { Ok(version.clone()) }
    }

    async fn list(&self, oldest: Option<&str>) -> Result<String, Error> {
        let (items, version) = self.client.snapshot(&self.path, self.detail, oldest).await?;
        self.emit(Event::Listed(items)).await;
        Ok(version)
    }

    /// Emits one line of a watch, and returns its resourceVersion.
    async fn pass_on(&self, text: &str) -> Result<String, Error> {
        let line: Line<'_> = serde_json::from_str(text)?;
        let event = match line.kind {
            "ADDED" | "MODIFIED" => Event::Changed(serde_json::from_str(line.object.get())?),
            "DELETED" => Event::Deleted(serde_json::from_str(line.object.get())?),
            "BOOKMARK" => Event::Alive,
            _ => return Err(Error::from_status(500, line.object.get().as_bytes(), None)),
        };
        self.emit(event).await;
        Ok(serde_json::from_str::<Versioned>(line.object.get())?.metadata.resource_version)
    }

    async fn emit(&self, event: Event<T>) {
        // The receiver aborts this task when it goes, so a failed send needs no handling.
        drop(self.sender.send((self.epoch, event)).await);
    }
}
