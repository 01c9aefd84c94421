//! Windows that close, as *panes*: stretches of time that each have their own totals by key.
//!
//! A `tumble` has one pane for each window. The result of a `hop` is put together from several.

use std::collections::{HashMap, VecDeque};

use rete_expr::FactId;
use rete_program::Window;
use rete_value::{Value, pack};
use serde::{Deserialize, Serialize};

use super::by_key::TotalsByKey;
use crate::network::Aggregation;

/// The start and the end of a window.
type Bounds = (i64, i64);

#[derive(Serialize, Deserialize)]
pub(super) struct Pane {
    pub start: i64,
    pub end: i64,
    /// The end of the last window that it is in.
    last_end: i64,
    pub totals: TotalsByKey,
    /// Its events with their serials, if they may be retracted.
    #[serde(with = "pack::list")]
    pub held: Vec<(FactId, u64)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Panes {
    /// Those that have had an event, oldest first.
    panes: VecDeque<Pane>,
    /// The end of the next window that has one of them.
    pub due: Option<i64>,
    /// The totals of the window that has closed last. Their room goes to the next pane.
    #[serde(skip)]
    pub closed: TotalsByKey,
}

impl Panes {
    pub fn iter(&self) -> impl Iterator<Item = &Pane> {
        self.panes.iter()
    }

    pub fn newest(&self) -> Option<&Pane> {
        self.panes.back()
    }

    pub fn bytes(&self) -> usize {
        self.iter().map(|pane| pane.totals.bytes() + size_of_val(&*pane.held)).sum()
    }

    /// The pane of `time`, unless that is in no window which is still open.
    #[inline]
    pub fn open_at(&mut self, shape: &Aggregation, time: i64, now: i64) -> Option<&mut Pane> {
        let is_in = |pane: &Pane| (pane.start..pane.end).contains(&time);
        let at = match self.panes.back().is_some_and(is_in) {
            true => self.panes.len() - 1,
            false => self.find_or_add(shape, time, now)?,
        };
        self.panes.get_mut(at).filter(|pane| pane.last_end > now)
    }

    #[cold]
    fn find_or_add(&mut self, shape: &Aggregation, time: i64, now: i64) -> Option<usize> {
        let last_end = Some(shape.window.end(time)).filter(|&end| end > time.max(now))?;
        let (start, end) = shape.panes.0.bounds(shape.panes.0.next_end(time));
        Some(self.panes.binary_search_by_key(&start, |pane| pane.start).unwrap_or_else(|at| {
            self.closed.clear();
            let totals = std::mem::take(&mut self.closed);
            self.panes.insert(at, Pane { start, end, last_end, totals, held: Vec::new() });
            self.set_due(shape.window, now);
            at
        }))
    }

    fn set_due(&mut self, window: Window, now: i64) {
        let next = self.panes.front().map(|pane| window.next_end(pane.start.max(now)));
        self.due = next.filter(|&end| end < i64::MAX);
    }

    /// Puts the totals of the window that ends at `end` in `closed`.
    pub fn gather(&mut self, shape: &Aggregation, end: i64) {
        self.closed.clear();
        match self.panes.front_mut() {
            Some(only) if only.last_end == end && shape.panes.1 == 1 => {
                std::mem::swap(&mut self.closed, &mut only.totals)
            }
            _ => {
                for Pane { totals, .. } in self.panes.iter().take_while(|pane| pane.start < end) {
                    totals.iter().for_each(|id| self.closed.absorb(shape, totals, id));
                }
            }
        }
    }

    /// Takes the oldest pane, if all its windows have closed.
    pub fn pop_closed(&mut self, window: Window, now: i64) -> Option<Pane> {
        let pane = self.panes.pop_front_if(|pane| pane.last_end <= now);
        self.set_due(window, now);
        pane
    }

    /// The bounds of the oldest open window that has `key`, and the panes with it there.
    pub fn so_far<'p>(
        &'p self,
        shape: &Aggregation,
        key: &[Value],
        now: i64,
    ) -> Option<(Bounds, impl Iterator<Item = (&'p TotalsByKey, u32)>)> {
        let found = self.iter().filter_map(|pane| Some((pane, pane.totals.find(shape, key)?)));
        let mut found = found.peekable();
        let (start, end) =
            shape.window.bounds(shape.window.next_end(found.peek()?.0.start.max(now)));
        let inside = found
            .take_while(move |(pane, _)| pane.start < end)
            .map(|(pane, id)| (&pane.totals, id));
        (start <= now).then_some(((start, end), inside))
    }

    /// How many windows that end after `now` have a member, over all keys that `counts`.
    pub fn open_windows(
        &self,
        shape: &Aggregation,
        now: i64,
        counts: impl Fn(&[Value]) -> bool,
    ) -> u64 {
        let (mut covered, mut count) = (HashMap::new(), 0);
        for Pane { start, last_end, totals, .. } in self.iter() {
            for key in totals.iter().map(|id| totals.key(shape, id)).filter(|key| counts(key)) {
                let before = covered.insert(key, *last_end).unwrap_or(now);
                count += shape.window.ends_between(before.max(*start), *last_end);
            }
        }
        count
    }
}
