//! Hands events that fire nothing from their batch to the operators, several at once and without facts.

use rete_expr::collections::NONE;
use rete_value::Value;
use rete_value::time::Stamp;

use super::Engine;
use super::alpha::all_hold;
use crate::network::{Alpha, Bypass, OutletId, PointQuery, Target, TaskId, TaskKind};
use crate::output::Change;

/// Events of one template that follow each other, each in a step of its own. There are at most 32.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'r> {
    heads: &'r [Change],
    values: &'r [Value],
    /// The serial that the first would have as a fact.
    serial: u64,
    /// A bit for each that has passed the alpha node.
    passed: u32,
}

pub(crate) struct EventRow<'r> {
    pub stamp: Stamp,
    pub serial: u64,
    pub values: &'r [Value],
}

impl<'r> Rows<'r> {
    /// How many there are, whether they have passed or not.
    #[inline]
    pub fn len(self) -> usize {
        self.heads.len()
    }

    /// The time of the first.
    #[inline]
    pub fn start(self) -> i64 {
        self.heads[0].stamp.time
    }

    #[inline(always)]
    fn get(self, at: usize) -> EventRow<'r> {
        let Change { stamp, len, .. } = self.heads[at];
        EventRow {
            stamp,
            serial: self.serial + at as u64,
            values: &self.values[at * len as usize..][..len as usize],
        }
    }

    #[inline(always)]
    fn places(self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(move |at| self.passed >> at & 1 == 1)
    }

    /// Those that have passed.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = EventRow<'r>> {
        self.places().map(move |at| self.get(at))
    }

    /// Those before `time`. A timer that one sets must ring before any later step, also of a row that has not passed.
    #[inline(always)]
    pub fn before(self, time: i64) -> Self {
        match self.heads.last() {
            Some(last) if last.stamp.time < time => self,
            _ => self.first(self.heads.partition_point(|it| it.stamp.time < time)),
        }
    }

    /// How many come before the first that has passed and fails `test`.
    #[inline(always)]
    pub fn count_while(self, test: impl Fn(EventRow) -> bool) -> usize {
        self.places().find(|&at| !test(self.get(at))).unwrap_or(self.len())
    }

    #[inline(always)]
    fn first(self, count: usize) -> Self {
        Self { heads: &self.heads[..count], ..self }
    }
}

impl<'a> Engine<'a> {
    /// Takes as many of these events as need no fact, and tells how many. The step of the first has begun,
    /// and no timer is due before the last.
    ///
    /// If it takes none, the taps may still have had the first, as [`super::Work::has_bypassed`] then says.
    #[inline]
    pub(super) fn bypass(&mut self, plan: &Bypass, heads: &[Change], values: &[Value]) -> usize {
        let mut rows =
            Rows { heads, values, serial: self.vm.facts.last_serial + 1, passed: u32::MAX };
        if !plan.screens.is_empty() {
            rows = rows
                .first(rows.count_while(|row| plan.screens.iter().all(|it| it.stops(row.values))));
        }
        for &(alpha, tap) in &plan.taps {
            if rows.len() > 0 {
                rows = rows.first(self.operator_of(tap.task).takes_rows(
                    self,
                    tap,
                    self.passing(alpha, rows),
                ));
            }
        }
        if rows.len() == 0 {
            return 0;
        }
        for &(alpha, tap) in &plan.taps {
            let rows = self.passing(alpha, rows);
            self.with_task(tap.task, |operator, engine| operator.take_rows(engine, tap, rows));
        }
        for &(alpha, task) in &plan.previews {
            if self.passing(alpha, rows).iter().any(|row| self.may_detect(task, row)) {
                self.work.has_bypassed = true;
                return 0;
            }
        }
        self.vm.facts.last_serial += rows.len() as u64;
        self.vm.facts.last_address += rows.len() as u64;
        rows.len()
    }

    /// Whether the event of this step has been given to the tap of `task` as a row.
    #[cold]
    pub(super) fn has_had_row(&self, task: TaskId) -> bool {
        let template = self.vm.facts[self.vm.matched[0]].template;
        let plan = self.network.entries[template as usize].bypass.as_ref();
        plan.is_some_and(|plan| plan.taps.iter().any(|(_, tap)| tap.task == task))
    }

    /// Marks those of `rows` that pass an alpha node which has no tests but its constants and its shard.
    #[inline(always)]
    fn passing<'r>(&self, alpha: u32, rows: Rows<'r>) -> Rows<'r> {
        let alpha = &self.network.alphas[alpha as usize];
        if alpha.constants.is_empty() && alpha.owner.is_none() {
            return rows;
        }
        let passed = rows.places().filter(|&at| self.admits(alpha, rows.get(at).values));
        Rows { passed: passed.fold(0, |all, at| all | 1 << at), ..rows }
    }

    #[inline(always)]
    fn admits(&self, alpha: &Alpha, values: &[Value]) -> bool {
        all_hold(&alpha.constants, values)
            && alpha.owner.is_none_or(|by| self.groups.hold(by, values))
    }

    /// Whether the `on` of one pattern might fire for an event, or have an error to report.
    #[inline]
    fn may_detect(&mut self, task: TaskId, event: EventRow) -> bool {
        let TaskKind::Detect(detector) = self.kind_of(task) else { return true };
        let (root, first) =
            (&self.network.operators.nodes[detector.root.node as usize], self.vm.stack_len());
        root.push_detection(event.values, event.stamp.time, &mut self.vm.stack);
        self.with_row(first, |engine, row| {
            engine.set_level(detector.level + 1, NONE, row);
            engine.may_match(detector.outlet)
        })
    }

    /// Pops the values from `first` up into a row, which lasts while `work` runs.
    #[inline(always)]
    fn with_row(&mut self, first: usize, work: impl FnOnce(&mut Self, u32) -> bool) -> bool {
        let len = (self.vm.stack_len() - first) as u32;
        let row = self.vm.facts.add_row(&mut self.vm.stack[first..]);
        self.vm.stack.truncate(first);
        let result = work(self, row);
        self.vm.facts.release_row(row, len);
        result
    }

    /// Whether the match in the registers might reach a memory from `outlet`.
    fn may_match(&mut self, outlet: OutletId) -> bool {
        self.network.outlets[outlet as usize].iter().any(|target| match target {
            Target::Filter(checks, next) => {
                checks.hold(&mut self.vm).map_or(true, |holds| holds && self.may_match(*next))
            }
            Target::Ask(query) => self.may_match_answer(query),
            Target::Store(_) | Target::Tap(_) => true,
        })
    }

    #[inline]
    fn may_match_answer(&mut self, query: &'a PointQuery) -> bool {
        let (TaskKind::Query(asked), first) = (self.kind_of(query.task), self.vm.stack_len())
        else {
            return true;
        };
        self.with_task(query.task, |operator, engine| operator.answer(engine, query));
        let (network, len) = (self.network, self.vm.stack_len() - first);
        self.with_row(first, |engine, row| {
            network.entries[asked.results as usize].alphas.iter().any(|&alpha| {
                let alpha = &network.alphas[alpha as usize];
                engine.vm.rows[0] = row;
                engine.set_level(query.key.level + 1, NONE, row);
                engine.admits(alpha, &engine.vm.facts.values[row as usize..][..len])
                    && alpha
                        .checks
                        .hold(&mut engine.vm)
                        .map_or(true, |holds| holds && engine.may_match(query.outlet))
            })
        })
    }
}
