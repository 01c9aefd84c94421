//! The FuzzyLite Language: lines of `KEY: VALUE`, each of which belongs to the heading before it.

use rete_value::diagnostic::Diagnostic;

use super::parts::{self, Outcome};
use super::{Word, sentence};
use crate::fuzzy::draft::{Block, Draft, Output, Variable};
use crate::fuzzy::norms::{SNorm, TNorm};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Engine,
    Input,
    Output,
    Block,
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Heading(Section),
    Description,
    Enabled,
    Range,
    LockRange,
    Term,
    Aggregation,
    Defuzzifier,
    Default,
    LockPrevious,
    Conjunction,
    Disjunction,
    Implication,
    Activation,
    Rule,
}

/// Second spellings are those of earlier versions.
const KEYS: &[(&str, Key)] = &[
    ("rule", Key::Rule),
    ("term", Key::Term),
    ("Engine", Key::Heading(Section::Engine)),
    ("InputVariable", Key::Heading(Section::Input)),
    ("OutputVariable", Key::Heading(Section::Output)),
    ("RuleBlock", Key::Heading(Section::Block)),
    ("description", Key::Description),
    ("enabled", Key::Enabled),
    ("range", Key::Range),
    ("lock-range", Key::LockRange),
    ("aggregation accumulation", Key::Aggregation),
    ("defuzzifier", Key::Defuzzifier),
    ("default", Key::Default),
    ("lock-previous lock-valid", Key::LockPrevious),
    ("conjunction", Key::Conjunction),
    ("disjunction", Key::Disjunction),
    ("implication", Key::Implication),
    ("activation", Key::Activation),
];

struct Line<'a> {
    key: Key,
    name: Word<'a>,
    value: Word<'a>,
}

fn lines(whole: Word<'_>) -> impl Iterator<Item = Outcome<Line<'_>>> {
    let mut start = 0;
    whole.text.split(['\n', '\r']).filter_map(move |text| {
        let line = whole.part(start..start + text.find('#').unwrap_or(text.len()));
        start += text.len() + 1;
        let mut words = line.split(&[":"]);
        let name = words.next()?;
        let Some(colon) = words.next().filter(|word| word.is(":")) else {
            return Some(Err(name.error("expected a `:` after this", "each line is `KEY: VALUE`")));
        };
        let value = line.part((colon.span.end - line.span.start) as usize..line.text.len());
        Some(name.choose("key", KEYS).map(|key| Line { key, name, value }))
    })
}

pub fn read(whole: Word, errors: &mut Vec<Diagnostic>) -> Outcome<Draft> {
    let (mut draft, mut section, mut words) = (Draft::default(), Section::Engine, Vec::new());
    for line in lines(whole) {
        let line = line?;
        words.clear();
        words.extend(line.value.split(if line.key == Key::Rule { &["(", ")"] } else { &[] }));
        let Draft { inputs, outputs, blocks, .. } = &mut draft;
        match (line.key, section) {
            (Key::Heading(next), _) => {
                section = next;
                match next {
                    Section::Engine => {}
                    Section::Input => _ = draft.add_input(parts::only(line.name, &words)?)?,
                    Section::Output => _ = draft.add_output(parts::only(line.name, &words)?)?,
                    Section::Block => blocks.push(Block::default()),
                }
            }
            (Key::Description, _) => {}
            (Key::Rule, Section::Block) => {
                let label = draft.next_label();
                errors.extend(sentence::add(&mut draft, line.name, label, &words).err());
            }
            (_, Section::Input) if let Some(it) = inputs.last_mut() => {
                line.set_variable(it, &words)?
            }
            (_, Section::Output) if let Some(it) = outputs.last_mut() => {
                line.set_output(it, &words)?
            }
            (_, Section::Block) if let Some(it) = blocks.last_mut() => {
                line.set_block(it, &words)?
            }
            _ => return Err(line.misplaced()),
        }
    }
    Ok(draft)
}

impl<'a> Line<'a> {
    fn misplaced(&self) -> Diagnostic {
        let message = format!("`{}` does not belong under this heading", self.name.text);
        self.name.error(message, "move it under its InputVariable, OutputVariable or RuleBlock")
    }

    fn flag(&self, words: &[Word]) -> Outcome<bool> {
        parts::only(self.name, words)?.choose("truth value", &[("true", true), ("false", false)])
    }

    fn set_variable(&self, variable: &mut Variable, words: &[Word<'a>]) -> Outcome {
        match (self.key, words) {
            (Key::Enabled, _) => variable.enabled = self.flag(words)?,
            (Key::Range, _) => variable.range = parts::range(self.name, words)?,
            (Key::LockRange, _) => variable.locks_range = self.flag(words)?,
            (Key::Term, [name, rest @ ..]) => {
                variable.add_term(parts::term(*name, rest, |a, b| self.value.between(a, b))?)?
            }
            (Key::Term, []) => {
                return Err(parts::usage(self.name, "a name, a kind and parameters"));
            }
            _ => return Err(self.misplaced()),
        }
        Ok(())
    }

    fn set_output(&self, output: &mut Output, words: &[Word<'a>]) -> Outcome {
        match self.key {
            Key::Aggregation => output.aggregation = parts::norm(self.name, words, SNorm::NAMED)?,
            Key::Defuzzifier => output.defuzzifier = parts::defuzzifier(self.name, words)?,
            Key::Default => output.default = parts::default(parts::only(self.name, words)?)?,
            Key::LockPrevious => output.locks_previous = self.flag(words)?,
            _ => self.set_variable(&mut output.variable, words)?,
        }
        Ok(())
    }

    fn set_block(&self, block: &mut Block, words: &[Word]) -> Outcome {
        let t_norm = || parts::norm(self.name, words, TNorm::NAMED);
        match self.key {
            Key::Enabled => block.disabled = !self.flag(words)?,
            Key::Conjunction => block.conjunction = t_norm()?,
            Key::Disjunction => block.disjunction = parts::norm(self.name, words, SNorm::NAMED)?,
            Key::Implication => block.implication = t_norm()?,
            // Before version 6, that was its name.
            Key::Activation if let Ok(Some(norm)) = t_norm() => block.implication = Some(norm),
            Key::Activation => block.activation = parts::activation(self.name, words)?,
            _ => return Err(self.misplaced()),
        }
        Ok(())
    }
}
