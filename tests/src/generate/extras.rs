//! What a program uses besides facts and time.

use super::dice::Dice;
use super::space::{SITES, Site};

/// The programs of lower seeds have no module and no `deffuzzy`, for the tests that build a spec from
/// the rules alone and ask each rule for its conditions.
const FIRST_WITH_ALL: u64 = 100;

pub struct Extras {
    pub functions: bool,
    pub module: bool,
    /// Whether it calls `random` and `gensym`.
    pub draws: bool,
    pub fuzzy: bool,
    /// Where its facts are, if they have positions.
    pub site: Option<&'static Site>,
}

impl Extras {
    pub fn random(dice: &Dice, seed: u64) -> Self {
        Self {
            functions: dice.chance(30),
            module: dice.chance(15) && seed >= FIRST_WITH_ALL,
            draws: dice.chance(15),
            fuzzy: dice.chance(20) && seed >= FIRST_WITH_ALL,
            site: dice.chance(20).then(|| dice.pick(&SITES)),
        }
    }
}
