//! Assembles calls, branches, loops and `bind`.

use rete_program::{Body, Expr, Op};
use rete_value::Value;
use rete_value::functions::Comparison;

use super::assembler::{Assembler, Frame, Label, Meeting, Term};
use super::{Instruction, Kind, MAX_INLINED, Outcomes, Register};

/// How often the body of a loop is assembled until its locals keep their kinds. A sum that starts
/// as `0` is a float only from the second turn on.
const MAX_COPIES: usize = 3;

fn binds(expr: &Expr, local: u32) -> bool {
    expr.any(&|op| matches!(op, Op::SetLocal(bound) | Op::Count(bound) if *bound == local))
}

impl Assembler<'_> {
    /// Starts `body`, whose first locals are `args`.
    pub fn open_frame(
        &mut self,
        function: Option<u32>,
        body: &Body,
        args: Vec<Term>,
    ) -> Option<()> {
        let (base, mut args, mut homes) = (self.known.locals.len(), args.into_iter(), Vec::new());
        for local in 0..body.locals {
            let mut term = args.next();
            homes.push(if binds(&body.expr, local) { self.register()? } else { 0 });
            if let Some(given) = term.as_mut().filter(|_| binds(&body.expr, local)) {
                let (home, kind) = self.hold(given, homes.last().copied())?;
                *given = Term::Held(home, kind);
            }
            // Reading a local without a value is an error.
            self.known
                .locals
                .push(term.filter(|it| !matches!(it, Term::Const(value) if value.is_void())));
        }
        let result = function.map(|_| self.meetings.len() - 1);
        self.frames.push(Frame { function, base, homes, result, loops: Vec::new() });
        Some(())
    }

    pub fn close_frame(&mut self) {
        self.known.locals.truncate(self.frames.pop().map_or(0, |frame| frame.base));
    }

    pub fn inline(&mut self, id: u32, args: Vec<Term>) -> Option<(Register, Kind)> {
        let function = &self.program.functions[id as usize];
        let recurs = self.frames.iter().any(|frame| frame.function == Some(id));
        // A loop is compiled once, in the kernel of its function, and not in each test that calls that.
        let is_for_test = self.frames.first().is_some_and(|frame| frame.function.is_none());
        let loops =
            is_for_test && function.body.expr.any(&|op| matches!(op, Op::While | Op::Count(_)));
        if loops || function.rest || recurs || self.frames.len() >= MAX_INLINED as usize {
            return None;
        }
        self.meet(|this, meeting| {
            this.open_frame(Some(id), &function.body, args)?;
            this.deliver(&function.body.expr, meeting)?;
            this.close_frame();
            Some(())
        })
    }

    /// The value that `paths` deliver to the meeting which it is given.
    pub fn meet(
        &mut self,
        paths: impl FnOnce(&mut Self, usize) -> Option<()>,
    ) -> Option<(Register, Kind)> {
        let (label, register) = (self.label()?, self.register()?);
        self.meetings.push(Meeting { label, register, kind: None });
        paths(self, self.meetings.len() - 1)?;
        self.top = usize::from(register) + 1;
        self.land(label)?;
        Some((register, self.meetings.pop()?.kind?))
    }

    /// Takes the value of `expr` to a meeting.
    pub fn deliver(&mut self, expr: &Expr, meeting: usize) -> Option<()> {
        let Meeting { label, register, .. } = self.meetings[meeting];
        let term = match (&expr.op, expr.args.as_slice()) {
            (Op::Sequence, [before @ .., last]) => {
                before.iter().try_for_each(|statement| self.statement(statement))?;
                return self.deliver(last, meeting);
            }
            (Op::If, [test, then, otherwise]) => {
                let failed = self.label()?;
                self.branch(test, false, failed)?;
                self.deliver(then, meeting)?;
                self.land(failed)?;
                return self.deliver(otherwise, meeting);
            }
            (Op::Return | Op::Break, _) => return self.statement(expr),
            (Op::While | Op::Count(_), _) => {
                self.statement(expr).map(|()| Term::Const(Value::FALSE))?
            }
            (&Op::SetLocal(local), [value]) => self.bind(local, value)?,
            _ => self.term(expr, Some(register))?,
        };
        let (_, kind) = self.hold(&term, Some(register))?;
        if self.is_reached && *self.meetings[meeting].kind.get_or_insert(kind) != kind {
            return None;
        }
        self.jump(label)
    }

    fn bind(&mut self, local: u32, value: &Expr) -> Option<Term> {
        let home = self.frames.last()?.homes[local as usize];
        let term = self.term(value, Some(home))?;
        self.assign(local, &term)
    }

    fn assign(&mut self, local: u32, term: &Term) -> Option<Term> {
        let frame = self.frames.last()?;
        let (at, home) = (frame.base + local as usize, frame.homes[local as usize]);
        let (_, kind) = self.hold(term, Some(home))?;
        self.known.locals[at] = Some(Term::Held(home, kind));
        self.known.locals[at].clone()
    }

    /// `expr` for its effects alone.
    fn statement(&mut self, expr: &Expr) -> Option<()> {
        let top = self.top;
        match (&expr.op, expr.args.as_slice()) {
            (Op::Sequence, all) => {
                all.iter().try_for_each(|statement| self.statement(statement))?
            }
            (Op::If, [test, then, otherwise]) => {
                let (failed, end) = (self.label()?, self.label()?);
                self.branch(test, false, failed)?;
                self.statement(then)?;
                if otherwise.as_constant().is_none() {
                    self.jump(end)?;
                }
                self.land(failed)?;
                self.statement(otherwise)?;
                self.land(end)?;
            }
            (&Op::SetLocal(local), [value]) => _ = self.bind(local, value)?,
            (Op::Return, [value]) => self.deliver(value, self.frames.last()?.result?)?,
            (Op::Break, _) => self.jump(*self.frames.last()?.loops.last()?)?,
            (Op::While, [test, body]) => self.repeat_while(test, body)?,
            (&Op::Count(local), [from, to, body]) => self.count(local, [from, to], body)?,
            _ => _ = self.term(expr, None)?,
        }
        self.top = top;
        Some(())
    }

    fn repeat_while(&mut self, test: &Expr, body: &Expr) -> Option<()> {
        let end = self.label()?;
        let turn = |this: &mut Self| {
            this.branch(test, false, end)?;
            this.emit(Instruction::Turn)?;
            this.loop_body(body, end)
        };
        self.repeat(end, turn, Self::jump)
    }

    fn count(&mut self, local: u32, bounds: [&Expr; 2], body: &Expr) -> Option<()> {
        let (counter, last, end) = (self.register()?, self.register()?, self.label()?);
        for (bound, register) in bounds.into_iter().zip([counter, last]) {
            let term = self.term(bound, Some(register))?;
            self.hold(&term, Some(register)).filter(|(_, kind)| *kind == Kind::Int)?;
        }
        self.emit(Instruction::CompareInts(
            end.0,
            Outcomes::of(Comparison::Greater, true),
            counter,
            last,
        ))?;
        self.emit(Instruction::Turn)?;
        // The variable is seen by the body alone, so it can be the counter unless that binds it.
        let (at, number) =
            (self.frames.last()?.base + local as usize, Term::Held(counter, Kind::Int));
        let turn = |this: &mut Self| {
            this.known.locals[at] = Some(number.clone());
            if binds(body, local) {
                this.assign(local, &number)?;
            }
            this.loop_body(body, end)?;
            this.known.locals[at] = None;
            Some(())
        };
        self.known.locals[at] = None;
        self.repeat(end, turn, |this, again| {
            this.emit(Instruction::Next(again.0, counter, last))?;
            this.jump(end)
        })?;
        self.known.locals[at] = None;
        Some(())
    }

    fn loop_body(&mut self, body: &Expr, end: Label) -> Option<()> {
        self.frames.last_mut()?.loops.push(end);
        self.statement(body)?;
        self.frames.last_mut()?.loops.pop().map(drop)
    }

    /// A loop of `turn`s, each followed by `go_on` to the next, and then its `end`.
    fn repeat(
        &mut self,
        end: Label,
        turn: impl Fn(&mut Self) -> Option<()>,
        go_on: impl Fn(&mut Self, Label) -> Option<()>,
    ) -> Option<()> {
        let mut start = self.label()?;
        for _ in 0..MAX_COPIES {
            self.land(start)?;
            let before = self.known.clone();
            turn(self)?;
            if !self.is_reached || !self.known.clashes_with(&before) {
                go_on(self, start)?;
                return self.land(end);
            }
            start = self.label()?;
            go_on(self, start)?;
        }
        None
    }
}
