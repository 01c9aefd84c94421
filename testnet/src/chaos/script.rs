//! The faults of one run, in order.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rete_protocol::liveness::SILENCE_LIMIT;

use super::Options;

/// The actors differ in how they move: the gate has no predecessors, the output no successors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gate,
    Matcher,
    Output,
}

impl Kind {
    /// The kind of an actor that is named as in a status.
    pub fn of(actor: &str) -> Self {
        match actor.split_once('/') {
            Some((_, "gate")) => Self::Gate,
            Some((_, "output")) => Self::Output,
            _ => Self::Matcher,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Move(Kind),
    Join,
    Leave,
    Kill,
    Pause,
    Restart,
    Blackout,
}

impl Fault {
    /// The share of the run that is set aside for it.
    pub fn allowance(self) -> Duration {
        match self {
            Self::Move(_) => Duration::from_millis(250),
            Self::Join | Self::Leave => Duration::from_secs(1),
            Self::Kill | Self::Restart => Duration::from_secs(4),
            Self::Blackout => Duration::from_secs(8),
            Self::Pause => SILENCE_LIMIT + Duration::from_secs(4),
        }
    }
}

/// The faults that `options` ask for, shuffled. The join comes before the leave, so that the mesh
/// is never smaller than it began.
pub fn write(options: &Options, rng: &mut SmallRng) -> Vec<Fault> {
    let kinds = [Kind::Matcher, Kind::Gate, Kind::Output, Kind::Matcher].into_iter().cycle();
    let mut faults: Vec<_> = kinds.take(options.moves.into()).map(Fault::Move).collect();
    for (fault, count) in [
        (Fault::Leave, 2),
        (Fault::Kill, options.kill),
        (Fault::Pause, options.pause),
        (Fault::Restart, options.restart),
        (Fault::Blackout, options.blackout),
    ] {
        faults.extend(std::iter::repeat_n(fault, count.into()));
    }
    faults.shuffle(rng);
    let first = faults.iter().position(|&fault| fault == Fault::Leave);
    faults[first.expect("two were added")] = Fault::Join;
    faults
}
