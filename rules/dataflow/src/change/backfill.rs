//! Which new and changed rules get the state of their windows and event patterns from the history.
//!
//! The new program runs the past input once more, and its output is thrown away. From that *rerun*
//! these rules take their events and the state of their operators. All else comes from the real
//! program, so nothing that a rule did in the rerun has any effect.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rete_engine::State;
use rete_program::{Pattern, Program, Rule, RuleId, TemplateId};
use rete_value::time::NO_TIME;

use super::compare::Comparison;
use super::convert::Converter;
use crate::actor::{Handover, Held};
use crate::plan::Plan;

/// What a rerun is to cover.
pub(crate) struct Wanted<'a> {
    /// It should begin before this time.
    pub since: i64,
    new: &'a Program,
    events: &'a HashSet<TemplateId>,
}

impl Wanted<'_> {
    /// Whether a rerun of the input of an `earlier` plan gives the events that there really were.
    pub fn had_same_events(&self, earlier: &Plan) -> bool {
        let (old, new) = (&earlier.program, self.new);
        let diverging =
            diverging(&Comparison::new(old, new), &Converter::new(old, new).new_deffacts());
        diverging
            .intersection(self.events)
            .all(|&id| old.template_id(&new.template(id).name).is_none())
    }
}

/// The new program at the end of the history.
pub(crate) struct Rerun {
    pub plan: Arc<Plan>,
    pub parts: Vec<Vec<u8>>,
    /// The clock when its rules began.
    pub since: i64,
}

/// Rules and templates are those of the new program.
#[derive(Default)]
pub(super) struct Backfill {
    pub rules: HashSet<RuleId>,
    /// The events that are taken from the rerun.
    pub rerun: HashSet<TemplateId>,
    /// The other events that these rules read. They see the real ones.
    pub real: HashSet<TemplateId>,
}

/// What a rerun has to give. Rules are named, as their old and new versions are both meant.
#[derive(Default)]
pub(super) struct Filling<'a> {
    pub backfill: Backfill,
    /// Its plan, and the state of each matcher.
    pub rerun: Option<(Arc<Plan>, Vec<State>)>,
    /// The rules for which it went back far enough.
    pub whole: HashSet<&'a str>,
    /// Those, and the rules whose old state was no older than its start. They lose nothing.
    pub spared: HashSet<&'a str>,
}

/// The patterns whose facts an operator of `rule` takes.
fn operands(rule: &Rule) -> Vec<&Pattern> {
    let mut all = rule.patterns();
    let mut inner = HashSet::new();
    for condition in all.iter().flat_map(|pattern| pattern.inner()) {
        condition.walk(&mut |it| inner.extend(it.as_pattern().map(|pattern| pattern.id)));
    }
    all.retain(|it| !it.is_plain() || inner.contains(&it.id) || rule.inference.is_some());
    all
}

fn changes(rule: &Rule) -> impl Iterator<Item = TemplateId> {
    let written = rule.effects.writes.iter().map(|write| write.template);
    written.chain(rule.effects.removes.iter().copied())
}

/// The templates that may have other facts in a rerun than they really had, if the change `adds` these.
fn diverging(comparison: &Comparison, adds: &[Held]) -> HashSet<TemplateId> {
    let mut all: HashSet<_> = adds.iter().map(|fact| fact.template).collect();
    let Comparison { old, new, .. } = comparison;
    let same = old.rules.iter().zip(&comparison.rules);
    let same = same.map(|(rule, id)| id.filter(|_| !comparison.edited.contains(&*rule.name)));
    let same = Vec::from_iter(same);
    let mut globals_differ = comparison.globals.contains(&None);
    for (rule, _) in old.rules.iter().zip(&same).filter(|(_, id)| id.is_none()) {
        all.extend(changes(rule).filter_map(|id| new.template_id(&old.template(id).name)));
        globals_differ |= !rule.effects.binds_globals.is_empty();
    }
    let mut alike: HashSet<_> = same.into_iter().flatten().collect();
    loop {
        for (_, rule) in new.rules.iter().enumerate().filter(|(id, _)| !alike.contains(id)) {
            all.extend(changes(rule));
            globals_differ |= !rule.effects.binds_globals.is_empty();
        }
        let count = alike.len();
        alike.retain(|&id| {
            let rule = &new.rules[id];
            let reads_state =
                rule.effects.reads_globals.iter().any(|&it| new.globals[it as usize].bound);
            !(globals_differ && reads_state)
                && rule.patterns().iter().all(|it| !all.contains(&it.template))
        });
        if alike.len() == count {
            return all;
        }
    }
}

/// The branches of each `defrule`, by its name.
struct Branches<'p> {
    program: &'p Program,
    ids: HashMap<&'p str, Vec<RuleId>>,
}

impl<'p> Branches<'p> {
    fn new(program: &'p Program) -> Self {
        let mut ids = HashMap::<_, Vec<_>>::new();
        for (id, rule) in program.rules.iter().enumerate().filter(|(_, it)| it.actions.is_some()) {
            ids.entry(rule.name.as_str()).or_default().push(id);
        }
        Self { program, ids }
    }

    fn of(&self, name: &str) -> impl Iterator<Item = &'p Rule> {
        self.ids.get(name).into_iter().flatten().map(|&id| &self.program.rules[id])
    }

    /// The earliest time that bears on the state of the rule `name` at the time `now`.
    fn earliest(&self, name: &str, now: i64) -> i64 {
        let lookback =
            self.of(name).try_fold(0, |most, rule| Some(rule.lookback(self.program)?.max(most)));
        lookback.map_or(NO_TIME, |age| now.saturating_sub(age))
    }
}

impl Backfill {
    /// The change `adds` these facts.
    pub fn new(comparison: &Comparison, adds: &[Held]) -> Self {
        let Comparison { old, new, .. } = *comparison;
        let mut backfill = Self::default();
        if old.leaks_addresses() || new.leaks_addresses() {
            return backfill;
        }
        let is_event = |id| new.template(id).timing.is_some() && new.template(id).is_named();
        let diverging = diverging(comparison, adds);
        let kept: HashSet<_> = comparison.rules.iter().flatten().copied().collect();
        // Events of a new template have had no real past that those of the rerun could contradict.
        let is_new = |id| is_event(id) && old.template_id(&new.template(id).name).is_none();
        let (before, after) = (Branches::new(old), Branches::new(new));
        for (name, ids) in after.ids.iter().filter(|(_, ids)| !kept.contains(&ids[0])) {
            let rules = Vec::from_iter(after.of(name));
            let inside = rules.iter().flat_map(|rule| operands(rule)).map(|it| it.template);
            let inside = Vec::from_iter(inside);
            let had_timers = || before.of(name).any(Rule::follows_time);
            let has_past = inside.iter().any(|&id| is_event(id))
                || rules.iter().any(|rule| rule.follows_time()) && had_timers();
            if has_past
                && inside.iter().all(|&id| !diverging.contains(&id) || is_new(id))
                && rules.iter().all(|rule| !rule.effects.unsteady_tests)
            {
                backfill.rules.extend(ids);
                backfill.rerun.extend(inside.into_iter().filter(|&id| is_event(id)));
            }
        }
        let patterns = backfill.rules.iter().flat_map(|&id| new.rules[id].patterns());
        for id in patterns.map(|it| it.template).filter(|&id| is_event(id)) {
            if diverging.contains(&id) && !backfill.rerun.contains(&id) {
                backfill.real.insert(id);
            } else {
                backfill.rerun.insert(id);
            }
        }
        backfill
    }

    /// Has the history run again, up to the time `now`. None if there is no need, or if that fails.
    pub fn run<'a>(
        self,
        comparison: &Comparison<'a>,
        now: i64,
        rerun: impl FnOnce(&Wanted) -> Option<Rerun>,
    ) -> Option<Filling<'a>> {
        let Comparison { old, new, .. } = *comparison;
        let names: HashSet<_> = self.rules.iter().map(|&id| new.rules[id].name.as_str()).collect();
        (!names.is_empty() && now != NO_TIME).then_some(())?;
        let (before, after) = (Branches::new(old), Branches::new(new));
        let Rerun { plan, parts, since } = rerun(&Wanted {
            since: names.iter().map(|name| after.earliest(name, now)).min()?,
            new,
            events: &self.rerun,
        })?;
        let (handover, states) =
            Handover::open(&plan, &Vec::from_iter(parts.iter().map(Vec::as_slice))).ok()?;
        (handover.step()?.time == now).then_some(())?;
        let covered = |rules: &Branches| -> HashSet<_> {
            let is_covered = |name: &&str| since == NO_TIME || since < rules.earliest(name, now);
            names.iter().copied().filter(is_covered).collect()
        };
        let whole = covered(&after);
        Some(Filling {
            spared: &whole | &covered(&before),
            whole,
            rerun: Some((plan, states)),
            backfill: self,
        })
    }
}
