//! Python functions that rules call, and Ctrl-C. Both reach a run through the thread on which it matches.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rete_dataflow::{Slot, Value};

use crate::cell::{Cell, Typing};
use crate::objects::{cell, to_python};

/// How many different exceptions are kept from one batch, as the causes of its errors.
const MAX_CAUSES: usize = 16;
/// A batch that takes this long is asked for Ctrl-C, which then ends the run. A shorter one is let finish.
const PATIENCE: Duration = Duration::from_millis(250);
/// How many looks at the budget go with one look at the clock.
const LOOKS: u32 = 64;

/// What has happened in Python while one batch was matched.
#[derive(Default)]
pub struct Events {
    /// The exceptions of functions, each with the text that its rule was given.
    pub causes: Vec<(String, PyErr)>,
    pub interrupt: Option<PyErr>,
    asked: Option<Instant>,
    looks: u32,
}

thread_local!(static EVENTS: RefCell<Events> = RefCell::default());

/// Runs `matching`, which may be within a function that another run has called.
pub fn watch<T>(matching: impl FnOnce() -> T) -> (T, Events) {
    let outer = EVENTS.take();
    (matching(), EVENTS.replace(outer))
}

pub fn is_interrupted() -> bool {
    let is_due = EVENTS.with_borrow_mut(|events| {
        events.looks = events.looks.wrapping_add(1);
        events.looks.is_multiple_of(LOOKS)
            && events.asked.get_or_insert_with(Instant::now).elapsed() > PATIENCE
    });
    if is_due {
        let signal = Python::attach(|py| py.check_signals()).err();
        EVENTS.with_borrow_mut(|events| (events.asked, events.interrupt) = (None, signal));
    }
    EVENTS.with_borrow(|events| events.interrupt.is_some())
}

/// `typing` is known once the rules have been compiled.
pub fn call(
    function: &Py<PyAny>,
    args: &[Value],
    typing: Option<&Typing>,
) -> Result<Value, String> {
    if EVENTS.with_borrow(|events| events.interrupt.is_some()) {
        return Err("it was interrupted".into());
    }
    Python::attach(|py| {
        let args = args.iter().map(|it| to_python(py, it)).collect::<PyResult<Vec<_>>>();
        let result = args
            .and_then(|args| function.bind(py).call1(PyTuple::new(py, args)?))
            .map_err(|error| note(py, error))?;
        match (cell(&result).map_err(|error| note(py, error))?, typing) {
            (Cell::Bool(truth), _) => Ok(truth.into()),
            (cell, Some(typing)) => {
                typing.fit(&Slot::new("", matches!(cell, Cell::List(_))), None, cell)
            }
            (Cell::Number(number), None) => Ok(number.into()),
            (Cell::Text(text), None) => Ok(Value::string(&text)),
            (_, None) => {
                Err("while rules are compiled, a function gives only a number, a truth or text"
                    .into())
            }
        }
    })
}

fn note(py: Python<'_>, error: PyErr) -> String {
    let (text, is_interrupt) = (error.to_string(), !error.is_instance_of::<PyException>(py));
    let spare = EVENTS.with_borrow_mut(|events| {
        if is_interrupt {
            return events.interrupt.replace(error);
        }
        if events.causes.len() == MAX_CAUSES || events.causes.iter().any(|it| it.0 == text) {
            return Some(error);
        }
        events.causes.push((text.clone(), error));
        None
    });
    // Dropping it may run Python code.
    drop(spare);
    text
}
