//! What a text must hold to pass a test, so that an index can rule most tests out at once.

use regex_syntax::hir::{Class, Hir, HirKind};

use super::matching::{fold_case, fold_letter, takes_alternatives, text};
use super::patterns::{Syntax, parse};
use crate::value::Value;

/// The most words in a clause that is made by combining others, and in one that lists alternatives.
const MAX_COMBINED: usize = 16;
const MAX_LISTED: usize = 256;
/// The most letters of a class that are taken one by one.
const MAX_LETTERS: usize = 4;

/// Words in folded case, of which a text holds at least one.
pub type Clause = Vec<String>;

/// What every text has that passes some test.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequiredText {
    /// Each of these holds.
    pub clauses: Vec<Clause>,
    /// And it has a match of this regular expression.
    pub regex: Option<String>,
}

impl RequiredText {
    /// For a call of the test `name` with two arguments, of which the one that is no text to be tested is a
    /// constant. It also gives the place of the text.
    pub fn of(name: &str, [first, second]: [Option<&Value>; 2]) -> Option<(usize, Self)> {
        if let Some(syntax) = Syntax::of(name).filter(|_| name.contains("-match")) {
            let source = syntax.source(first?).ok()?;
            let clauses = Words::of(&parse(&source).ok()?).into_clauses();
            return Some((1, Self { clauses, regex: Some(source) }));
        }
        let word = fold_case(text(second?).ok()?).into_owned();
        (takes_alternatives(name) && name != "in-cidr" && !word.is_empty())
            .then(|| (0, Self { clauses: vec![vec![word]], regex: None }))
    }
}

/// The length of the shortest word of `clause`.
pub fn shortest(clause: &Clause) -> usize {
    clause.iter().map(String::len).min().unwrap_or(0)
}

/// What is known of the matches of a part of a regular expression.
enum Words {
    /// Each is one of these.
    Exactly(Clause),
    Holding(Vec<Clause>),
}

impl Words {
    const ANY: Self = Self::Holding(Vec::new());

    fn into_clauses(self) -> Vec<Clause> {
        match self {
            Self::Exactly(words) if shortest(&words) > 0 => vec![words],
            Self::Exactly(_) => Vec::new(),
            Self::Holding(clauses) => clauses,
        }
    }

    fn of(part: &Hir) -> Self {
        match part.kind() {
            HirKind::Empty | HirKind::Look(_) => Self::Exactly(vec![String::new()]),
            HirKind::Literal(literal) => match str::from_utf8(&literal.0) {
                Ok(word) => Self::Exactly(vec![fold_case(word.into()).into_owned()]),
                Err(_) => Self::ANY,
            },
            HirKind::Class(class) => Self::of_class(class).unwrap_or(Self::ANY),
            HirKind::Capture(group) => Self::of(&group.sub),
            HirKind::Repetition(repeated) if repeated.min == 0 => Self::ANY,
            HirKind::Repetition(repeated) => Self::Holding(Self::of(&repeated.sub).into_clauses()),
            HirKind::Concat(parts) => Self::of_sequence(parts),
            HirKind::Alternation(parts) => Self::of_alternatives(parts),
        }
    }

    fn of_class(class: &Class) -> Option<Self> {
        let class = match class {
            Class::Unicode(class) => class.clone(),
            Class::Bytes(class) => class.to_unicode_class()?,
        };
        // No letter has more than four cases.
        let all =
            class.iter().flat_map(|range| range.start()..=range.end()).take(4 * MAX_LETTERS + 1);
        let mut letters = Vec::from_iter(all.map(fold_letter));
        letters.sort_unstable();
        letters.dedup();
        (1..=MAX_LETTERS)
            .contains(&letters.len())
            .then(|| Self::Exactly(letters.into_iter().map(String::from).collect()))
    }

    fn of_sequence(parts: &[Hir]) -> Self {
        let (mut clauses, mut run, mut is_exact) = (Vec::new(), vec![String::new()], true);
        for part in parts {
            let (next, inside) = match Self::of(part) {
                Self::Exactly(words) if run.len() * words.len() <= MAX_COMBINED => {
                    run = run
                        .iter()
                        .flat_map(|a| words.iter().map(move |b| format!("{a}{b}")))
                        .collect();
                    continue;
                }
                Self::Exactly(words) => (words, Vec::new()),
                Self::Holding(inside) => (vec![String::new()], inside),
            };
            clauses.extend(Self::Exactly(std::mem::replace(&mut run, next)).into_clauses());
            clauses.extend(inside);
            is_exact = false;
        }
        if is_exact {
            return Self::Exactly(run);
        }
        clauses.extend(Self::Exactly(run).into_clauses());
        Self::Holding(clauses)
    }

    fn of_alternatives(parts: &[Hir]) -> Self {
        let (mut all, mut is_exact) = (Vec::new(), true);
        for part in parts {
            match Self::of(part) {
                Self::Exactly(words) => all.extend(words),
                Self::Holding(clauses) => {
                    let Some(best) = clauses.into_iter().max_by_key(shortest) else {
                        return Self::ANY;
                    };
                    all.extend(best);
                    is_exact = false;
                }
            }
        }
        match all.len() {
            0..=MAX_LISTED if is_exact => Self::Exactly(all),
            _ => Self::Holding(Self::Exactly(all).into_clauses()),
        }
    }
}
