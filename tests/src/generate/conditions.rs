//! Random patterns and conditions.

use super::schema::{KEY, Kind, NUMBER, Slot, Template};
use super::scope::Scope;

impl<'a> Scope<'a> {
    /// The condition that opens a rule. In a sharded program it binds the key.
    pub fn opening(&mut self) -> String {
        match self.dice.below(100) {
            0..10 if !self.schema.sharded => self.negation(1),
            10..18 => self.disjunction(),
            18..20 => self.failing(),
            _ => self.positive(self.driver()),
        }
    }

    /// Any later condition.
    pub fn condition(&mut self) -> String {
        match self.dice.below(100) {
            0..38 => self.negation(2),
            38..45 => self.disjunction(),
            45..58 if let Some(truth) = self.truth() => format!("(test {truth})"),
            _ => self.join(),
        }
    }

    /// A further positive pattern, which may join a template with itself.
    pub fn join(&mut self) -> String {
        let earlier = self.dice.any(self.addresses.iter().cloned());
        let Some(earlier) = earlier.filter(|_| self.dice.chance(20)) else {
            return self.positive(self.readable());
        };
        let pattern = self.addressed(earlier.template);
        let own = &self.addresses[self.addresses.len() - 1].name;
        if self.dice.chance(60) {
            format!("{pattern} (test (neq {} {own}))", earlier.name)
        } else {
            pattern
        }
    }

    fn readable(&self) -> &'a Template {
        let below = self.schema.templates.iter().filter(|template| template.level < self.level);
        self.dice.any(below).expect("there are input templates")
    }

    /// A template with the key, mostly of the level just below, so that levels form chains.
    fn driver(&self) -> &'a Template {
        let lowest = if self.dice.chance(70) { self.level - 1 } else { 0 };
        let fits = |template: &&Template| {
            !template.table && (lowest..self.level).contains(&template.level)
        };
        self.dice.any(self.schema.templates.iter().filter(fits)).expect("each level has a template")
    }

    fn positive(&mut self, template: &'a Template) -> String {
        if template.mutable || self.dice.chance(30) {
            self.addressed(template)
        } else {
            self.pattern(template, None)
        }
    }

    fn addressed(&mut self, template: &'a Template) -> String {
        let before = self.variables.len();
        let pattern = self.pattern(template, None);
        let number = self.variables[before..].iter().find(|(_, kind)| *kind == Kind::Number);
        let number = number.map(|(name, _)| name.clone());
        self.address(template, number, &pattern)
    }

    /// A pattern whose test divides by zero on some facts. Nothing is tested before it, so every
    /// plan evaluates it on the same facts in the same step.
    fn failing(&mut self) -> String {
        let template = self.driver();
        let (key, number) = (self.key(), self.fresh(Kind::Number));
        let test = format!("(> (/ 6 {number}) 2)");
        let inline = self.dice.chance(50);
        let pattern = template.write(&template.slots, |slot| match slot.name {
            name if name == KEY.name => Some(key.clone()),
            name if name == NUMBER.name && inline => Some(format!("{number}&:{test}")),
            name if name == NUMBER.name => Some(number.clone()),
            _ => unconstrained(template, slot),
        });
        if inline { pattern } else { format!("{pattern} (test {test})") }
    }

    /// Both branches bind the key and a number, so that the actions can use them.
    fn disjunction(&mut self) -> String {
        let before = self.clone();
        self.key();
        let number = self.fresh(Kind::Number);
        let branch = || {
            let mut scope = before.clone();
            let pattern = scope.pattern(self.driver(), Some(&number));
            scope.variables.clone_from(&self.variables);
            if self.dice.chance(30) {
                format!("(and {pattern} {})", scope.negation(1))
            } else {
                pattern
            }
        };
        format!("(or {} {})", branch(), branch())
    }

    /// A `not`, `exists` or `forall`, with others nested in it up to `depth` in all.
    fn negation(&self, depth: usize) -> String {
        let mut inner = self.clone();
        let first = inner.pattern(self.readable(), None);
        match self.dice.below(100) {
            0..42 => format!("(not {first})"),
            42..58 => format!("(not (and {first} {}))", inner.nested(depth)),
            58..72 => format!("(exists {first})"),
            72..80 => format!("(exists {first} {})", inner.nested(depth)),
            80..94 => format!("(forall {first} {})", inner.nested(depth)),
            _ => {
                let second = self.clone().pattern(self.readable(), None);
                format!("({} (or {first} {second}))", self.dice.pick(&["not", "exists"]))
            }
        }
    }

    fn nested(&mut self, depth: usize) -> String {
        match self.dice.below(10) {
            0..3 if depth > 1 => self.negation(depth - 1),
            3..5 if let Some(truth) = self.truth() => format!("(test {truth})"),
            _ => self.pattern(self.readable(), None),
        }
    }

    /// A pattern. If `number` is given, it binds the key and that variable for certain.
    fn pattern(&mut self, template: &Template, number: Option<&str>) -> String {
        let mut slots = template.slots.clone();
        if !template.ordered {
            self.dice.shuffle(&mut slots);
        }
        let keyed = self.schema.sharded || number.is_some() || self.dice.chance(87);
        template.write(&slots, |slot| match slot.name {
            name if name == KEY.name && keyed => Some(self.key()),
            name if name == NUMBER.name && number.is_some() => number.map(String::from),
            _ if template.table && slot.kind == Kind::Key && self.dice.chance(70) => {
                self.variable(Kind::Key)
            }
            _ if slot.kind.is_spatial() => self.dice.chance(80).then(|| self.fresh(slot.kind)),
            _ if self.dice.chance(25) => unconstrained(template, slot),
            _ if slot.kind == Kind::Words => Some(self.segments()),
            _ if self.dice.chance(45) => Some(self.fresh(slot.kind)),
            _ => Some(self.field(slot.kind)),
        })
    }

    fn field(&mut self, kind: Kind) -> String {
        let schema = self.schema;
        let constant = || schema.constant(kind);
        let bound = self.variable(kind);
        match (self.dice.below(100), bound) {
            (0..12, Some(bound)) => bound,
            (12..17, Some(bound)) => format!("{}&~{bound}", self.fresh(kind)),
            (17..19, Some(bound)) => format!("~{bound}"),
            (19..21, Some(bound)) if kind != Kind::Time => format!("{}|{bound}", constant()),
            (21..38, _) => {
                let name = self.fresh(kind);
                let sign = if self.dice.chance(10) { "~" } else { "" };
                format!("{name}&{sign}:{}", self.predicate(&name, kind))
            }
            _ if kind == Kind::Time => self.fresh(kind),
            (38..43, _) => constant(),
            (43..47, _) => format!("~{}", constant()),
            (47..50, _) => format!("{}|{}", constant(), constant()),
            (50..53, _) => format!("{}&{}|{}", self.fresh(kind), constant(), constant()),
            (53..55, _) => format!("{}&~{}&~{}", self.fresh(kind), constant(), constant()),
            (55..60, Some(_)) if kind == Kind::Number => format!("={}", self.arithmetic()),
            _ => self.fresh(kind),
        }
    }

    fn segments(&mut self) -> String {
        match self.dice.below(20) {
            0..4 => format!("$? {} $?", self.field(Kind::Word)),
            4..7 => format!("{} {}", self.field(Kind::Word), self.segment()),
            7..9 => format!("{} {}", self.segment(), self.field(Kind::Word)),
            9..11 => format!("{} {} {}", self.segment(), self.field(Kind::Word), self.segment()),
            11 => format!("{} {}", self.segment(), self.segment()),
            12 => self.schema.constant(Kind::Words),
            _ => self.segment(),
        }
    }

    fn segment(&mut self) -> String {
        match self.dice.below(10) {
            0 if let Some(bound) = self.variable(Kind::Words) => format!("${bound}"),
            1 => "$?".into(),
            2 => {
                let name = self.fresh(Kind::Words);
                format!("${name}&:{}", self.predicate(&name, Kind::Words))
            }
            _ => format!("${}", self.fresh(Kind::Words)),
        }
    }
}

fn unconstrained(template: &Template, slot: Slot) -> Option<String> {
    template.ordered.then(|| if slot.kind == Kind::Words { "$?" } else { "?" }.into())
}
