//! What rules are in the middle of, when the input ends or they are changed.

use std::collections::BTreeSet;

use rete_expr::collections::NONE;
use rete_program::RuleId;

use super::{Engine, TokenId};
use crate::network::{JoinKind, Role};
use crate::output::Pending;

impl Engine<'_> {
    /// What time alone would still bring about.
    pub fn pending(&mut self) -> Pending {
        self.show_prevented_matches();
        let negations = self.state.tokens.live().filter(|&token| self.outlasts_witness(token));
        let mut pending = Pending { negations: negations.count() as u64, ..Pending::default() };
        self.each_operator(|operator, engine| operator.pending(engine, &mut pending));
        pending
    }

    /// Each rule that has state which the plain facts would not give back, with a noun for that.
    pub fn unfinished(&mut self) -> BTreeSet<(RuleId, &'static str)> {
        let mut all = BTreeSet::new();
        self.each_operator(|operator, engine| operator.unfinished(engine, &mut all));
        all
    }

    /// Whether `token` waits at a `not` for an event that will leave before any of its own.
    fn outlasts_witness(&self, token: TokenId) -> bool {
        let (tokens, network) = (&self.state.tokens, self.network);
        let Role::Negation(join) = network.memories[tokens[token].memory as usize].role else {
            return false;
        };
        let (join, witness) = (&network.joins[join as usize], tokens[token].link);
        if join.kind != JoinKind::Not || witness == NONE {
            return false;
        }
        let leaves = |fact, memory: u32| {
            let (time, timing) = (self.vm.event_time(fact), self.vm.template_of(fact).timing?);
            let window = network.alphas[network.memories[memory as usize].alpha as usize].window;
            let expiry = timing.expires.map(|lifetime| time.saturating_add(lifetime));
            expiry.into_iter().chain(window.map(|window| window.end(time))).min()
        };
        let own = tokens.lineage(token).filter(|link| link.fact != NONE);
        let own = own.filter_map(|link| leaves(link.fact, link.memory)).min();
        leaves(tokens[witness].fact, join.right).is_some_and(|end| own.is_none_or(|own| end < own))
    }
}
