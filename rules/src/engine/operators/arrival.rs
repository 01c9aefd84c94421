//! The order in which a duty takes in several facts or matches. It does not depend on the plan,
//! although the order in which other actors' facts come in does.

use std::cmp::Ordering;

use crate::engine::facts::FactId;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE};
use crate::network::Task;
use crate::program::TemplateKind;
use crate::time::NO_TIME;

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
        let asking = self.network.operators.duties.iter().filter_map(|duty| match &duty.task {
            Task::Query(query) if query.kind.needs_order() => Some(&self.program.rules[duty.rule]),
            _ => None,
        });
        let ordered = asking.map(|rule| {
            let read = Vec::from_iter(rule.patterns().iter().map(|pattern| pattern.template));
            let mut facts = self
                .state
                .facts
                .by_arrival(|id| read.contains(&id) && self.program.template(id).is_named());
            facts.sort_by(|&a, &b| self.arrival_order(a, b, rule.layer));
            facts
        });
        ordered.collect()
    }

    /// Notes where a new fact came from, and when it leaves the windows that it has passed.
    pub(in crate::engine) fn note_entry(&mut self, fact: FactId) {
        let (work, arrivals) = (&self.state.work, &mut self.state.operators.arrivals);
        let origin = match work.firing {
            Some(terminal) => self.network.terminals[terminal as usize].layer,
            None if work.replay.is_some() => REPLAY,
            None if work.duties.is_input => INPUT,
            None => ELSEWHERE,
        };
        arrivals.resize(arrivals.len().max(fact as usize + 1), (0, INPUT));
        arrivals[fact as usize] = (work.duties.last_old_fact, origin);
        self.enter_windows(fact);
    }

    /// [`NO_TIME`] if it is no event.
    #[inline]
    pub(in crate::engine) fn event_time(&self, fact: FactId) -> i64 {
        let template = self.template_of(fact);
        let time = template.timing.and_then(|it| template.time_of(&it, self.row(fact)).ok());
        time.unwrap_or(NO_TIME)
    }

    /// Whether `fact` has entered in this round.
    pub(super) fn is_new(&self, fact: FactId) -> bool {
        self.state.facts[fact].serial > self.state.work.duties.last_old_fact
    }

    /// The order in which two facts have arrived for a rule of `layer`.
    pub(in crate::engine) fn arrival_order(&self, a: FactId, b: FactId, layer: u32) -> Ordering {
        let source = |fact: FactId| match self.state.operators.arrivals[fact as usize] {
            (round, REPLAY) => (round, Source::Replay),
            (round, INPUT) => (round, Source::Input),
            (round, origin) if origin == layer => (round, Source::OwnLayer),
            (round, _) => (round, Source::OtherLayer),
        };
        let content = |fact| (self.event_time(fact), &self.template_of(fact).name, self.row(fact));
        let order = match source(a).cmp(&source(b)) {
            Ordering::Equal if source(a).1 == Source::OtherLayer => content(a).cmp(&content(b)),
            Ordering::Equal if source(a).1 == Source::Input => content(a).0.cmp(&content(b).0),
            order => order,
        };
        order.then_with(|| self.state.facts[a].serial.cmp(&self.state.facts[b].serial))
    }

    /// Matches that begin together go by the last of their facts. Results of queries do not count.
    pub(super) fn sort_matches(&self, matches: &mut [(TokenId, u64)], layer: u32) {
        let last = |token| {
            let facts = self.state.tokens.lineage(token).map(|link| link.fact);
            let counts = |&fact: &FactId| {
                fact != NONE && self.template_of(fact).kind != TemplateKind::Hidden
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
