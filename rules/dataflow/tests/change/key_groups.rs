//! A shard is saved and restored by key group.

use rand::RngExt;
use rand::rngs::StdRng;
use rete_dataflow::{Actor, ActorId, PlanMode, RegroupError};

use crate::host::{self, Host};
use crate::random::{places, run_with, trials};

/// Saves each shard in two random parts, and restores it from them. Gives how many shards it has replaced.
fn split_and_merge(host: &mut Host, random: &mut StdRng) -> usize {
    let mut replaced = 0;
    for actor in &mut host.actors {
        let (left, right): (Vec<_>, Vec<_>) =
            host.plan.key_groups(actor.id()).iter().partition(|_| random.random_bool(0.5));
        let parts = [left, right].map(|groups| actor.save_key_groups(&groups));
        match parts {
            [Ok(left), Ok(right)] => {
                *actor =
                    Actor::restore_key_groups(&host.plan, actor.id(), &[&right, &left]).unwrap();
                replaced += 1;
            }
            [Err(RegroupError::NotKeyed | RegroupError::Busy), _] => {}
            other => panic!("{other:?}"),
        }
    }
    replaced
}

#[test]
fn shards_that_are_split_and_merged_fire_what_the_reference_fires() {
    let (mut count, mut replaced) = (0, 0);
    for (seed, trial, mut random) in trials() {
        let rules = trial.case.rules.as_str();
        let changes = places::<3>(&trial, &mut random).map(|at| (at, rules));
        let mut groups = <StdRng as rand::SeedableRng>::seed_from_u64(seed);
        let outcome = run_with(&trial, rules, &changes, &mut random, |host| {
            replaced += split_and_merge(host, &mut groups)
        });
        if let Err(difference) = trial.judge(&outcome) {
            panic!("seed {seed}: {difference}\n{}", trial.case);
        }
        count += 1;
    }
    assert!(count < 30 || replaced > count, "only {replaced} shards in {count} runs");
}

/// A host with 500 open orders on two shards, and one of the shards.
fn with_open_orders() -> (Host, ActorId) {
    let rules = "(deftemplate order (slot id)) (deftemplate paid (slot id))
        (defrule both (order (id ?id)) (paid (id ?id)) => (println ?id))";
    let mut host = Host::new(host::plan(&host::spec(rules), (PlanMode::Auto, 2)));
    let orders = Vec::from_iter((0..500).map(|id| format!("(order (id {id}))")));
    host.feed(&Vec::from_iter(orders.iter().map(String::as_str)));
    let shard = host.actors.iter().map(Actor::id).find(|&id| !host.plan.key_groups(id).is_empty());
    (host, shard.expect("the rule has a key"))
}

#[test]
fn a_part_holds_only_its_key_groups() {
    let (mut host, shard) = with_open_orders();
    let groups = host.plan.key_groups(shard);
    let mut size = |groups| host.actors[shard.0 as usize].save_key_groups(groups).unwrap().len();
    let [none, half, all] = [&[], &groups[..groups.len() / 2], &groups].map(&mut size);
    assert!(4 * none < half && 3 * half < 2 * all, "{none}, {half} and {all} bytes");
}

#[test]
fn parts_must_cover_the_shard_at_one_point_of_the_input() {
    let (mut host, shard) = with_open_orders();
    let groups = host.plan.key_groups(shard);
    let (left, right) = groups.split_at(1);
    let early = host.actors[shard.0 as usize].save_key_groups(left).unwrap();
    let alone = Actor::restore_key_groups(&host.plan, shard, &[&early]);
    assert!(matches!(alone, Err(RegroupError::Mismatch)));

    host.feed(&["(order (id 500))"]);
    let late = host.actors[shard.0 as usize].save_key_groups(right).unwrap();
    let apart = Actor::restore_key_groups(&host.plan, shard, &[&early, &late]);
    assert!(matches!(apart, Err(RegroupError::Mismatch)));
}
