//! Pieces of saved state, known by their digests, and fetching them from other peers in chunks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use rete_protocol::state::Program;
use rete_protocol::{Digest, MemberId};
use tokio::time::sleep;

use super::kept;
use crate::peer::requests::{Request, Response, mismatch};
use crate::peer::{Folder, Peer, TICK, lock};

const CHUNK_BYTES: u64 = 512 << 10;
/// The chunks that one fetch has under way.
const CHUNKS_AT_ONCE: usize = 8;
/// The most bytes in one piece.
const MAX_PIECE: u64 = 1 << 40;

/// How long a large piece that was read from disk stays in memory, for those who fetch it in chunks.
const LINGER: Duration = Duration::from_secs(10);
/// How often all members must lack a piece before it counts as lost.
const VAIN_SEARCHES: u32 = 20;

/// A piece stays on the shelf for as long as anything holds it.
pub type Piece = Arc<Stored>;

pub struct Stored {
    pub digest: Digest,
    pub bytes: Bytes,
}

impl Stored {
    pub fn is_absent(&self) -> bool {
        self.bytes.is_empty()
    }
}

/// Stands for a piece that the voters have in a checkpoint, and that is not in memory here.
pub fn absent(digest: Digest) -> Piece {
    Arc::new(Stored { digest, bytes: Bytes::new() })
}

#[derive(Default)]
pub struct Shelf {
    index: Mutex<Index>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Index {
    pieces: BTreeMap<Digest, Weak<Stored>>,
    /// How many entries were left by the last sweep.
    swept: usize,
}

impl Shelf {
    pub fn put(&self, bytes: Bytes) -> Piece {
        let digest = Digest::of(&bytes);
        let mut index = lock(&self.index);
        if index.pieces.len() > 2 * index.swept {
            index.pieces.retain(|_, piece| piece.strong_count() > 0);
            index.swept = index.pieces.len();
        }
        let entry = index.pieces.entry(digest).or_default();
        let piece = entry.upgrade().unwrap_or_else(|| Arc::new(Stored { digest, bytes }));
        *entry = Arc::downgrade(&piece);
        piece
    }

    fn get(&self, digest: Digest) -> Option<Piece> {
        lock(&self.index).pieces.get(&digest)?.upgrade()
    }
}

/// A piece from this peer's memory or folder.
async fn find(peer: &Arc<Peer>, digest: Digest) -> Option<Piece> {
    let in_memory = || peer.hosting.shelf.get(digest);
    let Some(storage) = peer.storage.as_ref().filter(|_| in_memory().is_none()) else {
        return in_memory();
    };
    // Those who ask for its chunks together read it once.
    let _alone = peer.hosting.shelf.reading.lock().await;
    if let Some(piece) = in_memory() {
        return Some(piece);
    }
    let owned = peer.clone();
    let read = move |folder: &dyn Folder| {
        Ok(folder
            .read(&kept::file_name(digest))
            .ok()
            .flatten()
            .map(|bytes| owned.hosting.shelf.put(bytes)))
    };
    let piece = storage.run(read).await.ok().flatten();
    if piece.as_ref().is_some_and(|piece| piece.digest != digest) {
        tracing::warn!("{} is damaged; looking for a copy on other peers", kept::file_name(digest));
    }
    let piece = piece.filter(|piece| piece.digest == digest);
    match piece.clone() {
        Some(piece) => drop(tokio::spawn(async move {
            // There may be gigabytes of small ones in a row, and each is fetched in a moment.
            let chunks = piece.bytes.len() as u64 / CHUNK_BYTES;
            sleep(LINGER.min(TICK * chunks.min(64) as u32)).await;
            drop(piece);
        })),
        None => peer.hosting.kept.distrust(digest),
    }
    piece
}

/// Serves one chunk of a piece.
pub async fn chunk(peer: &Arc<Peer>, digest: Digest, offset: u64) -> Result<Response> {
    let piece = find(peer, digest).await.context("it has no such piece")?;

    let length = piece.bytes.len() as u64;
    let [start, end] = [0, CHUNK_BYTES].map(|it| offset.saturating_add(it).min(length) as usize);
    Ok(Response::Chunk(length, piece.bytes.slice(start..end)))
}

/// Gets pieces, each from this peer or else from the first of `sources` that has it whole.
pub async fn fetch(
    peer: &Arc<Peer>,
    digests: &[Digest],
    sources: &[MemberId],
) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for &digest in digests {
        let mut found = find(peer, digest).await.ok_or_else(|| anyhow!("no peer has it"));
        for &source in sources.iter().filter(|&&source| source != peer.id) {
            if found.is_err() {
                found = fetch_from(peer, digest, source).await;
            }
        }
        pieces.push(found?);
    }
    Ok(pieces)
}

async fn fetch_from(peer: &Arc<Peer>, digest: Digest, source: MemberId) -> Result<Piece> {
    let ask = |offset| {
        let peer = peer.clone();
        async move {
            match peer.call(source, Request::Chunk(digest, offset)).await? {
                Response::Chunk(length, bytes) => Ok((length, bytes)),
                _ => Err(mismatch()),
            }
        }
    };
    let (length, first) = ask(0).await?;
    ensure!(length <= MAX_PIECE, "a piece of {length} bytes is too large");
    let mut chunks = vec![first];
    let offsets = (CHUNK_BYTES..length).step_by(CHUNK_BYTES as usize);
    let mut rest = stream::iter(offsets).map(ask).buffered(CHUNKS_AT_ONCE);
    while let Some(chunk) = rest.next().await {
        chunks.push(chunk?.1);
    }
    let owned = peer.clone();
    let piece = peer.offload(move || owned.hosting.shelf.put(chunks.concat().into())).await?;
    ensure!(piece.digest == digest, "its copy is damaged");
    Ok(piece)
}

/// Gets pieces of a program's checkpoint, waiting for as long as a lost peer may have them.
pub async fn recover(
    peer: &Arc<Peer>,
    program: &Program,
    digests: &[Digest],
) -> Result<Vec<Piece>> {
    let (mut stall, mut searches) = (None, 0);
    loop {
        match fetch(peer, digests, &likely_holders(peer, program)).await {
            Ok(pieces) => return Ok(pieces),
            Err(error) if stall.is_none() => {
                stall = Some(peer.hosting.stalls.begin(program.epoch.program));
                peer.membership.beat_now();
                let name = &program.order.name;
                tracing::warn!("program `{name}` waits for a copy of its checkpoint: {error:#}");
            }
            Err(_) => {}
        }
        let members = peer.state().members.clone();
        let answers = members.iter().map(|member| peer.call(member.profile.id, Request::Ping));
        let all_answer = join_all(answers.collect::<Vec<_>>()).await.iter().all(Result::is_ok);
        searches = if all_answer { searches + 1 } else { 0 };
        ensure!(
            searches < VAIN_SEARCHES,
            "its checkpoint is damaged or missing on every peer; deploy it again and feed it anew"
        );
        sleep(TICK).await;
    }
}

/// The live members, with those first that are known to have the program's checkpoint.
pub fn likely_holders(peer: &Peer, program: &Program) -> Vec<MemberId> {
    let mut members: Vec<_> = peer.state().members.iter().map(|it| it.profile.id).collect();
    members.retain(|&id| !peer.membership.is_gone(id));
    members.sort_by_key(|id| !program.checkpoint.iter().any(|it| it.holders.contains(id)));
    members
}
