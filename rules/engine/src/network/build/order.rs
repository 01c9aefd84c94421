//! Places the terminals and the tasks of a network in the firing order.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use rete_program::Program;

use crate::network::{Network, TaskId, TaskKind};

/// A rule with `on` has a class for its detections alone, so that its turns keep their place in source
/// order. That divides the old matches of one salience and layer number into several classes.
pub(super) fn assign_classes(program: &Program, network: &mut Network) {
    let mut divisions = HashMap::new();
    let mut classes = Vec::new();
    for terminal in &network.terminals {
        let rule = &program.rules[terminal.rule];
        // What `on` or a `deffuzzy` has found cannot wait for the focus.
        let module = (!program.modules.is_empty() && !rule.repeats_events()).then_some(rule.module);
        let (place, detects) =
            ((module, Reverse(rule.salience), rule.layer_number), rule.on().is_some());
        let division: &mut u32 = divisions.entry(place).or_default();
        classes.extend([(place, 0), (place, *division + u32::from(detects))]);
        *division += 2 * u32::from(detects);
    }
    let mut sorted = classes.clone();
    sorted.sort_unstable();
    sorted.dedup();
    network.classes = sorted.len();
    let number = |class| sorted.partition_point(|other| *other < class) as u32;
    let first_of = |module: usize| number(((Some(module as u32), Reverse(i32::MAX), 0), 0));
    network.unfocused_classes = first_of(0);
    network.module_classes =
        (0..program.modules.len()).map(|it| first_of(it)..first_of(it + 1)).collect();
    let mut turns = HashMap::new();
    for (terminal, own) in network.terminals.iter_mut().zip(classes.chunks(2)) {
        (terminal.class, terminal.old_class) = (number(own[0]), number(own[1]));
        turns.insert(terminal.rule, terminal.old_class + 1);
    }
    for task in &mut network.operators.tasks {
        let rule = &program.rules[task.rule];
        task.before = match task.kind {
            TaskKind::Detect(_) => turns[&task.rule],
            _ => number(((None, Reverse(rule.layer_salience), rule.layer_number), 0)),
        };
    }
}

pub(super) fn rank_tasks(network: &mut Network) {
    let tasks = &mut network.operators.tasks;
    let mut order: Vec<_> = (0..tasks.len() as TaskId).collect();
    order.sort_by_key(|&id| {
        let task = &tasks[id as usize];
        (task.before, !matches!(task.kind, TaskKind::Detect(_)), task.layer)
    });
    let mut of_layer = HashMap::<u32, Range<u32>>::new();
    for (&id, rank) in order.iter().zip(0..) {
        let task = &mut tasks[id as usize];
        task.rank = rank;
        if !matches!(task.kind, TaskKind::Detect(_)) {
            of_layer.entry(task.layer).or_insert(rank..rank).end = rank + 1;
        }
    }
    let ranks = |layer| of_layer.get(&layer).cloned().unwrap_or_default();
    tasks.iter_mut().for_each(|task| task.catch_up = ranks(task.layer));
    network.terminals.iter_mut().for_each(|it| it.surroundings.catch_up = ranks(it.layer));
    network.operators.by_urgency = order;
}
