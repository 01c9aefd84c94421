//! From text, files and Rust functions to compiled rules.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rete_dataflow::Budget;
use rete_dataflow::{Plan, Spec, Target, Until};
use rete_value::Value;
use rete_value::diagnostic::{CompileError, Source};
use rete_value::foreign::{Code, Foreign};

use super::{Fact, InputError, Run};

/// A compiled program. It is cheap to clone, and any number of runs on any threads can share it.
#[derive(Clone)]
pub struct Rules(Arc<Plan>);

impl Rules {
    /// Compiles one text, which messages call `rules.clp`, with the default options.
    pub fn compile(text: &str) -> Result<Self, CompileError> {
        Self::builder().source("rules.clp", text).compile()
    }

    /// Begins a program with several files, Rust functions or options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// What `rete check` warns of, each with its source line.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// Begins a run, whose first step asserts the `deffacts`.
    pub fn start(&self) -> Run {
        Run::new(&self.0)
    }

    /// Begins a run with `facts`, as `rete run` does with a file: the plain facts before the first
    /// event belong to the first step, and each of the others is a step.
    pub fn start_with(&self, facts: impl IntoIterator<Item = Fact>) -> Result<Run, InputError> {
        self.start().load(facts)
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.0.spec().files().map(|source| &source.name));
        f.debug_tuple("Rules").field(&names).finish()
    }
}

/// The parts and the options of a program; see [`Rules::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    spec: Spec,
    files: Vec<(PathBuf, Vec<u8>)>,
    functions: Vec<Foreign>,
}

impl Builder {
    /// Adds a file of rules. Messages use its name, and the paths in it start from its folder.
    pub fn source(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.spec.sources.push(Source { name: name.into(), text: text.into() });
        self
    }

    /// Gives the content of a file that a `defwasm` or a `deffuzzy` names. Nothing is read from disk.
    pub fn file(mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }

    /// Lets the rules call `function`, wherever they can call a `deffunction`, with exactly `arity`
    /// arguments. An `Err` or a panic is an error in the rule that called.
    ///
    /// It must end, and its result must depend on its arguments alone: rules share their tests, so
    /// it may be called more or less often than they suggest.
    pub fn function(
        mut self,
        name: impl Into<String>,
        arity: usize,
        function: impl Fn(&[Value]) -> Result<Value, String> + Send + Sync + 'static,
    ) -> Self {
        let code = Code::Rust(Arc::new(function));
        self.functions.push(Foreign { name: name.into(), parameters: arity, code });
        self
    }

    /// Gives each new fact of `template` as an [`Output::Emitted`](super::Output::Emitted).
    pub fn emit(mut self, template: impl Into<String>) -> Self {
        self.spec.emit.push(template.into());
        self
    }

    /// Waits this long, in event time, for events that come out of order. The default is zero.
    pub fn lateness(mut self, lateness: Duration) -> Self {
        self.spec.lateness = i64::try_from(lateness.as_nanos()).unwrap_or(i64::MAX);
        self
    }

    /// Makes [`Run::finish`] move the clock on until the last window has closed, as `--until end` does.
    pub fn until_end(mut self) -> Self {
        self.spec.until = Until::End;
        self
    }

    /// Sets what one step may use.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.spec.budget = budget;
        self
    }

    /// Checks and compiles the program. The error shows every fault with its source line.
    pub fn compile(self) -> Result<Rules, CompileError> {
        let mut spec = Spec { has_input: true, keep_going: true, ..self.spec };
        let read = |path: &str| {
            let found = self.files.iter().rfind(|(known, _)| parts(known).eq(parts(path.as_ref())));
            let missing = || format!("`{path}` has not been given with `Builder::file`");
            found.map(|(_, content)| content.clone()).ok_or_else(missing)
        };
        spec.read_models(|path| Ok(String::from_utf8_lossy(&read(path)?).into_owned()))?;
        spec.read_modules(read)?;
        let mut program = spec.compile(&self.functions, None)?;
        program.emits_values = true;
        Ok(Rules(Plan::of(program, &spec, Target { parallelism: 1 })))
    }
}

/// The parts of a path, without any `.`.
fn parts(path: &Path) -> impl Iterator<Item = Component<'_>> {
    path.components().filter(|part| *part != Component::CurDir)
}
