//! What tells whether a late event still counts rightly in a rule.
//!
//! An event that passes a pattern leaves *traces*: the instants at which its rule moves on because of
//! it, each under the values that tie it to the rule's other events. A late event is overtaken if a
//! trace under its own values lies between its time and the clock.

use rete_program::{RuleId, Window};

use crate::network::Filter;

/// The traces that each event of an alpha node leaves, and what a late one has to look at.
#[derive(Default)]
pub(crate) struct Lateness {
    pub traces: Vec<Trace>,
    pub probes: Vec<Probe>,
}

#[derive(PartialEq)]
pub(crate) struct Trace {
    /// The same in every plan, and after a change of rules.
    pub salt: u64,
    pub columns: Vec<u32>,
    /// It lies where this window ends for the event.
    pub until: Window,
    /// Its queue among the timers.
    pub lane: u32,
}

/// One pattern of a rule.
pub(crate) struct Probe {
    pub rule: RuleId,
    /// Those of its tests that can be run again without a cost or an error.
    pub filter: Filter,
    /// The salt of each kind of trace that can overtake it, and its own columns for that.
    pub traces: Vec<(u64, Vec<u32>)>,
    /// From this age on, no trace can tell whether it still counts.
    pub doubtful_from: Option<i64>,
}
