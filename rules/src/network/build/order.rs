//! Places the terminals and the duties of a network in the firing order.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use crate::network::{DutyId, Network, Task};
use crate::program::Program;

/// A rule with `on` has a class for its detections alone, so that its turns keep their place in source
/// order. That divides the old matches of one salience and layer number into several classes.
pub(super) fn assign_classes(program: &Program, network: &mut Network) {
    let mut divisions = HashMap::new();
    let mut classes = Vec::new();
    for terminal in &network.terminals {
        let rule = &program.rules[terminal.rule];
        let (place, detects) = ((Reverse(rule.salience), rule.layer_number), rule.on().is_some());
        let division: &mut u32 = divisions.entry(place).or_default();
        classes.extend([(place, 0), (place, *division + u32::from(detects))]);
        *division += 2 * u32::from(detects);
    }
    let mut sorted = classes.clone();
    sorted.sort_unstable();
    sorted.dedup();
    network.classes = sorted.len();
    let number = |class| sorted.partition_point(|other| *other < class) as u32;
    let mut turns = HashMap::new();
    for (terminal, own) in network.terminals.iter_mut().zip(classes.chunks(2)) {
        (terminal.class, terminal.old_class) = (number(own[0]), number(own[1]));
        turns.insert(terminal.rule, terminal.old_class + 1);
    }
    for duty in &mut network.operators.duties {
        let rule = &program.rules[duty.rule];
        duty.before = match duty.task {
            Task::Detect(_) => turns[&duty.rule],
            _ => number(((Reverse(rule.layer_salience), rule.layer_number), 0)),
        };
    }
}

pub(super) fn rank_duties(network: &mut Network) {
    let duties = &mut network.operators.duties;
    let mut order: Vec<_> = (0..duties.len() as DutyId).collect();
    order.sort_by_key(|&id| {
        let duty = &duties[id as usize];
        (duty.before, !matches!(duty.task, Task::Detect(_)), duty.layer)
    });
    let mut of_layer = HashMap::<u32, Range<u32>>::new();
    for (&id, rank) in order.iter().zip(0..) {
        let duty = &mut duties[id as usize];
        duty.rank = rank;
        if !matches!(duty.task, Task::Detect(_)) {
            of_layer.entry(duty.layer).or_insert(rank..rank).end = rank + 1;
        }
    }
    let ranks = |layer| of_layer.get(&layer).cloned().unwrap_or_default();
    duties.iter_mut().for_each(|duty| duty.catch_up = ranks(duty.layer));
    network.terminals.iter_mut().for_each(|it| it.surroundings.catch_up = ranks(it.layer));
    network.operators.by_urgency = order;
}
