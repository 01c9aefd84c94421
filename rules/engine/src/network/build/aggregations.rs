//! Builds the aggregates over one window of input events, which need no tokens.

use rete_expr::Side;
use rete_program::{Aggregator, Condition, Op, Pattern, Place, Query, QueryKind};

use super::joins::{call, field, key_tests};
use super::{Builder, Tail};
use crate::network::names::Identity;
use crate::network::{Aggregation, Hook, PointQuery, Role, Target, TaskId, TaskKind};

/// The most panes in a window, as each result is put together from them.
const MAX_PANES: i64 = 256;

impl Builder<'_> {
    /// The one pattern of `query`, if an aggregation can take its events.
    pub(super) fn tapped_pattern<'q>(&self, query: &'q Query) -> Option<&'q Pattern> {
        let (QueryKind::Aggregate { functions, so_far, .. }, [branch]) =
            (&query.kind, &query.branches[..])
        else {
            return None;
        };
        let [Condition::Pattern(events), tests @ ..] = &branch.conditions[..] else { return None };
        let (window, timing) = (events.window?, self.program.template(events.template).timing?);
        let merges =
            |panes| panes == 1 || panes <= MAX_PANES && functions.iter().all(|it| it.merges());
        let fits = self.program.takes_shortcuts()
            && self.only_input[events.template as usize]
            && window.panes().map_or(!window.closes(), |(_, panes)| merges(panes))
            && !query.kind.keeps_empty()
            && timing.expires.is_none_or(|lifetime| lifetime >= window.longest())
            && events.selection.is_none()
            && events.sequences.is_empty()
            && tests.iter().all(|it| matches!(it, Condition::Test(_)))
            && !self.program.rules[self.rule].effects.unsteady_tests
            && (!so_far || query.pinned && self.follows_on)
            && self.has_memories_for(&[events]);
        fits.then_some(events)
    }

    /// The query of `pattern`, if it is needed only at the detections of an `on`.
    pub(super) fn asked_query<'p>(&self, pattern: &'p Pattern) -> Option<&'p Query> {
        let query = pattern.query().filter(|it| it.pinned && self.follows_on && !pattern.nested);
        query.filter(|query| self.tapped_pattern(query).is_some())
    }

    /// Lets the query of `task` read the aggregation of `events`, which it shares with equal ones. Gives
    /// the last node before that.
    pub(super) fn read_aggregation(
        &mut self,
        task: TaskId,
        query: &Query,
        events: &Pattern,
        follows: bool,
    ) -> Identity {
        let (branch, start) = (&query.branches[0], self.untimed_node(events, false, true));
        let end =
            branch.conditions[1..].iter().fold(start, |tail, test| self.condition(test, tail));
        let compiler = self.compiler(Side::Conditions);
        let event_joins =
            Vec::from_iter(branch.event_joins.iter().map(|&place| compiler.cell(place)));
        let values = self.content().tests(&branch.values, Some(events.id));
        let name = (
            end.outlet,
            format!("{:?} {} {values} {event_joins:?}", query.kind.functions(), query.width),
        );
        let id = self.aggregations.get(&name).copied().unwrap_or_else(|| {
            let aggregation =
                Aggregation { event_joins, ..self.aggregation(task, query, events, &end) };
            self.network.outlets[end.outlet as usize].push(Target::Tap(Hook { task, part: 0 }));
            self.network.operators.aggregations.push(aggregation);
            self.network.operators.aggregations.len() as u32 - 1
        });
        self.aggregations.insert(name, id);
        let operators = &mut self.network.operators;
        operators.aggregations[id as usize].readers.push(task);
        operators.aggregations[id as usize].followers.extend(follows.then_some(task));
        if let TaskKind::Query(query) = &mut operators.tasks[task as usize].kind {
            query.aggregation = Some(id);
        }
        end.identity
    }

    fn aggregation(
        &mut self,
        task: TaskId,
        query: &Query,
        events: &Pattern,
        end: &Tail,
    ) -> Aggregation {
        let (values, functions) = (&query.branches[0].values, query.kind.functions());
        let window = events.window.expect("a tapped pattern has one");
        let (mut are_numbers, mut totals) = (vec![false; query.width], Vec::new());
        for &function in functions {
            let first = are_numbers.len() - query.width;
            are_numbers.resize(are_numbers.len() + function.arity(), function.needs_numbers());
            if function != Aggregator::Matches && !(function.is_bound() && window.closes()) {
                totals.push((function, first..first + function.arity()));
            }
        }
        let column =
            |op: &Op| if let Op::Field { place, .. } = op { Some(place.column) } else { None };
        let memory = self.alpha_memory(events.template, Some(task));
        Aggregation {
            template: events.template,
            window,
            panes: window.panes().unwrap_or((window, 1)),
            width: query.width,
            values: self.formulas(values, end, Side::Conditions),
            are_numbers,
            columns: None,
            key_columns: values[..query.width].iter().map(|it| column(&it.expr.op)).collect(),
            event_joins: Vec::new(),
            functions: functions.to_vec(),
            totals,
            bit: self.network.keyed.memories[memory as usize].bit,
            is_replaced: !self.repeats[events.template as usize],
            readers: Vec::new(),
            followers: Vec::new(),
        }
    }

    /// Builds the node that adds the result of `query` to each match of `left`.
    pub(super) fn point_query(
        &mut self,
        pattern: &Pattern,
        query: &Query,
        left: Tail,
        next: Tail,
    ) -> Tail {
        let (program, events) = (self.program, self.tapped_pattern(query).expect("it is asked"));
        let task = self.task(TaskKind::Query(self.bare_query(pattern, query)));
        let events = self.read_aggregation(task, query, events, false);
        let (key, results) = (
            self.formulas(&query.demand, &left, Side::Conditions),
            self.alpha_node(pattern, false, true),
        );
        self.feeds(events, results.identity);
        let node = self.node(next.identity, &[left.identity, results.identity], || {
            program.quote(pattern.span)
        });

        let skipped = Some(self.memory(&left, None, Role::Joins(Vec::new())));
        let (level, owned) = (left.level + 1, left.owned || results.owned);
        let next =
            Tail { outlet: self.outlet(), level, owned, source: results.source, skipped, ..next };
        self.layout[pattern.id as usize].level = level;
        let ask = PointQuery { task, key, outlet: next.outlet };
        self.network.outlets[left.outlet as usize].push(Target::Ask(Box::new(ask)));

        let on_results = pattern.joins.iter().filter(|(column, _)| *column as usize >= query.width);
        let equal = on_results.map(|&(column, place)| {
            call("eq", [place, Place { pattern: pattern.id, column }].map(field), pattern)
        });
        let tests = Vec::from_iter(
            key_tests(pattern).chain(equal).chain(pattern.join_tests.iter().cloned()),
        );
        if tests.is_empty() {
            return next;
        }
        let (checks, outlet) = (self.checks(&tests, node, &next).into(), self.outlet());
        self.network.outlets[next.outlet as usize].push(Target::Filter(checks, outlet));
        Tail { outlet, ..next }
    }
}
