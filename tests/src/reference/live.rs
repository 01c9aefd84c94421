//! Puts stored live input in the order of its steps.
//!
//! How far the clock has moved after each batch is given. What follows from that is worked out here,
//! and a clock that breaks the manual's promises is refused.

use std::collections::BTreeMap;

use super::Record;
use super::input::{Entry, Schedule};
use super::program::Program;
use super::reader::read;

/// One entry of a program's stored input.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Its sender.
    pub source: u64,
    /// The wall time at which it was stored.
    pub wall: i64,
    /// Whether its plain facts may still join the first step.
    pub loads: bool,
    /// Its records, each with its index in the whole input.
    pub records: Vec<(usize, Record)>,
    /// Where the clock stood after it.
    pub clock: Option<i64>,
    /// How many records were still waiting then.
    pub waiting: usize,
    /// The sources that were open then.
    pub open: Vec<u64>,
}

/// The `late` of the schedule are the events that were dated more than `max_ahead` after their arrival.
pub fn schedule(
    program: &Program,
    batches: &[Batch],
    max_ahead: Option<i64>,
) -> Result<Schedule, String> {
    let (mut schedule, mut waiting) = (Schedule::default(), Vec::<Entry>::new());
    let (mut clock, mut newest, mut is_loading) = (None, None, true);
    // For each open source, the times of its events that were not early.
    let mut sent = BTreeMap::<u64, Vec<i64>>::new();
    for batch in batches {
        is_loading &= batch.loads;
        let (own, before) = (sent.entry(batch.source).or_default(), newest);
        for (index, Record { retract, fact }) in &batch.records {
            let content = program.templates.literal(&read(fact)[0]);
            let is_allowed = |time: &i64| max_ahead.is_none_or(|limit| *time <= batch.wall + limit);
            let time = match content.time() {
                Some(time) if !retract && !is_allowed(&time) => {
                    schedule.late.push(*index);
                    continue;
                }
                Some(time) if !retract => {
                    if time <= batch.wall || max_ahead.is_none() {
                        own.push(time);
                        newest = newest.max(Some(time).filter(|_| Some(time) >= clock));
                    }
                    Some(time)
                }
                _ if is_loading => {
                    schedule.load.push(content);
                    continue;
                }
                Some(time) => {
                    let behind = own.iter().max().copied().or(before);
                    behind
                        .max(Some(time).filter(|_| waiting.iter().any(|it| it.time == Some(time))))
                }
                None => own.last().copied().or(before),
            };
            is_loading = false;
            let is_event = content.time().is_some() && !retract;
            let entry =
                Entry { time, retract: *retract, content, is_late: is_event && time < clock };
            if time < clock
                || !is_event && time == clock && waiting.iter().all(|it| it.time > clock)
            {
                schedule.entries.push(Entry { time: clock, ..entry });
            } else {
                waiting.push(entry);
            }
        }
        waiting.sort_by_key(|entry| entry.time);
        let released =
            waiting.len().checked_sub(batch.waiting).ok_or("more wait than have come")?;
        if batch.clock < clock
            || waiting[..released].iter().any(|entry| entry.time > batch.clock)
            || waiting[released..].iter().any(|entry| entry.time < batch.clock)
        {
            let times = Vec::from_iter(waiting.iter().map(|entry| entry.time));
            return Err(format!("{released} of {times:?} cannot go with {batch:?}"));
        }
        schedule.entries.extend(waiting.drain(..released));
        clock = batch.clock;
        sent.retain(|source, _| batch.open.contains(source));
    }
    Ok(schedule)
}
