//! Seeded random programs with their input, on which the engine is compared with the reference.
//!
//! Domains are tiny, so that joins, duplicates and ties really occur. Each rule prints one line that
//! starts with its name. The program of an even seed has the conditions of CLIPS, and that of an odd
//! seed has windows, aggregates and event patterns too. Either may have deffunctions, a module,
//! positions, a `deffuzzy`, draws, functions of text and dates, and queries over facts.

mod actions;
mod conditions;
mod dice;
mod extras;
mod functions;
mod fuzzy;
mod input;
mod library;
mod modules;
mod relations;
mod rule;
mod schema;
mod scope;
mod space;
mod temporal;

use std::fmt;

use crate::reference::{Options, Record, SECOND};
use dice::Dice;
use extras::Extras;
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
    write(seed, false)
}

/// One whose rules are in several modules, and so cannot be deployed.
pub fn case_with_modules(seed: u64) -> Case {
    write(seed, true)
}

fn write(seed: u64, has_modules: bool) -> Case {
    let dice = Dice::new(seed);
    let schema = Schema::random(&dice, seed % 2 == 1, Extras::random(&dice, seed, has_modules));
    let mut constructs = Vec::from_iter(has_modules.then(|| modules::MAIN.into()));
    constructs.extend(schema.constructs());
    constructs.extend(input::deffacts(&schema));
    let rules = rule::rules(&schema).join("\n");
    constructs.extend(functions::definitions(&schema, &rules));
    constructs.extend(has_modules.then(|| schema.other_modules()));
    constructs.push(rules);

    let lateness = *dice.pick(&[0, 0, 2, 5]);
    let records = if schema.temporal { temporal::history } else { input::records };
    let (input, last) = records(&schema, lateness);
    let emitted = schema
        .templates
        .iter()
        .filter(|template| dice.chance(if template.level > 0 { 40 } else { 10 }));
    let options = Options {
        emit: emitted.map(|template| template.name.clone()).collect(),
        lateness: lateness * SECOND,
        until: dice
            .chance(if schema.temporal { 85 } else { 40 })
            .then(|| (last + dice.between(0, 12)) * SECOND),
        // The reference is slow on the thousands of events that longer steps could leave.
        budget: if schema.temporal { 100 } else { 200 },
    };
    Case { rules: constructs.join("\n") + "\n", input, options }
}

/// Reads the file that the `defwasm` of a case names, for `Spec::read_modules`.
pub fn read_module(_path: &str) -> Result<Vec<u8>, String> {
    Ok(functions::MODULE.into())
}

impl Case {
    /// Its rules with real draws of `random` and `gensym`, which the reference cannot follow. None
    /// if it draws nothing.
    pub fn with_open_draws(&self) -> Option<String> {
        let open = |rules: String, (known, open): &(&str, &str)| rules.replace(known, open);
        Some(functions::DRAWS.iter().fold(self.rules.clone(), open)).filter(|it| *it != self.rules)
    }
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
