//! Windows, `aggregate`, `for`, `once-per` and `throttle`.
//!
//! A query is matched apart from its rule. Its results are hidden facts, and it stands in the rule
//! as a pattern on those, so it can be negated and joined like any other.

use super::{Body, Condition, Place, TemplateId, Window};

/// What chooses, among the events of each key, those that a pattern sees.
#[derive(Clone, Debug)]
pub struct Selection {
    pub selector: Selector,
    /// The columns of its key.
    pub by: Vec<u32>,
    /// How many of the pattern's first tests come before it. The others apply to what it chooses.
    pub selecting: usize,
}

/// The operators that choose events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    /// The last so many.
    Latest(usize),
    /// Those that differ in this column from the one before.
    Changed(u32),
}

impl Selector {
    /// Its name in the language.
    pub fn name(self) -> &'static str {
        match self {
            Self::Latest(_) => "latest",
            Self::Changed(_) => "changed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregator {
    /// `(count)`.
    Matches,
    Count,
    Distinct,
    Sum,
    Mean,
    Deviation,
    Slope,
    Min,
    Max,
    First,
    Last,
    Collect,
    Start,
    End,
    /// With the bits of its percentage.
    Percentile(u64),
    ArgMin,
    ArgMax,
    Top(usize),
    /// `ewma`, with the bits of the weight of a new value.
    Smoothed(u64),
}

impl Aggregator {
    /// Those that take no constant.
    pub const NAMED: [(&str, Self); 17] = [
        ("count", Self::Matches),
        ("count", Self::Count),
        ("count-distinct", Self::Distinct),
        ("sum", Self::Sum),
        ("avg", Self::Mean),
        ("stddev", Self::Deviation),
        ("slope", Self::Slope),
        ("min", Self::Min),
        ("max", Self::Max),
        ("first", Self::First),
        ("last", Self::Last),
        ("collect", Self::Collect),
        ("window-start", Self::Start),
        ("window-end", Self::End),
        ("median", Self::Percentile(50f64.to_bits())),
        ("arg-min", Self::ArgMin),
        ("arg-max", Self::ArgMax),
    ];

    #[inline]
    pub fn arity(self) -> usize {
        match self {
            Self::Matches | Self::Start | Self::End => 0,
            Self::Slope | Self::ArgMin | Self::ArgMax => 2,
            _ => 1,
        }
    }

    pub fn needs_numbers(self) -> bool {
        matches!(
            self,
            Self::Sum
                | Self::Mean
                | Self::Deviation
                | Self::Slope
                | Self::Percentile(_)
                | Self::Smoothed(_)
        )
    }

    pub fn goes_by_arrival(self) -> bool {
        matches!(self, Self::First | Self::Last | Self::Collect | Self::Smoothed(_))
    }

    pub fn gives_multifield(self) -> bool {
        matches!(self, Self::Collect | Self::Top(_))
    }

    /// Whether its result is one of its values.
    #[inline]
    pub fn chooses(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::First | Self::Last | Self::Start | Self::End)
    }

    /// Whether its result follows from a few numbers for each part of its values, in any order.
    pub fn merges(self) -> bool {
        let ranks = matches!(
            self,
            Self::Distinct | Self::Percentile(_) | Self::ArgMin | Self::ArgMax | Self::Top(_)
        );
        !ranks && !self.goes_by_arrival()
    }

    /// Whether it gives a bound of the window.
    #[inline]
    pub fn is_bound(self) -> bool {
        matches!(self, Self::Start | Self::End)
    }

    #[inline]
    pub fn seeks_greatest(self) -> bool {
        matches!(self, Self::Max | Self::End)
    }
}

#[derive(Clone, Debug)]
pub enum QueryKind {
    For(i64),
    /// With `so_far`, its result is that of the window which is open, and not of one that closes.
    Aggregate {
        functions: Vec<Aggregator>,
        closing: Option<Window>,
        so_far: bool,
        /// Whether each window that closes has a result for each value that is demanded.
        keeps_empty: bool,
    },
}

impl QueryKind {
    #[inline]
    pub fn functions(&self) -> &[Aggregator] {
        if let Self::Aggregate { functions, .. } = self { functions } else { &[] }
    }

    #[inline]
    pub fn closing(&self) -> Option<Window> {
        if let Self::Aggregate { closing, .. } = self { *closing } else { None }
    }

    #[inline]
    pub fn is_so_far(&self) -> bool {
        matches!(self, Self::Aggregate { so_far: true, .. })
    }

    #[inline]
    pub fn keeps_empty(&self) -> bool {
        matches!(self, Self::Aggregate { keeps_empty: true, .. })
    }

    /// Whether the order in which it takes in matches can show. A late event can join a session through another.
    pub fn needs_order(&self) -> bool {
        self.functions().iter().any(|it| it.goes_by_arrival())
            || matches!(self.closing(), Some(Window::Session(_)))
    }
}

/// A result holds the key of its group, and then the value of each function.
#[derive(Clone, Debug)]
pub struct Query {
    pub kind: QueryKind,
    pub width: usize,
    pub branches: Vec<Branch>,
    /// The variables from earlier in the rule that it has to be told. They begin its key.
    pub demand: Vec<Body>,
    /// Whether it has a result for each value that is demanded, even if that has no match.
    pub pinned: bool,
    /// The hidden facts that hold the demanded values, if each branch begins with a pattern on them.
    pub parameters: Option<TemplateId>,
}

impl Query {
    /// Whether it must be told for which values the rule wants it.
    pub fn is_demanded(&self) -> bool {
        self.pinned || self.parameters.is_some()
    }
}

/// One alternative of the conditions of a query.
#[derive(Clone, Debug)]
pub struct Branch {
    pub conditions: Vec<Condition>,
    /// The key, then the arguments of the functions.
    pub values: Vec<Body>,
    /// The pattern whose event dates a match, if anything asks for that.
    pub clock: Option<u32>,
    /// Where it binds a variable from earlier in the rule, if that join takes no `nil`.
    pub event_joins: Vec<Place>,
}

/// `once-per`, or `throttle` if it has a pause.
#[derive(Clone, Debug)]
pub struct Limit {
    pub pause: Option<i64>,
    pub key: Vec<Body>,
}
