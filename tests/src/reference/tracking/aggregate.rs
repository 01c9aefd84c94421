//! `aggregate`: its matches in order of arrival, and their results.

use crate::reference::calendar::Layout;
use std::rc::Rc;

use super::closing::{self, Window};
use super::{Body, CatchUp, statistics};
use crate::reference::clock::Clock;
use crate::reference::conditions::{Call, Closing, Condition};
use crate::reference::fact::Fact;
use crate::reference::functions::values;
use crate::reference::matching::{Identity, Match, View, break_tie};
use crate::reference::value::{Name, Value, distinct};
use crate::reference::work::spend;

pub struct Aggregate {
    pub body: Body,
    pub by: Vec<Name>,
    pub calls: Vec<Call>,
    /// Whether it comes after `on`, and so gives a window that is open in place of one that closes.
    pub so_far: bool,
}

/// What tells a match of an aggregate's conditions from the others.
#[derive(PartialEq)]
struct MemberId {
    identity: Identity,
    branch: usize,
    /// The values of the `by` variables, and then of the earlier ones.
    group: Vec<Value>,
}

pub struct Member {
    id: MemberId,
    /// Whether the event in its closing window entered in the round in which it did.
    pub has_new_event: bool,
    /// For each call its arguments, unless it skips this match.
    pub arguments: Vec<Option<Vec<Value>>>,
    /// That of the event in the closing window, or else of the first event.
    pub time: Option<i64>,
    /// The ends of the open windows that count it. In a session, the end that it alone would give.
    pub ends: Vec<i64>,
    /// Whether it ended with the expiry at the start of this round.
    lapsed: bool,
}

impl Member {
    pub fn group(&self) -> &[Value] {
        &self.id.group
    }
}

impl Aggregate {
    /// The closing window of a branch, with the place of its fact in a match.
    fn closing(&self, branch: usize) -> Option<(usize, Closing)> {
        let takes_fact = self.body.branches[branch].iter().filter_map(|it| match it {
            Condition::Pattern(pattern) => Some(pattern.closing),
            Condition::Results { .. } => Some(None),
            _ => None,
        });
        takes_fact.enumerate().find_map(|(place, closing)| Some((place, closing?)))
    }

    fn id(&self, (branch, matched): &(usize, Match)) -> MemberId {
        let mut group = values(&matched.bindings, &self.by);
        group.extend(values(&matched.bindings, &self.body.earlier.variables));
        MemberId { identity: matched.identity.clone(), branch: *branch, group }
    }

    fn member(&self, found: &(usize, Match), round: u64, failed: &mut bool) -> Member {
        let (branch, Match { facts, bindings, .. }) = found;
        let time = match self.closing(*branch) {
            Some((place, _)) => facts[place].content.time(),
            None => facts.iter().find_map(|fact| fact.content.time()),
        };
        let arguments =
            self.calls.iter().map(|call| statistics::arguments(call, bindings, failed)).collect();
        let has_new_event =
            self.closing(*branch).is_some_and(|(place, _)| facts[place].round == round);
        Member {
            id: self.id(found),
            has_new_event,
            arguments,
            time,
            ends: Vec::new(),
            lapsed: false,
        }
    }

    /// The `by` values, the results and the earlier variables, as the rule's conditions read them.
    fn row(&self, group: &[Value], members: &[&Member], bounds: Option<(i64, i64)>) -> Vec<Value> {
        let times = || members.iter().filter_map(|member| member.time);
        let bounds = bounds.or(times().min().zip(times().max()));
        let results = self.calls.iter().enumerate().map(|(index, call)| {
            let rows = members.iter().filter_map(|member| member.arguments[index].as_deref());
            statistics::result(&call.function, &rows.collect::<Vec<_>>(), bounds)
        });
        let (by, earlier) = group.split_at(self.by.len());
        by.iter().cloned().chain(results).chain(earlier.iter().cloned()).collect()
    }
}

pub struct Groups<'a> {
    aggregate: &'a Aggregate,
    closing: Option<Closing>,
    /// Every current match in order of arrival, also if no window counts it any more.
    members: Vec<Member>,
    /// The group and end of each window that has matched.
    closed: Vec<(Vec<Value>, i64)>,
}

impl<'a> Groups<'a> {
    pub fn new(aggregate: &'a Aggregate) -> Self {
        let closing = aggregate.closing(0).map(|(_, closing)| closing);
        Self { aggregate, closing, members: Vec::new(), closed: Vec::new() }
    }

    pub fn catch_up(&mut self, now: &mut CatchUp) -> Vec<Rc<Fact>> {
        let aggregate = self.aggregate;
        let mut matches = aggregate.body.matches(now.view, now.failed);
        let ids: Vec<_> = matches.iter().map(|found| aggregate.id(found)).collect();
        spend(2 * self.members.len() * ids.len());
        self.members.retain(|member| member.lapsed || ids.contains(&member.id));
        for member in &mut self.members {
            member.lapsed &= !ids.contains(&member.id);
        }
        matches.retain(|found| !self.has(&aggregate.id(found)));
        let last = |it: &Match| {
            let facts = it.facts.iter().filter(|fact| fact.round > 0);
            facts.max_by(|a, b| a.arrival_order(b, now.layer)).cloned()
        };
        matches.sort_by(|(a_branch, a), (b_branch, b)| {
            let order = match (last(a), last(b)) {
                (Some(a), Some(b)) => a.arrival_order(&b, now.layer),
                (a, b) => a.is_some().cmp(&b.is_some()),
            };
            order.then(a_branch.cmp(b_branch)).then_with(|| break_tie(a, b))
        });
        for found in &matches {
            self.members.push(aggregate.member(found, now.clock.round, now.failed));
            if let Some(closing) = self.closing {
                *now.failed |=
                    !closing::admit(closing, &mut self.members, &self.closed, &now.clock);
            }
        }

        match self.closing {
            Some(closing) if aggregate.so_far => {
                self.close_windows(closing, now);
                self.summarise_open(closing, now)
            }
            Some(closing) => self.close_windows(closing, now),
            None => self.summarise(now),
        }
    }

    /// Its windows, if those close even when they are empty.
    fn kept_empty(&self) -> Option<Layout> {
        let Closing::Hop(layout) = self.closing? else { return None };
        (layout.keeps_empty && !self.aggregate.so_far).then_some(layout)
    }

    fn has(&self, id: &MemberId) -> bool {
        self.members.iter().any(|member| member.id == *id)
    }

    fn summarise(&self, now: &mut CatchUp) -> Vec<Rc<Fact>> {
        let groups = if self.aggregate.by.is_empty() {
            self.aggregate.body.earlier.rows(now.view)
        } else {
            distinct(self.members.iter().map(|member| member.group().to_vec()))
        };
        let row = |group: &Vec<Value>| {
            spend(self.members.len());
            let members: Vec<_> = self.members.iter().filter(|it| it.group() == *group).collect();
            self.aggregate.row(group, &members, None)
        };
        now.results(groups.iter().map(row).collect())
    }

    /// A result for the oldest open window of each group, if that has begun.
    fn summarise_open(&self, closing: Closing, now: &mut CatchUp) -> Vec<Rc<Fact>> {
        let mut open = closing::open(closing, &self.members);
        open.retain(|window| Some(window.start) <= now.clock.now());
        let groups = match self.aggregate.by.is_empty() {
            true => self.aggregate.body.earlier.rows(now.view),
            false => distinct(open.iter().map(|window| window.group.clone())),
        };
        let row = |group: &Vec<Value>| {
            let window = open.iter().find(|window| window.group == *group);
            let members = Vec::from_iter(
                window.iter().flat_map(|it| &it.places).map(|&place| &self.members[place]),
            );
            self.aggregate.row(group, &members, window.map(|it| (it.start, it.end)))
        };
        now.results(groups.iter().map(row).collect())
    }

    fn close_windows(&mut self, closing: Closing, now: &mut CatchUp) -> Vec<Rc<Fact>> {
        let clock = now.clock;
        let mut results = now.held.to_vec();
        for window in closing::open(closing, &self.members) {
            if clock.closes(window.end) {
                results.push(self.close(closing, window, now.arrivals));
            }
        }
        if let Some(layout) = self.kept_empty()
            && let Some(end) = clock.now().filter(|&now| clock.closes(now))
            && let Some((start, _)) = layout.around(end).find(|window| window.1 == end)
        {
            for group in self.aggregate.body.earlier.rows(now.view) {
                if !self.closed.contains(&(group.clone(), end)) {
                    let window = Window { group, start, end, places: Vec::new() };
                    results.push(self.close(closing, window, now.arrivals));
                }
            }
        }
        self.members.retain(|member| !member.lapsed);
        // Only a session can be overdue, when it has lost members.
        for window in closing::open(closing, &self.members) {
            if clock.reached(window.end) {
                results.push(self.close(closing, window, now.arrivals));
            }
        }
        results
    }

    fn close(&mut self, closing: Closing, window: Window, arrivals: &mut u64) -> Rc<Fact> {
        let Window { group, start, end, places } = window;
        let members: Vec<_> = places.iter().map(|&place| &self.members[place]).collect();
        let row = self.aggregate.row(&group, &members, Some((start, end)));
        for place in places {
            let in_others = matches!(closing, Closing::Hop(_));
            self.members[place].ends.retain(|&other| in_others && other != end);
        }
        self.closed.push((group, end));
        Fact::stand_in(arrivals, row, Some(end))
    }

    /// Marks the members that windows closing in this round count although they have just ended.
    pub fn note_lapsed(&mut self, view: View, clock: &Clock) {
        if self.closing.is_some() && clock.now().is_some_and(|now| clock.closes(now)) {
            let matches = self.aggregate.body.matches(view, &mut false);
            let ids: Vec<_> = matches.iter().map(|found| self.aggregate.id(found)).collect();
            spend(self.members.len() * ids.len());
            self.members.iter_mut().for_each(|member| member.lapsed = !ids.contains(&member.id));
        }
    }

    pub fn next_change(&self, clock: &Clock) -> Option<i64> {
        let is_awaited = |start| self.aggregate.so_far && Some(start) > clock.now();
        let empty = self.kept_empty().zip(clock.now());
        let empty = empty.and_then(|(layout, now)| {
            layout.around(now).map(|(_, end)| end).find(|&end| end > now)
        });
        closing::open(self.closing?, &self.members)
            .iter()
            .map(|it| if is_awaited(it.start) { it.start } else { it.end })
            .chain(empty)
            .min()
    }
}
