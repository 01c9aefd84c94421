//! Live input at the gate. A batch is taken in whole, the watermark is told of it, and what that lets
//! go is sent on as credit allows. A late event goes first, in a step of its own at the clock.

use std::collections::{BTreeMap, VecDeque};

use rete_value::Value;
use rete_value::time::{NO_TIME, Stamp, StreamPlace};
use serde::{Deserialize, Serialize};

use super::{Awaited, Gate, Held, Prepared, full};
use crate::actor::decision::OwnSteps;
use crate::actor::outbox::Outbox;
use crate::actor::watermark::{Batch, Mark, widen};
use crate::actor::{Clock, Feed, Lines, Receipt, Record, Reject, Stage};
use crate::plan::Plan;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Live {
    /// Whether the first waiting feed has been taken in.
    is_releasing: bool,
    /// Its records that wait for nothing, each late event with where it came from.
    prompt: VecDeque<(Held, Option<Box<Reject>>)>,
    /// Its records if it wants a decision, each with the time to which it takes the clock.
    #[serde(default)]
    urgent: VecDeque<(i64, Held, Option<Box<Reject>>)>,
    /// For each source that is open, how far each of its inputs has come.
    places: BTreeMap<u64, BTreeMap<u32, StreamPlace>>,
}

impl Gate {
    /// Sends up to `most` records of a live feed. True if that has then had all its effects.
    pub(super) fn run_live(
        &mut self,
        plan: &Plan,
        feed: &mut Feed,
        most: usize,
        outbox: &mut Outbox,
        lines: &mut Lines,
    ) -> bool {
        if !std::mem::replace(&mut self.live.is_releasing, true) {
            if let Some(tick) = feed.tick {
                self.watermark.tick(&plan.spec, tick, self.clock());
            }
            feed.source.into_iter().for_each(|id| self.take_batch(plan, id, feed, outbox, lines));
            self.live.places.retain(|&id, _| self.watermark.has_source(id));
        }
        let mut sent = 0;
        while sent < most
            && let Some((held, late)) = self.live.prompt.pop_front()
        {
            self.admit_at_clock(held, late, outbox);
            sent += 1;
        }
        if let Some(source) = feed.source.filter(|_| feed.wants_decision) {
            let own = OwnSteps { feed: self.frontier.feeds, source, steps: Vec::new(), last: None };
            sent += self.admit_urgent(most - sent, lines.own_steps.insert(own), outbox);
        }
        let mark = self.watermark.mark(&plan.spec);
        sent += self.release(mark, most - sent, outbox);
        self.credit.spend(sent);
        self.live.is_releasing = sent == most;
        if !self.live.is_releasing {
            self.frontier.stamp.time = self.clock().max(mark.time);
            lines.clock = Some(self.describe_clock());
        }
        !self.live.is_releasing
    }

    fn admit_at_clock(&mut self, held: Held, late: Option<Box<Reject>>, outbox: &mut Outbox) {
        if let Some(late) = late {
            outbox.mark_late(self.frontier.stamp);
            outbox.origins.push(Reject { stamp: self.frontier.stamp, ..*late });
        }
        self.admit_held(self.clock(), held, outbox);
    }

    /// Sends up to `most` records: those of a feed that wants a decision, each after all that have waited for
    /// its time or an earlier one. Gives how many.
    fn admit_urgent(&mut self, most: usize, own: &mut OwnSteps, outbox: &mut Outbox) -> usize {
        let mut sent = 0;
        while let Some(&(time, ..)) = self.live.urgent.front() {
            sent += self.release(Mark { time, inclusive: true }, most - sent, outbox);
            let Some((_, held, late)) = self.live.urgent.pop_front_if(|_| sent < most) else {
                break;
            };
            self.frontier.stamp.time = time;
            own.add(self.frontier.stamp);
            self.admit_at_clock(held, late, outbox);
            sent += 1;
        }
        sent
    }

    fn take_batch(
        &mut self,
        plan: &Plan,
        source: u64,
        feed: &mut Feed,
        outbox: &mut Outbox,
        lines: &mut Lines,
    ) {
        let (mut clock, arrived, number) = (self.clock(), feed.arrived, self.frontier.feeds);
        let is_urgent = feed.wants_decision;
        if is_urgent {
            self.end_first_step();
        }
        let mut batch = Batch {
            source,
            feed: number,
            arrived,
            records: feed.records.len() as u64,
            gathers: feed.stage == Stage::Load
                && !is_urgent
                && plan.spec.deployed
                && plan.minds_order,
            is_last: is_urgent || matches!(feed.stage, Stage::End | Stage::Abort),
            timely: None,
            early: None,
        };
        let mut receipt = Receipt { feed: number, source, ..Receipt::default() };
        let mut table = feed.table.as_ref().map(|part| self.tables.go_on(source, part));
        let mut places = self.live.places.remove(&source).unwrap_or_default();
        // Each reader has its own place in an input.
        let reader = feed.horizon.map_or(0, |it| u32::from(it.reader) << 16);
        let (records, mut values) =
            (std::mem::take(&mut feed.records), std::mem::take(&mut feed.values));
        if let Some(mut outline) = self.outline.take() {
            batch.records = outline.order.times.len() as u64;
            (batch.timely, batch.early, receipt.early) =
                (outline.timely, outline.early, outline.early_count);
            outline
                .places
                .iter()
                .for_each(|(&input, it)| places.entry(input | reader).or_default().follow(*it));
            self.add_run(plan, &mut outline);
        }
        let mut rest = values.as_mut_slice();
        for record in &records {
            let Some(row) = rest.split_off_mut(..record.len as usize) else { break };
            let prepared = self.prepare(plan, record, row, arrived);
            let prepared = prepared.and_then(|it| full(self.held()).map_or(Ok(it), Err));
            let Prepared { kind, time, is_early } = match prepared {
                Ok(prepared) => prepared,
                Err(reason) => {
                    lines.rejects.push(Reject { reason, ..self.origin(plan, feed, record, row) });
                    table.iter_mut().for_each(|table| table.has_gaps = true);
                    continue;
                }
            };
            let is_first_step = time.is_none() && self.frontier.stamp == Stamp::FIRST;
            if is_first_step {
                outbox.add(Stamp::FIRST, kind, record.template, row);
            }
            let table = table.as_mut().filter(|_| time.is_none() && !record.retract);
            if table.is_some_and(|it| it.take(plan, record.template, row, is_first_step))
                || is_first_step
            {
                continue;
            }
            self.end_first_step();
            let late =
                time.filter(|&time| time < clock).map(|_| self.origin(plan, feed, record, row));
            let place = match time {
                // The clock must not run ahead of the wall clock, or other senders would be late.
                Some(time) if is_urgent => {
                    let time = if is_early { arrived } else { time };
                    widen(&mut batch.timely, time);
                    clock = clock.max(time);
                    time
                }
                Some(time) if is_early => {
                    widen(&mut batch.early, time);
                    time
                }
                Some(time) => {
                    widen(&mut batch.timely, time);
                    places.entry(record.source | reader).or_default().pass(time);
                    time
                }
                None => self.place(plan, record, row, (&places, reader)),
            };
            time.into_iter().for_each(|time| self.note_event(plan, record.template, time));
            receipt.late += u64::from(late.is_some());
            receipt.early += u64::from(is_early);
            // Only for a plain fact of a deployed program is there an actor that knows if it is there.
            let is_plain = plan.program.template(record.template).timing.is_none();
            let awaited = (record.retract && is_plain && plan.spec.deployed).then(|| {
                let origin = Some(self.origin(plan, feed, record, row));
                Box::new(Awaited { source, origin, more: Vec::new() })
            });
            let row = row.iter_mut().map(std::mem::take).collect();
            let held = Held { kind, template: record.template, row, awaited };
            if is_urgent {
                held.awaited
                    .iter()
                    .for_each(|it| *self.undecided.entry(it.source).or_default() += 1);
                self.live.urgent.push_back((clock, held, late.map(Box::new)));
            } else {
                self.queue(held, (place, record.source), time.is_none(), late);
            }
        }
        match table.map(|table| self.tables.put_back(plan, source, table, feed.stage)) {
            Some(Ok(Some(step))) => {
                self.end_first_step();
                self.records += 1;
                self.queue(step, (self.watermark.newest, 0), true, None);
            }
            Some(Err(reason)) => {
                let sent_by = feed.sender.as_ref().map(|it| (it.id, it.files.join(", ")));
                let stamp = self.frontier.stamp;
                lines.rejects.push(Reject { stamp, sent_by, line: 1, reason, ..Reject::default() });
            }
            _ => {}
        }
        self.live.places.insert(source, places);
        let files = feed.sender.iter().flat_map(|sender| &sender.files).filter(|it| !it.is_empty());
        let name = || rete_value::diagnostic::excerpt(Vec::from_iter(files.cloned()).join(", "));
        feed.horizon.into_iter().for_each(|it| self.watermark.clip(&mut batch, it.time));
        self.watermark.take(&plan.spec, &batch, self.clock(), name);
        lines.receipts.extend((receipt.late + receipt.early > 0).then_some(receipt));
    }

    /// Lets a change go next if the clock has reached its place, and otherwise has it wait there.
    fn queue(
        &mut self,
        held: Held,
        (place, input): (i64, u32),
        is_untimed: bool,
        late: Option<Reject>,
    ) {
        held.awaited.iter().for_each(|it| *self.undecided.entry(it.source).or_default() += 1);
        let clock = self.clock();
        let is_first = || self.first_held().is_none_or(|key| key.0 > clock);
        if place < clock || place == clock && is_untimed && is_first() {
            self.live.prompt.push_back((held, late.map(Box::new)));
        } else {
            self.held.insert((place, input, self.records), held);
        }
    }

    /// Where a record without a time stands: behind the events of its input or, if its source has had
    /// none, behind all that have come.
    fn place(
        &self,
        plan: &Plan,
        record: &Record,
        row: &[Value],
        (places, reader): (&BTreeMap<u32, StreamPlace>, u32),
    ) -> i64 {
        let template = plan.program.template(record.template);
        let retracted = template.timing.filter(|_| record.retract);
        let place = match places.get(&(record.source | reader)) {
            Some(place) => place.untimed(retracted.is_some()),
            None if places.is_empty() => self.watermark.newest,
            None => NO_TIME,
        };
        // The event that it retracts may wait: behind a slower source, or for its time.
        let waits = |&time: &i64| {
            self.held.range((time, 0, 0)..=(time, u32::MAX, u64::MAX)).next().is_some()
                || self.runs.has(time)
        };
        let own = retracted.and_then(|timing| template.time_of(&timing, row).ok());
        place.max(own.filter(waits).unwrap_or(NO_TIME))
    }

    fn describe_clock(&self) -> Clock {
        Clock {
            time: Some(self.clock()).filter(|&time| time != NO_TIME),
            waiting: self.held() as u64,
            ahead: self.watermark.ahead(),
            sources: self.watermark.sources(),
        }
    }

    /// Ends live input. Events that are still early are matched at the clock: to go on to their time
    /// would make every other sender look silent.
    pub(super) fn admit_early(&mut self, outbox: &mut Outbox) {
        while let Some(((time, ..), held)) = self.held.pop_first() {
            let time = if self.clock() == NO_TIME { time } else { self.clock() };
            self.admit_held(time, held, outbox);
        }
    }
}
