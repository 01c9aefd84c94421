//! The windows around a pattern, and when each of them starts and ends.

use rete_value::calendar::{Zone, month_of, start_of_month};
use rete_value::time::{DAY, HOUR, NO_TIME};

/// How long a pattern sees an event, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Sliding(i64),
    /// `tumble` and `hop`, from the start of 1970 in UTC.
    Fixed {
        length: i64,
        every: i64,
    },
    /// The same by a calendar, or shifted.
    Calendar(Calendar),
    Session(i64),
}

/// Windows that are laid out in local time. Each starts and ends when the clocks first reach its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub length: i64,
    pub every: i64,
    /// Whether those two count months.
    pub in_months: bool,
    /// How much later all bounds are.
    pub offset: i64,
    pub zone: Option<Zone>,
}

impl Calendar {
    /// The time of the bound that lies so many nanoseconds or months after the first.
    fn bound(&self, distance: i128) -> i64 {
        let local = i128::from(self.offset)
            + if self.in_months { start_of_month(distance) } else { distance };
        let time = self.zone.map_or(local, |zone| zone.first_reaches(local));
        time.clamp(NO_TIME.into(), i64::MAX.into()) as i64
    }

    fn start(&self, number: i128) -> i64 {
        self.bound(number * i128::from(self.every))
    }

    fn end(&self, number: i128) -> i64 {
        self.bound(number * i128::from(self.every) + i128::from(self.length))
    }

    /// The number of the last window that is `age` old at `time`.
    fn last_of_age(&self, age: i64, time: i64) -> i128 {
        let (age, every) = (i128::from(age), i128::from(self.every));
        let local =
            self.zone.map_or(time.into(), |zone| zone.local(time)) - i128::from(self.offset);
        let mut number =
            (if self.in_months { month_of(local) } else { local } - age).div_euclid(every);
        // The clocks may have been put back.
        while time < i64::MAX && self.bound((number + 1) * every + age) <= time {
            number += 1;
        }
        number
    }
}

fn greatest_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_divisor(b, a % b) }
}

impl Window {
    /// When it stops seeing an event of this time. An open session keeps its members beyond that.
    #[inline]
    pub fn end(&self, time: i64) -> i64 {
        match *self {
            Self::Sliding(length) | Self::Session(length) => time.saturating_add(length),
            Self::Fixed { length, every } => {
                time.saturating_sub(time.rem_euclid(every)).saturating_add(length)
            }
            Self::Calendar(ref calendar) => calendar.end(calendar.last_of_age(0, time)),
        }
    }

    /// The first end of a window after `time`.
    pub fn next_end(&self, time: i64) -> i64 {
        match *self {
            Self::Sliding(_) | Self::Session(_) => self.end(time),
            Self::Fixed { length, every } => {
                let past = (i128::from(time) - i128::from(length)).rem_euclid(every.into()) as i64;
                time.saturating_add(every - past)
            }
            Self::Calendar(ref calendar) => {
                calendar.end(calendar.last_of_age(calendar.length, time) + 1)
            }
        }
    }

    /// The start and the end of the window that ends at `end`.
    pub fn bounds(&self, end: i64) -> (i64, i64) {
        match self {
            Self::Calendar(it) => {
                (it.start(it.last_of_age(it.length, end.saturating_sub(1)) + 1), end)
            }
            _ => (end.saturating_sub(self.longest()), end),
        }
    }

    /// How many windows of a `tumble` or a `hop` end after `after` and by `until`.
    pub fn ends_between(&self, after: i64, until: i64) -> u64 {
        let ended = |time: i64| match *self {
            Self::Fixed { length, every } => {
                (i128::from(time) - i128::from(length)).div_euclid(every.into())
            }
            Self::Calendar(ref calendar) => calendar.last_of_age(calendar.length, time),
            Self::Sliding(_) | Self::Session(_) => 0,
        };
        (ended(until) - ended(after)).max(0) as u64
    }

    /// The longest that it sees one event by itself.
    pub fn longest(&self) -> i64 {
        match *self {
            Self::Sliding(length) | Self::Session(length) | Self::Fixed { length, .. } => length,
            Self::Calendar(Calendar { length, in_months, zone, .. }) => {
                // No clock has been put back by more since 1970.
                let change = if zone.is_some() { 3 * HOUR } else { 0 };
                length.saturating_mul(if in_months { 31 * DAY } else { 1 }).saturating_add(change)
            }
        }
    }

    /// For a `tumble` or a `hop`, the longest `tumble` of whose windows each of its own is made, and of how many.
    pub fn panes(&self) -> Option<(Self, i64)> {
        let (Self::Fixed { length, every } | Self::Calendar(Calendar { length, every, .. })) =
            *self
        else {
            return None;
        };
        let part = greatest_divisor(length, every);
        let pane = match *self {
            Self::Calendar(whole) => {
                Self::Calendar(Calendar { length: part, every: part, ..whole })
            }
            _ => Self::Fixed { length: part, every: part },
        };
        Some((pane, length / part))
    }

    #[inline]
    pub fn closes(self) -> bool {
        !matches!(self, Self::Sliding(_))
    }
}
