//! The running state of each aggregate function, which takes values in and out one at a time.

use super::ranks::{self, Multiset, Ranks};
use std::collections::{BTreeMap, VecDeque};

use rete_program::Aggregator;
use rete_value::pack;
use rete_value::time::{SECOND, from_nanos};
use rete_value::{Number, Value};
use serde::{Deserialize, Serialize};

use super::exact::Exact;

/// Most totals need no more than their count and a sum of integers.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Total {
    count: i64,
    integers: i128,
    detail: Option<Box<Detail>>,
}

#[derive(Serialize, Deserialize)]
enum Detail {
    /// How many floats a sum has, and their part of it.
    Sum {
        floats: i64,
        exact: Exact,
    },
    /// The one value that counts, of values that never leave.
    Chosen(Value),
    /// The sums of x, y, x times x, and x times y.
    Moments(Box<[Exact; 4]>),
    /// For an extreme, while values leave in the order in which they came: all, and those that no
    /// later one equals or beats. Each has the number of its member.
    Queue(#[serde(with = "pack::list")] Queue, #[serde(with = "pack::list")] Queue),
    /// How often each value is there: for `count-distinct` and `top`, and for an extreme once one has left out of turn.
    Sorted(Multiset<Value>),
    /// The same for `arg-min` and `arg-max`, with the second argument first.
    Pairs(Multiset<(Value, Value)>),
    Ranks(Ranks),
    ByArrival(BTreeMap<u64, Value>),
}

type Queue = VecDeque<(u64, Value)>;

impl Detail {
    fn new(function: Aggregator) -> Box<Self> {
        use Aggregator::*;
        Box::new(match function {
            Matches | Count | Sum | Mean => Self::Sum { floats: 0, exact: Exact::default() },
            Distinct | Top(_) => Self::Sorted(Multiset::new()),
            ArgMin | ArgMax => Self::Pairs(Multiset::new()),
            Percentile(_) => Self::Ranks(Ranks::default()),
            Deviation | Slope => Self::Moments(Box::default()),
            Min | Max | Start | End => Self::Queue(Queue::new(), Queue::new()),
            First | Last | Collect | Smoothed(_) => Self::ByArrival(BTreeMap::new()),
        })
    }

    fn change(&mut self, function: Aggregator, number: u64, arguments: &[Value], sign: i64) {
        let value = &arguments[0];
        match self {
            Self::Chosen(_) => {}
            Self::Sum { floats, exact } => {
                *floats += sign;
                exact.add(value.as_float().unwrap_or_default(), sign);
            }
            Self::Moments(sums) => {
                let float = |value: &Value| value.as_number().map_or(0.0, Number::to_float);
                let x = float(value);
                sums[0].add(x, sign);
                sums[2].add_product(x, x, sign);
                if let Some(y) = arguments.get(1).map(float) {
                    sums[1].add(y, sign);
                    sums[3].add_product(x, y, sign);
                }
            }
            Self::Queue(all, leaders) if sign > 0 => {
                while leaders.pop_back_if(|(_, old)| replaces(function, value, old)).is_some() {}
                leaders.push_back((number, value.clone()));
                all.push_back((number, value.clone()));
            }
            Self::Queue(all, leaders) => {
                if all.pop_front_if(|(first, _)| *first == number).is_some() {
                    leaders.pop_front_if(|(first, _)| *first == number);
                    return;
                }
                let mut sorted = BTreeMap::new();
                let rest = all.drain(..).filter(|(other, _)| *other != number);
                rest.for_each(|(_, value)| *sorted.entry(value).or_default() += 1);
                *self = Self::Sorted(sorted);
            }
            Self::Sorted(counts) => ranks::count(counts, value, sign),
            Self::Pairs(counts) => {
                ranks::count(counts, &(arguments[1].clone(), value.clone()), sign)
            }
            Self::Ranks(ranks) => ranks.change(percent(function), value, sign),
            Self::ByArrival(values) if sign > 0 => _ = values.insert(number, value.clone()),
            Self::ByArrival(values) => _ = values.remove(&number),
        }
    }

    fn result(&self, function: Aggregator, count: i64) -> Option<Value> {
        match self {
            Self::Chosen(value) => Some(value.clone()),
            Self::Sum { .. } => None,
            Self::Moments(sums) => {
                let [x, y, xx, xy] = &**sums;
                let spread = xx.spread(count, x, x);
                let result = match function {
                    Aggregator::Slope => (spread != 0.0).then(|| xy.spread(count, x, y) / spread),
                    _ => (count > 1)
                        .then(|| (spread.abs() / (count as f64 * (count - 1) as f64)).sqrt()),
                };
                result.map(float)
            }
            Self::Ranks(ranks) => ranks.result(percent(function)).map(float),
            Self::Pairs(counts) => {
                let mut pairs = counts.keys().map(|(_, chosen)| chosen);
                if function == Aggregator::ArgMin { pairs.next() } else { pairs.next_back() }
                    .cloned()
            }
            Self::Queue(_, leaders) => leaders.front().map(|(_, value)| value.clone()),
            Self::Sorted(counts) => match function {
                Aggregator::Distinct => Some(Value::int(counts.len() as i64)),
                Aggregator::Top(most) => {
                    let all = counts
                        .iter()
                        .rev()
                        .flat_map(|(value, &count)| std::iter::repeat_n(value, count as usize));
                    Some(Value::multi(Vec::from_iter(
                        all.take(most).flat_map(Value::fields).cloned(),
                    )))
                }
                _ if function.seeks_greatest() => counts.keys().next_back().cloned(),
                _ => counts.keys().next().cloned(),
            },
            Self::ByArrival(values) => match function {
                Aggregator::Smoothed(weight) => smoothed(values, f64::from_bits(weight)).map(float),
                Aggregator::First => values.values().next().cloned(),
                Aggregator::Last => values.values().next_back().cloned(),
                _ => Some(Value::multi(Vec::from_iter(
                    values.values().flat_map(Value::fields).cloned(),
                ))),
            },
        }
    }
}

/// Every NaN is the same one, whichever way it came about.
fn float(x: f64) -> Value {
    Value::float(if x.is_nan() { f64::NAN } else { x })
}

fn percent(function: Aggregator) -> f64 {
    if let Aggregator::Percentile(bits) = function { f64::from_bits(bits) } else { 0.0 }
}

/// The exponentially weighted mean of the last `values`. Those before them weigh less than 1e-19 together.
fn smoothed(values: &BTreeMap<u64, Value>, weight: f64) -> Option<f64> {
    let first = values.keys().nth_back((44.0 / weight) as usize).unwrap_or(&0);
    let numbers =
        values.range(first..).filter_map(|(_, value)| value.as_number().map(Number::to_float));
    numbers.reduce(|mean, next| weight * next + (1.0 - weight) * mean)
}

/// Whether a function that chooses one value prefers `new` to the `old` one, which came before it.
fn replaces(function: Aggregator, new: &Value, old: &Value) -> bool {
    match function {
        Aggregator::First | Aggregator::Last => function == Aggregator::Last,
        _ if function.seeks_greatest() => old <= new,
        _ => old >= new,
    }
}

impl Total {
    /// Takes the `arguments` of the member `number` in if `sign` is 1, and out if that is -1.
    #[inline]
    pub(super) fn change(
        &mut self,
        function: Aggregator,
        number: u64,
        arguments: &[Value],
        sign: i64,
    ) {
        match (function, arguments) {
            (Aggregator::Sum | Aggregator::Mean, [only]) if let Some(n) = only.as_int() => {
                self.integers += i128::from(n) * i128::from(sign);
            }
            _ if arguments.contains(&Value::NIL) => return,
            (Aggregator::Matches | Aggregator::Count, _) => {}
            _ => {
                let detail = self.detail.get_or_insert_with(|| Detail::new(function));
                detail.change(function, number, arguments, sign);
            }
        }
        self.count += sign;
    }

    /// Takes in the `arguments` of a member that will never be taken out.
    #[inline]
    pub(super) fn add_for_good(&mut self, function: Aggregator, number: u64, arguments: &[Value]) {
        if !function.chooses() {
            return self.change(function, number, arguments, 1);
        }
        match (self.detail.as_deref_mut(), &arguments[0]) {
            (_, new) if *new == Value::NIL => {}
            (Some(Detail::Chosen(old)), new) if replaces(function, new, old) => old.clone_from(new),
            (Some(_), _) => {}
            (None, new) => self.detail = Some(Box::new(Detail::Chosen(new.clone()))),
        }
    }

    /// Takes in all that `other` has, for a function that [`Aggregator::merges`].
    pub(super) fn absorb(&mut self, function: Aggregator, other: &Self) {
        if function.chooses() {
            return self.add_for_good(function, 0, &[other.result(function)]);
        }
        (self.count, self.integers) = (self.count + other.count, self.integers + other.integers);
        let Some(other) = other.detail.as_deref() else { return };
        match (&mut **self.detail.get_or_insert_with(|| Detail::new(function)), other) {
            (Detail::Sum { floats, exact }, Detail::Sum { floats: more, exact: part }) => {
                *floats += more;
                exact.add_all(part);
            }
            (Detail::Moments(sums), Detail::Moments(parts)) => {
                sums.iter_mut().zip(&**parts).for_each(|(sum, part)| sum.add_all(part));
            }
            _ => {}
        }
    }

    /// Roughly what it holds outside itself, but for long values.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        let Some(detail) = self.detail.as_deref() else { return 0 };
        let values = match detail {
            Detail::Sum { .. } | Detail::Chosen(_) => 0,
            Detail::Moments(sums) => size_of_val(&**sums) / size_of::<(u64, Value)>(),
            Detail::Queue(all, leaders) => all.len() + leaders.len(),
            Detail::Sorted(counts) => 2 * counts.len(),
            Detail::Pairs(counts) => 3 * counts.len(),
            Detail::Ranks(ranks) => 2 * ranks.len(),
            Detail::ByArrival(values) => 2 * values.len(),
        };
        size_of::<Detail>() + values * size_of::<(u64, Value)>()
    }

    #[inline]
    pub(super) fn result(&self, function: Aggregator) -> Value {
        match (function, self.detail.as_deref()) {
            (Aggregator::Matches | Aggregator::Count, _) | (Aggregator::Distinct, None) => {
                Value::int(self.count)
            }
            (Aggregator::Sum, _) => {
                self.whole_sum().map_or_else(|| Value::float(self.sum()), Value::int)
            }
            (Aggregator::Mean, _) if self.count > 0 => Value::float(self.sum() / self.count as f64),
            (Aggregator::Collect | Aggregator::Top(_), None) => Value::multi([]),
            (_, detail) => {
                detail.and_then(|it| it.result(function, self.count)).unwrap_or(Value::NIL)
            }
        }
    }

    #[inline]
    fn whole_sum(&self) -> Option<i64> {
        let has_floats = matches!(self.detail.as_deref(), Some(Detail::Sum { floats: 1.., .. }));
        i64::try_from(self.integers).ok().filter(|_| !has_floats)
    }

    fn sum(&self) -> f64 {
        let mut all = match (self.whole_sum(), self.detail.as_deref()) {
            (Some(whole), _) => return whole as f64,
            (_, Some(Detail::Sum { exact, .. })) if self.integers == 0 => return exact.value(),
            (_, Some(Detail::Sum { exact, .. })) => exact.clone(),
            _ => Exact::default(),
        };
        all.add_integer(self.integers);
        all.value()
    }
}

/// What a rule sees of the `result` of a function; `bounds` are those of a window that closes.
#[inline]
pub(super) fn shown(function: Aggregator, result: Value, bounds: Option<(i64, i64)>) -> Value {
    let time = match bounds {
        _ if !function.is_bound() => return result,
        Some((start, end)) => Some(if function == Aggregator::End { end } else { start }),
        None => result.as_int(),
    };
    time.map_or(Value::NIL, |time| Value::float(from_nanos(time, SECOND)))
}
