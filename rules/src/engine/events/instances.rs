//! Keeps one instance for each match of the conditions before an `on`.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::occurrence::{Moment, Occurrence};
use super::queues::{Entry, Queue};
use crate::engine::table::Values;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE, Side};
use crate::functions::expected;
use crate::network::{Detector, DutyId, NodeId};
use crate::pack;
use crate::program::{Instant, Operator};
use crate::time::{NO_TIME, SECOND, to_nanos};
use crate::value::Value;

#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct Instance {
    pub duty: DutyId,
    pub token: TokenId,
    pub serial: u64,
    /// It sees no event that starts before this.
    pub birth: i64,
    /// Those of the guard's variables.
    #[serde(with = "pack::list")]
    pub values: Values,
}

pub(super) fn watch(duty: DutyId, leaf: NodeId) -> u64 {
    u64::from(duty) << 32 | u64::from(leaf)
}

impl Detector {
    /// The owner of the queues of `instance`. Without a guard they have none, so rules can share them.
    #[inline]
    pub(in crate::engine) fn queues_of(&self, instance: u32) -> u32 {
        if self.guarded { instance } else { NONE }
    }
}

impl Engine<'_> {
    /// Starts instances for the `new` matches and ends those that have lost theirs, unless one with
    /// the same values takes over.
    pub(super) fn follow_guard(
        &mut self,
        id: DutyId,
        detector: &Detector,
        new: &mut [TokenId],
        ended: &mut [u32],
    ) {
        let instances = &self.state.operators.graphs.instances;
        ended.sort_unstable_by_key(|&it| std::cmp::Reverse(instances[it].serial));
        let mut vacant = HashMap::<Values, Vec<u32>>::new();
        for &instance in &*ended {
            vacant.entry(instances[instance].values.clone()).or_default().push(instance);
        }
        ended.iter().for_each(|&it| self.state.operators.graphs.instances[it].token = NONE);
        new.sort_by(|&a, &b| self.judge().break_tie(a, b));
        for &token in &*new {
            self.load(token, detector.level, Side::Conditions);
            let values: Values = detector.guard.iter().map(|&it| self.field(it).clone()).collect();
            let heir = vacant.get_mut(&values).and_then(Vec::pop);
            let instance = heir.unwrap_or_else(|| self.start_instance(id, detector, values, token));
            self.state.operators.graphs.instances[instance].token = token;
            self.state.tokens[token].link = instance;
        }
        for &instance in &*ended {
            if self.state.operators.graphs.instances[instance].token == NONE {
                self.set_watching(detector, instance, false);
                self.queues().remove_instance(instance);
                self.state.operators.graphs.instances.remove(instance);
            }
        }
    }

    fn start_instance(
        &mut self,
        duty: DutyId,
        detector: &Detector,
        values: Values,
        token: TokenId,
    ) -> u32 {
        let birth = if detector.guarded { self.time() } else { NO_TIME };
        let graphs = &mut self.state.operators.graphs;
        graphs.started += 1;
        let id =
            graphs.instances.add(Instance { duty, token, serial: graphs.started, birth, values });
        self.set_watching(detector, id, true);
        if self.state.work.replay.is_none() {
            detector.instants.iter().for_each(|&node| self.await_instant(detector, id, node));
        }
        id
    }

    fn set_watching(&mut self, detector: &Detector, id: u32, watches: bool) {
        let leaves = &self.event_node(detector.root.node).leaves;
        let graphs = &mut self.state.operators.graphs;
        let Instance { duty, values, .. } = &graphs.instances[id];
        graphs.running.resize(graphs.running.len().max(*duty as usize + 1), 0);
        graphs.sole.resize(graphs.running.len(), NONE);
        graphs.sole[*duty as usize] = id;
        let running = &mut graphs.running[*duty as usize];
        *running = if watches { *running + 1 } else { *running - 1 };
        for &node in leaves {
            let Some(leaf) = &self.network.operators.nodes[node as usize].leaf else { continue };
            let key = leaf.guards.iter().map(|&(_, variable)| &values[variable]);
            let set = graphs.watchers.find_or_add(watch(*duty, node), key, Default::default);
            if watches {
                graphs.watchers[set].insert(id);
            } else if graphs.watchers[set].remove(&id) && graphs.watchers[set].is_empty() {
                graphs.watchers.remove(set);
            }
        }
    }

    /// Sets the timer of an `at`, unless its time has passed. The guard is in the registers.
    fn await_instant(&mut self, detector: &Detector, instance: u32, id: NodeId) {
        let node = self.event_node(id);
        let due = match node.operator {
            Operator::At(Instant::Fixed(time)) => time,
            Operator::At(Instant::Guard(variable)) => {
                let value = self.field(detector.guard[variable]);
                if *value == Value::NIL {
                    return;
                }
                let Some(time) = value.as_number().and_then(|it| to_nanos(it, SECOND)) else {
                    self.fail(node.span, expected("a time in seconds", value));
                    return self.duty_failed(node.duty, detector.level, false, "it never comes");
                };
                time
            }
            _ => return,
        };
        if due >= self.time() {
            let (start, values) = (Moment::point(due, self.stamp()), vec![Value::VOID; node.width]);
            let occurrence = Occurrence {
                start,
                end: start,
                expires: i64::MAX,
                values,
                events: Default::default(),
            };
            let instance = detector.queues_of(instance);
            let mut entry = Entry::new(Queue { instance, node: id, side: 0 }, occurrence);
            entry.due = due;
            self.enqueue(entry);
        }
    }
}
