//! The arguments that concern a mesh: `rete run --peer` and `rete status`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use rete_rules::Plan;

use crate::Failure;
use crate::client::{Client, DEFAULT_PEER, MeshRun, peer_url, status_table};
use crate::peer::api::PlaceFile;

const MAX_PLACE_FILE: usize = 4 << 20;

#[derive(Args)]
pub(super) struct MeshArgs {
    /// Run on a mesh, through the first of these peers that answers
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', value_parser = peer_url, help_heading = "Mesh")]
    peer: Vec<String>,
    /// Put actors on peers by hand, with lines of `RULE PEER`, `NODE PEER` or `ACTOR PEER`
    #[arg(long, value_name = "FILE", requires = "peer", help_heading = "Mesh")]
    place: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct StatusArgs {
    /// Ask the first of these peers that answers
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', value_parser = peer_url)]
    #[arg(env = "RETE_PEER", default_value = DEFAULT_PEER)]
    peer: Vec<String>,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
}

impl MeshArgs {
    /// Deploys the program, if a mesh was asked for.
    pub fn start(&self, plan: &Arc<Plan>) -> Result<Option<MeshRun>, Failure> {
        if self.peer.is_empty() {
            return Ok(None);
        }
        let place = self.place.as_deref().map(read_place_file).transpose()?;
        MeshRun::start(Client::connect(&self.peer)?, Arc::clone(plan), place).map(Some)
    }
}

impl StatusArgs {
    /// Asks a peer, and returns the text to print.
    pub fn render(&self) -> Result<String, Failure> {
        let client = Client::connect(&self.peer)?;
        if !self.json {
            return Ok(status_table(client.status()));
        }
        Ok(serde_json::to_string(client.status()).expect("a status is plain data") + "\n")
    }
}

fn read_place_file(file: &Path) -> Result<PlaceFile, Failure> {
    let (path, mut text) = (file.display().to_string(), String::new());
    let read = std::fs::File::open(file)
        .and_then(|file| file.take(MAX_PLACE_FILE as u64 + 1).read_to_string(&mut text));
    if read
        .map_err(|error| Failure::Input(format!("cannot read the --place file {path}: {error}")))?
        > MAX_PLACE_FILE
    {
        return Err(Failure::Input(format!(
            "the --place file {path} is over {} MiB",
            MAX_PLACE_FILE >> 20
        )));
    }
    Ok(PlaceFile { path, text })
}
