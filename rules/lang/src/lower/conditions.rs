//! `defrule`: the left side is rewritten without `or`, `forall` and `and`, one rule for each branch.

use std::rc::Rc;

use rete_program::{Condition, Rule, Window};
use rete_value::diagnostic::Span;

use super::declare::Declared;
use super::expr::Scope;
use super::query::Written;
use super::windows::{Choice, WINDOWS};
use super::{Construct, Lowering, Setup, Target};
use crate::syntax::Form;

/// The most branches that the `or` conditions of one rule may multiply to.
const MAX_BRANCHES: usize = 4096;
/// The most conditions in one branch of a rule.
const MAX_CONDITIONS: usize = 2000;

/// The most words that `or` may add to a program, as each branch has a copy of the rest of its rule.
const MAX_COPIED: usize = 1_000_000;

/// A pattern, with the windows around it.
#[derive(Clone, Copy)]
pub(super) struct Viewed<'a> {
    pub form: &'a Form,
    pub address: Option<&'a Form>,
    pub window: Option<Window>,
    pub keeps_empty: bool,
    /// With the `by` variables.
    pub selection: Option<(Choice<'a>, &'a [Form])>,
}

/// What a condition stands directly inside.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nesting {
    Rule,
    Aggregate,
    Inner,
}

#[derive(Clone)]
pub(super) enum Element<'a> {
    Pattern(Viewed<'a>),
    Query(Rc<Written<'a>>),
    On(&'a Form),
    /// It has been reported, and its variables count as bound.
    Faulty(&'a Form),
    Test(&'a Form),
    Group {
        wanted: bool,
        inner: Vec<Element<'a>>,
    },
    /// Follows the elements of one `logical`, and counts them.
    EndOfLogical(usize, &'a Form),
}

/// Alternatives, each a conjunction.
pub(super) type Branches<'a> = Vec<Vec<Element<'a>>>;

fn size(elements: &[Element]) -> usize {
    let one = |element: &Element| match element {
        Element::Group { inner, .. } => 1 + size(inner),
        Element::Query(query) => 1 + query.branches.iter().map(|it| size(it)).sum::<usize>(),
        _ => 1,
    };
    elements.iter().map(one).sum()
}

/// The words and lists in `form`.
fn words(form: &Form) -> usize {
    1 + form.list().into_iter().flatten().map(words).sum::<usize>()
}

/// The words that `elements` were written in.
fn length(elements: &[Element]) -> usize {
    let one = |element: &Element| match element {
        Element::Pattern(Viewed { form, .. })
        | Element::On(form)
        | Element::Faulty(form)
        | Element::Test(form) => words(form),
        Element::Query(query) => {
            words(query.form) + query.branches.iter().map(|it| length(it)).sum::<usize>()
        }
        Element::Group { inner, .. } => 1 + length(inner),
        Element::EndOfLogical(..) => 1,
    };
    elements.iter().map(one).sum()
}

/// The conjunction that holds when no branch does.
fn negate(branches: Branches) -> Vec<Element> {
    let one = |mut inner: Vec<_>| match (inner.pop(), inner.is_empty()) {
        (Some(Element::Group { wanted, inner }), true) => Element::Group { wanted: !wanted, inner },
        (last, _) => {
            inner.extend(last);
            Element::Group { wanted: false, inner }
        }
    };
    branches.into_iter().map(one).collect()
}

/// The conditions in `forms`, each with the `?f <-` before it.
pub(super) fn split(mut forms: &[Form]) -> Vec<(&Form, Option<&Form>)> {
    let mut all = Vec::new();
    loop {
        forms = match forms {
            [] => return all,
            [address, arrow, form, rest @ ..]
                if address.variable().is_some() && arrow.symbol() == Some("<-") =>
            {
                all.push((form, Some(address)));
                rest
            }
            [form, rest @ ..] => {
                all.push((form, None));
                rest
            }
        };
    }
}

impl Lowering {
    pub(super) fn rule(&mut self, Construct { name, span, body }: Construct) {
        let Some(arrow) = body.iter().position(|form| form.symbol() == Some("=>")) else {
            return self.error(
                span,
                format!("rule `{name}` has no `=>`"),
                "put `=>` between the conditions and the actions, and check the brackets before it",
            );
        };
        let (mut left, right) = (&body[..arrow], &body[arrow + 1..]);
        let mut declared = Declared::default();
        while let Some(("declare", items)) = left.first().and_then(Form::call) {
            self.errors.extend(items.iter().filter_map(|item| declared.add(item).err()));
            left = &left[1..];
        }
        let first = self.program.rules.len();
        self.rule_name = format!("rule `{name}`");
        let branches = self.conjunction(left);
        let actions: usize = right.iter().map(words).sum();
        let copied: usize = branches.iter().skip(1).map(|branch| length(branch) + actions).sum();
        if !self.has_room_for(copied, span) {
            return;
        }
        self.copied += copied;
        for (elements, branch) in branches.iter().zip(0..) {
            let mut scope = Scope::default();
            let (conditions, logical) = self.elements(elements, Nesting::Rule, &mut scope);
            let limits = self.limits(&declared, &mut scope);
            let (module, auto_focus) = (self.modules.home(span) as u32, declared.auto_focus);
            let mut rule = Rule {
                logical,
                branch,
                limits,
                module,
                auto_focus,
                ..Rule::new(name.to_owned(), span, 0, conditions)
            };
            let actions = self.block(right, span, &mut scope);
            rule.actions = Some(scope.body(actions));
            self.program.rules.push(rule);
        }
        if let Some(form) = declared.salience {
            let body = self.standalone(std::slice::from_ref(form), form.span);
            self.setup
                .push(Setup { body, target: Target::Salience(first..self.program.rules.len()) });
        }
    }

    /// Whether `or` may add so many more words. If not, that is reported.
    fn has_room_for(&mut self, words: usize, span: Span) -> bool {
        let has_room = self.copied + words <= MAX_COPIED;
        if !has_room {
            let message = format!(
                "{} is too large: each combination of its `or`s is a copy of it, and the copies in a program may have {MAX_COPIED} words",
                self.subject()
            );
            self.error(span, message, "write alternatives of one slot as `a|b`, or let smaller rules assert a fact that this one reads");
        }
        has_room
    }

    fn subject(&self) -> &str {
        if self.rule_name.is_empty() { "this query" } else { &self.rule_name }
    }

    fn product<'a>(
        &mut self,
        mut left: Branches<'a>,
        right: &Branches<'a>,
        at: &Form,
    ) -> Branches<'a> {
        let longest = |branches: &Branches| branches.iter().map(|b| size(b)).max().unwrap_or(0);
        if left.len() * right.len() > MAX_BRANCHES
            || longest(&left) + longest(right) > MAX_CONDITIONS
        {
            let message = format!(
                "{} passes the limit of {MAX_CONDITIONS} conditions or {MAX_BRANCHES} combinations of `or`",
                self.subject()
            );
            self.error(at.span, message, "split it into rules that assert facts for each other");
            return Vec::new();
        }
        // A condition has two words or more.
        let copies = (left.len() * right.len()).saturating_sub(1);
        let least = |branches: &Branches| branches.iter().map(|it| size(it)).min().unwrap_or(0);
        if copies > 0 && !self.has_room_for(2 * copies * (least(&left) + least(right)), at.span) {
            return Vec::new();
        }
        if let [only] = right.as_slice() {
            left.iter_mut().for_each(|branch| branch.extend_from_slice(only));
            return left;
        }
        left.iter().flat_map(|a| right.iter().map(move |b| [a.as_slice(), b].concat())).collect()
    }

    pub(super) fn conjunction<'a>(&mut self, forms: &'a [Form]) -> Branches<'a> {
        split(forms).into_iter().fold(vec![Vec::new()], |branches, (form, address)| {
            let next = self.condition(form, address);
            self.product(branches, &next, form)
        })
    }

    fn condition<'a>(&mut self, form: &'a Form, address: Option<&'a Form>) -> Branches<'a> {
        let span = form.head_span();
        let Some((head, args)) = form.call() else {
            self.error(
                span,
                "expected a condition",
                "write a pattern such as `(Template (slot ?x))`, or `?f <- PATTERN`",
            );
            return vec![Vec::new()];
        };
        let compound =
            matches!(head, "test" | "logical" | "and" | "or" | "not" | "exists" | "forall");
        let keyword = if self.is_nested_keyword(head, args) { head } else { "" };
        let is_query = matches!(keyword, "aggregate" | "for");
        if let Some(address) = address.filter(|_| compound || is_query || keyword == "on") {
            self.error(
                address.span,
                format!("`{head}` matches no single fact"),
                "put `?f <-` directly before a pattern",
            );
        }
        let parts = split(args);
        let (message, help) = match (head, parts.len()) {
            ("test", 1) if args[0].list().is_some() => return vec![vec![Element::Test(&args[0])]],
            ("logical", 1..) => {
                let mut branches = self.conjunction(args);
                branches
                    .iter_mut()
                    .for_each(|branch| branch.push(Element::EndOfLogical(branch.len(), form)));
                return branches;
            }
            ("and", 1..) => return self.conjunction(args),
            ("or", 1..) => {
                // One beyond the limit is enough for the error.
                let all =
                    parts.into_iter().flat_map(|(form, address)| self.condition(form, address));
                return all.take(MAX_BRANCHES + 1).collect();
            }
            ("not", 1) => return vec![negate(self.conjunction(args))],
            ("exists", 1..) => return vec![negate(vec![negate(self.conjunction(args))])],
            ("forall", 2..) => {
                let first = if parts[0].1.is_some() { 3 } else { 1 };
                let each = self.conjunction(&args[..first]);
                let fails = vec![negate(self.conjunction(&args[first..]))];
                return vec![negate(self.product(each, &fails, form))];
            }
            ("test", _) => (
                "`test` takes one function call".to_owned(),
                "write `(test (> ?x 1))`, and combine several with `and`",
            ),
            ("not", _) => {
                ("`not` takes one condition".to_owned(), "write `(not (and ...))` for several")
            }
            ("forall", _) => (
                "`forall` takes two or more conditions".to_owned(),
                "write `(forall EACH THEN...)`",
            ),
            _ if compound => (format!("`{head}` is empty"), "give it at least one condition"),
            ("declare", _) => (
                "`declare` must come before the conditions".to_owned(),
                "move it to just after the rule's name",
            ),
            _ if keyword == "object" => {
                ("`object` patterns (COOL) are not supported".to_owned(), "use a deftemplate")
            }
            _ if keyword == "on" => return vec![vec![Element::On(form)]],
            _ => {
                let element = match keyword {
                    _ if is_query => self.read_query(form).map(Rc::new).map(Element::Query),
                    _ if WINDOWS.contains(&keyword) => {
                        self.window(form, address).map(Element::Pattern)
                    }
                    _ => Ok(Element::Pattern(Viewed {
                        form,
                        address,
                        window: None,
                        keeps_empty: false,
                        selection: None,
                    })),
                };
                return vec![vec![element.unwrap_or_else(|error| {
                    self.errors.push(error);
                    Element::Faulty(form)
                })]];
            }
        };
        self.error(span, message, help);
        vec![Vec::new()]
    }

    /// Whether `head` is a keyword here: it holds a nested pattern, and no template has its name.
    fn is_nested_keyword(&self, head: &str, args: &[Form]) -> bool {
        super::pattern::has_bare_list(args) && !self.has_slots(head)
    }

    pub(super) fn has_slots(&self, name: &str) -> bool {
        let name = name.rsplit("::").next().unwrap_or(name);
        let kind = self.program.template_id(name).map(|id| self.program.template(id).kind);
        kind == Some(rete_program::TemplateKind::Slots)
    }

    /// The conditions, and how many of the first are inside `logical`.
    pub(super) fn elements(
        &mut self,
        elements: &[Element],
        at: Nesting,
        scope: &mut Scope,
    ) -> (Vec<Condition>, usize) {
        let (mut conditions, mut logical) = (Vec::new(), 0);
        for (index, element) in elements.iter().enumerate() {
            conditions.push(match element {
                Element::EndOfLogical(count, form) => {
                    if at != Nesting::Rule || logical + count < conditions.len() {
                        self.error(
                            form.head_span(),
                            "`logical` must come before all other conditions",
                            "move it to the start of the rule, outside any negation",
                        );
                    }
                    logical = conditions.len();
                    continue;
                }
                Element::Test(form) => Condition::Test(self.test(form, scope)),
                Element::Pattern(viewed) => Condition::Pattern(self.viewed(viewed, at, scope)),
                Element::Query(query) => Condition::Pattern(self.query(query, at, scope)),
                Element::Faulty(form) => {
                    scope.assume_bound(form, true);
                    continue;
                }
                Element::On(form) => {
                    let forbids = |it: &Element| matches!(it, Element::On(_) | Element::EndOfLogical(..));
                    if at != Nesting::Rule || elements[index + 1..].iter().any(forbids) {
                        self.error(
                            form.head_span(),
                            "a rule has one `on`, outside any negation, query or `logical`",
                            "combine events with operators inside it, or assert an event in another rule",
                        );
                    }
                    scope.is_after_on = true;
Condition::Pattern(self.on(form, scope))
                }
                Element::Group { wanted, inner } => {
                    let outer = scope.variables.len();
                    let (inner, _) = self.elements(inner, Nesting::Inner, scope);
                    scope.hide_from(outer);
                    Condition::Group { wanted: *wanted, inner }
                }
            });
        }
        (conditions, logical)
    }
}
