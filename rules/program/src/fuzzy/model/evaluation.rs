//! Evaluates a model for one key.
//!
//! A key keeps only the nodes whose degree is not 0. A change goes from node to node in order of
//! priority, and ends where a degree stays the same. It does not even visit a conjunction whose other
//! operand is 0, so a large grid of rules costs what its few active rules cost.

use rete_value::Value;

use super::{Memory, Model};
use crate::fuzzy::defuzzify::Activated;
use crate::fuzzy::draft::Proposition;
use crate::fuzzy::formula::Values;
use crate::fuzzy::graph::{Linked, Node};
use crate::fuzzy::norms::Hedge;

/// Room that all keys and models share.
#[derive(Default)]
pub struct Scratch {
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

impl Scratch {
    /// Moves the degrees to `active`, in order. The live nodes ascend before `loaded`, and from there.
    fn unload(&mut self, loaded: usize, active: &mut Vec<(u32, f64)>) {
        let (live, degrees) = (self.live.as_slice(), self.degrees.as_mut_slice());
        active.resize(live.len(), (0, 0.0));
        let (mut old, mut new, mut kept) = (0, loaded, 0);
        // Without branches, which would be guessed wrongly half the time.
        for _ in live {
            let [a, b] =
                [live[..loaded].get(old), live.get(new)].map(|it| *it.unwrap_or(&u32::MAX));
            (old, new) = (old + usize::from(a < b), new + usize::from(a > b));
            let degree = std::mem::take(&mut degrees[a.min(b) as usize]);
            active[kept] = (a.min(b), degree);
            kept += usize::from(degree != 0.0);
        }
        active.truncate(kept);
        self.live.clear();
    }
}

impl Model {
    pub fn evaluate(&self, memory: &mut Memory, inputs: &[f64], now: i64, scratch: &mut Scratch) {
        // If all inputs change, it is shorter to start from rest than to take the old degrees back.
        let starts_over = self.starts_over(memory, inputs);
        if starts_over {
            memory.inputs.fill(f64::NAN);
            memory.active.clone_from(&self.at_rest);
        }
        let (count, loaded) = (self.graph.nodes.len(), memory.active.len());
        let is_first = memory.evaluated.replace(now).is_none() || starts_over;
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
        scratch.unload(loaded, &mut memory.active);
        if scratch.stale.contains(&true) {
            self.conclude(memory, scratch);
        }
    }

    fn starts_over(&self, memory: &Memory, inputs: &[f64]) -> bool {
        let mut all = self.inputs.iter().zip(inputs).zip(&memory.inputs);
        self.graph.temporals.is_empty()
            && all.all(|((input, new), old)| input.bound(*new).to_bits() != old.to_bits())
    }

    fn propagate(&self, memory: &mut Memory, now: i64, scratch: &mut Scratch) {
        let Scratch { degrees, queue, live, stale, work, .. } = scratch;
        let (degrees, queue) = (degrees.as_mut_slice(), queue.as_mut_slice());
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
                    if degrees[other as usize] != 0.0 || !is_proper {
                        enqueue(queue, next);
                    }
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
    pub fn explain(&self, memory: &Memory) -> Value {
        let mut fired = Vec::new();
        self.fire(memory, &mut fired);
        let pair = |(rule, degree): (u32, f64)| {
            [self.graph.rules[rule as usize].rule.label.clone(), Value::float(degree + 0.0)]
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
        let draft = read::file("grid.fll", &grid(), 0).unwrap();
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
