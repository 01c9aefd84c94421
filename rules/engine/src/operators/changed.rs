//! `changed`: the events that differ in one slot from the last one of their key.

use std::collections::{HashMap, HashSet};

use rete_expr::collections::{NONE, Row, Table, Values};
use rete_expr::{FactId, identity_hash};
use rete_program::{Program, RuleId, Selector};
use rete_value::Value;
use serde::{Deserialize, Serialize};

use crate::matcher::{Engine, Export, Inbox, Operator, OperatorStates};
use crate::network::{Network, Selection, TaskId, TaskKind};
use crate::output::Cause;

/// The owner of a row is its task.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Changed {
    keys: Table<Last>,
    /// What their values hold outside the table.
    heap_bytes: usize,
}

/// The value and the time of the last event of a key, and the greatest time of a chosen one.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Last(Value, i64, i64);

/// For each rule and pattern: its keys, and the numbers of the facts that it still sees.
#[derive(Default)]
struct Exported(HashMap<(RuleId, u32), (Keys, HashSet<u32>)>);

type Keys = HashMap<Values, Last>;

fn parts(task: &TaskKind) -> Option<(&Selection, usize)> {
    let TaskKind::Select(selection @ Selection { selector: Selector::Changed(column), .. }) = task
    else {
        return None;
    };
    Some((selection, *column as usize))
}

fn tasks(network: &Network) -> impl Iterator<Item = (TaskId, RuleId, &Selection)> {
    let all = network.operators.tasks.iter().zip(0..);
    all.filter_map(|(task, id)| Some((id, task.rule, parts(&task.kind)?.0)))
}

/// Whether an event that `selection` shows is equal to `fact`.
fn repeats_shown(engine: &mut Engine, selection: &Selection, fact: FactId) -> bool {
    let template = engine.vm.facts[fact].template;
    if !engine.vm.facts.is_indexed(template) {
        engine.vm.facts.start_index(template);
    }
    let (facts, tokens, row) = (&engine.vm.facts, &engine.state.tokens, engine.vm.row(fact));
    let shows = |token| engine.network.memories[tokens[token].memory as usize].alpha;
    facts.with_hash(template, identity_hash(&[], row)).any(|other| {
        facts.row(other) == row
            && tokens.of_fact(facts, other).any(|token| shows(token) == selection.alpha)
    })
}

impl Changed {
    fn set(&mut self, key: u32, last: Last) {
        self.heap_bytes += last.0.heap_bytes();
        self.heap_bytes -= std::mem::replace(&mut self.keys[key], last).0.heap_bytes();
    }
}

impl Operator for Changed {
    fn name(&self) -> &'static str {
        "changed"
    }

    fn performs(&self, task: &TaskKind) -> bool {
        parts(task).is_some()
    }

    fn perform(&mut self, engine: &mut Engine, id: TaskId, inbox: &mut Inbox) {
        let (task, replay) = (engine.task(id), engine.work.replay.clone());
        let Some((selection, column)) = parts(&task.kind) else { return };
        engine.sort_events(&mut inbox.arrived, task.layer);
        let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
        for &(token, _) in &inbox.arrived {
            let fact = engine.state.tokens[token].fact;
            let (is_chosen, may_repeat) = if let Some(replay) = &replay {
                let known = replay
                    .states
                    .get::<Exported>()
                    .and_then(|it| it.0.get(&(task.rule, selection.pattern)));
                (known.is_some_and(|(_, seen)| seen.contains(&replay.numbers[fact as usize])), true)
            } else {
                let (row, time) = (engine.vm.row(fact), engine.vm.event_time(fact));
                let key = self
                    .keys
                    .find_or_add(id.into(), selection.key(row), || Last(Value::VOID, time, time));
                let is_superseded = engine.work.is_late && self.keys[key].1 > time;
                let differs = !is_superseded && self.keys[key].0 != row[column];
                let greatest = self.keys[key].2.max(if differs { time } else { i64::MIN });
                match is_superseded {
                    true => engine.miss(task.rule, Cause::Superseded),
                    false => self.set(key, Last(row[column].clone(), time, greatest)),
                }
                (differs, time <= greatest)
            };
            chosen.extend(is_chosen.then_some((fact, engine.vm.facts[fact].serial)));
            let entry = &engine.network.entries[engine.vm.facts[fact].template as usize];
            match !is_chosen && may_repeat && entry.transient {
                true => passed_over.push((token, fact)),
                false => engine.drop_event(token),
            }
        }
        for (fact, serial) in chosen {
            // One may lose its logical support through another.
            if engine.vm.facts[fact].serial == serial {
                engine.show_selected(selection, fact);
            }
        }
        // A retraction takes the newest of equal events, so the repetition of a chosen one stays.
        for (token, fact) in passed_over {
            if !repeats_shown(engine, selection, fact) {
                engine.drop_event(token);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.keys.bytes() + self.heap_bytes
    }

    fn usage(&self, _: &Program, network: &Network, add: &mut dyn FnMut(RuleId, usize, usize)) {
        for (_, row) in self.keys.iter() {
            add(
                network.operators.tasks[row.0 as usize].rule,
                1,
                size_of_val(row) + row.2.0.heap_bytes(),
            );
        }
    }

    fn export(&mut self, engine: &mut Engine, export: &mut Export) {
        let (Exported(all), tokens) = (export.states.entry(), &engine.state.tokens);
        for (id, rule, selection) in tasks(engine.network) {
            let Some(rule) = export.kept[rule] else { continue };
            let (keys, seen) = all.entry((rule, selection.pattern)).or_default();
            let own = self.keys.iter().filter(|(_, row)| row.0 == u64::from(id));
            keys.extend(own.map(|(_, Row(_, key, last))| (key.clone(), last.clone())));
            let shown = tokens.live().map(|token| &tokens[token]).filter(|token| {
                token.fact != NONE
                    && engine.network.memories[token.memory as usize].alpha == selection.alpha
            });
            seen.extend(shown.map(|token| export.numbers[token.fact as usize]));
        }
    }

    fn import(&mut self, engine: &mut Engine, states: &OperatorStates) {
        for (id, rule, selection) in tasks(engine.network) {
            let known =
                states.get::<Exported>().and_then(|it| it.0.get(&(rule, selection.pattern)));
            let all = known.into_iter().flat_map(|(keys, _)| keys);
            let mut own =
                Vec::from_iter(all.filter(|(key, _)| engine.groups.hold(selection.owner, key)));
            own.sort_unstable_by_key(|(key, _)| *key);
            for (key, last) in own {
                let key = self.keys.find_or_add(id.into(), key.iter(), Last::default);
                self.set(key, last.clone());
            }
        }
    }
}
