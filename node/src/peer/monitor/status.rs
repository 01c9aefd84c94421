//! The mesh as this peer sees it.

use rete_dataflow::Summary;
use rete_dataflow::time::{SECOND, from_nanos};

use crate::api::{ActorStatus, PeerStatus, ProgramStatus, SourceStatus, Status};
use crate::peer::connectors;
use crate::peer::jobs::Jobs;

/// Puts together the log's view, which may be stale without a majority, and this peer's own.
pub fn status(jobs: &Jobs) -> Status {
    let state = jobs.cluster.state();
    let (voters, relayed) = (jobs.cluster.settled_voters(), jobs.cluster.setup.network.relayed());
    let mut counters = state.counters;
    let mut peers = Vec::new();
    for member in &state.members {
        let profile = &member.profile;
        let recent = if profile.id == jobs.cluster.id {
            jobs.counters()
        } else {
            jobs.cluster.membership.counters(profile)
        };
        counters = counters.plus(if member.alive {
            member.counters.latest(recent)
        } else {
            member.counters
        });
        peers.push(PeerStatus {
            name: profile.name.clone(),
            alive: jobs.cluster.is_alive(profile.id),
            leaving: member.leaving,
            stopping: member.stopping,
            voter: voters.contains(&profile.id),
            transient: profile.transient,
            relayed: relayed.contains(&profile.id),
            threads: profile.threads,
            p2p: profile.address.clone(),
            http: profile.http.clone(),
        });
    }
    peers.sort_by(|a, b| a.name.cmp(&b.name));

    let actors = state.programs.values().filter(|it| it.failure.is_none()).flat_map(|program| {
        (0..).zip(&program.actors).map(|(actor, placed)| ActorStatus {
            moving_to: program.moves.get(&actor).map(|moving| state.name_of(moving.target)),
            name: format!("{}/{}", program.config.name, placed.name),
            peer: state.name_of(placed.peer),
        })
    });
    let here = jobs.outputs();
    let programs = state.programs.iter().map(|(&id, program)| {
        let own = here.iter().find(|it| it.0 == id).map(|it| (it.1, it.2));
        let (output, rejects) = own.unwrap_or_else(|| jobs.cluster.membership.output(id));
        let (end, Summary { late, missed, errors, clock }) = jobs.summaries.get(id);
        let (output, rejects) = (output.max(end.items), rejects.max(end.rejects));
        let (seconds, holder) = (|nanos| from_nanos(nanos, SECOND), clock.holder().map(|it| it.id));
        let sources = clock.sources.into_iter().map(|source| SourceStatus {
            name: source.name,
            time: source.time.map(seconds),
            holds_clock: holder == Some(source.id),
            held_back: source.held_back_from.is_some(),
        });
        let [inputs, sinks] = connectors::statuses(&state, jobs.cluster.leader(), program, output);
        ProgramStatus {
            inputs,
            sinks,
            dead_letters: program.outbox.dead_letters(),
            refuses_input: program.outbox.overflow.is_some() && program.failure.is_none(),
            name: program.config.name.clone(),
            deployed: program.config.deployed,
            stopped: program.failure.as_ref().map(|stop| stop.reason.clone()),
            output,
            rejects,
            late,
            missed,
            errors,
            clock: clock.time.map(seconds),
            waiting: clock.waiting,
            sources: sources.collect(),
            memory: Vec::new(),
            checkpoint_bytes: program
                .checkpoint
                .as_ref()
                .map_or(0, |checkpoint| checkpoint.bytes()),
        }
    });
    Status {
        mesh: state.founder.map(|id| id.to_string()).unwrap_or_default(),
        peer: jobs.cluster.setup.profile.name.clone(),
        leader: jobs.cluster.leader().map(|id| state.name_of(id)),
        majority: jobs.cluster.check_majority().is_ok(),
        problem: jobs.store.blocker(),
        arrivals: jobs.arrivals(),
        peers,
        programs: programs.collect(),
        actors: actors.collect(),
        counters,
    }
}

/// The same, after it has asked how each program fares.
pub async fn fresh_status(jobs: &Jobs) -> Status {
    jobs.summaries.refresh_all().await;
    status(jobs)
}
