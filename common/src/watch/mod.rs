//! Watches, without the I/O: what they deliver, and which request comes next.

mod cursor;

pub use cursor::{Cursor, Ending, Next, Session, StepOutcome, WatchStep};

use crate::call::Error;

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
