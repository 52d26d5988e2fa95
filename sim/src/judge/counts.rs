//! How much a run gave the judge to do.

use std::{fmt, ops::AddAssign};

/// What has been judged, to show that there was something to judge.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub writes: u64,
    pub holds: u64,
    pub releases: u64,
    pub by_leader: u64,
    pub under_cap: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.writes += other.writes;
        self.holds += other.holds;
        self.releases += other.releases;
        self.by_leader += other.by_leader;
        self.under_cap += other.under_cap;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writes, holds, releases, by_leader, under_cap } = self;
        write!(
            f,
            "{writes} writes to Nodes ({by_leader} by a leader), {holds} holds ({under_cap} under a cap) and {releases} releases"
        )
    }
}
