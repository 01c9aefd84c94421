//! What a peer keeps in its data folder.
//!
//! | file | holds |
//! | --- | --- |
//! | `lock` | nothing; one process at a time locks it |
//! | `identity` | the peer's private key, name and ports |
//! | `log-N` | the replicated log, with small feeds and the descriptions of others |
//! | `flushed` | how much of the log has reached the disk |
//! | `snapshot` | what the log before those files amounts to |
//! | `feed-*` | a feed that lies beside the log |
//! | `piece-DIGEST` | a chunk of a checkpoint, named by its blake3 hash |

mod directory;
pub mod flushed;
mod folder;
pub mod identity;
pub mod record;

pub use directory::Directory;
pub use folder::{Fatal, Folder, Storage, damaged, unusable};
