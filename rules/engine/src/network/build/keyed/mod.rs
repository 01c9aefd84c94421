//! Chooses the rules that become keyed joins, and builds their memories and delta queries.

mod deltas;
mod indexes;

use std::collections::HashMap;

use rete_program::{Body, Condition, Op, Pattern, Program, Rule, Special, TemplateId};

use super::joins::lower_bound;
use super::{Builder, Part, Tail};
use crate::network::keyed::{AlphaMemory, Input, KeyedJoin, MAX_MEMORIES};
use crate::network::names::Identity;
use crate::network::{Delta, Network, Step, TaskId};
use deltas::Planner;

/// The most patterns. The size of the delta queries grows with their square.
const MAX_PATTERNS: usize = 12;
/// If more rules begin with the same join, they do better to share its tokens.
const MAX_SHARERS: usize = 4;

/// A keyed join whose nodes for tokens have been built.
#[derive(Default)]
pub(super) struct Draft {
    pub inputs: Vec<Input>,
    /// For each pattern but the first, its join among those nodes.
    pub joins: Vec<u32>,
    pub terminal: u32,
}

/// Whether `test` takes a bounded time, whatever its values.
fn is_cheap(test: &Body) -> bool {
    !test.expr.any(&|op| {
        matches!(op, Op::Call(_) | Op::Foreign(_) | Op::While | Op::Count(_) | Op::Each(_))
            || matches!(op, Op::Special(Special::Funcall | Special::Sort))
    })
}

/// The pattern of `condition`, and whether it is negated.
fn pattern_of(condition: &Condition) -> Option<(&Pattern, bool)> {
    match condition {
        Condition::Pattern(pattern) => Some((pattern, false)),
        Condition::Group { wanted: false, inner } if inner.len() == 1 => {
            Some((inner[0].as_pattern()?, true))
        }
        _ => None,
    }
}

/// Whether `rule` has only patterns, tests and negated patterns, and repeats no costly test.
fn is_flat(rule: &Rule) -> bool {
    let last = rule.conditions.iter().rposition(|it| pattern_of(it).is_some()).unwrap_or_default();
    let fits = |(at, condition): (usize, &Condition)| match (pattern_of(condition), condition) {
        (Some((pattern, is_negated)), _) => {
            pattern.sequences.is_empty()
                && pattern.proximity.is_none()
                && (at == last && !is_negated || pattern.join_tests.iter().all(is_cheap))
        }
        (None, Condition::Test(test)) => at > last || is_cheap(test),
        (None, _) => false,
    };
    rule.actions.is_some()
        && rule.logical == 0
        && !rule.effects.unsteady_tests
        && matches!(rule.conditions.first(), Some(Condition::Pattern(_)))
        && rule.conditions.iter().enumerate().all(fits)
        && (2..=MAX_PATTERNS).contains(&rule.patterns().len())
        && !rule.has_operators()
}

impl Builder<'_> {
    /// For each of `parts`, whether it may become a keyed join. A test that rules share is run, and its
    /// faults are counted, once for all of them, so that takes tokens.
    pub(super) fn choose_keyed(&mut self, parts: &[Part]) -> Vec<bool> {
        let program = self.program;
        let is_whole = |part: &Part| {
            part.input.or(part.output).is_none()
                && program.takes_shortcuts()
                && !program.is_sequential()
        };
        let mut chosen =
            Vec::from_iter(parts.iter().map(|it| is_whole(it) && is_flat(&program.rules[it.rule])));
        if chosen.contains(&true) {
            let (nodes, mut sharers) =
                (Vec::from_iter(parts.iter().map(|it| self.beta_nodes(it))), HashMap::new());
            nodes.iter().flatten().for_each(|(node, _)| *sharers.entry(*node).or_insert(0) += 1);
            for (is_chosen, nodes) in chosen.iter_mut().zip(&nodes) {
                *is_chosen &= nodes.iter().all(|(node, most)| sharers[node] <= *most);
            }
        }
        chosen
    }

    /// The nodes of `part` after its first pattern, each with the most rules that may share it.
    fn beta_nodes(&mut self, part: &Part) -> Vec<(Identity, usize)> {
        self.rule = part.rule;
        let [Condition::Pattern(first), rest @ ..] = &self.program.rules[part.rule].conditions[..]
        else {
            return Vec::new();
        };
        let mut node = self.content().alpha(first);
        let each = rest.iter().map(|condition| {
            node = self.identity(condition, node);
            let has_tests = pattern_of(condition).is_none_or(|(it, _)| !it.join_tests.is_empty());
            (node, if has_tests { 1 } else { MAX_SHARERS })
        });
        each.collect()
    }

    /// Whether each of `patterns` can get an alpha memory.
    pub(super) fn has_memories_for(&self, patterns: &[&Pattern]) -> bool {
        let used = |it: &&Pattern| self.network.entries[it.template as usize].memories.len();
        patterns.iter().all(|it| used(it) + patterns.len() <= MAX_MEMORIES)
    }

    /// Adds a memory for facts of `template`.
    pub(super) fn alpha_memory(&mut self, template: TemplateId, holder: Option<TaskId>) -> u32 {
        let (own, all) = (
            &mut self.network.entries[template as usize].memories,
            &mut self.network.keyed.memories,
        );
        let (indexes, maxima, readers, entering, leaving) = Default::default();
        all.push(AlphaMemory {
            template,
            bit: 1 << own.len(),
            indexes,
            maxima,
            holder,
            readers,
            entering,
            leaving,
        });
        own.push(all.len() as u32 - 1);
        all.len() as u32 - 1
    }

    /// Makes the node of `tail` an input of the current keyed join, and gives that of its tokens.
    pub(super) fn keyed_input(&mut self, pattern: &Pattern, tail: Tail) -> Tail {
        let known = self.network.alphas[tail.source as usize].memory;
        let memory = known.unwrap_or_else(|| self.alpha_memory(pattern.template, None));
        self.network.alphas[tail.source as usize].memory = Some(memory);
        let bare = Pattern { template: pattern.template, ..Pattern::default() };
        let (fallback, outlet) = self.add_alpha(&bare, None, false, false, Vec::new());
        self.network.entries[pattern.template as usize].fallbacks.push(fallback);
        self.draft.iter_mut().for_each(|draft| draft.inputs.push(Input { memory, fallback }));
        Tail { outlet, alpha: Some(fallback), source: fallback, ..tail }
    }
}

/// Builds the joins of `drafts`, once all other nodes are complete.
pub(super) fn finish(program: &Program, drafts: Vec<Draft>, network: &mut Network) {
    let mut deltas = Vec::<(u32, bool, Delta)>::new();
    for (draft, id) in drafts.into_iter().zip(0..) {
        let rule = network.terminals[draft.terminal as usize].rule;
        let has_band = |&join: &u32| network.joins[join as usize].band.is_some();
        let bands = [false].into_iter().chain(draft.joins.iter().map(has_band)).collect();
        let planner = Planner::new(program, &program.rules[rule], (id, &draft.inputs), bands);
        for (input, level) in draft.inputs.iter().zip(0..) {
            network.keyed.memories[input.memory as usize].readers.push((id, input.fallback));
            deltas.extend(planner.entering(level).map(|delta| (input.memory, true, delta)));
            deltas.extend(planner.leaving(level).map(|delta| (input.memory, false, delta)));
        }
        let (levels, negations) = (planner.positive_levels(), planner.negations());
        let Draft { inputs, terminal, .. } = draft;
        network.terminals[terminal as usize].keyed = Some(id);
        network.levels = network.levels.max(inputs.len() + 1);
        network.keyed.joins.push(KeyedJoin { rule, terminal, inputs, levels, negations });
    }
    indexes::assign(program, &mut deltas, network);
    network.keyed.deltas = deltas.len();
    for ((memory, is_entering, mut delta), id) in deltas.into_iter().zip(0..) {
        delta.id = id;
        find_maxima(&mut delta, network);
        let memory = &mut network.keyed.memories[memory as usize];
        if is_entering { memory.entering.push(delta) } else { memory.leaving.push(delta) }
    }
}

fn find_maxima(delta: &mut Delta, Network { keyed, maxima, .. }: &mut Network) {
    for step in &mut delta.steps {
        if let Step::Find(lookup) = step
            && let Some((low, column)) = lower_bound(&lookup.checks, lookup.level)
        {
            let own = &mut keyed.memories[lookup.memory as usize].maxima;
            if own.iter().all(|it| it.0 != column) {
                own.push((column, *maxima as u32));
                *maxima += 1;
            }
            lookup.below = own.iter().find(|it| it.0 == column).map(|it| (low, it.1));
        }
    }
}
