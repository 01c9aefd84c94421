//! `(seq X (repeat ... Y))`, where the tests of Y use the variables of X.
//!
//! Each X has a run of its own: the Ys that have come while it waited, and that pass their tests with it.
//! The Ys wait once for all Xs, and a run is worked out when a Y may end it.

use rete_program::{Context, Operator};
use rete_value::Value;

use super::Run;
use super::entry::{Entry, EntryId};
use super::occurrence::Occurrence;
use super::pass::Site;
use super::queues::Cursor;

impl Run<'_, '_> {
    /// Takes the new Ys of the `seq` at `site`. Tells whether one has been used up.
    pub(super) fn extend_relative_runs(
        &mut self,
        site: Site,
        spent: bool,
        out: &mut Vec<Occurrence>,
    ) -> bool {
        let id = site.node.operands[1].node;
        let (inner, mut is_used) = (Site { id, node: self.event_node(id), ..site }, false);
        for y in self.arrivals(inner, 0, spent) {
            let xs = self.queues().oldest(site.queue(0), y.key(&site.node.key));
            let xs = Vec::from_iter(self.own.queues.rest(xs));
            self.drop_unwanted(inner, &y, xs.first().map_or(u64::MAX, |&x| self.entry(x).serial));
            self.enqueue(Entry::new(inner.queue(0), y.clone()));
            let ys = self.queues().oldest(inner.queue(0), y.key(&inner.node.key));
            let (mut used_xs, mut used_ys) = (Vec::new(), Vec::new());
            for x in xs {
                if site.node.context == Context::Chronicle && !used_xs.is_empty() {
                    break;
                }
                let Some(parts) = self.run_after(inner, x, &ys) else { continue };
                let all = Vec::from_iter(parts.iter().map(|&it| &self.entry(it).occurrence));
                let (run, mut passed) =
                    (Occurrence::run(&all, all.len(), &inner.node.operands[0].own), Vec::new());
                if self.give(inner, run, &mut passed)
                    && let Some(mut both) = self.entry(x).occurrence.join(&passed[0])
                    && self.cut_to_fit(site, &mut both)
                    && self.passes_deferred(site, 0, &both)
                    && self.give(site, both, out)
                {
                    used_xs.extend(site.node.context.uses_up().then_some(x));
                    used_ys.extend(
                        parts.into_iter().filter(|_| inner.node.context == Context::Chronicle),
                    );
                }
            }
            is_used |= !used_xs.is_empty();
            used_ys.sort_unstable();
            used_ys.dedup();
            used_xs.into_iter().chain(used_ys).for_each(|it| _ = self.queues().remove(it));
        }
        is_used
    }

    /// Removes the Ys with the key of `like` that came before the serial of the oldest X.
    fn drop_unwanted(&mut self, inner: Site, like: &Occurrence, oldest: u64) {
        let mut ys = self.queues().oldest(inner.queue(0), like.key(&inner.node.key));
        while let Some(y) =
            self.queues().next(&mut ys).filter(|&y| self.own.queues.entries[y].serial < oldest)
        {
            self.queues().remove(y);
        }
    }

    /// The run of `x` that the newest of `ys` ends, oldest first, if that is long enough.
    fn run_after(&mut self, inner: Site, x: EntryId, ys: &Cursor) -> Option<Vec<EntryId>> {
        let Operator::Repeat { min, max } = inner.node.operator else { return None };
        let (mut next, mut run, mut later) =
            (self.own.queues.newest(ys).map(|it| it.0), Vec::new(), None::<Vec<Value>>);
        while let Some(y) =
            next.filter(|&y| run.len() < max && self.entry(y).serial > self.entry(x).serial)
        {
            self.engine.vm.spend_turn().ok()?;
            next = self.own.queues.before(y, ys);
            let (first, second) = (&self.entry(x).occurrence, &self.entry(y).occurrence);
            let both = first.precedes(second).then(|| first.join(second)).flatten();
            let Some(both) = both.filter(|both| self.passes_deferred(inner, 0, both)) else {
                (!run.is_empty()).then_some(())?;
                continue;
            };
            if let Some((test, later)) = inner.node.run_test.as_ref().zip(later.as_ref()) {
                let values = Vec::from_iter(
                    later.iter().zip(&both.values).flat_map(|(now, before)| [now, before]).cloned(),
                );
                if !self.holds(inner, &values, [test].into_iter()) {
                    break;
                }
            }
            run.push(y);
            later = Some(both.values);
        }
        run.reverse();
        (run.len() >= min).then_some(run)
    }
}
