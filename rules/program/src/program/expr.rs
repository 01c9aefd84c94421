//! Expressions and actions, with every name resolved.

use rete_value::Value;
use rete_value::diagnostic::Span;
use rete_value::functions::{self, Builtin, FactQuery, Special};

use super::TemplateId;

/// A column of one of a rule's patterns. A variable is the place where it is first bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// Numbers the patterns of a rule in source order, nested ones too.
    pub pattern: u32,
    pub column: u32,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub span: Span,
}

/// An expression with the number of local variables that it needs.
#[derive(Clone, Debug)]
pub struct Body {
    pub expr: Expr,
    pub locals: u32,
}

/// What an expression does; the comments list its arguments.
#[derive(Clone, Debug)]
pub enum Op {
    Const(Value),
    Field {
        place: Place,
        many: bool,
    },
    /// The fact that a pattern matched.
    Address(u32),
    Local(u32),
    Global(u32),
    Builtin(&'static Builtin),
    Special(Special),
    /// A deffunction.
    Call(u32),
    /// A function of a module, or of the program that embeds the engine.
    Foreign(u32),
    /// A multifield whose fields are arguments of the enclosing call.
    Expand,
    /// The value; none unbinds.
    SetLocal(u32),
    /// The value; none restores the first value.
    SetGlobal(u32),
    Sequence,
    /// Test, then, else.
    If,
    /// Test, body.
    While,
    /// From, to, body.
    Count(u32),
    /// Multifield, body. The local after this one holds the index.
    Each(u32),
    /// Value, then a label and a body for each case, then the default.
    Switch,
    /// The value, if any.
    Return,
    Break,
    /// One for each slot, or the fields of an ordered fact.
    Assert(TemplateId),
    /// The key of a `deffuzzy`; then the time and the inputs, unless a timer has woken it. True if it
    /// has set the locals to a time, its outputs and the rules that fire.
    Infer(u32),
    /// Test, actions. Each member of its sets has a local from this one on, and the templates that it may have.
    FactQuery(FactQuery, u32, Vec<Vec<TemplateId>>),
    /// The dynamic default of a slot.
    Default(TemplateId, u32),
    /// The fact, then a value for each named slot.
    Modify {
        slots: Vec<String>,
        duplicate: bool,
    },
}

impl Expr {
    pub fn new(op: Op, args: Vec<Expr>, span: Span) -> Self {
        Self { op, args, span }
    }

    pub fn leaf(op: Op, span: Span) -> Self {
        Self::new(op, Vec::new(), span)
    }

    pub fn constant(value: Value, span: Span) -> Self {
        Self::leaf(Op::Const(value), span)
    }

    /// A call of the built-in function `name`, which must exist.
    pub fn builtin(name: &str, args: Vec<Expr>, span: Span) -> Self {
        Self::new(Op::Builtin(functions::builtin(name).expect("a built-in function")), args, span)
    }

    pub fn as_constant(&self) -> Option<&Value> {
        match &self.op {
            Op::Const(value) => Some(value),
            _ => None,
        }
    }

    pub fn walk(&self, visit: &mut impl FnMut(&Op)) {
        visit(&self.op);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }

    pub fn change_places(&mut self, change: &mut impl FnMut(&mut Place)) {
        if let Op::Field { place, .. } = &mut self.op {
            change(place);
        }
        self.args.iter_mut().for_each(|arg| arg.change_places(change));
    }

    /// Whether `test` holds for this expression or one inside it.
    pub fn any(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.args.iter().any(|arg| arg.any(test))
    }
}
