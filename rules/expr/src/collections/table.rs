//! Collections whose items keep their number, so that tokens and timers can refer to them.

use rete_value::pack;
use rete_value::{Value, hash_all};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::{Index, NONE};

/// A few values.
pub type Values = SmallVec<[Value; 2]>;

/// What `values` hold outside themselves.
#[inline]
pub fn heap_bytes(values: &[Value]) -> usize {
    values.iter().map(Value::heap_bytes).sum()
}

#[derive(Serialize, Deserialize)]
pub struct Slab<T> {
    items: Vec<Option<T>>,
    #[serde(with = "pack::list")]
    free: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { items: Vec::new(), free: Vec::new() }
    }
}

impl<T> std::ops::Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        self.get(id).expect("the item is there")
    }
}

impl<T> std::ops::IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.items[id as usize].as_mut().expect("the item is there")
    }
}

impl<T> Slab<T> {
    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        self.items.get(id as usize)?.as_ref()
    }

    /// Asks for all of an item, without waiting for it.
    #[inline]
    pub fn prefetch(&self, id: u32) {
        let start = self.items.as_ptr().wrapping_add(id as usize).cast::<u8>();
        let lines = (0..size_of::<Option<T>>()).step_by(64).chain([size_of::<Option<T>>() - 1]);
        lines.for_each(|offset| super::prefetch_address(start.wrapping_add(offset)));
    }

    #[inline]
    pub fn add(&mut self, item: T) -> u32 {
        let id = self.free.pop().unwrap_or_else(|| {
            self.items.push(None);
            self.items.len() as u32 - 1
        });
        self.items[id as usize] = Some(item);
        id
    }

    #[inline]
    pub fn remove(&mut self, id: u32) -> T {
        self.free.push(id);
        self.items[id as usize].take().expect("the item is there")
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.items).filter_map(|(id, item)| Some((id, item.as_ref()?)))
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.items)
    }
}

/// The owner of an item, its key, and the item.
#[derive(Serialize, Deserialize)]
pub struct Row<T>(pub u64, #[serde(with = "pack::list")] pub Values, pub T);

/// Items by a number that says whose they are, and by some values.
pub struct Table<T> {
    rows: Slab<Row<T>>,
    index: Index,
    /// For each row, the next with its hash.
    collisions: Vec<u32>,
    key_bytes: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            rows: Slab::default(),
            index: Index::default(),
            collisions: Vec::new(),
            key_bytes: 0,
        }
    }
}

impl<T> std::ops::Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        &self.rows[id].2
    }
}

impl<T> std::ops::IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.rows[id].2
    }
}

#[inline]
pub(super) fn hash<'v>(owner: u64, key: impl IntoIterator<Item = &'v Value>) -> u32 {
    hash_all(rete_value::mix(0, owner), key) as u32
}

impl<T> Table<T> {
    #[inline]
    pub fn find<'v>(
        &self,
        owner: u64,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> Option<u32> {
        self.find_hashed(hash(owner, key.clone()), owner, key)
    }

    #[inline]
    fn find_hashed<'v>(
        &self,
        hash: u32,
        owner: u64,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> Option<u32> {
        let mut id = self.index.first(hash);
        while id != NONE {
            if self.rows[id].0 == owner && self.rows[id].1.iter().eq(key.clone()) {
                return Some(id);
            }
            id = self.collisions[id as usize];
        }
        None
    }

    #[inline]
    pub fn find_or_add<'v>(
        &mut self,
        owner: u64,
        key: impl Iterator<Item = &'v Value> + Clone,
        new: impl FnOnce() -> T,
    ) -> u32 {
        let hash = hash(owner, key.clone());
        self.find_hashed(hash, owner, key.clone()).unwrap_or_else(|| {
            let id = self.rows.add(Row(owner, key.cloned().collect(), new()));
            self.link(id, hash);
            id
        })
    }

    #[inline]
    fn link(&mut self, id: u32, hash: u32) {
        self.collisions.resize(self.rows.items.len(), NONE);
        self.collisions[id as usize] = self.index.replace(hash, id);
        self.key_bytes += heap_bytes(&self.rows[id].1);
    }

    #[inline]
    pub fn remove(&mut self, id: u32) {
        let Row(owner, key, _) = self.rows.remove(id);
        self.key_bytes -= heap_bytes(&key);
        let (hash, next) = (hash(owner, &key), self.collisions[id as usize]);
        let mut before = self.index.first(hash);
        if before == id {
            return self.index.reset(hash, next);
        }
        while self.collisions[before as usize] != id {
            before = self.collisions[before as usize];
        }
        self.collisions[before as usize] = next;
    }

    #[inline]
    pub fn prefetch(&self, id: u32) {
        self.rows.prefetch(id);
        super::prefetch(&self.collisions, id as usize);
    }

    #[inline]
    pub fn row(&self, id: u32) -> Option<&Row<T>> {
        self.rows.get(id)
    }

    #[inline]
    pub fn key(&self, id: u32) -> &[Value] {
        &self.rows[id].1
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Row<T>)> {
        self.rows.iter()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.rows.bytes() + self.key_bytes
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.rows.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = Self { rows: Slab::deserialize(deserializer)?, ..Self::default() };
        let hashes = table.iter().map(|(id, Row(owner, key, _))| (id, hash(*owner, key)));
        Vec::from_iter(hashes).into_iter().for_each(|(id, hash)| table.link(id, hash));
        Ok(table)
    }
}
