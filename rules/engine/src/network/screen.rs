//! The cheapest way to see that a fact fails an alpha node: an integer outside a range.

use rete_program::Pattern;
use rete_value::functions::Comparison;
use rete_value::{Number, Value};

#[derive(Clone, Copy)]
pub(crate) struct Screen {
    column: usize,
    least: i64,
    most: i64,
}

impl Screen {
    pub(super) const OPEN: Self = Self { column: usize::MAX, least: 0, most: 0 };

    /// For a constant that `pattern` wants, or else for the comparisons that its tests begin with.
    pub(super) fn of(pattern: &Pattern) -> Self {
        if let Some(wanted) =
            pattern.constants.iter().find(|it| it.equal && it.column < pattern.direct)
        {
            let (least, most) = wanted.value.as_int().map_or((1, 0), |n| (n, n));
            return Self { column: wanted.column as usize, least, most };
        }
        let Some((first, ..)) = pattern.bounds().next() else { return Self::OPEN };
        let (mut least, mut most) = (i64::MIN, i64::MAX);
        for (_, comparison, limit) in pattern.bounds().take_while(|(column, ..)| *column == first) {
            match (comparison, limit) {
                (Comparison::Less, Number::Int(n)) => most = most.min(n.saturating_sub(1)),
                (Comparison::AtMost, Number::Int(n)) => most = most.min(n),
                (Comparison::Greater, Number::Int(n)) => least = least.max(n.saturating_add(1)),
                (Comparison::AtLeast, Number::Int(n)) => least = least.max(n),
                _ => {}
            }
        }
        Self { column: first as usize, least, most }
    }

    /// Whether it stops nothing.
    pub(super) fn is_open(&self) -> bool {
        self.column == Self::OPEN.column
    }

    #[inline(always)]
    pub fn stops(&self, row: &[Value]) -> bool {
        row.get(self.column)
            .and_then(Value::as_int)
            .is_some_and(|n| n < self.least || n > self.most)
    }
}
