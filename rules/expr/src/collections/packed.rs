//! A table for the state of keys that have been idle, in a fraction of the room that it takes at work.

use rete_value::Value;
use rete_value::pack::{self, Pack, Reader};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::table::hash;
use super::{Index, NONE, Slab, Values};

const WRITTEN_HERE: &str = "it unpacks what it has packed";

/// Packed items by an owner and some values. An item is taken out to be used.
#[derive(Default)]
pub struct PackedTable {
    /// Each is an owner, a key and an item.
    records: Slab<Box<[u8]>>,
    index: Index,
    /// For each record, the next with its hash.
    collisions: Vec<u32>,
    record_bytes: usize,
}

fn head(record: &[u8]) -> Result<((u64, Values), Reader<'_>), pack::Malformed> {
    let mut rest = Reader(record);
    Ok((Pack::unpack(&mut rest)?, rest))
}

impl PackedTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The key must not be there.
    pub fn insert(&mut self, owner: u64, key: &[Value], item: &impl Pack) {
        let mut record = Vec::with_capacity(128);
        (owner, Values::from(key)).pack(&mut record);
        item.pack(&mut record);
        self.add(hash(owner, key), record.as_slice().into());
    }

    fn add(&mut self, hash: u32, record: Box<[u8]>) {
        self.record_bytes += record.len();
        let id = self.records.add(record);
        self.collisions.resize(self.collisions.len().max(id as usize + 1), NONE);
        self.collisions[id as usize] = self.index.replace(hash, id);
    }

    pub fn take<'v, T: Pack>(
        &mut self,
        owner: u64,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> Option<T> {
        let hash = hash(owner, key.clone());
        let (mut before, mut id) = (NONE, self.index.first(hash));
        loop {
            let ((other, values), mut rest) = head(self.records.get(id)?).expect(WRITTEN_HERE);
            let next = self.collisions[id as usize];
            if other == owner && values.iter().eq(key.clone()) {
                let item = T::unpack(&mut rest).expect(WRITTEN_HERE);
                match before {
                    NONE => self.index.reset(hash, next),
                    _ => self.collisions[before as usize] = next,
                }
                self.record_bytes -= self.records.remove(id).len();
                return Some(item);
            }
            (before, id) = (id, next);
        }
    }

    /// Copies of all items, each with its owner and its key.
    pub fn items<T: Pack>(&self) -> impl Iterator<Item = (u64, Values, T)> {
        self.records.iter().map(|(_, record)| {
            let ((owner, key), mut rest) = head(record).expect(WRITTEN_HERE);
            (owner, key, T::unpack(&mut rest).expect(WRITTEN_HERE))
        })
    }

    /// The owner of each item, and the bytes that it takes.
    pub fn sizes(&self) -> impl Iterator<Item = (u64, usize)> {
        self.records.iter().map(|(_, record)| {
            (
                u64::unpack(&mut Reader(record)).expect(WRITTEN_HERE),
                size_of_val(record) + record.len(),
            )
        })
    }

    pub fn bytes(&self) -> usize {
        self.records.bytes() + self.record_bytes
    }
}

/// The bytes of one record, as they are saved.
struct Record(Box<[u8]>);

impl Serialize for PackedTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = Vec::with_capacity(self.record_bytes + self.collisions.len());
        self.records.iter().for_each(|(_, record)| pack::put_text(&mut all, record));
        serializer.serialize_bytes(&all)
    }
}

impl Pack for Record {
    fn pack(&self, out: &mut Vec<u8>) {
        pack::put_text(out, &self.0);
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, pack::Malformed> {
        let length = from.unsigned()? as usize;
        let bytes = from.0.split_off(..length).ok_or(pack::Malformed("a record ends too early"))?;
        Ok(Self(bytes.into()))
    }
}

impl<'de> Deserialize<'de> for PackedTable {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (mut table, records): (_, Vec<Record>) =
            (Self::default(), pack::list::deserialize(from)?);
        for Record(record) in records {
            let ((owner, key), _) = head(&record).map_err(serde::de::Error::custom)?;
            table.add(hash(owner, &key), record);
        }
        Ok(table)
    }
}
