//! The modules of a program that has some, and how its rules pass the focus.

use super::schema::Schema;
use super::scope::Scope;

const NAMES: [&str; 3] = ["MAIN", "ONE", "TWO"];

/// The construct that comes before all others.
pub const MAIN: &str = "(defmodule MAIN (export ?ALL))";

impl Schema<'_> {
    /// The other modules. They share the ordered facts, as MAIN mentions those first.
    pub fn other_modules(&self) -> String {
        let ordered = self.templates.iter().filter(|it| it.ordered);
        let mentions = String::from_iter(ordered.map(|it| format!(" (assert ({}))", it.name)));
        let modules =
            NAMES[1..].iter().map(|name| format!("\n(defmodule {name} (import MAIN ?ALL))"));
        format!("(deffunction mention (){mentions}){}", String::from_iter(modules))
    }

    /// What stands before the name of a rule, and what it declares for its module.
    pub fn module(&self) -> (String, Option<String>) {
        if !self.extras.modules {
            return Default::default();
        }
        (
            format!("{}::", self.dice.pick(&NAMES)),
            self.dice.chance(45).then(|| "(auto-focus TRUE)".into()),
        )
    }
}

impl Scope<'_> {
    /// Now and then an action that moves the focus.
    pub fn focus(&self) -> Option<String> {
        let dice = Some(self.dice).filter(|_| self.schema.extras.modules)?;
        Some(match dice.below(10) {
            0..4 => format!("(focus {})", dice.pick(&NAMES)),
            4..6 => format!("(focus {} {})", dice.pick(&NAMES), dice.pick(&NAMES)),
            6 => "(return)".into(),
            _ => return None,
        })
    }
}
