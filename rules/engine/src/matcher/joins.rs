//! Finds the pairs of a join, from either side.

use rete_expr::collections::NONE;
use rete_expr::{Cell, Checks, Failure, Machine, Side};
use rete_value::{Number, Value};

use super::tokens::Token;
use super::{Engine, TokenId};
use crate::network::{Band, Join, JoinKind, Memory, Role};

/// Below this, a float holds every integer.
const MAX_EXACT: f64 = 9e15;

/// Whether no fact has had more, in the column of this `maximum`, than the field `low`.
#[inline(always)]
pub(super) fn is_unbeaten(vm: &Machine, maxima: &[f64], (low, maximum): (Cell, u32)) -> bool {
    vm.field(low)
        .as_number()
        .is_some_and(|low| maxima[maximum as usize] <= low.to_float().min(MAX_EXACT))
}

impl<'a> Engine<'a> {
    /// Whether the match in the registers has `nil` where `join` takes none, and so has no partner.
    /// Each search asks this of its own side once, so that no pair needs to.
    #[inline(always)]
    pub(crate) fn left_lacks_key(&self, join: &Join) -> bool {
        join.event_joins.iter().any(|(left, _)| *self.vm.field(*left) == Value::NIL)
    }

    /// The same for the fact of `right`.
    #[inline(always)]
    fn right_lacks_key(&self, join: &Join, right: TokenId) -> bool {
        join.event_joins.iter().any(|(_, cell)| {
            let at = self.state.tokens[right].row + cell.column;
            self.vm.facts.values[at as usize] == Value::NIL
        })
    }

    /// Whether the match in the registers passes `checks`. A fault is reported.
    #[inline(always)]
    pub(super) fn all_pass(&mut self, checks: &Checks) -> bool {
        match checks.hold(&mut self.vm) {
            Ok(passes) => passes,
            Err(Failure(at, stop)) => self.check_stopped(&checks.list[at as usize], stop),
        }
    }

    /// Calls `pairs` with each token that may pair with `own`, which is on the left of `join` or on its
    /// right, or only with the `first` for which that returns true. Tells whether it stopped at one.
    #[inline(always)]
    pub(super) fn any_partner(
        &mut self,
        join: &Join,
        (own, is_left): (TokenId, bool),
        first: bool,
        mut pairs: impl FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        let (memory, hash) =
            (if is_left { join.right } else { join.left }, self.state.tokens[own].hash);
        if let Some(margin) = join.margin {
            let mut ends = |it: &mut Self, other| !it.may_try(join) || pairs(it, other) && first;
            return self.any_nearby(memory, own, margin, &mut ends) && !self.vm.overrun;
        }
        let next = self.state.tokens.first(memory, hash);
        let value = |engine: &Self, band: &Band| engine.band_value(band, own, is_left);
        next != NONE && self.any_from(join, (next, is_left), first, value, pairs)
    }

    /// The same among the tokens of one hash, of which `next` is the newest.
    #[inline(always)]
    fn any_from(
        &mut self,
        join: &Join,
        (mut next, is_left): (TokenId, bool),
        first: bool,
        value: impl FnOnce(&Self, &Band) -> Value,
        mut pairs: impl FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        let range =
            join.band.as_ref().map(|band| (band, band.range as usize + usize::from(is_left)));
        if let Some((band, range)) = range
            && self.work.ranges[range].pays()
        {
            let (own, hash) = (value(self, band), self.state.tokens[next].hash);
            let mut ends = |it: &mut Self, other| !it.may_try(join) || pairs(it, other) && first;
            return self.any_in_band(band, (&own, is_left), hash, &mut ends) && !self.vm.overrun;
        }
        let (mut misses, mut is_found) = (0, false);
        while next != NONE && !is_found && self.may_try(join) {
            let other = next;
            next = self.state.tokens[other].same_hash.next;
            if pairs(self, other) { is_found = first } else { misses += 1 }
        }
        if let Some((_, range)) = range {
            self.work.ranges[range].note_misses(misses);
        }
        is_found
    }

    /// Counts a pair against the budget, and tells whether that allows it.
    #[inline(always)]
    pub(super) fn may_try(&mut self, join: &Join) -> bool {
        self.vm.spend_pair().inspect_err(|_| _ = self.work.culprit.get_or_insert(join.rule)).is_ok()
    }

    /// Loads the fact of `right`, and tells whether it joins.
    #[inline(always)]
    pub(crate) fn joins_right(&mut self, join: &Join, right: TokenId) -> bool {
        let &Token { fact, row, .. } = &self.state.tokens[right];
        for (left, right) in &join.equal {
            if *self.vm.field(*left) != self.vm.facts.values[(row + right.column) as usize] {
                return false;
            }
        }
        self.set_level(join.level, fact, row);
        join.checks.list.is_empty() || self.all_pass(&join.checks)
    }

    /// Pairs a new token with the right side of each join of its memory.
    #[inline(always)]
    pub(crate) fn join_all(&mut self, memory: &Memory, left: TokenId) {
        let Role::Joins(joins) = &memory.role else { return };
        for join in joins.iter().map(|&join| &self.network.joins[join as usize]) {
            if join.margin.is_none() {
                self.join_hash(join, left, |engine| engine.state.tokens[left].hash);
            } else if !self.left_lacks_key(join) {
                self.charge_rule(|| join.rule);
                self.any_partner(join, (left, true), false, |engine, right| {
                    engine.extend(join, left, right)
                });
            }
        }
    }

    #[inline(always)]
    pub(crate) fn raise_maxima(&mut self, maxima: &[(u32, u32)], row: u32) {
        for &(column, maximum) in maxima {
            let number = self.vm.facts.values[(row + column) as usize].as_number();
            let exact = number.map(Number::to_float).filter(|it| it.abs() < MAX_EXACT);
            let maximum = &mut self.state.maxima[maximum as usize];
            *maximum = maximum.max(exact.unwrap_or(f64::INFINITY));
        }
    }

    /// Pairs the match in the registers, which is or extends `left`, with the facts of its hash.
    #[inline(always)]
    pub(crate) fn join_hash(&mut self, join: &Join, left: TokenId, hash: impl Fn(&Self) -> u32) {
        if join.below.is_some_and(|below| is_unbeaten(&self.vm, &self.state.maxima, below)) {
            return;
        }
        let first = self.state.tokens.first(join.right, hash(self));
        if first != NONE && !self.left_lacks_key(join) {
            self.join_from(join, left, first);
        }
    }

    fn join_from(&mut self, join: &Join, left: TokenId, next: TokenId) {
        self.charge_rule(|| join.rule);
        let value =
            |it: &Self, band: &Band| it.vm.field(it.network.ranges[band.range as usize].1).clone();
        self.any_from(
            join,
            (next, true),
            false,
            value,
            #[inline(always)]
            |engine, right| engine.extend(join, left, right),
        );
    }

    /// Sends on the match in the registers with the fact of `right`, if that joins.
    #[inline(always)]
    fn extend(&mut self, join: &Join, left: TokenId, right: TokenId) -> bool {
        let joins = self.joins_right(join, right);
        if joins {
            self.send(join.outlet, left);
        }
        joins
    }

    /// Pairs the fact of `right` with the left tokens whose serial is at most `older`.
    pub(crate) fn join_right(&mut self, join: &'a Join, right: TokenId, older: u64) {
        if self.right_lacks_key(join, right) {
            return;
        }
        self.charge_rule(|| join.rule);
        if let Some(derivation) = self.derivation_of(&self.network.memories[join.left as usize]) {
            return self.join_virtual(join, derivation, right, older);
        }
        self.any_partner(
            join,
            (right, false),
            false,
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
                true
            },
        );
    }
}
