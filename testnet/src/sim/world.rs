//! The machines, the network and the clock of one simulation, and what must hold at every moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rete_node::peer::{Folder, HttpServer};
use rete_protocol::MemberId;

use super::QUANTUM;
use super::disk::Disk;
use super::machine::{Flags, Host, Machine, name};
use super::net::{Net, Place};

pub struct World {
    pub now: Duration,
    pub rng: StdRng,
    pub net: Net,
    pub machines: Vec<Machine>,
    /// The machines that are down, and when each starts again.
    pub down: Vec<(Duration, Host)>,
    /// How many have crashed, and how many of those in the middle of a write.
    pub crashes: (u64, u64),
    pub flags: Flags,
    /// The true wall time, in nanoseconds.
    wall: Arc<AtomicI64>,
    next_place: Place,
}

impl World {
    pub fn new(rng: StdRng, net: Net, flags: Flags) -> Self {
        Self {
            now: Duration::ZERO,
            rng,
            net,
            machines: Vec::new(),
            down: Vec::new(),
            crashes: (0, 0),
            flags,
            wall: Arc::default(),
            next_place: 0,
        }
    }

    /// Starts one more peer, which joins through `contact` or founds the mesh.
    pub fn add_peer(&mut self, contact: Option<Place>) {
        let disk = self.flags.durable.then(|| Arc::new(Disk::new(self.rng.random())));
        let host = Host {
            place: self.next_place,
            id: MemberId(self.rng.random()),
            incarnation: 0,
            disk,
            may_leave: false,
        };
        self.start(host, contact);
        self.next_place += 1;
    }

    fn start(&mut self, host: Host, contact: Option<Place>) {
        let Self { net, wall, flags, rng, .. } = self;
        self.machines.push(Machine::start(net, wall, host, contact, *flags, rng));
    }

    /// Ends a process. If it has a data folder, it starts again soon.
    pub fn take_down(&mut self, index: usize) {
        let host = self.machines.remove(index).host.clone();
        tracing::info!("{:?}: {} is down", self.now, name(host.place));
        if let Some(disk) = &host.disk {
            disk.repair();
            let longest = [0.1, 2.0, 8.0][self.rng.random_range(0..3)];
            let at = self.now + Duration::from_secs_f64(self.rng.random_range(0.0..longest));
            // An incarnation counts from when it is on the disk.
            let incarnation =
                host.incarnation + u64::from(disk.list().is_ok_and(|files| !files.is_empty()));
            self.down.push((at, Host { incarnation, ..host }));
        }
    }

    fn restart_due(&mut self) {
        for (_, host) in self.down.extract_if(.., |(at, _)| *at <= self.now).collect::<Vec<_>>() {
            // Only the founder may go without an address, and it needs none.
            let others =
                self.machines.iter().filter(|it| it.server().is_some()).map(|it| it.host.place);
            let contact = others.choose(&mut self.rng).or((host.place > 0).then_some(0));
            self.start(host, contact);
        }
    }

    /// The HTTP server of a peer that takes itself for the leader.
    pub fn leader(&self) -> Option<&HttpServer> {
        let mut servers = self.machines.iter().filter(|it| !it.paused).filter_map(Machine::server);
        servers.find(|server| server.leads())
    }

    pub fn set_wall_clock(&self, nanos: i64) {
        self.wall.store(nanos, Ordering::Relaxed);
    }

    /// Lets one quantum pass everywhere.
    pub fn step(&mut self) -> Result<(), String> {
        self.now += QUANTUM;
        self.wall.fetch_add(QUANTUM.as_nanos() as i64, Ordering::Relaxed);
        self.net.advance(self.now);
        let _span = tracing::error_span!("at", ms = self.now.as_millis() as u64).entered();
        self.restart_due();
        for index in (0..self.machines.len()).rev() {
            let machine = &mut self.machines[index];
            let Some(ended) = machine.step(&mut self.rng) else { continue };
            let report = format!("{} stopped: {ended:#?}", name(machine.host.place));
            tracing::info!("{report}");
            let is_torn = machine.host.disk.as_ref().is_some_and(|disk| disk.repair());
            match ended {
                _ if is_torn => self.crashes = (self.crashes.0 + 1, self.crashes.1 + 1),
                Ok(()) if machine.host.may_leave => {}
                // A newcomer may fail to join while the mesh is in trouble.
                Err(error) if machine.server().is_none() && !error.to_string().contains("disk") => {
                }
                Err(error)
                    if machine.host.may_leave && error.to_string().contains("let this peer go") => {
                }
                _ => return Err(report),
            }
            self.take_down(index);
        }
        self.check_copies()
    }

    /// A peer that has been cut off may run an earlier epoch, whose frames nobody takes.
    fn check_copies(&self) -> Result<(), String> {
        let mut homes = BTreeMap::new();
        for machine in &self.machines {
            for actor in machine.server().map(HttpServer::live_actors).unwrap_or_default() {
                if let Some(other) = homes.insert(actor, machine.host.place) {
                    let [first, second] = [other, machine.host.place].map(name);
                    return Err(format!("actor {} is live on {first} and on {second}", actor.1));
                }
            }
        }
        Ok(())
    }
}
