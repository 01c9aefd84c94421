//! A peer whose machine moves to another network listens there, and tells its mesh.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use libp2p::multiaddr::Protocol;
use rete_protocol::state::Command;
use tokio::time::sleep;

use super::addresses::Addresses;
use super::cluster::Cluster;
use super::net::multiaddrs::socket_of;
use super::net::swarm::Libp2p;
use super::net::transport::Transport;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Where a peer can be reached.
pub struct Whereabouts {
    pub network: Libp2p,
    pub addresses: Addresses,
    /// The scheme and the socket of its HTTP server.
    pub http: (&'static str, SocketAddr),
}

impl Whereabouts {
    /// Its address for peers, and its URL.
    pub fn current(&self) -> (String, String) {
        let address = self.addresses.for_peers().with(Protocol::P2p(self.network.peer));
        (
            address.to_string(),
            format!("{}://{}", self.http.0, self.addresses.for_clients(self.http.1)),
        )
    }

    /// Keeps its port if that is free on the new address.
    async fn listen_again(&mut self) -> anyhow::Result<()> {
        let socket = self.addresses.listen;
        self.addresses.listen = match self.network.listen(socket).await {
            Ok(bound) => bound,
            Err(_) => self.network.listen((socket.ip(), 0).into()).await?,
        };
        Ok(())
    }
}

/// Follows the machine's address. The peer dials the members by itself, so it is back before they know where it is.
pub async fn follow_machine(cluster: Arc<Cluster>, mut place: Whereabouts) {
    let mut is_deaf = false;
    loop {
        sleep(LOOK_EVERY).await;
        let state = cluster.state();
        let others = state.members.iter().filter(|it| it.profile.id != cluster.id);
        let others =
            Vec::from_iter(others.filter_map(|it| socket_of(&it.profile.address.parse().ok()?)));
        let has_moved = place.addresses.follow_machine(&others);
        if has_moved {
            place.network.hang_up_all().await;
        }
        if has_moved || is_deaf {
            is_deaf = !place.addresses.listen.ip().is_unspecified()
                && place.listen_again().await.is_err();
            cluster.readdress(place.current());
            if has_moved {
                tracing::info!(
                    event = "address_changed",
                    address = cluster.profile().address,
                    "this machine has another address"
                );
            }
        }
    }
}

/// Keeps the log's addresses of this peer up to date.
pub async fn tell_mesh(cluster: Arc<Cluster>) {
    loop {
        sleep(LOOK_EVERY).await;
        let (state, profile) = (cluster.state(), cluster.profile());
        if cluster.is_member(&state)
            && state.member(cluster.id).is_some_and(|it| it.profile != profile)
        {
            _ = cluster.propose(Command::Readdress(profile)).await;
        }
    }
}

/// While this peer is cut off from a mesh whose members may all have moved, dials `bootstrap` and what mDNS finds.
pub async fn search(cluster: Arc<Cluster>, network: Libp2p, bootstrap: Vec<String>) {
    loop {
        sleep(2 * LOOK_EVERY).await;
        let mut addresses = Vec::new();
        if cluster.problem().is_some() {
            addresses.extend(network.nearby().iter().map(ToString::to_string));
            // Without an id, each dial makes another connection.
            addresses.extend(bootstrap.iter().filter(|_| network.is_alone()).cloned());
        }
        join_all(addresses.iter().map(|it| network.connect(it))).await;
    }
}
