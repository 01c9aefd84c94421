//! Tells the gate of a run how wall time passes.

use std::time::{Duration, Instant};

use rete_dataflow::{Feed, Idle, Spec, Tick};

/// The gate is told no more often than this, and while a subscription is open at least this often.
const STEPS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));

/// What a run's input needs to be told.
#[derive(Default)]
pub enum Ticker {
    /// Only events move its clock, or the mesh keeps its time.
    #[default]
    Never,
    /// A pipe with `--idle`.
    Pipe {
        /// After how long without input the clock is to run on.
        idle: Duration,
        /// Since when there has been none, and how much of that time the gate has been told of.
        quiet: Option<(Instant, Duration)>,
    },
    /// Subscriptions.
    Live {
        /// How often it is told.
        every: Duration,
        /// When it last was.
        told: Instant,
    },
}

impl Ticker {
    /// The one for a run of `spec`.
    pub fn new(spec: &Spec) -> Self {
        match spec.idle.map(|nanos| Duration::from_nanos(nanos.unsigned_abs())) {
            idle if spec.subscribes => {
                let every = idle.map_or(STEPS.1, |idle| (idle / 5).clamp(STEPS.0, STEPS.1));
                Self::Live { every, told: Instant::now() }
            }
            Some(idle) => Self::Pipe { idle, quiet: None },
            None => Self::Never,
        }
    }

    /// Notes that input has come.
    pub(super) fn restart(&mut self) {
        if let Self::Pipe { quiet, .. } = self {
            *quiet = None;
        }
    }

    /// Adds what is due to the feed with this number, while all before it have had their effects.
    /// `waits`: whether it is empty for lack of input. `is_heard`: whether all subscriptions work.
    pub(super) fn tell(&mut self, feed: &mut Feed, number: u64, waits: bool, is_heard: bool) {
        match self {
            Self::Pipe { idle, quiet } if waits => {
                let (since, counted) = quiet.get_or_insert((Instant::now(), Duration::ZERO));
                let passed = since.elapsed();
                if passed >= *idle && passed >= *counted + STEPS.0 {
                    let nanos = (passed - std::mem::replace(counted, passed)).as_nanos() as i64;
                    feed.idle = Some(Idle { nanos, feed: number });
                }
            }
            Self::Live { every, told } if told.elapsed() >= *every => {
                // Longer waits are those of this process, in which messages may have queued up.
                let passed =
                    std::mem::replace(told, Instant::now()).elapsed().min(*every + STEPS.1 / 2);
                let (now, nanos) = (crate::runtime::wall_clock(), passed.as_nanos() as i64);
                feed.tick = Some(Tick { now, nanos, is_heard });
            }
            _ => {}
        }
    }
}
