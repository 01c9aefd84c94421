//! Who may talk to this peer: where its key and token come from, and when it needs them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Options;
use super::addresses::Addresses;
use crate::Failure;
use crate::secrets::{KEY_VARIABLE, MeshKey, TOKEN_VARIABLE, Token};

/// The file under `--data-dir` that keeps the key.
const KEY_FILE: &str = "mesh-key";

/// What peers and clients have to show.
pub struct Access {
    /// Without it, this peer listens for peers and dials them on loopback only.
    pub key: Option<MeshKey>,
    /// Without it, this peer listens for clients on loopback only.
    pub token: Option<Token>,
    /// What clients may call this peer, besides loopback and the address that they connect to.
    pub hosts: Vec<String>,
    key_copy: Option<PathBuf>,
}

impl Access {
    /// Finds or makes the secrets. It fails if an address is beyond loopback without its secret.
    pub fn new(options: &Options, addresses: &Addresses) -> Result<Self> {
        let token = Token::find(options.http_token_file.as_deref())?;
        check_token(token.as_ref(), options.http)?;
        let key_copy = options.data_dir.as_ref().map(|folder| folder.join(KEY_FILE));
        let key = find_key(options, key_copy.as_deref(), addresses.leaves_loopback())?;
        let mut hosts = options.http_host.clone();
        hosts.extend(options.http.map(|http| addresses.for_clients(http).ip().to_string()));
        Ok(Self { key, token, hosts, key_copy })
    }

    /// Keeps the key for the next start. Call this once the mesh has accepted it, so that a wrong
    /// key never takes the place of the right one.
    pub fn keep_key(&self) -> Result<()> {
        match (&self.key, &self.key_copy) {
            (Some(key), Some(path)) if MeshKey::from_file(path).ok().flatten() != self.key => {
                save(key, path)
            }
            _ => Ok(()),
        }
    }
}

fn check_token(token: Option<&Token>, http: Option<SocketAddr>) -> Result<(), Failure> {
    let Some(http) = http.filter(|http| !http.ip().is_loopback()) else {
        return Ok(());
    };
    let token = token.ok_or_else(|| {
        Failure::Usage(format!(
            "--http {http} is not a loopback address, so clients need a token; \
             give this peer one with --http-token-file or {TOKEN_VARIABLE}"
        ))
    })?;
    if token.is_short() {
        tracing::warn!("the HTTP token is short enough to guess; try `openssl rand -hex 32`");
    }
    Ok(())
}

/// The first key of: `--mesh-key-file`, the environment, the data folder, and a founder's new one.
fn find_key(options: &Options, copy: Option<&Path>, needed: bool) -> Result<Option<MeshKey>> {
    let (file, founds) = (options.mesh_key_file.as_deref(), options.bootstrap.is_empty());
    if let Some(path) = file {
        match MeshKey::from_file(path)? {
            Some(key) => return Ok(Some(key)),
            None if founds => {}
            None => bail!(Failure::Usage(format!(
                "the mesh key file {} does not exist; `rete invite` on a member prints the key",
                path.display()
            ))),
        }
    }
    let mut key = MeshKey::from_env()?;
    if let (None, Some(path)) = (&key, copy) {
        key = MeshKey::from_file(path)?;
    }
    let key = match key {
        Some(key) => key,
        None if !needed && file.is_none() => return Ok(None),
        None if founds => {
            let key = MeshKey::random();
            copy.map(|path| save(&key, path)).transpose()?;
            tracing::info!("made a new mesh key; `rete invite` prints it for others to join with");
            key
        }
        None => bail!(
            "beyond loopback a peer needs the mesh key, in {KEY_VARIABLE} or --mesh-key-file; \
             `rete invite` on a member prints a command that has it"
        ),
    };
    file.map(|path| save(&key, path)).transpose()?;
    Ok(Some(key))
}

fn save(key: &MeshKey, path: &Path) -> Result<()> {
    key.save(path).with_context(|| format!("cannot write the mesh key to {}", path.display()))
}
