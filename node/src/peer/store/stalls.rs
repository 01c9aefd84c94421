//! Programs that cannot go on, because no peer that answers has their checkpoint or their input.

use std::sync::Mutex;

use rete_protocol::ProgramId;

use crate::peer::lock::lock;

/// One entry for each actor here that waits.
#[derive(Default)]
pub struct Stalls(Mutex<Vec<ProgramId>>);

/// An actor waits for as long as this lives.
pub struct Stall<'a>(&'a Stalls, ProgramId);

impl Stalls {
    pub fn begin(&self, program: ProgramId) -> Stall<'_> {
        lock(&self.0).push(program);
        Stall(self, program)
    }

    pub fn programs(&self) -> Vec<ProgramId> {
        let mut programs = lock(&self.0).clone();
        programs.sort_unstable();
        programs.dedup();
        programs
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        let mut waiting = lock(&self.0.0);
        if let Some(at) = waiting.iter().position(|&it| it == self.1) {
            waiting.swap_remove(at);
        }
    }
}
