//! Builds the network of one actor from its rules, sharing equal nodes.

use std::collections::HashMap;
use std::ops::Range;

use super::names::{Content, Identity};
use super::{
    Ages, Alpha, Check, Entry, Era, Group, Join, JoinKind, Memory, MemoryId, Network, NodeInfo,
    OutletId, ROOT, Role, Target, Terminal,
};
use crate::code::{Cell, Compiler, Position};
use crate::engine::Side;
use crate::plan::ShardBy;
use crate::program::{Body, Condition, Pattern, Place, Program, Rule, RuleId, TemplateId};

/// The conditions of one rule that an actor matches: all, or one link of a pipeline.
#[derive(Clone)]
pub(crate) struct Part {
    pub rule: RuleId,
    pub conditions: Range<usize>,
    /// The partial matches of the conditions before, and those that it passes on.
    pub input: Option<TemplateId>,
    pub output: Option<TemplateId>,
    /// For each pattern of the rule, the shards that its facts go to.
    pub shard_by: Vec<ShardBy>,
}

/// The end of a chain under construction.
#[derive(Clone, Copy)]
struct Tail {
    outlet: OutletId,
    level: u32,
    identity: Identity,
    /// Whether the chain holds a pattern that only one shard passes.
    owned: bool,
    /// The alpha node, if it is one.
    alpha: Option<u32>,
}

struct Builder<'a> {
    program: &'a Program,
    network: Network,
    /// Whether the facts of a template reach a shard for more than one reason.
    mixed: &'a dyn Fn(TemplateId) -> bool,
    alphas: HashMap<(Identity, Option<ShardBy>, bool, Era), u32>,
    /// The outlets of nodes, by the outlets that feed them and their identity.
    shared: HashMap<(OutletId, OutletId, Identity), OutletId>,
    memories: HashMap<(OutletId, Vec<Cell>), MemoryId>,
    nodes: HashMap<Identity, u32>,
    rule: RuleId,
    born: Era,
    layout: Vec<Position>,
    shard_by: Vec<ShardBy>,
    /// The patterns of the current rule that have a join, and that join.
    joined: Vec<(u32, u32)>,
    /// The join that each outlet belongs to.
    join_of: HashMap<OutletId, u32>,
    /// The alpha nodes of the current rule, and those inside the group that each outlet belongs to.
    used: Vec<u32>,
    used_inside: HashMap<OutletId, Vec<u32>>,
}

/// `parts` must be in source order. `mixed` says which templates need a test of ownership.
pub(crate) fn build(
    program: &Program,
    parts: &[Part],
    ages: &Ages,
    shards: u32,
    mixed: &dyn Fn(TemplateId) -> bool,
) -> Network {
    let mut builder = Builder {
        program,
        network: Network {
            shards,
            keeps_all: program.leaks_addresses(),
            outlets: vec![Vec::new()],
            levels: 1,
            ..Network::default()
        },
        mixed,
        alphas: HashMap::new(),
        shared: HashMap::new(),
        memories: HashMap::new(),
        nodes: HashMap::new(),
        rule: 0,
        born: 0,
        layout: Vec::new(),
        shard_by: Vec::new(),
        joined: Vec::new(),
        join_of: HashMap::new(),
        used: Vec::new(),
        used_inside: HashMap::new(),
    };
    builder.network.entries.resize_with(program.templates.len(), Entry::default);
    for (index, part) in parts.iter().enumerate() {
        builder.born = ages.born.get(index).copied().unwrap_or(ages.now);
        let root = if builder.born == ages.now { ROOT } else { builder.older_root() };
        builder.part(part, root);
        for alpha in builder.used.drain(..) {
            builder.network.alphas[alpha as usize].rules.push(part.rule);
        }
    }
    let mut network = builder.network;
    fuse_filters(&mut network);
    assign_classes(program, &mut network);
    network
}

/// Runs a chain of tests with no branch as one loop.
fn fuse_filters(network: &mut Network) {
    for outlet in 0..network.outlets.len() {
        let mut targets = std::mem::take(&mut network.outlets[outlet]);
        for target in &mut targets {
            while let Target::Filter(checks, next) = target
                && let [Target::Filter(more, after)] =
                    network.outlets[*next as usize].as_mut_slice()
            {
                checks.append(more);
                let emptied = std::mem::replace(next, *after);
                network.outlets[emptied as usize].clear();
            }
        }
        network.outlets[outlet] = targets;
    }
}

fn assign_classes(program: &Program, network: &mut Network) {
    let class_of = |terminal: &Terminal| {
        let rule = &program.rules[terminal.rule];
        (std::cmp::Reverse(rule.salience), rule.layer_number)
    };
    let mut classes: Vec<_> = network.terminals.iter().map(class_of).collect();
    classes.sort_unstable();
    classes.dedup();
    network.classes = classes.len();
    for terminal in &mut network.terminals {
        terminal.class = classes.partition_point(|class| *class < class_of(terminal)) as u32;
    }
}

impl<'a> Builder<'a> {
    fn content(&self) -> Content<'a> {
        Content { program: self.program, rule: self.rule }
    }

    fn compiler(&self, side: Side) -> Compiler<'_> {
        Compiler { program: self.program, layout: &self.layout, side }
    }

    fn outlet(&mut self) -> OutletId {
        self.network.outlets.push(Vec::new());
        self.network.outlets.len() as OutletId - 1
    }

    fn older_root(&mut self) -> OutletId {
        let known = self.network.older_roots.get(&self.born).copied();
        let root = known.unwrap_or_else(|| self.outlet());
        self.network.older_roots.insert(self.born, root);
        root
    }

    /// Records that the current rule uses this node.
    fn node(
        &mut self,
        identity: Identity,
        inputs: &[Identity],
        label: impl FnOnce() -> String,
    ) -> u32 {
        let nodes = &mut self.network.nodes;
        let id = *self.nodes.entry(identity).or_insert_with(|| {
            let inputs = inputs.iter().map(Identity::name).collect();
            nodes.push(NodeInfo {
                name: identity.name(),
                inputs,
                label: crate::excerpt(label()),
                rules: Vec::new(),
            });
            nodes.len() as u32 - 1
        });
        let rules = &mut nodes[id as usize].rules;
        rules.extend((rules.last() != Some(&self.rule)).then_some(self.rule));
        id
    }

    fn memory(&mut self, level: u32, key: Option<Vec<Cell>>, role: Role) -> MemoryId {
        self.network.levels = self.network.levels.max(level as usize + 2);
        self.network.memories.push(Memory {
            level,
            key,
            role,
            readers: Vec::new(),
            rule: self.rule,
        });
        self.network.memories.len() as MemoryId - 1
    }

    fn store(&mut self, tail: &Tail, key: Option<Vec<Cell>>, role: Role) -> MemoryId {
        let memory = self.memory(tail.level, key, role);
        self.network.outlets[tail.outlet as usize].push(Target::Store(memory));
        memory
    }

    /// The memory of what leaves `tail`, hashed by `key`.
    fn indexed(&mut self, tail: &Tail, key: Vec<Cell>) -> MemoryId {
        if let Some(&memory) = self.memories.get(&(tail.outlet, key.clone())) {
            return memory;
        }
        let (index, role) = (Some(key.clone()), Role::Joins(Vec::new()));
        let memory = match tail.alpha {
            Some(alpha) => {
                let memory = self.memory(0, index, role);
                self.network.alphas[alpha as usize].memories.push(memory);
                memory
            }
            None => self.store(tail, index, role),
        };
        self.memories.insert((tail.outlet, key), memory);
        memory
    }

    fn checks<'b>(
        &self,
        tests: impl IntoIterator<Item = &'b Body>,
        node: u32,
        at: &Tail,
    ) -> Vec<Check> {
        let effects = &self.program.rules[self.rule].effects;
        let salted = effects.unsteady_tests && (effects.draws || self.program.lasting);
        let check = |(test, i): (&Body, u64)| Check {
            routine: self.compiler(Side::Conditions).routine(test, Compiler::test),
            node,
            level: at.level,
            salt: salted.then(|| at.identity.salt() ^ i),
            replicated: !at.owned,
        };
        tests.into_iter().zip(0..).map(check).collect()
    }

    fn part(&mut self, part: &Part, root: OutletId) {
        let rule = &self.program.rules[part.rule];
        if rule.keeps {
            return self.network.entries[rule.patterns()[0].template as usize].has_keeper = true;
        }
        (self.rule, self.shard_by) = (part.rule, part.shard_by.clone());
        self.layout = vec![Position::default(); part.shard_by.len()];
        let root = Tail {
            outlet: root,
            level: 0,
            identity: Identity::new("start", &[], ""),
            owned: false,
            alpha: None,
        };
        let mut conditions = part.conditions.clone();
        let (mut tail, mut widths) = match (part.input, rule.conditions.first()) {
            (Some(template), _) => self.resume(rule, template, conditions.start),
            (None, Some(Condition::Pattern(first))) => {
                conditions.start = 1;
                (self.alpha(first, rule.actions.is_none()), vec![(0, first.direct)])
            }
            (None, _) => {
                self.node(root.identity, &[], || "the first step".to_owned());
                (root, Vec::new())
            }
        };
        let mut support = None;
        for i in conditions.start..=conditions.end {
            if i == rule.logical && i > 0 {
                support = Some(tail.level);
                let outlet = self.outlet();
                self.store(&tail, None, Role::Support(outlet));
                tail = Tail { outlet, level: tail.level + 1, alpha: None, ..tail };
            }
            if i < conditions.end {
                tail = self.condition(&rule.conditions[i], tail);
                widths.extend(
                    rule.conditions[i].as_pattern().map(|pattern| (tail.level, pattern.direct)),
                );
            }
        }
        super::probes::predict(
            self.program,
            rule,
            &std::mem::take(&mut self.joined),
            &mut self.network,
        );
        if let Some(template) = part.output {
            self.store(&tail, None, Role::Forward(template, widths));
            return;
        }
        let identity = Identity::new("rule", &[tail.identity], &rule.name);
        self.node(identity, &[tail.identity], || rule.name.clone());
        if let Some(actions) = &rule.actions {
            self.store(&tail, None, Role::Activation(self.network.terminals.len() as u32));
            self.network.terminals.push(Terminal {
                rule: part.rule,
                layer: rule.layer,
                class: 0,
                level: tail.level,
                support,
                actions: self.compiler(Side::Actions).routine(actions, Compiler::statement),
                salt: rule.effects.draws.then(|| identity.salt()),
            });
        }
    }

    /// Starts a chain at the partial matches of the first `done` conditions, which are one fact each.
    fn resume(
        &mut self,
        rule: &Rule,
        template: TemplateId,
        done: usize,
    ) -> (Tail, Vec<(u32, u32)>) {
        let (mut width, mut owned) = (0, false);
        for pattern in rule.conditions[..done].iter().filter_map(Condition::as_pattern) {
            self.layout[pattern.id as usize] = Position { level: 0, offset: 1 + width };
            width += pattern.direct;
            owned |= self.shard_by[pattern.id as usize] != ShardBy::All;
        }
        let start = match rule.conditions.first() {
            Some(Condition::Pattern(first)) => (self.content().alpha(first), 1),
            _ => (Identity::new("start", &[], ""), 0),
        };
        let before = rule.conditions[start.1..done].iter();
        let identity =
            before.fold(start.0, |identity, condition| self.identity(condition, identity));
        let (alpha, outlet) =
            self.add_alpha(&Pattern { template, ..Pattern::default() }, None, false, Vec::new());
        (Tail { outlet, level: 0, identity, owned, alpha: Some(alpha) }, vec![(0, width)])
    }

    fn alpha(&mut self, pattern: &Pattern, emits: bool) -> Tail {
        let identity = self.content().alpha(pattern);
        let program = self.program;
        let node = self.node(identity, &[], || match emits {
            true => format!("({})", program.template(pattern.template).name),
            false => program.quote(pattern.span),
        });
        let by = self.shard_by[pattern.id as usize];
        let owner = (by != ShardBy::All && (self.mixed)(pattern.template)).then_some(by);
        let mut tail =
            Tail { outlet: ROOT, level: 0, identity, owned: by != ShardBy::All, alpha: None };
        self.layout[pattern.id as usize] = Position::default();
        let alpha = match self.alphas.get(&(identity, owner, emits, self.born)) {
            Some(&alpha) => alpha,
            None => {
                self.add_alpha(pattern, owner, emits, self.checks(&pattern.tests, node, &tail)).0
            }
        };
        self.alphas.insert((identity, owner, emits, self.born), alpha);
        self.used.push(alpha);
        (tail.outlet, tail.alpha) = (self.network.alphas[alpha as usize].outlet, Some(alpha));
        self.network.entries[pattern.template as usize].keeps_unmatched |=
            program.rules[self.rule].effects.unsteady_tests;
        tail
    }

    fn add_alpha(
        &mut self,
        pattern: &Pattern,
        owner: Option<ShardBy>,
        emits: bool,
        checks: Vec<Check>,
    ) -> (u32, OutletId) {
        let (id, outlet) = (self.network.alphas.len() as u32, self.outlet());
        let (mut constants, late_constants): (Vec<_>, _) = pattern
            .constants
            .iter()
            .cloned()
            .partition(|constant| constant.column < pattern.direct);
        self.network.entries[pattern.template as usize].add(id, pattern, &mut constants);
        let Pattern { direct, exact, .. } = *pattern;
        let (sequences, memories) = (pattern.sequences.clone(), Vec::new());
        self.network.alphas.push(Alpha {
            direct,
            exact,
            constants,
            owner,
            sequences,
            late_constants,
            checks,
            emits,
            rules: Vec::new(),
            born: self.born,
            memories,
            outlet,
        });
        (id, outlet)
    }

    /// The identity of the node for `condition` after the node `before`.
    fn identity(&self, condition: &Condition, before: Identity) -> Identity {
        let content = self.content();
        let join = |kind, pattern| {
            Identity::new(kind, &[before, content.alpha(pattern)], &content.join(pattern))
        };
        match condition {
            Condition::Test(test) => Identity::new("test", &[before], &content.tests([test], None)),
            Condition::Pattern(pattern) => join("join", pattern),
            Condition::Group { wanted, inner } => {
                let kind = if *wanted { "exists" } else { "not" };
                match inner.as_slice() {
                    [Condition::Pattern(pattern)] => join(kind, pattern),
                    _ => {
                        let last =
                            inner.iter().fold(before, |before, inner| self.identity(inner, before));
                        Identity::new(kind, &[before, last], &inner.len().to_string())
                    }
                }
            }
        }
    }

    fn condition(&mut self, condition: &Condition, tail: Tail) -> Tail {
        let identity = self.identity(condition, tail.identity);
        let next = Tail { identity, alpha: None, ..tail };
        match condition {
            Condition::Test(test) => {
                let program = self.program;
                let node = self.node(identity, &[tail.identity], || program.quote(test.expr.span));
                let outlet = self.share((tail.outlet, ROOT, identity), |builder, outlet| {
                    let filter = Target::Filter(builder.checks([test], node, &next), outlet);
                    builder.network.outlets[tail.outlet as usize].push(filter);
                });
                Tail { outlet, ..next }
            }
            Condition::Pattern(pattern) => self.join(JoinKind::Inner, pattern, tail, next),
            Condition::Group { wanted, inner } => match inner.as_slice() {
                [Condition::Pattern(pattern)] => self.join(
                    if *wanted { JoinKind::Exists } else { JoinKind::Not },
                    pattern,
                    tail,
                    next,
                ),
                _ => self.group(*wanted, inner, tail, next),
            },
        }
    }

    /// The outlet of the node `key`, which `add` builds if it is new.
    fn share(
        &mut self,
        key: (OutletId, OutletId, Identity),
        add: impl FnOnce(&mut Self, OutletId),
    ) -> OutletId {
        if let Some(&outlet) = self.shared.get(&key) {
            return outlet;
        }
        let outlet = self.outlet();
        self.shared.insert(key, outlet);
        add(self, outlet);
        outlet
    }

    fn join(&mut self, kind: JoinKind, pattern: &Pattern, left: Tail, next: Tail) -> Tail {
        let (right, program) = (self.alpha(pattern, false), self.program);
        let owned = left.owned || right.owned;
        let next = Tail { level: left.level + 1, owned, ..next };
        let node = self
            .node(next.identity, &[left.identity, right.identity], || program.quote(pattern.span));
        let own = |column| Place { pattern: pattern.id, column };
        let right_key = pattern
            .joins
            .iter()
            .map(|&(column, _)| self.compiler(Side::Conditions).cell(own(column)))
            .collect();
        self.layout[pattern.id as usize].level = next.level;
        let outlet = self.share((left.outlet, right.outlet, next.identity), |builder, outlet| {
            let (id, compiler) =
                (builder.network.joins.len() as u32, builder.compiler(Side::Conditions));
            let equal: Vec<_> = pattern
                .joins
                .iter()
                .map(|&(column, place)| (compiler.cell(place), compiler.cell(own(column))))
                .collect();
            let left_key = equal.iter().map(|(left, _)| *left).collect();
            let (left, witnesses) = match kind {
                JoinKind::Inner => (builder.indexed(&left, left_key), 0),
                _ => (
                    builder.store(&left, Some(left_key), Role::Negation(id)),
                    builder.memory(0, None, Role::Witness),
                ),
            };
            if let Role::Joins(joins) = &mut builder.network.memories[left as usize].role {
                joins.push(id);
            }
            let right = builder.indexed(&right, right_key);
            builder.network.memories[right as usize].readers.push(id);
            let checks = builder.checks(&pattern.join_tests, node, &next);
            builder.join_of.insert(outlet, id);
            builder.network.joins.push(Join {
                kind,
                level: next.level,
                left,
                right,
                witnesses,
                equal,
                checks,
                outlet,
            });
        });
        self.joined.push((pattern.id, self.join_of[&outlet]));
        Tail { outlet, ..next }
    }

    fn group(&mut self, wanted: bool, conditions: &[Condition], tail: Tail, next: Tail) -> Tail {
        let next = Tail { level: tail.level + 1, ..next };
        let outlet = self.share((tail.outlet, ROOT, next.identity), |builder, outlet| {
            let (owners, inner) = (builder.store(&tail, None, Role::Witness), builder.outlet());
            let used_before = builder.used.len();
            let start = Tail { outlet: inner, identity: tail.identity, ..next };
            let last =
                conditions.iter().fold(start, |tail, condition| builder.condition(condition, tail));
            let end = builder.store(&last, None, Role::Result(tail.level)) + 1;
            builder.network.memories[owners as usize].role =
                Role::Group(Group { wanted, inner, outlet, memories: owners + 1..end });
            builder.node(next.identity, &[tail.identity, last.identity], String::new);
            builder.used_inside.insert(outlet, builder.used.split_off(used_before));
        });
        self.used.extend(&self.used_inside[&outlet]);
        self.node(next.identity, &[], String::new);
        Tail { outlet, ..next }
    }
}
