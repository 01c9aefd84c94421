//! The tokens of one actor. Each is on three lists, so that it leaves them all without a search:
//! its parent's children, its fact's tokens, and those of its hash in its memory.

use rete_expr::collections::chain::Links;
use rete_expr::collections::make_room;
use rete_expr::collections::{Index, NONE};
use rete_expr::collections::{chain, prefetch};
use rete_expr::{FactId, Facts};
use rete_value::pack::{self, packed};
use serde::{Deserialize, Serialize};

use crate::network::{MemoryId, Network};

pub(crate) type TokenId = u32;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Token {
    pub parent: TokenId,
    pub fact: FactId,
    /// The values of the fact, or the parts into which the pattern took it.
    pub row: u32,
    pub memory: MemoryId,
    pub hash: u32,
    pub children: TokenId,
    /// What it means depends on the memory's role.
    pub link: u32,
    /// In a group, whether that lets it through. In a memory with a locator, whether it has been
    /// reported for its position.
    pub marked: bool,
    pub same_hash: Links,
    pub siblings: Links,
    pub same_fact: Links,
    /// Orders tokens by creation; 0 once it is gone.
    pub serial: u64,
}

packed!(struct Token { parent, fact, row, memory, hash, children, link, marked, same_hash, siblings, same_fact, serial });

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tokens {
    #[serde(with = "pack::list")]
    slab: Vec<Token>,
    #[serde(with = "pack::list")]
    free: Vec<TokenId>,
    /// One for each memory.
    indexes: Vec<Index>,
    pub last_serial: u64,
}

impl std::ops::Index<TokenId> for Tokens {
    type Output = Token;

    #[inline(always)]
    fn index(&self, id: TokenId) -> &Token {
        &self.slab[id as usize]
    }
}

impl std::ops::IndexMut<TokenId> for Tokens {
    #[inline(always)]
    fn index_mut(&mut self, id: TokenId) -> &mut Token {
        &mut self.slab[id as usize]
    }
}

impl Tokens {
    pub(crate) fn new(network: &Network) -> Self {
        Self {
            indexes: network.memories.iter().map(|_| Index::default()).collect(),
            ..Self::default()
        }
    }

    /// How many ids it has given out, in use or not.
    pub(crate) fn slots(&self) -> usize {
        self.slab.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.slab)
    }

    /// All that are in some memory.
    pub(crate) fn live(&self) -> impl Iterator<Item = TokenId> {
        (0..self.slab.len() as TokenId).filter(|&id| self[id].serial != 0)
    }

    /// Whether the next token needs more memory.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        facts: &mut Facts,
        memory: MemoryId,
        parent: TokenId,
        fact: FactId,
        row: u32,
    ) -> TokenId {
        self.last_serial += 1;
        let token = Token {
            parent,
            fact,
            row,
            memory,
            hash: 0,
            children: NONE,
            link: NONE,
            marked: false,
            same_hash: Links::NONE,
            siblings: Links::NONE,
            same_fact: Links::NONE,
            serial: self.last_serial,
        };
        let id = match self.free.pop() {
            Some(id) => {
                self[id] = token;
                id
            }
            None => {
                make_room(&mut self.slab, 1);
                self.slab.push(token);
                self.slab.len() as TokenId - 1
            }
        };
        if parent != NONE {
            let head = std::mem::replace(&mut self[parent].children, id);
            chain::link(&mut self.slab, |token| &mut token.siblings, head, id);
        }
        if fact != NONE {
            let head = std::mem::replace(&mut facts[fact].tokens, id);
            chain::link(&mut self.slab, |token| &mut token.same_fact, head, id);
        }
        id
    }

    #[inline(always)]
    pub(crate) fn index(&mut self, id: TokenId) {
        let token = &self.slab[id as usize];
        let head = self.indexes[token.memory as usize].replace(token.hash, id);
        chain::link(&mut self.slab, |token| &mut token.same_hash, head, id);
    }

    /// The newest token of this hash in `memory`.
    #[inline(always)]
    pub(crate) fn first(&self, memory: MemoryId, hash: u32) -> TokenId {
        self.indexes[memory as usize].first(hash)
    }

    #[inline(always)]
    pub(crate) fn prefetch_bucket(&self, memory: MemoryId, hash: u32) -> bool {
        self.indexes[memory as usize].prefetch(hash)
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, id: TokenId) {
        prefetch(&self.slab, id as usize);
    }

    #[inline(always)]
    pub(crate) fn unindex(&mut self, id: TokenId) {
        let Token { memory, hash, .. } = self[id];
        if let Some(head) = chain::unlink(&mut self.slab, |token| &mut token.same_hash, id) {
            self.indexes[memory as usize].reset(hash, head);
        }
        self[id].same_hash = Links::NONE;
    }

    /// Frees a token that has no children and is in no index.
    #[inline(always)]
    pub(crate) fn remove(&mut self, facts: &mut Facts, id: TokenId) {
        let Token { parent, fact, .. } = self[id];
        if parent != NONE
            && let Some(head) = chain::unlink(&mut self.slab, |token| &mut token.siblings, id)
        {
            self[parent].children = head;
        }
        if fact != NONE
            && let Some(head) = chain::unlink(&mut self.slab, |token| &mut token.same_fact, id)
        {
            facts[fact].tokens = head;
        }
        self[id].serial = 0;
        self.free.push(id);
    }

    /// Makes the tokens of one fact, which read no row, those of another.
    #[inline]
    pub(crate) fn hand_over(&mut self, facts: &mut Facts, from: FactId, to: FactId) {
        let (first, mut last) = (std::mem::replace(&mut facts[from].tokens, NONE), NONE);
        let mut next = first;
        while next != NONE {
            self[next].fact = to;
            (last, next) = (next, self[next].same_fact.next);
        }
        if last != NONE {
            let own = std::mem::replace(&mut facts[to].tokens, first);
            self[last].same_fact.next = own;
            if own != NONE {
                self[own].same_fact.previous = last;
            }
        }
    }

    /// The tokens whose own level holds `fact`.
    pub(crate) fn of_fact(&self, facts: &Facts, fact: FactId) -> impl Iterator<Item = TokenId> {
        let some = |id| (id != NONE).then_some(id);
        std::iter::successors(some(facts[fact].tokens), move |&id| some(self[id].same_fact.next))
    }

    /// `id`, and the tokens that it extends.
    pub(crate) fn lineage(&self, id: TokenId) -> impl Iterator<Item = &Token> {
        let some = |id| (id != NONE).then(|| &self[id]);
        std::iter::successors(some(id), move |token| some(token.parent))
    }

    /// The token `steps` levels above `id`.
    pub(crate) fn ancestor(&self, id: TokenId, steps: u32) -> TokenId {
        (0..steps).fold(id, |id, _| self[id].parent)
    }
}
