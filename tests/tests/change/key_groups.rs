//! Shards are split and merged between changes of the rules.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Actor, ActorId, KeyRange, PlanMode, RegroupError};

use crate::host::{self, Host};
use crate::random::{places, run_with, trials};

/// Gives each unit that can have them the shards that begin at `starts`, and how many there are of those.
fn reshard(host: &mut Host, starts: &[u32]) -> Result<usize, RegroupError> {
    let old = Vec::from_iter(host.plan.actors().iter().flat_map(|it| &it.keys));
    let ranges = old.chunk_by(|a, b| a.unit == b.unit).flat_map(|shards| {
        let ends = starts[1..].iter().copied().chain([shards[shards.len() - 1].groups.end]);
        starts
            .iter()
            .zip(ends)
            .map(|(&start, end)| KeyRange { unit: shards[0].unit, groups: start..end })
    });
    let ranges = Vec::from_iter(ranges);
    let (plan, parts) = (
        host.plan.with_ranges(&ranges).unwrap(),
        Vec::from_iter(host.actors.iter().map(Actor::save)),
    );
    let resume = |id| {
        let sources = plan.sources_in(&host.plan, id).into_iter();
        Actor::resume(
            (&plan, id),
            &host.plan,
            &Vec::from_iter(sources.map(|it| &parts[it.0 as usize][..])),
        )
    };
    host.actors = plan.actors().iter().map(|it| resume(it.id)).collect::<Result<_, _>>()?;
    host.plan = plan;
    Ok(ranges.len())
}

#[test]
fn shards_that_are_split_and_merged_fire_what_the_reference_fires() {
    let (mut count, mut replaced) = (0, 0);
    for (seed, trial, mut random) in trials() {
        let rules = trial.case.rules.as_str();
        let changes = places::<3>(&trial, &mut random).map(|at| (at, rules));
        let mut cuts = StdRng::seed_from_u64(seed);
        let outcome = run_with(&trial, rules, &changes, &mut random, |host| {
            let starts = [0, cuts.random_range(1..128), cuts.random_range(128..256)];
            match reshard(host, &starts[..cuts.random_range(2..=3)]) {
                Err(RegroupError::Busy) => {}
                made => replaced += made.unwrap(),
            }
        });
        if let Err(difference) = trial.judge(&outcome) {
            panic!("seed {seed}: {difference}\n{}", trial.case);
        }
        count += 1;
    }
    assert!(count < 30 || replaced > count, "only {replaced} shards in {count} runs");
}

/// A host with 500 open orders on two shards.
fn with_open_orders() -> Host {
    let rules = "(deftemplate order (slot id)) (deftemplate paid (slot id))
        (defrule both (order (id ?id)) (paid (id ?id)) => (println ?id))";
    let mut host = Host::new(host::plan(&host::spec(rules), (PlanMode::Auto, 2)));
    let orders = Vec::from_iter((0..500).map(|id| format!("(order (id {id}))")));
    host.feed(&Vec::from_iter(orders.iter().map(String::as_str)));
    host
}

#[test]
fn a_shard_holds_only_its_key_groups() {
    let mut host = with_open_orders();
    reshard(&mut host, &[0, 1, 65]).unwrap();
    let facts = Vec::from_iter(host.actors[2..].iter().map(|it| it.gauge().facts));
    assert!(
        facts[0] < 10 && (100..150).contains(&facts[1]) && facts.iter().sum::<u64>() == 500,
        "{facts:?}"
    );
}

#[test]
fn parts_must_cover_the_shard_at_one_point_of_the_input() {
    let mut host = with_open_orders();
    let plan = host
        .plan
        .with_ranges(&[0..200, 200..256].map(|groups| KeyRange { unit: 0, groups }))
        .unwrap();
    let early = host.actors[2].save();
    host.feed(&["(order (id 500))"]);
    for parts in [&[&early[..]][..], &[&early, &host.actors[3].save()]] {
        let resumed = Actor::resume((&plan, ActorId(2)), &host.plan, parts);
        assert!(matches!(resumed, Err(RegroupError::Mismatch)));
    }
}

#[test]
fn ranges_must_have_each_key_group_once() {
    let plan = with_open_orders().plan;
    for wrong in [[0..100, 101..256], [0..100, 99..256], [0..100, 100..255], [0..0, 0..256]] {
        assert!(plan.with_ranges(&wrong.map(|groups| KeyRange { unit: 0, groups })).is_err());
    }
}

#[test]
fn a_change_of_rules_does_not_copy_the_state_into_every_shard() {
    let rules = "(deftemplate seen (declare (time at) (expires 1h)) (slot at) (slot plate))
        (defrule lonely (seen (plate ?p) (at ?t)) (not (seen (plate ?p) (at ?u&:(> ?u ?t)))) =>)";
    let bytes = |host: &Host| host.actors.iter().map(|it| it.save().len()).sum::<usize>();
    let mut host = Host::new(host::plan(&host::spec(rules), (PlanMode::Auto, 16)));
    let events =
        Vec::from_iter((0..5000).map(|id| format!("(seen (at {}) (plate {id}))", id / 10)));
    host.feed(&Vec::from_iter(events.iter().map(String::as_str)));
    let (before, more) = (bytes(&host), format!("{rules} (defrule other (other) =>)"));
    host.switch(host::plan(&host::spec(&more), (PlanMode::Auto, 16))).unwrap();
    assert!(bytes(&host) < before * 3 / 2, "{before} bytes have become {}", bytes(&host));
}
