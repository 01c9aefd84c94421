//! All that the dashboard shows: the mesh, and one program in detail.

use std::collections::BTreeMap;

use futures::future::join_all;
use rete_dataflow::Plan;
use rete_dataflow::time::{MILLISECOND, NO_TIME, SECOND, from_nanos};
use rete_protocol::state::Program;
use serde::Serialize;

use super::events::{Event, KEPT};
use super::hold::{self, Hold};
use super::part::Monitor;
use super::rates::Rates;
use super::readings::{self, Pair};
use super::status::fresh_status;
use crate::api::{ProgramStatus, RuleMemory, Status};
use crate::peer::jobs::stats::{self, Recent};
use crate::peer::jobs::{Jobs, measuring};
use crate::peer::lock::lock;

/// The most rules whose memory is named.
const RULES_SHOWN: usize = 30;

/// The JSON response to `GET /overview`; `openapi.json` describes its fields.
#[derive(Serialize)]
pub struct Overview {
    at: i64,
    status: Status,
    loads: Vec<Load>,
    events: Vec<Event>,
    moves: Vec<Event>,
    decisions: Vec<Event>,
    program: Option<Detail>,
}

#[derive(Serialize)]
struct Load {
    peer: String,
    busy: Option<f64>,
    bytes: u64,
}

#[derive(Serialize)]
struct Detail {
    name: String,
    records: Option<u64>,
    clock: Option<f64>,
    hold: Hold,
    rates: Option<Rates>,
    units: Vec<Unit>,
    edges: Vec<Edge>,
    memory: Vec<RuleMemory>,
    recent: Option<Recent>,
}

/// The actors that are shards of one network.
#[derive(Serialize)]
struct Unit {
    name: String,
    stage: u32,
    rules: Vec<String>,
    actors: Vec<Actor>,
}

#[derive(Serialize)]
struct Actor {
    name: String,
    peer: String,
    moving_to: Option<String>,
    busy: Option<f64>,
    facts: Option<u64>,
    bytes: Option<u64>,
}

#[derive(Serialize)]
struct Edge {
    from: usize,
    to: usize,
    rate: f64,
}

/// The mesh, with the program of this name, or else with the first by name.
pub async fn overview(monitor: &Monitor, name: Option<&str>) -> Overview {
    let (status, state) = (fresh_status(&monitor.jobs).await, monitor.jobs.cluster.state());
    let first = || state.programs.values().min_by_key(|program| &program.config.name);
    let chosen = name.map_or_else(first, |name| state.program_named(name));
    let pair = monitor.readings.read(chosen.map(|program| program.epoch.program)).await;
    let reading = &pair.later;

    let load = |(&id, answer): (_, &readings::PeerStats)| {
        let profile = &reading.state.member(id)?.profile;
        let busy = pair.between(id).map(|(earlier, later, seconds)| {
            let busy = later.busy.saturating_sub(earlier.busy).as_secs_f64();
            (busy / seconds / f64::from(profile.threads.max(1))).min(1.0)
        });
        Some(Load { peer: profile.name.clone(), busy, bytes: answer.bytes })
    };
    let mut decisions: Vec<_> = reading.peers.values().flat_map(|it| &it.decisions).collect();
    decisions.sort();
    decisions.dedup();
    let program = reading.program.and_then(|id| reading.state.programs.get(&id));
    let mut detail = program.map(|it| detail(&monitor.jobs, &pair, it));
    if let Some((program, detail)) =
        program.filter(|it| it.failure.is_some() && it.config.deployed).zip(detail.as_mut())
    {
        detail.recent = measuring::saved_recent(&monitor.jobs, program).await;
    }
    let events = lock(&monitor.events.latest);
    Overview {
        at: reading.wall / MILLISECOND,
        status,
        loads: reading.peers.iter().filter_map(load).collect(),
        events: events.changes.iter().rev().cloned().collect(),
        moves: events.moves.iter().rev().cloned().collect(),
        decisions: decisions.into_iter().rev().take(KEPT).cloned().collect(),
        program: detail,
    }
}

/// The mesh, with what the rules of each program hold.
pub async fn status_with_memory(monitor: &Monitor) -> Status {
    let (mut status, state) = (fresh_status(&monitor.jobs).await, monitor.jobs.cluster.state());
    let measure = async |it: &mut ProgramStatus| {
        if let Some(program) = state.program_named(&it.name).filter(|it| it.failure.is_none()) {
            it.memory =
                memory(&monitor.readings.read(Some(program.epoch.program)).await.later, program);
        }
    };
    join_all(Vec::from_iter(status.programs.iter_mut().map(measure))).await;
    status
}

fn memory(reading: &readings::Reading, program: &Program) -> Vec<RuleMemory> {
    let actors = (0..program.actors.len() as u32).filter_map(|actor| reading.actor(actor));
    stats::largest(actors.flat_map(|(_, it)| it.usage.iter().flatten().cloned()), RULES_SHOWN)
}

fn detail(jobs: &Jobs, pair: &Pair, program: &Program) -> Detail {
    let (reading, plan) = (&pair.later, measuring::compiled(jobs, program.epoch));

    let clock = reading.actor(Program::OUTPUT).map(|(_, output)| output.frontier.stamp.time);
    let (units, edges) = plan.as_ref().map(|plan| graph(pair, program, plan)).unwrap_or_default();
    let rates = rates(pair);
    let is_fed = rates.as_ref().map(|rates| rates.records > 0.0);
    Detail {
        name: program.config.name.clone(),
        records: reading.actor(Program::GATE).map(|(_, gate)| gate.records),
        clock: clock.filter(|&time| time != NO_TIME).map(|time| from_nanos(time, SECOND)),
        hold: hold::find(jobs, reading, program, plan.as_deref(), is_fed),
        rates,
        units,
        edges,
        memory: memory(reading, program),
        recent: reading.program_stats().find_map(|(_, stats)| stats.recent.clone()),
    }
}

fn rates(pair: &Pair) -> Option<Rates> {
    pair.earlier.as_ref()?;
    Some(Rates::of(pair.later.program_stats().filter_map(|(id, stats)| {
        let (earlier, _, seconds) = pair.between(id)?;
        let before = earlier.stats.as_ref().filter(|it| it.epoch == stats.epoch);
        Some((stats.totals.since(before.map(|it| &it.totals)), seconds))
    })))
}

/// The units, and the edges between them by their indices.
fn graph(pair: &Pair, program: &Program, plan: &Plan) -> (Vec<Unit>, Vec<Edge>) {
    let (state, mut units) = (&pair.later.state, Vec::<Unit>::new());
    let sizes = [("gate", 1), ("output", 1)].into_iter();
    let sizes = sizes.chain(plan.units().map(|unit| (unit.name, unit.shards as usize)));
    let mut unit_of = Vec::new();
    for (name, shards) in sizes {
        let first = &plan.actors()[unit_of.len()];
        unit_of.extend(std::iter::repeat_n(units.len(), shards));
        let (name, rules) = (name.into(), first.rules.clone());
        units.push(Unit { name, stage: first.stage, rules, actors: Vec::new() });
    }
    let (gate, output) = (Program::GATE as usize, Program::OUTPUT as usize);
    let mut edges = BTreeMap::<(usize, usize), f64>::new();
    for (actor, placed) in (0..).zip(&program.actors) {
        let (unit, found) = (unit_of[actor as usize], pair.later.actor(actor));
        let now = found.map(|(_, actor_stats)| actor_stats);
        let before = found.and_then(|(id, _)| {
            let (earlier, _, seconds) = pair.between(id)?;
            let stats = earlier.stats.as_ref().filter(|it| it.epoch == program.epoch)?;
            Some((stats.actors.get(&actor)?, seconds))
        });
        // Every matcher hears the gate's frontier and reports to the output, which would hide the
        // ways that facts take.
        let receivers = placed.receivers.iter().filter_map(|&to| unit_of.get(to as usize));
        for &to in receivers.filter(|&&to| unit > output && to > output) {
            edges.entry((unit, to)).or_default();
        }
        for (to, sent) in now.iter().flat_map(|actor_stats| &actor_stats.sent) {
            let rate = before.map_or(0.0, |(before, seconds)| {
                sent.saturating_sub(before.sent.get(to).copied().unwrap_or(0)) as f64 / seconds
            });
            if let Some(&to) = unit_of.get(*to as usize) {
                *edges.entry((unit, to)).or_default() += rate;
            }
        }
        if let Some((now, (before, seconds))) = now.zip(before).filter(|it| it.0.shared > 0) {
            *edges.entry((gate, unit)).or_default() +=
                now.shared.saturating_sub(before.shared) as f64 / seconds;
        }
        units[unit].actors.push(Actor {
            name: placed.name.clone(),
            peer: state.name_of(placed.peer),
            moving_to: program.moves.get(&actor).map(|moving| state.name_of(moving.target)),
            busy: now.zip(before).map(|(now, (before, seconds))| {
                now.busy.saturating_sub(before.busy).as_secs_f64() / seconds
            }),
            facts: now.map(|actor_stats| actor_stats.facts),
            bytes: now.map(|actor_stats| actor_stats.bytes),
        });
    }
    let (mut feeds, mut is_fed) = (vec![false; units.len()], vec![false; units.len()]);
    edges.keys().for_each(|&(from, to)| (feeds[from], is_fed[to]) = (true, true));
    for unit in output + 1..units.len() {
        edges.extend((!is_fed[unit]).then_some(((gate, unit), 0.0)));
        edges.extend((!feeds[unit]).then_some(((unit, output), 0.0)));
    }
    (units, edges.into_iter().map(|((from, to), rate)| Edge { from, to, rate }).collect())
}
