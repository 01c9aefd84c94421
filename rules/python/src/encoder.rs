//! Tables and records as JSON Lines for a deployed program, merged by time and checked against its rules.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rete_dataflow::{Plan, Spec, Target, TemplateKind, Value};

use crate::CompileError;
use crate::cell::Typing;
use crate::merge::Merger;

/// A body ends with the record that takes it past this size.
const BODY_BYTES: usize = 1 << 20;

/// An iterator over the bodies of requests.
#[pyclass(module = "rete._native")]
pub struct Encoder {
    plan: std::sync::Arc<Plan>,
    merger: Mutex<Merger>,
    /// What has ended the input. It is raised after the records before it.
    error: Option<PyErr>,
}

#[pymethods]
impl Encoder {
    /// `spec` is what the mesh says of the program.
    #[new]
    fn new(spec: &str, inputs: Vec<(Option<String>, Bound<'_, PyAny>)>) -> PyResult<Self> {
        let spec: Spec = serde_json::from_str(spec).map_err(|error| {
            CompileError::new_err(format!("the peer is of another release: {error}"))
        })?;
        let plan = Plan::new(&spec, Target { parallelism: 1 })
            .map_err(|error| CompileError::new_err(error.to_string()))?;
        Ok(Self { merger: Merger::new(&Typing::new(&plan), inputs)?.into(), plan, error: None })
    }

    fn __iter__(own: PyRef<'_, Self>) -> PyRef<'_, Self> {
        own
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let (merger, mut body) =
            (self.merger.get_mut().unwrap_or_else(PoisonError::into_inner), String::new());
        let mut write = || {
            while body.len() < BODY_BYTES
                && let Some((id, row)) = merger.next()?
            {
                let (template, row) = (self.plan.program().template(id), Vec::from_iter(row));
                if template.kind != TemplateKind::Slots || !row.iter().any(Value::is_void) {
                    template.write_json(&row, &mut body);
                    continue;
                }
                // A slot with a dynamic default is left out, for the mesh to fill.
                let (mut given, mut values) = (template.clone(), row.iter());
                given.slots.retain(|_| values.next().is_some_and(|it| !it.is_void()));
                given.write_json(
                    &Vec::from_iter(row.iter().filter(|it| !it.is_void()).cloned()),
                    &mut body,
                );
            }
            Ok(())
        };
        self.error = self.error.take().or_else(|| py.detach(&mut write).err());
        match self.error.take_if(|_| body.is_empty()) {
            Some(error) => Err(error),
            None => Ok((!body.is_empty()).then(|| PyBytes::new(py, body.as_bytes()))),
        }
    }
}
