//! The gate: puts input in the order of event time, and assigns stamps. Of a file or a pipe, it rejects
//! what is late; `live` has what it does with the input of senders and brokers.

mod bulk;
mod live;
mod runs;
mod tables;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rete_program::TemplateId;
use rete_value::Value;
use rete_value::time::{NO_TIME, SECOND, Stamp, StreamPlace, seconds_text};
use serde::{Deserialize, Serialize};

use super::credit::Credit;
use super::defaults::fill_defaults;
use super::outbox::Outbox;
use super::outline::Outline;
use super::watermark::{Mark, Watermark};
use super::{
    ActorId, Barrier, ChangeKind, Feed, Frontier, Lines, Message, Receipt, Record, Reject, Stage,
};
use crate::plan::{Plan, Until};

/// The most records that may wait for the clock.
const MAX_HELD: usize = 50_000_000;

/// What orders the records that wait: their time, their input, and their number on arrival.
type Key = (i64, u32, u64);

/// A change that waits at the gate.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Held {
    pub kind: ChangeKind,
    pub template: TemplateId,
    #[serde(with = "rete_value::pack::list")]
    pub row: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Box<Awaited>>,
}

/// What goes with a change whose sender waits for its effect.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Awaited {
    source: u64,
    /// Where it came from, if it is a retraction.
    origin: Option<Reject>,
    /// The other changes of its step.
    more: Vec<Held>,
}

impl Held {
    pub fn new(kind: ChangeKind, template: TemplateId, row: Vec<Value>) -> Self {
        Self { kind, template, row, awaited: None }
    }

    /// Keeps those changes of its step that `keep`, which may rewrite them, agrees to. False if none is left.
    pub fn retain(&mut self, keep: &mut impl FnMut(&mut Self) -> bool) -> bool {
        let is_kept = keep(self);
        let Some(awaited) = &mut self.awaited else { return is_kept };
        awaited.more.retain_mut(keep);
        if !is_kept && !awaited.more.is_empty() {
            Self { kind: self.kind, template: self.template, row: self.row, .. } =
                awaited.more.remove(0);
            return true;
        }
        is_kept
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Gate {
    waiting: VecDeque<Feed>,
    /// What stands for the records of the first feed, until it is taken.
    #[serde(default)]
    outline: Option<Box<Outline>>,
    /// Whether the first feed has come as an outline, and is being sent.
    #[serde(default)]
    is_outlined: bool,
    /// Whether the outline of the next feed will not do.
    #[serde(skip)]
    pub wants_whole: bool,
    /// How many records and values of the first feed have been taken.
    taken: (usize, usize),
    pub credit: Credit,
    /// Its stamp is that of the next step, if that has no later time.
    pub frontier: Frontier,

    pub watermark: Watermark,
    live: live::Live,
    pub tables: tables::Tables,
    /// By source, how many awaited changes have come in this slice, less those that have been sent.
    #[serde(skip)]
    undecided: BTreeMap<u64, i64>,
    /// How many records it has taken.
    pub records: u64,
    /// Records that wait for the clock.
    pub held: BTreeMap<Key, Held>,
    #[serde(default)]
    runs: runs::Runs,
    places: BTreeMap<u32, StreamPlace>,
    /// The step of a change of rules, with its new `deffacts`, until it has been sent.
    pub opening: Option<(Stamp, Vec<Held>)>,
    /// Whether it has admitted a record that has a time.
    pub dated: bool,
    /// Whether its input has promised to retract no event.
    is_append_only: bool,
    /// For `--until end`, the time of the last event of each template.
    latest: Vec<i64>,
}

/// A record whose values are complete.
struct Prepared {
    kind: ChangeKind,
    /// Its time, if it is an event that enters.
    time: Option<i64>,
    /// Whether that lies after its arrival, and the clock is not to follow it there.
    is_early: bool,
}

/// Why a record is not admitted, and whether it was late.
type Refusal = (String, bool);

impl Gate {
    pub fn receive(&mut self, feed: Feed) -> bool {
        self.waiting.push_back(feed);
        self.wants_whole = false;
        true
    }

    pub fn has_clock(&self) -> bool {
        self.watermark.greatest != NO_TIME
    }

    #[inline]
    fn clock(&self) -> i64 {
        self.frontier.stamp.time
    }

    pub fn held(&self) -> usize {
        self.held.len() + self.runs.records
    }

    #[inline]
    fn first_held(&self) -> Option<Key> {
        self.held.first_key_value().map(|(key, _)| *key).into_iter().chain(self.runs.first()).min()
    }

    pub fn regain(&mut self, plan: &Plan, slices: u64, busy: Duration) -> bool {
        self.credit.regain(plan, self.frontier.slices.saturating_sub(slices), busy);
        true
    }

    pub fn wanted_feed(&self) -> Option<u64> {
        (self.waiting.is_empty() && !self.frontier.closed).then_some(self.frontier.feeds)
    }

    pub fn position(&self) -> Barrier {
        Barrier {
            number: self.frontier.slices,
            feeds: self.frontier.feeds + self.waiting.len() as u64,
            drained: self.waiting.is_empty(),
        }
    }

    /// Sends one slice, if there is credit for it.
    pub fn run(&mut self, plan: &Plan, out: &mut Vec<(ActorId, Message)>) -> bool {
        if self.frontier.closed {
            self.waiting.clear();
            self.outline = None;
        }
        let Some(most) = self.credit.allowance() else { return false };
        let Some(mut feed) = self.waiting.pop_front() else { return false };
        let (mut outbox, mut lines) = (Outbox::new(plan, None), Lines::default());
        outbox.feed = self.frontier.feeds;
        if self.frontier.slices == 0 {
            plan.program.facts.iter().for_each(|(template, row)| {
                outbox.add(Stamp::FIRST, ChangeKind::Assert, *template, row)
            });
        }
        self.is_append_only |= feed.is_append_only && !plan.program.is_live;
        self.open(plan, &mut outbox);
        if feed.stage != Stage::Load {
            self.end_first_step();
        }
        let bad = feed.sender.iter_mut().flat_map(|sender| sender.bad.drain(..));
        lines.rejects.extend(bad.map(|reject| Reject { stamp: self.frontier.stamp, ..reject }));
        if let Some(idle) = feed.idle.take().filter(|idle| idle.feed == self.frontier.feeds) {
            self.watermark.run_on(idle.nanos);
            self.follow_watermark(plan, &mut outbox);
        }
        if let Some(time) = feed.clock.take() {
            self.advance_to(time, &mut outbox);
        }
        let is_done = match feed.source.is_some() || feed.tick.is_some() {
            true => self.run_live(plan, &mut feed, most, &mut outbox, &mut lines),
            false if self.is_outlined || self.outline.is_some() => {
                self.run_outlined(plan, most, &mut outbox)
            }
            false => self.run_ordered(plan, &mut feed, most, &mut outbox, &mut lines),
        };
        let (number, undecided) = (self.frontier.feeds, std::mem::take(&mut self.undecided));
        lines.receipts.extend(undecided.into_iter().filter(|it| it.1 != 0).map(
            |(source, undecided)| Receipt { feed: number, source, undecided, ..Receipt::default() },
        ));
        lines.late = std::mem::take(&mut outbox.origins);
        self.frontier.slices += 1;
        if is_done {
            self.frontier.feeds += 1;
            self.taken = (0, 0);
            if matches!(feed.stage, Stage::End | Stage::Abort) && !plan.spec.deployed {
                self.close(plan, feed.stage == Stage::End, &mut outbox);
            }
        } else {
            self.waiting.push_front(feed);
        }
        outbox.send(lines, self.frontier, out);
        true
    }

    /// Takes up to `most` records of a feed whose events must come in order. True if none is left.
    fn run_ordered(
        &mut self,
        plan: &Plan,
        feed: &mut Feed,
        most: usize,
        outbox: &mut Outbox,
        lines: &mut Lines,
    ) -> bool {
        if feed.records.len() <= most && self.pass_whole(plan, feed, outbox) {
            return true;
        }
        let mut values = std::mem::take(&mut feed.values);
        let mut records = &feed.records[self.taken.0..];
        if feed.stage == Stage::Load {
            // Nothing is matched yet, so this tells nothing of what a record costs.
            self.credit.spend(0);
        } else {
            records = &records[..records.len().min(most)];
            self.credit.spend(records.len());
        }
        let mut rest = &mut values[self.taken.1..];
        outbox.reserve(records.len(), records.iter().map(|record| record.len as usize).sum());
        self.taken.0 += records.len();
        for record in records {
            self.taken.1 += record.len as usize;
            let Some(row) = rest.split_off_mut(..record.len as usize) else { break };
            let Err((reason, late)) = self.take(plan, record, row, feed.arrived, outbox) else {
                continue;
            };
            lines.rejects.push(Reject { late, reason, ..self.origin(plan, feed, record, row) });
            if !plan.spec.keep_going {
                feed.stage = Stage::Abort;
                return true;
            }
        }
        feed.values = values;
        self.taken.0 == feed.records.len()
    }

    /// A reject of `record` that lacks its reason.
    #[cold]
    fn origin(&self, plan: &Plan, feed: &Feed, record: &Record, row: &[Value]) -> Reject {
        let sent_by = feed.sender.as_ref().map(|sender| {
            (sender.id, sender.files.get(record.source as usize).cloned().unwrap_or_default())
        });
        let (&Record { source, line, .. }, stamp) = (record, self.frontier.stamp);
        let fact = plan.program.template(record.template).show(row);
        Reject { stamp, source, line, sent_by, fact, ..Reject::default() }
    }

    #[inline]
    fn end_first_step(&mut self) {
        self.frontier.stamp.sequence = self.frontier.stamp.sequence.max(1);
    }

    /// Sends the step of a change of rules, and the held records that a lower lateness lets go.
    fn open(&mut self, plan: &Plan, outbox: &mut Outbox) {
        let Some((stamp, facts)) = self.opening.take() else { return };
        facts.iter().for_each(|fact| outbox.add(stamp, fact.kind, fact.template, &fact.row));
        self.follow_watermark(plan, outbox);
    }

    /// Sets the clock, whatever the lateness. Rules that count from the start do so from here.
    #[cold]
    fn advance_to(&mut self, time: i64, outbox: &mut Outbox) {
        self.watermark.idled |= time > self.watermark.greatest;
        self.watermark.greatest = self.watermark.greatest.max(time);
        self.release(Mark { time, inclusive: false }, usize::MAX, outbox);
        self.frontier.stamp.time = self.frontier.stamp.time.max(time);
        if !std::mem::replace(&mut self.dated, true) {
            outbox.start_clock(self.frontier.stamp, self.is_append_only);
            self.frontier.stamp.sequence += 1;
        }
    }

    fn close(&mut self, plan: &Plan, complete: bool, outbox: &mut Outbox) {
        self.end_first_step();
        let until = match plan.spec.until {
            Until::Time(time) if complete => time,
            Until::End if complete => plan.program.horizon(self.latest.clone()),
            _ => NO_TIME,
        };
        let time = self.watermark.greatest.max(until);
        self.release(Mark { time, inclusive: true }, usize::MAX, outbox);
        self.admit_early(outbox);
        self.frontier.stamp.time = self.clock().max(until);
        if complete {
            self.frontier.stamp = Stamp { sequence: 1, ..Stamp::absence(self.clock()) };
        }
        self.frontier.closed = true;
    }

    /// Stamps a record that arrived at `now`, fills in its defaults and reads its time.
    #[inline(always)]
    fn prepare(
        &mut self,
        plan: &Plan,
        record: &Record,
        row: &mut [Value],
        now: i64,
    ) -> Result<Prepared, String> {
        let template = plan.program.template(record.template);
        let timing = template.timing.as_ref().filter(|_| !record.retract);
        self.records += 1;
        if let Some(timing) = timing.filter(|timing| timing.arrival) {
            row[timing.slot] = template.arrival_time(now, self.clock());
        }
        let is_open = |column: usize| record.retract && template.is_beside_key(column);
        if row.iter().enumerate().any(|(column, value)| value.is_void() && !is_open(column)) {
            fill_defaults(plan, record.template, row, self.watermark.greatest, self.records)?;
        }
        let Some(timing) = timing else {
            let kind = if record.retract { ChangeKind::Retract } else { ChangeKind::Assert };
            return Ok(Prepared { kind, time: None, is_early: false });
        };
        let time = template.time_of(timing, row).map_err(|(_, why)| why)?;
        let limit = plan.spec.max_ahead.filter(|_| !timing.arrival && time > now);
        if let Some(limit) = limit.filter(|&limit| time > now.saturating_add(limit)) {
            return Err(too_far_ahead(time.saturating_sub(now), limit));
        }
        let kind = if template.unique { ChangeKind::Assert } else { ChangeKind::Occur };
        Ok(Prepared { kind, time: Some(time), is_early: limit.is_some() })
    }

    #[inline]
    fn note_event(&mut self, plan: &Plan, template: TemplateId, time: i64) {
        if plan.spec.until == Until::End {
            self.latest.resize(plan.program.templates.len(), NO_TIME);
            self.latest[template as usize] = time.max(self.latest[template as usize]);
        }
    }

    #[inline]
    fn take(
        &mut self,
        plan: &Plan,
        record: &Record,
        row: &mut [Value],
        now: i64,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let (lateness, clock) = (plan.spec.lateness, self.clock());
        let Prepared { kind, time: own, .. } =
            self.prepare(plan, record, row, now).map_err(|why| (why, false))?;
        let time = match own {
            Some(time) if time < clock => return Err((self.lateness_needed(plan, time), true)),
            Some(time) => {
                self.note_event(plan, record.template, time);
                self.watermark.idled &= time < self.watermark.greatest;
                time
            }
            None if self.frontier.stamp == Stamp::FIRST => {
                outbox.add(Stamp::FIRST, kind, record.template, row);
                return Ok(());
            }
            None if lateness == 0 => clock,
            None => self.places.get(&record.source).map_or(clock, |place| {
                let is_event = plan.program.template(record.template).timing.is_some();
                place.untimed(record.retract && is_event).max(clock)
            }),
        };
        self.end_first_step();
        let waits = lateness > 0 && time != NO_TIME;
        if waits && let Some(why) = full(self.held()) {
            return Err((why, false));
        }
        self.watermark.greatest = self.watermark.greatest.max(time);
        if !waits {
            self.admit(time, kind, record.template, row, outbox);
            return Ok(());
        }
        if own.is_some() {
            self.places.entry(record.source).or_default().pass(time);
        }
        self.held.insert(
            (time, record.source, self.records),
            Held::new(kind, record.template, row.to_vec()),
        );
        self.follow_watermark(plan, outbox);
        Ok(())
    }

    #[inline]
    fn follow_watermark(&mut self, plan: &Plan, outbox: &mut Outbox) {
        let mark = self.watermark.mark(&plan.spec);
        self.release(mark, usize::MAX, outbox);
        self.frontier.stamp.time = self.clock().max(mark.time);
    }

    #[inline]
    fn admit(
        &mut self,
        time: i64,
        kind: ChangeKind,
        template: TemplateId,
        row: &mut [Value],
        outbox: &mut Outbox,
    ) {
        self.set_clock(time, outbox);
        outbox.take(self.frontier.stamp, kind, template, row);
        self.frontier.stamp.sequence += 1;
    }

    /// Gives the next step its time.
    #[inline]
    fn set_clock(&mut self, time: i64, outbox: &mut Outbox) {
        self.frontier.stamp.time = time;
        if !self.dated && time != NO_TIME {
            self.dated = true;
            outbox.start_clock(self.frontier.stamp, self.is_append_only);
        }
    }

    /// Admits up to `most` of the held records that `mark` lets go, and gives how many.
    fn release(&mut self, mark: Mark, most: usize, outbox: &mut Outbox) -> usize {
        let mut count = 0;
        while count < most
            && let Some(key) = self.first_held().filter(|key| mark.lets_go(key.0))
        {
            if self.runs.first() == Some(key) {
                count += self.admit_stretch(mark, most - count, outbox);
            } else if let Some((_, held)) = self.held.pop_first() {
                self.admit_held(key.0, held, outbox);
                count += 1;
            }
        }
        count
    }

    #[inline]
    fn admit_held(&mut self, time: i64, mut held: Held, outbox: &mut Outbox) {
        let stamp = Stamp { time, ..self.frontier.stamp };
        self.admit(time, held.kind, held.template, &mut held.row, outbox);
        let Some(awaited) = held.awaited else { return };
        awaited.more.iter().for_each(|it| outbox.add(stamp, it.kind, it.template, &it.row));
        outbox.origins.extend(awaited.origin.map(|origin| Reject { stamp, ..origin }));
        *self.undecided.entry(awaited.source).or_default() -= 1;
    }

    #[cold]
    fn lateness_needed(&self, plan: &Plan, time: i64) -> String {
        let behind = seconds(self.watermark.greatest.saturating_sub(time));
        let ahead = match (self.watermark.idled, plan.spec.idle) {
            (true, Some(_)) => "the time to which --idle has run on",
            (true, None) => "the time to which the clock was advanced",
            (false, _) => "that of an earlier event",
        };
        format!("the event is late: its time, {}, is {behind}s before {ahead}", seconds(time))
    }
}

/// Why no further record can wait, if `held` do.
#[inline]
fn full(held: usize) -> Option<String> {
    (held >= MAX_HELD).then(|| {
        format!("more than {MAX_HELD} records wait for the clock; lower --lateness, or use --sort")
    })
}

fn seconds(nanos: i64) -> String {
    seconds_text(nanos).unwrap_or_default()
}

#[cold]
fn too_far_ahead(ahead: i64, limit: i64) -> String {
    format!(
        "the event is dated {}s after it arrived, and --max-ahead allows {}s; check its sender's clock and the unit of its time",
        seconds(ahead / SECOND * SECOND),
        seconds(limit)
    )
}
