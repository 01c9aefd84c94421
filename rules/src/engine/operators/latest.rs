//! `latest`: the last events of each key.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::duties::Inbox;
use crate::actor::Cause;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE};
use crate::network::{DutyId, Latest};
use crate::pack;

/// The events of one key, as tokens in the hook.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct Chosen {
    /// Oldest first, with their serials. Some may have left.
    #[serde(with = "pack::list")]
    pub tokens: VecDeque<(TokenId, u64)>,
    live: usize,
}

impl Engine<'_> {
    pub(super) fn choose_latest(&mut self, id: DutyId, latest: &Latest, inbox: &mut Inbox) {
        inbox.left.iter().for_each(|&key| self.forget_chosen(key));
        let (layer, fact_of) =
            (self.duty(id).layer, |token: TokenId| self.state.tokens[token].fact);
        if self.state.work.replay.is_some() {
            self.recall_latest(id, latest, &mut inbox.arrived);
        } else {
            inbox.arrived.sort_by(|a, b| self.arrival_order(fact_of(a.0), fact_of(b.0), layer));
        }
        let arrived = inbox.arrived.len();
        for at in 0..arrived {
            let new = inbox.arrived[at];
            if self.state.work.is_late && self.is_superseded(id, latest, new.0) {
                let fact = self.state.tokens[new.0].fact;
                self.miss(self.duty(id).rule, Cause::Superseded);
                self.remove_token(new.0);
                self.release_if_unused(fact);
                continue;
            }
            let (tokens, table) = (&mut self.state.tokens, &mut self.state.operators.latest);
            let row = self.state.facts.row(tokens[new.0].fact);
            let values = latest.by.iter().map(|&column| &row[column as usize]);
            let key = table.find_or_add(id.into(), values, Chosen::default);
            let chosen = &mut table[key];
            tokens[new.0].link = key;
            chosen.tokens.push_back(new);
            chosen.live += 1;
            while chosen.live > latest.count
                && let Some((old, serial)) = chosen.tokens.pop_front()
            {
                if tokens[old].serial == serial {
                    (tokens[old].link, chosen.live) = (NONE, chosen.live - 1);
                    inbox.arrived.push((old, serial));
                }
            }
        }
        let (new, displaced) = inbox.arrived.split_at_mut(arrived);
        for &(token, serial) in &*new {
            if self.is_live((token, serial)) && self.state.tokens[token].link != NONE {
                let fact = self.state.tokens[token].fact;
                self.state.work.passed.clear();
                self.state.work.matched[0] = fact;
                self.test_alpha(latest.alpha, fact);
                self.enter_windows(fact);
                self.match_fact(fact);
                self.retract_unsupported();
            }
        }
        for &mut (token, serial) in displaced {
            if self.is_live((token, serial)) {
                let fact = self.state.tokens[token].fact;
                self.remove_token(token);
                self.leave_views(fact, &[latest.alpha]);
            }
        }
    }

    /// Whether the last event of its key is dated after that of the new `token`.
    #[cold]
    fn is_superseded(&self, id: DutyId, latest: &Latest, token: TokenId) -> bool {
        let (tokens, table) = (&self.state.tokens, &self.state.operators.latest);
        let (row, time) =
            (self.row(tokens[token].fact), |it: TokenId| self.event_time(tokens[it].fact));
        let key = table.find(id.into(), latest.by.iter().map(|&column| &row[column as usize]));
        let last = key.and_then(|key| table[key].tokens.iter().rfind(|&&it| self.is_live(it)));
        last.is_some_and(|&(last, _)| time(last) > time(token))
    }

    /// Counts that an event of `key` has left by itself.
    fn forget_chosen(&mut self, key: u32) {
        let (tokens, table) = (&self.state.tokens, &mut self.state.operators.latest);
        let chosen = &mut table[key];
        chosen.live -= 1;
        if chosen.live == 0 {
            table.remove(key);
        } else if chosen.tokens.len() > 2 * chosen.live + 8 {
            chosen.tokens.retain(|&(token, serial)| tokens[token].serial == serial);
        }
    }
}
