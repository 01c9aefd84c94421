//! Dates and times in input.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use rete_dataflow::{Zone, excerpt};

use super::{date, zone};
use crate::input::options::{DateOrder, Options};

/// The `--time-format` of days since the end of 1899, as spreadsheets count them.
pub const SERIAL: &str = "serial";
/// The `--time-format` which says that numbers are no such days.
pub const NUMBER: &str = "number";

const SERIAL_OF_1970: f64 = 25_569.0;
const DAY_SECONDS: f64 = 86_400.0;

/// The moment that a date means in each of [`DateOrder::ALL`], if it exists.
type Readings = [Option<i64>; 3];

/// A date-time, in nanoseconds since 1970.
pub enum Date {
    Certain(i64),
    ByOrder(Readings),
}

/// A set of orders.
#[derive(Clone, Copy)]
pub struct Orders([bool; 3]);

impl Orders {
    pub const ALL: Self = Self([true; 3]);

    pub fn only(order: DateOrder) -> Self {
        Self(DateOrder::ALL.map(|other| other == order))
    }

    pub fn ruled_out(self) -> u64 {
        self.0.iter().filter(|&&has| !has).count() as u64
    }

    pub fn is_one(self) -> bool {
        self.ruled_out() == 2
    }

    /// Those that have a reading.
    pub fn among(self, readings: &Readings) -> Self {
        Self(std::array::from_fn(|order| self.0[order] && readings[order].is_some()))
    }

    pub fn pick(self, readings: &Readings) -> impl Iterator<Item = i64> {
        self.0.into_iter().zip(*readings).filter_map(|(has, nanos)| nanos.filter(|_| has))
    }

    /// The options that choose one of them.
    pub fn choices(self) -> String {
        let orders = DateOrder::ALL.into_iter().zip(self.0).filter(|(_, has)| *has);
        let choices = orders
            .map(|(order, _)| format!("--date-order {order} if the {} is first", order.first()));
        choices.collect::<Vec<_>>().join(", ")
    }
}

/// Whether `number` is a day of the years 1990 to 2099 in a spreadsheet, with a whole second as its
/// long fraction.
pub fn looks_serial(number: f64) -> bool {
    let off = |parts: f64| (number.fract() * parts - (number.fract() * parts).round()).abs();
    (32_874.0..73_051.0).contains(&number) && off(DAY_SECONDS) < 1e-5 && off(1e6) > 1e-3
}

fn serial(text: &str) -> Option<Timestamp> {
    let days = text.replace(',', ".").parse().ok().filter(|days: &f64| days.is_finite())?;
    // A spreadsheet keeps no more than milliseconds.
    Timestamp::from_millisecond(((days - SERIAL_OF_1970) * DAY_SECONDS * 1e3).round() as i64).ok()
}

/// Reads a date-time: in `format` if one is given and fits, else as ISO 8601, else, if no format is
/// given, in a common spelling. Also tells whether it has no zone, and so has been read as UTC.
pub fn read(text: &str, format: Option<&str>) -> Result<(Date, bool), String> {
    let format = format.filter(|&format| format != NUMBER);
    let in_utc = |civil: DateTime| Offset::UTC.to_timestamp(civil);
    let formatted = match format {
        Some(SERIAL) => serial(text).map(|it| (it, true)),
        Some(format) => zone::parse(text, format)?.and_then(|parts| {
            let offset = parts.offset().unwrap_or(Offset::UTC);
            let in_zone = |civil| offset.to_timestamp(civil);
            let is_local =
                parts.offset().is_none() && parts.timestamp().is_none() && !zone::names_utc(text);
            Some((
                parts.to_timestamp().or_else(|_| parts.to_datetime().and_then(in_zone)).ok()?,
                is_local,
            ))
        }),
        None => None,
    };
    let iso = || {
        let bare = text.strip_suffix("UTC").map_or(text, str::trim_end);
        // A zone by name alone would be read as UTC, and be wrong.
        let civil = || {
            bare.parse()
                .and_then(in_utc)
                .ok()
                .filter(|_| !bare.contains('['))
                .map(|it| (it, bare == text))
        };
        bare.parse().ok().map(|it| (it, false)).or_else(civil)
    };
    let nanos = |moment: Timestamp| {
        i64::try_from(moment.as_nanosecond())
            .map_err(|_| format!("`{text}` is not within 292 years of 1970"))
    };
    if let Some((moment, is_local)) = formatted.or_else(iso) {
        return Ok((Date::Certain(nanos(moment)?), is_local));
    }
    if let Some(format) = format {
        return Err(format!("`{}` does not fit --time-format {format}", excerpt(text)));
    }
    match date::read(text) {
        Some((date::Spelled::Certain(moment), is_local)) => {
            Ok((Date::Certain(nanos(moment)?), is_local))
        }
        Some((date::Spelled::ByOrder(moments), is_local)) => {
            let [first, second, third] = moments.map(|moment| moment.map(nanos).transpose());
            Ok((Date::ByOrder([first?, second?, third?]), is_local))
        }
        None => Err(format!(
            "`{}` is neither a number nor a date-time such as 2024-03-01T12:00:00Z; \
             correct it, or describe it with --time-format, for example '%d/%m/%Y %H:%M'",
            excerpt(text)
        )),
    }
}

/// Reads a date-time that stands alone, as nanoseconds since 1970.
pub fn parse_moment(text: &str, options: &Options) -> Result<i64, String> {
    let (date, is_local) = read(text, options.time_format.as_deref())?;
    let zone = options.time_zone.as_deref().filter(|_| is_local).map(Zone::named).transpose()?;
    let in_zone = |nanos: i64| zone.map_or(nanos, |it| it.first_reaches(nanos.into()) as i64);
    let readings = match date {
        Date::Certain(nanos) => return Ok(in_zone(nanos)),
        Date::ByOrder(readings) => readings,
    };
    let mut moments = Orders::ALL.pick(&readings);
    moments.next().filter(|&first| moments.all(|other| other == first)).map(in_zone).ok_or_else(
        || {
            format!(
                "`{text}` is ambiguous; write it like 2024-03-01, or describe it with --time-format"
            )
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_moment(text: &str, format: Option<&str>) -> Result<i64, String> {
        super::parse_moment(
            text,
            &Options { time_format: format.map(String::from), ..Options::default() },
        )
    }

    #[test]
    fn one_moment_in_many_spellings() {
        for (text, format) in [
            ("2013-01-01T10:00:00Z", None),
            ("2013-01-01 10:00:00", None),
            ("2013-01-01 10:00", None),
            ("2013-01-01 10:00:00 UTC", None),
            ("2013-01-01T05:00:00-05:00", None),
            ("2013-01-01T11:00:00.000+0100", None),
            ("01/01/2013 10.00", Some("%d/%m/%Y %H.%M")),
            ("41275.4166666667", Some(SERIAL)),
        ] {
            assert_eq!(parse_moment(text, format), Ok(1_357_034_400_000_000_000), "{text}");
        }
        assert_eq!(parse_moment("1970-01-02", None), Ok(86_400_000_000_000));
    }

    #[test]
    fn an_unknown_spelling_names_the_option() {
        for text in [
            "03/04/2024",
            "13/03/24",
            "2024-02-30",
            "31/02/2024",
            "2024-01-01T00:00[Europe/Oslo]",
            "13 Mar 2024 10:00 CST",
            "13 Mar 2024 13:00 AM",
            "13 Mar 10:00",
            "10:00:00",
        ] {
            assert!(parse_moment(text, None).unwrap_err().contains("--time-format"), "{text}");
        }
    }
}
