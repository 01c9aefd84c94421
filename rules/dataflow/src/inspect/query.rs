//! Matches conditions against the memory of a program, as it is after the last feed of its history.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use rete_engine::provenance::{Match, Matches, Purpose};
use rete_engine::{Budget, ChangeKind, Engine, Functions, KeyGroups, LineKind, Origin, State};
use rete_lang::{Asked, Question, Request};
use rete_program::{Program, SIGNAL, TemplateId};
use rete_value::Value;
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::recall::Memory;
use super::replay::{History, Unanswered};
use crate::actor::Lines;
use crate::plan::lone_rete;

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

pub(super) fn collector(matches: Matches) -> (Purpose, impl FnOnce() -> Matches) {
    let shared = Arc::new(Mutex::new(matches));
    let purpose = Purpose::Collect(shared.clone());
    (purpose, move || std::mem::take(&mut *shared.lock().unwrap_or_else(PoisonError::into_inner)))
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
        let follows_time = asked.iter().any(|it| it.follows_time);
        let (mut memory, mut notes) = self.recall(question, &kept, follows_time, limit)?;
        program
            .globals
            .iter_mut()
            .zip(&memory.globals)
            .for_each(|(global, value)| global.value = value.clone());

        let (functions, mut counts) = (Functions::new(&program), Vec::new());
        let mut error = memory.error.take();
        for (number, asked) in asked.iter().enumerate() {
            let mut unknown = None;
            if !asked.follows_time {
                let lines = self.match_once(&program, &functions, number, &mut memory);
                if self.abandoned.load(Ordering::Relaxed) {
                    return Err(Unanswered::TooSlow);
                }
                let first =
                    |kind| lines.iter().find(|(line, text)| line.kind == kind && !text.is_empty());
                unknown = first(LineKind::Overrun).map(|(_, text)| excess(text));
                error =
                    error.or(first(LineKind::Error).map(|(_, text)| text.trim_end().to_owned()));
            } else if asked.wait > 0
                && memory.since.is_some_and(|it| it.saturating_add(asked.wait) > memory.stamp.time)
            {
                unknown = Some("the history is shorter than the time for which this `for` must hold; ask again later".into());
            }
            counts.push(
                unknown.map_or(Ok(memory.matches.counts.get(&number).copied().unwrap_or(0)), Err),
            );
        }
        let fired = (memory.matches.fired, memory.since.and_then(|time| self.time_text(time)));
        notes.extend(error);
        memory.matches.trim();
        let mut facts = BTreeMap::new();
        memory.facts.iter().for_each(|(template, _)| *facts.entry(*template).or_default() += 1);
        let (time, steps) =
            (self.time_text(memory.stamp.time), memory.stamp.sequence.saturating_sub(1));
        let moment = Moment { time, steps, waiting: memory.waiting, notes };
        Ok(Survey { program, asked, moment, counts, fired, facts, first: memory.matches.first })
    }

    /// Shows all of `memory` to the hidden rules of one question in one step, and lets them fire in the next.
    fn match_once(
        &self,
        program: &Program,
        functions: &Functions,
        number: usize,
        memory: &mut Memory,
    ) -> Lines {
        let rules =
            (0..program.rules.len()).filter(|&id| program.rules[id].question == Some(number));
        let rete = lone_rete(program, rules.collect());
        let (mut state, (purpose, found)) =
            (State::new(program, &rete), collector(std::mem::take(&mut memory.matches)));
        state.record(program, purpose);
        let origin = Origin { is_input: true, position: &[] };
        state.run(
            (program, functions, &rete),
            (BUDGET, KeyGroups::all()),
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
