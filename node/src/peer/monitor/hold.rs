//! Why a program's clock is no further on.

use std::time::Duration;

use rete_dataflow::Plan;
use rete_dataflow::time::MILLISECOND;
use rete_protocol::state::Program;
use serde::Serialize;

use super::readings::Reading;
use crate::peer::jobs::Jobs;

/// Some feeds are always under way. The actors are behind once one has waited this long.
const BEHIND_AFTER: i64 = 500 * MILLISECOND;

/// What holds a clock back.
#[derive(Serialize)]
pub struct Hold {
    cause: Cause,
    /// The actor that it waits for.
    actor: Option<String>,
    /// The same in a sentence.
    text: String,
}

/// Each counts only if none before it does.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Cause {
    Stopped,
    NoLeader,
    Change,
    Move,
    Recovery,
    Actor,
    Source,
    Lateness,
    Nothing,
    Subscription,
    NoInput,
    Idle,
    IdleWait,
}

/// `is_fed` says whether records came since the reading before, if there was one.
pub fn find(
    jobs: &Jobs,
    reading: &Reading,
    program: &Program,
    plan: Option<&Plan>,
    is_fed: Option<bool>,
) -> Hold {
    let hold = |cause, text: String| Hold { cause, actor: None, text };
    if let Some(stop) = &program.failure {
        return hold(Cause::Stopped, format!("The program has stopped: {}.", stop.reason));
    }
    if let Some(problem) = jobs.cluster.problem() {
        return hold(Cause::NoLeader, format!("No input can be stored: {problem}."));
    }
    if program.change.is_some() {
        return hold(Cause::Change, "Input waits while the rules are being changed.".into());
    }
    if let Some(hold) = absent_actor(reading, program) {
        return hold;
    }
    let (Some(plan), Some((_, gate))) = (plan, reading.actor(Program::GATE)) else {
        return hold(Cause::Recovery, "The rules are being compiled.".into());
    };
    if let Some(hold) = slowest_actor(jobs, reading, program, plan) {
        return hold;
    }
    let (spec, span) = (plan.spec(), |nanos: i64| Duration::from_nanos(nanos.unsigned_abs()));
    let held = match gate.facts {
        0 => String::new(),
        1 => " The gate holds 1 record.".into(),
        records => format!(" The gate holds {records} records."),
    };
    let lateness = span(spec.lateness);
    let (_, summary) = jobs.summaries.get(program.epoch.program);
    if let Some(slowest) = summary.clock.holder().filter(|_| summary.clock.ahead > 0) {
        return hold(
            Cause::Source,
            format!("It waits for the slowest source, `{}`.{held}", slowest.name),
        );
    }
    let (cause, text) = match (is_fed, spec.idle) {
        (Some(true), _) if !gate.has_clock || gate.has_idled => {
            (Cause::Nothing, "Records come, but no event among them moves the clock.".into())
        }
        (Some(true) | None, _) if gate.has_clock && !gate.has_idled && spec.lateness > 0 => {
            (Cause::Lateness, format!("It trails the newest event by the lateness, {lateness:?}."))
        }
        (Some(true) | None, _) if gate.has_clock && !gate.has_idled => {
            (Cause::Nothing, "It stands at the newest event.".into())
        }
        _ if !program.connectors.are_heard(&reading.state) => (
            Cause::Subscription,
            "A subscription is not working, so the silence does not count as idle time.".into(),
        ),
        _ if !gate.has_clock => (Cause::NoInput, "No event has set the clock yet.".into()),
        _ if gate.has_idled => (Cause::Idle, "No events come, so it runs on at wall speed.".into()),
        (_, None) if spec.auto_idle => {
            (Cause::IdleWait, "No input comes. It runs on only after live events.".into())
        }
        (_, None) => (Cause::NoInput, "No input comes, and only events move the clock.".into()),
        (_, Some(idle)) => {
            (Cause::IdleWait, format!("After {:?} without input it will run on.", span(idle)))
        }
    };
    hold(cause, text + &held)
}

/// An actor that is moving, or that runs nowhere.
fn absent_actor(reading: &Reading, program: &Program) -> Option<Hold> {
    let is_missing = |actor: &u32| reading.actor(*actor).is_none();
    let missing = (0..program.actors.len() as u32).find(is_missing);
    let actor = program.moves.keys().next().copied().or(missing)?;
    let placed = &program.actors[actor as usize];
    let (name, peer) = (&placed.name, reading.state.name_of(placed.peer));
    let (cause, text) = if let Some(moving) = program.moves.get(&actor) {
        let target = reading.state.name_of(moving.target);
        (Cause::Move, format!("`{name}` is moving from `{peer}` to `{target}`."))
    } else if !reading.peers.contains_key(&placed.peer) {
        (Cause::Recovery, format!("`{name}` is on peer `{peer}`, which does not answer."))
    } else if placed.since == program.epoch.number && program.checkpoint.is_some() {
        (Cause::Recovery, format!("`{name}` is being restored on `{peer}`."))
    } else {
        (Cause::Move, format!("`{name}` is about to start on `{peer}`."))
    };
    Some(Hold { cause, actor: Some(name.clone()), text })
}

/// If input waits, the actor with the lowest frontier. No actor can pass those that feed it, so of
/// equals the earliest stage is the cause.
fn slowest_actor(jobs: &Jobs, reading: &Reading, program: &Program, plan: &Plan) -> Option<Hold> {
    let passed = reading.actor(Program::OUTPUT)?.1.frontier.feeds;
    let waiting = reading.feeds.checked_sub(passed).filter(|&feeds| feeds > 0)?;
    let arrived = jobs.cluster.applied.read(|it| it.input(program.epoch.program)?.arrival(passed));
    // Feeds that only move the clock have no time, so their number has to tell.
    if !arrived.map_or(waiting > 2, |at| reading.wall.saturating_sub(at) >= BEHIND_AFTER) {
        return None;
    }
    let actors = plan.actors().iter().filter_map(|info| Some((info, reading.actor(info.id.0)?)));
    let (info, (on, _)) =
        actors.min_by_key(|(info, (_, it))| (it.frontier.stamp, it.frontier.slices, info.stage))?;
    let (name, on) = (&info.name, reading.state.name_of(on));
    let text = format!("`{name}` on `{on}` has the lowest frontier, and {waiting} feed(s) wait.");
    Some(Hold { cause: Cause::Actor, actor: Some(name.clone()), text })
}
