//! The client's timers, on paused time. A test against a real API server shows that it closes a watch as this one does.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::json;
use tokio::time::sleep;

use super::{
    watch::{Event, Watch},
    *,
};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Watches {
    /// Nothing changes, and there are no bookmarks.
    Quiet,
    /// A bookmark comes each minute.
    Bookmarked,
    /// The object changes, but nothing comes through, not even the end.
    Dead,
}

/// What a watch is sent.
fn lines(watches: Watches, lifetime: Duration) -> stream::BoxStream<'static, Value> {
    let bookmarks = stream::repeat(()).then(async |()| {
        sleep(Duration::from_secs(60)).await;
        json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}})
    });
    match watches {
        Watches::Quiet => stream::pending().take_until(sleep(lifetime)).boxed(),
        Watches::Bookmarked => bookmarks.take_until(sleep(lifetime)).boxed(),
        Watches::Dead => stream::pending().boxed(),
    }
}

/// A watch of a server with one object, and the count of the watches that it has opened.
fn watch(watches: Watches) -> (Watch<Partial>, Arc<Mutex<usize>>) {
    let opened = Arc::new(Mutex::new(0));
    let count = opened.clone();
    let serve = move |request: Request<Body>| {
        let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let lifetime = query.find(|(key, _)| key == "timeoutSeconds").map(|(_, seconds)| seconds.parse().unwrap());
        let mut count = count.lock().unwrap();
        *count += usize::from(lifetime.is_some());
        let metadata = json!({"resourceVersion": if watches == Watches::Dead && *count > 0 { "2" } else { "1" }});
        let values = match lifetime {
            Some(seconds) => lines(watches, Duration::from_secs(seconds)),
            None => stream::iter([json!({"metadata": metadata, "items": [{"metadata": metadata}]})]).boxed(),
        };
        let frames = values.map(|value| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{value}\n")))));
        std::future::ready(Ok::<_, Infallible>(Response::new(StreamBody::new(frames))))
    };
    let client = Client::over(kube::Client::new(tower::service_fn(serve), "default"), "test", None);
    (Watch::start(&client, paths::NODES, Detail::Metadata), opened)
}

async fn failure(watch: &mut Watch<Partial>) -> Error {
    loop {
        if let Event::Failed(error) = watch.next().await {
            return error;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_silently_dead_watch_is_told_of_and_replaced_within_150_seconds() {
    let (mut watch, opened) = watch(Watches::Dead);
    assert!(matches!((watch.next().await, watch.next().await), (Event::Listed(_), Event::Alive)));
    let Ok(Event::Listed(objects)) = timeout(Duration::from_secs(149), watch.next()).await else { panic!("no list") };
    assert_eq!(objects[0].metadata.resource_version, "2");
    let error = timeout(Duration::from_secs(1), failure(&mut watch)).await.unwrap();
    assert!(error.to_string().contains("no answer within"), "{error}");
    sleep(Duration::from_secs(1)).await;
    assert_eq!(*opened.lock().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_live_watch_is_left_alone() {
    let (mut watch, opened) = watch(Watches::Bookmarked);
    timeout(HOUR / 2 - Duration::from_secs(1), failure(&mut watch)).await.unwrap_err();
    assert_eq!(*opened.lock().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_with_no_bookmarks_is_renewed_every_two_minutes_and_is_no_error() {
    let (mut watch, opened) = watch(Watches::Quiet);
    timeout(HOUR, failure(&mut watch)).await.unwrap_err();
    assert!((29..=35).contains(&*opened.lock().unwrap()), "{opened:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_gets_no_answer_fails_after_15_seconds() {
    let server = tower::service_fn(|_: Request<Body>| std::future::pending::<Result<Response<Body>, Infallible>>());
    let (client, started) = (Client::over(kube::Client::new(server, "default"), "test", None), Instant::now());
    let error = client.get::<Value>(paths::NODES).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot reach the API server: no answer within 15s");
    assert_eq!(started.elapsed().as_secs(), 15);
}
