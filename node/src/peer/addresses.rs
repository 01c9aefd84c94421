//! Where a peer listens, and which address it gives to others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Result, bail};
use if_addrs::Interface;
use libp2p::Multiaddr;

use super::net::multiaddrs::{authority, host_and_port, multiaddr, resolve, socket_of, with_port};
use super::options::Options;
use crate::Failure;
use crate::api::{PeerStatus, is_loopback_host, remote_host};

const FOUNDER_PORT: u16 = 4001;
/// Addresses that are kept for examples, so only a default route leads to them.
const FAR_AWAY: (Ipv4Addr, Ipv6Addr) =
    (Ipv4Addr::new(203, 0, 113, 1), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
/// How the names of interfaces begin that lead only to containers and virtual machines.
const INNER_INTERFACES: [&str; 6] = ["docker", "br-", "virbr", "veth", "vmnet", "podman"];

/// A peer's addresses for other peers.
pub struct Addresses {
    /// Where it listens. Port 0 stands for the one that it will get.
    pub listen: SocketAddr,
    /// What it was told to advertise. Port 0 stands for the one that it listens on.
    given: Option<Multiaddr>,
    /// This machine's address, and the one that it had when the peer started.
    own: IpAddr,
    first: IpAddr,
    /// Whether a bootstrap peer is not on loopback.
    has_remote: bool,
    /// The sockets of those, as far as their names are known.
    remotes: Vec<SocketAddr>,
}

impl Addresses {
    /// Stays on loopback unless `--listen` or a bootstrap address is elsewhere.
    pub fn choose(options: &Options) -> Result<Self> {
        let resolved = Vec::from_iter(options.bootstrap.iter().map(resolve));
        let remotes = resolved.iter().flatten().flatten().filter(|it| !it.ip().is_loopback());
        let remotes = Vec::from_iter(remotes.copied());
        let has_remote =
            !remotes.is_empty() || resolved.iter().any(Result::is_err) || options.discover;
        let (usual, loopback) =
            ((Ipv4Addr::LOCALHOST, FOUNDER_PORT).into(), Ipv4Addr::LOCALHOST.into());
        let listen = match options.listen.as_ref().and_then(socket_of) {
            Some(listen) => listen,
            None if has_remote => (outward(None, &remotes).unwrap_or(loopback), 0).into(),
            None if options.bootstrap.is_empty() && TcpListener::bind(usual).is_ok() => usual,
            None => (loopback, 0).into(),
        };
        let given = options.advertise.clone();
        if let Some((host, _)) = given.as_ref().and_then(host_and_port)
            && listen.ip().is_loopback()
            && !is_loopback_host(&host)
        {
            bail!(Failure::Usage(format!(
                "this peer listens on loopback, so nobody would reach it at {host}; \
                 add --listen /ip4/0.0.0.0/tcp/{FOUNDER_PORT}"
            )))
        }
        let own = usable(listen.ip(), &remotes);
        if listen.ip().is_unspecified() && own.is_loopback() && given.is_none() {
            tracing::warn!(
                "this machine has no network address; if it has, give it with --advertise"
            );
        }
        Ok(Self { listen, given, own, first: own, has_remote, remotes })
    }

    /// Whether this peer listens or dials beyond loopback.
    pub fn leaves_loopback(&self) -> bool {
        !self.listen.ip().is_loopback() || self.has_remote
    }

    /// What other peers dial, without this peer's id.
    pub fn for_peers(&self) -> Multiaddr {
        let Some(given) = &self.given else {
            return multiaddr((self.own, self.listen.port()).into());
        };
        let port = host_and_port(given).map(|it| it.1).filter(|&it| it != 0);
        with_port(given, port.unwrap_or(self.listen.port()))
    }

    /// The host by which clients call this peer, when it listens for them at `bound`.
    pub fn host_for_clients(&self, bound: IpAddr) -> String {
        let fits = |host: &String| {
            let is_same_kind =
                host.parse().ok().is_none_or(|ip: IpAddr| ip.is_ipv4() == bound.is_ipv4());
            bound.is_unspecified() && !is_loopback_host(host) && is_same_kind
        };
        let known = host_and_port(&self.for_peers()).map(|it| it.0).filter(fits);
        known.unwrap_or_else(|| usable(bound, &self.remotes).to_string())
    }

    /// The same with the port.
    pub fn for_clients(&self, bound: SocketAddr) -> String {
        authority(&self.host_for_clients(bound.ip()), bound.port())
    }

    /// Takes another address of this machine if the one that it had is gone. Having moved, it also goes back, or on to
    /// the one that leads to `members`.
    pub fn follow_machine(&mut self, members: &[SocketAddr]) -> bool {
        let Ok(mut interfaces) = if_addrs::get_if_addrs() else { return false };
        interfaces.retain(|it| it.is_oper_up() && !it.is_loopback());
        let kind = self.listen.ip().is_unspecified().then_some(self.listen.is_ipv4());
        let is_there = |ip: &IpAddr| interfaces.iter().any(|it| it.ip() == *ip);
        let is_fit = |ip: &IpAddr| {
            let leads_out = |it: &Interface| it.ip() == *ip && !is_inner(it) && !it.is_link_local();
            interfaces.iter().any(leads_out) && kind.is_none_or(|ipv4| ip.is_ipv4() == ipv4)
        };
        let routed = || {
            Vec::from_iter(
                members.iter().chain(&self.remotes).filter_map(|&it| route_to(it)).filter(is_fit),
            )
        };
        let found = Some(self.first).filter(is_there).or_else(|| {
            let (routed, own) = (routed(), Some(self.own).filter(is_there));
            let best = || best_interface(kind.unwrap_or(true)).filter(is_fit);
            own.filter(|it| routed.contains(it)).or(routed.first().copied()).or(own).or_else(best)
        });
        let Some(found) = found.filter(|&it| it != self.own) else { return false };
        self.own = found;
        if kind.is_none() {
            self.listen.set_ip(found);
        }
        true
    }
}

/// Warns of members that only their own machine can dial, in a mesh that is open to others.
pub fn warn_of_hidden(members: &[PeerStatus]) {
    let live = members.iter().filter(|member| member.alive);
    let (open, hidden): (Vec<_>, Vec<_>) = live.partition(|it| remote_host(&it.p2p).is_some());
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
fn usable(ip: IpAddr, remotes: &[SocketAddr]) -> IpAddr {
    let loopback =
        if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    if ip.is_unspecified() { outward(Some(ip.is_ipv4()), remotes).unwrap_or(loopback) } else { ip }
}

/// This machine's address on the way to the first of `remotes` that it has a route to, or else its best.
fn outward(ipv4: Option<bool>, remotes: &[SocketAddr]) -> Option<IpAddr> {
    let fitting = remotes.iter().filter(|it| ipv4.is_none_or(|ipv4| it.is_ipv4() == ipv4));
    let routed = fitting.filter_map(|&it| route_to(it)).find(|it| !it.is_loopback());
    routed.or_else(|| best_interface(ipv4.unwrap_or(true)))
}

/// This machine's address on the way to `remote`. Connecting a UDP socket sends nothing.
fn route_to(remote: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(remote).and_then(|()| socket.local_addr()).ok().map(|it| it.ip())
}

fn is_inner(interface: &Interface) -> bool {
    INNER_INTERFACES.iter().any(|prefix| interface.name.starts_with(prefix))
}

/// The address that other machines are most likely to reach.
fn best_interface(ipv4: bool) -> Option<IpAddr> {
    let default =
        route_to((if ipv4 { FAR_AWAY.0.into() } else { IpAddr::from(FAR_AWAY.1) }, 9).into());
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let best = interfaces.filter(|it| it.ip().is_ipv4() == ipv4 && !it.is_loopback());
    // An IPv6 link-local address is of no use without a zone, which a multiaddr here cannot have.
    let best = best.filter(|it| ipv4 || !it.is_link_local()).min_by_key(|it| {
        (Some(it.ip()) != default, !it.is_oper_up(), is_inner(it), it.is_link_local())
    });
    best.map(|it| it.ip())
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
        let any = "--listen /ip4/0.0.0.0/tcp/5 --advertise";
        let addresses = choose(&format!("{any} 192.0.2.7")).unwrap();
        assert!(addresses.leaves_loopback());
        assert_eq!(addresses.for_peers().to_string(), "/ip4/192.0.2.7/tcp/5");
        for (bound, told) in [("0.0.0.0:6", "192.0.2.7:6"), ("127.0.0.1:6", "127.0.0.1:6")] {
            assert_eq!(addresses.for_clients(bound.parse().unwrap()), told);
        }
        let forwarded = choose(&format!("{any} /ip4/192.0.2.7/tcp/8")).unwrap();
        assert_eq!(forwarded.for_peers().to_string(), "/ip4/192.0.2.7/tcp/8");
        let named = choose(&format!("{any} peer.example")).unwrap();
        assert_eq!(named.for_peers().to_string(), "/dns/peer.example/tcp/5");
        assert_eq!(named.for_clients("0.0.0.0:6".parse().unwrap()), "peer.example:6");
    }
}
