//! The native part of the Python package. `python/rete` wraps it, and has the documentation.

mod arrow;
mod cell;
mod encoder;
mod functions;
mod merge;
mod objects;
mod rules;
mod run;
mod table;

use pyo3::prelude::*;

pyo3::import_exception!(rete.errors, CompileError);
pyo3::import_exception!(rete.errors, InputError);
pyo3::import_exception!(rete.errors, QueryError);
pyo3::import_exception!(rete.errors, StateError);
pyo3::import_exception!(rete.errors, WouldLose);
pyo3::import_exception!(rete.errors, RunEnded);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{encoder::Encoder, objects::read_value, rules::Rules, run::Run, table::Table};
}
