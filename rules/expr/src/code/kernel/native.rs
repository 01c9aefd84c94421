//! Runs a hot kernel as machine code.
//!
//! That code sees only the interpreter: the fields that the kernel reads are put there first, as
//! *operands*. If one has another type, or the machine allows no generated code, the kernel is interpreted.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use cranelift_jit::JITModule;

use super::interpreter::MAX_OPERANDS;
use super::{Exit, Inputs, Instruction, Interpreter, Kernel, translate};

/// About how many instructions are interpreted in the time that compiling a kernel takes. Tests are short,
/// and so compile early.
const HOT_WORK: u64 = if cfg!(debug_assertions) { 1 << 7 } else { 1 << 19 };
/// Without a loop, a kernel that is shorter than this spends its time on reading its fields.
const LEAST_LENGTH: usize = 48;
/// Compiling one that is longer would hold its step up.
const MAX_LENGTH: usize = 4000;

/// Gives the address of the instruction at which it stopped.
type Entry = extern "C" fn(&mut Interpreter) -> u32;

struct Code {
    entry: Entry,
    /// The instruction that gives each operand.
    operands: Vec<Instruction>,
    /// It owns the memory of `entry`.
    module: Mutex<Option<JITModule>>,
}

/// The machine code of a kernel, once that has proved hot.
#[derive(Default)]
pub(super) struct Native {
    code: OnceLock<Option<Code>>,
    work: AtomicU64,
}

impl Drop for Code {
    #[expect(unsafe_code, reason = "generated code is freed by hand")]
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            // SAFETY: `entry` is called only through a borrow of `self`, so it does not run, and never will.
            unsafe { module.free_memory() }
        }
    }
}

impl Code {
    #[cold]
    #[expect(
        unsafe_code,
        reason = "generated code is called by its address; as bytecode, heavy takes 4 times as long"
    )]
    fn of(kernel: &Kernel) -> Option<Self> {
        let (operands, places) = translate::operands(&kernel.code);
        let (module, address) = translate::compile(&kernel.code, &places)?;
        // SAFETY: `compile` has made a function of this signature. It touches only the interpreter that it is
        // given, at offsets inside that, and the instructions of `kernel`, which owns it.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(address) };
        Some(Self { entry, operands, module: Mutex::new(Some(module)) })
    }
}

impl Native {
    /// None if machine code would not pay for `code`.
    pub fn for_code(code: &[Instruction], has_loop: bool) -> Option<Self> {
        let pays = (has_loop || code.len() >= LEAST_LENGTH) && code.len() <= MAX_LENGTH;
        (pays && translate::operands(code).0.len() <= MAX_OPERANDS).then(Self::default)
    }

    #[inline(never)]
    pub fn run(&self, interpreter: &mut Interpreter, kernel: &Kernel, inputs: Inputs) -> Exit {
        let code = self.code.get();
        if let Some(Some(code)) = code
            && interpreter.read_operands(&code.operands, kernel, inputs).is_some()
        {
            let last = (code.entry)(interpreter);
            return interpreter.exit_at(kernel, last as usize);
        }
        let exit = interpreter.interpret(kernel, inputs);
        if code.is_none() {
            let work = kernel.code.len() as u64 / 2
                + 4 * interpreter.turns * u64::from(kernel.counts_turns);
            if self.work.fetch_add(work, Ordering::Relaxed) >= HOT_WORK {
                self.code.get_or_init(|| Code::of(kernel));
            }
        }
        exit
    }
}
