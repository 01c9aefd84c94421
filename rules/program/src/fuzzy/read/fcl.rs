//! The Fuzzy Control Language of IEC 61131-7, with what FuzzyLite and jFuzzyLogic add to it.

use rete_value::Value;
use rete_value::diagnostic::Diagnostic;

use super::parts::{self, Outcome};
use super::{Word, sentence};
use crate::fuzzy::draft::{Block, Draft, Output, Variable};
use crate::fuzzy::method::Method;
use crate::fuzzy::norms::{SNorm, TNorm};
use crate::fuzzy::terms::{Kind, Term};

const SIGNS: &[&str] = &[":=", "..", ":", ";", "(", ")", ",", "|"];
/// A statement ends before one of these even without its `;`.
const STARTS: [&str; 8] = ["RULE", "TERM", "RANGE", "METHOD", "ACCU", "ACT", "DEFAULT", "LOCK"];

/// `text` with spaces in place of its comments.
fn without_comments(whole: Word) -> Outcome<String> {
    let mut kept = String::with_capacity(whole.text.len());
    while let Some(sign) = whole.text[kept.len()..].chars().next() {
        let (at, rest) = (kept.len(), &whole.text[kept.len()..]);
        let length = match rest.get(..2) {
            Some("//") => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            Some(open @ ("(*" | "/*")) => {
                let close = if open == "(*" { "*)" } else { "*/" };
                let never = || {
                    whole
                        .part(at..at + 2)
                        .error("this comment never ends", format!("add `{close}`"))
                };
                rest[2..].find(close).ok_or_else(never)? + 4
            }
            _ => {
                kept.push(sign);
                continue;
            }
        };
        kept.extend(std::iter::repeat_n(' ', length));
    }
    Ok(kept)
}

struct Reader<'a> {
    whole: Word<'a>,
    draft: Draft,
}

/// A section such as `FUZZIFY x ... END_FUZZIFY`.
struct Section<'a> {
    keyword: Word<'a>,
    words: &'a [Word<'a>],
}

fn sections<'a>(mut words: &'a [Word<'a>]) -> Outcome<Vec<Section<'a>>> {
    const ENDS: &[(&str, &str)] = &[
        ("VAR_INPUT VAR_OUTPUT VAR", "END_VAR"),
        ("FUZZIFY", "END_FUZZIFY"),
        ("DEFUZZIFY", "END_DEFUZZIFY"),
        ("RULEBLOCK", "END_RULEBLOCK"),
        ("OPTIONS OPTION", "END_OPTIONS"),
    ];
    let (mut all, mut blocks) = (Vec::new(), 0);
    while let Some(&keyword) = words.split_off_first() {
        if keyword.is("FUNCTION_BLOCK") {
            blocks += 1;
            if blocks > 1 {
                return Err(keyword.error(
                    "this is a second FUNCTION_BLOCK",
                    "give each its own file and `deffuzzy`",
                ));
            }
            words = &words
                [words.iter().take(1).filter(|name| name.choose("", ENDS).is_err()).count()..];
        } else if !keyword.is("END_FUNCTION_BLOCK") && !keyword.is(";") {
            let end = keyword.choose("section", ENDS)?;
            let is_end =
                |word: &Word| ENDS.iter().any(|(_, end)| word.is(end)) || word.is("END_OPTION");
            let length = words
                .iter()
                .position(is_end)
                .filter(|&at| end.starts_with(&words[at].text.to_uppercase()));
            let length = length
                .ok_or_else(|| keyword.error("this section never ends", format!("add `{end}`")))?;
            all.push(Section { keyword, words: &words[..length] });
            words = &words[length + 1..];
        }
    }
    Ok(all)
}

/// Each statement of `words` as its first word and the others.
fn statements<'a>(words: &'a [Word<'a>]) -> impl Iterator<Item = (Word<'a>, &'a [Word<'a>])> {
    let mut rest = words;
    std::iter::from_fn(move || {
        rest = &rest[rest.iter().position(|word| !word.is(";"))?..];
        // A variable or a term may have the name of a keyword, but is not followed by `:` or `:=`.
        let starts = |at: usize| {
            let is_named = rest[at].is("RULE") || rest[at].is("TERM");
            let sign = rest.get(at + 1 + usize::from(is_named));
            at > 1
                && STARTS.iter().any(|it| rest[at].is(it))
                && sign.is_some_and(|it| it.text.starts_with(':'))
        };
        let length =
            (1..rest.len()).find(|&at| rest[at].is(";") || starts(at)).unwrap_or(rest.len());
        let (first, others) = rest.split_off(..length)?.split_first()?;
        Some((*first, others))
    })
}

/// The words that are not signs.
fn values<'a>(words: &[Word<'a>]) -> Vec<Word<'a>> {
    words.iter().copied().filter(|word| !SIGNS.contains(&word.text)).collect()
}

pub fn read(whole: Word, errors: &mut Vec<Diagnostic>) -> Outcome<Draft> {
    let text = without_comments(whole)?;
    let whole = Word { text: &text, ..whole };
    let words: Vec<_> = whole.split(SIGNS).collect();
    let (sections, mut reader) = (sections(&words)?, Reader { whole, draft: Draft::default() });
    let of =
        |keyword: &'static str| sections.iter().filter(move |section| section.keyword.is(keyword));
    of("VAR_INPUT").chain(of("VAR_OUTPUT")).try_for_each(|section| reader.declare(section))?;
    of("FUZZIFY").chain(of("DEFUZZIFY")).try_for_each(|section| reader.describe(section))?;
    of("RULEBLOCK").try_for_each(|section| reader.block(section, errors))?;
    reader.draft.outputs.iter_mut().try_for_each(complete)?;
    Ok(reader.draft)
}

/// Fills in what the standard leaves optional.
fn complete(output: &mut Output) -> Outcome {
    let Variable { terms, range, .. } = &mut output.variable;
    output.aggregation.get_or_insert(SNorm::Maximum);
    let defuzzifier = output.defuzzifier.get_or_insert(Method::Centroid.into());
    if defuzzifier.method == Method::Centroid
        && terms.iter().all(|term| term.kind == Kind::Constant)
    {
        *defuzzifier = Method::WeightedAverage.into();
    }
    // A constant from 0 to 1 may be a level degree, as it is for FuzzyLite.
    let is_singleton =
        |term: &&Term| term.kind == Kind::Constant && !(0.0..=1.0).contains(&term.parameters[0]);
    if let Some(term) =
        terms.iter().find(is_singleton).filter(|_| !defuzzifier.method.is_weighted())
    {
        let help = "use `METHOD : COGS;` with singletons alone, or give this term points";
        return Err(Diagnostic::new(
            term.span,
            "this METHOD samples a set, and a singleton has no area",
        )
        .help(help));
    }
    let points = |term: &Term| match term.kind {
        Kind::Discrete => Some(Vec::from_iter(term.parameters.iter().copied().step_by(2))),
        Kind::Triangle | Kind::Trapezoid => Some(term.parameters.clone()),
        _ => None,
    };
    if range.iter().all(|end| end.is_infinite())
        && let Some(all) = terms.iter().map(points).collect::<Option<Vec<_>>>()
    {
        let ends = all.concat().into_iter().map(|point| [point; 2]);
        *range = ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or(*range);
    }
    Ok(())
}

impl<'a> Reader<'a> {
    fn declare(&mut self, section: &Section) -> Outcome {
        for declaration in section.words.split_inclusive(|word| word.is(";")) {
            let names = declaration.split(|word| word.is(":")).next().unwrap_or_default();
            let is_whole = match declaration[names.len()..] {
                [_, _, end] => end.is(";"),
                [_, _, sign, _, end] => sign.is(":=") && end.is(";"),
                _ => false,
            };
            if !is_whole {
                return Err(declaration[0]
                    .error("this declaration is not well formed", "write `NAME : REAL;`"));
            }
            for name in values(names) {
                match section.keyword.is("VAR_INPUT") {
                    true => _ = self.draft.add_input(name)?,
                    false => _ = self.draft.add_output(name)?,
                }
            }
        }
        Ok(())
    }

    fn describe(&mut self, &Section { keyword, words }: &Section<'a>) -> Outcome {
        let (name, words) =
            words.split_first().ok_or_else(|| parts::usage(keyword, "a variable"))?;
        let Draft { inputs, outputs, .. } = &mut self.draft;
        if keyword.is("FUZZIFY") {
            let (at, _) =
                name.find(inputs.iter(), |it| &it.name, || "VAR_INPUT has no".to_owned())?;
            let variable = &mut inputs[at];
            statements(words)
                .try_for_each(|(key, words)| set_variable(variable, self.whole, key, words))?;
            // A number alone is a singleton.
            for term in variable.terms.iter_mut().filter(|term| term.kind == Kind::Constant) {
                (term.kind, term.parameters) = (Kind::Rectangle, term.parameters.repeat(2));
            }
            return Ok(());
        }
        let (at, _) =
            name.find(outputs.iter(), |it| &it.variable.name, || "VAR_OUTPUT has no".to_owned())?;
        outputs[at].variable.span = name.span;
        statements(words)
            .try_for_each(|(key, words)| set_output(&mut outputs[at], self.whole, key, words))
    }

    fn block(
        &mut self,
        &Section { keyword, words }: &Section<'a>,
        errors: &mut Vec<Diagnostic>,
    ) -> Outcome {
        let is_key = |at: usize| {
            words.get(at).is_some_and(|it| it.is("RULE"))
                || words.get(at + 1).is_some_and(|it| it.is(":"))
        };
        let (mut block, mut accumulation) = (Block::default(), None);
        self.draft.blocks.push(Block::default());
        for (key, words) in statements(&words[usize::from(!is_key(0)).min(words.len())..]) {
            match (key.text.to_uppercase().as_str(), words) {
                ("RULE", [name, colon, words @ ..]) if colon.is(":") => {
                    let label =
                        name.text.parse().map_or_else(|_| Value::symbol(name.text), Value::int);
                    errors.extend(sentence::add(&mut self.draft, key, label, words).err());
                }
                ("RULE", _) => errors.push(parts::usage(key, "a number, `:` and the rule")),
                ("AND", _) => block.conjunction = parts::norm(key, &values(words), TNorm::NAMED)?,
                ("OR", _) => block.disjunction = parts::norm(key, &values(words), SNorm::NAMED)?,
                ("ACT", _) => block.implication = parts::norm(key, &values(words), TNorm::NAMED)?,
                ("ACCU", _) => accumulation = parts::norm(key, &values(words), SNorm::NAMED)?,
                ("ENABLED", _) => block.disabled = !flag(key, words)?,
                _ => {
                    return Err(key.error(
                        format!("this does not belong in a {}", keyword.text),
                        "write AND, OR, ACT, ACCU or RULE",
                    ));
                }
            }
        }
        block.rules = self.draft.blocks.pop().unwrap_or_default().rules;
        let stated = |&(and, or): &(TNorm, SNorm)| {
            block.conjunction.map_or(block.disjunction == Some(or), |it| it == and)
        };
        let (and, or) = TNorm::DUALS.into_iter().find(stated).unwrap_or(TNorm::DUALS[0]);
        block.conjunction.get_or_insert(and);
        block.disjunction.get_or_insert(or);
        block.implication.get_or_insert(TNorm::Minimum);
        for conclusion in
            block.rules.iter().flat_map(|rule| &rule.conclusions).filter(|_| accumulation.is_some())
        {
            let output = &mut self.draft.outputs[conclusion.variable as usize];
            (output.aggregation, output.weighs_terms) = (accumulation, true);
        }
        self.draft.blocks.push(block);
        Ok(())
    }
}

fn flag(key: Word, words: &[Word]) -> Outcome<bool> {
    parts::only(key, &values(words))?.choose("truth value", &[("TRUE", true), ("FALSE", false)])
}

fn term<'a>(whole: Word<'a>, name: Word, words: &[Word<'a>]) -> Outcome<Term> {
    let numbers =
        |words| values(words).iter().map(|word| word.number()).collect::<Outcome<Vec<_>>>();
    match words {
        [open, ..] if open.is("(") => {
            let is_pair =
                |it: &[Word]| matches!(it, [a, _, b, _, c] if a.is("(") && b.is(",") && c.is(")"));
            let is_well_formed = words
                .split_inclusive(|it| it.is(")"))
                .all(|it| is_pair(&it[usize::from(it[0].is(","))..]));
            let points = is_well_formed.then(|| numbers(words));
            parts::shape(
                name,
                Kind::Discrete,
                points.ok_or_else(|| {
                    parts::usage(name, "`:=` and points such as `(0, 1) (5, 0)`")
                })??,
            )
        }
        [_] => parts::shape(name, Kind::Constant, numbers(words)?),
        [kind, rest @ ..]
            if kind.is("gbell")
                && let [width, slope, centre] = numbers(rest)?[..] =>
        {
            parts::shape(name, Kind::Bell, vec![centre, width, slope])
        }
        [kind, rest @ ..]
            if kind.is("sigm")
                && let [slope, inflection] = numbers(rest)?[..] =>
        {
            parts::shape(name, Kind::Sigmoid, vec![inflection, slope])
        }
        _ => parts::term(name, words, |first, last| whole.between(first, last)),
    }
}

fn set_variable<'a>(
    variable: &mut Variable,
    whole: Word<'a>,
    key: Word,
    words: &[Word<'a>],
) -> Outcome {
    match (key.text.to_uppercase().as_str(), words) {
        ("TERM", [name, sign, rest @ ..]) if sign.is(":=") => {
            variable.add_term(term(whole, *name, rest)?)?
        }
        ("TERM", _) => return Err(parts::usage(key, "a name, `:=` and its points")),
        ("RANGE", _) => variable.range = parts::range(key, &values(words))?,
        ("ENABLED", _) => variable.enabled = flag(key, words)?,
        _ => {
            return Err(key.error(
                "this does not belong to a variable",
                "write TERM or RANGE; for an output also METHOD, ACCU, DEFAULT or LOCK",
            ));
        }
    }
    Ok(())
}

fn set_output<'a>(output: &mut Output, whole: Word<'a>, key: Word, words: &[Word<'a>]) -> Outcome {
    match key.text.to_uppercase().as_str() {
        "METHOD" => output.defuzzifier = parts::defuzzifier(key, &values(words))?,
        "ACCU" => output.aggregation = parts::norm(key, &values(words), SNorm::NAMED)?,
        "DEFAULT" if words.iter().any(|word| word.is(",")) => {
            return Err(parts::usage(key, "`:=` and NC or one number, such as 0.5,"));
        }
        "DEFAULT" | "LOCK" => {
            for word in values(words) {
                match word.text.to_uppercase().as_str() {
                    "NC" | "PREVIOUS" | "VALID" => output.locks_previous = true,
                    "RANGE" => output.variable.locks_range = true,
                    _ if key.is("LOCK") => {
                        return Err(parts::usage(key, "`:` and PREVIOUS or RANGE"));
                    }
                    _ => output.default = parts::default(word)?,
                }
            }
        }
        _ => set_variable(&mut output.variable, whole, key, words)?,
    }
    Ok(())
}
