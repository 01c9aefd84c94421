//! Where something stands in the order of a round, as bytes that compare alike in every actor.
//!
//! No position is the beginning of another. So one can be followed by more, or be turned round by
//! inverting its bytes.

use rete_value::{Value, View};
use serde::{Deserialize, Serialize};

/// A place in the order of a round.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// What a round does, in order.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// It shows new rules the facts that were there.
    Opening,
    Input,
    Firings,
}

impl Position {
    /// That of an input fact of a step that has several, by the feed that it goes with and its number there.
    pub fn of_input(feed: u64, number: u64) -> Self {
        let mut position = Self::default();
        position.start(Part::Input).number(feed).number(number);
        position
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn is_set(&self) -> bool {
        !self.bytes.is_empty()
    }

    pub(crate) fn start(&mut self, part: Part) -> &mut Self {
        self.clear().tag(part as u8)
    }

    pub(crate) fn clear(&mut self) -> &mut Self {
        self.bytes.clear();
        self
    }

    #[inline]
    pub(crate) fn tag(&mut self, tag: u8) -> &mut Self {
        self.bytes.push(tag);
        self
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub(crate) fn index(&mut self, index: u32) -> &mut Self {
        self.extend(&index.to_be_bytes())
    }

    #[inline]
    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.extend(&number.to_be_bytes())
    }

    #[inline]
    pub(crate) fn time(&mut self, time: i64) -> &mut Self {
        self.number(time as u64 ^ 1 << 63)
    }

    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        // UTF-8 has no byte 255.
        self.bytes.extend(text.bytes().map(|byte| byte + 1));
        self.tag(0)
    }

    /// Adds values, in the order that they have themselves.
    #[inline]
    pub(crate) fn values(&mut self, values: &[Value]) -> &mut Self {
        for value in values {
            match value.view() {
                View::Int(n) => {
                    self.numeric(n as f64, (i128::from(n) - n as f64 as i128) as i16, 0)
                }
                View::Float(x) => self.numeric(x + 0.0, 0, 1 + u8::from(x.is_sign_positive())),
                View::Symbol(text) => self.tag(2).text(text),
                View::String(text) => self.tag(3).text(text),
                View::Multi(fields) => self.tag(4).values(fields),
                View::Fact(address) => self.tag(5).number(address),
                View::Void => self.tag(6),
            };
        }
        self.tag(0)
    }

    /// The nearest float, how far an integer is from that, and what orders equal numbers.
    #[inline]
    fn numeric(&mut self, nearest: f64, rest: i16, kind: u8) -> &mut Self {
        let bits = nearest.to_bits() as i64;
        let [high, low] = (rest ^ i16::MIN).to_be_bytes();
        self.tag(1).time(bits ^ (bits >> 63 & i64::MAX)).extend(&[high, low, kind])
    }

    /// Adds all of another, as it is or `reversed`.
    pub(crate) fn append(&mut self, other: &Self, reversed: bool) -> &mut Self {
        let mask = if reversed { u8::MAX } else { 0 };
        self.bytes.extend(other.bytes.iter().map(|byte| byte ^ mask));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_order_as_bytes_and_lose_it_reversed() {
        let big = 1 << 53;
        let ints = [i64::MIN, -big - 1, -1, 0, 1, big, big + 1, i64::MAX].map(Value::int);
        let floats =
            [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1.0, big as f64, 1e19, f64::NAN].map(Value::float);
        let texts = ["", "\0", "a", "a\0", "ab", "é", "a text that is not inline"];
        let mut values = Vec::from_iter(ints.into_iter().chain(floats));
        values.extend(texts.into_iter().flat_map(|it| [Value::symbol(it), Value::string(it)]));
        values.extend([Value::multi([]), Value::multi([Value::int(1)]), Value::VOID]);
        let rows = values.iter().flat_map(|it| [vec![it.clone()], vec![it.clone(), Value::int(0)]]);
        let rows = Vec::from_iter(rows);
        let encode = |row: &[Value], reversed| {
            Position::default().append(Position::default().values(row), reversed).clone()
        };
        for (a, b) in rows.iter().flat_map(|a| rows.iter().map(move |b| (a, b))) {
            assert_eq!(encode(a, false).cmp(&encode(b, false)), a.cmp(b), "{a:?} against {b:?}");
            assert_eq!(encode(a, true).cmp(&encode(b, true)), b.cmp(a), "{a:?} against {b:?}");
        }
    }
}
