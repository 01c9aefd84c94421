//! Works out which traces the events of a rule leave, and which of them can overtake each.

use crate::network::names::Identity;
use std::collections::{BTreeSet, HashMap, HashSet};

use rete_program::{
    Body, Condition, Context, Op, Operator, Pattern, Place, Program, QueryKind, Rule, Window,
};
use rete_value::mix;

use super::Builder;
use crate::network::Filter;
use crate::network::late::{Probe, Trace};
use crate::network::{NodeId, OutletId};

/// A rule with more patterns on events leaves no traces, and doubts every late event.
const MAX_TRACED: usize = 32;

/// A pattern on events, and the alpha node through which they come.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub pattern: u32,
    pub alpha: u32,
    pub salt: u64,
}

/// A node whose patterns are built for the first rule that has it, and for no other.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Shared {
    Group(OutletId),
    Event(NodeId),
}

/// What the place of a pattern in its rule says of the order of its events.
#[derive(Clone, Default)]
struct Setting {
    /// Whether it matters which came first: one of its events, or one of another pattern.
    is_ordered: bool,
    /// Whether that matters among its own events too.
    orders_own: bool,
    is_negated: bool,
    /// Whether an operator uses its events after their step.
    is_kept: bool,
    /// Whether timers that no event dates move it on.
    has_free_timers: bool,
    /// After how long the rule moves on from one of its events.
    delays: Vec<i64>,
}

struct Survey<'a> {
    patterns: HashMap<u32, (&'a Pattern, Setting)>,
    /// The variables that tie events together.
    keys: HashSet<Place>,
}

fn places(bodies: &[Body]) -> impl Iterator<Item = Place> {
    bodies.iter().filter_map(|body| match body.expr.op {
        Op::Field { place, .. } => Some(place),
        _ => None,
    })
}

impl<'a> Survey<'a> {
    fn of(rule: &'a Rule) -> Self {
        let mut survey = Self { patterns: HashMap::new(), keys: HashSet::new() };
        let mut bound = HashSet::new();
        for pattern in rule.patterns().into_iter().filter(|it| it.source.is_none()) {
            let own: HashSet<_> = (0..pattern.direct).map(|it| pattern.variable(it)).collect();
            survey.keys.extend(own.into_iter().filter(|&place| !bound.insert(place)));
        }
        survey.keys.extend(rule.inference.iter().flat_map(|it| places(&it.key)));
        let orders_own = rule.inference.is_some();
        survey.visit(&rule.conditions, &Setting { orders_own, ..Setting::default() });
        survey
    }

    fn visit(&mut self, conditions: &'a [Condition], around: &Setting) {
        for condition in conditions {
            match condition {
                Condition::Test(_) => {}
                Condition::Group { inner, .. } => self.visit(
                    inner,
                    &Setting { is_ordered: true, is_negated: true, ..around.clone() },
                ),
                Condition::Pattern(pattern) => self.visit_pattern(pattern, around.clone()),
            }
        }
    }

    fn visit_pattern(&mut self, pattern: &'a Pattern, mut setting: Setting) {
        if let Some(query) = pattern.query() {
            (setting.is_ordered, setting.is_kept) = (true, true);
            // It counts from when it is told of an event, and not from the event's time.
            setting.has_free_timers |= matches!(query.kind, QueryKind::For(_));
            setting.orders_own |= query.kind.functions().iter().any(|it| it.goes_by_arrival());
            for branch in &query.branches {
                let key = Vec::from_iter(places(&branch.values[..query.width]));
                self.visit(&branch.conditions, &setting);
                let known = |place: &Place| self.patterns.get(&place.pattern).map(|it| it.0);
                let outer = key.iter().filter_map(|it| Some(known(it)?.variable(it.column)));
                self.keys.extend(Vec::from_iter(outer));
            }
        } else if let Some(on) = pattern.on() {
            let mut timers = 0;
            on.root.walk(&mut |expr| {
                let repeats = matches!(expr.operator, Operator::Repeat { .. });
                let key = expr.key.iter().map(|&column| Place { pattern: pattern.id, column });
                self.keys.extend(key.filter(|_| repeats));
                setting.orders_own |=
                    repeats || on.leaves.len() > 1 && expr.context != Context::Unrestricted;
                setting.delays.extend(expr.within.map(|limit| limit.saturating_add(1)));
                timers += u32::from(expr.operator.has_timer());
                match expr.operator {
                    Operator::Plus(delay) | Operator::Absent(delay) => setting.delays.push(delay),
                    operator => setting.has_free_timers |= operator.has_timer(),
                }
            });
            (setting.is_ordered, setting.is_kept) = (true, on.root.operator != Operator::Event);
            setting.has_free_timers |= timers > 1;
            self.visit(&on.leaves, &setting);
        } else {
            self.patterns.insert(pattern.id, (pattern, setting));
        }
    }

    /// For each tying variable that both bind, its column in each.
    fn shared(&self, own: &Pattern, other: &Pattern) -> (Vec<u32>, Vec<u32>) {
        let pair = |column: u32| {
            let variable = Some(other.variable(column)).filter(|it| self.keys.contains(it))?;
            Some(((0..own.direct).find(|&it| own.variable(it) == variable)?, column))
        };
        (0..other.direct).filter_map(pair).unzip()
    }

    /// Where the traces of `other` lie that can overtake an event of `own`.
    fn overtaking(&self, program: &Program, own: u32, other: u32) -> Vec<Window> {
        let ((_, mine), (pattern, theirs)) = (&self.patterns[&own], &self.patterns[&other]);
        let template = program.template(pattern.template);
        let is_replaced = pattern.selection.is_some() || !template.key.is_empty();
        let (by_order, by_age) = match own == other {
            true => (mine.orders_own, mine.orders_own || mine.is_negated),
            false => (mine.is_ordered || theirs.is_ordered || is_replaced, true),
        };
        // A closing window does not take its events out of the order that they came in.
        let window = pattern.window.filter(|it| own != other || !it.closes());
        let lifetime = template.timing.and_then(|timing| timing.expires);
        let delays = theirs.delays.iter().copied().chain(lifetime).collect::<BTreeSet<_>>();
        let later = delays.into_iter().map(Window::Sliding).chain(window).filter(|_| by_age);
        by_order.then_some(Window::Sliding(0)).into_iter().chain(later).collect()
    }
}

impl Builder<'_> {
    /// Remembers the streams from `first` on as those of `node` if that is new, and otherwise gives them
    /// to the current rule, whose `patterns` in that node these are.
    pub(super) fn share_streams(&mut self, node: Shared, patterns: &[&Pattern], first: usize) {
        if let Some(known) = self.streams_inside.get(&node) {
            let own = known.iter().map(|&(at, it)| Stream { pattern: patterns[at].id, ..it });
            return self.streams.extend(own);
        }
        let place = |it: &Stream| Some((patterns.iter().position(|p| p.id == it.pattern)?, *it));
        self.streams_inside.insert(node, self.streams[first..].iter().filter_map(place).collect());
    }

    /// Gives the alpha nodes of the current rule their traces and probes.
    pub(super) fn trace_events(&mut self) {
        let (program, streams) = (self.program, std::mem::take(&mut self.streams));
        let rule = &program.rules[self.rule];
        if !program.is_live || !rule.minds_order(program) {
            return;
        }
        let survey = Survey::of(rule);
        let traced = if streams.len() <= MAX_TRACED { &streams[..] } else { &[] };
        for own in &streams {
            let (pattern, setting) = &survey.patterns[&own.pattern];
            let mut traces = Vec::new();
            for other in traced {
                let (mine, theirs) = survey.shared(pattern, survey.patterns[&other.pattern].0);
                for until in survey.overtaking(program, own.pattern, other.pattern) {
                    traces.push((self.leave_trace(other, &theirs, until), mine.clone()));
                }
            }
            traces.sort_unstable();
            traces.dedup();
            // Once it has expired, it meets events that it would never have been in memory with.
            let lifetime = program.template(pattern.template).timing.and_then(|it| it.expires);
            let doubtful_from = match setting.has_free_timers || traced.is_empty() {
                true => Some(0),
                false => {
                    lifetime.filter(|_| streams.len() > 1 || setting.is_kept || setting.is_negated)
                }
            };
            let (rule, filter) = (self.rule, Filter::of(pattern));
            let lateness = self.network.alphas[own.alpha as usize].lateness.get_or_insert_default();
            lateness.probes.push(Probe { rule, filter, traces, doubtful_from });
        }
    }

    /// Makes the events of `stream` leave a trace, and gives its salt.
    fn leave_trace(&mut self, stream: &Stream, columns: &[u32], until: Window) -> u64 {
        let shape = match until {
            Window::Sliding(length) | Window::Session(length) => [length, 0],
            Window::Fixed { length, every } => [length, every],
            Window::Calendar(calendar) => {
                [Identity::new("window", &[], &format!("{calendar:?}")).salt() as i64, -1]
            }
        };
        let numbers = columns.iter().map(|&it| it.into()).chain(shape.map(|it| it as u64));
        let (salt, next) = (numbers.fold(stream.salt, mix), self.lanes.len() as u32);
        let lane = *self.lanes.entry(shape).or_insert(next);
        let trace = Trace { salt, columns: columns.to_vec(), until, lane };
        let lateness = self.network.alphas[stream.alpha as usize].lateness.get_or_insert_default();
        if !lateness.traces.contains(&trace) {
            lateness.traces.push(trace);
        }
        salt
    }
}
