//! The small ways in which typed text differs from what the rules write: padding and letter case.

use rete_dataflow::syntax::{self, Form};
use rete_dataflow::{Slot, Spec, Value};

use crate::input::decoder::{Extent, bracket_extent};

/// What pads a cell besides ASCII white space: NUL, the end-of-file mark of DOS, a byte-order mark,
/// and the spaces of web pages and of East Asian keyboards.
pub const PADDING: [char; 7] =
    ['\0', '\x1a', '\u{feff}', '\u{a0}', '\u{200b}', '\u{202f}', '\u{3000}'];

/// At how many places in the rules the keywords of a slot are looked for.
const MAX_MENTIONS: usize = 64;
/// The most bytes of one such place.
const MAX_MENTION_BYTES: usize = 1024;
/// A slot with more keywords than this holds data, such as names.
const MAX_KEYWORDS: usize = 12;

/// `text` without padding.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => text,
        _ => text.trim_matches(|c: char| c.is_ascii_whitespace() || PADDING.contains(&c)),
    }
}

/// The texts that the rules write for slots named `slot`, as in `(result approved|declined)`. They
/// only serve warnings, so a search of the source is exact enough.
pub fn keywords(spec: &Spec, slot: &str) -> Vec<String> {
    let (opening, mut found) = (format!("({slot} "), Vec::new());
    let mentions = spec.sources.iter().flat_map(|source| {
        let starts = memchr::memmem::find_iter(source.text.as_bytes(), &opening);
        starts.map(|at| &source.text[at..])
    });
    for rest in mentions.take(MAX_MENTIONS) {
        let window = &rest.as_bytes()[..rest.len().min(MAX_MENTION_BYTES)];
        let Extent::Record(len) = bracket_extent(window, false, (*b"()", 0), Some(b';')) else {
            continue;
        };
        let (forms, _) = syntax::read(&rest[..len], 0);
        let fields = forms.first().and_then(Form::call).map_or(&[][..], |(_, fields)| fields);
        found
            .extend(fields.iter().filter_map(|field| field.literal()?.as_text().map(String::from)));
    }
    found.retain(|word| !["", "nil"].contains(&word.as_str()));
    found.sort_unstable();
    found.dedup();
    if found.len() > MAX_KEYWORDS { Vec::new() } else { found }
}

/// The keyword that `text` misses only by letter case or by a full stop.
#[inline]
pub fn missed_keyword<'a>(text: &str, keywords: &'a [String]) -> Option<&'a str> {
    if keywords.is_empty() || keywords.iter().any(|keyword| keyword == text) {
        return None;
    }
    let text = text.strip_suffix('.').unwrap_or(text);
    keywords.iter().map(String::as_str).find(|keyword| keyword.eq_ignore_ascii_case(text))
}

/// The value that `slot` allows and that differs from `value` only by letter case, if there is just one.
#[cold]
pub fn allowed_case(value: &Value, slot: &Slot, keywords: &[String]) -> Option<Value> {
    let text = value.as_text()?;
    let (first, rest) = text.split_at(text.chars().next()?.len_utf8());
    let title = first.to_uppercase() + &rest.to_lowercase();
    let written = keywords.iter().filter(|keyword| keyword.eq_ignore_ascii_case(text)).cloned();
    let spellings = [text.to_lowercase(), text.to_uppercase(), title].into_iter().chain(written);
    let mut allowed = spellings
        .flat_map(|text| [Value::symbol(&text), Value::string(&text)])
        .filter(|it| *it != Value::NIL && slot.check(it).is_ok());
    allowed.next().filter(|first| allowed.all(|other| other == *first))
}

/// Whether a byte at either end of a cell shows that it may be padded, or miss one of `keywords`.
pub fn doubtful_edges(keywords: &[String]) -> [bool; 256] {
    let mut edges = std::array::from_fn(|byte| byte <= usize::from(b' '));
    for keyword in keywords.iter().map(String::as_bytes) {
        let ends = keyword.first().into_iter().chain(keyword.last());
        let other_case = ends.filter(|end| end.is_ascii_alphabetic()).map(|end| end ^ 0x20);
        other_case.chain([b'.']).for_each(|byte| edges[usize::from(byte)] = true);
    }
    edges
}

#[inline]
pub fn is_truth(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}
