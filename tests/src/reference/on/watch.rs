//! A rule with `on`: the lives of the matches before it, and the order in which things happen to them.

use std::rc::Rc;

use super::deadlines::Deadline;
use super::expression::Operator;
use super::history::{Dated, Happening, History};
use super::meaning::Present;
use super::occurrence::{Moment, Occurrence};
use super::parse::On;
use crate::reference::SECOND;
use crate::reference::clock::{Clock, Phase, date_time, seconds};
use crate::reference::fact::Fact;
use crate::reference::functions::{Bindings, Pure, Scope};
use crate::reference::layers::Layer;
use crate::reference::matching::{Match, break_tie};
use crate::reference::value::Value;
use crate::reference::work::spend;

/// A match of the conditions before `on`, and those with the same values that it has succeeded.
struct Life {
    matched: Match,
    /// It sees no event that starts before this.
    birth: Option<i64>,
    history: History,
    /// The occurrences of the whole expression that have yet to fire.
    unfired: Vec<Rc<Dated>>,
}

pub struct Watch<'a> {
    on: &'a On,
    layer: Layer,
    /// Oldest first.
    lives: Vec<Life>,
    untaken: Vec<Rc<Fact>>,
    serials: u64,
}

impl<'a> Watch<'a> {
    pub fn new(on: &'a On, layer: Layer) -> Self {
        Self { on, layer, lives: Vec::new(), untaken: Vec::new(), serials: 0 }
    }

    pub fn enter(&mut self, fact: &Rc<Fact>) {
        if self.on.reads.contains(&fact.content.template.name) {
            self.untaken.push(fact.clone());
        }
    }

    /// Follows any leaving but expiry.
    pub fn withdraw(&mut self, fact: &Fact, clock: &Clock) {
        if let Some(place) = self.untaken.iter().position(|other| other.arrival == fact.arrival) {
            self.untaken.remove(place);
        } else if self.on.reads.contains(&fact.content.template.name) {
            self.lives.iter_mut().for_each(|life| life.history.retract(&self.on.root, fact, clock));
        }
    }

    /// Whether an X of `without` waits whose N has ended at `time` or later.
    pub fn is_forbidden_from(&self, time: i64, clock: &Clock) -> bool {
        let nodes = self.on.root.all().into_iter();
        nodes.filter(|node| matches!(node.operator, Operator::Without)).any(|node| {
            self.lives.iter().any(|Life { history, .. }| {
                let xs = history.waiting(node, 0, clock);
                xs.iter().any(|x| history.forbidders(node, x).any(|n| n.end.time >= time))
            })
        })
    }

    /// The deadlines of all lives, each with the place of its life.
    pub fn deadlines(&self, clock: &Clock) -> impl Iterator<Item = (usize, Deadline)> {
        self.lives.iter().enumerate().flat_map(|(place, life)| {
            spend(20);
            life.history.deadlines(&self.on.root, clock).into_iter().map(move |it| (place, it))
        })
    }

    /// Whether it has anything to do, given the current matches of the earlier conditions.
    pub fn is_behind(&self, earlier: &[Match], clock: &Clock) -> bool {
        !self.untaken.is_empty()
            || self.has_unfired()
            || earlier.len() != self.lives.len()
            || earlier.iter().any(|matched| !self.follows(matched))
            || self.deadlines(clock).any(|(_, deadline)| deadline.is_due(clock))
    }

    /// Lets the next thing happen, unless detections have yet to fire, and tells whether a test
    /// failed. `check` gets each detection with its earlier match, and tells whether the later
    /// conditions hold.
    pub fn advance(
        &mut self,
        earlier: &[Match],
        clock: Clock,
        check: &mut dyn FnMut(&Match, Bindings) -> bool,
    ) -> bool {
        let mut failed = false;
        self.follow(earlier, clock, &mut failed);
        if self.has_unfired() {
            return failed;
        }
        for (place, happening) in self.next_happening(&clock) {
            let (on, Life { matched, history, unfired, .. }) = (self.on, &mut self.lives[place]);
            let mut present = Present {
                happening: &happening,
                clock,
                history,
                root: &on.root,
                serials: &mut self.serials,
                failed: &mut failed,
                counts: &mut |occurrence| check(matched, detected(on, matched, occurrence)),
            };
            *unfired = present.occurrences(&on.root, false);
            history.happenings.push(happening);
        }
        failed
    }

    /// Takes the oldest detection that has yet to fire.
    pub fn next_detection(&mut self) -> Option<(Match, Bindings)> {
        let lives = self.lives.iter_mut().filter(|life| !life.unfired.is_empty());
        let Life { matched, unfired, .. } = lives.min_by_key(|life| life.unfired[0].serial)?;
        Some((matched.clone(), detected(self.on, matched, &unfired.remove(0).occurrence)))
    }

    fn has_unfired(&self) -> bool {
        self.lives.iter().any(|life| !life.unfired.is_empty())
    }

    /// Takes a deadline or an event, and gives the places of the lives that it happens to, in order.
    fn next_happening(&mut self, clock: &Clock) -> Vec<(usize, Happening)> {
        let due = self.deadlines(clock).filter(|(_, deadline)| deadline.is_due(clock));
        if let Some((place, first)) = due.min_by_key(|(_, deadline)| deadline.rank())
            && (first.phase == Phase::Expiry || self.untaken.is_empty())
        {
            return vec![(place, first.met(clock))];
        }
        self.untaken.sort_by(|a, b| b.arrival_order(a, self.layer));
        let Some(event) = self.untaken.pop() else { return Vec::new() };
        let start = event.content.interval().map(|(start, _)| start);
        let mut places = Vec::from_iter(0..self.lives.len());
        places.retain(|&place| self.lives[place].birth <= start);
        places.sort_by(|&a, &b| break_tie(&self.lives[a].matched, &self.lives[b].matched));
        places.into_iter().map(|place| (place, Happening::Event(event.clone()))).collect()
    }

    fn follows(&self, matched: &Match) -> bool {
        spend(self.lives.len());
        self.lives.iter().any(|life| life.matched.identity == matched.identity)
    }

    /// Begins and ends lives, so that there is one for each of these matches.
    fn follow(&mut self, earlier: &[Match], clock: Clock, failed: &mut bool) {
        let ended = |it: &Life| earlier.iter().all(|now| now.identity != it.matched.identity);
        let mut new: Vec<_> = earlier.iter().filter(|matched| !self.follows(matched)).collect();
        new.sort_by(|a, b| break_tie(a, b));
        for matched in new.into_iter().cloned() {
            let values = plain_values(&matched);
            match self.lives.iter_mut().find(|it| it.history.earlier == values && ended(it)) {
                Some(life) => life.matched = matched,
                None => {
                    let dates = self.dates(&values, clock, failed);
                    let history = History::new(&self.on.root, values, dates);
                    let (birth, unfired) = (clock.now(), Vec::new());
                    self.lives.push(Life { matched, birth, history, unfired });
                }
            }
        }
        self.lives.retain(|life| !ended(life));
    }

    /// The time of each `at`, unless that has passed.
    fn dates(&mut self, earlier: &Bindings, clock: Clock, failed: &mut bool) -> Vec<Rc<Dated>> {
        let mut dates = Vec::new();
        for node in self.on.root.all() {
            let Operator::At(form) = &node.operator else { continue };
            let time = match Pure::new(earlier).evaluate(form) {
                Ok(Value::String(text)) => Some(date_time(&text)),
                other => other.ok().and_then(|value| value.scaled(SECOND)),
            };
            *failed |= time.is_none();
            let Some(time) = time.filter(|&time| clock.now() <= Some(time)) else { continue };
            self.serials += 1;
            let occurrence = Occurrence::instant(Moment { time, step: 0 }, earlier.clone());
            let (node, serial, parts) = (node.id, self.serials, Vec::new());
            dates.push(Rc::new(Dated { occurrence, node, serial, when: 0, clock, parts }));
        }
        dates
    }
}

/// The variables of a match that hold no fact. Only these stay the same for a life.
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
