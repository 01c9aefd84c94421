//! `rete backup` and `rete restore`. The programs travel as one message, and their chunks one by one.

use std::collections::{BTreeMap, BTreeSet};

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use rete_protocol::Digest;
use rete_protocol::frame::{from_cbor, to_cbor};
use rete_protocol::replicas::{self, Holders};
use rete_protocol::replicated::Saved;
use rete_protocol::state::{Command, Origin, Refusal};

use super::request::{ErrorResponse, read_body};
use super::server::HttpServer;
use crate::api::{ApiError, MAX_BACKUP_PIECE};
use crate::peer::cluster::replication;
use crate::peer::connectors;
use crate::peer::jobs::target::busy;
use crate::peer::net::rpc::CALL_TIMEOUT;
use crate::peer::store::blobs;
use crate::peer::store::messages::{Pin, Pinned, Stash, Unpin};

type Answer<T> = Result<T, ErrorResponse>;

/// The deployed programs at one place in the log. Their chunks stay for as long as the client asks for them.
pub(super) async fn begin(
    State(server): State<HttpServer>,
    Path(ticket): Path<u64>,
) -> Answer<Vec<u8>> {
    // The output so far follows from input that is in the log already.
    server.fresh_status().await;
    let known = server.state();
    let items = BTreeMap::from_iter(
        known.programs.keys().map(|&id| (id, server.jobs.summaries.get(id).0.items)),
    );
    server.cluster.catch_up().await.map_err(busy)?;
    let (state, mut programs) = server.cluster.applied.read(|it| (it.mesh.clone(), it.save()));
    for Saved { program, .. } in &mut programs {
        if program.change.is_some() {
            return Err(ApiError::Busy(format!(
                "the rules of `{}` are being changed",
                program.config.name
            ))
            .into());
        }
        let (id, origin) = (program.epoch.program, &mut program.connectors.origin);
        let (stream, items) =
            (connectors::identity(&state, id), items.get(&id).copied().unwrap_or(0));
        *origin = Some(Origin { sessions: origin.map_or(stream, |it| it.sessions), stream, items });
    }
    let digests = Vec::from_iter(programs.iter().flat_map(Saved::digests));
    server.store.ask_all(Pin(ticket, digests)).await;
    Ok(server.cluster.offload(move || to_cbor(&programs)).await.map_err(busy)?)
}

pub(super) async fn read_chunk(
    State(server): State<HttpServer>,
    Path((ticket, digest)): Path<(u64, String)>,
) -> Answer<Bytes> {
    let digest = blake3::Hash::from_hex(digest)
        .map_err(|_| ApiError::Input("a digest is 64 hex digits".into()))?;
    server.store.renew_pin(ticket).await;
    let sources = server.store.sources(&Holders::new());
    let found = server.store.fetch(&[Digest(digest.into())], &sources).await;
    Ok(blobs::join(&found.map_err(|error| ApiError::Unknown(format!("{error:#}")))?))
}

pub(super) async fn end(State(server): State<HttpServer>, Path(ticket): Path<u64>) -> StatusCode {
    server.store.ask_all(Unpin(ticket)).await;
    StatusCode::NO_CONTENT
}

/// All chunks of a restore go to the same peers, so that each part of a checkpoint has holders.
pub(super) async fn write_chunk(
    State(server): State<HttpServer>,
    Path(ticket): Path<u64>,
    request: Request,
) -> Answer<StatusCode> {
    let (cluster, bytes) = (&server.cluster, read_body(request, MAX_BACKUP_PIECE).await?);
    server.store.renew_pin(ticket).await;
    let keep = |id, _| cluster.call(id, Stash(ticket, bytes.clone()));
    let candidates = vec![replication::candidates(cluster, ticket, &[])];
    replication::replicate(cluster, candidates, 3 * CALL_TIMEOUT, keep).await.map_err(busy)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Starts all the programs of a backup, whose chunks have been written, or none.
pub(super) async fn restore(
    State(server): State<HttpServer>,
    Path(ticket): Path<u64>,
    request: Request,
) -> Answer<StatusCode> {
    let (cluster, body) = (&server.cluster, read_body(request, MAX_BACKUP_PIECE).await?);
    let programs = cluster.offload(move || from_cbor::<Vec<Saved>>(&body)).await.map_err(busy)?;
    let mut programs = programs.map_err(|error| {
        ApiError::Input(format!("the body is not a backup's programs: {error}"))
    })?;
    cluster.catch_up().await.map_err(busy)?;
    if cluster.state().superseded.contains(&ticket) {
        return Ok(StatusCode::NO_CONTENT);
    }
    let (pinned, state, voters) =
        (server.store.ask_all(Pinned(ticket)).await, cluster.state(), cluster.voters());
    let find = |digests: &[Digest]| {
        let has_all = |has: &BTreeSet<Digest>| digests.iter().all(|it| has.contains(it));
        let keeps = |id| state.member(id).is_some_and(|it| it.keeps_copies());
        let holders = Holders::from_iter(
            pinned.iter().filter(|it| keeps(it.0) && has_all(&it.1)).map(|it| it.0),
        );
        let lacking = || {
            ApiError::Failed(
                "a peer came or went during the restore, and nothing is restored; run it again"
                    .into(),
            )
        };
        replicas::is_safe(&holders, &voters).then_some(holders).ok_or_else(lacking)
    };
    programs.iter_mut().try_for_each(|it| it.set_holders(find))?;
    match cluster.propose(Command::Restore(ticket, programs)).await.map_err(busy)? {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(refusal @ (Refusal::AlreadyThere(_) | Refusal::TooManyPrograms)) => {
            Err(ApiError::Input(refusal.to_string()).into())
        }
        Err(refusal) => Err(ApiError::Busy(refusal.to_string()).into()),
    }
}
