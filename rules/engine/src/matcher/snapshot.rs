//! The memory of a program in a form that no plan has shaped, and how it is read from an actor.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rete_expr::collections::NONE;
use rete_expr::{FactId, Facts};
use rete_program::{RuleId, TemplateId};
use rete_value::mix;
use rete_value::time::Stamp;
use rete_value::{Value, fingerprint};
use serde::{Deserialize, Serialize};

use super::{Engine, Export, OperatorStates, TokenId};
use crate::network::TaskKind;
use crate::network::{Ages, Alpha, Checks, Era, JoinKind, Network, OutletId, ROOT, Role, Target};

/// A partial match: for each fact its number in the snapshot, and the way in which it was taken apart.
pub type Chain = Vec<(u32, i64)>;

/// What outlives a change of rules. Templates, rules and globals are those of the new program.
#[derive(Default)]
pub struct Snapshot {
    /// By their numbers; none where a fact is not kept.
    pub facts: Vec<Option<KeptFact>>,
    /// The numbers of the kept facts, in the order in which they count as having arrived.
    pub order: Vec<u32>,
    /// The facts that each match of `logical` conditions supports.
    pub supports: HashMap<(RuleId, Chain), Vec<u32>>,
    pub verdicts: Arc<Verdicts>,
    pub operators: Arc<OperatorStates>,
    pub globals: Vec<Value>,
    /// The last address that was given out, if rules have seen addresses.
    pub last_address: u64,
}

pub struct KeptFact {
    pub template: TemplateId,
    pub row: Vec<Value>,
    /// Only rules of this era or an earlier one see it, if it is an event.
    pub era: Era,
    pub address: Option<u64>,
    /// Whether it was asserted under `logical` only.
    pub conditional: bool,
    /// The layer that asserted it, and what orders it among the facts of that layer.
    pub made: Option<(u32, u64)>,
}

/// What tests gave that read the clock, call `random` or read a global that changes. Run again, they
/// might give something else.
#[derive(Default)]
pub struct Verdicts {
    /// The rules that have such tests.
    pub rules: HashSet<RuleId>,
    /// The salt of a test, with a match that passed it and is still held.
    pub passed: HashSet<(u64, Chain)>,
}

/// What a state knows of the changes of its program.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub ages: Ages,
    /// The first step of the current era.
    pub opening: Stamp,
    /// The events of earlier eras, as runs: the last serial of each, and its era.
    pub eras: Vec<(u64, Era)>,
}

/// A fact in the memory of one actor.
pub struct Stored {
    pub id: FactId,
    pub fact: KeptFact,
}

/// One link of a chain. `numbers` has the number in the snapshot of each fact.
pub(super) fn link(facts: &Facts, fact: FactId, row: u32, numbers: &[u32]) -> (u32, i64) {
    let Some(&number) = numbers.get(fact as usize).filter(|&&number| number != NONE) else {
        // A result of a query is not in the snapshot, and is known by its values.
        return (NONE, fingerprint(0, facts.row(fact)) as i64);
    };
    let parts = row != facts[fact].row;
    let way = parts.then(|| facts.values[row as usize - 1].as_int());
    (number, way.flatten().unwrap_or(0))
}

/// For each memory, the salts of the tests that a token passes last before it is stored there.
fn salts_before(network: &Network) -> Vec<Vec<u64>> {
    let salts =
        |checks: &Checks| checks.list.iter().filter_map(|check| check.salt).collect::<Vec<_>>();
    let mut before = vec![Vec::new(); network.memories.len()];
    let roots = network.older_roots.values().copied().chain([ROOT]);
    let mut pending: Vec<(OutletId, Vec<u64>)> = roots.map(|root| (root, Vec::new())).collect();
    for alpha in &network.alphas {
        alpha.memories.iter().for_each(|&memory| before[memory as usize] = salts(&alpha.checks));
        pending.push((alpha.outlet, salts(&alpha.checks)));
    }
    for join in &network.joins {
        if join.kind == JoinKind::Inner {
            pending.push((join.outlet, salts(&join.checks)));
        } else {
            before[join.witnesses as usize] = salts(&join.checks);
            pending.push((join.outlet, Vec::new()));
        }
    }
    for memory in &network.memories {
        match &memory.role {
            Role::Group(group) => pending.extend([group.inner, group.outlet].map(|o| (o, vec![]))),
            Role::Support(outlet) => pending.push((*outlet, Vec::new())),
            _ => {}
        }
    }
    while let Some((outlet, passed)) = pending.pop() {
        for target in &network.outlets[outlet as usize] {
            match target {
                Target::Filter(checks, next) => {
                    pending.push((*next, [passed.clone(), salts(checks)].concat()))
                }
                Target::Store(memory) => before[*memory as usize] = passed.clone(),
                // Their rules have no test with a salt.
                Target::Tap(_) | Target::Ask(_) => {}
            }
        }
    }
    before
}

impl Engine<'_> {
    pub(super) fn chain(&self, token: TokenId, numbers: &[u32]) -> Chain {
        let links = self.state.tokens.lineage(token).filter(|it| it.fact != NONE);
        let mut chain =
            Chain::from_iter(links.map(|it| link(&self.vm.facts, it.fact, it.row, numbers)));
        chain.reverse();
        chain
    }

    /// A hash of the values of a match at a hook, by which a snapshot knows it.
    pub(crate) fn digest_of(&self, token: TokenId) -> u64 {
        let facts = &self.vm.facts;
        let links = self.state.tokens.lineage(token).filter(|link| link.fact != NONE);
        links.fold(self.part_of(token).into(), |hash, link| {
            let way =
                (link.row != facts[link.fact].row).then(|| &facts.values[link.row as usize - 1]);
            fingerprint(mix(hash, 0), facts.row(link.fact).iter().chain(way))
        })
    }

    /// Adds the state that the operators have for the `kept` rules. `numbers` has the number in the
    /// snapshot of each fact.
    pub fn export_operators(
        &mut self,
        kept: &[Option<RuleId>],
        numbers: &[u32],
        snapshot: &mut Snapshot,
    ) {
        let states = Arc::get_mut(&mut snapshot.operators).expect("no replay has begun");
        let mut export = Export { kept, numbers, states };
        self.each_operator(|operator, engine| operator.export(engine, &mut export));
    }

    /// Its facts, oldest first.
    pub fn stored(&self) -> Vec<Stored> {
        let (facts, history) = (&self.vm.facts, &self.state.history);
        let stored = |id: FactId| {
            let fact = &facts[id];
            let run = history.eras.partition_point(|&(last, _)| last < fact.serial);
            let fact = KeptFact {
                template: fact.template,
                row: facts.row(id).to_vec(),
                era: history.eras.get(run).map_or(history.ages.now, |&(_, era)| era),
                address: self.network.keeps_all.then_some(fact.address),
                conditional: fact.supports > 0,
                made: (fact.maker != NONE).then_some((fact.maker, fact.recency)),
            };
            Stored { id, fact }
        };
        facts.by_arrival(|_| true).into_iter().map(stored).collect()
    }

    /// Whether `fact` passes a pattern of one of the `wanted` rules that keeps it. If it `repeats`, only
    /// a plain pattern does.
    pub fn is_read_by(
        &mut self,
        fact: FactId,
        repeats: bool,
        wanted: impl Fn(RuleId) -> bool,
    ) -> bool {
        self.vm.spending.begin_step();
        let reads = |alpha: &Alpha| alpha.rules.iter().any(|&rule| wanted(rule));
        self.test_some_alphas(fact, |alpha| reads(alpha) && !(alpha.brief && repeats));
        !self.work.passed.is_empty()
    }

    /// Whether a window or a `latest` of one of the `wanted` rules holds `fact`.
    pub fn is_in_view_of(&self, fact: FactId, wanted: impl Fn(RuleId) -> bool) -> bool {
        let (own, tasks) = (&self.vm.facts[fact], &self.network.operators.tasks);
        let mut holders = self
            .network
            .operators
            .aggregations
            .iter()
            .filter(|it| it.template == own.template && own.memories & it.bit != 0);
        holders.any(|it| it.readers.iter().any(|&task| wanted(tasks[task as usize].rule)))
            || self.state.tokens.of_fact(&self.vm.facts, fact).any(|token| {
                let memory = &self.network.memories[self.state.tokens[token].memory as usize];
                let alpha = &self.network.alphas[memory.alpha as usize];
                alpha.brief && alpha.rules.iter().any(|&rule| wanted(rule))
            })
    }

    /// Each rule and match that supports a fact, with the number of that fact.
    pub fn supports(&self, numbers: &[u32]) -> Vec<(RuleId, Chain, u32)> {
        let (state, mut all) = (&self.state, Vec::new());
        for (&token, supported) in &state.supports {
            let rule = self.network.memories[state.tokens[token].memory as usize].rule;
            for &(fact, serial) in supported {
                if self.vm.facts[fact].serial == serial && self.vm.facts[fact].supports > 0 {
                    all.push((rule, self.chain(token, numbers), numbers[fact as usize]));
                }
            }
        }
        all
    }

    /// Adds to `passed` what its tokens prove of the tests that have a salt.
    pub fn verdicts(&self, numbers: &[u32], passed: &mut HashSet<(u64, Chain)>) {
        let (state, before) = (&self.state, salts_before(self.network));
        let streams =
            HashMap::<_, _>::from_iter(self.network.operators.tasks.iter().filter_map(|task| {
                let TaskKind::Select(selection) = &task.kind else { return None };
                Some((selection.alpha, &self.network.alphas[selection.stream as usize].checks.list))
            }));
        for id in state.tokens.live() {
            let token = &state.tokens[id];
            // An event that has been chosen has passed the tests of its stream.
            let stream = streams
                .get(&self.network.memories[token.memory as usize].alpha)
                .filter(|_| token.fact != NONE);
            for salt in stream.into_iter().copied().flatten().filter_map(|check| check.salt) {
                passed.insert((salt, vec![(numbers[token.fact as usize], 0)]));
            }
            for &salt in &before[token.memory as usize] {
                let chain = match self.network.memories[token.memory as usize].role {
                    // A witness does not say how its fact was taken apart.
                    Role::Witness => {
                        let mut chain = self.chain(token.link, numbers);
                        let (number, _) = link(
                            &self.vm.facts,
                            token.fact,
                            self.vm.facts[token.fact].row,
                            numbers,
                        );
                        chain.push((number, ANY_WAY));
                        chain
                    }
                    _ => self.chain(id, numbers),
                };
                passed.insert((salt, chain));
            }
        }
    }
}

/// Stands for every way to take a fact apart.
pub(crate) const ANY_WAY: i64 = -1;
