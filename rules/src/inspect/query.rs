//! Matches conditions against the memory of a program, as it is after the last feed of its history.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::cause::{Cause, Shape};
use super::recall::Memory;
use super::replay::{History, Unanswered};
use crate::actor::{ChangeKind, LineKind, Lines};
use crate::code::Library;
use crate::engine::{Budget, Engine, Purpose, State};
use crate::lower::{Asked, Inquiry, Question, SIGNAL, compile_with};
use crate::plan::lone_network;
use crate::program::{Program, TemplateId};
use crate::time::Stamp;
use crate::value::Value;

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

type Match = (Vec<Value>, Vec<(TemplateId, Vec<Value>)>);

/// What the hidden rules of an inquiry have found.
#[derive(Default)]
pub(crate) struct Matches {
    limit: usize,
    /// By the number of the question.
    counts: BTreeMap<usize, u64>,
    first: Vec<Match>,
}

impl Matches {
    /// It keeps the first `limit`.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Takes the row that `firing` has asserted.
    pub fn add(&mut self, program: &Program, firing: &Cause, row: &[Value]) {
        let Shape::Firing(rule) = firing.shape else { return };
        *self.counts.entry(program.rules[rule].inquiry.unwrap_or_default()).or_default() += 1;
        if self.limit > 0 {
            let named = firing.premises.iter().filter(|it| {
                let template = program.template(it.template);
                template.is_named() && template.name != SIGNAL
            });
            self.first
                .push((row.to_vec(), named.map(|it| (it.template, it.row.clone())).collect()));
        }
        if self.first.len() > 2 * self.limit {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.first.sort();
        self.first.truncate(self.limit);
    }
}

/// An inquiry that has been carried out.
pub(super) struct Survey {
    /// With the hidden rules.
    pub program: Program,
    pub asked: Vec<Asked>,
    pub moment: Moment,
    /// For each question, how many matches it has; none if there were too many to count.
    pub counts: Vec<Option<u64>>,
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
        let total = counts[0].ok_or_else(|| {
            Unanswered::Wrong(format!(
                "the query has more matches, or partial matches, than fit in {} MiB; narrow it, and join its patterns by a shared variable",
                BUDGET.memory >> 20
            ))
        })?;
        let rows = first.into_iter().map(|(values, facts)| Row {
            facts: facts.iter().map(|(id, row)| program.template(*id).show(row)).collect(),
            values: values.iter().map(source_text).collect(),
        });
        let columns = asked.into_iter().flat_map(|asked| asked.variables).collect();
        Ok(Answer { moment, columns, rows: rows.collect(), total })
    }

    pub(super) fn survey(&self, question: Question, limit: usize) -> Result<Survey, Unanswered> {
        let mut inquiry = Inquiry::new(question, false);
        let mut program = compile_with(self.plan.spec(), &[], Some(&mut inquiry))?;
        let Inquiry { asked, kept, .. } = inquiry;
        let follows_time = asked.iter().any(|it| it.follows_time);
        let (mut memory, mut notes) = self.recall(question, &kept, follows_time, limit)?;
        program
            .globals
            .iter_mut()
            .zip(&memory.globals)
            .for_each(|(global, value)| global.value = value.clone());

        let (library, mut counts, mut error) = (Library::new(&program), Vec::new(), None);
        for (number, asked) in asked.iter().enumerate() {
            let mut is_counted = true;
            if !asked.follows_time {
                let lines = self.match_once(&program, &library, number, &mut memory);
                if self.abandoned.load(Ordering::Relaxed) {
                    return Err(Unanswered::TooSlow);
                }
                is_counted = lines.iter().all(|(line, _)| line.kind != LineKind::Overrun);
                let errors = lines
                    .iter()
                    .filter(|(line, text)| line.kind == LineKind::Error && !text.is_empty());
                error = error.or(errors.map(|(_, text)| text.trim_end().to_owned()).next());
            }
            counts
                .push(is_counted.then(|| memory.matches.counts.get(&number).copied().unwrap_or(0)));
        }
        notes.extend(error);
        memory.matches.trim();
        let mut facts = BTreeMap::new();
        memory.facts.iter().for_each(|(template, _)| *facts.entry(*template).or_default() += 1);
        let (time, steps) =
            (self.time_text(memory.stamp.time), memory.stamp.sequence.saturating_sub(1));
        let moment = Moment { time, steps, waiting: memory.waiting, notes };
        Ok(Survey { program, asked, moment, counts, facts, first: memory.matches.first })
    }

    /// Shows all of `memory` to the hidden rules of one question in one step, and lets them fire in the next.
    fn match_once(
        &self,
        program: &Program,
        library: &Library,
        number: usize,
        memory: &mut Memory,
    ) -> Lines {
        let rules =
            (0..program.rules.len()).filter(|&id| program.rules[id].inquiry == Some(number));
        let network = lone_network(program, rules.collect());
        let (mut state, (purpose, found)) =
            (State::new(program, &network), collector(std::mem::take(&mut memory.matches)));
        state.witness(program, purpose);
        let mut engine = Engine::new(program, library, &network, BUDGET, 0, state);
        engine.abandoned = Some(self.abandoned);
        engine.begin(memory.stamp);
        for (template, row) in &memory.facts {
            if !network.entries[*template as usize].alphas.is_empty() {
                engine.apply(ChangeKind::Occur, *template, row.iter().cloned(), true);
            }
        }
        engine.finish();
        // Events that are too old for a window leave it in extra rounds.
        let next = Stamp { sequence: memory.stamp.sequence + 1, ..memory.stamp };
        while !engine.has_stopped_before(next) {
            let stamp = engine.next_round(next, false);
            engine.begin(stamp);
            if let Some(signal) = program.template_id(SIGNAL).filter(|_| stamp == next) {
                engine.apply(ChangeKind::Occur, signal, std::iter::empty(), true);
            }
            engine.finish();
            if stamp == next {
                break;
            }
        }
        memory.matches = found();
        engine.into_state().take_output().1
    }
}

fn source_text(value: &Value) -> String {
    let fields = value.fields().iter().map(|field| {
        let mut text = String::new();
        field.write_source(&mut text);
        text
    });
    Vec::from_iter(fields).join(" ")
}
