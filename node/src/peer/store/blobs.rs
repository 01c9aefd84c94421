//! The blob store: chunks of saved state and feeds that are in memory, known by their digests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use rete_protocol::Digest;

use crate::peer::lock::lock;

/// The least, the usual and the most bytes of the chunks that a matcher is cut into.
const CUT: (u32, u32, u32) = (256 << 10, 1 << 20, 4 << 20);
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
    /// Held while a chunk is read from disk.
    pub(super) reading: tokio::sync::Mutex<()>,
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

/// The name of a chunk's file.
pub(super) fn file_name(digest: Digest) -> String {
    format!("piece-{digest}")
}
