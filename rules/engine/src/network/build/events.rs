//! Builds the event graph of an `on`, sharing equal sub-expressions with other rules.
//!
//! Rules can share a node if nothing of theirs reaches into it: no guard, no timer, no cut, no event that is
//! used up elsewhere, and only input, of which a step has one event.

use std::collections::BTreeSet;
use std::fmt::Write;

use rete_expr::Position;
use rete_expr::Side;
use rete_program::{Body, EventExpr, On, Operator, Pattern};
use rete_program::{Context, Relation};

use super::late::Shared;
use super::{Builder, Tail};
use crate::network::ShardBy;
use crate::network::names::Identity;
use crate::network::{
    BOTH_LEAVES, Check, Detector, EventNode, Forbidding, GUARD, Hook, Leaf, NodeId, Operand,
    Target, TaskId, TaskKind, Timeout,
};

/// The `on` that is being built.
struct Site<'a> {
    pattern: &'a Pattern,
    on: &'a On,
    task: TaskId,
    guarded: bool,
    /// Where its tests run.
    at: Tail,
}

impl Builder<'_> {
    pub(super) fn detector(&mut self, pattern: &Pattern, on: &On, guard: Tail, next: Tail) -> Tail {
        let conditions = &self.program.rules[self.rule].conditions;
        let is_it = |at: usize| conditions[at].as_pattern().is_some_and(|it| it.id == pattern.id);
        let (guarded, followed) = (!is_it(0), !is_it(conditions.len() - 1));
        let owned = guard.owned || self.shard_by[pattern.id as usize] != ShardBy::All;
        let at = Tail { outlet: self.outlet(), level: guard.level + 1, owned, ..next };
        self.layout[pattern.id as usize] = Position { level: at.level, offset: 0 };
        self.network.levels = self.network.levels.max(at.level as usize + 2);
        let (task, first) = (self.next_task(), self.network.operators.nodes.len());
        let site = Site { pattern, on, task, guarded, at };
        let decides = followed && on.root.context.uses_up();
        let (root, identity) = self.operand(&site, &on.root, decides, false);
        let program = self.program;
        self.node(at.identity, &[guard.identity, identity], || program.quote(pattern.span));

        let nodes = &mut self.network.operators.nodes;
        nodes[root.node as usize].decides |= decides;
        let is_instant = |id: &usize| matches!(nodes[*id].operator, Operator::At(_));
        let instants = (first..nodes.len()).filter(is_instant).map(|id| id as NodeId).collect();
        let is_tapped = !guarded
            && on
                .patterns_in(&on.root)
                .into_iter()
                .all(|leaf| self.filters_early(leaf) && self.is_input(leaf));
        let timeout = self.timeout(on, root.node).filter(|_| is_tapped);
        let mut streams = Vec::from_iter(
            self.network.operators.nodes[root.node as usize].leaves.iter().filter_map(|&id| {
                Some((id, self.network.operators.nodes[id as usize].leaf.as_ref()?.stream))
            }),
        );
        if timeout.as_ref().is_some_and(|it| it.opens.1 == it.cancels.1)
            && streams[0].1 == streams[1].1
        {
            streams = vec![(BOTH_LEAVES, streams[0].1)];
        }
        for (part, source) in streams {
            let outlet = self.network.alphas[source as usize].outlet;
            match is_tapped {
                true => {
                    self.network.outlets[outlet as usize].push(Target::Tap(Hook { task, part }))
                }
                false => self.hook(&Tail { outlet, level: 0, source, ..at }, task, part),
            }
            self.used.push(source);
        }
        self.follows_on = true;
        for leaf in site.on.patterns_in(&on.root) {
            self.network.entries[leaf.template as usize].awaited = true;
        }
        self.hook(&guard, task, GUARD);
        let compiler = self.compiler(Side::Conditions);
        self.task(TaskKind::Detect(Detector {
            level: guard.level,
            guard: on.guard.iter().map(|&place| compiler.cell(place)).collect(),
            guarded,
            followed,
            leaves_tokens: followed
                || self.program.rules[self.rule].limits.iter().any(|it| it.pause.is_none()),
            root,
            is_tapped,
            timeout,
            instants,
            template: pattern.template,
            outlet: at.outlet,
        }));
        at
    }

    /// Whether only input brings the events of `pattern`, and no rule takes them away.
    fn is_input(&self, pattern: &Pattern) -> bool {
        self.only_input[pattern.template as usize]
    }

    /// Whether the tests of a leaf that has no guard can run as its events enter.
    fn filters_early(&self, leaf: &Pattern) -> bool {
        let is_steady = !self.program.rules[self.rule].effects.unsteady_tests;
        self.program.takes_shortcuts() && is_steady && leaf.sequences.is_empty()
    }

    /// The timeout that `on` is, if each of its Xs waits until it is cancelled, retracted or due.
    fn timeout(&self, on: &On, root: NodeId) -> Option<Timeout> {
        let (expr, Operator::Absent(delay)) = (&on.root, on.root.operator) else { return None };
        let side = |at: usize| {
            let (operand, id) =
                (&expr.operands[at], self.network.operators.nodes[root as usize].operands[at].node);
            let leaf = operand.leaf.as_ref().filter(|_| operand.tests.is_empty())?;
            let template = on.pattern(leaf).template;
            let timing = self.program.template(template).timing?;
            let stays =
                timing.since.is_none() && (at == 1 || timing.expires.is_none_or(|it| it > delay));
            let column =
                |key: &u32| leaf.binds.iter().find(|(_, to)| to == key).map(|(from, _)| *from);
            let key = expr.key.iter().map(column).collect::<Option<_>>()?;
            (stays && self.repeats[template as usize]).then_some((id, key))
        };
        let is_plain =
            expr.deferred.iter().all(Vec::is_empty) && expr.within.is_none_or(|it| it >= delay);
        let width = on.pattern(expr.operands[0].leaf.as_ref()?).direct as usize;
        is_plain.then_some(Timeout { delay, opens: side(0)?, cancels: side(1)?, width })
    }

    /// Whether the first operand of `outer` need not give out its pairs.
    fn has_lazy_operand(&self, outer: &EventExpr) -> bool {
        let is_sequence = |it: &EventExpr| {
            it.operator == Operator::Pair(Relation::Seq) && it.context == Context::Unrestricted
        };
        let Some(inner) = outer.operands.first().filter(|it| is_sequence(outer) && is_sequence(it))
        else {
            return false;
        };
        let keys = [outer, inner].map(|it| BTreeSet::from_iter(&it.key));
        !self.program.keeps_first_network
            && (inner.within, &keys[0]) == (outer.within, &keys[1])
            && inner.own_tests().next().is_none()
            && inner.marker.is_none()
            && !outer.operands[1].is_relative()
            && inner.operands[1].leaf.is_some()
            && (inner.operands[0].leaf.is_some() || self.has_lazy_operand(inner))
    }

    fn forbidding(&self, site: &Site, expr: &EventExpr) -> Forbidding {
        let [_, y, n] = expr.operands.as_slice() else { return Forbidding::Some };
        let ties = |column: &u32| y.columns.contains(column) && !expr.third_key.contains(column);
        let is_prompt = |pattern: &Pattern| {
            self.is_input(pattern)
                && self
                    .program
                    .template(pattern.template)
                    .timing
                    .is_some_and(|it| it.since.is_none())
        };
        match y.leaf.as_ref().map(|leaf| site.on.pattern(leaf)) {
            _ if !expr.deferred[2].is_empty() || n.columns.iter().any(ties) => Forbidding::Some,
            Some(pattern) if is_prompt(pattern) => Forbidding::ForEver,
            _ => Forbidding::Later,
        }
    }

    /// What `expr` computes, with its columns numbered as they are in `columns`.
    fn describe(&self, site: &Site, expr: &EventExpr, columns: &[u32], out: &mut String) {
        let number = |column: &u32| columns.iter().position(|it| it == column);
        let numbers = |all: &[u32]| {
            let mut all: Vec<_> = all.iter().map(number).collect();
            all.sort_unstable();
            all
        };
        let text = |test: &Body, stride: u32| {
            let mut test = test.clone();
            test.expr.change_places(&mut |place| {
                if place.pattern == site.pattern.id {
                    let column = number(&(place.column / stride)).unwrap_or_default() as u32;
                    place.column = column * stride + place.column % stride;
                }
            });
            self.content().tests([&test], Some(site.pattern.id))
        };
        let EventExpr { operator, context, within, key, third_key, marker, .. } = expr;
        let (keys, marker) = ([numbers(key), numbers(third_key)], marker.as_ref().map(number));
        _ = write!(out, "({operator:?} {context:?} {within:?} {keys:?} {marker:?}");
        out.extend(expr.tests.iter().map(|test| text(test, 1)));
        out.extend(expr.run_test.iter().map(|test| format!("while {}", text(test, 2))));
        for (stage, tests) in expr.deferred.iter().enumerate() {
            for test in tests {
                _ = write!(out, "{stage} {:?} {}", number(&test.marker), text(&test.test, 1));
            }
        }
        if let Some(leaf) = &expr.leaf {
            let pattern = site.on.pattern(leaf);
            let binds: Vec<_> = leaf.binds.iter().map(|(from, to)| (from, number(to))).collect();
            let (alpha, by) = (self.content().test_of(pattern), self.shard_by[pattern.id as usize]);
            _ = write!(out, "{alpha} {binds:?} {:?} {by:?}", leaf.guards);
        }
        for operand in &expr.operands {
            _ = write!(out, "{:?}", expr.gathers().then(|| numbers(&operand.own)));
            self.describe(site, operand, columns, out);
        }
        out.push(')');
    }

    /// `swayed`: what happens around it decides which events it gets or keeps.
    fn operand(
        &mut self,
        site: &Site,
        expr: &EventExpr,
        swayed: bool,
        is_lazy: bool,
    ) -> (Operand, Identity) {
        let mut is_own = false;
        expr.walk(&mut |inner| {
            is_own |= inner.operator.has_timer() || inner.may_be_cut || inner.is_relative()
        });
        let common = !(site.guarded || swayed || is_own || expr.leaf.is_some())
            && site.on.patterns_in(expr).into_iter().all(|leaf| self.is_input(leaf));
        let mut content = String::new();
        self.describe(site, expr, &expr.columns, &mut content);
        let around = [site.at.identity];
        let identity = Identity::new("event", if common { &[] } else { &around }, &content);
        let known = self.events.get(&(identity, self.born)).copied().filter(|_| common && !is_lazy);
        let first_stream = self.streams.len();
        let node = known.unwrap_or_else(|| self.event_node(site, expr, identity, common, swayed));
        self.share_streams(Shared::Event(node), &site.on.patterns_in(expr), first_stream);
        self.events.extend((!is_lazy).then_some(((identity, self.born), node)));
        self.node(identity, &[], String::new);
        let built = &mut self.network.operators.nodes[node as usize];
        (built.users, built.is_lazy) = (built.users + 1, is_lazy);
        let pairs = built.columns.iter().copied().zip(expr.columns.iter().copied());
        let layout = known.map(|_| (site.on.many.len(), pairs.collect()));
        (Operand { node, layout, own: expr.own.clone() }, identity)
    }

    fn event_node(
        &mut self,
        site: &Site,
        expr: &EventExpr,
        identity: Identity,
        common: bool,
        swayed: bool,
    ) -> NodeId {
        let (operator, program) = (expr.operator, self.program);
        let spends = operator.pairs() && expr.context.uses_up();
        let (mut operands, mut inputs) = (Vec::new(), Vec::new());
        for (at, operand) in expr.operands.iter().enumerate() {
            let first = if operator == Operator::Without { 1 } else { expr.operands.len() - 1 };
            let swayed = operator.exports(at) && (swayed || spends && at != first);
            let (operand, identity) =
                self.operand(site, operand, swayed, at == 0 && self.has_lazy_operand(expr));
            operands.push(operand);
            inputs.push(identity);
        }
        let leaf = expr.leaf.as_ref().map(|leaf| {
            let pattern = site.on.pattern(leaf);
            let early =
                if !site.guarded && self.filters_early(pattern) { pattern.tests.len() } else { 0 };
            let (stream, rest) = (self.stream(pattern, early), self.behind_stream(pattern, early));
            self.feeds(stream.identity, rest.identity);
            inputs.push(rest.identity);
            Leaf {
                stream: stream.source,
                alpha: rest.source,
                binds: leaf.binds.clone(),
                guards: leaf.guards.clone(),
                template: pattern.template,
                is_input: self.is_input(pattern),
                seed: program.template(pattern.template).seed(),
            }
        });
        let info = self.node(identity, &inputs, || program.quote(expr.span));
        let at = Tail { identity, ..site.at };
        let deferred = expr.deferred.each_ref().map(|stage| -> Vec<(u32, Check)> {
            let checks = self.checks(stage.iter().map(|it| &it.test), info, &at);
            stage.iter().map(|it| it.marker).zip(checks).collect()
        });
        let nodes = &self.network.operators.nodes;
        let below = operands.iter().flat_map(|it| &nodes[it.node as usize].leaves).copied();
        let mut leaves: Vec<_> =
            below.chain(leaf.as_ref().map(|_| nodes.len() as NodeId)).collect();
        leaves.sort_unstable();
        leaves.dedup();
        let mut templates: Vec<_> =
            site.on.patterns_in(expr).iter().map(|it| it.template).collect();
        templates.sort_unstable();
        let node = EventNode {
            operator,
            span: expr.span,
            context: expr.context,
            within: expr.within,
            operands,
            task: site.task,
            template: site.pattern.template,
            width: site.on.many.len(),
            columns: expr.columns.clone(),
            key: expr.key.clone(),
            third_key: expr.third_key.clone(),
            may_be_cut: expr.may_be_cut,
            has_relative_run: expr.operands.get(1).is_some_and(EventExpr::is_relative),
            marker: expr.marker,
            tests: self.checks(&expr.tests, info, &at),
            deferred,
            run_test: self.checks(&expr.run_test, info, &at).pop(),
            leaf,
            leaves,
            common,
            is_lazy: false,
            users: 0,
            decides: false,
            twins: operator.is_symmetric() && templates.windows(2).any(|two| two[0] == two[1]),
            forbidding: self.forbidding(site, expr),
            partitions: site.on.partitions.clone(),
            owner: self.shard_by[site.pattern.id as usize],
        };
        self.network.operators.nodes.push(node);
        self.network.operators.nodes.len() as NodeId - 1
    }
}
