//! Unrestricted sequences, whose partial matches are not stored.
//!
//! In `(seq A B C)` only the As and the Bs wait, and each B stands for its pairs with the As before it.
//! A C makes the pairs that it needs. So an event that ends no match costs the same however many wait.

use rete_expr::collections::Values;

use super::Run;
use super::entry::{Entry, EntryId, Queue};
use super::occurrence::Occurrence;
use super::pass::Site;
use crate::network::NodeId;

impl Run<'_, '_> {
    /// The first operand of the node `id`, if that is lazy.
    #[inline]
    pub(super) fn lazy_operand(&self, id: NodeId) -> Option<NodeId> {
        let first = self.event_node(id).operands.first()?.node;
        self.event_node(first).is_lazy.then_some(first)
    }

    /// Those that wait in `queue` with the key of `like`, and came before the serial `limit`.
    fn waiting(
        &self,
        queue: Queue,
        like: &Occurrence,
        limit: u64,
    ) -> impl Iterator<Item = (EntryId, &Entry)> {
        let queues = &self.own.queues;
        let all =
            queues.rest(queues.oldest_unpacked(queue, like.key(&self.event_node(queue.node).key)));
        all.map(|id| (id, &queues.entries[id])).take_while(move |(_, entry)| entry.serial < limit)
    }

    /// Lets an arrival at the second operand of a lazy node wait, if anything came before it.
    pub(super) fn extend_lazily(&mut self, site: Site, arrival: Occurrence) {
        let inner = self.lazy_operand(site.id).map(|node| Queue { node, ..site.queue(1) });
        let mut queues = [site.queue(0)].into_iter().chain(inner);
        if queues.any(|queue| self.waiting(queue, &arrival, u64::MAX).next().is_some()) {
            self.enqueue(Entry::new(site.queue(1), arrival));
        }
    }

    /// The occurrences of a lazy node that have the key of `like`, and that were complete before the serial
    /// `limit`. They come in the order in which they were complete, each with the serial of its last entry.
    pub(super) fn unfold(
        &mut self,
        instance: u32,
        node: NodeId,
        like: &Occurrence,
        limit: u64,
    ) -> Vec<(u64, Occurrence)> {
        let lasts = self.waiting(Queue { instance, node, side: 1 }, like, limit);
        let lasts = Vec::from_iter(lasts.map(|(id, entry)| (id, entry.serial)));
        let Some(&(_, newest)) = lasts.last() else { return Vec::new() };
        let stored = self.waiting(Queue { instance, node, side: 0 }, like, newest);
        let mut firsts =
            Vec::from_iter(stored.map(|(_, entry)| (entry.serial, entry.occurrence.clone())));
        if let Some(inner) = self.lazy_operand(node) {
            firsts.extend(self.unfold(instance, inner, like, newest));
        }
        let mut all = Vec::new();
        for (id, serial) in lasts {
            let before = all.len();
            for (_, first) in firsts.iter().take_while(|(other, _)| *other < serial) {
                let last = &self.entry(id).occurrence;
                if let Some(both) = first.precedes(last).then(|| first.join(last)).flatten() {
                    self.note_held(&both);
                    all.push((serial, both));
                }
                if self.engine.vm.spend_turn().is_err() {
                    return Vec::new();
                }
            }
            // It can gain no partner, as those come before it.
            if all.len() == before {
                self.queues().remove(id);
            }
        }
        all
    }

    /// Stores the partial matches that the entry `id` may be part of.
    #[cold]
    pub(super) fn store_pairs(&mut self, id: EntryId) {
        let Some(Entry { queue, occurrence, .. }) = self.own.queues.entries.get(id) else { return };
        let (instance, like, mut outer) = (queue.instance, occurrence.clone(), queue.node);
        // A lazy node is the first operand of one node alone, which comes after it.
        while self.event_node(outer).is_lazy {
            let count = self.engine.network.operators.nodes.len() as NodeId;
            outer = (outer..count)
                .find(|&it| self.lazy_operand(it) == Some(outer))
                .expect("it has a user");
        }
        while let Some(inner) = self.lazy_operand(outer) {
            for (_, pair) in self.unfold(instance, inner, &like, u64::MAX) {
                self.enqueue(Entry::new(Queue { instance, node: outer, side: 0 }, pair));
            }
            let key = Values::from_iter(like.key(&self.event_node(inner).key).cloned());
            let lasts = self.queues().oldest(Queue { instance, node: inner, side: 1 }, key.iter());
            self.queues().clear(lasts);
            outer = inner;
        }
    }
}
