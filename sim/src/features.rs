//! What one seed mixes. Each takes a random half, since a run with everything at once buries the rarer races.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    HoldAfter,
    ReleaseAfter,
    MaxAge,
    Timeout,
    Reboots,
    Cap,
    Probes,
    Replacement,
    DryRun,
    Suspension,
    Relabelling,
    /// Nodes come and go.
    Turnover,
    /// Others add and remove taints.
    Meddling,
    /// Some writers of conditions give each write a new `lastTransitionTime`.
    Redating,
    OldAgents,
    Crashes,
    Pauses,
    Partitions,
    /// Requests and replies are lost or late.
    Flakiness,
    /// A process is struck just as it patches a Node, and that patch arrives late.
    Ambushes,
    /// One watch fails, or falls silent.
    Blindness,
    Outages,
    Restores,
    /// The store reports progress, so that quiet watches get bookmarks.
    Bookmarks,
    Evaluations,
}

use Feature::*;

const ALL: [Feature; 25] = [
    HoldAfter,
    ReleaseAfter,
    MaxAge,
    Timeout,
    Reboots,
    Cap,
    Probes,
    Replacement,
    DryRun,
    Suspension,
    Relabelling,
    Turnover,
    Meddling,
    Redating,
    OldAgents,
    Crashes,
    Pauses,
    Partitions,
    Flakiness,
    Ambushes,
    Blindness,
    Outages,
    Restores,
    Bookmarks,
    Evaluations,
];

#[derive(Debug)]
pub struct Features(Vec<Feature>);

impl Features {
    pub fn choose(random: &mut Rng) -> Self {
        let odds = |feature| if matches!(feature, Restores | Evaluations) { 5 } else { 2 };
        Self(ALL.into_iter().filter(|feature| random.u8(..odds(*feature)) == 0).collect())
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.0.contains(&feature)
    }
}
