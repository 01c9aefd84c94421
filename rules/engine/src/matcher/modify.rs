//! `modify`. The old fact leaves and a new one enters, so every match that holds it fires again. But a
//! `not` that it prevents is not looked at, unless that reads a slot which changes.

use rete_expr::collections::NONE;
use rete_expr::{FactId, Flow};
use rete_value::Value;
use rete_value::diagnostic::Span;

use super::Engine;

impl Engine<'_> {
    pub(super) fn modify_fact(&mut self, fact: FactId, first: usize, span: Span) -> Flow<Value> {
        let (old, new, mut changed) = (self.vm.row(fact), self.vm.stack_from(first), 0);
        for (column, _) in old.iter().zip(new).enumerate().filter(|(_, (old, new))| old != new) {
            changed |= 1 << column.min(63);
        }
        if changed == 0 {
            return Ok(self.vm.address(fact));
        }
        let template = self.vm.facts[fact].template;
        self.check_time(template, first, span)?;

        // In a sequential program, it shows in the order which of the two changes has made a match.
        (self.work.is_replacing, self.work.changed) =
            (!self.program.is_sequential(), Some(changed));
        self.retract_fact(fact);
        let address = self.enter(template, first, true, Some(fact));
        self.work.is_replacing = false;
        match self.vm.facts.current(fact) {
            Some(successor) => self.state.tokens.hand_over(&mut self.vm.facts, fact, successor),
            None => {
                while self.vm.facts[fact].tokens != NONE {
                    self.remove_token(self.vm.facts[fact].tokens);
                }
            }
        }
        if !self.work.postponed.is_empty() || !self.work.unwitnessed.is_empty() {
            self.work.unwitnessed.append(&mut self.work.postponed);
            self.fill_gaps();
            self.retract_unsupported();
        }
        self.charge_firing();
        self.check_memory().map(|()| address.map_or(Value::FALSE, Value::address))
    }

    /// Like [`Self::unmatch_fact`], but leaves the witnesses that read none of the `changed` columns.
    pub(super) fn unmatch_changed(&mut self, fact: FactId, changed: u64) {
        let mut doomed = std::mem::take(&mut self.work.tasks.doomed);
        for id in self.state.tokens.of_fact(&self.vm.facts, fact) {
            let token = &self.state.tokens[id];
            if self.network.memories[token.memory as usize]
                .reads
                .is_none_or(|reads| reads & changed != 0)
            {
                doomed.push((id, token.serial));
            }
        }
        for token in doomed.drain(..) {
            if self.is_live(token) {
                self.remove_token(token.0);
            }
        }
        self.work.tasks.doomed = doomed;
        self.fill_gaps();
    }
}
