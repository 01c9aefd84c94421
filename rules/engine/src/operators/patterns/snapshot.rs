//! The instances and their waiting occurrences, by rule and by values.

use std::collections::{BTreeMap, HashMap};

use rete_program::RuleId;
use rete_value::Value;

use super::Run;
use super::entry::{Entry, Queue};
use crate::matcher::{Export, OperatorStates};
use crate::network::{Detector, NodeId, TaskId, TaskKind};
use crate::output::Position;

#[derive(Default)]
struct Exported {
    /// By rule, by the values of the guard's facts, and by age among instances with equal ones.
    instances: BTreeMap<(RuleId, u64, usize), ExportedInstance>,
    /// The greatest numbers that events and entries have.
    last_event: u64,
    last_entry: u64,
}

struct ExportedInstance {
    birth: i64,
    /// Each names its node by the place of that in the expression, and has the node's columns in their
    /// order. With it are the cause of its timer, and the values that divide all queues.
    entries: Vec<(Position, Vec<Value>, Entry)>,
}

impl Run<'_, '_> {
    /// The nodes of an expression, each before its operands. A shared one may come more than once.
    pub(super) fn nodes_of(&self, root: NodeId) -> Vec<NodeId> {
        let below = self.event_node(root).operands.iter().flat_map(|it| self.nodes_of(it.node));
        [root].into_iter().chain(below).collect()
    }

    /// The instances of each detector, each with its key among those of its rule.
    fn named_instances(&self) -> Vec<(u32, TaskId, (u64, usize))> {
        let mut all = Vec::from_iter(self.own.instances.iter());
        all.sort_unstable_by_key(|(_, instance)| instance.serial);
        let mut equals = HashMap::<_, usize>::new();
        let named = all.into_iter().map(|(id, instance)| {
            let digest = self.engine.digest_of(instance.token);
            let count = equals.entry((instance.task, digest)).or_default();
            *count += 1;
            (id, instance.task, (digest, *count))
        });
        named.collect()
    }

    pub(super) fn export(&self, export: &mut Export) {
        let (exported, queues, vm) =
            (export.states.entry::<Exported>(), &self.own.queues, &self.engine.vm);
        let last_event = (self.own.numbered + vm.facts.last_serial).max(vm.stamp().sequence);
        exported.last_event = exported.last_event.max(last_event);
        exported.last_entry = exported.last_entry.max(queues.last_serial);
        let mut waiting = HashMap::<_, Vec<_>>::new();
        for (id, entry) in queues.entries.iter() {
            waiting.entry((entry.queue.instance, entry.queue.node)).or_default().push(id);
        }
        for (id, task, (digest, age)) in self.named_instances() {
            let task = self.engine.task(task);
            let (Some(rule), TaskKind::Detect(detector)) = (export.kept[task.rule], &task.kind)
            else {
                continue;
            };
            let new = ExportedInstance { birth: self.own.instances[id].birth, entries: Vec::new() };
            let instance = exported.instances.entry((rule, digest, age)).or_insert(new);
            let nodes = self.nodes_of(detector.root.node);
            for (&node, place) in nodes.iter().zip(0..) {
                let (entries, node) =
                    (waiting.get(&(detector.queues_of(id), node)), self.event_node(node));
                for id in entries.into_iter().flatten() {
                    let mut entry = queues.entries[*id].clone();
                    let partition = entry.occurrence.key(&node.partitions).cloned().collect();
                    entry.queue.node = place;
                    for tested in
                        entry.occurrence.slack.iter_mut().flat_map(|slack| &mut slack.tested)
                    {
                        *tested = nodes.iter().take_while(|&it| it != tested).count() as NodeId;
                    }
                    entry
                        .occurrence
                        .rearrange(node.columns.len(), node.columns.iter().copied().zip(0..));
                    instance.entries.push((
                        queues.causes.get(id).cloned().unwrap_or_default(),
                        partition,
                        entry,
                    ));
                }
            }
        }
    }

    pub(super) fn import(&mut self, states: &OperatorStates) {
        let Some(exported) = states.get::<Exported>() else { return };
        (self.own.numbered, self.own.queues.last_serial) =
            (exported.last_event, exported.last_entry);
        let mut filled_by = HashMap::new();
        for (id, task, (digest, age)) in self.named_instances() {
            let task = self.engine.task(task);
            if let (Some(instance), TaskKind::Detect(detector)) =
                (exported.instances.get(&(task.rule, digest, age)), &task.kind)
            {
                self.own.instances[id].birth = instance.birth;
                self.import_entries(detector, id, instance, &mut filled_by);
            }
        }
    }

    /// `filled_by` has the instance and the place that restore each shared node.
    fn import_entries(
        &mut self,
        detector: &Detector,
        id: u32,
        exported: &ExportedInstance,
        filled_by: &mut HashMap<NodeId, (u32, u32)>,
    ) {
        let nodes = self.nodes_of(detector.root.node);
        let mut entries = exported.entries.clone();
        // Serials tell nothing between partitions, which may come from different shards.
        entries.sort_by(|a, b| (a.2.round, &a.1, a.2.serial).cmp(&(b.2.round, &b.1, b.2.serial)));
        for (cause, _, mut entry) in entries {
            let (place, side) = (entry.queue.node, entry.queue.side);
            let node = self.event_node(nodes[place as usize]);
            entry.queue =
                Queue { instance: detector.queues_of(id), node: nodes[place as usize], side };
            for tested in entry.occurrence.slack.iter_mut().flat_map(|slack| &mut slack.tested) {
                *tested = nodes[*tested as usize];
            }
            entry.occurrence.rearrange(node.width, (0..).zip(node.columns.iter().copied()));
            if self.engine.groups.hold(node.owner, &entry.occurrence.values)
                && (detector.guarded
                    || *filled_by.entry(entry.queue.node).or_insert((id, place)) == (id, place))
            {
                self.own.scratch.cause = cause;
                self.enqueue(entry);
            }
        }
        self.own.scratch.cause.clear();
    }
}
