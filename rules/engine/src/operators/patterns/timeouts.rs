//! `(absent N X D)` on input: the Xs wait as rows, in one list by time and in one for each key.
//!
//! Nearly every X is cancelled, which then costs one look-up and no timer. An X moves to the queues
//! when it is due, or when anything but an N asks for it.

use super::Patterns;
use crate::matcher::Rows;
use rete_expr::FactId;
use rete_expr::collections::chain::{self, Links};
use rete_expr::collections::{self, Index, NONE, prefetch};
use rete_value::pack::{self, packed};
use rete_value::time::Stamp;
use rete_value::{Value, fingerprint};
use serde::{Deserialize, Serialize};

use super::Run;
use super::entry::{Entry, Queue};
use super::occurrence::{Moment, Occurrence};
use crate::network::{BOTH_LEAVES, Detector, Hook, Network, NodeId, TaskId, TaskKind, Timeout};
use crate::output::Upcoming;

#[derive(Clone, Copy)]
struct Waiting {
    time: i64,
    /// The number of its step.
    sequence: u64,
    /// Both lists have the newest first.
    by_time: Links,
    by_hash: Links,
}

packed!(struct Waiting { time, sequence, by_time, by_hash });

#[derive(Serialize, Deserialize)]
pub(super) struct Waiters {
    pub task: TaskId,
    delay: i64,
    #[serde(with = "pack::list")]
    slab: Vec<Waiting>,
    /// Those of each in turn.
    #[serde(with = "pack::list")]
    rows: Vec<Value>,
    #[serde(with = "pack::list")]
    free: Vec<u32>,
    index: Index,
    newest: u32,
    oldest: u32,
    heap_bytes: usize,
    /// The hashes of the keys that are expected, and then their newest Xs.
    #[serde(skip)]
    expected: [Vec<u32>; 2],
}

#[inline(always)]
fn key<'r>(columns: &'r [u32], row: &'r [Value]) -> impl Iterator<Item = &'r Value> + Clone {
    columns.iter().map(|&column| &row[column as usize])
}

#[inline(always)]
fn key_hash(columns: &[u32], row: &[Value]) -> u32 {
    collections::key_hash(key(columns, row))
}

/// The detector of `task`, with its timeout.
#[inline]
fn parts(network: &Network, task: TaskId) -> Option<(&Detector, &Timeout)> {
    let TaskKind::Detect(detector) = &network.operators.tasks[task as usize].kind else {
        return None;
    };
    Some((detector, detector.timeout.as_ref()?))
}

impl Waiters {
    /// One for each timeout of `network`, in the order of their tasks.
    pub fn all(network: &Network) -> Vec<Self> {
        let new = |task| {
            let (slab, rows, free, index, expected) = Default::default();
            let delay = parts(network, task)?.1.delay;
            Some(Self {
                task,
                delay,
                slab,
                rows,
                free,
                index,
                newest: NONE,
                oldest: NONE,
                heap_bytes: 0,
                expected,
            })
        };
        (0..network.operators.tasks.len() as TaskId).filter_map(new).collect()
    }

    pub fn len(&self) -> usize {
        self.slab.len() - self.free.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slab) + size_of_val(&*self.rows) + self.heap_bytes
    }

    #[inline]
    pub fn due(&self) -> Option<i64> {
        self.slab.get(self.oldest as usize).map(|oldest| oldest.time.saturating_add(self.delay))
    }

    #[inline]
    fn row(&self, shape: &Timeout, id: u32) -> &[Value] {
        &self.rows[id as usize * shape.width..][..shape.width]
    }

    /// Adds the newest X, and gives the one before it that has the same hash.
    #[inline]
    fn push(&mut self, shape: &Timeout, stamp: Stamp, row: &[Value]) -> u32 {
        let new = Waiting {
            time: stamp.time,
            sequence: stamp.sequence,
            by_time: Links::NONE,
            by_hash: Links::NONE,
        };
        let id = self.free.pop().unwrap_or_else(|| {
            self.slab.push(new);
            self.rows.resize(self.rows.len() + shape.width, Value::VOID);
            self.slab.len() as u32 - 1
        });
        self.slab[id as usize] = new;
        for (cell, value) in self.rows[id as usize * shape.width..].iter_mut().zip(row) {
            self.heap_bytes += value.heap_bytes();
            *cell = value.clone();
        }
        chain::link(
            &mut self.slab,
            |it| &mut it.by_time,
            std::mem::replace(&mut self.newest, id),
            id,
        );
        self.oldest = if self.oldest == NONE { id } else { self.oldest };
        let before = self.index.replace(key_hash(&shape.opens.1, row), id);
        chain::link(&mut self.slab, |it| &mut it.by_hash, before, id);
        before
    }

    #[inline]
    fn remove(&mut self, shape: &Timeout, id: u32) {
        if id == self.oldest {
            self.oldest = self.slab[id as usize].by_time.previous;
        }
        self.newest =
            chain::unlink(&mut self.slab, |it| &mut it.by_time, id).unwrap_or(self.newest);
        if let Some(head) = chain::unlink(&mut self.slab, |it| &mut it.by_hash, id) {
            self.index.reset(key_hash(&shape.opens.1, self.row(shape, id)), head);
        }
        if self.heap_bytes > 0 {
            let row = self.rows[id as usize * shape.width..][..shape.width].iter_mut();
            self.heap_bytes -= row.map(|value| std::mem::take(value).heap_bytes()).sum::<usize>();
        }
        self.free.push(id);
    }

    /// Removes the Xs from `next` on that the N `row` of this time cancels.
    #[inline]
    fn cancel(
        &mut self,
        shape: &Timeout,
        mut next: u32,
        row: &[Value],
        (time, sequence): (i64, u64),
    ) {
        while let Some(&x) = self.slab.get(next as usize) {
            let same_key =
                key(&shape.opens.1, self.row(shape, next)).eq(key(&shape.cancels.1, row));
            if same_key && x.time <= time && x.sequence < sequence {
                self.remove(shape, next);
            }
            next = x.by_hash.next;
        }
    }

    /// Lets an event of this step and time wait as an X, and cancel as an N. Tells whether it could cancel.
    #[inline(always)]
    fn take(
        &mut self,
        shape: &Timeout,
        [waits, cancels]: [bool; 2],
        (stamp, time): (Stamp, i64),
        row: &[Value],
    ) -> bool {
        let before = waits.then(|| self.push(shape, stamp, row));
        let cancels = cancels && key(&shape.cancels.1, row).all(|value| *value != Value::NIL);
        if cancels {
            let first = before.unwrap_or_else(|| self.index.first(key_hash(&shape.cancels.1, row)));
            self.cancel(shape, first, row, (time, stamp.sequence));
        }
        cancels
    }

    pub fn expect(&mut self, network: &Network, changes: Upcoming) {
        let Some((_, shape)) = parts(network, self.task) else { return };
        let [hashes, found] = &mut self.expected;
        for x in found.drain(..).filter_map(|id| self.slab.get(id as usize)) {
            prefetch(&self.slab, x.by_time.previous as usize);
            prefetch(&self.slab, x.by_time.next as usize);
        }
        for id in hashes.drain(..).map(|hash| self.index.first(hash)) {
            prefetch(&self.slab, id as usize);
            prefetch(&self.rows, id as usize * shape.width);
            found.push(id);
        }
        let cancelling =
            network.operators.nodes[shape.cancels.0 as usize].leaf.as_ref().map(|it| it.template);
        let keys = changes
            .filter(|it| Some(it.0) == cancelling)
            .map(|it| key_hash(&shape.cancels.1, it.1));
        hashes.extend(keys.take_while(|&hash| self.index.prefetch(hash)));
    }
}

impl Timeout {
    /// Whether the events of `tap` are Xs, and whether they are Ns.
    #[inline]
    fn roles(&self, tap: Hook) -> [bool; 2] {
        [&self.opens, &self.cancels].map(|it| [BOTH_LEAVES, it.0].contains(&tap.part))
    }
}

impl Patterns {
    #[inline]
    fn waiters(&mut self, task: TaskId) -> &mut Waiters {
        let at = self.timeouts.partition_point(|it| it.task < task);
        &mut self.timeouts[at]
    }

    /// Whether an X with the key of the N `row` has moved to the queues.
    #[inline]
    fn is_queued(&self, (detector, shape): (&Detector, &Timeout), row: &[Value]) -> bool {
        let queue = Queue { instance: NONE, node: detector.root.node, side: 0 };
        self.queues.has_any(queue, key(&shape.cancels.1, row))
    }

    /// How many of `rows` concern the waiting Xs alone, and come before the first of them is due.
    pub(super) fn quiet_rows(&self, network: &Network, tap: Hook, rows: Rows) -> usize {
        let Some(parts) = parts(network, tap.task) else { return 0 };
        let (due, [_, cancels]) = (rows.start().saturating_add(parts.1.delay), parts.1.roles(tap));
        rows.before(due).count_while(|it| !(cancels && self.is_queued(parts, it.values)))
    }

    pub(super) fn wait_and_cancel(&mut self, network: &Network, tap: Hook, rows: Rows) {
        let Some((_, shape)) = parts(network, tap.task) else { return };
        let (waiters, roles) = (self.waiters(tap.task), shape.roles(tap));
        rows.iter()
            .for_each(|it| _ = waiters.take(shape, roles, (it.stamp, it.stamp.time), it.values));
    }
}

impl Run<'_, '_> {
    /// Lets an event open and cancel without the queues. Gives the leaves at which those must see it too.
    #[inline]
    pub(super) fn take_for_timeout(&mut self, tap: Hook, fact: FactId) -> [Option<NodeId>; 2] {
        let Some((detector, shape)) = parts(self.engine.network, tap.task) else {
            return [Some(tap.part), None];
        };
        let ([opens, cancels], engine) = (shape.roles(tap), &*self.engine);
        let (row, stamp) = (engine.vm.row(fact), engine.vm.stamp());
        let time = if engine.work.is_late { engine.vm.event_time(fact) } else { stamp.time };
        let waits = opens && !engine.work.is_late && !engine.is_observed();
        let cancels = self.own.waiters(tap.task).take(shape, [waits, cancels], (stamp, time), row);
        let is_queued = cancels && self.own.is_queued((detector, shape), row);
        [(opens && !waits).then_some(shape.opens.0), is_queued.then_some(shape.cancels.0)]
    }

    /// Moves the Xs that are due by `time` to the queues.
    #[inline]
    pub(super) fn queue_timeouts(&mut self, time: i64) {
        for at in 0..self.own.timeouts.len() {
            while self.own.timeouts[at].due().is_some_and(|due| due <= time) {
                self.queue_oldest(at);
            }
        }
    }

    fn queue_oldest(&mut self, at: usize) {
        let (network, waiters) = (self.engine.network, &mut self.own.timeouts[at]);
        let (detector, shape) = parts(network, waiters.task).expect("it is that of a timeout");
        let node = &network.operators.nodes[shape.opens.0 as usize];
        let leaf = node.leaf.as_ref().expect("the X of a timeout is a pattern");
        let (Waiting { time, sequence, .. }, row) =
            (waiters.slab[waiters.oldest as usize], waiters.row(shape, waiters.oldest));
        let (round, mut values) = (Stamp::input(time, sequence), vec![Value::VOID; node.width]);
        leaf.binds.iter().for_each(|&(from, to)| values[to as usize] = row[from as usize].clone());
        node.marker.into_iter().for_each(|marker| values[marker as usize] = Value::TRUE);
        let lifetime = self.engine.program.lifetime(leaf.template);
        let (start, expires) =
            (Moment::point(time, round), lifetime.map_or(i64::MAX, |it| time.saturating_add(it)));
        let events = [(fingerprint(leaf.seed, row), sequence)].into_iter().collect();
        let occurrence = Occurrence { start, end: start, expires, values, events, slack: None };
        let mut entry =
            Entry::new(Queue { instance: NONE, node: detector.root.node, side: 0 }, occurrence);
        (entry.due, entry.round) = (time.saturating_add(shape.delay), round);
        waiters.remove(shape, waiters.oldest);
        self.enqueue_as_dated(entry);
    }
}
