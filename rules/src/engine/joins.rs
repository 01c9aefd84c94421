//! Finds the pairs of a join, from either side.

use super::tokens::TokenId;
use super::{Engine, NONE, Side};
use crate::network::{Join, JoinKind, Memory, MemoryId, Role};
use crate::value::{Number, Value};

/// Below this, a float holds every integer.
const MAX_EXACT: f64 = 9e15;

impl<'a> Engine<'a> {
    #[inline(always)]
    fn joins_with(&mut self, join: &Join) -> bool {
        for (left, right) in &join.equal {
            if self.field(*left) != self.field(*right) {
                return false;
            }
        }
        self.all_pass(&join.checks)
    }

    /// Whether the match in the registers has `nil` where `join` takes none, and so has no partner.
    /// Each search asks this of its own side once, so that no pair needs to.
    #[inline(always)]
    pub(super) fn left_lacks_key(&self, join: &Join) -> bool {
        join.event_joins.iter().any(|(left, _)| *self.field(*left) == Value::NIL)
    }

    /// The same for the fact of `right`.
    #[inline(always)]
    fn right_lacks_key(&self, join: &Join, right: TokenId) -> bool {
        join.event_joins.iter().any(|(_, cell)| {
            let at = self.state.tokens[right].row + cell.column;
            self.state.facts.values[at as usize] == Value::NIL
        })
    }

    /// Calls `ends` with each token of `memory`, a side of `join`, that may pair with `own` on the
    /// other side, until that returns true.
    #[inline(always)]
    pub(super) fn any_partner(
        &mut self,
        join: &Join,
        memory: MemoryId,
        own: TokenId,
        mut ends: impl FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        if let Some(margin) = join.margin {
            return self.any_nearby(memory, own, margin, &mut ends);
        }
        let mut next = self.state.tokens.first(memory, self.state.tokens[own].hash);
        while next != NONE {
            let other = next;
            next = self.state.tokens[other].same_hash.next;
            if ends(self, other) {
                return true;
            }
        }
        false
    }

    /// Loads the fact of `right`, and tells whether it joins.
    #[inline(always)]
    pub(super) fn joins_right(&mut self, join: &Join, right: TokenId) -> bool {
        let right = &self.state.tokens[right];
        self.set_level(join.level, right.fact, right.row);
        self.joins_with(join)
    }

    /// Pairs a new token with the right side of each join of its memory.
    #[inline(always)]
    pub(super) fn join_all(&mut self, memory: &Memory, left: TokenId) {
        let Role::Joins(joins) = &memory.role else { return };
        for join in joins.iter().map(|&join| &self.network.joins[join as usize]) {
            let Some(margin) = join.margin else {
                self.join_hash(join, left, |engine| engine.state.tokens[left].hash);
                continue;
            };
            if self.left_lacks_key(join) {
                continue;
            }
            self.charge_rule(|| join.rule);
            self.any_nearby(join.right, left, margin, &mut |engine, right| {
                if engine.joins_right(join, right) {
                    engine.send(join.outlet, left);
                }
                false
            });
        }
    }

    #[inline(always)]
    pub(super) fn raise_ceilings(&mut self, memory: &Memory, row: u32) {
        for &(column, ceiling) in &memory.ceilings {
            let number = self.state.facts.values[(row + column) as usize].as_number();
            let exact = number.map(Number::to_float).filter(|it| it.abs() < MAX_EXACT);
            let ceiling = &mut self.state.ceilings[ceiling as usize];
            *ceiling = ceiling.max(exact.unwrap_or(f64::INFINITY));
        }
    }

    /// Pairs the match in the registers, which is or extends `left`, with the facts of its hash.
    #[inline(always)]
    pub(super) fn join_hash(&mut self, join: &Join, left: TokenId, hash: impl Fn(&Self) -> u32) {
        if let Some((low, ceiling)) = join.below
            && let Some(low) = self.field(low).as_number()
            && self.state.ceilings[ceiling as usize] <= low.to_float().min(MAX_EXACT)
        {
            return;
        }
        let first = self.state.tokens.first(join.right, hash(self));
        if first != NONE && !self.left_lacks_key(join) {
            self.join_from(join, left, first);
        }
    }

    fn join_from(&mut self, join: &Join, left: TokenId, mut next: TokenId) {
        self.charge_rule(|| join.rule);
        while next != NONE {
            let right = next;
            next = self.state.tokens[right].same_hash.next;
            if self.joins_right(join, right) {
                self.send(join.outlet, left);
            }
        }
    }

    /// Pairs the fact of `right` with the left tokens whose serial is at most `older`.
    pub(super) fn join_right(&mut self, join: &'a Join, right: TokenId, older: u64) {
        if self.right_lacks_key(join, right) {
            return;
        }
        self.charge_rule(|| join.rule);
        if let Some(recipe) = self.recipe_of(&self.network.memories[join.left as usize]) {
            return self.join_virtual(join, recipe, right, older);
        }
        self.any_partner(
            join,
            join.left,
            right,
            #[inline(always)]
            |engine, left| {
                if engine.state.tokens[left].serial > older {
                    return false;
                }
                engine.load(left, join.level - 1, Side::Conditions);
                if !engine.joins_right(join, right) {
                    return false;
                }
                if join.kind == JoinKind::Inner {
                    engine.send(join.outlet, left);
                } else {
                    engine.unindex(&engine.network.memories[join.left as usize], left);
                    engine.add_witness(join, left);
                    engine.set_passing(join, left, join.kind == JoinKind::Exists);
                }
                false
            },
        );
    }
}
