//! Keeps one instance for each match of the conditions before an `on`.

use hashbrown::HashMap;
use rete_expr::Side;
use rete_expr::collections::{NONE, Values};
use rete_program::{Instant, Operator};
use rete_value::Value;
use rete_value::functions::expected;
use rete_value::pack;
use rete_value::time::{NO_TIME, SECOND, to_nanos};
use serde::{Deserialize, Serialize};

use super::Run;
use super::entry::{Entry, Queue};
use super::occurrence::{Moment, Occurrence};
use crate::matcher::TokenId;
use crate::network::{Detector, NodeId, TaskId};

#[derive(Serialize, Deserialize)]
pub(super) struct Instance {
    pub task: TaskId,
    pub token: TokenId,
    pub serial: u64,
    /// It sees no event that starts before this.
    pub birth: i64,
    /// Those of the guard's variables.
    #[serde(with = "pack::list")]
    pub values: Values,
}

pub(super) fn watch(task: TaskId, leaf: NodeId) -> u64 {
    u64::from(task) << 32 | u64::from(leaf)
}

impl Detector {
    /// The owner of the queues of `instance`. Without a guard they have none, so rules can share them.
    #[inline]
    pub(super) fn queues_of(&self, instance: u32) -> u32 {
        if self.guarded { instance } else { NONE }
    }
}

impl Run<'_, '_> {
    /// Starts instances for the `new` matches and ends those that have lost theirs, unless one with
    /// the same values takes over.
    pub(super) fn follow_guard(
        &mut self,
        id: TaskId,
        detector: &Detector,
        new: &mut [TokenId],
        ended: &mut [u32],
    ) {
        let instances = &self.own.instances;
        ended.sort_unstable_by_key(|&it| std::cmp::Reverse(instances[it].serial));
        let mut vacant = HashMap::<Values, Vec<u32>>::new();
        for &instance in &*ended {
            vacant.entry(instances[instance].values.clone()).or_default().push(instance);
        }
        ended.iter().for_each(|&it| self.own.instances[it].token = NONE);
        new.sort_by(|&a, &b| self.engine.judge().break_tie(a, b));
        for &token in &*new {
            self.engine.load(token, detector.level, Side::Conditions);
            let values: Values =
                detector.guard.iter().map(|&it| self.engine.vm.field(it).clone()).collect();
            let heir = vacant.get_mut(&values).and_then(Vec::pop);
            let instance = heir.unwrap_or_else(|| self.start_instance(id, detector, values, token));
            self.own.instances[instance].token = token;
            self.engine.state.tokens[token].link = instance;
        }
        for &instance in &*ended {
            if self.own.instances[instance].token == NONE {
                self.set_watching(detector, instance, false);
                self.queues().remove_instance(instance);
                self.own.instances.remove(instance);
            }
        }
    }

    fn start_instance(
        &mut self,
        task: TaskId,
        detector: &Detector,
        values: Values,
        token: TokenId,
    ) -> u32 {
        let birth = if detector.guarded { self.engine.vm.time() } else { NO_TIME };
        let own = &mut *self.own;
        own.started += 1;
        let id = own.instances.add(Instance { task, token, serial: own.started, birth, values });
        self.set_watching(detector, id, true);
        if self.engine.work.replay.is_none() && !detector.instants.is_empty() {
            if self.engine.network.places_output {
                self.engine.place_match(token, self.own.scratch.cause.tag(0));
            }
            detector.instants.iter().for_each(|&node| self.await_instant(detector, id, node));
            self.own.scratch.cause.clear();
        }
        id
    }

    fn set_watching(&mut self, detector: &Detector, id: u32, watches: bool) {
        let leaves = &self.event_node(detector.root.node).leaves;
        let own = &mut *self.own;
        let Instance { task, values, .. } = &own.instances[id];
        own.running.resize(own.running.len().max(*task as usize + 1), 0);
        own.sole.resize(own.running.len(), NONE);
        own.sole[*task as usize] = id;
        let running = &mut own.running[*task as usize];
        *running = if watches { *running + 1 } else { *running - 1 };
        for &node in leaves {
            let Some(leaf) = &self.engine.network.operators.nodes[node as usize].leaf else {
                continue;
            };
            let key = leaf.guards.iter().map(|&(_, variable)| &values[variable]);
            let set = own.watchers.find_or_add(watch(*task, node), key, Default::default);
            if watches {
                own.watchers[set].insert(id);
            } else if own.watchers[set].remove(&id) && own.watchers[set].is_empty() {
                own.watchers.remove(set);
            }
        }
    }

    /// Sets the timer of an `at`, unless its time has passed. The guard is in the registers.
    fn await_instant(&mut self, detector: &Detector, instance: u32, id: NodeId) {
        let node = self.event_node(id);
        let due = match node.operator {
            Operator::At(Instant::Fixed(time)) => time,
            Operator::At(Instant::Guard(variable)) => {
                let value = self.engine.vm.field(detector.guard[variable]);
                if *value == Value::NIL {
                    return;
                }
                let Some(time) = value.as_number().and_then(|it| to_nanos(it, SECOND)) else {
                    self.engine.vm.fail(node.span, expected("a time in seconds", value));
                    return self.engine.task_failed(
                        node.task,
                        detector.level,
                        false,
                        "it never comes",
                    );
                };
                time
            }
            _ => return,
        };
        if due >= self.engine.vm.time() {
            let (start, values) =
                (Moment::point(due, self.engine.vm.stamp()), vec![Value::VOID; node.width]);
            let occurrence = Occurrence {
                start,
                end: start,
                expires: i64::MAX,
                values,
                events: Default::default(),
                slack: None,
            };
            let instance = detector.queues_of(instance);
            let mut entry = Entry::new(Queue { instance, node: id, side: 0 }, occurrence);
            entry.due = due;
            self.enqueue(entry);
        }
    }
}
