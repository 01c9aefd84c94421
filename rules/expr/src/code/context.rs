//! What compiled code runs on.

use rete_program::TemplateId;
use rete_value::Value;
use rete_value::diagnostic::Span;

use super::machine::MAX_CALLS;
use super::{Flow, Library, Machine, Routine, Stop};
use crate::facts::FactId;

/// The native stack that a call needs: for the deepest expression, and for matching what it asserts.
const STACK_MARGIN: usize = 1 << 20;
/// What is added when less than that is left.
const STACK_SEGMENT: usize = 16 << 20;

/// Names a [`Context`] apart from what that borrows, so that code for it can be kept.
pub trait Host: Sized + 'static {
    type Context<'a>: Context<'a, Host = Self>;
}

/// A machine, and a way to change its facts. The values of a fact that is about to enter are on the
/// stack, from `first` up.
pub trait Context<'a>: Sized {
    type Host: Host<Context<'a> = Self>;

    fn vm(&mut self) -> &mut Machine<'a>;

    fn library(&self) -> &'a Library<Self::Host>;

    /// Gives the address of the fact, or of the equal one that was there.
    fn assert(&mut self, template: TemplateId, first: usize, span: Span) -> Flow<Value>;

    fn modify(&mut self, fact: FactId, first: usize, span: Span) -> Flow<Value>;

    fn retract(&mut self, fact: FactId);

    fn halt(&mut self);

    /// Gives the focus to the modules whose `auto-focus` rules have gained a match.
    fn settle_focus(&mut self) {}

    /// Does [`rete_program::Op::Infer`] with the arguments from `first` up, and pops them.
    fn infer(&mut self, fuzzy: u32, first: usize, span: Span) -> Flow<bool>;

    /// Reports an error that, as in CLIPS, does not end the firing.
    fn report_and_go_on(&mut self, span: Span, message: &str);

    /// Runs `routine` with the values from `first` up as its first locals, and pops them.
    #[inline]
    fn in_frame<T>(&mut self, routine: &Routine<Self::Host, T>, first: usize) -> Flow<T> {
        let vm = self.vm();
        if vm.stack.len() != first + routine.locals {
            vm.stack.resize(first + routine.locals, Value::VOID);
        }
        let outer = std::mem::replace(&mut vm.frame, first);
        let result = routine.run(self);
        self.vm().frame = outer;
        self.vm().truncate_stack(first);
        result
    }

    /// The same, as a call.
    #[inline]
    fn call(
        &mut self,
        routine: &Routine<Self::Host, Value>,
        first: usize,
        span: Span,
    ) -> Flow<Value> {
        let vm = self.vm();
        vm.spend_turn()?;
        if vm.calls == MAX_CALLS {
            let why =
                format!("calls are nested more than {MAX_CALLS} deep; does the recursion end?");
            return Err(vm.fail(span, why));
        }
        vm.calls += 1;
        let has_room = vm.calls == 1 || stacker::remaining_stack() >= Some(STACK_MARGIN);
        let result = if has_room {
            self.in_frame(routine, first)
        } else {
            vm.native_bytes += STACK_SEGMENT;
            let allowed = vm.check_memory();
            let result = allowed
                .and_then(|()| stacker::grow(STACK_SEGMENT, || self.in_frame(routine, first)));
            self.vm().native_bytes -= STACK_SEGMENT;
            result
        };
        self.vm().calls -= 1;
        match result {
            Err(Stop::Return) => Ok(std::mem::take(&mut self.vm().returned)),
            result => result,
        }
    }

    /// Calls a deffunction on the values from `first` up, and pops them.
    #[inline]
    fn call_function(&mut self, id: u32, first: usize, span: Span) -> Flow<Value> {
        let library = self.library();
        let result = self.vm().call_kernel(&library.kernels[id as usize], id, first);
        result.unwrap_or_else(|| self.call(&library.functions[id as usize], first, span))
    }

    /// Runs `code`, and gives `None` if its result is unknown.
    #[inline(always)]
    fn if_known<T>(&mut self, code: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<Option<T>> {
        let depth = self.vm().stack_len();
        match code(self) {
            Err(Stop::Unknown) => {
                self.vm().truncate_stack(depth);
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

/// The host of code that changes no facts: conditions, keys and defaults.
pub enum Pure {}

impl Host for Pure {
    type Context<'a> = Machine<'a>;
}

/// The compiler refuses actions in such code.
const NO_ACTIONS: &str = "facts cannot be changed here";

impl<'a> Context<'a> for Machine<'a> {
    type Host = Pure;

    #[inline(always)]
    fn vm(&mut self) -> &mut Self {
        self
    }

    #[inline(always)]
    fn library(&self) -> &'a Library<Pure> {
        self.library
    }

    fn assert(&mut self, _: TemplateId, _: usize, span: Span) -> Flow<Value> {
        Err(self.fail(span, NO_ACTIONS.to_owned()))
    }

    fn modify(&mut self, _: FactId, _: usize, span: Span) -> Flow<Value> {
        Err(self.fail(span, NO_ACTIONS.to_owned()))
    }

    fn infer(&mut self, _: u32, _: usize, span: Span) -> Flow<bool> {
        Err(self.fail(span, NO_ACTIONS.to_owned()))
    }

    fn retract(&mut self, _: FactId) {}

    fn halt(&mut self) {}

    fn report_and_go_on(&mut self, _: Span, _: &str) {}
}
