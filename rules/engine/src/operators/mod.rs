//! The operators. Each owns its state, and meets the engine through [`Operator`] alone.

mod aggregate;
mod changed;
mod fuzzy;
mod latest;
mod limits;
mod patterns;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use crate::matcher::Operator;
use crate::network::Network;

/// Every kind, in the order in which their timers of one instant fire.
const KINDS: &[Kind] = &[
    kind::<latest::Latest>,
    kind::<changed::Changed>,
    kind::<aggregate::Aggregates>,
    kind::<limits::Limits>,
    kind::<patterns::Patterns>,
    kind::<fuzzy::Sessions>,
];

type Saved = BTreeMap<String, ByteBuf>;
type Operators = Vec<Option<Box<dyn Operator>>>;
/// Makes an operator from what is saved under its name, or else with no state.
type Kind = fn(&Saved) -> Result<Box<dyn Operator>, String>;

fn kind<T: Operator + Default + DeserializeOwned + 'static>(
    saved: &Saved,
) -> Result<Box<dyn Operator>, String> {
    let new = T::default();
    let Some(bytes) = saved.get(new.name()) else { return Ok(Box::new(new)) };
    let restored: T = ciborium::from_reader(bytes.as_slice()).map_err(|error| error.to_string())?;
    Ok(Box::new(restored))
}

/// One of each kind, with what was saved of it.
pub(crate) fn restore(saved: &Saved) -> Result<Operators, String> {
    KINDS.iter().map(|kind| kind(saved).map(Some)).collect()
}

/// Leaves those that `network` uses.
pub(crate) fn complete(operators: &mut Operators, network: &Network) {
    if operators.is_empty() {
        *operators = restore(&Saved::new()).expect("nothing is read");
    }
    operators.retain(|operator| operator.as_ref().is_some_and(|it| it.is_used_by(network)));
}

/// How many items an operator holds before it packs the idle ones. Tests have few keys, and so pack early.
const UNPACKED: usize = if cfg!(debug_assertions) { 2 } else { 1 << 16 };

impl crate::matcher::Engine<'_> {
    /// Packing changes the ids by which observers know items.
    #[inline]
    fn may_pack(&self) -> bool {
        self.program.takes_shortcuts() && !self.is_observed()
    }
}
