//! What makes a restarted process the same member.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use libp2p::identity::Keypair;
use serde::{Deserialize, Serialize};

use super::flushed::{Flushed, is_unused};
use super::folder::{Folder, damaged, unusable};
use super::record;
use crate::peer::net::multiaddrs::{multiaddr, socket_of};
use crate::peer::options::Options;

const FILE: &str = "identity";

#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The private key, as libp2p encodes it.
    key: Bytes,
    /// How often it has started before.
    #[serde(rename = "life")]
    pub incarnation: u64,
    /// The rest is as it was last time, and serves where the command line is silent.
    pub name: Option<String>,
    pub listen: Option<SocketAddr>,
    /// Whether `listen` is one address that the user has chosen, so that the peer is not to move to another.
    #[serde(default)]
    pub is_pinned: bool,
    advertise: Option<SocketAddr>,
    /// In its place, an address with a host name.
    #[serde(default)]
    advertise_name: Option<String>,
    pub http: Option<SocketAddr>,
    pub bootstrap: Vec<String>,
}

fn new_key() -> Result<Bytes> {
    Ok(Keypair::generate_ed25519().to_protobuf_encoding()?.into())
}

impl Identity {
    /// The stored identity in its next incarnation, or else a new one.
    pub fn open(folder: Option<&dyn Folder>) -> Result<Self> {
        if let Some(folder) = folder {
            if let Some(earlier) = record::read::<Self>(folder, FILE)? {
                // Nothing tells whether this one never joined or has lost its log, so it may not vote.
                let is_in_doubt = Flushed::read(folder)?.is_none() && is_unused(folder)?;
                if is_in_doubt && !earlier.bootstrap.is_empty() {
                    return Ok(Self { key: new_key()?, incarnation: 0, ..earlier });
                }
                return Ok(Self { incarnation: earlier.incarnation + 1, ..earlier });
            }
            if !is_unused(folder)? {
                return Err(damaged(folder, FILE, "it is missing"));
            }
        }
        Ok(Self {
            key: new_key()?,
            incarnation: 0,
            name: None,
            listen: None,
            is_pinned: false,
            advertise: None,
            advertise_name: None,
            http: None,
            bootstrap: Vec::new(),
        })
    }

    /// Fills in what the command line leaves open. The other peers know this one by its address, so it
    /// keeps that where it can.
    pub fn recall(&mut self, options: &mut Options) {
        let given = options.listen.as_ref().and_then(socket_of);
        self.is_pinned = given.map_or(self.is_pinned, |it| !it.ip().is_unspecified());
        options.name = options.name.take().or(self.name.clone());
        if options.bootstrap.is_empty() {
            options.bootstrap = self.bootstrap.iter().filter_map(|it| it.parse().ok()).collect();
        }
        let again = |stored: Option<SocketAddr>, asked: Option<SocketAddr>| {
            let stored = stored
                .filter(|stored| asked.is_none_or(|it| it.port() == 0 && it.ip() == stored.ip()));
            let choices = stored.into_iter().flat_map(|stored| [stored, (stored.ip(), 0).into()]);
            choices.into_iter().find(|&socket| TcpListener::bind(socket).is_ok()).or(asked)
        };
        if options.listen.is_none() {
            let named = || self.advertise_name.as_ref()?.parse().ok();
            options.advertise =
                options.advertise.take().or(self.advertise.map(multiaddr)).or_else(named);
        }
        options.listen = again(self.listen, given).map(multiaddr);
        options.http = again(self.http, options.http);
    }

    /// Notes the addresses that the command line has given.
    pub fn remember(&mut self, options: &Options) {
        self.advertise = options.advertise.as_ref().and_then(socket_of);
        self.advertise_name = options
            .advertise
            .as_ref()
            .filter(|_| self.advertise.is_none())
            .map(|it| it.to_string());
        self.bootstrap = options.bootstrap.iter().map(|it| it.to_string()).collect();
    }

    pub fn keypair(&self) -> Result<Keypair> {
        Ok(Keypair::from_protobuf_encoding(&self.key)?)
    }

    pub fn save(&self, folder: &dyn Folder) -> Result<()> {
        record::write(folder, FILE, self).map_err(|error| anyhow!(unusable(folder, &error)))
    }
}
