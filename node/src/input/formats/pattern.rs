//! Lines of text that a regular expression cuts into named groups, with the logs of web servers and syslog ready-made.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::civil::DateTime;
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use rete_dataflow::Value;

use super::Format;
use crate::input::decoder::{Decoder, Extent, line_extent};
use crate::input::table::Table;
use crate::input::{Context, Fault, Outcome};

/// The parts of an access log. Unless `ident` is `-`, only the words `-` show where the user's name begins.
const CLIENT: &str = r"(?<client>[^ ,]+)(?:, ?(?<proxies>[^ ,]+(?:, ?[^ ,]+)*))?";
const VHOST: &str = r"(?:(?<vhost>[^ ,]+) )??";
const ANY_USER: &str = r"(?<ident>-) (?<user>.+?)";
const PLAIN_USER: &str =
    r"(?<ident>[^ ]+) (?<user>-|(?:[^ -]|-[^ ])[^ ]*(?: (?:[^ -]|-[^ ])[^ ]*)*?)";
const REQUEST: &str = concat!(
    r"\[(?<time>[^\[\]]+)\] ",
    r#""(?<request>(?<method>[A-Z]+) (?<path>(?:[^ "\\]|\\.)+)(?: (?<protocol>HTTP/[0-9.]+))?|(?:[^"\\]|\\.)*)" "#,
    r#"(?<status>[0-9]{3}|-) (?<bytes>[0-9]+|-)(?: "(?<referer>(?:[^"\\]|\\.)*)" "(?<agent>(?:[^"\\]|\\.)*)")?(?: |$)"#,
);
const RFC_5424: &str = concat!(
    r"^<(?<priority>[0-9]{1,3})>1 (?<time>[^ ]+) (?<host>[^ ]+) (?<program>[^ ]+) (?<pid>[^ ]+) (?<id>[^ ]+) ",
    r#"(?<data>-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)(?: \x{feff}?(?<message>.*))?$"#,
);
/// The start of a line. Files have it without the priority, and often with a time in ISO 8601.
const RFC_3164: &str = concat!(
    r"^(?:<(?<priority>[0-9]{1,3})>)?(?<time>[A-Z][a-z]{2} +[0-9]{1,2} [0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?",
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.+Z-]+) ",
);
const TAG: &str = r"(?:(?<program>[^ :\[]+)(?:\[(?<pid>[^\]]*)\])?: ?)";
const HOST: &str = r"(?<host>[^ ,;|\t]*[^ ,;|\t:]) ";

fn ready_made(patterns: &[&str]) -> Regex {
    Regex::new_many(patterns).expect("they are valid")
}

static ACCESS: LazyLock<Regex> = LazyLock::new(|| {
    ready_made(&[
        &format!("^{CLIENT} {ANY_USER} {REQUEST}"),
        &format!("^{VHOST}{CLIENT} {PLAIN_USER} {REQUEST}"),
    ])
});
static SYSLOG: LazyLock<Regex> = LazyLock::new(|| {
    let old = |origin: &str| format!("{RFC_3164}{origin}(?<message>.*)$");
    ready_made(&[RFC_5424, &old(&format!("{HOST}{TAG}?")), &old(&TAG.replace(": ?", ": "))])
});

/// The ready-made format that `line` has.
pub fn log_format(line: &[u8]) -> Option<Format> {
    // A header of CSV is not worth compiling them for.
    line.windows(2).any(|it| it[0].is_ascii_digit() && it[1] == b':').then_some(())?;
    (ACCESS.is_match(line).then_some(Format::AccessLog))
        .or_else(|| SYSLOG.is_match(line).then_some(Format::Syslog))
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let regex = Regex::new(pattern)
        .map_err(|it| it.syntax_error().map_or(it.to_string(), ToString::to_string))?;
    let has_name = regex.group_info().all_names().any(|it| it.2.is_some());
    has_name
        .then_some(regex)
        .ok_or("it has no group with a name; write each as (?<slot>...)".into())
}

/// For the option.
pub fn check_pattern(pattern: &str) -> Result<String, String> {
    compile(pattern).map(|_| pattern.into())
}

#[derive(Clone)]
pub struct Lines {
    format: Format,
    regex: Regex,
    captures: Captures,

    /// For each pattern and each name, its group.
    groups: Vec<Vec<Option<usize>>>,
    table: Table,
    /// The latest time of syslog that had no year.
    latest: Option<DateTime>,
}

impl Lines {
    pub fn new(format: Format, context: &Context) -> Result<Self, String> {
        let regex = match format {
            Format::AccessLog => ACCESS.clone(),
            Format::Syslog => SYSLOG.clone(),
            _ => compile(context.options.pattern.as_deref().unwrap_or_default())?,
        };
        let (info, mut names) = (regex.group_info(), Vec::<String>::new());
        for name in info.all_names().filter_map(|it| it.2) {
            names.extend((!names.iter().any(|it| it == name)).then(|| name.into()));
        }
        let patterns = (0..regex.pattern_len()).map(regex_automata::PatternID::must);
        let groups =
            patterns.map(|id| names.iter().map(|name| info.to_index(id, name)).collect()).collect();
        let table = Table::new(names, Some("time"), context).map_err(|it| it.reason)?;
        Ok(Self { format, captures: regex.create_captures(), regex, groups, table, latest: None })
    }
}

/// Adds the year to a time such as `Mar  7 10:00:00`. For the first that is `given`, or else the last one in which it is
/// not in the future. For the others it is the year that puts them nearest to the `latest`.
fn with_year(time: &str, given: Option<i16>, latest: &mut Option<DateTime>) -> Option<String> {
    // Every day is in a leap year.
    let parsed = DateTime::strptime("%Y %b %e %H:%M:%S%.f", format!("2000 {time}")).ok()?;
    let within = |year: i16| parsed.with().year(year).build().ok();
    let found = match (*latest, given) {
        (Some(it), _) => (it.year() - 1..=it.year() + 1)
            .filter_map(within)
            .find(|new| new.duration_since(it).abs().as_hours() <= 183 * 24),
        (None, Some(year)) => within(year),
        (None, None) => {
            let tomorrow = jiff::tz::Offset::MAX.to_datetime(jiff::Timestamp::now());
            (tomorrow.year() - 8..=tomorrow.year()).filter_map(within).rfind(|it| *it <= tomorrow)
        }
    };
    Some(latest.insert(found?).to_string())
}

/// With the quotes and backslashes that Apache and nginx have escaped.
fn unescaped(cell: &str) -> String {
    let plain =
        |part: &str| part.replace("\\\"", "\"").replace(r"\x22", "\"").replace(r"\x5C", r"\");
    Vec::from_iter(cell.split(r"\\").map(plain)).join(r"\")
}

impl Decoder for Lines {
    fn extent(&mut self, bytes: &[u8], last: bool, _: &Context) -> Extent {
        line_extent(bytes, last)
    }

    fn parse(&mut self, text: &str, context: &Context, row: &mut Vec<Value>) -> Outcome {
        let (text, options, is_own) =
            (text.trim_end_matches(['\r', '\n']), &context.options, self.format == Format::Pattern);

        if text.trim_ascii().is_empty() || options.is_comment(text.as_bytes()) {
            return Ok(None);
        }
        self.regex.captures(text, &mut self.captures);
        let Some(pattern) = self.captures.pattern() else {
            let what = if is_own { "--pattern" } else { "the format of the log" };
            let fault = Fault::new(format!(
                "the line does not fit {what}; --skip-unmatched passes over such lines"
            ));
            return if options.skip_unmatched { Ok(None) } else { Err(fault) };
        };
        let mut has_no_year = false;
        let cell = |(group, name): (&Option<usize>, &String)| -> Cow<str> {
            match group.and_then(|it| self.captures.get_group(it)).map_or("", |span| &text[span]) {
                cell if is_own => cell.into(),
                "-" => "".into(),
                cell if self.format == Format::AccessLog && cell.contains('\\') => {
                    unescaped(cell).into()
                }
                cell if name == "time" && cell.starts_with(char::is_alphabetic) => {
                    let dated = with_year(cell, options.year, &mut self.latest);
                    has_no_year = dated.is_none() && cell.starts_with("Feb 29");
                    dated.map_or(cell.into(), Cow::from)
                }
                cell => cell.into(),
            }
        };
        let cells = Vec::from_iter(
            self.groups[pattern.as_usize()].iter().zip(&self.table.header).map(cell),
        );
        if has_no_year {
            return Err(Fault::new(
                "the year that it is taken for has no 29 February; give that of the first line with --year",
            ));
        }
        self.table.read(&cells, context, row)
    }

    /// In syslog, the year of a line depends on those before it.
    fn fork(&self) -> Option<Box<dyn Decoder>> {
        (self.format != Format::Syslog).then(|| Box::new(self.clone()) as _)
    }

    fn may_retract(&self) -> bool {
        false
    }
}
