//! A naive interpreter of the rule language: one memory, one agenda, and matches found by brute
//! force after every single change. It is meant to be plainly right, not fast.
//!
//! It knows every condition form and fact action, but only the functions that the tests use.

mod actions;
mod agenda;
mod alerts;
mod calendar;
mod catch_up;
mod clock;
mod conditions;
mod deffunctions;
mod fact;
mod focus;
mod functions;
mod fuzzy;
mod input;
mod joins;
mod layers;
mod live;
mod machine;
mod matching;
mod memory;
mod module;
mod on;
mod operators;
mod program;
mod reader;
mod rule_state;
mod space;
mod template;
mod text;
mod tracking;
mod value;
mod variables;
mod work;

use clock::Phase;
pub use live::Batch;
use machine::Machine;
use program::Program;

/// Nanoseconds in a second. All times and durations here are in nanoseconds.
pub const SECOND: i64 = 1_000_000_000;

/// One record of an input file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Whether it removes the newest equal fact instead of asserting one.
    pub retract: bool,
    /// The fact in CLIPS text.
    pub fact: String,
}

/// The options of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// How far the clock trails the greatest time seen.
    pub lateness: i64,
    /// The time to which the clock moves after the last input.
    pub until: Option<i64>,
    /// The templates whose new facts are recorded.
    pub emit: Vec<String>,
    /// The most firings that one step may have, all its rounds together.
    pub budget: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { lateness: 0, until: None, emit: Vec::new(), budget: 200 }
    }
}

/// Which step of a run this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepId {
    /// The `deffacts`, and the plain facts that open the input.
    First,
    /// Something expires, a window closes, or a timer is due.
    Expiry {
        /// The instant.
        time: i64,
    },
    /// One input record that is neither late nor part of the first step.
    Input {
        /// Counted from 1, in the order of processing.
        number: usize,
        /// An event's own time. Any other record takes that of the last event before it in the
        /// file that was not late, and has none if there is no such event.
        time: Option<i64>,
    },
    /// An `absent` decides, after all input of its instant.
    Absence {
        /// The instant.
        time: i64,
    },
}

/// What happened in one step, its extra rounds included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Which step it is.
    pub id: StepId,
    /// For each firing in order, all the text that it printed.
    pub printed: Vec<String>,
    /// The facts of emitted templates that entered memory, in order, with every slot spelt out.
    pub emitted: Vec<String>,
    /// Whether an action failed, or a test failed on facts on which it had not failed before.
    pub failed: bool,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The input ran out.
    Done,
    /// A rule called `halt` in the last step.
    Halted,
    /// A step passed the budget of firings, or the run the bound on its work. That step is
    /// incomplete or missing.
    OverBudget,
}

/// The result of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Every step in order, also those in which nothing fired.
    pub steps: Vec<Step>,
    /// The indexes of the rejected records in the whole input, however early the run ended.
    pub late: Vec<usize>,
    /// Whether a late event came for a `without` after its N. An engine may have let the X go by then.
    pub has_leeway: bool,
    /// The numbers of the steps that retract a plain fact which is not there.
    pub in_vain: Vec<u64>,
    /// Why there are no more steps.
    pub ending: Ending,
}

/// Splits the text of a `.fct` file into records that assert its facts.
pub fn records(facts: &str) -> Vec<Record> {
    let record = |form: &reader::Form| Record { retract: false, fact: form.to_string() };
    reader::read(facts).iter().map(record).collect()
}

/// Reads a duration such as `250ms`, `10m` or `30`.
///
/// # Panics
/// If the text is not a duration.
pub fn duration(text: &str) -> i64 {
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit {
        "ms" => SECOND / 1000,
        "s" | "" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        "d" => 86400 * SECOND,
        "w" => 7 * 86400 * SECOND,
        _ => panic!("{text} is not a duration"),
    };
    (amount.parse::<f64>().expect("a duration starts with a number") * unit as f64).round() as i64
}

/// Runs a program on the records of one input file.
///
/// # Panics
/// If the program or a record is invalid, or uses what this interpreter does not know. Checking
/// programs is the engine's job, and a guess here would make a wrong oracle.
pub fn run(rules: &str, input: &[Record], options: &Options) -> Run {
    let program = Program::parse(rules);
    let schedule = input::schedule(&program, input, options.lateness);
    let mut machine = Machine::new(&program, options);
    let ending = ending_of(|| play(&mut machine, &schedule, options.until));
    Run {
        in_vain: machine.in_vain.clone(),
        steps: machine.into_steps(),
        late: schedule.late,
        has_leeway: false,
        ending,
    }
}

/// Runs a program on stored live input, up to where its clock stood after the last batch. An error
/// says why the clock cannot have stood where a batch claims.
///
/// # Panics
/// As [`run`] does.
pub fn run_live(
    rules: &str,
    batches: &[Batch],
    max_ahead: Option<i64>,
    options: &Options,
) -> Result<Run, String> {
    let program = Program::parse(rules);
    let schedule = live::schedule(&program, batches, max_ahead)?;
    let (mut machine, clock) =
        (Machine::new(&program, options), batches.last().and_then(|it| it.clock));
    let ending = ending_of(|| {
        take_input(&mut machine, &schedule)?;
        machine.timed_steps(clock, Phase::Expiry)
    });
    Ok(Run {
        has_leeway: machine.has_leeway,
        in_vain: machine.in_vain.clone(),
        steps: machine.into_steps(),
        late: schedule.late,
        ending,
    })
}

/// The memory of a program that has had these records and waits for more; none if it has stopped.
///
/// # Panics
/// As [`run`] does.
pub fn memory(rules: &str, input: &[Record]) -> Option<Vec<String>> {
    let (program, options) = (Program::parse(rules), Options::default());
    let mut machine = Machine::new(&program, &options);
    let ending = ending_of(|| take_input(&mut machine, &input::schedule(&program, input, 0)));
    (ending == Ending::Done).then(|| machine.facts())
}

fn ending_of(steps: impl FnOnce() -> Result<(), Ending>) -> Ending {
    work::bounded(steps).map_or(Ending::OverBudget, |it| it.err().unwrap_or(Ending::Done))
}

fn take_input(machine: &mut Machine, schedule: &input::Schedule) -> Result<(), Ending> {
    machine.first_step(&schedule.load)?;
    for (index, entry) in schedule.entries.iter().enumerate() {
        machine.timed_steps(entry.time, Phase::Expiry)?;
        machine.input_step(index + 1, entry)?;
    }
    Ok(())
}

fn play(
    machine: &mut Machine,
    schedule: &input::Schedule,
    until: Option<i64>,
) -> Result<(), Ending> {
    take_input(machine, schedule)?;
    let last = schedule.entries.last().and_then(|entry| entry.time);
    machine.timed_steps(until.max(last), Phase::Absence)
}
