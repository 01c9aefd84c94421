//! The libp2p swarm: connections and gossip, behind a handle that any task can use.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{ConnectionId, DialError, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, PeerId, StreamProtocol, Swarm, TransportError, gossipsub};
use rete_protocol::MemberId;
use tokio::sync::{mpsc, oneshot};

use super::handshake::{self, Unconnected};
use super::{Duplex, Gossip, Transport};
use crate::peer::access::Key;
use crate::peer::addresses::{Addresses, multiaddr};
use crate::peer::options::{peer_address, socket_of};
use crate::secrets::MeshKey;

/// Commands that wait for the swarm, and gossip that waits for its reader.
const QUEUE: usize = 256;
/// Gossipsub applies this to all that it has read and not yet decoded, such as the backlog after a
/// sleep, and breaks the stream beyond it. So it is far above the size of any heartbeat.
const MAX_GOSSIP: usize = 1 << 20;
/// Inbound connections that have not shown the key yet.
const MAX_HANDSHAKES: u32 = 128;
/// Members stay connected however little they have to say.
const IDLE_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const TOPIC: &str = "rete/heartbeats";

type Dialled = oneshot::Sender<Result<PeerId, Unconnected>>;

enum Command {
    Connect(Multiaddr, Dialled),
    Publish(Vec<u8>),
}

#[derive(NetworkBehaviour)]
struct Behaviour {
    limits: connection_limits::Behaviour,
    gossip: gossipsub::Behaviour,
    streams: libp2p_stream::Behaviour,
}

/// A handle to the running swarm.
pub struct Libp2p {
    /// This peer's id.
    pub id: MemberId,
    /// Where others reach it, with its `/p2p/` part.
    pub address: Multiaddr,
    /// The socket that it has bound.
    pub bound: SocketAddr,
    stays_on_loopback: bool,
    streams: libp2p_stream::Control,
    commands: mpsc::Sender<Command>,
}

/// The member that a libp2p identity stands for.
fn member_id(peer: PeerId) -> MemberId {
    MemberId::of(&peer.to_bytes())
}

/// Fails if something listens there. libp2p would share the port with it instead.
fn check_port_is_free(socket: SocketAddr) -> Result<()> {
    let address = multiaddr(socket);
    match TcpListener::bind(socket) {
        Ok(_) => Ok(()),
        Err(error) => bail!(
            "cannot listen for peers on {address}: {error}; \
             choose another port with --listen, or port 0 for any free one"
        ),
    }
}

impl Libp2p {
    /// Starts a swarm with this identity. Gossip from other peers comes out of the receiver.
    pub async fn start(
        identity: Keypair,
        addresses: &Addresses,
        key: &Key,
    ) -> Result<(Self, mpsc::Receiver<Gossip>)> {
        check_port_is_free(addresses.listen)?;
        let listen = multiaddr(addresses.listen);
        let mut swarm = build_swarm(identity, key.secret.clone())?;
        swarm.listen_on(listen.clone()).with_context(|| format!("cannot listen on {listen}"))?;
        let bound = loop {
            match swarm.select_next_some().await {
                SwarmEvent::NewListenAddr { address, .. } => break address,
                SwarmEvent::ListenerClosed { .. } | SwarmEvent::ListenerError { .. } => {
                    bail!("cannot listen on {listen}; choose another address with --listen")
                }
                _ => {}
            }
        };
        let port = socket_of(&bound).context("not a TCP address")?.port();
        let (commands, inbox) = mpsc::channel(QUEUE);
        let (gossip, heard) = mpsc::channel(QUEUE);
        let network = Self {
            id: member_id(*swarm.local_peer_id()),
            bound: (addresses.listen.ip(), port).into(),
            address: addresses.for_peers(port).with(Protocol::P2p(*swarm.local_peer_id())),
            stays_on_loopback: key.is_local,
            streams: swarm.behaviour().streams.new_control(),
            commands,
        };
        tokio::spawn(Driver { swarm, gossip, dials: HashMap::new() }.run(inbox));
        Ok((network, heard))
    }

    /// With the local key only loopback is dialled, whoever supplied the address.
    async fn dial(&self, address: &str) -> Result<(Multiaddr, PeerId)> {
        let address = peer_address(address).map_err(|cause| anyhow!(cause))?;
        let is_local = socket_of(&address).is_some_and(|socket| socket.ip().is_loopback());
        ensure!(
            is_local || !self.stays_on_loopback,
            "it is beyond loopback, and this peer was given no mesh key"
        );
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(Command::Connect(address.clone(), reply)).await;
        let peer = answer.await.context("this peer is stopping")??;
        Ok((address.with_p2p(peer).unwrap_or_else(|it| it), peer))
    }
}

impl Transport for Libp2p {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async { Ok(self.dial(address).await?.0.to_string()) })
    }

    fn open<'a>(
        &'a self,
        address: &'a str,
        protocol: &'static str,
    ) -> BoxFuture<'a, Result<Box<dyn Duplex>>> {
        Box::pin(async move {
            let (_, peer) = self.dial(address).await?;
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
}

fn build_swarm(identity: Keypair, key: MeshKey) -> Result<Swarm<Behaviour>> {
    // An author sends to every peer that it is connected to, which soon is all of them. Relaying
    // only has to introduce newcomers, and each relayed copy costs a signature check.
    let config = gossipsub::ConfigBuilder::default()
        .validation_mode(gossipsub::ValidationMode::Strict)
        .flood_publish(true)
        .mesh_outbound_min(0)
        .mesh_n_low(1)
        .mesh_n(2)
        .mesh_n_high(3)
        .heartbeat_initial_delay(Duration::from_millis(100))
        // A missed heartbeat is not worth offering again, and the offers grow with a backlog.
        .gossip_lazy(0)
        .gossip_factor(0.0)
        .max_transmit_size(MAX_GOSSIP)
        .max_control_message_size(MAX_GOSSIP)
        .build()?;
    let (id, transport) = (identity.public().to_peer_id(), handshake::transport(&identity, key)?);
    let limits = ConnectionLimits::default().with_max_pending_incoming(Some(MAX_HANDSHAKES));
    let signed = gossipsub::MessageAuthenticity::Signed(identity);
    let behaviour = Behaviour {
        limits: connection_limits::Behaviour::new(limits),
        gossip: gossipsub::Behaviour::new(signed, config).map_err(|cause| anyhow!(cause))?,
        streams: libp2p_stream::Behaviour::new(),
    };
    let config = libp2p::swarm::Config::with_tokio_executor();
    let config = config.with_idle_connection_timeout(IDLE_TIMEOUT);
    let mut swarm = Swarm::new(transport, behaviour, id, config);
    swarm.behaviour_mut().gossip.subscribe(&gossipsub::IdentTopic::new(TOPIC))?;
    Ok(swarm)
}

struct Driver {
    swarm: Swarm<Behaviour>,
    gossip: mpsc::Sender<Gossip>,
    /// Dials under way, each with all who wait for it.
    dials: HashMap<ConnectionId, (Multiaddr, Vec<Dialled>)>,
}

impl Driver {
    async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle_event(event),
                command = commands.recv() => match command {
                    Some(Command::Connect(address, reply)) => self.connect(address, reply),
                    Some(Command::Publish(message)) => {
                        // This fails when the peer is alone, which is no fault.
                        let topic = gossipsub::IdentTopic::new(TOPIC);
                        let _ = self.swarm.behaviour_mut().gossip.publish(topic, message);
                    }
                    None => return,
                },
            }
        }
    }

    fn connect(&mut self, address: Multiaddr, reply: Dialled) {
        if let Some(Protocol::P2p(peer)) = address.iter().last()
            && self.swarm.is_connected(&peer)
        {
            let _ = reply.send(Ok(peer));
        } else if let Some((_, waiting)) = self.dials.values_mut().find(|(to, _)| *to == address) {
            waiting.push(reply);
        } else {
            // From the listening port, two peers that dial each other at once would get a single
            // TCP connection on which both open the handshake.
            let dial = DialOpts::unknown_peer_id().address(address.clone());
            let dial = dial.allocate_new_port().build();
            let id = dial.connection_id();
            self.dials.insert(id, (address, vec![reply]));
            if let Err(error) = self.swarm.dial(dial) {
                self.finish_dial(id, Err(describe(&error)));
            }
        }
    }

    fn handle_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { connection_id, peer_id, .. } => {
                self.finish_dial(connection_id, Ok(peer_id));
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                self.finish_dial(connection_id, Err(describe(&error)));
            }
            SwarmEvent::IncomingConnectionError { send_back_addr, error, .. } => {
                tracing::debug!("no connection with {send_back_addr}: {error:?}");
            }
            SwarmEvent::Behaviour(BehaviourEvent::Gossip(gossipsub::Event::Message {
                message: gossipsub::Message { source: Some(author), data, .. },
                ..
            })) => {
                // If the reader lags, the next heartbeat makes up for this one.
                let _ = self.gossip.try_send((member_id(author), data));
            }
            _ => {}
        }
    }

    fn finish_dial(&mut self, id: ConnectionId, result: Result<PeerId, Unconnected>) {
        let Some((address, waiting)) = self.dials.remove(&id) else {
            return;
        };
        let result = result.and_then(|peer| match address.with_p2p(peer) {
            Ok(_) => Ok(peer),
            Err(_) => {
                self.swarm.close_connection(id);
                Err(Unconnected::Failed(
                    "a peer with another id listens there; with --in-memory it changes at each start, \
                     so use its latest ready line or leave out the /p2p/ part"
                        .into(),
                ))
            }
        });
        for reply in waiting {
            let _ = reply.send(result.clone());
        }
    }
}

/// The cause, without the layers of libp2p around it.
fn describe(error: &DialError) -> Unconnected {
    match error {
        DialError::Transport(attempts)
            if let [(_, TransportError::Other(cause))] = &attempts[..] =>
        {
            let known = cause.get_ref().and_then(|inner| inner.downcast_ref()).cloned();
            known.unwrap_or_else(|| Unconnected::Failed(cause.to_string()))
        }
        DialError::LocalPeerId { .. } => {
            Unconnected::Failed("that is this peer's own address".into())
        }
        other => Unconnected::Failed(other.to_string()),
    }
}
