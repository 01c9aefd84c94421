//! Which rules reach which: the layers that order firings, and the groups that share an actor.

use std::cmp::Reverse;
use std::collections::HashMap;

use petgraph::graph::{DiGraph, NodeIndex};

use super::{Condition, Program, Rule, RuleId, TemplateId};

/// How many rules with `on` may lead to each other's events within a layer, before the next counts as chained.
const MAX_CHAIN: usize = 8;

/// The arrows between rules. They pass through one vertex for each template and each global, so
/// that their number is linear in the size of the program. The rules are the first vertices.
pub struct Dependencies {
    rules: usize,
    vertices: usize,
    arrows: Vec<(usize, usize)>,
}

/// Sets of vertices that reach each other, numbered so that arrows lead to higher numbers.
struct Components {
    count: usize,
    of: Vec<usize>,
    /// The arrows between different components, sorted.
    arrows: Vec<(usize, usize)>,
}

impl Dependencies {
    pub fn new(program: &Program) -> Self {
        let rules = program.rules.len();
        let globals = rules + program.templates.len();
        let mut removed = vec![false; program.templates.len()];
        for rule in &program.rules {
            rule.effects.removes.iter().for_each(|&template| removed[template as usize] = true);
        }
        let mut arrows = Vec::new();
        for (id, rule) in program.rules.iter().enumerate() {
            let effects = &rule.effects;
            let reads = rule.patterns().into_iter().map(|pattern| (pattern.template, false));
            let writes = effects.writes.iter().map(|write| write.template);
            let changes =
                writes.chain(effects.removes.iter().copied()).map(|template| (template, true));
            for (template, changed) in reads.chain(changes) {
                let (vertex, both) = (rules + template as usize, removed[template as usize]);
                arrows.extend((changed || both).then_some((id, vertex)));
                arrows.extend((!changed || both).then_some((vertex, id)));
            }
            for &global in effects.reads_globals.union(&effects.binds_globals) {
                if program.globals[global as usize].bound {
                    let vertex = globals + global as usize;
                    arrows.extend([(id, vertex), (vertex, id)]);
                }
            }
        }
        let mut dependencies = Self { rules, vertices: globals + program.globals.len(), arrows };
        if program.halts_at_once {
            dependencies.tie_loops_to_halt(program);
        }
        dependencies
    }

    /// A loop that only `halt` ends would never let a later layer fire. So a layer that feeds itself
    /// and reaches a `halt` takes in all that it reaches.
    fn tie_loops_to_halt(&mut self, program: &Program) {
        let layers = self.components();
        let mut halts = vec![false; layers.count];
        for (rule, &layer) in program.rules.iter().zip(&layers.of) {
            halts[layer] |= rule.effects.halts;
        }
        layers.arrows.iter().rev().for_each(|&(from, to)| halts[from] |= halts[to]);
        let mut tied: Vec<_> = self.loops(&layers).zip(halts).map(|(a, b)| a && b).collect();
        layers.arrows.iter().for_each(|&(from, to)| tied[to] |= tied[from]);
        // A template that nothing reads must not tie together the rules that assert it.
        let mut is_read = vec![false; self.vertices];
        (0..self.rules).for_each(|rule| is_read[rule] = program.rules[rule].actions.is_some());
        self.arrows.iter().for_each(|&(from, to)| {
            is_read[from] |= to < self.rules && is_read[to] && from >= self.rules
        });
        let onward = self.arrows.iter().filter(|&&(from, to)| tied[layers.of[from]] && is_read[to]);
        let back = Vec::from_iter(onward.map(|&(from, to)| (to, from)));
        self.arrows.extend(back);
    }

    /// For each component, whether it reaches itself.
    fn loops(&self, layers: &Components) -> impl Iterator<Item = bool> + use<> {
        let mut sizes = vec![0; layers.count];
        layers.of.iter().for_each(|&component| sizes[component] += 1);
        sizes.into_iter().map(|size| size > 1)
    }

    /// For each rule, whether it reaches itself.
    pub fn looping_rules(&self) -> Vec<bool> {
        let layers = self.components();
        let loops = Vec::from_iter(self.loops(&layers));
        layers.of[..self.rules].iter().map(|&layer| loops[layer]).collect()
    }

    /// For each rule, whether it [is chained](Rule::is_chained).
    fn chained_rules(&self, program: &Program, layers: &Components) -> Vec<bool> {
        // Each template has a vertex for the facts that come, and one for those that go.
        let (came, went) = (self.rules, self.rules + program.templates.len());
        let mut arrows = Vec::new();
        for (id, rule) in program.rules.iter().enumerate() {
            let mut triggers = Vec::new();
            // Only new events make a rule with `on` fire, but any change can end its support.
            match rule.on().filter(|_| rule.logical == 0) {
                Some((_, on)) => {
                    let leaves = on.leaves.iter().filter_map(Condition::as_pattern);
                    triggers.extend(leaves.map(|it| (came, it.template)));
                }
                None => triggers.extend(
                    rule.patterns()
                        .iter()
                        .flat_map(|it| [came, went].map(|way| (way, it.template))),
                ),
            }
            let in_layer = |(first, template): (usize, TemplateId)| {
                let template = template as usize;
                (layers.of[self.rules + template] == layers.of[id]).then_some(first + template)
            };
            arrows.extend(triggers.into_iter().filter_map(in_layer).map(|from| (from, id)));
            let writes = rule.effects.writes.iter().map(|write| (came, write.template));
            let changes = writes.chain(rule.effects.removes.iter().map(|&it| (went, it)));
            arrows.extend(changes.filter_map(in_layer).map(|to| (id, to)));
        }
        let links = Self { arrows, vertices: went + program.templates.len(), ..*self }.components();
        let (loops, mut own) = (Vec::from_iter(self.loops(&links)), vec![0; links.count]);
        for (_, &link) in program.rules.iter().zip(&links.of).filter(|it| it.0.on().is_some()) {
            own[link] = if loops[link] { MAX_CHAIN + 1 } else { 1 };
        }
        let mut lengths = own.clone();
        for &(from, to) in &links.arrows {
            lengths[to] = lengths[to].max(lengths[from] + own[to]);
        }
        let rules = program.rules.iter().zip(&links.of);
        rules.map(|(rule, &link)| rule.on().is_some() && lengths[link] > MAX_CHAIN).collect()
    }

    fn components(&self) -> Components {
        let mut graph = DiGraph::<(), ()>::new();
        (0..self.vertices).for_each(|_| _ = graph.add_node(()));
        graph.extend_with_edges(
            self.arrows.iter().map(|&(a, b)| (NodeIndex::new(a), NodeIndex::new(b))),
        );
        let sets = petgraph::algo::kosaraju_scc(&graph);
        let mut of = vec![0; self.vertices];
        for (number, set) in sets.iter().rev().enumerate() {
            set.iter().for_each(|vertex| of[vertex.index()] = number);
        }
        let mut arrows: Vec<_> = self.arrows.iter().map(|&(a, b)| (of[a], of[b])).collect();
        arrows.retain(|(a, b)| a != b);
        arrows.sort_unstable();
        Components { count: sets.len(), of, arrows }
    }

    /// Ties together the rules of which it matters which fires first, although neither reaches the
    /// other: branches that share state, and the writers of a contested event.
    fn tie_rivals(&mut self, program: &Program) {
        let (contested, mut writers) = (program.contested(), HashMap::new());
        for (id, rule) in program.rules.iter().enumerate() {
            let written = rule.effects.writes.iter().filter(|it| contested.contains(&it.template));
            let rivals = written.map(|write| *writers.entry(write.template).or_insert(id));
            let branch = rule.shares_state().then(|| id - rule.branch as usize);
            self.arrows.extend(rivals.chain(branch).flat_map(|other| [(id, other), (other, id)]));
        }
    }

    /// The sets of rules that must share an agenda, each after all that feed it.
    ///
    /// A rule joins every rule that reaches it and might not have finished firing before it starts:
    /// those of lower salience, and all of them if the order of their assertions matters to it.
    pub fn groups(mut self, program: &Program) -> Vec<Vec<RuleId>> {
        self.tie_rivals(program);
        let layers = self.components();
        let mut lowest_before = vec![i32::MAX; layers.count];
        let mut highest_after = vec![i32::MIN; layers.count];
        for (rule, &layer) in program.rules.iter().zip(&layers.of) {
            if rule.actions.is_some() {
                let urgency = if rule.is_order_sensitive() { i32::MAX } else { rule.salience };
                lowest_before[layer] = lowest_before[layer].min(rule.salience);
                highest_after[layer] = highest_after[layer].max(urgency);
            }
        }
        for &(from, to) in &layers.arrows {
            lowest_before[to] = lowest_before[to].min(lowest_before[from]);
        }
        for &(from, to) in layers.arrows.iter().rev() {
            highest_after[from] = highest_after[from].max(highest_after[to]);
        }
        let inverted =
            |&&(a, b): &&(usize, usize)| lowest_before[layers.of[a]] < highest_after[layers.of[b]];
        let back: Vec<_> = self.arrows.iter().filter(inverted).map(|&(a, b)| (b, a)).collect();
        self.arrows.extend(back);

        let merged = self.components();
        let mut groups = vec![Vec::new(); merged.count];
        (0..self.rules).for_each(|rule| groups[merged.of[rule]].push(rule));
        groups.retain(|group| !group.is_empty());
        groups
    }
}

/// Gives every rule its layer and its priority.
pub fn assign_layers(program: &mut Program) {
    let dependencies = Dependencies::new(program);
    let layers = dependencies.components();
    let chained = dependencies.chained_rules(program, &layers);
    program
        .rules
        .iter_mut()
        .zip(chained)
        .for_each(|(rule, is_chained)| rule.is_chained = is_chained);
    let mut is_layer = vec![false; layers.count];
    layers.of[..program.rules.len()].iter().for_each(|&component| is_layer[component] = true);
    let mut numbers = vec![0; layers.count];
    for &(from, to) in &layers.arrows {
        numbers[to] = numbers[to].max(numbers[from] + u32::from(is_layer[from]));
    }
    let mut saliences = vec![i32::MIN; layers.count];
    for (rule, &layer) in program.rules.iter().zip(&layers.of) {
        saliences[layer] = saliences[layer].max(rule.salience);
    }
    for (rule, &layer) in program.rules.iter_mut().zip(&layers.of) {
        rule.layer_salience = saliences[layer];
        (rule.layer, rule.layer_number) = (layer as u32, numbers[layer]);
    }
    if program.is_sequential() {
        let highest = saliences.into_iter().max().unwrap_or_default();
        for rule in &mut program.rules {
            (rule.layer, rule.layer_number, rule.layer_salience) = (0, 0, highest);
        }
    }
    let place = |rule: &Rule| (Reverse(rule.salience), rule.layer_number);
    let mut places = Vec::from_iter(program.rules.iter().map(place));
    places.sort_unstable();
    for rule in &mut program.rules {
        rule.priority = places.partition_point(|other| *other < place(rule)) as u32;
    }
}
