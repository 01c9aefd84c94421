//! Turns a keyed join to tokens, for good.
//!
//! Tokens keep what delta queries find again and again, have witnesses and range indexes for keys with
//! many facts, and report the faults of tests.

use hashbrown::HashMap;
use rete_expr::{FactId, Side};

use super::{Method, facts_in};
use crate::matcher::judge::{Activation, Matched};
use crate::matcher::{Engine, TokenId};

/// The matches that wait to fire, each with its token once that has been made.
pub(crate) type Conversion = HashMap<Vec<FactId>, Option<TokenId>>;

impl Engine<'_> {
    /// Makes the tokens of a join from its memories. Their tests have been run and paid for before.
    #[cold]
    pub(in crate::matcher) fn fall_back(&mut self, id: u32) {
        let join = &self.network.keyed.joins[id as usize];
        (self.state.methods[id as usize], self.work.has_fallen_back) = (Method::Tokens, true);
        self.compact_agenda();
        let (agenda, width) = (&self.work.agenda, join.levels.len());
        let waiting = agenda.iter().filter(|it| it.terminal == join.terminal);
        let tuples = waiting.filter_map(|it| Some(agenda.tuples.of(it, width)?.to_vec()));
        self.work.conversion = Some(tuples.map(|tuple| (tuple, None)).collect());

        let (passed, turns) = (std::mem::take(&mut self.work.passed), self.vm.waive_turns());
        let repeated = std::mem::replace(&mut self.work.repeats_tests, true);
        // With the first pattern last, no token is made that a negation would take away again.
        for input in join.inputs.iter().rev() {
            for fact in
                facts_in(&self.network.keyed.memories[input.memory as usize], &self.vm.facts)
            {
                self.work.passed.clear();
                self.work.passed.push((input.fallback, self.vm.facts[fact].row));
                self.match_tokens(fact);
            }
        }
        (self.work.passed, self.work.repeats_tests) = (passed, repeated);
        self.vm.count_turns(turns);

        let (made, tokens) = (self.work.conversion.take().unwrap_or_default(), &self.state.tokens);
        self.work.agenda.retain(|activation, tuples| {
            let own = tuples.of(activation, width).filter(|_| activation.terminal == join.terminal);
            let Some(tuple) = own else { return true };
            made[tuple].is_some_and(|token| {
                let (matched, serial) = (Matched::Token(token), tokens[token].serial);
                *activation = Activation { matched, serial, ..*activation };
                true
            })
        });
    }

    /// Takes a whole match that is made while its join turns to tokens. Unless it waits, it has fired.
    #[cold]
    pub(in crate::matcher) fn convert(&mut self, terminal: u32, token: TokenId) {
        let level = self.network.terminals[terminal as usize].level;
        let tuple = Vec::from_iter(self.vm.facts_up_to(level, Side::Conditions));
        match self.work.conversion.as_mut().and_then(|waiting| waiting.get_mut(&tuple)) {
            Some(place) => *place = Some(token),
            None => self.remove_token(token),
        }
    }

    /// Gives tokens to the joins in which an event that expires may prevent a match, so that such
    /// matches can be counted.
    pub(in crate::matcher) fn show_prevented_matches(&mut self) {
        let (program, keyed) = (self.program, &self.network.keyed);
        for (join, id) in keyed.joins.iter().zip(0..) {
            let waits = join.negations.iter().any(|lookup| {
                program.lifetime(keyed.memories[lookup.memory as usize].template).is_some()
                    && self.work.keyed.tallies[lookup.memory as usize].facts > 0
            });
            if waits && self.state.methods[id as usize] != Method::Tokens && !self.has_stopped() {
                self.fall_back(id);
            }
        }
    }
}
