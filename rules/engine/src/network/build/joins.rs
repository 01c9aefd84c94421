//! Builds the nodes that follow the first of a chain: tests, joins and groups.

use rete_expr::Side;
use rete_expr::{Cell, Checks};
use rete_expr::{Outcomes, Stored};
use rete_program::{Body, Expr};
use rete_program::{Condition, Pattern, Place};
use rete_program::{Op, Program};
use rete_value::Value;
use rete_value::functions::Comparison;

use super::late::Shared;
use super::{Builder, Tail};
use crate::network::names::Identity;
use crate::network::{Group, Guard, Join, JoinKind, Network, OutletId, ROOT, Role, Target};

/// The field that `checks` want a column of the fact at `level` to exceed, as for a later time; and that
/// column. In a stream, the newest event on the left can then skip the join.
pub(super) fn lower_bound(checks: &Checks, level: u32) -> Option<(Cell, u32)> {
    let greater = Outcomes::of(Comparison::Greater, true);
    // A comparison before it might have a fault to report.
    let (high, low) = match *checks.guards.iter().find(|guard| !matches!(guard, Guard::Same(..)))? {
        Guard::Order(a, Stored::Field(b), when) if when == greater => (a, b),
        Guard::Order(a, Stored::Field(b), when) if when == greater.mirrored() => (b, a),
        _ => return None,
    };
    let right = Side::Conditions.register(level);
    (high.register == right && low.register != right).then_some((low, high.column))
}

pub(super) fn find_maxima(Network { joins, memories, maxima, .. }: &mut Network) {
    for join in joins.iter_mut().filter(|join| join.kind == JoinKind::Inner) {
        if let Some((low, column)) = lower_bound(&join.checks, join.level) {
            memories[join.right as usize].maxima.push((column, *maxima as u32));
            join.below = Some((low, *maxima as u32));
            *maxima += 1;
        }
    }
}

pub(super) fn call(name: &str, args: [Op; 2], pattern: &Pattern) -> Body {
    let args = args.map(|op| Expr::leaf(op, pattern.span)).into();
    Body { expr: Expr::builtin(name, args, pattern.span), locals: 0 }
}

pub(super) fn field(place: Place) -> Op {
    Op::Field { place, many: false }
}

/// The tests that keep `pattern` from joining on `nil`.
pub(super) fn key_tests(pattern: &Pattern) -> impl Iterator<Item = Body> {
    let joins = pattern.joins.iter().filter(|(column, _)| pattern.event_joins.contains(column));
    joins.map(|&(_, place)| call("neq", [field(place), Op::Const(Value::NIL)], pattern))
}

/// A bit for each column on which it depends whether a fact matches `pattern`, if that is all.
pub(super) fn columns_read(program: &Program, pattern: &Pattern) -> Option<u64> {
    let is_simple = pattern.is_plain()
        && pattern.sequences.is_empty()
        && program.template(pattern.template).timing.is_none();
    let mut columns = Vec::from_iter(pattern.constants.iter().map(|it| it.column));
    columns.extend(pattern.joins.iter().map(|(column, _)| *column));
    let tests = || pattern.tests.iter().chain(&pattern.join_tests);
    tests().for_each(|test| {
        test.expr.walk(&mut |op| match op {
            Op::Field { place, .. } if place.pattern == pattern.id => columns.push(place.column),
            _ => {}
        })
    });
    let reads_all = tests().any(|test| test.expr.any(&|op| matches!(op, Op::Address(_))));
    let bits = columns.into_iter().fold(0, |bits, column| bits | 1 << column.min(63));
    (is_simple && !reads_all).then_some(bits)
}

impl Builder<'_> {
    /// The identity of the node for `condition` after the node `before`.
    pub(super) fn identity(&self, condition: &Condition, before: Identity) -> Identity {
        let content = self.content();
        let join = |kind, pattern| {
            Identity::new(kind, &[before, content.alpha(pattern)], &content.join(pattern))
        };
        match condition {
            Condition::Test(test) => Identity::new("test", &[before], &content.tests([test], None)),
            Condition::Pattern(pattern) if pattern.on().is_some() => join("on", pattern),
            Condition::Pattern(pattern) => join("join", pattern),
            Condition::Group { wanted, inner } => {
                let kind = if *wanted { "exists" } else { "not" };
                match inner.as_slice() {
                    [Condition::Pattern(pattern)] => join(kind, pattern),
                    _ => {
                        let last =
                            inner.iter().fold(before, |before, inner| self.identity(inner, before));
                        Identity::new(kind, &[before, last], &inner.len().to_string())
                    }
                }
            }
        }
    }

    pub(super) fn condition(&mut self, condition: &Condition, tail: Tail) -> Tail {
        let identity = self.identity(condition, tail.identity);
        let skipped = tail.skipped.filter(|_| matches!(condition, Condition::Test(_)));
        let next = Tail { identity, alpha: None, skipped, ..tail };
        match condition {
            Condition::Pattern(pattern) if let Some(query) = self.asked_query(pattern) => {
                self.point_query(pattern, query, tail, next)
            }
            Condition::Test(test) => {
                let program = self.program;
                let node = self.node(identity, &[tail.identity], || program.quote(test.expr.span));
                let outlet = self.share((tail.outlet, ROOT, identity), |builder, outlet| {
                    let filter = Target::Filter(builder.checks([test], node, &next).into(), outlet);
                    builder.network.outlets[tail.outlet as usize].push(filter);
                });
                Tail { outlet, ..next }
            }
            Condition::Pattern(pattern) => match pattern.on() {
                Some(on) => self.detector(pattern, on, tail, next),
                None => self.join(JoinKind::Inner, pattern, tail, next),
            },
            Condition::Group { wanted, inner } => match inner.as_slice() {
                [Condition::Pattern(pattern)] => self.join(
                    if *wanted { JoinKind::Exists } else { JoinKind::Not },
                    pattern,
                    tail,
                    next,
                ),
                _ => self.group(*wanted, inner, tail, next),
            },
        }
    }

    /// The outlet of the node `key`, which `add` builds if it is new.
    fn share(
        &mut self,
        key: (OutletId, OutletId, Identity),
        add: impl FnOnce(&mut Self, OutletId),
    ) -> OutletId {
        if let Some(&outlet) = self.shared.get(&key) {
            return outlet;
        }
        let outlet = self.outlet();
        self.shared.insert(key, outlet);
        add(self, outlet);
        outlet
    }

    fn join(&mut self, kind: JoinKind, pattern: &Pattern, left: Tail, next: Tail) -> Tail {
        let (right, program) = (self.alpha(pattern, &left, false), self.program);
        let owned = left.owned || right.owned;
        let next = Tail { level: left.level + 1, owned, source: right.source, ..next };
        let how = pattern.proximity.as_ref().map_or("", |it| {
            if it.sides[0].shape.is_prefix() { "by prefix: " } else { "by distance: " }
        });
        let label = || format!("{how}{}", program.quote(pattern.span));
        let node = self.node(next.identity, &[left.identity, right.identity], label);
        let own = |column| Place { pattern: pattern.id, column };
        let right_key = pattern
            .joins
            .iter()
            .map(|&(column, _)| self.compiler(Side::Conditions).cell(own(column)))
            .collect();
        let near = pattern.proximity.as_deref();
        let [left_place, right_place] =
            [0, 1].map(|side| near.map(|near| self.located(near, side)));
        let margin = near.map(|near| near.margin);
        // What a later test implies is no part of the node's name, but decides who can share it.
        let identity = match left_place.as_ref().zip(right_place.as_ref()) {
            Some((a, b)) => Identity::new(
                "join",
                &[next.identity, a.identity, b.identity],
                &format!("{margin:?}"),
            ),
            None => next.identity,
        };
        self.layout[pattern.id as usize].level = next.level;
        let outlet = self.share((left.outlet, right.outlet, identity), |builder, outlet| {
            let (id, compiler) =
                (builder.network.joins.len() as u32, builder.compiler(Side::Conditions));
            let equal: Vec<_> = pattern
                .joins
                .iter()
                .map(|&(column, place)| (compiler.cell(place), compiler.cell(own(column))))
                .collect();
            let pairs = pattern.joins.iter().zip(&equal);
            let of_events = pairs.filter(|((column, _), _)| pattern.event_joins.contains(column));
            let event_joins = of_events.map(|(_, cells)| *cells).collect();
            let left_key = equal.iter().map(|(left, _)| *left).collect();
            let (left, witnesses) = match kind {
                JoinKind::Inner => (builder.indexed(&left, left_key, left_place), 0),
                _ => {
                    let memory = builder.store(&left, Some(left_key), Role::Negation(id));
                    builder.locate(memory, left_place);
                    let witnesses = builder.memory(&right, None, Role::Witness);
                    builder.network.memories[witnesses as usize].reads =
                        columns_read(program, pattern).filter(|_| !builder.network.keeps_all);
                    (memory, witnesses)
                }
            };
            if let Role::Joins(joins) = &mut builder.network.memories[left as usize].role {
                joins.push(id);
            }
            let right = builder.indexed(&right, right_key, right_place);
            builder.network.memories[right as usize].readers.push(id);
            let checks = builder.checks(&pattern.join_tests, node, &next).into();
            builder.join_of.insert(outlet, id);
            builder.network.joins.push(Join {
                kind,
                rule: builder.rule,
                level: next.level,
                left,
                right,
                witnesses,
                is_patient: kind == JoinKind::Not && builder.group_depth == 0,
                equal,
                event_joins,
                margin,
                checks,
                below: None,
                band: None,
                outlet,
            });
        });
        self.joined.push((pattern.id, self.join_of[&outlet]));
        Tail { outlet, ..next }
    }

    fn group(&mut self, wanted: bool, conditions: &[Condition], tail: Tail, next: Tail) -> Tail {
        let (next, first_stream) = (Tail { level: tail.level + 1, ..next }, self.streams.len());
        let outlet = self.share((tail.outlet, ROOT, next.identity), |builder, outlet| {
            let (owners, inner) = (builder.store(&tail, None, Role::Witness), builder.outlet());
            let (used_before, first_task) = (builder.used.len(), builder.next_task());
            let start = Tail { outlet: inner, identity: tail.identity, ..next };
            builder.group_depth += 1;
            let last =
                conditions.iter().fold(start, |tail, condition| builder.condition(condition, tail));
            builder.group_depth -= 1;
            let end = builder.store(&last, None, Role::Result(tail.level)) + 1;
            let waits_for =
                (first_task..builder.next_task()).last().filter(|_| count_patterns(conditions) > 1);
            builder.network.memories[owners as usize].role =
                Role::Group(Group { wanted, inner, outlet, memories: owners + 1..end, waits_for });
            builder.node(next.identity, &[tail.identity, last.identity], String::new);
            builder.used_inside.insert(outlet, builder.used.split_off(used_before));
        });
        self.used.extend(&self.used_inside[&outlet]);
        let mut patterns = Vec::new();
        conditions.iter().for_each(|top| top.walk(&mut |it| patterns.extend(it.as_pattern())));
        self.share_streams(Shared::Group(outlet), &patterns, first_stream);
        self.node(next.identity, &[], String::new);
        Tail { outlet, ..next }
    }
}

/// A query counts as one.
fn count_patterns(conditions: &[Condition]) -> usize {
    let count = |condition: &Condition| match condition {
        Condition::Group { inner, .. } => count_patterns(inner),
        other => usize::from(other.as_pattern().is_some()),
    };
    conditions.iter().map(count).sum()
}
