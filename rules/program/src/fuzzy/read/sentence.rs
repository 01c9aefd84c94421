//! A rule as FLL and FCL write it: `if A is B and ... then C is D with 0.5`.

use rete_value::Value;
use rete_value::diagnostic::Diagnostic;
use rete_value::lexer::MAX_DEPTH;

use super::Word;
use super::parts::Outcome;
use crate::fuzzy::draft::{Draft, Rule, Step};

const USAGE: &str =
    "write `if VARIABLE is TERM and ... then VARIABLE is TERM`, and perhaps `with WEIGHT`";
const STOPS: [&str; 8] = ["and", "or", "then", "with", "is", "(", ")", ","];

struct Parser<'a, 'w> {
    draft: &'a mut Draft,
    rest: &'w [Word<'w>],
    /// Where an error is shown once the words have run out.
    last: Word<'w>,
    steps: Vec<Step>,
}

/// Adds the rule in `words`, which follow `key`, to the last block. Each part of its conclusion
/// after a comma has its own weight, and so is a rule of its own.
pub fn add(draft: &mut Draft, key: Word, label: Value, words: &[Word]) -> Outcome {
    let mut parser =
        Parser { draft, rest: words, last: *words.last().unwrap_or(&key), steps: Vec::new() };
    parser.expect("if")?;
    parser.either(0)?;
    parser.expect("then")?;
    loop {
        let mut conclusions = smallvec::SmallVec::new();
        while conclusions.is_empty() || parser.take("and") {
            let (variable, words) = parser.proposition()?;
            conclusions.push(parser.draft.conclusion(variable, words)?);
        }
        let weight = if parser.take("with") { parser.word("a weight")?.number()? } else { 1.0 };
        let goes_on = parser.take(",");
        if !goes_on && !parser.rest.is_empty() {
            return Err(parser.unexpected("the end of the rule"));
        }
        let steps = if goes_on { parser.steps.clone() } else { std::mem::take(&mut parser.steps) };
        let block = parser.draft.blocks.last_mut().expect("a rule stands in a block");
        block.rules.push(Rule { label: label.clone(), span: key.span, steps, conclusions, weight });
        if !goes_on {
            return Ok(());
        }
    }
}

impl<'w> Parser<'_, 'w> {
    fn unexpected(&self, wanted: &str) -> Diagnostic {
        match self.rest.first() {
            Some(word) => word.error(format!("expected {wanted} here"), USAGE),
            None => self.last.error(format!("expected {wanted} after this"), USAGE),
        }
    }

    fn take(&mut self, keyword: &str) -> bool {
        let found = self.rest.first().is_some_and(|word| word.is(keyword));
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expect(&mut self, keyword: &str) -> Outcome {
        if self.take(keyword) { Ok(()) } else { Err(self.unexpected(&format!("`{keyword}`"))) }
    }

    fn word(&mut self, what: &str) -> Outcome<Word<'w>> {
        match self.rest.split_first() {
            Some((word, rest)) if !STOPS.iter().any(|stop| word.is(stop)) => {
                self.rest = rest;
                Ok(*word)
            }
            _ => Err(self.unexpected(what)),
        }
    }

    /// A variable, and its hedges and term.
    fn proposition(&mut self) -> Outcome<(Word<'w>, &'w [Word<'w>])> {
        let variable = self.word("a variable")?;
        self.expect("is")?;
        let count =
            self.rest.iter().take_while(|word| !STOPS.iter().any(|stop| word.is(stop))).count();
        let (words, rest) = self.rest.split_at(count);
        if let (Some(next), true) = (words.last(), rest.first().is_some_and(|word| word.is("is"))) {
            return Err(next.error("expected `and`, `or` or `then` before this", USAGE));
        }
        self.rest = rest;
        Ok((variable, words))
    }

    fn either(&mut self, depth: usize) -> Outcome {
        self.both(depth)?;
        while self.take("or") {
            self.both(depth)?;
            self.steps.push(Step::Or);
        }
        Ok(())
    }

    fn both(&mut self, depth: usize) -> Outcome {
        self.operand(depth)?;
        while self.take("and") {
            self.operand(depth)?;
            self.steps.push(Step::And);
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Outcome {
        if depth > MAX_DEPTH {
            return Err(self
                .last
                .error(format!("this rule is nested more than {MAX_DEPTH} deep"), "split it"));
        }
        if self.take("(") {
            return self.either(depth + 1).and_then(|()| self.expect(")"));
        }
        let step = if self.take("not") {
            self.operand(depth + 1).map(|()| Step::Not)?
        } else {
            let (variable, words) = self.proposition()?;
            self.draft.condition(variable, words)?
        };
        self.steps.push(step);
        Ok(())
    }
}
