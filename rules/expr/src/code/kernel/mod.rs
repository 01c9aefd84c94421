//! Runs pure numeric tests and deffunctions as bytecode on untagged registers.
//!
//! A kernel is made after a few runs, for the types that its inputs have then, with its deffunctions
//! inlined. At any surprise (another type, an error, a spent budget) it *gives up*, and the closures
//! run the same test or call again. So it changes no result, and has no error to report. One that
//! proves hot is compiled to machine code.

mod assembler;
mod flow;
mod interpreter;
mod native;
mod terms;
mod translate;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rete_program::{Body, Program};
use rete_value::Value;
use rete_value::functions::{Arithmetic, Builtin};

use super::{Cell, Outcomes};
use assembler::Assembler;
pub use interpreter::{Exit, Inputs, Interpreter};

/// How deeply calls are inlined.
pub const MAX_INLINED: u32 = 8;
/// The runs without a kernel at which one is made. It is tried again while a number is `nil`.
const ATTEMPTS: [u32; 5] = [4, 16, 64, 256, 4096];

type Register = u8;
/// The number of an instruction. While a kernel is made, that of a label.
type Address = u16;

/// What a register holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Int,
    Float,
    Truth,
}

/// A [`Cell`] that fits in an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Field(u16, u16);

impl Field {
    fn of(cell: Cell) -> Option<Self> {
        Some(Self(cell.register.try_into().ok()?, cell.column.try_into().ok()?))
    }
}

/// The first register, if there is no address, takes the result.
#[derive(Clone, Copy)]
enum Instruction {
    LoadInt(Register, Field),
    LoadFloat(Register, Field),
    LoadGlobal(Register, u32, Kind),
    Set(Register, u64),
    Copy(Register, Register),
    ToFloat(Register, Register),
    AddInts(Register, Register, Register),
    AddInt(Register, Register, i64),
    SubtractInts(Register, Register, Register),
    MultiplyInts(Register, Register, Register),
    AddFloats(Register, Register, Register),
    AddFloat(Register, Register, f64),
    SubtractFloats(Register, Register, Register),
    MultiplyFloats(Register, Register, Register),
    MultiplyFloat(Register, Register, f64),
    DivideFloats(Register, Register, Register),
    /// The rarer operators, on two numbers of one kind.
    Operate(Register, Register, Register, Arithmetic, Kind),
    Abs(Register, Register, Kind),
    Sqrt(Register, Register),
    Apply(Register, Register, fn(f64) -> f64),
    /// Its arguments start at the second register; `floats` has a bit for each.
    Call {
        to: Register,
        first: Register,
        count: u8,
        floats: u8,
        gives: Kind,
        run: &'static Builtin,
    },
    Jump(Address),
    CompareInts(Address, Outcomes, Register, Register),
    CompareInt(Address, Outcomes, Register, i64),
    CompareFloats(Address, Outcomes, Register, Register),
    CompareFloat(Address, Outcomes, Register, f64),
    CompareFields(Address, Outcomes, Field, Field),
    /// Jumps if the fields' being equal is as given.
    Same(Address, bool, Field, Field),
    /// The same for a field and the constant with this number.
    Is(Address, bool, Field, u16),
    /// Counts a call, or a turn of a loop.
    Turn,
    /// Unless the counter has reached the second register, raises it, counts a turn and jumps.
    Next(Address, Register, Register),
    /// The turns so far belong to tests that have passed.
    Keep,
    Pass,
    Fail,
    Return(Register, Kind),
    GiveUp,
}

impl Instruction {
    fn address(&mut self) -> Option<&mut Address> {
        match self {
            Self::Jump(to)
            | Self::CompareInts(to, ..)
            | Self::CompareInt(to, ..)
            | Self::CompareFloats(to, ..)
            | Self::CompareFloat(to, ..)
            | Self::CompareFields(to, ..)
            | Self::Same(to, ..)
            | Self::Is(to, ..)
            | Self::Next(to, ..) => Some(to),
            _ => None,
        }
    }
}

pub struct Kernel {
    code: Box<[Instruction]>,
    constants: Vec<Value>,
    /// Where each test starts.
    starts: Vec<usize>,
    pub counts_turns: bool,
    native: Option<native::Native>,
}

/// What a kernel computes.
pub enum Job<'a> {
    /// Whether these hold, as far as they are given; see [`super::Compiler::resolved`].
    Tests(Vec<Option<&'a Body>>),
    /// A deffunction, whose arguments are the first row.
    Function(u32),
}

/// A kernel that may not have been made yet, and that may turn out to be of no use.
#[derive(Default)]
pub struct LazyKernel {
    made: OnceLock<Option<Kernel>>,
    runs: AtomicU32,
}

impl LazyKernel {
    #[inline(always)]
    pub fn get(&self) -> Option<&Option<Kernel>> {
        self.made.get()
    }

    /// Counts a run without it, and tells whether to make it now.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.get().is_none() && ATTEMPTS.contains(&(self.runs.fetch_add(1, Ordering::Relaxed) + 1))
    }

    /// Makes it for the types of `sample`.
    #[cold]
    pub fn make(&self, program: &Program, job: Job, sample: Inputs) {
        let mut assembler = Assembler::new(program, sample);
        let kernel = match job {
            _ if program.unindexed => None,
            Job::Tests(tests) => assembler.tests(&tests),
            Job::Function(function) => assembler.function(function),
        };
        if !assembler.lacks_sample
            || self.runs.load(Ordering::Relaxed) >= ATTEMPTS[ATTEMPTS.len() - 1]
        {
            _ = self.made.set(kernel);
        }
    }
}
