//! The client's side of a run, the same in one process and on a mesh: read, feed, and print.

mod local;
mod pace;
mod printer;
mod stats;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rete_rules::{Ending, Feed, Idle, Reject, Report, Sender, Stage, WINDOW};

use crate::Failure;
use crate::input::{BadRecord, Filled, Merger};
pub use local::Local;
use pace::Pace;
use printer::Printer;
use stats::Stats;

const FEED_RECORDS: usize = 4096;
/// While this many feeds are under way, `--rate` gathers a full one. A feed costs a mesh much the same
/// however small it is, so more would only queue up.
const SMALL_FEEDS: u64 = 2;
/// How long one wait for the backend lasts, and how often an idle run asks whether it has failed.
const PATIENCE: Duration = Duration::from_millis(200);
/// How soon a pipe is looked at again while feeds are under way.
const GLANCE: Duration = Duration::from_millis(1);

/// Where a program runs.
pub trait Backend {
    /// Passes a feed to the gate, without waiting for its effects.
    fn send(&mut self, feed: Feed) -> Result<(), Failure>;

    /// The next report, if one comes within `timeout`. It may give up sooner.
    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure>;

    /// For a deployed program, the number of this sender. Records that cannot be read go to it too.
    fn sender(&self) -> Option<u64> {
        None
    }

    /// The most records in one feed.
    fn feed_records(&self) -> usize {
        FEED_RECORDS
    }

    /// How many feeds are worth having under way; at most [`WINDOW`].
    fn window(&self) -> u64 {
        WINDOW
    }
}

/// What the client does besides feeding and printing.
#[derive(Debug, Default)]
pub struct Settings {
    /// The names of the inputs.
    pub input_names: Vec<String>,
    /// Where bad and late records go. Without it, the first one stops the run.
    pub rejects: Option<PathBuf>,
    /// The most facts to feed in a second.
    pub rate: Option<f64>,
    /// Whether to print counts, throughput and latency at the end.
    pub stats: bool,
    /// After how long without input the clock is to run on.
    pub idle: Option<Duration>,
}

struct Client<'a> {
    merger: Merger,
    backend: &'a mut dyn Backend,
    printer: Printer,
    stats: Stats,
    pace: Pace,
    /// How many feeds have been sent, and how many have had their output printed.
    sent: u64,
    passed: u64,
    /// The stage of the last feed.
    stage: Stage,
    /// What cut the input short. The output of all before it is printed first.
    stopped_by: Option<Failure>,
    sender: Option<Box<Sender>>,
    idle: Option<Duration>,
    /// Since when there has been no input, and how much of that time the gate has been told of.
    quiet: Option<(Instant, Duration)>,
}

/// Feeds all input to `backend`, and prints what it reports until the run is over.
pub fn drive(merger: Merger, backend: &mut dyn Backend, settings: Settings) -> Result<(), Failure> {
    let sender = backend.sender().map(|id| Sender {
        id,
        files: settings.input_names.clone(),
        bad: Vec::new(),
    });
    let mut client = Client {
        merger,
        backend,
        printer: Printer::new(settings.input_names, settings.rejects, sender.is_some())?,
        sender: sender.map(Box::new),
        idle: settings.idle,
        quiet: None,
        stats: Stats::new(),
        pace: Pace::new(settings.rate),
        sent: 0,
        passed: 0,
        stage: Stage::Load,
        stopped_by: None,
    };
    let ending = client.run();
    let late = client.printer.finish(ending.is_ok());
    if settings.stats && ending.is_ok() {
        client.stats.print(&client.printer.counts);
    }
    match ending? {
        Ending::Done => late.and(client.stopped_by.map_or(Ok(()), Err)),
        // What was read ahead of the step that halted would never have been used.
        Ending::Halted => late,
        Ending::Overrun(why) => Err(Failure::Input(why)),
        Ending::Broken(why) => Err(Failure::Mesh(why)),
    }
}

impl Client<'_> {
    fn run(&mut self) -> Result<Ending, Failure> {
        loop {
            let open = !matches!(self.stage, Stage::End | Stage::Abort);
            let wait = if open && self.sent - self.passed < self.backend.window() {
                self.feed()?
            } else {
                PATIENCE
            };
            let Some(report) = self.backend.receive(wait)? else { continue };
            self.printer.print(&report.lines)?;
            self.passed = self.passed.max(report.passed);
            self.stats.passed(report.passed);
            if let Some(ending) = report.ending {
                return Ok(ending);
            }
        }
    }

    /// Sends one feed, if there is something to send. Gives how long to wait for reports then.
    fn feed(&mut self) -> Result<Duration, Failure> {
        let (started, loading) = (Instant::now(), self.merger.is_loading());
        let most = if loading {
            FEED_RECORDS
        } else {
            self.pace.allowance(started).min(self.backend.feed_records())
        };
        if most < self.backend.feed_records() && self.sent - self.passed >= SMALL_FEEDS {
            return Ok(GLANCE);
        }
        let mut feed = Feed { records: Vec::with_capacity(most), ..Feed::default() };
        feed.sender = self.sender.clone();
        let pending = self.fill(&mut feed, most)?;
        let is_empty = feed.records.is_empty() && feed.sender.iter().all(|it| it.bad.is_empty());
        self.quiet = self.quiet.filter(|_| is_empty);
        if is_empty && pending && self.sent == self.passed {
            feed.idle = self.count_idleness();
        }
        if is_empty && feed.idle.is_none() && feed.stage == self.stage && !loading {
            if !pending {
                return Ok(self.pace.until_next(started).min(PATIENCE));
            }
            self.pace.restart();
            if self.sent > self.passed {
                return Ok(GLANCE);
            }
            self.printer.flush_rejects()?;
            self.merger.wait(PATIENCE);
            return Ok(Duration::ZERO);
        }
        let due = if loading { None } else { self.pace.spend(feed.records.len()) };
        self.stats.sent(feed.records.len(), due.unwrap_or(started..started));
        (self.sent, self.stage) = (self.sent + 1, feed.stage);
        feed.arrived = crate::runtime::wall_clock();
        self.backend.send(feed)?;
        Ok(Duration::ZERO)
    }

    /// The time that the clock is to run on, if a pipe has been quiet for long enough.
    fn count_idleness(&mut self) -> Option<Idle> {
        let (since, counted) = self.quiet.get_or_insert((Instant::now(), Duration::ZERO));
        let passed = since.elapsed();
        let is_due = passed >= self.idle? && passed >= *counted + PATIENCE / 2;
        is_due.then(|| Idle {
            nanos: (passed - std::mem::replace(counted, passed)).as_nanos() as i64,
            feed: self.sent,
        })
    }

    /// Fills `feed`. True if it stopped because a pipe has nothing for now.
    fn fill(&mut self, feed: &mut Feed, most: usize) -> Result<bool, Failure> {
        loop {
            let outcome = match self.merger.fill(feed, most) {
                Ok(Filled::Full) => return Ok(false),
                Ok(Filled::Pending) => return Ok(true),
                Ok(Filled::End) => {
                    feed.stage = Stage::End;
                    return Ok(false);
                }
                Ok(Filled::Bad(record)) => match &mut feed.sender {
                    None => self.printer.reject(&record),
                    Some(sender) => {
                        let BadRecord { file, line, column, reason, record: fact } = *record;
                        let sent_by = Some((sender.id, file));
                        sender.bad.push(Reject {
                            sent_by,
                            line,
                            column,
                            reason,
                            fact,
                            ..Reject::default()
                        });
                        if sender.bad.len() == FEED_RECORDS {
                            return Ok(false);
                        }
                        Ok(())
                    }
                },
                Err(failure) => Err(failure),
            };
            if let Err(failure) = outcome {
                // A first step that lacks some of its facts must not run.
                if self.merger.is_loading() {
                    return Err(failure);
                }
                (feed.stage, self.stopped_by) = (Stage::Abort, Some(failure));
                return Ok(false);
            }
        }
    }
}
