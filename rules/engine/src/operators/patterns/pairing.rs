//! How an arrival finds its partners under each context: `and`, `any`, `without` and the relations.

use hashbrown::HashMap;
use rete_program::{Context, Operator, Relation};
use rete_value::Value;
use smallvec::{SmallVec, smallvec};

use super::Run;
use super::entry::{Entry, EntryId};
use super::occurrence::Occurrence;
use super::pass::Site;
use super::runs::Partner;

pub(super) type Partners = SmallVec<[EntryId; 2]>;

/// What one arrival has paired with so far.
#[derive(Default)]
pub(super) struct Choice {
    /// The partners in the matches that have been given out.
    used: Partners,
    paired: bool,
    /// Under `cumulative`, the pairs, until all are known.
    held: Vec<(Partners, Occurrence)>,
}

impl Run<'_, '_> {
    pub(super) fn pair_operands(&mut self, site: Site, mut spent: bool, out: &mut Vec<Occurrence>) {
        let (node, mut unused) = (site.node, SmallVec::<[_; 1]>::new());
        let count = node.operands.len();
        for turn in 0..count {
            let side =
                if node.operator == Operator::Without { [1, 2, 0][turn] } else { count - 1 - turn };
            if node.has_relative_run && side == 1 {
                spent |= self.extend_relative_runs(site, spent, out);
                continue;
            }
            for arrival in self.arrivals(site, side, spent) {
                if !node.operator.exports(side) {
                    self.forbid(site, arrival);
                    continue;
                }
                if node.is_lazy && side == 1 {
                    if !arrival.lacks_key(&node.key) {
                        self.extend_lazily(site, arrival);
                    }
                    continue;
                }
                let mut choice = Choice::default();
                match node.operator {
                    _ if node.is_lazy => {}
                    operator if operator != Operator::Any(1) && arrival.lacks_key(&node.key) => {}
                    Operator::Any(needed) => {
                        self.choose_any(site, side, &arrival, needed, &mut choice, out)
                    }
                    _ => self.choose_partner(site, side, &arrival, &mut choice, out),
                }
                self.conclude(site, &mut choice, out);
                if choice.paired && node.context.uses_up() {
                    spent = true;
                    choice.used.into_iter().for_each(|partner| self.use_up(site, partner));
                } else if side == 0 || node.operator.is_symmetric() {
                    unused.push((side, arrival));
                }
            }
        }
        for (side, arrival) in unused {
            self.store(site, Entry::new(site.queue(side), arrival));
        }
    }

    fn choose_partner(
        &mut self,
        site: Site,
        side: usize,
        arrival: &Occurrence,
        choice: &mut Choice,
        out: &mut Vec<Occurrence>,
    ) {
        let relation = if let Operator::Pair(relation) = site.node.operator {
            relation
        } else {
            Relation::Seq
        };
        let time = arrival.shared_time(site.node, side);
        let mut cursor =
            self.queues().oldest(site.queue(1 - side), arrival.key(&site.node.key).chain(&time));
        while let Some(id) = self.queues().next(&mut cursor)
            && self.engine.vm.spend_turn().is_ok()
        {
            let other = &self.entry(id).occurrence;
            let (x, y) = if side == 0 { (arrival, other) } else { (other, arrival) };
            let length = x.end.time.max(y.end.time).saturating_sub(x.start.time.min(y.start.time));
            let (new, waiting) = (Partner::New(arrival), Partner::Waiting(id));
            let (first, second) = if side == 0 { (new, waiting) } else { (waiting, new) };
            if x.relates(relation, y)
                && site.node.within.is_none_or(|limit| length <= limit)
                && let Some((both, start)) = self.join_to_fit(site, first, relation, second)
                && self.passes_deferred(site, 0, &both)
                && !self.is_forbidden(site, id, arrival, start)
                && !self.offer(site, smallvec![id], both, choice, out)
            {
                return;
            }
        }
        if let Some(inner) = self.lazy_operand(site.id).filter(|_| side == 1) {
            for (_, x) in self.unfold(site.queue(0).instance, inner, arrival, u64::MAX) {
                let length = arrival.end.time.saturating_sub(x.start.time);
                if x.precedes(arrival)
                    && site.node.within.is_none_or(|limit| length <= limit)
                    && let Some((both, _)) =
                        self.join_to_fit(site, Partner::New(&x), relation, Partner::New(arrival))
                    && self.passes_deferred(site, 0, &both)
                {
                    self.give(site, both, out);
                }
            }
        }
    }

    fn choose_any(
        &mut self,
        site: Site,
        side: usize,
        arrival: &Occurrence,
        needed: usize,
        choice: &mut Choice,
        out: &mut Vec<Occurrence>,
    ) {
        let others = (0..site.node.operands.len()).filter(|&other| other != side && needed > 1);
        let lists =
            others.map(|it| self.queues().oldest(site.queue(it), arrival.key(&site.node.key)));
        let (mut lists, queues) = (Vec::from_iter(lists), &self.own.queues);
        lists.retain(|list| queues.newest(list).is_some());
        if needed == 2 {
            // The lists are merged only as far as the context asks.
            let mut lists = lists;
            while let Some(id) = self.queues().next_of_all(&mut lists)
                && self.combine(site, (Partners::new(), arrival.clone()), &[id], 1, choice, out)
            {
            }
        } else if lists.len() + 1 >= needed {
            let mut waiting = Vec::from_iter(lists.into_iter().flat_map(|list| queues.rest(list)));
            waiting.sort_unstable_by_key(|&id| queues.entries[id].serial);
            self.combine(
                site,
                (Partners::new(), arrival.clone()),
                &waiting,
                needed - 1,
                choice,
                out,
            );
        }
    }

    /// Offers every way to add `more` entries of different sides, oldest first. Tells whether to go on.
    fn combine(
        &mut self,
        site: Site,
        (partners, mut so_far): (Partners, Occurrence),
        waiting: &[EntryId],
        more: usize,
        choice: &mut Choice,
        out: &mut Vec<Occurrence>,
    ) -> bool {
        if more == 0 {
            return !self.cut_to_fit(site, &mut so_far)
                || !self.passes_deferred(site, 0, &so_far)
                || self.offer(site, partners, so_far, choice, out);
        }
        waiting.iter().enumerate().all(|(at, &id)| {
            let entry = self.entry(id);
            let is_free = partners.iter().all(|&other| self.entry(other).queue != entry.queue);
            let joined = is_free.then(|| so_far.join(&entry.occurrence)).flatten();
            self.engine.vm.spend_turn().is_ok()
                && joined.is_none_or(|joined| {
                    let partners = partners.iter().copied().chain([id]).collect();
                    self.combine(
                        site,
                        (partners, joined),
                        &waiting[at + 1..],
                        more - 1,
                        choice,
                        out,
                    )
                })
        })
    }

    /// Gives out one pair, or holds it back under `cumulative`. Tells whether the context wants more.
    #[inline]
    pub(super) fn offer(
        &mut self,
        site: Site,
        partners: Partners,
        both: Occurrence,
        choice: &mut Choice,
        out: &mut Vec<Occurrence>,
    ) -> bool {
        if site.node.context == Context::Cumulative {
            self.note_held(&both);
            choice.held.extend(both.lasts_at_most(site.node.within).then_some((partners, both)));
        } else if self.give(site, both, out) {
            choice.paired = true;
            choice.used.extend(partners.into_iter().filter(|_| site.node.context.uses_up()));
        }
        !(choice.paired && site.node.context == Context::Chronicle)
    }

    /// Gives out the pairs that were held back.
    #[inline]
    pub(super) fn conclude(&mut self, site: Site, choice: &mut Choice, out: &mut Vec<Occurrence>) {
        if choice.held.is_empty() {
            return;
        }
        for (partners, all) in self.cumulate(site, std::mem::take(&mut choice.held)) {
            if self.give(site, all, out) {
                choice.paired = true;
                choice.used.extend(partners);
            }
        }
    }

    /// Makes one of the pairs that differ only in the own variables of operands.
    pub(super) fn cumulate(
        &self,
        site: Site,
        pairs: Vec<(Partners, Occurrence)>,
    ) -> Vec<(Partners, Occurrence)> {
        let operands = &site.node.operands;
        let is_shared =
            |column: &&u32| operands.iter().all(|operand| !operand.own.contains(column));
        let shared = Vec::from_iter(site.node.columns.iter().filter(is_shared).copied());
        let (mut groups, mut places) = (Vec::<(Partners, Occurrence)>::new(), HashMap::new());
        for (partners, both) in pairs {
            let key: Vec<Value> = both.key(&shared).cloned().collect();
            let place = *places.entry(key).or_insert(groups.len());
            match groups.get_mut(place) {
                Some((all, _)) => all.extend(partners),
                None => groups.push((partners, both)),
            }
        }
        for (partners, all) in &mut groups {
            partners.sort_unstable_by_key(|&id| self.entry(id).serial);
            partners.dedup();
            all.make_whole();
            let end = all.end.time;
            for (operand, side) in operands.iter().zip(0..) {
                let entries =
                    partners.iter().map(|&id| self.entry(id)).filter(|it| it.queue.side == side);
                let parts =
                    Vec::from_iter(entries.map(|it| self.as_part(site, &it.occurrence, end)));
                if !parts.is_empty() {
                    all.gather(&Vec::from_iter(parts.iter().map(AsRef::as_ref)), &operand.own);
                }
            }
        }
        groups
    }

    /// Removes a partner, and its events from the other sides.
    #[inline]
    fn use_up(&mut self, site: Site, id: EntryId) {
        let queues = self.queues();
        if queues.entries.get(id).is_none() {
            return;
        }
        let Entry { queue, occurrence, .. } = queues.remove(id);
        for &event in occurrence.events.iter().filter(|_| site.node.twins) {
            for (_, twin) in queues.holders(event, event) {
                let other = queues.entries[twin].queue;
                if (other.instance, other.node) == (queue.instance, queue.node) && other != queue {
                    queues.remove(twin);
                }
            }
        }
    }
}
