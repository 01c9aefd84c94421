//! The tokens of one memory, by where they are.
//!
//! Moving objects enter and leave at every step, which a tree of boxes takes far longer over than a
//! sorted map. The map is sorted along a Z-order curve, so a square of any size is one run of keys,
//! and no cell size has to be chosen. Tokens of similar reach are sorted among themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rete_value::space::Metric;
use smallvec::SmallVec;

use super::TokenId;

/// A key holds the hash of a token's equal fields, its class of reach, and this many bits of curve.
const CURVE_BITS: u32 = 90;
/// The reach of class 1 is at most 2 to this power, and each further class doubles that.
const LEAST_REACH: i32 = -20;
const UNLIMITED: u32 = 62;
const NOWHERE: u32 = 63;

/// Where a token is, and how far it reaches.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub centre: [f64; 3],
    pub reach: f64,
}

/// The place on the curve, and then the newest token first.
pub(crate) type Key = (u128, Reverse<u64>);

/// How many tokens one search gives. Under `not`, the first is usually enough.
pub(crate) const BATCH: usize = 16;

pub(crate) struct SpatialIndex {
    metric: Metric,
    tokens: BTreeMap<Key, TokenId>,
    /// How many tokens each class has, and a bit for each that has any.
    counts: [u32; 64],
    classes: u64,
}

/// For each byte, its bits moved apart to every `stride`th place.
const fn spreads(stride: usize) -> [u32; 256] {
    let (mut table, mut byte) = ([0; 256], 1);
    while byte < 256 {
        table[byte] = table[byte >> 1] << stride | (byte & 1) as u32;
        byte += 1;
    }
    table
}

/// Integer coordinates on `N` axes. They wrap around, which only proposes more candidates.
struct Grid<const N: usize>;

impl<const N: usize> Grid<N> {
    const BITS: u32 = CURVE_BITS / N as u32;
    /// Steps in a unit of length: a million on the plane, and 32 in a metre.
    const STEPS: f64 = if N == 2 { 1_048_576.0 } else { 32.0 };
    const SPREADS: [u32; 256] = spreads(N);

    #[inline]
    fn step(coordinate: f64) -> i64 {
        (coordinate * Self::STEPS) as i64
    }

    #[inline]
    fn spread(step: i64) -> u128 {
        let bytes = (step & ((1 << Self::BITS) - 1)).to_le_bytes();
        let spread = |at: usize| u128::from(Self::SPREADS[usize::from(bytes[at])]) << (8 * N * at);
        (0..Self::BITS.div_ceil(8) as usize).map(spread).sum()
    }

    #[inline]
    fn code(centre: &[f64; 3]) -> u128 {
        (0..N).map(|axis| Self::spread(Self::step(centre[axis])) << axis).sum()
    }

    /// The first codes of a few equal cells that cover a cube, in order, and the codes in a cell.
    #[inline]
    fn cover(centre: &[f64; 3], half: f64, cells: &mut SmallVec<[u128; 8]>) -> u128 {
        let ends: [_; N] =
            std::array::from_fn(|axis| [-half, half].map(|by| Self::step(centre[axis] + by)));
        let widest = ends.iter().fold(0, |most, [low, high]| high.abs_diff(*low).max(most));
        let level = u64::BITS - widest.leading_zeros();
        cells.clear();
        cells.push(0);
        if level >= Self::BITS {
            return 1 << CURVE_BITS;
        }
        for (axis, ends) in ends.iter().enumerate() {
            let [low, high] = ends.map(|end| Self::spread(end >> level << level) << axis);
            for at in 0..cells.len() {
                if high != low {
                    cells.push(cells[at] | high);
                }
                cells[at] |= low;
            }
        }
        cells.sort_unstable();
        1 << (level * N as u32)
    }
}

impl Spot {
    /// That of a token whose position or radius is not valid, so that its test will fail.
    pub const NOWHERE: Self = Self { centre: [0.0; 3], reach: f64::NAN };

    #[inline]
    pub(crate) fn is_nowhere(&self) -> bool {
        self.reach.is_nan()
    }

    #[inline]
    fn class(&self) -> u32 {
        let exponent = (self.reach.to_bits() >> 52) as i32 - 1022;
        match self.reach {
            0.0 => 0,
            _ if self.is_nowhere() => NOWHERE,
            _ => (exponent - LEAST_REACH + 1).clamp(1, UNLIMITED as i32) as u32,
        }
    }

    /// A spot that is nowhere is near all.
    #[inline]
    fn is_far_from(&self, other: &Self, margin: f64) -> bool {
        let apart = (0..3).map(|axis| self.centre[axis] - other.centre[axis]);
        let reach = self.reach + allow_for_rounding(other.reach + margin);
        apart.map(|it| it * it).sum::<f64>() > reach * reach * (1.0 + 1e-9)
    }
}

#[inline]
fn allow_for_rounding(length: f64) -> f64 {
    length * (1.0 + 1e-9) + 1e-7
}

#[inline]
fn greatest_reach(class: u32) -> f64 {
    match class {
        0 => 0.0,
        UNLIMITED.. => f64::INFINITY,
        _ => f64::from_bits(((class as i32 + 1022 + LEAST_REACH) as u64) << 52),
    }
}

#[inline]
fn prefix(hash: u32, class: u32) -> u128 {
    (u128::from(hash) << 6 | u128::from(class)) << CURVE_BITS
}

/// What is sought: tokens of this hash that are within reach of a spot.
pub(crate) struct Search {
    pub hash: u32,
    pub spot: Spot,
    pub margin: f64,
    /// The least key that has not been looked at.
    pub from: Key,
}

impl Search {
    pub const START: Key = (0, Reverse(u64::MAX));
}

impl SpatialIndex {
    pub(crate) fn new(metric: Metric) -> Self {
        Self { metric, tokens: BTreeMap::new(), counts: [0; 64], classes: 0 }
    }

    #[inline]
    fn key(&self, hash: u32, spot: &Spot, serial: u64) -> Key {
        let code = match self.metric {
            Metric::Plane => Grid::<2>::code(&spot.centre),
            Metric::Sphere => Grid::<3>::code(&spot.centre),
        };
        (prefix(hash, spot.class()) | code, Reverse(serial))
    }

    pub(crate) fn add(&mut self, hash: u32, spot: &Spot, serial: u64, token: TokenId) {
        self.tokens.insert(self.key(hash, spot, serial), token);
        self.counts[spot.class() as usize] += 1;
        self.classes |= 1 << spot.class();
    }

    pub(crate) fn remove(&mut self, hash: u32, spot: &Spot, serial: u64) {
        if self.tokens.remove(&self.key(hash, spot, serial)).is_some() {
            let count = &mut self.counts[spot.class() as usize];
            *count -= 1;
            self.classes ^= u64::from(*count == 0) << spot.class();
        }
    }

    /// The next tokens of `search`; fewer than a [`BATCH`] are the last. `spots` has that of each.
    pub(crate) fn find(&self, search: &mut Search, spots: &[Spot]) -> SmallVec<[TokenId; BATCH]> {
        let (mut found, mut cells, mut classes) = (SmallVec::new(), SmallVec::new(), self.classes);
        let Search { hash, spot, margin, from } = search;
        while classes != 0 {
            let class = classes.trailing_zeros();
            classes &= classes - 1;
            let half = allow_for_rounding(spot.reach + *margin + greatest_reach(class));
            let half = if half.is_nan() { f64::INFINITY } else { half };
            let size = match self.metric {
                Metric::Plane => Grid::<2>::cover(&spot.centre, half, &mut cells),
                Metric::Sphere => Grid::<3>::cover(&spot.centre, half, &mut cells),
            };
            for cell in &cells {
                let first = prefix(*hash, class) | cell;
                let last = first + (size - 1);
                // The key that ended one cell often shows that the next is empty.
                if from.0 > last {
                    continue;
                }
                let mut rest = self.tokens.range((first, Search::START.1).max(*from)..);
                loop {
                    let Some((key, &token)) = rest.next() else {
                        *from = (u128::MAX, Reverse(0));
                        return found;
                    };
                    if key.0 > last || found.len() == BATCH {
                        *from = *key;
                        break;
                    }
                    if !spots[token as usize].is_far_from(spot, *margin) {
                        found.push(token);
                    }
                }
                if found.len() == BATCH {
                    return found;
                }
            }
        }
        found
    }
}
