//! The forms that wrap one pattern: `window`, `latest`, `changed`, `tumble`, `hop` and `session`.

use super::closing::WindowOptions;
use rete_program::{Body, Op};
use rete_program::{Pattern, Selection, Selector, Window};
use rete_value::Value;
use rete_value::diagnostic::Diagnostic;
use rete_value::time::parse_duration;

use super::Lowering;
use super::conditions::{Element, Nesting, Viewed};
use super::expr::Scope;
use crate::syntax::Form;

pub(super) const WINDOWS: [&str; 6] = ["window", "latest", "changed", "tumble", "hop", "session"];

/// A [`Selector`] as it is written.
#[derive(Clone, Copy)]
pub(super) enum Choice<'a> {
    Latest(usize),
    Changed(&'a Form),
}

/// The error for a form that does not have its `shape`.
pub(crate) fn usage(form: &Form, shape: &str) -> Diagnostic {
    let name = form.call().unwrap_or_default().0;
    Diagnostic::new(form.head_span(), format!("this `{name}` is not well formed"))
        .help(format!("write `({name} {shape})`"))
}

pub(crate) fn duration(form: &Form) -> Result<i64, Diagnostic> {
    let value = form.literal().ok_or_else(|| {
        Diagnostic::new(form.span, "expected a duration")
            .help("write a constant such as 250ms, 30s, 10m, 2h, 7d or a number of seconds")
    })?;
    parse_duration(&value.to_string()).map_err(|why| Diagnostic::new(form.span, why))
}

/// A duration above zero.
pub(crate) fn length(form: &Form) -> Result<i64, Diagnostic> {
    let zero = || Diagnostic::new(form.span, "this duration is zero").help("make it 1ms or more");
    Some(duration(form)?).filter(|&nanos| nanos > 0).ok_or_else(zero)
}

pub(super) fn count(form: &Form) -> Result<usize, Diagnostic> {
    match form.literal().and_then(Value::as_int) {
        Some(count @ 1..) => Ok(usize::try_from(count).unwrap_or(usize::MAX)),
        _ => {
            Err(Diagnostic::new(form.span, "expected a count")
                .help("write a whole number, 1 or more"))
        }
    }
}

/// Takes a leading `(by ?k...)` off `forms`, and gives its variables.
pub(super) fn take_by<'a>(forms: &mut &'a [Form]) -> Result<&'a [Form], Diagnostic> {
    let Some(("by", variables)) = forms.first().and_then(Form::call) else { return Ok(&[]) };
    *forms = &forms[1..];
    only_variables(variables)
}

pub(super) fn only_variables(forms: &[Form]) -> Result<&[Form], Diagnostic> {
    match forms.iter().find(|form| form.variable().is_none()) {
        Some(other) => Err(Diagnostic::new(other.span, "expected a variable")
            .help("bind one in a pattern, as in `(card ?card)`, and name it here")),
        None => Ok(forms),
    }
}

impl Lowering {
    /// Reads one of [`WINDOWS`], with the pattern inside it.
    pub(super) fn window<'a>(
        &mut self,
        form: &'a Form,
        address: Option<&'a Form>,
    ) -> Result<Viewed<'a>, Diagnostic> {
        let (head, args) = form.call().unwrap_or_default();
        let shape = match head {
            "latest" => "COUNT (by ?key...) PATTERN",
            "changed" => "?value (by ?key...) PATTERN",
            "hop" => "DURATION EVERY PATTERN",
            _ => "DURATION PATTERN",
        };
        let mut rest = args.get(if head == "hop" { 2 } else { 1 }..).unwrap_or_default();
        let options = WindowOptions::take(&mut rest)?;
        if options.are_given() && !matches!(head, "tumble" | "hop") {
            let message =
                format!("`{head}` has no fixed bounds, and so no `zone`, `offset` or `keep-empty`");
            return Err(Diagnostic::new(form.head_span(), message).help("use `tumble` or `hop`"));
        }
        let (window, selection, rest) = match (head, args) {
            (_, [first, ..]) if first.list().is_some() => return Err(usage(form, shape)),
            ("latest", [size, rest @ ..]) => {
                let mut rest = rest;
                (None, Some((Choice::Latest(count(size)?), take_by(&mut rest)?)), rest)
            }
            ("changed", [value, rest @ ..]) if value.variable().is_some() => {
                let mut rest = rest;
                (None, Some((Choice::Changed(value), take_by(&mut rest)?)), rest)
            }
            ("window", [size, rest @ ..]) => (Some(Window::Sliding(length(size)?)), None, rest),
            ("session", [gap, rest @ ..]) => (Some(Window::Session(length(gap)?)), None, rest),
            ("tumble", [size, ..]) => (Some(options.window(size, size)?), None, rest),
            ("hop", [size, every, ..]) if every.list().is_none() => {
                (Some(options.window(size, every)?), None, rest)
            }
            _ => return Err(usage(form, shape)),
        };
        let branches = self.conjunction(rest);
        let [[Element::Pattern(inner)]] =
            branches.iter().map(Vec::as_slice).collect::<Vec<_>>()[..]
        else {
            return Err(Diagnostic::new(form.head_span(), format!("`{head}` takes one pattern"))
                .help("wrap each pattern by itself, or assert an event for the combination"));
        };
        let viewed = Viewed {
            form: inner.form,
            address: address.or(inner.address),
            window: window.or(inner.window),
            keeps_empty: options.keeps_empty,
            selection: selection.or(inner.selection),
        };
        let twice = window.and(inner.window).is_some() || selection.and(inner.selection).is_some();
        if twice || viewed.selection.is_some() && viewed.window.is_some_and(Window::closes) {
            return Err(Diagnostic::new(form.head_span(), "these windows cannot be combined")
                .help("a pattern can have one `window`, and one `latest` or `changed`"));
        }
        Ok(viewed)
    }

    pub(super) fn viewed(&mut self, viewed: &Viewed, at: Nesting, scope: &mut Scope) -> Pattern {
        let Viewed { form, address, window, selection, .. } = *viewed;
        let is_latest = matches!(selection, Some((Choice::Latest(_), _)));
        let mut pattern = Pattern {
            window,
            brief: selection.is_some(),
            ..self.pattern(form, address, is_latest, scope)
        };
        if window.is_some() || selection.is_some() {
            self.require_event(&pattern, "a window");
        }
        if window.is_some_and(Window::closes) && at != Nesting::Aggregate {
            self.error(
                form.head_span(),
                "`tumble`, `hop` and `session` stand directly inside `aggregate`",
                "use `(window D PATTERN)` here",
            );
        }
        let Some((choice, variables)) = selection else { return pattern };
        let mut column_of = |variable: &Form| {
            let place = variable.variable().and_then(|name| scope.place(name));
            let column =
                (0..pattern.direct).find(|&column| Some(pattern.variable(column)) == place);
            if column.is_none() {
                let name = if is_latest { "latest" } else { "changed" };
                let message = format!("the pattern of this `{name}` does not bind this variable");
                self.error(variable.span, message, "bind it to a whole slot of that pattern");
            }
            column
        };
        let by = variables.iter().filter_map(&mut column_of).collect();
        let (selector, selecting) = match choice {
            Choice::Latest(count) => {
                (Selector::Latest(count), pattern.selection.map_or(0, |it| it.selecting))
            }
            Choice::Changed(value) => {
                let (column, direct) = (column_of(value).unwrap_or(0), pattern.direct);
                let reads_parts = |test: &Body| {
                    test.expr
                        .any(&|op| matches!(op, Op::Field { place, .. } if place.column >= direct))
                };
                pattern.tests.sort_by_key(reads_parts);
                (
                    Selector::Changed(column),
                    pattern.tests.partition_point(|test| !reads_parts(test)),
                )
            }
        };
        pattern.selection = Some(Selection { selector, by, selecting });
        pattern
    }

    pub(super) fn require_event(&mut self, pattern: &Pattern, user: &str) {
        let template = self.program.template(pattern.template);
        if template.timing.is_none()
            && self.errors.last().is_none_or(|last| !pattern.span.holds(last.span))
        {
            let events = self.program.templates.iter().filter(|it| it.timing.is_some());
            let error = Diagnostic::new(
                pattern.span,
                format!("{user} takes events, and `{}` is not one", template.name),
            )
            .help("give its template a `(declare (time SLOT))`");
            self.errors.push(error.suggest(&template.name, events.map(|it| it.name.as_str())));
        }
    }
}
