//! A matcher: merges its inputs by stamp, and runs every step that all of them have passed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rete_engine::Abandon;
use rete_engine::{Engine, Origin, Profile, Rete, State, Usage};
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::backup::Backup;
use super::outbox::Outbox;
use super::progress::Progress;
use super::share::{Shares, Spans};
use super::{ActorId, Changes, Frontier, Gauge, Lines, Message, WireError};
use crate::plan::Plan;

/// About how many steps and firings an actor runs before it sends its results and lets
/// others run. That is some milliseconds.
const WORK_AT_ONCE: u64 = 1 << 14;

/// What one sender has sent and the matcher has not applied.
#[derive(Serialize, Deserialize)]
struct Input {
    from: ActorId,
    frontier: Frontier,
    /// None is empty.
    batches: VecDeque<Changes>,
    /// How many changes and values of the first batch have been applied.
    applied: (usize, usize),
    /// If the output tracks the sender: the frontier that it has told of, and how many of the batches before
    /// that are yet to come. Later ones count below zero.
    #[serde(default)]
    announced: (Option<Frontier>, i64),
}

impl Input {
    fn settle(&mut self) {
        let (frontier, missing) = &mut self.announced;
        self.frontier = frontier.take_if(|_| *missing <= 0).unwrap_or(self.frontier);
    }
    #[inline]
    fn next_stamp(&self) -> Option<&Stamp> {
        self.batches.front().map(|batch| &batch.heads[self.applied.0].stamp)
    }

    #[inline]
    fn apply(&mut self, stamp: Stamp, engine: &mut Engine) {
        while let Some(batch) = self.batches.front_mut() {
            let head = batch.heads[self.applied.0];
            if head.stamp != stamp {
                return;
            }
            engine.expect_changes(batch, self.applied);
            let (row, position) = batch.take(self.applied);
            let origin = Origin { is_input: self.from == ActorId::GATE, position };
            engine.apply(head.kind, head.template, row.iter_mut().map(std::mem::take), origin);
            self.applied = (self.applied.0 + 1, self.applied.1 + head.len as usize);
            if self.applied.0 == batch.heads.len() {
                self.batches.pop_front();
                self.applied = (0, 0);
            }
        }
    }
}

/// The batches from behind a barrier, with their count in `Input::announced`, by sender.
#[derive(Default)]
pub(super) struct Early(BTreeMap<ActorId, (VecDeque<Changes>, i64)>);

#[derive(Serialize, Deserialize)]
pub(super) struct Matcher {
    /// In the order of their senders, so the gate's comes first, as the language demands.
    inputs: Vec<Input>,
    /// The frontiers of its input that it has not reached, so that credit returns bit by bit.
    ahead: VecDeque<Frontier>,
    sent: Frontier,
    /// Events that were lost on their way here, and not reported yet.
    lost: u64,
    #[serde(default)]
    shares: Shares,
    /// Steps before this have run, although the input has gone back to a checkpoint since.
    #[serde(default)]
    floor: Stamp,
    #[serde(skip)]
    backup: Option<Backup>,
    #[serde(skip)]
    pub is_instrumented: bool,
    #[serde(skip)]
    pub profile: Option<Arc<Profile>>,
    pub state: State,
    /// Its own network, which takes the place of the plan's once the rules have been changed.
    #[serde(skip)]
    rete: Option<Rete>,
}

impl Matcher {
    pub fn new(plan: &Plan, id: ActorId) -> Self {
        let state = State::new(&plan.program, &plan.units[plan.unit_of(id).0].rete);
        Self::at(plan, id, Frontier::default(), state)
    }

    /// A matcher with `state`, which has come to `frontier`, as have all that feed it.
    pub fn at(plan: &Plan, id: ActorId, frontier: Frontier, state: State) -> Self {
        let (own, _) = plan.unit_of(id);
        let feeders = plan
            .units
            .iter()
            .filter(|unit| unit.feeds.contains(&own))
            .flat_map(|unit| unit.actors());
        let input = |from| Input {
            from,
            frontier,
            batches: VecDeque::new(),
            applied: (0, 0),
            announced: (None, 0),
        };
        Self {
            inputs: [ActorId::GATE].into_iter().chain(feeders).map(input).collect(),
            ahead: VecDeque::new(),
            sent: frontier,
            lost: 0,
            shares: Shares::default(),
            floor: Stamp::FIRST,
            backup: None,
            is_instrumented: false,
            profile: None,
            state,
            rete: None,
        }
    }

    /// Its state, if it has run every step before `frontier` and has nothing of a later one.
    pub fn into_state(self, frontier: Frontier) -> Option<State> {
        let idle = self.inputs.iter().all(|input| input.batches.is_empty());
        (idle && self.sent == frontier).then_some(self.state)
    }

    /// The frontier of all its senders, if it has run all that they have sent, and goes on.
    pub fn rests_at(&self) -> Option<Frontier> {
        let rests = |input: &Input| input.batches.is_empty() && input.frontier == self.sent;
        let goes_on = self.state.last_round().is_some() && !self.has_ended();
        (goes_on && self.inputs.iter().all(rests)).then_some(self.sent)
    }

    fn has_ended(&self) -> bool {
        self.sent.closed || self.state.has_overrun() || self.state.has_halted()
    }

    /// Itself, as it was at a checkpoint, with the senders that it has in `plan`.
    pub fn renumbered(mut self, plan: &Plan, id: ActorId) -> Self {
        let mut next = Self { lost: self.lost, ..Self::at(plan, id, self.sent, self.state) };
        // The first step may not have run.
        next.inputs[0] = self.inputs.swap_remove(0);
        next
    }

    pub fn keep_backup(&mut self, bytes: usize) {
        self.backup = Some(Backup::new(self.floor.max(self.sent.stamp), bytes));
    }

    /// Notes a checkpoint. False if it has run steps beyond that, and so has no part in it.
    pub fn pass_barrier(&mut self) -> bool {
        let is_level = self.floor <= self.sent.stamp;
        self.backup.iter_mut().filter(|_| is_level).for_each(|it| it.begin(self.sent.stamp));
        is_level
    }

    /// Itself in a program that goes back to `frontier`. It sends again what it has sent since, and will pass
    /// over the steps that it has run.
    pub fn rewound(
        self,
        plan: &Plan,
        id: ActorId,
        frontier: Frontier,
        out: &mut Vec<(ActorId, Message)>,
    ) -> Option<Self> {
        let floor = self.floor.max(self.sent.stamp);
        // The facts of a first step that has not run are only in the checkpoint.
        let backup = self.backup.as_ref().filter(|_| floor > Stamp::FIRST && !self.has_ended())?;
        for (changes, printed) in backup.since(frontier.stamp)? {
            Self::send(plan, id, (changes, printed.clone().into()), frontier, out);
        }
        Some(Self {
            floor,
            backup: self.backup,
            rete: self.rete,
            is_instrumented: self.is_instrumented,
            profile: self.profile,
            ..Self::at(plan, id, frontier, self.state)
        })
    }

    /// How many of its senders pass barriers on to it.
    pub fn barriers_due(&self, plan: &Plan, id: ActorId) -> usize {
        self.inputs.iter().filter(|input| !plan.tracks(input.from, id)).count()
    }

    /// Sets aside what tracked senders have sent since a barrier, or puts it back. As the matcher is not behind,
    /// that is all that waits on their inputs.
    pub fn swap_early(&mut self, plan: &Plan, id: ActorId, early: &mut Early) {
        let tracked = self.inputs.iter_mut().filter(|input| plan.tracks(input.from, id));
        for input in tracked {
            let (batches, unannounced) = early.0.entry(input.from).or_default();
            std::mem::swap(batches, &mut input.batches);
            std::mem::swap(unannounced, &mut input.announced.1);
        }
    }

    /// Whether it has yet to run steps that the gate has sent.
    pub fn is_behind(&self) -> bool {
        !self.shares.waiting.is_empty() || self.sent != self.inputs[0].frontier
    }

    pub fn gauge(&self) -> Gauge {
        let goal = self.ahead.back().unwrap_or(&self.sent).stamp;
        let ready = self.inputs.iter().map(|input| {
            let before = |batch: &Changes| batch.heads.partition_point(|head| head.stamp < goal);
            input.batches.iter().map(before).sum::<usize>().saturating_sub(input.applied.0) as u64
        });
        let (facts, bytes) = (self.state.fact_count() as u64, self.state.bytes() as u64);
        let has_overrun = self.state.has_overrun();
        Gauge {
            facts,
            bytes,
            ready: ready.sum(),
            has_overrun,
            frontier: self.sent,
            shared: self.shares.taken,
            ..Gauge::default()
        }
    }

    pub fn usage(&self, plan: &Plan, id: ActorId) -> Vec<Usage> {
        let (unit, _) = plan.unit_of(id);
        let aged = plan.aged_rete(unit, self.state.ages().filter(|_| self.rete.is_none()));
        let rete = self.rete.as_ref().or(aged.as_ref()).unwrap_or(&plan.units[unit].rete);
        self.state.usage(&plan.program, rete)
    }

    pub fn receive(
        &mut self,
        (plan, id): (&Plan, ActorId),
        from: ActorId,
        changes: Changes,
        frontier: Frontier,
    ) -> bool {
        if from == ActorId::GATE && !self.shares.waiting.is_empty() {
            return self.receive_spans(changes, Spans::default(), frontier);
        }
        let Some(at) = self.input_of(from) else { return false };
        self.queue(at, changes, (!plan.tracks(from, id)).then_some(frontier))
    }

    pub fn receive_spans(&mut self, changes: Changes, spans: Spans, frontier: Frontier) -> bool {
        self.shares.waiting.push_back((changes, spans, frontier));
        true
    }

    pub fn receive_progress(
        &mut self,
        plan: &Plan,
        Progress { unit, frontier, senders, relayed }: Progress,
    ) -> bool {
        let shards = plan
            .units
            .get(unit)
            .and_then(|it| Some((self.input_of(ActorId(it.first_actor))?, it.shards)));
        let Some((first, shards)) = shards else { return false };
        for (sender, changes) in relayed {
            let Some(at) = self.input_of(sender) else { return false };
            if !self.add_batch(at, changes) {
                return false;
            }
        }
        for sender in senders {
            let Some(at) = self.input_of(sender) else { return false };
            self.inputs[at].announced.1 += 1;
        }
        for input in &mut self.inputs[first..][..shards as usize] {
            input.announced.0 = Some(frontier);
            input.settle();
        }
        self.note_frontiers();
        true
    }

    fn input_of(&self, from: ActorId) -> Option<usize> {
        self.inputs.binary_search_by_key(&from, |input| input.from).ok()
    }

    /// Takes a batch for one input, with its frontier unless the output tells that.
    fn queue(&mut self, at: usize, changes: Changes, frontier: Option<Frontier>) -> bool {
        let goes_back = frontier.is_some_and(|it| it.stamp < self.inputs[at].frontier.stamp);
        if goes_back && changes.heads.is_empty() || !self.add_batch(at, changes) {
            return false;
        }
        let input = &mut self.inputs[at];
        input.frontier = frontier.unwrap_or(input.frontier);
        input.announced.1 -= i64::from(frontier.is_none());
        input.settle();
        self.note_frontiers();
        true
    }

    /// False if the batch breaks its sender's promise. One that has come directly may have overtaken it.
    fn add_batch(&mut self, at: usize, mut changes: Changes) -> bool {
        let (input, first) = (&mut self.inputs[at], changes.heads.first().map(|head| head.stamp));
        if first.is_some_and(|it| it < input.frontier.stamp) {
            return false;
        }
        if first.is_some_and(|it| it < self.floor) {
            changes.drop_before(self.floor);
        }
        self.lost += changes.lost;
        if let Some(first) = changes.heads.first().map(|head| head.stamp) {
            input
                .batches
                .insert(input.batches.partition_point(|it| it.heads[0].stamp <= first), changes);
        }
        true
    }

    fn note_frontiers(&mut self) {
        let lowest = Frontier::lowest(self.inputs.iter().map(|input| input.frontier));
        if lowest != *self.ahead.back().unwrap_or(&self.sent) {
            self.ahead.push_back(lowest);
        }
    }

    /// The feed of which it needs its share.
    pub fn wanted_share(&self, plan: &Plan, id: ActorId) -> Option<u64> {
        self.shares.wanted(plan, id, self.floor)
    }

    /// Takes a share, if it is given one, and then the gate's messages that need no other.
    pub fn take_shares(
        &mut self,
        (plan, id): (&Plan, ActorId),
        share: Option<(u64, Vec<u8>)>,
    ) -> Result<(), WireError> {
        share.into_iter().for_each(|(feed, bytes)| self.shares.supply(feed, bytes));
        let malformed =
            |error: rete_value::pack::Malformed| WireError::Malformed(error.to_string());
        while let Some((changes, frontier)) =
            self.shares.next(plan, id, self.floor).map_err(malformed)?
        {
            if !self.queue(0, changes, Some(frontier)) {
                return Err(WireError::Misdirected { from: ActorId::GATE.0, to: id.0 });
            }
        }
        Ok(())
    }

    pub fn run(
        &mut self,
        plan: &Plan,
        id: ActorId,
        abandoned: Option<&dyn Abandon>,
        out: &mut Vec<(ActorId, Message)>,
    ) -> bool {
        let Some(&goal) = self.ahead.back() else { return false };
        if goal.stamp < self.floor {
            (self.sent, self.ahead) = (goal, VecDeque::new());
            Self::send(plan, id, (&Changes::default(), Lines::default()), goal, out);
            return false;
        }
        let (unit, shard) = plan.unit_of(id);
        if self.rete.is_none() {
            self.rete = plan.aged_rete(unit, self.state.ages());
        }
        let rete = self.rete.as_ref().unwrap_or(&plan.units[unit].rete);
        let (reached, pending) =
            plan.run(&mut self.state, rete, plan.units[unit].key_groups(shard), |engine| {
                engine.abandon_on(abandoned);
                let reached = Self::run_steps(&mut self.inputs, engine, goal.stamp);
                engine.pause(goal.closed);
                (reached, (goal.closed && reached == goal.stamp).then(|| engine.pending()))
            });

        while let Some(passed) = self.ahead.pop_front_if(|frontier| frontier.stamp <= reached) {
            self.sent = passed;
        }
        self.sent.stamp = reached;
        let (changes, printed) = self.state.take_output();
        self.backup.iter_mut().for_each(|backup| backup.add(&changes, &printed));
        let mut lines = Lines::from(printed);
        lines.costs = self.profile.as_ref().map(|it| it.take()).unwrap_or_default();
        (lines.lost, lines.pending) = (std::mem::take(&mut self.lost), pending.unwrap_or_default());
        Self::send(plan, id, (&changes, lines), self.sent, out);
        !self.ahead.is_empty()
    }

    fn send(
        plan: &Plan,
        id: ActorId,
        (changes, lines): (&Changes, Lines),
        frontier: Frontier,
        out: &mut Vec<(ActorId, Message)>,
    ) {
        let mut outbox = Outbox::new(plan, Some(plan.unit_of(id)));
        for (index, (change, row)) in changes.after((0, 0)).enumerate() {
            outbox.forward(
                change.stamp,
                change.kind,
                change.template,
                row,
                changes.position(index),
            );
        }
        outbox.send(lines, frontier, out);
    }

    /// Runs steps before `goal`, and gives the stamp before which all have run.
    fn run_steps(inputs: &mut [Input], engine: &mut Engine, goal: Stamp) -> Stamp {
        let mut busy: Vec<_> =
            inputs.iter_mut().filter(|input| !input.batches.is_empty()).collect();
        let mut work = 0;
        loop {
            if let [gate, others @ ..] = &mut busy[..]
                && let (ActorId::GATE, Some(batch)) = (gate.from, gate.batches.front_mut())
            {
                let end = others
                    .iter()
                    .filter_map(|input| input.next_stamp())
                    .fold(goal, |a, &b| a.min(b));
                work += engine.run_events(
                    batch,
                    &mut gate.applied,
                    end,
                    WORK_AT_ONCE.saturating_sub(work),
                );
            }
            let (mut sent, mut is_step) = (&goal, false);
            for next in busy.iter().filter_map(|input| input.next_stamp()) {
                if next < sent {
                    (sent, is_step) = (next, true);
                }
            }
            let stamp = engine.next_round(*sent, is_step);
            if stamp == goal {
                return goal;
            }
            if engine.has_stopped() {
                // The output ends with the step that stopped; frontiers must only carry it there.
                busy.iter_mut()
                    .for_each(|input| (input.batches, input.applied) = Default::default());
                return goal;
            }
            if work >= WORK_AT_ONCE && engine.last_step() != Some(stamp.step()) {
                return stamp.step();
            }

            engine.begin(stamp);
            busy.iter_mut().for_each(|input| input.apply(stamp, engine));
            work += engine.finish();
        }
    }
}
