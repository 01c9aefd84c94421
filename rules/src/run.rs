//! A run on the caller's thread, through the same actors as any other.

use std::fmt;
use std::sync::Arc;

use rete_dataflow::{Actor, Feed, Message, Plan, Record, Stage, settle};
use rete_value::Number;
use rete_value::time::{SECOND, to_nanos};

use super::{Fact, InputError, Output, output, row};

/// How many facts wait before they are matched unasked. That many are still in the cache.
const FEED_RECORDS: usize = 1024;

/// The memory and the clock of one run of some [`Rules`](super::Rules).
///
/// Facts are matched in batches, at the latest by the next [`poll`](Self::poll). How often that is
/// called changes no output. Output is kept until it is taken.
pub struct Run {
    plan: Arc<Plan>,
    actors: Vec<Actor>,
    /// The facts that wait.
    feed: Feed,
    output: Vec<Output>,
    ended: bool,
}

impl Run {
    pub(super) fn new(plan: &Arc<Plan>) -> Self {
        Self {
            plan: Arc::clone(plan),
            actors: plan.actors().iter().map(|actor| Actor::new(plan, actor.id)).collect(),
            feed: Feed { stage: Stage::Stream, ..Feed::default() },
            output: Vec::new(),
            ended: false,
        }
    }

    pub(super) fn load(
        mut self,
        facts: impl IntoIterator<Item = Fact>,
    ) -> Result<Self, InputError> {
        // The gate ends the first step by itself, at the first event.
        self.feed.stage = Stage::Load;
        for fact in facts {
            match self.assert(&fact) {
                Err(InputError::Ended) => break,
                taken => taken?,
            }
        }
        self.send();
        self.feed.stage = Stage::Stream;
        Ok(self)
    }

    /// Adds a fact, as a step of its own. An event moves the clock, or is rejected as late.
    pub fn assert(&mut self, fact: &Fact) -> Result<(), InputError> {
        self.add(fact, false)
    }

    /// Removes the newest fact that is equal to `fact`, or the one with its key, if there is one.
    pub fn retract(&mut self, fact: &Fact) -> Result<(), InputError> {
        self.add(fact, true)
    }

    /// Moves the clock to a time in seconds, unless it is there already. Events expire, windows
    /// close and timers ring on the way, and events from before that time are late from now on.
    ///
    /// More events of that very time may follow, so an `absent` that ends then is not decided yet.
    pub fn advance_to(&mut self, seconds: f64) -> Result<(), InputError> {
        let time = to_nanos(Number::Float(seconds), SECOND).ok_or_else(|| {
            InputError::Invalid(format!("{seconds} seconds is not within 292 years of 1970"))
        })?;
        self.check_open()?;
        if !self.feed.records.is_empty() {
            self.send();
        }
        self.feed.clock = Some(time);
        self.send();
        Ok(())
    }

    /// Runs every step that the clock allows, and takes the output so far.
    #[must_use = "the output holds the errors of rules and the rejected facts too"]
    pub fn poll(&mut self) -> Vec<Output> {
        self.send();
        std::mem::take(&mut self.output)
    }

    /// Ends the input, so that nothing waits for the lateness any more, and takes the last output.
    #[must_use = "the output holds the errors of rules and the rejected facts too"]
    pub fn finish(mut self) -> Vec<Output> {
        self.feed.stage = Stage::End;
        self.poll()
    }

    fn check_open(&self) -> Result<(), InputError> {
        if self.ended { Err(InputError::Ended) } else { Ok(()) }
    }

    fn add(&mut self, fact: &Fact, retract: bool) -> Result<(), InputError> {
        self.check_open()?;
        let Feed { records, values, .. } = &mut self.feed;
        let before = values.len();
        let template =
            row::append(self.plan.program(), fact, values).map_err(InputError::Invalid)?;
        let len = (values.len() - before) as u32;
        records.push(Record { template, len, retract, source: 0, line: 0 });
        if records.len() == FEED_RECORDS {
            self.send();
        }
        Ok(())
    }

    fn send(&mut self) {
        if self.ended {
            return;
        }
        let next = Feed { stage: self.feed.stage, ..Feed::default() };
        let feed = Message::Feed(std::mem::replace(&mut self.feed, next));
        let settled = settle(&mut self.actors, feed).expect("actors send only along the plan");
        for report in settled.reports {
            self.ended |= report.ending.is_some();
            output::unpack(self.plan.program(), report, &mut self.output);
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("ended", &self.ended).finish_non_exhaustive()
    }
}
