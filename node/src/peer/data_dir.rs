//! Which of its user's data folders a peer takes when it is given none.
//!
//! Each folder has a claim, which says how its peer was last started and which mesh it is in. A peer
//! resumes the free folder whose claim fits best, and otherwise begins a new one. No folder that has
//! been part of a mesh is ever emptied.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rete_protocol::MemberId;
use serde::{Deserialize, Serialize};

use super::access::{KEY_FILE, KEYRING_FILE, Key, knows_key};
use super::discovery::{Found, identify};
use super::net::multiaddrs::{authority, host_and_port, socket_of};
use super::options::Options;
use super::storage::flushed::is_unused;
use super::storage::{Directory, Folder, unusable};
use crate::home::Home;
use crate::secrets::MeshKey;

const FILE: &str = "claim";
const MAX_FOLDERS: u32 = 4096;
/// How long bootstrap peers may take to answer: if a folder has joined through them before, and if not.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(10));

/// What tells one command line from another.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Start {
    name: Option<String>,
    /// Each as `HOST:PORT`.
    bootstrap: Vec<String>,
    listen: Option<SocketAddr>,
    http: Option<SocketAddr>,
}

/// Whose a folder is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    start: Start,
    /// The founder of its mesh, once it has one.
    mesh: Option<MemberId>,
}

impl Start {
    fn of(options: &Options) -> Self {
        Self {
            name: options.name.clone(),
            bootstrap: options
                .bootstrap
                .iter()
                .filter_map(host_and_port)
                .map(|it| authority(&it.0, it.1))
                .collect(),
            listen: options.listen.as_ref().and_then(socket_of),
            http: options.http,
        }
    }

    /// A name is a peer of its own. Only a start that names nothing at all may resume any.
    fn may_resume(&self, earlier: &Self) -> bool {
        self.name == earlier.name || (self.name.is_none() && self.bootstrap.is_empty())
    }

    fn shares_bootstrap(&self, earlier: &Self) -> bool {
        self.bootstrap.iter().any(|it| earlier.bootstrap.contains(it))
    }

    /// The least is the closest.
    fn distance(&self, earlier: &Self) -> [bool; 5] {
        [
            self.name != earlier.name,
            self.bootstrap.is_empty() != earlier.bootstrap.is_empty(),
            self.listen != earlier.listen,
            self.http != earlier.http,
            self.bootstrap != earlier.bootstrap,
        ]
    }
}

impl Claim {
    fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let claim = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        claim.with_context(|| unclaimed(folder))
    }

    fn save(&self, folder: &dyn Folder) -> Result<()> {
        let file = (FILE.into(), serde_json::to_vec(self)?.into());
        folder.put(&[file]).map_err(|error| anyhow!(unusable(folder, &error)))
    }

    /// Notes which mesh the folder is in, if that is known by now.
    pub fn settle(&mut self, folder: &dyn Folder, mesh: Option<MemberId>) -> Result<()> {
        if mesh.is_none() || mesh == self.mesh {
            return Ok(());
        }
        self.mesh = mesh;
        self.save(folder)
    }
}

fn unclaimed(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        "cannot read {folder}/{FILE}, which tells whose folder that is; \
         move the folder elsewhere, and start its peer with --data-dir"
    )
}

/// Takes the folder for this command line, and gives its path too.
pub async fn choose(options: &Options) -> Result<(PathBuf, Directory, Claim)> {
    let root = Home::find().and_then(|home| home.folder("peers"));
    let root = root.context("this peer has no --data-dir, and is not --in-memory")?;
    let (start, claims) = (Start::of(options), claims(&root)?);
    let (mut fitting, given) = (claims.clone(), given_key(options)?);
    let has_key = |path: &Path| knows_key(path, given.as_ref());
    fitting.retain(|(_, it)| match it.mesh {
        Some(_) => start.may_resume(&it.start),
        // It may have been killed while it joined.
        None => start == it.start,
    });
    if !start.bootstrap.is_empty() && fitting.iter().any(|(_, it)| it.mesh.is_some()) {
        let is_known = fitting.iter().any(|(_, it)| start.shares_bootstrap(&it.start));
        let patience = if is_known { PATIENCE.0 } else { PATIENCE.1 };
        let found =
            identify(&options.bootstrap, &keys(options, fitting.iter().map(|it| &it.0))?, patience)
                .await?;
        fitting.retain(|(path, it)| match found {
            Found::Mesh(mesh) => it.mesh.is_none_or(|it| it == mesh),
            Found::Strangers => it.mesh.is_none(),
            Found::Rekeyed => {
                it.mesh.is_none() || start.shares_bootstrap(&it.start) || has_key(path)
            }
            Found::Searcher | Found::Nobody => start.shares_bootstrap(&it.start),
        });
    } else if options.discover && start.bootstrap.is_empty() {
        fitting.retain(|(path, it)| it.mesh.is_none() || has_key(path));
    }
    fitting.sort_by_key(|(_, it)| (it.mesh.is_none(), start.distance(&it.start)));

    for (path, earlier) in &fitting {
        let Some(folder) = Directory::open_if_free(path)? else {
            // Founding a second mesh would look as if the first had lost everything.
            let Start { name, bootstrap, listen, http } = &start;
            if let (Some(name), [], None, None) = (name, &bootstrap[..], listen, http) {
                bail!(
                    "peer `{name}` is running already, in {}; stop it, or choose another --name",
                    path.display()
                );
            }
            continue;
        };
        // A start that names less than the last one leaves the folder to that command line.
        let is_vaguer = start.name != earlier.start.name
            || (start.bootstrap.is_empty() && !earlier.start.bootstrap.is_empty());
        let start = if is_vaguer { earlier.start.clone() } else { start };
        let claim = Claim { start, mesh: earlier.mesh };
        claim.save(&folder)?;
        return Ok((path.clone(), folder, claim));
    }
    begin(&root, Claim { start, mesh: None }, &claims)
}

/// The folders that have a claim, the oldest first.
fn claims(root: &Path) -> Result<Vec<(PathBuf, Claim)>> {
    let entries = fs::read_dir(root).with_context(|| format!("cannot read {}", root.display()))?;
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse::<u32>().ok();
    let mut numbers: Vec<_> = entries.flatten().filter_map(number).collect();
    numbers.sort_unstable();
    let mut claims = Vec::new();
    for path in numbers.iter().map(|number| root.join(number.to_string())) {
        // A claim is written before an identity.
        let has_identity = path.join("identity").exists();
        match Claim::read(&path)? {
            Some(claim) => claims.push((path, claim)),
            None if has_identity => bail!(unclaimed(&path)),
            None => {}
        }
    }
    Ok(claims)
}

fn given_key(options: &Options) -> Result<Option<MeshKey>> {
    Ok(match &options.mesh_key_file {
        Some(path) => MeshKey::from_file(path)?,
        None => MeshKey::from_env()?,
    })
}

/// The keys for other machines with which this peer might start.
pub fn mesh_keys(options: &Options) -> Result<Vec<Key>> {
    let mut folders = Vec::from_iter(options.data_dir.clone());
    if folders.is_empty() && !options.in_memory {
        folders.extend(claims(&Home::find()?.folder("peers")?)?.into_iter().map(|it| it.0));
    }
    folders.retain(|it| knows_key(it, None));
    keys(options, folders.iter())
}

/// The keys with which this peer might start in one of these folders.
fn keys<'a>(options: &Options, folders: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<Key>> {
    if let Some(key) = given_key(options)? {
        return Ok(vec![Key::of_mesh(key)]);
    }
    let mut keys = Vec::new();
    for path in folders {
        let key = MeshKey::from_file(&path.join(KEY_FILE))?.map(Key::of_mesh);
        let key = key.map_or_else(Key::local, Ok)?;
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    Ok(keys)
}

/// Takes the first folder that is new, or that only failed starts have used.
fn begin(
    root: &Path,
    claim: Claim,
    claims: &[(PathBuf, Claim)],
) -> Result<(PathBuf, Directory, Claim)> {
    for path in (1..=MAX_FOLDERS).map(|number| root.join(number.to_string())) {
        if claims.iter().any(|(taken, it)| *taken == path && it.mesh.is_some()) {
            continue;
        }
        let Some(folder) = Directory::open_if_free(&path)? else { continue };
        if is_unused(&folder)? && Claim::read(&path)?.is_none_or(|it| it.mesh.is_none()) {
            ["identity", KEY_FILE, KEYRING_FILE].iter().try_for_each(|name| folder.remove(name))?;
            claim.save(&folder)?;
            return Ok((path, folder, claim));
        }
    }
    bail!("{} has {MAX_FOLDERS} folders, which is the limit; remove old ones", root.display())
}
