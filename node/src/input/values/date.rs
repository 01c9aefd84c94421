//! The common spellings of a date-time other than ISO 8601.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
/// No spelling is longer.
const MAX_BYTES: usize = 80;

pub enum Spelled {
    Certain(Timestamp),
    /// With the day, the month or the year first. At least one of them exists.
    ByOrder([Option<Timestamp>; 3]),
}

/// Which of `names` starts with `word`, of three letters or more.
fn named(word: &str, names: &str) -> Option<usize> {
    names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word))
}

/// The number that `text` is, if it has only digits, and at most `most`.
fn digits(text: &str, most: usize) -> Option<i16> {
    text.parse().ok().filter(|_| text.len() <= most && !text.starts_with(['+', '-']))
}

fn day(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = match (digits(year, 4)?, year.len()) {
        (year, 4) => year,
        // As in POSIX.
        (year, 2) => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    let month = named(month, MONTHS).map(|index| index as i16 + 1).or_else(|| digits(month, 2))?;
    let ordinal = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending));
    Date::new(year, month as i8, digits(ordinal.unwrap_or(day), 2)? as i8).ok()
}

fn zone(text: &str) -> Option<Offset> {
    let named = ["utc", "gmt", "z"].iter().find_map(|name| text.strip_prefix(name));
    let text = named.unwrap_or(text).trim_start();
    if text.is_empty() {
        return Some(Offset::UTC);
    }
    let size = text.strip_prefix(['+', '-']).filter(|size| size.is_ascii())?;
    let (hours, minutes) = (size.split_once(':'))
        .unwrap_or_else(|| if size.len() == 4 { size.split_at(2) } else { (size, "0") });
    let minutes = digits(hours, 2)? * 60 + digits(minutes, 2).filter(|&minutes| minutes < 60)?;
    Offset::from_seconds(i32::from(minutes) * if text.starts_with('-') { -60 } else { 60 }).ok()
}

/// Reads `9:05`, or `9:05:00.5 pm +01:00`.
fn clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let len = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let ((hour, minutes), rest) = (text[..len].split_once(':')?, text[len..].trim_start());
    let half = [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)]
        .into_iter()
        .find_map(|(name, start)| Some((start, rest.strip_prefix(name)?)));
    let (hour, rest) = match (digits(hour, 2)?, half) {
        (hour @ 1..=12, Some((start, rest))) => (hour % 12 + start, rest),
        (_, Some(_)) => return None,
        (hour, None) => (hour, rest),
    };
    let offset = if rest.trim().is_empty() { None } else { Some(zone(rest.trim_start())?) };
    Some((format!("{hour:02}:{minutes}").parse().ok()?, offset))
}

/// Where the time of day starts: at an hour and a colon. In a web server's log, a year and a colon
/// come before it.
fn clock_start(text: &str) -> Option<usize> {
    text.match_indices(':').find_map(|(colon, _)| {
        let start = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (1..=2).contains(&(colon - start)).then_some(start)
    })
}

/// Also tells whether it has no zone, and so has been read as UTC.
pub fn read(text: &str) -> Option<(Spelled, bool)> {
    if text.len() > MAX_BYTES {
        return None;
    }
    let text = text.to_ascii_lowercase().replace(['\u{a0}', '\u{202f}'], " ");
    let (date, mut time) = text.split_at(clock_start(&text).unwrap_or(text.len()));
    let is_digit = |c: char| c.is_ascii_digit();
    let date = date.strip_suffix('t').filter(|date| date.ends_with(is_digit)).unwrap_or(date);
    let mut words: Vec<_> = (date.split([' ', ',', '/', '-', '.', ':']))
        .filter(|word| !["", "at", "of"].contains(word) && named(word, WEEKDAYS).is_none())
        .collect();
    // The `date` command puts the year last.
    if words.len() == 2 {
        let (before, year) = time.rsplit_once(' ').filter(|(_, year)| year.len() == 4)?;
        words.push(year);
        time = before;
    }
    let (time, offset) = if time.is_empty() { (Time::MIN, None) } else { clock(time)? };
    let moment = |date: Option<Date>| {
        offset.unwrap_or(Offset::UTC).to_timestamp(date?.to_datetime(time)).ok()
    };
    let [a, b, c] = words[..] else { return None };
    let is_month = |word| named(word, MONTHS).is_some();
    // Nobody puts the month first with points.
    let has_points = date.contains(&format!("{a}.")) && date.contains(&format!("{b}."));
    let certain = match () {
        () if is_month(a) => day(c, a, b),
        () if a.len() == 4 && a.ends_with(is_digit) => day(a, b, c),
        () if is_month(b) || has_points && c.len() == 4 => day(c, b, a),
        () => {
            let month_first = day(c, a, b).filter(|_| !has_points);
            let moments = [day(c, b, a), month_first, day(a, b, c)].map(moment);
            return moments
                .iter()
                .any(Option::is_some)
                .then_some((Spelled::ByOrder(moments), offset.is_none()));
        }
    };
    Some((Spelled::Certain(moment(certain)?), offset.is_none()))
}
