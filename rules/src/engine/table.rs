//! Collections whose items keep their number, so that tokens and timers can refer to them.

use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::pack;
use crate::value::{Value, hash_all};

/// A few values.
pub(super) type Values = SmallVec<[Value; 2]>;

#[derive(Serialize, Deserialize)]
pub(super) struct Slab<T> {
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
pub(super) struct Row<T>(pub u64, #[serde(with = "pack::list")] pub Values, pub T);

/// Items by a number that says whose they are, and by some values.
pub(super) struct Table<T> {
    rows: Slab<Row<T>>,
    /// Each row with its hash.
    index: HashTable<(u32, u32)>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Slab::default(), index: HashTable::new() }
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
fn hash<'v>(owner: u64, key: impl IntoIterator<Item = &'v Value>) -> u32 {
    hash_all(crate::value::mix(0, owner), key) as u32
}

/// The index uses both the lowest and the highest bits.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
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
        let is_it = |&(id, other): &(u32, u32)| {
            other == hash && self.rows[id].0 == owner && self.rows[id].1.iter().eq(key.clone())
        };
        self.index.find(widen(hash), is_it).map(|&(id, _)| id)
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
            self.index.insert_unique(widen(hash), (id, hash), |it| widen(it.1));
            id
        })
    }

    #[inline]
    pub fn remove(&mut self, id: u32) {
        let Row(owner, key, _) = self.rows.remove(id);
        if let Ok(place) = self.index.find_entry(widen(hash(owner, &key)), |it| it.0 == id) {
            place.remove();
        }
    }

    #[inline]
    pub fn row(&self, id: u32) -> Option<&Row<T>> {
        self.rows.get(id)
    }

    #[inline]
    pub fn key(&self, id: u32) -> &[Value] {
        &self.rows[id].1
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Row<T>)> {
        self.rows.iter()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.rows.bytes()
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.rows.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, mut index) = (Slab::<Row<T>>::deserialize(deserializer)?, HashTable::new());
        for (id, Row(owner, key, _)) in rows.iter() {
            let hash = hash(*owner, key);
            index.insert_unique(widen(hash), (id, hash), |it: &(u32, u32)| widen(it.1));
        }
        Ok(Self { rows, index })
    }
}
