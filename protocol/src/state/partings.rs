//! Subscriptions that a program may have given up, kept until their brokers have been told.

use serde::{Deserialize, Serialize};

use super::{Command, Connectors, MeshState, Progress};
use crate::ProgramId;

/// The most partings that are kept. The oldest goes first.
pub const MAX_PARTINGS: usize = 256;

/// The connectors that a program had before they were changed, or before it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parting {
    /// The program.
    pub program: ProgramId,
    /// What it had.
    pub connectors: Connectors,
}

impl MeshState {
    /// Notes what `command` is about to end. If it does not, the leader finds nothing to tell.
    pub(super) fn note_parting(&mut self, command: &Command) {
        let program = match command {
            Command::Connect(id, _) | Command::Remove(id) => *id,
            Command::Fail(epoch, ..) => epoch.program,
            _ => return,
        };
        let Some(connectors) = self.programs.get(&program).map(|it| &it.connectors) else { return };
        if connectors.states.values().any(|it| matches!(it.progress, Progress::Subscription { .. }))
        {
            self.partings.insert(self.version, Parting { program, connectors: connectors.clone() });
            if self.partings.len() > MAX_PARTINGS {
                self.partings.pop_first();
            }
        }
    }
}
