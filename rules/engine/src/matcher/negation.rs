//! `not` and `exists`: a witness for one pattern, and a count of results for several conditions.

use std::cmp::Reverse;

use rete_expr::Side;
use rete_expr::collections::NONE;

use super::{Engine, TokenId};
use crate::network::{Group, Join, JoinKind, Role, TaskId};

/// The `link` of a token whose witness has left, until another has been sought.
pub(crate) const SEEKING: TokenId = NONE - 1;

impl<'a> Engine<'a> {
    /// Makes the matches that the tokens which have just been removed prevented.
    #[inline(always)]
    pub(crate) fn fill_gaps(&mut self) {
        if !self.work.unwitnessed.is_empty() {
            self.seek_witnesses();
        }
        self.settle();
    }

    fn seek_witnesses(&mut self) {
        while let Some((token, serial)) = self.work.unwitnessed.pop() {
            let memory = &self.network.memories[self.state.tokens[token].memory as usize];
            if self.state.tokens[token].serial == serial
                && let Role::Negation(join) = memory.role
            {
                let join = &self.network.joins[join as usize];
                if join.is_patient && self.work.is_replacing {
                    self.work.postponed.push((token, serial));
                    continue;
                }
                self.load(token, memory.level, Side::Conditions);
                if !self.seek_witness(join, token) {
                    self.set_passing(join, token, join.kind == JoinKind::Not);
                }
            }
        }
    }

    /// The newest fact is tried first: in a stream, it is the one that stays longest.
    pub(crate) fn seek_witness(&mut self, join: &Join, left: TokenId) -> bool {
        self.charge_rule(|| join.rule);
        let found = !self.left_lacks_key(join)
            && self.any_partner(
                join,
                (left, true),
                true,
                #[inline(always)]
                |engine, right| engine.joins_right(join, right),
            );
        if found {
            self.add_witness(join, left);
        } else {
            self.state.tokens[left].link = NONE;
            self.index(&self.network.memories[join.left as usize], left);
        }
        found
    }

    pub(crate) fn add_witness(&mut self, join: &Join, left: TokenId) {
        let fact = self.vm.matched[Side::Conditions.register(join.level) as usize];
        let witness = self.state.tokens.add(&mut self.vm.facts, join.witnesses, NONE, fact, NONE);
        self.state.tokens[witness].link = left;
        self.state.tokens[left].link = witness;
    }

    pub(crate) fn set_passing(&mut self, join: &Join, left: TokenId, passes: bool) {
        if passes {
            self.pass_through(join.outlet, left, join.level);
        } else {
            self.remove_children(left);
        }
    }

    fn group_of(&self, owner: TokenId) -> Option<(&'a Group, u32)> {
        let memory = &self.network.memories[self.state.tokens[owner].memory as usize];
        match &memory.role {
            Role::Group(group) => Some((group, memory.level)),
            _ => None,
        }
    }

    pub(crate) fn count_result(&mut self, owner: TokenId, change: i32) {
        let count = &mut self.state.tokens[owner].link;
        let before = std::mem::replace(count, count.wrapping_add_signed(change));
        if before == 0 || *count == 0 {
            self.unsettle(owner);
        }
    }

    pub(crate) fn unsettle(&mut self, owner: TokenId) {
        let Some((group, _)) = self.group_of(owner) else { return };
        let unsettled = Reverse((group.memories.end, self.state.tokens[owner].serial, owner));
        match group.waits_for {
            Some(task) => {
                self.mark(task);
                self.work.tasks.unsettled[task as usize].push(unsettled);
            }
            None => self.work.unsettled.push(unsettled),
        }
    }

    /// Settles the groups that have waited for `task`. So all that changes in one, up to a catch-up, is one change.
    #[inline]
    pub(super) fn settle_after(&mut self, task: TaskId) {
        let waiting = &mut self.work.tasks.unsettled[task as usize];
        if !waiting.is_empty() {
            self.work.unsettled.extend(waiting.drain(..));
            self.settle_groups();
            self.retract_unsupported();
        }
    }

    /// Lets groups pass or stop their tokens, now that the fact has reached all their conditions. A
    /// count that touched zero only on the way does not end a match.
    #[inline(always)]
    pub(crate) fn settle(&mut self) {
        if !self.work.unsettled.is_empty() {
            self.settle_groups();
        }
    }

    fn settle_groups(&mut self) {
        while let Some(Reverse((_, serial, owner))) = self.work.unsettled.pop() {
            let token = self.state.tokens[owner];
            let Some((group, level)) = self.group_of(owner).filter(|_| token.serial == serial)
            else {
                continue;
            };
            let passes = (token.link > 0) == group.wanted;
            self.state.tokens[owner].marked = passes;
            if passes && !token.marked {
                self.load(owner, level, Side::Conditions);
                self.pass_through(group.outlet, owner, level + 1);
            } else if token.marked && !passes {
                self.remove_outputs(owner, group);
            }
        }
    }

    fn remove_outputs(&mut self, owner: TokenId, group: &Group) {
        let mut next = self.state.tokens[owner].children;
        while next != NONE {
            let child = next;
            next = self.state.tokens[child].siblings.next;
            if !group.memories.contains(&self.state.tokens[child].memory) {
                self.remove_token(child);
            }
        }
    }
}
