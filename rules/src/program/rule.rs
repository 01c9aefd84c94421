//! Rules, with their conditions in a normal form without `or`.

use super::{Body, Effects, Op, Place, TemplateId};
use crate::diagnostic::Span;
use crate::functions::Comparison;
use crate::value::{Number, Value};

/// One branch of a `defrule`, the hidden reader behind `--emit`, or a keeper.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub name: String,
    pub span: Span,
    pub salience: i32,
    pub conditions: Vec<Condition>,
    /// How many of the first conditions are inside `logical`.
    pub logical: usize,
    /// `None` emits the matched fact, unless this is a keeper.
    pub actions: Option<Body>,
    /// Whether it is a *keeper*: it matches nothing, and makes its actor hold every fact of a plain
    /// template, for rules that a lasting program may get later.
    pub keeps: bool,
    pub effects: Effects,
    /// Identifies the set of rules that reach each other.
    pub layer: u32,
    pub layer_number: u32,
    /// The place in the order by salience, layer number and source.
    pub rank: u32,
}

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Pattern(Pattern),
    Test(Body),
    /// `exists` when `wanted`, otherwise `not`.
    Group {
        wanted: bool,
        inner: Vec<Condition>,
    },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Pattern {
    pub id: u32,
    pub span: Span,
    pub template: TemplateId,
    /// How many of its first columns are the fact's own; the rest come from `sequences`.
    pub direct: u32,
    /// Whether the fact has exactly `direct` fields.
    pub exact: bool,
    pub sequences: Vec<Sequence>,
    pub constants: Vec<Constant>,
    /// Tests of this fact alone.
    pub tests: Vec<Body>,
    /// Columns that must equal a variable of an earlier pattern.
    pub joins: Vec<(u32, Place)>,
    pub join_tests: Vec<Body>,
}

/// A column that must be, or must not be, a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Constant {
    pub column: u32,
    pub equal: bool,
    pub value: Value,
}

/// Fields to be taken apart, possibly in several ways, into one column for each item.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    /// A multislot; `None` is the fields of an ordered fact after the direct ones.
    pub slot: Option<u32>,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    /// One field, which may have to be a constant.
    One(Option<Value>),
    /// Any number of fields, which are copied only if something looks at them.
    Many { used: bool },
}

impl Pattern {
    /// Its first tests, as far as each compares one of the fact's own columns with a number.
    pub fn bounds(&self) -> impl Iterator<Item = (u32, Comparison, Number)> {
        self.tests.iter().map_while(|test| {
            let (Op::Builtin(builtin), [field, limit]) = (&test.expr.op, test.expr.args.as_slice())
            else {
                return None;
            };
            let Op::Field { place, .. } = field.op else { return None };
            (place.column < self.direct).then_some(())?;
            Some((
                place.column,
                Comparison::named(builtin.name)?,
                limit.as_constant()?.as_number()?,
            ))
        })
    }

    /// The variable in `column`: the place where it is first bound.
    pub fn variable(&self, column: u32) -> Place {
        let joined = self.joins.iter().find(|(own, _)| *own == column);
        joined.map_or(Place { pattern: self.id, column }, |(_, place)| *place)
    }
}

impl Condition {
    /// Visits this condition and all inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Condition)) {
        visit(self);
        if let Self::Group { inner, .. } = self {
            inner.iter().for_each(|condition| condition.walk(visit));
        }
    }

    pub fn as_pattern(&self) -> Option<&Pattern> {
        match self {
            Self::Pattern(pattern) => Some(pattern),
            _ => None,
        }
    }

    fn is_group(&self) -> bool {
        matches!(self, Self::Group { .. })
    }
}

impl Rule {
    pub fn new(name: String, span: Span, salience: i32, conditions: Vec<Condition>) -> Self {
        Self {
            name,
            span,
            salience,
            conditions,
            logical: 0,
            actions: None,
            keeps: false,
            effects: Effects::default(),
            layer: 0,
            layer_number: 0,
            rank: 0,
        }
    }

    /// The positive top-level patterns.
    pub fn matched(&self) -> impl Iterator<Item = &Pattern> {
        self.conditions.iter().filter_map(Condition::as_pattern)
    }

    /// All patterns, in the order of their ids.
    pub fn patterns(&self) -> Vec<&Pattern> {
        let mut all = Vec::new();
        self.conditions.iter().for_each(|top| top.walk(&mut |c| all.extend(c.as_pattern())));
        all
    }

    /// Every expression of the left side.
    pub fn tests(&self) -> Vec<&Body> {
        let mut all = Vec::new();
        for top in &self.conditions {
            top.walk(&mut |condition| match condition {
                Condition::Pattern(p) => all.extend(p.tests.iter().chain(&p.join_tests)),
                Condition::Test(test) => all.push(test),
                Condition::Group { .. } => {}
            });
        }
        all
    }

    /// Whether it is one pattern with tests, so that it needs no fact again once it has fired.
    pub fn is_stateless(&self) -> bool {
        let only_tests = |rest: &[Condition]| rest.iter().all(|c| matches!(c, Condition::Test(_)));
        self.logical == 0
            && matches!(&self.conditions[..], [Condition::Pattern(_), rest @ ..] if only_tests(rest))
    }

    /// Whether the order of a step's assertions can change what fires.
    ///
    /// Under nested negation, one assertion can break a match and the next make it again, so that
    /// it fires anew, while the other order never breaks it. An assertion that ends logical support
    /// is a retraction in disguise. A test that is not a function of its facts sees when it is run.
    pub fn is_order_sensitive(&self) -> bool {
        let nested = |c: &Condition| matches!(c, Condition::Group { inner, .. } if inner.iter().any(Condition::is_group));
        self.conditions.iter().any(nested)
            || self.conditions[..self.logical].iter().any(Condition::is_group)
            || self.effects.unsteady_tests
    }
}
