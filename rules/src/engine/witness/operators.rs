//! What a witness notes of aggregates, event graphs and fuzzy sessions, whose results hide their facts.

use std::collections::HashSet;

use super::{Purpose, digest};
use crate::engine::{Engine, FactId};
use crate::inspect::{Cause, Origin, Premise, Shape};
use crate::program::TemplateId;
use crate::value::Value;

/// How many of the latest matches of an aggregate, or events of a detection, are shown.
const SHOWN: usize = 5;

impl Engine<'_> {
    #[cold]
    pub(in crate::engine) fn witness_member(&mut self, id: u32) {
        self.with_witness(|witness, engine| {
            let member = &engine.state.operators.members[id];
            if witness.follows_operators() {
                let premises = witness.premises(engine, engine.facts_of(member.token));
                witness.members.insert((member.group, member.number), (member.time, premises));
            }
        });
    }

    #[cold]
    pub(in crate::engine) fn witness_dismissal(&mut self, group: u32, number: u64) {
        self.with_witness(|witness, _| _ = witness.members.remove(&(group, number)));
    }

    /// `group` has the result `row`, from its members before the time `end`, of which there are `count`.
    #[cold]
    pub(in crate::engine) fn witness_result(
        &mut self,
        template: TemplateId,
        row: &[Value],
        group: u32,
        end: i64,
        count: usize,
    ) {
        self.with_witness(|witness, engine| {
            let members = witness.members.range((group, 0)..=(group, u64::MAX)).map(|(_, it)| it);
            let latest = Vec::from_iter(members.rev().filter(|(time, _)| *time < end).take(SHOWN));
            let premises = latest.iter().rev().flat_map(|(_, facts)| facts).cloned().collect();
            let shown = latest.len();
            let shape = Shape::Gathering { count, shown, is_complete: shown == count.min(SHOWN) };
            witness
                .expect_result(digest(template, row), Cause::new(shape, engine.stamp(), premises));
        });
    }

    /// An event graph takes `fact`, and knows it as `event`.
    #[cold]
    pub(in crate::engine) fn witness_event(&mut self, event: (u64, u64), fact: FactId) {
        self.with_witness(|witness, engine| {
            if !witness.follows_operators() {
                return;
            }
            if witness.events.len() >= witness.sweep_at {
                let entries = engine.state.operators.graphs.queues.entries.iter();
                let held: HashSet<_> =
                    entries.flat_map(|(_, entry)| &entry.occurrence.events).collect();
                witness.events.retain(|event, _| held.contains(event));
                witness.sweep_at = 1024 + 2 * held.len();
            }
            let premise = witness.premise(&engine.state, fact);
            witness.events.insert(event, premise);
        });
    }

    /// These events make the detection `row`.
    #[cold]
    pub(in crate::engine) fn witness_detection(
        &mut self,
        template: TemplateId,
        row: &[Value],
        events: &[(u64, u64)],
    ) {
        self.with_witness(|witness, engine| {
            let mut events = events.to_vec();
            events.sort_by_key(|&(_, number)| number);
            let latest = &events[events.len().saturating_sub(2 * SHOWN)..];
            let premises =
                Vec::from_iter(latest.iter().filter_map(|it| witness.events.get(it)).cloned());
            let (count, shown) = (events.len(), premises.len());
            let shape = Shape::Gathering { count, shown, is_complete: shown == latest.len() };
            witness
                .expect_result(digest(template, row), Cause::new(shape, engine.stamp(), premises));
        });
    }

    #[cold]
    pub(in crate::engine) fn witness_hidden(&mut self, fact: FactId) {
        self.with_witness(|witness, engine| {
            let digest = digest(engine.state.facts[fact].template, engine.row(fact));
            if let Some(cause) = witness.results.1.get(&digest).cloned() {
                witness.note(&engine.state, fact, cause);
            }
        });
    }

    /// The current firing evaluates this fuzzy session. One that time has woken matches no fact, so
    /// it gets the input that the session had last.
    #[cold]
    pub(in crate::engine) fn witness_session(
        &mut self,
        session: u32,
        input: TemplateId,
        is_woken: bool,
    ) {
        self.with_witness(|witness, _| {
            let Some(firing) =
                witness.firing.clone().filter(|_| matches!(witness.purpose, Purpose::Explain(_)))
            else {
                return;
            };
            if !is_woken {
                return drop(witness.sessions.insert(session, firing));
            }
            let unseen =
                || vec![Premise { template: input, row: Vec::new(), origin: Origin::Unknown }];
            let premises =
                witness.sessions.get(&session).map_or_else(unseen, |last| last.premises.clone());
            witness.firing = Some(Cause::new(firing.shape, firing.stamp, premises));
        });
    }
}
