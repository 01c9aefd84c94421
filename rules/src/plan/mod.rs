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
mod units;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::actor::ActorId;
use crate::code::Library;
use crate::diagnostic::{CompileError, Diagnostic, Source, render_all};
use crate::engine::Budget;
use crate::foreign::Modules;
use crate::migrate::Version;
use crate::network::{self, Ages, Network, Part, Role};
use crate::program::{self, Dependencies, Program, RuleId, TemplateId, TemplateKind};
pub use describe::{ActorInfo, UnitInfo};
pub(crate) use keys::ShardBy;
pub(crate) use routes::{Filter, Routes};

/// The most shards that a group may have.
pub const MAX_SHARDS: u32 = 256;

/// How Rete nodes are grouped into actors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlanMode {
    /// Shard every group that has a key, and fuse groups wherever that needs no message.
    #[default]
    Auto,
    /// One actor for each group.
    Rule,
    /// Also split a rule that nothing feeds back into, with one actor for each condition.
    Node,
}

/// Where the clock goes after the last input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    /// It stops at the last event.
    #[default]
    LastEvent,
    /// To this time, in nanoseconds.
    Time(i64),
    /// Until every window has closed, every timer has run out and nothing is left to expire.
    End,
}

/// A program with every option that can change what it does or how it is divided.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// The format that it was made in.
    #[serde(default = "Version::first")]
    pub version: Version,
    /// The files of rules.
    pub sources: Vec<Source>,
    /// The files that their `deffuzzy` constructs name; see [`Spec::read_models`].
    pub models: Vec<Source>,
    /// The files that their `defwasm` constructs name; see [`Spec::read_modules`].
    #[serde(skip_serializing_if = "Modules::is_empty")]
    pub modules: Modules,
    /// The templates whose new facts are printed as JSON.
    pub emit: Vec<String>,
    /// Whether it is fed at all. Without input it runs in one actor.
    pub has_input: bool,
    /// How nodes are grouped.
    pub mode: PlanMode,
    /// How many shards a group with a key has; see [`Target`] for the default.
    pub shards: Option<u32>,
    /// How long the gate waits for events out of order, in nanoseconds of event time.
    pub lateness: i64,
    /// Where the clock goes after the last input.
    pub until: Until,
    /// Whether the run goes on after the gate has rejected a record.
    pub keep_going: bool,
    /// What one step may use.
    pub budget: Budget,
    /// Whether it is deployed: its input never ends, and its rules may be changed.
    pub lasting: bool,
    /// After how many nanoseconds without input the clock runs on at wall speed.
    pub idle: Option<i64>,
    /// Whether a run takes live input, as a deployed program always does.
    pub subscribes: bool,
    /// Whether an idle stream runs on if it is live, and otherwise only lets go what waits.
    pub auto_idle: bool,
    /// How many nanoseconds an event may be dated after its arrival. Without a limit, the clock
    /// follows live input into the future too.
    pub max_ahead: Option<i64>,
    /// Leaves out the indexes of patterns and of space, the kernels and the virtual memories, and
    /// evaluates fuzzy models whole. That changes no firing, so it tests them.
    pub unindexed: bool,
}

/// What a program is planned for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Target {
    /// How many actors can usefully run at once: the default number of shards in `auto` mode.
    pub parallelism: u32,
}

/// Rules that share an agenda.
struct Group {
    rules: Vec<RuleId>,
    /// One for each rule, if it is sharded.
    keys: Option<Vec<keys::Key>>,
}

pub(crate) struct Unit {
    pub name: String,
    /// Every unit that feeds it has a lower stage.
    pub stage: u32,
    pub shards: u32,
    /// The actor of its first shard; the others follow.
    pub first_actor: u32,
    pub parts: Vec<Part>,
    pub network: Network,
    /// The units that it sends facts to, in order.
    pub feeds: Vec<usize>,
}

/// A compiled program, divided among actors. The same spec and target always give the same plan.
pub struct Plan {
    pub(crate) spec: Spec,
    pub(crate) program: Program,
    pub(crate) library: Library,
    pub(crate) units: Vec<Unit>,
    pub(crate) routes: Routes,
    pub(crate) parallelism: u32,
    /// How many pairs of actors exchange messages.
    pub(crate) channels: u32,
    /// Whether some rule depends on the order in which events come.
    pub(crate) minds_order: bool,
    /// For each template, whether equal facts of it are never compared.
    pub(crate) repeats: Vec<bool>,
    actors: Vec<ActorInfo>,
    unsharded: Vec<Diagnostic>,
}

impl Plan {
    /// Checks, compiles and divides a program.
    pub fn new(spec: &Spec, target: Target) -> Result<Arc<Self>, CompileError> {
        Ok(Self::of(crate::lower::compile(spec, &[])?, spec, target))
    }

    /// Divides the program of `spec`.
    pub(crate) fn of(mut program: Program, spec: &Spec, target: Target) -> Arc<Self> {
        let parallelism = target.parallelism.clamp(1, MAX_SHARDS);
        let by_default = if spec.mode == PlanMode::Auto { parallelism } else { 1 };
        let shards = spec.shards.unwrap_or(by_default).clamp(1, MAX_SHARDS);

        let mut groups = Dependencies::new(&program).groups(&program);
        let whole = !spec.has_input || program.leaks_addresses() || program.halts_at_once;
        if whole && !groups.is_empty() {
            groups = vec![(0..program.rules.len()).collect()];
        }
        let (mut groups, unsharded) = keys::choose(&program, groups);
        if whole || shards == 1 {
            groups.iter_mut().for_each(|group| group.keys = None);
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
        let actors = describe::actors(&program, &units);
        let library = Library::new(&program);
        let fed = |unit: &Unit| unit.feeds.iter().map(|&other| units[other].shards).sum::<u32>();
        let channels = units.iter().fold(2, |sum: u32, unit| {
            sum.saturating_add(unit.shards.saturating_mul(2 + fed(unit)))
        });
        Arc::new(Self {
            spec: spec.clone(),
            minds_order: program.rules.iter().any(|rule| rule.minds_order(&program)),
            program,
            library,
            units,
            routes,
            parallelism,
            channels,
            repeats,
            actors,
            unsharded,
        })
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

    /// The actors that `actor` sends to, in order. The output sends the gate its credit.
    pub fn receivers(&self, actor: ActorId) -> Vec<ActorId> {
        match actor {
            ActorId::GATE => self.actors[1..].iter().map(|other| other.id).collect(),
            ActorId::OUTPUT => vec![ActorId::GATE],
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
            [program::lint(&self.program), self.unsharded.clone()].concat(),
            &self.program.sources,
            false,
        )
    }

    /// The network of a unit whose rules have these ages.
    pub(crate) fn network(&self, unit: usize, ages: &Ages) -> Network {
        self.units[unit].build(unit, &self.program, &self.routes, &self.repeats, ages)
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
        index: usize,
        program: &Program,
        routes: &Routes,
        repeats: &[bool],
        ages: &Ages,
    ) -> Network {
        let mixed = |template| routes.needs_owner_test(template, index);
        let mut network = network::build(program, &self.parts, ages, self.shards, &mixed, repeats);
        for template in self.outputs(program) {
            network.entries[template as usize].forwarded =
                routes.readers(template).any(|reader| reader != index);
        }
        describe_entries(program, repeats, &mut network);
        network
    }
}

/// A network for some rules alone, which sends nothing to any other.
pub(crate) fn lone_network(program: &Program, rules: Vec<RuleId>) -> Network {
    let (parts, repeats) =
        (Vec::from_iter(Group { rules, keys: None }.parts(program)), program.repeats());
    let mut network = network::build(program, &parts, &Ages::default(), 1, &|_| false, &repeats);
    describe_entries(program, &repeats, &mut network);
    network
}

/// Names and numbers the units, finds whom each feeds, and builds its network.
fn connect(program: &Program, routes: &Routes, repeats: &[bool], units: &mut [Unit]) {
    let mut names: HashSet<_> = ["gate", "output"].map(String::from).into();
    let mut next_actor = ActorId::FIRST_MATCHER;
    for (index, unit) in units.iter_mut().enumerate() {
        let numbered = (2..).map(|n| format!("{}.{n}", unit.name));
        let free =
            std::iter::once(unit.name.clone()).chain(numbered).find(|name| !names.contains(name));
        unit.name = free.unwrap_or_default();
        names.insert(unit.name.clone());
        unit.first_actor = next_actor;
        next_actor += unit.shards;

        unit.network = unit.build(index, program, routes, repeats, &Ages::default());
        let readers = unit.outputs(program).flat_map(|template| routes.readers(template));
        let feeds: BTreeSet<_> = readers.filter(|&reader| reader != index).collect();
        unit.feeds = feeds.into_iter().collect();
    }
}

/// Works out how long the facts of each template are needed, and whether duplicates must be found.
fn describe_entries(program: &Program, repeats: &[bool], network: &mut Network) {
    fn only_fires(network: &Network, outlet: u32) -> bool {
        network.outlets[outlet as usize].iter().all(|target| match target {
            network::Target::Filter(_, next) => only_fires(network, *next),
            network::Target::Store(memory) => {
                matches!(network.memories[*memory as usize].role, Role::Activation(_))
            }
        })
    }
    let mut lifetimes = Vec::new();
    for (template, id) in program.templates.iter().zip(0..) {
        let entry = &network.entries[id as usize];
        let alphas: Vec<_> =
            entry.alphas.iter().map(|&alpha| &network.alphas[alpha as usize]).collect();
        let joined = alphas
            .iter()
            .any(|alpha| !alpha.memories.is_empty() || !only_fires(network, alpha.outlet));
        let needed = template.kind != TemplateKind::Hidden
            && (!alphas.is_empty() || network.keeps_all || entry.keeper.is_some());

        let entry = &mut network.entries[id as usize];
        entry.looked_up = needed && !repeats[id as usize];
        // A late event must find the newer one of its key, whatever that has matched.
        let supersedes = program.is_live && template.timing.is_some() && !template.key.is_empty();
        entry.keeps_unmatched |=
            network.keeps_all || entry.keeper.is_some() || needed && supersedes;
        entry.transient = entry.has_views && repeats[id as usize] && !entry.keeps_unmatched;
        entry.remembered = entry.looked_up || joined || entry.keeps_unmatched;
        if let Some(lifetime) = template.timing.and_then(|timing| timing.expires).filter(|_| needed)
        {
            let known = lifetimes.iter().position(|&other| other == lifetime);
            entry.lifetime = known.unwrap_or(lifetimes.len()) as u32;
            lifetimes.extend(known.is_none().then_some(lifetime));
        }
    }
    network.lifetimes = lifetimes.len();
}
