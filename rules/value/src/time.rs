//! Event time, durations, and the stamps that order the steps of a run.

use serde::{Deserialize, Serialize};

use crate::pack::packed;
use crate::value::Number;

/// Nanoseconds in a second.
pub const SECOND: i64 = 1_000_000_000;
/// Nanoseconds in a millisecond.
pub const MILLISECOND: i64 = 1_000_000;
/// Nanoseconds in an hour, a day and a week.
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;
/// The time of the steps before the first event.
pub const NO_TIME: i64 = i64::MIN;

const UNITS: [(&str, i64); 5] =
    [("ms", MILLISECOND), ("s", SECOND), ("m", 60 * SECOND), ("h", HOUR), ("d", DAY)];

/// `amount` times `unit` in nanoseconds, or `None` beyond about 292 years either side of zero.
#[inline]
pub fn to_nanos(amount: Number, unit: i64) -> Option<i64> {
    let nanos = match amount {
        Number::Int(n) => n.checked_mul(unit)?,
        Number::Float(x) => {
            let exact = x * unit as f64;
            if exact.abs() < 1e15 {
                (exact + 0.5f64.copysign(exact)) as i64
            } else if exact.abs() < 9.2e18 {
                // A float this large no longer holds nanoseconds. Rounding to microseconds gives
                // back the decimal that was written, so that sums of times stay exact.
                let micros = (x.fract() * (unit / 1000) as f64).round() as i64;
                (x as i64).checked_mul(unit)?.checked_add(micros * 1000)?
            } else {
                return None;
            }
        }
    };
    (nanos != NO_TIME).then_some(nanos)
}

/// Nanoseconds as a count of `unit`.
#[inline]
pub fn from_nanos(nanos: i64, unit: i64) -> f64 {
    (nanos / unit) as f64 + (nanos % unit) as f64 / unit as f64
}

/// Reads `250ms`, `30s`, `10m`, `2h`, `7d`, `1w` or a number of seconds, as nanoseconds.
pub fn parse_duration(text: &str) -> Result<i64, String> {
    let (amount, unit) = UNITS
        .into_iter()
        .chain([("w", WEEK)])
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, SECOND));
    match crate::lexer::parse_number(amount) {
        Some(amount) if amount.to_float() >= 0.0 => to_nanos(amount, unit)
            .ok_or_else(|| format!("`{text}` is longer than the limit of 292 years")),
        _ if text.ends_with("mo") => Err(format!(
            "`{text}` has no fixed length; only `tumble` and `hop` take months, so write days here"
        )),
        _ => Err(format!(
            "`{text}` is not a duration; write 250ms, 30s, 10m, 2h, 7d or a number of seconds"
        )),
    }
}

/// A duration in the largest unit that divides it.
pub fn duration_text(nanos: i64) -> String {
    let whole = UNITS.iter().rfind(|(_, unit)| nanos % unit == 0);
    whole.map_or_else(
        || format!("{}s", from_nanos(nanos, SECOND)),
        |(suffix, unit)| format!("{}{suffix}", nanos / unit),
    )
}

/// A time as a number of seconds, unless it is [`NO_TIME`].
pub fn seconds_text(nanos: i64) -> Option<String> {
    let text =
        || crate::value::float_to_text(from_nanos(nanos, SECOND)).trim_end_matches(".0").to_owned();
    (nanos != NO_TIME).then(text)
}

/// How far one input has come, which places its records that bring no time of their own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StreamPlace {
    last: i64,
    greatest: i64,
}

impl Default for StreamPlace {
    fn default() -> Self {
        Self { last: NO_TIME, greatest: NO_TIME }
    }
}

impl StreamPlace {
    /// Notes an event.
    pub fn pass(&mut self, time: i64) {
        *self = Self { last: time, greatest: self.greatest.max(time) };
    }

    /// Notes the events that have come since, of which there is at least one.
    pub fn follow(&mut self, later: Self) {
        *self = Self { last: later.last, greatest: self.greatest.max(later.greatest) };
    }

    /// A plain fact follows the event before it. The retraction of an event follows all events before
    /// it, so that no reordering puts it ahead of the one that it removes.
    pub fn untimed(&self, retracts_event: bool) -> i64 {
        if retracts_event { self.greatest } else { self.last }
    }
}

/// What a step does. Steps of equal time run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// Events leave memory, windows close and timers are due.
    Expiry,
    /// An input fact enters or is retracted.
    Input,
    /// `absent` decides.
    Absence,
}

/// The place of a change in the one order that all actors follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// Event time in nanoseconds.
    pub time: i64,
    /// Which kind of step it is.
    pub phase: Phase,
    /// The number of an input step; 0 for the first step and for those that time brings.
    pub sequence: u64,
    /// Counts the extra rounds in which events that were born expired leave.
    pub round: u32,
}

packed!(
    enum Phase {
        Expiry = 0,
        Input = 1,
        Absence = 2,
    }
);
packed!(struct Stamp { time, phase, sequence, round });

impl Stamp {
    /// The step that loads `deffacts`.
    pub const FIRST: Self = Self::input(NO_TIME, 0);

    pub const fn input(time: i64, sequence: u64) -> Self {
        Self { time, phase: Phase::Input, sequence, round: 0 }
    }

    pub const fn expiry(time: i64) -> Self {
        Self { time, phase: Phase::Expiry, sequence: 0, round: 0 }
    }

    pub const fn absence(time: i64) -> Self {
        Self { time, phase: Phase::Absence, sequence: 0, round: 0 }
    }

    /// The stamp of this step's first round.
    pub fn step(self) -> Self {
        Self { round: 0, ..self }
    }
}

impl Default for Stamp {
    fn default() -> Self {
        Self::FIRST
    }
}

/// Times before this, in 1973, are more likely to count from the start of some recording.
const FIRST_DATE: i64 = 100_000_000 * SECOND;

/// A time for a reader, from its nanoseconds.
pub fn show_time(nanos: i64) -> String {
    let date = jiff::Timestamp::from_nanosecond(nanos.into()).ok().filter(|_| nanos >= FIRST_DATE);
    date.map_or_else(|| seconds_text(nanos).unwrap_or_default(), |date| date.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_times_add_up_exactly() {
        let at = |x| to_nanos(Number::Float(x), SECOND).unwrap();
        assert_eq!(at(0.1) + at(0.2), at(0.3));
        assert_eq!(at(1_700_000_000.123) + at(0.1), at(1_700_000_000.223));
        assert_eq!(at(-1.5), -1_500_000_000);
    }

    #[test]
    fn times_out_of_range_are_refused() {
        for amount in [Number::Int(1_700_000_000_000), Number::Float(1e30), Number::Float(f64::NAN)]
        {
            assert_eq!(to_nanos(amount, SECOND), None);
        }
    }

    #[test]
    fn durations() {
        assert_eq!(parse_duration("250ms"), Ok(250 * MILLISECOND));
        assert_eq!(parse_duration("1.5m"), Ok(90 * SECOND));
        assert_eq!(parse_duration("7d"), Ok(7 * 86_400 * SECOND));
        assert_eq!(parse_duration("2"), Ok(2 * SECOND));
        for bad in ["", "s", "-1s", "3 weeks", "1e9d"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
