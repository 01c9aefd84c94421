//! The first placement of a program: `--place` lines, then the client's peer, then the ring.

use rete_protocol::ring::{self, Candidate};

use crate::api::{PlaceFile, suggestion};

/// The actors that start on the client's peer.
const NEAR_CLIENT: [&str; 2] = ["gate", "output"];
/// They talk to every peer for each batch, as the leader does. On a mesh larger than this, that costs one peer more
/// than the saved hops are worth.
const MAX_PEERS_NEAR_CLIENT: usize = 8;
/// The most errors of one file that are shown.
const MAX_ERRORS: usize = 20;

/// What placement needs to know of an actor.
pub struct Actor {
    pub name: String,
    pub stage: u32,
    /// The names of its rules and Rete nodes.
    pub holds: Vec<String>,
}

impl Actor {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.holds.iter().chain([&self.name]).map(String::as_str)
    }
}

/// A line's demand on an actor.
#[derive(Clone, Copy)]
struct Pin {
    peer: usize,
    line: usize,
}

/// For each actor, the index of its peer in `peers`. The first is the client's.
pub fn place(
    actors: &[Actor],
    program: &str,
    peers: &[&str],
    file: Option<&PlaceFile>,
) -> Result<Vec<usize>, String> {
    let mut pins = vec![None; actors.len()];
    if let Some(PlaceFile { path, text }) = file {
        let errors = (1..).zip(text.lines()).filter_map(|(line, text)| {
            let error = read_line(line, text, actors, program, peers, &mut pins).err()?;
            Some(format!("{path}:{line}: {error}"))
        });
        let errors: Vec<_> = errors.take(MAX_ERRORS).collect();
        if !errors.is_empty() {
            return Err(errors.join("\n"));
        }
    }
    let candidates = actors.iter().zip(pins).map(|(actor, pin)| {
        let is_near_client =
            peers.len() <= MAX_PEERS_NEAR_CLIENT && NEAR_CLIENT.contains(&actor.name.as_str());
        let pinned = pin.map(|pin| pin.peer).or(is_near_client.then_some(0));
        Candidate { name: &actor.name, stage: actor.stage, pinned }
    });
    Ok(ring::place(peers, &candidates.collect::<Vec<_>>()))
}

fn read_line(
    line: usize,
    text: &str,
    actors: &[Actor],
    program: &str,
    peers: &[&str],
    pins: &mut [Option<Pin>],
) -> Result<(), String> {
    let words = text.trim_start_matches('\u{feff}').split_whitespace();
    let words: Vec<_> = words.take_while(|word| !word.starts_with(['#', ';'])).collect();
    let (name, peer_name) = match words[..] {
        [] => return Ok(()),
        [name, peer] => (name, peer),
        _ => {
            return Err(
                "expected a rule, node or actor and then a peer, such as `speeding a`".into()
            );
        }
    };
    let Some(peer) = peers.iter().position(|&it| it == peer_name) else {
        let hint = suggestion(peer_name, peers.iter().copied());
        let known = peers.join(", ");
        return Err(format!("no live peer is named `{peer_name}`{hint} (the peers are {known})"));
    };

    // `rete status` shows actors with their program's name in front.
    let bare = name.strip_prefix(program).and_then(|rest| rest.strip_prefix('/'));
    let named =
        |actor: &Actor| Some(actor.name.as_str()) == bare || actor.names().any(|it| it == name);
    if !actors.iter().any(named) {
        let hint = suggestion(name, actors.iter().flat_map(Actor::names));
        return Err(format!(
            "no rule, node or actor is named `{name}`{hint} (`rete graph` lists them)"
        ));
    }
    for (actor, pin) in actors.iter().zip(pins).filter(|(actor, _)| named(actor)) {
        let earlier = *pin.get_or_insert(Pin { peer, line });
        if earlier.peer != peer {
            return Err(format!(
                "this puts actor `{}` on `{peer_name}`, but line {} put it on `{}`; drop one of \
                 the lines, or split the actor with --plan rule or --plan node",
                actor.name, earlier.line, peers[earlier.peer]
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(text: &str) -> Result<Vec<usize>, String> {
        let actors = [
            ("gate", 0, &[][..]),
            ("speeding#0", 1, &["speeding", "join-1"]),
            ("speeding#1", 1, &["speeding", "join-1"]),
            ("output", 2, &[]),
        ];
        let actors = actors.map(|(name, stage, holds)| Actor {
            name: name.into(),
            stage,
            holds: holds.iter().map(|&name| name.into()).collect(),
        });
        let file = PlaceFile { path: "p.txt".into(), text: text.into() };
        place(&actors, "main", &["beta", "alpha", "gamma"], Some(&file))
    }

    #[test]
    fn gate_and_output_start_at_the_clients_peer_and_shards_elsewhere() {
        let places = placed("").unwrap();
        assert!(places == [0, 1, 2, 0] || places == [0, 2, 1, 0], "{places:?}");
    }

    #[test]
    fn gate_and_output_start_apart_on_a_large_mesh() {
        let actors = [("gate", 0), ("output", 1)].map(|(name, stage)| Actor {
            name: name.into(),
            stage,
            holds: Vec::new(),
        });
        let names = Vec::from_iter((0..=MAX_PEERS_NEAR_CLIENT).map(|at| format!("p{at}")));
        let peers = Vec::from_iter(names.iter().map(String::as_str));
        let places = place(&actors, "main", &peers, None).unwrap();
        assert_ne!(places[0], places[1]);
    }

    #[test]
    fn lines_name_rules_nodes_or_actors() {
        assert_eq!(placed("# all\n\nspeeding gamma ; shards\r\n"), Ok(vec![0, 2, 2, 0]));
        assert_eq!(placed("join-1 alpha\nspeeding alpha\ngate gamma"), Ok(vec![2, 1, 1, 0]));
        assert_eq!(placed("speeding#0 beta\nmain/speeding#1 beta"), Ok(vec![0, 0, 0, 0]));
    }

    #[test]
    fn every_bad_line_is_reported_with_a_remedy() {
        let errors = placed("speding beta\ngate gama\ngate\njoin-1 beta\nspeeding#1 alpha");
        let errors = errors.unwrap_err();
        let expected = [
            "p.txt:1: no rule, node or actor is named `speding`; did you mean `speeding`?",
            "p.txt:2: no live peer is named `gama`; did you mean `gamma`?",
            "p.txt:3: expected a rule",
            "p.txt:5: this puts actor `speeding#1` on `alpha`, but line 4 put it on `beta`",
        ];
        assert_eq!(errors.lines().count(), expected.len(), "{errors}");
        for (error, start) in errors.lines().zip(expected) {
            assert!(error.starts_with(start), "{error}");
        }
    }
}
