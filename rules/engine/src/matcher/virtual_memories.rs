//! Virtual memories: their matches pass without leaving a token, and are made again when needed.
//!
//! A token further down still needs a chain. It gets *scaffolds*: tokens in no index, each with that
//! one child, which they leave with.
//!
//! A memory starts to keep tokens, for good, once making its matches would cost more.

use rete_expr::Side;
use rete_expr::collections::NONE;
use serde::{Deserialize, Serialize};

use super::{Engine, TokenId};
use crate::network::{Derivation, DerivationStep, Join, Memory, MemoryId, Role, Target};

/// The `link` of a scaffold.
pub(crate) const SCAFFOLD: TokenId = NONE - 2;
/// By how much the dead ends of a derivation may outnumber its matches.
const MAX_WASTE: i64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Materialization {
    /// With what it has wasted, if it is keyed. Otherwise no match has passed yet.
    Virtual(i64),
    /// It must be filled before the next fact is joined with it.
    Due,
    Stored,
}

/// What is done with each match that a derivation makes.
#[derive(Clone, Copy)]
enum Use<'a> {
    Join(&'a Join, TokenId),
    Store(MemoryId),
}

/// One token of a root, on its way through a derivation.
#[derive(Clone, Copy)]
struct Making<'a> {
    root: TokenId,
    /// Later tokens do not count.
    older: u64,
    purpose: Use<'a>,
}

impl<'a> Engine<'a> {
    /// The derivation of `memory`, if that keeps no tokens.
    #[inline(always)]
    pub(crate) fn derivation_of(&self, memory: &Memory) -> Option<u32> {
        memory.derivation.filter(|&derivation| {
            self.state.materializations[derivation as usize] != Materialization::Stored
        })
    }

    /// Lets the match in the registers, which extends `parent`, pass a virtual memory.
    #[inline(always)]
    pub(crate) fn pass_virtual(&mut self, memory: &'a Memory, derivation: u32, parent: TokenId) {
        if !self.network.derivations[derivation as usize].keyed {
            self.state.materializations[derivation as usize] = Materialization::Due;
        }
        if let Role::Joins(joins) = &memory.role {
            for join in joins.iter().map(|&join| &self.network.joins[join as usize]) {
                self.join_hash(
                    join,
                    parent,
                    #[inline(always)]
                    |engine| engine.key_hash(memory),
                );
            }
        }
    }

    /// Pairs the fact of `right` with the matches of a virtual memory whose tokens would have a serial
    /// of at most `older`.
    pub(crate) fn join_virtual(&mut self, join: &'a Join, id: u32, right: TokenId, older: u64) {
        let Derivation { root, steps, keyed: true, .. } = &self.network.derivations[id as usize]
        else {
            return;
        };
        let (mut next, mut waste) =
            (self.state.tokens.first(*root, self.state.tokens[right].hash), 0);
        while next != NONE && self.may_try(join) {
            let (root, token) = (next, &self.state.tokens[next]);
            next = token.same_hash.next;
            if token.serial <= older {
                self.set_level(0, token.fact, token.row);
                waste += self.make(steps, &Making { root, older, purpose: Use::Join(join, right) });
            }
        }
        let materialization = &mut self.state.materializations[id as usize];
        if let Materialization::Virtual(before) = *materialization {
            let waste = (before + waste).max(-MAX_WASTE);
            *materialization = if waste > MAX_WASTE {
                Materialization::Due
            } else {
                Materialization::Virtual(waste)
            };
        }
    }

    /// Takes the match in the registers through `steps`. Gives its dead ends less its matches.
    #[inline(always)]
    fn make(&mut self, steps: &[DerivationStep], making: &Making<'a>) -> i64 {
        let Some((&DerivationStep::Join(join), later)) = steps.split_first() else {
            return self.make_rest(steps, making);
        };
        let join = &self.network.joins[join as usize];
        let hash = self.key_hash(&self.network.memories[join.left as usize]);
        let mut next = if self.left_lacks_key(join) {
            NONE
        } else {
            self.state.tokens.first(join.right, hash)
        };
        let mut waste = i64::from(next == NONE);
        while next != NONE && self.may_try(join) {
            let (right, token) = (next, &self.state.tokens[next]);
            next = token.same_hash.next;
            let joins = token.serial <= making.older && self.joins_right(join, right);
            waste += if joins { self.make_rest(later, making) } else { 1 };
        }
        waste
    }

    fn make_rest(&mut self, steps: &[DerivationStep], making: &Making<'a>) -> i64 {
        match (steps.split_first(), making.purpose) {
            (None, Use::Join(join, right)) => {
                if self.joins_right(join, right) {
                    self.send(join.outlet, making.root);
                }
                -1
            }
            (None, Use::Store(id)) => {
                if !self.state.tokens.is_full() || self.check_memory().is_ok() {
                    self.add_token(id, &self.network.memories[id as usize], making.root);
                }
                -1
            }
            (Some((&DerivationStep::Tests(outlet, at), later)), _) => {
                let target = &self.network.outlets[outlet as usize][at as usize];
                let passes = matches!(target, Target::Filter(checks, _) if self.all_pass(checks));
                if passes { self.make_rest(later, making) } else { 1 }
            }
            (Some(_), _) => self.make(steps, making),
        }
    }

    /// Prepares for the entering fact: fills the memories that it is joined with, if they are due.
    #[inline(always)]
    pub(crate) fn prepare_virtual(&mut self) {
        for i in 0..self.work.passed.len() {
            for &derivation in &self.network.alphas[self.work.passed[i].0 as usize].derivations {
                if self.state.materializations[derivation as usize] == Materialization::Due {
                    self.fill(derivation);
                }
            }
        }
    }

    /// Gives a virtual memory the tokens that it would have had. Their tests have been run, reported
    /// and paid for before.
    #[cold]
    fn fill(&mut self, id: u32) {
        let Derivation { memory, root, steps, .. } = &self.network.derivations[id as usize];
        let tokens = &self.state.tokens;
        let is_root = |&id: &TokenId| tokens[id].memory == *root && tokens[id].link != SCAFFOLD;
        let mut roots: Vec<_> = tokens.live().filter(is_root).collect();
        roots.sort_unstable_by_key(|&id| tokens[id].serial);
        let level = self.network.memories[*root as usize].level;
        self.state.materializations[id as usize] = Materialization::Stored;
        for root in roots {
            self.load(root, level, Side::Conditions);
            // A token of the first level has no parent.
            let root = if steps.is_empty() { NONE } else { root };
            let making = Making { root, older: u64::MAX, purpose: Use::Store(*memory) };
            self.off_the_record(|engine| _ = engine.make_rest(steps, &making));
        }
    }

    /// The token of the level of `id` for the match in the registers, which extends `parent`.
    pub(crate) fn scaffold(&mut self, id: Option<MemoryId>, parent: TokenId) -> TokenId {
        let (memories, tokens) = (&self.network.memories, &self.state.tokens);
        let level = |id: MemoryId| memories[id as usize].level;
        let Some(id) = id.filter(|&id| level(id) != level(tokens[parent].memory)) else {
            return parent;
        };
        let parent = self.scaffold(memories[id as usize].before, parent);
        let token = self.new_token(id, level(id), parent);
        self.state.tokens[token].link = SCAFFOLD;
        token
    }

    /// Removes the scaffolds from `id` up, whose child has left.
    #[inline]
    pub(crate) fn remove_scaffolds(&mut self, mut id: TokenId) {
        while self.state.tokens[id].link == SCAFFOLD {
            self.state.tokens.remove(&mut self.vm.facts, id);
            id = self.state.tokens[id].parent;
        }
    }
}
