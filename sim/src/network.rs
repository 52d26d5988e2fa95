//! What becomes of a request between a process and the API server.

use fastrand::Rng;
use readiness_common::call::Error;

use crate::{
    clock::{Millis, SECOND},
    store::refusal,
};

/// The state of the API server, or of one process's way to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Link {
    #[default]
    Sound,
    /// Some requests and replies are lost, late or turned away, and watches lag.
    Flaky,
    /// Connections are refused, and open ones are closed.
    Refusing,
    /// Nothing gets through, and nothing says so.
    Silent,
}

pub enum Passage {
    Fails(Error),
    /// How long the request takes, and then the reply. `None` is for ever.
    Takes {
        there: Option<Millis>,
        back: Option<Millis>,
    },
}

pub fn connection_refused() -> Error {
    Error::Unreachable("connection refused".into())
}

impl Link {
    /// This link, and the server behind it, as one.
    pub fn to(self, server: Self) -> Self {
        match (self, server) {
            (Self::Refusing | Self::Silent, _) | (_, Self::Sound) => self,
            _ => server,
        }
    }

    pub fn is_up(self) -> bool {
        matches!(self, Self::Sound | Self::Flaky)
    }

    pub fn passage(self, random: &mut Rng) -> Passage {
        let (there, back) = (Some(random.i64(1..20)), Some(random.i64(1..20)));
        let late = Some(random.i64(SECOND..40 * SECOND));
        match (self, random.u8(..20)) {
            (Self::Refusing, _) => Passage::Fails(connection_refused()),
            (Self::Silent, 0..6) | (Self::Flaky, 0..3) => Passage::Takes { there: late, back },
            (Self::Silent, _) | (Self::Flaky, 3) => Passage::Takes { there: None, back: None },
            (Self::Flaky, 4) => Passage::Takes { there, back: None },
            (Self::Flaky, 5) => Passage::Takes { there, back: late },
            (Self::Flaky, 6) => Passage::Fails(refusal(429, "too many requests")),
            (Self::Flaky, 7) => Passage::Fails(refusal(500, "internal error")),
            (Self::Flaky, 8..14) => Passage::Takes { there: Some(random.i64(20..900)), back },
            (Self::Sound | Self::Flaky, _) => Passage::Takes { there, back },
        }
    }

    /// How long a change takes to come through a watch.
    pub fn lag(self, random: &mut Rng) -> Millis {
        match self {
            Self::Flaky if random.bool() => random.i64(1..10 * SECOND),
            _ => random.i64(1..60),
        }
    }
}
