//! Runs the real actors in one thread, with every freedom that a host has chosen by a seed: the order in which
//! channels deliver and actors run, whether a message or an actor is turned into bytes and back on the way, whether
//! a feed comes whole or in parts, and when there is a checkpoint or a recovery.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use rete_dataflow::{
    Actor, ActorId, Barrier, Feed, FeedPart, Frontier, KeyRange, Message, Part, Plan, Supply,
    Tally, WINDOW,
};

use crate::harness::Outcome;

/// The most checkpoints and recoveries of one run.
const MISHAPS: u32 = 12;
const BACKUP_BYTES: usize = 1 << 20;

pub struct Host {
    plan: Arc<Plan>,
    feeds: Vec<Feed>,
    random: StdRng,
    is_elastic: bool,
    /// How often a feed is given in parts.
    parts_chance: f64,
    actors: Vec<Actor>,
    channels: BTreeMap<(ActorId, ActorId), VecDeque<Message>>,
    /// The channels that have messages, and the actors that may have work.
    busy: Vec<(ActorId, ActorId)>,
    ready: Vec<ActorId>,
    /// How many feeds have been let in, and how many have had their effects.
    stored: u64,
    passed: u64,
    /// The parts of the checkpoint that is under way, and the latest one with its plan.
    pending: Option<BTreeMap<ActorId, Part>>,
    safe: Option<(Arc<Plan>, Vec<Part>)>,
    seen: Tally,
    outcome: Outcome,
}

impl Host {
    pub fn new(plan: &Arc<Plan>, feeds: Vec<Feed>, mut random: StdRng) -> Self {
        let actors = plan
            .actors()
            .iter()
            .map(|it| Actor::new(plan, it.id).with_backup(BACKUP_BYTES))
            .collect();
        let (channels, busy, ready, stored, passed, pending, safe, seen, outcome) =
            Default::default();
        let (plan, parts_chance) = (plan.clone(), [0.0, 0.8, 1.0][random.random_range(0..3)]);
        Self {
            plan,
            feeds,
            random,
            is_elastic: false,
            parts_chance,
            actors,
            channels,
            busy,
            ready,
            stored,
            passed,
            pending,
            safe,
            seen,
            outcome,
        }
    }

    /// Makes each recovery choose other shards.
    pub fn elastic(self) -> Self {
        Self { is_elastic: true, ..self }
    }

    pub fn run(mut self) -> Outcome {
        let (mut mishaps, chance) =
            (0..MISHAPS, 2.0 / (4 + self.feeds.len() * self.actors.len()) as f64);
        loop {
            if self.random.random_bool(chance) && mishaps.next().is_some() {
                if self.pending.is_none() && self.random.random_bool(0.6) {
                    self.pending = Some(BTreeMap::new());
                    self.send(
                        ActorId::CLIENT,
                        vec![(ActorId::GATE, Message::Barrier(Barrier::default()))],
                    );
                } else if self.random.random_bool(0.7) {
                    self.recover();
                }
            }
            let may_feed = self.stored < (self.feeds.len() as u64).min(self.passed + WINDOW);
            let choices = self.busy.len() + self.ready.len() + usize::from(may_feed);
            if choices == 0 {
                assert!(
                    self.plan.spec().deployed && self.stored == self.passed,
                    "the run has stalled"
                );
                return self.outcome;
            }
            let choice = self.random.random_range(0..choices);
            if choice < self.busy.len() {
                if self.deliver(choice) {
                    return self.outcome;
                }
            } else if choice - self.busy.len() < self.ready.len() {
                let id = self.ready.swap_remove(choice - self.busy.len());
                self.poll(id);
            } else {
                self.stored += 1;
                self.wake(ActorId::GATE);
            }
        }
    }

    fn wake(&mut self, id: ActorId) {
        self.ready.extend((!self.ready.contains(&id)).then_some(id));
    }

    fn send(&mut self, from: ActorId, messages: Vec<(ActorId, Message)>) {
        for (to, message) in messages {
            let channel = self.channels.entry((from, to)).or_default();
            self.busy.extend(channel.is_empty().then_some((from, to)));
            channel.push_back(message);
        }
    }

    /// Delivers the next message of a busy channel. True if that was the last report.
    fn deliver(&mut self, busy: usize) -> bool {
        let (from, to) = self.busy[busy];
        let channel = self.channels.get_mut(&(from, to)).expect("a busy channel");
        let mut message = channel.pop_front().expect("a message");
        if channel.is_empty() {
            self.busy.swap_remove(busy);
        }
        if self.random.random_bool(0.1) {
            message = Message::decode(&message.encode(), &self.plan)
                .expect("a message survives as bytes");
        }
        if let Message::Report(mut report) = message {
            report.keep_unseen(&mut self.seen);
            self.outcome.add(&report);
            self.passed = self.passed.max(report.passed);
            return report.ending.is_some();
        }
        self.actors[to.0 as usize].receive(from, message).expect("the plan has this channel");
        self.wake(to);
        false
    }

    fn poll(&mut self, id: ActorId) {
        let (plan, actor, mut sent) = (&self.plan, &mut self.actors[id.0 as usize], Vec::new());
        if self.random.random_bool(0.05) {
            let moved = Actor::restore(plan, &actor.save()).expect("an actor survives as bytes");
            *actor = moved.with_backup(BACKUP_BYTES);
        }
        while let Some(want) = actor.want().filter(|it| it.feed < self.stored) {
            let feed = &self.feeds[want.feed as usize];
            let whole = feed.encode();
            let parts = self
                .random
                .random_bool(self.parts_chance)
                .then(|| FeedPart::cut(plan, feed.arrived, &whole));
            let part =
                parts.into_iter().flatten().flatten().find(|it| Some(it.number) == want.part);
            self.outcome.reached[0] += u64::from(part.is_some());
            let supply = part
                .as_ref()
                .map_or(Supply::Whole(feed.arrived, &whole), |it| Supply::Part(&it.bytes));
            actor.supply(supply).expect("an actor takes what it wants");
        }
        let has_more = actor.run(&mut sent);
        let passed = actor.checkpoint(&mut sent).expect("it takes what came after the barrier");
        self.send(id, sent);
        if has_more || passed.is_some() {
            self.wake(id);
        }
        if let Some((_, part)) = passed {
            self.pending.iter_mut().zip(part).for_each(|(parts, part)| _ = parts.insert(id, part));
            let parts = self
                .pending
                .take_if(|_| id == ActorId::OUTPUT)
                .filter(|it| it.len() == self.actors.len());
            self.safe = parts
                .map(|it| (self.plan.clone(), it.into_values().collect()))
                .or(self.safe.take());
        }
    }

    /// Loses all messages between actors and some of the actors, and goes on from the latest checkpoint.
    fn recover(&mut self) {
        if self.is_elastic && self.safe.iter().flat_map(|it| &it.1).all(|it| it.can_regroup) {
            self.plan = self.resharded();
        }
        // A checkpoint is only safe once the reports before it have arrived.
        self.channels.retain(|(_, to), _| *to == ActorId::CLIENT);
        self.busy.retain(|(_, to)| *to == ActorId::CLIENT);
        self.pending = None;
        let (plan, mut old) = (self.plan.clone(), std::mem::take(&mut self.actors));
        let frontier =
            self.safe.as_ref().map_or(Frontier::default(), |(_, parts)| parts[1].frontier);
        old.retain(|_| self.random.random_bool(0.7));
        for id in plan.actors().iter().map(|it| it.id) {
            let same = old.iter().position(|it| it.plan().shard_id(it.id()) == plan.shard_id(id));
            let mut sent = Vec::new();
            let kept = same.and_then(|at| old.remove(at).rewound((&plan, id), frontier, &mut sent));
            self.outcome.reached[2] += u64::from(kept.is_some());
            let actor = kept.unwrap_or_else(|| self.restore(id).with_backup(BACKUP_BYTES));
            self.actors.push(actor);
            self.send(id, sent);
        }
        self.ready = plan.actors().iter().map(|it| it.id).collect();
    }

    fn restore(&mut self, id: ActorId) -> Actor {
        let Some((earlier, parts)) = &self.safe else { return Actor::new(&self.plan, id) };
        let sources = self.plan.sources_in(earlier, id);
        self.outcome.reached[1] +=
            u64::from(earlier.shard_id(sources[0]) != self.plan.shard_id(id));
        let own = Vec::from_iter(sources.iter().map(|it| &parts[it.0 as usize].bytes[..]));
        let mut actor = Actor::resume((&self.plan, id), earlier, &own).expect("the parts fit");
        if id == ActorId::GATE && self.random.random_bool(0.3) {
            for &number in &parts[0].waiting {
                let feed = &self.feeds[number as usize];
                actor.take_in(number, feed.arrived, &feed.encode()).expect("the gate waits for it");
            }
        }
        actor
    }

    /// The plan, with some boundaries between shards dropped and some added.
    fn resharded(&mut self) -> Arc<Plan> {
        let (old, mut new) =
            (Vec::from_iter(self.plan.actors().iter().flat_map(|it| &it.keys)), Vec::new());
        for shards in old.chunk_by(|a, b| a.unit == b.unit) {
            let last = shards[shards.len() - 1].groups.end;
            let kept =
                shards.iter().map(|it| it.groups.end).filter(|_| self.random.random_bool(0.5));
            let mut bounds = BTreeSet::from_iter(kept.chain([0, last]));
            while bounds.len() < 3 || self.random.random_bool(0.3) {
                bounds.insert(self.random.random_range(1..last));
            }
            let ranges = bounds.iter().zip(bounds.iter().skip(1));
            new.extend(
                ranges.map(|(&start, &end)| KeyRange { unit: shards[0].unit, groups: start..end }),
            );
        }
        self.plan.with_ranges(&new).expect("the ranges cover their units")
    }
}
