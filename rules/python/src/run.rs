//! One run. It matches without the interpreter's lock, and keeps its output until that is asked for.

use std::collections::VecDeque;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use rete_dataflow::Value;
use rete_rules::{Fact, Losses, Output};

use crate::cell::Typing;
use crate::functions;
use crate::merge::{Merger, time_of};
use crate::objects::{Records, to_python};
use crate::rules::Rules;
use crate::table::Table;
use crate::{InputError, QueryError, RunEnded, StateError, WouldLose};

/// How many exceptions of functions wait for their errors to be reported.
const MAX_CAUSES: usize = 64;

#[pyclass(module = "rete._native")]
pub struct Run {
    /// The lock is never taken. It lets Python share the object, which lends it to one caller at a time.
    inner: std::sync::Mutex<rete_rules::Run>,
    records: Records,
    row: Vec<Value>,
    /// What has not been taken, each with the id of the latest item.
    output: VecDeque<(u64, Output)>,
    /// Whether an error or a reject is raised, and those that are yet to be.
    is_strict: bool,
    faults: VecDeque<Output>,
    causes: VecDeque<(String, PyErr)>,
}

pub fn state_error(error: rete_rules::StateError) -> PyErr {
    match error {
        rete_rules::StateError::Lossy(_) => WouldLose::new_err(format!(
            "{error}\nChange the rules with `force=True` if that is meant."
        )),
        _ => StateError::new_err(error.to_string()),
    }
}

fn input_error(error: rete_rules::InputError) -> PyErr {
    match error {
        rete_rules::InputError::Ended => RunEnded::new_err(
            "the run has ended: it was finished or interrupted, a rule called `halt`, or a step passed its budget",
        ),
        _ => InputError::new_err(error.to_string()),
    }
}

fn json(answer: Result<impl serde::Serialize, rete_rules::Unanswered>) -> PyResult<String> {
    let answer = answer.map_err(|error| QueryError::new_err(error.to_string()))?;
    serde_json::to_string(&answer).map_err(|error| QueryError::new_err(error.to_string()))
}

impl Run {
    pub fn new(mut inner: rete_rules::Run, typing: &Arc<Typing>, is_strict: bool) -> Self {
        inner.interrupt_if(functions::is_interrupted);
        let (row, output, faults, causes) = Default::default();
        Self {
            inner: inner.into(),
            records: Records::new(typing),
            row,
            output,
            is_strict,
            faults,
            causes,
        }
    }

    fn inner(&mut self) -> &mut rete_rules::Run {
        self.inner.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Does `work` without the interpreter's lock, and collects the output. Raises Ctrl-C.
    fn detached<T: Send>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut rete_rules::Run) -> T + Send,
    ) -> PyResult<T> {
        let inner = self.inner();
        let (result, events) = py.detach(|| functions::watch(|| work(inner)));
        let fresh = inner.take_numbered();
        self.causes.extend(events.causes);
        self.causes.drain(..self.causes.len().saturating_sub(MAX_CAUSES));
        if let Some(interrupt) = events.interrupt {
            // A function that was interrupted has failed, so what the batch has put out may be wrong.
            self.inner().abandon();
            return Err(interrupt);
        }
        for (id, output) in fresh {
            match output {
                Output::Error { .. } | Output::Rejected { .. } | Output::Stopped(_)
                    if self.is_strict =>
                {
                    self.faults.push_back(output)
                }
                _ => self.output.push_back((id, output)),
            }
        }
        Ok(result)
    }

    /// Raises the first fault that is left, with the number of the others. What has stopped the run comes by itself.
    fn check(&mut self, py: Python<'_>) -> PyResult<()> {
        let Some(first) = self.faults.pop_front() else { return Ok(()) };
        let count = |it: &Output| if let Output::Error { count, .. } = it { *count } else { 1 };
        let stop = self.faults.pop_back_if(|it| matches!(it, Output::Stopped(_)));
        let others =
            self.faults.drain(..).chain([first.clone()]).map(|it| count(&it)).sum::<u64>() - 1;
        self.faults.extend(stop);
        let error = py
            .import("rete.output")?
            .call_method1("exception", (self.describe(py, 0, &first)?, others))?;
        Err(PyErr::from_value(error))
    }

    /// The name of its class in `rete.output`, and the arguments of that.
    fn describe<'py>(
        &self,
        py: Python<'py>,
        id: u64,
        output: &Output,
    ) -> PyResult<Bound<'py, PyAny>> {
        match output {
            Output::Printed(text) => {
                ("Printed", (text.strip_suffix('\n').unwrap_or(text), id)).into_bound_py_any(py)
            }
            Output::Emitted(fact) => {
                ("Fact", (fact.template(), slots(py, fact)?, id)).into_bound_py_any(py)
            }
            Output::Warned(text) => {
                ("Warned", (text.strip_suffix('\n').unwrap_or(text),)).into_bound_py_any(py)
            }
            Output::Error { message, count } => {
                let is_cause = |it: &&(String, PyErr)| {
                    message
                        .as_ref()
                        .is_some_and(|text| text.contains(it.0.lines().next().unwrap_or_default()))
                };
                let cause =
                    self.causes.iter().rfind(is_cause).map(|it| it.1.clone_ref(py).into_value(py));
                ("Failed", (message, count, cause)).into_bound_py_any(py)
            }
            Output::Rejected { fact, reason, late } => {
                ("Rejected", (fact, reason, late)).into_bound_py_any(py)
            }
            Output::Stopped(reason) => ("Stopped", (reason, false)).into_bound_py_any(py),
            _ => ("Stopped", ("a rule has called `halt`", true)).into_bound_py_any(py),
        }
    }

    fn matched<T: Send>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut rete_rules::Run) -> T + Send,
    ) -> PyResult<T> {
        let result = self.detached(py, work)?;
        self.check(py).map(|()| result)
    }
}

fn slots<'py>(py: Python<'py>, fact: &Fact) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    fact.slots().try_for_each(|(name, value)| dict.set_item(name, to_python(py, value)?))?;
    if !fact.fields().is_empty() {
        dict.set_item("values", to_python(py, &Value::multi(fact.fields()))?)?;
    }
    Ok(dict)
}

#[pymethods]
impl Run {
    fn add(
        &mut self,
        py: Python<'_>,
        template: Option<&str>,
        record: &Bound<'_, PyAny>,
        retracts: bool,
    ) -> PyResult<()> {
        let given = template
            .map(|name| self.records.typing.find(name))
            .transpose()
            .map_err(InputError::new_err)?;
        self.row.clear();
        let id = self.records.read(record, given, retracts, &mut self.row)?;
        if !retracts {
            time_of(self.records.typing.template(id), &self.row).map_err(InputError::new_err)?;
        }
        let inner = self.inner.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        inner.add_row(id, self.row.drain(..), retracts).map_err(input_error)?;
        if inner.is_full() { self.matched(py, rete_rules::Run::send) } else { Ok(()) }
    }

    /// The same for a fact as it is written in a program.
    fn add_text(&mut self, py: Python<'_>, text: &str, retracts: bool) -> PyResult<()> {
        let fact = text.parse().map_err(input_error)?;
        self.matched(py, |run| if retracts { run.retract(&fact) } else { run.assert(&fact) })?
            .map_err(input_error)
    }

    fn feed(
        &mut self,
        py: Python<'_>,
        inputs: Vec<(Option<String>, Bound<'_, PyAny>)>,
    ) -> PyResult<()> {
        let mut merger = Merger::new(&self.records.typing, inputs)?;
        let mut batch = |run: &mut rete_rules::Run| {
            while let Some((template, row)) = merger.next()? {
                run.add_row(template, row, false).map_err(input_error)?;
                if run.is_full() {
                    break;
                }
            }
            let is_full = run.is_full();
            run.send();
            PyResult::Ok(is_full && !run.has_ended())
        };
        // A fault is raised once all input is in, so that it costs no record.
        while self.detached(py, &mut batch)?? {
            py.check_signals()?;
        }
        self.check(py)
    }

    fn advance_to(&mut self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        self.matched(py, |run| run.advance_to(seconds))?.map_err(input_error)
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<()> {
        self.matched(py, rete_rules::Run::end)
    }

    fn catch_up(&mut self, py: Python<'_>) -> PyResult<()> {
        self.matched(py, rete_rules::Run::catch_up)
    }

    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.output.pop_front().map(|(id, output)| self.describe(py, id, &output)).transpose()
    }

    fn take_table(&mut self, name: &str) -> PyResult<Table> {
        let typing = &self.records.typing;
        let (template, emitted) = (
            typing.template(typing.find(name).map_err(QueryError::new_err)?),
            &typing.plan.spec().emit,
        );
        if !emitted
            .iter()
            .any(|it| typing.find(it).is_ok_and(|id| typing.template(id).name == template.name))
        {
            return Err(QueryError::new_err(format!(
                "`{name}` is not emitted; compile the rules with `emit=[\"{name}\"]`"
            )));
        }
        let own = |(id, output): &(u64, Output)| match output {
            Output::Emitted(fact) if fact.template() == template.name => Some((*id, fact.clone())),
            _ => None,
        };
        let mut facts = Vec::new();
        self.output.retain(|it| own(it).map(|fact| facts.push(fact)).is_none());
        Ok(Table::of(template, &facts))
    }

    fn query(&mut self, py: Python<'_>, conditions: &str, limit: usize) -> PyResult<String> {
        json(self.matched(py, |run| run.query(conditions, limit))?)
    }

    fn why(&mut self, py: Python<'_>, id: u64) -> PyResult<String> {
        json(self.matched(py, |run| run.why(id))?)
    }

    fn why_not(&mut self, py: Python<'_>, rule: &str) -> PyResult<String> {
        json(self.matched(py, |run| run.why_not(rule))?)
    }

    fn save<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.matched(py, rete_rules::Run::send)?;

        let waiting = Vec::from_iter(self.output.iter().cloned());
        Ok(PyBytes::new(py, &self.detached(py, |run| run.save_with(&waiting))?))
    }

    fn change_rules(&mut self, py: Python<'_>, rules: &Rules, force: bool) -> PyResult<String> {
        let losses = if force { Losses::Accept } else { Losses::Refuse };
        let summary = self
            .detached(py, |run| run.change_rules(&rules.inner, losses))?
            .map_err(state_error)?;
        self.records = Records::new(&rules.typing);
        self.check(py).map(|()| summary)
    }
}
