//! The left sides and the input of programs with windows, aggregates and event patterns.

mod aggregate;
mod expression;
mod history;
mod on;
mod patterns;

pub use expression::Expression;
pub use history::history;

use super::schema::{Kind, Template};
use super::scope::{KEY_VARIABLE, Scope};

impl Scope<'_> {
    /// A left side with at least one such form. `dated` asks for a time that the actions can use.
    /// `known` holds expressions of earlier rules, and gains those of this one.
    pub fn temporal(&mut self, dated: bool, known: &mut Vec<Expression>) -> Vec<String> {
        let dice = self.dice;
        let form = dice.below(100);
        let mut conditions = Vec::new();
        if dice.chance(30) {
            conditions.push(self.deployed());
        }
        match form {
            0..14 => conditions.push(self.viewed()),
            14..40 => conditions.extend(self.aggregate(dated)),
            40..50 => conditions.push(self.held_for()),
            _ => conditions.push(self.on(dated, known)),
        }
        if let Some(relation) = self.relation(12) {
            conditions.push(relation);
        } else if dice.chance(if form < 14 { 65 } else { 25 }) {
            match dice.below(10) {
                0..4 => conditions.push(self.quantified()),
                4 | 5 => conditions.push(self.viewed()),
                6 | 7 if form >= 50 => conditions.extend(self.aggregate(false)),
                6 | 7 => conditions.extend(self.sliding_aggregate(false)),
                _ => conditions.push(self.condition()),
            }
        }
        conditions
    }

    /// `once-per`, `throttle`, both or neither.
    pub fn alerts(&self) -> Vec<String> {
        let dice = self.dice;
        let key = || {
            let key = (self.has_key() && dice.chance(90)).then(|| KEY_VARIABLE.to_string());
            let number = self.variable(Kind::Number).filter(|_| dice.chance(20));
            key.into_iter().chain(number).map(|name| format!(" {name}")).collect::<String>()
        };
        let once = dice.chance(12).then(|| format!("(once-per{})", key()));
        let throttle = dice.chance(12).then(|| format!("(throttle {}{})", self.duration(), key()));
        once.into_iter().chain(throttle).collect()
    }

    /// A condition whose matches come and go, and last long enough for something to happen.
    fn deployed(&mut self) -> String {
        let keyed = self.keyed();
        let is_plain = |it: &&Template| it.level == 0 && !it.table && !it.has(Kind::Time);
        let plain = self.dice.any(self.schema.templates.iter().filter(is_plain));
        match self.dice.below(10) {
            0 => self.quantified(),
            1 | 2 => format!("(window 8s {})", self.untimed(self.event(), keyed)),
            3 | 4 => {
                let pattern = self.untimed(self.event(), keyed);
                self.latest(&pattern, keyed)
            }
            _ => self.untimed(plain.expect("some input is plain"), keyed),
        }
    }

    /// A `window` or `latest` that stands by itself.
    fn viewed(&mut self) -> String {
        let (template, keyed) = (self.event(), self.keyed());
        let pattern = self.timed(template, keyed);
        let view = self.view(&pattern, keyed);
        if template.mutable { self.address(template, None, &view) } else { view }
    }

    /// A `not` or `exists` around one of the forms.
    fn quantified(&self) -> String {
        let (mut inner, keyed) = (self.clone(), self.has_key());
        let mut view = || {
            let pattern = inner.timed(inner.event(), keyed);
            inner.view(&pattern, keyed)
        };
        match self.dice.below(20) {
            0..7 => format!("(not {})", view()),
            7..12 => format!("(exists {})", view()),
            12 | 13 => format!("(not (and {} {}))", view(), view()),
            14 | 15 => format!("(exists {} {})", view(), view()),
            16 | 17 => format!(
                "(exists {})",
                [(); 2].map(|()| inner.sliding_aggregate(false).join(" ")).join(" ")
            ),
            _ => format!("(exists {})", inner.sliding_aggregate(false).join(" ")),
        }
    }

    fn held_for(&mut self) -> String {
        let length = self.duration();
        let mut conditions = Vec::new();
        if self.dice.chance(70) {
            let (template, keyed) = (self.event(), self.keyed());
            let pattern = self.untimed(template, keyed);
            let bare = self.dice.chance(20);
            conditions.push(if bare { pattern } else { self.view(&pattern, keyed) });
        }
        if conditions.is_empty() || self.dice.chance(20) {
            conditions.push(self.quantified());
        }
        format!("(for {length} {})", conditions.join(" "))
    }
}
