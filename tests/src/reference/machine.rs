//! Steps and their rounds.

use std::collections::BTreeMap;

use super::actions;
use super::agenda::Next;
use super::clock::Phase;
use super::fuzzy::Key;
use super::input::Entry;
use super::memory::{Assertion, Memory};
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
    /// Those of each `deffuzzy`, by the number of its rule.
    keys: BTreeMap<usize, Vec<Key>>,
    steps: Vec<Step>,
    /// See [`super::Run::has_leeway`].
    pub has_leeway: bool,
    /// See [`super::Run::in_vain`].
    pub in_vain: Vec<u64>,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program, options: &'a Options) -> Self {
        Self {
            program,
            options,
            memory: Memory::new(program),
            globals: program.globals.clone(),
            keys: BTreeMap::new(),
            steps: Vec::new(),
            has_leeway: false,
            in_vain: Vec::new(),
        }
    }

    /// The facts in memory, with every slot spelt out.
    pub fn facts(&self) -> Vec<String> {
        self.memory.facts.iter().map(|fact| fact.content.to_string()).collect()
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    pub fn first_step(&mut self, load: &[Content]) -> Result<(), Ending> {
        self.begin_step(StepId::First);
        for content in self.program.facts.iter().chain(load) {
            self.memory.assert(content.clone(), Assertion::default());
        }
        self.finish_step()
    }

    /// Takes the steps that time brings about, up to and including this phase of `until`.
    pub fn timed_steps(&mut self, until: Option<i64>, last: Phase) -> Result<(), Ending> {
        while let Some((time, phase)) = self.memory.next_instant()
            && (Some(time), phase) <= (until, last)
        {
            self.begin_step(match phase {
                Phase::Expiry => StepId::Expiry { time },
                Phase::Absence => StepId::Absence { time },
            });
            self.finish_step()?;
        }
        Ok(())
    }

    pub fn input_step(&mut self, number: usize, entry: &Entry) -> Result<(), Ending> {
        self.begin_step(StepId::Input { number, time: entry.time });
        self.memory.clock.is_late = entry.is_late;
        if let Some(time) = entry.content.time().filter(|_| entry.is_late) {
            let Memory { agenda, clock, .. } = &mut self.memory;
            self.has_leeway |= agenda.watches().any(|it| it.is_forbidden_from(time, clock));
        }
        if entry.retract {
            let is_found = self.memory.retract_input(&entry.content);
            self.in_vain
                .extend((!is_found && entry.content.time().is_none()).then_some(number as u64));
        } else {
            self.memory.assert_input(entry.content.clone());
        }
        self.finish_step()
    }

    fn begin_step(&mut self, id: StepId) {
        let clock = &mut self.memory.clock;
        (clock.id, clock.is_late) = (id, false);
        clock.step += 1;
        self.memory.agenda.begin_step(clock);
        self.begin_round(false);
    }

    fn begin_round(&mut self, extra: bool) {
        let memory = &mut self.memory;
        memory.clock.round += 1;
        memory.clock.extra_round = extra;
        memory.agenda.focus = vec!["MAIN".into()];
        memory.agenda.begin_change(false);
        memory.expire();
        memory.agenda.begin_change(true);
    }

    fn finish_step(&mut self) -> Result<(), Ending> {
        let mut printed = Vec::new();
        let outcome = self.rounds(&mut printed);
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
        self.steps.push(Step { id: self.memory.clock.id, printed, emitted, failed });
        outcome
    }

    fn rounds(&mut self, printed: &mut Vec<String>) -> Result<(), Ending> {
        loop {
            self.round(printed)?;
            let clock = self.memory.clock;
            match self.memory.next_instant() {
                _ if self.memory.agenda.has_halted => return Err(Ending::Halted),
                Some((time, Phase::Expiry)) if clock.reached(time) => self.begin_round(true),
                Some((time, Phase::Absence)) if clock.passed(time) => self.begin_round(true),
                _ => return Ok(()),
            }
        }
    }

    fn round(&mut self, printed: &mut Vec<String>) -> Result<(), Ending> {
        let memory = &mut self.memory;
        memory.agenda.begin_change(false);
        while !memory.agenda.has_halted {
            memory.catch_up();
            match memory.agenda.next(&memory.clock) {
                None => break,
                Some(Next::Discarded) => {}
                Some(Next::Detect(rule)) => memory.detect(rule),
                Some(Next::Firing(_)) if printed.len() == self.options.budget => {
                    return Err(Ending::OverBudget);
                }
                Some(Next::Firing(mut chosen)) => {
                    if let Some(fuzzy) = &chosen.rule.fuzzy {
                        let keys = self.keys.entry(chosen.rule.source).or_default();
                        fuzzy.conclude(keys, &mut chosen.matched.bindings);
                    }
                    let templates = &self.program.templates;
                    printed.push(actions::fire(chosen, templates, memory, &mut self.globals));
                    memory.end_firing();
                }
            }
        }
        Ok(())
    }
}
