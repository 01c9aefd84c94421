//! What a peer needs of a network.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{AsyncRead, AsyncWrite};
use rete_protocol::MemberId;

/// A gossip message, and the peer whose signature it bears.
pub type Gossip = (MemberId, Vec<u8>);

/// A reliable stream of bytes in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Connections, streams and gossip: libp2p, or a simulation of it.
pub trait Transport: Send + Sync {
    /// Dials the peer at `address` unless it is connected already. Gives its full address.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<String>>;

    /// Opens a stream to the peer at `address`, which is connected.
    fn open<'a>(
        &'a self,
        address: &'a str,
        protocol: &'static str,
    ) -> BoxFuture<'a, Result<Box<dyn Duplex>>>;

    /// The streams that other peers open with this protocol from now on.
    fn accept(
        &self,
        protocol: &'static str,
    ) -> Result<BoxStream<'static, (MemberId, Box<dyn Duplex>)>>;

    /// Signs a message and gossips it, if there is anyone to hear it.
    fn publish(&self, message: Vec<u8>) -> BoxFuture<'_, ()>;

    /// A short wait, which sets this peer's next try apart from those of others.
    fn jitter(&self) -> Duration;

    /// The peers that it reaches only through another.
    fn relayed(&self) -> Vec<MemberId> {
        Vec::new()
    }

    /// Closes the connections to a peer, so that it is dialled afresh.
    fn hang_up(&self, _: MemberId) {}
}

/// The member that a libp2p identity stands for.
pub fn member_id(peer: libp2p::PeerId) -> MemberId {
    MemberId::of(&peer.to_bytes())
}

/// A handle to this peer's transport.
pub type Network = Arc<dyn Transport>;
