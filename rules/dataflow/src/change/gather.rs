//! Reads the matchers of a plan into one snapshot.
//!
//! An actor may hold more than its rules need, and how much more depends on the plan. The snapshot takes
//! only what every plan holds: plain facts from their keepers, and events by the rules that read them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use rete_engine::Era;
use rete_engine::Filter;
use rete_engine::{Engine, KeptFact, Snapshot, State, Stored, Verdicts};
use rete_engine::{KeyGroups, Rete};
use rete_program::{Program, RuleId, TemplateId};
use rete_value::Value;

use super::backfill::Filling;
use super::compare::Comparison;
use super::summary::Summary;
use crate::plan::{ActorId, Plan, Unit};

/// Which facts are taken, by template and values.
pub(crate) type Wants<'a> = &'a dyn Fn(TemplateId, &[Value]) -> bool;

pub(super) struct Gatherer<'a> {
    wants: Wants<'a>,
    plan: &'a Plan,
    comparison: &'a Comparison<'a>,
    snapshot: Snapshot,
    verdicts: Verdicts,
    /// The number of each fact, by its template, its values, and how many equal events came after it.
    numbers: HashMap<(TemplateId, Vec<Value>, u32), u32>,
    /// Pairs of facts of which the first must count as the older.
    precedes: Precedes,
    /// Events that only rules which are now changed or dropped were holding.
    lost: HashMap<u32, TemplateId>,
    /// The events that it has taken from a rerun.
    seen: HashSet<u32>,
    /// The layer that made each fact, with its recency there.
    made: HashMap<u32, (u32, u64)>,
    purpose: Purpose<'a>,
    /// The unit that it has read last, with the network that its shards share if their rules have been changed.
    aged: Option<(usize, Option<Rete>)>,
}

#[derive(Clone, Copy)]
enum Purpose<'a> {
    /// The rules stay in the same unit, so it takes every fact.
    Regroup,
    /// The rules change, and some of them will be filled.
    Change(&'a Filling<'a>),
    /// It reads a rerun, and takes events of these templates only.
    Fill(&'a HashSet<TemplateId>),
}

pub(super) type Precedes = Vec<(u32, u32)>;

/// The facts of one matcher that a snapshot would have if no rule changed, oldest first.
pub(crate) fn facts_of(plan: &Plan, id: ActorId, state: State, wants: Wants) -> Vec<KeptFact> {
    let (comparison, filling) = (Comparison::new(&plan.program, &plan.program), Filling::default());
    let (mut gatherer, mut summary) =
        (Gatherer::for_change(plan, &comparison, &filling, wants), Summary::default());
    gatherer.take(id, state, &vec![None; comparison.rules.len()], &mut summary);
    let Snapshot { mut facts, order, .. } = gatherer.in_order().0;
    order.into_iter().filter_map(|number| facts[number as usize].take()).collect()
}

/// Adds what the rules of `filling` hold in its rerun to a converted snapshot. They are born in `era`.
pub(super) fn fill(snapshot: Snapshot, precedes: Precedes, filling: Filling, era: Era) -> Snapshot {
    let Filling { backfill, rerun: Some((plan, states)), .. } = filling else { return snapshot };
    let mut comparison = Comparison::new(&plan.program, &plan.program);
    comparison.rules.iter_mut().for_each(|it| *it = it.filter(|id| backfill.rules.contains(id)));
    let mut gatherer = Gatherer::new(&plan, &comparison, Purpose::Fill(&backfill.rerun));
    let mut equals = HashMap::<_, u32>::new();
    for &number in snapshot.order.iter().rev() {
        let Some(KeptFact { template, row, .. }) = &snapshot.facts[number as usize] else {
            continue;
        };
        let after = equals.entry((template, row)).or_default();
        gatherer
            .numbers
            .insert((*template, row.clone(), std::mem::replace(after, *after + 1)), number);
    }
    gatherer.snapshot = snapshot;
    for (id, state) in plan.matchers().zip(states) {
        gatherer.take(id, state, &comparison.rules, &mut Summary::default());
    }
    let (facts, seen) = (&gatherer.snapshot.facts, std::mem::take(&mut gatherer.seen));
    // Other facts may have come in another order than they really did.
    let is_real = |number: u32| {
        facts[number as usize].as_ref().is_some_and(|it| !backfill.rerun.contains(&it.template))
    };
    gatherer.precedes.retain(|&(first, later)| !is_real(first) && !is_real(later));
    gatherer.precedes.extend(precedes);
    let mut snapshot = gatherer.in_order().0;
    for (fact, number) in snapshot.facts.iter_mut().zip(0..) {
        let is_seen =
            |it: &&mut KeptFact| seen.contains(&number) || backfill.real.contains(&it.template);
        fact.iter_mut().filter(is_seen).for_each(|fact| fact.era = era);
    }
    snapshot
}

/// The snapshot of some `states` of one unit, each with its key groups.
pub(super) fn of_unit(
    plan: &Plan,
    (unit, rete): (&Unit, &Rete),
    states: &mut [(&mut State, KeyGroups)],
) -> Snapshot {
    let comparison = Comparison::new(&plan.program, &plan.program);
    let mut gatherer = Gatherer::new(plan, &comparison, Purpose::Regroup);
    for (at, (state, groups)) in states.iter_mut().enumerate() {
        // A unit whose rules bind globals or pass addresses around has no keys.
        (gatherer.snapshot.globals, gatherer.snapshot.last_address) =
            (state.globals().to_vec(), state.last_address());
        plan.run(state, rete, groups.leading(at == 0), |engine| {
            gatherer.read(unit, 0, engine, &comparison.rules)
        });
    }
    gatherer.finish().0
}

/// The new number of each layer that has the same rules as before. Only there does the recency of facts
/// go on: it means nothing between keys, which another rule might join.
fn unchanged_layers(old: &Program, comparison: &Comparison) -> HashMap<u32, u32> {
    let (mut pairs, mut sizes) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for (rule, new) in
        old.rules.iter().zip(&comparison.rules).filter(|(rule, _)| rule.actions.is_some())
    {
        *sizes.entry((false, rule.layer)).or_default() += 1;
        new.iter().for_each(|&new| {
            *pairs.entry((rule.layer, comparison.new.rules[new].layer)).or_default() += 1
        });
    }
    let written = comparison.new.rules.iter().filter(|rule| rule.actions.is_some());
    written.for_each(|rule| *sizes.entry((true, rule.layer)).or_default() += 1);
    pairs.retain(|&(old, new), count| {
        sizes[&(false, old)] == *count && sizes[&(true, new)] == *count
    });
    pairs.into_keys().collect()
}

impl<'a> Gatherer<'a> {
    fn new(plan: &'a Plan, comparison: &'a Comparison<'a>, purpose: Purpose<'a>) -> Self {
        let (snapshot, verdicts, numbers, precedes, lost, seen, made) = Default::default();
        let wants = &|_, _: &[Value]| true;
        Self {
            wants,
            plan,
            comparison,
            snapshot,
            verdicts,
            numbers,
            precedes,
            lost,
            seen,
            made,
            purpose,
            aged: None,
        }
    }

    pub fn for_change(
        plan: &'a Plan,
        comparison: &'a Comparison<'a>,
        filling: &'a Filling<'a>,
        wants: Wants<'a>,
    ) -> Self {
        Self { wants, ..Self::new(plan, comparison, Purpose::Change(filling)) }
    }

    /// Reads the state of one matcher. Operators give theirs for the rules that have a new id in `exported`.
    pub fn take(
        &mut self,
        id: ActorId,
        mut state: State,
        exported: &[Option<RuleId>],
        summary: &mut Summary,
    ) {
        let (plan, (index, shard)) = (self.plan, self.plan.unit_of(id));
        let (unit, same) = (&plan.units[index], self.aged.take().filter(|it| it.0 == index));
        let aged = same.map_or_else(|| plan.aged_rete(index, state.ages()), |it| it.1);
        plan.run(
            &mut state,
            aged.as_ref().unwrap_or(&unit.rete),
            unit.key_groups(shard),
            |engine| {
                if let Purpose::Change(filling) = self.purpose {
                    for (rule, noun) in engine.unfinished() {
                        let name = plan.program.rules[rule].name.as_str();
                        if self.comparison.rules[rule].is_none() && !filling.spared.contains(name) {
                            summary.drop_state(noun, name);
                        }
                    }
                }
                self.read(unit, shard, engine, exported);
            },
        );
        self.aged = Some((index, aged));
    }

    /// The snapshot of what it has taken, whose facts still have the old templates.
    pub fn snapshot(self, summary: &mut Summary) -> (Snapshot, Precedes) {
        for (&number, &template) in &self.lost {
            if self.snapshot.facts[number as usize].is_none() {
                let why = "no unchanged rule needs them".to_owned();
                summary.drop("event", &self.plan.program.template(template).name, why);
            }
        }
        self.finish()
    }

    fn number(&mut self, fact: &KeptFact, equals_after: u32) -> u32 {
        let facts = &mut self.snapshot.facts;
        *self.numbers.entry((fact.template, fact.row.clone(), equals_after)).or_insert_with(|| {
            facts.push(None);
            facts.len() as u32 - 1
        })
    }

    fn finish(mut self) -> (Snapshot, Precedes) {
        let Gatherer { snapshot, verdicts, made, plan, comparison, .. } = &mut self;
        let layers = unchanged_layers(&plan.program, comparison);
        for (fact, number) in snapshot.facts.iter_mut().zip(0..) {
            let made = made
                .get(&number)
                .and_then(|(layer, recency)| Some((*layers.get(layer)?, *recency)));
            fact.iter_mut().for_each(|fact| fact.made = made);
        }
        let unsteady = plan.program.rules.iter().map(|rule| rule.effects.unsteady_tests);
        verdicts.rules =
            unsteady.zip(&comparison.rules).filter_map(|(is, new)| new.filter(|_| is)).collect();
        snapshot.verdicts = Arc::new(std::mem::take(verdicts));
        self.in_order()
    }

    fn in_order(self) -> (Snapshot, Precedes) {
        let Gatherer { mut snapshot, numbers, mut precedes, plan, .. } = self;
        let mut repetitions = vec![0; snapshot.facts.len()];
        numbers
            .into_iter()
            .for_each(|((.., before), number)| repetitions[number as usize] = before);
        snapshot.order = order(&plan.program, &snapshot.facts, &repetitions, &mut precedes);
        (snapshot, precedes)
    }

    fn read(&mut self, unit: &Unit, shard: u32, engine: &mut Engine, exported: &[Option<RuleId>]) {
        let (program, kept_rules) = (&self.plan.program, &self.comparison.rules);
        let (mut keepers, mut unsteady) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        // The keyed templates that unchanged rules read. Their events supersede late ones.
        let mut keyed = HashSet::new();
        for part in &unit.parts {
            let rule = &program.rules[part.rule];
            for pattern in rule.patterns() {
                let has_key = !program.template(pattern.template).key.is_empty();
                keyed.extend(kept_rules[part.rule].filter(|_| has_key).map(|_| pattern.template));
                let brief = !pattern.is_plain() && self.plan.repeats[pattern.template as usize];
                if rule.keeps {
                    keepers.insert(pattern.template, part.shard_by[0]);
                } else if rule.effects.unsteady_tests && !brief {
                    let filters = unsteady.entry(pattern.template).or_default();
                    filters.push((part.rule, Filter::of(pattern)));
                }
            }
        }
        let all = engine.stored();
        // A rule with unsteady tests holds all that may pass them. Any other holds what does pass,
        // unless it needs an event neither for a later match nor to know a duplicate.
        let mut is_held = |Stored { id, fact }: &Stored, counts: &dyn Fn(RuleId) -> bool| {
            let repeats = self.plan.repeats[fact.template as usize];
            let mut filters = unsteady.get(&fact.template).into_iter().flatten();
            filters.any(|(rule, filter)| counts(*rule) && filter.passes(&fact.row))
                || engine.is_in_view_of(*id, counts)
                || engine.is_read_by(*id, repeats, |id| {
                    let rule = &program.rules[id];
                    counts(id) && !rule.effects.unsteady_tests && !(rule.is_stateless() && repeats)
                })
        };
        let (ordered, keeps_all) = (self.ordered_templates(unit), program.leaks_addresses());
        let (mut numbers, mut equals, mut last) = (Vec::new(), HashMap::new(), None);
        // An actor that has freed some of several equal events still has the newest.
        for stored in all.into_iter().rev() {
            let (id, template) = (stored.fact.template, program.template(stored.fact.template));
            numbers.resize(numbers.len().max(stored.id as usize + 1), u32::MAX);
            if !template.is_named() || !(self.wants)(id, &stored.fact.row) {
                continue;
            }
            let first = self.number(&stored.fact, 0);
            let before: &mut u32 = equals.entry(first).or_default();
            let number = match std::mem::replace(before, *before + 1) {
                0 => first,
                before => self.number(&stored.fact, before),
            };
            numbers[stored.id as usize] = number;
            self.made.extend(stored.fact.made.map(|made| (number, made)));
            if ordered.contains(&id) {
                self.precedes.extend(last.replace(number).map(|later| (number, later)));
            }
            let (place, is_kept) = (&mut self.snapshot.facts[number as usize], |rule: RuleId| {
                kept_rules[rule].is_some()
            });
            match self.purpose {
                Purpose::Regroup => *place = Some(stored.fact),
                Purpose::Fill(templates) => {
                    if templates.contains(&id)
                        && (keyed.contains(&id) || is_held(&stored, &is_kept))
                    {
                        // It takes its place among the real events by its time.
                        place.get_or_insert(KeptFact {
                            era: stored.fact.era.saturating_sub(1),
                            made: None,
                            ..stored.fact
                        });
                        self.seen.insert(number);
                    }
                }
                Purpose::Change(_) if template.timing.is_none() => {
                    let owner = keepers.get(&id).map(|by| unit.ranges.owner(*by, &stored.fact.row));
                    if owner.is_some_and(|owner| owner.unwrap_or(0) == shard) {
                        *place = Some(KeptFact { era: 0, ..stored.fact });
                    }
                }
                Purpose::Change(Filling { backfill, spared, .. }) => {
                    let loses =
                        |rule| !is_kept(rule) && !spared.contains(&*program.rules[rule].name);
                    if self.comparison.templates[id as usize].is_some_and(|new| {
                        keeps_all
                            || keyed.contains(&id)
                            || is_held(&stored, &|rule| {
                                is_kept(rule) || backfill.real.contains(&new)
                            })
                    }) {
                        *place = Some(stored.fact);
                    } else if is_held(&stored, &loses) {
                        self.lost.insert(number, id);
                    }
                }
            }
        }
        for facts in engine.arrival_orders() {
            let taken = facts.iter().map(|&it| numbers[it as usize]).filter(|&it| it != u32::MAX);
            self.precedes.extend(taken.clone().zip(taken.skip(1)));
        }
        for (rule, chain, fact) in engine.supports(&numbers) {
            if let Some(rule) = kept_rules[rule].filter(|_| fact != u32::MAX) {
                self.snapshot.supports.entry((rule, chain)).or_default().push(fact);
            }
        }
        engine.export_operators(exported, &numbers, &mut self.snapshot);
        if unit.parts.iter().any(|part| program.rules[part.rule].effects.unsteady_tests) {
            engine.verdicts(&numbers, &mut self.verdicts.passed);
        }
    }

    /// The templates whose facts must keep their order. Facts that leave in one step leave oldest
    /// first, and a rule that is sensitive to order can tell.
    fn ordered_templates(&self, unit: &Unit) -> HashSet<TemplateId> {
        let rules = || unit.parts.iter().map(|part| &self.plan.program.rules[part.rule]);
        let layers: HashSet<_> =
            rules().filter(|rule| rule.is_order_sensitive()).map(|rule| rule.layer).collect();
        let affected = rules().filter(|rule| layers.contains(&rule.layer));
        affected.flat_map(|rule| rule.patterns()).map(|pattern| pattern.template).collect()
    }
}

/// The numbers of the kept facts: plain facts, then events by era and time, as far as `precedes` allows.
fn order(
    program: &Program,
    facts: &[Option<KeptFact>],
    repetitions: &[u32],
    precedes: &mut [(u32, u32)],
) -> Vec<u32> {
    let mut sorted: Vec<_> = (0..facts.len() as u32).collect();
    sorted.sort_by_cached_key(|&number| {
        facts[number as usize].as_ref().map(|fact| {
            let template = program.template(fact.template);
            let time = template.timing.and_then(|timing| template.time_of(&timing, &fact.row).ok());
            (
                fact.era,
                time,
                fact.address,
                &template.name,
                &fact.row,
                Reverse(repetitions[number as usize]),
            )
        })
    });
    let (mut ranks, mut waits) = (vec![0; facts.len()], vec![0u32; facts.len()]);
    sorted.iter().enumerate().for_each(|(rank, &number)| ranks[number as usize] = rank);
    precedes.sort_unstable();
    precedes.iter().for_each(|&(_, later)| waits[later as usize] += 1);
    let free = (0..facts.len()).filter(|&number| waits[number] == 0);
    let mut ready: BinaryHeap<_> = free.map(|number| Reverse(ranks[number])).collect();
    let mut order = Vec::new();
    while let Some(Reverse(rank)) = ready.pop() {
        let number = sorted[rank];
        order.push(number);
        let from = precedes.partition_point(|&(first, _)| first < number);
        for &(_, later) in precedes[from..].iter().take_while(|&&(first, _)| first == number) {
            waits[later as usize] -= 1;
            ready.extend((waits[later as usize] == 0).then_some(Reverse(ranks[later as usize])));
        }
    }
    // Two actors can disagree on a fact that one of them holds for no rule. None may be lost by that.
    order.extend(sorted.into_iter().filter(|&number| waits[number as usize] > 0));
    order.retain(|&number| facts[number as usize].is_some());
    order
}
