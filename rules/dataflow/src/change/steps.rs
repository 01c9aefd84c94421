//! The steps of a change of rules that are the same whether the state is read at once or in passes.

use std::sync::Arc;

use rete_engine::Snapshot;
use rete_value::time::Stamp;

use super::backfill::Filling;
use super::compare::Comparison;
use super::convert::Converter;
use super::gather::{Gatherer, Precedes};
use super::gist::{self, Gist};
use super::rebuild::Builder;
use super::summary::Summary;
use crate::actor::{Handover, Held};
use crate::plan::Plan;

/// Fails if no state can be carried from one to the other.
pub(super) fn compare_plans<'a>(old: &'a Plan, new: &'a Plan) -> Result<Comparison<'a>, String> {
    if !old.spec.is_changeable() || !new.spec.is_changeable() {
        return Err("only the rules of a deployed program can be changed".to_owned());
    }
    if old.program.is_sequential() || new.program.is_sequential() {
        return Err("the state of a program with modules cannot be carried over, as matches wait for the focus".to_owned());
    }
    Ok(Comparison::new(&old.program, &new.program))
}

pub(super) struct Change<'a> {
    pub old: &'a Arc<Plan>,
    pub new: &'a Arc<Plan>,
    pub comparison: &'a Comparison<'a>,
    pub converter: Converter<'a>,
    /// The one in which it takes effect.
    pub step: Stamp,
    /// Those that are new.
    pub deffacts: Vec<Held>,
}

impl<'a> Change<'a> {
    pub fn new(
        (old, new): (&'a Arc<Plan>, &'a Arc<Plan>),
        comparison: &'a Comparison<'a>,
        step: Stamp,
    ) -> Self {
        let converter = Converter::new(&old.program, &new.program);
        Self { old, new, comparison, deffacts: converter.new_deffacts(), converter, step }
    }

    /// Converts what waits in the gate, and works out what all new matchers share.
    pub fn begin(
        &self,
        handover: &mut Handover,
        gists: Vec<Gist>,
        filling: &Filling,
        summary: &mut Summary,
    ) -> Builder<'a> {
        let &Self { old, new, comparison, ref converter, step, .. } = self;
        summary.deffacts = self.deffacts.len();
        summary.held = handover.retain_held(|held| {
            let name = &old.program.template(held.template).name;
            converter.note_lost_values(held.template, &held.row, summary);
            let converted = converter.held(held, comparison, new, step);
            converted.map_err(|why| summary.drop("waiting record", name, why)).is_ok()
        });
        handover.retain_tables(|held| converter.held(held, comparison, new, step).is_ok());
        Builder {
            globals: gist::new_globals(old, &gists, comparison, summary),
            eras: gist::births(old, &gists, comparison, &filling.backfill.rules),
            frontier: handover.frontier_at(step),
            partials: new.actors().iter().map(|_| Default::default()).collect(),
            old,
            new,
            gists,
        }
    }

    /// What has been gathered, under the new templates.
    pub fn convert(&self, gatherer: Gatherer, summary: &mut Summary) -> (Snapshot, Precedes) {
        let (mut snapshot, precedes) = gatherer.snapshot(summary);
        self.converter.snapshot(&mut snapshot, self.comparison, self.new, self.step, summary);
        (snapshot, precedes)
    }
}
