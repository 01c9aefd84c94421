//! From a connection, by TCP or through a relay, to one that carries streams and gossip, for those who have the key.
//!
//! 1. Both sides send a preface in the clear, so that a mismatch can be named.
//! 2. They find the newest key that both have.
//! 3. Noise authenticates their ids, with a prologue that comes from that key.
//! 4. A prologue is no formal pre-shared key, so each side then answers the other's challenge.
//! 5. Each says whether it lets the other in with that key.
//!
//! The swarm learns of a connection only after all five.

use std::io;
use std::time::Duration;

use futures::future::Either;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::Boxed;
use libp2p::core::transport::timeout::{TransportTimeout, TransportTimeoutError};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::identity::Keypair;
use libp2p::{PeerId, Transport, noise, relay, tcp, yamux};
use rete_protocol::frame::{FrameError, VERSION};
use rete_protocol::liveness::SILENCE_LIMIT;
use rete_protocol::state::MAX_KEYS;
use socket2::{SockRef, TcpKeepalive};
use tokio::sync::watch;

use super::keyring::Keyring;
use super::transport::{Duplex, member_id};
use crate::platform;
use crate::secrets::MeshKey;

/// How long connecting and the whole handshake may take.
const TIMEOUT: Duration = Duration::from_secs(8);
/// How long a connection may be quiet before the kernel asks whether its other end is there.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// The preface is this, the wire version, and 1 or 0 for having a key. No version may change that.
const MAGIC: [u8; 4] = *b"rete";
const TAG_BYTES: usize = 16;
const TAG: &str = "rete mesh key: tag";
const PROLOGUE: &str = "rete mesh key: noise prologue";
const PROOF: &str = "rete mesh key: proof of membership";

/// Why two peers cannot be in one mesh. Dialling again will not help.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("{}", FrameError::Version(*.0))]
    Version(u8),
    #[error("it is of an earlier release, and has no mesh key; start it again with this one")]
    Keyless,
    #[error(
        "it has another mesh key; `rete invite` on a member prints a command with the right one"
    )]
    KeyWrong,
    #[error(
        "the mesh key has been changed, and this peer is not a member; `rete invite` on a member prints a command with the new one"
    )]
    KeyChanged,
}

/// Why there is no connection.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unconnected {
    #[error(transparent)]
    Refused(#[from] Mismatch),
    #[error("{0}")]
    Failed(String),
}

impl Unconnected {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<io::Error> for Unconnected {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::failed("it closed the connection"),
            _ => Self::failed(error),
        }
    }
}

/// TCP and relayed circuits, with the handshake. The inner error of a failed dial is an [`Unconnected`].
pub fn transport(
    identity: &Keypair,
    keyring: watch::Receiver<Keyring>,
    circuits: relay::client::Transport,
) -> anyhow::Result<Boxed<Connection>> {
    let side =
        Side { id: identity.public().to_peer_id(), noise: noise::Config::new(identity)?, keyring };
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    let either = circuits
        .or_transport(tcp)
        .map_err(|error| error.either(Unconnected::failed, Unconnected::from));
    let shaken = either.and_then(move |socket, end| async move {
        if let Either::Right(socket) = &socket {
            break_when_silent(&SockRef::from(&socket.0))?;
        }
        side.shake_hands(socket, end.is_dialer()).await
    });
    let explained = TransportTimeout::new(shaken, TIMEOUT).map_err(|error| match error {
        TransportTimeoutError::Other(cause) => cause.into_inner(),
        _ => Unconnected::failed("it does not answer"),
    });
    Ok(explained.boxed())
}

type Connection = (PeerId, StreamMuxerBox);

/// This peer's part in a handshake.
#[derive(Clone)]
struct Side {
    id: PeerId,
    noise: noise::Config,
    keyring: watch::Receiver<Keyring>,
}

impl Side {
    async fn shake_hands(
        self,
        mut socket: impl Duplex + 'static,
        dials: bool,
    ) -> Result<Connection, Unconnected> {
        exchange_prefaces(&mut socket).await?;
        let keys = Vec::from_iter(self.keyring.borrow().keys());
        let key = common_key(&mut socket, keys).await?;
        let noise = self.noise.with_prologue(key.derive(PROLOGUE).to_vec());
        let secured = match dials {
            true => Either::Left(noise.upgrade_outbound(socket, "")),
            false => Either::Right(noise.upgrade_inbound(socket, "")),
        };
        let (other, mut stream) = secured.await.map_err(|error| match error {
            noise::Error::Io(error) if error.kind() != io::ErrorKind::InvalidData => error.into(),
            noise::Error::Io(_) => Mismatch::KeyWrong.into(),
            other => Unconnected::failed(other),
        })?;
        challenge(&mut stream, &key, self.id, other).await?;
        let admits = || self.keyring.borrow().admits(member_id(other), &key);
        let [is_admitted] = swap(&mut stream, [u8::from(admits())]).await?;
        if is_admitted == 0 {
            return Err(Mismatch::KeyChanged.into());
        } else if !admits() {
            return Err(Unconnected::failed("it has a former mesh key, and is not a member"));
        }
        let muxer = match dials {
            true => yamux::Config::default().upgrade_outbound(stream, "").await?,
            false => yamux::Config::default().upgrade_inbound(stream, "").await?,
        };
        Ok((other, StreamMuxerBox::new(muxer)))
    }
}

/// TCP doubles its wait after each loss, so a connection that has sat through a partition would
/// stay mute for as long again. One that breaks is dialled afresh.
fn break_when_silent(socket: &SockRef) -> io::Result<()> {
    platform::break_after(socket, SILENCE_LIMIT)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_AFTER))
}

/// Sends `mine`, and reads as much from the other side.
async fn swap<const N: usize>(stream: &mut impl Duplex, mine: [u8; N]) -> io::Result<[u8; N]> {
    stream.write_all(&mine).await?;
    stream.flush().await?;
    let mut theirs = [0; N];
    stream.read_exact(&mut theirs).await?;
    Ok(theirs)
}

async fn exchange_prefaces(stream: &mut impl Duplex) -> Result<(), Unconnected> {
    let [a, b, c, d] = MAGIC;
    let [magic @ .., version, has_key] = swap(stream, [a, b, c, d, VERSION, 1]).await?;
    match has_key {
        _ if magic != MAGIC => Err(Unconnected::failed("it is not the p2p port of a rete peer")),
        _ if version != VERSION => Err(Mismatch::Version(version).into()),
        0 => Err(Mismatch::Keyless.into()),
        _ => Ok(()),
    }
}

/// Each side sends a random salt and a salted hash of each of its keys, padded with random bytes.
async fn common_key(stream: &mut impl Duplex, keys: Vec<MeshKey>) -> Result<MeshKey, Unconnected> {
    let tag =
        |key: &MeshKey, salt: &[u8]| <[u8; 32]>::from(blake3::keyed_hash(&key.derive(TAG), salt));
    let mut mine: [u8; TAG_BYTES * (1 + MAX_KEYS)] = rand::random();
    let (salt, tags) = mine.split_at_mut(TAG_BYTES);
    for (place, key) in tags.chunks_mut(TAG_BYTES).zip(&keys) {
        place.copy_from_slice(&tag(key, salt)[..TAG_BYTES]);
    }
    let theirs = swap(stream, mine).await?;
    let (salt, tags) = theirs.split_at(TAG_BYTES);
    let is_common = |key: &MeshKey| tags.chunks(TAG_BYTES).any(|it| tag(key, salt).starts_with(it));
    Ok(keys.into_iter().find(is_common).ok_or(Mismatch::KeyWrong)?)
}

/// A proof names who gives it and who asked, so it can be neither relayed nor sent back.
async fn challenge(
    stream: &mut impl Duplex,
    key: &MeshKey,
    me: PeerId,
    other: PeerId,
) -> Result<(), Unconnected> {
    let prove = |prover: PeerId, asker: PeerId, question: [u8; 32]| {
        let text = [&question[..], &prover.to_bytes(), &asker.to_bytes()].concat();
        blake3::keyed_hash(&key.derive(PROOF), &text)
    };
    let question = rand::random();
    let asked = swap(stream, question).await?;
    let answer = swap(stream, prove(me, other, asked).into()).await?;
    // A hash compares in constant time.
    if prove(other, me, question) == answer { Ok(()) } else { Err(Mismatch::KeyWrong.into()) }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// Whether each of two sides, with its key, its id and the id that it sees, accepts the other.
    async fn accepted(sides: [(&MeshKey, PeerId, PeerId); 2]) -> (bool, bool) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let far = listener.accept().await.unwrap().0;
        let run = async |socket, (key, me, other)| {
            challenge(&mut tcp::tokio::TcpStream(socket), key, me, other).await.is_ok()
        };
        tokio::join!(run(near, sides[0]), run(far, sides[1]))
    }

    #[tokio::test]
    async fn a_proof_holds_for_one_key_and_one_pair_of_peers() {
        let (key, wrong) = (MeshKey::random(), MeshKey::random());
        let [a, b, relay] = [(); 3].map(|()| Keypair::generate_ed25519().public().to_peer_id());
        assert_eq!(accepted([(&key, a, b), (&key, b, a)]).await, (true, true));
        assert_eq!(accepted([(&key, a, b), (&wrong, b, a)]).await, (false, false));
        assert_eq!(accepted([(&key, a, relay), (&key, b, relay)]).await, (false, false));
    }
}
