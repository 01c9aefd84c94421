//! One occurrence of an expression. It holds values only, so its events need not stay in memory.

use rete_expr::collections::heap_bytes;
use rete_program::{Context, Operator, Relation};
use rete_value::Value;
use rete_value::pack::packed;
use rete_value::time::{Phase, Stamp};
use smallvec::SmallVec;

use super::runs::Slack;
use crate::network::EventNode;

/// A time, and the step that orders points of that time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    pub time: i64,
    pub step: (i64, u64),
}

packed!(struct Moment { time, step });

impl Moment {
    pub const NEVER: Self = Self { time: i64::MAX, step: (i64::MAX, u64::MAX) };

    pub(super) fn point(time: i64, stamp: Stamp) -> Self {
        let place = match stamp.phase {
            Phase::Expiry => 0,
            Phase::Input => stamp.sequence + 1,
            Phase::Absence => u64::MAX - 1,
        };
        Self { time, step: (stamp.time, place) }
    }

    /// The ends of an interval, which no point of their times comes before or after.
    pub(super) fn around(start: i64, end: i64) -> (Self, Self) {
        (Self { time: start, step: (i64::MIN, 0) }, Self { time: end, step: (i64::MAX, u64::MAX) })
    }
}

/// An event in an occurrence: a hash of its template and values, and its number by arrival.
pub(super) type Event = (u64, u64);

#[derive(Clone)]
pub(super) struct Occurrence {
    pub start: Moment,
    pub end: Moment,
    /// When the first of its events expires.
    pub expires: i64,
    /// Void where a column is not bound.
    pub values: Vec<Value>,
    pub events: SmallVec<[Event; 2]>,
    pub slack: Option<Box<Slack>>,
}

packed!(struct Occurrence { start, end, expires, values, events, slack });

pub(super) fn or_nil(value: &Value) -> Value {
    if value.is_void() { Value::NIL } else { value.clone() }
}

impl Occurrence {
    #[inline]
    pub(super) fn precedes(&self, other: &Self) -> bool {
        self.end < other.start
    }

    pub(super) fn relates(&self, relation: Relation, y: &Self) -> bool {
        let (x1, x2, y1, y2) = (self.start.time, self.end.time, y.start.time, y.end.time);
        match relation {
            Relation::Seq => self.precedes(y),
            Relation::And => true,
            Relation::Par => x1.max(y1) < x2.min(y2),
            Relation::Overlaps => x1 < y1 && y1 < x2 && x2 < y2,
            Relation::During => y1 < x1 && x2 < y2,
            Relation::Meets => x2 == y1,
            Relation::Equals => x1 == y1 && x2 == y2,
            Relation::Starts => x1 == y1 && x2 < y2,
            Relation::Finishes => x2 == y2 && y1 < x1,
        }
    }

    /// The time that it must share with a partner, as this operand of `node`. It is part of their key,
    /// except where that decides what `recent` replaces.
    #[inline]
    pub(super) fn shared_time(&self, node: &EventNode, side: usize) -> Option<Value> {
        let moment = match node.operator {
            _ if node.context == Context::Recent => return None,
            Operator::Pair(Relation::Meets) if side == 1 => self.start,
            Operator::Pair(Relation::Starts) => self.start,
            Operator::Pair(Relation::Meets | Relation::Equals | Relation::Finishes) => self.end,
            _ => return None,
        };
        Some(Value::int(moment.time))
    }

    #[inline]
    pub(super) fn lasts_at_most(&self, limit: Option<i64>) -> bool {
        limit.is_none_or(|limit| self.end.time.saturating_sub(self.start.time) <= limit)
    }

    /// The time from which it may wait no longer.
    #[inline]
    pub(super) fn deadline(&self, within: Option<i64>) -> i64 {
        let outgrown = within.map(|limit| self.start.time.saturating_add(limit).saturating_add(1));
        self.expires.min(outgrown.unwrap_or(i64::MAX))
    }

    #[inline]
    pub(super) fn key<'s>(&'s self, columns: &'s [u32]) -> impl Iterator<Item = &'s Value> + Clone {
        static NIL: Value = Value::NIL;
        let value = |&column: &u32| &self.values[column as usize];
        columns.iter().map(value).map(|value| if value.is_void() { &NIL } else { value })
    }

    /// Whether one of these columns, which its partners bind too, is `nil`, so that it has none.
    #[inline]
    pub(super) fn lacks_key(&self, columns: &[u32]) -> bool {
        columns.iter().any(|&column| self.values[column as usize] == Value::NIL)
    }

    /// Whether their variables unify, which `nil` never does, and no event is in both.
    #[inline]
    pub(super) fn fits(&self, other: &Self) -> bool {
        let mut pairs = self.values.iter().zip(&other.values);
        pairs.all(|(a, b)| a.is_void() || b.is_void() || a == b && *a != Value::NIL)
            && !other.events.iter().any(|event| self.events.contains(event))
    }

    #[inline]
    pub(super) fn join(&self, other: &Self) -> Option<Self> {
        self.fits(other).then_some(())?;
        let pairs = self.values.iter().zip(&other.values);
        let values = pairs.map(|(a, b)| if a.is_void() { b.clone() } else { a.clone() }).collect();
        let slack =
            (self.slack.is_some() || other.slack.is_some()).then(|| Slack::of_both(self, other));
        let mut both = Self { values, events: self.events.clone(), slack, ..*self };
        both.cover(other);
        Some(both)
    }

    #[inline]
    fn cover(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.expires = self.expires.min(other.expires);
        self.events.extend_from_slice(&other.events);
    }

    /// Takes in several occurrences of one operand, with a multifield in each of these columns.
    pub(super) fn gather(&mut self, parts: &[&Self], columns: &[u32]) {
        parts.iter().for_each(|part| self.cover(part));
        self.events.sort_unstable();
        self.events.dedup();
        for column in columns {
            let each = parts.iter().flat_map(|part| part.key(std::slice::from_ref(column)));
            let fields: Vec<_> = each.flat_map(Value::fields).cloned().collect();
            self.values[*column as usize] = Value::multi(fields);
        }
    }

    /// Moves its values to other columns, of which there are `width`.
    pub(super) fn rearrange(&mut self, width: usize, moves: impl IntoIterator<Item = (u32, u32)>) {
        let mut values = vec![Value::VOID; width];
        for (from, to) in moves {
            values[to as usize] = std::mem::take(&mut self.values[from as usize]);
        }
        self.values = values;
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.values)
            + heap_bytes(&self.values)
            + size_of_val(&*self.events)
            + self.slack.as_deref().map_or(0, Slack::bytes)
    }
}
