//! Subscriptions that a program may have given up, kept until their brokers have been told.

use serde::{Deserialize, Serialize};

use super::{Command, Connectors, MeshState, Progress};
use crate::ProgramId;

/// The most pending unsubscribes that are kept. The oldest goes first.
pub const MAX_UNSUBSCRIBES: usize = 256;

/// The connectors that a program had before they were changed, or before it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingUnsubscribe {
    /// The program.
    pub program: ProgramId,
    /// What it had.
    pub connectors: Connectors,
}

impl MeshState {
    /// Notes what `command` is about to end. If it does not, the leader finds nothing to tell.
    pub(super) fn note_unsubscribe(&mut self, command: &Command) {
        let program = match command {
            Command::Connect(id, _) | Command::Remove(id) => *id,
            Command::Fail(epoch, ..) => epoch.program,
            _ => return,
        };
        let Some(connectors) = self.programs.get(&program).map(|it| &it.connectors) else { return };
        if connectors.states.values().any(|it| matches!(it.progress, Progress::Subscription { .. }))
        {
            self.unsubscribes.insert(
                self.version,
                PendingUnsubscribe { program, connectors: connectors.clone() },
            );
            if self.unsubscribes.len() > MAX_UNSUBSCRIBES {
                self.unsubscribes.pop_first();
            }
        }
    }
}
