//! Steps and their rounds.

use std::collections::BTreeMap;

use super::actions;
use super::input::Entry;
use super::memory::Memory;
use super::program::Program;
use super::template::Content;
use super::value::{Name, Value};
use super::{Ending, Options, Step, StepId};

/// A run in progress. Each kind of step gives `Err` when no further step may follow.
pub struct Machine<'a> {
    program: &'a Program,
    options: &'a Options,
    memory: Memory<'a>,
    globals: BTreeMap<Name, Value>,
    steps: Vec<Step>,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program, options: &'a Options) -> Self {
        Self {
            program,
            options,
            memory: Memory::new(program),
            globals: program.globals.clone(),
            steps: Vec::new(),
        }
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    pub fn first_step(&mut self, load: &[Content]) -> Result<(), Ending> {
        for content in self.program.facts.iter().chain(load) {
            self.memory.assert(content.clone(), None, None);
        }
        self.finish_step(StepId::First, None)
    }

    /// Takes a step for each instant at which something expires, up to and including `until`.
    pub fn expiry_steps(&mut self, until: Option<i64>) -> Result<(), Ending> {
        while let Some((time, _)) = self.memory.next_to_expire()
            && Some(time) <= until
        {
            self.expire(Some(time));
            self.finish_step(StepId::Expiry { time }, Some(time))?;
        }
        Ok(())
    }

    pub fn input_step(&mut self, number: usize, entry: &Entry) -> Result<(), Ending> {
        if !entry.retract {
            self.memory.assert_input(entry.content.clone());
        } else if let Some(fact) = self.memory.oldest(|fact| fact.content == entry.content) {
            self.memory.retract(&fact);
        }
        self.finish_step(StepId::Input { number, time: entry.time }, entry.time)
    }

    /// Retracts all that has expired by `now`, and tells whether there was any.
    fn expire(&mut self, now: Option<i64>) -> bool {
        let mut any = false;
        while let Some((expiry, fact)) = self.memory.next_to_expire()
            && Some(expiry) <= now
        {
            self.memory.retract(&fact);
            any = true;
        }
        any
    }

    fn finish_step(&mut self, id: StepId, now: Option<i64>) -> Result<(), Ending> {
        let mut printed = Vec::new();
        let outcome = self.rounds(now, &mut printed);
        let emits = |content: &Content| {
            self.options.emit.iter().any(|name| **name == *content.template.name)
        };
        let emitted = self
            .memory
            .entered
            .drain(..)
            .filter(emits)
            .map(|content| content.to_string())
            .collect();
        let failed = std::mem::take(&mut self.memory.failed);
        self.steps.push(Step { id, printed, emitted, failed });
        outcome
    }

    fn rounds(&mut self, now: Option<i64>, printed: &mut Vec<String>) -> Result<(), Ending> {
        loop {
            while let Some(chosen) = self.memory.agenda.next_firing() {
                if printed.len() == self.options.budget {
                    return Err(Ending::OverBudget);
                }
                printed.push(actions::fire(
                    chosen,
                    &self.program.templates,
                    &mut self.memory,
                    &mut self.globals,
                ));
            }
            if !self.expire(now) {
                return if self.memory.agenda.halted() { Err(Ending::Halted) } else { Ok(()) };
            }
        }
    }
}
