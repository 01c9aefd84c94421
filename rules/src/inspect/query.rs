//! Matches conditions against the memory of a program, as it is after the last feed of its history.
//!
//! Live actors drop the events that no rule needs, and each is at a stamp of its own. So the program
//! runs again in one actor that keeps the events in question, and the conditions see its memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::cause::{Cause, Shape};
use super::replay::{History, Replay, Unanswered};
use crate::actor::{ActorId, ChangeKind, Ending, LineKind, Lines};
use crate::code::Library;
use crate::engine::{Budget, Engine, Purpose, State};
use crate::lower::{Asked, Inquiry, Question, compile_with};
use crate::plan::{Plan, PlanMode, Spec, Target, lone_network};
use crate::program::{Program, TemplateId};
use crate::time::Stamp;
use crate::value::Value;

/// What matching one set of conditions may use.
const BUDGET: Budget = Budget { firings: 5_000_000, turns: 200_000_000, memory: 512 << 20 };
/// Conditions that follow time see about this many bytes of the latest input, if there are so many.
const FOLLOWED_BYTES: usize = 16 << 20;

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
    /// Takes the row that `firing` has asserted.
    pub fn add(&mut self, program: &Program, firing: &Cause, row: &[Value]) {
        let Shape::Firing(rule) = firing.shape else { return };
        *self.counts.entry(program.rules[rule].inquiry.unwrap_or_default()).or_default() += 1;
        if self.limit > 0 {
            let named =
                firing.premises.iter().filter(|it| program.template(it.template).is_named());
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

/// A program's memory at the end of a replay.
struct Memory {
    stamp: Stamp,
    waiting: u64,
    globals: Vec<Value>,
    facts: Vec<(TemplateId, Vec<Value>)>,
    /// The clock from which it has every event; none if that is the program's start.
    since: Option<i64>,
    /// What the conditions that follow time have matched on the way.
    matches: Matches,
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

fn collector(matches: Matches) -> (Purpose, impl FnOnce() -> Matches) {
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

    /// The memory now, from a base that is early enough for these `events`, and what it may lack.
    fn recall(
        &self,
        question: Question,
        events: &[TemplateId],
        follows_time: bool,
        limit: usize,
    ) -> Result<(Memory, Vec<String>), Unanswered> {
        // Without input, a plan has a single matcher.
        let spec = Spec { has_input: false, mode: PlanMode::Auto, ..self.plan.spec().clone() };
        let program = compile_with(&spec, &[], Some(&mut Inquiry::new(question, true)))?;
        let plan = Plan::of(program, &spec, Target { parallelism: 1 });
        let mut base = self.bases.len() - 1;
        let mut memory = self.replay(&plan, base, limit)?;

        let now = memory.stamp.time;
        let lacking = |since: Option<i64>| -> BTreeSet<_> {
            let templates = events.iter().map(|&id| plan.program.template(id));
            let outlived = |expires: Option<i64>| {
                since.is_none_or(|since| expires.is_some_and(|it| since.saturating_add(it) <= now))
            };
            templates
                .filter(|it| it.timing.is_some_and(|it| !outlived(it.expires)))
                .map(|it| it.name.as_str())
                .collect()
        };
        let is_short = |base| {
            follows_time
                && self.since(base).iter().map(|it| it.1.len()).sum::<usize>() < FOLLOWED_BYTES
        };
        while base > 0 && (is_short(base) || !lacking(self.clock_at(base)?).is_empty()) {
            base -= 1;
        }
        if base + 1 < self.bases.len() {
            match self.replay(&plan, base, limit) {
                Err(Unanswered::TooSlow) => {}
                longer => memory = longer?,
            }
        }
        let since = memory.since.and_then(|time| self.time_text(time));
        let mut notes = Vec::new();
        if follows_time {
            let start = since.as_deref().unwrap_or("the start");
            notes.push(format!("with `on`, `for` or a window that closes, this counts what has matched at any time since {start}"));
        }
        if let (Some(since), names @ [_, ..]) =
            (since, Vec::from_iter(lacking(memory.since)).as_slice())
        {
            notes.push(format!(
                "events of {} from before {since} are seen only if a rule still holds them, as the replay went back no further (see `rete-peer --history`)",
                names.join(", ")
            ));
        }
        Ok((memory, notes))
    }

    fn clock_at(&self, base: usize) -> Result<Option<i64>, Unanswered> {
        let time = self.actor(base, ActorId::GATE)?.stamp().time;
        Ok((!self.bases[base].parts.is_empty()).then_some(time))
    }

    fn replay(&self, plan: &Arc<Plan>, base: usize, limit: usize) -> Result<Memory, Unanswered> {
        let mut replay = Replay::new(self, base)?;
        replay.switch_to(plan)?;
        let gate = ActorId::GATE.0 as usize;
        let since = self.clock_at(base)?.map(|_| replay.actors[gate].stamp().time);
        let (purpose, found) = collector(Matches { limit, ..Matches::default() });
        if plan.program.rules.iter().any(|rule| rule.inquiry.is_some()) {
            replay.actors.iter_mut().for_each(|actor| actor.witness(purpose.clone()));
        }
        while replay.advance()?.is_some() {}
        match replay.ending {
            Some(Ending::Overrun(why) | Ending::Broken(why)) => return Err(Unanswered::Wrong(why)),
            Some(_) => {
                return Err(Unanswered::Wrong(
                    "the program has stopped, as a rule called `halt`".into(),
                ));
            }
            None => {}
        }
        let state = replay.actors.iter().find_map(|actor| actor.state());
        let facts = state.into_iter().flat_map(|state| state.named_facts(&plan.program));
        Ok(Memory {
            stamp: replay.actors[gate].stamp(),
            waiting: replay.actors[gate].gauge().facts,
            globals: state.map(|state| state.globals().to_vec()).unwrap_or_default(),
            facts: facts.map(|(template, row)| (template, row.to_vec())).collect(),
            since,
            matches: found(),
        })
    }

    /// Shows all of `memory` to the hidden rules of one question, in a single step.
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
