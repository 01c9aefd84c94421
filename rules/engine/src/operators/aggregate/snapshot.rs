//! The members of the groups, by rule and by values.

use std::collections::{HashMap, VecDeque};

use rete_expr::collections::{Row, Values};
use rete_program::RuleId;

use super::{Member, Run};
use crate::matcher::{Export, TokenId};
use crate::network::{Query, TaskId, TaskKind};

/// By rule and pattern.
#[derive(Default)]
struct Queries(HashMap<(RuleId, u32), Exported>);

#[derive(Default)]
struct Exported {
    /// By the values of their facts; equal ones oldest first.
    members: HashMap<u64, VecDeque<ExportedMember>>,
    since: HashMap<Values, i64>,
}

struct ExportedMember {
    number: u64,
    time: i64,
    key: Values,
    arguments: Values,
}

impl Run<'_, '_> {
    pub(super) fn export(&self, export: &mut Export) {
        let Queries(queries) = export.states.entry();
        for task in &self.engine.network.operators.tasks {
            if let (Some(rule), TaskKind::Query(query @ Query { aggregation: None, .. })) =
                (export.kept[task.rule], &task.kind)
            {
                queries.entry((rule, query.pattern)).or_default();
            }
        }
        let mut members = Vec::from_iter(self.own.members.iter().map(|(_, member)| member));
        members.sort_unstable_by_key(|member| member.number);
        for &Member { group, token, number, time, ref arguments, .. } in members {
            let Some(Row(owner, key, group)) = self.own.groups.row(group) else { continue };
            let task = self.engine.task(*owner as TaskId);
            if let (Some(rule), TaskKind::Query(query)) = (export.kept[task.rule], &task.kind)
                && self.owns_group(query, key)
            {
                let exported = queries.entry((rule, query.pattern)).or_default();
                exported.since.extend(group.since.map(|since| (key.clone(), since)));
                let member =
                    ExportedMember { number, time, key: key.clone(), arguments: arguments.clone() };
                exported.members.entry(self.engine.digest_of(token)).or_default().push_back(member);
            }
        }
    }

    /// In a replay, makes members of those of the `arrived` matches that were members, in their order.
    /// They stay as new ones if the query has had an aggregation, which exports nothing.
    pub(super) fn recall_members(
        &mut self,
        id: TaskId,
        query: &Query,
        arrived: &mut Vec<(TokenId, u64)>,
    ) {
        let engine = &*self.engine;
        let Some(replay) = engine.work.replay.clone() else { return };
        let site = (engine.task(id).rule, query.pattern);
        let Some(exported) = replay.states.get::<Queries>().and_then(|it| it.0.get(&site)) else {
            return;
        };
        let mut arrived = std::mem::take(arrived);
        arrived.sort_by(|&(a, _), &(b, _)| {
            engine.part_of(a).cmp(&engine.part_of(b)).then_with(|| engine.judge().break_tie(a, b))
        });
        let (mut equals, mut found) = (HashMap::<u64, usize>::new(), Vec::new());
        for (token, _) in arrived {
            let digest = engine.digest_of(token);
            let taken = equals.entry(digest).or_default();
            found.extend(
                exported.members.get(&digest).and_then(|it| it.get(*taken)).map(|it| (token, it)),
            );
            *taken += 1;
        }
        found.sort_by_key(|(_, member)| member.number);
        for (token, ExportedMember { time, key, arguments, .. }) in found {
            let group = self.group(id, query, key);
            self.own.groups[group].since = exported.since.get(key).copied();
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
}
