//! Faults on purpose: drops, repeats, reorders and delays what a peer sends on its channels.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::channel::Packet;
use crate::exchange::PacketBatch;
use crate::{ChannelId, Counters, MemberId};

/// The longest delay that can be asked for.
const MAX_DELAY: Duration = Duration::from_secs(10);
/// A packet that is reordered is held for up to this much longer than the others.
const OVERTAKEN_FOR: Duration = Duration::from_millis(10);
const EXAMPLE: &str = "drop=0.3,duplicate=0.1,reorder=0.1,delay=20ms,seed=7";

/// Which faults to cause. Its text form is that of `--chaos`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The chance that a packet is lost.
    pub drop: f64,
    /// The chance that it is sent twice.
    pub duplicate: f64,
    /// The chance that later ones overtake it.
    pub reorder: f64,
    /// How long every packet is held.
    pub delay: Duration,
    /// Seeds the choices.
    pub seed: u64,
}

impl FromStr for Faults {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut faults = Self::default();
        for setting in text.split(',') {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let (name, value) = (name.trim(), value.trim());
            let wrong = |expected: &str| format!("`{name}` must be {expected}, as in {EXAMPLE}");
            let chance = || {
                let chance = value.parse().ok().filter(|chance| (0.0..=1.0).contains(chance));
                chance.ok_or_else(|| wrong("a chance from 0 to 1"))
            };
            match name {
                "drop" => faults.drop = chance()?,
                "duplicate" => faults.duplicate = chance()?,
                "reorder" => faults.reorder = chance()?,
                "delay" => {
                    let delay = parse_delay(value).filter(|delay| *delay <= MAX_DELAY);
                    faults.delay = delay.ok_or_else(|| wrong("a duration of at most 10s"))?;
                }
                "seed" => faults.seed = value.parse().map_err(|_| wrong("a whole number"))?,
                _ => return Err(format!("`{name}` is no fault; expected some of {EXAMPLE}")),
            }
        }
        Ok(faults)
    }
}

fn parse_delay(text: &str) -> Option<Duration> {
    let units = [("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("", 1.0)];
    let (number, unit) =
        units.iter().find_map(|(it, unit)| Some((text.strip_suffix(it)?, unit)))?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).ok()
}

/// Packets by when they are due, and then in the order in which they came.
type Queue = BTreeMap<(Duration, u64), (ChannelId, Packet)>;

/// The packets that are held back. The windows of the channels bound them.
#[derive(Debug)]
pub(crate) struct Chaos {
    faults: Faults,
    rng: SmallRng,
    held: BTreeMap<MemberId, Queue>,
    serial: u64,
}

impl Chaos {
    pub fn new(faults: Faults) -> Self {
        Self { faults, rng: SmallRng::seed_from_u64(faults.seed), held: BTreeMap::new(), serial: 0 }
    }

    pub fn handle_packets(
        &mut self,
        now: Duration,
        peer: MemberId,
        packets: PacketBatch,
        counters: &mut Counters,
    ) {
        for item in packets {
            if self.rng.random_bool(self.faults.drop) {
                counters.frames_dropped += u64::from(matches!(item.1, Packet::Segment(_)));
                continue;
            }
            let copies = 1 + usize::from(self.rng.random_bool(self.faults.duplicate));
            for item in std::iter::repeat_n(item, copies) {
                let mut due = now + self.faults.delay;
                if self.rng.random_bool(self.faults.reorder) {
                    due += OVERTAKEN_FOR.mul_f64(self.rng.random());
                }
                self.serial += 1;
                self.held.entry(peer).or_default().insert((due, self.serial), item);
            }
        }
    }

    /// The next packet for `peer` whose time has come.
    pub fn poll_packet(&mut self, now: Duration, peer: MemberId) -> Option<(ChannelId, Packet)> {
        let held = self.held.get_mut(&peer)?;
        let item = held.first_entry().filter(|first| first.key().0 <= now)?.remove();
        if held.is_empty() {
            self.held.remove(&peer);
        }
        Some(item)
    }

    /// For each peer, when its first packet is due.
    pub fn deadlines(&self) -> impl Iterator<Item = (MemberId, Duration)> {
        self.held.iter().filter_map(|(&peer, held)| Some((peer, held.first_key_value()?.0.0)))
    }

    pub fn retain(&mut self, keep: impl Fn(&ChannelId) -> bool) {
        self.held.retain(|_, held| {
            held.retain(|_, (channel, _)| keep(channel));
            !held.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_or_refused_with_an_example() {
        let delay = Duration::from_millis(20);
        let all = Faults { drop: 0.3, duplicate: 0.1, reorder: 0.1, delay, seed: 7 };
        assert_eq!(EXAMPLE.parse(), Ok(all));
        assert_eq!(" drop = 1 ".parse(), Ok(Faults { drop: 1.0, ..Faults::default() }));
        for bad in ["", "drop", "drop=30%", "drop=1.5", "drop=NaN", "delay=-1s", "delay=1h", "x=1"]
        {
            assert!(bad.parse::<Faults>().unwrap_err().contains(EXAMPLE), "{bad}");
        }
    }
}
