//! The run of one delivery mode.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rete_protocol::chaos::Faults;

use super::Options;
use super::child::{Child, Ended, wait_for};
use super::mesh::{Mesh, PATIENCE};
use super::script;
use super::verdict::{Outcome, Row};
use super::workload::Workload;

/// A run that ends before its faults is repeated at a slower pace, up to this many runs in all.
const ATTEMPTS: u32 = 6;
/// How much longer than the allowances of its faults a run is meant to last.
const MARGIN: f64 = 1.4;
/// How many times slower than alone a run may be before it is taken to hang.
const MAX_SLOWDOWN: u32 = 200;

pub struct Trial<'a> {
    pub options: &'a Options,
    pub workload: &'a Workload,
    pub alone: &'a Ended,
    pub mode: &'static str,
    pub peers: u8,
    pub threads: Option<u32>,
}

impl Trial<'_> {
    pub fn run(&self) -> Result<Row> {
        let mut rng = SmallRng::seed_from_u64(self.options.seed);
        let faults = script::write(self.options, &mut rng);
        let length = faults.iter().map(|it| it.allowance()).sum::<Duration>().mul_f64(MARGIN);
        let mut rate = self.alone.stat("facts")? as f64 / length.as_secs_f64();
        let mut attempts = if self.workload.is_paced() { 1 } else { ATTEMPTS };
        loop {
            let Options { faults: links, seed, .. } = self.options;
            let mut mesh = Mesh::start(self.peers, self.threads, links, *seed)?;
            let mut row = Row::new(self.mode, faults.len());
            let mut run = self.workload.start(&mesh.net, self.mode, rate)?;
            let caused = self.cause_all(&faults, &mut mesh, &mut run, rng.clone(), &mut row);
            let limit = PATIENCE + 10 * length + MAX_SLOWDOWN * self.alone.took;
            let ended = caused.and_then(|()| run.wait("the run to end", limit));
            match ended.and_then(|ended| self.assess(&mesh, &ended, &mut row).map(|()| ended)) {
                Ok(ended) if row.caused < row.planned && row.is_sound() && attempts > 1 => {
                    // The facts of the first step are not paced, so a run can be far too short.
                    rate *= (ended.took.div_duration_f64(length) / 4.0).min(0.5);
                    attempts -= 1;
                    eprintln!("{}: the run ended too soon; repeating it more slowly", self.mode);
                }
                Ok(_) => return Ok(row),
                Err(error) => {
                    eprintln!("{}{}: {error:#}", mesh.logs(), self.mode);
                    return Ok(Row { outcome: Outcome::Failed(format!("{error:#}")), ..row });
                }
            }
        }
    }

    /// Causes the faults, spread over the run, and counts those that were over before it ended.
    fn cause_all(
        &self,
        faults: &[script::Fault],
        mesh: &mut Mesh,
        run: &mut Child,
        mut rng: SmallRng,
        row: &mut Row,
    ) -> Result<()> {
        wait_for("the program to start", PATIENCE, || {
            Ok((mesh.has_program()? || !run.is_running()).then_some(()))
        })?;
        let started = Instant::now();
        let mut due = started + faults[0].allowance().min(Duration::from_millis(250));
        for &fault in faults {
            sleep(due.saturating_duration_since(Instant::now()));
            due += fault.allowance();
            let Some(story) = mesh.cause(fault, &mut rng)?.filter(|_| run.is_running()) else {
                break;
            };
            row.caused += 1;
            eprintln!("{}: {:5.1} s  {story}", self.mode, started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    fn assess(&self, mesh: &Mesh, ended: &Ended, row: &mut Row) -> Result<()> {
        ensure!(ended.status.success(), "{} ({})", ended.stderr.trim_end(), ended.status);
        (row.counters, row.lost) = (mesh.counters()?, ended.stat("lost")?);
        row.drops_wanted = self.options.faults.parse().is_ok_and(|it: Faults| it.drop > 0.0);
        row.outcome = Outcome::of(&self.alone.lines(), &ended.lines());
        Ok(())
    }
}
