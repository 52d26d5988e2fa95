//! How a call to the API server can fail.

use std::time::Duration;

use serde::Deserialize;

use crate::{api::INSTALL_CRDS, text};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the object has changed or gone since the version that the call was made from.
    pub fn is_outdated(&self) -> bool {
        self.is_conflict() || self.is_not_found()
    }

    /// Whether the server failed to serve the call, as opposed to judging it.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { code: 429 | 500.., .. })
    }

    /// This error as the failure of a watch of `resource`, with the mend if its CRD is missing.
    pub fn about(&self, resource: &str) -> String {
        if self.is_not_found() {
            return format!("the CRD {resource}.{} is not installed: {INSTALL_CRDS}", crate::api::GROUP);
        }
        format!("cannot watch {resource}: {self}")
    }

    /// From a Status object, or from whatever a proxy sent instead of one.
    pub fn from_status(code: u16, body: &[u8], retry_after: Option<Duration>) -> Self {
        #[derive(Deserialize)]
        struct Status {
            code: Option<u16>,
            message: String,
        }
        let plain = || Status { code: None, message: String::from_utf8_lossy(body).into() };
        let status = serde_json::from_slice(body).unwrap_or_else(|_| plain());
        Self::Refused { code: status.code.unwrap_or(code), message: text::clean(&status.message, 2000), retry_after }
    }

    pub fn unreachable(error: &dyn std::error::Error) -> Self {
        Self::Unreachable(text::clean(&text::root_cause(error), 500))
    }

    pub fn silent(waited: Duration) -> Self {
        Self::Unreachable(match waited.as_secs() {
            0 => format!("no answer within {}ms", waited.as_millis()),
            seconds => format!("no answer within {seconds}s"),
        })
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(text::clean(&error.to_string(), 500))
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
}
