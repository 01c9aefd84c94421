//! A run that lasts until the test ends it, with input under way whenever the test wants some.

use rete_testnet::Testnet;

use super::support::{Ended, Process, eventually, leader, mesh, sightings};

/// Few enough to fit in a pipe, so that feeding never waits for a mesh that has stalled.
const SLICE_LINES: usize = 800;

/// `rete run --plan rule` on [`sightings`], which it gets in slices. Its actors are `gate`,
/// `speeding`, `letter` and `output`.
pub struct OpenRun {
    pub process: Process,
    slices: std::vec::IntoIter<String>,
}

impl OpenRun {
    /// Starts it through the peer `entry` alone, with the lines of a `--place` file, and waits for
    /// its first output.
    pub fn start(net: &Testnet, entry: usize, place: &str, args: &[&str]) -> Self {
        let usual = ["--peer", &net.peers()[entry].http, "--plan", "rule", "--place", "place.txt"];
        let process = Process::run(net, &[&usual, args].concat(), &[("place.txt", place)]);
        let input = sightings();
        let lines: Vec<_> = input.split_inclusive('\n').collect();
        let slices: Vec<_> = lines.chunks(SLICE_LINES).map(<[_]>::concat).collect();
        let mut run = Self { process, slices: slices.into_iter() };
        run.assert_flows();
        run
    }

    /// Feeds one slice, without waiting for its effects.
    pub fn feed(&mut self) {
        self.process.write(&self.slices.next().expect("some input is left"));
    }

    /// Feeds one slice, and waits for more output.
    pub fn assert_flows(&mut self) {
        let before = self.process.stdout().len();
        self.feed();
        eventually(|| {
            let has_grown = self.process.stdout().len() > before;
            has_grown.then_some(()).ok_or(format!("no more output; {}", self.process.stderr()))
        });
    }

    /// Feeds the rest, and waits for the end.
    pub fn finish(self) -> Ended {
        self.process.feed(&self.slices.collect::<String>()).finish()
    }
}

/// The peers of a mesh of three by their role, as indices.
pub struct Roles {
    /// It holds `letter`.
    pub leader: usize,
    /// The client's peer, which holds the gate and the output.
    pub entry: usize,
    /// It holds `speeding`.
    pub third: usize,
}

/// A run with actors on each of three peers, and input under way.
pub fn run_on_three() -> (Testnet, Roles, OpenRun) {
    let net = mesh(3);
    let leader = leader(&net);
    let roles = Roles { leader, entry: (leader + 1) % 3, third: (leader + 2) % 3 };
    let [leader, third] = [roles.leader, roles.third].map(|peer| &net.peers()[peer].name);
    let place = format!("letter {leader}\nspeeding {third}");
    let mut run = OpenRun::start(&net, roles.entry, &place, &[]);
    run.feed();
    (net, roles, run)
}
