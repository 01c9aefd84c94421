//! Finding a mesh before this peer has an identity: by asking bootstrap peers which they are in, and by mDNS.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use libp2p::Multiaddr;
use libp2p::identity::Keypair;
use rete_protocol::MemberId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::access::Key;
use super::cluster::TICK;
use super::cluster::messages::Founder;
use super::net::handshake::{Mismatch, Unconnected};
use super::net::keyring::Keyring;
use super::net::multiaddrs::{multiaddr, peer_in, socket_of};
use super::net::rpc::Rpc;
use super::net::swarm::{Libp2p, Reach};
use super::net::transport::Transport;

/// How long a search by mDNS goes on, and the longest that it waits for another peer to found the mesh.
pub const SEARCH_TIME: (Duration, Duration) = (Duration::from_secs(6), Duration::from_secs(60));
const QUERY_EVERY: Duration = Duration::from_secs(1);

/// What a peer has said.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// It is in the mesh of this founder.
    Mesh(MemberId),
    /// It knows the key as a former one, with which only members get in.
    Rekeyed,
    /// It has the key, and is in no mesh yet.
    Searcher,
    Nobody,
    /// It refuses the key.
    Strangers,
}

/// A swarm with an identity that nobody will see again.
fn passing(key: &Key, mdns: Option<Duration>) -> Result<Libp2p> {
    let keyring = watch::channel(Keyring::new(&key.secret)).1;
    let reach = Reach { keyring, stays_on_loopback: key.is_local, mdns };
    Ok(Libp2p::start(Keypair::generate_ed25519(), reach)?.0)
}

async fn ask(network: &Libp2p, address: &Multiaddr) -> Found {
    match network.connect(&address.to_string()).await {
        Ok(full) => match Rpc::new(Arc::new(network.clone())).call(&full, Founder).await {
            Ok(Some(mesh)) => Found::Mesh(mesh),
            _ => Found::Searcher,
        },
        Err(cause) => match cause.downcast_ref() {
            Some(Unconnected::Refused(Mismatch::KeyChanged)) => Found::Rekeyed,
            Some(Unconnected::Refused(_)) => Found::Strangers,
            _ => Found::Nobody,
        },
    }
}

/// Asks each address with each key, until one answers or `patience` runs out.
pub async fn identify(bootstrap: &[Multiaddr], keys: &[Key], patience: Duration) -> Result<Found> {
    let networks = keys.iter().map(|key| passing(key, None)).collect::<Result<Vec<_>>>()?;
    let insist = async |network, address| loop {
        match ask(network, address).await {
            Found::Searcher | Found::Nobody => sleep(TICK).await,
            found => return found,
        }
    };
    let asks =
        networks.iter().flat_map(|it| bootstrap.iter().map(move |address| insist(it, address)));
    let mut asks = FuturesUnordered::from_iter(asks);
    let answer = async {
        while let Some(found) = asks.next().await {
            if found != Found::Strangers {
                return found;
            }
        }
        Found::Strangers
    };
    Ok(timeout(patience, answer).await.unwrap_or(Found::Nobody))
}

/// The address of a peer on the local network that is in a mesh with one of these keys.
pub async fn search(keys: &[Key], may_found: bool) -> Result<Option<Multiaddr>> {
    // The first to find one ends the others, as an error would.
    let searches = keys.iter().map(async |key| match search_with(key, may_found).await {
        Ok(None) => Ok(()),
        found => Err(found),
    });
    try_join_all(searches).await.err().unwrap_or(Ok(None))
}

/// Of several that may found the mesh and search at once, all wait for the one with the least id.
async fn search_with(key: &Key, may_found: bool) -> Result<Option<Multiaddr>> {
    let (network, started) = (passing(key, Some(QUERY_EVERY))?, Instant::now());
    if may_found {
        network.listen((Ipv4Addr::UNSPECIFIED, 0).into()).await?;
    }
    let (mut deadline, mut asked, mut asks) =
        (started + SEARCH_TIME.0, HashSet::new(), FuturesUnordered::new());
    while Instant::now() < deadline {
        for address in network.nearby().into_iter().filter(|it| asked.insert(it.clone())) {
            let network = &network;
            asks.push(async move {
                let found = ask(network, &address).await;
                sleep(if matches!(found, Found::Mesh(_)) { Duration::ZERO } else { QUERY_EVERY })
                    .await;
                (address, found)
            });
        }
        tokio::select! {
            Some((address, found)) = asks.next() => match found {
                Found::Mesh(_) | Found::Rekeyed => return Ok(socket_of(&address).map(multiaddr)),
                Found::Strangers => {}
                Found::Searcher | Found::Nobody => {
                    asked.remove(&address);
                    if found == Found::Searcher && (!may_found || peer_in(&address) < Some(network.peer)) {
                        deadline = (Instant::now() + SEARCH_TIME.0).min(started + SEARCH_TIME.1);
                    }
                }
            },
            () = sleep(TICK) => {}
        }
    }
    Ok(None)
}
