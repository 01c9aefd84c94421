//! What actors send each other. Facts and text travel in batches, as flat lists.

use serde::{Deserialize, Serialize};

use crate::pack::{self, packed};
use crate::program::TemplateId;
use crate::time::Stamp;
use crate::value::Value;

/// One message on the channel between two actors.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// From the client to the gate.
    Feed(Feed),
    /// To a matcher.
    Changes(Changes, Frontier),
    /// To the output.
    Lines(Lines, Frontier),
    /// From the output to the client.
    Report(Report),
}

/// A sender's promise about all that will follow on a channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// Nothing older will follow. It is never inside a step.
    pub stamp: Stamp,
    /// How many feeds the gate had taken when it got this far.
    pub feeds: u64,
    /// Nothing at all will follow.
    pub closed: bool,
}

impl Frontier {
    /// What all of `frontiers` promise.
    pub(crate) fn lowest(frontiers: impl Iterator<Item = Self>) -> Self {
        let both = |a: Self, b: Self| Self {
            stamp: a.stamp.min(b.stamp),
            feeds: a.feeds.min(b.feeds),
            closed: a.closed && b.closed,
        };
        frontiers.reduce(both).unwrap_or_default()
    }
}

/// Where a feed stands in the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Its facts belong to the first step, and more of those may follow.
    #[default]
    Load,
    /// Each of its records is a step. The first step is complete.
    Stream,
    /// Like `Stream`, and the input ends with it.
    End,
    /// Like `End`, but the input was cut short, so the clock does not move on.
    Abort,
}

/// One input fact, without its values.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Its template.
    pub template: TemplateId,
    /// How many values it has.
    pub len: u32,
    /// Whether it removes an equal fact.
    pub retract: bool,
    /// The index of its input, which breaks ties in time.
    pub source: u32,
    /// Its line there.
    pub line: u64,
}

packed!(struct Record { template, len, retract, source, line });

/// A batch of input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Feed {
    /// Where it stands in the input.
    pub stage: Stage,
    /// Its records.
    #[serde(with = "pack::list")]
    pub records: Vec<Record>,
    /// The values of each record in turn. A void one stands for its slot's dynamic default.
    #[serde(with = "pack::list")]
    pub values: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ChangeKind {
    /// The fact enters unless an equal one is in memory.
    Assert,
    /// The fact enters in any case.
    Occur,
    /// The oldest equal fact leaves.
    Retract,
    /// The partial match with this identity leaves.
    Withdraw,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub stamp: Stamp,
    pub kind: ChangeKind,
    pub template: TemplateId,
    pub len: u32,
}

packed!(
    enum ChangeKind {
        Assert = 0,
        Occur = 1,
        Retract = 2,
        Withdraw = 3,
    }
);
packed!(struct Change { stamp, kind, template, len });

/// A batch of changes to memory, in the order of their stamps.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    #[serde(with = "pack::list")]
    pub(crate) heads: Vec<Change>,
    #[serde(with = "pack::list")]
    pub(crate) values: Vec<Value>,
}

impl Changes {
    #[inline]
    pub(crate) fn push(
        &mut self,
        stamp: Stamp,
        kind: ChangeKind,
        template: TemplateId,
        row: impl IntoIterator<Item = Value>,
    ) {
        let before = self.values.len();
        self.values.extend(row);
        self.heads.push(Change { stamp, kind, template, len: (self.values.len() - before) as u32 });
    }

    /// The changes after the first `skipped.0`, which have `skipped.1` values.
    pub(crate) fn after(
        &self,
        skipped: (usize, usize),
    ) -> impl Iterator<Item = (&Change, &[Value])> {
        let mut rest = &self.values[skipped.1..];
        self.heads[skipped.0..]
            .iter()
            .map_while(move |head| Some((head, rest.split_off(..head.len as usize)?)))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.heads) + size_of_val(&*self.values)
    }
}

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
    /// Merges the firings of different actors within a round.
    pub(crate) rank: u32,
    /// The place of an error in the source.
    pub(crate) place: u64,
    pub(crate) len: u64,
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
packed!(struct Line { stamp, kind, count, rank, place, len });

impl Line {
    pub(crate) fn new(stamp: Stamp, rank: u32, kind: LineKind) -> Self {
        Self { stamp, kind, count: 1, rank, place: 0, len: 0 }
    }
}

/// An input record that the gate did not admit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reject {
    /// All steps before this stamp come before it.
    pub stamp: Stamp,
    /// The index of its input.
    pub source: u32,
    /// Its line there.
    pub line: u64,
    /// Whether it was late, rather than wrong.
    pub late: bool,
    /// The cause.
    pub reason: String,
    /// The fact, as it is written in a program.
    pub fact: String,
}

/// A batch of output.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lines {
    #[serde(with = "pack::list")]
    pub(crate) heads: Vec<Line>,
    pub(crate) text: String,
    /// The records that the gate rejected.
    pub rejects: Vec<Reject>,
    /// How many firings there have been since the batch before.
    pub firings: u64,
}

impl Lines {
    pub(crate) fn push(&mut self, line: Line, text: &str) {
        // A test that fails for a million pairs is one line.
        if let Some(last) = self.heads.last_mut()
            && text.is_empty()
            && (last.kind, line.kind, last.stamp) == (LineKind::Error, LineKind::Error, line.stamp)
        {
            last.count += line.count;
            return;
        }
        self.heads.push(Line { len: text.len() as u64, ..line });
        self.text.push_str(text);
    }

    /// Each piece of output, with its text.
    pub fn iter(&self) -> impl Iterator<Item = (&Line, &str)> {
        let mut rest = self.text.as_str();
        self.heads.iter().map_while(move |head| {
            let (text, after) = rest.split_at_checked(head.len as usize)?;
            rest = after;
            Some((head, text))
        })
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.heads) + self.text.len()
    }
}

/// Why a run is over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The input ended, or the gate stopped at a rejected record.
    Done,
    /// A rule called `halt`.
    Halted,
    /// A step passed its budget, as the text says.
    Overrun(String),
    /// An actor broke, through no fault of the rules.
    Broken(String),
}

/// The output of some complete steps, in their order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The output.
    pub lines: Lines,
    /// How many feeds have had all their effects; see [`super::WINDOW`].
    pub passed: u64,
    /// Present in the last report.
    pub ending: Option<Ending>,
}
