//! Puts an expression into an `on`, and writes rules that feed themselves.

use super::expression::{CONTEXTS, Expression, Style, Writer};
use crate::generate::schema::{KEY, Kind, NUMBER, Template};
use crate::generate::scope::{KEY_VARIABLE, Scope};

impl Scope<'_> {
    pub(super) fn on(&mut self, dated: bool, known: &mut Vec<Expression>) -> String {
        let dice = self.dice;
        let mut style = Style { keyed: self.keyed(), context: dice.pick::<&str>(&CONTEXTS) };
        let alone = self.variables.is_empty();
        let borrowed = dice.any(known.iter().filter(|it| it.level < self.level));
        let borrowed = borrowed.filter(|_| alone && dice.chance(50)).cloned();
        if let Some(Expression { style: lent, .. }) = borrowed {
            // Only `cumulative` changes what the variables hold.
            let keeps = dice.chance(70) || [style.context, lent.context].contains(&"cumulative");
            style = if keeps { lent } else { Style { context: style.context, ..lent } };
        }
        let mut writer = Writer { scope: self, style, borrowed, written: Vec::new() };
        let mut root = match writer.borrowed.take_if(|_| dice.chance(30)) {
            Some(whole) => whole,
            None if dice.chance(4) => writer.event(None),
            None => writer.operator(if dice.chance(15) { 3 } else { 2 }),
        };
        if alone {
            known.extend(writer.written);
        }
        // Without a bound, the matches of a step would often pass the budget.
        if style.context == "unrestricted" && dice.chance(if style.keyed { 40 } else { 80 }) {
            root = root.within(dice.pick::<&str>(&["3s", "5s", "6s"]));
        }
        self.detection(root, dated)
    }

    /// The condition and the assertion of a rule that reads the events that it asserts.
    pub fn iteration(&mut self, template: &Template) -> (String, String) {
        let dice = self.dice;
        // Each of these contexts lets an event give no more events than it takes.
        let context = *dice.pick(&["recent", "chronicle", "continuous"]);
        let style = Style { keyed: true, context };
        let writer = Writer { scope: self, style, borrowed: None, written: Vec::new() };
        let (mut root, next) = (writer.pattern(template, None), writer.event(None));
        let (before, added) = (root.singles[0].0.clone(), &next.singles[0].0);
        let bounded = |text: &str| format!("(where {text} (< {before} 3))");
        let mut number = format!("(+ {before} 1)");
        root.text = match dice.below(5) {
            0 => bounded(&root.text),
            1 => bounded(&format!("(plus {} {})", root.text, dice.pick(&["1s", "2s"]))),
            _ => {
                number = format!("(mod (+ {before} {added}) 4)");
                root.singles.extend(next.singles.iter().cloned());
                format!("(seq {} {})", root.text, next.text)
            }
        };
        let condition = self.detection(root, true);
        let fact = template.write(&template.slots, |slot| match slot.name {
            name if name == KEY.name => Some(KEY_VARIABLE.into()),
            name if name == NUMBER.name => Some(number.clone()),
            _ if slot.kind == Kind::Time => self.date.clone(),
            _ => Some(self.schema.constant(slot.kind)),
        });
        (condition, format!("(assert {fact})"))
    }

    fn detection(&mut self, root: Expression, dated: bool) -> String {
        let Expression { mut text, singles, others, style, .. } = root;
        self.detects = true;
        if style.keyed {
            self.key();
        }
        self.variables.extend(singles);
        self.shown.extend(others);
        if style.context != "unrestricted" || self.dice.chance(30) {
            text += &format!(" (context {})", style.context);
        }
        if dated || self.dice.chance(50) {
            let (from, to) = (self.schema.name('v'), self.schema.name('v'));
            text += &format!(" (interval {from} {to})");
            self.date = Some(format!("(integer {to})"));
            self.shown.extend([from, to]);
        }
        format!("(on {text})")
    }
}
