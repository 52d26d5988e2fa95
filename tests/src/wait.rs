//! Waiting for a state, never for a time.

use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep};

/// Long enough that only a fault, and never a busy machine, runs into it.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls `check` until it is `Ok`. On giving up, panics with `what` and the last thing seen.
pub async fn eventually<T, E: Debug>(what: &str, check: impl AsyncFnMut() -> Result<T, E>) -> T {
    eventually_within(PATIENCE, check)
        .await
        .unwrap_or_else(|seen| panic!("gave up waiting for {what}; last saw {seen:#?}"))
}

pub async fn eventually_within<T, E>(patience: Duration, mut check: impl AsyncFnMut() -> Result<T, E>) -> Result<T, E> {
    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(10));
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(pause).await,
            outcome => return outcome,
        }
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// Waits until `time` has passed, for a test of what a deadline must not bring about.
pub async fn past(time: jiff::Timestamp) {
    eventually("a deadline", async || (jiff::Timestamp::now() > time).then_some(()).ok_or(())).await;
}
