//! Finds the templates whose events can reach their operators without becoming facts.

use rete_program::{Op, Program, Special, TemplateId, TemplateKind};
use rete_value::functions::Comparison;

use crate::network::{
    Aggregation, Alpha, Bypass, Checks, Computation, Formulas, Hook, Network, OutletId, Target,
    TaskKind,
};

pub(super) fn plan(program: &Program, network: &mut Network) {
    // A live program traces each fact, to tell whether a late one counts.
    if !program.takes_shortcuts() || program.is_live || network.keeps_all {
        return;
    }
    for shape in &mut network.operators.aggregations {
        let is_quiet = !shape.is_replaced && (shape.window.closes() || shape.followers.is_empty());
        shape.columns = columns(&shape.values).filter(|_| is_quiet);
    }
    for id in 0..network.entries.len() {
        network.entries[id].bypass = bypass(program, network, id as TemplateId);
    }
}

/// The column of each formula, if all are whole fields.
fn columns(formulas: &Formulas) -> Option<Vec<u32>> {
    let column = |computation: &Computation| match computation {
        Computation::Field(cell) => Some(cell.column),
        Computation::Code(..) => None,
    };
    formulas.each.iter().map(|formula| column(&formula.computation)).collect()
}

fn bypass(program: &Program, network: &Network, id: TemplateId) -> Option<Bypass> {
    let (template, entry) = (program.template(id), &network.entries[id as usize]);
    let is_instant = template.timing?.since.is_none();
    if !entry.transient || !entry.fallbacks.is_empty() || template.kind != TemplateKind::Slots {
        return None;
    }
    let takes_rows = |tap: Hook| match &network.operators.tasks[tap.task as usize].kind {
        TaskKind::Detect(detector) => detector.timeout.is_some(),
        _ => matches!(
            network.operators.aggregation_of(tap.task),
            Some((.., Aggregation { columns: Some(_), .. }))
        ),
    };
    let has_preview = |tap: Hook| match &network.operators.tasks[tap.task as usize].kind {
        TaskKind::Detect(detector) => {
            let root = &network.operators.nodes[detector.root.node as usize];
            is_instant && root.is_plain_leaf() && can_preview(network, detector.outlet, false)
        }
        _ => false,
    };
    let mut bypass = Bypass::default();
    for &id in entry.index.unindexed()? {
        let alpha = &network.alphas[id as usize];
        let taps = network.outlets[alpha.outlet as usize].iter().map(|target| match *target {
            Target::Tap(tap) if takes_rows(tap) || has_preview(tap) => Some(tap),
            _ => None,
        });
        match taps
            .collect::<Option<Vec<_>>>()
            .filter(|_| is_bare(alpha) && alpha.checks.list.is_empty())
        {
            None if alpha.screen.is_open() => return None,
            None => bypass.screens.push(alpha.screen),
            Some(taps) => taps.into_iter().for_each(|tap| match takes_rows(tap) {
                true => bypass.taps.push((id, tap)),
                false => bypass.previews.push((id, tap.task)),
            }),
        }
    }
    // An N cancels only the Xs before it, but all of those must be there.
    bypass.taps.sort_by_key(|(_, tap)| match &network.operators.tasks[tap.task as usize].kind {
        TaskKind::Detect(detector) => {
            detector.timeout.as_ref().is_some_and(|it| it.cancels.0 == tap.part)
        }
        _ => false,
    });
    Some(bypass)
}

/// Whether all that a fact does in `alpha` is to go to its outlet.
fn is_bare(alpha: &Alpha) -> bool {
    alpha.sequences.is_empty() && alpha.memories.is_empty() && !alpha.has_timers && !alpha.emits
}

/// Whether only aggregates and simple tests stand between `outlet` and its memories, with a test on each way.
fn can_preview(network: &Network, outlet: OutletId, is_tested: bool) -> bool {
    network.outlets[outlet as usize].iter().all(|target| match target {
        Target::Store(_) => is_tested,
        Target::Tap(_) => false,
        Target::Filter(checks, next) => are_simple(checks) && can_preview(network, *next, true),
        Target::Ask(asked) => {
            let Some((query, ..)) = network.operators.aggregation_of(asked.task) else {
                return false;
            };
            let fits = |&alpha: &u32| {
                let Alpha { sequences, checks, constants, .. } = &network.alphas[alpha as usize];
                let is_tested = is_tested || !checks.list.is_empty() || !constants.is_empty();
                sequences.is_empty()
                    && are_simple(checks)
                    && can_preview(network, asked.outlet, is_tested)
            };
            columns(&asked.key).is_some()
                && network.entries[query.results as usize].alphas.iter().all(fits)
        }
    })
}

/// Whether they only compare and compute with fields, so that they need no fact and spend no budget.
fn are_simple(checks: &Checks) -> bool {
    let is_simple = |op: &Op| match op {
        Op::Const(_) | Op::Field { .. } | Op::Special(Special::And | Special::Or) => true,
        Op::Builtin(it) => {
            Comparison::named(it.name).is_some()
                || ["eq", "neq", "not", "+", "-", "*", "/", "abs"].contains(&it.name)
        }
        _ => false,
    };
    checks.list.iter().all(|check| {
        check.salt.is_none()
            && check.source.as_ref().is_some_and(|it| !it.expr.any(&|op| !is_simple(op)))
    })
}
