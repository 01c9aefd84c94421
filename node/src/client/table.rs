//! `rete status` for people.

use std::collections::BTreeSet;

use crate::api::{ConnectorStatus, PeerStatus, ProgramStatus, RuleMemory, SourceStatus, Status};

/// The peers, the actors and the counters as aligned text.
pub fn status_table(status: &Status) -> String {
    let mut sections = Vec::new();
    sections.extend(status.problem.iter().map(|problem| format!("warning: {problem}\n")));

    let peers = status.peers.iter().map(|peer| {
        let actors = status.actors.iter().filter(|actor| actor.peer == peer.name).count();
        [
            peer.name.clone(),
            match (peer.alive, peer.stopping) {
                (false, true) => "stopped",
                (false, false) => "lost",
                (true, _) if peer.leaving => "leaving",
                (true, true) => "stopping",
                (true, false) if peer.relayed => "relayed",
                (true, false) => "alive",
            }
            .into(),
            role(status, peer).into(),
            peer.threads.to_string(),
            actors.to_string(),
            peer.http.clone(),
        ]
    });
    sections.push(columns(["PEER", "STATE", "ROLE", "THREADS", "ACTORS", "URL"], peers));

    let programs = status.programs.iter().map(|program| {
        let stopped = program.stopped.as_ref().and_then(|reason| reason.lines().next());
        let state = if program.deployed { "deployed" } else { "run" };
        let mut state = stopped.map_or(state.into(), |reason| format!("stopped: {reason}"));
        if program.refuses_input {
            state += "; takes no input until its sinks catch up";
        }
        if program.dead_letters > 0 {
            state += &format!("; {} dead letter(s)", program.dead_letters);
        }
        [
            program.name.clone(),
            program.output.to_string(),
            program.rejects.to_string(),
            program.late.to_string(),
            program.errors.values().sum::<u64>().to_string(),
            state,
        ]
    });
    sections.extend(
        (programs.len() > 0).then(|| {
            columns(["PROGRAM", "OUTPUT", "REJECTS", "LATE", "ERRORS", "STATE"], programs)
        }),
    );
    sections.extend(table(["PROGRAM", "RULE", "ERRORS", "MISSED LATE EVENTS"], status, rules));
    sections.extend(table(["PROGRAM", "HELD BY", "KEYS", "BYTES"], status, memory));
    sections.extend(table(["PROGRAM", "SOURCE", "TIME", "STATE"], status, sources));
    sections.extend(table(["PROGRAM", "KIND", "CONNECTOR", "PEER", "STATE"], status, connectors));
    sections.push(if status.actors.is_empty() {
        "No program is running.\n".into()
    } else {
        let actors = status.actors.iter().map(|actor| {
            let moving = actor.moving_to.iter().map(|target| format!(", moving to {target}"));
            [actor.name.clone(), actor.peer.clone() + &moving.collect::<String>()]
        });
        columns(["ACTOR", "PEER"], actors)
    });

    let totals = &status.counters;
    sections.push(format!(
        "{} moves, {} splits, {} merges, {} recoveries\nframes: {} sent ({:.1} MB), {} resent, {} skipped, {} dropped, {} duplicate\n",
totals.moves,
        totals.splits,
        totals.merges,
        totals.recoveries,
        totals.frames_sent,
        totals.bytes_sent as f64 / 1e6,
        totals.frames_resent,
        totals.frames_skipped,
        totals.frames_dropped,
        totals.frames_duplicate,
    ));
    sections.join("\n")
}

/// The rows of all programs under one heading, if there are any.
fn table<const N: usize>(
    heading: [&str; N],
    status: &Status,
    rows: fn(&ProgramStatus) -> Vec<[String; N]>,
) -> Option<String> {
    let rows = Vec::from_iter(status.programs.iter().flat_map(rows));
    (!rows.is_empty()).then(|| columns(heading, rows.into_iter()))
}

fn rules(program: &ProgramStatus) -> Vec<[String; 4]> {
    let names = BTreeSet::from_iter(program.errors.keys().chain(program.missed.keys()));
    let row = |rule: &String| {
        let [errors, missed] =
            [&program.errors, &program.missed].map(|it| it.get(rule).unwrap_or(&0).to_string());
        [program.name.clone(), rule.clone(), errors, missed]
    };
    names.into_iter().map(row).collect()
}

fn memory(program: &ProgramStatus) -> Vec<[String; 4]> {
    let row = |it: &RuleMemory| {
        [program.name.clone(), it.rule.clone(), it.keys.to_string(), it.bytes.to_string()]
    };
    program.memory.iter().map(row).collect()
}

fn sources(program: &ProgramStatus) -> Vec<[String; 4]> {
    let row = |source: &SourceStatus| {
        let state = match (source.holds_clock, source.held_back) {
            (true, _) => format!("holds the clock; {} record(s) wait", program.waiting),
            (false, true) => "held back".into(),
            (false, false) => "open".into(),
        };
        let time = source.time.map_or("-".into(), |seconds| seconds.to_string());
        [program.name.clone(), source.name.clone(), time, state]
    };
    program.sources.iter().map(row).collect()
}

fn connectors(program: &ProgramStatus) -> Vec<[String; 5]> {
    let inputs = program.inputs.iter().map(|input| connector(&program.name, "input", input));
    inputs.chain(program.sinks.iter().map(|sink| connector(&program.name, "sink", sink))).collect()
}

fn connector(program: &str, kind: &str, status: &ConnectorStatus) -> [String; 5] {
    let mut state = format!("{:?}", status.state).to_lowercase();
    for (count, what) in [(status.behind, "behind"), (status.missed, "missed")] {
        state.extend(
            count.filter(|&count| count > 0).map(|count| format!(", {count} item(s) {what}")),
        );
    }
    let dead = status.dead_letters.filter(|&count| count > 0);
    state.extend(dead.map(|count| format!(", {count} dead letter(s)")));
    state.extend(status.error.iter().map(|error| format!(": {error}")));
    [
        program.into(),
        kind.into(),
        status.name.clone(),
        match status.readers.join(",") {
            none if none.is_empty() => status.peer.clone().unwrap_or("-".into()),
            readers => readers,
        },
        state,
    ]
}

fn role(status: &Status, peer: &PeerStatus) -> &'static str {
    match (status.leader.as_ref() == Some(&peer.name), peer.voter) {
        (true, _) => "leader",
        (false, true) => "voter",
        (false, false) if peer.transient => "transient",
        (false, false) => "learner",
    }
}

fn columns<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        text += cells.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}
