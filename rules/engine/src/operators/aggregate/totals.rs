//! The running state of each aggregate function, which takes values in and out one at a time.

use std::collections::{BTreeMap, VecDeque};

use rete_program::Aggregator;
use rete_value::pack;
use rete_value::{Number, Value};
use serde::{Deserialize, Serialize};

use super::exact::Exact;

#[derive(Serialize, Deserialize)]
pub(super) struct Total {
    count: i64,
    detail: Detail,
}

#[derive(Serialize, Deserialize)]
enum Detail {
    None,

    Sum {
        integers: i128,
        floats: i64,
        exact: Exact,
    },
    /// The sums of x, y, x times x, and x times y.
    Moments(Box<[Exact; 4]>),
    /// For an extreme, while values leave in the order in which they came: all, and those that no
    /// later one equals or beats. Each has the number of its member.
    Queue(#[serde(with = "pack::list")] Queue, #[serde(with = "pack::list")] Queue),
    /// How often each value is there: for `count-distinct`, and for an extreme once one has left out of turn.
    Sorted(BTreeMap<Value, i64>),
    ByArrival(BTreeMap<u64, Value>),
}

type Queue = VecDeque<(u64, Value)>;

impl Total {
    pub(super) fn new(function: Aggregator) -> Self {
        use Aggregator::*;
        let detail = match function {
            Matches | Count => Detail::None,
            Distinct => Detail::Sorted(BTreeMap::new()),
            Sum | Mean => Detail::Sum { integers: 0, floats: 0, exact: Exact::default() },
            Deviation | Slope => Detail::Moments(Box::default()),
            Min | Max | Start | End => Detail::Queue(Queue::new(), Queue::new()),
            First | Last | Collect => Detail::ByArrival(BTreeMap::new()),
        };
        Self { count: 0, detail }
    }

    /// Takes the `arguments` of the member `number` in if `sign` is 1, and out if that is -1.
    #[inline]
    pub(super) fn change(
        &mut self,
        function: Aggregator,
        number: u64,
        arguments: &[Value],
        sign: i64,
    ) {
        if arguments.iter().any(|it| it.as_number().is_none() && *it == Value::NIL) {
            return;
        }
        self.count += sign;
        let Some(value) = arguments.first() else { return };
        match &mut self.detail {
            Detail::None => {}
            Detail::Sum { integers, floats, exact } => match value.as_number() {
                Some(Number::Int(n)) => *integers += i128::from(n) * i128::from(sign),
                Some(Number::Float(x)) => {
                    *floats += sign;
                    exact.add(x, sign);
                }
                None => {}
            },
            Detail::Moments(sums) => {
                let float = |value: &Value| value.as_number().map_or(0.0, Number::to_float);
                let x = float(value);
                sums[0].add(x, sign);
                sums[2].add_product(x, x, sign);
                if let Some(y) = arguments.get(1).map(float) {
                    sums[1].add(y, sign);
                    sums[3].add_product(x, y, sign);
                }
            }
            Detail::Queue(all, leaders) if sign > 0 => {
                let greatest = function.seeks_greatest();
                let beaten = |(_, old): &mut (_, Value)| {
                    if greatest { *old <= *value } else { *old >= *value }
                };
                while leaders.pop_back_if(beaten).is_some() {}
                leaders.push_back((number, value.clone()));
                all.push_back((number, value.clone()));
            }
            Detail::Queue(all, leaders) => {
                if all.pop_front_if(|(first, _)| *first == number).is_some() {
                    leaders.pop_front_if(|(first, _)| *first == number);
                    return;
                }
                let mut sorted = BTreeMap::new();
                let rest = all.drain(..).filter(|(other, _)| *other != number);
                rest.for_each(|(_, value)| *sorted.entry(value).or_default() += 1);
                self.detail = Detail::Sorted(sorted);
            }
            Detail::Sorted(counts) => {
                let count = counts.entry(value.clone()).or_default();
                *count += sign;
                if *count == 0 {
                    counts.remove(value);
                }
            }
            Detail::ByArrival(values) if sign > 0 => _ = values.insert(number, value.clone()),
            Detail::ByArrival(values) => _ = values.remove(&number),
        }
    }

    #[inline]
    pub(super) fn result(&self, function: Aggregator) -> Value {
        self.try_result(function).unwrap_or(Value::NIL)
    }

    #[inline]
    fn try_result(&self, function: Aggregator) -> Option<Value> {
        let count = self.count;
        match &self.detail {
            Detail::None => Some(Value::int(count)),
            Detail::Sorted(counts) if function == Aggregator::Distinct => {
                Some(Value::int(counts.len() as i64))
            }
            Detail::Sum { integers, floats, exact } => {
                let whole = i64::try_from(*integers).ok().filter(|_| *floats == 0);
                let float = || match (whole, integers) {
                    (Some(whole), _) => whole as f64,
                    (_, 0) => exact.value(),
                    _ => {
                        let mut all = exact.clone();
                        all.add_integer(*integers);
                        all.value()
                    }
                };
                match function {
                    Aggregator::Sum => {
                        Some(whole.map_or_else(|| Value::float(float()), Value::int))
                    }
                    _ => (count > 0).then(|| Value::float(float() / count as f64)),
                }
            }
            Detail::Moments(sums) => {
                let [x, y, xx, xy] = &**sums;
                let spread = xx.spread(count, x, x);
                let result = match function {
                    Aggregator::Slope => (spread != 0.0).then(|| xy.spread(count, x, y) / spread),
                    _ => (count > 1)
                        .then(|| (spread.abs() / (count as f64 * (count - 1) as f64)).sqrt()),
                };
                result.map(|x| Value::float(if x.is_nan() { f64::NAN } else { x }))
            }
            Detail::Queue(_, leaders) => leaders.front().map(|(_, value)| value.clone()),
            Detail::Sorted(counts) if function.seeks_greatest() => {
                counts.keys().next_back().cloned()
            }
            Detail::Sorted(counts) => counts.keys().next().cloned(),
            Detail::ByArrival(values) => match function {
                Aggregator::First => values.values().next().cloned(),
                Aggregator::Last => values.values().next_back().cloned(),
                _ => Some(Value::multi(Vec::from_iter(
                    values.values().flat_map(Value::fields).cloned(),
                ))),
            },
        }
    }
}
