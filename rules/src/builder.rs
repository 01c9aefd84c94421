//! From text, files and Rust functions to compiled rules.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rete_dataflow::{Budget, Plan, Spec, Stage, Target, Until};
use rete_value::Value;
use rete_value::diagnostic::{CompileError, Source};
use rete_value::foreign::{Code, Foreign};

use super::{Fact, InputError, Run};

/// A compiled program. It is cheap to clone, and any number of runs on any threads can share it.
#[derive(Clone)]
pub struct Rules {
    pub(super) plan: Arc<Plan>,
    pub(super) history: usize,
}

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
        self.plan.warnings()
    }

    /// Begins a run, whose first step asserts the `deffacts`.
    pub fn start(&self) -> Run {
        Run::new(self, Stage::Stream)
    }

    /// Begins a run with `facts`, as `rete run` does with a file: the plain facts before the first
    /// event belong to the first step, and each of the others is a step.
    pub fn start_with(&self, facts: impl IntoIterator<Item = Fact>) -> Result<Run, InputError> {
        let mut run = self.start_loading();
        for fact in facts {
            match run.assert(&fact) {
                Err(InputError::Ended) => break,
                taken => taken?,
            }
        }
        run.catch_up();
        Ok(run)
    }

    /// Begins a run whose first step takes plain facts until anything else comes.
    #[doc(hidden)]
    pub fn start_loading(&self) -> Run {
        Run::new(self, Stage::Load)
    }

    /// For bindings to other languages. It may change in any release.
    #[doc(hidden)]
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.plan.spec().files().map(|source| &source.name));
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
    history: Option<usize>,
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

    /// Sets about how many bytes of recent input a run keeps for [`Run::why`], for the events in a
    /// [`Run::query`] and to fill new windows. The default is 16 MiB. With 0 it keeps none.
    pub fn history(mut self, bytes: usize) -> Self {
        self.history = Some(bytes);
        self
    }

    /// Checks and compiles the program. The error shows every fault with its source line.
    pub fn compile(self) -> Result<Rules, CompileError> {
        self.compile_with(|path| Err(format!("`{path}` has not been given with `Builder::file`")))
    }

    /// The same, and `read` gives the files that the rules name and that [`Builder::file`] has not given.
    pub fn compile_with(
        self,
        read: impl Fn(&str) -> Result<Vec<u8>, String>,
    ) -> Result<Rules, CompileError> {
        let mut spec = Spec { has_input: true, keep_going: true, changeable: true, ..self.spec };
        let read = |path: &str| {
            let found = self.files.iter().rfind(|(known, _)| parts(known).eq(parts(path.as_ref())));
            found.map_or_else(|| read(path), |(_, content)| Ok(content.clone()))
        };
        spec.read_models(|path| Ok(String::from_utf8_lossy(&read(path)?).into_owned()))?;
        spec.read_modules(read)?;
        let mut program = spec.compile(&self.functions, None)?;
        program.emits_values = true;
        Ok(Rules {
            plan: Plan::of(program, &spec, Target { parallelism: 1 }),
            history: self.history.unwrap_or(16 << 20),
        })
    }
}

/// The parts of a path, without any `.`.
fn parts(path: &Path) -> impl Iterator<Item = Component<'_>> {
    path.components().filter(|part| *part != Component::CurDir)
}
