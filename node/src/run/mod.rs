//! The client's side of a run, the same in one process and on a mesh: read, feed, and print.

mod dead_letters;
mod dialogue;
mod instrumentation;
mod live;
mod local;
mod outputs;
mod pace;
mod printer;
mod sessions;
mod sinks;
mod stats;
mod ticker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rete_dataflow::{Cost, Ending, Feed, Report, Sender, Stage, Value, WINDOW};

use crate::Failure;
use crate::failure::tell;
use crate::input::{Filled, Merger};
use crate::progress::Bar;
pub use dialogue::Dialogue;
pub use instrumentation::InstrumentationArgs;
pub use live::Live;
pub use local::Local;
pub use outputs::Emission;
use pace::Pace;
use printer::Printer;
pub use sinks::Sinks;
use stats::Stats;
pub use ticker::Ticker;

const FEED_RECORDS: usize = 4096;
/// A feed has more records than that only while its long texts have fewer bytes than this.
const FEED_BYTES: usize = 2 << 20;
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

    /// How many of the next records an earlier sender may have stored, so that `--rate` is not for them.
    fn may_skip(&self) -> u64 {
        0
    }

    /// Notes that all input has been sent, and that the user has been told what became of it.
    fn finish(&mut self) {}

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
#[derive(Default)]
pub struct Settings {
    /// The names of the inputs.
    pub input_names: Vec<String>,
    /// Where bad and late records go. Without it, the first one stops the run.
    pub rejects: Option<PathBuf>,
    /// The most facts to feed in a second.
    pub rate: Option<f64>,
    /// Whether to print counts, throughput and latency at the end.
    pub stats: bool,
    /// The names of all rules, if a profile is to be printed at the end.
    pub profile: Option<Vec<String>>,
    /// Whether a deployed program is to match each record at once, and tell what that causes.
    pub wants_decisions: bool,
    /// What the gate is to be told of wall time.
    pub ticker: Ticker,
    /// The subscriptions, whose names follow those of the files.
    pub live: Option<Live>,
    /// Where emitted facts are written.
    pub emissions: Vec<Emission>,
    /// Where they are sent.
    pub sinks: Option<Sinks>,
}

/// A thread for talking to brokers and webhooks.
fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.map_err(|error| Failure::Mesh(format!("cannot start a thread: {error}")))
}

struct Client<'a> {
    merger: Merger,
    live: Option<Live>,
    backend: &'a mut dyn Backend,
    printer: Printer,
    bar: Option<Bar>,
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
    /// The [`Feed::source`] of live input.
    source: Option<u64>,
    wants_decisions: bool,
    ticker: Ticker,
    costs: BTreeMap<String, Cost>,
}

/// Feeds all input to `backend`, and prints what it reports until the run is over.
pub fn drive(
    merger: Merger,
    backend: &mut dyn Backend,
    mut settings: Settings,
) -> Result<(), Failure> {
    let sender = backend.sender().map(|id| Sender {
        id,
        files: settings.input_names.clone(),
        bad: Vec::new(),
    });
    let (shows_stats, source) =
        (settings.stats, backend.sender().or(settings.live.as_ref().map(|_| 0)));
    let profile = settings.profile.take();
    let mut client = Client {
        costs: BTreeMap::new(),
        merger,
        live: settings.live.take(),
        backend,
        source,
        wants_decisions: settings.wants_decisions,
        ticker: std::mem::take(&mut settings.ticker),
        bar: None,
        stats: Stats::new(),
        pace: Pace::new(settings.rate),
        printer: Printer::new(settings, source.is_some(), sender.is_some())?,
        sender: sender.map(Box::new),
        sent: 0,
        passed: 0,
        stage: Stage::Load,
        stopped_by: None,
    };
    if !client.printer.has_terminal_file() {
        client.bar = Bar::start(client.merger.progress());
    }
    let ending = client.run();
    client.bar = None;
    let late = client.printer.finish(ending.is_ok());
    if shows_stats && ending.is_ok() {
        client.stats.print(&client.printer.counts);
    }
    if let Some(rules) = profile.filter(|_| ending.is_ok()) {
        instrumentation::print_profile(&rules, std::mem::take(&mut client.costs));
    }
    if ending.is_ok() && client.stage == Stage::End {
        client.backend.finish();
    }
    match ending? {
        Ending::Done => match (late, client.stopped_by) {
            (Err(first), Some(last)) if !client.printer.has_stopped() => {
                tell(format_args!("error: {first}"));
                Err(last)
            }
            (late, stopped_by) => late.and(stopped_by.map_or(Ok(()), Err)),
        },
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
            self.printer.print(&report)?;
            // A run that stops by itself has not used the rest of its last feeds.
            if report.ending.is_none() || self.stage == Stage::End {
                self.live.iter_mut().for_each(|live| live.passed(report.passed));
            }
            self.passed = self.passed.max(report.passed);
            self.stats.passed(report.passed);
            if let Some(ending) = report.ending {
                self.costs = report.lines.costs;
                return Ok(ending);
            }
        }
    }

    /// Sends one feed, if there is something to send. Gives how long to wait for reports then.
    fn feed(&mut self) -> Result<Duration, Failure> {
        let (started, loading) = (Instant::now(), self.merger.is_loading());
        let skips = self.backend.may_skip().min(FEED_RECORDS as u64) as usize;
        let most = match skips {
            _ if loading => FEED_RECORDS,
            0 => self.pace.allowance(started).min(self.backend.feed_records()),
            _ => skips,
        };
        if most < self.backend.feed_records().min(FEED_RECORDS)
            && self.sent - self.passed >= SMALL_FEEDS
        {
            return Ok(GLANCE);
        }
        let mut feed = Feed { records: Vec::with_capacity(most), ..Feed::default() };
        (feed.sender, feed.source) = (self.sender.clone(), self.source);
        let pending = self.fill(&mut feed, most)?;
        self.bar.take_if(|_| !self.merger.note_progress());
        let is_empty = feed.records.is_empty() && feed.sender.iter().all(|it| it.bad.is_empty());
        if !is_empty {
            self.ticker.restart();
        }
        if self.sent == self.passed && !loading {
            let is_heard = self.live.as_ref().is_some_and(Live::is_heard);
            self.ticker.tell(&mut feed, self.sent, is_empty && pending, is_heard);
        }
        if is_empty && feed.tick.is_some() && feed.stage == Stage::Stream {
            // It must not pass for input.
            feed.source = None;
        } else if is_empty && feed.idle.is_none() && feed.stage == self.stage && !loading {
            if !pending {
                return Ok(self.pace.until_next(started).min(PATIENCE));
            }
            self.pace.restart();
            // Messages without records need no feed.
            self.live
                .iter_mut()
                .filter(|_| self.sent == self.passed)
                .for_each(|live| live.passed(u64::MAX));
            if self.sent > self.passed {
                return Ok(GLANCE);
            }
            self.printer.flush_rejects()?;
            match &mut self.live {
                Some(live) => {
                    live.wait(if self.merger.has_ended() { PATIENCE } else { 10 * GLANCE })
                }
                None => self.merger.wait(PATIENCE),
            }
            return Ok(Duration::ZERO);
        }
        let due = if loading || skips > 0 { None } else { self.pace.spend(feed.records.len()) };
        self.stats.sent(feed.records.len(), due.unwrap_or(started..started));
        (self.sent, self.stage) = (self.sent + 1, feed.stage);
        feed.wants_decision = self.wants_decisions && !feed.records.is_empty();
        feed.arrived = crate::runtime::wall_clock();
        self.backend.send(feed)?;
        Ok(Duration::ZERO)
    }

    /// Fills `feed`. True if it stopped because a pipe or a broker has nothing for now.
    fn fill(&mut self, feed: &mut Feed, most: usize) -> Result<bool, Failure> {
        self.try_fill(feed, most).or_else(|failure| {
            // A first step that lacks some of its facts must not run.
            if self.merger.is_loading() {
                return Err(failure);
            }
            (feed.stage, self.stopped_by) = (Stage::Abort, Some(failure));
            Ok(false)
        })
    }

    fn try_fill(&mut self, feed: &mut Feed, most: usize) -> Result<bool, Failure> {
        if !self.merger.is_loading() && self.live.as_ref().is_some_and(Live::is_stopped) {
            feed.stage = Stage::End;
            return Ok(false);
        }
        let (mut limit, mut weighed, mut bytes) = (most.min(FEED_RECORDS), 0, 0);
        loop {
            match (self.merger.fill(feed, limit)?, &mut feed.sender) {
                (Filled::Full, _) if feed.records.len() == limit && limit < most => {
                    bytes += feed.values[weighed..].iter().map(Value::heap_bytes).sum::<usize>();
                    if bytes >= FEED_BYTES {
                        return Ok(false);
                    }
                    (limit, weighed) = (most.min(limit + FEED_RECORDS), feed.values.len());
                }
                (Filled::Full, _) => return Ok(false),
                (Filled::End, _) if self.live.is_none() => {
                    feed.stage = Stage::End;
                    return Ok(false);
                }
                (Filled::Pending | Filled::End, _) => return self.add_messages(feed, limit),
                (Filled::Bad(record), None) => self.printer.reject(&record)?,
                (Filled::Bad(record), Some(sender)) => {
                    sender.bad.push(record.sent_by(sender.id));
                    if sender.bad.len() == FEED_RECORDS {
                        return Ok(false);
                    }
                }
            }
        }
    }

    /// Adds what the brokers have brought. True if that is nothing.
    fn add_messages(&mut self, feed: &mut Feed, most: usize) -> Result<bool, Failure> {
        let Some(live) = &mut self.live else { return Ok(true) };
        let Some(bad) = live.fill(feed, most, self.sent + 1) else { return Ok(true) };
        for (before, record) in bad {
            self.printer.reject(&record).inspect_err(|_| {
                live.disown_latest();
                feed.records.truncate(before);
                feed.values.truncate(feed.records.iter().map(|record| record.len as usize).sum());
            })?;
        }
        Ok(false)
    }
}
