//! The stack of modules that have the focus.

use std::cmp::Reverse;

use super::agenda::Agenda;
use super::value::Name;

impl Agenda<'_> {
    /// Begins another change. Those of input and of actions are counted fact by fact.
    pub fn begin_change(&mut self, counts_facts: bool) {
        self.changes = self.changes.map(|it| it + 1);
        self.counts_facts = counts_facts;
    }

    pub fn push_focus(&mut self, module: &Name) {
        if self.focus.last() != Some(module) {
            self.focus.push(module.clone());
        }
    }

    /// Gives the focus to the modules whose `auto-focus` rules have gained a match since the last call.
    pub fn focus_automatically(&mut self) {
        let mut gained = Vec::new();
        for (number, state) in self
            .rules
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.rule.auto_focus && !it.rule.detects())
        {
            for activation in state.activations.values_mut() {
                if std::mem::take(&mut activation.is_new) {
                    gained.push((activation.recency, Reverse(number), state.rule));
                }
            }
        }
        gained.sort_by_key(|&(recency, number, _)| (recency, number));
        gained.iter().for_each(|(.., rule)| self.push_focus(&rule.module));
    }

    /// What `return` does in a rule of `module`.
    pub fn return_from(&mut self, module: &Name) {
        self.focus_automatically();
        if let Some(place) = self.focus.iter().rposition(|it| it == module) {
            self.focus.remove(place);
        }
    }
}
