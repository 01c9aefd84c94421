//! `rete status` for people.

use crate::peer::api::{ConnectorStatus, PeerStatus, Status};

/// The peers, the actors and the counters as aligned text.
pub fn status_table(status: &Status) -> String {
    let mut sections = Vec::new();
    sections.extend(status.problem.iter().map(|problem| format!("warning: {problem}\n")));

    let peers = status.peers.iter().map(|peer| {
        let actors = status.actors.iter().filter(|actor| actor.peer == peer.name).count();
        [
            peer.name.clone(),
            if !peer.alive {
                "lost"
            } else if peer.leaving {
                "leaving"
            } else {
                "alive"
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
        [
            program.name.clone(),
            program.output.to_string(),
            program.rejects.to_string(),
            stopped.map_or(state.into(), |reason| format!("stopped: {reason}")),
        ]
    });
    sections.extend(
        (programs.len() > 0).then(|| columns(["PROGRAM", "OUTPUT", "REJECTS", "STATE"], programs)),
    );
    let connectors: Vec<_> = status
        .programs
        .iter()
        .flat_map(|program| {
            let inputs =
                program.inputs.iter().map(|input| connector(&program.name, "input", input));
            inputs.chain(program.sinks.iter().map(|sink| connector(&program.name, "sink", sink)))
        })
        .collect();
    if !connectors.is_empty() {
        sections.push(columns(
            ["PROGRAM", "KIND", "CONNECTOR", "PEER", "STATE"],
            connectors.into_iter(),
        ));
    }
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
        "{} moves, {} recoveries\nframes: {} sent ({:.1} MB), {} resent, {} skipped, {} dropped, {} duplicate\n",
totals.moves, totals.recoveries,
        totals.frames_sent,
        totals.bytes_sent as f64 / 1e6,
        totals.frames_resent, totals.frames_skipped,
        totals.frames_dropped,
        totals.frames_duplicate,
    ));
    sections.join("\n")
}

fn connector(program: &str, kind: &str, status: &ConnectorStatus) -> [String; 5] {
    let mut state = format!("{:?}", status.state).to_lowercase();
    for (count, what) in [(status.behind, "behind"), (status.missed, "missed")] {
        state.extend(
            count.filter(|&count| count > 0).map(|count| format!(", {count} item(s) {what}")),
        );
    }
    state.extend(status.error.iter().map(|error| format!(": {error}")));
    [
        program.into(),
        kind.into(),
        status.name.clone(),
        status.peer.clone().unwrap_or("-".into()),
        state,
    ]
}

fn role(status: &Status, peer: &PeerStatus) -> &'static str {
    match (status.leader.as_ref() == Some(&peer.name), peer.voter) {
        (true, _) => "leader",
        (false, true) => "voter",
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
