//! Calls of the functions for text, addresses and dates, and queries over facts.

use super::schema::{Kind, Template};
use super::scope::Scope;

const BERLIN: &str = "\"Europe/Berlin\"";

impl Scope<'_> {
    /// Whether to use something of the library here.
    pub fn takes_library(&self, percent: usize) -> bool {
        self.schema.extras.library && self.dice.chance(percent)
    }

    /// Now and then a test of a variable by such a function.
    pub fn library_test(&self, name: &str, kind: Kind) -> Option<String> {
        if !matches!(kind, Kind::Key | Kind::Number | Kind::Word) || !self.takes_library(40) {
            return None;
        }
        let (dice, other) = (self.dice, self.operand(kind));
        Some(match dice.below(if kind == Kind::Number { 13 } else { 8 }) {
            0 | 1 => {
                let pattern =
                    dice.pick(&["^[ap12]", "1|b|q|2$", "^.$", "[012pb][.]?0*$", "^[13apr]+$"]);
                format!("(regex-match \"{pattern}\" {name})")
            }
            2 => format!("(wildcard-match \"{}\" {name})", dice.pick(&["?", "1*", "*2*", "*"])),
            3 => format!("(starts-with {name} \"1\" 2 p a)"),
            4 => format!("(not (ends-with {name} {other}))"),
            5 => format!("(contains (str-cat {name} \"1pa\") {other})"),
            6 => format!("(eq-ignore-case {name} \"P\" A Q 1 2)"),
            7 => format!("(contains-ignore-case \"PQ AB 0 1.0\" {name})"),
            8 => format!(
                "(in-cidr (str-cat \"10.0.\" (integer {name}) \".7\") \"10.0.0.0/23\" \"10.0.3.0/29\")"
            ),
            9 => format!(
                "(in-cidr (str-cat \"2001:db8::\" (integer {name})) (str-cat \"2001:db8::/12\" (+ 6 (mod (integer {other}) 2))))"
            ),
            10 => format!("(<> (hour {} {BERLIN}) 3)", around_spring(name)),
            11 => format!("(<= (weekday (* {name} 129600)) 6)"),
            _ => format!("(= (month {} {BERLIN}) 1)", around_new_year(name)),
        })
    }

    /// Now and then an action that prints what such a function gives, or that queries the facts.
    pub fn library_action(&self) -> Option<String> {
        if self.schema.extras.queries && self.dice.chance(50) {
            return self.query();
        }
        self.takes_library(35).then_some(())?;
        let (number, key) = (self.operand(Kind::Number), self.operand(Kind::Key));
        let call = match self.dice.below(8) {
            0 => format!("(regex-captures \"[0123]\" {key})"),
            1 => format!("(regex-replace \"[1pq]+\" (str-cat {key} {number}) \"_\")"),
            2 => format!("(split (str-cat {number} \".\" {key}) \".\")"),
            3 => format!("(trim {number} \"0.\")"),
            4 => format!("(format-time {} \"%Y-%m-%d %H:%M\" {BERLIN})", around_spring(&number)),
            5 => format!(
                "(parse-time (str-cat \"2024-10-27T0\" (mod (integer {number}) 4) \":30:00\") \"\" {BERLIN})"
            ),
            6 => format!("(year {} {BERLIN})", around_new_year(&number)),
            _ => format!("(day {})", around_new_year(&number)),
        };
        Some(format!("(printout t \"text \" {call} crlf)"))
    }

    fn query(&self) -> Option<String> {
        let (dice, has_slots) = (self.dice, |it: &&Template| !it.ordered);
        let template = dice.any(self.schema.templates.iter().filter(has_slots))?;
        let (test, number) = (dice.pick(&["eq", "neq"]), self.operand(Kind::Number));
        let query = format!("((?q {})) ({test} ?q:n {number})", template.name);
        Some(match dice.below(5) {
            0 => format!("(printout t \"any \" (any-factp {query}) crlf)"),
            1 => format!("(printout t \"all \" (length$ (find-all-facts {query})) crlf)"),
            2 if template.mutable => format!("(do-for-fact {query} (retract ?q))"),
            _ => format!("(do-for-all-facts {query} (printout t \"each \" ?q:n crlf))"),
        })
    }
}

/// A time near the one at which Berlin's clocks went forward in 2024.
fn around_spring(number: &str) -> String {
    format!("(+ 1711845000 (* {number} 1800))")
}

fn around_new_year(number: &str) -> String {
    format!("(+ 1735684200 (* {number} 1800))")
}
