//! Joins by distance: places tokens in the spatial index of their memory, and tries those that are near.
//!
//! A token whose position is not valid counts as near all others, so that its test fails and is
//! reported. Then it is set aside, unless that failure is a match, as it is under `forall`.

use rete_expr::Code;
use rete_expr::collections::NONE;
use rete_expr::{Pure, Side};
use rete_program::{Proximity, Shape};
use rete_value::Value;

use super::spatial_index::{BATCH, Search, SpatialIndex, Spot};
use super::{Engine, TokenId};
use crate::network::{Locator, MemoryId, Role};

/// All of it follows from the tokens, so it is not saved.
#[derive(Default)]
pub(crate) struct SpatialIndexes {
    /// One for each locator.
    indexes: Vec<SpatialIndex>,
    /// By token.
    spots: Vec<Spot>,
}

impl Engine<'_> {
    /// Fills the spatial indexes of a state that is new, or has been restored.
    pub(crate) fn open_spatial_indexes(&mut self) {
        self.work.spatial.indexes =
            self.network.locators.iter().map(|it| SpatialIndex::new(it.metric)).collect();
        self.open_prefix_indexes();
        for token in Vec::from_iter(self.state.tokens.live()) {
            let memory = &self.network.memories[self.state.tokens[token].memory as usize];
            let Some(locator) = memory.locator else { continue };
            self.load(token, memory.level, Side::Conditions);
            self.find_spot(locator, token);
            if self.is_located(token) {
                self.index_spot(locator, token);
            }
        }
    }

    /// Whether a token of a memory with a locator belongs in its index. One that has a witness does not.
    pub(super) fn is_located(&self, token: TokenId) -> bool {
        let token = &self.state.tokens[token];
        !matches!(self.network.memories[token.memory as usize].role, Role::Negation(_))
            || token.link == NONE
    }

    /// Whether it goes by addresses, and not by places.
    #[inline]
    pub(super) fn is_by_prefix(&self, locator: u32) -> bool {
        self.network.locators[locator as usize].shape.is_prefix()
    }

    /// Works out where `token` is, whose chain is in the registers.
    #[inline(never)]
    pub(crate) fn find_spot(&mut self, locator: u32, token: TokenId) {
        if self.is_by_prefix(locator) {
            return self.find_prefix(locator, token);
        }
        let spot = self.spot(&self.network.locators[locator as usize]).unwrap_or(Spot::NOWHERE);
        let spots = &mut self.work.spatial.spots;
        if spots.len() <= token as usize {
            spots.resize(token as usize + 1, Spot::NOWHERE);
        }
        spots[token as usize] = spot;
    }

    fn spot(&mut self, Locator { metric, shape, reach, .. }: &Locator) -> Option<Spot> {
        let (centre, mut radius) = match shape {
            Shape::Point(both) => {
                let mut coordinate =
                    |axis| self.quiet_number(&both[axis]).filter(|&it| metric.allows(axis, it));
                ([coordinate(0)?, coordinate(1)?], 0.0)
            }
            Shape::Polygon(text) => {
                self.quietly(text)?.as_polygon()?.as_ref().ok()?.extent.circle()
            }
            Shape::Address(_) | Shape::Range(_) => return None,
        };
        for (factor, term) in reach {
            radius += Proximity::bound(*factor, self.quiet_number(term)?);
        }
        Some(Spot { centre: metric.embed(centre), reach: radius })
    }

    /// If it fails, so will the test that it was taken from, which reports that.
    #[inline]
    pub(super) fn quietly(&mut self, code: &Code<Pure, Value>) -> Option<Value> {
        let depth = self.vm.stack_len();
        let value = self.vm.in_condition(code).ok();
        if value.is_none() {
            self.vm.truncate_stack(depth);
            self.vm.fault = None;
        }
        value
    }

    #[inline]
    fn quiet_number(&mut self, code: &Code<Pure, Value>) -> Option<f64> {
        Some(self.quietly(code)?.as_number()?.to_float())
    }

    #[inline(never)]
    pub(crate) fn index_spot(&mut self, locator: u32, id: TokenId) {
        if self.state.tokens[id].marked {
            return;
        }
        if self.is_by_prefix(locator) {
            return self.index_prefix(locator, id);
        }
        let (token, SpatialIndexes { indexes, spots }) =
            (&self.state.tokens[id], &mut self.work.spatial);
        indexes[locator as usize].add(token.hash, &spots[id as usize], token.serial, id);
    }

    #[inline(never)]
    pub(crate) fn unindex_spot(&mut self, locator: u32, id: TokenId) {
        if self.is_by_prefix(locator) {
            return self.unindex_prefix(locator, id);
        }
        let (token, SpatialIndexes { indexes, spots }) =
            (&self.state.tokens[id], &mut self.work.spatial);
        indexes[locator as usize].remove(token.hash, &spots[id as usize], token.serial);
    }

    /// Calls `ends` with each token of `memory` that is near `own`, until that returns true.
    #[inline(never)]
    pub(crate) fn any_nearby(
        &mut self,
        memory: MemoryId,
        own: TokenId,
        margin: f64,
        ends: &mut dyn FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        let locator = self.network.memories[memory as usize].locator.expect("both sides have one");
        if self.is_by_prefix(locator) {
            return self.any_by_prefix((memory, locator), own, ends);
        }
        let (hash, spot) = (self.state.tokens[own].hash, self.work.spatial.spots[own as usize]);
        let mut search = Search { hash, spot, margin, from: Search::START };
        loop {
            let SpatialIndexes { indexes, spots } = &self.work.spatial;
            let batch = indexes[locator as usize].find(&mut search, spots);
            for &other in &batch {
                if self.state.tokens[own].marked {
                    return false;
                }
                if self.try_nearby(own, other, ends) {
                    return true;
                }
            }
            if batch.len() < BATCH {
                return false;
            }
        }
    }

    /// Calls `ends` for one pair. If its test fails, a token without a valid place is set aside.
    #[inline]
    pub(super) fn try_nearby(
        &mut self,
        own: TokenId,
        other: TokenId,
        ends: &mut dyn FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        (self.work.test_failed, self.work.test_was_unknown) = (false, false);
        let has_ended = ends(self, other);
        if !has_ended && (self.work.test_failed || self.work.test_was_unknown) {
            [own, other].into_iter().for_each(|token| self.set_aside_if_nowhere(token));
        }
        has_ended
    }

    #[cold]
    fn set_aside_if_nowhere(&mut self, id: TokenId) {
        let memory = &self.network.memories[self.state.tokens[id].memory as usize];
        if let Some(locator) = memory.locator
            && match self.is_by_prefix(locator) {
                true => self.has_no_prefix(id),
                false => self.work.spatial.spots[id as usize].is_nowhere(),
            }
            && !self.network.locators[locator as usize].admits_faults
        {
            self.unindex_spot(locator, id);
            self.state.tokens[id].marked = true;
        }
    }
}
