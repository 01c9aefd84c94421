//! The blob store: chunks of saved state and feeds, known by their digests, and fetched from other peers in
//! byte ranges.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use rete_protocol::replicas::Holders;
use rete_protocol::state::Program;
use rete_protocol::{Digest, MemberId};
use tokio::time::sleep;

use super::checkpoint_store;
use crate::peer::requests::{Request, Response, mismatch};
use crate::peer::{Folder, Peer, TICK, lock};

const RANGE_BYTES: u64 = 512 << 10;
/// The ranges that one fetch has under way.
const RANGES_AT_ONCE: usize = 8;
/// The chunks that it has under way.
const CHUNKS_AT_ONCE: usize = 4;
/// The least, the usual and the most bytes of the chunks that a matcher is cut into.
const CUT: (u32, u32, u32) = (256 << 10, 1 << 20, 4 << 20);
/// The most bytes in one chunk.
const MAX_CHUNK: u64 = 1 << 40;

/// How long a large chunk that was read from disk stays in memory, for those who fetch it in ranges.
const LINGER: Duration = Duration::from_secs(10);
/// How often all members must lack a chunk before it counts as lost.
const VAIN_SEARCHES: u32 = 20;

/// A chunk stays in the blob store for as long as anything holds it.
pub type Chunk = Arc<StoredChunk>;

pub struct StoredChunk {
    pub digest: Digest,
    pub bytes: Bytes,
}

impl StoredChunk {
    pub fn is_absent(&self) -> bool {
        self.bytes.is_empty()
    }
}

/// Stands for a chunk that other peers have in a checkpoint, and that is not in memory here.
pub fn absent(digest: Digest) -> Chunk {
    Arc::new(StoredChunk { digest, bytes: Bytes::new() })
}

#[derive(Default)]
pub struct BlobStore {
    index: Mutex<Index>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Index {
    chunks: BTreeMap<Digest, Weak<StoredChunk>>,
    /// How many entries were left by the last sweep.
    swept: usize,
}

impl BlobStore {
    pub fn put(&self, bytes: Bytes) -> Chunk {
        self.insert(Digest::of(&bytes), bytes)
    }

    /// Cuts saved state where its content says, so that what has not changed gives the chunks that it gave before.
    pub fn put_cut(&self, bytes: &[u8]) -> Vec<Chunk> {
        let cuts = fastcdc::v2020::FastCDC::new(bytes, CUT.0 as _, CUT.1 as _, CUT.2 as _);
        let put = |piece: &[u8]| {
            let digest = Digest::of(piece);
            self.get(digest).unwrap_or_else(|| self.insert(digest, Bytes::copy_from_slice(piece)))
        };
        cuts.map(|cut| put(&bytes[cut.offset..][..cut.length])).collect()
    }

    fn insert(&self, digest: Digest, bytes: Bytes) -> Chunk {
        let mut index = lock(&self.index);
        if index.chunks.len() > 2 * index.swept {
            index.chunks.retain(|_, chunk| chunk.strong_count() > 0);
            index.swept = index.chunks.len();
        }
        let entry = index.chunks.entry(digest).or_default();
        let chunk = entry.upgrade().unwrap_or_else(|| Arc::new(StoredChunk { digest, bytes }));
        *entry = Arc::downgrade(&chunk);
        chunk
    }

    /// A chunk that is in memory.
    pub fn get(&self, digest: Digest) -> Option<Chunk> {
        lock(&self.index).chunks.get(&digest)?.upgrade()
    }
}

/// The bytes of some chunks in a row.
pub fn join(chunks: &[Chunk]) -> Bytes {
    match chunks {
        [only] => only.bytes.clone(),
        all => Vec::from_iter(all.iter().map(|it| &it.bytes[..])).concat().into(),
    }
}

/// A chunk from this peer's memory or folder.
async fn find(peer: &Arc<Peer>, digest: Digest) -> Option<Chunk> {
    let in_memory = || peer.hosting.blobs.get(digest);
    let Some(storage) = peer.storage.as_ref().filter(|_| in_memory().is_none()) else {
        return in_memory();
    };
    // Those who ask for its ranges together read it once.
    let _alone = peer.hosting.blobs.reading.lock().await;
    if let Some(chunk) = in_memory() {
        return Some(chunk);
    }
    let owned = peer.clone();
    let read = move |folder: &dyn Folder| {
        Ok(folder
            .read(&checkpoint_store::file_name(digest))
            .ok()
            .flatten()
            .map(|bytes| owned.hosting.blobs.put(bytes)))
    };
    let chunk = storage.run(read).await.ok().flatten();
    if chunk.as_ref().is_some_and(|chunk| chunk.digest != digest) {
        tracing::warn!(
            "{} is damaged; looking for a copy on other peers",
            checkpoint_store::file_name(digest)
        );
    }
    let chunk = chunk.filter(|chunk| chunk.digest == digest);
    match chunk.clone() {
        Some(chunk) => drop(tokio::spawn(async move {
            // There may be gigabytes of small ones in a row, and each is fetched in a moment.
            let ranges = chunk.bytes.len() as u64 / RANGE_BYTES;
            sleep(LINGER.min(TICK * ranges.min(64) as u32)).await;
            drop(chunk);
        })),
        None => peer.hosting.checkpoints.invalidate(digest),
    }
    chunk
}

/// Serves one range of a chunk.
pub async fn read_range(peer: &Arc<Peer>, digest: Digest, offset: u64) -> Result<Response> {
    let chunk = find(peer, digest).await.context(
        "no peer that answers has this piece of stored data; `rete status` shows which are away",
    )?;

    let length = chunk.bytes.len() as u64;
    let [start, end] = [0, RANGE_BYTES].map(|it| offset.saturating_add(it).min(length) as usize);
    Ok(Response::Range(length, chunk.bytes.slice(start..end)))
}

/// Gets chunks, each from this peer or else from the first of `sources` that has it whole.
pub async fn fetch(
    peer: &Arc<Peer>,
    digests: &[Digest],
    sources: &[MemberId],
) -> Result<Vec<Chunk>> {
    let fetches = Vec::from_iter(digests.iter().map(|&digest| fetch_one(peer, digest, sources)));
    stream::iter(fetches).buffered(CHUNKS_AT_ONCE).try_collect().await
}

async fn fetch_one(peer: &Arc<Peer>, digest: Digest, sources: &[MemberId]) -> Result<Chunk> {
    let mut found = find(peer, digest).await.ok_or_else(|| anyhow!("no peer has it"));
    for &source in sources.iter().filter(|&&source| source != peer.id) {
        if found.is_err() {
            found = fetch_from(peer, digest, source).await;
        }
    }
    found
}

async fn fetch_from(peer: &Arc<Peer>, digest: Digest, source: MemberId) -> Result<Chunk> {
    let ask = |offset| {
        let peer = peer.clone();
        async move {
            match peer.call(source, Request::Range(digest, offset)).await? {
                Response::Range(length, bytes) => Ok((length, bytes)),
                _ => Err(mismatch()),
            }
        }
    };
    let (length, first) = ask(0).await?;
    ensure!(length <= MAX_CHUNK, "a chunk of {length} bytes is too large");
    let mut ranges = vec![first];
    let offsets = (RANGE_BYTES..length).step_by(RANGE_BYTES as usize);
    let mut rest = stream::iter(offsets).map(ask).buffered(RANGES_AT_ONCE);
    while let Some(range) = rest.next().await {
        ranges.push(range?.1);
    }
    let owned = peer.clone();
    let chunk = peer.offload(move || owned.hosting.blobs.put(ranges.concat().into())).await?;
    ensure!(chunk.digest == digest, "its copy is damaged");
    Ok(chunk)
}

/// Gets chunks of a program's checkpoint or input, waiting for as long as a lost peer may have them.
pub async fn recover(
    peer: &Arc<Peer>,
    program: &Program,
    digests: &[Digest],
    holders: &Holders,
) -> Result<Vec<Chunk>> {
    let (mut stall, mut searches) = (None, 0);
    loop {
        match fetch(peer, digests, &sources(peer, holders)).await {
            Ok(chunks) => return Ok(chunks),
            Err(error) if stall.is_none() => {
                stall = Some(peer.hosting.stalls.begin(program.epoch.program));
                peer.membership.beat_now();
                let name = &program.config.name;
                tracing::warn!(
                    "program `{name}` waits for a copy of its checkpoint or its input: {error:#}"
                );
            }
            Err(_) => {}
        }
        let members = peer.state().members.clone();
        let answers = members.iter().map(|member| peer.call(member.profile.id, Request::Ping));
        let all_answer = join_all(answers.collect::<Vec<_>>()).await.iter().all(Result::is_ok);
        searches = if all_answer { searches + 1 } else { 0 };
        ensure!(
            searches < VAIN_SEARCHES,
            "its checkpoint or its input is damaged or missing on every peer; deploy it again and feed it anew"
        );
        sleep(TICK).await;
    }
}

/// The live members, with these holders first.
pub fn sources(peer: &Peer, holders: &Holders) -> Vec<MemberId> {
    let mut members: Vec<_> = peer.state().members.iter().map(|it| it.profile.id).collect();
    members.retain(|&id| !peer.membership.is_gone(id));
    members.sort_by_key(|id| !holders.contains(id));
    members
}

/// Where the old output of a program is to be found.
pub fn output_sources(peer: &Peer, program: &Program) -> Vec<MemberId> {
    let part = program.checkpoint.as_ref().and_then(|it| it.parts.get(Program::OUTPUT as usize));
    sources(peer, part.map_or(&Holders::new(), |it| &it.holders))
}
