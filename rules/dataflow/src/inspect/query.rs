//! Matches conditions against the memory of a program, as it is after the last feed of its history.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use rete_engine::provenance::{Match, Matches};
use rete_engine::{Budget, ChangeKind, Engine, Functions, LineKind, Origin, Part, ShardBy, State};
use rete_lang::{Asked, Question, Request};
use rete_program::{Program, SIGNAL, TemplateId};
use rete_value::Value;
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::memory::{Memory, collector};
use super::portions::{Needs, Portion};
use super::replay::{History, Unanswered};
use crate::actor::Lines;
use crate::plan::{lone_parts, lone_rete};

/// What matching one set of conditions may use.
const BUDGET: Budget = Budget { firings: 5_000_000, turns: 200_000_000, memory: 512 << 20 };

/// Where a program stood when it was looked at.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    /// Its clock, once an event has set that.
    pub time: Option<String>,
    /// How many steps its input had made, after the first.
    pub steps: u64,
    /// How many records still waited for the lateness to pass, and so were not in memory.
    pub waiting: u64,
    /// What else the reader should know.
    pub notes: Vec<String>,
}

/// One match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// The facts that its patterns matched, as they are written in a program.
    pub facts: Vec<String>,
    /// The value of each variable, as it is written in a program.
    pub values: Vec<String>,
}

/// The answer to a query.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// When it held.
    #[serde(flatten)]
    pub moment: Moment,
    /// The variables, in the order of their first use.
    pub columns: Vec<String>,
    /// The first matches, in the order of their values and then of their facts.
    pub rows: Vec<Row>,
    /// How many matches there are in all.
    pub total: u64,
}

/// A request that has been carried out.
pub(super) struct Survey {
    /// With the hidden rules.
    pub program: Program,
    pub asked: Vec<Asked>,
    pub moment: Moment,
    /// For each question, how many matches it has, or why that is not known.
    pub counts: Vec<Result<u64, String>>,
    /// How often the rule in question has fired, and from when on that was counted.
    pub fired: (u64, Option<String>),
    /// How many facts of each template are in memory.
    pub facts: BTreeMap<TemplateId, u64>,
    first: Vec<Match>,
}

impl History<'_> {
    /// The matches of `conditions`, of which the first `limit` are listed.
    pub fn query(&self, conditions: &str, limit: usize) -> Result<Answer, Unanswered> {
        let Survey { program, asked, moment, counts, first, .. } =
            self.survey(Question::Conditions(conditions), limit)?;
        let total = counts[0].clone().map_err(Unanswered::Wrong)?;
        let rows = first.into_iter().map(|(values, facts)| Row {
            facts: facts.iter().map(|(id, row)| program.template(*id).show(row)).collect(),
            values: values.iter().map(Value::to_exact).collect(),
        });
        let columns = asked.into_iter().flat_map(|asked| asked.variables).collect();
        Ok(Answer { moment, columns, rows: rows.collect(), total })
    }

    pub(super) fn survey(&self, question: Question, limit: usize) -> Result<Survey, Unanswered> {
        let mut request = Request::new(question, false);
        let mut program = self.plan.compile(self.plan.spec(), Some(&mut request))?;
        let Request { asked, kept, .. } = request;
        let paged = self.bases.last().and_then(|base| base.paged);
        let parts = Vec::from_iter(asked.iter().enumerate().map(|(number, asked)| {
            let is_own =
                |&id: &usize| program.rules[id].question == Some(number) && !asked.follows_time;
            lone_parts(&program, (0..program.rules.len()).filter(is_own).collect(), paged.is_some())
        }));
        let rule = if let Question::Rule(name) = question { Some(name) } else { None };
        let needs = Needs::new(&program, parts.iter().flatten(), rule.is_none());
        let (mut memory, mut notes, first) = match paged {
            Some(paged) => {
                let (memory, first) =
                    self.first_portion(paged, &needs, || Matches::new(rule, limit))?;
                let names =
                    Vec::from_iter(kept.iter().map(|&id| program.template(id).name.as_str()));
                let note = format!(
                    "events of {} are seen only if a rule holds them, as the program is too large for one peer",
                    names.join(", ")
                );
                (memory, Vec::from_iter((!names.is_empty()).then_some(note)), first)
            }
            None => {
                let follows_time = asked.iter().any(|it| it.follows_time);
                let (memory, notes) = self.recall(question, &kept, follows_time, limit)?;
                (memory, notes, Portion::WHOLE)
            }
        };
        program
            .globals
            .iter_mut()
            .zip(&memory.globals)
            .for_each(|(global, value)| global.value = value.clone());

        let is_young = |asked: &Asked| {
            memory.since.is_some_and(|it| it.saturating_add(asked.wait) > memory.stamp.time)
        };
        let mut unknown = Vec::from_iter(asked.iter().map(|asked| match asked.follows_time {
            true if paged.is_some() => Some("conditions that follow time need a copy of the whole program on one peer, for which it is too large; raise --program-memory".to_owned()),
            true if asked.wait > 0 && is_young(asked) => Some("the history is shorter than the time for which this `for` must hold; ask again later".to_owned()),
            _ => None,
        }));
        let (functions, mut error, mut facts) =
            (Functions::new(&program), memory.error.take(), BTreeMap::new());
        for portion in (0..first.count).map(|number| Portion { number, ..first }) {
            if portion.number > 0 {
                memory.facts.clear();
                memory.facts = self.portion(&needs, portion, Matches::default())?.facts;
            }
            needs.count(&memory, portion, &mut facts);
            for (parts, unknown) in parts.iter().zip(&mut unknown).filter(|it| !it.0.is_empty()) {
                let lines = self.match_once((&program, &functions), parts, portion, &mut memory);
                if self.abandoned.load(Ordering::Relaxed) {
                    return Err(Unanswered::TooSlow);
                }
                let first =
                    |kind| lines.iter().find(|(line, text)| line.kind == kind && !text.is_empty());
                *unknown =
                    unknown.take().or(first(LineKind::Overrun).map(|(_, text)| excess(text)));
                error =
                    error.or(first(LineKind::Error).map(|(_, text)| text.trim_end().to_owned()));
            }
        }
        let count = |number| memory.matches.counts.get(&number).copied().unwrap_or(0);
        let counts = unknown.into_iter().enumerate().map(|(at, it)| it.map_or(Ok(count(at)), Err));
        let counts = counts.collect();
        let fired = (memory.matches.fired, memory.since.and_then(|time| self.time_text(time)));
        notes.extend(error);
        memory.matches.trim();
        let (time, steps) =
            (self.time_text(memory.stamp.time), memory.stamp.sequence.saturating_sub(1));
        let moment = Moment { time, steps, waiting: memory.waiting, notes };
        Ok(Survey { program, asked, moment, counts, fired, facts, first: memory.matches.first })
    }

    /// Shows all of `memory` to the hidden rules of one question in one step, and lets them fire in the next.
    fn match_once(
        &self,
        (program, functions): (&Program, &Functions),
        parts: &[Part],
        portion: Portion,
        memory: &mut Memory,
    ) -> Lines {
        let has_key = parts.iter().flat_map(|it| &it.shard_by).any(|&by| by != ShardBy::All);
        // Without a key, every portion has all that it reads.
        let portion = match has_key {
            true => portion,
            false if portion.number == 0 => Portion::WHOLE,
            false => return Lines::default(),
        };
        let rete = lone_rete(program, parts, portion.count);
        let (mut state, (purpose, found)) =
            (State::new(program, &rete), collector(std::mem::take(&mut memory.matches)));
        state.record(program, purpose);
        let origin = Origin { is_input: true, position: &[] };
        state.run(
            (program, functions, &rete),
            (BUDGET, portion.key_groups()),
            |engine: &mut Engine| {
                engine.abandon_on(Some(self.abandoned));
                engine.begin(memory.stamp);
                for (template, row) in &memory.facts {
                    if rete.reads(*template) {
                        engine.apply(ChangeKind::Occur, *template, row.iter().cloned(), origin);
                    }
                }
                engine.finish();
                // Events that are too old for a window leave it in extra rounds.
                let next = Stamp { sequence: memory.stamp.sequence + 1, ..memory.stamp };
                while !engine.has_stopped() {
                    let stamp = engine.next_round(next, false);
                    engine.begin(stamp);
                    if let Some(signal) = program.template_id(SIGNAL).filter(|_| stamp == next) {
                        engine.apply(ChangeKind::Occur, signal, std::iter::empty(), origin);
                    }
                    engine.finish();
                    if stamp == next {
                        break;
                    }
                }
            },
        );
        memory.matches = found();
        state.take_output().1.into()
    }
}

/// What to tell of a query that has passed its budget, as the engine `reported` it.
fn excess(reported: &str) -> String {
    if reported.contains("--max-turns") {
        return format!(
            "the tests take over {} loop turns and calls; does each of them end?",
            BUDGET.turns
        );
    }
    format!(
        "there are more matches, or partial matches, than fit in {} MiB; narrow it, and join its patterns by a shared variable",
        BUDGET.memory >> 20
    )
}
