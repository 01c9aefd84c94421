//! Which shard a fact belongs to. Keys are hashed into a fixed number of *key groups*, and a shard
//! owns some of those.

use rete_program::{Constant, Pattern};
use rete_value::functions::Comparison;
use rete_value::{Number, Value, hash_all};

/// The fewest key groups that a network has. Their number is a multiple of its shards.
const KEY_GROUPS: u32 = 256;

/// Which shards get the facts that one pattern may match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ShardBy {
    All,
    Column(u32),
    /// By all values, which spreads best and still brings equal facts together.
    Row,
}

impl ShardBy {
    /// The one of `count` equal ranges of hashes that has `row`, unless all do.
    #[inline]
    pub fn shard(self, row: &[Value], count: u32) -> Option<u32> {
        let hash = match self {
            Self::All => return None,
            Self::Column(column) => hash_all(1, row.get(column as usize)),
            Self::Row => hash_all(1, row),
        };
        Some((((hash >> 32) * u64::from(count)) >> 32) as u32)
    }
}

/// Some of the key groups of a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyGroups {
    count: u32,
    members: [u64; 2 * KEY_GROUPS as usize / 64],
    /// Whether they answer for what has no key, of which every shard has a copy.
    leads: bool,
}

impl KeyGroups {
    /// How many a network with this many shards has.
    pub fn count(shards: u32) -> u32 {
        KEY_GROUPS.next_multiple_of(shards)
    }

    /// Those with these numbers. A number beyond the last is left out.
    pub fn new(shards: u32, groups: impl IntoIterator<Item = u32>) -> Self {
        let (count, mut members) = (Self::count(shards), [0; _]);
        for group in groups.into_iter().filter(|&group| group < count) {
            members[group as usize / 64] |= 1 << (group % 64);
        }
        Self { count, members, leads: members[0] & 1 == 1 }
    }

    /// Those of a network that has one shard.
    pub fn all() -> Self {
        Self::new(1, 0..KEY_GROUPS)
    }

    /// Whether they answer for what has no key. By default those with the first group do.
    #[inline]
    pub fn leads(&self) -> bool {
        self.leads
    }

    /// The same groups, which answer for what has no key or do not.
    pub fn leading(self, leads: bool) -> Self {
        Self { leads, ..self }
    }

    /// Whether they have the group with this number.
    #[inline]
    pub fn has(&self, group: u32) -> bool {
        self.members[group as usize / 64] >> (group % 64) & 1 == 1
    }

    /// Whether their shard needs `row`.
    #[inline]
    pub fn hold(&self, by: ShardBy, row: &[Value]) -> bool {
        by.shard(row, self.count).is_none_or(|group| self.has(group))
    }

    /// Whether their shard is the one that answers for `row`.
    #[inline]
    pub fn own(&self, by: ShardBy, row: &[Value]) -> bool {
        by.shard(row, self.count).map_or(self.leads, |group| self.has(group))
    }
}

/// Passes at least every fact that one pattern matches, or fails to test.
#[derive(Default, PartialEq)]
pub struct Filter {
    constants: Vec<Constant>,
    bounds: Vec<(u32, Comparison, Number)>,
}

impl Filter {
    pub fn of(pattern: &Pattern) -> Self {
        let constants =
            pattern.constants.iter().filter(|constant| constant.column < pattern.direct);
        Self { constants: constants.cloned().collect(), bounds: pattern.bounds().collect() }
    }

    #[inline]
    pub fn passes(&self, row: &[Value]) -> bool {
        if !self
            .constants
            .iter()
            .all(|c| row.get(c.column as usize).is_some_and(|value| (*value == c.value) == c.equal))
        {
            return false;
        }
        for &(column, comparison, limit) in &self.bounds {
            match row.get(column as usize).and_then(Value::as_number) {
                Some(number) if !comparison.holds(number, limit) => return false,
                Some(_) => {}
                // The reader reports the error, and `nil` is none.
                None => return row.get(column as usize) != Some(&Value::NIL),
            }
        }
        true
    }
}
