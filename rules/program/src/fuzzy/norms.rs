//! The ways to combine two degrees of truth, and to modify one.

use super::{at_most, below, near};

/// A conjunction, or an implication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TNorm {
    Minimum,
    Product,
    Bounded,
    Drastic,
    Einstein,
    Hamacher,
    Nilpotent,
}

/// A disjunction, or an aggregation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SNorm {
    Maximum,
    Algebraic,
    Bounded,
    Drastic,
    Einstein,
    Hamacher,
    Nilpotent,
    Normalized,
    Unbounded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hedge {
    Any,
    Not,
    Seldom,
    Somewhat,
    Very,
    Extremely,
}

impl TNorm {
    /// Each by its name in FLL, and then in FCL.
    pub const NAMED: &[(&str, Self)] = &[
        ("Minimum MIN", Self::Minimum),
        ("AlgebraicProduct PROD", Self::Product),
        ("BoundedDifference BDIF", Self::Bounded),
        ("DrasticProduct DPROD DMIN", Self::Drastic),
        ("EinsteinProduct EPROD", Self::Einstein),
        ("HamacherProduct HPROD HAMACHER", Self::Hamacher),
        ("NilpotentMinimum NMIN NIPMIN", Self::Nilpotent),
    ];

    /// Gives 0 for 0 and any degree from 0 to 1.
    #[inline(always)]
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Minimum => a.min(b),
            Self::Product => a * b,
            Self::Bounded => (a + b - 1.0).max(0.0),
            Self::Drastic if near(a.max(b), 1.0) => a.min(b),
            Self::Einstein => a * b / (2.0 - (a + b - a * b)),
            Self::Hamacher if !near(a + b, 0.0) => a * b / (a + b - a * b),
            Self::Nilpotent if below(1.0, a + b) => a.min(b),
            Self::Drastic | Self::Hamacher | Self::Nilpotent => 0.0,
        }
    }

    /// Each conjunction with the disjunction that De Morgan's laws give it.
    pub const DUALS: [(Self, SNorm); 7] = [
        (Self::Minimum, SNorm::Maximum),
        (Self::Product, SNorm::Algebraic),
        (Self::Bounded, SNorm::Bounded),
        (Self::Drastic, SNorm::Drastic),
        (Self::Einstein, SNorm::Einstein),
        (Self::Hamacher, SNorm::Hamacher),
        (Self::Nilpotent, SNorm::Nilpotent),
    ];
}

impl SNorm {
    pub const NAMED: &[(&str, Self)] = &[
        ("Maximum MAX", Self::Maximum),
        ("AlgebraicSum ASUM PROBOR", Self::Algebraic),
        ("BoundedSum BSUM", Self::Bounded),
        ("DrasticSum DSUM DMAX", Self::Drastic),
        ("EinsteinSum ESUM EINSTEIN", Self::Einstein),
        ("HamacherSum HSUM", Self::Hamacher),
        ("NilpotentMaximum NMAX NIPMAX", Self::Nilpotent),
        ("NormalizedSum NSUM", Self::Normalized),
        ("UnboundedSum SUM", Self::Unbounded),
    ];

    #[inline(always)]
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Maximum => a.max(b),
            Self::Algebraic => a + b - a * b,
            Self::Bounded => (a + b).min(1.0),
            Self::Drastic if near(a.min(b), 0.0) => a.max(b),
            Self::Einstein => (a + b) / (1.0 + a * b),
            Self::Hamacher if !near(a * b, 1.0) => (a + b - 2.0 * a * b) / (1.0 - a * b),
            Self::Nilpotent if below(a + b, 1.0) => a.max(b),
            Self::Drastic | Self::Hamacher | Self::Nilpotent => 1.0,
            Self::Normalized => (a + b) / (a + b).max(1.0),
            Self::Unbounded => a + b,
        }
    }
}

impl Hedge {
    pub const NAMED: &[(&str, Self)] = &[
        ("any", Self::Any),
        ("not", Self::Not),
        ("seldom", Self::Seldom),
        ("somewhat", Self::Somewhat),
        ("very", Self::Very),
        ("extremely", Self::Extremely),
    ];

    /// Applies `hedges` from the last to the first.
    #[inline]
    pub fn apply_all(hedges: &[Self], degree: f64) -> f64 {
        hedges.iter().rfold(degree, |x, hedge| match hedge {
            Self::Any => 1.0,
            Self::Not => 1.0 - x,
            Self::Seldom if at_most(x, 0.5) => (0.5 * x).sqrt(),
            Self::Seldom => 1.0 - (0.5 * (1.0 - x)).sqrt(),
            Self::Somewhat => x.sqrt(),
            Self::Very => x * x,
            Self::Extremely if at_most(x, 0.5) => 2.0 * x * x,
            Self::Extremely => 1.0 - 2.0 * (1.0 - x) * (1.0 - x),
        })
    }
}
