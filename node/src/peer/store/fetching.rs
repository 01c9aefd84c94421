//! Gets chunks from this peer's folder, and from other peers in byte ranges.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use rete_protocol::replicas::Holders;
use rete_protocol::state::Program;
use rete_protocol::{Digest, MemberId};
use tokio::time::sleep;

use super::blobs::{Chunk, file_name};
use super::messages::{Pin, ReadRange};
use super::part::Store;
use crate::peer::cluster::TICK;
use crate::peer::cluster::messages::Ping;
use crate::peer::net::rpc::Message;
use crate::peer::storage::Folder;

const RANGE_BYTES: u64 = 512 << 10;
/// The ranges that one fetch has under way.
const RANGES_AT_ONCE: usize = 8;
/// The chunks that it has under way.
const CHUNKS_AT_ONCE: usize = 4;
/// The most bytes in one chunk.
const MAX_CHUNK: u64 = 1 << 40;

/// How long a large chunk that was read from disk stays in memory, for those who fetch it in ranges.
const LINGER: Duration = Duration::from_secs(10);
/// How often all members must lack a chunk before it counts as lost.
const VAIN_SEARCHES: u32 = 20;

impl Store {
    /// A chunk from this peer's memory or folder.
    async fn find(self: &Arc<Self>, digest: Digest) -> Option<Chunk> {
        let in_memory = || self.blobs.get(digest);
        let Some(storage) = self.cluster.storage.as_ref().filter(|_| in_memory().is_none()) else {
            return in_memory();
        };
        // Those who ask for its ranges together read it once.
        let _alone = self.blobs.reading.lock().await;
        if let Some(chunk) = in_memory() {
            return Some(chunk);
        }
        let owned = self.clone();
        let read = move |folder: &dyn Folder| {
            Ok(folder.read(&file_name(digest)).ok().flatten().map(|bytes| owned.blobs.put(bytes)))
        };
        let chunk = storage.run(read).await.ok().flatten();
        if chunk.as_ref().is_some_and(|chunk| chunk.digest != digest) {
            tracing::warn!("{} is damaged; looking for a copy on other peers", file_name(digest));
        }
        let chunk = chunk.filter(|chunk| chunk.digest == digest);
        match chunk.clone() {
            Some(chunk) => drop(tokio::spawn(async move {
                // There may be gigabytes of small ones in a row, and each is fetched in a moment.
                let ranges = chunk.bytes.len() as u64 / RANGE_BYTES;
                sleep(LINGER.min(TICK * ranges.min(64) as u32)).await;
                drop(chunk);
            })),
            None => self.checkpoints.invalidate(digest),
        }
        chunk
    }

    /// The length of a chunk, and one range of its bytes.
    pub(super) async fn read_range(
        self: &Arc<Self>,
        digest: Digest,
        offset: u64,
    ) -> Result<(u64, Bytes)> {
        let chunk = self.find(digest).await.context(
        "no peer that answers has this piece of stored data; `rete status` shows which are away",
    )?;

        let length = chunk.bytes.len() as u64;
        let [start, end] =
            [0, RANGE_BYTES].map(|it| offset.saturating_add(it).min(length) as usize);
        Ok((length, chunk.bytes.slice(start..end)))
    }

    /// Gets chunks, each from this peer or else from the first of `sources` that has it whole.
    pub async fn fetch(
        self: &Arc<Self>,
        digests: &[Digest],
        sources: &[MemberId],
    ) -> Result<Vec<Chunk>> {
        let fetches = Vec::from_iter(digests.iter().map(|&digest| self.fetch_one(digest, sources)));
        stream::iter(fetches).buffered(CHUNKS_AT_ONCE).try_collect().await
    }

    pub(super) async fn fetch_one(
        self: &Arc<Self>,
        digest: Digest,
        sources: &[MemberId],
    ) -> Result<Chunk> {
        let mut found = self.find(digest).await.ok_or_else(|| anyhow!("no peer has it"));
        for &source in sources.iter().filter(|&&source| source != self.cluster.id) {
            if found.is_err() {
                found = self.fetch_from(digest, source).await;
            }
        }
        found
    }

    async fn fetch_from(self: &Arc<Self>, digest: Digest, source: MemberId) -> Result<Chunk> {
        let ask = |offset| self.cluster.call(source, ReadRange(digest, offset));
        let (length, first) = ask(0).await?;
        ensure!(length <= MAX_CHUNK, "a chunk of {length} bytes is too large");
        let mut ranges = vec![first];
        let offsets = (RANGE_BYTES..length).step_by(RANGE_BYTES as usize);
        let mut rest = stream::iter(offsets).map(ask).buffered(RANGES_AT_ONCE);
        while let Some(range) = rest.next().await {
            ranges.push(range?.1);
        }
        let owned = self.clone();
        let chunk = self.cluster.offload(move || owned.blobs.put(ranges.concat().into())).await?;
        ensure!(chunk.digest == digest, "its copy is damaged");
        Ok(chunk)
    }

    /// Gets chunks of a program's checkpoint or input, waiting for as long as a lost peer may have them.
    pub async fn recover(
        self: &Arc<Self>,
        program: &Program,
        digests: &[Digest],
        holders: &Holders,
    ) -> Result<Vec<Chunk>> {
        let (mut stall, mut searches) = (None, 0);
        loop {
            match self.fetch(digests, &self.sources(holders)).await {
                Ok(chunks) => return Ok(chunks),
                Err(error) if stall.is_none() => {
                    stall = Some(self.stalls.begin(program.epoch.program));
                    self.cluster.membership.beat_now();
                    let name = &program.config.name;
                    tracing::warn!(
                        "program `{name}` waits for a copy of its checkpoint or its input: {error:#}"
                    );
                }
                Err(_) => {}
            }
            let members = self.cluster.state().members.clone();
            let answers = members.iter().map(|member| self.cluster.call(member.profile.id, Ping));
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
    pub fn sources(&self, holders: &Holders) -> Vec<MemberId> {
        let mut members: Vec<_> =
            self.cluster.state().members.iter().map(|it| it.profile.id).collect();
        members.retain(|&id| !self.cluster.membership.is_gone(id));
        members.sort_by_key(|id| !holders.contains(id));
        members
    }

    /// The answers of those members that give one.
    pub async fn ask_all<M: Message + Clone + Sync>(
        &self,
        message: M,
    ) -> Vec<(MemberId, M::Reply)> {
        let ask = async |id| Some((id, self.cluster.call(id, message.clone()).await.ok()?));
        let members = self.sources(&Holders::new());
        join_all(Vec::from_iter(members.into_iter().map(ask))).await.into_iter().flatten().collect()
    }

    /// Has all members renew the lease of a pin, if a good part of it has passed.
    pub async fn renew_pin(&self, ticket: u64) {
        if self.pins.is_due(self.cluster.now(), ticket) {
            self.ask_all(Pin(ticket, Vec::new())).await;
        }
    }

    /// Where the old output of a program is to be found.
    pub fn output_sources(&self, program: &Program) -> Vec<MemberId> {
        let part =
            program.checkpoint.as_ref().and_then(|it| it.parts.get(Program::OUTPUT as usize));
        self.sources(part.map_or(&Holders::new(), |it| &it.holders))
    }
}
