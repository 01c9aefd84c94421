//! Where a peer listens, and which address it gives to others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result, bail};
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

use super::Options;
use super::api::PeerStatus;
use super::options::socket_of;
use crate::Failure;

const FOUNDER_PORT: u16 = 4001;
/// How the names of interfaces begin that lead only to containers and virtual machines.
const INNER_INTERFACES: [&str; 6] = ["docker", "br-", "virbr", "veth", "vmnet", "podman"];

/// A peer's addresses for other peers. Port 0 stands for the one that it will get.
pub struct Addresses {
    /// Where it listens.
    pub listen: SocketAddr,
    advertise: SocketAddr,
    /// The first bootstrap peer that is not on loopback.
    remote: Option<SocketAddr>,
}

impl Addresses {
    /// Stays on loopback unless `--listen` or a bootstrap address is elsewhere.
    pub fn choose(options: &Options) -> Result<Self> {
        let remotes =
            || options.bootstrap.iter().filter_map(socket_of).filter(|it| !it.ip().is_loopback());
        let remote = remotes().find(|&it| route_to(it).is_ok()).or_else(|| remotes().next());
        let usual = (Ipv4Addr::LOCALHOST, FOUNDER_PORT).into();
        let listen = match (options.listen.as_ref().and_then(socket_of), remote) {
            (Some(listen), _) => listen,
            (None, Some(remote)) => (route_to(remote)?, 0).into(),
            (None, None) if options.bootstrap.is_empty() && TcpListener::bind(usual).is_ok() => {
                usual
            }
            (None, None) => (Ipv4Addr::LOCALHOST, 0).into(),
        };
        let advertise = match options.advertise {
            Some(given) if listen.ip().is_loopback() && !given.ip().is_loopback() => {
                bail!(Failure::Usage(format!(
                    "this peer listens on loopback, so nobody would reach it at {}; \
                     add --listen /ip4/0.0.0.0/tcp/{FOUNDER_PORT}",
                    given.ip()
                )))
            }
            Some(given) => given,
            None => (usable(listen.ip(), remote), 0).into(),
        };
        Ok(Self { listen, advertise, remote })
    }

    /// A free port on loopback, for a swarm that only dials.
    pub fn passing() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self { listen, advertise: listen, remote: None }
    }

    /// Whether this peer listens or dials beyond loopback.
    pub fn leaves_loopback(&self) -> bool {
        !self.listen.ip().is_loopback() || self.remote.is_some()
    }

    /// What other peers dial, once this one listens on `port`.
    pub fn for_peers(&self, port: u16) -> Multiaddr {
        let port = if self.advertise.port() == 0 { port } else { self.advertise.port() };
        multiaddr((self.advertise.ip(), port).into())
    }

    /// What clients connect to, when this peer listens for them at `bound`.
    pub fn for_clients(&self, bound: SocketAddr) -> SocketAddr {
        let (ip, known) = (bound.ip(), self.advertise.ip());
        let fits = ip.is_unspecified() && !known.is_loopback() && known.is_ipv4() == ip.is_ipv4();
        (if fits { known } else { usable(ip, self.remote) }, bound.port()).into()
    }
}

/// A socket as `/ip4|ip6/HOST/tcp/PORT`.
pub fn multiaddr(socket: SocketAddr) -> Multiaddr {
    Multiaddr::from(socket.ip()).with(Protocol::Tcp(socket.port()))
}

/// The socket in a member's address.
pub fn socket_in(address: &str) -> Option<SocketAddr> {
    socket_of(&address.parse().ok()?)
}

/// Whether a member's address can be dialled from other machines.
pub fn is_beyond_loopback(address: &str) -> bool {
    socket_in(address).is_some_and(|socket| !socket.ip().is_loopback())
}

/// Warns of members that only their own machine can dial, in a mesh that is open to others.
pub fn warn_of_hidden(members: &[PeerStatus]) {
    let live = members.iter().filter(|member| member.alive);
    let (open, hidden): (Vec<_>, Vec<_>) = live.partition(|it| is_beyond_loopback(&it.p2p));
    if let (Some(open), Some(hidden)) = (open.first(), hidden.first()) {
        tracing::warn!(
            "peer `{}` listens on loopback, where other machines cannot reach it as they can `{}`; \
             start it with the command that `rete invite` prints",
            hidden.name,
            open.name
        );
    }
}

/// `ip`, or one of this machine's addresses if it stands for all of them.
fn usable(ip: IpAddr, remote: Option<SocketAddr>) -> IpAddr {
    if !ip.is_unspecified() {
        return ip;
    }
    let remote = remote.filter(|remote| remote.is_ipv4() == ip.is_ipv4());
    let found = remote.and_then(|it| route_to(it).ok()).or_else(|| best_interface(ip.is_ipv4()));
    found.unwrap_or_else(|| {
        tracing::warn!("this machine has no network address; if it has, give it with --advertise");
        if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
    })
}

/// This machine's address on the way to `remote`. Connecting a UDP socket sends nothing.
fn route_to(remote: SocketAddr) -> Result<IpAddr> {
    let any: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket
        .connect(remote)
        .with_context(|| format!("cannot reach the bootstrap peer at {}", multiaddr(remote)))?;
    Ok(socket.local_addr()?.ip())
}

/// The address that other machines are most likely to reach.
fn best_interface(ipv4: bool) -> Option<IpAddr> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let default = default_interface(&routes);
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let best = interfaces.filter(|it| it.ip().is_ipv4() == ipv4 && !it.is_loopback());
    // An IPv6 link-local address is of no use without a zone, which a multiaddr here cannot have.
    let best = best.filter(|it| ipv4 || !it.is_link_local()).min_by_key(|it| {
        let inner = INNER_INTERFACES.iter().any(|prefix| it.name.starts_with(prefix));
        (Some(&*it.name) != default, !it.is_oper_up(), inner, it.is_link_local())
    });
    best.map(|it| it.ip())
}

/// The interface of the cheapest default route in Linux's routing table.
fn default_interface(routes: &str) -> Option<&str> {
    let defaults =
        routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse::<u32>().ok()?, name))
            }
            _ => None,
        });
    defaults.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn choose(args: &str) -> Result<Addresses> {
        Addresses::choose(&Options::parse_from(format!("rete-peer {args}").split_whitespace()))
    }

    #[test]
    fn a_peer_stays_on_loopback_unless_told() {
        for args in ["--listen /ip6/::1/tcp/0", "--bootstrap /ip4/127.0.0.1/tcp/9"] {
            assert!(!choose(args).unwrap().leaves_loopback(), "{args}");
        }
        let refusal = choose("--bootstrap /ip4/127.0.0.1/tcp/9 --advertise 192.0.2.7").err();
        assert!(refusal.unwrap().to_string().contains("--listen"));
    }

    #[test]
    fn the_advertised_address_can_be_given_with_or_without_a_port() {
        let any = "--listen /ip4/0.0.0.0/tcp/0 --advertise";
        let addresses = choose(&format!("{any} 192.0.2.7")).unwrap();
        assert!(addresses.leaves_loopback());
        assert_eq!(addresses.for_peers(5).to_string(), "/ip4/192.0.2.7/tcp/5");
        for (bound, told) in [("0.0.0.0:6", "192.0.2.7:6"), ("127.0.0.1:6", "127.0.0.1:6")] {
            assert_eq!(addresses.for_clients(bound.parse().unwrap()).to_string(), told);
        }
        let forwarded = choose(&format!("{any} /ip4/192.0.2.7/tcp/8")).unwrap();
        assert_eq!(forwarded.for_peers(5).to_string(), "/ip4/192.0.2.7/tcp/8");
    }

    #[test]
    fn the_cheapest_default_route_names_the_interface() {
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                      docker0 000011AC 00000000 0001 0 0 0 0000FFFF 0 0 0\n\
                      wlan0 00000000 010200C0 0003 0 0 600 00000000 0 0 0\n\
                      eth0 00000000 010200C0 0003 0 0 100 00000000 0 0 0\n";
        assert_eq!(default_interface(routes), Some("eth0"));
        assert_eq!(default_interface(""), None);
    }
}
