//! A key space: for each hash of a key, the facts of all its indexes side by side, oldest first.
//!
//! The few facts of a usual key lie in one run of an arena, and leave by a short search. A key that
//! outgrows that gets a list for each index, in which a fact is found by its serial.

use rete_expr::collections::{Index, NONE, Slab, make_room, prefetch};
use rete_expr::{FactId, Facts};

/// The sizes of runs are this and its doubles. Each begins with its length and its size.
const LEAST_RUN: u32 = 4;
const RUN_SIZES: usize = 4;
/// The most facts in a run.
pub(super) const FEW: usize = ((LEAST_RUN as usize) << (RUN_SIZES - 1)) - 1;
/// Marks a head that is the number of some lists, and not the place of a run.
const LARGE: u32 = 1 << 31;

/// One fact in one index.
#[derive(Clone, Copy, Default)]
pub(super) struct Member {
    pub fact: FactId,
    pub row: u32,
    /// None once it has left a list.
    pub index: u32,
}

/// The facts of one index for a key that has many.
struct List {
    index: u32,
    members: Vec<Member>,
    serials: Vec<u64>,
    /// Those before this have left, and so many have not.
    start: usize,
    len: usize,
}

#[derive(Default)]
pub(super) struct KeySpace {
    heads: Index,
    runs: Vec<Member>,
    free: [Vec<u32>; RUN_SIZES],
    lists: Slab<Vec<List>>,
    listed: usize,
}

impl List {
    fn remove(&mut self, serial: u64) {
        let at = match self.serials[self.start] == serial {
            true => self.start,
            false => self.serials.partition_point(|&other| other < serial),
        };
        (self.members[at].index, self.len) = (NONE, self.len - 1);
        while self.members.pop_if(|last| last.index == NONE).is_some() {}
        self.serials.truncate(self.members.len());
        self.start +=
            self.members.iter().skip(self.start).take_while(|it| it.index == NONE).count();
        if self.members.len() > 2 * self.len {
            let mut stays = self.members.iter().map(|member| member.index != NONE);
            self.serials.retain(|_| stays.next() == Some(true));
            self.members.retain(|member| member.index != NONE);
            self.start = 0;
        }
    }
}

impl KeySpace {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.runs) + self.listed * 2 * size_of::<(Member, u64)>()
    }

    /// The members of `index` with this hash, among others; and whether it has more than [`FEW`].
    #[inline(always)]
    pub fn members(&self, index: u32, hash: u32) -> (&[Member], bool) {
        match self.heads.first(hash) {
            NONE => (&[], false),
            head @ ..LARGE => (self.run(head), false),
            head => self.list(head, index),
        }
    }

    #[inline(always)]
    fn run(&self, head: u32) -> &[Member] {
        &self.runs[head as usize + 1..][..self.runs[head as usize].fact as usize]
    }

    fn list(&self, head: u32, index: u32) -> (&[Member], bool) {
        let list = self.lists[head - LARGE].iter().find(|list| list.index == index);
        list.map_or((&[], false), |list| (&list.members[list.start..], list.len > FEW))
    }

    /// Adds a member that is newer than the others of its index.
    #[inline(always)]
    pub fn insert(&mut self, hash: u32, member: Member, facts: &Facts) {
        let mut head = self.heads.first(hash);
        if head == NONE {
            head = self.new_run(LEAST_RUN);
            self.heads.add(hash, head);
        } else if head >= LARGE || self.runs[head as usize].fact + 1 == self.runs[head as usize].row
        {
            head = self.enlarge(hash, head, facts);
            if head >= LARGE {
                return self.append(head, member, facts);
            }
        }
        let len = &mut self.runs[head as usize].fact;
        *len += 1;
        let at = (head + *len) as usize;
        self.runs[at] = member;
    }

    /// Gives a key room for one more, and gives its new head.
    fn enlarge(&mut self, hash: u32, old: u32, facts: &Facts) -> u32 {
        let new = match old {
            LARGE.. => return old,
            _ if self.run(old).len() < FEW => {
                let Member { fact: len, row: size, .. } = self.runs[old as usize];
                let new = self.new_run(2 * size);
                self.runs.copy_within(old as usize + 1..=(old + len) as usize, new as usize + 1);
                self.runs[new as usize].fact = len;
                new
            }
            _ => {
                let new = LARGE + self.lists.add(Vec::new());
                self.run(old)
                    .to_vec()
                    .into_iter()
                    .for_each(|member| self.append(new, member, facts));
                new
            }
        };
        self.free_run(old);
        self.heads.replace(hash, new);
        new
    }

    #[inline]
    fn new_run(&mut self, size: u32) -> u32 {
        let head = self.free[(size / LEAST_RUN).ilog2() as usize].pop().unwrap_or_else(|| {
            make_room(&mut self.runs, size as usize);
            self.runs.resize(self.runs.len() + size as usize, Member::default());
            self.runs.len() as u32 - size
        });
        self.runs[head as usize] = Member { fact: 0, row: size, index: NONE };
        head
    }

    fn free_run(&mut self, head: u32) {
        self.free[(self.runs[head as usize].row / LEAST_RUN).ilog2() as usize].push(head);
    }

    fn append(&mut self, head: u32, member: Member, facts: &Facts) {
        let (lists, index) = (&mut self.lists[head - LARGE], member.index);
        let at = lists.iter().position(|list| list.index == index).unwrap_or_else(|| {
            lists.push(List { index, members: Vec::new(), serials: Vec::new(), start: 0, len: 0 });
            lists.len() - 1
        });
        lists[at].members.push(member);
        lists[at].serials.push(facts[member.fact].serial);
        lists[at].len += 1;
        self.listed += 1;
    }

    /// Removes a fact, which still has its serial, from one index.
    #[inline]
    pub fn remove(&mut self, hash: u32, index: u32, fact: FactId, facts: &Facts) {
        let head = self.heads.first(hash);
        if head >= LARGE {
            return self.remove_listed(hash, head, index, facts[fact].serial);
        }
        let len = self.runs[head as usize].fact as usize;
        if len == 1 {
            self.heads.reset(hash, NONE);
            return self.free_run(head);
        }
        self.runs[head as usize].fact -= 1;
        // Each takes the place of the one before it, from the last down to the one that leaves.
        let mut moved = Member::default();
        for member in self.runs[head as usize + 1..][..len].iter_mut().rev() {
            std::mem::swap(member, &mut moved);
            if moved.fact == fact && moved.index == index {
                return;
            }
        }
    }

    fn remove_listed(&mut self, hash: u32, head: u32, index: u32, serial: u64) {
        let lists = &mut self.lists[head - LARGE];
        lists.retain_mut(|list| {
            if list.index == index {
                list.remove(serial);
            }
            list.len > 0
        });
        self.listed -= 1;
        if lists.is_empty() {
            self.lists.remove(head - LARGE);
            self.heads.reset(hash, NONE);
        }
    }

    /// Whether it is too large to stay in the cache.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.runs.len() > 1 << 13
    }

    #[inline]
    pub fn prefetch_head(&self, hash: u32) {
        self.heads.prefetch(hash);
    }

    /// Asks for the run of `hash`, and gives its place.
    #[inline]
    pub fn prefetch_run(&self, hash: u32) -> Option<u32> {
        let head = Some(self.heads.first(hash)).filter(|&head| head < LARGE)?;
        prefetch(&self.runs, head as usize);
        prefetch(&self.runs, head as usize + 5);
        Some(head)
    }

    /// The members at a place that [`Self::prefetch_run`] gave. They may have left since.
    #[inline]
    pub fn members_at(&self, head: u32) -> &[Member] {
        self.run(head)
    }
}

#[cfg(test)]
mod tests {
    use rete_value::mix;

    use super::*;

    #[test]
    fn a_space_agrees_with_a_list() {
        let (mut space, mut facts) = (KeySpace::default(), Facts::new([false].into_iter()));
        let (mut model, mut has_been_large) = (Vec::<(u32, u32, FactId)>::new(), false);
        for turn in 0..30_000 {
            let draw = |salt, count: u64| (mix(salt, turn) % count) as u32;
            // It fills and drains in turn, so that keys become large and vanish.
            if model.is_empty() || draw(1, 10) < if turn / 1000 % 2 == 0 { 7 } else { 2 } {
                let (hash, index, fact) =
                    (1 + draw(2, 3) * draw(3, 4), draw(4, 2), facts.add(0, &mut Vec::new(), 0, 0));
                space.insert(hash, Member { fact, row: 0, index }, &facts);
                model.push((hash, index, fact));
            } else {
                let (hash, index, fact) =
                    model.remove((draw(5, 2) * draw(6, model.len() as u64)) as usize);
                space.remove(hash, index, fact, &facts);
                facts.release(fact);
            }
            let (hash, index) = (1 + draw(7, 7), draw(8, 2));
            let expected = model.iter().filter(|it| (it.0, it.1) == (hash, index)).map(|it| it.2);
            let (members, are_many) = space.members(index, hash);
            let found =
                Vec::from_iter(members.iter().filter(|it| it.index == index).map(|it| it.fact));
            assert_eq!((&found, are_many), (&Vec::from_iter(expected), found.len() > FEW));
            has_been_large |= are_many;
        }
        assert!(has_been_large);
    }
}
