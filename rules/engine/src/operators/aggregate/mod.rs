//! `aggregate` and `for`, with the windows that close.

mod closing;
mod exact;
mod groups;
mod snapshot;
mod totals;

use std::collections::BTreeSet;

use rete_expr::FactId;
use rete_expr::collections::{Slab, Table};
use rete_program::{Program, QueryKind, RuleId};
use rete_value::Value;
use rete_value::time::{NO_TIME, Stamp};
use serde::{Deserialize, Serialize};

use crate::matcher::{Engine, Export, Inbox, Operator};
use crate::network::{Network, TaskId, TaskKind};
use crate::output::Pending;
use crate::timers::Timers;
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
    /// Room for lists that are needed again and again.
    #[serde(skip)]
    changes: Vec<(u32, Vec<Value>)>,
    #[serde(skip)]
    outdated: Vec<FactId>,
}

/// The operator at work.
struct Run<'r, 'a> {
    own: &'r mut Aggregates,
    engine: &'r mut Engine<'a>,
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
            TaskKind::Query(query) => run.update_query(id, query, inbox),
            _ => {}
        }
    }

    fn next_timer(&self) -> Option<Stamp> {
        self.wakes.first().map(|timer| Stamp::expiry(timer.time))
    }

    fn begin_round(&mut self, engine: &mut Engine, is_new_step: bool) {
        if is_new_step {
            Run { own: self, engine }.forget_empty_groups();
        }
    }

    fn fire_timers(&mut self, engine: &mut Engine) {
        while let Some(timer) = self.wakes.pop(engine.vm.time()) {
            Run { own: self, engine }.wake_group(timer.lane, timer.item);
        }
    }

    /// Dates what has held since before the first event.
    fn start_clock(&mut self, engine: &mut Engine) {
        let undated = self.groups.iter().filter(|(_, row)| row.2.since == Some(NO_TIME));
        for (group, task) in Vec::from_iter(undated.map(|(id, row)| (id, row.0 as TaskId))) {
            self.groups[group].since = Some(engine.vm.time());
            Run { own: self, engine }.wake_group(task, group);
        }
    }

    fn bytes(&self) -> usize {
        self.groups.bytes() + self.members.bytes() + self.heap_bytes
    }

    fn usage(&self, _: &Program, network: &Network, add: &mut dyn FnMut(RuleId, usize)) {
        for (_, row) in self.groups.iter() {
            let members = row.2.members as usize * size_of::<Member>();
            add(network.operators.tasks[row.0 as usize].rule, size_of_val(row) + members);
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
        pending.windows += Run { own: self, engine }.open_windows();
    }

    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {
        const WINDOWS: &str = "open windows";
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
