//! The last hour of each program. Every peer notes what has happened on itself, and whoever asks adds that up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use rete_dataflow::time::{MILLISECOND, SECOND};
use rete_protocol::{Epoch, ProgramId};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::rates::Rates;
use super::status::status;
use crate::peer::jobs::output_metrics::Totals;
use crate::peer::jobs::{Jobs, measuring};
use crate::peer::lock::lock;
use crate::peer::net::rpc::{Lane, Message};

/// The time of one sample, and of all. Samples end at whole multiples of it, so those of all peers fit together.
const STEP: i64 = 10 * SECOND;
const HOUR: i64 = 3600 * SECOND;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// What a program has done on one peer in one step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    /// The wall time at its end.
    end: i64,
    /// None if nothing has happened.
    counts: Option<Box<Totals>>,
    /// These two are of the whole program, at its end.
    lag: u64,
    dead_letters: u64,
}

/// One step of the whole mesh; `openapi.json` describes its fields.
#[derive(Serialize)]
pub struct Point {
    at: i64,
    rates: Rates,
    lag: u64,
    dead_letters: u64,
}

/// From a peer whose dashboard is open: what has this program done with you in the last hour?
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadTrend(pub ProgramId);

impl Message for ReadTrend {
    type Reply = Vec<Sample>;
    const NAME: &str = "trend";

    fn lane(&self) -> Lane {
        Lane::Survey
    }
}

/// This peer's samples.
pub struct Trends {
    jobs: Arc<Jobs>,
    /// By program, oldest first.
    samples: Mutex<BTreeMap<ProgramId, VecDeque<Sample>>>,
}

impl Trends {
    pub(super) fn new(jobs: Arc<Jobs>) -> Self {
        Self { jobs, samples: Mutex::default() }
    }

    /// Takes a sample of each program at the end of every step.
    pub async fn sample(self: Arc<Self>) {
        let cluster = &self.jobs.cluster;
        let mut before = BTreeMap::<Epoch, Totals>::new();
        loop {
            sleep(Duration::from_nanos(
                (STEP - (cluster.setup.wall_clock)().rem_euclid(STEP)) as u64,
            ))
            .await;
            let end = ((cluster.setup.wall_clock)() + STEP / 2) / STEP * STEP;
            let (state, status) = (cluster.state(), status(&self.jobs));
            let now = BTreeMap::from_iter(measuring::totals(&self.jobs));
            let mut all = lock(&self.samples);
            all.retain(|id, _| state.programs.contains_key(id));
            for (&id, program) in &state.programs {
                let Some(status) = status.programs.iter().find(|it| it.name == program.config.name)
                else {
                    continue;
                };
                let counts = now.get(&program.epoch).map(|it| it.since(before.get(&program.epoch)));
                let samples = all.entry(id).or_default();
                samples.push_back(Sample {
                    end,
                    counts: counts.filter(|it| *it != Totals::default()).map(Box::new),
                    lag: status.inputs.iter().chain(&status.sinks).filter_map(|it| it.behind).sum(),
                    dead_letters: status.dead_letters as u64,
                });
                samples.drain(..samples.len().saturating_sub((HOUR / STEP) as usize));
            }
            before = now;
        }
    }

    /// This peer's samples of a program.
    pub(super) fn samples(&self, program: ProgramId) -> Vec<Sample> {
        lock(&self.samples).get(&program).into_iter().flatten().cloned().collect()
    }

    /// The samples of all peers that answer, added up.
    pub async fn of(&self, program: ProgramId) -> Vec<Point> {
        let cluster = &self.jobs.cluster;
        let ask = async |id| {
            timeout(ANSWER_TIMEOUT, cluster.call(id, ReadTrend(program))).await.ok()?.ok()
        };
        let state = cluster.state();
        let alive = state.members.iter().map(|it| it.profile.id).filter(|&id| cluster.is_alive(id));
        let (mut steps, oldest) =
            (BTreeMap::<i64, Vec<Sample>>::new(), (cluster.setup.wall_clock)() - HOUR);
        for sample in join_all(Vec::from_iter(alive.map(ask))).await.into_iter().flatten().flatten()
        {
            steps.entry(sample.end).or_default().push(sample);
        }
        let point = |(&end, samples): (&i64, &Vec<Sample>)| Point {
            at: end / MILLISECOND,
            rates: Rates::of(
                samples
                    .iter()
                    .flat_map(|it| &it.counts)
                    .map(|it| (Totals::clone(it), (STEP / SECOND) as f64)),
            ),
            lag: samples.iter().map(|it| it.lag).max().unwrap_or(0),
            dead_letters: samples.iter().map(|it| it.dead_letters).max().unwrap_or(0),
        };
        steps.range(oldest..).map(point).collect()
    }
}
