//! Joins by `in-cidr`: an address finds the ranges around it, and a range the addresses in it.
//!
//! As in a join by distance, a token without a valid address or range meets all others, so that its test
//! fails and is reported, and is then set aside.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use rete_expr::collections::NONE;
use rete_program::Shape;
use rete_value::address::Prefix;
use rete_value::mix;
use smallvec::SmallVec;

use super::{Engine, TokenId};
use crate::network::MemoryId;

/// All of it follows from the tokens, so it is not saved.
#[derive(Default)]
pub(crate) struct PrefixIndexes {
    /// One for each locator.
    indexes: Vec<PrefixIndex>,
    /// By token.
    places: Vec<Place>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// In halves, as a `u128` would be padded.
    first: [u64; 2],
    /// None if it is not valid.
    len: Option<u8>,
    /// Its place in its bucket, if it is in one.
    at: Option<u32>,
}

#[derive(Default)]
struct PrefixIndex {
    /// The ranges, and all tokens that are not valid, by a hash of their equal fields and their prefix.
    buckets: HashMap<u64, SmallVec<[TokenId; 2]>>,
    /// The lengths of those ranges, each with how many have it.
    lengths: Vec<(u8, u32)>,
    /// The addresses by the hash of their equal fields. A table of ranges mostly comes first, so they are
    /// sorted only once a range looks for some.
    addresses: Option<Addresses>,
}

type Addresses = BTreeMap<(u32, u128, Reverse<u64>), TokenId>;

impl Place {
    #[inline]
    fn prefix(&self) -> Option<Prefix> {
        Some(Prefix {
            first: u128::from(self.first[0]) << 64 | u128::from(self.first[1]),
            len: self.len?,
        })
    }
}

#[inline]
fn bucket(hash: u32, prefix: Option<Prefix>) -> u64 {
    let Some(Prefix { first, len }) = prefix else { return hash.into() };
    mix(mix(mix(1, u64::from(hash) << 8 | u64::from(len)), (first >> 64) as u64), first as u64)
}

impl PrefixIndex {
    fn count(&mut self, len: u8, change: i32) {
        let at = self.lengths.binary_search_by_key(&len, |it| it.0).unwrap_or_else(|at| {
            self.lengths.insert(at, (len, 0));
            at
        });
        self.lengths[at].1 = self.lengths[at].1.wrapping_add_signed(change);
        self.lengths.retain(|it| it.1 > 0);
    }
}

impl Engine<'_> {
    #[inline]
    fn has_ranges(&self, locator: u32) -> bool {
        matches!(self.network.locators[locator as usize].shape, Shape::Range(_))
    }

    /// Works out the address or the range of `token`, whose chain is in the registers.
    pub(super) fn find_prefix(&mut self, locator: u32, token: TokenId) {
        let read = if self.has_ranges(locator) { Prefix::of_range } else { Prefix::of_address };
        let value = self.quietly(&self.network.locators[locator as usize].shape.parts()[0]);
        let (prefix, PrefixIndexes { places, .. }) =
            (value.and_then(|it| read(&it).ok()), &mut self.work.prefixes);
        if places.len() <= token as usize {
            places.resize(token as usize + 1, Place::default());
        }
        let first = prefix.map_or(0, |it| it.first);
        places[token as usize] = Place {
            first: [(first >> 64) as u64, first as u64],
            len: prefix.map(|it| it.len),
            at: None,
        };
    }

    pub(super) fn open_prefix_indexes(&mut self) {
        self.work.prefixes.indexes =
            self.network.locators.iter().map(|_| PrefixIndex::default()).collect();
    }

    pub(super) fn index_prefix(&mut self, locator: u32, id: TokenId) {
        let (has_ranges, token) = (self.has_ranges(locator), &self.state.tokens[id]);
        let PrefixIndexes { indexes, places } = &mut self.work.prefixes;
        let (index, place) = (&mut indexes[locator as usize], &mut places[id as usize]);
        match place.prefix() {
            Some(address) if !has_ranges => {
                index.addresses.iter_mut().for_each(|all| {
                    _ = all.insert((token.hash, address.first, Reverse(token.serial)), id)
                });
            }
            prefix => {
                prefix.into_iter().for_each(|range| index.count(range.len, 1));
                let bucket = index.buckets.entry(bucket(token.hash, prefix)).or_default();
                place.at = Some(bucket.len() as u32);
                bucket.push(id);
            }
        }
    }

    pub(super) fn unindex_prefix(&mut self, locator: u32, id: TokenId) {
        let (token, PrefixIndexes { indexes, places }) =
            (&self.state.tokens[id], &mut self.work.prefixes);
        let (index, prefix) = (&mut indexes[locator as usize], places[id as usize].prefix());
        let Some(at) = places[id as usize].at.take() else {
            if let Some((all, address)) = index.addresses.as_mut().zip(prefix) {
                all.remove(&(token.hash, address.first, Reverse(token.serial)));
            }
            return;
        };
        prefix.into_iter().for_each(|range| index.count(range.len, -1));
        let key = bucket(token.hash, prefix);
        let others = index.buckets.get_mut(&key).expect("it is in its bucket");
        others.swap_remove(at as usize);
        if let Some(&moved) = others.get(at as usize) {
            places[moved as usize].at = Some(at);
        } else if others.is_empty() {
            index.buckets.remove(&key);
        }
    }

    pub(super) fn has_no_prefix(&self, token: TokenId) -> bool {
        self.work.prefixes.places[token as usize].len.is_none()
    }

    /// Calls `ends` with each token of `memory` that may go with `own`, until that returns true.
    pub(super) fn any_by_prefix(
        &mut self,
        (memory, locator): (MemoryId, u32),
        own: TokenId,
        ends: &mut dyn FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        let hash = self.state.tokens[own].hash;
        let mut next = self.state.tokens.first(memory, hash);
        let Some(prefix) =
            self.work.prefixes.places[own as usize].prefix().filter(|_| next != NONE)
        else {
            while next != NONE && !self.state.tokens[own].marked {
                let other = next;
                next = self.state.tokens[other].same_hash.next;
                if !self.state.tokens[other].marked && self.try_nearby(own, other, ends) {
                    return true;
                }
            }
            return false;
        };
        let index = &self.work.prefixes.indexes[locator as usize];
        let around = index.lengths.iter().map(|&(len, _)| Some(prefix.shortened(len)));
        let mut found = SmallVec::<[TokenId; 8]>::new();
        for others in around.chain([None]).filter_map(|it| index.buckets.get(&bucket(hash, it))) {
            found.extend_from_slice(others);
        }
        found.sort_unstable_by_key(|&it| Reverse(self.state.tokens[it].serial));
        found.dedup();
        found.into_iter().any(|other| self.try_nearby(own, other, ends))
            || !self.has_ranges(locator)
                && self.any_address_in((memory, locator), own, prefix, ends)
    }

    fn any_address_in(
        &mut self,
        (memory, locator): (MemoryId, u32),
        own: TokenId,
        range: Prefix,
        ends: &mut dyn FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        if self.work.prefixes.indexes[locator as usize].addresses.is_none() {
            self.work.prefixes.indexes[locator as usize].addresses = Some(BTreeMap::new());
            let is_address = |&it: &TokenId| {
                self.state.tokens[it].memory == memory
                    && self.is_located(it)
                    && !self.has_no_prefix(it)
            };
            Vec::from_iter(self.state.tokens.live().filter(is_address))
                .into_iter()
                .for_each(|it| self.index_prefix(locator, it));
        }
        let hash = self.state.tokens[own].hash;
        let (mut from, last) =
            ((hash, range.first, Reverse(u64::MAX)), (hash, range.last(), Reverse(0)));
        loop {
            let all = self.work.prefixes.indexes[locator as usize].addresses.iter();
            let Some((&(_, address, Reverse(serial)), &other)) =
                all.flat_map(|it| it.range(from..=last)).next()
            else {
                return false;
            };
            if self.try_nearby(own, other, ends) {
                return true;
            }
            from = (hash, address, Reverse(serial - 1));
        }
    }
}
