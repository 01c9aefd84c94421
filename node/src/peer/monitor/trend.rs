//! The last hour of each program. Every peer notes what has happened on itself, and whoever asks adds that up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rete_dataflow::time::{MILLISECOND, SECOND};
use rete_protocol::{Epoch, ProgramId};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::overview::Rates;
use crate::peer::hosting::output_metrics::Totals;
use crate::peer::hosting::stats;
use crate::peer::requests::{Request, Response};
use crate::peer::{HttpServer, Peer, lock};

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

/// By program, oldest first.
pub type Samples = BTreeMap<ProgramId, VecDeque<Sample>>;

/// Takes a sample of each program at the end of every step.
pub async fn sample(peer: Arc<Peer>) {
    let mut before = BTreeMap::<Epoch, Totals>::new();
    loop {
        sleep(Duration::from_nanos((STEP - (peer.setup.wall_clock)().rem_euclid(STEP)) as u64))
            .await;
        let end = ((peer.setup.wall_clock)() + STEP / 2) / STEP * STEP;
        let (state, status) = (peer.state(), HttpServer(peer.clone()).status());
        let now = BTreeMap::from_iter(stats::totals(&peer));
        let mut all = lock(&peer.monitor.samples);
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
pub fn samples(peer: &Peer, program: ProgramId) -> Vec<Sample> {
    lock(&peer.monitor.samples).get(&program).into_iter().flatten().cloned().collect()
}

/// The samples of all peers that answer, added up.
pub async fn trend(peer: &Arc<Peer>, program: ProgramId) -> Vec<Point> {
    let ask = async |id| match timeout(ANSWER_TIMEOUT, peer.call(id, Request::Trend(program))).await
    {
        Ok(Ok(Response::Trend(samples))) => samples,
        _ => Vec::new(),
    };
    let state = peer.state();
    let alive = state.members.iter().map(|it| it.profile.id).filter(|&id| peer.is_alive(id));
    let (mut steps, oldest) =
        (BTreeMap::<i64, Vec<Sample>>::new(), (peer.setup.wall_clock)() - HOUR);
    for sample in join_all(Vec::from_iter(alive.map(ask))).await.into_iter().flatten() {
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
