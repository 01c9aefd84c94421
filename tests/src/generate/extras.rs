//! What a program uses besides facts and time.

use super::dice::Dice;
use super::space::{SITES, Site};

pub struct Extras {
    pub functions: bool,
    pub module: bool,
    /// Whether it calls `random` and `gensym`.
    pub draws: bool,
    pub fuzzy: bool,
    /// Whether it uses text, addresses, calendars, order statistics and runs that depend on an earlier event.
    pub library: bool,
    /// Whether it has `do-for-all-facts` and its kin, which keep it in one actor.
    pub queries: bool,
    pub modules: bool,
    /// Where its facts are, if they have positions.
    pub site: Option<&'static Site>,
}

impl Extras {
    pub fn random(dice: &Dice, seed: u64, modules: bool) -> Self {
        Self {
            library: seed / 2 % 3 == 2,
            queries: seed / 2 % 16 == 11,
            modules,
            functions: dice.chance(30),
            module: dice.chance(15),
            draws: dice.chance(15),
            fuzzy: dice.chance(20),
            site: dice.chance(20).then(|| dice.pick(&SITES)),
        }
    }
}
