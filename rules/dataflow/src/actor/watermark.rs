//! How far a program's clock may go.
//!
//! It is told only of whole batches and of the passing of wall time, both of which are in the log. So
//! a replay decides the same, and no decision needs a look at single records.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rete_value::time::{MILLISECOND, NO_TIME, SECOND};
use serde::{Deserialize, Serialize};

use super::{SourceStatus, Tick};
use crate::plan::Spec;

/// After this long without an event on time, a source stops holding the clock, and a stream is idle.
const SILENCE: i64 = 5 * SECOND;
/// A source whose events keep the same time holds the clock for no longer than this.
const STALL: i64 = 60 * SECOND;
/// A stream is live if its newest event was no older than this, and the lateness, when it arrived.
const NEAR: i64 = 60 * SECOND;
/// For this long, a sender of recorded events waits for others that were started along with it.
const GATHERING: i64 = 750 * MILLISECOND;
/// Further sources that are open at the same time do not hold the clock.
const MAX_SOURCES: usize = 4096;
/// How often wall time must be told while something waits for it, and while senders gather.
const TICK: Duration = Duration::from_secs(1);
const SHORT_TICK: Duration = Duration::from_millis(200);

/// The least and the greatest of some times.
pub(super) type Span = Option<(i64, i64)>;

pub(super) fn widen(span: &mut Span, time: i64) {
    *span = Some(span.map_or((time, time), |(least, most)| (least.min(time), most.max(time))));
}

/// All that is known of a batch of live input.
pub(super) struct Batch {
    pub source: u64,
    /// Its number among the program's feeds.
    pub feed: u64,
    pub arrived: i64,
    pub records: u64,
    /// Whether its sender has just started, and others may be about to.
    pub gathers: bool,
    /// Whether nothing more will come from its source.
    pub is_last: bool,
    /// Of the events that are not dated after their arrival, and of those that are.
    pub timely: Span,
    pub early: Span,
}

/// Wall time since something happened. It starts with the next tick, so it never shows too much.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Stopwatch {
    /// A named field, as a bare `None` would be saved just like the lack of a stopwatch.
    shown: Option<i64>,
}

impl Stopwatch {
    fn tick(&mut self, nanos: i64) {
        self.shown = Some(self.shown.map_or(0, |before| before.saturating_add(nanos.max(0))));
    }

    fn nanos(self) -> i64 {
        self.shown.unwrap_or(0)
    }
}

/// A source that holds the clock, or whose input waits for one that does.
#[derive(Serialize, Deserialize)]
struct Open {
    name: String,
    greatest: i64,
    /// Since its last event that was not late, and since its time last rose.
    silent: Stopwatch,
    stalled: Stopwatch,
    /// Since it began, while it waits for other senders.
    gathering: Option<Stopwatch>,
    /// Whether more can be expected of it.
    is_active: bool,
    /// Its feeds that are ahead of a slower source: the greatest time and the number of each.
    ahead: VecDeque<(i64, u64)>,
}

impl Open {
    /// The time beyond which it does not let the clock go.
    fn holds_at(&self) -> Option<i64> {
        if self.gathering.is_some() {
            Some(NO_TIME)
        } else {
            self.is_active.then_some(self.greatest)
        }
    }
}

/// Where the clock is to stand.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub time: i64,
    /// Whether records of that very time go too. Otherwise they wait, as an event of the same time
    /// from an earlier input is not late, and goes first.
    pub inclusive: bool,
}

impl Mark {
    #[inline]
    pub fn lets_go(self, time: i64) -> bool {
        time < self.time || self.inclusive && time == self.time
    }
}

#[derive(Serialize, Deserialize)]

pub(super) struct Watermark {
    /// The greatest time of an event, or that to which idleness has run on from it.
    pub greatest: i64,
    /// Whether idleness, and not an event, has set that.
    pub idled: bool,
    /// The greatest time of a live event that was neither late nor early.
    pub newest: i64,
    sources: BTreeMap<u64, Open>,
    /// The least and the greatest time of each batch of early events, beyond `greatest`.
    early: BTreeSet<i64>,
    /// The records of the batches that wait for a slower source, by their greatest time.
    ahead: BTreeMap<i64, u64>,
    is_live: bool,
    /// Since an event last came on time, and since any input came.
    quiet: Stopwatch,
    unfed: Stopwatch,
    /// How much of the present idleness the clock has run on.
    ran_on: i64,
    /// For the source that has several readers: the greatest time of their events, and that which has counted.
    #[serde(default)]
    read: Option<(i64, i64)>,
}

impl Default for Watermark {
    fn default() -> Self {
        let (idled, sources, early, ahead, is_live, quiet, unfed, ran_on) = Default::default();
        let (greatest, newest) = (NO_TIME, NO_TIME);
        Self {
            greatest,
            idled,
            newest,
            sources,
            early,
            ahead,
            is_live,
            quiet,
            unfed,
            ran_on,
            read: None,
        }
    }
}

fn is_near(spec: &Spec, time: i64, arrived: i64) -> bool {
    time.abs_diff(arrived) <= NEAR.saturating_add(spec.lateness).unsigned_abs()
}

impl Watermark {
    /// Makes a batch of one reader count only up to the `horizon` of all, and also for what others have sent up to there.
    pub fn clip(&mut self, batch: &mut Batch, horizon: i64) {
        let (greatest, counted) = self.read.get_or_insert((NO_TIME, NO_TIME));
        *greatest = batch.timely.map_or(*greatest, |(_, own)| own.max(*greatest));
        let level = horizon.min(*greatest);
        batch.timely = match batch.timely {
            timely if level > *counted => Some((timely.map_or(level, |(least, _)| least), level)),
            timely => timely.map(|(least, own)| (least, own.min(*counted))),
        };
        *counted = level.max(*counted);
    }

    /// Takes a batch that has come while the clock stands at `clock`.
    pub fn take(&mut self, spec: &Spec, batch: &Batch, clock: i64, name: impl FnOnce() -> String) {
        if spec.idle.is_some() {
            (self.unfed, self.ran_on) = Default::default();
        }
        if let Some((_, greatest)) = batch.timely.filter(|&(_, greatest)| greatest >= clock) {
            (self.quiet, self.ran_on) = Default::default();
            *self.ahead.entry(greatest).or_default() += batch.records;
            self.newest = self.newest.max(greatest);
            self.pass(spec, greatest, batch.arrived);
        }
        self.early.extend(batch.early.into_iter().flat_map(|(least, greatest)| [least, greatest]));
        let is_new = !self.sources.contains_key(&batch.source) && !batch.is_last;
        if is_new && (batch.gathers || batch.timely.is_some()) && self.sources.len() < MAX_SOURCES {
            let gathering = (batch.gathers && self.holder().is_none()).then(Stopwatch::default);
            let (silent, stalled, ahead) = Default::default();
            let (name, greatest, is_active) = (name(), NO_TIME, true);
            let open = Open { name, greatest, silent, stalled, gathering, is_active, ahead };
            self.sources.insert(batch.source, open);
        }
        self.follow_source(spec, batch, clock);
        self.settle(spec, batch.arrived, clock);
    }

    fn follow_source(&mut self, spec: &Spec, batch: &Batch, clock: i64) {
        let Some(source) = self.sources.get_mut(&batch.source) else { return };
        if let Some((least, greatest)) = batch.timely {
            // Events that are sent as they happen cannot run ahead of other senders.
            source.gathering.take_if(|_| least.abs_diff(batch.arrived) <= SECOND as u64);
            if greatest > source.greatest {
                (source.greatest, source.stalled) = (greatest, Stopwatch::default());
                (source.silent, self.quiet, self.ran_on) = Default::default();
                source.ahead.push_back((greatest, batch.feed));
            } else if greatest >= clock {
                source.silent = Stopwatch::default();
            }
            // To wait for one that is far behind a live stream would only make its alarms late.
            source.is_active = !is_near(spec, clock, batch.arrived)
                || source.greatest >= clock.saturating_sub(NEAR);
        }
        if batch.is_last {
            source.is_active = false;
            source.gathering.take_if(|_| source.greatest == NO_TIME);
        }
    }

    fn pass(&mut self, spec: &Spec, time: i64, arrived: i64) {
        if time >= self.greatest {
            (self.greatest, self.idled) = (time, false);
            self.is_live = is_near(spec, time, arrived);
        }
    }

    /// Lets wall time pass.
    pub fn tick(&mut self, spec: &Spec, tick: Tick, clock: i64) {
        let patience = spec.idle.unwrap_or(0).max(SILENCE);
        for source in self.sources.values_mut() {
            source.gathering.iter_mut().for_each(|since| since.tick(tick.nanos));
            source.gathering.take_if(|since| since.nanos() >= GATHERING);
            // One that is held back has had no chance to send.
            if source.ahead.is_empty() {
                source.silent.tick(tick.nanos);
                source.stalled.tick(tick.nanos);
            }
            source.is_active &=
                source.silent.nanos() < patience && source.stalled.nanos() < patience.max(STALL);
        }
        if tick.is_heard {
            self.quiet.tick(tick.nanos);
            self.unfed.tick(tick.nanos);
        }
        let (quiet, unfed) = (self.quiet.nanos(), self.unfed.nanos());
        if spec.idle.is_some_and(|idle| self.unfed.shown.is_some() && unfed >= idle) {
            let nanos = unfed - std::mem::replace(&mut self.ran_on, unfed);
            self.run_on(nanos);
        } else if self.is_idle(spec) && self.is_live {
            let nanos = quiet - std::mem::replace(&mut self.ran_on, quiet);
            let most = spec.max_ahead.map_or(i64::MAX, |_| tick.now.max(self.greatest));
            (self.greatest, self.idled) =
                (self.greatest.saturating_add(nanos.max(0)).min(most), true);
        }
        self.settle(spec, tick.now, clock);
    }

    /// Runs on, as `--idle` asks, unless the silence is that of a sender who is held back.
    pub fn run_on(&mut self, nanos: i64) {
        if self.greatest != NO_TIME && self.sources.values().all(|it| it.ahead.is_empty()) {
            self.sources.clear();
            (self.greatest, self.idled) = (self.greatest.saturating_add(nanos.max(0)), true);
        }
    }

    fn settle(&mut self, spec: &Spec, now: i64, clock: i64) {
        // Early events set the clock only if no others do: when all senders' clocks are fast.
        if (self.greatest == NO_TIME || self.quiet.nanos() >= SILENCE)
            && let Some(&due) = self.early.range(..=now).next_back()
        {
            self.pass(spec, due, now);
        }
        while self.early.first().is_some_and(|&time| time <= self.greatest) {
            self.early.pop_first();
        }
        let level = self.level().max(clock);
        while let Some(passed) = self.ahead.first_entry().filter(|it| *it.key() <= level) {
            passed.remove();
        }
        self.sources.retain(|_, source| {
            while source.ahead.pop_front_if(|(greatest, _)| *greatest <= level).is_some() {}
            source.holds_at().is_some() || !source.ahead.is_empty()
        });
    }

    fn is_idle(&self, spec: &Spec) -> bool {
        spec.auto_idle && self.quiet.nanos() >= SILENCE && self.holder().is_none()
    }

    /// The slowest source, and the time at which it holds the clock.
    fn holder(&self) -> Option<(i64, u64)> {
        self.sources.iter().filter_map(|(&id, source)| Some((source.holds_at()?, id))).min()
    }

    /// The time up to which every source has sent its events.
    fn level(&self) -> i64 {
        self.holder().map_or(self.greatest, |(time, _)| time.min(self.greatest))
    }

    #[inline]
    pub fn mark(&self, spec: &Spec) -> Mark {
        match self.is_idle(spec) && !self.is_live {
            true => Mark { time: self.greatest, inclusive: true },
            false => Mark {
                time: self.level().saturating_sub(spec.lateness),
                inclusive: spec.lateness == 0,
            },
        }
    }

    /// How many records wait for a slower source.
    pub fn ahead(&self) -> u64 {
        self.ahead.values().sum()
    }

    pub fn has_source(&self, id: u64) -> bool {
        self.sources.contains_key(&id)
    }

    /// The sources, the slowest first.
    pub fn sources(&self) -> Vec<SourceStatus> {
        let mut all = Vec::from_iter(&self.sources);
        all.sort_by_key(|(_, source)| source.holds_at().unwrap_or(i64::MAX));
        let describe = |(&id, source): (&u64, &Open)| SourceStatus {
            id,
            name: source.name.clone(),
            time: Some(source.greatest).filter(|&time| time != NO_TIME),
            holds: source.holds_at().is_some(),
            held_back_from: source.ahead.front().map(|&(_, feed)| feed),
        };
        all.into_iter().map(describe).collect()
    }

    /// How often it must be told of wall time, if that can change anything.
    pub fn tick_every(&self, spec: &Spec) -> Option<Duration> {
        let has_clock = self.greatest != NO_TIME;
        let may_run_on = spec.auto_idle && has_clock && (self.is_live || !self.is_idle(spec));
        let waits = may_run_on || !self.sources.is_empty() || !self.early.is_empty();
        let gathers = self.sources.values().any(|source| source.gathering.is_some());
        let idle =
            spec.idle.filter(|_| has_clock).map(|it| Duration::from_nanos(it.unsigned_abs() / 5));
        let wanted =
            [waits.then_some(TICK), gathers.then_some(SHORT_TICK), idle.map(|it| it.min(TICK))];
        wanted.into_iter().flatten().min()
    }
}
