//! `rete token` and `rete dashboard`.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::mesh::PeerArgs;
use crate::Failure;
use crate::client::own_peer;
use crate::failure::{print, tell};
use crate::home::Home;
use crate::platform::OPENER;

/// Prints the token that was given, or else that of the user's own peers. None needs to run.
pub(super) fn token(peers: &PeerArgs, read_only: bool) -> Result<(), Failure> {
    let listed = || peers.urls().iter().find_map(|url| Some(own_peer(&url.parse().ok()?)?.1));
    let token = match peers.given_token()?.or_else(listed) {
        Some(token) => token,
        None => Home::find()
            .and_then(|home| home.token())
            .map_err(|error| Failure::Mesh(format!("{error:#}")))?,
    };
    print(&format!("{}\n", if read_only { token.read_only() } else { token }.reveal()))
}

/// Prints and opens a link to a peer that answers, with the token that it took.
pub(super) fn dashboard(peers: &PeerArgs) -> Result<(), Failure> {
    let url = format!("{}/", peers.connect()?.url());
    let own = || own_peer(&url.parse().ok()?).map(|(url, token)| (url.to_string(), token));
    // A browser keeps what follows `#` to itself.
    let link = match peers.given_token()?.map(|token| (url.clone(), token)).or_else(own) {
        Some((url, token)) => {
            format!("{url}#token={}", utf8_percent_encode(token.reveal(), NON_ALPHANUMERIC))
        }
        None => url,
    };
    print(&format!("{link}\n"))?;
    if let Err(error) = open(&link) {
        tell(format_args!("note: open this link in a browser; {error:#}"));
    }
    Ok(())
}

/// Other users can read a process's arguments, so the browser gets a private page that leads on.
fn open(link: &str) -> Result<()> {
    let folder = Home::find()?.folder("")?;
    let (mut page, path) =
        (tempfile::NamedTempFile::new_in(&folder)?, folder.join("dashboard.html"));
    writeln!(page, "<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={link}\">")?;
    page.persist(&path)?;
    let browser = std::env::var("BROWSER").ok().filter(|it| !it.is_empty());
    let browser = browser.as_deref().unwrap_or(OPENER);
    let mut command = Command::new(browser);
    command.arg(path).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(drop).with_context(|| format!("cannot start {browser}"))
}
