//! From a TCP connection to one that carries streams and gossip, for those who have the key.
//!
//! 1. Both sides send a preface in the clear, so that a mismatch can be named.
//! 2. Noise authenticates their ids. Its prologue comes from the key, so a wrong one fails here.
//! 3. A prologue is no formal pre-shared key, so each side then answers the other's challenge.
//!
//! The swarm learns of a connection only after all three.

use std::io;
use std::time::Duration;

use futures::future::Either;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::Boxed;
use libp2p::core::transport::timeout::{TransportTimeout, TransportTimeoutError};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::identity::Keypair;
use libp2p::{PeerId, Transport, noise, tcp, yamux};
use rete_protocol::frame::{FrameError, VERSION};
use socket2::{SockRef, TcpKeepalive};

use super::Duplex;
use crate::secrets::MeshKey;

/// How long connecting and the whole handshake may take.
const TIMEOUT: Duration = Duration::from_secs(8);
/// How long a connection may be quiet before the kernel asks whether its other end is there.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// The preface is this, the wire version, and 1 or 0 for having a key. No version may change that.
const MAGIC: [u8; 4] = *b"rete";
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

/// TCP with the handshake. The inner error of a failed dial is an [`Unconnected`].
pub fn transport(identity: &Keypair, key: MeshKey) -> anyhow::Result<Boxed<Connection>> {
    let prologue = key.derive(PROLOGUE).to_vec();
    let side = Side {
        id: identity.public().to_peer_id(),
        noise: noise::Config::new(identity)?.with_prologue(prologue),
        key,
    };
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    let shaken = tcp.and_then(move |socket, end| side.shake_hands(socket, end.is_dialer()));
    let explained = TransportTimeout::new(shaken, TIMEOUT).map_err(|error| match error {
        TransportTimeoutError::Other(cause) => cause.either(Unconnected::from, |it| it),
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
    key: MeshKey,
}

impl Side {
    async fn shake_hands(
        self,
        mut socket: tcp::tokio::TcpStream,
        dials: bool,
    ) -> Result<Connection, Unconnected> {
        break_when_silent(&SockRef::from(&socket.0))?;
        exchange_prefaces(&mut socket).await?;
        let secured = match dials {
            true => Either::Left(self.noise.upgrade_outbound(socket, "")),
            false => Either::Right(self.noise.upgrade_inbound(socket, "")),
        };
        let (other, mut stream) = secured.await.map_err(|error| match error {
            noise::Error::Io(error) if error.kind() != io::ErrorKind::InvalidData => error.into(),
            noise::Error::Io(_) => Mismatch::KeyWrong.into(),
            other => Unconnected::failed(other),
        })?;
        challenge(&mut stream, &self.key, self.id, other).await?;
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
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(rete_protocol::liveness::SILENCE_LIMIT))?;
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
