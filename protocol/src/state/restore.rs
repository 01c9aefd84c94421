//! Programs that come from a backup.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Connector, MAX_PROGRAMS, MeshState, Program, Refusal};
use crate::{MemberId, ProgramId};

impl MeshState {
    /// Adds all of these programs or none, and gives their ids. A repeat adds none.
    pub(crate) fn restore(
        &mut self,
        ticket: u64,
        programs: Vec<Program>,
    ) -> Result<Vec<ProgramId>, Refusal> {
        if self.superseded.contains(&ticket) {
            return Ok(Vec::new());
        }
        for program in &programs {
            let config = &program.config;
            if self.program_named(&config.name).or(self.program_of(config.ticket)).is_some() {
                return Err(Refusal::AlreadyThere(config.name.clone()));
            }
            program.checkpoint.iter().try_for_each(|it| self.check_holders(it))?;
        }
        if self.programs.len() + programs.len() > MAX_PROGRAMS {
            return Err(Refusal::TooManyPrograms);
        }
        let working = self.members.iter().filter(|it| it.takes_work());
        // For each member, its actors and its threads.
        let mut loads: BTreeMap<MemberId, (u64, u64)> =
            working.map(|it| (it.profile.id, (0, it.profile.threads.max(1).into()))).collect();
        if loads.is_empty() {
            return Err(Refusal::Overtaken);
        }
        self.supersede(ticket);
        let add = |mut program: Program| {
            for placed in &mut program.actors {
                let lightest = loads.iter_mut().min_by_key(|(_, it)| ((it.0 + 1) << 16) / it.1);
                let (&id, load) = lightest.expect("there is a member");
                (placed.peer, load.0) = (id, load.0 + 1);
            }
            program.connectors.states.retain(|_, it| !it.is_further_reader());
            for state in program.connectors.states.values_mut() {
                *state = Connector { progress: state.progress, ..Connector::default() };
            }
            let id = self.next_program;
            self.next_program.0 += 1;
            self.superseded.retain(|&it| it != program.config.ticket);
            (program.epoch.program, program.change) = (id, None);
            program.newcomers.clear();
            program.restart(self.version);
            self.programs.insert(id, Arc::new(program));
            id
        };
        Ok(programs.into_iter().map(add).collect())
    }
}
