//! Builds the network of one actor from its rules, sharing equal nodes.

mod aggregations;
mod alphas;
mod bands;
mod bypass;
mod entries;
mod events;
mod joins;
mod keyed;
mod late;
mod locators;
mod order;
mod queries;
mod virtual_memories;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rete_expr::Side;
use rete_expr::{Cell, Compiler, Position, Pure};
use rete_program::{Body, Condition, Pattern, Program, Rule, RuleId, TemplateId};

use super::alpha_index::{AlphaIndex, Claim};
use super::names::{Content, Identity};
use super::{
    Ages, Check, Entry, Era, JoinKind, Memory, MemoryId, Network, NodeId, NodeInfo, OutletId, ROOT,
    Role, Surroundings, Target, Terminal,
};
use crate::network::ShardBy;
use locators::Located;

/// The conditions of one rule that an actor matches: all, or one link of a pipeline.
#[derive(Clone)]
pub struct Part {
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
    /// The alpha node through which the fact of its level came, if it has one.
    source: u32,
    /// The memory that stands for the level before, if its matches have no token there.
    skipped: Option<MemoryId>,
}

struct Builder<'a> {
    program: &'a Program,
    network: Network,
    /// Whether the facts of a template reach a shard for more than one reason.
    mixed: &'a dyn Fn(TemplateId) -> bool,
    /// For each template, whether equal facts are never compared, and whether only input changes it.
    repeats: &'a [bool],
    only_input: Vec<bool>,
    alphas: HashMap<(Identity, Option<ShardBy>, bool, Era), u32>,
    /// For each template, what its alpha index is made of.
    claims: Vec<Vec<Claim>>,
    events: HashMap<(Identity, Era), NodeId>,
    /// By the outlet of their events, and by what they make of those.
    aggregations: HashMap<(OutletId, String), u32>,
    /// Whether the current rule has had its `on`, and no query with a task since.
    follows_on: bool,
    /// The outlets of nodes, by the outlets that feed them and their identity.
    shared: HashMap<(OutletId, OutletId, Identity), OutletId>,
    memories: HashMap<(OutletId, Vec<Cell>, Option<Identity>), MemoryId>,
    nodes: HashMap<Identity, u32>,
    rule: RuleId,
    born: Era,
    /// The outlet of the empty match in that era.
    root: OutletId,
    layout: Vec<Position>,
    shard_by: Vec<ShardBy>,
    /// The patterns of the current rule that have a join, and that join.
    joined: Vec<(u32, u32)>,
    /// The join that each outlet belongs to.
    join_of: HashMap<OutletId, u32>,
    /// The keyed joins, and that of the current rule.
    drafts: Vec<keyed::Draft>,
    draft: Option<keyed::Draft>,
    /// The joins of the rules that have operators or unsteady tests.
    rigid: HashSet<u32>,
    /// How many groups are around the current condition.
    group_depth: u32,
    /// The alpha nodes of the current rule, and those inside the group that each outlet belongs to.
    used: Vec<u32>,
    used_inside: HashMap<OutletId, Vec<u32>>,
    /// The current rule's patterns on events, and the lane for the traces of each delay.
    streams: Vec<late::Stream>,
    lanes: HashMap<[i64; 2], u32>,
    /// The streams of each shared node, by the position of their pattern in it.
    streams_inside: HashMap<late::Shared, Vec<(usize, late::Stream)>>,
}

/// What a plan decides about one network.
pub struct Layout<'a> {
    /// In source order.
    pub parts: &'a [Part],
    pub ages: &'a Ages,
    pub shards: u32,
    /// Whether a shard gets facts of a template that some pattern leaves to another.
    pub mixed: &'a dyn Fn(TemplateId) -> bool,
    /// The templates whose facts it makes for other actors.
    pub forwarded: &'a [TemplateId],
    /// See [`Program::repeats`].
    pub repeats: &'a [bool],
    /// Whether it is the only matcher of its program.
    pub is_alone: bool,
}

pub(crate) fn build(program: &Program, layout: &Layout) -> Network {
    let &Layout { parts, ages, shards, mixed, repeats, .. } = layout;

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
        repeats,
        only_input: program.only_input(),
        aggregations: HashMap::new(),
        follows_on: false,
        alphas: HashMap::new(),
        claims: vec![Vec::new(); program.templates.len()],
        events: HashMap::new(),
        shared: HashMap::new(),
        memories: HashMap::new(),
        nodes: HashMap::new(),
        rule: 0,
        born: 0,
        root: ROOT,
        layout: Vec::new(),
        shard_by: Vec::new(),
        joined: Vec::new(),
        join_of: HashMap::new(),
        drafts: Vec::new(),
        draft: None,
        rigid: HashSet::new(),
        group_depth: 0,
        used: Vec::new(),
        used_inside: HashMap::new(),
        streams: Vec::new(),
        lanes: HashMap::new(),
        streams_inside: HashMap::new(),
    };
    builder.network.entries.resize_with(program.templates.len(), Entry::default);
    for ((index, part), is_keyed) in parts.iter().enumerate().zip(builder.choose_keyed(parts)) {
        if is_keyed && builder.has_memories_for(&program.rules[part.rule].patterns()) {
            builder.draft = Some(keyed::Draft::default());
        }
        builder.born = ages.born.get(index).copied().unwrap_or(ages.now);
        builder.root = if builder.born == ages.now { ROOT } else { builder.older_root() };
        builder.network.operators.any |= program.rules[part.rule].has_operators();
        builder.part(part);
        builder.trace_events();
        for alpha in builder.used.drain(..) {
            builder.network.alphas[alpha as usize].rules.push(part.rule);
        }
    }
    let mut network = builder.network;
    for (entry, claims) in network.entries.iter_mut().zip(builder.claims) {
        entry.index = AlphaIndex::new(claims);
    }
    fuse_filters(&mut network);
    for (join, id) in network.joins.iter_mut().zip(0..) {
        join.is_patient &= !builder.rigid.contains(&id);
        if join.kind != JoinKind::Inner && (!join.is_patient || program.unindexed) {
            network.memories[join.witnesses as usize].reads = None;
        }
    }
    let spared = network.memories.iter().filter(|memory| memory.reads.is_some());
    let alphas = HashSet::<_>::from_iter(spared.map(|memory| memory.alpha));
    for entry in &mut network.entries {
        // In a sequential program, it shows at which half of a `modify` a match begins.
        entry.keeps_witnesses = !program.is_sequential()
            && entry.alphas.iter().chain(&entry.fallbacks).any(|alpha| alphas.contains(alpha));
    }
    if !program.unindexed {
        virtual_memories::choose(program, &builder.rigid, &mut network);
        joins::find_maxima(&mut network);
        bands::find(&mut network);
    }
    keyed::finish(program, builder.drafts, &mut network);
    // Rules of a later era have not seen the older facts.
    if !program.unindexed && ages.now == 0 {
        alphas::choose_finders(program, &mut network);
    }
    for (entry, template) in network.entries.iter_mut().zip(&program.templates) {
        entry.keyed_finder.take_if(|_| ages.now > 0 || !template.key.is_empty());
    }
    super::probes::finish(program, parts, &mut network);
    let is_silent = |memory: &Memory| matches!(memory.role, Role::Joins(_) | Role::Activation(_));
    network.expires_silently = !network.operators.any && network.memories.iter().all(is_silent);
    network.has_windows = network.alphas.iter().any(|alpha| alpha.has_timers);
    order::assign_classes(program, &mut network);
    order::rank_tasks(&mut network);
    layout.forwarded.iter().for_each(|&id| network.entries[id as usize].forwarded = true);
    program.emitted().for_each(|id| network.entries[id as usize].is_emitted = true);
    entries::describe_entries(program, repeats, &mut network);
    bypass::plan(program, &mut network);
    // The timers of a deployed program may go on under another plan.
    let has_timers = network.operators.nodes.iter().any(|node| node.operator.has_timer());
    network.places_output = !layout.is_alone || program.changeable && has_timers;
    network
}

/// Runs a chain of tests with no branch as one loop, with those of the join before it.
fn fuse_filters(network: &mut Network) {
    for outlet in 0..network.outlets.len() {
        let mut targets = std::mem::take(&mut network.outlets[outlet]);
        for target in &mut targets {
            while let Target::Filter(checks, next) = target
                && let [Target::Filter(more, after)] =
                    network.outlets[*next as usize].as_mut_slice()
            {
                checks.append(std::mem::take(more).list);
                let emptied = std::mem::replace(next, *after);
                network.outlets[emptied as usize].clear();
            }
        }
        network.outlets[outlet] = targets;
    }
    for join in network.joins.iter_mut().filter(|join| join.kind == JoinKind::Inner) {
        if let [Target::Filter(checks, next)] = network.outlets[join.outlet as usize].as_mut_slice()
        {
            join.checks.append(std::mem::take(checks).list);
            let emptied = std::mem::replace(&mut join.outlet, *next);
            network.outlets[emptied as usize].clear();
        }
    }
}

impl<'a> Builder<'a> {
    fn content(&self) -> Content<'a> {
        Content { program: self.program, rule: self.rule }
    }

    fn compiler(&self, side: Side) -> Compiler<'_, Pure> {
        Compiler::new(self.program, &self.layout, side)
    }

    fn outlet(&mut self) -> OutletId {
        self.network.outlets.push(Vec::with_capacity(1));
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
                label: rete_value::diagnostic::excerpt(label()),
                rules: Vec::new(),
            });
            nodes.len() as u32 - 1
        });
        let rules = &mut nodes[id as usize].rules;
        rules.extend((rules.last() != Some(&self.rule)).then_some(self.rule));
        id
    }

    /// Records that one node, which has been built, feeds another.
    fn feeds(&mut self, from: Identity, to: Identity) {
        let inputs = &mut self.network.nodes[self.nodes[&to] as usize].inputs;
        inputs.extend(Some(from.name()).filter(|name| !inputs.contains(name)));
    }

    fn memory(&mut self, tail: &Tail, key: Option<Vec<Cell>>, role: Role) -> MemoryId {
        let level = tail.level;
        self.network.levels = self.network.levels.max(level as usize + 2);
        let (before, has_scaffolds) = (tail.skipped, tail.skipped.is_some());
        let memory = Memory::new(level, key, role, self.rule, tail.source);
        self.network.memories.push(Memory { before, has_scaffolds, ..memory });
        self.network.memories.len() as MemoryId - 1
    }

    fn store(&mut self, tail: &Tail, key: Option<Vec<Cell>>, role: Role) -> MemoryId {
        let memory = self.memory(tail, key, role);
        self.network.outlets[tail.outlet as usize].push(Target::Store(memory));
        memory
    }

    /// The memory of what leaves `tail`, hashed by `key`.
    fn indexed(&mut self, tail: &Tail, key: Vec<Cell>, located: Option<Located>) -> MemoryId {
        let place = located.as_ref().map(|it| it.identity);
        if let Some(&memory) = self.memories.get(&(tail.outlet, key.clone(), place)) {
            return memory;
        }
        let (index, role) = (Some(key.clone()), Role::Joins(Vec::new()));
        let memory = match tail.alpha {
            Some(alpha) => {
                let memory = self.memory(tail, index, role);
                self.network.alphas[alpha as usize].memories.push(memory);
                memory
            }
            None => self.store(tail, index, role),
        };
        self.locate(memory, located);
        self.memories.insert((tail.outlet, key, place), memory);
        memory
    }

    fn checks<'b>(
        &self,
        tests: impl IntoIterator<Item = &'b Body>,
        node: u32,
        at: &Tail,
    ) -> Vec<Check> {
        let effects = &self.program.rules[self.rule].effects;
        let salted = effects.unsteady_tests && (effects.draws || self.program.changeable);
        let compiler = self.compiler(Side::Conditions);
        let check = |(test, i): (&Body, u64)| Check {
            routine: compiler.routine(test, Compiler::test),
            source: (!salted && !self.program.unindexed).then(|| compiler.resolved(test)),
            node,
            level: at.level,
            salt: salted.then(|| at.identity.salt() ^ i),
            replicated: !at.owned,
        };
        tests.into_iter().zip(0..).map(check).collect()
    }

    /// Starts the chain of `conditions`, and tells how many of them that takes in.
    fn start(&mut self, conditions: &[Condition], emits: bool) -> (Tail, usize) {
        let identity = Identity::new("start", &[], "");
        let root = Tail {
            outlet: self.root,
            level: 0,
            identity,
            owned: false,
            alpha: None,
            source: 0,
            skipped: None,
        };
        match conditions.first() {
            Some(Condition::Pattern(first)) if first.on().is_none() => {
                (self.alpha(first, &root, emits), 1)
            }
            _ => {
                self.node(identity, &[], || "the first step".to_owned());
                (root, 0)
            }
        }
    }

    fn part(&mut self, part: &Part) {
        let rule = &self.program.rules[part.rule];
        if rule.keeps {
            let entry = &mut self.network.entries[rule.patterns()[0].template as usize];
            return entry.keeper = Some(part.shard_by[0]);
        }
        (self.rule, self.shard_by, self.follows_on) = (part.rule, part.shard_by.clone(), false);
        self.layout = vec![Position::default(); part.shard_by.len()];
        let mut conditions = part.conditions.clone();
        let (mut tail, mut widths) = match part.input {
            Some(template) => self.resume(rule, template, conditions.start),
            None => {
                let (tail, done) = self.start(&rule.conditions, rule.actions.is_none());
                conditions.start = done;
                let first = rule.conditions[..done].iter().filter_map(Condition::as_pattern);
                (tail, first.map(|pattern| (0, pattern.direct)).collect())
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
        if rule.has_operators() || rule.effects.unsteady_tests {
            self.rigid.extend(self.joined.iter().map(|(_, join)| join));
        }
        if let Some(draft) = self.draft.take() {
            let joins = self.joined.iter().map(|&(_, join)| join).collect();
            self.drafts.push(keyed::Draft {
                joins,
                terminal: self.network.terminals.len() as u32,
                ..draft
            });
        }
        super::probes::predict(rule, &std::mem::take(&mut self.joined), &mut self.network);
        if let Some(template) = part.output {
            self.store(&tail, None, Role::Forward(template, widths));
            return;
        }
        let identity = Identity::new("rule", &[tail.identity], &rule.name);
        self.node(identity, &[tail.identity], || rule.name.clone());
        if rule.actions.is_some() {
            self.note_inference(rule);
            let (limits, detects) = (self.limits(rule, &tail), rule.on().is_some());
            self.store(&tail, None, Role::Activation(self.network.terminals.len() as u32));
            self.network.terminals.push(Terminal {
                rule: part.rule,
                layer: rule.layer,
                class: 0,
                old_class: 0,
                takes_focus: rule.auto_focus
                    && !self.program.modules.is_empty()
                    && !rule.repeats_events(),
                surroundings: Surroundings { limits, catch_up: 0..0, detects },
                repeats_events: rule.repeats_events(),
                keyed: None,
                level: tail.level,
                support,
                layout: self.layout.clone(),
                // Equal branches have one identity, and may run in different actors.
                salt: rule.effects.draws.then(|| identity.salt() ^ rule.branch as u64),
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
        let (alpha, outlet) = self.add_alpha(
            &Pattern { template, ..Pattern::default() },
            None,
            false,
            true,
            Vec::new(),
        );
        (
            Tail {
                outlet,
                level: 0,
                identity,
                owned,
                alpha: Some(alpha),
                source: alpha,
                skipped: None,
            },
            vec![(0, width)],
        )
    }
}
