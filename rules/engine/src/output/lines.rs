//! What a step tells the output: text, emitted facts, errors, and what came too late.

use std::collections::BTreeMap;

use rete_value::pack::packed;
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

/// What a piece of output is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    /// All that one firing printed to standard output.
    Printed,
    /// New facts, as lines of JSON.
    Emitted,
    /// All that one firing printed to standard error.
    Warned,
    /// A test or an action failed. Only the first few of each place have text.
    Error,
    /// A rule called `halt`.
    Halt,
    /// The step passed its budget; the text names the rules.
    Overrun,
}

/// One piece of output, without its text.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// The round that made it.
    pub stamp: Stamp,
    /// What it is.
    pub kind: LineKind,
    /// How many errors it stands for.
    pub count: u64,
    /// The length of its [`super::Position`], which merges the lines of different actors in a round.
    pub position: u32,
    /// The place of an error in the source.
    pub place: u64,
    pub len: u64,
}

packed!(
    enum LineKind {
        Printed = 0,
        Emitted = 1,
        Warned = 2,
        Error = 3,
        Halt = 4,
        Overrun = 5,
    }
);

packed!(struct Line { stamp, kind, count, position, place, len });

impl Line {
    pub(crate) fn new(stamp: Stamp, kind: LineKind) -> Self {
        Self { stamp, kind, count: 1, position: 0, place: 0, len: 0 }
    }

    /// Takes in the `next` line if that is an error without text, so that a test which fails for a
    /// million pairs is one line.
    pub fn absorb(&mut self, next: &Self, text: &str) -> bool {
        let errors = (self.kind, next.kind) == (LineKind::Error, LineKind::Error);
        let absorbs = errors && text.is_empty() && self.stamp == next.stamp;
        self.count += if absorbs { next.count } else { 0 };
        absorbs
    }
}

/// The output of some steps.
#[derive(Clone, Default)]
pub struct Printed {
    pub heads: Vec<Line>,
    /// The text of each line in turn, and its position.
    pub text: String,
    pub positions: Vec<u8>,
    pub firings: u64,
    /// How many tests and actions of each rule have failed.
    pub errors: BTreeMap<String, u64>,
    pub misses: Vec<Miss>,
}

impl Printed {
    pub(crate) fn push(&mut self, line: Line, position: &[u8], text: &str) {
        if !self.heads.last_mut().is_some_and(|last| last.absorb(&line, text)) {
            self.heads.push(Line {
                len: text.len() as u64,
                position: position.len() as u32,
                ..line
            });
            self.text.push_str(text);
            self.positions.extend_from_slice(position);
        }
    }

    /// Drops the lines of `step`, which is the last, that end beyond its first `bytes` of text.
    pub(crate) fn cut(&mut self, step: Stamp, mut bytes: u64) {
        let first = self.heads.partition_point(|line| line.stamp < step);
        let fits = |line: &&Line| bytes.checked_sub(line.len).map(|rest| bytes = rest).is_some();
        let kept = first + self.heads[first..].iter().take_while(fits).count();
        self.heads.truncate(kept);
        self.text.truncate(self.heads.iter().map(|line| line.len as usize).sum());
        self.positions.truncate(self.heads.iter().map(|line| line.position as usize).sum());
        self.text.shrink_to_fit();
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.heads) + self.text.len() + self.positions.len()
    }
}

/// A rule that may not have counted the late event of a step rightly, or a retraction that was in vain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Miss {
    pub step: Stamp,
    pub rule: String,
    pub cause: Cause,
}

/// The most definite comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    WindowClosed,
    WindowPassed,
    AbsenceDecided,
    Superseded,
    Overtaken,
    Unknown,
    NotFound,
}

impl Cause {
    pub fn text(self) -> &'static str {
        match self {
            Self::WindowClosed => "a window that it belongs in had closed",
            Self::WindowPassed => "it was too old for the rule's `window`",
            Self::AbsenceDecided => "the time of the `absent` that it starts was over",
            Self::Superseded => "`latest` or `changed` already had a newer event of its key",
            Self::Overtaken => {
                "the rule had moved on for its key, so a match may be missing or wrong"
            }
            Self::Unknown => "the rule may have moved on, so a match may be missing or wrong",
            Self::NotFound => {
                "there is no such fact to retract; `rete query` lists those that there are"
            }
        }
    }
}

/// What was still to come when the input ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// Windows that have members and have not closed.
    pub windows: u64,
    /// Timers of `on`, `for` and fuzzy models.
    pub timers: u64,
    /// Matches that a `not` prevents until an event expires or leaves its window.
    pub negations: u64,
}

impl Pending {
    /// Whether nothing was.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl std::ops::AddAssign for Pending {
    fn add_assign(&mut self, other: Self) {
        self.windows += other.windows;
        self.timers += other.timers;
        self.negations += other.negations;
    }
}
