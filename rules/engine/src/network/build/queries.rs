//! Builds selections, `aggregate`, `for`, `once-per` and `throttle`.

use rete_expr::Compiler;
use rete_expr::Side;
use rete_program::{Body, Condition, Op, Pattern, Query, Rule, Selection};

use super::{Builder, Tail};
use crate::network::ShardBy;
use crate::network::{
    self, Computation, Formula, Formulas, Hook, Limit, LimitId, Role, Task, TaskId, TaskKind,
};

impl Builder<'_> {
    pub(super) fn next_task(&self) -> TaskId {
        self.network.operators.tasks.len() as TaskId
    }

    pub(super) fn task(&mut self, kind: TaskKind) -> TaskId {
        let (id, rule, layer) = (self.next_task(), self.rule, self.program.rules[self.rule].layer);
        self.network.operators.tasks.push(Task {
            rule,
            layer,
            before: 0,
            rank: 0,
            catch_up: 0..0,
            minds_lapses: matches!(&kind, TaskKind::Query(query) if query.kind.closing().is_some()),
            kind,
        });
        id
    }

    pub(super) fn hook(&mut self, tail: &Tail, task: TaskId, part: u32) {
        self.store(tail, None, Role::Hook(Hook { task, part }));
    }

    pub(super) fn formulas(&self, bodies: &[Body], at: &Tail, side: Side) -> Formulas {
        let (compiler, draws) = (self.compiler(side), self.program.rules[self.rule].effects.draws);
        let formula = |(body, i): (&Body, u64)| Formula {
            span: body.expr.span,
            computation: match body.expr.op {
                Op::Field { place, .. } => Computation::Field(compiler.cell(place)),
                _ => Computation::Code(
                    compiler.routine(body, Compiler::value),
                    draws.then(|| at.identity.salt() ^ !i),
                ),
            },
        };
        let each = bodies.iter().zip(0..).map(formula).collect();
        Formulas { level: at.level, each, replicated: !at.owned }
    }

    /// The node for the constants of `pattern` and its first `tests`.
    pub(super) fn stream(&mut self, pattern: &Pattern, tests: usize) -> Tail {
        let Pattern { id, span, template, direct, exact, window, .. } = *pattern;
        let constants = pattern.constants.iter().filter(|it| it.column < direct).cloned().collect();
        let tests = pattern.tests[..tests].to_vec();
        let stream = Pattern { id, span, template, direct, exact, window, ..Pattern::default() };
        let region = pattern.region.clone();
        self.alpha_node(&Pattern { constants, tests, region, brief: true, ..stream }, false, true)
    }

    /// The node for the other tests of `pattern`. No entry leads to it: a task shows it events.
    pub(super) fn behind_stream(&mut self, pattern: &Pattern, tests: usize) -> Tail {
        let mut rest = pattern.clone();
        rest.tests.drain(..tests);
        rest.constants.retain(|constant| constant.column >= pattern.direct);
        self.alpha_node(&rest, false, false)
    }

    pub(super) fn selection(&mut self, pattern: &Pattern, selection: &Selection) -> Tail {
        let stream = self.stream(pattern, selection.selecting);
        let chosen = self.behind_stream(pattern, selection.selecting);
        self.feeds(stream.identity, chosen.identity);
        let (pattern, selector, by, alpha) =
            (pattern.id, selection.selector, selection.by.clone(), chosen.source);
        let divides = |&column: &u32| self.shard_by[pattern as usize] == ShardBy::Column(column);
        let owner =
            by.iter().position(divides).map_or(ShardBy::All, |at| ShardBy::Column(at as u32));
        let task = self.task(TaskKind::Select(network::Selection {
            pattern,
            selector,
            by,
            owner,
            stream: stream.source,
            alpha,
        }));
        self.hook(&stream, task, 0);
        chosen
    }

    /// The query of `pattern`, without a source of matches.
    pub(super) fn bare_query(&self, pattern: &Pattern, query: &Query) -> network::Query {
        let Query { width, pinned, parameters, .. } = *query;
        network::Query {
            pattern: pattern.id,
            span: pattern.span,
            kind: query.kind.clone(),
            width,
            branches: Vec::new(),
            pinned,
            parameters,
            results: pattern.template,
            owner: self.shard_by[pattern.id as usize],
            flickers: false,
            aggregation: None,
        }
    }

    /// Builds what makes the results of `pattern`, which follows `left`, and gives their node.
    pub(super) fn query(&mut self, pattern: &Pattern, query: &Query, left: &Tail) -> Tail {
        self.follows_on = false;
        let demand = query.is_demanded().then(|| {
            let task = self
                .task(TaskKind::Demand(0, self.formulas(&query.demand, left, Side::Conditions)));
            self.hook(left, task, 0);
            task
        });
        let (mut branches, mut ends, mut flickers) = (Vec::new(), Vec::new(), false);
        let tapped = self.tapped_pattern(query);
        for branch in query.branches.iter().filter(|_| tapped.is_none()) {
            let (start, done) = self.start(&branch.conditions, false);
            let rest = branch.conditions[done..].iter();
            let end = rest.fold(start, |tail, condition| self.condition(condition, tail));
            branches.push(network::Branch {
                values: self.formulas(&branch.values, &end, Side::Conditions),
                clock: branch.clock.map(|pattern| self.layout[pattern as usize].level),
            });
            flickers |= branch.conditions.iter().any(Condition::is_group);
            let compiler = self.compiler(Side::Conditions);
            ends.push((
                end,
                Vec::from_iter(branch.event_joins.iter().map(|it| compiler.cell(*it))),
            ));
        }
        let task = self.task(TaskKind::Query(network::Query {
            branches,
            flickers,
            ..self.bare_query(pattern, query)
        }));
        if let Some(demand) = demand
            && let TaskKind::Demand(query, _) =
                &mut self.network.operators.tasks[demand as usize].kind
        {
            *query = task;
        }
        let events = tapped.map(|events| self.read_aggregation(task, query, events, true));
        let results = self.alpha_node(pattern, false, true);
        events.into_iter().for_each(|events| self.feeds(events, results.identity));
        for ((end, event_joins), part) in ends.into_iter().zip(0..) {
            let memory = self.store(&end, None, Role::Hook(Hook { task, part }));
            self.network.memories[memory as usize].event_joins = event_joins;
            self.feeds(end.identity, results.identity);
        }
        results
    }

    /// Records which keys this network has sessions for, if `rule` is the first branch of a `deffuzzy`.
    pub(super) fn note_inference(&mut self, rule: &Rule) {
        let Some(inference) = rule.inference.as_ref().filter(|_| rule.branch == 0) else { return };
        let divides = |it: &Body| matches!(it.expr.op, Op::Field { place, .. } if self.shard_by[0] == ShardBy::Column(place.column));
        let owner = inference
            .key
            .iter()
            .position(divides)
            .map_or(ShardBy::All, |at| ShardBy::Column(at as u32));
        self.network.operators.inferences.push((inference.fuzzy, owner));
    }

    /// The limits of `rule`, whose matches leave `tail`.
    pub(super) fn limits(&mut self, rule: &Rule, tail: &Tail) -> Vec<Limit> {
        let mut limits = Vec::new();
        for (limit, index) in rule.limits.iter().zip(0..) {
            let id = LimitId::new(self.rule - rule.branch as usize, index);
            if limit.pause.is_none() {
                let task = self
                    .task(TaskKind::Once(id, self.formulas(&limit.key, tail, Side::Conditions)));
                self.hook(tail, task, 0);
            }
            let key = self.formulas(&limit.key, tail, Side::Actions);
            limits.push(Limit { id, pause: limit.pause, key });
        }
        limits
    }
}
