//! A checked model, and its evaluation for one key.
//!
//! A key keeps only the nodes whose degree is not 0. A change goes from node to node in order of
//! priority, and ends where a degree stays the same. It does not even visit a conjunction whose other
//! operand is 0, so a large grid of rules costs what its few active rules cost.

use serde::{Deserialize, Serialize};

use super::defuzzify::{Activated, Sampled};
use super::draft::{Draft, Output, Proposition, Variable};
use super::formula::Values;
use super::graph::{Graph, Linked, Node};
use super::norms::Hedge;
use super::temporal::Signal;
use super::terms::Kind;
use crate::diagnostic::{Diagnostic, Span};
use crate::value::Value;

#[derive(Debug)]
pub(crate) struct Model {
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
pub(super) struct Memory {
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

/// Room that all keys and models share.
#[derive(Default)]
pub(crate) struct Scratch {
    /// For each node; all 0 between evaluations.
    degrees: Vec<f64>,
    /// A bit for each node that waits to be evaluated.
    queue: Vec<u64>,
    /// The nodes that have been other than 0 in this evaluation.
    live: Vec<u32>,
    /// For each output, whether it must be computed.
    stale: Vec<bool>,
    fired: Vec<(u32, f64)>,
    conclusions: Vec<Activated>,
    set: Vec<f64>,
    /// How many inputs, nodes and outputs have been evaluated.
    pub work: u64,
}

#[inline(always)]
fn enqueue(queue: &mut [u64], node: u32) {
    queue[node as usize / 64] |= 1 << (node % 64);
}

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
                "this term has {} factors for {} inputs",
                term.parameters.len(),
                inputs.len()
            ))
            .help("write one for each input, in their order, and then a constant"));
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
        _ if !enabled => super::defuzzify::Method::WeightedAverage.into(),
        None => return lacks("a defuzzifier", "give it one, such as Centroid or WeightedAverage"),
        Some(it) if it.method.is_weighted() => it,
        _ if output.aggregation.is_none() => {
            return lacks("an aggregation", "give it one, such as Maximum");
        }
        _ if !(range[1] - range[0]).is_finite() => {
            return lacks("a finite range", "its defuzzifier samples that range");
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

    /// The name and the place of each input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, Span)> {
        self.inputs.iter().map(|it| (it.name.as_str(), it.span))
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, Span)> {
        self.outputs.iter().map(|it| (it.output.variable.name.as_str(), it.output.variable.span))
    }

    /// At most how long its outputs go on changing after its inputs have stopped.
    pub(super) fn settling_time(&self) -> i64 {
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

    pub(super) fn memory(&self) -> Memory {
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
    pub(super) fn expiry(&self, memory: &Memory) -> Option<i64> {
        let (now, all) = (memory.evaluated?, self.graph.temporals.iter().zip(&memory.signals));
        all.filter_map(|((temporal, _), signal)| temporal.expiry(signal, now)).min()
    }

    pub(super) fn evaluate(
        &self,
        memory: &mut Memory,
        inputs: &[f64],
        now: i64,
        scratch: &mut Scratch,
    ) {
        let (count, is_first) = (self.graph.nodes.len(), memory.evaluated.replace(now).is_none());
        if scratch.degrees.len() < count {
            scratch.degrees.resize(count, 0.0);
            scratch.queue.resize(count.div_ceil(64), 0);
        }
        for (node, degree) in memory.active.drain(..) {
            scratch.degrees[node as usize] = degree;
            scratch.live.push(node);
        }
        scratch.stale.clear();
        scratch.stale.extend(self.restless.iter().map(|&it| it || is_first || self.is_exhaustive));
        for (at, known) in memory.inputs.iter_mut().enumerate() {
            let value = self.inputs[at].bound(inputs[at]);
            if std::mem::replace(known, value).to_bits() != value.to_bits() {
                scratch.work += 1;
                self.graph
                    .readers
                    .of(at)
                    .iter()
                    .for_each(|&node| enqueue(&mut scratch.queue, node));
            }
        }
        for ((_, node), signal) in self.graph.temporals.iter().zip(&memory.signals) {
            if is_first || !signal.is_settled() {
                enqueue(&mut scratch.queue, *node);
            }
        }
        if self.is_exhaustive {
            (0..count as u32).for_each(|node| enqueue(&mut scratch.queue, node));
        }
        self.propagate(memory, now, scratch);
        // Two ascending runs, which this sort merges.
        scratch.live.sort();
        let degrees = scratch
            .live
            .drain(..)
            .map(|node| (node, std::mem::take(&mut scratch.degrees[node as usize])));
        memory.active.extend(degrees.filter(|(_, degree)| *degree != 0.0));
        if scratch.stale.contains(&true) {
            self.conclude(memory, scratch);
        }
    }

    fn propagate(&self, memory: &mut Memory, now: i64, scratch: &mut Scratch) {
        let Scratch { degrees, queue, live, stale, work, .. } = scratch;
        for word in 0..self.graph.nodes.len().div_ceil(64) {
            while queue[word] != 0 {
                let id = 64 * word + queue[word].trailing_zeros() as usize;
                queue[word] &= queue[word] - 1;
                *work += 1;
                let node = self.graph.nodes[id];
                let new = self.degree(node, degrees, memory, now);
                let old = std::mem::replace(&mut degrees[id], new);
                if old == new {
                    continue;
                }
                if old == 0.0 {
                    live.push(id as u32);
                }
                if let Node::Rule(rule, _) = node {
                    let Linked { rule, activation, .. } = &self.graph.rules[rule as usize];
                    rule.conclusions.iter().for_each(|it| stale[it.variable as usize] = true);
                    if activation.is_contest() {
                        stale.fill(true);
                    }
                }
                self.graph.successors.of(id).iter().for_each(|&next| enqueue(queue, next));
                let conjunctions = self.graph.conjunctions.of(id);
                let is_proper = (0.0..=1.0).contains(&old) && (0.0..=1.0).contains(&new);
                let mut notify = |&(other, next): &(u32, u32)| {
                    queue[next as usize / 64] |=
                        u64::from(degrees[other as usize] != 0.0 || !is_proper) << (next % 64);
                };
                if conjunctions.len() <= 8 * live.len() || !is_proper {
                    conjunctions.iter().for_each(notify);
                    continue;
                }
                for &partner in &*live {
                    let first = conjunctions.partition_point(|&(other, _)| other < partner);
                    conjunctions[first..]
                        .iter()
                        .take_while(|it| it.0 == partner)
                        .for_each(&mut notify);
                }
            }
        }
    }

    #[inline(always)]
    fn degree(&self, node: Node, degrees: &[f64], memory: &mut Memory, now: i64) -> f64 {
        let of = |node: u32| degrees[node as usize];
        match node {
            Node::Zero => 0.0,
            Node::Is(number) => {
                let Proposition { variable, hedges, term, .. } =
                    &self.propositions[number as usize];
                let (x, terms) =
                    (memory.inputs[*variable as usize], &self.inputs[*variable as usize].terms);
                let values = Values { inputs: &memory.inputs, outputs: &[] };
                match term {
                    Some(_) if x.is_nan() => 0.0,
                    Some(term) => {
                        Hedge::apply_all(hedges, terms[*term as usize].membership(x, values))
                    }
                    None => Hedge::apply_all(hedges, 1.0),
                }
            }
            Node::Was(number, a) => {
                Hedge::apply_all(&self.propositions[number as usize].hedges, of(a))
            }
            Node::And(norm, a, b) => norm.apply(of(a), of(b)),
            Node::Or(norm, a, b) => norm.apply(of(a), of(b)),
            Node::Not(a) => 1.0 - of(a),
            Node::Temporal(at, a) => self.graph.temporals[at as usize].0.advance(
                &mut memory.signals[at as usize],
                now,
                of(a),
            ),
            Node::Rule(rule, a) => self.graph.rules[rule as usize].rule.weight * of(a),
            Node::Concluded(at, node) => {
                let rule = self.rule_at(node).map(|rule| &self.graph.rules[rule as usize]);
                let fired = rule.filter(|rule| rule.activation.admits(of(node)));
                fired
                    .and_then(|rule| rule.degrees(of(node)).nth(at as usize))
                    .map_or(0.0, |(_, degree)| degree)
            }
        }
    }

    #[inline(always)]
    fn rule_at(&self, node: u32) -> Option<u32> {
        if let Node::Rule(rule, _) = self.graph.nodes[node as usize] { Some(rule) } else { None }
    }

    /// Fills `fired` with the rules that fire, and their degrees.
    fn fire(&self, memory: &Memory, fired: &mut Vec<(u32, f64)>) {
        let (rules, mut first) = (&self.graph.rules, 0);
        let mut active = memory
            .active
            .iter()
            .filter_map(|&(node, degree)| Some((self.rule_at(node)?, degree)))
            .peekable();
        fired.clear();
        while let Some(own @ (rule, _)) = active.next() {
            let Linked { block, activation, .. } = rules[rule as usize];
            fired.push(own);
            if active.peek().is_none_or(|&(next, _)| rules[next as usize].block != block) {
                activation.choose(fired, first);
                first = fired.len();
            }
        }
    }

    /// The label and the degree of each rule that fires.
    pub(super) fn explain(&self, memory: &Memory) -> Value {
        let mut fired = Vec::new();
        self.fire(memory, &mut fired);
        let pair = |(rule, degree): (u32, f64)| {
            [self.graph.rules[rule as usize].rule.label.clone(), Value::Float(degree)]
        };
        Value::multi(Vec::from_iter(fired.into_iter().flat_map(pair)))
    }

    fn conclude(&self, memory: &mut Memory, scratch: &mut Scratch) {
        let Scratch { stale, fired, conclusions, set, work, .. } = scratch;
        self.fire(memory, fired);
        for (at, sampled) in self.outputs.iter().enumerate().filter(|(at, _)| stale[*at]) {
            // Its aggregation, and its defuzzification.
            *work += 2;
            conclusions.clear();
            for &(rule, degree) in &*fired {
                let rule = &self.graph.rules[rule as usize];
                for (it, degree) in
                    rule.degrees(degree).filter(|(it, _)| it.variable as usize == at)
                {
                    conclusions.extend(it.term.map(|term| Activated {
                        term: term as usize,
                        degree,
                        implication: rule.implication,
                    }));
                }
            }
            let (output, previous) = (&sampled.output, &mut memory.previous[at]);
            let value = match conclusions.is_empty() {
                _ if !output.variable.enabled => f64::NAN,
                true if output.locks_previous && !previous.is_nan() => *previous,
                true => output.default,
                false => sampled.value(
                    conclusions,
                    Values { inputs: &memory.inputs, outputs: &memory.outputs },
                    set,
                ),
            };
            let value = output.variable.bound(value);
            memory.outputs[at] = value;
            *previous = if value.is_finite() { value } else { *previous };
        }
    }
}

impl Linked {
    /// Each conclusion with its degree. As in FuzzyLite, the hedges of one go on to those after it.
    #[inline(always)]
    fn degrees(&self, degree: f64) -> impl Iterator<Item = (&Proposition, f64)> {
        self.rule.conclusions.iter().scan(degree, |degree, conclusion| {
            *degree = Hedge::apply_all(&conclusion.hedges, *degree);
            Some((conclusion, *degree))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::fuzzy::read;

    /// Six inputs of eight triangles, and a rule for each combination.
    fn grid() -> String {
        let terms = |count: i32| {
            (1..=count)
                .map(|k| format!("term: t{k} Triangle {} {k} {}\n", k - 1, k + 1))
                .collect::<String>()
        };
        let mut text =
            String::from_iter((0..6).map(|i| format!("InputVariable: v{i}\n{}", terms(8))));
        text += "OutputVariable: w\nrange: 0 44\naggregation: Maximum\ndefuzzifier: Centroid 440\n";
        text += &(terms(43) + "RuleBlock:\nconjunction: Minimum\nimplication: Minimum\n");
        for rule in 0..1 << 18 {
            let chosen = [0, 1, 2, 3, 4, 5].map(|i| (i, 1 + (rule >> (3 * i) & 7)));
            let condition = chosen.map(|(i, k)| format!("v{i} is t{k}")).join(" and ");
            _ = writeln!(
                text,
                "rule: if {condition} then w is t{}",
                chosen.iter().map(|it| it.1).sum::<i32>() - 5
            );
        }
        text
    }

    #[test]
    fn a_grid_of_262_144_rules_evaluates_few_nodes() {
        let draft = read::file("grid.fll", &grid(), 0).ok().expect("the grid is well formed");
        let mut model = Model::new(draft).unwrap();
        assert_eq!(model.graph.rules.len(), 262_144);
        let (mut random, mut scratch) = (StdRng::seed_from_u64(1), Scratch::default());
        let mut memory = model.memory();
        for _ in 0..1000 {
            let inputs = [0; 6].map(|_| random.random_range(0.0..9.0));
            model.evaluate(&mut memory, &inputs, 0, &mut scratch);
        }
        println!("{} of {} nodes for each change", scratch.work / 1000, model.graph.nodes.len());
        assert!(scratch.work <= 416 * 1000);

        model.is_exhaustive = true;
        let mut fresh = model.memory();
        model.evaluate(&mut fresh, &memory.inputs, 0, &mut scratch);
        assert_eq!((fresh.active, fresh.outputs), (memory.active, memory.outputs));
    }
}
