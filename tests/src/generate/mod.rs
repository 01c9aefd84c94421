//! Seeded random programs with their input, on which the engine is compared with the reference.
//!
//! Domains are tiny, so that joins, duplicates and ties really occur. A program is valid CLIPS
//! apart from the `declare` in its templates, and each rule prints one line that starts with its name.

mod actions;
mod conditions;
mod dice;
mod input;
mod rule;
mod schema;
mod scope;

use std::fmt;

use crate::reference::{Options, Record, SECOND};
use dice::Dice;
use schema::Schema;

/// A program, one input file and the options of the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    /// The source of the program.
    pub rules: String,
    /// The records in file order.
    pub input: Vec<Record>,
    /// Its lateness and `until` are whole seconds.
    pub options: Options,
}

/// The case of this seed, which is the same on every platform.
pub fn case(seed: u64) -> Case {
    let dice = Dice::new(seed);
    let schema = Schema::random(&dice);
    let mut constructs = schema.constructs();
    constructs.extend(input::deffacts(&schema));
    constructs.extend(rule::rules(&schema));

    let lateness = *dice.pick(&[0, 0, 2, 5]);
    let (input, last) = input::records(&schema, lateness);
    let emitted = schema
        .templates
        .iter()
        .filter(|template| dice.chance(if template.level > 0 { 40 } else { 10 }));
    let options = Options {
        emit: emitted.map(|template| template.name.clone()).collect(),
        lateness: lateness * SECOND,
        until: dice.chance(40).then(|| (last + dice.between(0, 12)) * SECOND),
        ..Options::default()
    };
    Case { rules: constructs.join("\n") + "\n", input, options }
}

/// All that is needed to study a failure.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}; {:?}", self.rules, self.options)?;
        for record in &self.input {
            writeln!(f, "; {} {}", if record.retract { '-' } else { '+' }, record.fact)?;
        }
        Ok(())
    }
}
