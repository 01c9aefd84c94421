//! Reads an `on`.

use std::rc::Rc;

use super::expression::{Context, Names, Node, Operator, Relation};
use crate::reference::conditions::{self, Pattern, Term};
use crate::reference::reader::Form;
use crate::reference::template::Templates;
use crate::reference::value::{Name, Value};
use crate::reference::variables;

pub struct On {
    /// Its place among the rule's conditions.
    pub position: usize,
    pub root: Node,
    /// The two variables of `interval`, or none.
    pub interval: Vec<Name>,
    pub reads: Names,
}

impl On {
    pub fn parse(body: &[Form], position: usize, earlier: &[Name], templates: &Templates) -> Self {
        let (mut default, mut interval) = (Context::Unrestricted, Vec::new());
        for option in &body[1..] {
            match option.call() {
                ("context", [name]) => default = context(name),
                ("interval", [_, _]) => interval = variables::in_form(option),
                _ => panic!("{option} is unknown in an `on`"),
            }
        }
        let earlier: Names = earlier.iter().cloned().collect();
        let mut parser =
            Parser { templates, earlier: &earlier, default, nodes: 0, reads: Names::new() };
        let mut root = parser.expression(&body[0], None, None);
        root.scope(&earlier, &earlier);
        Self { position, root, interval, reads: parser.reads }
    }
}

struct Parser<'p> {
    templates: &'p Templates,
    earlier: &'p Names,
    default: Context,
    nodes: usize,
    reads: Names,
}

impl Parser<'_> {
    fn expression(&mut self, form: &Form, chosen: Option<Context>, within: Option<i64>) -> Node {
        let mut tests = Vec::new();
        let (operator, operands) = match form.call() {
            (name, _) if self.templates.defines(name) => {
                let mut pattern = conditions::pattern(form, None, self.templates);
                self.reads.insert(pattern.template.clone());
                tests = self.take_outside_tests(&mut pattern);
                (Operator::Pattern(pattern), Vec::new())
            }
            ("context", [name, x]) => return self.expression(x, Some(context(name)), within),
            ("within", [length, x]) => {
                let least = length.duration().min(within.unwrap_or(i64::MAX));
                return self.expression(x, chosen, Some(least));
            }
            ("where", [x, test]) => {
                let mut node = self.expression(x, chosen, within);
                node.tests.push(Rc::new(test.clone()));
                return node;
            }
            _ => operator(form),
        };
        let nests = matches!(form.call().0, "and") || matches!(operator, Operator::Related(_));
        let mut parsed = Vec::new();
        for operand in operands {
            if nests && parsed.len() == 2 {
                parsed = vec![self.node(operator.clone(), parsed, chosen, within)];
            }
            parsed.push(self.expression(operand, None, within));
        }
        Node { tests, ..self.node(operator, parsed, chosen, within) }
    }

    fn node(
        &mut self,
        operator: Operator,
        operands: Vec<Node>,
        chosen: Option<Context>,
        within: Option<i64>,
    ) -> Node {
        self.nodes += 1;
        Node {
            id: self.nodes - 1,
            operator,
            operands,
            context: chosen.unwrap_or(self.default),
            within,
            tests: Vec::new(),
            visible: Names::new(),
            own: Names::new(),
            key: Names::new(),
        }
    }

    /// Takes out the constraints that use variables of other operands, and gives them as tests.
    fn take_outside_tests(&self, pattern: &mut Pattern) -> Vec<Rc<Form>> {
        let (mut known, mut tests) = (self.earlier.clone(), Vec::new());
        for (index, field) in pattern.slots.iter_mut().flat_map(|(_, it)| it).enumerate() {
            known.extend(field.variable.clone());
            let is_outside = |term: &Term| {
                variables::in_form(&term.expression).iter().any(|name| !known.contains(name))
            };
            let taken = match &mut field.alternatives[..] {
                all if !all.iter().flatten().any(is_outside) => continue,
                [terms] => vec![terms.extract_if(.., |term| is_outside(term)).collect()],
                _ => std::mem::take(&mut field.alternatives),
            };
            // No variable in a program has a space in its name.
            let name = field.variable.get_or_insert(format!("{} {index}", self.nodes).into());
            let value = Form::Variable { name: name.clone(), multi: false };
            let all = |terms: &Vec<Term>| call("and", terms.iter().map(|it| as_test(it, &value)));
            tests.push(Rc::new(call("or", taken.iter().map(all))));
        }
        tests
    }
}

/// An operator, with its operands in the order in which a node keeps them.
fn operator(form: &Form) -> (Operator, Vec<&Form>) {
    let (name, body) = form.call();
    let starred = name.ends_with('*');
    match (name, body) {
        ("at", [time]) => (Operator::At(time.clone()), Vec::new()),
        ("or", _) => (Operator::Or, body.iter().collect()),
        ("and", _) => (Operator::Any(2), body.iter().collect()),
        ("any", [needed, rest @ ..]) => (Operator::Any(needed.count()), rest.iter().collect()),
        ("without", [n, x, y]) => (Operator::Without, vec![x, y, n]),
        ("plus", [x, length]) => (Operator::Plus(length.duration()), vec![x]),
        ("absent", [n, x, length]) => (Operator::Absent(length.duration()), vec![x, n]),
        ("aperiodic" | "aperiodic*", [x, n, y]) => (Operator::Aperiodic { starred }, vec![x, n, y]),
        ("periodic" | "periodic*", [x, every, y]) => {
            (Operator::Periodic { every: every.duration(), starred }, vec![x, y])
        }
        ("repeat", [min, max, rest @ ..]) => {
            let max = if max.symbol() == Some("*") { usize::MAX } else { max.count() };
            let (by, rest) = conditions::split_by(rest);
            let test = rest.get(1).map(|clause| clause.call().1[0].clone());
            (Operator::Repeat { min: min.count(), max, by, test }, vec![&rest[0]])
        }
        _ => (Operator::Related(relation(name)), body.iter().collect()),
    }
}

fn relation(name: &str) -> Relation {
    match name {
        "seq" => Relation::Seq,
        "par" => Relation::Par,
        "overlaps" => Relation::Overlaps,
        "during" => Relation::During,
        "meets" => Relation::Meets,
        "equals" => Relation::Equals,
        "starts" => Relation::Starts,
        "finishes" => Relation::Finishes,
        _ => panic!("{name} is neither an operator nor an event"),
    }
}

fn context(name: &Form) -> Context {
    match name.symbol() {
        Some("unrestricted") => Context::Unrestricted,
        Some("recent") => Context::Recent,
        Some("chronicle") => Context::Chronicle,
        Some("continuous") => Context::Continuous,
        Some("cumulative") => Context::Cumulative,
        _ => panic!("{name} is an unknown context"),
    }
}

fn as_test(term: &Term, value: &Form) -> Form {
    let expression = term.expression.clone();
    let test = if term.predicate { expression } else { call("eq", [value.clone(), expression]) };
    if term.negated { call("not", [test]) } else { test }
}

fn call(name: &str, arguments: impl IntoIterator<Item = Form>) -> Form {
    Form::List([Form::Constant(Value::symbol(name))].into_iter().chain(arguments).collect())
}
