//! Users' own functions: those of WebAssembly modules, and those of a Rust program that embeds us.

mod abi;
mod export;
mod modules;
mod sandbox;
mod scan;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::functions::Outcome;
use crate::value::Value;
pub use abi::{Signature, Type};
pub use export::Export;
pub use modules::Modules;
pub use sandbox::{Fault, Limits, Sandbox};

/// A function of its arguments alone, which is not written in the rule language.
#[derive(Clone)]
pub struct Foreign {
    pub name: String,
    pub parameters: usize,
    pub code: Code,
}

type RustFunction = dyn Fn(&[Value]) -> Outcome + Send + Sync;

#[derive(Clone)]
pub enum Code {
    Wasm(Export),
    Rust(Arc<RustFunction>),
}

impl Foreign {
    /// Calls it with as many arguments as it has parameters, and adds its work to `turns`.
    pub fn call(&self, args: &[Value], turns: &mut u64) -> Outcome {
        match &self.code {
            Code::Wasm(export) => export.call(args, turns),
            // Unwinding through a step would lose the state of its actor.
            Code::Rust(run) => catch_unwind(AssertUnwindSafe(|| run(args)))
                .unwrap_or_else(|_| Err("it has panicked".to_owned()))
                .and_then(|value| value.check_shape().map(|()| value)),
        }
    }

    /// Whether `other` has the same name and gives the same outcomes. Of a Rust function, that is trusted.
    pub fn is_same(&self, other: &Self) -> bool {
        self.name == other.name
            && match (&self.code, &other.code) {
                (Code::Wasm(a), Code::Wasm(b)) => a.is_same(b),
                (Code::Rust(_), Code::Rust(_)) => self.parameters == other.parameters,
                _ => false,
            }
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
