//! The `declare` of a rule.

use rete_program::Limit;
use rete_value::diagnostic::Diagnostic;

use super::Lowering;
use super::expr::Scope;
use super::windows::{duration, only_variables};
use crate::syntax::Form;

#[derive(Default)]
pub(super) struct Declared<'a> {
    pub salience: Option<&'a Form>,
    pub auto_focus: bool,
    /// Each with its pause and its variables.
    limits: Vec<(Option<i64>, &'a [Form])>,
}

impl<'a> Declared<'a> {
    pub fn add(&mut self, item: &'a Form) -> Result<(), Diagnostic> {
        match item.call().unwrap_or_default() {
            ("salience", [value]) => self.salience = Some(value),
            ("auto-focus", [value]) => self.auto_focus = value.symbol() != Some("FALSE"),
            ("once-per", key) => self.limits.push((None, only_variables(key)?)),
            ("throttle", [pause, key @ ..]) => {
                self.limits.push((Some(duration(pause)?), only_variables(key)?));
            }
            ("no-loop", _) => {
                return Err(Diagnostic::new(item.span, "a rule cannot declare this")
                    .help("give the rule a condition that its own change makes false"));
            }
            (keyword, _) => {
                return Err(Diagnostic::new(item.span, "a rule cannot declare this")
                    .help("write `(salience NUMBER)`, `(once-per ?key...)` or `(throttle DURATION ?key...)`")
                    .suggest(keyword, ["salience", "auto-focus", "once-per", "throttle"]));
            }
        }
        Ok(())
    }
}

impl Lowering {
    /// The limits of one branch, whose variables are in `scope`.
    pub(super) fn limits(&mut self, declared: &Declared, scope: &mut Scope) -> Vec<Limit> {
        let limit = |&(pause, key): &(_, &[Form])| Limit {
            pause,
            key: key.iter().map(|variable| self.test(variable, scope)).collect(),
        };
        declared.limits.iter().map(limit).collect()
    }
}
