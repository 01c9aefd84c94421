//! Many seeds on all cores: `rete-testnet simulate`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use rete_node::runtime::STACK_BYTES;
use rete_protocol::Bug;
use tracing_subscriber::EnvFilter;

use super::{Summary, simulate};

/// No more seeds are begun once this many have failed.
const MAX_FAILURES: usize = 10;

/// The seeds to simulate.
#[derive(clap::Args)]
#[command(after_help = "RETE_LOG=rete_node=info,rete_testnet=info shows what happens in a seed.")]
pub struct Campaign {
    /// One seed, or a range without its end
    #[arg(long, value_name = "N|FROM..TO", default_value = "0..200", value_parser = parse_seeds)]
    pub seeds: Range<u64>,
    /// Plant a bug, which some seeds should then find: no-buffering, no-duplicate-check, frontier-overtakes,
    /// early-acknowledgement, lost-key-groups or doubled-key-groups
    #[arg(long, value_name = "BUG", value_parser = parse_bug)]
    pub plant: Option<Bug>,
}

/// What a campaign found.
#[derive(Debug, Default)]
pub struct Totals {
    /// The seeds that passed.
    pub passed: Vec<Summary>,
    /// Those that did not, and why.
    pub failed: BTreeMap<u64, String>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let range = match text.split_once("..") {
        Some((from, to)) => from.parse().ok().zip(to.parse().ok()),
        None => text.parse().ok().and_then(|seed: u64| Some((seed, seed.checked_add(1)?))),
    };
    let range = range.map(|(from, to)| from..to).filter(|range| !range.is_empty());
    range.ok_or("expected a seed such as 7, or a range such as 0..200")
}

#[cfg(not(feature = "planted-bugs"))]
fn parse_bug(_: &str) -> Result<Bug, &'static str> {
    Err("this build has no bugs to plant; use testnet/run.sh, or build with \
         `cargo build -p rete-testnet --features planted-bugs`")
}

#[cfg(feature = "planted-bugs")]
fn parse_bug(text: &str) -> Result<Bug, &'static str> {
    match text {
        "no-buffering" => Ok(Bug::NoBuffering),
        "no-duplicate-check" => Ok(Bug::NoDuplicateCheck),
        "frontier-overtakes" => Ok(Bug::FrontierOvertakes),
        "early-acknowledgement" => Ok(Bug::EarlyAcknowledgement),
        "lost-key-groups" => Ok(Bug::LostKeyGroups),
        "doubled-key-groups" => Ok(Bug::DoubledKeyGroups),
        _ => Err("expected a bug that --help lists"),
    }
}

impl Campaign {
    /// Runs the seeds.
    ///
    /// # Panics
    /// If no thread can be started.
    pub fn run(&self) -> Totals {
        let shared = Mutex::new((self.seeds.clone(), Totals::default()));
        let shared_now = || shared.lock().expect("nothing panics under this lock");
        let next = || {
            let (seeds, totals) = &mut *shared_now();
            seeds.next().filter(|_| totals.failed.len() < MAX_FAILURES)
        };
        let work = || {
            while let Some(seed) = next() {
                let _span = tracing::error_span!("seed", seed).entered();
                let result = catch_unwind(|| simulate(seed, self.plant));
                match result.unwrap_or_else(|_| Err("it panicked".into())) {
                    Ok(summary) => shared_now().1.passed.push(summary),
                    Err(why) => drop(shared_now().1.failed.insert(seed, why)),
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, Into::into) {
                let thread = thread::Builder::new().stack_size(STACK_BYTES);
                thread.spawn_scoped(scope, work).expect("a thread starts");
            }
        });
        std::mem::take(&mut shared_now().1)
    }

    /// Runs the seeds and prints what they came to. True if all passed.
    pub fn run_and_print(&self) -> bool {
        if let Ok(filter) = EnvFilter::try_from_env("RETE_LOG") {
            let log = tracing_subscriber::fmt().with_env_filter(filter).without_time();
            log.with_writer(std::io::stderr).with_ansi(false).with_target(false).init();
        }
        let totals = self.run();
        totals.failed.iter().for_each(|(seed, why)| println!("seed {seed}: {why}"));
        println!(
            "{} seeds passed and {} failed\n\
             those that passed had up to {} peers, {} s, {} pieces of output, {} moves, {} splits, {} merges, {} changes of plan, \
             {} crashes ({} in a write), \
             {} recoveries, {} frames dropped and {} resent, {} late events and {} reports of them",
            totals.passed.len(),
            totals.failed.len(),
            totals.passed.iter().map(|summary| summary.peers).max().unwrap_or(0),
            totals.sum(|summary| summary.time.as_millis() as u64) / 1000,
            totals.sum(|summary| summary.lines),
            totals.sum(|summary| summary.counters.moves),
            totals.sum(|summary| summary.counters.splits),
            totals.sum(|summary| summary.counters.merges),
            totals.sum(|summary| summary.changes),
            totals.sum(|summary| summary.crashes),
            totals.sum(|summary| summary.torn_writes),
            totals.sum(|summary| summary.counters.recoveries),
            totals.sum(|summary| summary.counters.frames_dropped),
            totals.sum(|summary| summary.counters.frames_resent),
            totals.sum(|summary| summary.late),
            totals.sum(|summary| summary.missed),
        );
        totals.failed.is_empty()
    }
}

impl Totals {
    /// Adds up a figure over the seeds that passed.
    pub fn sum(&self, figure: impl Fn(&Summary) -> u64) -> u64 {
        self.passed.iter().map(figure).sum()
    }
}
