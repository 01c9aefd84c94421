//! Random aggregates.

use std::convert::identity;

use crate::generate::schema::{Kind, NUMBER};
use crate::generate::scope::{KEY_VARIABLE, Scope};

/// The lengths and the options of windows that have a bound in the first seconds of 1970.
const CALENDARS: [(&str, &str, &str); 4] = [
    ("1d", "1d", "(zone \"Europe/Berlin\") (offset 3609s) "),
    ("2d", "1d", "(offset -82792s) (zone \"Europe/Berlin\") "),
    ("1w", "1w", "(offset 259207s) "),
    ("2mo", "1mo", "(offset 11s) "),
];

/// The conditions of an aggregate, and the variables that its functions read.
struct Body {
    conditions: Vec<String>,
    by: Vec<(String, Kind)>,
    number: String,
    time: String,
    /// Any of its own variables, which may hold a word or nil.
    value: String,
}

impl Scope<'_> {
    /// An aggregate, and perhaps a test of its count.
    pub(super) fn aggregate(&mut self, dated: bool) -> Vec<String> {
        if self.dice.chance(55) {
            return self.sliding_aggregate(dated);
        }
        let (mut length, mut every, mut options) =
            (self.duration(), self.duration(), String::new());
        if self.takes_library(25) {
            let calendar = self.dice.pick(&CALENDARS);
            (length, every, options) = (calendar.0, calendar.1, calendar.2.into());
        } else if self.takes_library(40) {
            options = format!("(offset {}) ", self.dice.pick(&["1s", "500ms", "-2s", "7s"]));
        }
        let form = self.dice.below(3);
        let keeps_empty =
            form < 2 && (self.has_key() || !self.schema.sharded) && self.takes_library(70);
        if keeps_empty {
            options += "(keep-empty) ";
        }
        let mut body = match form {
            0 => self.body(true, |_, pattern, _| format!("(tumble {length} {options}{pattern})")),
            1 => self
                .body(true, |_, pattern, _| format!("(hop {length} {every} {options}{pattern})")),
            // A session is a run of events, so it takes no join and no earlier variable but the key.
            _ => {
                let length = if length.ends_with(['d', 'w', 'o']) { "2s" } else { length };
                let mut alone = self.clone();
                alone.variables.retain(|(name, _)| name == KEY_VARIABLE);
                alone.body(false, |_, pattern, _| format!("(session {length} {pattern})"))
            }
        };
        body.by.retain(|_| !keeps_empty);
        self.summary(&body, true, dated)
    }

    pub(super) fn sliding_aggregate(&mut self, dated: bool) -> Vec<String> {
        let body = self.body(true, |scope, pattern, keyed| {
            if scope.dice.chance(12) { pattern.into() } else { scope.view(pattern, keyed) }
        });
        self.summary(&body, false, dated)
    }

    fn body(&self, joins: bool, wrap: impl Fn(&Self, &str, bool) -> String) -> Body {
        let (dice, keyed, mut inner) = (self.dice, self.keyed(), self.clone());
        let pattern = inner.timed(self.event(), keyed);
        let mut conditions = vec![wrap(self, &pattern, keyed)];
        let own = |inner: &Self, kind| {
            let mut new = inner.variables[self.variables.len()..].iter();
            new.find(|(_, its)| *its == kind).expect("the pattern binds it").0.clone()
        };
        let (number, time) = (own(&inner, Kind::Number), own(&inner, Kind::Time));
        if joins && dice.chance(25) {
            conditions.push(inner.partner(keyed, &number));
        }
        if let Some(earlier) = self.variable(Kind::Number).filter(|_| joins && dice.chance(50)) {
            conditions.push(format!("(test ({} {number} {earlier}))", dice.pick(&["<=", ">="])));
        } else if dice.chance(10) {
            conditions.push(format!("(test (<> {number} {}))", self.schema.constant(Kind::Number)));
        }
        let new = &inner.variables[self.variables.len()..];
        let groups = |(name, kind): &&(String, Kind)| {
            name == KEY_VARIABLE || (*kind != Kind::Time && dice.chance(12))
        };
        let by = new.iter().filter(groups).cloned().collect();
        Body { conditions, by, number, time, value: dice.pick(new).0.clone() }
    }

    /// A second pattern of an aggregate: a row of the table, or more events.
    fn partner(&mut self, keyed: bool, number: &str) -> String {
        match self.schema.templates.iter().find(|template| template.table) {
            Some(table) if self.dice.chance(40) => {
                table.write(&[NUMBER], |_| Some(number.to_string()))
            }
            _ => {
                let pattern = self.untimed(self.event(), keyed);
                if self.dice.chance(30) { pattern } else { self.view(&pattern, keyed) }
            }
        }
    }

    fn summary(&mut self, body: &Body, closes: bool, dated: bool) -> Vec<String> {
        let dice = self.dice;
        let mut parts = Vec::new();
        if !body.by.is_empty() {
            let names: Vec<_> = body.by.iter().map(|(name, _)| name.as_str()).collect();
            parts.push(format!("(by {})", names.join(" ")));
            self.variables.extend(body.by.iter().cloned());
        }
        let count = dice.chance(50).then(|| self.fresh(Kind::Number));
        parts.extend(count.iter().map(|count| format!("({count} (count))")));
        for _ in 0..dice.between(1, 3) {
            parts.extend(self.results(body));
        }
        if dated && (closes || !body.by.is_empty()) {
            parts.push(self.shown_result("window-end", |end| format!("(integer {end})")));
            self.date = self.shown.last().cloned();
        }
        let aggregate = format!("(aggregate {} {})", parts.join(" "), body.conditions.join(" "));
        let test = count.filter(|_| dice.chance(40)).map(|count| format!("(test (> {count} 1))"));
        [aggregate].into_iter().chain(test).collect()
    }

    /// The binding of some function, with those that must come with it.
    fn results(&mut self, Body { number, time, value, .. }: &Body) -> Vec<String> {
        let dice = self.dice;
        let amount = match dice.below(10) {
            0 => format!("(if (> {number} 0) then {number} else nil)"),
            1 => format!("(/ 7 (+ {number} 1))"),
            2 => time.clone(),
            _ => number.clone(),
        };
        let any = if dice.chance(50) { &amount } else { value };
        if self.takes_library(50) {
            let call = match dice.below(6) {
                0 => format!("median {amount}"),
                1 => {
                    format!("percentile {} {amount}", dice.pick(&["0", "25", "62.5", "90", "100"]))
                }
                2 => format!("top {} {any}", dice.between(1, 3)),
                3 => format!("arg-min {value} {amount}"),
                4 => format!("arg-max {time} {any}"),
                _ => format!("ewma {} {number}", dice.pick(&["0.5", "0.25", "1"])),
            };
            return vec![self.shown_result(&call, identity)];
        }
        let call = match dice.below(14) {
            0 => format!("count {any}"),
            1 => format!("count-distinct {any}"),
            2 => format!("sum {amount}"),
            3 => format!("avg {amount}"),
            4 => format!("min {any}"),
            5 => format!("max {any}"),
            6 => format!("first {any}"),
            7 => format!("last {any}"),
            8 | 9 => format!("collect {any}"),
            10 => "window-start".into(),
            11 => "window-end".into(),
            12 => return self.inexact(&format!("stddev {number}"), &[number]),
            _ => return self.inexact(&format!("slope {time} {number}"), &[time, number]),
        };
        vec![self.shown_result(&call, identity)]
    }

    /// A result whose last digits depend on how it is computed. It is printed without them, and the
    /// exact count and sums go with it, so that those digits do not decide whether the rule fires.
    fn inexact(&mut self, call: &str, arguments: &[&String]) -> Vec<String> {
        let mut results = vec![self.shown_result(call, |name| {
            format!("(if (eq {name} nil) then nil else (integer (+ (* {name} 1000) 0.318309)))")
        })];
        results.push(self.shown_result("count", identity));
        for argument in arguments {
            results.push(self.shown_result(&format!("sum {argument}"), identity));
        }
        results
    }

    fn shown_result(&mut self, call: &str, show: fn(String) -> String) -> String {
        let name = self.schema.name('v');
        self.shown.push(show(name.clone()));
        format!("({name} ({call}))")
    }
}
