//! Hosts on a switch, made of network namespaces.
//!
//! A test runs itself again in new network, mount and process namespaces. The switch is in that
//! network and the hosts' names are in those mounts, so the machine's own are out of its reach, and
//! the kernel removes all of it, processes included, however the test ends.

use std::env;
use std::fs;
use std::process::{Command, Stdio};

/// Set for the inner run, to the network namespace of the outer one.
const OUTSIDE: &str = "RETE_TEST_OUTSIDE";
const UNSHARE: &str = "unshare --net --mount --pid --fork --kill-child";

/// Runs `test` with hosts 1 to `count`. This process is host 254, on the switch itself.
pub fn with_hosts(count: u8, test: impl FnOnce(Vec<Host>)) {
    let network = fs::read_link("/proc/self/ns/net").unwrap().display().to_string();
    let Ok(outside) = env::var(OUTSIDE) else {
        return run_again_inside(&network);
    };
    assert!(outside != network && std::process::id() == 1, "{OUTSIDE} is not for setting by hand");
    let links = output(&mut command("ip -brief link show up"));
    assert_eq!(links, "", "this network namespace is not a new one");
    for line in [
        "mount -t tmpfs tmpfs /run",
        "ip link set dev lo up",
        "ip link add name switch up type bridge",
        "ip address add 10.77.0.254/24 dev switch",
    ] {
        output(&mut command(line));
    }
    test((1..=count).map(Host::new).collect());
}

fn run_again_inside(network: &str) {
    let ways = [format!("{UNSHARE} --map-root-user"), UNSHARE.into(), format!("sudo -n {UNSHARE}")];
    let works = |way: &&String| {
        let probe = command(way).args(["nft", "add", "table", "probe"]).output();
        probe.is_ok_and(|it| it.status.success())
    };
    let way = ways.iter().find(works);
    let way = way.expect("this needs iproute2 and nftables, and user namespaces, root or sudo");
    let name = std::thread::current().name().expect("a test names its thread").to_owned();
    let mut inner = command(way);
    inner.args(["env", &format!("{OUTSIDE}={network}")]).arg(env::current_exe().unwrap());
    let report = output(inner.args(["--ignored", "--nocapture", "--exact", &name]));
    assert!(report.contains("1 passed"), "{report}");
    print!("{report}");
}

/// The command in these words, which finds rete's programs and the system's.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    let (binaries, path) = (rete_testnet::binaries().unwrap(), env::var("PATH").unwrap());
    command.args(words).env("PATH", format!("{}:{path}:/usr/sbin:/sbin", binaries.display()));
    for variable in ["RETE_MESH_KEY", "RETE_HTTP_TOKEN", "RETE_PEER"] {
        command.env_remove(variable);
    }
    command.env("XDG_STATE_HOME", "/run/state");
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let done = command.stdin(Stdio::null()).output().unwrap();
    let [out, err] = [done.stdout, done.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(done.status.success(), "{:?} failed:\n{out}{err}", command.get_args());
    out
}

/// Makes these lines the `/etc/hosts` of all hosts.
pub fn set_names(lines: &str) {
    let is_new = !fs::exists("/run/hosts").unwrap();
    fs::write("/run/hosts", lines).unwrap();
    if is_new {
        output(&mut command("mount --bind /run/hosts /etc/hosts"));
    }
}

/// A machine whose `eth0` is on the switch.
pub struct Host {
    number: u8,
    pub ip: String,
}

impl Host {
    fn new(number: u8) -> Self {
        let (name, ip) = (format!("host{number}"), format!("10.77.0.{number}"));
        output(&mut command(&format!("ip netns add {name}")));
        let pair = format!("name {name} master switch up type veth peer name eth0 netns {name}");
        output(&mut command(&format!("ip link add {pair}")));
        let host = Self { number, ip };
        host.run("ip link set dev lo up");
        // Otherwise dozens of segments would cross as one packet.
        host.run("ip link set dev eth0 gso_max_segs 1 up");
        host.run(&format!("ip address add {}/24 dev eth0", host.ip));
        host
    }

    /// Makes this host a router, and gives a new one in a private network behind it, which nobody can dial.
    pub fn hide_another(&self) -> Self {
        let (number, net) = (100 + self.number, format!("192.168.{}", self.number));
        let inner = Self { number, ip: format!("{net}.2") };
        output(&mut command(&format!("ip netns add host{number}")));
        for line in [
            &format!("ip link add name lan up type veth peer name eth0 netns host{number}"),
            &format!("ip address add {net}.1/24 dev lan"),
            "nft add table ip router",
            "nft add chain ip router out { type nat hook postrouting priority 100; }",
            "nft add rule ip router out oifname eth0 masquerade",
            "nft add chain ip router early { type filter hook prerouting priority 0; }",
            // As on the internet, a dial to another private network gets no answer.
            &format!(
                "nft add rule ip router early iifname lan ip daddr 192.168.0.0/16 ip daddr != {net}.1 drop"
            ),
        ] {
            self.run(line);
        }
        output(self.command("sh -c").arg("echo 1 > /proc/sys/net/ipv4/ip_forward"));
        inner.run("ip link set dev lo up");
        inner.run("ip link set dev eth0 up");
        inner.run(&format!("ip address add {}/24 dev eth0", inner.ip));
        inner.run(&format!("ip route add default via {net}.1"));
        inner
    }

    /// Gives this host another address on the switch, in place of its own.
    pub fn move_to(&mut self, ip: &str) {
        self.run(&format!("ip address del {}/24 dev eth0", self.ip));
        self.run(&format!("ip address add {ip}/24 dev eth0"));
        self.ip = ip.into();
    }

    /// From now on, counts the mDNS packets that it sends. [`Self::heal`] gives their number.
    pub fn count_mdns(&self) {
        self.run("nft add table inet faults");
        self.run("nft add chain inet faults sent { type filter hook output priority 0; }");
        self.run("nft add rule inet faults sent udp dport 5353 counter");
    }

    /// The command in these words, on this host.
    pub fn command(&self, line: &str) -> Command {
        let mut command = command(&format!("nsenter --net=/run/netns/host{} {line}", self.number));
        command.env("XDG_STATE_HOME", format!("/run/state{}", self.number));
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        output(&mut self.command(line))
    }

    /// From now on, loses this share of the packets that arrive from the switch.
    pub fn lose(&self, percent: u8) {
        self.drop_packets(&format!("iifname eth0 numgen random mod 100 < {percent}"));
    }

    /// From now on, nothing gets to this host or from it, and no sender is told.
    pub fn cut_off(&self, others: &[Self]) {
        self.drop_packets("iifname eth0");
        for other in others {
            other.drop_packets(&format!("iifname eth0 ip saddr {}", self.ip));
        }
    }

    fn drop_packets(&self, which: &str) {
        self.run("nft add table inet faults");
        self.run("nft add chain inet faults lossy { type filter hook input priority 0; }");
        self.run(&format!("nft add rule inet faults lossy {which} counter drop"));
    }

    /// Ends the faults, and gives the number of packets that they dropped.
    pub fn heal(&self) -> u64 {
        let rules = self.run("nft list table inet faults");
        self.run("nft delete table inet faults");
        let counts = rules.split("packets ").skip(1);
        counts.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}
