//! `aggregate` and `for`: matches become members of groups, and groups become hidden facts.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::closing::Closing;
use super::duties::Inbox;
use super::totals::Total;
use crate::actor::Cause;
use crate::engine::facts::FactId;
use crate::engine::table::Values;
use crate::engine::timers::Alarm;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE, Side};
use crate::functions::expected;
use crate::network::{DutyId, Formulas, Query, Task};
use crate::pack::{packed, serialized_packed};
use crate::program::{Aggregator, QueryKind, Window};
use crate::time::{NO_TIME, SECOND, from_nanos};
use crate::value::{Value, mix};

/// A match of a query's conditions.
pub(in crate::engine) struct Member {
    pub group: u32,
    /// None once the match has ended.
    pub token: TokenId,
    /// Orders members by arrival.
    pub number: u64,
    pub time: i64,
    /// A hash of which facts it has, if the match can end and return.
    pub facts: u64,
    pub arguments: Values,
}

packed!(struct Member { group, token, number, time, facts, arguments });
serialized_packed!(Member);

#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct Group {
    pub members: u32,
    /// How many matches before the query want it.
    demand: u32,
    touched: bool,
    result: FactId,
    parameter: FactId,
    pub(super) totals: Vec<Total>,
    /// Since when the conditions of a `for` have held.
    pub since: Option<i64>,
    /// The time of its last alarm.
    alarm: i64,
    pub(super) closing: Option<Box<Closing>>,
}

impl Group {
    fn new(query: &Query) -> Self {
        Self {
            members: 0,
            demand: 0,
            touched: false,
            result: NONE,
            parameter: NONE,
            totals: query.kind.functions().iter().map(|&function| Total::new(function)).collect(),
            since: None,
            alarm: NO_TIME,
            closing: query.kind.closing().map(|_| Box::default()),
        }
    }

    /// Takes `member` into its totals if `sign` is 1, and out of them if that is -1.
    #[inline]
    pub(super) fn count(&mut self, query: &Query, member: &Member, sign: i64) {
        let (mut rest, time) = (&member.arguments[..], [Value::int(member.time)]);
        for (total, &function) in self.totals.iter_mut().zip(query.kind.functions()) {
            let own = rest.split_off(..function.arity()).unwrap_or_default();
            match function.is_bound() {
                true if self.closing.is_some() => {}
                true => total.change(function, member.number, &time, sign),
                false => total.change(function, member.number, own, sign),
            }
        }
    }
}

impl Engine<'_> {
    pub(super) fn pass_demand(&mut self, id: DutyId, key: &Formulas, inbox: &Inbox) {
        let Task::Query(query) = self.task(id) else { return };
        let mut changed = inbox.left.clone();
        changed.iter().for_each(|&group| self.state.operators.groups[group].demand -= 1);
        for &(token, _) in &inbox.arrived {
            let key = self.values_of(id, key, token);
            let group = self.group(id, query, &key);
            self.state.operators.groups[group].demand += 1;
            self.state.tokens[token].link = group;
            changed.push(group);
        }
        for group in changed {
            self.wake_group(id, group);
            let Some(template) = query.parameters else { continue };
            let groups = &mut self.state.operators.groups;
            match (groups[group].demand > 0, groups[group].parameter) {
                (true, NONE) => {
                    let row = groups.key(group).to_vec();
                    self.state.operators.groups[group].parameter = self.show_hidden(template, row);
                }
                (true, _) | (false, NONE) => {}
                (false, fact) => {
                    groups[group].parameter = NONE;
                    self.discard(fact);
                }
            }
        }
    }

    #[inline]
    pub(in crate::engine) fn group(&mut self, id: DutyId, query: &Query, key: &[Value]) -> u32 {
        self.state.operators.groups.find_or_add(id.into(), key.iter(), || Group::new(query))
    }

    /// Makes the query `id` look at `group`, if that is still one of its own.
    pub(in crate::engine) fn wake_group(&mut self, id: DutyId, group: u32) {
        let groups = &mut self.state.operators.groups;
        if groups.row(group).is_some_and(|row| row.0 == u64::from(id) && !row.2.touched) {
            groups[group].touched = true;
            self.inbox(id).touched.push(group);
        }
    }

    pub(super) fn wake_at(&mut self, id: DutyId, group: u32, time: i64) {
        let operators = &mut self.state.operators;
        if std::mem::replace(&mut operators.groups[group].alarm, time) != time {
            operators.wakes.add(Alarm { time, serial: 0, lane: id, item: group });
        }
    }

    #[inline]
    fn touch_group(&mut self, group: u32, touched: &mut Vec<u32>) {
        let was = std::mem::replace(&mut self.state.operators.groups[group].touched, true);
        touched.extend((!was).then_some(group));
    }

    pub(super) fn update_query(&mut self, id: DutyId, query: &Query, inbox: &mut Inbox) {
        if query.flickers {
            self.revive(inbox);
        }
        let members = &self.state.operators.members;
        inbox.left.sort_unstable_by_key(|&member| members[member].number);
        let lapsed = Vec::from_iter(inbox.lapsed.iter().map(|&it| (it, members[it].number)));
        for &member in &inbox.left {
            self.touch_group(self.state.operators.members[member].group, &mut inbox.touched);
            self.dismiss(query, member);
        }
        if self.state.work.replay.is_some() {
            self.recall_members(id, query, &mut inbox.arrived);
        } else if inbox.arrived.len() > 1 && query.kind.needs_order() {
            self.sort_matches(&mut inbox.arrived, self.duty(id).layer);
        }
        for &(token, _) in &inbox.arrived {
            let group = self.enrol(id, query, token);
            self.touch_group(group, &mut inbox.touched);
        }
        for &(member, _) in &lapsed {
            self.touch_group(self.state.operators.members[member].group, &mut inbox.touched);
        }
        let mut changes = std::mem::take(&mut self.state.work.duties.changes);
        let mut outdated = std::mem::take(&mut self.state.work.duties.outdated);
        match query.kind.closing() {
            Some(window) => self.close_windows(id, query, window, &inbox.touched, &lapsed),
            None => {
                for &group in &inbox.touched {
                    self.revise(id, query, group, &mut changes, &mut outdated);
                }
            }
        }
        for &id in &inbox.touched {
            let operators = &mut self.state.operators;
            let group = &mut operators.groups[id];
            group.touched = false;
            operators.emptied_groups.extend((group.members == 0).then_some(id));
        }
        changes.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        for (group, row) in changes.drain(..) {
            if self.is_witnessed() {
                let count = self.state.operators.groups[group].members as usize;
                self.witness_result(query.results, &row, group, i64::MAX, count);
            }
            self.state.operators.groups[group].result = self.show_hidden(query.results, row);
        }
        outdated.sort_unstable_by_key(|&fact| self.state.facts[fact].serial);
        outdated.drain(..).for_each(|fact| self.discard(fact));
        (self.state.work.duties.changes, self.state.work.duties.outdated) = (changes, outdated);
    }

    pub(in crate::engine) fn facts_hash(&self, token: TokenId) -> u64 {
        let links = self.state.tokens.lineage(token).filter(|link| link.fact != NONE);
        links.fold(mix(0, self.part_of(token).into()), |hash, link| {
            mix(mix(hash, self.state.facts[link.fact].serial), link.row.into())
        })
    }

    /// A match that has ended and returned since the last time keeps its place.
    fn revive(&mut self, inbox: &mut Inbox) {
        let members = &self.state.operators.members;
        let gone = inbox.left.iter().chain(&inbox.lapsed).filter(|_| !inbox.arrived.is_empty());
        let gone: HashMap<_, _> = gone.map(|&member| (members[member].facts, member)).collect();
        if gone.is_empty() {
            return;
        }
        inbox.arrived.retain(|&(token, _)| {
            let Some(&member) = gone.get(&self.facts_hash(token)) else { return true };
            self.state.operators.members[member].token = token;
            self.state.tokens[token].link = member;
            false
        });
        for list in [&mut inbox.left, &mut inbox.lapsed] {
            list.retain(|&member| self.state.operators.members[member].token == NONE);
        }
    }

    /// Makes a member of `token`, unless it has no open window. Gives its group.
    fn enrol(&mut self, id: DutyId, query: &Query, token: TokenId) -> u32 {
        let branch = &query.branches[self.part_of(token) as usize];
        let (formulas, level) = (&branch.values, branch.values.level);
        self.load(token, level, Side::Conditions);
        let (key, mut rest) = formulas.each.split_at(query.width);
        let key: Values = key.iter().map(|it| self.compute(id, formulas, it)).collect();
        let mut arguments = Values::new();
        for function in query.kind.functions() {
            for formula in rest.split_off(..function.arity()).unwrap_or_default() {
                let mut value = self.compute(id, formulas, formula);
                if function.needs_numbers() && value.as_number().is_none() && value != Value::NIL {
                    self.fail(formula.span, expected("a number", &std::mem::take(&mut value)));
                    self.duty_failed(id, level, formulas.replicated, "the value is skipped");
                }
                arguments.push(if value.is_void() { Value::NIL } else { value });
            }
        }
        let event = branch.clock.map(|level| self.matched(Side::Conditions.register(level)));
        let time = event.map_or(NO_TIME, |event| self.event_time(event));
        let group = self.group(id, query, &key);
        let in_time = query.kind.closing().is_none_or(|window| {
            let is_new = event.is_some_and(|event| self.is_new(event));
            let open = self.has_open_window(window, group, time, is_new);
            let is_closed = !open && is_new && window.end(time) > time;
            if self.state.work.is_late {
                let (rule, closing) =
                    (self.duty(id).rule, &self.state.operators.groups[group].closing);
                let starts = is_new && closing.as_ref().is_some_and(|it| !it.began_by(time));
                if is_closed {
                    self.miss(rule, Cause::WindowClosed);
                } else if starts && matches!(window, Window::Session(_)) {
                    self.probe_session(rule, &key, time);
                }
            } else if is_closed {
                self.fail(query.span, "the event came after its window had closed".to_owned());
                self.duty_failed(id, level, formulas.replicated, "nothing is counted");
            }
            open
        });
        if in_time {
            self.add_member(query, Member { group, token, number: 0, time, facts: 0, arguments });
        }
        group
    }

    pub(in crate::engine) fn add_member(&mut self, query: &Query, mut member: Member) {
        member.facts = if query.flickers { self.facts_hash(member.token) } else { 0 };
        let operators = &mut self.state.operators;
        operators.admitted += 1;
        member.number = operators.admitted;
        let id = operators.members.add(member);
        let member = &operators.members[id];
        let group = &mut operators.groups[member.group];
        self.state.tokens[member.token].link = id;
        group.members += 1;
        let closing = group.closing.as_mut().zip(query.kind.closing());
        if closing.is_none_or(|(closing, window)| closing.add(window, member, id)) {
            group.count(query, member, 1);
        }
        if self.is_witnessed() {
            self.witness_member(id);
        }
    }

    pub(super) fn dismiss(&mut self, query: &Query, id: u32) {
        let member = self.state.operators.members.remove(id);
        if self.is_witnessed() {
            self.witness_dismissal(member.group, member.number);
        }
        let group = &mut self.state.operators.groups[member.group];
        group.members -= 1;
        if member.token != NONE {
            self.state.tokens[member.token].link = NONE;
        }
        let closing = group.closing.as_mut().zip(query.kind.closing());
        if closing.is_none_or(|(closing, window)| closing.remove(window, &member)) {
            group.count(query, &member, -1);
        }
    }

    /// The result of `group`; `bounds` are those of a window that closes.
    pub(super) fn row_of(
        &self,
        query: &Query,
        group: u32,
        bounds: Option<(i64, i64)>,
    ) -> Vec<Value> {
        let groups = &self.state.operators.groups;
        let results = groups[group].totals.iter().zip(query.kind.functions());
        let results = results.map(|(total, &function)| match (total.result(function), bounds) {
            (_, Some((start, end))) if function.is_bound() => Value::float(from_nanos(
                if function == Aggregator::End { end } else { start },
                SECOND,
            )),
            (time, _)
                if function.is_bound()
                    && let Some(time) = time.as_int() =>
            {
                Value::float(from_nanos(time, SECOND))
            }
            (result, _) => result,
        });
        groups.key(group).iter().cloned().chain(results).collect()
    }

    /// Notes the new result of `group` and the one that it replaces, if they differ.
    fn revise(
        &mut self,
        id: DutyId,
        query: &Query,
        group: u32,
        changes: &mut Vec<(u32, Vec<Value>)>,
        outdated: &mut Vec<FactId>,
    ) {
        let (now, state) = (self.time(), &mut self.state.operators.groups[group]);
        let matches = match query.kind {
            QueryKind::For(wait) if state.members > 0 => {
                let since = *state.since.get_or_insert(now);
                let due = since.saturating_add(wait);
                if since != NO_TIME && due > now {
                    self.wake_at(id, group, due);
                }
                since != NO_TIME && due <= now
            }
            _ if query.pinned => state.demand > 0,
            _ => state.members > 0,
        };
        let new = matches.then(|| self.row_of(query, group, None));
        let old = Some(self.state.operators.groups[group].result).filter(|&fact| fact != NONE);
        if new.as_deref() != old.map(|fact| self.row(fact)) {
            self.state.operators.groups[group].result = NONE;
            changes.extend(new.map(|row| (group, row)));
            outdated.extend(old);
        }
    }

    /// As a step begins, forgets the groups with which the last one ended empty.
    pub(super) fn forget_empty_groups(&mut self) {
        let operators = &mut self.state.operators;
        while let Some(id) = operators.emptied_groups.pop() {
            match operators.groups.row(id).map(|row| (row.2.members, row.2.demand)) {
                Some((0, 0)) => operators.groups.remove(id),
                Some((0, _)) => operators.groups[id].since = None,
                _ => {}
            }
        }
    }
}
