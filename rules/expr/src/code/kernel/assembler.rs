//! Collects the instructions of a kernel, and tracks what the registers hold on each path.
//!
//! Throughout, `None` means that a kernel cannot do what was asked.

use rete_program::{Body, Program};
use rete_value::{Number, Value};

use super::native::Native;
use super::{Address, Field, Inputs, Instruction, Kernel, Kind, Register};

/// The lowest registers hold inputs, so that each is loaded once.
const INPUT_REGISTERS: usize = 64;
/// The most instructions, and the most labels.
const MAX_LENGTH: usize = 30_000;
/// The same for one test or function, which keeps the making of a kernel short.
const MAX_PART: usize = 1500;

/// A value that is at hand without another instruction.
#[derive(Clone)]
pub(super) enum Term {
    Held(Register, Kind),
    Const(Value),
    Field(Field),
}

impl Term {
    /// Its value, if it is a constant number.
    pub fn as_number(&self) -> Option<Number> {
        if let Self::Const(value) = self { value.as_number() } else { None }
    }
}

/// What is known on one path through the code.
#[derive(Clone, Default)]
pub(super) struct Knowledge {
    /// The locals of every call that is being inlined. `None` may have no value.
    pub locals: Vec<Option<Term>>,
    /// A bit for each input register that has been loaded.
    loaded: u64,
}

impl Knowledge {
    /// Whether some local has one kind here and another in `other`.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.locals
            .iter()
            .zip(&other.locals)
            .any(|pair| matches!(pair, (Some(Term::Held(_, a)), Some(Term::Held(_, b))) if a != b))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Label(pub Address);

#[derive(Default)]
struct Landing {
    at: usize,
    /// The jumps that wait for it, with what is known at each.
    jumps: Vec<(usize, Knowledge)>,
}

/// Where the paths of one expression meet, with its value in a register.
pub(super) struct Meeting {
    pub label: Label,
    pub register: Register,
    pub kind: Option<Kind>,
}

/// A test, or a call that is being inlined.
pub(super) struct Frame {
    pub function: Option<u32>,
    /// Where its locals start among all.
    pub base: usize,
    /// The register of each local that is bound.
    pub homes: Vec<Register>,
    /// The meeting that `return` goes to.
    pub result: Option<usize>,
    /// Where `break` goes, innermost last.
    pub loops: Vec<Label>,
}

pub(super) struct Assembler<'a> {
    pub program: &'a Program,
    pub sample: Inputs<'a>,
    /// Whether an input that must be a number is none in the sample.
    pub lacks_sample: bool,
    code: Vec<Instruction>,
    constants: Vec<Value>,
    starts: Vec<usize>,
    /// The instructions and labels that the current test or function may still add.
    room: usize,
    landings: Vec<Landing>,
    /// The fields in the input registers.
    inputs: Vec<Field>,
    pub known: Knowledge,
    /// Whether some path leads to the next instruction.
    pub is_reached: bool,
    /// Where giving up in the current test goes.
    give_up: Label,
    /// The first free register.
    pub top: usize,
    pub frames: Vec<Frame>,
    pub meetings: Vec<Meeting>,
}

impl<'a> Assembler<'a> {
    pub fn new(program: &'a Program, sample: Inputs<'a>) -> Self {
        Self {
            program,
            sample,
            lacks_sample: false,
            code: Vec::new(),
            constants: Vec::new(),
            starts: Vec::new(),
            room: MAX_PART,
            landings: vec![Landing::default()],
            inputs: Vec::new(),
            known: Knowledge::default(),
            is_reached: true,
            give_up: Label(0),
            top: INPUT_REGISTERS,
            frames: Vec::new(),
            meetings: Vec::new(),
        }
    }

    /// A kernel for as many of the first `tests` as it can take, which gives up at the next.
    pub fn tests(&mut self, tests: &[Option<&Body>]) -> Option<Kernel> {
        let (failed, mut taken) = (self.label()?, 0);
        for test in tests {
            let start = self.code.len();
            self.starts.push(start);
            if test.and_then(|test| self.test(test, failed)).is_none() {
                self.code.truncate(start);
                break;
            }
            taken += 1;
        }
        let last = if taken == tests.len() { Instruction::Pass } else { Instruction::GiveUp };
        self.code.push(last);
        self.landings[usize::from(failed.0)].at = self.code.len();
        self.code.push(Instruction::Fail);
        (taken > 0).then(|| self.finish())
    }

    fn test(&mut self, test: &Body, failed: Label) -> Option<()> {
        let start = self.code.len();
        self.room = MAX_PART;
        (self.top, self.give_up) = (INPUT_REGISTERS, self.label()?);
        self.open_frame(None, test, Vec::new())?;
        self.branch(&test.expr, false, failed)?;
        self.close_frame();
        self.landings[usize::from(failed.0)].jumps.clear();
        if self.code[start..].iter().any(|it| matches!(it, Instruction::Turn)) {
            self.emit(Instruction::Keep)?;
        }
        // Giving up must happen inside the test, whose number is found from the place.
        if !self.landings[usize::from(self.give_up.0)].jumps.is_empty() {
            let passed = self.label()?;
            self.jump(passed)?;
            self.land_give_up();
            self.land(passed)?;
        }
        Some(())
    }

    /// A kernel for a call of `function`, without the turn that the call itself counts as.
    pub fn function(&mut self, function: u32) -> Option<Kernel> {
        let parameters = 0..self.program.functions[function as usize].parameters;
        let args = parameters.map(|at| Some(Term::Field(Field(0, at.try_into().ok()?))));
        let (register, kind) = self.inline(function, args.collect::<Option<_>>()?)?;
        self.emit(Instruction::Return(register, kind))?;
        self.land_give_up();
        Some(self.finish())
    }

    fn land_give_up(&mut self) {
        self.landings[usize::from(self.give_up.0)].at = self.code.len();
        self.code.push(Instruction::GiveUp);
    }

    fn finish(&mut self) -> Kernel {
        for address in self.code.iter_mut().filter_map(Instruction::address) {
            *address = self.landings[usize::from(*address)].at as Address;
        }
        let has_loop =
            (0..).zip(&mut self.code).any(|(at, it)| it.address().is_some_and(|to| *to <= at));
        Kernel {
            native: Native::for_code(&self.code, has_loop),
            code: self.code.as_slice().into(),
            constants: std::mem::take(&mut self.constants),
            starts: std::mem::take(&mut self.starts),
            counts_turns: self.code.iter().any(|it| matches!(it, Instruction::Turn)),
        }
    }

    /// Adds `instruction`. If it jumps, its address is a label.
    pub fn emit(&mut self, mut instruction: Instruction) -> Option<()> {
        if self.is_reached {
            if let Some(&mut label) = instruction.address() {
                let jump = (self.code.len(), self.known.clone());
                self.landings[usize::from(label)].jumps.push(jump);
            }
            self.code.push(instruction);
        }
        self.room = self.room.checked_sub(1)?;
        (self.code.len() < MAX_LENGTH).then_some(())
    }

    pub fn jump(&mut self, to: Label) -> Option<()> {
        self.emit(Instruction::Jump(to.0))?;
        self.is_reached = false;
        Some(())
    }

    pub fn label(&mut self) -> Option<Label> {
        self.room = self.room.checked_sub(1)?;
        self.landings.push(Landing::default());
        (self.landings.len() < MAX_LENGTH).then(|| Label(self.landings.len() as Address - 1))
    }

    /// Puts `label` here. The last path to it decides the kinds of the locals; one on which they
    /// differ gives up.
    pub fn land(&mut self, label: Label) -> Option<()> {
        let mut jumps = std::mem::take(&mut self.landings[usize::from(label.0)].jumps);
        if !self.is_reached
            && let Some((at, known)) = jumps.pop()
        {
            let frames_locals = self.known.locals.len();
            (self.known, self.is_reached) = (known, true);
            self.known.locals.resize(frames_locals, None);
            let is_idle = at + 1 == self.code.len()
                && matches!(self.code[at], Instruction::Jump(_))
                && self.landings.iter().rev().all(|landing| landing.at <= at);
            self.code.truncate(self.code.len() - usize::from(is_idle));
        }
        for (at, known) in jumps {
            if known.clashes_with(&self.known) {
                *self.code[at].address()? = self.give_up.0;
                self.landings[usize::from(self.give_up.0)].jumps.push((at, known));
                continue;
            }
            self.known.loaded &= known.loaded;
            for (local, other) in self.known.locals.iter_mut().zip(known.locals) {
                local.take_if(|_| other.is_none());
            }
        }
        self.landings[usize::from(label.0)].at = self.code.len();
        Some(())
    }

    pub fn register(&mut self) -> Option<Register> {
        self.top += 1;
        (self.top - 1).try_into().ok()
    }

    /// The number of `value` among the constants.
    pub fn constant(&mut self, value: Value) -> Option<u16> {
        self.constants.push(value);
        (self.constants.len() - 1).try_into().ok()
    }

    /// The register that holds the number in `field`.
    pub fn load(&mut self, field: Field) -> Option<(Register, Kind)> {
        let sampled = self.sample.field(field);
        self.lacks_sample |= *sampled == Value::NIL;
        let (kind, _) = Kind::of(sampled).filter(|(kind, _)| *kind != Kind::Truth)?;
        if !self.inputs.contains(&field) {
            self.inputs.push(field);
        }
        let at = self.inputs.iter().take(INPUT_REGISTERS).position(|known| *known == field)?;
        if self.known.loaded >> at & 1 == 0 {
            self.emit(match kind {
                Kind::Int => Instruction::LoadInt(at as Register, field),
                _ => Instruction::LoadFloat(at as Register, field),
            })?;
            self.known.loaded |= 1 << at;
        }
        Some((at as Register, kind))
    }
}
