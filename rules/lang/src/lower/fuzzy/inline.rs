//! The variables, rules and operators that a `deffuzzy` writes in the rule language.

use rete_program::fuzzy::draft::{Block, Draft, Output, Rule, Step, Variable};
use rete_program::fuzzy::method::Method;
use rete_program::fuzzy::norms::{SNorm, TNorm};
use rete_program::fuzzy::read::parts::{self, Outcome};
use rete_program::fuzzy::temporal::{Temporal, Tense};
use rete_program::fuzzy::word::Word;
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Source};

use crate::lower::windows::{duration, length, usage};
use crate::syntax::Form;

/// How many times a changing value is evaluated on its way, unless `refresh` says.
const REFRESHES: i64 = 10;

const TENSES: [(&str, Tense); 3] = [
    ("occurred", Tense::Occurred),
    ("persists", Tense::Persists),
    ("strictly-persists", Tense::StrictlyPersists),
];

/// Adds to a model, which may have come from a file.
pub(crate) struct Inline<'a> {
    pub sources: &'a [Source],
    pub draft: Draft,
    pub refresh: Option<i64>,
}

impl<'a> Inline<'a> {
    /// A string stands for its text.
    fn word(&self, form: &'a Form) -> Word<'a> {
        let (text, span) = (&self.sources[form.span.file as usize].text, form.span);
        let written = &text[span.start as usize..span.end as usize];
        Word { text: form.literal().and_then(Value::as_text).unwrap_or(written), span }
    }

    /// The first word of a list, and the others.
    fn words(&self, form: &'a Form) -> Outcome<(Word<'a>, Vec<Word<'a>>)> {
        let (first, rest) = form.list().and_then(<[Form]>::split_first).ok_or_else(|| {
            self.word(form).error(
                "expected a list here",
                "write it in brackets, as in `(temperature very hot)`",
            )
        })?;
        Ok((self.word(first), rest.iter().map(|form| self.word(form)).collect()))
    }

    /// Reads an `(input ...)` or an `(output ...)`.
    pub fn variable(&mut self, form: &'a Form) -> Outcome {
        let Some((keyword, [name, items @ ..])) =
            form.call().filter(|(_, rest)| rest.first().is_some_and(|it| it.symbol().is_some()))
        else {
            return Err(usage(form, "NAME (range LOW HIGH) (term NAME KIND NUMBER...)..."));
        };
        let (name, items) = (
            self.word(name),
            items.iter().map(|item| self.words(item)).collect::<Outcome<Vec<_>>>()?,
        );
        if keyword == "input" {
            let variable = self.draft.add_input(name)?;
            return items.iter().try_for_each(|(key, words)| set_variable(variable, *key, words));
        }
        let output = self.draft.add_output(name)?;
        output.aggregation = Some(SNorm::Maximum);
        items.iter().try_for_each(|(key, words)| set_output(output, *key, words))?;
        let is_sugeno = output.variable.terms.iter().all(|term| term.kind.is_value());
        output.defuzzifier.get_or_insert(
            if is_sugeno { Method::WeightedAverage } else { Method::Centroid }.into(),
        );
        Ok(())
    }

    /// Reads the `(rule ...)` forms as one block, and gives their errors.
    pub fn rules(&mut self, forms: impl Iterator<Item = &'a Form>) -> Vec<Diagnostic> {
        let (conjunction, disjunction) = (Some(TNorm::Minimum), Some(SNorm::Maximum));
        self.draft.blocks.push(Block {
            conjunction,
            disjunction,
            implication: conjunction,
            ..Block::default()
        });
        forms.filter_map(|form| self.rule(form).err()).collect()
    }

    fn rule(&mut self, form: &'a Form) -> Outcome {
        let mut items = form.call().unwrap_or_default().1;
        let name = items.first().filter(|it| it.symbol() != Some("=>")).and_then(Form::literal);
        items = &items[usize::from(name.is_some())..];
        let misshapen = || usage(form, "NAME CONDITION... => (OUTPUT TERM)...");
        let arrow = items
            .iter()
            .position(|it| it.symbol() == Some("=>"))
            .filter(|&at| at > 0)
            .ok_or_else(misshapen)?;
        let label = name.cloned().unwrap_or_else(|| self.draft.next_label());
        let mut rule = Rule {
            label,
            span: form.head_span(),
            steps: Vec::new(),
            conclusions: Default::default(),
            weight: 1.0,
        };
        self.all(&items[..arrow], Step::And, &mut rule.steps)?;
        for item in &items[arrow + 1..] {
            match self.words(item)? {
                (key, words) if key.is("with") => {
                    rule.weight = parts::only(key, &words)?.number()?
                }
                (variable, words) => {
                    rule.conclusions.push(self.draft.conclusion(variable, &words)?)
                }
            }
        }
        let block = self.draft.blocks.last_mut().filter(|_| !rule.conclusions.is_empty());
        block.map(|block| block.rules.push(rule)).ok_or_else(misshapen)
    }

    fn all(&mut self, forms: &'a [Form], join: Step, steps: &mut Vec<Step>) -> Outcome {
        for (at, form) in forms.iter().enumerate() {
            self.condition(form, steps)?;
            steps.extend((at > 0).then_some(join));
        }
        Ok(())
    }

    fn condition(&mut self, form: &'a Form, steps: &mut Vec<Step>) -> Outcome {
        let (head, args) = form.call().unwrap_or_default();
        let step = match (head, args, TENSES.iter().find(|(name, _)| *name == head)) {
            ("and", [_, ..], _) => return self.all(args, Step::And, steps),
            ("or", [_, ..], _) => return self.all(args, Step::Or, steps),
            ("not", [inner], _) => self.condition(inner, steps).map(|()| Step::Not)?,
            ("and" | "or" | "not", ..) => return Err(usage(form, "CONDITION")),
            (_, [scope, inner @ ..], Some(&(_, tense))) if !inner.is_empty() => {
                self.all(inner, Step::And, steps)?;
                self.draft.temporals.push(self.temporal(tense, scope)?);
                Step::Temporal(self.draft.temporals.len() as u32 - 1)
            }
            (.., Some(_)) => return Err(usage(form, "DURATION CONDITION...")),
            _ => self
                .words(form)
                .and_then(|(variable, words)| self.draft.condition(variable, &words))?,
        };
        steps.push(step);
        Ok(())
    }

    fn temporal(&self, tense: Tense, scope: &Form) -> Outcome<Temporal> {
        let (full, limit) = match scope.call() {
            Some(("fading", [full, limit])) if duration(full)? < duration(limit)? => {
                (duration(full)?, duration(limit)?)
            }
            Some(("fading", _)) => return Err(usage(scope, "DURATION LONGER-DURATION")),
            _ => (length(scope)?, length(scope)?),
        };
        let changing = if tense == Tense::Persists { limit } else { limit - full };
        Ok(Temporal {
            tense,
            full,
            limit,
            refresh: self.refresh.unwrap_or((changing / REFRESHES).max(1)),
        })
    }

    /// Puts the items of an `(operators ...)` in place of those of every block and output.
    pub fn operators(&mut self, form: &'a Form) -> Outcome {
        for item in form.call().unwrap_or_default().1 {
            let (key, words) = self.words(item)?;
            let Draft { blocks, outputs, .. } = &mut self.draft;
            let known = ["and", "or", "implication", "activation", "aggregation", "defuzzifier"];
            let name = key.choose("operator", &known.map(|name| (name, name)))?;
            for block in blocks {
                match name {
                    "and" => block.conjunction = parts::norm(key, &words, TNorm::NAMED)?,
                    "or" => block.disjunction = parts::norm(key, &words, SNorm::NAMED)?,
                    "implication" => block.implication = parts::norm(key, &words, TNorm::NAMED)?,
                    "activation" => block.activation = parts::activation(key, &words)?,
                    _ => {}
                }
            }
            if matches!(name, "aggregation" | "defuzzifier") {
                outputs.iter_mut().try_for_each(|output| {
                    set_output(output, Word { text: name, ..key }, &words)
                })?;
            }
        }
        Ok(())
    }
}

fn set_variable(variable: &mut Variable, key: Word, words: &[Word]) -> Outcome {
    match (key.text, words) {
        ("range", _) => variable.range = parts::range(key, words)?,
        ("lock-range", []) => variable.locks_range = true,
        ("term", [_, kind, _, extra, ..]) if kind.is("function") => {
            return Err(
                extra.error("a formula is one string", "write `(term NAME function \"2 * x\")`")
            );
        }
        ("term", [name, rest @ ..]) => {
            variable.add_term(parts::term(*name, rest, |formula, _| formula)?)?
        }
        _ => {
            let help = "write `(range LOW HIGH)`, `(lock-range)` or `(term NAME KIND NUMBER...)`; for an output also \
                        `(default X)`, `(lock-previous)`, `(aggregation NORM)` or `(defuzzifier METHOD)`";
            return Err(key.error("this does not belong to a variable", help));
        }
    }
    Ok(())
}

fn set_output(output: &mut Output, key: Word, words: &[Word]) -> Outcome {
    match (key.text, words) {
        ("default", _) => output.default = parts::default(parts::only(key, words)?)?,
        ("lock-previous", []) => output.locks_previous = true,
        ("aggregation", _) => output.aggregation = parts::norm(key, words, SNorm::NAMED)?,
        ("defuzzifier", _) => output.defuzzifier = parts::defuzzifier(key, words)?,
        _ => set_variable(&mut output.variable, key, words)?,
    }
    Ok(())
}
