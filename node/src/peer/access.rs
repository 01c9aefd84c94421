//! Who may talk to this peer: where its key and token come from.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Options;
use super::addresses::Addresses;
use crate::Failure;
use crate::home::{Home, Listing, token_in};
use crate::secrets::{KEY_VARIABLE, MeshKey, TOKEN_VARIABLE, Token};

/// The file in the data folder that keeps the key.
pub const KEY_FILE: &str = "mesh-key";

/// What peers have to show.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    pub secret: MeshKey,
    /// Whether it is the one that all the user's peers share, and that is only for loopback.
    pub is_local: bool,
}

impl Key {
    pub fn local() -> Result<Self> {
        Ok(Self { secret: Home::find()?.mesh_key()?, is_local: true })
    }

    pub fn of_mesh(secret: MeshKey) -> Self {
        Self { secret, is_local: false }
    }
}

/// What peers and clients have to show.
pub struct Access {
    pub key: Key,
    /// Without it, this peer listens for clients on loopback only.
    pub token: Option<Token>,
    /// What clients may call this peer, besides loopback and the address that they connect to.
    pub hosts: Vec<String>,
    /// Where the token is from, if it is the user's own.
    home: Option<Home>,
    key_copy: Option<PathBuf>,
}

impl Access {
    /// Finds or makes the secrets. It fails if an address is beyond loopback without its secret.
    pub fn new(options: &Options, addresses: &Addresses) -> Result<Self> {
        let (token, home) = find_token(options)?;
        check_token(token.as_ref(), options.http)?;
        let mut key_copy = options.data_dir.as_ref().map(|folder| folder.join(KEY_FILE));
        let key = find_key(options, key_copy.as_deref(), addresses.leaves_loopback())?;
        // Kept in a folder, the local key would become that of a mesh which opens to a network.
        if !addresses.leaves_loopback() && Key::local().is_ok_and(|it| it.secret == key.secret) {
            key_copy = None;
        }
        let mut hosts = options.http_host.clone();
        hosts.extend(options.http.map(|http| addresses.for_clients(http).ip().to_string()));
        Ok(Self { key, token, hosts, home, key_copy })
    }

    /// Lets the user's `rete` find the token for this address, unless the token was given.
    pub fn list(&self, bound: SocketAddr) -> Result<Option<Listing>> {
        let own = self.home.as_ref().zip(self.token.as_ref());
        own.map(|(home, token)| home.list(bound, token)).transpose()
    }

    /// Keeps the key for the next start. Call this once the mesh has accepted it, so that a wrong
    /// key never takes the place of the right one.
    pub fn keep_key(&self) -> Result<()> {
        let key = &self.key.secret;
        match &self.key_copy {
            Some(path) if MeshKey::from_file(path).ok().flatten().as_ref() != Some(key) => {
                save(key, path)
            }
            _ => Ok(()),
        }
    }
}

/// The first token of: `--http-token-file`, the environment, the user's own, and the data folder's.
fn find_token(options: &Options) -> Result<(Option<Token>, Option<Home>)> {
    if options.no_http_token {
        return Ok((None, None));
    }
    if let Some(given) = Token::find(options.http_token_file.as_deref())? {
        return Ok((Some(given), None));
    }
    match (Home::find().and_then(|home| Ok((home.token()?, home))), &options.data_dir) {
        (Ok((token, home)), _) => Ok((Some(token), Some(home))),
        (Err(error), Some(folder)) => {
            let shown = folder.display();
            tracing::warn!("{error:#}; so clients need --http-token-file {shown}/http-token");
            Ok((Some(token_in(folder)?), None))
        }
        (Err(error), None) => Err(error.context(format!(
            "this peer was given no --http-token-file or {TOKEN_VARIABLE}, and cannot keep a token"
        ))),
    }
}

fn check_token(token: Option<&Token>, http: Option<SocketAddr>) -> Result<(), Failure> {
    let Some(http) = http.filter(|http| !http.ip().is_loopback()) else {
        return Ok(());
    };
    let token = token.ok_or_else(|| {
        Failure::Usage(format!(
            "--http {http} is not a loopback address, so clients need a token; \
             leave out --no-http-token"
        ))
    })?;
    if token.is_short() {
        tracing::warn!("the HTTP token is short enough to guess; try `openssl rand -hex 32`");
    }
    Ok(())
}

/// The first key of: `--mesh-key-file`, the environment, the data folder, the user's own if this
/// peer stays on loopback, and a founder's new one.
fn find_key(options: &Options, copy: Option<&Path>, leaves_loopback: bool) -> Result<Key> {
    let (file, founds) = (options.mesh_key_file.as_deref(), options.bootstrap.is_empty());
    if let Some(path) = file {
        match MeshKey::from_file(path)? {
            Some(key) => return Ok(Key::of_mesh(key)),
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
    if key.is_none() && file.is_none() && !leaves_loopback {
        match Key::local() {
            Ok(local) => return Ok(local),
            Err(error) => tracing::warn!("there is no mesh key for this user's peers: {error:#}"),
        }
    }
    let key = match key {
        Some(key) => key,
        None if founds => {
            let key = MeshKey::random();
            copy.map(|path| save(&key, path)).transpose()?;
            tracing::info!("made a new mesh key; `rete invite` prints it for others to join with");
            key
        }
        None => bail!(
            "this peer needs the mesh key, in {KEY_VARIABLE} or --mesh-key-file; \
             `rete invite` on a member prints a command that has it"
        ),
    };
    file.map(|path| save(&key, path)).transpose()?;
    Ok(Key::of_mesh(key))
}

fn save(key: &MeshKey, path: &Path) -> Result<()> {
    key.save(path).with_context(|| format!("cannot write the mesh key to {}", path.display()))
}
