//! A handle to the libp2p swarm that any task can use, and the ways in which it reaches a peer.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::future::{BoxFuture, select_ok};
use futures::stream::BoxStream;
use libp2p::identity::Keypair;
use libp2p::{Multiaddr, PeerId, StreamProtocol};
use rete_protocol::MemberId;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::driver::{Command, Dialled, Driver, View};
use super::keyring::Keyring;
use super::multiaddrs::{multiaddr, peer_in, resolve, socket_of};
use super::transport::{Duplex, Gossip, Transport, member_id};
use crate::peer::lock::lock;

/// Commands that wait for the swarm, and gossip that waits for its reader.
const QUEUE: usize = 256;
/// How long a direct dial may take before relays are asked as well.
const HEAD_START: Duration = Duration::from_millis(500);
/// How often a peer that is reached through a relay is dialled directly.
const UPGRADE_EVERY: Duration = Duration::from_secs(15);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(8);
/// The most addresses of one name that are dialled.
const MAX_RESOLVED: usize = 8;

/// How a swarm treats other peers.
pub struct Reach {
    pub keyring: watch::Receiver<Keyring>,
    /// With the user's own key, only loopback is dialled, whoever supplied the address.
    pub stays_on_loopback: bool,
    /// If it is to announce itself by mDNS, how often it asks for others.
    pub mdns: Option<Duration>,
}

/// A handle to the running swarm, which ends with the last of its clones.
#[derive(Clone)]
pub struct Libp2p {
    /// This peer's id.
    pub peer: PeerId,
    stays_on_loopback: bool,
    streams: libp2p_stream::Control,
    commands: mpsc::Sender<Command>,
    view: watch::Receiver<View>,
    /// When each peer behind a relay was last dialled directly.
    upgrades: Arc<Mutex<HashMap<PeerId, Instant>>>,
}

impl Libp2p {
    /// Starts a swarm with this identity, which does not listen yet. Gossip from other peers comes out of the receiver.
    pub fn start(identity: Keypair, reach: Reach) -> Result<(Self, mpsc::Receiver<Gossip>)> {
        let ((commands, inbox), (gossip, heard)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let (peer, Reach { keyring, stays_on_loopback, mdns }) =
            (identity.public().to_peer_id(), reach);
        let driver = Driver::new(identity, keyring, gossip, !stays_on_loopback, mdns)?;
        let (streams, view, upgrades) = (driver.streams(), driver.view.subscribe(), Arc::default());
        tokio::spawn(driver.run(inbox));
        Ok((Self { peer, stays_on_loopback, streams, commands, view, upgrades }, heard))
    }

    pub fn id(&self) -> MemberId {
        member_id(self.peer)
    }

    /// Listens there and nowhere else, and gives the socket that it has bound.
    pub async fn listen(&self, socket: SocketAddr) -> Result<SocketAddr> {
        let (address, (reply, answer)) = (multiaddr(socket), oneshot::channel());
        // libp2p would share the port with whatever listens there.
        if let Err(error) = TcpListener::bind(socket) {
            bail!(
                "cannot listen for peers on {address}: {error}; \
                 choose another port with --listen, or port 0 for any free one"
            );
        }
        _ = self.commands.send(Command::Listen(socket, reply)).await;
        let port = answer.await.ok().flatten();
        let port = port.with_context(|| {
            format!("cannot listen on {address}; choose another address with --listen")
        })?;
        Ok((socket.ip(), port).into())
    }

    /// Closes all connections.
    pub async fn hang_up_all(&self) {
        _ = self.commands.send(Command::HangUp(None)).await;
    }

    /// Whether it is connected to nobody.
    pub fn is_alone(&self) -> bool {
        self.view.borrow().links.is_empty()
    }

    /// The addresses that mDNS has told of.
    pub fn nearby(&self) -> Vec<Multiaddr> {
        self.view.borrow().nearby.clone()
    }

    async fn ask(&self, command: impl FnOnce(Dialled) -> Command) -> Result<PeerId> {
        let (reply, answer) = oneshot::channel();
        _ = self.commands.send(command(reply)).await;
        Ok(answer.await.context("it cannot be dialled now")??)
    }

    /// A name is resolved each time, as its addresses may change.
    async fn dial_directly(&self, address: &Multiaddr) -> Result<PeerId> {
        let mut sockets = match socket_of(address) {
            Some(socket) => vec![socket],
            None => {
                let owned = address.clone();
                let resolved =
                    timeout(RESOLVE_TIMEOUT, tokio::task::spawn_blocking(move || resolve(&owned)));
                let resolved =
                    resolved.await.ok().context("the resolver of names does not answer")??;
                resolved.map_err(|error| anyhow!("its name cannot be resolved: {error}"))?
            }
        };
        sockets.retain(|it| {
            !it.ip().is_unspecified() && (it.ip().is_loopback() || !self.stays_on_loopback)
        });
        if sockets.is_empty() {
            bail!("it is beyond loopback, and this peer was given no mesh key");
        }
        let dials = sockets.into_iter().take(MAX_RESOLVED).map(|socket| {
            let target = multiaddr(socket).iter().chain(address.iter().skip(2)).collect();
            Box::pin(self.ask(|reply| Command::Dial(target, reply)))
        });
        Ok(select_ok(Vec::from_iter(dials)).await?.0)
    }

    /// If neither way works, the direct one tells why.
    async fn dial_either_way(&self, address: &Multiaddr, peer: PeerId) -> Result<PeerId> {
        let mut direct = pin!(self.dial_directly(address));
        let mut relayed = pin!(self.ask(|reply| Command::Relay(peer, reply)));
        let failure = match timeout(HEAD_START, &mut direct).await {
            Ok(result) => result,
            Err(_) => tokio::select! {
                result = &mut direct => result,
                result = &mut relayed => return if result.is_ok() { result } else { direct.await },
            },
        };
        if failure.is_ok() || self.stays_on_loopback { failure } else { relayed.await.or(failure) }
    }

    /// Any connection to the peer will do, also one that it has made itself from another address.
    async fn reach(&self, address: &Multiaddr) -> Result<PeerId> {
        let Some(peer) = peer_in(address) else { return self.dial_directly(address).await };
        let mut view = self.view.clone();
        let is_direct = view.borrow().is_direct(peer);
        if is_direct == Some(false) {
            self.upgrade(address, peer);
        }
        tokio::select! {
            biased;
            true = async { view.wait_for(|it| it.links.contains_key(&peer)).await.is_ok() } => Ok(peer),
            result = self.dial_either_way(address, peer) => result,
        }
    }

    fn upgrade(&self, address: &Multiaddr, peer: PeerId) {
        let mut upgrades = lock(&self.upgrades);
        upgrades.retain(|_, last| last.elapsed() < UPGRADE_EVERY);
        upgrades.entry(peer).or_insert_with(|| {
            let (network, address) = (self.clone(), address.clone());
            tokio::spawn(async move { network.dial_directly(&address).await });
            Instant::now()
        });
    }
}

impl Transport for Libp2p {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async {
            let address: Multiaddr = address.parse()?;
            let peer = self.reach(&address).await?;
            Ok(address.with_p2p(peer).unwrap_or_else(|it| it).to_string())
        })
    }

    fn open<'a>(
        &'a self,
        address: &'a str,
        protocol: &'static str,
    ) -> BoxFuture<'a, Result<Box<dyn Duplex>>> {
        Box::pin(async move {
            let peer = self.reach(&address.parse()?).await?;
            let stream =
                self.streams.clone().open_stream(peer, StreamProtocol::new(protocol)).await?;
            Ok(Box::new(stream) as _)
        })
    }

    fn accept(
        &self,
        protocol: &'static str,
    ) -> Result<BoxStream<'static, (MemberId, Box<dyn Duplex>)>> {
        let incoming = self.streams.clone().accept(StreamProtocol::new(protocol))?;
        Ok(incoming.map(|(peer, stream)| (member_id(peer), Box::new(stream) as _)).boxed())
    }

    fn publish(&self, message: Vec<u8>) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = self.commands.send(Command::Publish(message)).await })
    }

    fn jitter(&self) -> Duration {
        Duration::from_millis(rand::random_range(1..=10))
    }

    fn relayed(&self) -> Vec<MemberId> {
        let view = self.view.borrow();
        view.links
            .keys()
            .filter(|&&it| view.is_direct(it) == Some(false))
            .map(|&it| member_id(it))
            .collect()
    }

    fn hang_up(&self, id: MemberId) {
        _ = self.commands.try_send(Command::HangUp(Some(id)));
    }
}
