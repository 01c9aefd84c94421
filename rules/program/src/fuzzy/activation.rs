//! Which of the rules of a block fire, among those that have a degree.

use rete_value::functions::Comparison;

use super::{at_most, below, near};

#[derive(Clone, Copy, Debug, Default)]
pub enum Activation {
    #[default]
    General,
    Threshold(Comparison, f64),
    /// So many rules with at least this degree.
    First(usize, f64),
    Last(usize, f64),
    Highest(usize),
    Lowest(usize),
    Proportional,
}

impl Activation {
    /// Whether the firing of one rule depends on the others.
    pub fn is_contest(self) -> bool {
        !matches!(self, Self::General | Self::Threshold(..))
    }

    /// Whether a rule can fire with this degree.
    #[inline]
    pub fn admits(self, degree: f64) -> bool {
        below(0.0, degree)
            && match self {
                Self::First(_, least)
                | Self::Last(_, least)
                | Self::Threshold(Comparison::AtLeast, least) => at_most(least, degree),
                Self::Threshold(Comparison::Greater, limit) => below(limit, degree),
                Self::Threshold(Comparison::Less, limit) => below(degree, limit),
                Self::Threshold(Comparison::AtMost, limit) => at_most(degree, limit),
                Self::Threshold(sign, limit) => near(degree, limit) == (sign == Comparison::Equal),
                _ => true,
            }
    }

    /// Of the rules from `first` on, which are in source order and have their degrees, leaves those
    /// that fire, in the order in which they do.
    #[inline]
    pub fn choose(self, rules: &mut Vec<(u32, f64)>, first: usize) {
        if let Self::Proportional = self {
            let sum: f64 = rules[first..].iter().map(|(_, degree)| degree).sum();
            rules[first..].iter_mut().for_each(|(_, degree)| *degree /= sum);
        }
        rules.extract_if(first.., |(_, degree)| !self.admits(*degree)).for_each(drop);
        match self {
            Self::Last(..) => rules[first..].reverse(),
            Self::Highest(_) => rules[first..].sort_by(|a, b| b.1.total_cmp(&a.1)),
            Self::Lowest(_) => rules[first..].sort_by(|a, b| a.1.total_cmp(&b.1)),
            _ => {}
        }
        if let Self::First(most, _)
        | Self::Last(most, _)
        | Self::Highest(most)
        | Self::Lowest(most) = self
        {
            rules.truncate(first.saturating_add(most));
        }
    }
}
