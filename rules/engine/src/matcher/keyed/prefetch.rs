//! Brings into the cache the keys that the next arrivals and expiries will touch.
//!
//! Each stage reads what the one before has asked for, some steps earlier. Nothing here changes the state.

use rete_expr::FactId;
use rete_expr::collections::key_hash;
use rete_program::TemplateId;
use rete_value::Value;

use crate::matcher::Engine;

/// The most facts in the first stage.
const MAX_LEAVING: usize = 12;

/// What has been asked for, by stage.
#[derive(Default)]
pub(super) struct Pipeline {
    /// Facts that will leave, and then their rows.
    facts: Vec<FactId>,
    rows: Vec<FactId>,
    /// Each with its space, and with whether its facts will be read: hashes, and then runs.
    hashes: Vec<(u32, u32, bool)>,
    runs: Vec<(u32, u32, bool)>,
}

impl Engine<'_> {
    /// Prepares for a fact that is about to enter, or to leave.
    #[inline]
    pub(in crate::matcher) fn expect_keys(&mut self, template: TemplateId, row: &[Value]) {
        self.work.keyed.expect(&self.network.entries[template as usize].keys, row, true);
    }

    #[inline]
    pub(in crate::matcher) fn expect_leaving(&mut self, fact: FactId) {
        self.vm.facts.prefetch(fact);
        self.work.keyed.ahead.facts.push(fact);
        // Input moves the stages on, unless there is little of it.
        if self.work.keyed.ahead.facts.len() > MAX_LEAVING {
            self.advance_keys();
        }
    }

    /// Moves all that has been asked for to the next stage.
    pub(in crate::matcher) fn advance_keys(&mut self) {
        let (network, facts, keyed) = (self.network, &self.vm.facts, &mut self.work.keyed);
        for (space, head, _) in keyed.ahead.runs.drain(..).filter(|it| it.2) {
            let changes = network.keyed.spaces[space as usize];
            for member in keyed.spaces[space as usize].members_at(head) {
                facts.prefetch_row(member.row);
                if changes {
                    facts.prefetch(member.fact);
                }
            }
        }
        for (space, hash, is_read) in keyed.ahead.hashes.drain(..) {
            let head = keyed.spaces[space as usize].prefetch_run(hash);
            keyed.ahead.runs.extend(head.map(|head| (space, head, is_read)));
        }
        while let Some(fact) = keyed.ahead.rows.pop() {
            if facts[fact].serial != 0 && facts[fact].memories != 0 {
                let keys = &network.entries[facts[fact].template as usize].keys;
                keyed.expect(keys, facts.row(fact), !network.expires_silently);
            }
        }
        keyed.ahead.facts.iter().for_each(|&fact| facts.prefetch_row(facts[fact].row));
        std::mem::swap(&mut keyed.ahead.facts, &mut keyed.ahead.rows);
    }
}

impl super::KeyedMemories {
    #[inline(always)]
    fn expect(&mut self, keys: &[(u32, Vec<u32>)], row: &[Value], is_read: bool) {
        for (id, columns) in keys {
            let space = &self.spaces[*id as usize];
            if space.is_large() {
                let hash = key_hash(columns.iter().filter_map(|&column| row.get(column as usize)));
                space.prefetch_head(hash);
                self.ahead.hashes.push((*id, hash, is_read));
            }
        }
    }
}
