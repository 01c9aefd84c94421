//! The forms of a peer's address: `/ip4|ip6|dns|dns4|dns6/HOST/tcp/PORT`, and `/p2p/ID` after it if that is known.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};

/// A socket as an address.
pub fn multiaddr(socket: SocketAddr) -> Multiaddr {
    Multiaddr::from(socket.ip()).with(Protocol::Tcp(socket.port()))
}

/// The host and the port; nothing for any other form.
pub fn host_and_port(address: &Multiaddr) -> Option<(String, u16)> {
    let parts: Vec<_> = address.iter().collect();
    let ([host, Protocol::Tcp(port)] | [host, Protocol::Tcp(port), Protocol::P2p(_)]) = &parts[..]
    else {
        return None;
    };
    let host = match host {
        Protocol::Ip4(ip) => ip.to_string(),
        Protocol::Ip6(ip) => ip.to_string(),
        Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => name.to_string(),
        _ => return None,
    };
    Some((host, *port))
}

/// `HOST:PORT`, as in a URL.
pub fn authority(host: &str, port: u16) -> String {
    host.parse().map_or_else(
        |_| format!("{host}:{port}"),
        |ip: IpAddr| SocketAddr::new(ip, port).to_string(),
    )
}

/// The socket, unless the host is a name.
pub fn socket_of(address: &Multiaddr) -> Option<SocketAddr> {
    let (host, port) = host_and_port(address)?;
    Some(SocketAddr::new(host.parse().ok()?, port))
}

/// The id at its end.
pub fn peer_in(address: &Multiaddr) -> Option<PeerId> {
    if let Protocol::P2p(peer) = address.iter().last()? { Some(peer) } else { None }
}

/// The same host with this port, and no id.
pub fn with_port(address: &Multiaddr, port: u16) -> Multiaddr {
    address.iter().take(1).chain([Protocol::Tcp(port)]).collect()
}

/// The sockets that it stands for now. For a name, this waits for the system's resolver.
pub fn resolve(address: &Multiaddr) -> io::Result<Vec<SocketAddr>> {
    let found = host_and_port(address).ok_or(io::ErrorKind::InvalidInput)?.to_socket_addrs()?;
    let fits = |socket: &SocketAddr| match address.iter().next() {
        Some(Protocol::Dns4(_)) => socket.is_ipv4(),
        Some(Protocol::Dns6(_)) => socket.is_ipv6(),
        _ => true,
    };
    let sockets = Vec::from_iter(found.filter(fits));
    if sockets.is_empty() {
        Err(io::Error::other("it has no address of that kind"))
    } else {
        Ok(sockets)
    }
}
