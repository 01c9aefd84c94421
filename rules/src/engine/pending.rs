//! What time alone would still bring about, when the input has ended.

use super::tokens::TokenId;
use super::{Engine, NONE};
use crate::actor::Pending;
use crate::network::{DutyId, JoinKind, Role, Task};
use crate::program::QueryKind;
use crate::time::NO_TIME;

impl Engine<'_> {
    pub fn pending(&self) -> Pending {
        let negations = self.state.tokens.live().filter(|&token| self.outlasts_witness(token));
        let (windows, negations) = (self.open_windows(), negations.count() as u64);
        Pending { windows, timers: self.running_timers() as u64, negations }
    }

    fn running_timers(&self) -> usize {
        let operators = &self.state.operators;
        let events = operators.graphs.queues.entries.iter().filter(|(_, it)| it.due < i64::MAX);
        let waits = operators.groups.iter().filter(|(_, row)| {
            let Task::Query(query) = self.task(row.0 as DutyId) else { return false };
            let QueryKind::For(wait) = query.kind else { return false };
            let runs = |since: i64| since != NO_TIME && since.saturating_add(wait) > self.time();
            row.2.members > 0 && row.2.since.is_some_and(runs) && self.owns_group(query, &row.1)
        });
        let sessions = operators.inferences.sessions.iter().filter(|(_, row)| {
            let fuzzy = &self.program.fuzzy[row.0 as usize];
            let next = row.2.next_wake(&fuzzy.model, &fuzzy.policies);
            next.is_some() && next != row.2.end(&fuzzy.policies)
        });
        events.count() + waits.count() + sessions.count()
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
            let (time, timing) = (self.event_time(fact), self.template_of(fact).timing?);
            let window = network.alphas[network.memories[memory as usize].alpha as usize].window;
            let expiry = timing.expires.map(|lifetime| time.saturating_add(lifetime));
            expiry.into_iter().chain(window.map(|window| window.end(time))).min()
        };
        let own = tokens.lineage(token).filter(|link| link.fact != NONE);
        let own = own.filter_map(|link| leaves(link.fact, link.memory)).min();
        leaves(tokens[witness].fact, join.right).is_some_and(|end| own.is_none_or(|own| end < own))
    }
}
