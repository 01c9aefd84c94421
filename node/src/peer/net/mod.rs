//! How bytes get to other peers. Nothing here knows what a program is.

mod driver;
pub mod handshake;
pub mod keyring;
pub mod multiaddrs;
pub mod rpc;
pub mod stream;
pub mod swarm;
pub mod transport;
