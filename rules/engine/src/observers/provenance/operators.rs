//! What is noted of aggregates, event graphs and fuzzy sessions, whose results hide their facts.

use std::collections::HashSet;

use rete_expr::FactId;
use rete_program::TemplateId;
use rete_value::Value;

use super::{Cause, Origin, Premise, Provenance, Shape};
use super::{Purpose, digest};
use crate::matcher::Engine;

/// How many of the latest matches of an aggregate, or events of a detection, are shown.
const SHOWN: usize = 5;

impl Provenance {
    /// `group` has the result `row`, from its members before the time `end`, of which there are `count`.
    pub(super) fn on_result(
        &mut self,
        engine: &mut Engine,
        template: TemplateId,
        row: &[Value],
        group: u64,
        end: i64,
        count: usize,
    ) {
        let members = self.members.range((group, 0)..=(group, u64::MAX)).map(|(_, it)| it);
        let latest = Vec::from_iter(members.rev().filter(|(time, _)| *time < end).take(SHOWN));
        let premises = latest.iter().rev().flat_map(|(_, facts)| facts).cloned().collect();
        let shown = latest.len();
        let shape = Shape::Gathering { count, shown, is_complete: shown == count.min(SHOWN) };
        self.expect_result(digest(template, row), Cause::new(shape, engine.vm.stamp(), premises));
    }

    /// An event graph takes `fact`, and knows it as `event`.
    pub(super) fn on_event(
        &mut self,
        engine: &mut Engine,
        event: (u64, u64),
        fact: FactId,
        held: &dyn Fn() -> HashSet<(u64, u64)>,
    ) {
        if !self.follows_operators() {
            return;
        }
        if self.events.len() >= self.sweep_at {
            let held = held();
            self.events.retain(|event, _| held.contains(event));
            self.sweep_at = 1024 + 2 * held.len();
        }
        let premise = self.premise(engine, fact);
        self.events.insert(event, premise);
    }

    /// These events make the detection `row`.
    pub(super) fn on_detection(
        &mut self,
        engine: &mut Engine,
        template: TemplateId,
        row: &[Value],
        events: &[(u64, u64)],
    ) {
        let mut events = events.to_vec();
        events.sort_by_key(|&(_, number)| number);
        let latest = &events[events.len().saturating_sub(2 * SHOWN)..];
        let premises = Vec::from_iter(latest.iter().filter_map(|it| self.events.get(it)).cloned());
        let (count, shown) = (events.len(), premises.len());
        let shape = Shape::Gathering { count, shown, is_complete: shown == latest.len() };
        self.expect_result(digest(template, row), Cause::new(shape, engine.vm.stamp(), premises));
    }

    pub(super) fn on_hidden(&mut self, engine: &mut Engine, fact: FactId) {
        let digest = digest(engine.vm.facts[fact].template, engine.vm.row(fact));
        if let Some(cause) = self.results.1.get(&digest).cloned() {
            self.note(engine, fact, cause);
        }
    }

    /// The current firing evaluates this fuzzy session. One that time has woken matches no fact, so
    /// it gets the input that the session had last.
    pub(super) fn on_session(&mut self, session: u32, input: TemplateId, is_woken: bool) {
        let Some(firing) =
            self.firing.clone().filter(|_| matches!(self.purpose, Purpose::Explain(_)))
        else {
            return;
        };
        if !is_woken {
            return drop(self.sessions.insert(session, firing));
        }
        let unseen = || vec![Premise { template: input, row: Vec::new(), origin: Origin::Unknown }];
        let premises =
            self.sessions.get(&session).map_or_else(unseen, |last| last.premises.clone());
        self.firing = Some(Cause::new(firing.shape, firing.stamp, premises));
    }
}
