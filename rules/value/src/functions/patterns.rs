//! Regular expressions and wildcards. A search takes time in proportion to its text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::OnceLock;

use regex_automata::PatternID;
use regex_automata::meta::Regex;
use regex_automata::util::interpolate;
use regex_syntax::hir::Hir;

use super::matching::text;
use super::text::check_length;
use super::{Builtin, Outcome, function};
use crate::diagnostic::excerpt;
use crate::value::Value;

/// The most that one compiled pattern may take.
const MAX_BYTES: usize = 10 << 20;
/// What each thread keeps of the patterns that are no constants.
const CACHED_BYTES: usize = 128 << 20;

type Apply = fn(&Regex, &[Value]) -> Outcome;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Syntax {
    Regex,
    Wildcard { ignores_case: bool },
}

const FUNCTIONS: [(&str, usize, Syntax, Apply); 5] = [
    ("regex-match", 2, Syntax::Regex, is_match),
    ("wildcard-match", 2, Syntax::Wildcard { ignores_case: false }, is_match),
    ("wildcard-match-ignore-case", 2, Syntax::Wildcard { ignores_case: true }, is_match),
    ("regex-captures", 2, Syntax::Regex, captures),
    ("regex-replace", 3, Syntax::Regex, replace),
];

const fn builtin<const AT: usize>() -> Builtin {
    let (name, arity, ..) = FUNCTIONS[AT];
    function(name, arity, arity, |args| cached(FUNCTIONS[AT].2, FUNCTIONS[AT].3, args))
}

pub(super) const ALL: &[Builtin] =
    &[builtin::<0>(), builtin::<1>(), builtin::<2>(), builtin::<3>(), builtin::<4>()];

impl Syntax {
    /// That of the first argument of the function `name`, if that is a pattern.
    pub(super) fn of(name: &str) -> Option<Self> {
        FUNCTIONS.iter().find(|it| it.0 == name).map(|it| it.2)
    }

    /// `pattern` as a regular expression.
    pub(super) fn source(self, pattern: &Value) -> Outcome<String> {
        let pattern = text(pattern)?;
        let Self::Wildcard { ignores_case } = self else { return Ok(pattern.into_owned()) };
        let mut source = String::from(if ignores_case { "(?is)^" } else { "(?s)^" });
        for letter in pattern.chars() {
            match letter {
                '*' => source.push_str(".*"),
                '?' => source.push('.'),
                _ => regex_syntax::escape_into(letter.encode_utf8(&mut [0; 4]), &mut source),
            }
        }
        Ok(source + "$")
    }

    pub(super) fn compile(self, pattern: &Value) -> Outcome<Regex> {
        let config = Regex::config().nfa_size_limit(Some(MAX_BYTES));
        Regex::builder().configure(config).build_from_hir(&parse(&self.source(pattern)?)?).map_err(|_| {
            format!("the pattern needs more than the limit of {} MiB; use smaller counts, or `(?-u)` for ASCII", MAX_BYTES >> 20)
        })
    }
}

pub(super) fn parse(source: &str) -> Outcome<Hir> {
    regex_syntax::parse(source).map_err(|error| {
        let (why, at) = match &error {
            regex_syntax::Error::Parse(error) => {
                (error.kind().to_string(), error.span().start.column)
            }
            regex_syntax::Error::Translate(error) => {
                (error.kind().to_string(), error.span().start.column)
            }
            other => (other.to_string(), 1),
        };
        format!("`{}` is no regular expression, at its character {at}: {why}", excerpt(source))
    })
}

/// A call whose pattern is a constant, and so is compiled once.
pub struct ConstantPattern {
    syntax: Syntax,
    apply: Apply,
    regex: OnceLock<Outcome<Regex>>,
}

impl ConstantPattern {
    /// For the function `name`, if it takes a pattern.
    pub fn new(name: &str) -> Option<Self> {
        let &(_, _, syntax, apply) = FUNCTIONS.iter().find(|it| it.0 == name)?;
        Some(Self { syntax, apply, regex: OnceLock::new() })
    }

    /// Each call must have the same first argument.
    #[inline]
    pub fn run(&self, args: &[Value]) -> Outcome {
        let regex = self.regex.get_or_init(|| self.syntax.compile(&args[0]));
        (self.apply)(regex.as_ref().map_err(String::clone)?, args)
    }
}

#[derive(Default)]
struct Cache {
    all: HashMap<(Syntax, Value), Regex>,
    bytes: usize,
}

fn cached(syntax: Syntax, apply: Apply, args: &[Value]) -> Outcome {
    thread_local!(static CACHE: RefCell<Cache> = RefCell::default());
    CACHE.with_borrow_mut(|cache| {
        let key = (syntax, args[0].clone());
        if let Some(regex) = cache.all.get(&key) {
            return apply(regex, args);
        }
        let regex = syntax.compile(&args[0])?;
        if cache.bytes > CACHED_BYTES {
            *cache = Cache::default();
        }
        // Its searches add about as much again, and a few tables.
        cache.bytes += 2 * regex.memory_usage() + (4 << 10);
        apply(cache.all.entry(key).or_insert(regex), args)
    })
}

fn is_match(regex: &Regex, args: &[Value]) -> Outcome {
    Ok(regex.is_match(&*text(&args[1])?).into())
}

fn captures(regex: &Regex, args: &[Value]) -> Outcome {
    let (whole, mut found) = (text(&args[1])?, regex.create_captures());
    regex.captures(&*whole, &mut found);
    let groups = found.iter().skip(usize::from(found.group_len() > 1));
    Ok(Value::multi(Vec::from_iter(
        groups.map(|it| it.map_or(Value::NIL, |span| Value::string(&whole[span]))),
    )))
}

/// Refuses a replacement with a group that `regex` lacks.
fn check_groups(regex: &Regex, new: &str) -> Outcome<()> {
    let (groups, mut is_known) = (regex.group_info(), true);
    let number = |name: &str| groups.to_index(PatternID::ZERO, name).or(Some(usize::MAX));
    let look = |at, _: &mut String| is_known &= at < groups.group_len(PatternID::ZERO);
    interpolate::string(new, look, number, &mut String::new());
    is_known.then_some(()).ok_or_else(|| {
        format!("`{}` names a group that the pattern lacks; write `${{1}}x` before a letter, and `$$` for a dollar sign", excerpt(new))
    })
}

fn replace(regex: &Regex, args: &[Value]) -> Outcome {
    let (whole, new) = (text(&args[1])?, text(&args[2])?);
    let (mut out, mut copied, groups) = (String::new(), 0, new.matches('$').count());
    if groups > 0 {
        check_groups(regex, &new)?;
    }
    for found in regex.captures_iter(&*whole) {
        let Some(span) = found.get_match() else { continue };
        out.push_str(&whole[std::mem::replace(&mut copied, span.end())..span.start()]);
        check_length(out.len() + new.len() + groups * span.len())?;
        found.interpolate_string_into(&whole, &new, &mut out);
    }
    out.push_str(&whole[copied..]);
    check_length(out.len()).map(|()| Value::string(&out))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_names_only_groups_that_are_there() {
        let run = |new| cached(Syntax::Regex, replace, &["(?<v>a)", "ban", new].map(Value::string));
        assert_eq!(run("${1}x$v$$5").unwrap(), Value::string("baxa$5n"));
        for new in ["$1x", "$2", "${w}"] {
            assert!(run(new).unwrap_err().contains("names a group"), "{new}");
        }
    }
}
