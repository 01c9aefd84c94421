//! What actors send each other. Facts and text travel in batches, as flat lists.

use std::collections::BTreeMap;
use std::time::Duration;

use rete_engine::{ChangeKind, Changes, Cost, Line, LineKind, Printed};
use rete_value::pack::{self, packed};
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::decision::{Decision, OwnSteps};
use super::progress::Progress;
use super::share::Spans;
use super::{ActorId, Barrier, ByRule, Clock, Feed, Miss, Pending, Receipt, Summary};
use crate::plan::Plan;

/// One message on the channel between two actors.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// From the client to the gate.
    Feed(Feed),
    /// To a matcher.
    Changes(Changes, #[serde(with = "pack::one")] Frontier),
    /// The same from the gate, with steps whose records the matcher takes from its shares of feeds.
    Spans(Changes, Spans, #[serde(with = "pack::one")] Frontier),
    /// From the output to a matcher.
    Progress(Progress),
    /// To the output.
    Lines(Lines, #[serde(with = "pack::one")] Frontier),
    /// From the output to the client.
    Report(Report),
    /// From the output to the gate: how many slices have passed, and the matching that was done since
    /// the last such message.
    Credit(u64, Duration),
    /// On every channel but those from the output: what came before is in a checkpoint, and what follows is
    /// not.
    Barrier(Barrier),
}

impl Message {
    /// How many changes to memory it carries.
    pub fn changes(&self) -> usize {
        match self {
            Self::Changes(changes, _) | Self::Spans(changes, ..) => changes.heads.len(),
            Self::Progress(progress) => progress.relayed.iter().map(|it| it.1.heads.len()).sum(),
            _ => 0,
        }
    }

    /// What must still arrive if this message may be lost: all but its events, which it counts.
    /// `None` if it has no events.
    pub fn without_events(&self, plan: &Plan) -> Option<Self> {
        let (Self::Changes(changes, frontier) | Self::Spans(changes, _, frontier)) = self else {
            return None;
        };
        let mut kept = Changes::default();
        for (index, (change, row)) in changes.after((0, 0)).enumerate() {
            let enters = matches!(change.kind, ChangeKind::Assert | ChangeKind::Occur);
            if enters && plan.program.template(change.template).timing.is_some() {
                kept.lost += 1;
            } else {
                kept.push(change.stamp, change.kind, change.template, row.iter().cloned());
                kept.place_last(changes.position(index));
            }
        }
        if let Self::Spans(_, spans, _) = self {
            let mut spans = spans.clone();
            spans.is_lost = true;
            return Some(Self::Spans(kept, spans, *frontier));
        }
        (kept.lost > 0).then_some(Self::Changes(kept, *frontier))
    }
}

/// A sender's promise about all that will follow on a channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// Nothing older will follow. It is never inside a step.
    pub stamp: Stamp,
    /// How many feeds the gate had taken when it got this far.
    pub feeds: u64,
    /// How many slices it had sent.
    pub slices: u64,
    /// Nothing at all will follow.
    pub closed: bool,
}

packed!(struct Frontier { stamp, feeds, slices, closed });

impl Frontier {
    /// What all of `frontiers` promise.
    pub(crate) fn lowest(frontiers: impl Iterator<Item = Self>) -> Self {
        let both = |a: Self, b: Self| Self {
            stamp: a.stamp.min(b.stamp),
            feeds: a.feeds.min(b.feeds),
            slices: a.slices.min(b.slices),
            closed: a.closed && b.closed,
        };
        frontiers.reduce(both).unwrap_or_default()
    }
}

/// An input record that the gate did not admit, or a late event that a rule may have missed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reject {
    /// All steps before this stamp come before it.
    pub stamp: Stamp,
    /// The index of its input.
    pub source: u32,
    /// Its line there.
    pub line: u64,
    /// For a deployed program, the [`Sender::id`] and the name of the input.
    pub sent_by: Option<(u64, String)>,
    /// The column, key or slot at fault, if its sender could not read it.
    pub column: Option<String>,
    /// Whether it was late, rather than wrong.
    pub late: bool,
    /// The rule that it was too late for, if it was matched all the same.
    pub rule: Option<String>,
    /// The cause.
    pub reason: String,
    /// The fact, as it is written in a program.
    pub fact: String,
}

/// A batch of output.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lines {
    #[serde(with = "pack::list", skip_serializing_if = "Vec::is_empty")]
    pub(crate) heads: Vec<Line>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) text: String,
    /// From a matcher: the position of each line in turn.
    #[serde(with = "serde_bytes", skip_serializing_if = "Vec::is_empty")]
    pub(crate) positions: Vec<u8>,
    /// The records that the gate rejected, and the late events that a rule may have missed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejects: Vec<Reject>,
    /// How many firings there have been since the batch before.
    #[serde(skip_serializing_if = "is_zero")]
    pub firings: u64,
    /// How many events have been lost between actors since then.
    #[serde(skip_serializing_if = "is_zero")]
    pub lost: u64,
    /// How many tests and actions have failed since then.
    #[serde(skip_serializing_if = "ByRule::is_empty")]
    pub errors: ByRule,
    /// What was still to come when the input ended.
    #[serde(skip_serializing_if = "Pending::is_empty")]
    pub pending: Pending,
    /// For a profile: from a matcher its costs since the batch before, and in the last report all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub costs: BTreeMap<String, Cost>,
    /// For the feeds that had late or early events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<Receipt>,
    /// For the feeds that wanted one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
    /// From the gate: the steps of such a feed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) own_steps: Option<OwnSteps>,
    /// From the gate: the late events, each with its step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) late: Vec<Reject>,
    /// From the gate: where its clock stands after a feed of live input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<Clock>,
    /// From a matcher: the rules that those were too late for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) misses: Vec<Miss>,
    /// From a matcher that the output tracks: those to which it has just sent changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) fed: Vec<ActorId>,
    /// From the same: small batches for the output to pass on, each with its reader.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) relayed: Vec<(ActorId, Changes)>,
    /// How long the sender has matched since then. Its host fills this in.
    pub busy: Duration,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl From<Printed> for Lines {
    fn from(Printed { heads, text, positions, firings, errors, misses }: Printed) -> Self {
        Self { heads, text, positions, firings, errors, misses, ..Self::default() }
    }
}

/// The items in one piece of output.
pub(super) fn items_of<'a>(line: &Line, text: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
    let facts = if line.kind == LineKind::Emitted { text } else { "" };
    (line.kind == LineKind::Printed).then_some(text).into_iter().chain(facts.split_inclusive('\n'))
}

impl Lines {
    /// Adds the items of a decision, as lines of no step.
    pub fn add_items(&mut self, decision: &Decision) {
        for (_, is_fact, text) in &decision.items {
            let kind = if *is_fact { LineKind::Emitted } else { LineKind::Printed };
            self.push(
                Line { kind, stamp: Stamp::FIRST, len: 0, position: 0, count: 1, place: 0 },
                text,
            );
        }
    }

    pub(crate) fn push(&mut self, line: Line, text: &str) {
        if !self.heads.last_mut().is_some_and(|last| last.absorb(&line, text)) {
            self.heads.push(Line { len: text.len() as u64, position: 0, ..line });
            self.text.push_str(text);
        }
    }

    /// Each piece of a matcher's output, with its text and its position.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (&Line, &str, &[u8])> {
        let mut rest = self.positions.as_slice();
        self.iter().map_while(move |(line, text)| {
            Some((line, text, rest.split_off(..line.position as usize)?))
        })
    }

    /// What goes to standard output, in the units that get ids: all that one firing printed, or one
    /// emitted fact.
    pub fn items(&self) -> impl Iterator<Item = (LineKind, &str)> {
        self.iter().flat_map(|(line, text)| items_of(line, text).map(|item| (line.kind, item)))
    }

    /// The matchers that get changes by way of the output, and how many.
    pub fn relayed(&self) -> impl Iterator<Item = (ActorId, usize)> {
        self.relayed.iter().map(|(to, changes)| (*to, changes.heads.len()))
    }

    /// How many pieces of output it has.
    pub fn count(&self) -> usize {
        self.heads.len()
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
}

/// Why a run is over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The input ended, or the gate stopped at a rejected record.
    #[default]
    Done,
    /// A rule called `halt`.
    Halted,
    /// A step passed its budget, as the text says.
    Overrun(String),
    /// An actor broke, through no fault of the rules.
    Broken(String),
}

/// Totals since a program began. A replay may cut its reports differently, but repeats the lines and
/// the rejects under the same numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Pieces of output.
    pub lines: u64,
    /// Those among them that go to standard output; see [`Lines::items`].
    pub items: u64,
    /// Rejected records.
    pub rejects: u64,
    /// Firings.
    pub firings: u64,
    /// Events that were lost between actors.
    pub lost: u64,
}

/// The output of some complete steps, in their order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The output.
    pub lines: Lines,
    /// The totals up to and including it.
    pub tally: Tally,
    /// How many feeds have had all their effects; see [`super::WINDOW`].
    pub passed: u64,
    /// How the program fares. A journal keeps only the latest.
    #[serde(skip)]
    pub summary: Summary,
    /// Present in the last report.
    pub ending: Option<Ending>,
}

impl Report {
    /// Drops what a reader has `seen` already, and adds the rest to that. Items decide, as a replay under
    /// other shards may have more or fewer errors between them.
    pub fn keep_unseen(&mut self, seen: &mut Tally) {
        let fresh = |total: u64, seen: &mut u64| {
            total.saturating_sub(std::mem::replace(seen, total.max(*seen)))
        };
        let sizes = Vec::from_iter(
            self.lines.iter().map(|(line, text)| items_of(line, text).count() as u64),
        );
        let mut id = self.tally.items.saturating_sub(sizes.iter().sum());
        let mut old = sizes.len().saturating_sub(fresh(self.tally.lines, &mut seen.lines) as usize);
        for (at, size) in sizes.into_iter().enumerate().filter(|it| it.1 > 0) {
            id += size;
            if id > seen.items {
                (old, seen.lines) = (old.min(at), self.tally.lines);
                break;
            }
            old = old.max(at + 1);
        }
        let Lines { heads, text, rejects, firings, lost, .. } = &mut self.lines;
        text.drain(..heads.drain(..old).map(|line| line.len as usize).sum::<usize>());
        rejects.drain(
            ..rejects.len().saturating_sub(fresh(self.tally.rejects, &mut seen.rejects) as usize),
        );
        seen.items = seen.items.max(self.tally.items);
        *firings = fresh(self.tally.firings, &mut seen.firings);
        *lost = fresh(self.tally.lost, &mut seen.lost);
    }
}
