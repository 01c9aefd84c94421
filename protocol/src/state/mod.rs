//! What the mesh agrees on, and the commands that change it.
//!
//! Every peer applies the same commands in the same order. A command may be in the log twice, as
//! its proposer tries again when an answer is lost, so each is harmless to repeat.
//!
//! Data folders hold fields and variants by name. A `serde(rename)` gives the name that is stored.

mod command;
mod connectors;
mod keys;
mod members;
mod outbox;
mod program;
mod restore;
mod unsubscribes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Counters, Epoch, MemberId, ProgramId};
pub use command::{Batch, Command, Outcome, Refusal};
pub use connectors::{Connector, Connectors, Fault, Origin, Progress};
pub use keys::{MAX_KEYS, Secret};
pub use members::{Member, Profile};
pub use outbox::{DeadLetter, Outbox, OutboxChange, Selection};
pub use program::{
    Change, Checkpoint, Consent, Delivery, Move, Part, Placed, Program, ProgramConfig, Shard, Stop,
};
pub use unsubscribes::PendingUnsubscribe;

/// The most live members.
pub const MAX_MEMBERS: usize = 64;
/// The most lost members that are remembered. Beyond it, the one that joined first is forgotten.
/// No single partition may reach it, or peers that are only cut off would be turned away.
pub const MAX_LOST: usize = MAX_MEMBERS;
/// The most programs at once.
pub const MAX_PROGRAMS: usize = 32;
/// The most bytes in a program's spec.
pub const MAX_SPEC: usize = 16 << 20;
/// How many deployments are remembered after they were replaced or removed.
const MAX_SUPERSEDED: usize = 1024;

/// All that a mesh agrees on, but for the input of its programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshState {
    /// How many commands have been applied, feeds aside.
    pub version: u64,
    /// The first member ever, whose id tells this mesh from others.
    pub founder: Option<MemberId>,
    /// The members, in order of joining.
    pub members: Vec<Member>,
    /// The programs.
    pub programs: BTreeMap<ProgramId, Arc<Program>>,
    /// The id that the next program will get.
    pub next_program: ProgramId,
    /// The totals that belong to no present member.
    pub counters: Counters,
    /// The subscriptions whose brokers may have to be told of their end, by the version that ended them.
    #[serde(rename = "partings", default)]
    pub unsubscribes: BTreeMap<u64, PendingUnsubscribe>,
    /// The tickets of the latest deployments that were replaced or removed, and of restores. A request that
    /// was held up in a sleeping peer must not bring one back.
    #[serde(default)]
    pub superseded: VecDeque<u64>,
    /// No feed enters the log whose copies were made before this version. So their holders can drop those that have not.
    #[serde(default)]
    pub fence: u64,
    /// The mesh key and those before it, if it has ever been changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Secret>,
}

impl MeshState {
    /// The program that was deployed under `ticket`.
    pub fn program_of(&self, ticket: u64) -> Option<&Arc<Program>> {
        self.programs.values().find(|program| program.config.ticket == ticket)
    }

    /// The program with this name.
    pub fn program_named(&self, name: &str) -> Option<&Arc<Program>> {
        self.programs.values().find(|program| program.config.name == name)
    }

    /// The program that is in this epoch, unless it has failed.
    pub fn running(&self, epoch: Epoch) -> Option<&Arc<Program>> {
        self.programs.get(&epoch.program).filter(|it| it.epoch == epoch && it.failure.is_none())
    }

    /// Whether this move has been neither committed nor aborted.
    pub fn is_open(&self, moving: &Move) -> bool {
        self.programs.get(&moving.program).is_some_and(|program| program.is_open(moving))
    }

    /// Applies the next command of the log. Feeds and restores belong to the [`ReplicatedState`](crate::replicated::ReplicatedState).
    pub fn apply(&mut self, command: Command) -> Outcome {
        self.version += 1;
        self.note_unsubscribe(&command);
        match command {
            Command::Join(profile) => return self.join(profile),
            Command::Readdress(profile) => return self.readdress(profile),
            Command::Rekey(former, new) => self.rekey(former, new),
            Command::Lose(id, counters) => self.lose(id, counters),
            Command::Regain(id) => self.regain(id),
            Command::Stop(id, incarnation) => return self.stop(id, incarnation),
            Command::Drain(id) => return self.drain(id),
            Command::Leave(id, counters) => return self.leave(id, counters),
            Command::Deploy(config, actors) => return self.deploy(config, actors),
            Command::Welcome(id, mut members) => {
                members.retain(|&member| self.takes_work(member));
                let program = self.program_mut(id)?;
                members.retain(|&member| program.actors_on(member).next().is_none());
                program.newcomers.extend(members);
            }
            Command::Remove(id) => drop(self.remove(id)),
            Command::Change(ticket, change) => return self.begin_change(ticket, change),
            Command::Replace(epoch, ticket, result) => return self.replace(epoch, ticket, result),
            Command::Fail(epoch, stop, last) => {
                self.running(epoch).ok_or(Refusal::Overtaken)?;
                last.iter().try_for_each(|last| self.check_holders(last))?;
                let program = self.program_mut(epoch.program)?;
                program.moves.clear();
                (program.failure, program.change) = (Some(stop), None);
                program.checkpoint = last.or(program.checkpoint.take());
            }
            Command::Feed(_)
            | Command::Tick(..)
            | Command::Listen { .. }
            | Command::Restore(..) => {}
            Command::HoldFeeds(.., id) => return self.check_takes_work(id),
            Command::Fence => self.fence = self.version,
            Command::Reshard(epoch, actors) => return self.reshard(epoch, actors),
            Command::Connect(id, next) => return self.program_mut(id)?.connectors.replace(next),
            Command::ReportConnectors(id, revision, states) => {
                return self.program_mut(id)?.connectors.report(revision, states);
            }
            Command::UpdateOutbox(id, update) => {
                return self.program_mut(id)?.update_outbox(update);
            }
            Command::Unsubscribed(number) => drop(self.unsubscribes.remove(&number)),
            Command::Move { program, actor, since, target } => {
                return self.begin_move(program, actor, since, target);
            }
            Command::Commit(moving) => {
                let placed = &mut self.close_move(&moving)?.actors[moving.actor as usize];
                (placed.peer, placed.since) = (moving.target, moving.number);
                self.counters.moves += 1;
            }
            Command::Abort(moving) => drop(self.close_move(&moving)?),
            Command::Checkpoint(epoch, checkpoint) => return self.checkpoint(epoch, checkpoint),
            Command::Hold(program, number, id) => return self.hold(program, number, |_| true, id),
            Command::HoldParts(program, number, actors, id) => {
                return self.hold(program, number, |it| actors.contains(&it), id);
            }
        }
        Ok(())
    }

    fn hold(
        &mut self,
        program: ProgramId,
        number: u64,
        has: impl Fn(u32) -> bool,
        id: MemberId,
    ) -> Outcome {
        self.check_takes_work(id)?;
        let checkpoint = self.program_mut(program)?.checkpoint.as_mut();
        let checkpoint = checkpoint.filter(|it| it.number == number).ok_or(Refusal::Overtaken)?;
        (0..)
            .zip(&mut checkpoint.parts)
            .filter(|it| has(it.0))
            .for_each(|(_, it)| _ = it.holders.insert(id));
        Ok(())
    }

    fn reshard(&mut self, epoch: Epoch, mut actors: Vec<Placed>) -> Outcome {
        let can_start = |it: &&Arc<Program>| {
            it.is_elastic() && it.checkpoint.as_ref().is_none_or(|it| it.can_regroup)
        };
        let program = self.running(epoch).filter(can_start).ok_or(Refusal::Overtaken)?;
        for new in &mut actors {
            let is_same = |old: &&Placed| {
                old.shard == new.shard && (old.shard.is_some() || old.name == new.name)
            };
            match program.actors.iter().find(is_same) {
                Some(old) => new.peer = old.peer,
                None => self.check_takes_work(new.peer)?,
            }
        }
        let is_merge = actors.len() < program.actors.len();
        *if is_merge { &mut self.counters.merges } else { &mut self.counters.splits } += 1;
        let (version, program) = (self.version, self.program_mut(epoch.program)?);
        program.newcomers.retain(|&id| actors.iter().all(|it| it.peer != id));
        program.actors = actors;
        program.restart(version);
        Ok(())
    }

    fn program_mut(&mut self, id: ProgramId) -> Result<&mut Program, Refusal> {
        self.programs.get_mut(&id).map(Arc::make_mut).ok_or(Refusal::NoProgram)
    }

    fn remove(&mut self, id: ProgramId) -> Option<Arc<Program>> {
        let program = self.programs.remove(&id)?;
        if program.config.deployed {
            self.supersede(program.config.ticket);
        }
        Some(program)
    }

    fn supersede(&mut self, ticket: u64) {
        if self.superseded.len() == MAX_SUPERSEDED {
            self.superseded.pop_front();
        }
        self.superseded.push_back(ticket);
    }

    fn deploy(&mut self, mut config: ProgramConfig, actors: Vec<Placed>) -> Outcome {
        if self.program_of(config.ticket).is_some() {
            return Ok(());
        }
        if self.superseded.contains(&config.ticket) {
            return Err(Refusal::Overtaken);
        }
        let namesake = self.program_named(&config.name).filter(|_| config.deployed);
        if namesake.is_some_and(|it| it.failure.is_none()) {
            return Err(Refusal::ProgramNameTaken(config.name));
        }
        let stopped = namesake.map(|program| program.epoch.program);
        if stopped.is_none() && self.programs.len() >= MAX_PROGRAMS {
            return Err(Refusal::TooManyPrograms);
        }
        if config.spec.len() > MAX_SPEC {
            return Err(Refusal::SpecTooLarge);
        }
        actors.iter().try_for_each(|placed| self.check_takes_work(placed.peer))?;
        let previous = stopped.and_then(|id| self.remove(id)).map(|it| it.config.clone());
        let wanted = config.name.clone();
        let mut suffix = 1;
        while self.program_named(&config.name).is_some() {
            suffix += 1;
            config.name = format!("{wanted}-{suffix}");
        }
        let mut program = Program {
            config,
            previous,
            epoch: Epoch { program: self.next_program, number: 0 },
            actors,
            moves: BTreeMap::new(),
            checkpoint: None,
            newcomers: BTreeSet::new(),
            change: None,
            changed: None,
            failure: None,
            connectors: Connectors::default(),
            outbox: Outbox::default(),
        };
        program.restart(self.version);
        self.programs.insert(self.next_program, Arc::new(program));
        self.next_program.0 += 1;
        Ok(())
    }

    fn begin_change(&mut self, ticket: u64, change: Change) -> Outcome {
        let program =
            self.program_of(ticket).filter(|it| it.failure.is_none()).ok_or(Refusal::Overtaken)?;
        let is_repeat = program.changed.as_ref().is_some_and(|it| it.0 == change.config.ticket);
        if program.change.is_some() || is_repeat {
            return Err(Refusal::Changing);
        }
        self.program_mut(program.epoch.program)?.change = Some(change);
        Ok(())
    }

    fn replace(
        &mut self,
        epoch: Epoch,
        ticket: u64,
        result: Result<(Checkpoint, String), String>,
    ) -> Outcome {
        let change = self.running(epoch).and_then(|program| program.change.clone());
        let mut change =
            change.filter(|it| it.config.ticket == ticket).ok_or(Refusal::Overtaken)?;
        if let Ok((checkpoint, _)) = &result {
            self.check_holders(checkpoint)?;
            let stranded = change.actors.iter_mut().filter(|placed| !self.takes_work(placed.peer));
            stranded
                .zip(checkpoint.holders().flatten().cycle())
                .for_each(|(placed, &successor)| placed.peer = successor);
        }
        let (version, program) = (self.version, self.program_mut(epoch.program)?);
        let replaced = result.is_ok().then_some(program.config.ticket);
        let summary = result.map(|(checkpoint, summary)| {
            program.previous = Some(std::mem::replace(&mut program.config, change.config));
            (program.actors, program.checkpoint) = (change.actors, Some(checkpoint));
            program.newcomers.clear();
            program.restart(version);
            summary
        });
        (program.change, program.changed) = (None, Some((ticket, summary)));
        replaced.into_iter().for_each(|ticket| self.supersede(ticket));
        Ok(())
    }

    /// A peer that is leaving looks at the checkpoints once, so none may come to rely on it.
    fn check_holders(&self, checkpoint: &Checkpoint) -> Outcome {
        checkpoint.holders().flatten().try_for_each(|&id| self.check_takes_work(id))
    }

    fn begin_move(&mut self, id: ProgramId, actor: u32, since: u64, target: MemberId) -> Outcome {
        self.check_takes_work(target)?;
        let program = self.programs.get(&id).filter(|program| program.failure.is_none());
        let program = program.ok_or(Refusal::NoProgram)?;
        let placed = program.actors.get(actor as usize).filter(|placed| placed.since == since);
        let source = placed.ok_or(Refusal::Overtaken)?.peer;
        if source == target || program.moves.get(&actor).is_some_and(|it| it.target == target) {
            return Ok(());
        }
        if program.moves.keys().any(|&other| program.are_neighbours(actor, other)) {
            return Err(Refusal::Overtaken);
        }
        let moving = Move { number: self.version, program: id, actor, source, target };
        let program = self.program_mut(id)?;
        program.moves.insert(actor, moving);
        program.newcomers.remove(&target);
        Ok(())
    }

    fn close_move(&mut self, moving: &Move) -> Result<&mut Program, Refusal> {
        if !self.is_open(moving) {
            return Err(Refusal::Overtaken);
        }
        let program = self.program_mut(moving.program)?;
        program.moves.remove(&moving.actor);
        Ok(program)
    }

    fn checkpoint(&mut self, epoch: Epoch, checkpoint: Checkpoint) -> Outcome {
        let program = self.running(epoch).ok_or(Refusal::Overtaken)?;
        if program.checkpoint.as_ref().is_some_and(|last| last.number >= checkpoint.number) {
            return Err(Refusal::Overtaken);
        }
        self.check_holders(&checkpoint)?;
        self.program_mut(epoch.program)?.checkpoint = Some(checkpoint);
        Ok(())
    }
}
