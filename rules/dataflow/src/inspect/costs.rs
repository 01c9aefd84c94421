//! How often each rule has fired lately and what it took, measured on a replay.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rete_engine::{LineKind, Profile};
use serde::{Deserialize, Serialize};

use super::replay::{History, RECENT_BYTES, Replay, Unanswered};

/// The most messages of errors that are given.
const MAX_ERRORS: usize = 10;

/// One rule, or the facts of one template.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleCost {
    /// Its name.
    pub rule: String,
    /// The file and line of a rule.
    pub place: Option<String>,
    /// Its firings.
    pub firings: u64,
    /// The time for matching and firing, on one thread.
    pub seconds: f64,
}

/// The profile of a deployed program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Costs {
    /// The clock when it begins; none at the program's start.
    pub since: Option<String>,
    /// Every rule, the dearest first.
    pub rules: Vec<RuleCost>,
    /// The latest messages of tests and actions that failed.
    pub errors: VecDeque<String>,
    /// What it leaves out.
    pub notes: Vec<String>,
}

impl History<'_> {
    /// Profiles the latest input. `clock` must never go back.
    pub fn costs(&self, clock: fn() -> Duration) -> Result<Costs, Unanswered> {
        let base = (0..self.bases.len())
            .rfind(|&base| self.bytes_since(base) >= RECENT_BYTES)
            .unwrap_or(0);
        let (mut replay, profile) = (Replay::new(self, base)?, Arc::new(Profile::new(clock)));
        let shared = Arc::clone(&profile);
        replay.prepare(move |actor| actor.profiled(&shared));
        let (mut errors, mut notes) = (VecDeque::new(), Vec::new());
        loop {
            let reports = match replay.advance() {
                Ok(Some(reports)) => reports,
                Ok(None) => break,
                Err(Unanswered::TooSlow) => {
                    notes.push("there was no time for the end of the history".into());
                    break;
                }
                Err(other) => return Err(other),
            };
            let lines = reports.iter().flat_map(|it| it.lines.iter());
            errors.extend(
                lines
                    .filter(|it| it.0.kind == LineKind::Error)
                    .map(|it| it.1.trim_end().to_owned()),
            );
            errors.drain(..errors.len().saturating_sub(MAX_ERRORS));
        }
        let (program, mut costs) = (self.plan.program(), profile.take());
        let own = program.rules.iter().filter(|rule| rule.actions.is_some());
        let places = std::collections::BTreeMap::from_iter(own.map(|it| (&it.name, it.span)));
        places.keys().for_each(|&name| _ = costs.entry(name.clone()).or_default());
        let mut rules = Vec::from_iter(costs.into_iter().map(|(rule, cost)| RuleCost {
            place: places.get(&rule).map(|&span| program.place(span)),
            firings: cost.firings,
            seconds: cost.time.as_secs_f64(),
            rule,
        }));
        rules.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Ok(Costs {
            since: self.clock_at(base)?.and_then(|time| self.time_text(time)),
            rules,
            errors,
            notes,
        })
    }
}
