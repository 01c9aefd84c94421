//! `tumble`, `hop` and `session`.
//!
//! A group has one set of totals, however many of its windows overlap. They slide from one window to
//! the next as those close, so each member is taken in once and taken out once.

use std::collections::BTreeMap;

use rete_program::Window;
use rete_value::Value;
use rete_value::time::NO_TIME;
use serde::{Deserialize, Serialize};

use super::Run;
use super::groups::Member;
use crate::matcher::Event;
use crate::network::{Query, TaskId, TaskKind};

#[derive(Serialize, Deserialize)]
pub(super) struct Closing {
    /// By time and number.
    members: BTreeMap<(i64, u64), u32>,
    /// The members before this time are in the totals.
    counted: i64,
    /// The end of the last window that has closed.
    closed: i64,
    /// The first session is known to last until this member's time.
    reach: i64,
}

impl Default for Closing {
    fn default() -> Self {
        Self { members: BTreeMap::new(), counted: NO_TIME, closed: NO_TIME, reach: NO_TIME }
    }
}

impl Closing {
    fn times_from(&self, time: i64) -> impl Iterator<Item = i64> {
        self.members.range((time, 0)..).map(|((time, _), _)| *time)
    }

    /// Whether it has a member of this time or an earlier one.
    pub(super) fn began_by(&self, time: i64) -> bool {
        self.times_from(NO_TIME).next().is_some_and(|first| first <= time)
    }

    /// Tells whether the member belongs in the totals.
    pub(super) fn add(&mut self, window: Window, member: &Member, id: u32) -> bool {
        if let Window::Session(gap) = window
            && self
                .times_from(NO_TIME)
                .next()
                .is_none_or(|it| it.saturating_sub(member.time) >= gap)
        {
            self.reach = NO_TIME;
        }
        self.members.insert((member.time, member.number), id);
        member.time < self.counted
    }

    /// Tells whether the member was in the totals.
    pub(super) fn remove(&mut self, window: Window, member: &Member) -> bool {
        let place = (member.time, member.number);
        self.members.remove(&place);
        if let Window::Session(gap) = window
            && member.time <= self.reach
        {
            let before = self.members.range(..place).next_back().map(|((time, _), _)| *time);
            let after = self.members.range(place..).next().map(|((time, _), _)| *time);
            let bridged = |before: i64| {
                after.is_some_and(|it| it <= self.reach && it.saturating_sub(before) < gap)
            };
            self.reach = before.filter(|&it| !bridged(it)).unwrap_or(self.reach);
        }
        member.time < self.counted
    }

    /// The last time of the run that goes on from `time`.
    fn run_from(&self, mut time: i64, gap: i64) -> i64 {
        for next in self.times_from(time) {
            if next.saturating_sub(time) >= gap {
                break;
            }
            time = next;
        }
        time
    }

    /// The bounds of the window that closes next, which must have a member unless it `may_be_empty`. No
    /// fixed one that is still open ends by `after`.
    fn next(&mut self, window: Window, after: i64, may_be_empty: bool) -> Option<(i64, i64)> {
        let first = if may_be_empty { after } else { self.times_from(NO_TIME).next()? };
        Some(match window {
            Window::Fixed { .. } | Window::Calendar(_) => {
                window.bounds(window.next_end(first.max(self.closed).max(after)))
            }
            Window::Session(gap) | Window::Sliding(gap) => {
                self.reach = self.run_from(self.reach.max(first), gap);
                (first, self.reach.saturating_add(gap))
            }
        })
    }

    /// How many windows that end after `now` have a member.
    fn open(&self, window: Window, now: i64) -> u64 {
        let (mut count, mut covered) = (0, now);
        for time in self.times_from(NO_TIME) {
            let end = window.end(time);
            count += match window {
                Window::Session(_) => u64::from(count == 0 || time >= covered),
                _ => window.ends_between(covered.max(time), end),
            };
            covered = covered.max(end);
        }
        count
    }
}

impl Run<'_, '_> {
    /// Whether a new match of `group`, whose event has this time and may be new, is counted.
    pub(super) fn has_open_window(
        &self,
        window: Window,
        group: u32,
        time: i64,
        is_new: bool,
    ) -> bool {
        let Some(closing) = &self.own.groups[group].closing else { return true };
        let now = self.engine.vm.time();
        let takes =
            |end| end > now || end == now && self.engine.closes_windows() && closing.closed != now;
        match window {
            Window::Session(gap) if is_new && !takes(window.end(time)) => {
                takes(window.end(closing.run_from(time, gap)))
            }
            _ => window.end(time) > time && takes(window.end(time)),
        }
    }

    /// Closes the windows of the `touched` groups that are due. The `lapsed` members, each with its
    /// number, count in those that end now, and then leave.
    pub(super) fn close_windows(
        &mut self,
        id: TaskId,
        query: &Query,
        window: Window,
        touched: &[u32],
        lapsed: &[(u32, u64)],
    ) {
        let mut rows = Vec::new();
        if !lapsed.is_empty() {
            touched.iter().for_each(|&group| _ = self.close_due(query, window, group, &mut rows));
        }
        for &(member, number) in lapsed {
            if self.own.members.get(member).is_some_and(|it| it.number == number) {
                self.dismiss(query, member);
            }
        }
        for &group in touched {
            if let Some(end) = self.close_due(query, window, group, &mut rows) {
                self.wake_at(id, group, end);
            }
        }
        rows.sort_unstable();
        for row in rows.into_iter().filter(|_| !query.kind.is_so_far()) {
            let fact = self.engine.show_hidden(query.results, row);
            self.engine.expire_now(fact);
        }
    }

    /// Gives the end of the window that is then next.
    fn close_due(
        &mut self,
        query: &Query,
        window: Window,
        id: u32,
        rows: &mut Vec<Vec<Value>>,
    ) -> Option<i64> {
        let (now, closes) = (self.engine.vm.time(), self.engine.closes_windows());
        loop {
            let group = &mut self.own.groups[id];
            let may_be_empty = query.kind.keeps_empty() && group.demand > 0 && now != NO_TIME;
            // A replay repeats no window that has closed.
            let after =
                now - i64::from(closes && !(may_be_empty && self.engine.work.replay.is_some()));
            let closing = group.closing.as_mut()?;
            let (start, end) = closing.next(window, after, may_be_empty)?;
            if end > now || end == i64::MAX {
                return Some(end).filter(|&end| end > now);
            }

            let done = closing.members.iter().take_while(|((time, _), _)| window.end(*time) <= end);
            let done = Vec::from_iter(done.map(|(_, &member)| member));
            closing.closed = end;
            self.count_until(query, id, end);
            let row = self.row_of(query, id, Some((start, end)));
            if self.engine.is_observed() && !query.kind.is_so_far() {
                let closing = self.own.groups[id].closing.as_ref()?;
                let count = closing.members.range(..(end, 0)).count();
                self.engine.notify(Event::Aggregated {
                    template: query.results,
                    row: &row,
                    group: id.into(),
                    end,
                    count,
                });
            }
            rows.push(row);
            done.into_iter().for_each(|member| self.dismiss(query, member));
            if let Window::Session(_) = window {
                let closing = self.own.groups[id].closing.as_mut()?;
                (closing.counted, closing.reach) = (NO_TIME, NO_TIME);
                let task = self.own.groups.row(id)?.0 as TaskId;
                self.engine.trace_session(
                    self.engine.task(task).rule,
                    self.own.groups.key(id),
                    end,
                );
            }
        }
    }

    /// Makes the totals of a group those of its members before `end`.
    fn count_until(&mut self, query: &Query, id: u32, end: i64) {
        let own = &mut *self.own;
        let group = &mut own.groups[id];
        let Some(closing) = &mut group.closing else { return };
        let before = std::mem::replace(&mut closing.counted, end);
        let between = closing.members.range((before.min(end), 0)..(before.max(end), 0));
        for member in Vec::from_iter(between.map(|(_, &member)| member)) {
            group.count(query, &own.members[member], if end > before { 1 } else { -1 });
        }
    }

    /// Makes the totals of `group` those of its oldest open window that has begun, and gives the bounds of that.
    pub(super) fn count_open_window(
        &mut self,
        id: TaskId,
        query: &Query,
        group: u32,
    ) -> Option<(i64, i64)> {
        let (now, window) = (self.engine.vm.time(), query.kind.closing()?);
        let next = self.own.groups[group].closing.as_mut()?.next(window, now, false);
        let open = next.filter(|&(start, _)| start <= now);
        self.count_until(query, group, open.map_or(NO_TIME, |(_, end)| end));
        if let Some((start, _)) = next.filter(|_| open.is_none()) {
            self.wake_at(id, group, start);
        }
        open
    }

    /// Whether this shard answers for the group of `query` that has this key.
    pub(super) fn owns_group(&self, query: &Query, key: &[Value]) -> bool {
        self.engine.groups.own(query.owner, key)
    }

    /// How many windows have members and have not closed.
    pub(super) fn open_windows(&self) -> u64 {
        let groups = self.own.groups.iter().filter_map(|(_, row)| {
            let TaskKind::Query(query) = self.engine.kind_of(row.0 as TaskId) else { return None };
            let closing = row
                .2
                .closing
                .as_ref()
                .filter(|_| !query.kind.is_so_far() && self.owns_group(query, &row.1))?;
            Some(closing.open(query.kind.closing()?, self.engine.vm.time()))
        });
        groups.sum()
    }
}
