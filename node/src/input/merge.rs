//! Merges all inputs into feeds: first the plain facts at the head of each file, then all else by
//! event time, with ties in the order of the command line.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use rete_dataflow::time::NO_TIME;
use rete_dataflow::{Feed, Plan, Stage, Value};

use super::ahead::{Helpers, ReadAhead};
use super::bytes::Waiter;
use super::formats::parquet::{self, Parquet};
use super::{
    BadRecord, Context, Format, Head, InputArg, MAX_FEED_VALUES, Options, Polled, Progress, Reader,
    Run, Source, has_room, sort,
};
use crate::Failure;

/// How many records an input takes one by one after a run that was too short.
const PAUSE: u32 = 8;

struct Input {
    records: Box<dyn Source>,
    pipe: Option<Waiter>,
    /// Its next record, whose values are in `row`.
    head: Option<Head>,
    row: Vec<Value>,
    /// The time of its latest event, which a plain fact after it keeps to.
    time: i64,
    /// How many more records it takes one by one.
    pause: u32,
}

/// Why [`Merger::fill`] has stopped adding to a feed.
pub enum Filled {
    /// The feed is ready to be sent.
    Full,
    /// A pipe has nothing for now.
    Pending,
    /// This record was skipped.
    Bad(Box<BadRecord>),
    /// There is no more input.
    End,
}

/// All the inputs of a run.
pub struct Merger {
    /// Those that have not ended.
    inputs: Vec<Input>,
    /// The first input that may have more facts for the first step, while that is open.
    loading: Option<usize>,
    /// The input that was pending last.
    stalled: usize,
    /// Whether no input can retract, once that is known.
    is_append_only: Option<bool>,
    progress: Vec<Progress>,
}

impl Merger {
    /// Opens the inputs, which up to so many `threads` read. With a `text`, its records are a last input, which messages
    /// call by the name before it.
    pub fn open(
        inputs: &[InputArg],
        text: Option<(&str, &str)>,
        plan: &Arc<Plan>,
        options: &Options,
        threads: usize,
    ) -> Result<Self, Failure> {
        let helpers = LazyCell::new(|| Helpers::start(threads, inputs.len()));
        let (mut opened, mut progress) = (Vec::new(), Vec::new());
        for (input, source) in inputs.iter().zip(0..) {
            let context = Context::new(input, source, plan, options)?;
            let (format, sorts, follows) = (
                context.options.format,
                context.options.sort,
                input.is_followed(options, plan.program()),
            );
            if sorts && follows {
                return Err(Failure::Usage(format!(
                    "{} never ends with --follow, so it cannot be sorted; give a --lateness",
                    context.name
                )));
            }
            if format.map_or_else(|| parquet::is_at(&input.path), |it| it == Format::Parquet) {
                opened.push(Input::new(Parquet::open(&input.path, context)?, None, sorts));
                continue;
            }
            let reader = Reader::open(&input.path, follows, context)?;
            progress.extend(reader.progress());
            let pipe = reader.bytes.waiter();
            opened.push(match (threads > 1 && pipe.is_none()).then(|| helpers.clone()).flatten() {
                Some(helpers) => Input::new(ReadAhead::new(reader, helpers), None, sorts),
                None => Input::new(reader, pipe, sorts),
            });
        }
        if let Some((name, text)) = text {
            let input = InputArg { path: name.into(), ..InputArg::default() };
            let common = Options {
                format: None,
                pattern: None,
                records: None,
                columns: Vec::new(),
                ..options.clone()
            };
            let mut reader =
                Reader::of_messages(Context::new(&input, inputs.len() as u32, plan, &common)?);
            reader.restart(text.to_owned().into());
            opened.push(Input::new(reader, None, options.sort));
        }
        Ok(Self { inputs: opened, loading: Some(0), stalled: 0, is_append_only: None, progress })
    }

    /// How far each input that is a regular file has been read.
    pub fn progress(&self) -> &[Progress] {
        &self.progress
    }

    /// Brings [`Self::progress`] up to date. False once no regular file is left.
    pub fn note_progress(&self) -> bool {
        self.inputs.iter().for_each(|input| input.records.note_progress());
        self.inputs.iter().any(|input| input.pipe.is_none())
    }

    /// Waits until the pipe that was pending has more, or for `timeout`.
    pub fn wait(&self, timeout: Duration) {
        self.inputs
            .get(self.stalled)
            .and_then(|input| input.pipe.as_ref())
            .into_iter()
            .for_each(|pipe| pipe.wait(timeout));
    }

    /// Reads the next record of input `index`, unless it has one. An input that ends is removed.
    #[inline(always)]
    fn look_ahead(&mut self, index: usize) -> Result<Option<Filled>, Failure> {
        while let Some(input) = self.inputs.get_mut(index).filter(|input| input.head.is_none()) {
            if self.loading.is_some() && input.pipe.is_some() {
                break;
            }
            match input.records.poll(&mut input.row)? {
                Polled::Ready(head) => {
                    (input.head, input.time) = (Some(head), head.time.unwrap_or(input.time))
                }
                Polled::Bad(bad) => return Ok(Some(Filled::Bad(bad))),
                // A file that is followed has nothing older to come, so the others need not wait for it.
                Polled::Pending if input.pipe.as_ref().is_some_and(Waiter::has_caught_up) => break,
                Polled::Pending => {
                    self.stalled = index;
                    return Ok(Some(Filled::Pending));
                }
                Polled::End => _ = self.inputs.remove(index),
            }
        }
        Ok(None)
    }

    /// Adds records to `feed` until it has `most`, and sets its stage.
    pub fn fill(&mut self, feed: &mut Feed, most: usize) -> Result<Filled, Failure> {
        let has_room = |feed: &Feed| has_room(feed, most);
        while let Some(index) = self.loading {
            feed.stage = Stage::Load;
            if let Some(stop) = self.look_ahead(index)? {
                return Ok(stop);
            }
            let Some(input) = self.inputs.get_mut(index) else {
                self.loading = None;
                return Ok(Filled::Full);
            };
            let is_plain = |head: &Head| !head.record.retract && !head.is_event;
            match input.head {
                Some(head) if is_plain(&head) && !has_room(feed) => return Ok(Filled::Full),
                Some(head) if is_plain(&head) => input.take(feed),
                _ => self.loading = Some(index + 1),
            }
        }
        feed.stage = Stage::Stream;
        let width = self.inputs.iter().map(|input| input.row.capacity()).max().unwrap_or(0);
        feed.values.reserve(most.saturating_mul(width).min(MAX_FEED_VALUES));
        while has_room(feed) {
            let mut index = 0;
            while index < self.inputs.len() {
                if let Some(stop) = self.look_ahead(index)? {
                    return Ok(stop);
                }
                index += 1;
            }
            // Each input has shown its format by now.
            feed.is_append_only = *self.is_append_only.get_or_insert_with(|| {
                self.inputs.iter().all(|input| !input.records.may_retract())
            });
            let ready = || self.inputs.iter().enumerate().filter(|(_, input)| input.head.is_some());
            let Some((earliest, _)) = ready().min_by_key(|(_, input)| input.time) else {
                return Ok(if self.has_ended() { Filled::End } else { Filled::Pending });
            };
            let others = ready().filter(|(at, _)| *at != earliest);
            let last =
                others.map(|(at, other)| other.time.saturating_sub((at < earliest).into())).min();
            self.inputs[earliest].take_run(feed, most, last.unwrap_or(i64::MAX));
        }
        Ok(Filled::Full)
    }

    /// Whether every input has been read to its end.
    pub fn has_ended(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Whether it has inputs, and all are files, which come to an end.
    pub fn has_only_files(&self) -> bool {
        !self.has_ended() && self.inputs.iter().all(|input| input.pipe.is_none())
    }

    /// Whether the feed that is being filled belongs to the first step.
    pub fn is_loading(&self) -> bool {
        self.loading.is_some()
    }
}

impl Input {
    fn new(source: impl Source + 'static, pipe: Option<Waiter>, sorts: bool) -> Self {
        let records: Box<dyn Source> = if sorts {
            Box::new(sort::Sorter::new(source, sort::RUN_VALUES))
        } else {
            Box::new(source)
        };
        Self { records, pipe, head: None, row: Vec::new(), time: NO_TIME, pause: 0 }
    }

    #[inline]
    fn take(&mut self, feed: &mut Feed) {
        feed.records.extend(self.head.take().map(|head| head.record));
        feed.values.append(&mut self.row);
    }

    /// Takes its head, and those after it up to the time `last` that are quick to read. A line that
    /// turns out to be later is read twice, so this pays only while its records come in runs.
    #[inline]
    fn take_run(&mut self, feed: &mut Feed, most: usize, last: i64) {
        self.take(feed);
        self.pause = self.pause.saturating_sub(1);
        if self.pause == 0 {
            let (before, mut run) =
                (feed.records.len(), Run { feed, most, source: 0, time: self.time, last });
            self.records.read_run(&mut run);
            self.time = run.time;
            self.pause = if run.feed.records.len() > before + 1 { 0 } else { PAUSE };
        }
    }
}
