//! Makes the requests that a `Cursor` asks for, and passes on what they bring.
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

use super::{Client, Detail, Error, Partial, paths};
use crate::watch::{Cursor, Ending, Session, StepOutcome, WatchStep};
pub use crate::watch::{Event, Lists};

const EVENT_LIMIT: usize = 16 << 20;
const QUEUE: usize = 32;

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

/// An object, whose own type may not keep its resourceVersion.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>", bound = "T: DeserializeOwned")]
struct Versioned<T> {
    object: T,
    version: String,
}

impl<T: DeserializeOwned> TryFrom<Box<RawValue>> for Versioned<T> {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Self::Error> {
        let Partial { metadata } = serde_json::from_str(raw.get())?;
        Ok(Self { object: serde_json::from_str(raw.get())?, version: metadata.resource_version })
    }
}

fn event_in<T: DeserializeOwned>(text: &str) -> Result<Event<T>, Error> {
    let line: Line<'_> = serde_json::from_str(text)?;
    match line.kind {
        "ADDED" | "MODIFIED" => Ok(Event::Changed(serde_json::from_str(line.object.get())?)),
        "DELETED" => Ok(Event::Deleted(serde_json::from_str(line.object.get())?)),
        "BOOKMARK" => Ok(Event::Alive),
        _ => Err(Error::from_status(500, line.object.get().as_bytes(), None)),
    }
}

fn version_in(text: &str) -> Result<String, Error> {
    let line: Line<'_> = serde_json::from_str(text)?;
    Ok(serde_json::from_str::<Partial>(line.object.get())?.metadata.resource_version)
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
        let mut cursor = if self.epoch == 0 { Cursor::new(self.lists) } else { Cursor::relisting(self.lists) };
        loop {
            let outcome = self.perform(cursor.step()).await.unwrap_or_else(StepOutcome::Failed);
            let next = cursor.take(outcome);
            if let Some(error) = next.failure {
                self.emit(Event::Failed(error)).await;
            }
            if !next.pause.is_zero() {
                sleep(next.pause).await;
            }
        }
    }

    async fn perform(&self, step: &WatchStep) -> Result<StepOutcome, Error> {
        let Self { client, path, .. } = self;
        Ok(match step {
            WatchStep::List { oldest } => {
                let (items, version) = client.snapshot(path, self.detail, oldest.as_deref()).await?;
                self.emit(Event::Listed(items)).await;
                StepOutcome::Listed { version, objects: Vec::new() }
            }
            WatchStep::Watch { version, lifetime, silence } => {
                StepOutcome::Watched(self.watch(version, *lifetime, *silence).await?)
            }
            WatchStep::CheckVersion { .. } => StepOutcome::Checked { latest: client.latest_version(path).await? },
            WatchStep::ListAfterSilence { .. } => {
                let (items, version) = client.snapshot::<Versioned<T>>(path, self.detail, None).await?;
                let (items, objects) = items.into_iter().map(|item| (item.object, item.version)).unzip();
                self.emit(Event::Listed(items)).await;
                StepOutcome::Listed { version, objects }
            }
        })
    }

    async fn watch(&self, version: &str, lifetime: Duration, silence: Duration) -> Result<Session, Error> {
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &lifetime.as_secs().to_string()),
        ];
        let path = query.iter().fold(self.path.clone(), |path, (key, value)| paths::with(&path, key, value));
        let response = self.client.send(Method::GET, &path, self.detail.accept(false), None).await?;
        let opened = Instant::now();
        self.emit(Event::Alive).await;
        let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other));
        let mut lines = FramedRead::with_capacity(bytes, LinesCodec::new_with_max_length(EVENT_LIMIT), 1024);
        let mut last_line = None;
        let ending = loop {
            let line = match timeout(silence, lines.next()).await {
                Ok(Some(Ok(line))) => line,
                Ok(Some(Err(error))) => break Ending::Failed(Error::unreachable(&error)),
                Ok(None) => break Ending::Closed,
                Err(_) => break Ending::Silent,
            };
            match event_in(&line) {
                Ok(event) => self.emit(event).await,
                Err(error) => break Ending::Failed(error),
            }
            last_line = Some(line);
        };
        let reached = last_line.as_deref().map(version_in).transpose()?;
        Ok(Session { lasted: opened.elapsed(), reached, ending })
    }

    async fn emit(&self, event: Event<T>) {
        // The receiver aborts this task when it goes, so a failed send needs no handling.
        drop(self.sender.send((self.epoch, event)).await);
    }
}
