//! All that an actor remembers between two runs, and the one form in which that is saved.

use std::collections::BTreeMap;
use std::sync::Arc;

use rete_expr::{Budget, Facts, Memory};
use rete_program::{Program, TemplateId};
use rete_value::Value;
use rete_value::time::Stamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::matcher::{
    self, Agenda, Engine, Functions, Matches, Rete, Traces, Usage, Waiting, Work,
};
use crate::network::{Ages, KeyGroups};
use crate::observers::provenance::{Provenance, Purpose};
use crate::observers::{Profile, Profiler};
use crate::operators;
use crate::output::{Changes, Printed};

/// The facts, the matches and the operators of one actor.
#[derive(Default)]
pub struct State {
    memory: Memory,
    matches: Matches,
    work: Work,
}

#[derive(Serialize, Deserialize)]
struct Saved<M, N> {
    memory: M,
    matches: N,
    /// What each operator has saved, by its name.
    operators: BTreeMap<String, ByteBuf>,
    /// The matches of modules that have not had the focus since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<Waiting>,
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let operators = self.work.operators.iter().flatten();
        let operators = operators.map(|it| (it.name().to_owned(), it.save().into())).collect();
        let waiting = self.work.agenda.waiting();
        Saved { memory: &self.memory, matches: &self.matches, operators, waiting }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Saved::<Memory, Matches> { mut memory, matches, operators, waiting } =
            Saved::deserialize(deserializer)?;
        memory.facts.measure();
        let mut work = Work::default();
        work.agenda = Agenda::with(waiting);
        work.operators = operators::restore(&operators).map_err(serde::de::Error::custom)?;
        Ok(Self { memory, matches, work })
    }
}

impl State {
    /// That before the first step.
    pub fn new(program: &Program, rete: &Rete) -> Self {
        let indexed = rete
            .network
            .entries
            .iter()
            .map(|it| it.looked_up && it.finder.is_none() && it.keyed_finder.is_none());
        let memory = Memory::new(program, Facts::new(indexed));
        Self { memory, matches: Matches::new(&rete.network), work: Work::default() }
    }

    /// Lets `work` run it on its network, as the shard that has these key groups.
    pub fn run<'a, T>(
        &mut self,
        (program, functions, rete): (&'a Program, &'a Functions, &'a Rete),
        (budget, groups): (Budget, KeyGroups),
        work: impl FnOnce(&mut Engine<'a>) -> T,
    ) -> T {
        let Self { memory, matches, work: mut scratch } = std::mem::take(self);
        if !scratch.is_prepared {
            operators::complete(&mut scratch.operators, &rete.network);
        }
        let mut engine =
            Engine::new((program, functions, rete), (budget, groups), (memory, matches, scratch));
        let result = work(&mut engine);
        (self.memory, self.matches, self.work) = engine.into_parts();
        result
    }

    /// The facts and the output made since the last call.
    pub fn take_output(&mut self) -> (Changes, Printed) {
        (std::mem::take(&mut self.work.changes), std::mem::take(&mut self.work.lines))
    }

    /// The round that ran last, unless the step that starts its newest rules is still to come.
    pub fn last_round(&self) -> Option<Stamp> {
        self.memory.stamp
    }

    /// Whether it has called `halt`.
    pub fn has_halted(&self) -> bool {
        self.matches.has_halted
    }

    /// Whether a step has passed its budget.
    pub fn has_overrun(&self) -> bool {
        self.memory.overrun
    }

    /// How many facts are in memory.
    pub fn fact_count(&self) -> usize {
        self.memory.facts.count()
    }

    /// The facts that rules and input can name, oldest first.
    pub fn named_facts<'s>(
        &'s self,
        program: &Program,
    ) -> impl Iterator<Item = (TemplateId, &'s [Value])> + use<'s> {
        let facts = &self.memory.facts;
        let named = facts.by_arrival(|template| program.template(template).is_named());
        named.into_iter().map(|id| (facts[id].template, facts.row(id)))
    }

    pub fn globals(&self) -> &[Value] {
        &self.memory.globals
    }

    /// The last address that a fact got.
    pub fn last_address(&self) -> u64 {
        self.memory.facts.last_address
    }

    /// The ages of its rules, once they have been changed.
    pub fn ages(&self) -> Option<&Ages> {
        Some(&self.matches.history.ages).filter(|ages| ages.now > 0)
    }

    /// What tells whether a late event still counts.
    pub fn traces(&mut self) -> &mut Traces {
        &mut self.matches.traces
    }

    /// Roughly the bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.memory.bytes()
            + self.matches.bytes()
            + self.work.keyed_bytes()
            + self.work.operator_bytes()
    }

    /// Whose memory it is, by name, and without those that hold nothing.
    pub fn usage(&self, program: &Program, rete: &Rete) -> Vec<Usage> {
        matcher::usage(program, &rete.network, &self.memory.facts, &self.matches, &self.work)
    }

    /// Makes it note what its firings match and make. That is not saved.
    pub fn record(&mut self, program: &Program, purpose: Purpose) {
        let provenance = Provenance::new(program, purpose, self.memory.facts.last_serial);
        self.work.observers.push(Box::new(provenance));
    }

    /// Makes it report its costs. That is not saved.
    pub fn profile(&mut self, profile: &Arc<Profile>) {
        self.work.observers.push(Box::new(Profiler::new(profile)));
    }
}
