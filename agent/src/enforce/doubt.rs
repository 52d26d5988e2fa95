//! Whether the cached rules may be stale. A Node's resourceVersion guards a patch against a stale Node only.

use std::time::{Duration, Instant};

use readiness_common::{api::RuleSpec, pacer::Pacer, plan::Plan, time::Now};

use crate::watch::Catalog;

/// Another writer that has left us alone this long is not in a fight with us.
const CALM: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Doubt {
    /// The rules are the first list, their watch is failing, or another writer has changed what we wrote.
    is_raised: bool,
    /// The rules have been listed for the write that is due. Their watch may well have failed again since.
    has_reread: bool,
    last_reread: Option<Instant>,
    /// Slows a fight with a writer that keeps undoing our patches.
    rereads: Pacer,
}

impl Doubt {
    pub fn new() -> Self {
        Self { is_raised: true, has_reread: false, last_reread: None, rereads: Pacer::new(Duration::from_millis(100)) }
    }

    pub fn raise(&mut self) {
        self.is_raised = true;
    }

    /// Stale rules that call for no write do no harm.
    pub fn weigh(&mut self, plan: &Plan, rules: &Catalog<RuleSpec>) {
        if plan.edit.is_empty() {
            (self.is_raised, self.has_reread) = (false, false);
        } else if rules.is_blind() && !self.has_reread {
            self.is_raised = true;
        }
    }

    /// Whether the rules must be listed before `plan` is carried out.
    pub fn forbids(&self, plan: &Plan, rules: &Catalog<RuleSpec>) -> bool {
        self.is_raised || !plan.assumes_gone.iter().all(|uid| rules.is_confirmed_gone(uid))
    }

    pub fn paused_until(&self, now: Now) -> Option<Instant> {
        self.rereads.paused_until(now)
    }

    pub fn note_reread(&mut self, now: Now) {
        (self.is_raised, self.has_reread) = (false, true);
        match self.last_reread.replace(now.instant) {
            Some(last) if now.instant - last < CALM => self.rereads.back_off(now, LONGEST_PAUSE),
            _ => self.rereads.succeeded(),
        }
    }

    pub fn note_write(&mut self) {
        self.has_reread = false;
    }
}
