//! Joins and negations by inequalities of times, by distances and by polygons.

use super::schema::{AREA, KEY, Kind, LAT, LON, Slot, TIME, Template};
use super::scope::Scope;

impl Scope<'_> {
    /// Now and then a pattern that a test relates to a time, a position or an area which is bound.
    pub fn relation(&mut self, percent: usize) -> Option<String> {
        let dice = self.dice;
        let position = self.last(Kind::Lat).zip(self.last(Kind::Lon));
        let (site, form) = (self.schema.extras.site, dice.below(10));
        let (slots, known): (&[Slot], _) = match (position, self.last(Kind::Area)) {
            (_, Some(area)) if dice.chance(25) => (&[LAT, LON], area),
            (Some((lat, lon)), _) if dice.chance(15) => (&[AREA], format!("{lat} {lon}")),
            (Some((lat, lon)), _) if dice.chance(65) => (&[LAT, LON], format!("{lat} {lon}")),
            _ => (&[TIME], self.variable(Kind::Time).filter(|_| dice.chance(percent))?),
        };
        let fits = |it: &&Template| it.level < self.level && it.has_slot(slots[0]);
        let template = dice.any(self.schema.templates.iter().filter(fits))?;

        let mut inner = self.clone();
        let keyed = template.has_slot(KEY) && (self.schema.sharded || dice.chance(75));
        let key = if keyed { KEY.write(&inner.key()) + " " } else { String::new() };
        let names = Vec::from_iter(slots.iter().map(|slot| inner.fresh(slot.kind)));
        let own = names.join(" ");
        let test = match (slots[0].kind, site) {
            (Kind::Area, _) => format!("(in-polygon {known} {own})"),
            (Kind::Lat, _) if !known.contains(' ') => format!("(in-polygon {own} {known})"),
            (Kind::Lat, _) if dice.chance(10) => {
                format!("(in-polygon {own} {})", self.schema.constant(Kind::Area))
            }
            (Kind::Lat, _) if self.schema.extras.functions && dice.chance(30) => {
                format!("(near {known} {own})")
            }
            (Kind::Lat, Some(site)) => {
                let number = self.variable(Kind::Number).filter(|_| dice.chance(30));
                site.bound(self, &format!("{known} {own}"), number.as_deref(), form == 7)
            }
            _ => self.inequality(&known, &own),
        };

        let is_inline = form != 7 && dice.chance(40);
        let mut fields = Vec::from_iter(slots.iter().zip(&names).map(|(it, name)| it.write(name)));
        if is_inline {
            let last = slots.len() - 1;
            fields[last] = slots[last].write(&format!("{}&:{test}", names[last]));
        }
        let mut all = format!("({} {key}{})", template.name, fields.join(" "));
        if self.schema.temporal && template.has(Kind::Time) && dice.chance(70) {
            all = format!("(window {} {all})", dice.pick(&["2s", "4s", "6s"]));
        }
        if !is_inline {
            all += &format!(" (test {test})");
        }
        Some(match form {
            3..6 if is_inline => format!("(not {all})"),
            3..6 => format!("(not (and {all}))"),
            6 => format!("(exists {all})"),
            7 => format!("(forall {all})"),
            8 if self.schema.temporal => {
                format!("(aggregate ({} (count)) {all})", self.fresh(Kind::Number))
            }
            _ => {
                *self = inner;
                all
            }
        })
    }

    /// The variable of this kind that was bound last.
    fn last(&self, kind: Kind) -> Option<String> {
        self.variables.iter().rfind(|(_, its)| *its == kind).map(|(name, _)| name.clone())
    }

    fn inequality(&self, earlier: &str, own: &str) -> String {
        let (a, b) = if self.dice.chance(70) { (earlier, own) } else { (own, earlier) };
        let (gap, less) = (self.dice.between(1, 4), self.dice.pick(&["<", "<", "<="]));
        match self.dice.below(8) {
            0 | 1 => format!("(> {b} {a})"),
            2 => format!("({less} {a} {b})"),
            3 => format!("({less} (- {b} {a}) {gap})"),
            4 => format!("({less} (abs (- {a} {b})) {gap})"),
            5 => format!("(and (> {b} {a}) ({less} (- {b} {a}) {gap}))"),
            6 => format!("({less} {a} {b} (+ {a} {gap}))"),
            _ => format!("(>= {b} (+ {a} {gap}))"),
        }
    }
}
