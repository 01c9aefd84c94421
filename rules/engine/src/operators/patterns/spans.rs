//! The operators in which an X opens a span of time that an N may fall into.

use std::collections::BTreeMap;

use rete_program::{Context, Operator, Relation};
use smallvec::smallvec;

use super::Run;
use super::entry::{BY_THIRD_KEY, Entry, EntryId};
use super::occurrence::{Moment, Occurrence};
use super::pairing::{Choice, Partners};
use super::pass::Site;
use super::runs::Partner;
use crate::network::Forbidding;
use crate::output::Cause;

impl Run<'_, '_> {
    /// Lets the new Xs wait, each with a timer if there is a delay.
    pub(super) fn open(&mut self, site: Site, spent: bool, delay: Option<i64>) {
        for x in self.arrivals(site, 0, spent) {
            let due = delay.map_or(i64::MAX, |delay| x.end.time.saturating_add(delay));
            // What would have cancelled it may be just as late, and would find it decided.
            if self.engine.work.is_late
                && due < self.engine.vm.time()
                && matches!(site.node.operator, Operator::Absent(_))
            {
                self.engine.miss(self.engine.task(site.pass.task).rule, Cause::AbsenceDecided);
                continue;
            }
            let mut entry = Entry::new(site.queue(0), x);
            entry.due = due;
            self.store(site, entry);
        }
    }

    /// Visits the waiting Xs that `later`, which is of `side`, comes after and fits, oldest first and
    /// each joined with it, while `visit` asks for more.
    fn each_open(
        &mut self,
        site: Site,
        side: usize,
        later: &Occurrence,
        mut visit: impl FnMut(&mut Self, EntryId, Occurrence) -> bool,
    ) {
        let node = site.node;
        let (list, key) =
            if side == 2 { (BY_THIRD_KEY as usize, &node.third_key) } else { (0, &node.key) };
        if later.lacks_key(key) {
            return;
        }
        let is_match = node.operator.exports(side)
            && (node.operator, side) != (Operator::Aperiodic { star: true }, 1);
        let stage = usize::from(node.operator.middle() == Some(side));
        let mut cursor = self.queues().oldest(site.queue(list), later.key(key));
        while let Some(id) = self.queues().next(&mut cursor)
            && self.engine.vm.spend_turn().is_ok()
        {
            let x = &self.entry(id).occurrence;
            if !self.entry(id).trails
                && x.precedes(later)
                && let Some(both) = match is_match {
                    true => self
                        .join_to_fit(site, Partner::Waiting(id), Relation::Seq, Partner::New(later))
                        .map(|it| it.0),
                    false => x.join(later),
                }
                && self.passes_deferred(site, stage, &both)
                && !visit(self, id, both)
            {
                return;
            }
        }
    }

    /// The N of `absent`.
    pub(super) fn cancel(&mut self, site: Site) {
        for n in self.arrivals(site, 1, false) {
            self.each_open(site, 1, &n, |run, x, _| {
                if n.end.time <= run.entry(x).due {
                    run.queues().remove(x);
                }
                true
            });
        }
    }

    /// Remembers an N behind the Xs that wait, if it falls into the span of one.
    fn trail(&mut self, site: Site, side: usize, n: Occurrence) {
        let mut first = None;
        self.each_open(site, side, &n, |run, x, _| {
            first = Some(run.entry(x).label);
            false
        });
        let Some(label) = first else { return };
        let mut entry = Entry::new(site.queue(side), n);
        let is_own =
            site.node.context == Context::Chronicle && site.node.operator != Operator::Without;
        (entry.trails, entry.label) = (true, if is_own { label } else { 0 });
        self.enqueue(entry);
    }

    /// The entry `x` joined with the entry `n` that trails it, if that falls into its span.
    fn with_n(&mut self, site: Site, x: EntryId, n: EntryId) -> Option<Occurrence> {
        self.engine.vm.spend_turn().ok()?;
        let (x, n) = (self.entry(x), self.entry(n));
        ((n.label == 0 || n.label == x.label) && x.occurrence.precedes(&n.occurrence))
            .then_some(())?;
        x.occurrence.join(&n.occurrence).filter(|both| self.passes_deferred(site, 1, both))
    }

    /// The N of `without`.
    pub(super) fn forbid(&mut self, site: Site, n: Occurrence) {
        let is_past = n.end <= Moment::point(self.engine.vm.time(), self.engine.vm.stamp());
        let for_ever = match site.node.forbidding {
            Forbidding::Some => return self.trail(site, 2, Occurrence { expires: i64::MAX, ..n }),
            Forbidding::Later => false,
            Forbidding::ForEver => is_past,
        };
        self.each_open(site, 2, &n, |run, x, _| {
            let forbidden = &mut run.queues().entries[x].forbidden;
            *forbidden = n.end.min(*forbidden);
            if for_ever {
                run.queues().remove(x);
            }
            true
        });
    }

    /// Whether an N lies between the entry `x` and `y`, which is cut to begin at `start`.
    #[inline]
    pub(super) fn is_forbidden(
        &mut self,
        site: Site,
        x: EntryId,
        y: &Occurrence,
        start: Moment,
    ) -> bool {
        if site.node.operator != Operator::Without
            || !matches!(site.node.forbidding, Forbidding::Some)
        {
            return self.entry(x).forbidden < start;
        }
        let queues = &self.own.queues;
        let fits = |&n: &EntryId| {
            let n = &queues.entries[n].occurrence;
            n.end < start && n.fits(y)
        };
        Vec::from_iter(queues.trailing(x, 1).filter(fits)).into_iter().any(|n| {
            let all = self.with_n(site, x, n).and_then(|both| both.join(y));
            all.is_some_and(|all| self.passes_deferred(site, 2, &all))
        })
    }

    /// The N of `aperiodic` and `aperiodic*`.
    pub(super) fn meet_open(
        &mut self,
        site: Site,
        spent: bool,
        star: bool,
        out: &mut Vec<Occurrence>,
    ) {
        for n in self.arrivals(site, 1, spent) {
            if star {
                self.trail(site, 1, n);
                continue;
            }
            let mut choice = Choice::default();
            self.each_open(site, 1, &n, |run, x, both| {
                run.offer(site, smallvec![x], both, &mut choice, out)
            });
            self.conclude(site, &mut choice, out);
        }
    }

    /// Adds to `all` the Ns that lie between any of the `xs` and `y`.
    fn gather_between(&mut self, site: Site, xs: &[EntryId], y: &Occurrence, all: &mut Occurrence) {
        let mut ns = BTreeMap::new();
        for &x in xs {
            for n in Vec::from_iter(self.queues().trailing(x, 0)) {
                let Entry { serial, occurrence, .. } = self.entry(n);
                let (serial, fits) = (*serial, occurrence.precedes(y) && occurrence.fits(y));
                if fits && !ns.contains_key(&serial) && self.with_n(site, x, n).is_some() {
                    ns.insert(serial, n);
                }
            }
        }
        let parts = Vec::from_iter(ns.into_values().map(|n| &self.entry(n).occurrence));
        all.make_whole();
        all.gather(&parts, &site.node.operands[1].own);
    }

    /// The Y of `aperiodic`, `periodic` and their starred forms.
    pub(super) fn close(&mut self, site: Site, spent: bool, out: &mut Vec<Occurrence>) {
        let (node, side) = (site.node, site.node.operands.len() - 1);
        for y in self.arrivals(site, side, spent) {
            let mut closed = Vec::<(Partners, Occurrence)>::new();
            self.each_open(site, side, &y, |_, x, both| {
                closed.push((smallvec![x], both));
                node.context != Context::Chronicle
            });
            let xs = Vec::from_iter(closed.iter().map(|(partners, _)| partners[0]));
            closed
                .retain(|(_, both)| node.operator.exports(side) && both.lasts_at_most(node.within));
            if node.context == Context::Cumulative {
                closed = self.cumulate(site, closed);
            }
            for (partners, mut all) in closed {
                if let Operator::Aperiodic { .. } = node.operator {
                    self.gather_between(site, &partners, &y, &mut all);
                }
                self.give(site, all, out);
            }
            xs.into_iter().for_each(|x| _ = self.queues().remove(x));
        }
    }
}
