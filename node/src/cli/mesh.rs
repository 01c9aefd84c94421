//! The arguments that concern a mesh.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use rete_dataflow::Plan;
use rete_protocol::state::Delivery;

use crate::Failure;
use crate::api::{PlaceFile, RunRequest};
use crate::client::{CA_VARIABLE, Client, Credentials, DEFAULT_PEER, peer_url, status_table};
use crate::failure::tell;
use crate::secrets::Token;

const MAX_PLACE_FILE: usize = 4 << 20;

#[derive(Args)]
pub(super) struct MeshArgs {
    /// Run on a mesh, through any of these peers or of those that they know
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', value_parser = peer_url, help_heading = "Mesh")]
    peer: Vec<String>,
    /// Put actors on peers by hand, with lines of `RULE PEER`, `NODE PEER` or `ACTOR PEER`
    #[arg(long, value_name = "FILE", help_heading = "Mesh")]
    place: Option<PathBuf>,
    /// What to do about frames that are lost between peers [default: confirmed]
    #[arg(long, value_enum, help_heading = "Mesh")]
    pub delivery: Option<DeliveryArg>,
    #[command(flatten)]
    credentials: CredentialArgs,
}

#[derive(Args)]
struct CredentialArgs {
    /// A file with the token that the peers ask for [default: RETE_HTTP_TOKEN, else your own for your own peers]
    #[arg(long, value_name = "FILE", help_heading = "Mesh")]
    http_token_file: Option<PathBuf>,
    /// For peers with https: a private authority or their own certificates, as PEM [default: the file in RETE_HTTP_CA]
    #[arg(long, value_name = "FILE", help_heading = "Mesh")]
    http_ca: Option<PathBuf>,
}

impl CredentialArgs {
    fn read(&self) -> Result<Credentials, Failure> {
        let read = |path: &Path| {
            let cannot = |error| {
                Failure::Usage(format!("--http-ca: cannot read {}: {error}", path.display()))
            };
            std::fs::read_to_string(path).map_err(cannot)
        };
        let token = Token::find(self.http_token_file.as_deref())?;
        let ca = self.http_ca.clone().or_else(|| {
            std::env::var_os(CA_VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from)
        });
        Ok(Credentials { token, ca: ca.as_deref().map(read).transpose()? })
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum DeliveryArg {
    /// Send them again, so that the output is that of one machine
    #[default]
    Confirmed,
    /// Skip and count their events
    BestEffort,
}

#[derive(Args)]
pub(super) struct PeerArgs {
    /// Ask the first of these peers that answers
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', value_parser = peer_url)]
    #[arg(env = "RETE_PEER", default_value = DEFAULT_PEER, help_heading = "Mesh")]
    peer: Vec<String>,
    #[command(flatten)]
    credentials: CredentialArgs,
}

#[derive(Args)]
pub(super) struct StatusArgs {
    #[command(flatten)]
    peers: PeerArgs,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
}

impl MeshArgs {
    /// Whether a mesh was asked for.
    pub fn is_given(&self) -> bool {
        !self.peer.is_empty()
    }

    /// Fails if an option needs a mesh and none was asked for.
    pub fn check_local(&self) -> Result<(), Failure> {
        self.place.iter().try_for_each(|_| Err(Failure::Usage("--place needs --peer".into())))
    }

    /// Connects to the peers that were named, or else to those of the environment.
    pub fn connect(&self) -> Result<Client, Failure> {
        if self.is_given() {
            return Client::connect(&self.peer, &self.credentials.read()?);
        }
        let urls = std::env::var("RETE_PEER").unwrap_or_else(|_| DEFAULT_PEER.into());
        let urls: Result<Vec<_>, _> = urls.split(',').map(peer_url).collect();
        let urls = urls.map_err(|why| Failure::Usage(format!("RETE_PEER: {why}")))?;
        Client::connect(&urls, &self.credentials.read()?)
    }

    /// What to ask the mesh to run.
    pub fn request(&self, plan: &Plan) -> Result<RunRequest, Failure> {
        let place = self.place.as_deref().map(read_place_file).transpose()?;
        let delivery = match self.delivery.unwrap_or_default() {
            DeliveryArg::Confirmed => Delivery::Confirmed,
            DeliveryArg::BestEffort => Delivery::BestEffort,
        };
        Ok(RunRequest { spec: plan.spec().clone(), place, delivery })
    }
}

impl PeerArgs {
    pub fn connect(&self) -> Result<Client, Failure> {
        Client::connect(&self.peer, &self.credentials.read()?)
    }

    pub fn urls(&self) -> &[String] {
        &self.peer
    }

    /// The token in the file or the environment, if there is one.
    pub fn given_token(&self) -> Result<Option<Token>, Failure> {
        Ok(self.credentials.read()?.token)
    }

    /// Asks a peer how to join, and returns the line to print.
    pub fn invite(&self) -> Result<String, Failure> {
        let invitation = self.connect()?.invite()?;
        if invitation.loopback_only {
            tell(
                "note: this mesh listens on loopback only, so this command works on its own machine \
                 alone.\nFor other machines, start its peers with `--listen /ip4/0.0.0.0/tcp/4001`.",
            );
        }
        Ok(invitation.command + "\n")
    }
}

impl StatusArgs {
    /// Asks a peer, and returns the text to print.
    pub fn render(&self) -> Result<String, Failure> {
        let client =
            Client::connect_and_measure(self.peers.urls(), &self.peers.credentials.read()?)?;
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
