//! Chooses the virtual memories: those whose partial matches are cheaper to make again than to keep.
//!
//! A *table* is a plain template that no rule asserts. What waits for a table's facts nearly always
//! waits in vain, and what a look into a table has added to an event can be looked up again.

use std::collections::HashSet;

use rete_expr::Cell;
use rete_expr::Side;
use rete_program::Program;

use crate::network::{
    Derivation, DerivationStep, JoinKind, Memory, MemoryId, Network, OutletId, Role, Target,
};

/// The most joins that a derivation repeats.
const MAX_JOINS: usize = 4;

/// What is known of the matches that leave an outlet.
#[derive(Clone)]
struct Origin {
    /// The left memory of the join that made them.
    left: MemoryId,
    /// That join, and the tests since.
    steps: Vec<DerivationStep>,
}

struct Chooser<'a> {
    network: &'a mut Network,
    /// The joins that must keep their left memory.
    rigid: &'a HashSet<u32>,
    /// For each alpha node.
    is_table: Vec<bool>,
    is_event: Vec<bool>,
    /// For each memory that an inner join feeds.
    origins: Vec<Option<Origin>>,
}

pub(super) fn choose(program: &Program, rigid: &HashSet<u32>, network: &mut Network) {
    let tables = program.tables();
    let [mut is_table, mut is_event] = [(); 2].map(|()| vec![false; network.alphas.len()]);
    for ((template, entry), &table) in program.templates.iter().zip(&network.entries).zip(&tables) {
        for alpha in entry.alphas.iter().chain(&entry.fallbacks).map(|&alpha| alpha as usize) {
            is_event[alpha] = template.timing.is_some();
            is_table[alpha] = table;
        }
    }
    let origins = vec![None; network.memories.len()];
    let mut chooser = Chooser { network, rigid, is_table, is_event, origins };
    for id in 0..chooser.network.joins.len() as u32 {
        let join = &chooser.network.joins[id as usize];
        if join.kind == JoinKind::Inner {
            chooser.trace(
                join.outlet,
                Origin { left: join.left, steps: vec![DerivationStep::Join(id)] },
            );
        }
    }
    chooser.choose();
}

impl Chooser<'_> {
    fn memory(&self, id: MemoryId) -> &Memory {
        &self.network.memories[id as usize]
    }

    fn trace(&mut self, outlet: OutletId, origin: Origin) {
        for (target, at) in (0..self.network.outlets[outlet as usize].len()).zip(0..) {
            match self.network.outlets[outlet as usize][target] {
                Target::Store(memory) => self.origins[memory as usize] = Some(origin.clone()),
                Target::Tap(_) | Target::Ask(_) => {}
                Target::Filter(_, next) => {
                    let mut origin = origin.clone();
                    origin.steps.push(DerivationStep::Tests(outlet, at));
                    self.trace(next, origin);
                }
            }
        }
    }

    fn choose(&mut self) {
        let count = self.origins.len() as MemoryId;
        for id in 0..count {
            if let Some(root) = self.keyed_root(id) {
                self.make_virtual(id, root, true);
            }
        }
        for id in 0..count {
            if self.memory(id).derivation.is_none()
                && self.waits_for_tables(id)
                && let Some(root) = self.any_root(id)
            {
                self.make_virtual(id, root, false);
            }
        }
        for (id, origin) in self.origins.iter().enumerate() {
            let Some(Origin { left, .. }) = *origin else { continue };
            let skips = self.network.memories[left as usize].derivation.is_some();
            let memory = &mut self.network.memories[id];
            (memory.before, memory.has_scaffolds) =
                (Some(left), skips || memory.derivation.is_some());
        }
        let Network { alphas, memories, .. } = &mut *self.network;
        for alpha in alphas {
            alpha.memories.sort_by_key(|&id| memories[id as usize].derivation.is_some());
        }
    }

    /// The joins that `id` is the left input of, if it may be virtual.
    fn joins_of(&self, id: MemoryId) -> Option<&[u32]> {
        let Memory { role: Role::Joins(joins), readers, locator: None, .. } = self.memory(id)
        else {
            return None;
        };
        (readers.is_empty() && !joins.iter().any(|join| self.rigid.contains(join))).then_some(joins)
    }

    fn reads_table(&self, join: u32) -> bool {
        self.is_table[self.memory(self.network.joins[join as usize].right).alpha as usize]
    }

    /// `id`, and the memories whose matches inner joins extend to make its own.
    fn lineage(&self, id: MemoryId) -> impl Iterator<Item = MemoryId> {
        let before = |&id: &MemoryId| Some(self.origins.get(id as usize)?.as_ref()?.left);
        std::iter::successors(Some(id), before).take(MAX_JOINS + 1)
    }

    fn waits_for_tables(&self, id: MemoryId) -> bool {
        let streams = |id| self.is_event.get(self.memory(id).alpha as usize) == Some(&true);
        self.joins_of(id)
            .is_some_and(|joins| !joins.is_empty() && joins.iter().all(|&it| self.reads_table(it)))
            && self.lineage(id).any(streams)
    }

    fn is_of_alpha(&self, id: MemoryId) -> bool {
        let alpha = self.network.alphas.get(self.memory(id).alpha as usize);
        alpha.is_some_and(|alpha| alpha.memories.contains(&id))
    }

    /// The steps that lead to `id` from the memory of `level` before it.
    fn steps(&self, id: MemoryId, level: u32) -> Vec<DerivationStep> {
        let later = self.lineage(id).filter(|&id| self.memory(id).level > level);
        let origins: Vec<_> = later.filter_map(|id| self.origins[id as usize].as_ref()).collect();
        origins.iter().rev().flat_map(|origin| origin.steps.iter().copied()).collect()
    }

    /// A memory of the events that `id` extends by looks into tables, under the key of `id`.
    fn keyed_root(&mut self, id: MemoryId) -> Option<MemoryId> {
        let first = self.lineage(id).last().filter(|&it| it != id && self.is_of_alpha(it))?;
        let is_lookup = |step: &DerivationStep| {
            matches!(*step, DerivationStep::Join(join) if self.reads_table(join) && {
                let join = &self.network.joins[join as usize];
                join.checks.list.is_empty() && !join.equal.is_empty()
            })
        };
        let (key, alpha) = (self.memory(id).key.clone()?, self.memory(first).alpha as usize);
        let of_event = |cell: &Cell| cell.register == Side::Conditions.register(0);
        let fits = self.joins_of(id).is_some()
            && !self.waits_for_tables(id)
            && self.is_event[alpha]
            && !key.is_empty()
            && key.iter().all(of_event)
            && self.steps(id, 0).iter().all(is_lookup);
        fits.then(|| self.alpha_memory(first, key))
    }

    /// The memory of the same facts as `sibling` under `key`, which stays real from now on.
    fn alpha_memory(&mut self, sibling: MemoryId, key: Vec<Cell>) -> MemoryId {
        let &Memory { rule, alpha, .. } = self.memory(sibling);
        let Network { alphas, memories, .. } = &mut *self.network;
        let known = alphas[alpha as usize].memories.iter().copied().find(|&id| {
            let memory = &memories[id as usize];
            memory.key.as_ref() == Some(&key) && memory.locator.is_none()
        });
        known.unwrap_or_else(|| {
            alphas[alpha as usize].memories.push(memories.len() as MemoryId);
            memories.push(Memory::new(0, Some(key), Role::Joins(Vec::new()), rule, alpha));
            memories.len() as MemoryId - 1
        })
    }

    fn is_root(&self, id: MemoryId) -> bool {
        self.network.derivations.iter().any(|derivation| derivation.root == id)
    }

    /// A real memory from whose tokens all the matches of `id` can be made.
    fn any_root(&self, id: MemoryId) -> Option<MemoryId> {
        let is_real = |other: &MemoryId| *other != id && self.memory(*other).derivation.is_none();
        if self.is_root(id) {
            return None;
        }
        self.lineage(id).find(is_real).or_else(|| {
            let first = self.lineage(id).last().filter(|&it| self.is_of_alpha(it))?;
            let siblings = &self.network.alphas[self.memory(first).alpha as usize].memories;
            siblings.iter().copied().filter(is_real).min_by_key(|&it| self.waits_for_tables(it))
        })
    }

    fn make_virtual(&mut self, id: MemoryId, root: MemoryId, keyed: bool) {
        let steps = self.steps(id, self.memory(root).level);
        let joins = self.joins_of(id).unwrap_or_default().to_vec();
        let Network { alphas, memories, derivations, joins: all, .. } = &mut *self.network;
        let is_plain = |step: &DerivationStep| !matches!(*step, DerivationStep::Join(join) if all[join as usize].margin.is_some());
        if !steps.iter().all(is_plain) {
            return;
        }
        let number = derivations.len() as u32;
        for join in joins {
            let right = memories[all[join as usize].right as usize].alpha;
            alphas[right as usize].derivations.push(number);
        }
        memories[id as usize].derivation = Some(number);
        derivations.push(Derivation { memory: id, root, steps, keyed });
    }
}
