//! Local times, and the names of zones in a `--time-format`. Names such as `CST` stand for several zones, so only offsets
//! and the names of UTC are read there.

use jiff::fmt::strtime::{self, BrokenDownTime};
use rete_dataflow::time::SECOND;
use rete_dataflow::{Zone, excerpt};

use crate::input::Context;

const UTC: [&str; 6] = ["UTC", "GMT", "UT", "Z", "Etc/UTC", "Etc/GMT"];
/// Names of zones, and their parts, that are known in any letter case.
const NAMES: &str = "cet cest eet eest wet bst ist jst kst msk mez mesz est edt cst cdt mst mdt pst \
    pdt aest aedt nzst nzdt eastern central mountain pacific atlantic standard daylight summer";
/// Short words in capitals that are no zones.
const OTHER_WORDS: [&str; 8] = ["AM", "PM", "AT", "ON", "UHR", "HRS", "DATE", "TIME"];
/// How many words of a time may be its zone.
const MAX_WORDS: usize = 16;

const REMEDY: &str = "write the offset in the input, as in +01:00, and read it with %z or %:z; or name the zone with --time-zone";
/// In the hour that repeats, a step back of more than this begins its second pass.
const JITTER: i64 = 60 * SECOND;

fn is_utc(name: &str) -> bool {
    UTC.iter().any(|utc| utc.eq_ignore_ascii_case(name))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphabetic() && !"/_".contains(c));
    words.map(|word| word.trim_matches(['/', '_'])).filter(|word| !word.is_empty())
}

fn is_zone(word: &str) -> bool {
    let is_short = (2..=5).contains(&word.len()) && word.bytes().all(|it| it.is_ascii_uppercase());
    !is_utc(word)
        && (is_short && !OTHER_WORDS.contains(&word)
            || word.contains('/')
            || NAMES.split(' ').any(|name| name.eq_ignore_ascii_case(word)))
}

/// An offset other than zero in `literal`, such as `+0100` or the `-5` of `GMT-5`.
fn offset(literal: &str) -> Option<&str> {
    literal.match_indices(['+', '-']).find_map(|(at, _)| {
        let size = literal[at + 1..].split(|c: char| !c.is_ascii_digit() && c != ':').next()?;
        size.contains(|c| ('1'..='9').contains(&c)).then(|| &literal[at..=at + size.len()])
    })
}

/// Refuses a format that spells out a zone, which would be passed over like any other text.
pub fn check_format(format: &str) -> Result<(), String> {
    let (mut rest, mut has_hour, mut found) = (format, false, None);
    loop {
        let (literal, after) = rest.split_once('%').unwrap_or((rest, ""));
        // Before the hour, a minus is part of the date, as in `%Y-%m-01`.
        let zone = words(literal).find(|word| is_zone(word));
        found = found.or(zone).or_else(|| offset(literal).filter(|_| has_hour));
        let mut directive = after.trim_start_matches(|c| "-_0123456789^#.:".contains(c)).chars();
        match directive.next() {
            Some('z' | 's') => return Ok(()),
            Some(letter) => has_hour |= "HkIlTRr".contains(letter),
            None => break,
        }
        rest = directive.as_str();
    }
    found.map_or(Ok(()), |zone| {
        Err(format!(
            "`{zone}` in --time-format is only matched as text, so the time would be read as UTC; {REMEDY}"
        ))
    })
}

/// The parts of `text`, if it fits `format`. An error if they are in a zone that has only a name.
pub fn parse(text: &str, format: &str) -> Result<Option<BrokenDownTime>, String> {
    // `jiff` does not read `%Z`, so each word of the text is tried in its place.
    let fitted = if format.contains("%Z") {
        let fits =
            |name| Some((strtime::parse(format.replace("%Z", name), text).ok()?, Some(name)));
        words(text).take(MAX_WORDS).find_map(fits)
    } else {
        strtime::parse(format, text).ok().map(|parts| (parts, None))
    };
    if fitted.as_ref().is_none_or(|(parts, _)| parts.offset().is_none()) {
        check_format(format)?;
    }
    let Some((parts, name)) = fitted else { return Ok(None) };
    match name.or(parts.iana_time_zone()) {
        Some(name) if !is_utc(name) && parts.offset().is_none() && parts.timestamp().is_none() => {
            Err(format!(
                "`{}` is in the zone `{name}`, and of the names of zones only UTC and GMT are known; {REMEDY}",
                excerpt(text)
            ))
        }
        _ => Ok(Some(parts)),
    }
}

/// Whether `text` says that it is in UTC.
pub fn names_utc(text: &str) -> bool {
    words(text).any(is_utc)
}

/// When the clocks of `zone` show `local`, which is written as `text`.
pub fn resolve(local: i64, zone: Zone, text: &str, context: &Context) -> Result<i64, String> {
    let [first, last] = zone.times_of(local).ok_or_else(|| {
        format!("`{text}` does not exist in the zone of --time-zone, whose clocks skip it; correct one of them")
    })?;
    let latest = context.latest_local.get();
    let time = if first.saturating_add(JITTER) < latest { last } else { first };
    if first != last {
        let rule = "such times count as its first pass until they go back by over a minute";
        context.warn_here(
            "repeated hour",
            format_args!("`{text}` is in an hour that the clocks repeat; {rule}"),
        );
    }
    if !context.notation.searching {
        context.latest_local.set(time);
    }
    Ok(time)
}
