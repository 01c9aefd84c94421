//! Finds the joins whose tests bound the difference of two numbers, as tests of times do.

use rete_expr::{Cell, Side};
use rete_program::{Expr, Op, Special};
use rete_value::functions::Comparison;

use crate::network::{Band, BandEnd, Join, Network};

/// Fields, each with its sign, and constants.
#[derive(Clone, Default)]
struct Sum {
    fields: Vec<(Cell, f64)>,
    constant: f64,
    scale: f64,
}

impl Sum {
    fn add(&mut self, expr: &Expr, sign: f64) -> Option<()> {
        match &expr.op {
            Op::Field { place, .. } => self.fields.push((Cell::of_resolved(*place), sign)),
            Op::Const(value) => {
                let number = Some(value.as_number()?.to_float()).filter(|it| it.abs() < 1e18)?;
                (self.constant, self.scale) =
                    (self.constant + sign * number, self.scale + number.abs());
            }
            Op::Builtin(builtin) if matches!(builtin.name, "+" | "-") => {
                for (at, arg) in expr.args.iter().enumerate() {
                    self.add(arg, if at > 0 && builtin.name == "-" { -sign } else { sign })?;
                }
            }
            _ => return None,
        }
        Some(())
    }
}

/// Adds the sums that are below zero if `test` holds, or at most zero unless they are strict.
fn note(test: &Expr, sums: &mut Vec<(Sum, bool)>) {
    let comparison = match &test.op {
        Op::Special(Special::And) => return test.args.iter().for_each(|part| note(part, sums)),
        Op::Builtin(builtin) => Comparison::named(builtin.name),
        _ => None,
    };
    let mut below = |low: &Expr, high: &Expr, is_strict| {
        let (inner, signs) = match (&low.op, low.args.as_slice()) {
            (Op::Builtin(builtin), [inner]) if builtin.name == "abs" => (inner, &[1.0, -1.0][..]),
            _ => (low, &[1.0][..]),
        };
        for &sign in signs {
            let mut sum = Sum::default();
            sums.extend(sum.add(inner, sign).and(sum.add(high, -1.0)).map(|()| (sum, is_strict)));
        }
    };
    for [a, b] in test.args.array_windows() {
        match comparison {
            Some(it @ (Comparison::Less | Comparison::AtMost)) => {
                below(a, b, it == Comparison::Less)
            }
            Some(it @ (Comparison::Greater | Comparison::AtLeast)) => {
                below(b, a, it == Comparison::Greater)
            }
            Some(Comparison::Equal) => {
                [(a, b), (b, a)].into_iter().for_each(|(a, b)| below(a, b, false))
            }
            _ => {}
        }
    }
}

/// The fields on the left and on the right that the first such test of `join` has, and their limits.
fn band_of(join: &Join) -> Option<([Cell; 2], [BandEnd; 2])> {
    let mut sums = Vec::new();
    let tests = join.checks.list.iter().filter_map(|check| check.source.as_ref());
    tests.for_each(|test| note(&test.expr, &mut sums));
    let open = |offset| BandEnd { offset, is_strict: false, scale: 0.0 };
    let (mut cells, mut limits) = (None, [f64::NEG_INFINITY, f64::INFINITY].map(open));
    let own = Side::Conditions.register(join.level);
    for (Sum { mut fields, constant, scale }, is_strict) in sums {
        fields.sort_by_key(|(cell, _)| cell.register);
        let [(left, opposite), (right, sign)] = fields[..] else { continue };
        let fits = left.register < own && right.register == own && sign == -opposite;
        if fits && *cells.get_or_insert([left, right]) == [left, right] {
            let (end, offset) = (&mut limits[usize::from(sign > 0.0)], -constant * sign);
            if sign * offset < sign * end.offset {
                *end = BandEnd { offset, is_strict: is_strict && scale == 0.0, scale };
            }
        }
    }
    Some((cells?, limits))
}

pub(super) fn find(Network { joins, memories, ranges, .. }: &mut Network) {
    for join in joins.iter_mut().filter(|join| join.margin.is_none()) {
        let Some((cells, limits)) = band_of(join) else { continue };
        join.band = Some(Band { range: ranges.len() as u32, limits });
        // A token on the right has only its own fact.
        let cells = [cells[0], Cell { register: Side::Conditions.register(0), ..cells[1] }];
        for (memory, cell) in [join.left, join.right].into_iter().zip(cells) {
            memories[memory as usize].ranges.push(ranges.len() as u32);
            ranges.push((memory, cell));
        }
    }
}
