//! Translates the instructions of a kernel to machine code, through Cranelift.

use std::collections::{BTreeMap, HashMap};
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F64, I32, I64};
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, MemFlagsData, SigRef, Type, Value};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use rete_value::functions::{Arithmetic, Comparison};

use super::interpreter::MAX_OPERANDS;
use super::{Address, Instruction, Interpreter, Kind, Outcomes, Register};

/// The instructions that read what is outside the interpreter, each field once; and for each
/// instruction, its place among those.
pub(super) fn operands(code: &[Instruction]) -> (Vec<Instruction>, Vec<usize>) {
    use Instruction::*;
    let mut all = Vec::new();
    let places = code.iter().map(|&instruction| {
        let is_same = |other: &Instruction| match (*other, instruction) {
            (LoadInt(_, a), LoadInt(_, b)) | (LoadFloat(_, a), LoadFloat(_, b)) => a == b,
            _ => false,
        };
        let reads = matches!(
            instruction,
            LoadInt(..) | LoadFloat(..) | LoadGlobal(..) | CompareFields(..) | Same(..) | Is(..)
        );
        if !reads || all.len() > MAX_OPERANDS {
            return 0;
        }
        all.iter().position(is_same).unwrap_or_else(|| {
            all.push(instruction);
            all.len() - 1
        })
    });
    let places = places.collect();
    (all, places)
}

/// The function for `code`, with the module that holds it. None if this machine cannot have one.
pub(super) fn compile(code: &[Instruction], places: &[usize]) -> Option<(JITModule, *const u8)> {
    let mut flags = settings::builder();
    for (name, value) in [("opt_level", "speed"), ("enable_verifier", "false"), ("is_pic", "false")]
    {
        flags.set(name, value).ok()?;
    }
    let isa = cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()?;
    let mut module = JITModule::new(JITBuilder::with_isa(isa, default_libcall_names()));
    let (mut context, pointer) = (module.make_context(), module.target_config().pointer_type());
    let mut signature = module.make_signature();
    signature.params.push(AbiParam::new(pointer));
    signature.returns.push(AbiParam::new(I32));
    let id = module.declare_anonymous_function(&signature).ok()?;
    context.func.signature = signature.clone();
    signature.params.push(AbiParam::new(pointer));

    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let rare = builder.import_signature(signature);
    let mut translator = Translator::new(builder, code, (pointer, rare));
    (0..)
        .zip(code.iter().zip(places))
        .for_each(|(at, (instruction, &place))| translator.add(at, instruction, place));
    translator.builder.seal_all_blocks();
    translator.builder.finalize(module.target_config());

    module.define_function(id, &mut context).ok()?;
    module.finalize_definitions().ok()?;
    let address = module.get_finalized_function(id);
    Some((module, address))
}

/// What machine code calls for an instruction that calls out. Gives 0 if the kernel gives up.
extern "C" fn run_rare(interpreter: &mut Interpreter, instruction: &Instruction) -> u32 {
    interpreter.run_rare(instruction, &[]).is_some().into()
}

struct Translator<'b> {
    builder: FunctionBuilder<'b>,
    /// The type of an address, and the signature of [`run_rare`].
    pointer: Type,
    rare: SigRef,
    interpreter: Value,
    /// For each address that something jumps to.
    blocks: BTreeMap<Address, Block>,
    /// Each register as an integer and as a float. Both are written, and what is not read falls away.
    registers: HashMap<Register, [Variable; 2]>,
    turns: Variable,
    kept: Variable,
    most_turns: Value,
    /// The address of the instruction that is being translated, and whether the one before goes on to it.
    at: Address,
    is_reached: bool,
}

impl<'b> Translator<'b> {
    fn new(
        mut builder: FunctionBuilder<'b>,
        code: &[Instruction],
        (pointer, rare): (Type, SigRef),
    ) -> Self {
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let interpreter = builder.block_params(entry)[0];
        let targets = code.iter().filter_map(|&(mut instruction)| instruction.address().copied());
        let blocks = targets.map(|to| (to, builder.create_block())).collect();
        let [turns, kept] = [(); 2].map(|()| builder.declare_var(I64));
        let zero = builder.ins().iconst(I64, 0);
        [turns, kept].into_iter().for_each(|variable| builder.def_var(variable, zero));
        let offset = offset_of!(Interpreter, most_turns) as i32;
        let most_turns = builder.ins().load(I64, MemFlagsData::trusted(), interpreter, offset);
        let registers = HashMap::new();
        Self {
            builder,
            pointer,
            rare,
            interpreter,
            blocks,
            registers,
            turns,
            kept,
            most_turns,
            at: 0,
            is_reached: true,
        }
    }

    fn variables(&mut self, register: Register) -> [Variable; 2] {
        *self
            .registers
            .entry(register)
            .or_insert_with(|| [I64, F64].map(|it| self.builder.declare_var(it)))
    }

    fn get(&mut self, register: Register, kind: Kind) -> Value {
        let variable = self.variables(register)[usize::from(kind == Kind::Float)];
        self.builder.use_var(variable)
    }

    fn set(&mut self, register: Register, value: Value) {
        let own = self.builder.func.dfg.value_type(value);
        for (variable, wanted) in self.variables(register).into_iter().zip([I64, F64]) {
            let bits = if own == wanted {
                value
            } else {
                self.builder.ins().bitcast(wanted, MemFlagsData::new(), value)
            };
            self.builder.def_var(variable, bits);
        }
    }

    fn load(&mut self, offset: usize, kind: Kind) -> Value {
        let kind = if kind == Kind::Float { F64 } else { I64 };
        self.builder.ins().load(kind, MemFlagsData::trusted(), self.interpreter, offset as i32)
    }

    fn store(&mut self, offset: usize, value: Value) {
        self.builder.ins().store(MemFlagsData::trusted(), value, self.interpreter, offset as i32);
    }

    fn operand(&mut self, place: usize, kind: Kind) -> Value {
        assert!(place < MAX_OPERANDS, "the code must not read beyond the interpreter");
        self.load(offset_of!(Interpreter, operands) + 8 * place, kind)
    }

    fn spill(&mut self, register: Register, kind: Kind) {
        let value = self.get(register, kind);
        self.store(offset_of!(Interpreter, registers) + 8 * usize::from(register), value);
    }

    /// Stops here, and tells the interpreter the turns in this variable.
    fn stop(&mut self, turns: Variable) {
        let (turns, at) =
            (self.builder.use_var(turns), self.builder.ins().iconst(I32, i64::from(self.at)));
        self.store(offset_of!(Interpreter, turns), turns);
        self.builder.ins().return_(&[at]);
    }

    /// Goes `to` a block if the truth of `condition` is `when`, and otherwise on.
    fn branch(&mut self, (condition, when): (Value, bool), to: Block) {
        let next = self.builder.create_block();
        let [then, otherwise] = if when { [to, next] } else { [next, to] };
        self.builder.ins().brif(condition, then, &[], otherwise, &[]);
        self.builder.switch_to_block(next);
    }

    fn give_up_unless(&mut self, condition: Value) {
        let [next, failed] = [(); 2].map(|()| self.builder.create_block());
        self.builder.set_cold_block(failed);
        self.builder.ins().brif(condition, next, &[], failed, &[]);
        self.builder.switch_to_block(failed);
        self.stop(self.kept);
        self.builder.switch_to_block(next);
    }

    fn count_turn(&mut self) {
        let turns = self.builder.use_var(self.turns);
        let is_allowed = self.builder.ins().icmp(IntCC::UnsignedLessThan, turns, self.most_turns);
        self.give_up_unless(is_allowed);
        let turns = self.increment(turns);
        self.builder.def_var(self.turns, turns);
    }

    fn increment(&mut self, n: Value) -> Value {
        let one = self.builder.ins().iconst(I64, 1);
        self.builder.ins().iadd(n, one)
    }

    fn compare(&mut self, to: Address, outcomes: Outcomes, a: Value, b: Value) {
        use Comparison::*;
        let (comparison, when) = outcomes.as_comparison();
        let (of_ints, of_floats) = match comparison {
            Less => (IntCC::SignedLessThan, FloatCC::LessThan),
            AtMost => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
            Greater => (IntCC::SignedGreaterThan, FloatCC::GreaterThan),
            AtLeast => (IntCC::SignedGreaterThanOrEqual, FloatCC::GreaterThanOrEqual),
            Equal => (IntCC::Equal, FloatCC::Equal),
            Unequal => (IntCC::NotEqual, FloatCC::NotEqual),
        };
        let condition = match self.builder.func.dfg.value_type(a) {
            F64 => self.builder.ins().fcmp(of_floats, a, b),
            _ => self.builder.ins().icmp(of_ints, a, b),
        };
        self.branch((condition, when), self.blocks[&to]);
    }

    /// Has the interpreter run `instruction`, whose arguments have been spilled.
    fn call_out(&mut self, instruction: &Instruction, to: Register, kind: Kind) {
        let function = self.builder.ins().iconst(self.pointer, run_rare as *const () as i64);
        let instruction =
            self.builder.ins().iconst(self.pointer, std::ptr::from_ref(instruction) as i64);
        let call =
            self.builder.ins().call_indirect(self.rare, function, &[self.interpreter, instruction]);
        self.give_up_unless(self.builder.inst_results(call)[0]);
        let result = self.load(offset_of!(Interpreter, registers) + 8 * usize::from(to), kind);
        self.set(to, result);
    }

    /// `place` is that of its operand, if it has one.
    fn add(&mut self, at: Address, instruction: &Instruction, place: usize) {
        use Instruction::*;
        if let Some(&block) = self.blocks.get(&at) {
            if self.is_reached {
                self.builder.ins().jump(block, &[]);
            }
            self.builder.switch_to_block(block);
        } else if !self.is_reached {
            return;
        }
        (self.at, self.is_reached) =
            (at, !matches!(instruction, Jump(_) | Pass | Fail | Return(..) | GiveUp));
        if let Some((to, value)) = self.compute(instruction, place) {
            return self.set(to, value);
        }
        match *instruction {
            Copy(to, a) => {
                for (from, to) in self.variables(a).into_iter().zip(self.variables(to)) {
                    let value = self.builder.use_var(from);
                    self.builder.def_var(to, value);
                }
            }
            Operate(to, a, b, operator, kind) => {
                [a, b].into_iter().for_each(|register| self.spill(register, kind));
                let is_whole = operator == Arithmetic::Quotient;
                self.call_out(instruction, to, if is_whole { Kind::Int } else { kind });
            }
            Apply(to, a, _) => {
                self.spill(a, Kind::Float);
                self.call_out(instruction, to, Kind::Float);
            }
            Call { to, first, count, floats, gives, .. } => {
                (0..count).for_each(|i| {
                    self.spill(
                        first + i,
                        if floats >> i & 1 == 1 { Kind::Float } else { Kind::Int },
                    )
                });
                self.call_out(instruction, to, gives);
            }
            Return(a, kind) => {
                self.spill(a, kind);
                self.stop(self.turns);
            }
            Pass | Fail => self.stop(self.turns),
            GiveUp => self.stop(self.kept),
            _ => self.steer(instruction, place),
        }
    }

    /// The register and the value of an instruction that only computes one.
    fn compute(&mut self, instruction: &Instruction, place: usize) -> Option<(Register, Value)> {
        use Instruction::*;
        use Kind::{Float, Int};
        // The arguments are worked out before the builder is borrowed.
        macro_rules! apply {
            ($operation:ident($a:expr)) => {{
                let a = $a;
                self.builder.ins().$operation(a)
            }};
            ($operation:ident($a:expr, $b:expr)) => {{
                let (a, b) = ($a, $b);
                self.builder.ins().$operation(a, b)
            }};
        }
        Some(match *instruction {
            LoadInt(to, _) => (to, self.operand(place, Int)),
            LoadFloat(to, _) => (to, self.operand(place, Float)),
            LoadGlobal(to, _, kind) => (to, self.operand(place, kind)),
            Set(to, bits) => (to, self.int(bits as i64)),
            ToFloat(to, a) => {
                let n = self.get(a, Int);
                (to, self.builder.ins().fcvt_from_sint(F64, n))
            }
            AddInts(to, a, b) => (to, apply!(iadd(self.get(a, Int), self.get(b, Int)))),
            AddInt(to, a, n) => (to, apply!(iadd(self.get(a, Int), self.int(n)))),
            SubtractInts(to, a, b) => (to, apply!(isub(self.get(a, Int), self.get(b, Int)))),
            MultiplyInts(to, a, b) => (to, apply!(imul(self.get(a, Int), self.get(b, Int)))),
            AddFloats(to, a, b) => {
                // The first is the likelier to be what a loop carries, so the zero is added to the second.
                let b = apply!(fadd(self.get(b, Float), self.float(0.0)));
                (to, apply!(fadd(self.get(a, Float), b)))
            }
            AddFloat(to, a, x) => (to, apply!(fadd(self.get(a, Float), self.float(x)))),
            SubtractFloats(to, a, b) => (to, apply!(fsub(self.get(a, Float), self.get(b, Float)))),
            MultiplyFloats(to, a, b) => (to, apply!(fmul(self.get(a, Float), self.get(b, Float)))),
            MultiplyFloat(to, a, x) => (to, apply!(fmul(self.get(a, Float), self.float(x)))),
            DivideFloats(to, a, b) => {
                (to, apply!(fdiv(self.get(a, Float), self.guarded(b, FloatCC::NotEqual))))
            }
            Abs(to, a, Float) => (to, apply!(fabs(self.get(a, Float)))),
            Abs(to, a, _) => (to, apply!(iabs(self.get(a, Int)))),
            Sqrt(to, a) => (to, apply!(sqrt(self.guarded(a, FloatCC::GreaterThanOrEqual)))),
            _ => return None,
        })
    }

    fn int(&mut self, n: i64) -> Value {
        self.builder.ins().iconst(I64, n)
    }

    fn float(&mut self, x: f64) -> Value {
        self.builder.ins().f64const(x)
    }

    /// The float in `register`. The kernel gives up unless that compares with zero like this.
    fn guarded(&mut self, register: Register, comparison: FloatCC) -> Value {
        let (x, zero) = (self.get(register, Kind::Float), self.float(0.0));
        let holds = self.builder.ins().fcmp(comparison, x, zero);
        self.give_up_unless(holds);
        x
    }

    /// Adds an instruction that jumps, or counts turns.
    fn steer(&mut self, instruction: &Instruction, place: usize) {
        use Instruction::*;
        use Kind::{Float, Int};
        let (to, when, a, b) = match *instruction {
            CompareInts(to, when, a, b) => (to, when, self.get(a, Int), self.get(b, Int)),
            CompareInt(to, when, a, n) => (to, when, self.get(a, Int), self.int(n)),
            CompareFloats(to, when, a, b) => (to, when, self.get(a, Float), self.get(b, Float)),
            CompareFloat(to, when, a, x) => (to, when, self.get(a, Float), self.float(x)),
            CompareFields(to, ..) | Same(to, ..) | Is(to, ..) => {
                let jumps = self.operand(place, Int);
                return self.branch((jumps, true), self.blocks[&to]);
            }
            Jump(to) => {
                self.builder.ins().jump(self.blocks[&to], &[]);
                return;
            }
            Turn => return self.count_turn(),
            Next(to, counter, end) => return self.next(self.blocks[&to], counter, end),
            _ => {
                let turns = self.builder.use_var(self.turns);
                return self.builder.def_var(self.kept, turns);
            }
        };
        self.compare(to, when, a, b);
    }

    fn next(&mut self, again: Block, counter: Register, end: Register) {
        let (n, end, done) =
            (self.get(counter, Kind::Int), self.get(end, Kind::Int), self.builder.create_block());
        let is_last = self.builder.ins().icmp(IntCC::SignedGreaterThanOrEqual, n, end);
        self.branch((is_last, true), done);
        self.count_turn();
        let n = self.increment(n);
        self.set(counter, n);
        self.builder.ins().jump(again, &[]);
        self.builder.switch_to_block(done);
    }
}
