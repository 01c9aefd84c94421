//! Messages and balance of a simulated mesh without faults: `rete-testnet census`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::value_parser;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Ending, KeyRange, MAX_SHARDS, Plan, Spec, Target};
use rete_node::api::Status;
use rete_node::peer::{HttpServer, InputSetup, Setup};
use rete_protocol::balance::Policy;
use rete_protocol::chaos::Faults;
use rete_protocol::state::Delivery;
use rete_tests::harness::Outcome;

use super::client::{Client, ClientContext};
use super::machine::Flags;
use super::net::{Net, Traffic, Volumes};
use super::world::World;
use super::{PATIENCE, alone, gather, traffic};

/// How long an idle mesh is left to settle, and then how long its messages are counted.
const SETTLE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);

/// The run whose messages are counted.
#[derive(clap::Args)]
#[command(
    after_help = "The peers have one thread each, and run the rules of the traffic example. \
                        It fails if their output is not that of one process."
)]
pub struct Census {
    /// How many events to feed
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(1000..))]
    events: u32,
    /// Events in a simulated second
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Events in one feed
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=65_536))]
    batch: u32,
    /// Actors for each group that has a key [default: the mesh's choice]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u32>,
    /// Chooses the input, and the ids of the peers
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

/// A mesh, and a client that deploys through its first peer and spreads its feeds over all.
struct Scenario {
    world: World,
    client: Client,
}

impl Scenario {
    /// Lets one quantum pass. The client is at work if some part of its input is `due`.
    fn step(&mut self, due: Option<f64>) -> Result<Option<Outcome>> {
        self.world.step().map_err(Error::msg)?;
        let World { now, machines, rng, .. } = &mut self.world;
        let machines = if due.is_some_and(|it| it > 0.0) { machines } else { &machines[..1] };
        let mut context = ClientContext { now: *now, machines, rng };
        let Some(due) = due else { return Ok(None) };
        let has_ended = self.client.poll(&mut context, due).map_err(Error::msg)?;
        Ok(has_ended.then(|| std::mem::take(&mut self.client.reader.outcome)))
    }

    /// What is sent during [`IDLE`].
    fn idle(&mut self, due: Option<f64>) -> Result<Volumes> {
        let mut sent = Volumes::new();
        for time in [SETTLE, IDLE] {
            let end = self.world.now + time;
            while self.world.now < end {
                self.step(due)?;
            }
            sent = self.world.net.take_sent().volumes;
        }
        Ok(sent)
    }

    /// Feeds the input over this time. Gives the outcome, and how long that took in fact.
    fn stream(&mut self, time: Duration) -> Result<(Outcome, Duration)> {
        let began = self.world.now;
        loop {
            let taken = self.world.now - began;
            ensure!(taken < time + PATIENCE, "the mesh does not keep up; lower --rate");
            if let Some(outcome) = self.step(Some(taken.div_duration_f64(time)))? {
                return Ok((outcome, taken));
            }
        }
    }
}

impl Census {
    /// Runs it on this many peers, checks the output, and prints Markdown tables.
    pub fn run_and_print(&self, peers: usize) -> Result<()> {
        let mut rng = StdRng::seed_from_u64(self.seed);
        let whole = Spec { sources: vec![traffic::rules()], has_input: true, ..Spec::default() };
        let spec = Spec { shards: self.shards, ..whole.clone() };
        let plan = compile(&whole, 1)?;
        let feeds =
            traffic::feeds(plan.program(), self.events as usize, self.batch as usize, &mut rng);
        let mut expected = alone::run(&plan, &feeds)?.lines;

        let mut client = Client::new(spec.clone(), feeds.clone(), Delivery::Confirmed);
        client.posting.peers = peers;
        let mut scenario = Scenario { world: calm_mesh(peers, rng)?, client };
        let (empty, waiting) = (scenario.idle(None)?, scenario.idle(Some(0.0))?);
        let (outcome, taken) =
            scenario.stream(Duration::from_secs(self.events.into()) / self.rate)?;
        let Traffic { volumes: busy, handled } = scenario.world.net.take_sent();

        ensure!(outcome.ending == Ending::Done, "the run ended as {:?}", outcome.ending);
        let mut lines: Vec<_> = outcome.lines.into_iter().map(|(_, text)| text).collect();
        lines.sort();
        expected.sort();
        ensure!(!expected.is_empty(), "there is no output to compare; raise --events");
        ensure!(lines == expected, "the output is not that of one process");

        let server = scenario.world.leader().context("the mesh has no leader")?;
        let (status, sharded) = (server.status(), plan_of(server, &spec)?);
        println!(
            "{peers} peers took {} events in {:.1} simulated seconds, with {} actors and {} moves. \
             Their {} lines are those of one process.\n",
            self.events,
            taken.as_secs_f64(),
            status.actors.len(),
            status.counters.moves,
            lines.len(),
        );
        let peer_seconds = peers as f64 * IDLE.as_secs_f64();
        let bytes_of = |volumes: &Volumes| volumes.values().map(|it| it.1).sum::<u64>();
        let busiest = handled.values().max_by_key(|it| bytes_of(it)).cloned().unwrap_or_default();
        print_volumes(&[
            ("no program, a peer and second", &empty, peer_seconds),
            ("a program waits, a peer and second", &waiting, peer_seconds),
            ("the whole run", &busy, 1.0),
            ("the run, for 1,000 events", &busy, f64::from(self.events) / 1000.0),
            ("the same on the busiest peer", &busiest, f64::from(self.events) / 1000.0),
        ]);
        print_balance(&status, &alone::run(&sharded, &feeds)?.changes);
        let per_event = |bytes: u64| bytes as f64 / f64::from(self.events);
        println!(
            "\nThe busiest peer sends and receives {:.1} bytes for each event, and the mean is {:.1}.",
            per_event(bytes_of(&busiest)),
            per_event(handled.values().map(bytes_of).sum::<u64>() / peers as u64),
        );
        Ok(())
    }
}

fn compile(spec: &Spec, parallelism: u32) -> Result<Arc<Plan>> {
    Plan::new(spec, Target { parallelism }).map_err(|error| anyhow!("{error}"))
}

/// The plan that the mesh has by now.
fn plan_of(server: &HttpServer, spec: &Spec) -> Result<Arc<Plan>> {
    let state = server.state();
    let program = state.programs.values().next().context("the program is gone")?;
    let ranges = program.shards().map(|it| KeyRange { unit: it.unit, groups: it.groups.clone() });
    compile(spec, program.config.parallelism)?
        .with_ranges(&Vec::from_iter(ranges))
        .map_err(Error::msg)
}

/// Equal peers with the defaults of `rete-peer`.
fn calm_mesh(peers: usize, mut rng: StdRng) -> Result<World> {
    let flags = Flags {
        balance: Policy::Auto,
        faults: Faults::default(),
        checkpoint_every: Setup::CHECKPOINT_EVERY,
        snapshot_every: 4 << 20,
        input: InputSetup::default(),
        durable: false,
        alike: true,
        bug: None,
    };
    let net = Net::new(rng.random(), Duration::ZERO);
    gather(World::new(rng, net, flags), peers).map_err(Error::msg)
}

fn rounded(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 100.0))
}

/// Each row has a title, what was sent, and what to divide that by.
fn print_volumes(rows: &[(&str, &Volumes, f64)]) {
    let kinds: Volumes = rows.iter().flat_map(|row| row.1.clone()).collect();
    let names: String =
        kinds.keys().map(|kind| format!(" {} |", kind.trim_start_matches("/rete/"))).collect();
    println!("| messages (kB) |{names} all |\n|{}", " --- |".repeat(kinds.len() + 2));
    for (title, sent, divisor) in rows {
        let all = sent.values().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let volumes = kinds.keys().map(|kind| sent.get(kind).copied().unwrap_or_default());
        let cell = |(messages, bytes): (u64, u64)| {
            let (messages, bytes) = (messages as f64 / divisor, bytes as f64 / divisor);
            format!(" {} ({}) |", rounded(messages), rounded(bytes / 1000.0))
        };
        println!("| {title} |{}", volumes.chain([all]).map(cell).collect::<String>());
    }
}

/// An actor's changes count for the peer that holds it at the end.
fn print_balance(status: &Status, changes: &[u64]) {
    println!("\n| for each peer | least | mean | most | most ÷ mean |\n|{}", " --- |".repeat(5));
    for (title, weights) in [("actors", &vec![1; changes.len()][..]), ("applied changes", changes)]
    {
        let mut sums: BTreeMap<_, u64> = status.peers.iter().map(|peer| (&peer.name, 0)).collect();
        for (actor, weight) in status.actors.iter().zip(weights) {
            *sums.entry(&actor.peer).or_default() += weight;
        }
        let (least, most) = (sums.values().min().unwrap_or(&0), sums.values().max().unwrap_or(&0));
        let mean = weights.iter().sum::<u64>() as f64 / sums.len() as f64;
        println!("| {title} | {least} | {mean:.1} | {most} | {:.2} |", *most as f64 / mean);
    }
}
