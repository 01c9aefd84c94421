//! Takes a batch of input in. Its large feeds are copied to three peers and cut into parts for the actors that need
//! them, and only their descriptions go through the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use rete_dataflow::{Feed, FeedPart, Message, Plan};
use rete_protocol::MemberId;
use rete_protocol::replicas::{self, Blob, COPIES, Holders, StoredFeed};
use rete_protocol::replicated::Input;
use rete_protocol::state::{Batch, Command, Outcome, Program, Refusal};
use tokio::time::timeout;

use super::messages::Ingest;
use super::part::Jobs;
use crate::api::{Posting, SPARE_OUTPUT_FROM, allowance};
use crate::connect::hash;
use crate::peer::cluster::replication;
use crate::peer::net::rpc::CALL_TIMEOUT;
use crate::peer::store::messages::{FeedParts, KeepFeeds};
use crate::peer::store::{Chunk, FeedName, Parts, keep_feeds};

/// A batch is worth handing to another peer if it has this many times the bytes of a small feed.
const WORTH_SPREADING: usize = 4;

/// The log sends a feed to every peer. So where there are fewer than this many, a small feed may be larger in
/// proportion, up to this factor.
const FEW_PEERS: (usize, usize) = (12, 4);

/// A large feed on its way in.
struct Large {
    /// Its index in the batch.
    at: usize,
    blob: Blob,
    chunk: Chunk,
    parts: Vec<FeedPart>,
}

/// A number that no other batch of the program has.
fn seed(batch: &Batch) -> u64 {
    let [feeder, first, arrived] =
        [batch.feeder.unwrap_or(0), batch.first, batch.arrived as u64].map(u64::to_le_bytes);
    hash([&feeder, &first, &arrived])
}

fn least_large(jobs: &Jobs) -> usize {
    let peers = jobs.cluster.state().members.iter().filter(|it| it.alive).count();
    jobs.cluster.setup.input.small * (FEW_PEERS.0 / peers.max(1)).clamp(1, FEW_PEERS.1)
}

fn large_bytes(jobs: &Jobs, batch: &Batch) -> usize {
    let least = least_large(jobs);
    batch.feeds.iter().map(StoredFeed::bytes).filter(|&it| it >= least).sum()
}

/// Asks the peer that has the output last, if there are so many to ask. It has work that no other has.
fn spare_output(candidates: &mut [MemberId], program: &Program, from: usize) {
    if candidates.len() >= from {
        candidates.sort_by_key(|&id| program.has_output_on(id));
    }
}

/// Stores a batch whose feeds are inline. If its sender reaches few of the peers, another may do the work.
pub async fn store(
    jobs: &Arc<Jobs>,
    program: &Program,
    batch: Batch,
    posting: Posting,
) -> Result<Outcome> {
    let bytes = large_bytes(jobs, &batch);
    if bytes >= WORTH_SPREADING * jobs.cluster.setup.input.small {
        let mut working = replicas::candidates(&jobs.cluster.state(), seed(&batch), &[]);
        spare_output(&mut working, program, SPARE_OUTPUT_FROM);
        if let Some(&other) = working
            .first()
            .filter(|&&id| 2 * posting.peers <= working.len() && id != jobs.cluster.id)
        {
            let handed = jobs.cluster.call(other, Ingest(batch.clone(), posting.follows));
            if let Ok(Ok(outcome)) = timeout(allowance(bytes) / 2, handed).await {
                return Ok(outcome);
            }
        }
    }
    ingest(jobs, batch, posting.follows).await
}

/// The same on this peer. If the batch `follows` one that may still be on its way, it enters the log after that.
pub async fn ingest(jobs: &Arc<Jobs>, mut batch: Batch, follows: bool) -> Result<Outcome> {
    let (id, feeder) = (batch.program, batch.feeder.unwrap_or(0));
    if large_bytes(jobs, &batch) > 0 {
        // Without a majority, each try would leave copies that nothing can fence off.
        jobs.cluster.check_majority()?;
        let mut program = admit(jobs, &batch);
        if matches!(program, Err(Err(Refusal::Changed | Refusal::NoProgram))) {
            jobs.cluster.catch_up().await?;
            program = admit(jobs, &batch);
        }
        let placed = match program {
            Ok(program) => place_beside(jobs, &program, &mut batch).await?,
            Err(outcome) => return Ok(outcome),
        };
        if placed.is_err() {
            return Ok(placed);
        }
    }
    if follows {
        let earlier =
            timeout(CALL_TIMEOUT, jobs.cluster.until_fed(id, |it| it.end_for(feeder, batch.first)));
        earlier.await.ok().context("the input before this has not been stored yet")?;
    }
    jobs.cluster.propose(Command::Feed(batch)).await
}

/// The program, or else what the log would answer, so that no copies are made in vain.
fn admit(jobs: &Jobs, batch: &Batch) -> Result<Arc<Program>, Outcome> {
    jobs.cluster.applied.read(|replicated| {
        let program =
            replicated.mesh.programs.get(&batch.program).ok_or(Err(Refusal::NoProgram))?;
        let empty = Input::default();
        let (input, next) = (
            replicated.input(batch.program).unwrap_or(&empty),
            batch.first.saturating_add(batch.feeds.len() as u64),
        );
        match batch.feeder.and_then(|feeder| input.end_for(feeder, next)) {
            Some(_) => Err(Ok(())),
            None => input.check(program, batch.ticket).map(|()| program.clone()).map_err(Err),
        }
    })
}

/// Puts descriptions in the place of the large feeds, once those are safe.
async fn place_beside(jobs: &Arc<Jobs>, program: &Program, batch: &mut Batch) -> Result<Outcome> {
    let (plan, version, id) =
        (jobs.plan(program).await?, jobs.cluster.state().version, batch.program);
    let (owned, whole) = (jobs.clone(), batch.clone());
    let mut large = match jobs.cluster.offload(move || cut(&owned, &plan, &whole, version)).await? {
        Ok(large) => large,
        Err(cause) => return Ok(Err(Refusal::Invalid(cause))),
    };
    send_parts(jobs, program, &mut large);
    // The gate needs the whole of a feed that has no parts.
    let gate = program.peer_of(Program::GATE).filter(|_| large.iter().any(|it| !it.blob.is_cut));
    let mut candidates = replication::candidates(
        &jobs.cluster,
        seed(batch),
        &[jobs.cluster.id, gate.unwrap_or(jobs.cluster.id)],
    );
    if gate.is_none() && !program.has_output_on(jobs.cluster.id) {
        spare_output(&mut candidates, program, 2 * COPIES);
    }
    let copies =
        Vec::from_iter(large.iter().map(|it| (FeedName::of(id, &it.blob), it.chunk.clone())));
    let holders = replicate(jobs, candidates, &copies).await?;
    for Large { at, blob, .. } in large {
        batch.feeds[at] = StoredFeed::Beside(Blob { holders: holders.clone(), ..blob });
    }
    Ok(Ok(()))
}

async fn replicate(
    jobs: &Arc<Jobs>,
    candidates: Vec<MemberId>,
    copies: &[(FeedName, Chunk)],
) -> Result<Holders> {
    #[cfg(feature = "planted-bugs")]
    if jobs.cluster.setup.bug == Some(rete_protocol::Bug::EarlyAcknowledgement) {
        copies.iter().for_each(|(name, it)| {
            jobs.store.feeds.with(*name, |entry| entry.whole = Some(it.clone()))
        });
        return Ok([jobs.cluster.id].into());
    }
    let patience = allowance(copies.iter().map(|it| it.1.bytes.len()).sum()) / 4;
    let keep = |id: MemberId, _| async move {
        if id == jobs.cluster.id {
            return keep_feeds(&jobs.store, copies.to_vec()).await;
        }
        let copies = copies.iter().map(|(name, it)| (*name, it.bytes.clone())).collect();
        jobs.cluster.call(id, KeepFeeds(copies)).await
    };
    Ok(replication::replicate(&jobs.cluster, vec![candidates], patience, keep).await?.remove(0))
}

fn cut(jobs: &Jobs, plan: &Plan, batch: &Batch, version: u64) -> Result<Vec<Large>, String> {
    let (mut all, least) = (Vec::new(), least_large(jobs));
    for (at, feed) in batch.feeds.iter().enumerate().filter(|it| it.1.bytes() >= least) {
        let StoredFeed::Inline(bytes) = feed else { continue };
        let parts = FeedPart::cut(plan, batch.arrived, bytes);
        if parts.is_none() {
            read(plan, bytes)?;
        }
        let chunk = jobs.store.blobs.put(bytes.clone());
        let id = hash([&seed(batch).to_le_bytes(), &(at as u64).to_le_bytes(), &chunk.digest.0]);
        let blob = Blob {
            id,
            version,
            digest: chunk.digest,
            bytes: bytes.len(),
            is_cut: parts.is_some(),
            holders: Holders::new(),
        };
        all.push(Large { at, blob, chunk, parts: parts.unwrap_or_default() });
    }
    Ok(all)
}

/// Nothing depends on their arrival, as an actor that lacks its part fetches the whole feed.
fn send_parts(jobs: &Arc<Jobs>, program: &Program, large: &mut [Large]) {
    let mut by_peer = BTreeMap::<MemberId, BTreeMap<FeedName, Parts>>::new();
    for Large { blob, parts, .. } in large {
        for FeedPart { actor, number, bytes } in std::mem::take(parts) {
            let (bytes, target) =
                (Bytes::from(bytes), program.moves.get(&actor.0).map(|it| it.target));
            for id in program.peer_of(actor.0).into_iter().chain(target) {
                let parts =
                    by_peer.entry(id).or_default().entry(FeedName::of(program.epoch.program, blob));
                parts.or_default().insert(number, bytes.clone());
            }
        }
    }
    for (id, feeds) in by_peer {
        match id == jobs.cluster.id {
            true => jobs.store.add_parts(feeds.into_iter().collect()),
            false => jobs.cluster.tell(id, FeedParts(feeds.into_iter().collect())),
        }
    }
}

/// The feed in these bytes, or why a sender may not give it to this program.
fn read(plan: &Plan, bytes: &[u8]) -> Result<Feed, String> {
    match Message::decode(bytes, plan).map_err(|error| error.to_string())? {
        Message::Feed(feed) if !plan.spec().deployed => Ok(feed),
        Message::Feed(feed) if feed.source.is_none() && !feed.records.is_empty() => {
            Err("it names no source; use the same release of rete as the peers".into())
        }
        Message::Feed(feed) if feed.idle.is_none() && feed.tick.is_none() => Ok(feed),
        _ => Err("it is another kind of message".into()),
    }
}

/// Checks the feeds of a batch that may be small, and so are not read on their way in. Gives whether any feed has records.
pub async fn check_small(
    jobs: &Arc<Jobs>,
    program: &Program,
    feeds: Vec<Bytes>,
) -> Result<Result<bool, Refusal>> {
    let (plan, small) = (jobs.plan(program).await?, FEW_PEERS.1 * jobs.cluster.setup.input.small);
    let check = move |feed: &Bytes| match feed.len() < small {
        true => read(&plan, feed).map(|it| !it.records.is_empty()).map_err(Refusal::Invalid),
        false => Ok(true),
    };
    jobs.cluster
        .offload(move || feeds.iter().try_fold(false, |any, feed| Ok(any | check(feed)?)))
        .await
}
