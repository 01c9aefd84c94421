//! The order in which a task takes in several facts or matches. It does not depend on the plan,
//! although the order in which other actors' facts come in does.

use std::cmp::Ordering;

use rete_expr::FactId;
use rete_expr::collections::NONE;
use rete_program::{RuleId, TemplateKind};

use super::{Engine, TokenId};
use crate::network::TaskKind;
use crate::output::Position;

/// Origins that are no layer of this actor.
const INPUT: u32 = u32::MAX;
const ELSEWHERE: u32 = u32::MAX - 1;
/// A replay brings facts in their order.
const REPLAY: u32 = u32::MAX - 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Replay,
    Input,
    OtherLayer,
    OwnLayer,
}

impl Engine<'_> {
    /// For each query that may ask later on, the facts that it reads in their order of arrival.
    pub fn arrival_orders(&self) -> Vec<Vec<FactId>> {
        let asking = self.network.operators.tasks.iter().filter_map(|task| match &task.kind {
            TaskKind::Query(query) if query.kind.needs_order() => {
                Some(&self.program.rules[task.rule])
            }
            _ => None,
        });
        let ordered = asking.map(|rule| {
            let read = Vec::from_iter(rule.patterns().iter().map(|pattern| pattern.template));
            let mut facts = self
                .vm
                .facts
                .by_arrival(|id| read.contains(&id) && self.program.template(id).is_named());
            facts.sort_by(|&a, &b| self.arrival_order(a, b, rule.layer));
            facts
        });
        ordered.collect()
    }

    /// Notes where a new fact came from, and when it leaves the windows that it has passed.
    #[inline]
    pub(crate) fn note_entry(&mut self, fact: FactId) {
        let (work, arrivals) = (&self.work, &mut self.state.arrivals);
        let origin = match work.firing {
            Some(terminal) => self.network.terminals[terminal as usize].layer,
            None if work.replay.is_some() => REPLAY,
            None if work.tasks.is_input => INPUT,
            None => ELSEWHERE,
        };
        if arrivals.len() <= fact as usize {
            arrivals.resize(fact as usize + 1, (0, INPUT));
        }
        arrivals[fact as usize] = (work.tasks.last_old_fact, origin);
        if self.network.has_windows {
            self.enter_windows(fact);
        }
    }

    /// Whether `fact` has entered in this round.
    pub(crate) fn is_new(&self, fact: FactId) -> bool {
        self.vm.facts[fact].serial > self.work.tasks.last_old_fact
    }

    fn source(&self, fact: FactId, layer: u32) -> (u64, Source) {
        match self.state.arrivals[fact as usize] {
            (round, REPLAY) => (round, Source::Replay),
            (round, INPUT) => (round, Source::Input),
            (round, origin) if origin == layer => (round, Source::OwnLayer),
            (round, _) => (round, Source::OtherLayer),
        }
    }

    /// Whether `fact` is the one record of an ordinary step of input.
    pub(crate) fn is_sole_input(&self, fact: FactId) -> bool {
        let stamp = self.vm.stamp();
        self.state.arrivals[fact as usize].1 == INPUT
            && stamp.sequence > 0
            && stamp != self.state.history.opening
    }

    /// Adds to `position` what orders a new event among those of its round, for `rule`. True if
    /// an equal event would get the same.
    pub(crate) fn place_arrival(
        &self,
        fact: FactId,
        rule: RuleId,
        position: &mut Position,
    ) -> bool {
        let rule = &self.program.rules[rule];
        let ((_, source), origin) = (self.source(fact, rule.layer), self.origin_position(fact));
        position.tag(source as u8);
        match (source, origin) {
            (Source::OwnLayer, _) if rule.is_chained => position,
            (Source::OwnLayer, Some(origin)) => position.append(origin, false),
            (Source::OtherLayer, _) => position
                .time(self.vm.event_time(fact))
                .text(&self.vm.template_of(fact).name)
                .values(self.vm.row(fact)),
            (_, Some(origin)) => {
                position.time(self.vm.event_time(fact)).tag(1).append(origin, false)
            }
            (_, None) => position.time(self.vm.event_time(fact)).tag(0),
        };
        matches!(source, Source::OtherLayer)
    }

    /// The order in which two facts have arrived for a rule of `layer`.
    pub(crate) fn arrival_order(&self, a: FactId, b: FactId, layer: u32) -> Ordering {
        if a == b {
            return Ordering::Equal;
        }
        let source = |fact| self.source(fact, layer);
        let content =
            |fact| (self.vm.event_time(fact), &self.vm.template_of(fact).name, self.vm.row(fact));
        let order = match source(a).cmp(&source(b)) {
            Ordering::Equal if source(a).1 == Source::OtherLayer => content(a).cmp(&content(b)),
            Ordering::Equal if source(a).1 == Source::Input => content(a).0.cmp(&content(b).0),
            order => order,
        };
        order.then_with(|| self.vm.facts[a].serial.cmp(&self.vm.facts[b].serial))
    }

    /// Puts the events at a hook in their order of arrival.
    #[inline]
    pub(crate) fn sort_events(&self, events: &mut [(TokenId, u64)], layer: u32) {
        let fact = |token: TokenId| self.state.tokens[token].fact;
        events.sort_by(|a, b| self.arrival_order(fact(a.0), fact(b.0), layer));
    }

    /// Matches that begin together go by the last of their facts. Results of queries do not count.
    pub(crate) fn sort_matches(&self, matches: &mut [(TokenId, u64)], layer: u32) {
        let last = |token| {
            let facts = self.state.tokens.lineage(token).map(|link| link.fact);
            let counts = |&fact: &FactId| {
                fact != NONE && self.vm.template_of(fact).kind != TemplateKind::Hidden
            };
            facts.filter(counts).max_by(|&a, &b| self.arrival_order(a, b, layer))
        };
        matches.sort_by(|&(a, _), &(b, _)| {
            let order = match (last(a), last(b)) {
                (Some(a), Some(b)) => self.arrival_order(a, b, layer),
                (a, b) => a.is_some().cmp(&b.is_some()),
            };
            let branches = self.part_of(a).cmp(&self.part_of(b));
            order.then(branches).then_with(|| self.judge().break_tie(a, b))
        });
    }
}
