//! The functions of `aggregate`, computed anew from all their values.

use crate::reference::clock::seconds;
use crate::reference::conditions::Call;
use crate::reference::functions::{Bindings, Pure, Scope, Stop};
use crate::reference::value::{Value, distinct};

/// The arguments of a call for one match, unless the call skips it.
pub fn arguments(call: &Call, bindings: &Bindings, failed: &mut bool) -> Option<Vec<Value>> {
    let values = match Pure::new(bindings).evaluate_all(&call.arguments) {
        Err(Stop::Unknown) => return None,
        values => values.ok(),
    };
    if values.as_ref().is_some_and(|values| values.contains(&Value::nil())) {
        return None;
    }
    let numeric = ["sum", "avg", "stddev", "slope", "median", "percentile", "ewma"]
        .contains(&&*call.function);
    let values = values.filter(|values| !numeric || values.iter().all(|it| it.number().is_some()));
    *failed |= values.is_none();
    values
}

/// The result over the arguments of each match, in order of arrival.
pub fn result(function: &str, rows: &[&[Value]], bounds: Option<(i64, i64)>) -> Value {
    let column = || rows.iter().map(|row| row[0].clone());
    let n = rows.len() as f64;
    let number = |row: &[Value], index: usize| row[index].number().expect("it was checked");
    let total = |index: usize| exact_sum(rows.iter().map(|row| row[index].clone()));
    // The sum of the products of two arguments' deviations, times n.
    let spread = |a, b| {
        let products = rows.iter().map(|row| Value::Float(number(row, a) * number(row, b)));
        n * exact_sum(products) - total(a) * total(b)
    };
    let sorted = |index: usize| {
        let mut all = Vec::from_iter(rows.iter().map(|row| row[index].clone()));
        all.sort_by(Value::compare);
        all
    };
    let by_second = |a: &&&[Value], b: &&&[Value]| a[1].compare(&b[1]).then(a[0].compare(&b[0]));
    let result = match function {
        "median" => percentile(50.0, &sorted(0)),
        "percentile" => rows.first().and_then(|row| percentile(number(row, 0), &sorted(1))),
        "top" => {
            let count = rows.first().map_or(0, |row| number(row, 0) as usize);
            Some(Value::spliced(&Vec::from_iter(sorted(1).into_iter().rev().take(count))))
        }
        "arg-min" => rows.iter().min_by(by_second).map(|row| row[0].clone()),
        "arg-max" => rows.iter().max_by(by_second).map(|row| row[0].clone()),
        "ewma" => rows.split_first().map(|(first, later)| {
            let weight = number(first, 0);
            Value::Float(later.iter().fold(number(first, 1), |mean, row| {
                weight * number(row, 1) + (1.0 - weight) * mean
            }))
        }),
        "count" => Some(Value::Integer(rows.len() as i64)),
        "count-distinct" => Some(Value::Integer(distinct(column()).len() as i64)),
        "sum" => Some(integer_sum(column()).unwrap_or_else(|| Value::Float(total(0)))),
        "avg" => (n > 0.0).then(|| Value::Float(total(0) / n)),
        "min" => column().min_by(Value::compare),
        "max" => column().max_by(Value::compare),
        "stddev" => (n > 1.0).then(|| Value::Float((spread(0, 0) / (n * (n - 1.0))).sqrt())),
        "slope" => (spread(0, 0) != 0.0).then(|| Value::Float(spread(0, 1) / spread(0, 0))),
        "first" => column().next(),
        "last" => column().next_back(),
        "collect" => Some(Value::spliced(&column().collect::<Vec<_>>())),
        "window-start" => bounds.map(|(start, _)| Value::Float(seconds(start))),
        "window-end" => bounds.map(|(_, end)| Value::Float(seconds(end))),
        _ => panic!("{function} is an unknown aggregate function"),
    };
    result.unwrap_or_else(Value::nil)
}

fn percentile(percent: f64, sorted: &[Value]) -> Option<Value> {
    let rank = percent * sorted.len().checked_sub(1)? as f64 / 100.0;
    let (low, high) = (sorted[rank as usize].number()?, sorted[rank.ceil() as usize].number()?);
    Some(Value::Float(low + (high - low) * rank.fract()))
}

fn integer_sum(values: impl Iterator<Item = Value>) -> Option<Value> {
    let integer = |value: Value| value.integer().map(i128::from);
    values.map(integer).sum::<Option<i128>>()?.try_into().ok().map(Value::Integer)
}

/// Adds in fixed point and rounds once. No test needs a number that does not fit.
fn exact_sum(values: impl Iterator<Item = Value>) -> f64 {
    const ONE: i128 = 1 << 60;
    let fixed = |value| match value {
        Value::Integer(integer) => i128::from(integer) * ONE,
        Value::Float(float) if float.abs() < 1e19 && (float * ONE as f64).fract() == 0.0 => {
            (float * ONE as f64) as i128
        }
        other => panic!("{other} cannot be added exactly"),
    };
    values.map(fixed).sum::<i128>() as f64 / ONE as f64
}
