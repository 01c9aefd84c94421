//! The variables of a rule being written, and expressions over them.

use super::dice::Dice;
use super::schema::{Kind, Schema, Template};

/// The variable that a rule's first pattern binds to the key.
pub const KEY_VARIABLE: &str = "?k";

/// A variable bound to a matched fact.
#[derive(Clone)]
pub struct Address<'a> {
    pub name: String,
    pub template: &'a Template,
    /// The variable that holds its number, if there is one.
    pub number: Option<String>,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub schema: &'a Schema<'a>,
    pub dice: &'a Dice,
    /// The rule reads templates below this level.
    pub level: usize,
    pub variables: Vec<(String, Kind)>,
    pub addresses: Vec<Address<'a>>,
    /// What the rule only prints: expressions that may give a multifield, nil or any float.
    pub shown: Vec<String>,
    /// An expression for the time of the match, in whole seconds.
    pub date: Option<String>,
    /// Whether the rule has `on`.
    pub detects: bool,
}

impl<'a> Scope<'a> {
    pub fn new(schema: &'a Schema<'a>, level: usize) -> Self {
        Self {
            schema,
            dice: schema.dice,
            level,
            variables: Vec::new(),
            addresses: Vec::new(),
            shown: Vec::new(),
            date: None,
            detects: false,
        }
    }

    /// Binds a new variable. A name that was local to a negation may come up again after it.
    pub fn fresh(&mut self, kind: Kind) -> String {
        let letter = match kind {
            Kind::Key => 'j',
            Kind::Number => 'n',
            Kind::Word => 's',
            Kind::Words => 'm',
            Kind::Time => 't',
            Kind::Lat => 'y',
            Kind::Lon => 'x',
            Kind::Area => 'z',
        };
        let name = match self.schema.temporal {
            true => self.schema.name(letter),
            false => format!("?{letter}{}", self.variables.len()),
        };
        self.variables.push((name.clone(), kind));
        name
    }

    /// Binds a new variable to the fact that a condition matches, and gives the whole condition.
    pub fn address(
        &mut self,
        template: &'a Template,
        number: Option<String>,
        condition: &str,
    ) -> String {
        let name = format!("?f{}", self.addresses.len());
        self.addresses.push(Address { name: name.clone(), template, number });
        format!("{name} <- {condition}")
    }

    pub fn has_key(&self) -> bool {
        self.variables.iter().any(|(name, _)| name == KEY_VARIABLE)
    }

    /// The key variable, which is bound here unless it already is.
    pub fn key(&mut self) -> String {
        if !self.has_key() {
            self.variables.push((KEY_VARIABLE.into(), Kind::Key));
        }
        KEY_VARIABLE.into()
    }

    /// Some bound variable of this kind.
    pub fn variable(&self, kind: Kind) -> Option<String> {
        let of_kind = self.variables.iter().filter(|(_, its)| *its == kind);
        self.dice.any(of_kind).map(|(name, _)| name.clone())
    }

    /// A bound variable if possible, but now and then a constant.
    pub fn operand(&self, kind: Kind) -> String {
        self.variable(kind)
            .filter(|_| self.dice.chance(80))
            .unwrap_or_else(|| self.schema.constant(kind))
    }

    /// A number from a finite set, however often it is fed back.
    pub fn arithmetic(&self) -> String {
        self.numeric_call(&self.operand(Kind::Number)).unwrap_or_else(|| self.formula())
    }

    /// The same from built-in functions alone.
    pub fn formula(&self) -> String {
        let (a, b) = (self.operand(Kind::Number), self.operand(Kind::Number));
        match self.dice.below(4) {
            0 => format!("(mod (+ {a} 1) 3)"),
            1 => format!("(mod (+ {a} {b}) 3)"),
            2 => format!("(max (- {a} 1) 0)"),
            _ => format!("(min {a} {b})"),
        }
    }

    /// An expression about this variable that cannot fail in a condition, unless a module traps.
    pub fn predicate(&self, name: &str, kind: Kind) -> String {
        let call = (kind == Kind::Number).then(|| self.testing_call(name));
        call.flatten()
            .or_else(|| self.library_test(name, kind))
            .unwrap_or_else(|| self.comparison(name, kind))
    }

    /// The same from built-in functions alone.
    pub fn comparison(&self, name: &str, kind: Kind) -> String {
        let dice = self.dice;
        let other = Some(self.operand(kind)).filter(|other| other != name);
        let other = other.unwrap_or_else(|| self.schema.constant(kind));
        let order = dice.pick(&["<", "<=", "<=", ">", ">=", ">=", "<>", "="]);
        match (kind, dice.below(10)) {
            (Kind::Words, 0..5) => format!("({order} (length$ {name}) {})", dice.between(1, 2)),
            (Kind::Words, _) => format!("(member$ {} {name})", self.operand(Kind::Word)),
            (Kind::Time, 0..5) => format!("(<= (- {name} {other}) {})", dice.between(0, 4)),
            (Kind::Number, 0) => format!("(<= 1 {name} {})", dice.between(2, 3)),
            (Kind::Number, 1) => format!("({order} (+ {name} {other}) {})", dice.between(2, 3)),
            (Kind::Number, 2) => format!("({order} {other} {name})"),
            (Kind::Number, 3) => format!("({order} {name} {}.5)", dice.between(0, 1)),
            (Kind::Number, 4) if self.schema.temporal => {
                let other = if dice.chance(25) { "nil" } else { &other };
                format!("({} {name} {other})", dice.pick(&["==", "!="]))
            }
            (Kind::Number, 4..9) | (Kind::Time, _) => format!("({order} {name} {other})"),
            (_, 0..3) => format!("(eq {name} {other})"),
            _ => format!("(neq {name} {other})"),
        }
    }

    /// An expression of predicates about the bound variables, if any is bound.
    pub fn truth(&self) -> Option<String> {
        let simple =
            || self.dice.any(self.variables.iter()).map(|(name, kind)| self.predicate(name, *kind));
        Some(match self.dice.below(10) {
            0 => format!("(and {} {})", simple()?, simple()?),
            1 | 2 => format!("(or {} {})", simple()?, simple()?),
            3 => format!("(not {})", simple()?),
            4 => format!("(not ({} {} {}))", self.dice.pick(&["and", "or"]), simple()?, simple()?),
            _ => simple()?,
        })
    }
}
