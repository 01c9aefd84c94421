//! Aggregates over one window of input events. They keep totals by key, and of each event only what
//! takes it out again: its arguments in a sliding window, and nothing in one that closes.
//!
//! An event that may be retracted also stays in memory, and is worked out again if it is. A change of
//! rules rebuilds the totals from those.

use crate::matcher::Rows;
use rete_expr::collections::key_hash;
use rete_expr::collections::{NONE, Values};
use rete_expr::{FactId, Stop};
use rete_program::Window;
use rete_value::functions::expected;
use rete_value::{Value, fingerprint};
use serde::{Deserialize, Serialize};

use super::Run;
use super::by_key::{Count, Counted, TotalsByKey};
use super::panes::{Pane, Panes};
use super::ring::{Member, Ring};
use crate::matcher::{Engine, Event};
use crate::network::{Aggregation, Computation, Formula, Query, TaskId, TaskKind};
use crate::output::{Cause, Upcoming};

/// How many members before it leaves a group is prefetched.
const LOOK_AHEAD: usize = 8;

/// The state of one aggregation. A sliding window has the first two parts, and one that closes the third.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Windowed {
    totals: TotalsByKey,
    ring: Ring,
    pub panes: Panes,
    /// The hashes of the keys that are expected.
    #[serde(skip)]
    expected: Vec<u32>,
}

impl Windowed {
    pub fn bytes(&self) -> usize {
        self.totals.bytes() + self.ring.bytes() + self.panes.bytes()
    }

    /// How many groups it has, over all its panes.
    pub fn keys(&self) -> usize {
        self.totals.len() + self.panes.iter().map(|pane| pane.totals.len()).sum::<usize>()
    }

    /// When its results next change by time alone.
    #[inline]
    pub fn due(&self, shape: &Aggregation) -> Option<i64> {
        match shape.window {
            Window::Sliding(length) => self.ring.oldest().map(|time| time.saturating_add(length)),
            _ => self.panes.due,
        }
    }

    /// Counts an event, unless it is in no open window. `held` is its fact, if it may be retracted.
    #[inline(always)]
    fn count_in(
        &mut self,
        shape: &Aggregation,
        key: &[Value],
        event: Counted,
        now: i64,
        held: FactId,
    ) -> bool {
        let Counted { number, time, arguments } = event;
        match shape.window {
            Window::Sliding(length) if time.saturating_add(length) <= now => return false,
            Window::Sliding(_) => {
                let group = self.totals.find_or_add(shape, key);
                self.totals.count(shape, group, event, Count::In);
                self.ring.push(Member { time, number, group, fact: held }, arguments);
            }
            _ => {
                let Some(pane) = self.panes.open_at(shape, time, now) else { return false };
                let group = pane.totals.find_or_add(shape, key);
                if held == NONE {
                    pane.totals.count(shape, group, event, Count::ForGood);
                } else {
                    pane.totals.count(shape, group, event, Count::In);
                    pane.held.push((held, number));
                }
            }
        }
        true
    }

    /// Counts events for which [`quiet_rows`] holds. `room` is for the key and the arguments of one.
    pub fn count_rows(&mut self, shape: &Aggregation, rows: Rows, room: &mut Vec<Value>) {
        let Some(columns) = &shape.columns else { return };
        // Columns that lie side by side need no copy.
        let span =
            columns.first().map_or(0..0, |&first| first as usize..first as usize + columns.len());
        let is_span = columns.iter().map(|&it| it as usize).eq(span.clone());
        for row in rows.iter() {
            if shape.event_joins.iter().any(|cell| row.values[cell.column as usize] == Value::NIL) {
                continue;
            }
            if !is_span {
                room.clear();
                room.extend(columns.iter().map(|&column| row.values[column as usize].clone()));
            }
            let (key, arguments) =
                if is_span { &row.values[span.clone()] } else { &room[..] }.split_at(shape.width);
            let time = row.stamp.time;
            self.count_in(shape, key, Counted { number: row.serial, time, arguments }, time, NONE);
        }
    }

    #[inline]
    pub fn expect(&mut self, shape: &Aggregation, changes: Upcoming) {
        let totals = self.panes.newest().map_or(&self.totals, |pane| &pane.totals);
        self.expected.drain(..).for_each(|hash| totals.prefetch_key(shape, hash));
        let Some(columns) = &shape.key_columns else { return };
        for (_, row) in changes.filter(|(template, _)| *template == shape.template) {
            let hash = key_hash(columns.iter().filter_map(|&column| row.get(column as usize)));
            if !totals.prefetch_hash(hash) {
                return;
            }
            self.expected.push(hash);
        }
    }
}

/// How many of `rows` have nothing to report, and come before a window of the first can end.
pub(super) fn quiet_rows(shape: &Aggregation, rows: Rows) -> usize {
    let Some(columns) = &shape.columns else { return 0 };
    let end = if rows.len() == 1 { i64::MAX } else { shape.window.next_end(rows.start()) };
    let arguments = columns.iter().zip(&shape.are_numbers).skip(shape.width);
    rows.before(end).count_while(|row| {
        let fits = |(&column, &is_number): (&u32, &bool)| {
            let value = &row.values[column as usize];
            value.as_number().is_some() || !value.is_void() && (!is_number || *value == Value::NIL)
        };
        arguments.clone().all(fits)
    })
}

/// What observers know the group of this key by. Other groups have small numbers.
fn observed_group(id: usize, key: &[Value]) -> u64 {
    fingerprint(id as u64, key) | 1 << 63
}

/// Pushes the key and the arguments of the event in the registers, with nil for each that fails.
#[inline]
fn push_values(engine: &mut Engine, shape: &Aggregation, reports: bool) {
    for (at, (formula, &is_number)) in shape.values.each.iter().zip(&shape.are_numbers).enumerate()
    {
        if let Computation::Field(cell) = formula.computation
            && let value = engine.vm.field(cell)
            && (at < shape.width || value.as_number().is_some())
        {
            engine.vm.push(value.clone());
            continue;
        }
        let value = match engine.try_compute(formula, 0) {
            Ok(value) if value.as_number().is_some() || at < shape.width => value,
            outcome => checked(engine, shape, (formula, is_number), outcome, reports),
        };
        engine.vm.push(value);
    }
}

fn checked(
    engine: &mut Engine,
    shape: &Aggregation,
    (formula, is_number): (&Formula, bool),
    outcome: Result<Value, Stop>,
    reports: bool,
) -> Value {
    match outcome {
        Ok(value) if is_number && value != Value::NIL => {
            _ = engine.vm.fail(formula.span, expected("a number", &value))
        }
        Ok(value) if !value.is_void() => return value,
        Err(Stop::Fault) => {}
        _ => return Value::NIL,
    }
    if reports {
        engine.tasks_failed(&shape.readers, 0, shape.values.replicated, "the value is skipped");
    }
    Value::NIL
}

/// Lets an event go that has been held.
fn let_go(engine: &mut Engine, shape: &Aggregation, fact: FactId) {
    engine.vm.facts[fact].memories &= !shape.bit;
    engine.release_if_unused(fact);
}

impl<'a> Run<'_, 'a> {
    /// The query of `task`, with the number and the shape of its aggregation, if it has one.
    #[inline]
    pub(super) fn aggregation_of(
        &self,
        task: TaskId,
    ) -> Option<(&'a Query, usize, &'a Aggregation)> {
        self.engine.network.operators.aggregation_of(task)
    }

    /// Counts a new event, which is in the registers.
    #[inline]
    pub(super) fn take_event(&mut self, task: TaskId, fact: FactId) {
        let Some((_, id, shape)) = self.aggregation_of(task) else { return };
        let (first, engine) = (self.engine.vm.stack_len(), &mut *self.engine);
        if shape.event_joins.iter().any(|&cell| *engine.vm.field(cell) == Value::NIL) {
            return;
        }
        push_values(engine, shape, true);
        let (time, number, now) =
            (engine.vm.event_time(fact), engine.vm.facts[fact].serial, engine.vm.time());
        let (key, arguments) = engine.vm.stack[first..].split_at(shape.width);
        let (own, event) = (&mut self.own.windows[id], Counted { number, time, arguments });
        let is_held = !engine.state.is_append_only || shape.is_replaced;
        if own.count_in(shape, key, event, now, if is_held { fact } else { NONE }) {
            engine.vm.facts[fact].memories |= if is_held { shape.bit } else { 0 };
            if engine.is_observed() {
                let group = observed_group(id, &engine.vm.stack[first..][..shape.width]);
                engine.notify(Event::Joined { group, number, time, token: NONE });
            }
            self.tell_followers(shape, first, 1);
        } else if engine.work.is_late && shape.window.closes() && shape.window.end(time) > time {
            shape
                .readers
                .iter()
                .for_each(|&task| engine.miss(engine.task(task).rule, Cause::WindowClosed));
        }
        self.engine.vm.truncate_stack(first);
    }

    /// Counts out an event that is leaving memory, unless its windows have done with it.
    pub(super) fn release_event(&mut self, task: TaskId, fact: FactId) {
        let Some((_, id, shape)) = self.aggregation_of(task) else { return };
        let (first, engine) = (self.engine.vm.stack_len(), &mut *self.engine);
        engine.set_level(0, fact, engine.vm.facts[fact].row);
        push_values(engine, shape, false);
        let (time, number, now) =
            (engine.vm.event_time(fact), engine.vm.facts[fact].serial, engine.vm.time());
        let ((key, arguments), own) =
            (engine.vm.stack[first..].split_at(shape.width), &mut self.own.windows[id]);
        let totals = match shape.window {
            Window::Sliding(_) => Some(&mut own.totals),
            _ => own.panes.open_at(shape, time, now).map(|pane| &mut pane.totals),
        };
        if let Some((group, totals)) = totals.and_then(|it| Some((it.find(shape, key)?, it))) {
            totals.count(shape, group, Counted { number, time, arguments }, Count::Out);
            let group = observed_group(id, key);
            engine.notify(Event::Dismissed { group, number });
            self.tell_followers(shape, first, -1);
        }
        self.engine.vm.truncate_stack(first);
    }

    /// Tells the queries that show each result of a sliding window that the key at this place on the
    /// stack has gained or lost a member.
    #[inline]
    fn tell_followers(&mut self, shape: &'a Aggregation, first: usize, sign: i32) {
        for &task in shape.followers.iter().filter(|_| !shape.window.closes()) {
            let TaskKind::Query(query) = self.engine.kind_of(task) else { continue };
            let key = Values::from(&self.engine.vm.stack[first..][..shape.width]);
            let group = self.group(task, query, &key);
            self.own.groups[group].members =
                self.own.groups[group].members.wrapping_add_signed(sign);
            self.wake_group(task, group);
        }
    }

    /// Does what is due in an aggregation.
    pub(super) fn advance(&mut self, id: usize, shape: &'a Aggregation) {
        if shape.window.closes() {
            return self.close(id, shape);
        }
        let (now, first) = (self.engine.vm.time(), self.engine.vm.stack_len());
        while self.own.windows[id].due(shape).is_some_and(|due| due <= now) {
            let (Windowed { totals, ring, .. }, engine) =
                (&mut self.own.windows[id], &mut *self.engine);
            let count = shape.values.each.len() - shape.width;
            let Some(Member { time, number, group, fact }) = ring.pop(count, &mut engine.vm.stack)
            else {
                break;
            };
            ring.group_ahead(LOOK_AHEAD)
                .into_iter()
                .for_each(|group| totals.prefetch(shape, group));
            // One that has left memory has been counted out.
            if fact == NONE || engine.vm.facts[fact].serial == number {
                if !shape.followers.is_empty() || engine.is_observed() {
                    engine.notify(Event::Dismissed {
                        group: observed_group(id, totals.key(shape, group)),
                        number,
                    });
                    engine.vm.stack.extend_from_slice(totals.key(shape, group));
                }
                totals.count(
                    shape,
                    group,
                    Counted { number, time, arguments: &engine.vm.stack[first..] },
                    Count::Out,
                );
                if fact != NONE {
                    let_go(engine, shape, fact);
                }
                self.tell_followers(shape, first + count, -1);
            }
            self.engine.vm.truncate_stack(first);
        }
    }

    /// Closes the window that ends now. Those that no query follows may have ended earlier.
    fn close(&mut self, id: usize, shape: &'a Aggregation) {
        let (panes, engine) = (&mut self.own.windows[id].panes, &mut *self.engine);
        let now = engine.vm.time();
        if !shape.followers.is_empty() {
            panes.gather(shape, now);
            shape.followers.iter().for_each(|&task| engine.mark(task));
            if engine.is_observed() {
                for (task, group) in shape
                    .followers
                    .iter()
                    .flat_map(|&task| panes.closed.iter().map(move |it| (task, it)))
                {
                    let TaskKind::Query(query) = engine.kind_of(task) else { continue };
                    let key = panes.closed.key(shape, group);
                    let results =
                        panes.closed.results(shape, Some(group), Some(shape.window.bounds(now)));
                    let row = &Vec::from_iter(key.iter().cloned().chain(results));
                    let (group, count) =
                        (observed_group(id, key), panes.closed.members(group) as usize);
                    engine.notify(Event::Aggregated {
                        template: query.results,
                        row,
                        group,
                        end: now,
                        count,
                    });
                }
            }
        }
        while let Some(Pane { end, totals, held, .. }) = panes.pop_closed(shape.window, now) {
            for (fact, serial) in held {
                if engine.vm.facts[fact].serial == serial {
                    let_go(engine, shape, fact);
                }
            }
            let observed: &[_] = if engine.is_observed() { &[&totals, &panes.closed] } else { &[] };
            for totals in observed {
                for key in totals.iter().map(|group| totals.key(shape, group)) {
                    engine.notify(Event::Lapsed { group: observed_group(id, key), time: end });
                }
            }
        }
    }

    /// Shows the query of `task` the results of the window that has just closed.
    pub(super) fn show_closed(&mut self, task: TaskId) {
        let Some((query, id, shape)) = self.aggregation_of(task) else { return };
        let (closed, engine) = (&self.own.windows[id].panes.closed, &mut *self.engine);
        let (bounds, mut groups) =
            (shape.window.bounds(engine.vm.time()), Vec::from_iter(closed.iter()));
        if engine.program.rules[engine.task(task).rule].is_order_sensitive() {
            groups.sort_unstable_by_key(|&group| closed.key(shape, group));
        }
        for group in groups {
            let results = closed.results(shape, Some(group), Some(bounds));
            let fact = engine.show_hidden(
                query.results,
                closed.key(shape, group).iter().cloned().chain(results),
            );
            match engine.vm.facts[fact].tokens {
                NONE => engine.free(fact),
                _ => engine.expire_now(fact),
            }
        }
    }

    /// Pushes the results for the key that is on the stack from `first` up. Of a window that closes,
    /// they are those so far.
    #[inline]
    pub(super) fn push_results(&mut self, task: TaskId, first: usize) {
        let Some((query, id, shape)) = self.aggregation_of(task) else { return };
        let (own, engine, merged) =
            (&self.own.windows[id], &mut *self.engine, &mut self.own.merged);
        let (key, now) = (&engine.vm.stack[first..], engine.vm.time());
        let (totals, group, bounds) =
            match shape.window.closes().then(|| own.panes.so_far(shape, key, now)) {
                None => (&own.totals, own.totals.find(shape, key), None),
                Some(None) => (&own.totals, None, None),
                Some(Some((bounds, mut parts))) if shape.panes.1 == 1 => {
                    let (totals, group) = parts.next().unzip();
                    (totals.unwrap_or(&own.totals), group, Some(bounds))
                }
                Some(Some((bounds, parts))) => {
                    merged.clear();
                    parts.for_each(|(pane, group)| merged.absorb(shape, pane, group));
                    (&*merged, Some(0), Some(bounds))
                }
            };
        totals.results(shape, group, bounds).for_each(|result| engine.vm.push(result));
        if engine.is_observed() {
            let row = &engine.vm.stack[first..].to_vec();
            let (count, end) = (
                group.map_or(0, |it| totals.members(it)) as usize,
                bounds.map_or(i64::MAX, |it| it.1),
            );
            let group = observed_group(id, &row[..shape.width]);
            engine.notify(Event::Aggregated { template: query.results, row, group, end, count });
        }
    }
}
