//! The focus of a program with modules: only the rules of the module that has it fire.

use std::cmp::Reverse;

use rete_program::RuleId;

use super::Engine;
use super::judge::Activation;

pub(super) const MAIN: u32 = 0;

impl Engine<'_> {
    /// Begins a new change, for the order of a sequential program. Each fact that input or an action adds or
    /// removes is a change `apart`. All of an expiry is one change, and so is all that operators catch up with.
    #[inline(always)]
    pub(super) fn count_changes(&mut self, apart: bool) {
        if self.program.is_sequential() {
            self.state.changes += 1;
            self.work.counts_changes = apart;
        }
    }

    /// Gives the focus to the modules whose `auto-focus` rules have gained a match that still holds. That of
    /// the latest change comes last, and of those the first rule.
    #[inline]
    pub(super) fn focus_automatically(&mut self) {
        let mut new = std::mem::take(&mut self.work.focusing);
        new.sort_unstable_by_key(|(change, it)| (*change, Reverse(it.terminal)));
        for (_, activation) in new.drain(..) {
            if self.judge().is_live(&activation) {
                let rule = self.network.terminals[activation.terminal as usize].rule;
                self.vm.push_focus(self.program.rules[rule].module);
            }
        }
        self.work.focusing = new;
    }

    /// The next match of the module that has the focus. One that has none loses the focus.
    #[inline(never)]
    pub(super) fn next_in_focus(&mut self) -> Option<(Activation, Option<u64>)> {
        self.focus_automatically();
        if self.vm.focus.is_empty() {
            self.vm.push_focus(MAIN);
        }
        loop {
            let classes = self.network.module_classes[*self.vm.focus.last()? as usize].clone();
            if let Some(next) = self.next_activation(classes) {
                return Some(next);
            }
            // CLIPS would stop here. With input, the matches of MAIN would then wait for whichever step came next.
            if self.vm.focus.pop() != Some(MAIN)
                && self.vm.focus.is_empty()
                && self.program.has_input
            {
                self.vm.push_focus(MAIN);
            }
        }
    }

    /// Does what `return` does among the actions of `rule`: its module loses the focus.
    #[cold]
    pub(super) fn return_from(&mut self, rule: RuleId) {
        self.focus_automatically();
        let module = self.program.rules[rule].module;
        if let Some(at) = self.vm.focus.iter().rposition(|&it| it == module) {
            self.vm.focus.remove(at);
        }
    }
}
