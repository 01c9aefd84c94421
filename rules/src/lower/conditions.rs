//! `defrule`: the left side is rewritten without `or`, `forall` and `and`, one rule for each branch.

use super::expr::Scope;
use super::{Construct, Lowering, Setup, Target};
use crate::diagnostic::Diagnostic;
use crate::program::{Condition, Rule};
use crate::syntax::Form;

/// The most branches that the `or` conditions of one rule may multiply to.
const MAX_BRANCHES: usize = 4096;
/// The most conditions in one branch of a rule.
const MAX_CONDITIONS: usize = 2000;

const NOT_YET: [&str; 5] = ["window", "latest", "aggregate", "for", "on"];

#[derive(Clone)]
enum Element<'a> {
    Pattern {
        form: &'a Form,
        address: Option<&'a Form>,
    },
    Test(&'a Form),
    Group {
        wanted: bool,
        inner: Vec<Element<'a>>,
    },
    /// Follows the elements of one `logical`, and counts them.
    EndOfLogical(usize, &'a Form),
}

/// Alternatives, each a conjunction.
type Branches<'a> = Vec<Vec<Element<'a>>>;

fn size(elements: &[Element]) -> usize {
    let one = |element: &Element| match element {
        Element::Group { inner, .. } => 1 + size(inner),
        _ => 1,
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
fn split(mut forms: &[Form]) -> Vec<(&Form, Option<&Form>)> {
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
        let mut salience = None;
        while let Some(("declare", items)) = left.first().and_then(Form::call) {
            salience =
                items.iter().filter_map(|item| self.rule_declaration(item)).last().or(salience);
            left = &left[1..];
        }
        let first = self.program.rules.len();
        for branch in self.conjunction(left) {
            let mut scope = Scope::default();
            let (conditions, logical) = self.elements(&branch, true, &mut scope);
            let mut rule = Rule { logical, ..Rule::new(name.to_owned(), span, 0, conditions) };
            let actions = self.block(right, span, &mut scope);
            rule.actions = Some(scope.body(actions));
            self.program.rules.push(rule);
        }
        if let Some(form) = salience {
            let body = self.standalone(std::slice::from_ref(form), form.span);
            self.setup
                .push(Setup { body, target: Target::Salience(first..self.program.rules.len()) });
        }
    }

    /// Checks one item of a rule's `declare`, and gives its value if it is the salience.
    fn rule_declaration<'a>(&mut self, item: &'a Form) -> Option<&'a Form> {
        match item.call().unwrap_or_default() {
            ("salience", [value]) => return Some(value),
            // With MAIN as the only module, it changes nothing.
            ("auto-focus", [_]) => {}
            (keyword @ ("once-per" | "throttle"), _) => {
                self.error(
                    item.head_span(),
                    format!("`{keyword}` is not supported by this version"),
                    "assert a fact when the rule fires, and match its absence with `not`",
                );
            }
            (keyword, _) => self.errors.push(
                Diagnostic::new(item.span, "a rule cannot declare this")
                    .help("write `(declare (salience NUMBER))`")
                    .suggest(keyword, ["salience"]),
            ),
        }
        None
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
                "this rule passes the limit of {MAX_CONDITIONS} conditions or {MAX_BRANCHES} combinations of `or`"
            );
            self.error(at.span, message, "split it into rules that assert facts for each other");
            return Vec::new();
        }
        if let [only] = right.as_slice() {
            left.iter_mut().for_each(|branch| branch.extend_from_slice(only));
            return left;
        }
        left.iter().flat_map(|a| right.iter().map(move |b| [a.as_slice(), b].concat())).collect()
    }

    fn conjunction<'a>(&mut self, forms: &'a [Form]) -> Branches<'a> {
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
        if let Some(address) = address.filter(|_| compound) {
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
                return parts
                    .into_iter()
                    .flat_map(|(form, address)| self.condition(form, address))
                    .collect();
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
            ("object", _) if self.is_nested_keyword(head, args) => {
                ("`object` patterns (COOL) are not supported".to_owned(), "use a deftemplate")
            }
            _ if NOT_YET.contains(&head) && self.is_nested_keyword(head, args) => (
                format!("`{head}` is not supported by this version"),
                "use a plain pattern on a template that declares `(expires D)`",
            ),
            _ => return vec![vec![Element::Pattern { form, address }]],
        };
        self.error(span, message, help);
        vec![Vec::new()]
    }

    /// Whether `head` is a keyword here: it holds a nested pattern, and no template has its name.
    fn is_nested_keyword(&self, head: &str, args: &[Form]) -> bool {
        let has_slots = |id| self.program.template(id).kind == crate::TemplateKind::Slots;
        super::pattern::has_bare_list(args)
            && !self.program.template_id(head).is_some_and(has_slots)
    }

    /// The conditions, and how many of the first are inside `logical`.
    fn elements(
        &mut self,
        elements: &[Element],
        top: bool,
        scope: &mut Scope,
    ) -> (Vec<Condition>, usize) {
        let (mut conditions, mut logical) = (Vec::new(), 0);
        for element in elements {
            conditions.push(match element {
                Element::EndOfLogical(count, form) => {
                    if !top || logical + count < conditions.len() {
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
                Element::Pattern { form, address } => {
                    Condition::Pattern(self.pattern(form, *address, scope))
                }
                Element::Group { wanted, inner } => {
                    let outer = scope.variables.len();
                    let (inner, _) = self.elements(inner, false, scope);
                    scope.hide_from(outer);
                    Condition::Group { wanted: *wanted, inner }
                }
            });
        }
        (conditions, logical)
    }
}
