//! A compiled module with its limits, and the instances that its functions run in.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use wasmi::{
    CompilationMode, Config, Engine, Error, Instance, Module, Store, StoreLimits,
    StoreLimitsBuilder, TrapCode,
};

use super::scan::{Scan, scan};
use crate::diagnostic::excerpt;

/// How deeply calls inside a module may nest, and the bytes that their locals may take.
const MAX_DEPTH: usize = 10_000;
const MAX_STACK_BYTES: usize = 8 << 20;
const MAX_TABLES: usize = 4;
const MAX_TABLE_ELEMENTS: usize = 1 << 16;
/// How many threads can call into one module without making a new stack for each call.
const STACKS_KEPT: usize = 64;
/// How much of each takes about as long as a turn of a loop in the rules.
pub(super) const FUEL_PER_TURN: u64 = 16;
pub(super) const BYTES_PER_TURN: u64 = 256;
/// What the emptiest instance costs.
const TURNS_PER_INSTANCE: u64 = 64;

/// What one call may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// About one for each instruction.
    pub fuel: u64,
    /// In MiB.
    pub memory: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self { fuel: 100_000_000, memory: 64 };
    /// A call is never interrupted, so its fuel bounds how long a peer waits for it.
    pub const MOST: Self = Self { fuel: 2_000_000_000, memory: 1024 };
}

/// Why a module or one of its functions is refused, and the remedy.
pub type Fault = (String, String);

/// An instance in a store of its own, since a store never frees an instance.
pub(super) struct Running {
    pub store: Store<StoreLimits>,
    pub instance: Instance,
}

pub struct Sandbox {
    pub(super) hash: blake3::Hash,
    pub(super) limits: Limits,
    pub(super) module: Module,
    pub(super) scan: Scan,
    /// What it costs to make an instance.
    pub(super) setup_turns: u64,
    /// Instances that are as good as new: without, and with, a page for arguments. There are never
    /// more of either than threads have called at once.
    idle: [Mutex<Vec<Running>>; 2],
}

fn engine() -> Engine {
    let mut config = Config::default();
    // Lazy compilation would charge its fuel to whichever call came first.
    config.compilation_mode(CompilationMode::Eager).consume_fuel(true);
    config.set_max_recursion_depth(MAX_DEPTH).set_max_stack_height(MAX_STACK_BYTES);
    Engine::new(config.set_max_cached_stacks(STACKS_KEPT).ignore_custom_sections(true))
}

fn invalid(why: impl ToString) -> Fault {
    // A fault in text comes with its place on a second line, and then with a picture.
    let why = why.to_string().lines().take(2).map(str::trim).collect::<Vec<_>>().join(" ");
    (
        format!("this is not a valid module: {}", excerpt(why.replace("-->", "at"))),
        "give WebAssembly for wasm32, as binary or text, without SIMD, threads or exceptions"
            .into(),
    )
}

impl Sandbox {
    /// Compiles the file at `path`, and tries its start.
    pub fn new(
        path: &str,
        hash: blake3::Hash,
        bytes: &[u8],
        limits: Limits,
    ) -> Result<Self, Fault> {
        let binary =
            wat::Parser::new().parse_bytes(Some(Path::new(path)), bytes).map_err(invalid)?;
        let scan = scan(&binary).map_err(invalid)?;
        let module = Module::new(&engine(), &binary).map_err(invalid)?;
        if let Some(import) = module.imports().next() {
            let name = excerpt(format_args!("{}.{}", import.module(), import.name()));
            return Err((
                format!("this module imports `{name}`, but modules get nothing from the host"),
                "build it for wasm32-unknown-unknown, without WASI, and define all that it calls"
                    .into(),
            ));
        }
        if scan.memory > limits.memory << 20 {
            let needed = scan.memory.div_ceil(1 << 20);
            return Err((
                format!("this module starts with more than its {} MiB of memory", limits.memory),
                format!("it needs `(memory {needed})` or more"),
            ));
        }
        let setup_turns = TURNS_PER_INSTANCE + scan.parts + scan.memory / BYTES_PER_TURN;
        let mut sandbox =
            Self { hash, limits, module, scan, setup_turns, idle: Default::default() };
        let first = sandbox.instantiate().map_err(|why| {
            let help = format!(
                "its start function must return, and it may have {MAX_TABLES} tables of {MAX_TABLE_ELEMENTS} elements"
            );
            (format!("this module cannot start: {why}"), help)
        })?;
        sandbox.setup_turns += sandbox.fuel_used(&first) / FUEL_PER_TURN;
        Ok(sandbox)
    }

    /// A new instance, whose initialisers have run.
    pub(super) fn instantiate(&self) -> Result<Running, String> {
        let limits = StoreLimitsBuilder::new()
            .memory_size((self.limits.memory << 20) as usize)
            .tables(MAX_TABLES)
            .table_elements(MAX_TABLE_ELEMENTS)
            .trap_on_grow_failure(true);
        let mut store = Store::new(self.module.engine(), limits.build());
        store.limiter(|limits| limits);
        let mut start = || -> Result<_, Error> {
            store.set_fuel(self.limits.fuel)?;
            let instance = Instance::new(&mut store, &self.module, &[])?;
            if let Some(constructors) = instance.get_func(&store, "_initialize") {
                constructors.call(&mut store, &[], &mut [])?;
            }
            Ok(instance)
        };
        let instance = start().map_err(|error| self.explain(&error))?;
        Ok(Running { store, instance })
    }

    pub(super) fn idle(&self, with_page: bool) -> MutexGuard<'_, Vec<Running>> {
        self.idle[usize::from(with_page)].lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn fuel_used(&self, running: &Running) -> u64 {
        self.limits.fuel - running.store.get_fuel().unwrap_or(0)
    }

    #[cold]
    pub(super) fn explain(&self, error: &Error) -> String {
        let Limits { fuel, memory } = self.limits;
        match error.as_trap_code() {
            Some(TrapCode::OutOfFuel) => format!(
                "it ran out of its {fuel} fuel; look for a loop that never ends, or raise `(fuel N)`"
            ),
            Some(TrapCode::GrowthOperationLimited) => format!(
                "it grew beyond its {memory} MiB of memory, or the most that the module or a table allows; see `(memory MIB)`"
            ),
            Some(TrapCode::StackOverflow) => format!(
                "its calls are nested more than {MAX_DEPTH} deep, or hold over {} MiB; does the recursion end?",
                MAX_STACK_BYTES >> 20
            ),
            Some(TrapCode::UnreachableCodeReached) => {
                "it trapped at `unreachable`, as after a panic or an abort".to_owned()
            }
            Some(TrapCode::IndirectCallToNull) => "it trapped: a call of a null pointer".to_owned(),
            Some(trap) => format!("it trapped: {trap}"),
            None => excerpt(error),
        }
    }
}
