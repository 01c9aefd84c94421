//! The memory of a program that is too large for one peer, a portion at a time.
//!
//! The shards run through the latest input one after the other, and give the facts that a question reads. If those
//! are too many, they are divided by the key of the question as a rule's would be, and gathered anew for each portion.

use std::collections::{BTreeMap, HashMap};

use rete_engine::provenance::Matches;
use rete_engine::{Filter, KeyGroups, Part, ShardBy};
use rete_program::{Program, TemplateId};
use rete_value::Value;

use super::memory::{Memory, collector};
use super::replay::{History, Replay, Unanswered};
use crate::actor::{Actor, Paged};
use crate::change::{Gist, facts_of, globals};
use crate::plan::ActorId;

/// The most bytes of facts in a portion, so that they can be matched within the budget of a query.
const MOST_BYTES: u64 = 128 << 20;
/// What a gathered fact takes besides its values.
const FACT_OVERHEAD: usize = 96;

/// One of `count` equal shares of the keys.
#[derive(Clone, Copy)]
pub(super) struct Portion {
    pub number: u32,
    pub count: u32,
}

impl Portion {
    pub const WHOLE: Self = Self { number: 0, count: 1 };

    pub fn key_groups(self) -> KeyGroups {
        let width = KeyGroups::count(self.count) / self.count;
        KeyGroups::new(self.count, self.number * width..(self.number + 1) * width)
    }
}

/// Which facts the hidden rules of a request need: by name of template, its id among those rules, and how each
/// pattern divides its facts and which it can match.
pub(super) struct Needs(HashMap<String, (TemplateId, Vec<(ShardBy, Filter)>)>);

impl Needs {
    /// If `is_filtered`, it leaves out facts that no pattern can match.
    pub fn new<'p>(
        program: &Program,
        parts: impl Iterator<Item = &'p Part>,
        is_filtered: bool,
    ) -> Self {
        let mut all = HashMap::new();
        for part in parts {
            for (pattern, &by) in program.rules[part.rule].patterns().iter().zip(&part.shard_by) {
                let (id, is_filtered) = (pattern.template, is_filtered && pattern.is_plain());
                let filter = if is_filtered { Filter::of(pattern) } else { Filter::default() };
                let name = program.template(id).name.clone();
                all.entry(name).or_insert((id, Vec::new())).1.push((by, filter));
            }
        }
        Self(all)
    }

    /// Adds to `counts` those facts of a portion that no other portion counts.
    pub fn count(&self, memory: &Memory, portion: Portion, counts: &mut BTreeMap<TemplateId, u64>) {
        let (groups, first) = (portion.key_groups(), self.0.values().map(|it| (it.0, it.1[0].0)));
        let first = HashMap::<_, _>::from_iter(first);
        for (id, row) in &memory.facts {
            let by = first.get(id).copied().unwrap_or(ShardBy::All);
            *counts.entry(*id).or_default() += u64::from(groups.own(by, row));
        }
    }
}

impl History<'_> {
    /// The bytes of facts that a portion may have.
    fn room(paged: Paged) -> u64 {
        MOST_BYTES.min(paged.room / 4).max(1)
    }

    /// The first portion of the memory now, as few being made as will fit.
    pub(super) fn first_portion(
        &self,
        paged: Paged,
        needs: &Needs,
        matches: impl Fn() -> Matches,
    ) -> Result<(Memory, Portion), Unanswered> {
        let (memory, bytes) = self.gather(needs, Portion::WHOLE, Self::room(paged), matches())?;
        let count = bytes.div_ceil(Self::room(paged)).clamp(1, Paged::MOST_PASSES) as u32;
        let first = Portion { number: 0, count };
        Ok((if count == 1 { memory } else { self.portion(needs, first, matches())? }, first))
    }

    /// Keys are not all alike, so it may be some times larger than was meant.
    pub(super) fn portion(
        &self,
        needs: &Needs,
        portion: Portion,
        matches: Matches,
    ) -> Result<Memory, Unanswered> {
        match self.gather(needs, portion, 2 * MOST_BYTES, matches)? {
            (memory, bytes) if bytes <= 2 * MOST_BYTES => Ok(memory),
            _ => Err(Unanswered::Wrong(format!(
                "this needs over {} MiB of facts at once; narrow it, and join its patterns by a shared variable",
                (2 * MOST_BYTES) >> 20
            ))),
        }
    }

    /// Also gives the bytes of the portion's facts. Those beyond `most` are left out.
    fn gather(
        &self,
        needs: &Needs,
        portion: Portion,
        most: u64,
        matches: Matches,
    ) -> Result<(Memory, u64), Unanswered> {
        let (base, groups) = (self.bases.len() - 1, portion.key_groups());
        let (mut replay, (purpose, found)) = (Replay::new(self, base)?, collector(matches));
        let (plan, gate) = (self.plan_at(base), ActorId::GATE.0 as usize);
        let since = Some(replay.actors[gate].stamp().time);
        let patterns =
            Vec::from_iter(plan.program.templates.iter().map(|it| needs.0.get(&it.name)));
        let wants = |template: TemplateId, row: &[Value]| {
            let mut patterns = patterns[template as usize].into_iter().flat_map(|it| &it.1);
            patterns.any(|(by, filter)| groups.hold(*by, row) && filter.passes(row))
        };
        // Shards of several units may hold an event. With each is how many equal ones its shard has before it.
        let (mut facts, mut bytes, mut gists) = (HashMap::new(), 0, Vec::new());
        let mut visit = |matcher: Actor| {
            let (id, Some(mut state)) = (matcher.id(), matcher.into_state()) else { return };
            gists.push(Gist::take(&mut state));
            let mut equals = HashMap::<_, u32>::new();
            for fact in facts_of(plan, id, state, &wants) {
                let equal = equals.entry((fact.template, fact.row.clone())).or_default();
                let fact = (fact.template, fact.row, std::mem::replace(equal, *equal + 1));
                if !facts.contains_key(&fact) {
                    bytes += (size_of_val(&fact.1[..]) + FACT_OVERHEAD) as u64;
                    facts.extend((bytes <= most).then_some((fact, facts.len())));
                }
            }
        };
        replay.prepare(move |actor| actor.recording(purpose.clone()));
        replay.advance_with(&mut visit)?;
        replay.check_running()?;

        let mut facts = Vec::from_iter(facts);
        facts.sort_by_cached_key(|((id, row, _), number)| {
            let template = plan.program.template(*id);
            (template.timing.and_then(|timing| template.time_of(&timing, row).ok()), *number)
        });
        let renamed = |id: TemplateId| patterns[id as usize].map(|it| it.0);
        let facts = facts.into_iter().filter_map(|((id, row, _), _)| Some((renamed(id)?, row)));
        let memory = Memory {
            stamp: replay.actors[gate].stamp(),
            waiting: replay.actors[gate].gauge().facts,
            globals: globals(plan, &gists),
            facts: facts.collect(),
            since,
            matches: found(),
            error: None,
        };
        Ok((memory, bytes))
    }
}
