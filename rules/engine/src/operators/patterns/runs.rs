//! A run of `repeat` that is longer than it must be, and its cutting to what fits the operators around it.
//!
//! The start and the expiry of such an occurrence are those of its shortest form. So whatever holds for
//! it holds for some cut, and it waits for as long as any would.

use std::borrow::Cow;

use rete_program::{Context, Operator, Relation};
use rete_value::Value;
use rete_value::pack::packed;
use smallvec::SmallVec;

use super::Run;
use super::entry::EntryId;
use super::occurrence::{Event, Moment, Occurrence};
use super::pass::Site;
use crate::network::{EventNode, NodeId};

/// What an occurrence can do without.
#[derive(Clone, Default)]
pub(super) struct Slack {
    heads: Vec<Head>,
    /// The events that it cannot do without.
    needed: Vec<Event>,
    /// The nodes whose tests it has passed, and must pass again after a cut.
    pub tested: Vec<NodeId>,
}

/// The Xs of one run before its last MIN, oldest first. Their values lead the multifields in `columns`.
#[derive(Clone)]
struct Head {
    columns: Vec<u32>,
    parts: Vec<Part>,
}

#[derive(Clone)]
struct Part {
    start: Moment,
    expires: i64,
    events: SmallVec<[Event; 2]>,
    /// How many fields it has in each column.
    fields: SmallVec<[u32; 4]>,
}

packed!(struct Slack { heads, needed, tested });
packed!(struct Head { columns, parts });
packed!(struct Part { start, expires, events, fields });

impl Slack {
    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.heads.iter().flat_map(|head| &head.parts)
    }

    pub(super) fn bytes(&self) -> usize {
        self.heads.iter().map(|head| size_of_val(&*head.parts)).sum::<usize>() + size_of::<Self>()
    }

    /// That of `a` and `b` together.
    #[cold]
    pub(super) fn of_both(a: &Occurrence, b: &Occurrence) -> Box<Self> {
        let mut both = Box::<Self>::default();
        for occurrence in [a, b] {
            let Some(own) = &occurrence.slack else {
                both.needed.extend(&occurrence.events);
                continue;
            };
            both.heads.extend_from_slice(&own.heads);
            both.needed.extend(&own.needed);
            both.tested.extend(&own.tested);
        }
        both
    }
}

impl Occurrence {
    /// A run of `parts`, which may be cut down to its last `needed`.
    pub(super) fn run(parts: &[&Self], needed: usize, columns: &[u32]) -> Self {
        let mut run = parts[0].clone();
        run.gather(parts, columns);
        let (spare, needed) = parts.split_at(parts.len().saturating_sub(needed));
        if !spare.is_empty() {
            let part = |it: &&Self| {
                let fields = it.key(columns).map(|value| value.fields().len() as u32).collect();
                Part { start: it.start, expires: it.expires, events: it.events.clone(), fields }
            };
            let heads =
                vec![Head { columns: columns.to_vec(), parts: spare.iter().map(part).collect() }];
            run.start = needed.iter().map(|it| it.start).min().unwrap_or(run.start);
            run.expires = needed.iter().map(|it| it.expires).min().unwrap_or(run.expires);
            let needed = needed.iter().flat_map(|it| &it.events).copied().collect();
            run.slack = Some(Box::new(Slack { heads, needed, tested: Vec::new() }));
        }
        run
    }

    /// Where it starts with all that it still has.
    #[inline]
    pub(super) fn earliest(&self) -> Moment {
        let Some(slack) = &self.slack else { return self.start };
        slack.parts().map(|part| part.start).fold(self.start, Moment::min)
    }

    /// Rules out any further cut.
    #[inline]
    pub(super) fn make_whole(&mut self) {
        self.start = self.earliest();
        if let Some(slack) = self.slack.take() {
            self.expires = slack.parts().map(|part| part.expires).fold(self.expires, i64::min);
        }
    }

    /// Cuts each run after the last of its spare parts that `must_go`. Gives the nodes to test again.
    fn cut(&mut self, must_go: impl Fn(&Part) -> bool) -> Vec<NodeId> {
        let Some(mut slack) = self.slack.take_if(|it| it.parts().any(&must_go)) else {
            return Vec::new();
        };
        for Head { columns, parts } in &mut slack.heads {
            let count = parts.iter().rposition(&must_go).map_or(0, |last| last + 1);
            for (at, &column) in columns.iter().enumerate() {
                let gone: u32 = parts[..count].iter().filter_map(|part| part.fields.get(at)).sum();
                let value = &mut self.values[column as usize];
                *value = Value::multi(Vec::from_iter(
                    value.fields().iter().skip(gone as usize).cloned(),
                ));
            }
            parts.drain(..count);
        }
        self.events =
            slack.parts().flat_map(|part| &part.events).chain(&slack.needed).copied().collect();
        self.events.sort_unstable();
        self.events.dedup();
        slack.heads.retain(|head| !head.parts.is_empty());
        let tested = slack.tested.clone();
        self.slack = Some(slack).filter(|it| !it.heads.is_empty());
        tested
    }

    /// Cuts what has expired by `now`, or is too old for a match of `node` that ends at `end`.
    pub(super) fn cut_old(&mut self, node: &EventNode, end: i64, now: i64) -> Vec<NodeId> {
        let oldest = node.within.map_or(i64::MIN, |limit| end.saturating_sub(limit));
        self.cut(|part| part.expires <= now || part.start.time < oldest)
    }

    /// Gives it the form in which it is an operand of `node`.
    #[cold]
    pub(super) fn become_operand(&mut self, node: &EventNode, side: usize) {
        match node.operator {
            operator if !operator.exports(side) => _ = self.cut(|_| true),
            Operator::Pair(Relation::Seq | Relation::And) => {}
            Operator::Pair(Relation::During | Relation::Finishes)
                if side == 0 && node.context != Context::Cumulative => {}
            Operator::Aperiodic { star: true } if side == 1 => self.make_whole(),
            Operator::Pair(_) | Operator::Repeat { .. } => self.make_whole(),
            _ => {}
        }
    }
}

impl Run<'_, '_> {
    /// `x` and `y` together, each cut to what `relation` and the `within` allow, with the start of that `y`.
    #[inline]
    pub(super) fn join_to_fit(
        &mut self,
        site: Site,
        x: Partner,
        relation: Relation,
        y: Partner,
    ) -> Option<(Occurrence, Moment)> {
        let (first, second) = (self.occurrence(x), self.occurrence(y));
        if first.slack.is_none() && second.slack.is_none() {
            return Some((first.join(second)?, second.start));
        }
        let (mut x, mut y) = (first.clone(), second.clone());
        let (is_first, again) = match relation {
            Relation::Seq => (false, y.cut(|part| part.start <= x.end)),
            Relation::During | Relation::Finishes => {
                (true, x.cut(|part| part.start.time <= y.start.time))
            }
            _ => (true, Vec::new()),
        };
        self.passes_again(site, if is_first { &x } else { &y }, &again).then_some(())?;
        let mut both = x.join(&y)?;
        self.cut_to_fit(site, &mut both).then(|| (both, y.earliest()))
    }

    fn occurrence<'o>(&'o self, which: Partner<'o>) -> &'o Occurrence {
        match which {
            Partner::Waiting(id) => &self.entry(id).occurrence,
            Partner::New(occurrence) => occurrence,
        }
    }

    /// Cuts what has expired or is too old for the `within`, and tells whether the rest passes its tests.
    #[inline]
    pub(super) fn cut_to_fit(&mut self, site: Site, occurrence: &mut Occurrence) -> bool {
        occurrence.slack.is_none() || {
            let again = occurrence.cut_old(site.node, occurrence.end.time, self.engine.vm.time());
            self.passes_again(site, occurrence, &again)
        }
    }

    /// A waiting occurrence as a part of a cumulative match that ends at `end`.
    pub(super) fn as_part<'o>(
        &self,
        site: Site,
        occurrence: &'o Occurrence,
        end: i64,
    ) -> Cow<'o, Occurrence> {
        let mut part = Cow::Borrowed(occurrence);
        if occurrence.slack.is_some() {
            part.to_mut().cut_old(site.node, end, self.engine.vm.time());
            part.to_mut().make_whole();
        }
        part
    }

    fn passes_again(&mut self, site: Site, occurrence: &Occurrence, nodes: &[NodeId]) -> bool {
        nodes.iter().all(|&id| {
            let site = Site { id, node: self.event_node(id), ..site };
            (0..2).all(|stage| self.passes_deferred(site, stage, occurrence))
                && self.holds(site, &occurrence.values, site.node.tests.iter())
        })
    }
}

/// One side of a pair.
#[derive(Clone, Copy)]
pub(super) enum Partner<'o> {
    Waiting(EntryId),
    New(&'o Occurrence),
}
