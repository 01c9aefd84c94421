//! Patterns that most events pass, and the windows around them.

use crate::generate::schema::{KEY, Kind, NUMBER, SINCE, TIME, Template};
use crate::generate::scope::{KEY_VARIABLE, Scope};

impl<'a> Scope<'a> {
    /// Whether the next form keeps to one value of the key.
    pub(super) fn keyed(&self) -> bool {
        self.schema.sharded || self.dice.chance(60)
    }

    /// Mostly whole seconds, as the times of events are, so that boundaries are hit.
    pub(super) fn duration(&self) -> &'static str {
        self.dice.pick::<&str>(&["1s", "2s", "2s", "3s", "3s", "4", "5s", "6s", "2500ms"])
    }

    /// An event template that the rule may read. Input is the likeliest, as it is the densest.
    pub(super) fn event(&self) -> &'a Template {
        let level = if self.dice.chance(60) { 1 } else { self.level };
        let fits = |template: &&Template| template.level < level && template.has(Kind::Time);
        self.dice.any(self.schema.templates.iter().filter(fits)).expect("some input is an event")
    }

    /// A pattern that binds the number and, in an event, the time.
    pub(super) fn timed(&mut self, template: &Template, keyed: bool) -> String {
        self.loose(template, keyed, true)
    }

    /// A pattern for which different facts often give the same values.
    pub(super) fn untimed(&mut self, template: &Template, keyed: bool) -> String {
        self.loose(template, keyed, false)
    }

    fn loose(&mut self, template: &Template, keyed: bool, timed: bool) -> String {
        let dice = self.dice;
        template.write(&template.slots, |slot| match slot.name {
            name if name == KEY.name && keyed => Some(self.key()),
            name if name == NUMBER.name && (timed || dice.chance(50)) => Some(self.number()),
            name if name == NUMBER.name && dice.chance(50) => {
                Some(format!("~{}", self.schema.constant(Kind::Number)))
            }
            name if name == TIME.name && timed => Some(self.fresh(Kind::Time)),
            _ if slot.kind.is_spatial() && timed => Some(self.fresh(slot.kind)),
            name if name != TIME.name && name != SINCE.name && dice.chance(35) => {
                Some(self.fresh(slot.kind))
            }
            _ => None,
        })
    }

    fn number(&mut self) -> String {
        let constant = || self.schema.constant(Kind::Number);
        let (a, b, earlier) = (constant(), constant(), self.variable(Kind::Number));
        let name = self.fresh(Kind::Number);
        match (self.dice.below(100), earlier) {
            (0..10, _) => format!("{name}&~{a}"),
            (10..14, _) => format!("{name}&{a}|{b}"),
            (14..22, _) => format!("{name}&:({} {name} 1)", self.dice.pick(&[">=", "<="])),
            (40..80, _) if let Some(test) = self.steady_call(&name) => format!("{name}&:{test}"),
            (22..34, Some(earlier)) => format!("{name}&:(>= {name} {earlier})"),
            (34..40, Some(earlier)) => format!("{name}&~{earlier}"),
            _ => name,
        }
    }

    /// A test by a function, which may stand in any view as it draws nothing.
    pub(super) fn steady_call(&self, name: &str) -> Option<String> {
        self.testing_call(name).filter(|test| !test.contains("(random "))
    }

    /// The pattern in a `window`, a `latest`, or both.
    pub(super) fn view(&self, pattern: &str, keyed: bool) -> String {
        let window = |inner: &str| format!("(window {} {inner})", self.duration());
        match self.dice.below(10) {
            0..5 => window(pattern),
            5..8 => self.latest(pattern, keyed),
            8 => window(&self.latest(pattern, keyed)),
            _ => self.latest(&window(pattern), keyed),
        }
    }

    /// The pattern in a `latest`, or in a `changed` on its number.
    pub(super) fn latest(&self, pattern: &str, keyed: bool) -> String {
        let count = self.dice.pick(&[1, 1, 2, 3]);
        let number = pattern.split_once(&format!("({} ?", NUMBER.name));
        let head = match number.and_then(|(_, rest)| rest.split(['&', ')']).next()) {
            Some(variable) if self.dice.chance(30) => format!("changed ?{variable}"),
            _ => format!("latest {count}"),
        };
        if keyed && self.dice.chance(88) {
            format!("({head} (by {KEY_VARIABLE}) {pattern})")
        } else {
            format!("({head} {pattern})")
        }
    }
}
