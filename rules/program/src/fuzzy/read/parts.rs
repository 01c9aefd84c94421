//! The parts of a model that all its formats spell alike. `key` is the word before the `words`.

use rete_value::diagnostic::Diagnostic;
use rete_value::functions::Comparison;

use super::Word;
use crate::fuzzy::activation::Activation;
use crate::fuzzy::formula::Formula;
use crate::fuzzy::method::{Defuzzifier, MAX_RESOLUTION, Method};
use crate::fuzzy::terms::{Kind, Term};

pub type Outcome<T = ()> = Result<T, Diagnostic>;

pub fn usage(key: Word, shape: &str) -> Diagnostic {
    key.error(
        format!("this `{}` is not well formed", rete_value::diagnostic::excerpt(key.text)),
        format!("write {shape} after it"),
    )
}

pub fn only<'a>(key: Word, words: &[Word<'a>]) -> Outcome<Word<'a>> {
    if let [only] = words { Ok(*only) } else { Err(usage(key, "one value")) }
}

pub fn range(key: Word, words: &[Word]) -> Outcome<[f64; 2]> {
    match words {
        [low, high] if low.number()? <= high.number()? => Ok([low.number()?, high.number()?]),
        _ => Err(usage(key, "the least value and then the greatest")),
    }
}

/// NaN for none.
pub fn default(word: Word) -> Outcome<f64> {
    if word.is("nan") || word.is("nil") { Ok(f64::NAN) } else { word.number() }
}

pub fn norm<T: Copy>(key: Word, words: &[Word], table: &[(&str, T)]) -> Outcome<Option<T>> {
    if is_none(words) {
        Ok(None)
    } else {
        only(key, words)?.choose("such operator as", table).map(Some)
    }
}

fn is_none(words: &[Word]) -> bool {
    words.len() < 2 && words.iter().all(|word| word.is("none"))
}

fn count(word: Word, most: usize) -> Outcome<usize> {
    let count = word.text.parse().ok().filter(|count| (1..=most).contains(count));
    count.ok_or_else(|| {
        word.error("expected a count", format!("write a whole number from 1 to {most}"))
    })
}

pub fn defuzzifier(key: Word, words: &[Word]) -> Outcome<Option<Defuzzifier>> {
    let Some((name, rest)) = words.split_first().filter(|_| !is_none(words)) else {
        return Ok(None);
    };
    let mut found = Defuzzifier::from(name.choose("defuzzifier", Method::NAMED)?);
    let kinds = [("Automatic", true), ("TakagiSugeno", false), ("Tsukamoto", true)];
    match *rest {
        [] => {}
        [kind] if found.method.is_weighted() => {
            found.is_tsukamoto = kind.choose("inference", &kinds)?
        }
        [resolution] => found.resolution = count(resolution, MAX_RESOLUTION)?,
        _ => return Err(usage(key, "a method, and perhaps its resolution")),
    }
    Ok(Some(found))
}

pub fn activation(key: Word, words: &[Word]) -> Outcome<Activation> {
    use Comparison::{AtLeast, AtMost, Equal, Greater, Less, Unequal};
    let Some((name, rest)) = words.split_first().filter(|_| !is_none(words)) else {
        return Ok(Activation::General);
    };
    let signs = [
        ("<", Less),
        ("<=", AtMost),
        ("==", Equal),
        ("!=", Unequal),
        (">=", AtLeast),
        (">", Greater),
    ];
    let rules = |word: Option<&Word>| word.map_or(Ok(1), |&word| count(word, u32::MAX as usize));
    let least = || rest.get(1).map_or(Ok(0.0), |word| word.number());
    Ok(match (name.text.to_lowercase().as_str(), rest) {
        ("general", []) => Activation::General,
        ("proportional", []) => Activation::Proportional,
        ("threshold", [sign, _]) => {
            Activation::Threshold(sign.choose("comparison", &signs)?, least()?)
        }
        ("first", [] | [_, _]) => Activation::First(rules(rest.first())?, least()?),
        ("last", [] | [_, _]) => Activation::Last(rules(rest.first())?, least()?),
        ("highest", [] | [_]) => Activation::Highest(rules(rest.first())?),
        ("lowest", [] | [_]) => Activation::Lowest(rules(rest.first())?),
        _ => {
            let all = "General, Proportional, Threshold >= DEGREE, First N DEGREE, Last N DEGREE, Highest N or Lowest N";
            return Err(usage(key, all));
        }
    })
}

/// `words` are its kind and its parameters, and `formula` is the text of the latter.
pub fn term<'a>(
    name: Word,
    words: &[Word<'a>],
    formula: impl FnOnce(Word<'a>, Word<'a>) -> Word<'a>,
) -> Outcome<Term> {
    let Some((&word, rest)) = words.split_first() else {
        return Err(usage(name, "a kind of term and its parameters"));
    };
    let (kind, names) = word.choose("kind of term", Kind::NAMED)?;
    if kind == Kind::Function {
        let (first, last) =
            rest.first().zip(rest.last()).ok_or_else(|| usage(word, "a formula"))?;
        return Ok(Term {
            formula: Formula::parse(formula(*first, *last))?,
            ..shape(name, kind, Vec::new())?
        });
    }
    let mut numbers = rest.iter().map(|word| word.number()).collect::<Outcome<Vec<_>>>()?;
    let (wanted, names) = match kind {
        Kind::Discrete => ((numbers.len() & !1).max(2), "pairs of a value and its degree"),
        Kind::Linear => (numbers.len(), ""),
        _ => (names.split(' ').count(), names),
    };
    let has_height = numbers.len() == wanted + 1 && !kind.is_value();
    let height = numbers.pop_if(|_| has_height).unwrap_or(1.0);
    if numbers.len() != wanted {
        return Err(usage(word, names));
    }
    Ok(Term { height, ..shape(name, kind, numbers)? })
}

pub fn shape(name: Word, kind: Kind, parameters: Vec<f64>) -> Outcome<Term> {
    let stride = match kind {
        Kind::Triangle | Kind::Trapezoid => 1,
        Kind::Discrete => 2,
        _ => usize::MAX,
    };
    if !parameters.iter().step_by(stride).is_sorted() {
        return Err(
            name.error("the points of this term are out of order", "write them from left to right")
        );
    }
    Ok(Term::new(name.text, name.span, kind, parameters))
}
