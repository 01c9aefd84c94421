//! What text from outside becomes in a slot, where its format does not tell strings from symbols.

use rete_lang::syntax::{self, is_symbol};
use rete_program::{Slot, Types};
use rete_value::Value;

use super::Plan;

impl Plan {
    /// Whether `text` is a string in `slot`, and not a symbol.
    #[inline]
    pub fn takes_as_string(&self, slot: &Slot, text: &str) -> bool {
        let (string, symbol) = (slot.types.has(Types::STRING), slot.types.has(Types::SYMBOL));
        let allows = |value| slot.check_field(&value).is_ok();
        match string && symbol {
            false => string,
            true if slot.is_constrained()
                && allows(Value::string(text)) != allows(Value::symbol(text)) =>
            {
                allows(Value::string(text))
            }
            true => slot.joins_strings || !is_symbol(text) || self.program.writes_as_string(text),
        }
    }

    /// The spellings of true and false among the symbols of the rules.
    pub fn truths(&self) -> Vec<String> {
        let forms =
            Vec::from_iter(self.spec.sources.iter().flat_map(|file| syntax::read(&file.text, 0).0));
        let (mut open, mut found) = (Vec::from_iter(&forms), Vec::new());
        while let Some(form) = open.pop() {
            open.extend(form.list().unwrap_or_default());
            let is_truth =
                |word: &&str| ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(word));
            found.extend(form.symbol().filter(is_truth).map(String::from));
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
