//! The command line of `rete-peer`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use rete_protocol::balance::Policy;
use rete_protocol::chaos::Faults;

use super::net::multiaddrs::{host_and_port, multiaddr, socket_of, with_port};

/// Runs one peer of a rete mesh. SIGINT or SIGTERM makes it hand over its work and stop. It stays a
/// member, and the same command resumes it; `rete leave` removes it.
///
/// Once it is a member, it prints `ready p2p=MULTIADDR http=URL` on standard output. Logs go to
/// standard error; RETE_LOG=debug shows more.
#[derive(Debug, clap::Parser)]
#[command(name = "rete-peer", version)]
#[command(after_help = "Examples:
  rete-peer
  rete-peer --name second --bootstrap /ip4/127.0.0.1/tcp/4001
  rete-peer --listen /ip4/0.0.0.0/tcp/4001
  rete-peer --discover --transient --mesh-key-file mesh-key
  rete-peer --data-dir rete-data --bootstrap /ip4/192.168.1.20/tcp/4001 --mesh-key-file mesh-key")]
pub struct Options {
    /// Join the mesh of the peer at this address; may be repeated. Without it, resume the
    /// stored mesh or else found one
    #[arg(long, value_name = "MULTIADDR|HOST:PORT", value_parser = peer_address)]
    pub bootstrap: Vec<Multiaddr>,

    /// Find the mesh with this key on the local network by mDNS, and let others find this peer. With --listen,
    /// found the mesh if there is none
    #[arg(long)]
    pub discover: bool,

    /// Match, but hold no vote and keep no copies, so that this peer may come and go
    #[arg(long)]
    pub transient: bool,

    /// Where to listen for peers; /ip4/0.0.0.0/tcp/4001 lets other machines in, and port 0 picks a
    /// free port [default: the interface that leads to the bootstrap peer; for a founder,
    /// /ip4/127.0.0.1/tcp/4001 if that is free]
    #[arg(long, value_name = "MULTIADDR", value_parser = listen_address)]
    pub listen: Option<Multiaddr>,

    /// The address that other peers dial, if it is not the one found from --listen
    #[arg(long, value_name = "HOST|MULTIADDR", value_parser = advertised_address)]
    pub advertise: Option<Multiaddr>,

    /// A file with the mesh key, 64 hex digits. A founder creates it if it is missing [default:
    /// RETE_MESH_KEY, else the key kept in the data folder, else on loopback this user's own]
    #[arg(long, value_name = "FILE")]
    pub mesh_key_file: Option<PathBuf>,

    /// Where to listen for clients; port 0 picks a free port
    /// [default: 127.0.0.1:7700 if that is free, else a free port]
    #[arg(long, value_name = "ADDR", value_parser = http_address)]
    pub http: Option<SocketAddr>,

    /// A file with the token that all clients must send [default: RETE_HTTP_TOKEN, else this user's
    /// own, which `rete` finds by itself and `rete token` prints]
    #[arg(long, value_name = "FILE")]
    pub http_token_file: Option<PathBuf>,

    /// Serve clients over TLS, with the certificate and its chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "http_key")]
    pub http_cert: Option<PathBuf>,

    /// The private key of --http-cert, as PEM
    #[arg(long, value_name = "FILE", requires = "http_cert")]
    pub http_key: Option<PathBuf>,

    /// Ask clients for no token, which lets every user of this machine in; only on loopback
    #[arg(long, conflicts_with = "http_token_file")]
    pub no_http_token: bool,

    /// A host name by which clients may call this peer, besides its addresses; may be repeated
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub http_host: Vec<String>,

    /// A name that no live peer of the mesh has [default: made from the peer's id]
    #[arg(long, value_parser = crate::api::parse_name)]
    pub name: Option<String>,

    /// Threads that match rules [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub threads: Option<u32>,

    /// How this peer evens out the load while it leads; give all peers the same
    #[arg(long, value_name = "auto|threshold|off", default_value = "auto")]
    pub balance: Policy,

    /// Cause faults in the data frames and confirmations that this peer sends, such as
    /// drop=0.3,duplicate=0.1,reorder=0.1,delay=20ms,seed=7
    #[arg(long, value_name = "FAULTS")]
    pub chaos: Option<Faults>,

    /// The most that the facts and matches of one program may take on this peer; beyond it, the program
    /// stops [default: a quarter of the machine's memory]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u64).range(1..))]
    pub program_memory: Option<u64>,

    /// How much output of a deployed program may wait on disk for its sinks. Beyond it, input is refused
    #[arg(long, value_name = "MIB", default_value_t = 4096, value_parser = clap::value_parser!(u64).range(1..=16384))]
    pub max_undelivered: u64,

    /// How much past input, with checkpoints, is kept in memory for each deployed program, for `rete why` and `rete query`
    #[arg(long, value_name = "MIB", default_value_t = 128, value_parser = clap::value_parser!(u64).range(..=1 << 30))]
    pub history: u64,

    /// Keep the log and checkpoints in this folder, and rejoin from it at the next start [default: a
    /// folder under $XDG_STATE_HOME/rete/peers or ~/.local/state/rete/peers]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Keep no data on disk, for a throwaway mesh. Such a peer cannot resume, so it leaves when it stops
    #[arg(long, conflicts_with = "data_dir")]
    pub in_memory: bool,

    /// How the log on standard error is written
    #[arg(long, value_enum, default_value_t)]
    pub log_format: LogFormat,
}

/// How a peer writes its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    /// Lines for people
    #[default]
    Text,
    /// One JSON object on each line
    Json,
}

/// Takes `HOST:PORT` too.
fn tcp_address(text: &str) -> Option<Multiaddr> {
    let named = || {
        let (name, port) = text.rsplit_once(':')?;
        Some(with_port(&host_address(name).filter(|_| !name.contains(':'))?, port.parse().ok()?))
    };
    let address = text.parse().ok().or_else(|| text.parse().ok().map(multiaddr)).or_else(named)?;
    host_and_port(&address).filter(|(name, _)| host(name).is_ok()).map(|_| address)
}

/// A host, with port 0.
fn host_address(text: &str) -> Option<Multiaddr> {
    let name = Protocol::Dns(host(text).ok()?.into());
    Some(with_port(&text.parse::<IpAddr>().map_or(name.into(), Multiaddr::from), 0))
}

fn peer_address(text: &str) -> Result<Multiaddr, String> {
    one_machine(tcp_address(text).ok_or(
        "expected an address like /ip4/127.0.0.1/tcp/4001, as after `p2p=` in a peer's ready line, \
         or a host and a port like peer.example.org:4001",
    )?)
}

/// Port 0 stands for the port that the peer listens on.
fn advertised_address(text: &str) -> Result<Multiaddr, String> {
    one_machine(
        host_address(text).or_else(|| tcp_address(text)).ok_or(
            "expected an address like 192.0.2.7, peer.example.org or /ip4/192.0.2.7/tcp/4001",
        )?,
    )
}

fn listen_address(text: &str) -> Result<Multiaddr, String> {
    let address = tcp_address(text).filter(|it| socket_of(it).is_some());
    let address = address.ok_or("expected an address like /ip4/0.0.0.0/tcp/4001")?;
    if matches!(address.iter().last(), Some(Protocol::P2p(_))) {
        return Err("a peer makes its own id; leave out the /p2p/ part".into());
    }
    Ok(address)
}

fn http_address(text: &str) -> Result<SocketAddr, String> {
    let local = || text.starts_with("localhost:").then(|| text.to_socket_addrs().ok()?.min())?;
    Ok(text.parse().ok().or_else(local).ok_or("expected an address like 127.0.0.1:7700")?)
}

fn one_machine(address: Multiaddr) -> Result<Multiaddr, String> {
    match socket_of(&address).filter(|it| it.ip().is_unspecified()) {
        Some(any) => Err(format!("{} is only for listening; give one machine's address", any.ip())),
        None => Ok(address),
    }
}

fn host(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.parse::<IpAddr>().is_ok() || (!text.is_empty() && text.chars().all(allowed)) {
        Ok(text.into())
    } else {
        Err("expected a name like peer.example.org, without a scheme or a port".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_of_all_interfaces_is_only_for_listening() {
        assert!(peer_address("/ip4/192.0.2.7/tcp/4001").is_ok());
        assert!(peer_address("/ip6/::1/tcp/4001").is_ok());
        assert!(listen_address("/ip4/0.0.0.0/tcp/1").is_ok() && http_address("0.0.0.0:1").is_ok());
        assert!(peer_address("/ip4/0.0.0.0/tcp/1").unwrap_err().contains("only for listening"));
        assert!(advertised_address("::").unwrap_err().contains("only for listening"));
    }

    #[test]
    fn a_host_may_be_a_name() {
        for (text, address) in [
            ("peer:4001", "/dns/peer/tcp/4001"),
            ("/dns4/peer/tcp/4001", "/dns4/peer/tcp/4001"),
            ("192.0.2.7:4001", "/ip4/192.0.2.7/tcp/4001"),
            ("[::1]:4001", "/ip6/::1/tcp/4001"),
        ] {
            assert_eq!(peer_address(text).unwrap().to_string(), address);
            assert_eq!(advertised_address(text).unwrap().to_string(), address);
        }
        assert_eq!(advertised_address("peer").unwrap().to_string(), "/dns/peer/tcp/0");
    }

    #[test]
    fn malformed_values_get_an_example() {
        for bad in ["peer", "", "http://peer:1", "peer:x", "/dns/a b/tcp/1", "::1:4001"] {
            assert!(peer_address(bad).unwrap_err().contains("/ip4/"), "{bad}");
        }
        assert!(peer_address("/ip4/127.0.0.1/udp/1").unwrap_err().contains("/tcp/"));
        assert!(http_address("7700").unwrap_err().contains("127.0.0.1:7700"));
        assert!(["", "two words"].map(crate::api::parse_name).iter().all(Result::is_err));
    }
}
