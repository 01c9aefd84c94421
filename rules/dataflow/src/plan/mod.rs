//! Divides a program among actors.
//!
//! Rules that must share an agenda form a *group*. A group may have a key, by which its facts are
//! spread over shards. Groups are fused into, or split among, *units*: a unit has one network, and
//! one actor for each of its shards.

mod describe;
mod files;
mod keys;
mod operators;
mod routes;
mod shards;
mod spec;
mod typing;
mod units;
mod version;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

pub use describe::{ActorInfo, UnitInfo};
use rete_engine::{Ages, Engine, Functions, KeyGroups, Layout, Part, Rete, State};
use rete_lang::Request;
use rete_program::{Dependencies, Program, RuleId, TemplateId};
use rete_value::diagnostic::{CompileError, Diagnostic, render_all};
use rete_value::foreign::Code;
pub(crate) use routes::Routes;
use serde::{Deserialize, Serialize};
pub use shards::KeyRange;
pub(crate) use shards::Ranges;
pub use spec::{PlanMode, Spec, Target, Until};
pub use version::Version;

/// The most shards that a group may have.
pub const MAX_SHARDS: u32 = 256;

/// An actor's number within its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ActorId(pub u32);

impl ActorId {
    /// Orders the input and assigns stamps.
    pub const GATE: Self = Self(0);
    /// Merges what the matchers print.
    pub const OUTPUT: Self = Self(1);
    /// Not an actor: whoever sends feeds to the gate and gets reports from the output.
    pub const CLIENT: Self = Self(u32::MAX);
    /// The number of the first actor that matches rules.
    pub const FIRST_MATCHER: u32 = 2;
}

/// Rules that share an agenda.
struct Group {
    rules: Vec<RuleId>,
    /// One for each rule, if it is sharded.
    keys: Option<Vec<keys::Key>>,
}

#[derive(Clone)]
pub(crate) struct Unit {
    pub name: String,
    /// Every unit that feeds it has a lower stage.
    pub stage: u32,
    pub shards: u32,
    pub ranges: Ranges,
    /// The actor of its first shard; the others follow.
    pub first_actor: u32,
    pub parts: Vec<Part>,
    pub rete: Arc<Rete>,
    /// The units that it sends facts to, in order.
    pub feeds: Vec<usize>,
}

/// A compiled program, divided among actors. The same spec and target always give the same plan.
#[derive(Clone)]
pub struct Plan {
    pub(crate) spec: Spec,
    pub(crate) program: Arc<Program>,
    pub(crate) functions: Arc<Functions>,
    pub(crate) units: Vec<Unit>,
    pub(crate) routes: Arc<Routes>,
    pub(crate) parallelism: u32,
    /// How many pairs of actors exchange messages.
    pub(crate) channels: u32,
    /// Whether some rule depends on the order in which events come.
    pub(crate) minds_order: bool,
    /// For each template, whether equal facts of it are never compared.
    pub(crate) repeats: Vec<bool>,
    /// For each template, whether the order of its facts within a step can show in the output.
    pub(crate) shows_order: Vec<bool>,
    /// For each template, whether there is one matcher, and that gets all its facts.
    pub(crate) takes_all: Vec<bool>,
    actors: Vec<ActorInfo>,
    unsharded: Vec<Diagnostic>,
}

impl Plan {
    /// Checks, compiles and divides a program.
    pub fn new(spec: &Spec, target: Target) -> Result<Arc<Self>, CompileError> {
        Ok(Self::of(spec.compile(&[], None)?, spec, target))
    }

    /// Divides the program of `spec`.
    pub fn of(mut program: Program, spec: &Spec, target: Target) -> Arc<Self> {
        let parallelism = target.parallelism.clamp(1, MAX_SHARDS);
        let by_default = if spec.mode == PlanMode::Auto { parallelism } else { 1 };
        let shards = spec.shards.unwrap_or(by_default).clamp(1, MAX_SHARDS);

        let mut groups = Dependencies::new(&program).groups(&program);
        let whole = !spec.has_input
            || program.leaks_addresses()
            || program.halts_at_once
            || program.is_sequential();
        if whole && !groups.is_empty() {
            groups = vec![(0..program.rules.len()).collect()];
        }
        let (mut groups, unsharded) = keys::choose(&program, groups);
        if whole || shards == 1 {
            groups.iter_mut().for_each(|group| group.keys = None);
        }
        // Each shard of a join by distance has to index every event, which two threads do not pay for.
        if spec.shards.is_none() && shards == 2 && !spec.version.keeps_first_plan() {
            groups
                .iter_mut()
                .filter(|it| it.indexes_events_everywhere(&program))
                .for_each(|it| it.keys = None);
        }
        let mut units = match spec.mode {
            PlanMode::Auto => units::fuse(&program, &groups, shards, parallelism),
            PlanMode::Node if !whole => {
                let traces = program.is_live && !spec.version.keeps_first_plan();
                units::split(&mut program, &groups, shards, traces)
            }
            _ => units::one_each(&program, &groups, shards),
        };
        let routes = Routes::new(&program, &units);
        let repeats = program.repeats();
        connect(&program, &routes, &repeats, &mut units);
        let functions = Arc::new(Functions::new(&program));
        let mut shows_order =
            Vec::from_iter(program.templates.iter().map(|it| it.timing.is_some()));
        program.emitted().for_each(|id| shows_order[id as usize] = true);
        let is_alone = matches!(&units[..], [only] if only.shards == 1);
        let is_read = |id| is_alone && routes.readers(id).next().is_some();
        let takes_all = (0..program.templates.len() as TemplateId).map(is_read).collect();
        let plan = Self {
            shows_order,
            takes_all,
            spec: spec.clone(),
            minds_order: program.rules.iter().any(|rule| rule.minds_order(&program)),
            program: Arc::new(program),
            functions,
            units,
            routes: Arc::new(routes),
            parallelism,
            channels: 0,
            repeats,
            actors: Vec::new(),
            unsharded,
        };
        plan.numbered()
    }

    /// Gives each shard its actor.
    fn numbered(mut self) -> Arc<Self> {
        let mut next = ActorId::FIRST_MATCHER;
        for unit in &mut self.units {
            (unit.first_actor, next) = (next, next + unit.shards);
        }
        self.channels = self.units.iter().fold(2, |sum: u32, unit| {
            let fed = unit.feeds.iter().map(|&other| &self.units[other]);
            let fed: u32 =
                fed.map(|it| if self.is_tracked(unit, it) { 1 } else { it.shards }).sum();
            sum.saturating_add(unit.shards.saturating_mul(2 + fed))
        });
        self.actors = describe::actors(&self);
        Arc::new(self)
    }

    /// Checks the rules of `spec`, which may call the Rust functions of this plan.
    pub fn compile(
        &self,
        spec: &Spec,
        request: Option<&mut Request>,
    ) -> Result<Program, CompileError> {
        let own = self.program.foreign.iter().filter(|it| matches!(it.code, Code::Rust(_)));
        let program = spec.compile(&Vec::from_iter(own.cloned()), request)?;
        Ok(Program { emits_values: self.program.emits_values, ..program })
    }

    /// The checked program.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Whether some rule depends on the order in which events come, and not only on each event.
    pub fn minds_order(&self) -> bool {
        self.minds_order
    }

    /// The spec that it was made from.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Every actor, in the order of their ids: the gate, the output, then the matchers.
    pub fn actors(&self) -> &[ActorInfo] {
        &self.actors
    }

    /// The actors that `actor` sends to, in order. The output sends the gate its credit, and
    /// some matchers the progress of those that feed them.
    pub fn receivers(&self, actor: ActorId) -> Vec<ActorId> {
        match actor {
            ActorId::GATE => self.actors[1..].iter().map(|other| other.id).collect(),
            ActorId::OUTPUT => {
                let units = BTreeSet::from_iter(self.tracked_edges().map(|(_, to)| to));
                let matchers = units.into_iter().flat_map(|unit| self.units[unit].actors());
                [ActorId::GATE].into_iter().chain(matchers).collect()
            }
            _ => {
                let fed = self.units[self.unit_of(actor).0].feeds.iter();
                let matchers = fed.flat_map(|&unit| self.units[unit].actors());
                [ActorId::OUTPUT].into_iter().chain(matchers).collect()
            }
        }
    }

    /// What `rete check` warns of, each with its source line.
    pub fn warnings(&self) -> Vec<String> {
        render_all(
            [rete_program::lint(&self.program), self.unsharded.clone()].concat(),
            &self.program.sources,
            false,
        )
    }

    /// The network of a unit for a `state` whose rules have been changed. Any other has the unit's own.
    pub(crate) fn aged_rete(&self, unit: usize, ages: Option<&Ages>) -> Option<Rete> {
        let is_alone = !self.is_divided();
        Some(self.units[unit].build(
            (unit, is_alone),
            &self.program,
            &self.routes,
            &self.repeats,
            ages?,
        ))
    }

    pub(crate) fn matchers(&self) -> impl Iterator<Item = ActorId> + use<> {
        (ActorId::FIRST_MATCHER..self.actors.len() as u32).map(ActorId)
    }

    /// Whether it has several matchers.
    pub(crate) fn is_divided(&self) -> bool {
        self.actors.len() > ActorId::FIRST_MATCHER as usize + 1
    }

    /// Lets `work` run the `state` of a shard that has these key groups.
    pub(crate) fn run<'a, T>(
        &'a self,
        state: &mut State,
        rete: &'a Rete,
        groups: KeyGroups,
        work: impl FnOnce(&mut Engine<'a>) -> T,
    ) -> T {
        state.run((&*self.program, &*self.functions, rete), (self.spec.budget, groups), work)
    }

    /// The unit and the shard of a matcher.
    pub(crate) fn unit_of(&self, actor: ActorId) -> (usize, u32) {
        let unit = self.units.partition_point(|unit| unit.first_actor <= actor.0) - 1;
        (unit, actor.0 - self.units[unit].first_actor)
    }
}

impl Unit {
    pub fn actors(&self) -> impl Iterator<Item = ActorId> + use<> {
        (self.first_actor..self.first_actor + self.shards).map(ActorId)
    }

    /// The templates of the facts and partial matches that it makes.
    fn outputs<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = TemplateId> + 'a {
        self.parts.iter().flat_map(|part| {
            let writes = program.rules[part.rule].effects.writes.iter().map(|write| write.template);
            part.output.into_iter().chain(writes.filter(|_| part.output.is_none()))
        })
    }

    /// Its network; `index` is its own.
    fn build(
        &self,
        (index, is_alone): (usize, bool),
        program: &Program,
        routes: &Routes,
        repeats: &[bool],
        ages: &Ages,
    ) -> Rete {
        let mixed = &|template| routes.needs_owner_test(template, index);
        let is_read_elsewhere =
            |&template: &TemplateId| routes.readers(template).any(|it| it != index);
        let forwarded = &Vec::from_iter(self.outputs(program).filter(is_read_elsewhere));
        let (parts, shards) = (&self.parts, self.shards);
        Rete::new(program, &Layout { parts, ages, shards, mixed, forwarded, repeats, is_alone })
    }

    /// The keys of one of its shards.
    pub fn key_groups(&self, shard: u32) -> KeyGroups {
        self.ranges.groups(shard)
    }
}

/// Some rules alone, each whole. If they are to be `divided`, they get a key where they can have one.
pub(crate) fn lone_parts(program: &Program, rules: Vec<RuleId>, divided: bool) -> Vec<Part> {
    let groups = match divided {
        true => keys::choose(program, vec![rules]).0,
        false => vec![Group { rules, keys: None }],
    };
    groups.iter().flat_map(|group| group.parts(program)).collect()
}

/// A network for such `parts`, which sends nothing to any other.
pub(crate) fn lone_rete(program: &Program, parts: &[Part], shards: u32) -> Rete {
    let (ages, repeats, mixed) = (&Ages::default(), &program.repeats(), &|_| shards > 1);
    Rete::new(
        program,
        &Layout { parts, ages, shards, mixed, forwarded: &[], repeats, is_alone: true },
    )
}

/// Names the units, finds whom each feeds, and builds its network.
fn connect(program: &Program, routes: &Routes, repeats: &[bool], units: &mut [Unit]) {
    let mut names: HashSet<_> = ["gate", "output"].map(String::from).into();

    let is_alone = matches!(units, [only] if only.shards == 1);
    for (index, unit) in units.iter_mut().enumerate() {
        let numbered = (2..).map(|n| format!("{}.{n}", unit.name));
        let free =
            std::iter::once(unit.name.clone()).chain(numbered).find(|name| !names.contains(name));
        unit.name = free.unwrap_or_default();
        names.insert(unit.name.clone());
        unit.rete =
            Arc::new(unit.build((index, is_alone), program, routes, repeats, &Ages::default()));
        let readers = unit.outputs(program).flat_map(|template| routes.readers(template));
        let feeds: BTreeSet<_> = readers.filter(|&reader| reader != index).collect();
        unit.feeds = feeds.into_iter().collect();
    }
}
