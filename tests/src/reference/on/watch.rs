//! The turns of a rule with `on`: a detector for each match before it, and the triggers to take.

use std::rc::Rc;

use super::expression::{Node, Operator};
use super::occurrence::{Moment, Occurrence};
use super::parse::On;
use super::pass::{Pass, Trigger};
use super::queues::{self, Entry, Queues, Timer};
use crate::reference::SECOND;
use crate::reference::clock::{Clock, date_time, seconds};
use crate::reference::fact::Fact;
use crate::reference::functions::{Bindings, Pure, Scope};
use crate::reference::layers::Layer;
use crate::reference::matching::{Match, break_tie};
use crate::reference::value::Value;

struct Detector {
    number: u64,
    matched: Match,
    /// It sees no event that starts before this.
    birth: Option<i64>,
    queues: Queues,
}

pub struct Watch<'a> {
    on: &'a On,
    layer: Layer,
    /// Oldest first.
    detectors: Vec<Detector>,
    untaken: Vec<Rc<Fact>>,
    /// Those that have passed and wait for their turn, each with the number of its detector.
    detections: Vec<(u64, Occurrence)>,
    entries: u64,
}

/// A timer with all that orders it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SetTimer {
    pub of_absent: bool,
    pub due: i64,
    node: usize,
    end: Moment,
    start: Moment,
    entry: u64,
    round: u64,
}

impl SetTimer {
    fn is_due(&self, clock: &Clock) -> bool {
        if self.of_absent { clock.passed(self.due) } else { clock.reached(self.due) }
    }
}

impl<'a> Watch<'a> {
    pub fn new(on: &'a On, layer: Layer) -> Self {
        Self {
            on,
            layer,
            detectors: Vec::new(),
            untaken: Vec::new(),
            detections: Vec::new(),
            entries: 0,
        }
    }

    pub fn enter(&mut self, fact: &Rc<Fact>) {
        if self.on.reads.contains(&fact.content.template.name) {
            self.untaken.push(fact.clone());
        }
    }

    /// Follows any leaving but expiry.
    pub fn withdraw(&mut self, fact: &Fact) {
        if let Some(place) = self.untaken.iter().position(|other| other.arrival == fact.arrival) {
            return drop(self.untaken.remove(place));
        }
        for detector in &mut self.detectors {
            queues::free_retracted(&mut detector.queues, &self.on.root, fact);
        }
    }

    pub fn free_stale(&mut self, clock: &Clock) {
        for detector in &mut self.detectors {
            queues::free_stale(&mut detector.queues, &self.on.root, clock);
        }
    }

    /// Whether an X of `without` waits whose N has ended at `time` or later.
    pub fn is_forbidden_from(&self, time: i64) -> bool {
        let nodes = self.on.root.all().into_iter();
        nodes.filter(|node| matches!(node.operator, Operator::Without)).any(|node| {
            let xs = self.detectors.iter().flat_map(|detector| &detector.queues[node.id]);
            xs.flat_map(|x| &x.between).any(|n| n.occurrence.end.time >= time)
        })
    }

    pub fn timers(&self) -> Vec<SetTimer> {
        let mut timers = Vec::new();
        for node in self.on.root.all() {
            let of_absent = matches!(node.operator, Operator::Absent(_));
            for entry in self.detectors.iter().flat_map(|detector| &detector.queues[node.id]) {
                let Some(Timer { due, round }) = entry.timer else { continue };
                let (Occurrence { start, end, .. }, entry) = (&entry.occurrence, entry.number);
                let (node, start, end) = (node.id, *start, *end);
                timers.push(SetTimer { of_absent, due, node, end, start, entry, round });
            }
        }
        timers
    }

    /// Whether a turn has anything to do, given the current matches of the earlier conditions.
    pub fn wants_turn(&self, earlier: &[Match], clock: &Clock) -> bool {
        !self.untaken.is_empty()
            || !self.detections.is_empty()
            || earlier.len() != self.detectors.len()
            || earlier.iter().any(|matched| !self.follows(matched))
            || self.next_timer(clock).is_some()
    }

    /// Takes one trigger, and tells whether a test failed. `check` gets each detection with its
    /// earlier match, and tells whether the later conditions hold.
    pub fn turn(
        &mut self,
        earlier: &[Match],
        clock: Clock,
        check: &mut dyn FnMut(&Match, Bindings) -> bool,
    ) -> bool {
        let mut failed = false;
        self.follow(earlier, &clock, &mut failed);
        let trigger = self.detections.is_empty().then(|| self.take_trigger(&clock));
        let Some(trigger) = trigger.flatten() else { return failed };
        let mut detectors: Vec<_> = self.detectors.iter_mut().collect();
        if let Trigger::Event(event) = &trigger {
            let start = event.content.interval().map(|(start, _)| start);
            detectors.retain(|detector| detector.birth <= start);
        }
        detectors.sort_by(|a, b| break_tie(&a.matched, &b.matched));
        for Detector { number, matched, queues, .. } in detectors {
            let mut pass = Pass {
                trigger: &trigger,
                clock,
                bindings: &plain_values(matched),
                queues,
                entries: &mut self.entries,
                failed: &mut failed,
                check: &mut |occurrence| check(matched, detected(self.on, matched, occurrence)),
            };
            let passed = pass.occurrences(&self.on.root, false);
            self.detections.extend(passed.into_iter().map(|occurrence| (*number, occurrence)));
        }
        failed
    }

    /// Takes the detection whose turn it is, unless the match before it has ended without an heir.
    pub fn next_detection(&mut self) -> Option<(Match, Bindings)> {
        let (number, occurrence) =
            (!self.detections.is_empty()).then(|| self.detections.remove(0))?;
        let Detector { matched, .. } = self.detectors.iter().find(|it| it.number == number)?;
        Some((matched.clone(), detected(self.on, matched, &occurrence)))
    }

    fn follows(&self, matched: &Match) -> bool {
        self.detectors.iter().any(|detector| detector.matched.identity == matched.identity)
    }

    fn follow(&mut self, earlier: &[Match], clock: &Clock, failed: &mut bool) {
        let ended = |it: &Detector| earlier.iter().all(|now| now.identity != it.matched.identity);
        let mut new: Vec<_> = earlier.iter().filter(|matched| !self.follows(matched)).collect();
        new.sort_by(|a, b| break_tie(a, b));
        for matched in new {
            let same_values = |it: &Detector| plain_values(&it.matched) == plain_values(matched);
            if let Some(heir) = self.detectors.iter_mut().find(|it| ended(it) && same_values(it)) {
                heir.matched = matched.clone();
            } else {
                let nodes = self.on.root.all().into_iter();
                let queues = nodes.map(|node| self.first_queue(node, matched, clock, failed));
                let queues = queues.collect();
                self.entries += 1;
                self.detectors.push(Detector {
                    number: self.entries,
                    matched: matched.clone(),
                    birth: clock.now(),
                    queues,
                });
            }
        }
        self.detectors.retain(|detector| !ended(detector));
    }

    /// A queue starts empty, except for the timer of an `at`.
    fn first_queue(
        &mut self,
        node: &Node,
        matched: &Match,
        clock: &Clock,
        failed: &mut bool,
    ) -> Vec<Entry> {
        let Operator::At(form) = &node.operator else { return Vec::new() };
        let time = match Pure::new(&matched.bindings).evaluate(form) {
            Ok(Value::String(text)) => Some(date_time(&text)),
            other => other.ok().and_then(|value| value.scaled(SECOND)),
        };
        *failed |= time.is_none();
        let Some(time) = time.filter(|&time| clock.now() <= Some(time)) else { return Vec::new() };
        self.entries += 1;
        vec![Entry {
            number: self.entries,
            side: 0,
            occurrence: Occurrence::instant(Moment { time, step: 0 }, plain_values(matched)),
            timer: Some(Timer { due: time, round: clock.round }),
            between: Vec::new(),
        }]
    }

    fn next_timer(&self, clock: &Clock) -> Option<SetTimer> {
        self.timers().into_iter().filter(|it| it.round < clock.round && it.is_due(clock)).min()
    }

    fn take_trigger(&mut self, clock: &Clock) -> Option<Trigger> {
        let timer = self.next_timer(clock);
        if self.untaken.is_empty() || timer.as_ref().is_some_and(|timer| !timer.of_absent) {
            return timer.map(|timer| Trigger::Timer(timer.entry));
        }
        self.untaken.sort_by(|a, b| a.arrival_order(b, self.layer));
        Some(Trigger::Event(self.untaken.remove(0)))
    }
}

/// The variables of a match that hold no fact. Only these stay the same for a detector's life.
fn plain_values(matched: &Match) -> Bindings {
    let plain = matched.bindings.iter().filter(|(_, value)| !matches!(value, Value::Address(_)));
    plain.cloned().collect()
}

fn detected(on: &On, earlier: &Match, occurrence: &Occurrence) -> Bindings {
    let bounds = [occurrence.start, occurrence.end].map(|it| Value::Float(seconds(it.time)));
    let mut bindings = occurrence.bindings_of(&on.root.visible);
    bindings.extend(earlier.bindings.iter().cloned());
    bindings.extend(on.interval.iter().cloned().zip(bounds));
    bindings
}
