//! `rete move` and `rete leave`. Each request waits a while, and its client repeats it until done.

use std::sync::Arc;

use rete_protocol::MemberId;
use rete_protocol::state::{Command, MeshState, Move, Program, Refusal};
use tokio::time::timeout;

use super::server::HttpServer;
use crate::api::{ApiError, POLL, Progress, suggestion};
use crate::peer::jobs::target::{busy, within};

impl HttpServer {
    /// Moves an actor, named as `rete status` shows it or without its program, to a peer.
    pub async fn move_actor(&self, actor: &str, to: &str) -> Result<Progress, ApiError> {
        let cluster = &self.cluster;
        within(&self.store, POLL, async { cluster.catch_up().await.map_err(busy) }).await?;
        let work = async {
            loop {
                let state = cluster.state();
                let ((program, actor), target) =
                    (find_actor(&state, actor)?, find_peer(&state, to)?);
                let placed = &program.actors[actor as usize];
                let is_free = !program.moves.keys().any(|&it| program.are_neighbours(actor, it));
                if placed.peer == target && !program.moves.contains_key(&actor) {
                    return Ok(Progress::Done);
                } else if is_free {
                    let (program, since) = (program.epoch.program, placed.since);
                    let command = Command::Move { program, actor, since, target };
                    match cluster.propose(command).await.map_err(busy)? {
                        Ok(()) | Err(Refusal::Overtaken) => {}
                        Err(refusal) => return Err(ApiError::Input(refusal.to_string())),
                    }
                }
                cluster.until(|newer| newer.version > state.version).await;
            }
        };
        timeout(POLL, work).await.unwrap_or(Ok(Progress::Pending))
    }

    /// Leaves a moving actor where it is, unless its move has been committed.
    pub async fn abort_move(&self, moving: Move) -> Result<(), ApiError> {
        self.cluster.propose(Command::Abort(moving)).await.map(drop).map_err(busy)
    }

    /// Has a peer hand over its work and stop. One that is lost is just forgotten, and with `force`
    /// it counts as lost.
    pub async fn dismiss(&self, name: &str, force: bool) -> Result<Progress, ApiError> {
        let cluster = &self.cluster;
        within(&self.store, POLL, async { cluster.catch_up().await.map_err(busy) }).await?;
        let work = async {
            let state = cluster.state();
            let id = find_peer(&state, name)?;
            if state.member(id).is_some_and(|member| !member.leaving) {
                let outcome = cluster.propose(Command::Drain(id)).await.map_err(busy)?;
                outcome.map_err(|refusal| ApiError::Input(refusal.to_string()))?;
            }
            if force {
                _ = cluster.propose(Command::Lose(id, Default::default())).await.map_err(busy)?;
            }
            cluster.until(|state| state.member(id).is_none()).await;
            Ok(Progress::Done)
        };
        timeout(POLL, work).await.unwrap_or(Ok(Progress::Pending))
    }
}

fn find_peer(state: &MeshState, name: &str) -> Result<MemberId, ApiError> {
    let profiles = state.members.iter().map(|member| &member.profile);
    profiles.clone().find(|profile| profile.name == name).map(|it| it.id).ok_or_else(|| {
        let hint = suggestion(name, profiles.map(|profile| profile.name.as_str()));
        ApiError::Unknown(format!("no peer is named `{name}`{hint} (`rete status` lists them)"))
    })
}

fn find_actor<'a>(state: &'a MeshState, name: &str) -> Result<(&'a Arc<Program>, u32), ApiError> {
    let mut actors = Vec::new();
    for program in state.programs.values().filter(|program| program.failure.is_none()) {
        let named = (0..).zip(&program.actors);
        actors.extend(named.map(|(id, it)| {
            (format!("{}/{}", program.config.name, it.name), &it.name, program, id)
        }));
    }
    let mut found: Vec<_> = actors.iter().filter(|(full, ..)| full == name).collect();
    if found.is_empty() {
        found.extend(actors.iter().filter(|(_, bare, ..)| *bare == name));
    }
    match found[..] {
        [&(_, _, program, actor)] => Ok((program, actor)),
        [] if actors.is_empty() => {
            Err(ApiError::Unknown(format!("no actor is named `{name}`, as no program is running")))
        }
        [] => {
            let names = actors.iter().flat_map(|(full, bare, ..)| [full.as_str(), bare.as_str()]);
            let hint = suggestion(name, names);
            Err(ApiError::Unknown(format!(
                "no actor is named `{name}`{hint} (`rete status` lists them)"
            )))
        }
        [(full, ..), ..] => Err(ApiError::Input(format!(
            "several programs have an actor `{name}`; name the program too, as in `{full}`"
        ))),
    }
}
