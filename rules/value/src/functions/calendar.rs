//! Dates and times of day. A time is a number of seconds since 1970.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::matching::text;
use super::text::check_length;
use super::{Builtin, Outcome, function, number};
use crate::calendar::{Zone, civil};
use crate::diagnostic::excerpt;
use crate::time::{SECOND, from_nanos, to_nanos};
use crate::value::Value;

pub(super) const ALL: &[Builtin] = &[
    function("year", 1, 2, |args| part(args, |it| it.year())),
    function("month", 1, 2, |args| part(args, |it| it.month().into())),
    function("day", 1, 2, |args| part(args, |it| it.day().into())),
    function("weekday", 1, 2, |args| part(args, |it| it.weekday().to_monday_one_offset().into())),
    function("hour", 1, 2, |args| part(args, |it| it.hour().into())),
    function("minute", 1, 2, |args| part(args, |it| it.minute().into())),
    function("format-time", 2, 3, format_time),
    function("parse-time", 1, 3, parse_time),
];

/// Why `value` can never be the argument `at` of the function `name`, if that is one of these.
pub(super) fn refuse_argument(name: &str, at: usize, value: &Value) -> Option<String> {
    match (name, at) {
        ("format-time", 1) => format_time(&[Value::int(0), value.clone()]).err(),
        ("format-time" | "parse-time", 2)
        | ("year" | "month" | "day" | "weekday" | "hour" | "minute", 1) => zone(Some(value)).err(),
        _ => None,
    }
}

fn zone(name: Option<&Value>) -> Outcome<Zone> {
    name.map_or(Ok(Zone::utc()), |name| Zone::named(&text(name)?))
}

fn time(value: &Value) -> Outcome<i64> {
    to_nanos(number(value)?, SECOND).ok_or_else(|| {
        format!("{value} seconds are not within 292 years of 1970; divide milliseconds by 1000")
    })
}

fn part(args: &[Value], of: fn(DateTime) -> i16) -> Outcome {
    let time = time(&args[0])?;
    Ok(Value::int(of(civil(zone(args.get(1))?.local(time))).into()))
}

fn format_time(args: &[Value]) -> Outcome {
    let instant =
        Timestamp::from_nanosecond(time(&args[0])?.into()).map_err(|why| why.to_string())?;
    let (format, zoned) = (text(&args[1])?, instant.to_zoned(zone(args.get(2))?.rules().clone()));
    // No directive gives more than this for each of its bytes.
    check_length(format.len() * 64)?;
    let written = strtime::format(format.as_bytes(), &zoned);
    written
        .map(|it| Value::string(&it))
        .map_err(|why| format!("{why}; write a format such as \"%Y-%m-%d %H:%M\""))
}

/// An offset in the text goes before `zone`. Of a local time that occurs twice, it takes the first.
fn read(text: &str, format: Option<&str>, zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    let (local, offset) = match format {
        Some(format) => {
            let parts = BrokenDownTime::parse(format, text)?;
            if let Some(instant) = parts.timestamp() {
                return Ok(instant);
            }
            (parts.to_datetime()?, parts.offset())
        }
        None => {
            let parts = Pieces::parse(text)?;
            (parts.date().to_datetime(parts.time().unwrap_or_default()), parts.to_numeric_offset())
        }
    };
    offset.map_or_else(|| zone.to_timestamp(local), |offset| offset.to_timestamp(local))
}

fn parse_time(args: &[Value]) -> Outcome {
    let (given, format) = (text(&args[0])?, args.get(1).map(text).transpose()?);
    let instant = read(
        given.trim(),
        format.as_deref().filter(|it| !it.is_empty()),
        zone(args.get(2))?.rules(),
    );
    let instant =
        instant.map_err(|why| format!("`{}` is not such a time: {why}", excerpt(&given)))?;
    let nanos = i64::try_from(instant.as_nanosecond())
        .map_err(|_| format!("`{}` is not within 292 years of 1970", excerpt(&given)))?;
    Ok(if nanos % SECOND == 0 {
        Value::int(nanos / SECOND)
    } else {
        Value::float(from_nanos(nanos, SECOND))
    })
}
