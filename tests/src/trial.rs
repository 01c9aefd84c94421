//! A random program with its input, and the verdict of the reference interpreter on any run of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rete_dataflow::time::{NO_TIME, Phase};
use rete_dataflow::{
    Budget, Ending, Line, LineKind, Plan, PlanMode, Source, Spec, Target, Until, Value,
};

use crate::generate::{self, Case};
use crate::harness::{self, Outcome};
use crate::reference::{self, StepId};

/// A case, and what it must give.
pub struct Trial {
    /// The program and its input.
    pub case: Case,
    /// Its plan with a single matcher.
    pub whole: Arc<Plan>,
    expected: reference::Run,
}

impl Trial {
    /// The trial of this seed. None if it is too much work for the reference, or if a step passes
    /// its budget, as which one may depend on the plan.
    pub fn new(seed: u64) -> Option<Self> {
        Self::of(generate::case(seed))
    }

    /// The same for any case.
    pub fn of(mut case: Case) -> Option<Self> {
        // An ordered fact that the rules never mention cannot be emitted, and the reader drops it.
        case.options.emit.retain(|name| case.rules.contains(name));
        let whole = plan(&case, PlanMode::Auto, 1, 1);
        case.input.retain(|record| harness::read_fact(whole.program(), &record.fact).is_some());
        let expected = reference::run(&case.rules, &case.input, &case.options);
        (expected.ending != reference::Ending::OverBudget).then_some(Self { case, whole, expected })
    }

    /// A plan that divides the program.
    pub fn plan(&self, mode: PlanMode, shards: u32) -> Arc<Plan> {
        plan(&self.case, mode, shards, 3)
    }

    /// Says how a run differs from the reference.
    pub fn judge(&self, outcome: &Outcome) -> Result<(), String> {
        let run = &self.expected;
        compare_steps(run, &self.whole, &outcome.lines)?;
        let Outcome { ending, rejected, .. } = outcome;
        let ends_alike = match run.ending {
            reference::Ending::Halted => {
                *ending == Ending::Halted && run.late.starts_with(rejected)
            }
            _ => *ending == Ending::Done && run.late == *rejected,
        };
        ends_alike.then_some(()).ok_or_else(|| {
            format!(
                "it ended as {ending:?} and rejected {rejected:?}, in place of {:?} and {:?}",
                run.ending, run.late
            )
        })
    }
}

/// Says how `lines` differ from what `run` printed and emitted.
pub(crate) fn compare_steps(
    run: &reference::Run,
    plan: &Plan,
    lines: &[(Line, String)],
) -> Result<(), String> {
    if !lines.is_sorted_by_key(|(line, _)| line.stamp) {
        return Err("the output is not in step order".into());
    }
    let (expected, actual) = (expected_steps(run, plan), actual_steps(lines));
    if let Some(key) =
        expected.keys().chain(actual.keys()).find(|key| actual.get(key) != expected.get(key))
    {
        let (actual, expected) = (actual.get(key), expected.get(key));
        return Err(format!("step {key:?} gave {actual:?} in place of {expected:?}"));
    }
    Ok(())
}

fn plan(case: &Case, mode: PlanMode, shards: u32, parallelism: u32) -> Arc<Plan> {
    let mut spec = Spec {
        sources: vec![Source { name: "random.clp".to_owned(), text: case.rules.clone() }],
        emit: case.options.emit.clone(),
        has_input: true,
        mode,
        shards: Some(shards),
        lateness: case.options.lateness,
        until: case.options.until.map_or(Until::LastEvent, Until::Time),
        keep_going: true,
        budget: Budget { firings: 10_000, ..Budget::default() },
        ..Spec::default()
    };
    spec.read_modules(generate::read_module).expect("the module is built in");
    Plan::new(&spec, Target { parallelism }).unwrap_or_else(|error| panic!("{error}\n{case}"))
}

/// What each step printed, firing by firing, and emitted. Steps are keyed in their order.
type Steps = BTreeMap<(i64, Phase, u64), (Vec<String>, Vec<serde_json::Value>)>;

fn json(value: &Value) -> serde_json::Value {
    match (value.as_multi(), value.as_text()) {
        _ if *value == Value::NIL => serde_json::Value::Null,
        (Some(fields), _) => fields.iter().map(json).collect(),
        (_, Some(text)) => text.into(),
        _ if let Some(float) = value.as_float() => float.into(),
        _ => value.to_string().parse().expect("the engine and the reference agree on syntax"),
    }
}

fn expected_steps(run: &reference::Run, plan: &Plan) -> Steps {
    let emitted = |fact: &String| {
        let (id, row) = harness::read_fact(plan.program(), fact)
            .expect("the engine and the reference agree on syntax");
        let template = plan.program().template(id);
        let mut object = serde_json::json!({"@type": template.name});
        template.slot_names().zip(&row).for_each(|(slot, value)| object[slot] = json(value));
        if template.slots.is_empty() {
            object["values"] = row.iter().map(json).collect();
        }
        object
    };
    let steps = run.steps.iter().map(|step| {
        let key = match step.id {
            StepId::First => (NO_TIME, Phase::Input, 0),
            StepId::Expiry { time } => (time, Phase::Expiry, 0),
            StepId::Absence { time } => (time, Phase::Absence, 0),
            StepId::Input { number, time } => {
                (time.unwrap_or(NO_TIME), Phase::Input, number as u64)
            }
        };
        let printed: Vec<_> =
            step.printed.iter().filter(|text| !text.is_empty()).cloned().collect();
        (key, (printed, step.emitted.iter().map(emitted).collect::<Vec<_>>()))
    });
    steps.filter(|(_, (printed, emitted))| printed.len() + emitted.len() > 0).collect()
}

fn actual_steps(lines: &[(Line, String)]) -> Steps {
    let mut steps = Steps::new();
    for (line, text) in lines {
        let key = (line.stamp.time, line.stamp.phase, line.stamp.sequence);
        match line.kind {
            LineKind::Printed => steps.entry(key).or_default().0.push(text.clone()),
            LineKind::Emitted => {
                steps.entry(key).or_default().1.extend(text.lines().map(|line| {
                    line.parse().expect("the engine and the reference agree on syntax")
                }))
            }
            _ => {}
        }
    }
    steps
}
