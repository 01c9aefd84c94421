//! Rules, with their conditions in a normal form without `or`.

use rete_value::diagnostic::Span;
use rete_value::functions::Comparison;
use rete_value::{Number, Value};

use super::{
    Body, Effects, Inference, Limit, On, Op, Place, Program, Proximity, Query, QueryKind,
    Selection, TemplateId, Window, Zone,
};

/// One branch of a `defrule` or a `deffuzzy`, the hidden reader behind `--emit`, or a keeper.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub span: Span,
    /// Which branch of its `or` conditions it is.
    pub branch: u32,
    pub salience: i32,
    /// Its place among the modules, and whether a new match gives that the focus.
    pub module: u32,
    pub auto_focus: bool,
    pub limits: Vec<Limit>,
    pub inference: Option<Inference>,
    pub conditions: Vec<Condition>,
    /// How many of the first conditions are inside `logical`.
    pub logical: usize,
    /// `None` emits the matched fact, unless this is a keeper.
    pub actions: Option<Body>,
    /// Whether it is a *keeper*: it matches nothing, and makes its actor hold every fact of a plain
    /// template, for rules that a deployed program may get later.
    pub keeps: bool,
    /// If somebody has only asked for its matches, the number of that question.
    pub question: Option<usize>,
    pub effects: Effects,
    /// Identifies the set of rules that reach each other.
    pub layer: u32,
    pub layer_number: u32,
    /// The highest salience in its layer.
    pub layer_salience: i32,
    /// Its place in the order by salience and layer number, which it shares with rules equal in both.
    pub priority: u32,
    /// Whether its `on` takes events from a long or endless chain of detections. Their order then depends on
    /// the whole chain, which is too much to carry between shards.
    pub is_chained: bool,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "most conditions are patterns")]
pub enum Condition {
    Pattern(Pattern),
    Test(Body),
    /// `exists` when `wanted`, otherwise `not`.
    Group {
        wanted: bool,
        inner: Vec<Condition>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Pattern {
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
    /// Those of them that do not join on `nil`, because one side is an event.
    pub event_joins: Vec<u32>,
    pub join_tests: Vec<Body>,
    pub window: Option<Window>,
    pub selection: Option<Selection>,
    /// What makes its facts, if they are hidden.
    pub source: Option<Source>,
    /// Whether it belongs to a `latest` or an `on`, which keeps events only while it can use them.
    pub brief: bool,
    /// Whether it stands inside a negation or a query.
    pub nested: bool,
    /// Columns inside a query that hold a variable of the rule around it, outermost first.
    pub aliases: Vec<(u32, Place)>,
    /// Unless this is empty, no fact outside all these zones can complete a match.
    pub region: Vec<Zone>,
    pub proximity: Option<Box<Proximity>>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Query(Box<Query>),
    On(Box<On>),
}

/// A column that must be, or must not be, a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constant {
    pub column: u32,
    pub equal: bool,
    pub value: Value,
}

/// Fields to be taken apart, possibly in several ways, into one column for each item.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// A multislot; `None` is the fields of an ordered fact after the direct ones.
    pub slot: Option<u32>,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub enum Item {
    /// One field, which may have to be a constant.
    One(Option<Value>),
    /// Any number of fields, which are copied only if something looks at them.
    Many { used: bool },
}

impl Pattern {
    /// Its first tests, as far as each compares one of the fact's own columns with a number.
    pub fn bounds(&self) -> impl Iterator<Item = (u32, Comparison, Number)> {
        // What fails the tests of a `latest` still counts among its events.
        self.tests.iter().filter(|_| self.selection.is_none()).map_while(|test| {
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
        let joined = self.aliases.iter().chain(&self.joins).find(|(own, _)| *own == column);
        joined.map_or(Place { pattern: self.id, column }, |(_, place)| *place)
    }

    pub fn query(&self) -> Option<&Query> {
        match self.source.as_ref()? {
            Source::Query(query) => Some(query),
            Source::On(_) => None,
        }
    }

    pub fn on(&self) -> Option<&On> {
        match self.source.as_ref()? {
            Source::On(on) => Some(on),
            Source::Query(_) => None,
        }
    }

    /// Whether it sees the facts in memory, no more and no fewer.
    pub fn is_plain(&self) -> bool {
        self.source.is_none() && self.window.is_none() && !self.brief
    }

    /// The conditions of its query or its `on`.
    pub fn inner(&self) -> impl Iterator<Item = &Condition> {
        let branches = self.query().into_iter().flat_map(|query| &query.branches);
        let leaves = self.on().into_iter().flat_map(|on| &on.leaves);
        branches.flat_map(|branch| &branch.conditions).chain(leaves)
    }
}

impl Condition {
    /// Visits this condition and all inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Condition)) {
        visit(self);
        match self {
            Self::Group { inner, .. } => inner.iter().for_each(|condition| condition.walk(visit)),
            Self::Pattern(pattern) => pattern.inner().for_each(|condition| condition.walk(visit)),
            Self::Test(_) => {}
        }
    }

    pub fn as_pattern(&self) -> Option<&Pattern> {
        match self {
            Self::Pattern(pattern) => Some(pattern),
            _ => None,
        }
    }

    pub fn is_group(&self) -> bool {
        matches!(self, Self::Group { .. })
    }
}

impl Rule {
    pub fn new(name: String, span: Span, salience: i32, conditions: Vec<Condition>) -> Self {
        Self {
            name,
            span,
            branch: 0,
            salience,
            module: 0,
            auto_focus: false,
            limits: Vec::new(),
            inference: None,
            conditions,
            logical: 0,
            actions: None,
            keeps: false,
            question: None,
            effects: Effects::default(),
            layer: 0,
            layer_number: 0,
            layer_salience: 0,
            priority: 0,
            is_chained: false,
        }
    }

    /// The positive top-level patterns.
    pub fn matched(&self) -> impl Iterator<Item = &Pattern> {
        self.conditions.iter().filter_map(Condition::as_pattern)
    }

    /// All patterns, in the order of their ids.
    pub fn patterns(&self) -> Vec<&Pattern> {
        let mut all: Vec<&Pattern> = Vec::new();
        self.conditions.iter().for_each(|top| top.walk(&mut |c| all.extend(c.as_pattern())));
        all.sort_unstable_by_key(|pattern| pattern.id);
        all
    }

    /// Its `on`, and the pattern that stands for that.
    pub fn on(&self) -> Option<(&Pattern, &On)> {
        self.matched().find_map(|pattern| Some((pattern, pattern.on()?)))
    }

    /// Whether two equal events that it asserts are two events.
    pub fn repeats_events(&self) -> bool {
        self.inference.is_some() || self.on().is_some()
    }

    /// The key of each table of state that all its branches share.
    pub fn shared_keys(&self) -> impl Iterator<Item = &[Body]> {
        let inferred = self.inference.iter().map(|it| it.key.as_slice());
        self.limits.iter().map(|limit| limit.key.as_slice()).chain(inferred)
    }

    pub fn shares_state(&self) -> bool {
        self.shared_keys().next().is_some()
    }

    /// Whether it keeps any state other than partial matches of the facts in memory.
    pub fn has_operators(&self) -> bool {
        self.shares_state() || !self.patterns().iter().all(|pattern| pattern.is_plain())
    }

    /// Whether its matches depend on how facts came and went, and not only on those in memory.
    pub fn follows_time(&self) -> bool {
        let waits =
            |it: &Query| matches!(it.kind, QueryKind::For(_)) || it.kind.closing().is_some();
        self.patterns().iter().any(|it| it.on().is_some() || it.query().is_some_and(waits))
    }

    /// Every expression of the left side.
    pub fn tests(&self) -> Vec<&Body> {
        let mut all = Vec::new();
        all.extend(self.limits.iter().flat_map(|limit| &limit.key));
        for top in &self.conditions {
            top.walk(&mut |condition| match condition {
                Condition::Pattern(pattern) => {
                    all.extend(pattern.tests.iter().chain(&pattern.join_tests));
                    if let Some(query) = pattern.query() {
                        let values = query.branches.iter().flat_map(|branch| &branch.values);
                        all.extend(query.demand.iter().chain(values));
                    }
                    if let Some(on) = pattern.on() {
                        on.root.walk(&mut |expr| all.extend(expr.own_tests()));
                    }
                }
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
            && (self.inference.is_some() || !self.has_operators())
            && matches!(&self.conditions[..], [Condition::Pattern(_), rest @ ..] if only_tests(rest))
    }

    /// Whether what it makes of an event depends on the events before it, or on when it comes.
    pub fn minds_order(&self, program: &Program) -> bool {
        let is_event = |it: &&Pattern| program.template(it.template).timing.is_some();
        match Vec::from_iter(self.patterns().into_iter().filter(is_event))[..] {
            [] => false,
            [only] => {
                let stands_alone = only.is_plain() && self.matched().any(|it| it.id == only.id);
                !stands_alone || self.inference.is_some()
            }
            _ => true,
        }
    }

    /// Whether the order of a step's assertions can change what fires.
    ///
    /// Under nested negation, one assertion can break a match and the next make it again, so that
    /// it fires anew, while the other order never breaks it. An assertion that ends logical support
    /// is a retraction in disguise. A test that is not a function of its facts sees when it is run.
    pub fn is_order_sensitive(&self) -> bool {
        let mut nested = false;
        for top in &self.conditions {
            top.walk(&mut |condition| {
                if let Condition::Group { inner, .. } = condition {
                    nested |= inner.iter().any(Condition::is_group);
                }
            });
        }
        nested
            || self.conditions[..self.logical].iter().any(Condition::is_group)
            || self.effects.unsteady_tests
    }
}
