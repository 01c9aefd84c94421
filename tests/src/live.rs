//! A random program's input as several senders would bring it, with skewed clocks, pauses and backlogs;
//! and the verdict on any run of what was stored of that.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rete_dataflow::time::SECOND;
use rete_dataflow::{
    Actor, ActorId, Clock, Ending, Feed, Message, Plan, Record, Sender, Spec, Stage, Target, Tick,
    Until, settle,
};

use crate::harness::{Outcome, read_fact};
use crate::reference;
use crate::trial::{Trial, compare_steps};

/// How long after their events the senders of recorded input run.
const LONG_AFTER: i64 = 1_000_000 * SECOND;

/// What each sender sends, and when.
pub struct Script {
    /// The wall time at which they begin.
    pub start: i64,
    /// For each sender its feeds, each with the time from the start at which it is due. The first
    /// feed of the first sender has the plain facts that open the input.
    pub senders: Vec<Vec<(Duration, Feed)>>,
    /// The trial's spec with options for live input.
    pub spec: Spec,
}

/// How one sender behaves, in seconds.
struct Habits {
    /// How far its clock is ahead.
    skew: f64,
    /// When it sends nothing. What has piled up then comes at once.
    pause: std::ops::Range<f64>,
    /// Whether each of its batches is a request of its own, and whether it dies without a last one.
    posts: bool,
    dies: bool,
}

impl Habits {
    fn random(rng: &mut StdRng) -> Self {
        let from = rng.random_range(0.0..25.0);
        Self {
            skew: *[0.0, 0.0, -0.5, 1.5, -4.0, 8.0, -9.0].choose(rng).expect("several"),
            pause: from..from + [0.0, 3.0, 12.0].choose(rng).expect("several"),
            posts: rng.random_bool(0.3),
            dies: rng.random_bool(0.3),
        }
    }
}

impl Script {
    /// If it `is_recorded`, its events are long past, and are sent ten times as fast as they happened.
    pub fn new(trial: &Trial, spec: &Spec, is_recorded: bool, rng: &mut StdRng) -> Self {
        let program = trial.whole.program();
        let habits = Vec::from_iter((0..rng.random_range(1..=4)).map(|_| Habits::random(rng)));
        let feed = |sender: usize, stage| {
            let (id, files) = (sender as u64, vec![format!("sender {sender}")]);
            let sender = Some(Box::new(Sender { id, files, bad: Vec::new() }));
            Feed { stage, source: Some(id), sender, ..Feed::default() }
        };
        let opening = |sender| vec![(Duration::ZERO, feed(sender, Stage::Load))];
        let mut senders = Vec::from_iter((0..habits.len()).map(opening));
        let (mut is_loading, mut now) = (true, 0.0);
        for (record, line) in trial.case.input.iter().zip(0..) {
            let (template, row) = read_fact(program, &record.fact).expect("the rules know it");
            let timing = program.template(template).timing;
            let time = timing.and_then(|it| program.template(template).time_of(&it, &row).ok());
            is_loading &= time.is_none() && !record.retract;
            now = time.map_or(now, |time| (time / SECOND) as f64);
            let sender = if is_loading { 0 } else { rng.random_range(0..habits.len()) };
            let (Habits { skew, pause, posts, .. }, own) = (&habits[sender], &mut senders[sender]);
            let sent = Some(now - skew).filter(|it| !pause.contains(it)).unwrap_or(pause.end);
            let due = Duration::from_secs_f64(sent.max(0.0) / if is_recorded { 10.0 } else { 1.0 });
            let last = own[own.len() - 1].0;
            if !is_loading && (own.len() == 1 || due > last || rng.random_bool(0.3)) {
                let mut next = feed(sender, Stage::Stream);
                if *posts {
                    (next.stage, next.source) = (Stage::End, Some(100 + line));
                }
                own.push((due.max(last), next));
            }
            let (_, feed) = own.last_mut().expect("it has begun");
            let (len, retract) = (row.len() as u32, record.retract);
            feed.records.push(Record { template, len, retract, source: 0, line });
            feed.values.extend(row);
        }
        for (sender, own) in senders.iter_mut().enumerate().filter(|(it, _)| !habits[*it].dies) {
            own.push((own[own.len() - 1].0, feed(sender, Stage::End)));
        }
        let (idle, auto_idle) =
            *[(None, true), (None, true), (None, true), (None, false), (Some(SECOND), false)]
                .choose(rng)
                .expect("several");
        let max_ahead = *[Some(3600 * SECOND), Some(3600 * SECOND), Some(6 * SECOND), None]
            .choose(rng)
            .expect("several");
        let spec = Spec {
            deployed: true,
            idle,
            auto_idle,
            max_ahead,
            until: Until::LastEvent,
            ..spec.clone()
        };
        Self { start: if is_recorded { LONG_AFTER } else { 0 }, senders, spec }
    }

    /// What a mesh without delays would store, with a tick for each second.
    pub fn stored(&self) -> Vec<Feed> {
        let wall = |due: Duration| self.start + due.as_nanos() as i64;
        let mut all = Vec::from_iter(self.senders.iter().flatten().cloned());
        let end = all.iter().map(|(due, _)| due.as_secs()).max().unwrap_or(0) + 50;
        all.extend((1..end).map(Duration::from_secs).map(|due| {
            let tick = Some(Tick { now: wall(due), nanos: SECOND, is_heard: true });
            (due, Feed { tick, ..Feed::default() })
        }));
        all.sort_by_key(|(due, _)| *due);
        all.into_iter().map(|(due, feed)| Feed { arrived: wall(due), ..feed }).collect()
    }
}

/// The gate of a plan alone, which shows where the clock stands after each stored feed.
pub struct Observer {
    gate: Actor,
    batches: Vec<reference::Batch>,
    feeds: Vec<Feed>,
    clock: Clock,
}

impl Observer {
    /// For a run of `spec` that has had no input.
    pub fn new(spec: &Spec) -> Self {
        let spec = Spec { mode: Default::default(), shards: Some(1), ..spec.clone() };
        let plan = Plan::new(&spec, Target { parallelism: 1 }).expect("the rules compile");
        let (batches, feeds, clock) = Default::default();
        Self { gate: Actor::new(&plan, ActorId::GATE), batches, feeds, clock }
    }

    /// The plan, which has one matcher.
    pub fn plan(&self) -> &Arc<Plan> {
        self.gate.plan()
    }

    /// How many feeds it has had.
    pub fn feeds(&self) -> u64 {
        self.feeds.len() as u64
    }

    /// Where the clock stands, and what waits for it.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Takes the next stored feed.
    pub fn take(&mut self, trial: &Trial, feed: Feed) {
        let (gate, mut sent) = (&mut self.gate, Vec::new());
        gate.receive(ActorId::CLIENT, Message::Feed(feed.clone())).expect("a gate takes feeds");
        while gate.run(&mut sent) {
            let credit = Message::Credit(gate.gauge().frontier.slices, Duration::ZERO);
            gate.receive(ActorId::OUTPUT, credit).expect("a gate takes credit");
        }
        for (_, message) in sent {
            if let Message::Lines(lines, _) = message {
                self.clock = lines.clock.unwrap_or(std::mem::take(&mut self.clock));
            }
        }
        let lines = feed.records.iter().map(|record| record.line as usize);
        self.batches.push(reference::Batch {
            source: feed.source.unwrap_or(u64::MAX),
            wall: feed.tick.map_or(feed.arrived, |tick| tick.now),
            loads: feed.stage == Stage::Load,
            records: lines.map(|line| (line, trial.case.input[line].clone())).collect(),
            clock: self.clock.time,
            waiting: self.clock.waiting as usize,
            open: self.clock.sources.iter().map(|source| source.id).collect(),
        });
        self.feeds.push(feed);
    }

    /// Says how a run of the feeds so far, and perhaps of more, breaks a promise. Otherwise gives how
    /// many events were late, and how many of those a rule was named for.
    pub fn judge(&self, trial: &Trial, outcome: &Outcome) -> Result<(u64, u64), String> {
        let (spec, case, end) = (self.plan().spec(), &trial.case, self.gate.gauge().frontier.stamp);
        let mut wall = i64::MIN;
        for batch in self.batches.iter().filter(|_| spec.max_ahead.is_some() && spec.idle.is_none())
        {
            wall = wall.max(batch.wall);
            if batch.clock > Some(wall) {
                return Err(format!("the clock is at {:?} by wall time {wall}", batch.clock));
            }
        }
        let run = reference::run_live(&case.rules, &self.batches, spec.max_ahead, &case.options)?;
        if run.ending == reference::Ending::OverBudget {
            return Ok((0, 0));
        }
        let lines = Vec::from_iter(outcome.lines.iter().filter(|it| it.0.stamp < end).cloned());
        if !run.has_leeway || outcome.missed.is_empty() {
            compare_steps(&run, self.plan(), &lines)?;
        }
        match (run.ending, &outcome.ending) {
            (reference::Ending::Done, Ending::Done) => {}
            // What came after `end` may have halted it too.
            (_, Ending::Halted) => return Ok((0, 0)),
            (expected, actual) => {
                return Err(format!("it ended as {actual:?} in place of {expected:?}"));
            }
        }
        let mut stored =
            Vec::from_iter(self.batches.iter().flat_map(|it| &it.records).map(|it| it.0));
        stored.sort_unstable();
        if !stored.into_iter().eq(0..case.input.len()) {
            return Err("some record is not stored exactly once".into());
        }
        let in_vain =
            Vec::from_iter(outcome.in_vain.iter().filter(|&&it| it < end).map(|it| it.sequence));
        if in_vain != run.in_vain && !run.has_leeway {
            return Err(format!("steps {in_vain:?} found nothing, in place of {:?}", run.in_vain));
        }
        let (late, missed) = self.run_alone();
        if outcome.rejected != run.late || outcome.missed != missed {
            return Err(format!(
                "it rejected {:?} and named {:?}, in place of {:?} and {missed:?}",
                outcome.rejected, outcome.missed, run.late
            ));
        }
        Ok((late, missed.len() as u64))
    }

    /// How many events one matcher finds late, and the rules that it names for them.
    fn run_alone(&self) -> (u64, Vec<(usize, String)>) {
        let plan = self.plan();
        let mut actors = Vec::from_iter(plan.actors().iter().map(|it| Actor::new(plan, it.id)));
        let (mut late, mut alone) = (0, Outcome::default());
        for feed in &self.feeds {
            let settled = settle(&mut actors, Message::Feed(feed.clone())).expect("its own feed");
            for report in settled.reports {
                late = report.summary.late;
                alone.add(&report);
            }
        }
        (late, alone.missed)
    }
}
