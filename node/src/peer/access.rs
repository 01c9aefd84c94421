//! Who may talk to this peer: where its key and token come from.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::addresses::Addresses;
use super::cluster::Cluster;
use super::net::keyring::Keyring;
use super::net::multiaddrs::host_and_port;
use super::options::Options;
use super::storage::{Folder, record};
use crate::Failure;
use crate::home::{Home, Listing, token_in};
use crate::secrets::{KEY_VARIABLE, MeshKey, TOKEN_VARIABLE, Token};

/// The file in the data folder that keeps the key.
pub const KEY_FILE: &str = "mesh-key";
/// The one that keeps its [`Keyring`], once the key has been changed.
pub const KEYRING_FILE: &str = "keyring";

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
    pub keyring: watch::Sender<Keyring>,
    /// Whether it was started with the key that is only for loopback.
    pub is_local: bool,
    /// How it speaks TLS to clients, if it does.
    pub tls: Option<TlsAcceptor>,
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
    pub fn new(
        options: &Options,
        addresses: &Addresses,
        folder: Option<&dyn Folder>,
    ) -> Result<Self> {
        let (token, home) = find_token(options)?;
        check_token(token.as_ref(), options.http)?;
        let mut key_copy = options.data_dir.as_ref().map(|folder| folder.join(KEY_FILE));
        let key = find_key(options, key_copy.as_deref(), addresses.leaves_loopback())?;
        // Kept in a folder, the local key would become that of a mesh which opens to a network.
        if !addresses.leaves_loopback() && Key::local().is_ok_and(|it| it.secret == key.secret) {
            key_copy = None;
        }
        let mut hosts = options.http_host.clone();
        hosts.extend(options.http.map(|http| addresses.host_for_clients(http.ip())));
        hosts.extend(options.advertise.as_ref().and_then(host_and_port).map(|it| it.0));
        // A command line that has a former key goes on working.
        let stored =
            folder.map(|it| record::read::<Keyring>(it, KEYRING_FILE)).transpose()?.flatten();
        let keyring = stored.and_then(|it| it.resume(&key.secret));
        let keyring = watch::Sender::new(keyring.unwrap_or_else(|| Keyring::new(&key.secret)));
        let pems = options.http_cert.as_deref().zip(options.http_key.as_deref());
        let tls = pems.map(|(cert, key)| crate::connect::server_config(cert, key)).transpose();
        let tls = tls.map_err(Failure::Usage)?.map(TlsAcceptor::from);
        Ok(Self { keyring, is_local: key.is_local, tls, token, hosts, home, key_copy })
    }

    /// The mesh key as it is now.
    pub fn key(&self) -> MeshKey {
        self.keyring.borrow().current()
    }

    /// Lets the user's `rete` find the token for this address, unless the token was given.
    pub fn list(&self, bound: SocketAddr) -> Result<Option<Listing>> {
        let own = self.home.as_ref().zip(self.token.as_ref());
        own.map(|(home, token)| home.list(bound, token)).transpose()
    }

    /// Keeps the key for the next start. Call this once the mesh has accepted it, so that a wrong
    /// key never takes the place of the right one.
    pub fn keep_key(&self) -> Result<()> {
        let key = &self.key();
        match &self.key_copy {
            Some(path) if MeshKey::from_file(path).ok().flatten().as_ref() != Some(key) => {
                save(key, path)
            }
            _ => Ok(()),
        }
    }
}

/// Takes each new mesh key from the log, and keeps it for the next start.
pub async fn follow_keys(cluster: Arc<Cluster>, access: Arc<Access>) {
    let mut states = cluster.applied.state.subscribe();
    loop {
        let state = states.borrow_and_update().clone();
        let (before, members) =
            (access.keyring.borrow().clone(), state.members.iter().map(|it| it.profile.id));
        if let Some(next) = before.follow(&state.keys, members.collect()).filter(|it| *it != before)
        {
            access.keyring.send_replace(next.clone());
            if next.current() != before.current() {
                tracing::info!(
                    event = "key_changed",
                    "the mesh key has changed; `rete invite` prints the new one"
                );
            }
            let access = access.clone();
            let keep = move |folder: &dyn Folder| {
                record::write(folder, KEYRING_FILE, &next)?;
                access.keep_key().map_err(std::io::Error::other)
            };
            if let Some(storage) = &cluster.storage {
                _ = storage.run(keep).await;
            }
        }
        _ = states.changed().await;
    }
}

/// Whether a data folder is of a mesh that has or had this key, or else any key but the user's own.
pub fn knows_key(folder: &Path, key: Option<&MeshKey>) -> bool {
    let kept = MeshKey::from_file(&folder.join(KEY_FILE)).ok().flatten();
    let keyring = std::fs::read(folder.join(KEYRING_FILE)).unwrap_or_default();
    let keyring = record::unseal::<Keyring>(&keyring).unwrap_or_default().0.pop();
    match key {
        Some(key) => kept.as_ref() == Some(key) || keyring.and_then(|it| it.resume(key)).is_some(),
        None => kept.is_some() || keyring.is_some(),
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

/// One that only looks for a mesh must not begin a second because it has not found the first.
pub fn may_found(options: &Options) -> bool {
    !options.transient && (!options.discover || options.listen.is_some())
}

/// The first key of: `--mesh-key-file`, the environment, the data folder, the user's own if this
/// peer stays on loopback, and a founder's new one.
fn find_key(options: &Options, copy: Option<&Path>, leaves_loopback: bool) -> Result<Key> {
    let (file, founds) =
        (options.mesh_key_file.as_deref(), options.bootstrap.is_empty() && may_found(options));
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
