//! The rules of a model as a graph in which equal expressions are one node.
//!
//! A node's number is its priority: it is above those of its operands.

use hashbrown::HashMap;
use rete_value::diagnostic::Diagnostic;

use super::activation::Activation;
use super::draft::{Block, Draft, Proposition, Rule, Step};
use super::norms::{SNorm, TNorm};
use super::temporal::Temporal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Zero,
    /// A proposition about an input.
    Is(u32),
    /// One about an output, with the degree to which the rules before have concluded its term.
    Was(u32, u32),
    And(TNorm, u32, u32),
    Or(SNorm, u32, u32),
    Not(u32),
    /// The index of its signal, and its operand.
    Temporal(u32, u32),
    /// A rule, and its condition.
    Rule(u32, u32),
    /// One conclusion of a rule, and the node of that.
    Concluded(u32, u32),
}

/// A list for each node, side by side.
#[derive(Debug, Default)]
pub struct Lists<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Ord + Copy> Lists<T> {
    fn new(count: usize, mut pairs: Vec<(u32, T)>) -> Self {
        pairs.sort_unstable();
        let mut starts = vec![0; count + 1];
        pairs.iter().for_each(|&(owner, _)| starts[owner as usize + 1] += 1);
        (0..count).for_each(|at| starts[at + 1] += starts[at]);
        Self { starts, items: pairs.into_iter().map(|(_, item)| item).collect() }
    }

    /// In ascending order.
    #[inline(always)]
    pub fn of(&self, owner: usize) -> &[T] {
        &self.items[self.starts[owner] as usize..self.starts[owner + 1] as usize]
    }
}

/// A rule that can fire.
#[derive(Debug)]
pub struct Linked {
    pub rule: Rule,
    pub block: u32,
    pub activation: Activation,
    pub implication: TNorm,
}

#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub rules: Vec<Linked>,
    /// Each with its node.
    pub temporals: Vec<(Temporal, u32)>,
    /// For each input, the propositions that read it.
    pub readers: Lists<u32>,
    /// For each node, the conjunctions that it is in, each after its other operand; and all else
    /// that reads it.
    pub conjunctions: Lists<(u32, u32)>,
    pub successors: Lists<u32>,
}

/// What the rules so far conclude about one term of an output.
#[derive(Default)]
struct Tally {
    node: u32,
    /// The conclusions that are not in that node yet, each with the node of its rule.
    later: Vec<(u32, u32)>,
    is_contested: bool,
}

struct Builder<'a> {
    draft: &'a Draft,
    graph: Graph,
    numbers: HashMap<Node, u32>,
    tallies: HashMap<(u32, Option<u32>), Tally>,
}

fn lacks(rule: &Rule, operator: &str, example: &str) -> Diagnostic {
    Diagnostic::new(rule.span, format!("this rule needs {operator}, and its block has none"))
        .help(format!("give the block one, such as {example}"))
}

impl Builder<'_> {
    fn node(&mut self, node: Node) -> u32 {
        *self.numbers.entry(node).or_insert_with(|| {
            self.graph.nodes.push(node);
            self.graph.nodes.len() as u32 - 1
        })
    }

    fn proposition(&mut self, number: u32, rule: &Rule) -> Result<u32, Diagnostic> {
        let &Proposition { is_output, variable, term, .. } =
            &self.draft.propositions[number as usize];
        if !is_output {
            return Ok(self.node(if self.draft.inputs[variable as usize].enabled {
                Node::Is(number)
            } else {
                Node::Zero
            }));
        }
        let output = &self.draft.outputs[variable as usize];
        let mut tally = self.tallies.remove(&(variable, term)).unwrap_or_default();
        if tally.is_contested {
            let message = "this rule reads an output that competing rules conclude";
            return Err(Diagnostic::new(rule.span, message)
                .help("give their block the activation General or Threshold"));
        }
        for (conclusion, rule) in tally.later.drain(..) {
            let concluded = self.node(Node::Concluded(conclusion, rule));
            tally.node = self.node(Node::Or(
                output.aggregation.unwrap_or(SNorm::Unbounded),
                tally.node,
                concluded,
            ));
        }
        let node = if output.variable.enabled { Node::Was(number, tally.node) } else { Node::Zero };
        self.tallies.insert((variable, term), tally);
        Ok(self.node(node))
    }

    fn temporal(&mut self, temporal: Temporal, operand: u32) -> u32 {
        let Graph { nodes, temporals, .. } = &mut self.graph;
        let is_equal = |&&(other, node): &&(Temporal, u32)| {
            other == temporal
                && matches!(nodes[node as usize], Node::Temporal(_, of) if of == operand)
        };
        temporals.iter().find(is_equal).map(|(_, node)| *node).unwrap_or_else(|| {
            nodes.push(Node::Temporal(temporals.len() as u32, operand));
            temporals.push_mut((temporal, nodes.len() as u32 - 1)).1
        })
    }

    fn condition(&mut self, block: &Block, rule: &Rule) -> Result<u32, Diagnostic> {
        let mut stack = Vec::new();
        for &step in &rule.steps {
            let mut pop = || stack.pop().expect("the reader has put the operands first");
            let node = match step {
                Step::Is(number) => self.proposition(number, rule)?,
                Step::Not => self.node(Node::Not(pop())),
                Step::Temporal(at) => self.temporal(self.draft.temporals[at as usize], pop()),
                Step::And | Step::Or => {
                    // Every norm is commutative.
                    let (a, b) = (pop(), pop());
                    let (a, b) = (a.min(b), a.max(b));
                    self.node(match step {
                        Step::And => Node::And(
                            block
                                .conjunction
                                .ok_or_else(|| lacks(rule, "a conjunction", "Minimum"))?,
                            a,
                            b,
                        ),
                        _ => Node::Or(
                            block
                                .disjunction
                                .ok_or_else(|| lacks(rule, "a disjunction", "Maximum"))?,
                            a,
                            b,
                        ),
                    })
                }
            };
            stack.push(node);
        }
        Ok(stack[0])
    }

    fn rule(&mut self, number: u32, block: &Block, mut rule: Rule) -> Result<(), Diagnostic> {
        let (condition, outputs) = (self.condition(block, &rule)?, &self.draft.outputs);
        rule.steps = Vec::new();
        rule.conclusions.retain(|it| outputs[it.variable as usize].variable.enabled);
        let node = self.graph.nodes.len() as u32;
        for (conclusion, at) in rule.conclusions.iter().zip(0..) {
            let defuzzifier = outputs[conclusion.variable as usize].defuzzifier;
            if block.implication.is_none() && defuzzifier.is_some_and(|it| !it.method.is_weighted())
            {
                return Err(lacks(&rule, "an implication", "Minimum"));
            }
            let tally = self.tallies.entry((conclusion.variable, conclusion.term)).or_default();
            tally.later.push((at, node));
            tally.is_contested |= block.activation.is_contest();
        }
        self.graph.nodes.push(Node::Rule(self.graph.rules.len() as u32, condition));
        let implication = block.implication.unwrap_or(TNorm::Minimum);
        self.graph.rules.push(Linked {
            rule,
            block: number,
            activation: block.activation,
            implication,
        });
        Ok(())
    }

    fn connect(&mut self) {
        let (mut readers, mut conjunctions, mut successors) = (Vec::new(), Vec::new(), Vec::new());
        let inputs = &self.draft.inputs;
        for (&node, id) in self.graph.nodes.iter().zip(0..) {
            match node {
                Node::Zero => {}
                Node::Is(number) => {
                    let Proposition { variable, term, .. } =
                        self.draft.propositions[number as usize];
                    let term = term.map(|term| &inputs[variable as usize].terms[term as usize]);
                    let all = term.is_some_and(|term| term.reads_variables());
                    let read = if all { 0..inputs.len() as u32 } else { variable..variable + 1 };
                    readers.extend(read.map(|input| (input, id)));
                }
                Node::And(_, a, b) if a != b => conjunctions.extend([(a, (b, id)), (b, (a, id))]),
                Node::And(_, a, b) | Node::Or(_, a, b) => successors.extend([(a, id), (b, id)]),
                Node::Was(_, a)
                | Node::Not(a)
                | Node::Temporal(_, a)
                | Node::Rule(_, a)
                | Node::Concluded(_, a) => successors.push((a, id)),
            }
        }
        let graph = &mut self.graph;
        graph.readers = Lists::new(inputs.len(), readers);
        graph.conjunctions = Lists::new(graph.nodes.len(), conjunctions);
        graph.successors = Lists::new(graph.nodes.len(), successors);
    }
}

impl Graph {
    /// Takes the rules out of `draft`.
    pub fn new(draft: &mut Draft) -> Result<Self, Diagnostic> {
        let blocks = std::mem::take(&mut draft.blocks).into_iter().filter(|block| !block.disabled);
        let mut builder = Builder {
            draft,
            graph: Self::default(),
            numbers: HashMap::new(),
            tallies: HashMap::new(),
        };
        builder.node(Node::Zero);
        for (mut block, number) in blocks.zip(0..) {
            for rule in std::mem::take(&mut block.rules) {
                builder.rule(number, &block, rule)?;
            }
        }
        builder.connect();
        Ok(builder.graph)
    }
}
