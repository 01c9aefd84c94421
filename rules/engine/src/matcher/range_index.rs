//! The tokens of one side of a join, sorted by the number that its tests compare.
//!
//! A few tokens of a key are tried sooner than they are looked up. So an index is made only once
//! searches have wasted enough, and is not saved.

use std::collections::BTreeMap;

use rete_expr::Side;
use rete_expr::collections::NONE;
use rete_value::Value;

use super::virtual_memories::SCAFFOLD;
use super::{Engine, TokenId};
use crate::network::{Band, BandEnd, Role};

/// How many tokens a search may try in vain before that counts as waste, and the waste that pays for an index.
const FREE_TRIES: u32 = 24;
const MAX_WASTE: u32 = 2048;
/// Below this, a float holds every integer.
const MAX_EXACT: f64 = 9e15;
/// Stands for a value that has no place among the numbers, and is always tried.
const UNORDERED: i64 = i64::MAX;

/// The hash of a token, its number and its serial.
type Key = (u32, i64, u64);

#[derive(Default)]
pub(super) struct RangeIndex {
    waste: u32,
    tokens: Option<BTreeMap<Key, TokenId>>,
}

impl RangeIndex {
    /// Notes that a search without it has tried so many tokens in vain.
    #[inline]
    pub fn note_misses(&mut self, count: u32) {
        self.waste = self.waste.saturating_add(count).saturating_sub(FREE_TRIES);
    }

    #[inline]
    pub fn pays(&self) -> bool {
        self.waste > MAX_WASTE
    }
}

fn ordered(number: f64) -> i64 {
    let bits = (number + 0.0).to_bits() as i64;
    bits ^ (bits >> 63 & i64::MAX)
}

/// None if arithmetic on it may overflow or fail.
fn number(value: &Value) -> Option<f64> {
    Some(value.as_number()?.to_float()).filter(|it| it.abs() < 2e18)
}

/// The least and the greatest number that may pair with `own`, which is on the left or on the right.
fn partners(band: &Band, own: f64, is_left: bool) -> [i64; 2] {
    let end = |&BandEnd { offset, is_strict, scale }: &BandEnd, outward: i64| {
        let limit = if is_left { own + offset } else { own - offset };
        match scale == 0.0 && own.abs() < MAX_EXACT {
            true => ordered(limit) - outward * i64::from(is_strict),
            false => ordered(limit + outward as f64 * 1e-12 * (own.abs() + scale)),
        }
    };
    let [low, high] = &band.limits;
    if is_left { [end(low, -1), end(high, 1)] } else { [end(high, -1), end(low, 1)] }
}

impl Engine<'_> {
    fn ranged_value(&self, range: u32, token: TokenId) -> &Value {
        let (memory, cell) = self.network.ranges[range as usize];
        let top = Side::Conditions.register(self.network.memories[memory as usize].level);
        let holder = self.state.tokens.ancestor(token, (top - cell.register) / 2);
        &self.vm.facts.values[(self.state.tokens[holder].row + cell.column) as usize]
    }

    /// None if it has `nil`, with which no comparison holds.
    fn range_key(&self, range: u32, id: TokenId) -> Option<Key> {
        let (token, value) = (&self.state.tokens[id], self.ranged_value(range, id));
        (*value != Value::NIL)
            .then(|| (token.hash, number(value).map_or(UNORDERED, ordered), token.serial))
    }

    /// Adds `token` to those of the `ranges` that have an index, or removes it.
    #[inline(always)]
    pub(super) fn update_ranges(&mut self, ranges: &[u32], token: TokenId, is_in: bool) {
        for &range in ranges {
            if self.work.ranges[range as usize].tokens.is_some() {
                self.update_range(range, token, is_in);
            }
        }
    }

    #[inline(never)]
    fn update_range(&mut self, range: u32, token: TokenId, is_in: bool) {
        if let Some(key) = self.range_key(range, token) {
            let tokens = self.work.ranges[range as usize].tokens.get_or_insert_default();
            if is_in {
                tokens.insert(key, token)
            } else {
                tokens.remove(&key)
            };
        }
    }

    #[cold]
    fn fill_range(&mut self, range: u32) {
        let ((memory, _), tokens) = (self.network.ranges[range as usize], &self.state.tokens);
        let is_negation = matches!(self.network.memories[memory as usize].role, Role::Negation(_));
        let is_indexed = |link| if is_negation { link == NONE } else { link != SCAFFOLD };
        let indexed =
            tokens.live().filter(|&id| tokens[id].memory == memory && is_indexed(tokens[id].link));
        let keyed = indexed.filter_map(|id| Some((self.range_key(range, id)?, id))).collect();
        self.work.ranges[range as usize].tokens = Some(keyed);
    }

    /// Calls `ends` with each token of this `hash` that may pair with the value `own`, the greatest
    /// first, until that returns true.
    #[inline(never)]
    pub(super) fn any_in_band(
        &mut self,
        band: &Band,
        (own, is_left): (&Value, bool),
        hash: u32,
        ends: &mut dyn FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        let range = band.range + u32::from(is_left);
        if self.work.ranges[range as usize].tokens.is_none() {
            self.fill_range(range);
        }
        let within = match number(own) {
            Some(own) => partners(band, own, is_left),
            None if *own == Value::NIL => return false,
            None => [i64::MIN, UNORDERED - 1],
        };
        for [low, high] in [within, [UNORDERED; 2]] {
            let (first, mut end) = ((hash, low, 0), (hash, high, u64::MAX));
            while let Some((&key, &token)) = self.work.ranges[range as usize]
                .tokens
                .as_ref()
                .and_then(|tokens| tokens.range(..end).next_back())
                .filter(|(key, _)| **key >= first)
            {
                end = key;
                if ends(self, token) {
                    return true;
                }
            }
        }
        false
    }

    /// The value that the join of `band` compares, of a token on one side.
    pub(super) fn band_value(&self, band: &Band, token: TokenId, is_left: bool) -> Value {
        self.ranged_value(band.range + u32::from(!is_left), token).clone()
    }
}
