//! A checked model, and what it remembers of one key.

mod evaluation;

use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::pack::packed;
use serde::{Deserialize, Serialize};

use super::defuzzify::Sampled;
use super::draft::{Draft, Output, Proposition, Variable};
use super::graph::{Graph, Node};
use super::temporal::Signal;
use super::terms::Kind;
pub use evaluation::Scratch;

#[derive(Debug)]
pub struct Model {
    inputs: Vec<Variable>,
    outputs: Vec<Sampled>,
    /// For each output, whether its terms read variables, so that it can change while no rule does.
    restless: Vec<bool>,
    propositions: Vec<Proposition>,
    graph: Graph,
    /// The active nodes while no input is known.
    at_rest: Vec<(u32, f64)>,
    /// Whether every evaluation computes everything, to test the others against.
    pub is_exhaustive: bool,
}

/// What a model remembers of one key. NaN is a value that is not known.
#[derive(Clone, Serialize, Deserialize)]
pub struct Memory {
    inputs: Vec<f64>,
    /// The nodes whose degree is not 0, in order.
    active: Vec<(u32, f64)>,
    signals: Vec<Signal>,
    pub outputs: Vec<f64>,
    /// The last value of each output that was known.
    previous: Vec<f64>,
    /// The time of the last evaluation.
    pub evaluated: Option<i64>,
}

packed!(struct Memory { inputs, active, signals, outputs, previous, evaluated });

impl Memory {
    pub fn bytes(&self) -> usize {
        let values = size_of_val(&*self.inputs) + 2 * size_of_val(&*self.outputs);
        values + size_of_val(&*self.active) + self.signals.iter().map(Signal::bytes).sum::<usize>()
    }
}

fn link_terms(
    variable: &mut Variable,
    inputs: &[String],
    outputs: &[String],
) -> Result<(), Diagnostic> {
    for term in &mut variable.terms {
        let error = |message| Diagnostic::new(term.span, message);
        term.formula.link(inputs, outputs).map_err(|name| {
            error(format!("the formula of this term cannot read `{name}`"))
                .help("it can read `x` and the inputs; that of an output can read the outputs too")
        })?;
        if term.kind == Kind::Linear
            && !(inputs.len()..=inputs.len() + 1).contains(&term.parameters.len())
        {
            return Err(error(format!(
                "this term needs {} numbers, not {}",
                inputs.len() + 1,
                term.parameters.len()
            ))
            .help("write a factor for each input, in their order, and then a constant"));
        }
    }
    Ok(())
}

fn sample(output: Output) -> Result<Sampled, Diagnostic> {
    let Variable { name, span, enabled, range, .. } = &output.variable;
    let lacks = |what, help| {
        Err(Diagnostic::new(*span, format!("the output `{name}` needs {what}")).help(help))
    };
    let defuzzifier = match output.defuzzifier {
        _ if !enabled => super::method::Method::WeightedAverage.into(),
        None => return lacks("a defuzzifier", "give it one, such as Centroid or WeightedAverage"),
        Some(it) if it.method.is_weighted() => it,
        _ if output.aggregation.is_none() => {
            return lacks("an aggregation", "give it one, such as Maximum");
        }
        _ if !(range[1] - range[0]).is_finite() => {
            return lacks(
                "a finite range",
                "write `range: 0 10` in FLL, `RANGE := (0 .. 10);` in FCL, or `(range 0 10)`",
            );
        }
        Some(it) => it,
    };
    Ok(Sampled::new(output, defuzzifier))
}

impl Model {
    pub fn new(mut draft: Draft) -> Result<Self, Diagnostic> {
        let inputs: Vec<_> = draft.inputs.iter().map(|it| it.name.clone()).collect();
        let outputs: Vec<_> = draft.outputs.iter().map(|it| it.variable.name.clone()).collect();
        draft.inputs.iter_mut().try_for_each(|it| link_terms(it, &inputs, &[]))?;
        draft
            .outputs
            .iter_mut()
            .try_for_each(|it| link_terms(&mut it.variable, &inputs, &outputs))?;
        let graph = Graph::new(&mut draft)?;
        let is_restless = |it: &Output| it.variable.terms.iter().any(|term| term.reads_variables());
        let model = Self {
            inputs: draft.inputs,
            restless: draft.outputs.iter().map(is_restless).collect(),
            outputs: draft.outputs.into_iter().map(sample).collect::<Result<_, _>>()?,
            propositions: draft.propositions,
            graph,
            at_rest: Vec::new(),
            is_exhaustive: true,
        };
        let mut memory = model.memory();
        model.evaluate(&mut memory, &vec![f64::NAN; inputs.len()], 0, &mut Scratch::default());
        Ok(Self { at_rest: memory.active, is_exhaustive: false, ..model })
    }

    /// What FuzzyLite accepts too, but is unlikely to be meant.
    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        let rules = self
            .graph
            .rules
            .iter()
            .map(|it| &it.rule)
            .filter(|it| !(0.0..=1.0).contains(&it.weight));
        let weights = rules.map(|rule| {
            Diagnostic::new(rule.span, "this rule's weight is not from 0 to 1")
                .help("write 80% as 0.8")
        });
        let terms = self.outputs.iter().filter(|it| it.output.variable.enabled).filter_map(|it| {
            let is_weighted = it.defuzzifier.method.is_weighted();
            let suits = |kind: Kind| if is_weighted { kind.is_value() || kind.is_monotonic() } else { kind != Kind::Constant };
            let term = it.output.variable.terms.iter().find(|term| !suits(term.kind))?;
            let help = "use a weighted average (COGS) for constants and ramps, and a centroid (COG) for other shapes";
            Some(Diagnostic::new(term.span, "this term does not suit the defuzzifier of its output").help(help))
        });
        weights.chain(terms)
    }

    /// The name and the place of each input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, Span)> {
        self.inputs.iter().map(|it| (it.name.as_str(), it.span))
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, Span)> {
        self.outputs.iter().map(|it| (it.output.variable.name.as_str(), it.output.variable.span))
    }

    /// At most how long its outputs go on changing after its inputs have stopped.
    pub fn settling_time(&self) -> i64 {
        let mut longest = vec![0i64; self.graph.nodes.len()];
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if let &Node::Temporal(at, _) = node {
                longest[id] = longest[id].saturating_add(self.graph.temporals[at as usize].0.limit);
            }
            let conjunctions = self.graph.conjunctions.of(id).iter().map(|(_, next)| next);
            for &next in self.graph.successors.of(id).iter().chain(conjunctions) {
                longest[next as usize] = longest[next as usize].max(longest[id]);
            }
        }
        longest.into_iter().max().unwrap_or(0)
    }

    pub fn memory(&self) -> Memory {
        Memory {
            inputs: vec![f64::NAN; self.inputs.len()],
            active: self.at_rest.clone(),
            signals: vec![Signal::default(); self.graph.temporals.len()],
            outputs: vec![f64::NAN; self.outputs.len()],
            previous: vec![f64::NAN; self.outputs.len()],
            evaluated: None,
        }
    }

    /// When `memory` must be evaluated again although no input changes.
    pub fn expiry(&self, memory: &Memory) -> Option<i64> {
        let (now, all) = (memory.evaluated?, self.graph.temporals.iter().zip(&memory.signals));
        all.filter_map(|((temporal, _), signal)| temporal.expiry(signal, now)).min()
    }
}
