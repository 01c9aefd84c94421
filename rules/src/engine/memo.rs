//! What operators remember that matching the facts again would not give back, for a change of rules.
//!
//! It is keyed by rule, pattern and values, so that no plan has shaped it. A replay takes what its
//! shard owns.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::events::{Entry, Queue};
use super::operators::Member;
use super::table::{Row, Values};
use super::tokens::TokenId;
use super::{Engine, NONE};
use crate::fuzzy::Session;
use crate::network::{Detector, DutyId, Latest, LimitId, NodeId, Query, Task};
use crate::program::RuleId;
use crate::value::{Value, fingerprint, mix};

/// A pattern of a rule of the new program.
type Site = (RuleId, u32);

#[derive(Clone, Default)]
pub(crate) struct Memos {
    /// The place of each fact, by its number in the image, among those of its key.
    latest: HashMap<Site, HashMap<u32, usize>>,
    queries: HashMap<Site, QueryMemo>,
    /// When each key has fired, and for how long that keeps it silent.
    marks: BTreeMap<(u64, Values), (i64, Option<i64>)>,
    /// By rule, by the values of the guard's facts, and by age among instances with equal ones.
    instances: BTreeMap<(RuleId, u64, usize), InstanceMemo>,
    /// By the first branch of their `deffuzzy`, and by key.
    sessions: BTreeMap<RuleId, BTreeMap<Values, Session>>,
    /// The greatest numbers that events and entries have.
    last_event: u64,
    last_entry: u64,
}

#[derive(Clone, Default)]
struct QueryMemo {
    /// By the values of their facts; equal ones oldest first.
    members: HashMap<u64, VecDeque<MemberMemo>>,
    since: HashMap<Values, i64>,
}

#[derive(Clone)]
struct MemberMemo {
    number: u64,
    time: i64,
    key: Values,
    arguments: Values,
}

#[derive(Clone)]
struct InstanceMemo {
    birth: i64,
    /// Each names its node by the place of that in the expression, and has the node's columns in their
    /// order. With it are the values that divide all queues.
    entries: Vec<(Vec<Value>, Entry)>,
}

impl Engine<'_> {
    /// A hash of the values of a match.
    fn digest_of(&self, token: TokenId) -> u64 {
        let facts = &self.state.facts;
        let links = self.state.tokens.lineage(token).filter(|link| link.fact != NONE);
        links.fold(self.part_of(token).into(), |hash, link| {
            let way =
                (link.row != facts[link.fact].row).then(|| &facts.values[link.row as usize - 1]);
            fingerprint(mix(hash, 0), facts.row(link.fact).iter().chain(way))
        })
    }

    /// The nodes of an expression, each before its operands. A shared one may come more than once.
    pub(super) fn nodes_of(&self, root: NodeId) -> Vec<NodeId> {
        let below = self.event_node(root).operands.iter().flat_map(|it| self.nodes_of(it.node));
        [root].into_iter().chain(below).collect()
    }

    /// The instances of each detector, each with its key among the memos of its rule.
    fn named_instances(&self) -> Vec<(u32, DutyId, (u64, usize))> {
        let mut all = Vec::from_iter(self.state.operators.graphs.instances.iter());
        all.sort_unstable_by_key(|(_, instance)| instance.serial);
        let mut equals = HashMap::<_, usize>::new();
        let named = all.into_iter().map(|(id, instance)| {
            let digest = self.digest_of(instance.token);
            let count = equals.entry((instance.duty, digest)).or_default();
            *count += 1;
            (id, instance.duty, (digest, *count))
        });
        named.collect()
    }

    /// Adds the state of the `kept` rules. `numbers` has the number in the image of each fact.
    pub fn save_operators(&self, kept: &[Option<RuleId>], numbers: &[u32], memos: &mut Memos) {
        let (operators, tokens) = (&self.state.operators, &self.state.tokens);
        let task =
            |owner: u64| Some((kept[self.duty(owner as DutyId).rule]?, self.task(owner as DutyId)));
        for (_, Row(owner, _, chosen)) in operators.latest.iter() {
            let Some((rule, Task::Latest(latest))) = task(*owner) else { continue };
            let live = chosen.tokens.iter().filter(|&&token| self.is_live(token));
            let facts = live.map(|&(token, _)| numbers[tokens[token].fact as usize]);
            memos.latest.entry((rule, latest.pattern)).or_default().extend(facts.zip(0..));
        }
        let mut members = Vec::from_iter(operators.members.iter().map(|(_, member)| member));
        members.sort_unstable_by_key(|member| member.number);
        for &Member { group, token, number, time, ref arguments, .. } in members {
            let Some(Row(owner, key, group)) = operators.groups.row(group) else { continue };
            let Some((rule, Task::Query(query))) = task(*owner) else { continue };
            if self.owns_group(query, key) {
                let memo = memos.queries.entry((rule, query.pattern)).or_default();
                memo.since.extend(group.since.map(|since| (key.clone(), since)));
                let member =
                    MemberMemo { number, time, key: key.clone(), arguments: arguments.clone() };
                memo.members.entry(self.digest_of(token)).or_default().push_back(member);
            }
        }
        for (_, Row(owner, key, mark)) in operators.marks.iter() {
            let (rule, index) = LimitId(*owner).parts();
            let lasts = mark.matches > 0 || mark.pause.is_some();
            if let (Some(rule), Some(fired), true) = (kept[rule], mark.fired, lasts) {
                let memo = (fired, mark.pause);
                let known =
                    memos.marks.entry((LimitId::new(rule, index).0, key.clone())).or_insert(memo);
                *known = memo.max(*known);
            }
        }
        for (_, Row(owner, key, session)) in operators.inferences.sessions.iter() {
            if let Some(rule) = kept[self.program.fuzzy[*owner as usize].rule] {
                memos.sessions.entry(rule).or_default().insert(key.clone(), session.clone());
            }
        }
        self.save_graphs(kept, memos);
    }

    fn save_graphs(&self, kept: &[Option<RuleId>], memos: &mut Memos) {
        let graphs = &self.state.operators.graphs;
        memos.last_event = memos
            .last_event
            .max(graphs.numbered + self.state.facts.last_serial)
            .max(self.stamp().sequence);
        memos.last_entry = memos.last_entry.max(graphs.queues.last_serial);
        let mut waiting = HashMap::<_, Vec<&Entry>>::new();
        for (_, entry) in graphs.queues.entries.iter() {
            waiting.entry((entry.queue.instance, entry.queue.node)).or_default().push(entry);
        }
        for (id, duty, (digest, age)) in self.named_instances() {
            let (Some(rule), Task::Detect(detector)) =
                (kept[self.duty(duty).rule], self.task(duty))
            else {
                continue;
            };
            let new = InstanceMemo { birth: graphs.instances[id].birth, entries: Vec::new() };
            let memo = memos.instances.entry((rule, digest, age)).or_insert(new);
            let instance = detector.queues_of(id);
            for (node, place) in self.nodes_of(detector.root.node).into_iter().zip(0..) {
                let (entries, node) = (waiting.get(&(instance, node)), self.event_node(node));
                for &entry in entries.into_iter().flatten() {
                    let partition = entry.occurrence.key(&node.partitions).cloned().collect();
                    let mut entry = entry.clone();
                    entry.queue.node = place;
                    entry
                        .occurrence
                        .rearrange(node.columns.len(), node.columns.iter().copied().zip(0..));
                    memo.entries.push((partition, entry));
                }
            }
        }
    }

    /// Once the facts have been matched again, gives the operators back their state.
    pub(super) fn restore_operators(&mut self, memos: &Memos) {
        while let Some(duty) = self.next_duty().filter(|_| !self.state.overrun) {
            self.perform(duty);
        }
        let limits = self.network.terminals.iter().flat_map(|it| &it.surroundings.limits);
        let limits: std::collections::HashSet<_> = limits.map(|limit| limit.id.0).collect();
        for ((id, key), &(fired, pause)) in
            memos.marks.iter().filter(|((id, _), _)| limits.contains(id))
        {
            self.set_mark(LimitId(*id), key, fired, pause);
        }
        self.restore_sessions(memos);
        let graphs = &mut self.state.operators.graphs;
        (graphs.numbered, graphs.queues.last_serial) = (memos.last_event, memos.last_entry);
        let mut filled_by = HashMap::new();
        for (id, duty, (digest, age)) in self.named_instances() {
            let memo = memos.instances.get(&(self.duty(duty).rule, digest, age));
            if let (Some(memo), Task::Detect(detector)) = (memo, self.task(duty)) {
                self.state.operators.graphs.instances[id].birth = memo.birth;
                self.restore_entries(detector, id, memo, &mut filled_by);
            }
        }
    }

    fn restore_sessions(&mut self, memos: &Memos) {
        let inferences = &mut self.state.operators.inferences;
        for &(lane, owner) in &self.network.operators.inferences {
            let fuzzy = &self.program.fuzzy[lane as usize];
            for (key, session) in memos.sessions.get(&fuzzy.rule).into_iter().flatten() {
                if owner.shard(key, self.network.shards).is_none_or(|shard| shard == self.shard) {
                    inferences.restore(lane, fuzzy, key, session);
                }
            }
        }
    }

    /// `filled_by` has the instance and the place that restore each shared node.
    fn restore_entries(
        &mut self,
        detector: &Detector,
        id: u32,
        memo: &InstanceMemo,
        filled_by: &mut HashMap<NodeId, (u32, u32)>,
    ) {
        let nodes = self.nodes_of(detector.root.node);
        let mut entries = memo.entries.clone();
        // Serials tell nothing between partitions, which may come from different shards.
        entries.sort_by(|a, b| (a.1.round, &a.0, a.1.serial).cmp(&(b.1.round, &b.0, b.1.serial)));
        for (_, mut entry) in entries {
            let (place, side) = (entry.queue.node, entry.queue.side);
            let node = self.event_node(nodes[place as usize]);
            let instance = detector.queues_of(id);
            entry.queue = Queue { instance, node: nodes[place as usize], side };
            entry.occurrence.rearrange(node.width, (0..).zip(node.columns.iter().copied()));
            let shard = node.owner.shard(&entry.occurrence.values, self.network.shards);
            if shard.is_none_or(|shard| shard == self.shard)
                && (detector.guarded
                    || *filled_by.entry(entry.queue.node).or_insert((id, place)) == (id, place))
            {
                self.enqueue(entry);
            }
        }
    }

    /// In a replay, keeps those of the `arrived` events that `latest` had chosen, in their order.
    pub(super) fn recall_latest(
        &mut self,
        id: DutyId,
        latest: &Latest,
        arrived: &mut Vec<(TokenId, u64)>,
    ) {
        let Some(replay) = self.state.work.replay.take() else { return };
        let places = replay.memos.latest.get(&(self.duty(id).rule, latest.pattern));
        let place = |engine: &Self, token: TokenId| {
            places?.get(&replay.numbers[engine.state.tokens[token].fact as usize]).copied()
        };
        arrived.sort_by_key(|&(token, _)| place(self, token));
        let displaced = arrived.partition_point(|&(token, _)| place(self, token).is_none());
        for (token, _) in arrived.drain(..displaced) {
            self.release_if_unused(self.state.tokens[token].fact);
            self.remove_token(token);
        }
        self.state.work.replay = Some(replay);
    }

    /// In a replay, makes members of those of the `arrived` matches that were members, in their order.
    pub(super) fn recall_members(
        &mut self,
        id: DutyId,
        query: &Query,
        arrived: &mut Vec<(TokenId, u64)>,
    ) {
        let Some(memos) = self.state.work.replay.as_ref().map(|it| it.memos.clone()) else {
            return;
        };
        let memo = memos.queries.get(&(self.duty(id).rule, query.pattern));
        let (mut equals, mut found) = (HashMap::<u64, usize>::new(), Vec::new());
        self.sort_by_facts(arrived);
        for (token, _) in arrived.drain(..) {
            let digest = self.digest_of(token);
            let taken = equals.entry(digest).or_default();
            found.extend(
                memo.and_then(|it| it.members.get(&digest)?.get(*taken)).map(|it| (token, it)),
            );
            *taken += 1;
        }
        found.sort_by_key(|(_, member)| member.number);
        for (token, MemberMemo { time, key, arguments, .. }) in found {
            let group = self.group(id, query, key);
            self.state.operators.groups[group].since =
                memo.and_then(|it| it.since.get(key).copied());
            let member = Member {
                group,
                token,
                number: 0,
                time: *time,
                facts: 0,
                arguments: arguments.clone(),
            };
            self.add_member(query, member);
            self.wake_group(id, group);
        }
    }

    fn sort_by_facts(&self, matches: &mut [(TokenId, u64)]) {
        matches.sort_by(|&(a, _), &(b, _)| {
            self.part_of(a).cmp(&self.part_of(b)).then_with(|| self.judge().break_tie(a, b))
        });
    }
}
