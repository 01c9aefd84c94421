//! The user's own state directory, which the user's peers and commands share.
//!
//! | entry | holds |
//! | --- | --- |
//! | `http-token` | the token of peers that are given none |
//! | `mesh-key` | the key of peers on loopback that are given none |
//! | `peers/N` | the data folders of peers that are given none |
//! | `listening/ADDRESS@ID` | the token of a peer that serves clients there, which locks it while it runs |
//! | `dashboard.html` | what takes a browser to the dashboard |

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::platform::{self, COLON};
use crate::secrets::{MeshKey, Token};

const LISTENING: &str = "listening";

/// `$XDG_STATE_HOME/rete`, or else `~/.local/state/rete`. It need not exist.
pub struct Home(PathBuf);

/// Tells the user's commands that an address is a peer of theirs, until it is dropped or the process ends.
pub struct Listing {
    path: PathBuf,
    _lock: File,
}

impl Drop for Listing {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

impl Home {
    pub fn find() -> Result<Self> {
        let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let usual = || Some(std::env::home_dir()?.join(".local/state"));
        let state =
            named.filter(|it| it.is_absolute()).or_else(usual).filter(|it| it.is_absolute());
        let state = state.context("this user has no home; set HOME or XDG_STATE_HOME")?;
        Ok(Self(state.join("rete")))
    }

    /// Where something of this name is in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A private folder in it, which is created if it is missing.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        platform::create_private_folder(&path).with_context(|| {
            format!("cannot create {} (XDG_STATE_HOME chooses another place)", path.display())
        })?;
        Ok(path)
    }

    /// The user's token, which is made when it is first needed.
    pub fn token(&self) -> Result<Token> {
        token_in(&self.folder("")?)
    }

    /// The user's key for meshes on loopback, which is made when it is first needed.
    pub fn mesh_key(&self) -> Result<MeshKey> {
        let path = secret(&self.folder("")?, "mesh-key")?;
        MeshKey::from_file(&path)?.with_context(|| format!("{} has gone", path.display()))
    }

    /// Lists a peer that is bound to `address`, and clears away those that were killed.
    pub fn list(&self, address: SocketAddr, token: &Token) -> Result<Listing> {
        let folder = self.folder(LISTENING)?;
        for (_, path) in self.listings().filter(|(_, path)| !is_locked(path)) {
            _ = fs::remove_file(path);
        }
        let path =
            folder.join(format!("{address}@{:016x}", rand::random::<u64>()).replace(':', COLON));
        let write = || {
            let mut file = NamedTempFile::new_in(&folder)?;
            file.write_all(token.reveal().as_bytes())?;
            platform::hold(file.as_file())?;
            io::Result::Ok(file.persist(&path)?)
        };
        let lock = write().with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(Listing { path, _lock: lock })
    }

    /// The token of the user's own peer that a connection to `address` reaches now, if it reaches one.
    /// Loopback alone proves nothing: another user or a tunnel may listen there.
    pub fn token_at(&self, address: SocketAddr) -> Option<Token> {
        let ip = address.ip();
        let is_own = || {
            ip.is_loopback()
                || if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(|it| it.ip() == ip))
        };
        let serves = |bound: SocketAddr| {
            let is_everywhere = bound.ip().is_unspecified() && bound.is_ipv4() == ip.is_ipv4();
            bound == address || (bound.port() == address.port() && is_everywhere && is_own())
        };
        let (_, path) = self.listings().find(|(bound, path)| serves(*bound) && is_locked(path))?;
        Token::find(Some(&path)).ok()?
    }

    fn listings(&self) -> impl Iterator<Item = (SocketAddr, PathBuf)> {
        fs::read_dir(self.0.join(LISTENING)).into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().to_str()?.replace(COLON, ":");
            Some((name.split_once('@')?.0.parse().ok()?, entry.path()))
        })
    }
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|it| matches!(platform::probe(&it), Err(TryLockError::WouldBlock)))
}

/// The token that is kept in a folder, which is made if there is none.
pub fn token_in(folder: &Path) -> Result<Token> {
    Token::find(Some(&secret(folder, "http-token")?))?.context("a file gives a token")
}

/// A private file with 64 random hex digits. Of several that create it at once, the first wins.
fn secret(folder: &Path, name: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    let create = || {
        let mut file = NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", MeshKey::random().reveal())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
            _ => platform::sync_folder(folder),
        }
    };
    if !path.exists() {
        create().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
