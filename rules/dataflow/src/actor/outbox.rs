//! Sorts an actor's changes into one batch for each actor that it feeds.

use rete_engine::Position;
use rete_program::TemplateId;
use rete_value::Value;
use rete_value::time::Stamp;

use super::share::Spans;
use super::{ActorId, ChangeKind, Changes, Frontier, Lines, Message, Reject};
use crate::plan::Plan;

/// Changes for a unit go by way of the output if there are no more than this for each of its shards.
const MOST_RELAYED: usize = 2;

pub(super) struct Outbox<'a> {
    plan: &'a Plan,
    /// The sender's unit and shard; none for the gate.
    own: Option<(usize, u32)>,
    /// The units that it feeds, in order, with a batch for each shard.
    batches: Vec<(usize, Vec<Changes>)>,
    /// Where the records of those steps came from that a matcher may find fault with.
    pub origins: Vec<Reject>,
    pub spans: Spans,
    /// For the gate: the number of its feed, the step of the last change, and how many of that have had a position.
    pub feed: u64,
    last: Stamp,
    placed: u64,
}

impl<'a> Outbox<'a> {
    pub fn new(plan: &'a Plan, own: Option<(usize, u32)>) -> Self {
        let empty =
            |unit: usize| (unit, plan.units[unit].actors().map(|_| Changes::default()).collect());
        let batches = match own {
            Some((unit, _)) => plan.units[unit].feeds.iter().copied().map(empty).collect(),
            None => (0..plan.units.len()).map(empty).collect(),
        };
        let (origins, spans) = Default::default();
        Self { plan, own, batches, origins, spans, feed: 0, last: Stamp::FIRST, placed: 0 }
    }

    /// The batch of the only actor that it feeds, if that is still empty.
    pub fn only_batch(&mut self) -> Option<&mut Changes> {
        let [(_, shards)] = &mut self.batches[..] else { return None };
        let [only] = &mut shards[..] else { return None };
        only.heads.is_empty().then_some(only)
    }

    /// Makes room for rows with this many values in all, if there is only one unit to get them.
    pub fn reserve(&mut self, rows: usize, values: usize) {
        if let [(_, batches)] = self.batches.as_mut_slice() {
            let shards = batches.len();
            for batch in batches {
                batch.heads.reserve(rows / shards);
                batch.values.reserve(values / shards);
            }
        }
    }

    /// Like [`Self::add`], but it may take the values.
    #[inline(always)]
    pub fn take(
        &mut self,
        stamp: Stamp,
        kind: ChangeKind,
        template: TemplateId,
        row: &mut [Value],
    ) {
        match self.batches.first_mut() {
            Some((_, only))
                if self.plan.takes_all[template as usize] && kind != ChangeKind::Sweep =>
            {
                only[0].push(stamp, kind, template, row.iter_mut().map(std::mem::take))
            }
            _ => self.add(stamp, kind, template, row),
        }
    }

    /// Adds input. Where a step has several facts, their order can show in that of the output.
    #[inline]
    pub fn add(&mut self, stamp: Stamp, kind: ChangeKind, template: TemplateId, row: &[Value]) {
        let is_further = std::mem::replace(&mut self.last, stamp) == stamp;
        self.placed *= u64::from(is_further);
        if !(is_further && self.plan.shows_order[template as usize]) {
            return self.forward(stamp, kind, template, row, &[]);
        }
        self.placed += 1;
        self.forward(
            stamp,
            kind,
            template,
            row,
            Position::of_input(self.feed, self.placed).as_bytes(),
        );
    }

    #[inline(always)]
    pub fn forward(
        &mut self,
        stamp: Stamp,
        kind: ChangeKind,
        template: TemplateId,
        row: &[Value],
        position: &[u8],
    ) {
        if kind == ChangeKind::Sweep {
            return self.signal(stamp, kind, template);
        }
        self.plan.routes.route(&self.plan.units, template, row, self.own, |unit, shard| {
            let at = self.batches.partition_point(|(other, _)| *other < unit);
            let batch = &mut self.batches[at].1[shard as usize];
            batch.push(stamp, kind, template, row.iter().cloned());
            batch.place_last(position);
        });
    }

    /// Tells every actor, if any needs it, that `stamp` is the first step with a time, and whether
    /// the input is append-only.
    #[cold]
    pub fn start_clock(&mut self, stamp: Stamp, is_append_only: bool) {
        if is_append_only {
            self.signal(stamp, ChangeKind::AppendOnly, 0);
        }
        if self.plan.program.counts_from_start() {
            self.signal(stamp, ChangeKind::Start, 0);
        }
    }

    /// Tells every actor that the event of this step is late, as what is derived from it is too.
    pub fn mark_late(&mut self, stamp: Stamp) {
        self.signal(stamp, ChangeKind::Late, 0);
    }

    #[cold]
    fn signal(&mut self, stamp: Stamp, kind: ChangeKind, template: TemplateId) {
        let all = self.batches.iter_mut().flat_map(|(_, batches)| batches);
        all.for_each(|batch| batch.push(stamp, kind, template, []));
    }

    /// Sends the batches with `frontier`, and `lines` to the output. An empty batch goes too, unless the output
    /// tracks the sender for that unit.
    pub fn send(self, mut lines: Lines, frontier: Frontier, out: &mut Vec<(ActorId, Message)>) {
        for (index, batches) in self.batches {
            let (unit, has_spans) = (&self.plan.units[index], self.spans.concern(self.plan, index));
            let is_tracked =
                self.own.is_some_and(|own| self.plan.is_tracked(&self.plan.units[own.0], unit));
            let count = batches.iter().map(|it| it.heads.len()).sum::<usize>();
            if is_tracked && count <= MOST_RELAYED * batches.len() {
                lines
                    .relayed
                    .extend(unit.actors().zip(batches).filter(|it| !it.1.heads.is_empty()));
                continue;
            }
            for (to, changes) in unit.actors().zip(batches) {
                if has_spans {
                    out.push((to, Message::Spans(changes, self.spans.clone(), frontier)));
                } else if !is_tracked || !changes.heads.is_empty() {
                    lines.fed.extend(is_tracked.then_some(to));
                    out.push((to, Message::Changes(changes, frontier)));
                }
            }
        }
        out.push((ActorId::OUTPUT, Message::Lines(lines, frontier)));
    }
}
