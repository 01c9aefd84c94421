//! Chunks that a backup is reading or a restore has brought, which stay although the log does not name them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use rete_protocol::Digest;

use super::blobs::Chunk;
use crate::peer::lock::lock;

/// How long a pin lasts after the latest request for it.
pub const LEASE: Duration = Duration::from_secs(120);
/// The most backups and restores at once, with those that have ended within a lease.
const MAX_PINS: usize = 64;

/// By the random number that the client has chosen.
#[derive(Default)]
pub struct Pins(Mutex<BTreeMap<u64, Pin>>);

#[derive(Default)]
struct Pin {
    renewed: Duration,
    is_released: bool,
    /// Those that are in no file are held here.
    chunks: BTreeMap<Digest, Option<Chunk>>,
}

impl Pins {
    pub(super) fn add(
        &self,
        now: Duration,
        ticket: u64,
        chunks: impl Iterator<Item = (Digest, Option<Chunk>)>,
    ) -> Result<()> {
        let mut pins = lock(&self.0);
        ensure!(
            pins.len() < MAX_PINS || pins.contains_key(&ticket),
            "too many backups are under way"
        );
        let pin = pins.entry(ticket).or_default();
        (pin.renewed, pin.is_released) = (now, false);
        pin.chunks.extend(chunks);
        Ok(())
    }

    /// The chunks of one pin.
    pub fn digests(&self, ticket: u64) -> BTreeSet<Digest> {
        lock(&self.0).get(&ticket).iter().flat_map(|it| it.chunks.keys().copied()).collect()
    }

    /// Those of all.
    pub fn all(&self) -> Vec<Digest> {
        lock(&self.0).values().flat_map(|it| it.chunks.keys().copied()).collect()
    }

    /// Whether a good part of its lease has passed.
    pub fn is_due(&self, now: Duration, ticket: u64) -> bool {
        lock(&self.0).get(&ticket).is_none_or(|it| now > it.renewed + LEASE / 8)
    }

    pub fn release(&self, ticket: u64) {
        lock(&self.0).entry(ticket).and_modify(|it| it.is_released = true);
    }

    /// Drops those that are released or whose lease is over. True if any went.
    pub fn expire(&self, now: Duration) -> bool {
        let is_over = |_: &u64, pin: &mut Pin| pin.is_released || now > pin.renewed + LEASE;
        lock(&self.0).extract_if(.., is_over).count() > 0
    }
}
