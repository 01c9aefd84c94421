//! Makes the matchers of a new plan from snapshots, in the order of their ids.

use std::ops::Range;
use std::sync::Arc;

use rete_engine::{Ages, Changes, Engine, Era, Snapshot, State};
use rete_value::Value;

use super::gist::Gist;
use super::traces;
use crate::actor::{Actor, Frontier};
use crate::plan::{ActorId, Plan};

pub(super) struct Builder<'a> {
    pub old: &'a Plan,
    pub new: &'a Arc<Plan>,
    pub gists: Vec<Gist>,
    pub globals: Vec<Value>,
    /// The era that begins, and that of each rule.
    pub eras: (Era, Vec<Era>),
    /// That of the change.
    pub frontier: Frontier,
    /// By actor, the partial matches that those before it have made for it.
    pub partials: Vec<Changes>,
}

impl Builder<'_> {
    /// Gives `keep` the saved matchers with these `ids`. `snapshot` has at least what they need.
    pub fn build(
        &mut self,
        mut snapshot: Snapshot,
        ids: Range<u32>,
        keep: &mut dyn FnMut(ActorId, Vec<u8>) -> Result<(), String>,
    ) -> Result<(), String> {
        let (plan, step) = (self.new, self.frontier.stamp);
        let actor = |unit: usize, shard: u32| plan.units[unit].first_actor + shard;
        snapshot.globals = self.globals.clone();
        if self.old.program.leaks_addresses() {
            snapshot.last_address = self.gists.first().map_or(0, |it| it.last_address);
        }
        let mut shares = vec![Vec::new(); ids.len()];
        for &number in &snapshot.order {
            let Some(fact) = &snapshot.facts[number as usize] else { continue };
            plan.routes.route(&plan.units, fact.template, &fact.row, None, |unit, shard| {
                if ids.contains(&actor(unit, shard)) {
                    shares[(actor(unit, shard) - ids.start) as usize].push(number);
                }
            });
        }
        let mut shares = ids.clone().map(ActorId).zip(shares).peekable();
        while let Some(index) = shares.peek().map(|it| plan.unit_of(it.0).0) {
            let (unit, (now, born)) = (&plan.units[index], &self.eras);
            let ages =
                Ages { now: *now, born: unit.parts.iter().map(|it| born[it.rule]).collect() };
            let rete = plan.aged_rete(index, Some(&ages)).unwrap_or_default();
            while let Some((id, numbers)) = shares.next_if(|it| plan.unit_of(it.0).0 == index) {
                let (shard, partials) =
                    (plan.unit_of(id).1, std::mem::take(&mut self.partials[id.0 as usize]));
                let mut state = State::new(&plan.program, &rete);
                let replay = |engine: &mut Engine| {
                    engine.replay(&snapshot, &numbers, &partials, &ages, step)
                };
                let made = plan.run(&mut state, &rete, unit.key_groups(shard), replay).ok_or_else(|| {
                    format!("matching the kept facts again passed the budget of a step in `{}`; raise the budget", unit.name)
                })?;
                for (change, row) in made.after((0, 0)) {
                    let own = Some((index, shard));
                    plan.routes.route(&plan.units, change.template, row, own, |unit, shard| {
                        let partials = &mut self.partials[actor(unit, shard) as usize];
                        partials.push(step, change.kind, change.template, row.iter().cloned());
                    });
                }
                *state.traces() = traces::carry((self.old, &self.gists), (plan, unit), shard);
                keep(id, Actor::resting(plan, id, self.frontier, state).save())?;
            }
        }
        Ok(())
    }
}
