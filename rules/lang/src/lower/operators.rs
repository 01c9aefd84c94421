//! Reads the expression of an `on` into a tree of operators, before any variable is looked up.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use rete_program::{Context, Instant, Operator, Place, Relation};
use rete_value::diagnostic::Diagnostic;
use rete_value::time::{SECOND, to_nanos};

use super::Lowering;
use super::expr::Scope;
use super::pattern::{bound_names, has_bare_list};
use super::windows::{WINDOWS, count, duration, length, take_by, usage};
use crate::syntax::Form;

/// The most operands that one operator may have, and the most in a whole expression.
const MAX_OPERANDS: usize = 64;
const MAX_TOTAL: usize = 256;

const RELATIONS: [(&str, Relation); 9] = [
    ("seq", Relation::Seq),
    ("and", Relation::And),
    ("par", Relation::Par),
    ("overlaps", Relation::Overlaps),
    ("during", Relation::During),
    ("meets", Relation::Meets),
    ("equals", Relation::Equals),
    ("starts", Relation::Starts),
    ("finishes", Relation::Finishes),
];

/// The other operators, with what they take.
const SHAPES: [(&str, &str); 14] = [
    ("or", "X Y..."),
    ("any", "COUNT X Y..."),
    ("without", "N X Y"),
    ("plus", "X DURATION"),
    ("absent", "N X DURATION"),
    ("aperiodic", "X N Y"),
    ("aperiodic*", "X N Y"),
    ("periodic", "X DURATION Y"),
    ("periodic*", "X DURATION Y"),
    ("repeat", "MIN MAX (by ?key...) X (while TEST)"),
    ("at", "TIME"),
    ("within", "DURATION X"),
    ("where", "X TEST"),
    ("context", "CONTEXT X"),
];

pub(super) struct Shape<'a> {
    pub form: &'a Form,
    pub operator: Operator,
    pub operands: Vec<Shape<'a>>,
    pub context: Context,
    pub within: Option<i64>,
    /// Each `where` around it, innermost first.
    pub tests: Vec<&'a Form>,
    pub by: &'a [Form],
    pub run_test: Option<&'a Form>,
    /// Each variable, once for every pattern in it that binds it.
    pub names: Vec<&'a str>,
}

/// What an expression takes from those around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting {
    /// The context of the whole expression, and that of the next operator alone.
    pub context: Context,
    pub chosen: Option<Context>,
    pub within: Option<i64>,
}

pub(super) fn context(form: &Form) -> Result<Context, Diagnostic> {
    let name = form.symbol().unwrap_or_default();
    Context::NAMED.iter().find(|(known, _)| *known == name).map(|(_, it)| *it).ok_or_else(|| {
        Diagnostic::new(form.span, "expected a context")
            .help("write unrestricted, recent, chronicle, continuous or cumulative")
            .suggest(name, Context::NAMED.map(|(name, _)| name))
    })
}

fn instant(form: &Form, guard: &[Place], scope: &Scope) -> Result<Instant, Diagnostic> {
    let place = form.variable().and_then(|name| scope.place(name));
    let date = |text: &str| {
        let in_utc = |civil: DateTime| Offset::UTC.to_timestamp(civil);
        let civil = || text.parse().and_then(in_utc).ok().filter(|_| !text.contains('['));
        i64::try_from(text.parse().ok().or_else(civil)?.as_nanosecond()).ok()
    };
    let fixed = form.literal().and_then(|value| match value.as_number() {
        Some(seconds) => to_nanos(seconds, SECOND),
        None => date(value.as_text()?),
    });
    let variable = guard.iter().position(|&known| Some(known) == place).map(Instant::Guard);
    fixed.map(Instant::Fixed).or(variable).ok_or_else(|| {
        Diagnostic::new(form.span, "expected a time").help(
            "write seconds since 1970, \"2024-03-01T12:00:00Z\", or a variable from before `on`",
        )
    })
}

pub(super) struct Reader<'r> {
    pub lowering: &'r Lowering,
    pub scope: &'r Scope,
    pub guard: &'r [Place],
    /// How many operands it has read.
    pub total: usize,
}

impl Reader<'_> {
    pub fn read<'a>(&mut self, form: &'a Form, setting: Setting) -> Result<Shape<'a>, Diagnostic> {
        let (head, args) = form.call().ok_or_else(|| {
            Diagnostic::new(form.span, "expected an event pattern or an operator").help(
                "write `(Template (slot ?x))` or `(seq X Y)`. Events have no `?f <-` here; \
                 `(context chronicle)` uses them up",
            )
        })?;
        let node = |operator, operands: Vec<Shape<'a>>| Shape {
            form,
            operator,
            context: setting.chosen.unwrap_or(setting.context),
            within: setting.within,
            tests: Vec::new(),
            by: &[],
            run_test: None,
            names: operands.iter().flat_map(|operand| &operand.names).copied().collect(),
            operands,
        };
        let relation = RELATIONS.iter().find(|(name, _)| *name == head).map(|(_, it)| *it);
        let shape = SHAPES.iter().find(|(name, _)| *name == head).map(|(_, shape)| *shape);
        let is_template = self.lowering.has_slots(head);
        let Some(shape) = shape.or(relation.map(|_| "X Y")).filter(|_| !is_template) else {
            self.check_leaf(form, is_template)?;
            return Ok(Shape { names: bound_names(form), ..node(Operator::Event, Vec::new()) });
        };
        let mut with = |operator, forms: &[&'a Form]| {
            let read = |it: &&'a Form| self.read(it, Setting { chosen: None, ..setting });
            Ok(node(operator, forms.iter().map(read).collect::<Result<_, Diagnostic>>()?))
        };
        let star = head.ends_with('*');
        match (head, args) {
            ("or", [_, ..]) => with(Operator::Or, &Vec::from_iter(args)),
            ("any", [needed, rest @ ..])
                if (count(needed)?..=MAX_OPERANDS).contains(&rest.len()) =>
            {
                with(Operator::Any(count(needed)?), &Vec::from_iter(rest))
            }
            ("any", _) => Err(usage(form, shape).help(format!(
                "write `(any COUNT X Y...)`, with at least COUNT operands, and at most {MAX_OPERANDS}"
            ))),
            ("without", [n, x, y]) => with(Operator::Without, &[x, y, n]),
            ("plus", [x, delay]) => with(Operator::Plus(duration(delay)?), &[x]),
            ("absent", [n, x, delay]) => with(Operator::Absent(duration(delay)?), &[x, n]),
            ("aperiodic" | "aperiodic*", [x, n, y]) => {
                with(Operator::Aperiodic { star }, &[x, n, y])
            }
            ("periodic" | "periodic*", [x, every, y]) => {
                with(Operator::Periodic { every: length(every)?, star }, &[x, y])
            }
            ("repeat", [least, most, rest @ ..]) if !rest.is_empty() => {
                let (min, mut rest) = (count(least)?, rest);
                let max = if most.symbol() == Some("*") { usize::MAX } else { count(most)? };
                if max < min {
                    return Err(Diagnostic::new(most.span, "MAX is less than MIN")
                        .help("write `*` for a run of any length"));
                }
                let by = take_by(&mut rest)?;
                let (x, run_test) = match rest {
                    [x] => (x, None),
                    [x, last] if let Some(("while", [test])) = last.call() => (x, Some(test)),
                    _ => return Err(usage(form, shape)),
                };
                Ok(Shape { by, run_test, ..with(Operator::Repeat { min, max }, &[x])? })
            }
            (_, [_, _, ..]) if let Some(relation) = relation => {
                let all = with(Operator::Or, &Vec::from_iter(args))?.operands.into_iter();
                let nested = all.reduce(|x, y| node(Operator::Pair(relation), vec![x, y]));
                nested.ok_or_else(|| usage(form, shape))
            }
            ("at", [time]) => {
                self.count(form)?;
                Ok(node(Operator::At(instant(time, self.guard, self.scope)?), Vec::new()))
            }
            ("within", [limit, x]) if limit.list().is_none() => {
                let within = Some(duration(limit)?.min(setting.within.unwrap_or(i64::MAX)));
                self.read(x, Setting { within, ..setting })
            }
            ("context", [name, x]) => {
                self.read(x, Setting { chosen: Some(context(name)?), ..setting })
            }
            ("where", [x, test]) => {
                let mut inner = self.read(x, setting)?;
                inner.tests.push(if let Some(("test", [call])) = test.call() { call } else { test });
                Ok(inner)
            }
            _ => Err(usage(form, shape)),
        }
    }

    /// Counts a pattern or a time.
    fn count(&mut self, form: &Form) -> Result<(), Diagnostic> {
        self.total += 1;
        let message = format!("this `on` passes the limit of {MAX_TOTAL} patterns and times");
        (self.total <= MAX_TOTAL).then_some(()).ok_or_else(|| {
            Diagnostic::new(form.head_span(), message)
                .help("use `repeat`, or split it into rules that assert events for each other")
        })
    }

    fn check_leaf(&mut self, form: &Form, is_template: bool) -> Result<(), Diagnostic> {
        let ((head, args), span) = (form.call().unwrap_or_default(), form.head_span());
        let operators = || RELATIONS.map(|it| it.0).into_iter().chain(SHAPES.map(|it| it.0));
        let error = Diagnostic::new(span, format!("`{head}` is no operator of `on`"));
        self.count(form)?;
        match head {
            _ if is_template => Ok(()),
            "not" => Err(error.help("use `(absent N X DURATION)` or `(without N X Y)`")),
            "test" => Err(error.help("use `(where X TEST)`, or put the test after `on`")),
            _ if WINDOWS.contains(&head) => Err(error.help("use `(within DURATION X)`")),
            _ if has_bare_list(args)
                && rete_value::diagnostic::nearest(head, operators()).is_some() =>
            {
                Err(error.suggest(head, operators()))
            }
            _ => Ok(()),
        }
    }
}
