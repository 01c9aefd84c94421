//! The machines, the network and the clock of one simulation, and what must hold at every moment.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rete_node::peer::Door;

use super::QUANTUM;
use super::machine::{Flags, Machine, name};
use super::net::{Net, Place};

pub struct World {
    pub now: Duration,
    pub rng: StdRng,
    pub net: Net,
    pub machines: Vec<Machine>,
    pub flags: Flags,
    next_place: Place,
}

impl World {
    pub fn new(rng: StdRng, net: Net, flags: Flags) -> Self {
        Self { now: Duration::ZERO, rng, net, machines: Vec::new(), flags, next_place: 0 }
    }

    /// Starts one more peer, which joins through `sponsor` or founds the mesh.
    pub fn add_peer(&mut self, sponsor: Option<Place>) {
        let machine =
            Machine::start(&self.net, self.next_place, sponsor, self.flags, &mut self.rng);
        self.machines.push(machine);
        self.next_place += 1;
    }

    /// The door of a peer that takes itself for the leader.
    pub fn leader(&self) -> Option<&Door> {
        let mut doors = self.machines.iter().filter(|it| !it.paused).filter_map(Machine::door);
        doors.find(|door| door.leads())
    }

    /// Lets one quantum pass everywhere.
    pub fn step(&mut self) -> Result<(), String> {
        self.now += QUANTUM;
        self.net.advance(self.now);
        let _span = tracing::error_span!("at", ms = self.now.as_millis() as u64).entered();
        let mut verdict = Ok(());
        self.machines.retain_mut(|machine| {
            let Some(ended) = machine.step(&mut self.rng) else { return true };
            tracing::info!("{} has ended: {ended:?}", name(machine.place));
            // A newcomer may fail to join while the mesh is in trouble.
            if machine.door().is_some() && (ended.is_err() || !machine.leaving) {
                verdict = Err(format!("{} stopped: {ended:?}", name(machine.place)));
            }
            false
        });
        verdict.and_then(|()| self.check_copies())
    }

    /// A peer that has been cut off may run an earlier epoch, whose frames nobody takes.
    fn check_copies(&self) -> Result<(), String> {
        let mut homes = BTreeMap::new();
        for machine in &self.machines {
            for actor in machine.door().map(Door::live_actors).unwrap_or_default() {
                if let Some(other) = homes.insert(actor, machine.place) {
                    let [first, second] = [other, machine.place].map(name);
                    return Err(format!("actor {} is live on {first} and on {second}", actor.1));
                }
            }
        }
        Ok(())
    }
}
