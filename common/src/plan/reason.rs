//! A decision in a few words, for events and reports.

use super::{Decision, Presence, State};
use crate::{api::RuleSpec, text};

impl Decision {
    pub fn reason(&self, spec: &RuleSpec) -> String {
        match self.state {
            State::Suspended => "the rule is suspended".into(),
            State::Overridden { until } => format!("the node is released by hand until {until}"),
            State::Held { until: None, .. } if self.passes => {
                "the conditions pass, but a probe has yet to confirm that".into()
            }
            State::Held { until: Some(_), .. } => "the conditions have yet to pass for releaseAfter".into(),
            _ if self.passes => "the conditions pass".into(),
            State::Completed => "bootstrap is over".into(),
            _ => self.failures(spec),
        }
    }

    pub fn failures(&self, spec: &RuleSpec) -> String {
        let failing = spec.conditions.iter().zip(&self.findings).filter(|(_, finding)| !finding.satisfied);
        let described = failing.map(|(wanted, finding)| {
            let kind = text::clean(&wanted.kind, 316);
            match finding.presence {
                Presence::Present if finding.current == wanted.required_status => {
                    format!("{kind} is {}, but its check has just failed", finding.current)
                }
                Presence::Present => format!("{kind} is {}", finding.current),
                Presence::Absent => format!("{kind} is absent"),
                Presence::Stale => format!("{kind} is older than maxAge"),
                Presence::BeforeReboot => format!("{kind} dates from before the reboot"),
            }
        });
        Some(text::some_of(described, 3))
            .filter(|list| !list.is_empty())
            .unwrap_or_else(|| "the conditions pass".into())
    }
}

impl State {
    /// The state's name in JSON and in reports.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Held { .. } => "Held",
            Self::Passing => "Passing",
            Self::Completed => "Completed",
            Self::Waiting { .. } => "Waiting",
            Self::Limited => "Limited",
            Self::Suspended => "Suspended",
            Self::Overridden { .. } => "Overridden",
        }
    }
}
