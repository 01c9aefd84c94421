//! From a program in the log to its plan, and from a plan to the actors that the log places.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use rete_dataflow::{ActorInfo, KeyRange, Plan, Spec, Target};
use rete_protocol::MemberId;
use rete_protocol::frame::from_cbor;
use rete_protocol::state::{Checkpoint, Placed, ProgramConfig, Shard};

/// No step of the plan may grow by more than `memory`.
pub fn compile(config: &ProgramConfig, actors: &[Placed], memory: u64) -> Result<Arc<Plan>> {
    let mut spec: Spec = from_cbor(&config.spec)?;
    spec.budget.memory = spec.budget.memory.min(memory);
    let plan = Plan::new(&spec, Target { parallelism: config.parallelism });
    let plan = resharded(
        &plan.map_err(|error| anyhow!("{error}"))?,
        actors.iter().flat_map(|it| &it.shard),
    )?;
    let planned = plan.actors().iter().map(|actor| &actor.name);
    ensure!(
        planned.eq(actors.iter().map(|placed| &placed.name)),
        "it plans these rules differently; run the same release of rete on all peers"
    );
    Ok(plan)
}

/// The actors of `plan`, each on the peer that `peer_of` gives for its number. `planned` gives how many shards a
/// unit had at first, if they have been split or merged since.
pub fn placed(
    plan: &Plan,
    planned: impl Fn(u32) -> Option<u32>,
    peer_of: impl Fn(usize) -> MemberId,
) -> Vec<Placed> {
    let shards = Vec::from_iter(plan.units().map(|it| it.shards));
    let place = |actor: &ActorInfo| {
        let mut receivers = Vec::from_iter(plan.receivers(actor.id).iter().map(|id| id.0));
        receivers.sort_unstable();
        let shard = actor.keys.clone().map(|KeyRange { unit, groups }| Shard {
            unit,
            groups,
            planned: planned(unit).unwrap_or(shards[unit as usize]),
        });
        Placed {
            name: actor.name.clone(),
            peer: peer_of(actor.id.0 as usize),
            since: 0,
            receivers,
            shard,
        }
    };
    plan.actors().iter().map(place).collect()
}

/// `plan` with these shards.
pub fn resharded<'a>(
    plan: &Arc<Plan>,
    shards: impl Iterator<Item = &'a Shard>,
) -> Result<Arc<Plan>> {
    let ranges = shards.map(|it| KeyRange { unit: it.unit, groups: it.groups.clone() });
    plan.with_ranges(&Vec::from_iter(ranges)).map_err(|why| anyhow!(why))
}

/// `plan` with the shards that it had at a checkpoint.
pub fn plan_at(plan: &Arc<Plan>, checkpoint: &Checkpoint) -> Result<Arc<Plan>> {
    resharded(plan, checkpoint.parts.iter().flat_map(|it| &it.shard))
}
