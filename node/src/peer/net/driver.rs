//! The task that owns the libp2p swarm.
//!
//! Every peer is a relay, and has a reservation with each that it is connected to directly. So any two peers
//! with a common neighbour can talk, and nobody has to find out who is behind NAT.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::core::transport::ListenerId;
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, DialError, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, PeerId, Swarm, TransportError, gossipsub, mdns, relay};
use rete_protocol::MemberId;
use rete_protocol::state::MAX_MEMBERS;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::handshake::{self, Unconnected};
use super::keyring::Keyring;
use super::multiaddrs::{multiaddr, peer_in, socket_of};
use super::transport::{Gossip, member_id};

/// Gossipsub applies this to all that it has read and not yet decoded, such as the backlog after a
/// sleep, and breaks the stream beyond it. So it is far above the size of any heartbeat.
const MAX_GOSSIP: usize = 1 << 20;
/// Inbound connections that have not shown the key yet.
const MAX_HANDSHAKES: u32 = 128;
/// Members stay connected however little they have to say.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);
const TOPIC: &str = "rete/heartbeats";
/// The most addresses from mDNS that are kept.
const MAX_NEARBY: usize = 256;
/// After this many failures to reach a peer through relays, they are asked only so often.
const RELAY_TRIES: (u32, Duration) = (3, Duration::from_secs(4));
const TIDY_EVERY: Duration = Duration::from_secs(2);

pub type Dialled = oneshot::Sender<Result<PeerId, Unconnected>>;

pub enum Command {
    /// Connect directly to the peer at this address, which has a socket.
    Dial(Multiaddr, Dialled),
    /// Connect to this peer through any neighbour.
    Relay(PeerId, Dialled),
    /// Listen here, and no longer where it did. The answer is the port.
    Listen(SocketAddr, oneshot::Sender<Option<u16>>),
    /// Close the connections to one peer, or to all.
    HangUp(Option<MemberId>),
    Publish(Vec<u8>),
}

/// What the swarm knows of other peers.
#[derive(Default)]
pub struct View {
    /// For each that it is connected to, the connections and whether each is direct.
    pub links: HashMap<PeerId, HashMap<ConnectionId, bool>>,
    /// The addresses that mDNS has told of. They may be of any libp2p program.
    pub nearby: Vec<Multiaddr>,
}

impl View {
    /// Whether there is a direct connection, if there is any.
    pub fn is_direct(&self, peer: PeerId) -> Option<bool> {
        self.links.get(&peer).map(|it| it.values().any(|&is_direct| is_direct))
    }
}

#[derive(NetworkBehaviour)]
struct Behaviour {
    limits: connection_limits::Behaviour,
    gossip: gossipsub::Behaviour,
    streams: libp2p_stream::Behaviour,
    relay: Toggle<relay::Behaviour>,
    circuits: relay::client::Behaviour,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

pub struct Driver {
    swarm: Swarm<Behaviour>,
    keyring: watch::Receiver<Keyring>,
    gossip: mpsc::Sender<Gossip>,
    pub view: watch::Sender<View>,
    /// Dials under way, each with all who wait for it.
    dials: HashMap<ConnectionId, (Multiaddr, Vec<Dialled>)>,
    listener: Option<(ListenerId, Option<oneshot::Sender<Option<u16>>>)>,
    reservations: HashMap<PeerId, ListenerId>,
    /// How often in a row the relays have been asked for a peer, and when last.
    relay_tries: HashMap<PeerId, (u32, Instant)>,
}

/// The way through a relay that is connected already. It has no address, so libp2p never dials it by itself.
fn circuit(relay: PeerId) -> Multiaddr {
    [Protocol::Memory(0), Protocol::P2p(relay), Protocol::P2pCircuit].into_iter().collect()
}

/// Only peers with the key can connect, so a relay needs no limits but those of a mesh.
fn relay_config() -> relay::Config {
    relay::Config {
        max_reservations: 4 * MAX_MEMBERS,
        max_reservations_per_peer: 16,
        reservation_rate_limiters: Vec::new(),
        max_circuits: 2 * MAX_MEMBERS * MAX_MEMBERS,
        max_circuits_per_peer: 4 * MAX_MEMBERS,
        max_circuit_duration: FOR_EVER,
        max_circuit_bytes: u64::MAX,
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    }
}

fn gossip_config() -> Result<gossipsub::Config> {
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
    Ok(config)
}

impl Driver {
    /// With `mdns`, it announces itself, and asks for others so often.
    pub fn new(
        identity: Keypair,
        keyring: watch::Receiver<Keyring>,
        gossip: mpsc::Sender<Gossip>,
        relays: bool,
        mdns: Option<Duration>,
    ) -> Result<Self> {
        let id = identity.public().to_peer_id();
        let (through_relays, circuits) = relay::client::new(id);
        let transport = handshake::transport(&identity, keyring.clone(), through_relays)?;
        let limits = ConnectionLimits::default().with_max_pending_incoming(Some(MAX_HANDSHAKES));
        let signed = gossipsub::MessageAuthenticity::Signed(identity);
        let mdns = mdns.map(|query_interval| {
            mdns::tokio::Behaviour::new(mdns::Config { query_interval, ..Default::default() }, id)
        });
        let behaviour = Behaviour {
            limits: connection_limits::Behaviour::new(limits),
            gossip: gossipsub::Behaviour::new(signed, gossip_config()?)
                .map_err(|it| anyhow!(it))?,
            streams: libp2p_stream::Behaviour::new(),
            relay: relays.then(|| relay::Behaviour::new(id, relay_config())).into(),
            circuits,
            mdns: mdns
                .transpose()
                .map_err(|error| anyhow!("cannot use mDNS for --discover: {error}"))?
                .into(),
        };
        let config =
            libp2p::swarm::Config::with_tokio_executor().with_idle_connection_timeout(FOR_EVER);
        let mut swarm = Swarm::new(transport, behaviour, id, config);
        swarm.behaviour_mut().gossip.subscribe(&gossipsub::IdentTopic::new(TOPIC))?;
        // A relay serves only once it has an address to tell its clients.
        swarm.add_external_address(Protocol::Memory(0).into());
        let (view, dials, listener, reservations, relay_tries) = Default::default();
        Ok(Self { swarm, keyring, gossip, view, dials, listener, reservations, relay_tries })
    }

    pub fn streams(&self) -> libp2p_stream::Control {
        self.swarm.behaviour().streams.new_control()
    }

    /// Runs until nothing can send it commands.
    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let (mut tidy, mut key) = (interval(TIDY_EVERY), self.keyring.borrow().current());
        tidy.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle_event(event),
                command = commands.recv() => match command {
                    Some(command) => self.handle_command(command),
                    None => return,
                },
                Ok(()) = self.keyring.changed() => {
                    let keyring = self.keyring.borrow().clone();
                    if std::mem::replace(&mut key, keyring.current()) != key {
                        self.hang_up(|id| !keyring.has_member(id));
                    }
                }
                _ = tidy.tick() => {
                    self.relay_tries.retain(|_, (_, last)| last.elapsed() < 4 * RELAY_TRIES.1);
                    self.reserve();
                }
            }
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Dial(address, reply) => {
                // From the listening port, two peers that dial each other at once would get a single
                // TCP connection on which both open the handshake.
                let dial = DialOpts::unknown_peer_id().address(address.clone());
                self.dial(address, dial.allocate_new_port().build(), reply);
            }
            Command::Relay(peer, reply) => self.relay(peer, reply),
            Command::Listen(socket, reply) => {
                self.listener
                    .take()
                    .into_iter()
                    .for_each(|(old, _)| _ = self.swarm.remove_listener(old));
                self.listener =
                    self.swarm.listen_on(multiaddr(socket)).ok().map(|it| (it, Some(reply)));
            }
            Command::HangUp(which) => self.hang_up(|id| which.is_none_or(|it| it == id)),
            Command::Publish(message) => {
                // This fails when the peer is alone, which is no fault.
                let topic = gossipsub::IdentTopic::new(TOPIC);
                _ = self.swarm.behaviour_mut().gossip.publish(topic, message);
            }
        }
    }

    fn hang_up(&mut self, on: impl Fn(MemberId) -> bool) {
        let peers =
            Vec::from_iter(self.swarm.connected_peers().copied().filter(|&it| on(member_id(it))));
        peers.into_iter().for_each(|peer| _ = self.swarm.disconnect_peer_id(peer));
    }

    /// The peers that it is connected to directly.
    fn neighbours(&self) -> Vec<PeerId> {
        let view = self.view.borrow();
        view.links.keys().copied().filter(|&it| view.is_direct(it) == Some(true)).collect()
    }

    fn reserve(&mut self) {
        for relay in self.neighbours() {
            if self.swarm.behaviour().relay.is_enabled()
                && !self.reservations.contains_key(&relay)
                && let Ok(listener) = self.swarm.listen_on(circuit(relay))
            {
                self.reservations.insert(relay, listener);
            }
        }
    }

    fn relay(&mut self, peer: PeerId, reply: Dialled) {
        let address = Multiaddr::from(Protocol::P2p(peer));
        if self.dials.values().all(|(to, _)| *to != address) {
            let (tries, last) = self.relay_tries.entry(peer).or_insert((0, Instant::now()));
            if *tries >= RELAY_TRIES.0 && last.elapsed() < RELAY_TRIES.1 {
                return;
            }
            (*tries, *last) = (tries.saturating_add(1), Instant::now());
        }
        let circuits = self.neighbours().into_iter().map(circuit).collect();
        let dial =
            DialOpts::peer_id(peer).condition(PeerCondition::Disconnected).addresses(circuits);
        self.dial(address, dial.build(), reply);
    }

    fn dial(&mut self, address: Multiaddr, dial: DialOpts, reply: Dialled) {
        if let Some((_, waiting)) = self.dials.values_mut().find(|(to, _)| *to == address) {
            waiting.retain(|it| !it.is_closed());
            return waiting.push(reply);
        }
        let id = dial.connection_id();
        self.dials.insert(id, (address, vec![reply]));
        if let Err(error) = self.swarm.dial(dial) {
            self.finish_dial(id, Err(describe(&error)));
        }
    }

    fn handle_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { connection_id, peer_id, endpoint, .. } => {
                self.link(peer_id, connection_id, !endpoint.is_relayed());
                self.finish_dial(connection_id, Ok(peer_id));
            }
            SwarmEvent::ConnectionClosed { connection_id, peer_id, .. } => {
                self.view.send_modify(|view| {
                    view.links.entry(peer_id).or_default().remove(&connection_id);
                    view.links.retain(|_, connections| !connections.is_empty());
                })
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                self.finish_dial(connection_id, Err(describe(&error)));
            }
            SwarmEvent::IncomingConnectionError { send_back_addr, error, .. } => {
                tracing::debug!("no connection with {send_back_addr}: {error:?}");
            }
            SwarmEvent::NewListenAddr { listener_id, address } => {
                self.finish_listen(listener_id, socket_of(&address).map(|it| it.port()));
            }
            SwarmEvent::ListenerError { listener_id, .. } => self.finish_listen(listener_id, None),
            SwarmEvent::ListenerClosed { listener_id, .. } => {
                self.finish_listen(listener_id, None);
                self.reservations.retain(|_, it| *it != listener_id);
            }
            SwarmEvent::Behaviour(BehaviourEvent::Mdns(event)) => self.view.send_modify(|view| {
                match event {
                    mdns::Event::Discovered(found) => {
                        view.nearby.extend(found.into_iter().map(|it| it.1))
                    }
                    mdns::Event::Expired(gone) => {
                        view.nearby.retain(|it| gone.iter().all(|gone| gone.1 != *it))
                    }
                }
                view.nearby.drain(..view.nearby.len().saturating_sub(MAX_NEARBY));
            }),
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

    /// Notes a new connection. A direct one takes the place of those through relays.
    fn link(&mut self, peer: PeerId, id: ConnectionId, is_direct: bool) {
        self.relay_tries.remove(&peer);
        self.view.send_modify(|view| _ = view.links.entry(peer).or_default().insert(id, is_direct));
        let connections = self.view.borrow().links[&peer].clone();
        if connections.values().any(|&is_direct| is_direct) {
            connections
                .iter()
                .filter(|it| !it.1)
                .for_each(|(&id, _)| _ = self.swarm.close_connection(id));
            self.reserve();
        }
    }

    fn finish_listen(&mut self, id: ListenerId, port: Option<u16>) {
        let reply = self.listener.as_mut().filter(|it| it.0 == id).and_then(|it| it.1.take());
        reply.into_iter().for_each(|reply| _ = reply.send(port));
    }

    fn finish_dial(&mut self, id: ConnectionId, mut result: Result<PeerId, Unconnected>) {
        let Some((address, waiting)) = self.dials.remove(&id) else {
            return;
        };
        if result.as_ref().is_ok_and(|peer| peer_in(&address).is_some_and(|it| it != *peer)) {
            self.swarm.close_connection(id);
            result = Err(Unconnected::Failed(
                "a peer with another id listens there; with --in-memory it changes at each start, \
                 so use its latest ready line or leave out the /p2p/ part"
                    .into(),
            ));
        }
        waiting.into_iter().for_each(|reply| _ = reply.send(result.clone()));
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
