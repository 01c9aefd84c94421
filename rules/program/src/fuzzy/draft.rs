//! A model as it is written, whatever its format.

use hashbrown::HashMap;
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Span};
use smallvec::SmallVec;

use super::activation::Activation;
use super::method::Defuzzifier;
use super::norms::{Hedge, SNorm, TNorm};
use super::temporal::Temporal;
use super::terms::Term;
use super::word::Word;

#[derive(Default)]
pub struct Draft {
    pub inputs: Vec<Variable>,
    pub outputs: Vec<Output>,
    pub blocks: Vec<Block>,
    /// What the steps of rules refer to, each once.
    pub propositions: Vec<Proposition>,
    numbers: HashMap<Proposition, u32>,
    pub temporals: Vec<Temporal>,
}

#[derive(Debug)]
pub struct Variable {
    pub name: String,
    pub span: Span,
    pub enabled: bool,
    pub range: [f64; 2],
    pub locks_range: bool,
    pub terms: Vec<Term>,
}

#[derive(Debug)]
pub struct Output {
    pub variable: Variable,
    pub aggregation: Option<SNorm>,
    pub defuzzifier: Option<Defuzzifier>,
    /// Whether a weighted method aggregates the conclusions of each term first, as IEC 61131-7 does.
    pub weighs_terms: bool,
    pub default: f64,
    pub locks_previous: bool,
}

#[derive(Debug, Default)]
pub struct Block {
    pub disabled: bool,
    pub conjunction: Option<TNorm>,
    pub disjunction: Option<SNorm>,
    pub implication: Option<TNorm>,
    pub activation: Activation,
    pub rules: Vec<Rule>,
}

#[derive(Debug)]
pub struct Rule {
    /// Its name or number.
    pub label: Value,
    pub span: Span,
    /// Its condition in postfix order.
    pub steps: Vec<Step>,
    pub conclusions: SmallVec<[Proposition; 1]>,
    pub weight: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Is(u32),
    And,
    Or,
    Not,
    Temporal(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposition {
    pub is_output: bool,
    pub variable: u32,
    pub hedges: SmallVec<[Hedge; 8]>,
    /// None after `any`.
    pub term: Option<u32>,
}

impl Variable {
    pub fn new(name: Word) -> Self {
        let (range, terms) = ([f64::NEG_INFINITY, f64::INFINITY], Vec::new());
        Self {
            name: name.text.to_owned(),
            span: name.span,
            enabled: true,
            range,
            locks_range: false,
            terms,
        }
    }

    pub fn add_term(&mut self, term: Term) -> Result<(), Diagnostic> {
        if self.terms.iter().any(|other| other.name == term.name) {
            let message = format!("`{}` already has a term `{}`", self.name, term.name);
            return Err(Diagnostic::new(term.span, message).help("remove or rename one"));
        }
        self.terms.push(term);
        Ok(())
    }

    #[inline]
    pub fn bound(&self, value: f64) -> f64 {
        if self.locks_range { value.clamp(self.range[0], self.range[1]) } else { value }
    }
}

impl Draft {
    pub fn add_input(&mut self, name: Word) -> Result<&mut Variable, Diagnostic> {
        refuse_twin(name, &self.inputs)?;
        Ok(self.inputs.push_mut(Variable::new(name)))
    }

    pub fn add_output(&mut self, name: Word) -> Result<&mut Output, Diagnostic> {
        refuse_twin(name, self.outputs.iter().map(|output| &output.variable))?;
        Ok(self.outputs.push_mut(Output {
            variable: Variable::new(name),
            aggregation: None,
            defuzzifier: None,
            weighs_terms: false,
            default: f64::NAN,
            locks_previous: false,
        }))
    }

    /// The label of a rule without a name: its place among all rules, from 1.
    pub fn next_label(&self) -> Value {
        Value::int(1 + self.blocks.iter().map(|block| block.rules.len() as i64).sum::<i64>())
    }

    /// `words` are the hedges and the term.
    pub fn condition(&mut self, variable: Word, words: &[Word]) -> Result<Step, Diagnostic> {
        let proposition = self.proposition(variable, words, &self.inputs)?;
        let number = self.numbers.entry(proposition).or_insert_with_key(|proposition| {
            self.propositions.push(proposition.clone());
            self.propositions.len() as u32 - 1
        });
        Ok(Step::Is(*number))
    }

    pub fn conclusion(&self, variable: Word, words: &[Word]) -> Result<Proposition, Diagnostic> {
        let found = self.proposition(variable, words, &[])?;
        let help = "`any` belongs in a condition";
        found.term.map(|_| found).ok_or_else(|| variable.error("this conclusion has no term", help))
    }

    fn proposition(
        &self,
        name: Word,
        words: &[Word],
        inputs: &[Variable],
    ) -> Result<Proposition, Diagnostic> {
        let all = inputs.iter().chain(self.outputs.iter().map(|output| &output.variable));
        let what = if inputs.is_empty() { "output" } else { "variable" };
        let (at, variable) = name.find(all, |it| &it.name, || format!("there is no {what}"))?;
        let Some((&last, hedges)) = words.split_last() else {
            return Err(
                name.error("a term is missing after this variable", "name one of its terms")
            );
        };
        let hedges = hedges.iter().map(|word| word.choose("hedge", Hedge::NAMED));
        let mut hedges = hedges.collect::<Result<SmallVec<_>, _>>()?;
        let term = match last.find(
            variable.terms.iter(),
            |it| &it.name,
            || format!("`{}` has no term", variable.name),
        ) {
            Err(_) if last.is("any") => None,
            found => Some(found?.0 as u32),
        };
        hedges.extend(term.is_none().then_some(Hedge::Any));
        let output = at.checked_sub(inputs.len());
        Ok(Proposition {
            is_output: output.is_some(),
            variable: output.unwrap_or(at) as u32,
            hedges,
            term,
        })
    }
}

fn refuse_twin<'a>(
    name: Word,
    known: impl IntoIterator<Item = &'a Variable>,
) -> Result<(), Diagnostic> {
    match known.into_iter().any(|variable| variable.name == name.text) {
        true => {
            Err(name.error(format!("`{}` is defined twice", name.text), "remove or rename one"))
        }
        false => Ok(()),
    }
}
