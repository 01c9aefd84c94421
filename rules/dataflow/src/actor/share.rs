//! The records of feeds that go past the gate. For those, the gate sends a matcher only *spans*: which ranks
//! of which feed are the next steps. The matcher takes the records from its own share of that feed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rete_engine::{Change, ChangeKind, Changes};
use rete_program::TemplateId;
use rete_value::Value;
use rete_value::pack::{Malformed, Pack, Reader, put_unsigned};
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::outline::Ranked;
use super::{ActorId, Frontier};
use crate::plan::Plan;

const MISFIT: Malformed = Malformed("a share of a feed does not fit the program");

/// Makes the shares of a feed. Each record is its distance in rank from the one before, its template, and its values.
pub(super) struct Dealer<'a> {
    plan: &'a Plan,
    /// By actor, with the last rank in each.
    shares: Vec<(u64, Vec<u8>)>,
}

impl<'a> Dealer<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, shares: vec![(0, Vec::new()); plan.actors().len()] }
    }

    /// Adds an event to the shares that need it. `put_row` packs its values.
    #[inline]
    pub fn deal(&mut self, event: &Ranked, rank: u64, put_row: impl Fn(&mut Vec<u8>)) {
        let units = &self.plan.units;
        self.plan.routes.route(units, event.template, event.row, None, |unit, shard| {
            let (last, bytes) = &mut self.shares[(units[unit].first_actor + shard) as usize];
            put_unsigned(bytes, rank - std::mem::replace(last, rank));
            event.template.pack(bytes);
            put_row(bytes);
        });
    }

    /// The shares, by actor.
    pub fn finish(self) -> Vec<Vec<u8>> {
        self.shares.into_iter().map(|(_, bytes)| bytes).collect()
    }
}

/// The shares of the feed that has these events.
pub(super) fn of_all(plan: &Plan, events: &[Ranked]) -> Vec<Vec<u8>> {
    let mut dealer = Dealer::new(plan);
    for (event, rank) in events.iter().zip(0..) {
        dealer.deal(event, rank, |share| event.row.iter().for_each(|value| value.pack(share)));
    }
    dealer.finish()
}

/// The steps of one slice whose records the gate has not seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spans {
    feeds: Vec<Origin>,
    /// For each span: the index of its feed, the steps since the span before, and its length.
    #[serde(with = "serde_bytes")]
    spans: Vec<u8>,
    /// Whether its events count as lost on the way.
    pub(super) is_lost: bool,
    /// While it is being made: the index of each feed, and the step after the last span.
    #[serde(skip)]
    making: (BTreeMap<u64, usize>, u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Origin {
    feed: u64,
    templates: Vec<TemplateId>,
    /// The rank at which its first span begins.
    from: u64,
    /// Whether no later slice has any of it.
    is_last: bool,
}

impl Spans {
    /// Adds these ranks of a feed, as the steps from `sequence` on.
    pub(super) fn add(
        &mut self,
        (feed, templates): (u64, &[TemplateId]),
        ranks: Range<usize>,
        is_last: bool,
        sequence: u64,
    ) {
        let index = *self.making.0.entry(feed).or_insert_with(|| {
            self.feeds.push(Origin {
                feed,
                templates: templates.into(),
                from: ranks.start as u64,
                is_last,
            });
            self.feeds.len() - 1
        });
        self.feeds[index].is_last = is_last;
        let count = ranks.len() as u64;
        let skipped = sequence - std::mem::replace(&mut self.making.1, sequence + count);
        [index as u64, skipped, count].into_iter().for_each(|it| put_unsigned(&mut self.spans, it));
    }

    /// The feeds of which `unit` has a share.
    fn read_by<'a>(&'a self, plan: &'a Plan, unit: usize) -> impl Iterator<Item = u64> {
        self.feeds
            .iter()
            .filter(move |it| plan.routes.reads_any(unit, &it.templates))
            .map(|it| it.feed)
    }

    pub(super) fn concern(&self, plan: &Plan, unit: usize) -> bool {
        self.read_by(plan, unit).next().is_some()
    }
}

/// What is left of a matcher's share of one feed.
#[derive(Default)]
struct Share {
    bytes: Vec<u8>,
    /// Where the next record begins, and the rank of the one before it.
    at: usize,
    rank: u64,
}

impl Share {
    /// Adds its records with these ranks to `changes`. The first rank is the step `sequence`.
    fn take(
        &mut self,
        plan: &Plan,
        ranks: Range<u64>,
        sequence: u64,
        changes: &mut Changes,
    ) -> Result<(), Malformed> {
        let mut from = Reader(&self.bytes[self.at..]);
        while !from.0.is_empty() {
            let rank = self.rank.saturating_add(from.unsigned()?);
            if rank >= ranks.end {
                break;
            }
            let (id, start) = (TemplateId::unpack(&mut from)?, changes.values.len());
            let template = plan.program.templates.get(id as usize).ok_or(MISFIT)?;
            let timing = template.timing.as_ref().ok_or(MISFIT)?;
            for _ in &template.slots {
                changes.values.push(Value::unpack(&mut from)?);
            }
            (self.at, self.rank) = (self.bytes.len() - from.0.len(), rank);
            // A matcher that has moved gets its whole share again.
            let Some(offset) = rank.checked_sub(ranks.start) else {
                changes.values.truncate(start);
                continue;
            };
            let time = template.time_of(timing, &changes.values[start..]).map_err(|_| MISFIT)?;
            let kind = if template.unique { ChangeKind::Assert } else { ChangeKind::Occur };
            let stamp = Stamp::input(time, sequence.saturating_add(offset));
            changes.heads.push(Change {
                stamp,
                kind,
                template: id,
                len: template.slots.len() as u32,
            });
        }
        Ok(())
    }
}

/// The gate's messages to one matcher that wait for a share. Shares are not saved, as they can be fetched again.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Shares {
    pub waiting: VecDeque<(Changes, Spans, Frontier)>,
    #[serde(skip)]
    by_feed: BTreeMap<u64, Share>,
    /// How many records it has taken from shares.
    #[serde(skip)]
    pub taken: u64,
    /// The changes and values to make room for, as one slice is much like the last.
    #[serde(skip)]
    room: (usize, usize),
}

impl Shares {
    /// The feed whose share the next message needs. Steps before `floor` have run already.
    pub fn wanted(&self, plan: &Plan, id: ActorId, floor: Stamp) -> Option<u64> {
        let (_, spans, _) = self.waiting.front().filter(|it| it.2.stamp > floor)?;
        spans.read_by(plan, plan.unit_of(id).0).find(|feed| !self.by_feed.contains_key(feed))
    }

    pub fn supply(&mut self, feed: u64, bytes: Vec<u8>) {
        self.by_feed.insert(feed, Share { bytes, ..Share::default() });
    }

    /// The next message, with the records of its spans, once their shares are here.
    pub fn next(
        &mut self,
        plan: &Plan,
        id: ActorId,
        floor: Stamp,
    ) -> Result<Option<(Changes, Frontier)>, Malformed> {
        if self.wanted(plan, id, floor).is_some() {
            return Ok(None);
        }
        let Some((sent, spans, frontier)) = self.waiting.pop_front() else { return Ok(None) };
        let changes = if spans.feeds.is_empty() { sent } else { self.merge(plan, &sent, &spans)? };
        spans.feeds.iter().filter(|it| it.is_last).for_each(|it| _ = self.by_feed.remove(&it.feed));
        Ok(Some((changes, frontier)))
    }

    fn merge(&mut self, plan: &Plan, sent: &Changes, spans: &Spans) -> Result<Changes, Malformed> {
        let (mut all, mut others) = (Changes::default(), sent.after((0, 0)).enumerate().peekable());
        let mut add_others = |all: &mut Changes, up_to: u64| {
            while let Some((index, (it, row))) =
                others.next_if(|(_, it)| it.0.stamp.sequence <= up_to)
            {
                all.push(it.stamp, it.kind, it.template, row.iter().cloned());
                all.place_last(sent.position(index));
            }
        };
        all.heads.reserve(self.room.0);
        all.values.reserve(self.room.1);
        let mut ranks = Vec::from_iter(spans.feeds.iter().map(|it| it.from));
        let (mut from, mut sequence, mut lost) = (Reader(&spans.spans), 0u64, Changes::default());
        while !from.0.is_empty() {
            let (index, (skipped, count)) = <(u64, (u64, u64))>::unpack(&mut from)?;
            let rank = ranks.get_mut(index as usize).ok_or(MISFIT)?;
            let span = *rank..rank.saturating_add(count);
            (*rank, sequence) = (span.end, sequence.saturating_add(skipped));
            add_others(&mut all, sequence);
            if let Some(share) = self.by_feed.get_mut(&spans.feeds[index as usize].feed) {
                share.take(
                    plan,
                    span,
                    sequence,
                    if spans.is_lost { &mut lost } else { &mut all },
                )?;
            }
            sequence = sequence.saturating_add(count);
        }
        add_others(&mut all, u64::MAX);
        self.room = (all.heads.len() * 9 / 8, all.values.len() * 9 / 8);
        all.lost = sent.lost + lost.heads.len() as u64;
        self.taken += (all.heads.len() - sent.heads.len()) as u64;
        Ok(all)
    }
}
