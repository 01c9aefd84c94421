//! A matcher: merges its inputs by stamp, and runs every step that all of them have passed.

use std::collections::VecDeque;

use rete_engine::Abandon;
use rete_engine::{Engine, Origin, Rete, State, Usage};
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::outbox::Outbox;
use super::{ActorId, Changes, Frontier, Gauge, Lines, Message};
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
}

impl Input {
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

#[derive(Serialize, Deserialize)]
pub(super) struct Matcher {
    /// In the order of their senders, so the gate's comes first, as the language demands.
    inputs: Vec<Input>,
    /// The frontiers of its input that it has not reached, so that credit returns bit by bit.
    ahead: VecDeque<Frontier>,
    sent: Frontier,
    /// Events that were lost on their way here, and not reported yet.
    lost: u64,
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
        let input = |from| Input { from, frontier, batches: VecDeque::new(), applied: (0, 0) };
        Self {
            inputs: [ActorId::GATE].into_iter().chain(feeders).map(input).collect(),
            ahead: VecDeque::new(),
            sent: frontier,
            lost: 0,
            state,
            rete: None,
        }
    }

    /// Its state, if it has run every step before `frontier` and has nothing of a later one.
    pub fn into_state(self, frontier: Frontier) -> Option<State> {
        let idle = self.inputs.iter().all(|input| input.batches.is_empty());
        (idle && self.sent == frontier).then_some(self.state)
    }

    /// The frontier of all its senders, if it has run all that they have sent.
    pub fn rests_at(&self) -> Option<Frontier> {
        let rests = |input: &Input| input.batches.is_empty() && input.frontier == self.sent;
        self.inputs.iter().all(rests).then_some(self.sent)
    }

    pub fn senders(&self) -> usize {
        self.inputs.len()
    }

    /// Whether it has steps left that it could run.
    pub fn is_behind(&self) -> bool {
        !self.ahead.is_empty()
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
            ..Gauge::default()
        }
    }

    pub fn usage(&self, plan: &Plan, id: ActorId) -> Vec<Usage> {
        let (unit, _) = plan.unit_of(id);
        let aged = plan.aged_rete(unit, self.state.ages().filter(|_| self.rete.is_none()));
        let rete = self.rete.as_ref().or(aged.as_ref()).unwrap_or(&plan.units[unit].rete);
        self.state.usage(&plan.program, rete)
    }

    pub fn receive(&mut self, from: ActorId, changes: Changes, frontier: Frontier) -> bool {
        let Ok(at) = self.inputs.binary_search_by_key(&from, |input| input.from) else {
            return false;
        };
        let promised = self.inputs[at].frontier.stamp;
        if changes.heads.first().map_or(frontier.stamp, |head| head.stamp) < promised {
            return false;
        }
        self.inputs[at].frontier = frontier;
        self.lost += changes.lost;
        self.inputs[at].batches.extend((!changes.heads.is_empty()).then_some(changes));
        let lowest = Frontier::lowest(self.inputs.iter().map(|input| input.frontier));
        if lowest != *self.ahead.back().unwrap_or(&self.sent) {
            self.ahead.push_back(lowest);
        }
        true
    }

    pub fn run(
        &mut self,
        plan: &Plan,
        id: ActorId,
        abandoned: Option<&dyn Abandon>,
        out: &mut Vec<(ActorId, Message)>,
    ) -> bool {
        let Some(&goal) = self.ahead.back() else { return false };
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
        let (mut lines, mut outbox) =
            (Lines::from(printed), Outbox::new(plan, Some((unit, shard))));
        for (index, (change, row)) in changes.after((0, 0)).enumerate() {
            outbox.forward(
                change.stamp,
                change.kind,
                change.template,
                row,
                changes.position(index),
            );
        }
        (lines.lost, lines.pending) = (std::mem::take(&mut self.lost), pending.unwrap_or_default());
        outbox.send(lines, self.sent, out);
        !self.ahead.is_empty()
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
