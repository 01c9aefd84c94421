//! The facts of one actor: their values lie side by side in one arena, in rows that are used again.

use std::collections::BTreeMap;

use rete_program::TemplateId;
use rete_value::pack::{self, packed};
use rete_value::{Value, hash_all};
use serde::{Deserialize, Serialize};

use crate::collections::chain::{self, Links};
use crate::collections::make_room;
use crate::collections::{Index, NONE, prefetch};

pub type FactId = u32;

/// The `supports` of a fact whose supporting rules were changed or dropped. It stays until a match
/// supports it again, and from then on needs support.
pub const ORPHAN: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Fact {
    pub row: u32,
    pub len: u32,
    pub template: TemplateId,
    /// The first of the tokens that hold it.
    pub tokens: u32,
    /// A bit for each alpha memory of its template that holds it.
    pub memories: u32,
    /// How many matches support it; 0 if it needs none.
    pub supports: u32,
    hash: u32,
    /// Once it has left, the next is its successor.
    same_hash: Links,
    /// Orders facts by arrival; 0 once it has left.
    pub serial: u64,
    /// What rules see as its address, which `modify` keeps.
    pub address: u64,
    /// The layer whose rule asserted it, if that was in this actor, and a number that orders it
    /// among the facts of that layer.
    pub maker: u32,
    pub recency: u64,
}

packed!(struct Fact { row, len, template, tokens, memories, supports, hash, same_hash, serial, address, maker, recency });

impl Fact {
    /// What `modify` made of a fact that has left, until the firing ends.
    #[inline]
    pub fn successor(&mut self) -> &mut FactId {
        &mut self.same_hash.next
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Facts {
    #[serde(with = "pack::list")]
    slab: Vec<Fact>,
    #[serde(with = "pack::list")]
    free: Vec<FactId>,
    #[serde(with = "pack::list")]
    pub values: Vec<Value>,
    /// Unused rows, by size class.
    free_rows: Vec<Vec<u32>>,
    /// Rows that hold the parts of a fact that a pattern took apart.
    parts: BTreeMap<FactId, Vec<(u32, u32)>>,
    /// For each template that needs one, its facts by key, or by all values if it has no key.
    indexes: Vec<Option<Index>>,
    /// Kept only if rules pass addresses around.
    by_address: BTreeMap<u64, FactId>,
    /// The same by template, once a query has asked for that.
    #[serde(skip)]
    by_template: Option<BTreeMap<(TemplateId, u64), FactId>>,
    pub last_serial: u64,
    pub last_address: u64,
    #[serde(skip)]
    heap_bytes: usize,
}

/// The size class of a row, and its capacity. Long rows are rounded up, so that a fact that keeps
/// growing does not leave one unused row of each length behind.
#[inline]
fn size_class(len: u32) -> (usize, usize) {
    if len <= 16 {
        return (len as usize, len as usize);
    }
    let capacity = len.next_power_of_two();
    (12 + capacity.ilog2() as usize, capacity as usize)
}

/// The hash of the `key` columns of `row`, or of all if there are none.
#[inline(always)]
pub fn identity_hash(key: &[u32], row: &[Value]) -> u32 {
    let hash = if key.is_empty() {
        hash_all(0, row)
    } else {
        hash_all(0, key.iter().map(|&k| &row[k as usize]))
    };
    hash as u32
}

impl std::ops::Index<FactId> for Facts {
    type Output = Fact;

    #[inline(always)]
    fn index(&self, id: FactId) -> &Fact {
        &self.slab[id as usize]
    }
}

impl std::ops::IndexMut<FactId> for Facts {
    #[inline(always)]
    fn index_mut(&mut self, id: FactId) -> &mut Fact {
        &mut self.slab[id as usize]
    }
}

impl Facts {
    /// `indexed` says for each template whether its facts are looked up by their identity.
    pub fn new(indexed: impl Iterator<Item = bool>) -> Self {
        let indexes = indexed.map(|is| is.then(Index::default)).collect();
        Self { indexes, free_rows: vec![Vec::new(); 44], ..Self::default() }
    }

    /// Works out what is not saved.
    pub fn measure(&mut self) {
        self.heap_bytes = crate::collections::heap_bytes(&self.values);
    }

    /// What its values hold outside themselves.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    pub fn count(&self) -> usize {
        self.slab.len() - self.free.len()
    }

    /// How many ids it has given out, in use or not.
    pub fn slots(&self) -> usize {
        self.slab.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slab) + size_of_val(&*self.values) + self.heap_bytes
    }

    #[inline]
    pub fn row(&self, id: FactId) -> &[Value] {
        let fact = &self[id];
        &self.values[fact.row as usize..][..fact.len as usize]
    }

    #[inline]
    pub fn new_address(&mut self) -> u64 {
        self.last_address += 1;
        self.last_address
    }

    /// Moves `values` into a row. What is left in their place holds nothing outside itself.
    #[inline(always)]
    pub fn add_row(&mut self, values: &mut [Value]) -> u32 {
        let (class, capacity) = size_class(values.len() as u32);
        let row = self.free_rows[class].pop().unwrap_or_else(|| self.new_row(capacity));
        for (cell, value) in self.values[row as usize..].iter_mut().zip(values) {
            self.heap_bytes += value.heap_bytes();
            std::mem::swap(cell, value);
        }
        row
    }

    fn new_row(&mut self, capacity: usize) -> u32 {
        make_room(&mut self.values, capacity);
        self.values.resize_with(self.values.len() + capacity, || Value::VOID);
        (self.values.len() - capacity) as u32
    }

    #[inline(always)]
    pub fn release_row(&mut self, row: u32, len: u32) {
        if self.heap_bytes > 0 {
            for cell in
                self.values[row as usize..][..len as usize].iter_mut().filter(|it| !it.is_inline())
            {
                self.heap_bytes -= std::mem::take(cell).heap_bytes();
            }
        }
        self.free_rows[size_class(len).0].push(row);
    }

    /// Makes a row live as long as `fact`.
    pub fn attach(&mut self, fact: FactId, row: u32, len: u32) {
        self.parts.entry(fact).or_default().push((row, len));
    }

    /// Adds a fact whose values it pops off `stack`, from `first` up.
    #[inline]
    pub fn add(
        &mut self,
        template: TemplateId,
        stack: &mut Vec<Value>,
        first: usize,
        address: u64,
    ) -> FactId {
        let fact = self.add_from(template, &mut stack[first..], address);
        stack.truncate(first);
        fact
    }

    /// Adds a fact, and takes its values as [`Self::add_row`] does.
    #[inline(always)]
    pub fn add_from(&mut self, template: TemplateId, values: &mut [Value], address: u64) -> FactId {
        self.last_serial += 1;
        let fact = Fact {
            len: values.len() as u32,
            row: self.add_row(values),
            template,
            tokens: NONE,
            memories: 0,
            supports: 0,
            hash: 0,
            same_hash: Links::NONE,
            serial: self.last_serial,
            address,
            maker: NONE,
            recency: 0,
        };
        match self.free.pop() {
            Some(id) => {
                self[id] = fact;
                id
            }
            None => {
                make_room(&mut self.slab, 1);
                self.slab.push(fact);
                self.slab.len() as FactId - 1
            }
        }
    }

    /// Frees a fact that is in no index and no token.
    #[inline(always)]
    pub fn release(&mut self, id: FactId) {
        self[id].serial = 0;
        self.release_row(self[id].row, self[id].len);
        if !self.parts.is_empty() {
            self.release_parts(id);
        }
        self.free.push(id);
    }

    #[inline(never)]
    fn release_parts(&mut self, id: FactId) {
        self.parts
            .remove(&id)
            .into_iter()
            .flatten()
            .for_each(|(row, len)| self.release_row(row, len));
    }

    #[inline]
    pub fn is_indexed(&self, template: TemplateId) -> bool {
        self.indexes[template as usize].is_some()
    }

    /// Indexes a template without a key that has had no need of it so far.
    pub fn start_index(&mut self, template: TemplateId) {
        self.indexes[template as usize] = Some(Index::default());
        for id in self.by_arrival(|other| other == template) {
            self.index(id, identity_hash(&[], self.row(id)));
        }
    }

    /// The facts of the `wanted` templates that are in memory, oldest first.
    pub fn by_arrival(&self, wanted: impl Fn(TemplateId) -> bool) -> Vec<FactId> {
        let mut live: Vec<_> = (0..self.slab.len() as FactId)
            .filter(|&id| self[id].serial != 0 && wanted(self[id].template))
            .collect();
        live.sort_unstable_by_key(|&id| self[id].serial);
        live
    }

    #[inline(always)]
    pub fn index(&mut self, id: FactId, hash: u32) {
        let fact = &mut self.slab[id as usize];
        if let Some(index) = &mut self.indexes[fact.template as usize] {
            fact.hash = hash;
            chain::link(&mut self.slab, |fact| &mut fact.same_hash, index.replace(hash, id), id);
        }
    }

    #[inline(always)]
    pub fn unindex(&mut self, id: FactId) {
        if self.is_indexed(self[id].template) {
            self.unlink(id);
        }
    }

    fn unlink(&mut self, id: FactId) {
        let Fact { template, hash, .. } = self[id];
        if let Some(index) = &mut self.indexes[template as usize]
            && let Some(head) = chain::unlink(&mut self.slab, |fact| &mut fact.same_hash, id)
        {
            index.reset(hash, head);
        }
        self[id].same_hash = Links::NONE;
    }

    /// Lets a fact be found by its address.
    pub fn list(&mut self, id: FactId) {
        let Fact { template, address, .. } = self[id];
        self.by_address.insert(address, id);
        self.by_template.iter_mut().for_each(|all| _ = all.insert((template, address), id));
    }

    pub fn unlist(&mut self, id: FactId) {
        let Fact { template, address, .. } = self[id];
        self.by_address.remove(&address);
        self.by_template.iter_mut().for_each(|all| _ = all.remove(&(template, address)));
    }

    pub fn at_address(&self, address: u64) -> Option<FactId> {
        self.by_address.get(&address).copied()
    }

    /// Those that are listed, in the order of their addresses.
    pub fn listed(&self) -> impl Iterator<Item = FactId> {
        self.by_address.values().copied()
    }

    /// The least address of a listed fact of `template` that is greater than `after`.
    pub fn next_address(&mut self, template: TemplateId, after: u64) -> Option<u64> {
        let Self { by_address, by_template, slab, .. } = self;
        let key = |(&address, &id): (&u64, &FactId)| ((slab[id as usize].template, address), id);
        let all = by_template.get_or_insert_with(|| by_address.iter().map(key).collect());
        all.range((template, after + 1)..=(template, u64::MAX))
            .next()
            .map(|((_, address), _)| *address)
    }

    /// What `fact` has become through `modify`, if that is still in memory.
    #[inline]
    pub fn current(&self, mut fact: FactId) -> Option<FactId> {
        while fact != NONE && self[fact].serial == 0 {
            fact = self[fact].same_hash.next;
        }
        (fact != NONE).then_some(fact)
    }

    #[inline(always)]
    pub fn prefetch(&self, id: FactId) {
        prefetch(&self.slab, id as usize);
    }

    #[inline(always)]
    pub fn prefetch_row(&self, row: u32) {
        prefetch(&self.values, row as usize);
        prefetch(&self.values, row as usize + 3);
    }

    #[inline(always)]
    pub fn prefetch_index(&self, id: FactId) {
        if let Some(index) = &self.indexes[self[id].template as usize] {
            index.prefetch(self[id].hash);
        }
    }

    /// The facts of `template` that may have the identity with this hash, newest first.
    #[inline]
    pub fn with_hash(&self, template: TemplateId, hash: u32) -> impl Iterator<Item = FactId> {
        let some = |id| (id != NONE).then_some(id);
        let first =
            self.indexes[template as usize].as_ref().and_then(|index| some(index.first(hash)));
        std::iter::successors(first, move |&id| some(self[id].same_hash.next))
    }
}
