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
use super::{ActorId, Feed, share, wire};
use crate::plan::Plan;

/// The number of a feed's outline among its parts. A share has the [`Plan::shard_id`] of its matcher.
pub(super) const OUTLINE: u64 = u64::MAX;

/// A part of a feed, for one actor.
pub struct FeedPart {
    /// The gate or a matcher.
    pub actor: ActorId,
    /// What that actor asks for it by; see [`super::Want`].
    pub number: u64,
    /// For [`super::Supply::Part`].
    pub bytes: Vec<u8>,
}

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

/// The records of `feed` by rank, and its outline. None unless all are complete events that the gate takes
/// as they are, provided that its clock has not passed the first.
pub(super) fn rank<'a>(plan: &Plan, feed: &'a Feed) -> Option<(Vec<Ranked<'a>>, Outline)> {
    let (spec, is_live) = (&plan.spec, feed.source.is_some());
    let is_plain =
        feed.idle.is_none() && feed.clock.is_none() && feed.tick.is_none() && feed.table.is_none();
    let is_ordered_alike = if is_live { spec.deployed } else { !plan.program.is_live };
    if !is_plain
        || !is_ordered_alike
        || feed.wants_decision
        || feed.records.is_empty()
        || feed.values.iter().any(Value::is_void)
    {
        return None;
    }
    let (mut events, mut rest) = (Vec::with_capacity(feed.records.len()), &feed.values[..]);
    let (mut outline, mut greatest) = (Outline::default(), NO_TIME);
    let mut latest = vec![NO_TIME; plan.program.templates.len()];
    let furthest = spec.max_ahead.map(|limit| feed.arrived.saturating_add(limit));
    for record in &feed.records {
        let (template, row) =
            (plan.program.template(record.template), rest.split_off(..record.len as usize)?);
        let timing = template.timing.as_ref().filter(|it| !it.arrival && !record.retract)?;
        let time = template
            .time_of(timing, row)
            .ok()
            .filter(|&it| furthest.is_none_or(|most| it <= most))?;
        if !is_live && time < greatest.saturating_sub(spec.lateness) {
            return None;
        }
        greatest = greatest.max(time);
        latest[record.template as usize] = time.max(latest[record.template as usize]);
        if is_live && furthest.is_some() && time > feed.arrived {
            widen(&mut outline.early, time);
            outline.early_count += 1;
        } else {
            widen(&mut outline.timely, time);
            outline.places.entry(record.source).or_default().pass(time);
        }
        // Events of a file that need not wait go in the order of the feed.
        let input = if is_live || spec.lateness > 0 { record.source } else { 0 };
        events.push(Ranked { time, input, template: record.template, row });
    }
    events.sort_by_key(|it| (it.time, it.input));
    let changes = events.iter().rposition(|it| it.input != events[events.len() - 1].input);
    let inputs = events[..changes.map_or(1, |last| last + 2)].iter().map(|it| it.input).collect();
    outline.order = Order { times: events.iter().map(|it| it.time).collect(), inputs };
    outline.latest = (0..).zip(latest).filter(|it| it.1 != NO_TIME).collect();
    Some((events, outline))
}

impl Outline {
    pub fn templates(&self) -> Vec<TemplateId> {
        self.latest.iter().map(|it| it.0).collect()
    }
}

impl Feed {
    /// Cuts it into parts for the actors of `plan`, if it has only events. Its time of arrival must be set.
    pub fn parts(&self, plan: &Plan) -> Option<Vec<FeedPart>> {
        let (events, outline) = rank(plan, self)?;
        let (mut shares, templates) = (share::of_all(plan, &events), outline.templates());
        let Self { stage, arrived, source, is_append_only, .. } = *self;
        let head = Self {
            stage,
            arrived,
            source,
            is_append_only,
            sender: self.sender.clone(),
            ..Self::default()
        };
        let bytes = wire::encode(wire::MESSAGE_VERSION, &(head, outline));
        let readers =
            plan.units.iter().enumerate().filter(|it| plan.routes.reads_any(it.0, &templates));
        let shares = readers.flat_map(|(_, unit)| unit.actors()).filter_map(|actor| {
            let bytes = std::mem::take(&mut shares[actor.0 as usize]);
            Some(FeedPart { actor, number: plan.shard_id(actor)?, bytes })
        });
        Some(
            [FeedPart { actor: ActorId::GATE, number: OUTLINE, bytes }]
                .into_iter()
                .chain(shares)
                .collect(),
        )
    }
}
