//! Random right sides.

use super::schema::{Flow, KEY, Kind, NUMBER, SINCE, Slot, TIME, Template};
use super::scope::{Address, KEY_VARIABLE, Scope};

impl Scope<'_> {
    /// The actions of the rule `name`. The line is printed first, so that no failure loses it.
    pub fn actions(&self, name: &str, target: Option<&Template>, logical: bool) -> Vec<String> {
        let dice = self.dice;
        let global = dice.any(self.schema.globals.iter()).filter(|_| dice.chance(40));

        let mut actions = Vec::new();
        if let Some(global) = global.filter(|_| dice.chance(70)) {
            let change = self.operand(Kind::Number);
            actions.push(format!("(bind {global} (mod (+ (* {global} 2) {change} 1) 7))"));
        }
        actions.extend(target.map(|target| format!("(assert {})", self.fact(target))));
        // Equal events from `on` are separate, so they would pile up and a cycle would seldom end.
        if !self.detects && dice.chance(if self.schema.flow == Flow::Cyclic { 55 } else { 25 }) {
            actions.extend(self.further_assertion(logical));
        }
        for address in self.addresses.iter().filter(|address| address.template.mutable) {
            if dice.chance(if logical { 15 } else { 55 }) {
                actions.push(self.mutation(address));
                actions.extend(dice.chance(8).then(|| self.mutation(address)));
            }
        }
        actions.extend(
            self.printing_call().into_iter().chain(self.library_action()).chain(self.focus()),
        );
        if dice.chance(2) {
            actions.push(format!("(bind ?ratio (/ 6 {}))", self.operand(Kind::Number)));
        }
        if dice.chance(1) {
            actions.extend(self.truth().map(|truth| format!("(if {truth} then (halt))")));
        }
        dice.shuffle(&mut actions);
        for action in &mut actions {
            if let Some(truth) = self.truth().filter(|_| dice.chance(8)) {
                *action = format!("(if {truth} then {action})");
            }
        }
        actions.insert(0, self.printout(name, global.copied()));
        actions
    }

    /// Prints the rule's name and all that it has bound.
    pub fn printout(&self, name: &str, global: Option<&str>) -> String {
        let shown = self.variables.iter().map(|(name, _)| name).chain(&self.shown);
        let shown = shown.map(String::as_str).chain(global);
        let shown: String = shown.map(|variable| format!(" \" \" {variable}")).collect();
        format!("(printout t \"{name}\"{shown} crlf)")
    }

    fn further_assertion(&self, logical: bool) -> Option<String> {
        let backwards = self.schema.flow == Flow::Cyclic;
        let allowed = |template: &&Template| {
            !template.table
                && (template.mutable || !logical)
                && (backwards || template.level >= self.level)
        };
        let target = self.dice.any(self.schema.templates.iter().filter(allowed))?;
        let facts: Vec<_> = (0..self.dice.between(1, 2)).map(|_| self.fact(target)).collect();
        Some(format!("(assert {})", facts.join(" ")))
    }

    fn fact(&self, template: &Template) -> String {
        let end = template.has_slot(SINCE).then(|| self.value(template, TIME));
        template.write(&template.slots, |slot| match &end {
            Some(end) if slot.name == TIME.name => Some(end.clone()),
            Some(end) if slot.name == SINCE.name => {
                Some(format!("(- {end} {})", self.dice.between(0, 3)))
            }
            _ if template.may_omit(slot) && self.dice.chance(10) => None,
            _ => Some(self.value(template, slot)),
        })
    }

    /// Values grow only on their way to a higher level, so that a cycle has finitely many facts.
    fn value(&self, template: &Template, slot: Slot) -> String {
        let dice = self.dice;
        let may_grow = template.level >= self.level && self.schema.flow != Flow::Cyclic;
        let date = self.date.clone().filter(|_| slot.kind == Kind::Time);
        let keeps_key = self.schema.sharded && self.has_key();
        match (slot.kind, date.or(self.variable(slot.kind))) {
            _ if slot.name == KEY.name && keeps_key && !self.may_change_key(template) => {
                KEY_VARIABLE.into()
            }
            (Kind::Number, _) if dice.chance(30) => self.arithmetic(),
            (Kind::Time, Some(time))
                if may_grow && dice.chance(if self.schema.temporal { 25 } else { 45 }) =>
            {
                format!("(+ {time} {})", dice.pick(&[-9, -4, -2, -1, 1, 2, 5]))
            }
            (Kind::Time, Some(time)) => time,
            (Kind::Words, Some(words)) if dice.chance(25) => format!("(rest$ {words})"),
            (Kind::Words, _) if may_grow && dice.chance(30) => {
                format!("{} {}", self.operand(Kind::Word), self.operand(Kind::Words))
            }
            (kind, _) => self.operand(kind),
        }
    }

    /// A fact may pass to another shard only if nothing pulls its writers and readers into one layer.
    fn may_change_key(&self, target: &Template) -> bool {
        let ties = |template: &Template| template.mutable && template.level < target.level;
        self.schema.flow != Flow::Cyclic
            && !target.mutable
            && !self.schema.templates.iter().any(ties)
    }

    fn mutation(&self, Address { name, template, number }: &Address) -> String {
        let verb = match self.dice.below(10) {
            _ if template.ordered || self.detects => return format!("(retract {name})"),
            0..4 => return format!("(retract {name})"),
            4..8 => "modify",
            _ => "duplicate",
        };
        let mut changes = Vec::new();
        // Counting up to a limit ends by itself, where arbitrary changes often undo each other.
        if let Some(number) = number.as_ref().filter(|_| self.dice.chance(70)) {
            changes.push(NUMBER.write(&format!("(min (+ {number} 1) 3)")));
        }
        if changes.is_empty() || self.dice.chance(20) {
            let free =
                template.slots.iter().filter(|slot| changes.is_empty() || slot.name != NUMBER.name);
            let slot = *self.dice.any(free).expect("a template has two slots");
            changes.push(slot.write(&self.value(template, slot)));
        }
        format!("({verb} {name} {})", changes.join(" "))
    }
}
