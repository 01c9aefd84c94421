//! The mesh key, once it has been changed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::MeshState;

/// How many keys are remembered, the current one included. A member that has missed more changes is refused.
pub const MAX_KEYS: usize = 16;

/// The bytes of a mesh key, which no log shows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl MeshState {
    /// `former` is unknown if it is the first key, or if all peers were started with a new one.
    pub(super) fn rekey(&mut self, former: Secret, new: Secret) {
        if self.keys.contains(&new) {
            return;
        }
        if !self.keys.contains(&former) {
            self.keys = vec![former];
        }
        self.keys.insert(0, new);
        self.keys.truncate(MAX_KEYS);
    }
}
