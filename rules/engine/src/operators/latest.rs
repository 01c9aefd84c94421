//! `latest`: the last events of each key.

use std::collections::{HashMap, VecDeque};

use rete_expr::collections::{NONE, Row, Table};
use rete_program::{Program, RuleId, Selector};
use rete_value::pack;
use serde::{Deserialize, Serialize};

use crate::matcher::{Engine, Export, Inbox, Operator, TokenId};
use crate::network::{Network, Selection, TaskId, TaskKind};
use crate::output::Cause;

/// The owner of a row is its task.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Latest {
    keys: Table<Chosen>,
}

/// The events of one key, as tokens in the hook. The link of each is the number of its key.
#[derive(Serialize, Deserialize)]
struct Chosen {
    /// Oldest first, with their serials. Some may have left.
    #[serde(with = "pack::list")]
    tokens: VecDeque<(TokenId, u64)>,
    live: usize,
}

/// For each rule and pattern, the place of each fact, by its number, among those of its key.
#[derive(Default)]
struct Places(HashMap<(RuleId, u32), HashMap<u32, usize>>);

impl Operator for Latest {
    fn name(&self) -> &'static str {
        "latest"
    }

    fn performs(&self, task: &TaskKind) -> bool {
        matches!(task, TaskKind::Select(Selection { selector: Selector::Latest(_), .. }))
    }

    fn perform(&mut self, engine: &mut Engine, id: TaskId, inbox: &mut Inbox) {
        let TaskKind::Select(selection @ Selection { selector: Selector::Latest(count), .. }) =
            engine.kind_of(id)
        else {
            return;
        };
        inbox.left.iter().for_each(|&key| self.forget(engine, key));
        if engine.work.replay.is_some() {
            recall(engine, id, selection, &mut inbox.arrived);
        } else {
            engine.sort_events(&mut inbox.arrived, engine.task(id).layer);
        }
        let arrived = inbox.arrived.len();
        for at in 0..arrived {
            let new = inbox.arrived[at];
            if engine.work.is_late && self.is_superseded(engine, id, selection, new.0) {
                engine.miss(engine.task(id).rule, Cause::Superseded);
                engine.drop_event(new.0);
                continue;
            }
            let tokens = &mut engine.state.tokens;
            let key = self.keys.find_or_add(
                id.into(),
                selection.key(engine.vm.row(tokens[new.0].fact)),
                || Chosen { tokens: VecDeque::with_capacity(2), live: 0 },
            );
            let chosen = &mut self.keys[key];
            tokens[new.0].link = key;
            chosen.tokens.push_back(new);
            chosen.live += 1;
            while chosen.live > *count
                && let Some((old, serial)) = chosen.tokens.pop_front()
            {
                if tokens[old].serial == serial {
                    (tokens[old].link, chosen.live) = (NONE, chosen.live - 1);
                    inbox.arrived.push((old, serial));
                }
            }
        }
        let (new, displaced) = inbox.arrived.split_at(arrived);
        for &(token, serial) in new {
            if engine.is_live((token, serial)) && engine.state.tokens[token].link != NONE {
                engine.show_selected(selection, engine.state.tokens[token].fact);
            }
        }
        for &(token, serial) in displaced {
            if engine.is_live((token, serial)) {
                let fact = engine.state.tokens[token].fact;
                engine.remove_token(token);
                engine.leave_views(fact, &[selection.alpha]);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.keys.bytes()
    }

    fn usage(&self, _: &Program, network: &Network, add: &mut dyn FnMut(RuleId, usize, usize)) {
        for (_, row) in self.keys.iter() {
            let tokens = row.2.tokens.len() * size_of::<(TokenId, u64)>();
            add(network.operators.tasks[row.0 as usize].rule, 1, size_of_val(row) + tokens);
        }
    }

    fn export(&mut self, engine: &mut Engine, export: &mut Export) {
        let Places(places) = export.states.entry();
        for (_, Row(owner, _, chosen)) in self.keys.iter() {
            let task = engine.task(*owner as TaskId);
            if let (Some(rule), TaskKind::Select(selection)) = (export.kept[task.rule], &task.kind)
            {
                let live = chosen.tokens.iter().filter(|&&token| engine.is_live(token));
                let facts = live
                    .map(|&(token, _)| export.numbers[engine.state.tokens[token].fact as usize]);
                places.entry((rule, selection.pattern)).or_default().extend(facts.zip(0..));
            }
        }
    }
}

impl Latest {
    /// Whether the last event of its key is dated after that of the new `token`.
    #[cold]
    fn is_superseded(
        &self,
        engine: &Engine,
        id: TaskId,
        selection: &Selection,
        token: TokenId,
    ) -> bool {
        let fact = |token: TokenId| engine.state.tokens[token].fact;
        let key = self.keys.find(id.into(), selection.key(engine.vm.row(fact(token))));
        let last =
            key.and_then(|key| self.keys[key].tokens.iter().rfind(|&&it| engine.is_live(it)));
        last.is_some_and(|&(last, _)| {
            engine.vm.event_time(fact(last)) > engine.vm.event_time(fact(token))
        })
    }

    /// Counts that an event of `key` has left by itself.
    fn forget(&mut self, engine: &Engine, key: u32) {
        let chosen = &mut self.keys[key];
        chosen.live -= 1;
        if chosen.live == 0 {
            self.keys.remove(key);
        } else if chosen.tokens.len() > 2 * chosen.live + 8 {
            chosen.tokens.retain(|&token| engine.is_live(token));
        }
    }
}

/// In a replay, keeps those of the `arrived` events that had been chosen, in their order.
fn recall(
    engine: &mut Engine,
    id: TaskId,
    selection: &Selection,
    arrived: &mut Vec<(TokenId, u64)>,
) {
    let Some(replay) = engine.work.replay.clone() else { return };
    let places = replay
        .states
        .get::<Places>()
        .and_then(|it| it.0.get(&(engine.task(id).rule, selection.pattern)));
    let place = |&(token, _): &(TokenId, u64)| {
        places?.get(&replay.numbers[engine.state.tokens[token].fact as usize])
    };
    arrived.sort_by_key(place);
    let displaced = arrived.partition_point(|it| place(it).is_none());
    arrived.drain(..displaced).for_each(|(token, _)| engine.drop_event(token));
}
