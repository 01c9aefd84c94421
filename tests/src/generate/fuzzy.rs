//! A random `deffuzzy` whose results are exact: its terms are straight lines over powers of two.
//!
//! The output `N` goes to the slot of the number and is one of four samples, so any rule may compute
//! with it. The output `score` may be any float, and only one rule prints it.

use super::dice::Dice;
use super::schema::{Schema, Template};

const NUMBER: &str = "(input n (term low ramp 2 0) (term middle triangle 0 1 3) \
    (term high trapezoid 1 3 4 6) (term usual rectangle 1 2))";
const TIME: &str = "(input at (term early ramp 12 4) (term late ramp 8 16))";
const SETS: &str = "(term few triangle -1 0 2) (term some triangle 0 2 3) (term many ramp 1 3)";
const CONSTANTS: &str = "(term few constant 1) (term some constant 2.5) (term many constant 7)";

/// The construct, and a rule of this name that prints its scores.
pub fn constructs(schema: &Schema, from: &Template, into: &Template, name: &str) -> [String; 2] {
    let dice = schema.dice;
    let by = if schema.sharded || dice.chance(70) { " (by k)" } else { "" };
    let is_timed = dice.chance(50);
    let mut lines = vec![format!("(deffuzzy blur (from {}{by}) (into {})", from.name, into.name)];
    lines.push(NUMBER.into());
    lines.extend(is_timed.then(|| TIME.into()));

    let fallback = || dice.pick(&["", "", " (default 1)", " (lock-previous)"]);
    let peak = dice.pick(&["smallest-of-maximum", "largest-of-maximum"]);
    lines.push(format!("(output N (range -0.5 3.5){} (defuzzifier {peak} 4) {SETS})", fallback()));
    let score = match dice.below(3) {
        0 => format!("(range 0 4) (defuzzifier centroid 8) {SETS}"),
        1 => format!("(defuzzifier weighted-sum) {CONSTANTS}"),
        _ => CONSTANTS.into(),
    };
    lines.push(format!("(output score{} {score})", fallback()));
    lines.extend((0..dice.between(2, 4)).map(|place| rule(dice, is_timed, place == 0)));

    let policies: [&[_]; 3] = [
        &["(queue all-inputs)", "(queue each-event)"],
        &["(broadcast always)", "(broadcast always)", "(broadcast (changes 1))"],
        &["(operators (and algebraic-product))", "(operators (and bounded-difference))"],
    ];
    lines.extend(policies.iter().filter(|_| dice.chance(45)).map(|it| dice.pick(it).to_string()));
    let printing = format!(
        "(defrule {name}\n  ({} (k ?k) (score ?score&~nil))\n  =>\n  \
         (printout t \"{name}\" \" \" ?k \" \" ?score crlf))",
        into.name
    );
    [lines.join("\n  ") + ")", printing]
}

/// It multiplies two degrees at most, so that no product comes near the engine's tolerance.
fn rule(dice: &Dice, is_timed: bool, concludes_both: bool) -> String {
    let proposition = || {
        let hedge = dice.pick(&["", "", "", "not ", "very ", "not very "]);
        match is_timed && dice.chance(40) {
            true => format!("(at {hedge}{})", dice.pick(&["early", "late"])),
            false => format!("(n {hedge}{})", dice.pick(&["low", "middle", "high", "usual"])),
        }
    };
    let conditions = match dice.below(8) {
        0 | 1 => format!("{} {}", proposition(), proposition()),
        2 => format!("(or {} {})", proposition(), proposition()),
        3 => format!("(not (and {} {}))", proposition(), proposition()),
        _ => proposition(),
    };
    let term = || dice.pick(&["few", "some", "many"]);
    let conclusions = match dice.below(6) {
        0 if !concludes_both => format!("(N {})", term()),
        1 if !concludes_both => format!("(score {})", term()),
        _ => format!("(N {}) (score {})", term(), term()),
    };
    let weight = if dice.chance(25) { " (with 0.5)" } else { "" };
    format!("(rule {conditions} => {conclusions}{weight})")
}
