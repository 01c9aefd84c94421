//! A comparison of two numbers as data, so that running it needs no branch on which one it is.

use rete_value::functions::Comparison;
use rete_value::{Number, Value};

/// Some of the four ways in which two numbers can relate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Outcomes(u8);

impl Outcomes {
    const UNORDERED: u8 = 1 << 0;
    const LESS: u8 = 1 << 1;
    const GREATER: u8 = 1 << 2;
    const EQUAL: u8 = 1 << 3;

    /// Those in which `comparison` gives `truth`.
    pub fn of(comparison: Comparison, truth: bool) -> Self {
        let holds = match comparison {
            Comparison::Less => Self::LESS,
            Comparison::AtMost => Self::LESS | Self::EQUAL,
            Comparison::Greater => Self::GREATER,
            Comparison::AtLeast => Self::GREATER | Self::EQUAL,
            Comparison::Equal => Self::EQUAL,
            Comparison::Unequal => Self::LESS | Self::GREATER | Self::UNORDERED,
        };
        Self(if truth { holds } else { !holds })
    }

    /// The comparison that gives a truth in just these.
    pub fn as_comparison(self) -> (Comparison, bool) {
        use Comparison::*;
        let mut all = [Less, AtMost, Greater, AtLeast, Equal, Unequal]
            .into_iter()
            .flat_map(|it| [(it, true), (it, false)]);
        all.find(|&(it, truth)| (Self::of(it, truth).0 ^ self.0) & 0xf == 0)
            .expect("it was made from one")
    }

    /// The same for the two numbers the other way round.
    pub fn mirrored(self) -> Self {
        let moved = |from, to| if self.0 & from == 0 { 0 } else { to };
        let kept = self.0 & (Self::EQUAL | Self::UNORDERED);
        Self(kept | moved(Self::LESS, Self::GREATER) | moved(Self::GREATER, Self::LESS))
    }

    #[inline(always)]
    pub fn hold<T: PartialOrd>(self, a: T, b: T) -> bool {
        self.0 >> (u8::from(a <= b) + 2 * u8::from(a >= b)) & 1 != 0
    }

    /// None unless both are numbers.
    #[inline(always)]
    pub fn hold_for(self, a: &Value, b: &Value) -> Option<bool> {
        if let Some(a) = a.as_float()
            && let Some(b) = b.as_float()
        {
            return Some(self.hold(a, b));
        }
        Some(match (a.as_number()?, b.as_number()?) {
            (Number::Int(a), Number::Int(b)) => self.hold(a, b),
            (a, b) => self.hold(a.to_float(), b.to_float()),
        })
    }
}
