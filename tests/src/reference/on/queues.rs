//! What waits at the operators of one detector, and how it is freed.

use std::rc::Rc;

use super::expression::{Node, Operator};
use super::occurrence::Occurrence;
use crate::reference::clock::Clock;
use crate::reference::fact::Fact;

#[derive(Clone, Copy)]
pub struct Timer {
    pub due: i64,
    /// The round in which it was set. It runs in a later one.
    pub round: u64,
}

#[derive(Clone)]
pub struct Entry {
    /// Grows with each entry that the rule stores.
    pub number: u64,
    /// Which operand it is of.
    pub side: usize,
    pub occurrence: Occurrence,
    pub timer: Option<Timer>,
    /// The Ns that came while this X waited, in `without` and `aperiodic*`.
    pub between: Vec<Entry>,
}

/// For each node the entries of all its sides, oldest first.
pub type Queues = Vec<Vec<Entry>>;

/// Frees what has expired, or is too old for a `within`.
pub fn free_stale(queues: &mut Queues, root: &Node, clock: &Clock) {
    keep(queues, root, |node, occurrence| {
        let mut expiries = occurrence.events.iter().filter_map(|event| event.expiry);
        expiries.all(|expiry| !clock.reached(expiry))
            && node.within.is_none_or(|it| Some(occurrence.start.time + it) >= clock.now())
    });
}

/// Takes the newest event that equals `fact` out of each queue.
pub fn free_retracted(queues: &mut Queues, root: &Node, fact: &Fact) {
    for node in root.all() {
        (0..node.operands.len()).for_each(|side| free_newest(&mut queues[node.id], side, fact));
        if let Operator::Aperiodic { starred: true } = node.operator {
            let all = queues[node.id].iter().flat_map(|x| &x.between);
            if let Some(newest) = newest_equal(all, fact) {
                queues[node.id]
                    .iter_mut()
                    .for_each(|x| x.between.retain(|n| !n.occurrence.holds(&newest)));
            }
        }
    }
}

fn newest_equal<'e>(entries: impl Iterator<Item = &'e Entry>, fact: &Fact) -> Option<Rc<Fact>> {
    let equal =
        entries.flat_map(|it| &it.occurrence.events).filter(|it| it.content == fact.content);
    equal.max_by_key(|event| event.arrival).cloned()
}

fn free_newest(queue: &mut Vec<Entry>, side: usize, fact: &Fact) {
    if let Some(newest) = newest_equal(queue.iter().filter(|it| it.side == side), fact) {
        queue.retain(|entry| entry.side != side || !entry.occurrence.holds(&newest));
    }
}

/// The Ns that `aperiodic*` has collected wait too. Those of `without` go on blocking.
fn keep(queues: &mut Queues, root: &Node, stays: impl Fn(&Node, &Occurrence) -> bool) {
    for node in root.all() {
        queues[node.id].retain(|entry| stays(node, &entry.occurrence));
        if let Operator::Aperiodic { starred: true } = node.operator {
            for x in &mut queues[node.id] {
                x.between.retain(|n| stays(node, &n.occurrence));
            }
        }
    }
}
