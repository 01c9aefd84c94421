//! Executes a kernel.

use rete_value::{Number, Value};

use super::{Field, Instruction, Kernel, Kind, Register};

/// The most arguments of a built-in function that a kernel calls.
pub(super) const MAX_ARGUMENTS: usize = 4;

/// The most operands of machine code.
pub(super) const MAX_OPERANDS: usize = 32;

/// What a kernel reads. A field is a column of one of the `rows` of `values`.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub values: &'a [Value],
    pub rows: &'a [u32],
    pub globals: &'a [Value],
}

impl<'a> Inputs<'a> {
    #[inline(always)]
    pub(super) fn field(&self, Field(row, column): Field) -> &'a Value {
        &self.values[self.rows[usize::from(row)] as usize + usize::from(column)]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Passed,
    Failed,
    /// The result is [`Interpreter::result`].
    Returned,
    /// The closures must go on from the test with this number.
    GaveUp(u16),
}

pub struct Interpreter {
    pub(super) registers: [u64; 1 << Register::BITS],
    pub(super) operands: [u64; MAX_OPERANDS],
    result: (u64, Kind),
    /// The turns that it has counted, but for those of a test at which it gave up.
    pub turns: u64,
    /// It gives up rather than count more.
    pub most_turns: u64,
}

impl Default for Interpreter {
    fn default() -> Self {
        Self {
            registers: [0; _],
            operands: [0; _],
            result: (0, Kind::Int),
            turns: 0,
            most_turns: 0,
        }
    }
}

impl Kind {
    #[inline(always)]
    fn value(self, bits: u64) -> Value {
        match self {
            Self::Truth => (bits != 0).into(),
            _ => self.number(bits).into(),
        }
    }

    #[inline(always)]
    fn number(self, bits: u64) -> Number {
        match self {
            Self::Float => Number::Float(f64::from_bits(bits)),
            _ => Number::Int(bits as i64),
        }
    }

    /// The kind of `value`, and its content.
    #[inline]
    pub(super) fn of(value: &Value) -> Option<(Self, u64)> {
        match value.as_number() {
            Some(Number::Int(n)) => Some((Self::Int, n as u64)),
            Some(Number::Float(x)) => Some((Self::Float, x.to_bits())),
            _ if *value == Value::TRUE => Some((Self::Truth, 1)),
            _ if *value == Value::FALSE => Some((Self::Truth, 0)),
            _ => None,
        }
    }

    #[inline(never)]
    fn bits(self, value: &Value) -> Option<u64> {
        Self::of(value).filter(|(kind, _)| *kind == self).map(|(_, bits)| bits)
    }
}

impl Interpreter {
    pub fn result(&self) -> Value {
        self.result.1.value(self.result.0)
    }

    #[inline(always)]
    fn bits(&self, register: Register) -> u64 {
        self.registers[usize::from(register)]
    }

    #[inline(always)]
    fn int(&self, register: Register) -> i64 {
        self.bits(register) as i64
    }

    #[inline(always)]
    fn float(&self, register: Register) -> f64 {
        f64::from_bits(self.bits(register))
    }

    #[inline(always)]
    fn set(&mut self, register: Register, bits: u64) {
        self.registers[usize::from(register)] = bits;
    }

    #[inline(always)]
    fn set_int(&mut self, register: Register, n: i64) {
        self.set(register, n as u64);
    }

    #[inline(always)]
    fn set_float(&mut self, register: Register, x: f64) {
        self.set(register, x.to_bits());
    }

    /// Runs the instructions that call out, so that the loop of the others needs few registers.
    #[inline(never)]
    pub(super) fn run_rare(&mut self, instruction: &Instruction, globals: &[Value]) -> Option<()> {
        match *instruction {
            Instruction::LoadGlobal(to, global, kind) => {
                self.set(to, kind.bits(&globals[global as usize])?)
            }
            Instruction::Operate(to, a, b, operator, kind) => {
                match operator.apply(kind.number(self.bits(a)), kind.number(self.bits(b)))? {
                    Number::Int(n) => self.set_int(to, n),
                    Number::Float(x) => self.set_float(to, x),
                }
            }
            Instruction::Apply(to, a, compute) => {
                self.set_float(to, Some(compute(self.float(a))).filter(|x| !x.is_nan())?)
            }
            Instruction::Call { to, first, count, floats, gives, run } => {
                let args: [Value; MAX_ARGUMENTS] = std::array::from_fn(|i| {
                    let kind = if floats >> i & 1 == 1 { Kind::Float } else { Kind::Int };
                    kind.value(self.bits(first.wrapping_add(i as u8)))
                });
                self.set(to, gives.bits(&(run.run)(&args[..count.into()]).ok()?)?);
            }
            _ => return None,
        }
        Some(())
    }

    /// Does for machine code what the `operands` do outside the interpreter. None at another type.
    #[inline(always)]
    pub(super) fn read_operands(
        &mut self,
        operands: &[Instruction],
        kernel: &Kernel,
        inputs: Inputs,
    ) -> Option<()> {
        use Instruction::*;
        for (operand, instruction) in self.operands.iter_mut().zip(operands) {
            *operand = match *instruction {
                LoadInt(_, field) => inputs.field(field).as_int()? as u64,
                LoadFloat(_, field) => inputs.field(field).as_float()?.to_bits(),
                LoadGlobal(_, global, kind) => kind.bits(&inputs.globals[global as usize])?,
                CompareFields(_, when, a, b) => {
                    when.hold_for(inputs.field(a), inputs.field(b))?.into()
                }
                Same(_, wanted, a, b) => ((inputs.field(a) == inputs.field(b)) == wanted).into(),
                Is(_, wanted, a, b) => {
                    ((*inputs.field(a) == kernel.constants[usize::from(b)]) == wanted).into()
                }
                _ => return None,
            };
        }
        Some(())
    }

    /// The end of machine code that has stopped at this address.
    #[inline(always)]
    pub(super) fn exit_at(&mut self, kernel: &Kernel, last: usize) -> Exit {
        match kernel.code[last] {
            Instruction::Pass => Exit::Passed,
            Instruction::Fail => Exit::Failed,
            Instruction::Return(a, kind) => {
                self.result = (self.bits(a), kind);
                Exit::Returned
            }
            _ => Exit::GaveUp(kernel.test_before(last + 1)),
        }
    }

    #[inline(always)]
    pub fn run(&mut self, kernel: &Kernel, inputs: Inputs) -> Exit {
        match &kernel.native {
            Some(native) => native.run(self, kernel, inputs),
            None => self.interpret(kernel, inputs),
        }
    }

    #[inline(always)]
    pub(super) fn interpret(&mut self, kernel: &Kernel, inputs: Inputs) -> Exit {
        use Instruction::*;
        let (mut next, mut kept) = (0, 0);
        loop {
            let instruction = &kernel.code[next];
            next += 1;
            // A branch, since a conditional move would make the next instruction wait for the data.
            macro_rules! jump {
                ($to:expr, $condition:expr) => {
                    if $condition {
                        std::hint::cold_path();
                        next = usize::from($to);
                    }
                };
            }
            match *instruction {
                LoadInt(to, field) => match inputs.field(field).as_int() {
                    Some(n) => self.set_int(to, n),
                    None => break,
                },
                LoadFloat(to, field) => match inputs.field(field).as_float() {
                    Some(x) => self.set_float(to, x),
                    None => break,
                },
                Set(to, bits) => self.set(to, bits),
                Copy(to, a) => self.set(to, self.bits(a)),
                ToFloat(to, a) => self.set_float(to, self.int(a) as f64),
                AddInts(to, a, b) => self.set_int(to, self.int(a).wrapping_add(self.int(b))),
                AddInt(to, a, n) => self.set_int(to, self.int(a).wrapping_add(n)),
                SubtractInts(to, a, b) => self.set_int(to, self.int(a).wrapping_sub(self.int(b))),
                MultiplyInts(to, a, b) => self.set_int(to, self.int(a).wrapping_mul(self.int(b))),
                AddFloats(to, a, b) => self.set_float(to, self.float(a) + self.float(b) + 0.0),
                AddFloat(to, a, x) => self.set_float(to, self.float(a) + x),
                SubtractFloats(to, a, b) => self.set_float(to, self.float(a) - self.float(b)),
                MultiplyFloats(to, a, b) => self.set_float(to, self.float(a) * self.float(b)),
                MultiplyFloat(to, a, x) => self.set_float(to, self.float(a) * x),
                DivideFloats(_, _, b) if self.float(b) == 0.0 => break,
                DivideFloats(to, a, b) => self.set_float(to, self.float(a) / self.float(b)),
                Abs(to, a, Kind::Float) => self.set_float(to, self.float(a).abs()),
                Abs(to, a, _) => self.set_int(to, self.int(a).wrapping_abs()),
                Sqrt(to, a) if self.float(a) >= 0.0 => self.set_float(to, self.float(a).sqrt()),
                Sqrt(..) | GiveUp => break,
                LoadGlobal(..) | Operate(..) | Apply(..) | Call { .. } => {
                    if self.run_rare(instruction, inputs.globals).is_none() {
                        break;
                    }
                }
                Jump(to) => next = usize::from(to),
                CompareInts(to, when, a, b) => jump!(to, when.hold(self.int(a), self.int(b))),
                CompareInt(to, when, a, n) => jump!(to, when.hold(self.int(a), n)),
                CompareFloats(to, when, a, b) => jump!(to, when.hold(self.float(a), self.float(b))),
                CompareFloat(to, when, a, x) => jump!(to, when.hold(self.float(a), x)),
                CompareFields(to, when, a, b) => {
                    match when.hold_for(inputs.field(a), inputs.field(b)) {
                        Some(holds) => jump!(to, holds),
                        None => break,
                    }
                }
                Same(to, wanted, a, b) => jump!(to, (inputs.field(a) == inputs.field(b)) == wanted),
                Is(to, wanted, a, b) => {
                    jump!(to, (*inputs.field(a) == kernel.constants[usize::from(b)]) == wanted)
                }
                Next(_, counter, end) if self.int(counter) >= self.int(end) => {}
                Turn | Next(..) if self.turns >= self.most_turns => break,
                Turn => self.turns += 1,
                Next(to, counter, _) => {
                    self.set_int(counter, self.int(counter) + 1);
                    self.turns += 1;
                    next = usize::from(to);
                }
                Keep => kept = self.turns,
                Pass => return Exit::Passed,
                Fail => return Exit::Failed,
                Return(a, kind) => {
                    self.result = (self.bits(a), kind);
                    return Exit::Returned;
                }
            }
        }
        self.turns = kept;
        Exit::GaveUp(kernel.test_before(next))
    }
}

impl Kernel {
    /// The test to which the instruction before `next` belongs.
    #[cold]
    fn test_before(&self, next: usize) -> u16 {
        self.starts.partition_point(|&start| start < next).saturating_sub(1) as u16
    }
}
