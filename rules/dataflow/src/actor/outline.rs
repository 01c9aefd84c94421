//! A feed of events need not pass through the gate. Whoever takes it in cuts it into an *outline*, from which
//! the gate orders it, and a *share* for each matcher, with the records that the matcher needs.
//!
//! The *rank* of a record is its place among those of its feed, in the order in which the gate lets them go.

use std::collections::BTreeMap;

use rete_program::TemplateId;
use rete_value::Value;
use rete_value::pack::{Malformed, Pack, Reader, put_unsigned, serialized_packed};
use rete_value::time::{MILLISECOND, NO_TIME, SECOND, StreamPlace};
use serde::{Deserialize, Serialize};

use super::watermark::{Span, widen};
use super::{Feed, Record};
use crate::plan::Plan;

/// The number of a feed's outline among its parts. A share has the [`Plan::shard_id`] of its matcher.
pub(super) const OUTLINE: u64 = u64::MAX;

/// All that the gate needs to know of the records of a feed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outline {
    pub order: Order,
    /// Each template, with the greatest time of its events.
    pub latest: Vec<(TemplateId, i64)>,
    /// Of the events that are not dated after their arrival, and of those that are.
    pub timely: Span,
    pub early: Span,
    pub early_count: u64,
    /// How far each input has come.
    pub places: BTreeMap<u32, StreamPlace>,
}

/// The time of each record by its rank, and its input, which breaks ties.
#[derive(Default)]
pub(super) struct Order {
    pub times: Vec<i64>,
    /// The last stands for those of all later ranks.
    inputs: Vec<u32>,
}

impl Order {
    #[inline]
    pub fn key(&self, rank: usize) -> (i64, u32) {
        (self.times[rank], self.inputs[rank.min(self.inputs.len() - 1)])
    }
}

serialized_packed!(Order);

/// Times rise, mostly by a few whole seconds or milliseconds, so each takes about a byte.
impl Pack for Order {
    fn pack(&self, out: &mut Vec<u8>) {
        let steps = || self.times.windows(2).map(|two| two[1].abs_diff(two[0]));
        let units = [SECOND as u64, MILLISECOND as u64, 1000];
        let unit = units.into_iter().find(|&unit| steps().all(|it| it % unit == 0)).unwrap_or(1);
        self.inputs.pack(out);
        self.times[0].pack(out);
        (unit, self.times.len() as u64).pack(out);
        steps().for_each(|step| put_unsigned(out, step / unit));
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (inputs, mut time) = (Vec::<u32>::unpack(from)?, i64::unpack(from)?);
        let ((unit, count), mut times) = (<(u64, u64)>::unpack(from)?, vec![time]);
        times.reserve(from.0.len());
        for _ in 1..count {
            let step = from.unsigned()?.checked_mul(unit);
            time = step
                .and_then(|it| time.checked_add_unsigned(it))
                .ok_or(Malformed("a time is too late"))?;
            times.push(time);
        }
        (!inputs.is_empty())
            .then_some(Self { times, inputs })
            .ok_or(Malformed("an outline has no input"))
    }
}

/// An event of a feed.
pub(super) struct Ranked<'a> {
    pub time: i64,
    pub input: u32,
    pub template: TemplateId,
    pub row: &'a [Value],
}

/// Makes the outline of a feed from its records. It gives up unless all are complete events that the gate takes
/// as they are, provided that its clock has not passed the first.
pub(super) struct Outliner<'a> {
    plan: &'a Plan,
    is_live: bool,
    arrived: i64,
    greatest: i64,
    /// By template.
    latest: Vec<i64>,
    outline: Outline,
}

impl<'a> Outliner<'a> {
    /// It looks at none of the records of `head`.
    pub fn new(plan: &'a Plan, head: &Feed) -> Option<Self> {
        let is_live = head.source.is_some();
        let is_plain = head.idle.is_none()
            && head.clock.is_none()
            && head.tick.is_none()
            && head.table.is_none();
        let is_ordered_alike = is_live == plan.spec.deployed && (is_live || !plan.program.is_live);
        let (latest, outline) = (vec![NO_TIME; plan.program.templates.len()], Outline::default());
        (is_plain && is_ordered_alike && !head.wants_decision).then_some(Self {
            plan,
            is_live,
            arrived: head.arrived,
            greatest: NO_TIME,
            latest,
            outline,
        })
    }

    /// Takes the next record of the feed.
    #[inline]
    pub fn note<'r>(&mut self, record: &Record, row: &'r [Value]) -> Option<Ranked<'r>> {
        let (spec, template) =
            (&self.plan.spec, self.plan.program.templates.get(record.template as usize)?);
        let is_complete = row.len() == template.slots.len() && !row.iter().any(Value::is_void);
        let timing =
            template.timing.as_ref().filter(|it| is_complete && !it.arrival && !record.retract)?;
        let time = template.time_of(timing, row).ok()?;
        if spec.max_ahead.is_some_and(|limit| time > self.arrived.saturating_add(limit))
            || !self.is_live && time < self.greatest.saturating_sub(spec.lateness)
        {
            return None;
        }
        self.greatest = self.greatest.max(time);
        self.latest[record.template as usize] = time.max(self.latest[record.template as usize]);
        if self.is_live && spec.max_ahead.is_some() && time > self.arrived {
            widen(&mut self.outline.early, time);
            self.outline.early_count += 1;
        } else {
            widen(&mut self.outline.timely, time);
            self.outline.places.entry(record.source).or_default().pass(time);
        }
        // Events of a file that need not wait go in the order of the feed.
        let input = if self.is_live || spec.lateness > 0 { record.source } else { 0 };
        Some(Ranked { time, input, template: record.template, row })
    }

    /// Gives an event the next rank, unless it belongs before the last.
    #[inline]
    pub fn rank(&mut self, event: &Ranked) -> Option<u64> {
        let order = &mut self.outline.order;
        let rank = order.times.len();
        let last = rank.checked_sub(1).map(|last| order.key(last));
        if last > Some((event.time, event.input)) {
            return None;
        }
        if last.map(|(_, input)| input) != Some(event.input) {
            order.inputs.resize(rank, last.unwrap_or_default().1);
            order.inputs.push(event.input);
        }
        order.times.push(event.time);
        Some(rank as u64)
    }

    /// The outline, once all events have their ranks.
    pub fn finish(self) -> Option<Outline> {
        let latest = (0..).zip(self.latest).filter(|it| it.1 != NO_TIME).collect();
        Some(Outline { latest, ..self.outline }).filter(|it| !it.order.times.is_empty())
    }
}

/// The records of `feed` by rank, and its outline, if it has one.
pub(super) fn rank<'a>(plan: &Plan, feed: &'a Feed) -> Option<(Vec<Ranked<'a>>, Outline)> {
    let (mut outliner, mut rest) = (Outliner::new(plan, feed)?, &feed.values[..]);
    let mut events = Vec::with_capacity(feed.records.len());
    for record in &feed.records {
        events.push(outliner.note(record, rest.split_off(..record.len as usize)?)?);
    }
    events.sort_by_key(|it| (it.time, it.input));
    events.iter().try_for_each(|event| outliner.rank(event).map(drop))?;
    Some((events, outliner.finish()?))
}

impl Outline {
    pub fn templates(&self) -> Vec<TemplateId> {
        self.latest.iter().map(|it| it.0).collect()
    }
}
