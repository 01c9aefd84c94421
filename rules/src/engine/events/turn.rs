//! The turns of a rule with `on`: it takes one trigger, and then fires its detections one by one.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use smallvec::SmallVec;

use super::instances::watch;
use super::occurrence::{Moment, Occurrence, or_nil};
use super::pass::{Arrival, Pass, Trigger};
use super::queues::EntryId;
use crate::engine::facts::FactId;
use crate::engine::operators::Inbox;
use crate::engine::timers::Alarm;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE, Side};
use crate::network::{Detector, DutyId, GUARD, NodeId};
use crate::program::Operator;
use crate::time::{SECOND, from_nanos, to_nanos};
use crate::value::{Value, fingerprint};

/// A timer that is due, with all that orders it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rung {
    of_absent: bool,
    due: i64,
    node: NodeId,
    end: Moment,
    start: Moment,
    serial: u64,
    entry: EntryId,
}

/// What one rule has yet to do in this round.
#[derive(Default)]
pub(in crate::engine) struct Turns {
    /// The tokens of events, in order of arrival.
    untaken: VecDeque<(TokenId, u64)>,
    timers: BinaryHeap<Reverse<Rung>>,
    /// The detection whose matches are on the agenda.
    current: Option<FactId>,
    /// Those that follow it, each with its instance and the serial of that.
    waiting: VecDeque<(u32, u64, Vec<Value>)>,
}

impl<'a> Engine<'a> {
    #[inline]
    fn turns(&mut self, id: DutyId) -> &mut Turns {
        &mut self.state.work.duties.turns[id as usize]
    }

    /// Hands a timer that is due to its rule.
    pub(in crate::engine) fn ring(
        &mut self,
        Alarm { time: due, serial, lane, item: entry }: Alarm,
    ) {
        if self.queues().holds(entry, serial) {
            let (node, Occurrence { start, end, .. }) =
                (self.entry(entry).queue.node, &self.entry(entry).occurrence);
            let of_absent = matches!(self.event_node(node).operator, Operator::Absent(_));
            let rung = Rung { of_absent, due, node, end: *end, start: *start, serial, entry };
            self.turns(lane).timers.push(Reverse(rung));
            self.mark(lane);
        }
    }

    pub(in crate::engine) fn take_turn(
        &mut self,
        id: DutyId,
        detector: &'a Detector,
        inbox: &mut Inbox,
    ) {
        if let Some(fired) = self.turns(id).current.take() {
            self.discard(fired);
        }
        if !inbox.left.is_empty() || inbox.arrived.iter().any(|it| self.part_of(it.0) == GUARD) {
            let guards =
                inbox.arrived.extract_if(.., |&mut (token, _)| self.part_of(token) == GUARD);
            let mut guards = Vec::from_iter(guards.map(|(token, _)| token));
            self.follow_guard(id, detector, &mut guards, &mut inbox.left);
        }
        let running =
            self.state.operators.graphs.running.get(id as usize).is_some_and(|it| *it > 0);
        let (layer, fact_of) =
            (self.duty(id).layer, |token: TokenId| self.state.tokens[token].fact);
        inbox.arrived.sort_by(|a, b| self.arrival_order(fact_of(a.0), fact_of(b.0), layer));
        inbox.arrived.iter().for_each(|&token| self.turns(id).untaken.push_back(token));
        if !running || self.state.has_halted || self.state.work.replay.is_some() {
            while let Some(token) = self.turns(id).untaken.pop_front() {
                self.take_token(token);
            }
            self.turns(id).timers.clear();
            return self.turns(id).waiting.clear();
        }
        if self.turns(id).waiting.is_empty() {
            self.take_trigger(id, detector);
        }
        if self.turns(id).current.is_none()
            && let Some((instance, serial, row)) = self.turns(id).waiting.pop_front()
            && self
                .state
                .operators
                .graphs
                .instances
                .get(instance)
                .is_some_and(|it| it.serial == serial)
        {
            self.turns(id).current = Some(self.match_detection(id, detector, instance, row).0);
        }
        let Turns { untaken, timers, current, waiting } = self.turns(id);
        if !(untaken.is_empty() && timers.is_empty() && waiting.is_empty())
            || current.is_some() && detector.leaves_tokens
        {
            self.mark(id);
        } else if let Some(fact) = current.take() {
            self.state.work.passing.push((fact, self.state.facts[fact].serial));
        }
    }

    /// Removes the token of an event, and gives its fact and its leaf, unless it has left.
    fn take_token(&mut self, token: (TokenId, u64)) -> Option<(FactId, NodeId)> {
        self.is_live(token).then_some(())?;
        let taken = (self.state.tokens[token.0].fact, self.part_of(token.0));
        self.remove_token(token.0);
        self.release_if_unused(taken.0);
        Some(taken)
    }

    fn take_trigger(&mut self, id: DutyId, detector: &'a Detector) {
        let Turns { untaken, timers, .. } = self.turns(id);
        if timers.peek().is_some_and(|Reverse(first)| !first.of_absent || untaken.is_empty()) {
            let Some(Reverse(Rung { serial, node, entry, .. })) = timers.pop() else { return };
            if self.queues().holds(entry, serial) {
                let graphs = &self.state.operators.graphs;
                let instance = match self.entry(entry).queue.instance {
                    NONE => graphs.sole[id as usize],
                    instance => instance,
                };
                self.pass(&Pass {
                    duty: id,
                    detector,
                    instance,
                    trigger: &Trigger::Timer(node, entry),
                });
            }
            return;
        }
        let Some((fact, leaf)) = untaken.pop_front().and_then(|token| self.take_token(token))
        else {
            return;
        };
        let (mut leaves, mut next) = (SmallVec::new(), Some(leaf));
        while let Some(node) = next {
            self.state.work.passed.clear();
            self.state.work.matched[0] = fact;
            self.event_node(node).leaf.iter().for_each(|leaf| self.test_alpha(leaf.alpha, fact));
            leaves.extend(self.state.work.passed.iter().map(|&(_, row)| (node, row)));
            let (tokens, turns) =
                (&self.state.tokens, &mut self.state.work.duties.turns[id as usize]);
            let same = turns
                .untaken
                .pop_front_if(|it| tokens[it.0].serial == it.1 && tokens[it.0].fact == fact);
            next = same.and_then(|token| self.take_token(token)).map(|(_, leaf)| leaf);
        }
        let Some(arrival) = self.arrival(fact, leaves) else { return };
        if self.is_witnessed() {
            self.witness_event(arrival.event, fact);
        }
        let (instances, trigger) =
            (self.concerned(id, detector, &arrival), Trigger::Event(arrival));
        for instance in instances {
            self.pass(&Pass { duty: id, detector, instance, trigger: &trigger });
        }
    }

    fn arrival(&self, fact: FactId, leaves: SmallVec<[(NodeId, u32); 2]>) -> Option<Arrival> {
        let (template, row) = (self.template_of(fact), self.row(fact));
        let (timing, leaf) = (template.timing?, self.event_node(leaves.first()?.0).leaf.as_ref()?);
        let read = |slot: usize| to_nanos(row[slot].as_number()?, timing.unit);
        let time = read(timing.slot)?;
        let (start, end) = match timing.since.and_then(read) {
            Some(since) if since < time => Moment::around(since, time),
            _ => (Moment::point(time, self.stamp()), Moment::point(time, self.stamp())),
        };
        // Input has the same number in every actor, so rules can come to share a node after a change.
        let number = match leaf.is_input {
            true => self.stamp().sequence,
            false => self.state.operators.graphs.numbered + self.state.facts[fact].serial,
        };
        let expires = match self.state.work.superseded == Some(self.state.facts[fact].serial) {
            true => self.time(),
            false => timing.expires.map_or(i64::MAX, |lifetime| time.saturating_add(lifetime)),
        };
        Some(Arrival { start, end, expires, event: (fingerprint(leaf.seed, row), number), leaves })
    }

    /// The instances that see an event, in the order of their matches.
    fn concerned(&self, id: DutyId, detector: &Detector, arrival: &Arrival) -> SmallVec<[u32; 4]> {
        let (graphs, mut all) = (&self.state.operators.graphs, SmallVec::new());
        if !detector.guarded {
            all.push(graphs.sole[id as usize]);
            return all;
        }
        for &(node, row) in &arrival.leaves {
            let guards = self.event_node(node).leaf.iter().flat_map(|leaf| &leaf.guards);
            let key = guards.map(|&(column, _)| &self.state.facts.values[(row + column) as usize]);
            let set = graphs.watchers.find(watch(id, node), key).map(|set| &graphs.watchers[set]);
            let alive = |&&it: &&u32| graphs.instances[it].birth <= arrival.start.time;
            all.extend(set.into_iter().flatten().filter(alive).copied());
        }
        all.sort_unstable_by(|&a, &b| {
            self.judge().break_tie(graphs.instances[a].token, graphs.instances[b].token)
        });
        all.dedup();
        all
    }

    /// Takes an occurrence of the whole expression, and tells whether the conditions after it hold.
    pub(super) fn detect(&mut self, pass: &Pass, occurrence: &Occurrence) -> bool {
        let &Pass { duty: id, detector, instance, .. } = pass;
        let interval = [occurrence.start, occurrence.end].map(|it| from_nanos(it.time, SECOND));
        let row = occurrence.values.iter().map(or_nil).chain(interval.map(Value::float));
        if self.is_witnessed() {
            self.witness_detection(
                detector.template,
                &Vec::from_iter(row.clone()),
                &occurrence.events,
            );
        }
        let is_next = self.turns(id).current.is_none() && self.turns(id).waiting.is_empty();
        if detector.followed || is_next {
            let (fact, holds) = self.match_detection(id, detector, instance, row.clone());
            if holds && is_next {
                self.turns(id).current = Some(fact);
                return true;
            }
            self.discard(fact);
            if !holds {
                return false;
            }
        }
        let serial = self.state.operators.graphs.instances[instance].serial;
        self.turns(id).waiting.push_back((instance, serial, row.collect()));
        true
    }

    /// Sends a detection through the conditions after `on`. Tells whether it has a match.
    fn match_detection(
        &mut self,
        id: DutyId,
        detector: &Detector,
        instance: u32,
        row: impl IntoIterator<Item = Value>,
    ) -> (FactId, bool) {
        let guard = self.state.operators.graphs.instances[instance].token;
        let fact = self.add_hidden(detector.template, row);
        self.load(guard, detector.level, Side::Conditions);
        self.set_level(detector.level + 1, fact, self.state.facts[fact].row);
        let duties = &mut self.state.work.duties;
        duties.detected = Some(std::mem::take(&mut duties.scratch.made));
        self.send(detector.outlet, guard);
        self.settle();
        self.catch_up(&self.duty(id).catch_up);
        let mut made = self.state.work.duties.detected.take().unwrap_or_default();
        let holds = made.drain(..).any(|token| self.is_live(token));
        self.state.work.duties.scratch.made = made;
        (fact, holds)
    }
}
