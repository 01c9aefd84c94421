//! `deffuzzy` with an inline model, and with the policies that need no timer.

mod model;

use super::functions::{Bindings, values};
use super::reader::Form;
use super::template::Templates;
use super::value::{Name, Value};
use model::{Model, clause, number};

pub struct Fuzzy {
    model: Model,
    by: Vec<Name>,
    waits_for_all: bool,
    /// By how much more than this a result must differ to be told. Without it, all are told.
    least_change: Option<f64>,
}

/// What a `deffuzzy` remembers of one key. None stands for nil.
pub struct Key {
    values: Vec<Value>,
    /// The inputs of every event so far, and how many of those have been evaluated.
    readings: Vec<Vec<Option<f64>>>,
    evaluated: usize,
    outputs: Vec<Option<f64>>,
    told: Option<Vec<Option<f64>>>,
}

impl Fuzzy {
    /// Also gives the body of the rule as which it fires, whose action reads what `conclude` binds.
    pub fn parse(body: &[Form], templates: &Templates) -> (Self, String) {
        let (from, into) =
            (clause(body, "from").expect("from"), clause(body, "into").expect("into"));
        let by = clause(from, "by").unwrap_or_default().iter().map(|it| it.to_string().into());
        let choice = |name| clause(body, name).map(|it| it[0].to_string());
        let fuzzy = Self {
            model: Model::parse(body),
            by: by.collect(),
            waits_for_all: match choice("queue").as_deref() {
                None | Some("each-event") => false,
                Some("all-inputs") => true,
                Some(other) => panic!("{other} is an unknown queue"),
            },
            least_change: match choice("broadcast").as_deref() {
                None | Some("changes") => Some(0.0),
                Some("always") => None,
                _ => {
                    let amount = clause(body, "broadcast").and_then(|it| clause(it, "changes"));
                    Some(number(&amount.expect("the broadcast needs no timer")[0]))
                }
            },
        };
        let [source, target] = [from, into].map(|it| templates.get(&it[0].to_string()));
        let time = source.time_slot().expect("a deffuzzy reads events");
        let inputs = fuzzy.model.inputs().filter(|name| *name != time);
        let read = fuzzy.by.iter().chain(inputs).chain([time]).map(|it| format!("({it} ?{it})"));
        let written = (fuzzy.by.iter().map(|it| format!("({it} ?{it})")))
            .chain(target.time_slot().map(|it| format!("({it} ?{time})")))
            .chain(fuzzy.model.outputs().map(|it| format!("({} ?new-{it})", it.to_lowercase())));
        let (read, written) = (String::from_iter(read), String::from_iter(written));
        let (source, target) = (&source.name, &target.name);
        (fuzzy, format!("({source} {read}) => (if ?is-told then (assert ({target} {written})))"))
    }

    /// Takes the event of a match, and binds the outputs and whether they are told.
    pub fn conclude(&self, keys: &mut Vec<Key>, bindings: &mut Bindings) {
        let values_of_key = values(bindings, &self.by);
        let place = keys.iter().position(|key| key.values == values_of_key).unwrap_or_else(|| {
            let (values, outputs) = (values_of_key, self.model.outputs().map(|_| None).collect());
            keys.push(Key { values, readings: Vec::new(), evaluated: 0, outputs, told: None });
            keys.len() - 1
        });
        let (key, names) = (&mut keys[place], Vec::from_iter(self.model.inputs().cloned()));
        key.readings.push(values(bindings, &names).iter().map(Value::number).collect());

        let last = |readings: &[Vec<Option<f64>>]| {
            Vec::from_iter((0..names.len()).map(|at| readings.iter().rev().find_map(|it| it[at])))
        };
        let mut is_told = false;
        if !self.waits_for_all || !last(&key.readings[key.evaluated..]).contains(&None) {
            key.evaluated = key.readings.len();
            key.outputs = self.model.evaluate(&last(&key.readings), &key.outputs);
            is_told = key.told.as_ref().is_none_or(|told| self.is_news(told, &key.outputs));
        }
        if is_told {
            key.told = Some(key.outputs.clone());
        }
        bindings.push(("is-told".into(), Value::boolean(is_told)));
        for (name, value) in self.model.outputs().zip(&key.outputs) {
            bindings.push((format!("new-{name}").into(), value.map_or(Value::nil(), Value::Float)));
        }
    }

    fn is_news(&self, told: &[Option<f64>], outputs: &[Option<f64>]) -> bool {
        let Some(least) = self.least_change else { return true };
        told.iter().zip(outputs).any(|pair| match pair {
            (Some(old), Some(new)) => (old - new).abs() > least,
            (old, new) => old != new,
        })
    }
}
