//! What makes a restarted process the same member.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use libp2p::identity::Keypair;
use serde::{Deserialize, Serialize};

use super::{Folder, damaged, record, unusable};

const FILE: &str = "identity";

#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The private key, as libp2p encodes it.
    key: Bytes,
    /// How often it has started before.
    pub life: u64,
    /// The rest is as it was last time, and serves where the command line is silent.
    pub name: Option<String>,
    pub listen: Option<String>,
    pub http: Option<String>,
    pub bootstrap: Vec<String>,
}

impl Identity {
    /// The stored identity in its next life, or else a new one.
    pub fn open(folder: Option<&dyn Folder>) -> Result<Self> {
        if let Some(folder) = folder {
            if let Some(earlier) = record::read::<Self>(folder, FILE)? {
                return Ok(Self { life: earlier.life + 1, ..earlier });
            }
            let has_log = |name: &String| {
                name.starts_with("log-0")
                    && folder.read(name).is_ok_and(|it| it.is_some_and(|it| !it.is_empty()))
            };
            if folder.list()?.iter().any(has_log) {
                return Err(damaged(folder, FILE, "it is missing"));
            }
        }
        let key = Keypair::generate_ed25519().to_protobuf_encoding()?.into();
        Ok(Self { key, life: 0, name: None, listen: None, http: None, bootstrap: Vec::new() })
    }

    pub fn keypair(&self) -> Result<Keypair> {
        Ok(Keypair::from_protobuf_encoding(&self.key)?)
    }

    pub fn save(&self, folder: &dyn Folder) -> Result<()> {
        record::write(folder, FILE, self).map_err(|error| anyhow!(unusable(folder, &error)))
    }
}
