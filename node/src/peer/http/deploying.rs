//! From a client's request to a program in the log.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use rete_dataflow::{Feed, MAX_SHARDS, Message, Plan, Spec, Stage, Target};
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{
    Change, Command, Consent, MAX_SPEC, MeshState, Profile, Program, ProgramConfig, Refusal,
};
use tokio::time::sleep;

use super::placement;
use super::server::HttpServer;
use crate::api::{ApiError, RunRequest};
use crate::peer::cluster::messages::Ping;
use crate::peer::cluster::{Cluster, TICK};
use crate::peer::jobs;
use crate::peer::jobs::target::busy;

/// The name of the program of a `rete run`.
const RUN_NAME: &str = "main";
/// The default number of shards is twice the mesh's threads, so that a newcomer can take some. Beyond
/// this range, it is one for each thread.
const PARALLELISM: RangeInclusive<u32> = 4..=32;
/// How often to place a program anew because the mesh has changed meanwhile.
const ATTEMPTS: u32 = 8;

impl HttpServer {
    /// Deploys the program of a run, under a random number that the client chose.
    pub async fn start_run(&self, ticket: u64, mut request: RunRequest) -> Result<(), ApiError> {
        request.spec.deployed = false;
        deploy(&self.cluster, RUN_NAME, ticket, request, Consent::Lossless).await.map(drop)
    }
}

/// What has come of a deployment.
pub(super) struct Verdict {
    pub summary: String,
    /// Whether it was a dry run of other rules for a program that runs.
    pub is_preview: bool,
}

impl From<String> for Verdict {
    fn from(summary: String) -> Self {
        Self { summary, is_preview: false }
    }
}

/// Starts a program, or changes the rules of the deployed one that has its name. Says which.
pub(super) async fn deploy(
    cluster: &Cluster,
    name: &str,
    ticket: u64,
    request: RunRequest,
    consent: Consent,
) -> Result<Verdict, ApiError> {
    cluster.check_majority().map_err(busy)?;
    let RunRequest { spec, place, delivery } = request;
    let (deployed, encoded) = (spec.deployed, Bytes::from(to_cbor(&spec)));
    if encoded.len() > MAX_SPEC {
        return Err(ApiError::Input(Refusal::SpecTooLarge.to_string()));
    }
    let mut peers = ping_members(cluster).await?;
    let threads = peers.iter().fold(0, |sum: u32, it| sum.saturating_add(it.threads));
    let parallelism = threads
        .saturating_mul(2)
        .clamp(*PARALLELISM.start(), threads.clamp(*PARALLELISM.end(), MAX_SHARDS));
    let listed = cluster.offload(move || list_actors(&spec, parallelism)).await;
    let (plan, actors) =
        listed.map_err(|error| ApiError::Failed(format!("planning failed: {error}")))??;
    let config =
        ProgramConfig { name: name.into(), ticket, spec: encoded, parallelism, delivery, deployed };

    let mut refusals = 0;
    loop {
        cluster.catch_up().await.map_err(busy)?;
        let state = cluster.state();
        let earlier = state
            .program_named(name)
            .filter(|it| deployed && it.config.deployed && it.failure.is_none());
        if let Some(verdict) = verdict(&state, earlier, &config) {
            welcome_absent(cluster, &state, ticket, &peers).await;
            return verdict;
        }
        if earlier.is_some_and(|program| program.change.is_some()) {
            cluster.until(|newer| newer.version > state.version).await;
            continue;
        }
        let names: Vec<_> = peers.iter().map(|profile| profile.name.as_str()).collect();
        let places =
            placement::place(&actors, name, &names, place.as_ref()).map_err(ApiError::Input)?;
        let placed = jobs::placed(&plan, |_| None, |actor| peers[places[actor]].id);
        let command = match earlier {
            None if consent == Consent::DryRun => {
                return Ok(format!("would deploy `{name}`").into());
            }
            None => Command::Deploy(config.clone(), placed),
            Some(earlier) => {
                let boundary =
                    Message::Feed(Feed { stage: Stage::Stream, ..Feed::default() }).encode().into();
                Command::Change(
                    earlier.config.ticket,
                    Change { config: config.clone(), actors: placed, boundary, feeds: 0, consent },
                )
            }
        };
        let Err(refusal) = cluster.propose(command).await.map_err(busy)? else { continue };
        refusals += 1;
        match refusal {
            Refusal::TooManyPrograms => return Err(ApiError::Failed(refusal.to_string())),
            _ if refusals == ATTEMPTS => return Err(ApiError::Input(refusal.to_string())),
            _ => sleep(TICK).await,
        }
        peers = ping_members(cluster).await?;
    }
}

/// Has the balancer give a share of the new program to the members that were not `present` to get one.
async fn welcome_absent(cluster: &Cluster, state: &MeshState, ticket: u64, present: &[Profile]) {
    let working = state.members.iter().filter(|it| it.takes_work()).map(|it| it.profile.id);
    let absent = Vec::from_iter(working.filter(|&id| present.iter().all(|it| it.id != id)));
    if let Some(program) = state.program_of(ticket).filter(|_| !absent.is_empty()) {
        // Without this, they still get work once another peer is overloaded.
        _ = cluster.propose(Command::Welcome(program.epoch.program, absent)).await;
    }
}

/// What to tell the client, if nothing is left to do for its request.
fn verdict(
    state: &MeshState,
    earlier: Option<&Arc<Program>>,
    config: &ProgramConfig,
) -> Option<Result<Verdict, ApiError>> {
    let name = &config.name;
    let changed = state
        .program_named(name)
        .and_then(|it| it.changed.as_ref())
        .filter(|it| it.0 == config.ticket);
    let is_same = |it: &Arc<Program>| {
        it.change.is_none()
            && (&it.config.spec, it.config.delivery) == (&config.spec, config.delivery)
    };
    Some(match changed {
        Some((_, Ok(summary))) => Ok(format!("changed `{name}`\n{}", summary.trim_end()).into()),
        Some((_, Err(why))) if let Some(summary) = why.strip_prefix(jobs::PREVIEWED) => {
            Ok(Verdict { summary: format!("would change `{name}`{summary}"), is_preview: true })
        }
        Some((_, Err(why))) if let Some(summary) = why.strip_prefix(jobs::DECLINED) => {
            Err(ApiError::Lossy(format!(
                "`{name}` keeps its rules, as the change would lose something; it would have{summary}\n  = help: add --force to drop that"
            )))
        }
        Some((_, Err(why))) => Err(ApiError::Input(format!("`{name}` keeps its rules: {why}"))),
        None if state.program_of(config.ticket).is_some() => {
            Ok(format!("deployed `{name}`").into())
        }
        None if state.superseded.contains(&config.ticket) => Err(ApiError::Input(format!(
            "`{name}` was deployed, but has been changed or removed since; `rete show` prints its rules"
        ))),
        None if earlier.is_some_and(is_same) => {
            Ok(format!("`{name}` is unchanged, and has kept all its rules and facts").into())
        }
        None => return None,
    })
}

fn list_actors(
    spec: &Spec,
    parallelism: u32,
) -> Result<(Arc<Plan>, Vec<placement::Actor>), ApiError> {
    let plan = Plan::new(spec, Target { parallelism });
    let plan = plan.map_err(|error| ApiError::Input(error.to_string()))?;
    let actors = plan.actors().iter().map(|actor| {
        let holds = actor.rules.iter().chain(&actor.nodes).cloned().collect();
        placement::Actor { name: actor.name.clone(), stage: actor.stage, holds }
    });
    let actors = actors.collect();
    Ok((plan, actors))
}

/// The peers that take work and answer now, this one first. One that has only just died still counts
/// as alive, and a run that is started at once should not begin with a recovery.
async fn ping_members(cluster: &Cluster) -> Result<Vec<Profile>, ApiError> {
    let mut members = cluster.state().members.clone();
    members.retain(|member| member.takes_work());
    members.sort_by_key(|member| member.profile.id != cluster.id);
    let ask = async |profile: Profile| cluster.call(profile.id, Ping).await.ok().map(|()| profile);
    let answers = join_all(members.into_iter().map(|member| member.profile).map(ask)).await;
    let present: Vec<_> = answers.into_iter().flatten().collect();
    if present.is_empty() {
        return Err(ApiError::Busy("every peer is lost or leaving".into()));
    }
    Ok(present)
}
