//! What a client sends the gate: batches of input, and the passing of time.

use rete_program::Program;
use rete_value::pack;
use rete_value::{Value, fingerprint, mix};
use serde::{Deserialize, Serialize};

use super::Reject;
use super::record::{self, Record};
use crate::plan::Plan;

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

/// The sender of a feed to a deployed program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sender {
    /// Its number, by which it knows its own rejects.
    pub id: u64,
    /// The names of its inputs.
    pub files: Vec<String>,
    /// The records that it could not read, to be kept with those that the gate rejects.
    pub bad: Vec<Reject>,
}

/// Wall time that has passed without input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Idle {
    /// The nanoseconds since the last input, or since the last feed of this kind.
    pub nanos: i64,
    /// The number that this feed was to get. If another came first, there was no idleness.
    pub feed: u64,
}

/// Wall time that has passed while live input could have come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tick {
    /// The wall time, in nanoseconds.
    pub now: i64,
    /// The nanoseconds since the tick before.
    pub nanos: i64,
    /// Whether every subscription was working, so that silence means that nothing happened.
    pub is_heard: bool,
}

/// Says that a feed is part of a table, whose plain facts take the place of others in one step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TablePart {
    /// How many parts its source has sent before.
    pub number: u64,
    /// Whether the table is complete with it.
    pub is_last: bool,
    /// The names of the templates that it replaces even if it has no fact of theirs.
    pub templates: Vec<String>,
    /// Whether it replaces all facts of those templates and has no others. Otherwise it replaces the
    /// facts of earlier tables, for each template that it has.
    pub replaces_all: bool,
    /// Whether some of it could not be read. It then takes nothing away.
    pub has_gaps: bool,
}

/// Says that a feed is from one of several readers that are one source together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Horizon {
    /// The number of its reader.
    pub reader: u16,
    /// All of them have sent their events up to this time. Later ones do not move the clock yet.
    pub time: i64,
}

/// A batch of input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Feed {
    /// Where it stands in the input.
    pub stage: Stage,
    /// The wall time at which it entered, in nanoseconds, for templates that are stamped on arrival.
    pub arrived: i64,
    /// Who sent it, if a program has several senders.
    pub sender: Option<Box<Sender>>,
    /// Present if it is live input: a number that all feeds of its sender or subscription have. Its
    /// late events are then matched, and its early ones wait.
    pub source: Option<u64>,
    /// Present if its source has several readers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub horizon: Option<Horizon>,
    /// How far the clock runs on, because a pipe has been quiet for as long as `--idle` says.
    pub idle: Option<Idle>,
    /// Where the clock goes before its records, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<i64>,
    /// The wall time that has passed, if the input is live.
    pub tick: Option<Tick>,
    /// Whether no input can retract an event, now or later. Windows then keep totals and no events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_append_only: bool,
    /// Whether its sender waits for a [`Decision`](super::Decision). It must have a `source`. Its records then
    /// wait for nothing: each is a step at once, and an event takes the clock along.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_decision: bool,
    /// Present if it is part of a table. It must have a `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<Box<TablePart>>,
    /// Its records.
    #[serde(default, with = "record")]
    pub records: Vec<Record>,
    /// The values of each record in turn. A void one stands for its slot's dynamic default or, beside
    /// the key of a retraction, for any value.
    #[serde(default, with = "pack::list")]
    pub values: Vec<Value>,
}

impl Feed {
    /// For each record, a hash of it and of all before it, which go on from `digest`; and whether it is
    /// an event that brings its own time.
    pub fn digests(&self, program: &Program, mut digest: u64) -> impl Iterator<Item = (u64, bool)> {
        let mut rest = self.values.as_slice();
        self.records.iter().map_while(move |record| {
            let (template, row) =
                (program.template(record.template), rest.split_off(..record.len as usize)?);
            digest = fingerprint(mix(mix(digest, template.seed()), record.retract.into()), row);
            Some((digest, template.timing.is_some_and(|it| !it.arrival && !record.retract)))
        })
    }

    /// The greatest time that its events can give the clock, if it arrives `now`.
    pub fn latest(&self, plan: &Plan, now: i64) -> Option<i64> {
        let mut rest = self.values.as_slice();
        let times = self.records.iter().filter_map(|record| {
            let (template, row) =
                (plan.program.template(record.template), rest.split_off(..record.len as usize)?);
            let timing = template.timing.as_ref().filter(|_| !record.retract)?;
            let time =
                template.time_of(timing, row).ok().filter(|_| !timing.arrival).unwrap_or(now);
            Some(if plan.spec.max_ahead.is_some() { time.min(now) } else { time })
        });
        times.max()
    }

    /// Takes out its first `count` records.
    pub fn skip(&mut self, count: usize) {
        let values: usize = self.records.drain(..count).map(|record| record.len as usize).sum();
        self.values.drain(..values);
    }
}
