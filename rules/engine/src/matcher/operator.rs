//! What the engine asks of an operator: of all that keeps state beside the facts and their matches.

use std::any::{Any, TypeId};
use std::collections::{BTreeSet, HashMap};

use rete_expr::{FactId, Flow};
use rete_program::{Program, RuleId};
use rete_value::diagnostic::Span;
use rete_value::time::Stamp;
use serde::Serialize;

use super::{Engine, Inbox, Rows, Work};
use crate::network::{Hook, Network, PointQuery, TaskId, TaskKind, Terminal};
use crate::output::{Pending, Upcoming};

/// One kind of operator in one actor. It owns the state of all its nodes there, by key.
///
/// It explains its results by the [`super::Event`]s that it gives [`Engine::notify`].
#[expect(unused_variables, reason = "an operator leaves out what does not concern it")]
pub(crate) trait Operator: Storable + Send {
    /// The name under which it is saved.
    fn name(&self) -> &'static str;

    /// Whether tasks of this kind are its own.
    fn performs(&self, task: &TaskKind) -> bool {
        false
    }

    /// Whether it has anything to do in `network`.
    fn is_used_by(&self, network: &Network) -> bool {
        network.operators.tasks.iter().any(|task| self.performs(&task.kind))
    }

    /// Works out what it does not save, before its first round.
    fn prepare(&mut self, network: &Network) {}

    /// Takes in the tokens that have come and gone at the hooks of one of its tasks.
    fn perform(&mut self, engine: &mut Engine, task: TaskId, inbox: &mut Inbox) {}

    /// Takes an event from a tap. It is in the registers, and stays until its round ends.
    fn take(&mut self, engine: &mut Engine, tap: Hook, fact: FactId) {}

    /// How many of these events, from the first, it could take from a tap without a fact: with nothing to
    /// fire or to report, and with no timer that falls among them.
    fn takes_rows(&self, engine: &Engine, tap: Hook, rows: Rows) -> usize {
        0
    }

    /// Takes such events.
    fn take_rows(&mut self, engine: &Engine, tap: Hook, rows: Rows) {}

    /// A fact is leaving that it holds in the alpha memory of `task`.
    fn release(&mut self, engine: &mut Engine, task: TaskId, fact: FactId) {}

    /// Pushes the row that answers `query` for the match in the registers.
    fn answer(&mut self, engine: &mut Engine, query: &PointQuery) {}

    /// Prefetches for changes that will come soon.
    fn expect(&mut self, network: &Network, changes: Upcoming) {}

    /// The next step that time alone brings about.
    fn next_timer(&self) -> Option<Stamp> {
        None
    }

    /// Before this time it has no timer, and needs neither of the next two calls.
    fn alarm(&self) -> i64 {
        self.next_timer().map_or(i64::MAX, |timer| timer.time)
    }

    /// A round begins, and nothing has left memory yet.
    fn begin_round(&mut self, engine: &mut Engine, is_new_step: bool) {}

    /// The events that are due have left.
    fn fire_timers(&mut self, engine: &mut Engine) {}

    /// The first event has set the clock.
    fn start_clock(&mut self, engine: &mut Engine) {}

    /// An event is retracted. `fact` is none if it is no longer in memory.
    fn retract(&mut self, engine: &mut Engine, digest: u64, fact: FactId) {}

    /// Whether the match in the registers of the actions may fire. It is asked for rules with limits.
    fn admits(&mut self, engine: &mut Engine, terminal: &Terminal) -> bool {
        true
    }

    /// Does [`rete_program::Op::Infer`], if that is its work.
    fn call(
        &mut self,
        engine: &mut Engine,
        id: u32,
        first: usize,
        span: Span,
    ) -> Option<Flow<bool>> {
        None
    }

    /// Roughly what it holds. This is asked often.
    fn bytes(&self) -> usize;

    /// Adds to each rule the keys that it holds for that, and their bytes.
    fn usage(
        &self,
        program: &Program,
        network: &Network,
        add: &mut dyn FnMut(RuleId, usize, usize),
    );

    /// Counts what time alone would still bring about.
    fn pending(&mut self, engine: &mut Engine, pending: &mut Pending) {}

    /// Adds each rule that has state which the plain facts would not give back, with a noun for that.
    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {}

    /// Adds its state to a snapshot: by rule and by values, never by actor, node or token.
    fn export(&mut self, engine: &mut Engine, export: &mut Export);

    /// Takes what its shard owns from a snapshot, once the facts have been matched again and the tasks
    /// have been performed. Those find the snapshot in [`Work::replay`].
    fn import(&mut self, engine: &mut Engine, states: &OperatorStates) {}
}

/// What serde gives an operator.
pub(crate) trait Storable {
    fn save(&self) -> Vec<u8>;
}

impl<T: Serialize> Storable for T {
    fn save(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        ciborium::into_writer(self, &mut bytes).expect("writing to memory does not fail");
        bytes
    }
}

/// The part of a snapshot that belongs to the operators, each of which has a type of its own there.
#[derive(Default)]
pub struct OperatorStates(HashMap<TypeId, Box<dyn Any + Send + Sync>>);

impl OperatorStates {
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }

    pub(crate) fn entry<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        let state = self.0.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        state.downcast_mut().expect("it is stored under its type")
    }
}

/// A snapshot that is being taken.
pub(crate) struct Export<'e> {
    /// What each rule is in the program that the snapshot is for, if it is unchanged.
    pub kept: &'e [Option<RuleId>],
    /// The number in the snapshot of each fact.
    pub numbers: &'e [u32],
    pub states: &'e mut OperatorStates,
}

impl Work {
    pub fn operator_bytes(&self) -> usize {
        self.operators.iter().flatten().map(|operator| operator.bytes()).sum()
    }
}

impl Engine<'_> {
    /// Lets one operator work with the engine, unless it is doing so already.
    #[inline(always)]
    pub(super) fn with_operator(
        &mut self,
        at: usize,
        work: impl FnOnce(&mut dyn Operator, &mut Self),
    ) {
        if let Some(mut operator) = self.work.operators[at].take() {
            work(&mut *operator, self);
            self.work.alarms[at] = operator.alarm();
            // Its place is empty, so there is nothing to drop.
            std::mem::forget(self.work.operators[at].replace(operator));
        }
    }

    /// The same for each whose alarm has come.
    #[inline(always)]
    pub(super) fn each_alarmed(
        &mut self,
        time: i64,
        mut work: impl FnMut(&mut dyn Operator, &mut Self),
    ) {
        for at in 0..self.work.alarms.len() {
            if self.work.alarms[at] <= time {
                self.with_operator(at, &mut work);
            }
        }
    }

    #[inline(always)]
    pub(super) fn each_operator(&mut self, mut work: impl FnMut(&mut dyn Operator, &mut Self)) {
        (0..self.work.operators.len()).for_each(|at| self.with_operator(at, &mut work));
    }
}
