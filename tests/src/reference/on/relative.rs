//! `(seq X (repeat ... Y))`, where the tests of Y use the variables of X, so that each X has its own run.

use std::rc::Rc;

use super::contexts::{Candidate, most};
use super::expression::{Node, Operator};
use super::history::{Choice, Dated};
use super::meaning::Present;
use super::occurrence::Occurrence;
use crate::reference::functions::Pure;
use crate::reference::variables;

impl Node {
    /// Whether it is a `repeat` with a test that needs more than its own operand binds.
    pub fn is_relative(&self) -> bool {
        let Operator::Repeat { test, .. } = &self.operator else { return false };
        let operand = &self.operands[0];
        let tests = operand.all().into_iter().flat_map(|it| &it.tests).map(|it| &**it).chain(test);
        tests.flat_map(variables::in_form).any(|name| !operand.visible.contains(&name))
    }
}

impl Present<'_> {
    /// Offers each new Y to the Xs that wait at the `seq`. Tells whether that has used up any.
    pub fn relative_runs(&mut self, seq: &Node, is_used: bool) -> bool {
        let (repeat, mut has_matched) = (&seq.operands[1], false);
        for y in self.occurrences(&repeat.operands[0], is_used) {
            let (mut used, mut matches) = (Vec::new(), 0);
            for x in self.history.waiting(seq, 0, &self.clock) {
                let run = if matches < most(seq) { self.run_after(seq, &x, &y) } else { None };
                let Some((parts, whole)) = run else { continue };
                let both = whole
                    .tested_by(repeat, self.failed)
                    .and_then(|run| x.occurrence.join(&run, &self.history.earlier));
                let both = both
                    .filter(|it| it.lasts_at_most(seq.within))
                    .map(|it| it.cut_old(seq, it.end.time, &self.clock));
                let Some(whole) = both.and_then(|it| it.tested(Some(&seq.visible), self.failed))
                else {
                    continue;
                };
                if self.admit(seq, Candidate { parts: vec![y.clone(), x], whole }) {
                    used.extend(parts);
                    matches += 1;
                }
            }
            has_matched |= matches > 0;
            self.history.choices[repeat.id].push(Choice { by: y, xs: used });
        }
        has_matched && seq.context.uses_up()
    }

    /// The Ys of the run of `x` that `last` ends, and all of them as one, if there are enough.
    fn run_after(
        &mut self,
        seq: &Node,
        x: &Dated,
        last: &Dated,
    ) -> Option<(Vec<Rc<Dated>>, Occurrence)> {
        let repeat = &seq.operands[1];
        let Operator::Repeat { min, max, by, test } = &repeat.operator else { return None };
        let mut run: Vec<(Rc<Dated>, Occurrence)> = Vec::new();
        for y in self.history.waiting(repeat, 0, &self.clock) {
            let is_candidate = (x.serial..=last.serial).contains(&y.serial)
                && repeat.have_one_key(&y.occurrence, &last.occurrence)
                && x.occurrence.precedes(&y.occurrence);
            let own = Occurrence { pending: Vec::new(), ..x.occurrence.clone() };
            let both = own.join(&y.occurrence, &self.history.earlier).filter(|_| is_candidate);
            let Some(both) = both.and_then(|it| it.tested(None, self.failed)) else { continue };
            if let (Some(test), Some((_, before))) = (test, run.last()) {
                let [now, before] = [&both, before].map(|it| it.bindings_of(&seq.visible));
                if !(Pure { bindings: &now, previous: Some(&before) }).holds(test, self.failed) {
                    run.clear();
                }
            }
            run.push((y, both));
        }
        let run = Vec::from_iter(run.drain(run.len().saturating_sub(*max)..).map(|(y, _)| y));
        (run.len() >= *min && run.last()?.serial == last.serial).then_some(())?;
        let all = Vec::from_iter(run.iter().map(|y| &y.occurrence));
        let mut whole = Occurrence { pending: Vec::new(), ..all[0].clone() };
        whole.gather(&all, repeat.operands[0].own.iter().filter(|name| !by.contains(name)));
        Some((run, whole))
    }
}

impl Occurrence {
    /// Itself, if it passes the `within` and the `where` of `node`.
    fn tested_by(mut self, node: &Node, failed: &mut bool) -> Option<Self> {
        self.lasts_at_most(node.within).then_some(())?;
        self.pending.extend(node.tests.iter().cloned());
        self.tested(Some(&node.visible), failed)
    }
}
