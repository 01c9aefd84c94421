//! `aggregate` and `for`: matches become members of groups, and groups become hidden facts.

use hashbrown::HashMap;
use rete_expr::collections::heap_bytes;
use rete_expr::collections::{NONE, Values};
use rete_expr::{FactId, Side};
use rete_program::{QueryKind, Window};
use rete_value::functions::expected;
use rete_value::pack::{packed, serialized_packed};
use rete_value::time::NO_TIME;
use rete_value::{Value, mix};
use serde::{Deserialize, Serialize};

use super::Run;
use super::closing::Closing;
use super::totals::{Total, shown};
use crate::matcher::{Event, Inbox, TokenId};
use crate::network::{Formulas, Query, TaskId, TaskKind};
use crate::output::Cause;
use crate::timers::Timer;

/// A match of a query's conditions.
pub(super) struct Member {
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

impl Member {
    /// Roughly what it holds outside itself, and what the totals of its group hold for it.
    fn bytes(&self, query: &Query) -> usize {
        let entries = self.arguments.len() + usize::from(query.kind.closing().is_some());
        heap_bytes(&self.arguments) + entries * size_of::<(u64, Value)>()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Group {
    pub members: u32,
    /// How many matches before the query want it.
    pub demand: u32,
    touched: bool,
    result: FactId,
    parameter: FactId,
    pub(super) totals: Vec<Total>,
    /// Since when the conditions of a `for` have held.
    pub since: Option<i64>,
    /// The time of its last timer.
    timer: i64,
    pub(super) closing: Option<Box<Closing>>,
}

impl Group {
    fn new(query: &Query) -> Self {
        let functions = query.kind.functions().iter().filter(|_| query.aggregation.is_none());
        Self {
            members: 0,
            demand: 0,
            touched: false,
            result: NONE,
            parameter: NONE,
            totals: functions.map(|_| Total::default()).collect(),
            since: None,
            timer: NO_TIME,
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

impl Run<'_, '_> {
    pub(super) fn pass_demand(&mut self, id: TaskId, key: &Formulas, inbox: &Inbox) {
        let TaskKind::Query(query) = self.engine.kind_of(id) else { return };
        let mut changed = inbox.left.clone();
        changed.iter().for_each(|&group| self.own.groups[group].demand -= 1);
        for &(token, _) in &inbox.arrived {
            let key = self.engine.values_of(id, key, token);
            let group = self.group(id, query, &key);
            self.own.groups[group].demand += 1;
            self.engine.state.tokens[token].link = group;
            changed.push(group);
        }
        for group in changed {
            self.wake_group(id, group);
            let Some(template) = query.parameters else { continue };
            let groups = &mut self.own.groups;
            match (groups[group].demand > 0, groups[group].parameter) {
                (true, NONE) => {
                    let row = groups.key(group).to_vec();
                    self.own.groups[group].parameter = self.engine.show_hidden(template, row);
                }
                (true, _) | (false, NONE) => {}
                (false, fact) => {
                    groups[group].parameter = NONE;
                    self.engine.discard(fact);
                }
            }
        }
    }

    #[inline]
    pub(super) fn group(&mut self, id: TaskId, query: &Query, key: &[Value]) -> u32 {
        self.own.groups.find_or_add(id.into(), key.iter(), || Group::new(query))
    }

    /// Makes the query `id` look at `group`, if that is still one of its own.
    pub(super) fn wake_group(&mut self, id: TaskId, group: u32) {
        let groups = &mut self.own.groups;
        if groups.row(group).is_some_and(|row| row.0 == u64::from(id) && !row.2.touched) {
            groups[group].touched = true;
            self.engine.inbox(id).touched.push(group);
        }
    }

    pub(super) fn wake_at(&mut self, id: TaskId, group: u32, time: i64) {
        let own = &mut *self.own;
        if std::mem::replace(&mut own.groups[group].timer, time) != time {
            let is_set = |timer: &Timer| {
                own.groups.row(timer.item).is_some_and(|it| it.2.timer == timer.time)
            };
            let timer = Timer { time, serial: 0, lane: id, item: group };
            own.wakes.add_and_sweep(timer, self.engine.vm.time(), is_set);
        }
    }

    #[inline]
    fn touch_group(&mut self, group: u32, touched: &mut Vec<u32>) {
        let was = std::mem::replace(&mut self.own.groups[group].touched, true);
        touched.extend((!was).then_some(group));
    }

    pub(super) fn update_query(&mut self, id: TaskId, query: &Query, inbox: &mut Inbox) {
        for &member in inbox.left.iter().chain(&inbox.lapsed) {
            self.own.members[member].token = NONE;
        }
        if query.flickers {
            self.revive(inbox);
        }
        let members = &self.own.members;
        inbox.left.sort_unstable_by_key(|&member| members[member].number);
        let lapsed = Vec::from_iter(inbox.lapsed.iter().map(|&it| (it, members[it].number)));
        for &member in &inbox.left {
            self.touch_group(self.own.members[member].group, &mut inbox.touched);
            self.dismiss(query, member);
        }
        self.recall_members(id, query, &mut inbox.arrived);
        if inbox.arrived.len() > 1 && query.kind.needs_order() {
            self.engine.sort_matches(&mut inbox.arrived, self.engine.task(id).layer);
        }
        for &(token, _) in &inbox.arrived {
            let group = self.enrol(id, query, token);
            self.touch_group(group, &mut inbox.touched);
        }
        for &(member, _) in &lapsed {
            self.touch_group(self.own.members[member].group, &mut inbox.touched);
        }
        let mut changes = std::mem::take(&mut self.own.changes);
        let mut outdated = std::mem::take(&mut self.own.outdated);
        if let Some(window) = query.kind.closing() {
            self.close_windows(id, query, window, &inbox.touched, &lapsed);
        }
        if query.kind.closing().is_none() || query.kind.is_so_far() {
            for &group in &inbox.touched {
                self.revise(id, query, group, &mut changes, &mut outdated);
            }
        }
        for &id in &inbox.touched {
            let own = &mut *self.own;
            let group = &mut own.groups[id];
            group.touched = false;
            own.emptied.extend((group.members == 0).then_some(id));
        }
        changes.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        for (group, row) in changes.drain(..) {
            if query.aggregation.is_none() {
                let (template, count) = (query.results, self.own.groups[group].members as usize);
                self.engine.notify(Event::Aggregated {
                    template,
                    row: &row,
                    group: group.into(),
                    end: i64::MAX,
                    count,
                });
            }
            self.own.groups[group].result = self.engine.show_hidden(query.results, row);
        }
        outdated.sort_unstable_by_key(|&fact| self.engine.vm.facts[fact].serial);
        outdated.drain(..).for_each(|fact| self.engine.discard(fact));
        (self.own.changes, self.own.outdated) = (changes, outdated);
    }

    pub(super) fn facts_hash(&self, token: TokenId) -> u64 {
        let links = self.engine.state.tokens.lineage(token).filter(|link| link.fact != NONE);
        links.fold(mix(0, self.engine.part_of(token).into()), |hash, link| {
            mix(mix(hash, self.engine.vm.facts[link.fact].serial), link.row.into())
        })
    }

    /// A match that has ended and returned since the last time keeps its place.
    fn revive(&mut self, inbox: &mut Inbox) {
        let members = &self.own.members;
        let gone = inbox.left.iter().chain(&inbox.lapsed).filter(|_| !inbox.arrived.is_empty());
        let gone: HashMap<_, _> = gone.map(|&member| (members[member].facts, member)).collect();
        if gone.is_empty() {
            return;
        }
        inbox.arrived.retain(|&(token, _)| {
            let Some(&member) = gone.get(&self.facts_hash(token)) else { return true };
            self.own.members[member].token = token;
            self.engine.state.tokens[token].link = member;
            false
        });
        for list in [&mut inbox.left, &mut inbox.lapsed] {
            list.retain(|&member| self.own.members[member].token == NONE);
        }
    }

    /// Makes a member of `token`, unless it has no open window. Gives its group.
    fn enrol(&mut self, id: TaskId, query: &Query, token: TokenId) -> u32 {
        let branch = &query.branches[self.engine.part_of(token) as usize];
        let (formulas, level) = (&branch.values, branch.values.level);
        self.engine.load(token, level, Side::Conditions);
        let (key, mut rest) = formulas.each.split_at(query.width);
        let key: Values = key.iter().map(|it| self.engine.compute(id, formulas, it)).collect();
        let mut arguments = Values::new();
        for function in query.kind.functions() {
            for formula in rest.split_off(..function.arity()).unwrap_or_default() {
                let mut value = self.engine.compute(id, formulas, formula);
                if function.needs_numbers() && value.as_number().is_none() && value != Value::NIL {
                    self.engine
                        .vm
                        .fail(formula.span, expected("a number", &std::mem::take(&mut value)));
                    self.engine.task_failed(id, level, formulas.replicated, "the value is skipped");
                }
                arguments.push(if value.is_void() { Value::NIL } else { value });
            }
        }
        let event =
            branch.clock.map(|level| self.engine.vm.matched(Side::Conditions.register(level)));
        let time = event.map_or(NO_TIME, |event| self.engine.vm.event_time(event));
        let group = self.group(id, query, &key);
        let in_time = query.kind.closing().is_none_or(|window| {
            let is_new = event.is_some_and(|event| self.engine.is_new(event));
            let open = self.has_open_window(window, group, time, is_new);
            let is_closed = !open && is_new && window.end(time) > time;
            if self.engine.work.is_late {
                let (rule, closing) = (self.engine.task(id).rule, &self.own.groups[group].closing);
                let starts = is_new && closing.as_ref().is_some_and(|it| !it.began_by(time));
                if is_closed {
                    self.engine.miss(rule, Cause::WindowClosed);
                } else if starts && matches!(window, Window::Session(_)) {
                    self.engine.probe_session(rule, &key, time);
                }
            } else if is_closed {
                self.engine
                    .vm
                    .fail(query.span, "the event came after its window had closed".to_owned());
                self.engine.task_failed(id, level, formulas.replicated, "nothing is counted");
            }
            open
        });
        if in_time {
            self.add_member(query, Member { group, token, number: 0, time, facts: 0, arguments });
        }
        group
    }

    pub(super) fn add_member(&mut self, query: &Query, mut member: Member) {
        member.facts = if query.flickers { self.facts_hash(member.token) } else { 0 };
        let own = &mut *self.own;
        own.heap_bytes += member.bytes(query);
        own.admitted += 1;
        member.number = own.admitted;
        let id = own.members.add(member);
        let member = &own.members[id];
        let group = &mut own.groups[member.group];
        self.engine.state.tokens[member.token].link = id;
        group.members += 1;
        let closing = group.closing.as_mut().zip(query.kind.closing());
        if closing.is_none_or(|(closing, window)| closing.add(window, member, id)) {
            group.count(query, member, 1);
        }
        let &Member { group, number, time, token, .. } = member;
        self.engine.notify(Event::Joined { group: group.into(), number, time, token });
    }

    pub(super) fn dismiss(&mut self, query: &Query, id: u32) {
        let member = self.own.members.remove(id);
        self.own.heap_bytes = self.own.heap_bytes.saturating_sub(member.bytes(query));
        self.engine.notify(Event::Dismissed { group: member.group.into(), number: member.number });
        let group = &mut self.own.groups[member.group];
        group.members -= 1;
        if member.token != NONE {
            self.engine.state.tokens[member.token].link = NONE;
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
        let groups = &self.own.groups;
        let results = groups[group].totals.iter().zip(query.kind.functions());
        let results =
            results.map(|(total, &function)| shown(function, total.result(function), bounds));
        groups.key(group).iter().cloned().chain(results).collect()
    }

    /// Notes the new result of `group` and the one that it replaces, if they differ.
    fn revise(
        &mut self,
        id: TaskId,
        query: &Query,
        group: u32,
        changes: &mut Vec<(u32, Vec<Value>)>,
        outdated: &mut Vec<FactId>,
    ) {
        let bounds = self.count_open_window(id, query, group);
        let (now, state) = (self.engine.vm.time(), &mut self.own.groups[group]);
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
            _ if query.kind.is_so_far() => bounds.is_some(),
            _ => state.members > 0,
        };
        let new = matches.then(|| {
            if query.aggregation.is_none() {
                return self.row_of(query, group, bounds);
            }
            let first = self.engine.vm.stack_len();
            self.engine.vm.stack.extend_from_slice(self.own.groups.key(group));
            self.push_results(id, first);
            self.engine.vm.pop_from(first)
        });
        let old = Some(self.own.groups[group].result).filter(|&fact| fact != NONE);
        if new.as_deref() != old.map(|fact| self.engine.vm.row(fact)) {
            self.own.groups[group].result = NONE;
            changes.extend(new.map(|row| (group, row)));
            outdated.extend(old);
        }
    }

    /// As a step begins, forgets the groups with which the last one ended empty.
    pub(super) fn forget_empty_groups(&mut self) {
        let own = &mut *self.own;
        while let Some(id) = own.emptied.pop() {
            match own.groups.row(id).map(|row| (row.2.members, row.2.demand)) {
                Some((0, 0)) => own.groups.remove(id),
                Some((0, _)) => own.groups[id].since = None,
                _ => {}
            }
        }
    }
}
