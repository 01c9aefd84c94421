//! The answer to a sender who waits: the output of the steps that its own records were.

use std::collections::VecDeque;
use std::ops::Range;

use rete_engine::{Line, LineKind};
use rete_value::time::{Phase, Stamp};
use serde::{Deserialize, Serialize};

use super::message::items_of;

/// All that the records of one feed have caused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The feed's number among those of its program.
    pub feed: u64,
    /// Its [`super::Feed::source`].
    pub source: u64,
    /// The items of output: the id of each, whether it is a fact, and its text.
    pub items: Vec<(u64, bool, String)>,
    /// How many tests and actions have failed in its steps.
    pub errors: u64,
}

/// What the gate tells the output of such a feed in one slice.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OwnSteps {
    pub feed: u64,
    pub source: u64,
    /// The sequence numbers of its steps in that slice.
    pub steps: Vec<Range<u64>>,
    /// The stamp of the last of those.
    pub last: Option<Stamp>,
}

/// A decision that is being gathered, with its steps so far.
#[derive(Default, Serialize, Deserialize)]
struct Open {
    decision: Decision,
    steps: Vec<Range<u64>>,
    last: Option<Stamp>,
}

/// The decisions that the output is gathering, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Gathering(VecDeque<Open>);

impl OwnSteps {
    pub fn add(&mut self, step: Stamp) {
        match self.steps.last_mut() {
            Some(run) if run.end == step.sequence => run.end += 1,
            _ => self.steps.push(step.sequence..step.sequence + 1),
        }
        self.last = Some(step);
    }
}

impl Gathering {
    pub fn expect(&mut self, OwnSteps { feed, source, steps, last }: OwnSteps) {
        let decision = Decision { feed, source, ..Decision::default() };
        let mut open = self
            .0
            .pop_back_if(|it| it.decision.feed == feed)
            .unwrap_or(Open { decision, ..Open::default() });
        open.steps.extend(steps);
        open.last = last.or(open.last);
        self.0.push_back(open);
    }

    /// Takes the lines that are released, after the item `last`.
    pub fn take<'a>(&mut self, lines: impl Iterator<Item = (&'a Line, &'a str)>, mut last: u64) {
        if self.0.is_empty() {
            return;
        }
        for (line, text) in lines {
            let mut owner = self
                .0
                .iter_mut()
                .find(|it| has_step(&it.steps, line.stamp))
                .map(|it| &mut it.decision);
            for item in items_of(line, text) {
                last += 1;
                owner.iter_mut().for_each(|it| {
                    it.items.push((last, line.kind == LineKind::Emitted, item.into()))
                });
            }
            owner
                .into_iter()
                .filter(|_| line.kind == LineKind::Error)
                .for_each(|it| it.errors += line.count);
        }
    }

    /// Gives those of the feeds that have `passed`. If the program has stopped, `end` is its last step, and
    /// whether that ran to its end. A feed with a step that did not gets no decision.
    pub fn complete(&mut self, passed: u64, end: Option<(Stamp, bool)>) -> Vec<Decision> {
        let has_run =
            |step: Stamp| end.is_none_or(|(end, is_whole)| step < end || is_whole && step == end);
        let is_complete = |it: &mut Open| it.decision.feed < passed && it.last.is_none_or(has_run);
        std::iter::from_fn(|| self.0.pop_front_if(is_complete)).map(|it| it.decision).collect()
    }
}

fn has_step(steps: &[Range<u64>], stamp: Stamp) -> bool {
    let next = steps.get(steps.partition_point(|it| it.end <= stamp.sequence));
    stamp.phase == Phase::Input && next.is_some_and(|it| it.contains(&stamp.sequence))
}
