//! The style of a program, its templates and the values that their slots take.

use std::cell::Cell;

use super::dice::Dice;
use super::extras::Extras;

/// What a slot or variable holds. Keeping kinds apart keeps expressions from failing by accident.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Key,
    Number,
    Word,
    Words,
    Time,
    Lat,
    Lon,
    /// A polygon.
    Area,
}

impl Kind {
    pub fn is_spatial(self) -> bool {
        matches!(self, Self::Lat | Self::Lon | Self::Area)
    }
}

/// How far the rules may act on what they, or rules before them, read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Rules only assert, and only into higher levels, so there is no cycle.
    Layered,
    /// Rules also retract, modify and support the facts of some templates.
    Mutating,
    /// Rules also assert into lower levels.
    Cyclic,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub name: &'static str,
    pub kind: Kind,
}

/// The slot by which a sharded program is partitioned. Only tables lack it.
pub const KEY: Slot = Slot { name: "k", kind: Kind::Key };
/// Every template has it.
pub const NUMBER: Slot = Slot { name: "n", kind: Kind::Number };
const OTHER_KEY: Slot = Slot { name: "j", kind: Kind::Key };
const WORD: Slot = Slot { name: "s", kind: Kind::Word };
const WORDS: Slot = Slot { name: "m", kind: Kind::Words };
pub const TIME: Slot = Slot { name: "at", kind: Kind::Time };
/// The start of an interval.
pub const SINCE: Slot = Slot { name: "from", kind: Kind::Time };
pub const LAT: Slot = Slot { name: "lat", kind: Kind::Lat };
pub const LON: Slot = Slot { name: "lon", kind: Kind::Lon };
pub const AREA: Slot = Slot { name: "area", kind: Kind::Area };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Plain,
    Point,
    Interval,
}

pub struct Template {
    pub name: String,
    /// Input is level 0. A rule reads levels below its own, and asserts into the others.
    pub level: usize,
    pub slots: Vec<Slot>,
    pub ordered: bool,
    /// A table is input without the key, which no rule changes.
    pub table: bool,
    /// Whether rules may remove its facts, which puts all its users in one layer.
    pub mutable: bool,
    /// Whether a `deffuzzy` asserts it. It then has a slot `score` too.
    pub is_scored: bool,
    declarations: Vec<String>,
}

impl Template {
    pub fn has(&self, kind: Kind) -> bool {
        self.slots.iter().any(|slot| slot.kind == kind)
    }

    pub fn has_slot(&self, wanted: Slot) -> bool {
        self.slots.iter().any(|slot| slot.name == wanted.name)
    }

    /// Writes a fact or a pattern. `fill` may leave a slot out, except in an ordered fact.
    pub fn write(&self, slots: &[Slot], mut fill: impl FnMut(Slot) -> Option<String>) -> String {
        let mut parts = vec![self.name.clone()];
        for &slot in slots {
            let part = fill(slot).map(|text| if self.ordered { text } else { slot.write(&text) });
            parts.extend(part.filter(|part| !part.is_empty()));
        }
        format!("({})", parts.join(" "))
    }

    /// Whether a fact may leave this slot to its default.
    pub fn may_omit(&self, slot: Slot) -> bool {
        !self.ordered && !matches!(slot.kind, Kind::Key | Kind::Time)
    }
}

impl Slot {
    pub fn write(self, text: &str) -> String {
        format!("({})", format!("{} {text}", self.name).trim_end())
    }
}

/// The values of a kind, and the type that its slots declare.
type Domain = (&'static [&'static str], &'static str);

const KEYS: &[Domain] = &[
    (&["1", "2", "3"], " (type INTEGER)"),
    (&["1", "2", "3", "4"], ""),
    (&["p", "q", "r"], " (type SYMBOL)"),
    (&["\"p\"", "\"q\"", "\"r\""], " (type STRING)"),
    (&["1", "1.0", "p", "\"p\""], ""),
];
const NUMBERS: &[Domain] = &[
    (&["0", "1", "2", "3"], " (type INTEGER)"),
    (&["0", "1", "2"], ""),
    (&["0", "1", "1.0", "2", "2.5"], " (type NUMBER)"),
    (&["0", "1", "1.0", "2", "2.5"], ""),
];
const WORD_VALUES: &[Domain] =
    &[(&["a", "b", "c"], " (type SYMBOL)"), (&["a", "b", "\"a\"", "nil", "2"], "")];

pub struct Schema<'a> {
    pub dice: &'a Dice,
    /// Whether every rule keeps to one value of the key.
    pub sharded: bool,
    /// Whether the rules use windows, aggregates and event patterns.
    pub temporal: bool,
    pub extras: Extras,
    pub flow: Flow,
    /// The highest level of a template.
    pub depth: usize,
    pub templates: Vec<Template>,
    pub globals: &'static [&'static str],
    keys: Domain,
    numbers: Domain,
    words: Domain,
    /// In how many of a hundred facts of the input a key is nil, and a number.
    gaps: (usize, usize),
    names: Cell<usize>,
}

impl<'a> Schema<'a> {
    pub fn random(dice: &'a Dice, temporal: bool, extras: Extras) -> Self {
        let sharded = dice.chance(55);
        let mut schema = Self {
            dice,
            sharded,
            temporal,
            flow: *dice.pick(&[
                Flow::Layered,
                Flow::Layered,
                Flow::Mutating,
                Flow::Mutating,
                Flow::Cyclic,
            ]),
            depth: 1 + dice.below(if temporal { 2 } else { 3 }),
            templates: Vec::new(),
            globals: if !sharded && dice.chance(30) { &["?*g*", "?*h*"] } else { &[] },
            keys: *dice.pick(KEYS),
            // A `deffuzzy` gives floats.
            numbers: *dice.pick(if extras.fuzzy { &NUMBERS[2..] } else { NUMBERS }),
            words: *dice.pick(WORD_VALUES),
            gaps: (if dice.chance(30) { 15 } else { 0 }, if dice.chance(25) { 15 } else { 0 }),
            names: Cell::new(0),
            extras,
        };
        if temporal {
            let further = *dice.pick(&[Shape::Point, Shape::Point, Shape::Interval]);
            for shape in [Shape::Point, further, Shape::Interval, Shape::Plain] {
                schema.add_template(0, shape);
            }
        } else {
            for _ in 0..dice.between(2, 3) {
                schema.add_template(0, schema.shape());
            }
        }
        if dice.chance(55) {
            schema.add_table();
        }
        for level in 1..=schema.depth {
            for _ in 0..dice.between(1, 2) {
                schema.add_template(level, schema.shape());
            }
        }
        let may_score = |it: &&mut Template| it.level > 0 && !it.ordered && !it.has_slot(SINCE);
        if let Some(template) = dice.any(schema.templates.iter_mut().filter(may_score)) {
            template.is_scored = schema.extras.fuzzy;
        }
        schema
    }

    fn shape(&self) -> Shape {
        let events = if self.temporal { 75 } else { 55 };
        match self.dice.chance(if self.templates.is_empty() { 95 } else { events }) {
            true if self.temporal && self.dice.chance(20) => Shape::Interval,
            true => Shape::Point,
            false => Shape::Plain,
        }
    }

    fn add_template(&mut self, level: usize, shape: Shape) {
        let dice = self.dice;
        let (event, interval) = (shape != Shape::Plain, shape == Shape::Interval);
        let ordered = !event && !self.temporal && dice.chance(if self.sharded { 15 } else { 40 });
        // A change of one end could turn an interval round.
        let mutable = self.flow != Flow::Layered
            && !interval
            && dice.chance(if level == 0 { 35 } else { 60 });
        let mut slots = vec![KEY, NUMBER];
        slots.extend(dice.chance(40).then_some(OTHER_KEY));
        slots.extend(dice.chance(35).then_some(WORD));
        slots.extend(
            (!self.temporal && dice.chance(if ordered { 45 } else { 20 })).then_some(WORDS),
        );
        slots.extend(event.then_some(TIME));
        slots.extend(interval.then_some(SINCE));
        if !ordered {
            slots.extend(self.places(20));
            dice.shuffle(&mut slots);
        }
        let mut declarations = Vec::new();
        if event {
            declarations.push("(time at)".into());
            declarations.extend(interval.then(|| "(since from)".into()));
            let (percent, lives): (_, &[_]) = match self.temporal {
                true => (55, &["3s", "5s", "6s", "8s", "8", "12s", "15s", "4500ms"]),
                false => (88, &["1s", "3s", "5s", "6s", "8s", "8", "12s", "15s", "4500ms"]),
            };
            if dice.chance(percent) {
                let life = dice.pick(lives);
                declarations.push(format!("(expires {life})"));
            }
        }
        // A rule that asserts a keyed fact may remove one.
        let may_have_key = !ordered && (mutable || (level == 0 && self.flow != Flow::Cyclic));
        let percent = match (self.temporal, event) {
            (true, true) => 6,
            (true, false) => 45,
            (false, _) => 20,
        };
        if may_have_key && dice.chance(percent) {
            declarations.push(dice.pick(&["(key k)", "(key k)", "(key k n)"]).to_string());
        } else if event && dice.chance(20) {
            declarations.push("(unique)".into());
        }
        let name = format!("{}{level}", char::from(b'A' + self.templates.len() as u8));
        self.templates.push(Template {
            name,
            level,
            slots,
            ordered,
            table: false,
            mutable,
            is_scored: false,
            declarations,
        });
    }

    fn add_table(&mut self) {
        let mut slots = vec![OTHER_KEY, NUMBER];
        slots.extend(self.dice.chance(40).then_some(WORD));
        slots.extend(self.places(80));
        self.templates.push(Template {
            name: "Table".into(),
            level: 0,
            slots,
            ordered: false,
            table: true,
            mutable: false,
            is_scored: false,
            declarations: self.dice.chance(50).then(|| "(key j)".into()).into_iter().collect(),
        });
    }

    /// The slots of a position if the program has a site, and with this chance that of an area.
    fn places(&self, percent: usize) -> &'static [Slot] {
        match self.extras.site {
            Some(_) if self.dice.chance(percent) => &[LAT, LON, AREA],
            Some(_) => &[LAT, LON],
            None => &[],
        }
    }

    fn domain(&self, kind: Kind) -> Domain {
        let site = || self.extras.site.expect("only a program with a site has positions");
        match kind {
            Kind::Lat => (site().lats, ""),
            Kind::Lon => (site().lons, ""),
            Kind::Area => (site().areas, ""),
            Kind::Key => self.keys,
            Kind::Number => self.numbers,
            Kind::Word | Kind::Words => self.words,
            Kind::Time => (&["0", "4", "9", "15", "22"], " (type INTEGER)"),
        }
    }

    /// A variable that is new to the whole program. None is the start of another.
    pub fn name(&self, letter: char) -> String {
        format!("?{letter}{:03}", self.names.replace(self.names.get() + 1))
    }

    /// The text of a random value; that of a multifield is its fields.
    pub fn constant(&self, kind: Kind) -> String {
        let length = if kind == Kind::Words { self.dice.below(4) } else { 1 };
        let fields: Vec<_> = (0..length).map(|_| *self.dice.pick(self.domain(kind).0)).collect();
        fields.join(" ")
    }

    /// The text of a value in the input, which may be missing.
    pub fn observed(&self, kind: Kind) -> String {
        let percent = match kind {
            Kind::Key => self.gaps.0,
            Kind::Number | Kind::Lon => self.gaps.1,
            // It is no latitude.
            Kind::Lat if self.gaps.0 > 0 && self.dice.chance(4) => return "91".into(),
            _ => 0,
        };
        if self.dice.chance(percent) { "nil".into() } else { self.constant(kind) }
    }

    /// The `defglobal` and `deftemplate` constructs.
    pub fn constructs(&self) -> Vec<String> {
        let globals = self.globals.iter().map(|name| format!("(defglobal {name} = 0)"));
        let templates = self.templates.iter().filter(|template| !template.ordered);
        globals.chain(templates.map(|template| self.deftemplate(template))).collect()
    }

    fn deftemplate(&self, template: &Template) -> String {
        let mut parts = vec![template.name.clone()];
        if !template.declarations.is_empty() {
            parts.push(format!("(declare {})", template.declarations.join(" ")));
        }
        for &Slot { name, kind } in &template.slots {
            let keyword = if kind == Kind::Words { "multislot" } else { "slot" };
            let types = self.domain(kind).1;
            // Without a type or a default it would be nil, which is no number.
            let default =
                if kind == Kind::Number && types.is_empty() { " (default 1)" } else { "" };
            parts.push(format!("({keyword} {name}{types}{default})"));
        }
        parts.extend(template.is_scored.then(|| "(slot score)".into()));
        format!("(deftemplate {})", parts.join(" "))
    }
}
