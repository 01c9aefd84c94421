//! `aggregate` and `for`, with the windows that close.
//!
//! In general their matches are tokens, which become the members of groups. One window of input events
//! needs no tokens, and is an *aggregation*.

mod aggregations;
mod by_key;
mod closing;
mod exact;
mod groups;
mod panes;
mod ranks;
mod ring;
mod snapshot;
mod totals;

use crate::matcher::Rows;
use std::collections::BTreeSet;

use rete_expr::FactId;
use rete_expr::collections::{Slab, Table};
use rete_program::{Program, QueryKind, RuleId};
use rete_value::Value;
use rete_value::time::{NO_TIME, Stamp};
use serde::{Deserialize, Serialize};

use crate::matcher::{Engine, Export, Inbox, Operator};
use crate::network::{Aggregation, Hook, Network, PointQuery, TaskId, TaskKind};
use crate::output::{Pending, Upcoming};
use crate::timers::Timers;
use aggregations::Windowed;
use groups::{Group, Member};

/// The owner of a group, and the lane of its timer, is the task of its query.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Aggregates {
    groups: Table<Group>,
    members: Slab<Member>,
    /// How many members there have been, and what those that are left hold.
    admitted: u64,
    heap_bytes: usize,
    /// When a group has to be looked at.
    wakes: Timers,
    /// The groups that may have no match when this step has ended.
    emptied: Vec<u32>,
    /// One for each aggregation.
    windows: Vec<Windowed>,
    #[serde(skip)]
    due: Due,
    /// Room for lists that are needed again and again.
    #[serde(skip)]
    merged: by_key::TotalsByKey,
    #[serde(skip)]
    changes: Vec<(u32, Vec<Value>)>,
    #[serde(skip)]
    outdated: Vec<FactId>,
    #[serde(skip)]
    gathered: Vec<Value>,
}

/// The operator at work.
struct Run<'r, 'a> {
    own: &'r mut Aggregates,
    engine: &'r mut Engine<'a>,
}

/// The earliest time at which an aggregation is due, and one that queries follow.
#[derive(Default)]
struct Due {
    of_all: i64,
    of_followed: i64,
}

impl Aggregates {
    #[inline]
    fn lower_due(&mut self, id: usize, shape: &Aggregation) {
        let due = self.windows[id].due(shape).unwrap_or(i64::MAX);
        self.due.of_all = self.due.of_all.min(due);
        if !shape.followers.is_empty() {
            self.due.of_followed = self.due.of_followed.min(due);
        }
    }

    #[inline]
    fn note_due(&mut self, network: &Network) {
        self.due = Due { of_all: i64::MAX, of_followed: i64::MAX };
        network
            .operators
            .aggregations
            .iter()
            .enumerate()
            .for_each(|(id, shape)| self.lower_due(id, shape));
    }
}

impl Operator for Aggregates {
    fn name(&self) -> &'static str {
        "aggregate"
    }

    fn performs(&self, task: &TaskKind) -> bool {
        matches!(task, TaskKind::Demand(..) | TaskKind::Query(_))
    }

    fn perform(&mut self, engine: &mut Engine, id: TaskId, inbox: &mut Inbox) {
        let (kind, mut run) = (engine.kind_of(id), Run { own: self, engine });
        match kind {
            TaskKind::Demand(query, key) => run.pass_demand(*query, key, inbox),
            TaskKind::Query(query)
                if query.aggregation.is_some() && query.kind.closing().is_some() =>
            {
                run.show_closed(id)
            }
            TaskKind::Query(query) => run.update_query(id, query, inbox),
            _ => {}
        }
    }

    fn prepare(&mut self, network: &Network) {
        self.windows.resize_with(network.operators.aggregations.len(), Windowed::default);
        self.note_due(network);
    }

    fn take(&mut self, engine: &mut Engine, tap: Hook, fact: FactId) {
        let mut run = Run { own: self, engine };
        run.take_event(tap.task, fact);
        if let Some((_, id, shape)) = run.aggregation_of(tap.task) {
            self.lower_due(id, shape);
        }
    }

    fn takes_rows(&self, engine: &Engine, tap: Hook, rows: Rows) -> usize {
        let shape = engine.network.operators.aggregation_of(tap.task).map(|(.., shape)| shape);
        shape
            .filter(|_| engine.state.is_append_only)
            .map_or(0, |shape| aggregations::quiet_rows(shape, rows))
    }

    fn take_rows(&mut self, engine: &Engine, tap: Hook, rows: Rows) {
        if let Some((_, id, shape)) = engine.network.operators.aggregation_of(tap.task) {
            self.windows[id].count_rows(shape, rows, &mut self.gathered);
            self.lower_due(id, shape);
        }
    }

    fn release(&mut self, engine: &mut Engine, task: TaskId, fact: FactId) {
        Run { own: self, engine }.release_event(task, fact);
    }

    fn answer(&mut self, engine: &mut Engine, query: &PointQuery) {
        let first = engine.vm.stack_len();
        for formula in &query.key.each {
            let value = engine.compute(query.task, &query.key, formula);
            engine.vm.push(value);
        }
        Run { own: self, engine }.push_results(query.task, first);
    }

    fn expect(&mut self, network: &Network, changes: Upcoming) {
        let all = self.windows.iter_mut().zip(&network.operators.aggregations);
        all.for_each(|(own, shape)| own.expect(shape, changes.clone()));
    }

    fn next_timer(&self) -> Option<Stamp> {
        let wake = self.wakes.first().map(|timer| timer.time);
        let closing = Some(self.due.of_followed).filter(|&due| due < wake.unwrap_or(i64::MAX));
        closing.or(wake).map(Stamp::expiry)
    }

    fn alarm(&self) -> i64 {
        if self.emptied.is_empty() { self.wakes.due().min(self.due.of_all) } else { i64::MIN }
    }

    fn begin_round(&mut self, engine: &mut Engine, is_new_step: bool) {
        if is_new_step {
            Run { own: self, engine }.forget_empty_groups();
        }
    }

    fn fire_timers(&mut self, engine: &mut Engine) {
        let (network, now) = (engine.network, engine.vm.time());
        if self.due.of_all <= now {
            for (id, shape) in network.operators.aggregations.iter().enumerate() {
                if self.windows[id].due(shape).is_some_and(|due| due <= now) {
                    Run { own: self, engine }.advance(id, shape);
                }
            }
            self.note_due(network);
        }
        while let Some(timer) = self.wakes.pop(engine.vm.time()) {
            Run { own: self, engine }.wake_group(timer.lane, timer.item);
        }
    }

    /// Dates what has held since before the first event, and opens the first windows of `keep-empty`.
    fn start_clock(&mut self, engine: &mut Engine) {
        let keeps_empty =
            |task| matches!(engine.kind_of(task), TaskKind::Query(it) if it.kind.keeps_empty());
        let all = self.groups.iter().map(|(id, row)| (id, row.0 as TaskId));
        for (group, task) in Vec::from_iter(all.filter(|&(_, task)| keeps_empty(task))) {
            Run { own: self, engine }.wake_group(task, group);
        }
        let undated = self.groups.iter().filter(|(_, row)| row.2.since == Some(NO_TIME));
        for (group, task) in Vec::from_iter(undated.map(|(id, row)| (id, row.0 as TaskId))) {
            self.groups[group].since = Some(engine.vm.time());
            Run { own: self, engine }.wake_group(task, group);
        }
    }

    fn bytes(&self) -> usize {
        let windows: usize = self.windows.iter().map(Windowed::bytes).sum();
        self.groups.bytes() + self.members.bytes() + self.heap_bytes + windows
    }

    fn usage(&self, _: &Program, network: &Network, add: &mut dyn FnMut(RuleId, usize, usize)) {
        let tasks = &network.operators.tasks;
        self.groups
            .iter()
            .for_each(|(_, row)| add(tasks[row.0 as usize].rule, 1, size_of_val(row)));
        for (_, member) in self.members.iter() {
            let owner = self.groups.row(member.group).map(|row| tasks[row.0 as usize].rule);
            owner.into_iter().for_each(|rule| add(rule, 0, size_of::<Member>()));
        }
        for (own, shape) in self.windows.iter().zip(&network.operators.aggregations) {
            let has_groups =
                !shape.window.closes() && shape.followers.first() == shape.readers.first();
            add(
                tasks[shape.readers[0] as usize].rule,
                if has_groups { 0 } else { own.keys() },
                own.bytes(),
            );
        }
    }

    fn pending(&mut self, engine: &mut Engine, pending: &mut Pending) {
        for (_, row) in self.groups.iter().filter(|(_, row)| row.2.members > 0) {
            if let TaskKind::Query(query) = engine.kind_of(row.0 as TaskId)
                && let (QueryKind::For(wait), Some(since)) = (&query.kind, row.2.since)
            {
                let runs = since != NO_TIME && since.saturating_add(*wait) > engine.vm.time();
                pending.timers += u64::from(runs && engine.groups.own(query.owner, &row.1));
            }
        }
        for (own, shape) in self.windows.iter().zip(&engine.network.operators.aggregations) {
            for &task in &shape.followers {
                let TaskKind::Query(query) = engine.kind_of(task) else { continue };
                let is_own = |key: &[Value]| engine.groups.own(query.owner, key);
                pending.windows += own.panes.open_windows(shape, engine.vm.time(), is_own);
            }
        }
        pending.windows += Run { own: self, engine }.open_windows();
    }

    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {
        const WINDOWS: &str = "open windows";
        let filled = self
            .windows
            .iter()
            .zip(&engine.network.operators.aggregations)
            .filter(|it| it.0.keys() > 0);
        all.extend(
            filled
                .flat_map(|(_, shape)| &shape.readers)
                .map(|&task| (engine.task(task).rule, WINDOWS)),
        );
        for (_, row) in self.groups.iter().filter(|(_, row)| row.2.members > 0) {
            let (program, task) = (engine.program, engine.task(row.0 as TaskId));
            let TaskKind::Query(query) = &task.kind else { continue };
            let is_over =
                |wait| row.2.since.is_some_and(|it| it.saturating_add(wait) <= engine.vm.time());
            let has_events = || {
                let (patterns, mut inside) = (program.rules[task.rule].patterns(), Vec::new());
                let own = patterns[query.pattern as usize].inner();
                own.for_each(|it| it.walk(&mut |it| inside.extend(it.as_pattern())));
                inside.iter().any(|it| program.template(it.template).timing.is_some())
            };
            match query.kind {
                QueryKind::For(wait) => {
                    all.extend((!is_over(wait)).then_some((task.rule, "timers")))
                }
                _ if all.contains(&(task.rule, WINDOWS)) || !has_events() => {}
                _ => _ = all.insert((task.rule, WINDOWS)),
            }
        }
    }

    fn export(&mut self, engine: &mut Engine, export: &mut Export) {
        Run { own: self, engine }.export(export);
    }
}
