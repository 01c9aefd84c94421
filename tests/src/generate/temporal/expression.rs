//! Random expressions of `on`.

use crate::generate::schema::{KEY, Kind, NUMBER, SINCE, TIME, Template};
use crate::generate::scope::{KEY_VARIABLE, Scope};

pub const CONTEXTS: [&str; 5] = ["unrestricted", "recent", "chronicle", "continuous", "cumulative"];
const RELATIONS: [&str; 7] = ["par", "overlaps", "during", "meets", "equals", "starts", "finishes"];

/// What all the operators of one `on` have in common.
#[derive(Clone, Copy)]
pub struct Style {
    /// Whether every pattern binds the key.
    pub keyed: bool,
    pub context: &'static str,
}

/// An expression with the variables that it binds, apart from the key.
#[derive(Clone)]
pub struct Expression {
    pub text: String,
    /// Those that are sure to hold one value of their kind.
    pub singles: Vec<(String, Kind)>,
    /// Those that may hold a multifield or nil.
    pub others: Vec<String>,
    pub style: Style,
    /// The highest level that it reads.
    pub level: usize,
}

impl Expression {
    fn of(operator: &str, operands: &[Self]) -> Self {
        let texts: Vec<_> = operands.iter().map(|operand| operand.text.as_str()).collect();
        Self {
            text: format!("({operator} {})", texts.join(" ")),
            singles: operands.iter().flat_map(|operand| operand.singles.clone()).collect(),
            others: operands.iter().flat_map(|operand| operand.others.clone()).collect(),
            style: operands[0].style,
            level: operands.iter().map(|operand| operand.level).max().unwrap_or(0),
        }
    }

    /// Something among the operands that binds nothing.
    fn word(text: &str, style: Style) -> Self {
        Self { text: text.into(), singles: Vec::new(), others: Vec::new(), style, level: 0 }
    }

    /// As an operand whose variables may become multifields or nil, if `so`.
    fn blurred(mut self, so: bool) -> Self {
        if so {
            self.others.extend(self.singles.drain(..).map(|(name, _)| name));
        }
        self
    }

    /// As an operand whose variables end with its operator.
    fn hidden(self) -> Self {
        Self { singles: Vec::new(), others: Vec::new(), ..self }
    }

    pub fn within(self, length: &str) -> Self {
        Self { text: format!("(within {length} {})", self.text), ..self }
    }

    fn number(&self) -> Option<&str> {
        self.singles.iter().rfind(|(_, kind)| *kind == Kind::Number).map(|(name, _)| name.as_str())
    }
}

/// Writes one expression.
pub struct Writer<'w, 'a> {
    /// It has the variables from before `on`.
    pub scope: &'w Scope<'a>,
    pub style: Style,
    /// An expression of another rule, which becomes the first operand that is asked for.
    pub borrowed: Option<Expression>,
    /// Every operator that was written.
    pub written: Vec<Expression>,
}

impl Writer<'_, '_> {
    /// An operator, with others nested in it up to `depth` in all.
    pub fn operator(&mut self, depth: usize) -> Expression {
        let dice = self.scope.dice;
        let own = dice.chance(12).then(|| *dice.pick(&CONTEXTS));
        let gathers = own.unwrap_or(self.style.context) == "cumulative";
        let mut new = match dice.below(100) {
            _ if !gathers && self.scope.takes_library(25) => self.relative_run(depth),
            0..5 if own.is_none() => self.long(gathers),
            0..18 => self.pair("seq", depth, gathers),
            18..25 => self.pair("and", depth, gathers),
            25..50 => self.relation(gathers),
            50..59 => self.choice(depth),
            59..66 => self.without(depth, gathers),
            66..76 => self.delayed(depth),
            76..90 => self.bracket(depth, gathers),
            90..97 => self.repeat(self.event(None), None),
            _ => self.instant(gathers),
        };
        if let Some(context) = own {
            new.text = format!("(context {context} {})", new.text);
        }
        if let Some(number) = new.number().filter(|_| dice.chance(15)) {
            let numbers = new.singles.iter().chain(&self.scope.variables);
            let other = dice.any(numbers.filter(|it| it.1 == Kind::Number && it.0 != number));
            let other = other.map_or("1", |(name, _)| name);
            let order = dice.pick(&["<=", ">=", "<>"]);
            new.text = format!("(where {} ({order} {number} {other}))", new.text);
        }
        if dice.chance(15) {
            new = new.within(dice.pick::<&str>(&["3s", "4s", "6s", "4500ms"]));
        }
        self.written.push(new.clone());
        new
    }

    fn operand(&mut self, depth: usize) -> Expression {
        match self.borrowed.take() {
            Some(borrowed) => borrowed,
            None if depth > 1 && self.scope.dice.chance(30) => self.operator(depth - 1),
            None => self.event(None),
        }
    }

    /// A pattern on any event. It may test against the number of an earlier operand.
    pub fn event(&self, earlier: Option<&Expression>) -> Expression {
        self.pattern(self.scope.event(), earlier)
    }

    pub fn pattern(&self, template: &Template, earlier: Option<&Expression>) -> Expression {
        let Scope { dice, schema, .. } = *self.scope;
        let (number, time) = (schema.name('n'), schema.name('t'));
        let other = earlier.and_then(Expression::number).map(String::from);
        let field = match (dice.below(100), other.or(self.scope.variable(Kind::Number))) {
            (0..8, _) => format!("{number}&~{}", schema.constant(Kind::Number)),
            (8..20, Some(other)) => format!("{number}&:(>= {number} {other})"),
            (20..26, Some(other)) => format!("{number}&~{other}"),
            (26..50, _) if let Some(test) = self.scope.steady_call(&number) => {
                format!("{number}&:{test}")
            }
            _ => number.clone(),
        };
        let text = template.write(&[KEY, NUMBER, TIME], |slot| match slot.kind {
            Kind::Key => self.style.keyed.then(|| KEY_VARIABLE.into()),
            Kind::Number => Some(field.clone()),
            _ => Some(time.clone()),
        });
        let singles = vec![(number, Kind::Number), (time, Kind::Time)];
        Expression { singles, level: template.level, ..Expression::word(&text, self.style) }
    }

    /// A pattern that shares the number of an earlier operand, if that has one.
    fn joined(&self, earlier: &Expression) -> Expression {
        let mut new = self.event(None);
        if let Some(number) = earlier.number() {
            let (own, _) = new.singles.remove(0);
            new.text = new.text.replace(&own, number);
        }
        new
    }

    fn pair(&mut self, operator: &str, depth: usize, gathers: bool) -> Expression {
        let x = self.operand(depth);
        let y = match self.scope.dice.below(10) {
            0 => self.joined(&x),
            1..5 => self.event(Some(&x)),
            _ => self.operand(depth),
        };
        Expression::of(operator, &[x.blurred(gathers), y.blurred(gathers && operator == "and")])
    }

    fn long(&mut self, gathers: bool) -> Expression {
        let operator = *self.scope.dice.pick(&["seq", "seq", "and"]);
        let (x, y) = (self.operand(1).blurred(gathers), self.event(None).blurred(gathers));
        let z = self.event(Some(&x)).blurred(gathers && operator == "and");
        Expression::of(operator, &[x, y, z])
    }

    fn relation(&mut self, gathers: bool) -> Expression {
        let relation = *self.scope.dice.pick(&RELATIONS);
        let both_wait = matches!(relation, "par" | "meets" | "equals" | "finishes");
        let (x, y) = (self.lengthy(), self.lengthy());
        Expression::of(relation, &[x.blurred(gathers), y.blurred(gathers && both_wait)])
    }

    /// An operand that mostly lasts for a while.
    fn lengthy(&mut self) -> Expression {
        let Scope { dice, schema, .. } = *self.scope;
        let is_interval = |it: &&Template| it.level == 0 && it.has_slot(SINCE);
        let interval = dice.any(schema.templates.iter().filter(is_interval));
        match dice.below(20) {
            0 => self.operand(1),
            1 => self.pair("seq", 1, self.style.context == "cumulative"),
            2 => self.delayed(1),
            _ => self.pattern(interval.expect("some input is an interval"), None),
        }
    }

    fn choice(&mut self, depth: usize) -> Expression {
        let dice = self.scope.dice;
        let (operator, count) = *dice.pick(&[
            ("or", 2),
            ("or", 2),
            ("or", 3),
            ("any 2", 3),
            ("any 2", 3),
            ("any 3", 3),
        ]);
        let depth = if count == 2 { depth } else { 1 };
        let operands: Vec<_> = (0..count).map(|_| self.operand(depth).blurred(true)).collect();
        Expression::of(operator, &operands)
    }

    fn without(&mut self, depth: usize, gathers: bool) -> Expression {
        let (x, y) = (self.operand(depth), self.event(None));
        let n = self.event(Some(if self.scope.dice.chance(60) { &x } else { &y }));
        Expression::of("without", &[n.hidden(), x.blurred(gathers), y])
    }

    fn delayed(&mut self, depth: usize) -> Expression {
        let (x, length) = (self.operand(depth), self.length());
        if self.scope.dice.chance(40) {
            return Expression::of("plus", &[x, length]);
        }
        Expression::of("absent", &[self.event(Some(&x)).hidden(), x, length])
    }

    /// An operator whose X opens and whose Y closes.
    fn bracket(&mut self, depth: usize, gathers: bool) -> Expression {
        let dice = self.scope.dice;
        let operator = *dice.pick(&["aperiodic", "aperiodic*", "periodic", "periodic*"]);
        let (x, starred) = (self.operand(depth), operator.ends_with('*'));
        // An event that closes is not also one in between, so N and Y read different templates.
        let closer = self.scope.event();
        let others = self.scope.schema.templates.iter().filter(|it| it.name != closer.name);
        let other = dice.any(others.filter(|it| it.level == 0 && it.has(Kind::Time)));
        let between = match other.filter(|_| operator.starts_with("aperiodic")) {
            Some(other) => self.pattern(other, Some(&x)).blurred(starred),
            None => self.length(),
        };
        let y = self.pattern(closer, Some(&x));
        let y = if starred { y } else { y.hidden() };
        Expression::of(operator, &[x.blurred(gathers), between, y])
    }

    /// A `seq` that ends with a run, whose tests use the number of the operand before it.
    fn relative_run(&mut self, depth: usize) -> Expression {
        let (x, mut y) = (self.operand(depth), self.event(None));
        let Some((earlier, own)) = x.number().zip(y.number().map(String::from)) else {
            return Expression::of("seq", &[x, y]);
        };
        let in_while = self.scope.dice.chance(25);
        if !in_while {
            let order = self.scope.dice.pick(&[">=", "<=", "<>"]);
            y.text = y.text.replacen(&own, &format!("{own}&:({order} {own} {earlier})"), 1);
        }
        let run = self.repeat(y, in_while.then_some(earlier));
        Expression::of("seq", &[x, run])
    }

    /// A run of `x`. Its `while` compares with an `earlier` number, if there is one.
    fn repeat(&self, x: Expression, earlier: Option<&str>) -> Expression {
        let dice = self.scope.dice;
        let mut operator =
            format!("repeat {}", dice.pick(&["1 2", "1 *", "2 2", "2 3", "2 *", "3 3"]));
        if self.style.keyed && !self.scope.has_key() {
            operator += &format!(" (by {KEY_VARIABLE})");
        }
        let test = x.number().filter(|_| dice.chance(50) || earlier.is_some()).map(|number| {
            let now = earlier.map_or(number.into(), |earlier| format!("(max {number} {earlier})"));
            let order = dice.pick(&[">=", "<=", "<>"]);
            Expression::word(&format!("(while ({order} {now} (prev {number})))"), self.style)
        });
        Expression::of(&operator, &[x.blurred(true)].into_iter().chain(test).collect::<Vec<_>>())
    }

    /// An `at`. It binds no key, so an event stands beside it wherever one is needed.
    fn instant(&mut self, gathers: bool) -> Expression {
        let dice = self.scope.dice;
        let second = dice.between(6, 20);
        let time = match dice.chance(20) {
            true => format!("\"1970-01-01T00:00:{second:02}Z\""),
            false => second.to_string(),
        };
        let at = Expression::word(&format!("(at {time})"), self.style);
        match dice.below(3) {
            0 if !self.style.keyed || self.scope.has_key() => at,
            1 if !gathers => Expression::of("seq", &[self.operand(1), at]),
            _ => Expression::of("seq", &[at, self.operand(1)]),
        }
    }

    fn length(&self) -> Expression {
        Expression::word(self.scope.dice.pick::<&str>(&["1s", "2s", "3", "1500ms"]), self.style)
    }
}
