//! A rule with `on` takes one trigger, and then fires its detections one by one.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rete_expr::collections::NONE;
use rete_expr::{FactId, Side};
use rete_program::Operator;
use rete_value::time::Stamp;
use rete_value::time::{SECOND, from_nanos, to_nanos};
use rete_value::{Value, fingerprint};
use smallvec::SmallVec;

use super::Patterns;
use super::Run;
use super::entry::EntryId;
use super::instances::watch;
use super::occurrence::{Moment, Occurrence, or_nil};
use super::pass::{Arrival, Leaves, Pass, Trigger};
use crate::matcher::{Event, Inbox, TokenId};
use crate::network::{Detector, GUARD, NodeId, TaskId};
use crate::output::Position;
use crate::timers::Timer;

/// A timer that is due, with all that orders it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rung {
    of_absent: bool,
    due: i64,
    node: NodeId,
    end: Moment,
    start: Moment,
    /// When it was set. The serial follows that, but means nothing in another shard.
    round: Stamp,
    cause: Position,
    serial: u64,
    entry: EntryId,
}

impl Rung {
    /// Adds to `position` what orders it among the triggers of its rule.
    fn place(&self, position: &mut Position) {
        position.tag(if self.of_absent { 2 } else { 0 }).time(self.due).index(self.node);
        for Moment { time, step } in [self.end, self.start] {
            position.time(time).time(step.0).number(step.1);
        }
        let Stamp { time, phase, sequence, round } = self.round;
        position
            .time(time)
            .tag(phase as u8)
            .number(sequence)
            .index(round)
            .tag(self.cause.is_set().into())
            .append(&self.cause, false);
    }
}

/// What one rule has yet to do in this round.
#[derive(Default)]
pub(super) struct Triggers {
    /// The tokens of events, in order of arrival.
    untaken: VecDeque<(TokenId, u64)>,
    /// The same from taps: each event with a leaf that it has passed.
    tapped: VecDeque<(FactId, NodeId)>,
    timers: BinaryHeap<Reverse<Rung>>,
    /// The detection whose matches are on the agenda.
    current: Option<FactId>,
    /// Those that follow it, each with its instance and the serial of that.
    waiting: VecDeque<(u32, u64, Vec<Value>)>,
    /// That of the trigger which they came from, if output is placed.
    position: Position,
    /// The round and the position of the last event that went by its values, and how many equal ones came before it.
    repeated: (Stamp, Position, u32),
}

impl<'a> Run<'_, 'a> {
    #[inline]
    fn triggers(&mut self, id: TaskId) -> &mut Triggers {
        &mut self.own.triggers[id as usize]
    }

    /// Hands an event from a tap to its rule.
    #[inline]
    pub(super) fn note_tapped(&mut self, id: TaskId, fact: FactId, leaf: NodeId) {
        self.triggers(id).tapped.push_back((fact, leaf));
        self.engine.mark(id);
    }

    /// Hands a timer that is due to its rule.
    pub(super) fn ring(&mut self, Timer { time: due, serial, lane, item: entry }: Timer) {
        if self.queues().holds(entry, serial) {
            let (node, Occurrence { start, end, .. }) =
                (self.entry(entry).queue.node, &self.entry(entry).occurrence);
            let of_absent = matches!(self.event_node(node).operator, Operator::Absent(_));
            let (round, cause) = (
                self.entry(entry).round,
                self.own.queues.causes.get(&entry).cloned().unwrap_or_default(),
            );
            let rung = Rung {
                of_absent,
                due,
                node,
                end: *end,
                start: *start,
                round,
                cause,
                serial,
                entry,
            };
            self.triggers(lane).timers.push(Reverse(rung));
            self.engine.mark(lane);
        }
    }

    pub(super) fn go_on(&mut self, id: TaskId, detector: &'a Detector, inbox: &mut Inbox) {
        if let Some(fired) = self.triggers(id).current.take() {
            self.engine.discard(fired);
        }
        if !inbox.left.is_empty()
            || inbox.arrived.iter().any(|it| self.engine.part_of(it.0) == GUARD)
        {
            let guards =
                inbox.arrived.extract_if(.., |&mut (token, _)| self.engine.part_of(token) == GUARD);
            let mut guards = Vec::from_iter(guards.map(|(token, _)| token));
            self.follow_guard(id, detector, &mut guards, &mut inbox.left);
        }
        let running = self.own.running.get(id as usize).is_some_and(|it| *it > 0);
        self.engine.sort_events(&mut inbox.arrived, self.engine.task(id).layer);
        inbox.arrived.iter().for_each(|&token| self.triggers(id).untaken.push_back(token));
        if !running || self.engine.state.has_halted || self.engine.work.replay.is_some() {
            while let Some(token) = self.triggers(id).untaken.pop_front() {
                self.take_token(token);
            }
            self.triggers(id).tapped.clear();
            self.triggers(id).timers.clear();
            return self.triggers(id).waiting.clear();
        }
        if self.triggers(id).waiting.is_empty() {
            self.engine.vm.spending.scratch_bytes = 0;
            self.take_trigger(id, detector);
        }
        if self.triggers(id).current.is_none()
            && let Some((instance, serial, row)) = self.triggers(id).waiting.pop_front()
            && self.own.instances.get(instance).is_some_and(|it| it.serial == serial)
        {
            let fact = self.engine.add_hidden(detector.template, row);
            self.match_detection(id, detector, instance, fact);
            self.make_current(id, instance, fact);
        }
        let Triggers { untaken, tapped, timers, current, waiting, .. } = self.triggers(id);
        if !(untaken.is_empty() && tapped.is_empty() && timers.is_empty() && waiting.is_empty())
            || current.is_some() && detector.leaves_tokens
        {
            self.engine.mark(id);
        } else if let Some(fact) = current.take() {
            self.engine.work.passing.push((fact, self.engine.vm.facts[fact].serial));
        }
    }

    /// Removes the token of an event, and gives its fact and its leaf, unless it has left.
    fn take_token(&mut self, token: (TokenId, u64)) -> Option<(FactId, NodeId)> {
        self.engine.is_live(token).then_some(())?;
        let taken = (self.engine.state.tokens[token.0].fact, self.engine.part_of(token.0));
        self.engine.drop_event(token.0);
        Some(taken)
    }

    /// The next event at the hooks, with the leaves that it passes.
    fn take_tokens(&mut self, id: TaskId) -> Option<(FactId, Leaves)> {
        let (fact, leaf) =
            self.triggers(id).untaken.pop_front().and_then(|token| self.take_token(token))?;
        let (mut leaves, mut next) = (SmallVec::new(), Some(leaf));
        while let Some(node) = next {
            self.engine.work.passed.clear();
            self.engine.vm.matched[0] = fact;
            self.event_node(node)
                .leaf
                .iter()
                .for_each(|leaf| self.engine.test_alpha(leaf.alpha, fact));
            leaves.extend(self.engine.work.passed.iter().map(|&(_, row)| (node, row)));
            let (tokens, triggers) =
                (&self.engine.state.tokens, &mut self.own.triggers[id as usize]);
            let same = triggers
                .untaken
                .pop_front_if(|it| tokens[it.0].serial == it.1 && tokens[it.0].fact == fact);
            next = same.and_then(|token| self.take_token(token)).map(|(_, leaf)| leaf);
        }
        Some((fact, leaves))
    }

    /// The same from the taps.
    #[inline]
    fn take_tapped(&mut self, id: TaskId) -> Option<(FactId, Leaves)> {
        let (tapped, mut leaves) = (&mut self.own.triggers[id as usize].tapped, Leaves::new());
        let fact = tapped.front()?.0;
        while let Some((_, leaf)) = tapped.pop_front_if(|it| it.0 == fact) {
            leaves.push((leaf, self.engine.vm.facts[fact].row));
        }
        Some((fact, leaves))
    }

    /// If the `on` is one pattern on instants, makes its detection without an occurrence, and tells so.
    #[inline]
    fn detect_alone(&mut self, id: TaskId, detector: &Detector, fact: FactId) -> bool {
        let (node, engine) = (self.event_node(detector.root.node), &mut *self.engine);
        let is_plain = detector.is_tapped && node.is_plain_leaf() && !engine.is_observed();
        if !is_plain || engine.vm.template_of(fact).timing.is_none_or(|it| it.since.is_some()) {
            return false;
        }
        let (time, first) = (engine.vm.event_time(fact), engine.vm.stack_len());
        node.push_detection(engine.vm.facts.row(fact), time, &mut engine.vm.stack);
        let (instance, detection) =
            (self.own.sole[id as usize], engine.add_hidden_from(detector.template, first));
        if self.match_detection(id, detector, instance, detection) {
            self.place_trigger(id, fact);
            self.make_current(id, instance, detection);
        } else {
            self.drop_detection(detection);
        }
        true
    }

    #[inline]
    fn drop_detection(&mut self, fact: FactId) {
        match self.engine.vm.facts[fact].tokens {
            NONE => self.engine.free(fact),
            _ => self.engine.discard(fact),
        }
    }

    /// Notes the position of an event that the rule takes.
    fn place_trigger(&mut self, id: TaskId, fact: FactId) {
        if self.engine.network.places_output {
            let Triggers { position, repeated, .. } = &mut self.own.triggers[id as usize];
            if self.engine.place_arrival(fact, self.engine.task(id).rule, position.clear().tag(1)) {
                let round = self.engine.vm.stamp();
                let is_again = (repeated.0, &repeated.1) == (round, &*position);
                (repeated.0, repeated.2) = (round, if is_again { repeated.2 + 1 } else { 0 });
                repeated.1.clear().append(position, false);
                position.index(repeated.2);
            }
        }
    }

    fn take_trigger(&mut self, id: TaskId, detector: &'a Detector) {
        let Triggers { untaken, tapped, timers, .. } = self.triggers(id);
        if timers.peek().is_some_and(|Reverse(first)| {
            !first.of_absent || untaken.is_empty() && tapped.is_empty()
        }) {
            let Some(Reverse(rung @ Rung { serial, node, entry, .. })) = timers.pop() else {
                return;
            };
            if self.engine.network.places_output {
                rung.place(self.triggers(id).position.clear());
            }
            if self.queues().holds(entry, serial) {
                let own = &*self.own;
                let instance = match self.entry(entry).queue.instance {
                    NONE => own.sole[id as usize],
                    instance => instance,
                };
                self.pass_placed(
                    &Pass { task: id, detector, instance, trigger: &Trigger::Timer(node, entry) },
                    false,
                );
            }
            return;
        }
        let taken = if detector.is_tapped { self.take_tapped(id) } else { self.take_tokens(id) };
        let Some((fact, leaves)) = taken else { return };
        if self.detect_alone(id, detector, fact) {
            return;
        }
        let Some(arrival) = self.arrival(fact, leaves) else { return };
        if self.engine.may_pack() {
            self.own.queues.pack_if_due(&self.engine.network.operators.nodes);
        }
        let entries = &self.own.queues.entries;
        let held = || {
            entries.iter().flat_map(|(_, entry)| entry.occurrence.events.iter().copied()).collect()
        };
        self.engine.notify(Event::Taken { event: arrival.event, fact, held: &held });
        let is_alone = self.engine.is_sole_input(fact);
        self.place_trigger(id, fact);
        let (instances, trigger) =
            (self.concerned(id, detector, &arrival), Trigger::Event(arrival));
        for instance in instances {
            self.pass_placed(&Pass { task: id, detector, instance, trigger: &trigger }, is_alone);
        }
    }

    /// Makes a pass, and lets the timers that it sets know its position, unless its trigger `is_alone` in
    /// its round and concerns one shard.
    fn pass_placed(&mut self, pass: &Pass, is_alone: bool) {
        if self.engine.network.places_output && (pass.detector.guarded || !is_alone) {
            let Patterns { triggers, scratch, instances, queues, .. } = &mut *self.own;
            let (rule, cause) = (self.engine.task(pass.task).rule, scratch.cause.clear());
            if self.engine.program.rules[rule].is_chained {
                cause.number(queues.last_serial);
            } else {
                self.engine.place_interruption(rule, cause);
                cause.append(&triggers[pass.task as usize].position, false);
                self.engine.place_match(instances[pass.instance].token, cause);
            }
        }
        self.pass(pass);
        self.own.scratch.cause.clear();
    }

    /// Notes that the matches of the detection `fact` are on the agenda.
    fn make_current(&mut self, id: TaskId, instance: u32, fact: FactId) {
        self.triggers(id).current = Some(fact);
        if self.engine.network.places_output {
            let rule = self.engine.task(id).rule;
            let mut position = std::mem::take(self.engine.detection_position(rule));
            position.clear().append(&self.triggers(id).position, false);
            self.engine.place_match(self.own.instances[instance].token, &mut position);
            *self.engine.detection_position(rule) = position;
        }
    }

    fn arrival(&self, fact: FactId, leaves: Leaves) -> Option<Arrival> {
        let (template, row) = (self.engine.vm.template_of(fact), self.engine.vm.row(fact));
        let (timing, leaf) = (template.timing?, self.event_node(leaves.first()?.0).leaf.as_ref()?);
        let read = |slot: usize| to_nanos(row[slot].as_number()?, timing.unit);
        let time = read(timing.slot)?;
        let (start, end) = match timing.since.and_then(read) {
            Some(since) if since < time => Moment::around(since, time),
            _ => (
                Moment::point(time, self.engine.vm.stamp()),
                Moment::point(time, self.engine.vm.stamp()),
            ),
        };
        // Input has the same number in every actor, so rules can come to share a node after a change.
        let number = match leaf.is_input {
            true => self.engine.vm.stamp().sequence,
            false => self.own.numbered + self.engine.vm.facts[fact].serial,
        };
        let expires = match self.engine.work.superseded == Some(self.engine.vm.facts[fact].serial) {
            true => self.engine.vm.time(),
            false => timing.expires.map_or(i64::MAX, |lifetime| time.saturating_add(lifetime)),
        };
        Some(Arrival { start, end, expires, event: (fingerprint(leaf.seed, row), number), leaves })
    }

    /// The instances that see an event, in the order of their matches.
    fn concerned(&self, id: TaskId, detector: &Detector, arrival: &Arrival) -> SmallVec<[u32; 4]> {
        let (own, mut all) = (&*self.own, SmallVec::new());
        if !detector.guarded {
            all.push(own.sole[id as usize]);
            return all;
        }
        for &(node, row) in &arrival.leaves {
            let guards = self.event_node(node).leaf.iter().flat_map(|leaf| &leaf.guards);
            let key =
                guards.map(|&(column, _)| &self.engine.vm.facts.values[(row + column) as usize]);
            let set = own.watchers.find(watch(id, node), key).map(|set| &own.watchers[set]);
            let alive = |&&it: &&u32| own.instances[it].birth <= arrival.start.time;
            all.extend(set.into_iter().flatten().filter(alive).copied());
        }
        all.sort_unstable_by(|&a, &b| {
            self.engine.judge().break_tie(own.instances[a].token, own.instances[b].token)
        });
        all.dedup();
        all
    }

    /// Takes an occurrence of the whole expression, and tells whether the conditions after it hold.
    pub(super) fn detect(&mut self, pass: &Pass, occurrence: &Occurrence) -> bool {
        let &Pass { task: id, detector, instance, .. } = pass;
        let interval =
            [occurrence.earliest(), occurrence.end].map(|it| from_nanos(it.time, SECOND));
        let row = occurrence.values.iter().map(or_nil).chain(interval.map(Value::float));
        if self.engine.is_observed() {
            let (template, row) = (detector.template, &Vec::from_iter(row.clone()));
            self.engine.notify(Event::Detected { template, row, events: &occurrence.events });
        }
        let is_next = self.triggers(id).current.is_none() && self.triggers(id).waiting.is_empty();
        if detector.followed || is_next {
            let fact = self.engine.add_hidden(detector.template, row.clone());
            let holds = self.match_detection(id, detector, instance, fact);
            if holds && is_next {
                self.make_current(id, instance, fact);
                return true;
            }
            self.drop_detection(fact);
            if !holds {
                return false;
            }
        }
        let serial = self.own.instances[instance].serial;
        let row = Vec::from_iter(row);
        self.engine.vm.spending.scratch_bytes +=
            size_of::<(u64, u64, Vec<Value>)>() + size_of_val(&*row);
        self.triggers(id).waiting.push_back((instance, serial, row));
        true
    }

    /// Sends a detection through the conditions after `on`. Tells whether it has a match.
    fn match_detection(
        &mut self,
        id: TaskId,
        detector: &Detector,
        instance: u32,
        fact: FactId,
    ) -> bool {
        let guard = self.own.instances[instance].token;
        self.engine.load(guard, detector.level, Side::Conditions);
        self.engine.set_level(detector.level + 1, fact, self.engine.vm.facts[fact].row);
        self.engine.work.tasks.detected = Some(std::mem::take(&mut self.own.scratch.made));
        self.engine.send(detector.outlet, guard);
        self.engine.settle();
        self.engine.catch_up(&self.engine.task(id).catch_up);
        let mut made = self.engine.work.tasks.detected.take().unwrap_or_default();
        let holds = made.drain(..).any(|token| self.engine.is_live(token));
        self.own.scratch.made = made;
        holds
    }
}
