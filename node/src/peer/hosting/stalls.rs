//! Programs that cannot go on, because no peer that answers has their checkpoint or their input.

use std::sync::Mutex;

use rete_protocol::ProgramId;

use crate::peer::{Peer, lock};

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

/// Which programs wait, here or on another peer, and for whom.
pub fn describe(peer: &Peer) -> Option<String> {
    let (state, mut ids) = (peer.state(), peer.hosting.stalls.programs());
    let members = state.members.iter().map(|member| &member.profile);
    let (here, away): (Vec<_>, Vec<_>) = members.partition(|it| peer.is_alive(it.id));
    ids.extend(here.iter().flat_map(|it| peer.membership.stalled(it.id)));
    let waiting = state.programs.iter().filter(|(id, it)| ids.contains(id) && it.failure.is_none());
    let names: Vec<_> = waiting.map(|(_, program)| program.config.name.as_str()).collect();
    let away: Vec<_> = away.iter().map(|it| it.name.as_str()).collect();
    let remedy = match away.join("`, `") {
        away if away.is_empty() => String::new(),
        away => format!(
            "; start `{away}` again. If a peer is gone for good, `rete leave` it, and the program \
             stops once none is left to wait for"
        ),
    };
    (!names.is_empty()).then(|| {
        let names = names.join("`, `");
        format!(
            "program `{names}` waits for its checkpoint or its input, which no peer that answers has{remedy}"
        )
    })
}
