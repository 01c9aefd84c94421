//! A run on the caller's thread, through the same actors as any other.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rete_dataflow::{Abandon, Actor, Feed, Plan, Record, Stage, TemplateId, Value, settle};
use rete_value::Number;
use rete_value::time::{SECOND, to_nanos};

use super::past::Past;
use super::{Fact, InputError, Output, Rules, output, row};

/// How many facts wait before they are matched unasked. That many are still in the cache.
const FEED_RECORDS: usize = 1024;

/// The memory and the clock of one run of some [`Rules`].
///
/// Facts are matched in batches, at the latest by the next [`poll`](Self::poll). How often that is
/// called changes no output. Output is kept until it is taken.
pub struct Run {
    pub(super) plan: Arc<Plan>,
    pub(super) actors: Vec<Actor>,
    /// The facts that wait.
    pub(super) feed: Feed,
    /// What has not been taken, each with the id of the latest item up to it.
    pub(super) output: Vec<(u64, Output)>,
    /// The id of the latest item of all.
    pub(super) last_id: u64,
    pub(super) ended: bool,
    pub(super) past: Past,
    interrupt: Option<Arc<Interrupt>>,
}

struct Interrupt {
    asked: Box<dyn Fn() -> bool + Send + Sync>,
    has_come: AtomicBool,
}

impl Abandon for Interrupt {
    fn is_due(&self) -> bool {
        let is_due = self.has_come.load(Ordering::Relaxed) || (self.asked)();
        self.has_come.store(is_due, Ordering::Relaxed);
        is_due
    }
}

impl Run {
    /// In [`Stage::Load`], plain facts join the first step until anything else comes.
    pub(super) fn new(Rules { plan, history }: &Rules, stage: Stage) -> Self {
        Self {
            plan: Arc::clone(plan),
            actors: plan.actors().iter().map(|actor| Actor::new(plan, actor.id)).collect(),
            feed: Feed { stage, ..Feed::default() },
            output: Vec::new(),
            last_id: 0,
            ended: false,
            past: Past::new(*history, Vec::new()),
            interrupt: None,
        }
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
        self.catch_up();
        self.feed.clock = Some(time);
        self.send();
        Ok(())
    }

    /// Runs every step that the clock allows, and takes the output so far.
    #[must_use = "the output holds the errors of rules and the rejected facts too"]
    pub fn poll(&mut self) -> Vec<Output> {
        self.catch_up();
        self.output.drain(..).map(|(_, output)| output).collect()
    }

    /// The id of the last [`Output::Printed`] or [`Output::Emitted`] that has been taken. Those two are
    /// numbered together, from 1.
    pub fn last_id(&self) -> u64 {
        self.last_id - self.output.iter().filter(|it| it.1.has_id()).count() as u64
    }

    /// Ends the input, so that nothing waits for the lateness any more. The run can still be polled and asked.
    pub fn end(&mut self) {
        self.catch_up();
        self.feed.stage = Stage::End;
        self.send();
    }

    /// Ends the input, and takes the last output.
    #[must_use = "the output holds the errors of rules and the rejected facts too"]
    pub fn finish(mut self) -> Vec<Output> {
        self.end();
        self.poll()
    }

    /// Has `is_due` called many times a second while rules match. Once it gives true, the run ends with
    /// [`Output::Stopped`], even in the middle of a step.
    pub fn interrupt_if(&mut self, is_due: impl Fn() -> bool + Send + Sync + 'static) {
        self.interrupt =
            Some(Arc::new(Interrupt { asked: Box::new(is_due), has_come: false.into() }));
        let actors = std::mem::take(&mut self.actors);
        self.install(actors);
    }

    pub(super) fn install(&mut self, actors: Vec<Actor>) {
        let watch = |actor| self.interrupt.iter().fold(actor, Actor::abandoned_by);
        self.actors = actors.into_iter().map(watch).collect();
    }

    pub(super) fn check_open(&self) -> Result<(), InputError> {
        if self.ended { Err(InputError::Ended) } else { Ok(()) }
    }

    fn add(&mut self, fact: &Fact, retract: bool) -> Result<(), InputError> {
        let mut values = Vec::new();
        let template =
            row::append(self.plan.program(), fact, &mut values).map_err(InputError::Invalid);
        self.check_open()?;
        self.add_row(template?, values.into_iter(), retract)?;
        if self.is_full() {
            self.send();
        }
        Ok(())
    }
}

/// For bindings to other languages, which make rows themselves. All of this may change in any release.
#[doc(hidden)]
impl Run {
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Adds a row that fits its template, and matches nothing.
    #[inline]
    pub fn add_row(
        &mut self,
        template: TemplateId,
        row: impl ExactSizeIterator<Item = Value>,
        retract: bool,
    ) -> Result<(), InputError> {
        self.check_open()?;
        if self.feed.stage == Stage::Load
            && (retract || self.plan.program().template(template).timing.is_some())
        {
            self.send();
            self.feed.stage = Stage::Stream;
        }
        self.feed.records.push(Record {
            template,
            len: row.len() as u32,
            retract,
            source: 0,
            line: 0,
        });
        self.feed.values.extend(row);
        Ok(())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.feed.records.len() >= FEED_RECORDS
    }

    /// Matches the facts that wait.
    pub fn send(&mut self) {
        if self.ended {
            return;
        }
        let next = Feed { stage: self.feed.stage, ..Feed::default() };
        let feed = self.past.record(std::mem::replace(&mut self.feed, next));
        let settled = settle(&mut self.actors, feed).expect("actors send only along the plan");
        for report in settled.reports {
            self.ended |= report.ending.is_some();
            for output in output::unpack(self.plan.program(), report) {
                self.last_id += u64::from(output.has_id());
                self.output.push((self.last_id, output));
            }
        }
        if self.interrupt.as_ref().is_some_and(|it| it.has_come.load(Ordering::Relaxed)) {
            self.output.pop_if(|last| matches!(last.1, Output::Stopped(_)));
            self.output.push((self.last_id, Output::Stopped("it was interrupted".into())));
            self.ended = true;
        } else if !self.ended && self.feed.stage == Stage::Stream {
            self.past.trim(&self.actors);
        }
    }

    /// Takes the output so far with its ids, and matches nothing.
    pub fn take_numbered(&mut self) -> Vec<(u64, Output)> {
        std::mem::take(&mut self.output)
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Ends it where it stands.
    pub fn abandon(&mut self) {
        self.ended = true;
    }

    /// Completes the first step, and matches the facts that wait.
    pub fn catch_up(&mut self) {
        if self.feed.stage == Stage::Load {
            self.send();
            self.feed.stage = Stage::Stream;
        }
        self.send();
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("ended", &self.ended).finish_non_exhaustive()
    }
}
