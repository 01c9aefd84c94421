//! Templates, and the content of facts.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use super::SECOND;
use super::reader::Form;
use super::value::{Name, Value};

#[derive(Debug)]
pub struct Slot {
    name: Name,
    pub multi: bool,
    default: Value,
}

/// A `deftemplate`, or the implied template of an ordered fact, which has one multislot.
#[derive(Debug, Default)]
pub struct Template {
    pub name: Name,
    pub slots: Vec<Slot>,
    ordered: bool,
    /// The slot that holds the time, and the nanoseconds in its unit.
    time: Option<(usize, i64)>,
    since: Option<usize>,
    expires: Option<i64>,
    pub unique: bool,
    pub key: Option<Vec<usize>>,
}

impl Slot {
    fn parse(multi: bool, forms: &[Form]) -> Self {
        let attribute =
            |wanted| forms[1..].iter().map(Form::call).find(|(name, _)| *name == wanted);
        let default = match (attribute("default"), attribute("type")) {
            (Some((_, values)), _) if multi => Value::Multi(values.iter().map(constant).collect()),
            (Some((_, values)), _) => constant(&values[0]),
            _ if multi => Value::spliced(&[]),
            (_, Some((_, types))) => {
                let allows = |name| types.iter().any(|form| form.symbol() == Some(name));
                if allows("SYMBOL") || allows("LEXEME") {
                    Value::symbol("nil")
                } else if allows("STRING") {
                    Value::String("".into())
                } else if allows("INTEGER") || allows("NUMBER") {
                    Value::Integer(0)
                } else {
                    Value::Float(0.0)
                }
            }
            _ => Value::symbol("nil"),
        };
        Self { name: forms[0].to_string().into(), multi, default }
    }
}

/// The value of a form that has to be a constant.
pub fn constant(form: &Form) -> Value {
    match form {
        Form::Constant(value) => value.clone(),
        other => panic!("{other} is not a constant"),
    }
}

impl Template {
    fn parse(name: &str, body: &[Form]) -> Self {
        let mut template = Self { name: name.into(), ..Self::default() };
        let mut declarations: &[Form] = &[];
        for form in body {
            match form.call() {
                ("slot" | "field", rest) => template.slots.push(Slot::parse(false, rest)),
                ("multislot", rest) => template.slots.push(Slot::parse(true, rest)),
                ("declare", rest) => declarations = rest,
                _ => panic!("{form} is unknown in a template"),
            }
        }
        for form in declarations {
            let slot = |name: &Form| template.slot(&name.to_string());
            match form.call() {
                ("time", [name]) => template.time = Some((slot(name), SECOND)),
                ("time", [name, unit]) if unit.symbol() == Some("ms") => {
                    template.time = Some((slot(name), SECOND / 1000));
                }
                ("since", [name]) => template.since = Some(slot(name)),
                ("expires", [length]) => template.expires = Some(length.duration()),
                ("unique", []) => template.unique = true,
                ("key", names) => template.key = Some(names.iter().map(slot).collect()),
                _ => panic!("{form} is unknown in a template's declare"),
            }
        }
        template
    }

    fn slot(&self, name: &str) -> usize {
        let found = self.slots.iter().position(|slot| &*slot.name == name);
        found.unwrap_or_else(|| panic!("{} has no slot {name}", self.name))
    }

    pub fn time_slot(&self) -> Option<&Name> {
        self.time.map(|(slot, _)| &self.slots[slot].name)
    }

    pub fn is_event(&self) -> bool {
        self.time.is_some()
    }

    /// Splits the body of a pattern or a fact by slot, in the order in which it is written.
    pub fn by_slot<'a>(&self, body: &'a [Form]) -> Vec<(usize, &'a [Form])> {
        if self.ordered {
            return vec![(0, body)];
        }
        body.iter().map(Form::call).map(|(name, forms)| (self.slot(name), forms)).collect()
    }
}

/// The templates of a program.
#[derive(Default)]
pub struct Templates(BTreeMap<Name, Rc<Template>>);

impl Templates {
    pub fn define(&mut self, name: &str, body: &[Form]) {
        self.0.insert(name.into(), Rc::new(Template::parse(name, body)));
    }

    pub fn defines(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The template of this name; one that was never defined is that of an ordered fact.
    pub fn get(&self, name: &str) -> Rc<Template> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let slots =
                vec![Slot { name: "implied".into(), multi: true, default: Value::spliced(&[]) }];
            Rc::new(Template { name: name.into(), slots, ordered: true, ..Template::default() })
        })
    }

    /// Reads a fact that is made of constants.
    pub fn literal(&self, form: &Form) -> Content {
        let (name, body) = form.call();
        let mut content = Content::defaults(self.get(name));
        for (slot, forms) in content.template.by_slot(body) {
            let values: Vec<_> = forms.iter().map(constant).collect();
            content
                .set(slot, &values)
                .unwrap_or_else(|| panic!("{form} does not fit its template"));
        }
        content
    }
}

/// What a fact says, apart from its identity in memory.
#[derive(Clone, Debug)]
pub struct Content {
    pub template: Rc<Template>,
    pub slots: Vec<Value>,
}

impl Content {
    pub fn defaults(template: Rc<Template>) -> Self {
        let slots = template.slots.iter().map(|slot| slot.default.clone()).collect();
        Self { template, slots }
    }

    /// Fills a slot, or gives `None` if a single slot would not get exactly one field.
    pub fn set(&mut self, slot: usize, values: &[Value]) -> Option<()> {
        self.slots[slot] = match values {
            _ if self.template.slots[slot].multi => Value::spliced(values),
            [single] if !matches!(single, Value::Multi(_)) => single.clone(),
            _ => return None,
        };
        Some(())
    }

    pub fn named(&self, name: &str) -> &Value {
        let place = self.template.slots.iter().position(|slot| &*slot.name == name);
        &self.slots[place.unwrap_or_else(|| panic!("there is no slot {name}"))]
    }

    /// When it happened, if it is an event.
    pub fn time(&self) -> Option<i64> {
        self.interval().map(|(_, time)| time)
    }

    /// The start and the time of an event.
    pub fn interval(&self) -> Option<(i64, i64)> {
        let (slot, unit) = self.template.time?;
        let read = |slot: usize| {
            self.slots[slot].scaled(unit).unwrap_or_else(|| panic!("a time of {self} is no number"))
        };
        let (start, time) = (read(self.template.since.unwrap_or(slot)), read(slot));
        assert!(start <= time, "{self} ends before it starts");
        Some((start, time))
    }

    /// The first instant at which it is no longer in memory.
    pub fn expiry(&self) -> Option<i64> {
        Some(self.time()? + self.template.expires?)
    }

    /// Whether both are of one keyed template, and agree on its key.
    pub fn shares_key(&self, other: &Self) -> bool {
        let agree =
            |key: &Vec<usize>| key.iter().all(|&slot| self.slots[slot] == other.slots[slot]);
        self.template.name == other.template.name && self.template.key.as_ref().is_some_and(agree)
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.template.name == other.template.name && self.slots == other.slots
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exactly = |field: &Value| match field {
            Value::Float(float) => format!(" {float:?}"),
            _ => format!(" {field}"),
        };
        write!(f, "({}", self.template.name)?;
        for (slot, value) in self.template.slots.iter().zip(&self.slots) {
            let fields: String = value.fields().iter().map(exactly).collect();
            if self.template.ordered {
                f.write_str(&fields)?;
            } else {
                write!(f, " ({}{fields})", slot.name)?;
            }
        }
        f.write_str(")")
    }
}
