//! Running totals of what the mesh has done.

use serde::{Deserialize, Serialize};

/// Totals for one peer, or summed for the mesh. Each only ever rises.
///
/// A "frame" here is one channel segment, however many of them share a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Actors moved to another peer.
    pub moves: u64,
    /// Times that shards were split.
    #[serde(default)]
    pub splits: u64,
    /// Times that shards were merged.
    #[serde(default)]
    pub merges: u64,
    /// Programs restored after the loss of a peer.
    pub recoveries: u64,
    /// Segments sent for the first time.
    pub frames_sent: u64,
    /// Their payload, in bytes.
    pub bytes_sent: u64,
    /// Segments sent again because the receiver lacked them.
    pub frames_resent: u64,
    /// Segments of events that were lost and not sent again, in `best-effort`.
    pub frames_skipped: u64,
    /// Segments that `--chaos` threw away, or that a receiver had no room or no route for.
    pub frames_dropped: u64,
    /// Segments that a receiver already had.
    pub frames_duplicate: u64,
}

impl Counters {
    /// The totals of two different peers together.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    /// The later of two readings from the same peer.
    pub fn latest(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            moves: join(self.moves, other.moves),
            splits: join(self.splits, other.splits),
            merges: join(self.merges, other.merges),
            recoveries: join(self.recoveries, other.recoveries),
            frames_sent: join(self.frames_sent, other.frames_sent),
            bytes_sent: join(self.bytes_sent, other.bytes_sent),
            frames_resent: join(self.frames_resent, other.frames_resent),
            frames_skipped: join(self.frames_skipped, other.frames_skipped),
            frames_dropped: join(self.frames_dropped, other.frames_dropped),
            frames_duplicate: join(self.frames_duplicate, other.frames_duplicate),
        }
    }
}
