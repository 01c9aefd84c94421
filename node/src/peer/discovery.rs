//! Asking bootstrap peers which mesh they are in, before this peer has an identity.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::select_ok;
use libp2p::Multiaddr;
use libp2p::identity::Keypair;
use rete_protocol::MemberId;
use tokio::time::{sleep, timeout};

use super::access::Key;
use super::addresses::Addresses;
use super::net::control::{CONTROL, Control};
use super::net::handshake::Unconnected;
use super::net::swarm::Libp2p;
use super::requests::{Request, Response};
use super::{CALL_TIMEOUT, Network, TICK};

/// What the bootstrap peers have said.
pub enum Found {
    /// One is in the mesh of this founder.
    Mesh(MemberId),
    /// They refuse every key.
    Strangers,
    Nobody,
}

/// Asks each address with each key, until one answers or `patience` runs out.
pub async fn discover(bootstrap: &[Multiaddr], keys: &[Key], patience: Duration) -> Result<Found> {
    let mut asks = Vec::new();
    for key in keys {
        let (swarm, _) =
            Libp2p::start(Keypair::generate_ed25519(), &Addresses::passing(), key).await?;
        let network: Network = Arc::new(swarm);
        asks.extend(bootstrap.iter().map(|it| Box::pin(ask(network.clone(), it.to_string()))));
    }
    if asks.is_empty() {
        return Ok(Found::Strangers);
    }
    Ok(match timeout(patience, select_ok(asks)).await {
        Ok(Ok((mesh, _))) => Found::Mesh(mesh),
        Ok(Err(_)) => Found::Strangers,
        Err(_) => Found::Nobody,
    })
}

/// Fails only if it is refused.
async fn ask(network: Network, address: String) -> Result<MemberId> {
    let control = Control::new(network.clone(), CONTROL);
    loop {
        match network.connect(&address).await {
            Ok(full) => {
                let answer = control.call(&full, Request::Mesh, CALL_TIMEOUT).await;
                if let Ok(Response::Mesh(Some(mesh))) = answer {
                    return Ok(mesh);
                }
            }
            Err(cause) if matches!(cause.downcast_ref(), Some(Unconnected::Refused(_))) => {
                return Err(cause).context("it refuses this key");
            }
            Err(_) => {}
        }
        sleep(TICK).await;
    }
}
