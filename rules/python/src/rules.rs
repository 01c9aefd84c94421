//! Compiled rules.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use rete_rules::Budget;

use crate::cell::Typing;
use crate::run::{Run, state_error};
use crate::{CompileError, functions};

#[pyclass(frozen, module = "rete._native")]
pub struct Rules {
    pub inner: rete_rules::Rules,
    pub typing: Arc<Typing>,
}

/// The keywords of `rete.Rules`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    functions: Vec<(String, usize, Py<PyAny>)>,
    emit: Vec<String>,
    lateness: Option<f64>,
    until_end: bool,
    history: Option<usize>,
    max_firings: Option<u64>,
    max_turns: Option<u64>,
    max_memory: Option<u64>,
}

#[pymethods]
impl Rules {
    #[new]
    fn new(py: Python<'_>, sources: Vec<(String, String)>, options: Options) -> PyResult<Self> {
        let (mut builder, usual) = (rete_rules::Rules::builder(), Budget::default());
        builder = sources.into_iter().fold(builder, |it, (name, text)| it.source(name, text));

        builder = options.emit.into_iter().fold(builder, |it, name| it.emit(name));
        builder = options.history.into_iter().fold(builder, |it, bytes| it.history(bytes));
        // The plan holds the functions, so they must not hold the plan.
        let shared = Arc::new(OnceLock::<Weak<Typing>>::new());
        for (name, arity, function) in options.functions {
            let typing = Arc::clone(&shared);
            let call = move |args: &[_]| {
                functions::call(&function, args, typing.get().and_then(Weak::upgrade).as_deref())
            };
            builder = builder.function(name, arity, call);
        }
        let lateness = Duration::try_from_secs_f64(options.lateness.unwrap_or(0.0));
        let lateness = lateness.map_err(|_| {
            CompileError::new_err("`lateness` must be a number of seconds, 0 or more")
        })?;
        builder = builder.lateness(lateness).budget(Budget {
            firings: options.max_firings.unwrap_or(usual.firings),
            turns: options.max_turns.unwrap_or(usual.turns),
            memory: options.max_memory.unwrap_or(usual.memory),
        });
        let builder = if options.until_end { builder.until_end() } else { builder };
        let read = |path: &str| {
            std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))
        };
        let (inner, events) = py.detach(|| functions::watch(|| builder.compile_with(read)));
        events.interrupt.map_or(Ok(()), Err)?;
        let inner = inner.map_err(|error| CompileError::new_err(error.to_string()))?;
        let typing = Typing::new(inner.plan());
        _ = shared.set(Arc::downgrade(&typing));
        Ok(Self { inner, typing })
    }

    fn warnings(&self) -> Vec<String> {
        self.inner.warnings()
    }

    fn start(&self, strict: bool) -> Run {
        Run::new(self.inner.start_loading(), &self.typing, strict)
    }

    fn restore(&self, py: Python<'_>, saved: &[u8], strict: bool) -> PyResult<Run> {
        let (run, events) = py.detach(|| functions::watch(|| self.inner.restore(saved)));
        events.interrupt.map_or(Ok(()), Err)?;
        Ok(Run::new(run.map_err(state_error)?, &self.typing, strict))
    }
}
