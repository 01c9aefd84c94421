//! `rete backup`, `restore`, `rekey` and `evict`, and what they tell the user.

use std::path::Path;

use rete_protocol::replicated::Saved;

use super::mesh::PeerArgs;
use crate::Failure;
use crate::api::{Status, is_loopback_url};
use crate::failure::{print, tell};

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(names.map(|it| format!("`{it}`"))).join(", ")
}

fn names(programs: &[Saved]) -> String {
    list(programs.iter().map(|it| &it.program.config.name))
}

/// The names of those that have subscriptions or sinks, if any has.
fn connected(programs: &[Saved]) -> Option<String> {
    let connected =
        programs.iter().map(|it| &it.program).filter(|it| !it.connectors.states.is_empty());
    Some(list(connected.map(|it| &it.config.name))).filter(|it| !it.is_empty())
}

pub(super) fn backup(file: &Path, peers: &PeerArgs) -> Result<(), Failure> {
    let (programs, bytes) = peers.connect()?.back_up(file)?;
    let secrets = connected(&programs)
        .map(|it| format!(", and any passwords, tokens and keys of the connectors of {it}"));
    tell(format_args!(
        "note: only you can read the file, but it is not encrypted. It holds the rules and their data{}. \
         It holds neither the mesh key nor the HTTP token.",
        secrets.unwrap_or_default()
    ));
    print(&format!("wrote {} to {} ({bytes} bytes)\n", names(&programs), file.display()))
}

pub(super) fn restore(file: &Path, with_connectors: bool, peers: &PeerArgs) -> Result<(), Failure> {
    let programs = peers.connect()?.restore(file, with_connectors)?;
    if let Some(names) = connected(&programs) {
        tell(format_args!(
            "note: the subscriptions and sinks of {names} go on here, so the mesh that they came from must not run them"
        ));
    }
    print(&format!("restored {}\n", names(&programs)))
}

pub(super) fn evict(name: &str, peers: &PeerArgs) -> Result<(), Failure> {
    let status = peers.connect()?.evict(name)?;
    print(&format!("removed `{name}`\n"))?;
    tell(format_args!(
        "note: `{name}` still has the data that it held, with the credentials of all connectors; change those"
    ));
    changed_key(&status)
}

pub(super) fn rekey(peers: &PeerArgs) -> Result<(), Failure> {
    changed_key(&peers.connect()?.rekey()?)
}

fn changed_key(status: &Status) -> Result<(), Failure> {
    if status.peers.iter().any(|it| !is_loopback_url(&it.http)) {
        tell(
            "note: whoever has the HTTP token can ask for the new key. If that is lost too, restart each peer with \
             a new token, and then run `rete rekey`",
        );
    }
    let members = list(status.peers.iter().map(|it| &it.name));
    print(&format!(
        "changed the mesh key; the members are {members}, and `rete invite` lets others in\n"
    ))
}
