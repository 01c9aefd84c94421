//! What a program uses besides facts and time.

use super::dice::Dice;
use super::space::{SITES, Site};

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
    pub fn random(dice: &Dice) -> Self {
        Self {
            functions: dice.chance(30),
            module: dice.chance(15),
            draws: dice.chance(15),
            fuzzy: dice.chance(20),
            site: dice.chance(20).then(|| dice.pick(&SITES)),
        }
    }
}
