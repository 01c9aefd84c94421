//! What the mesh agrees on, and the commands that change it.
//!
//! Every peer applies the same commands in the same order. A command may be in the log twice, as
//! its proposer tries again when an answer is lost, so each is harmless to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Counters, MemberId, ProgramId};

/// The most live members.
pub const MAX_MEMBERS: usize = 64;
/// The most lost members that are remembered. Beyond it, the one that joined first is forgotten.
pub const MAX_LOST: usize = 16;
/// The most programs at once.
pub const MAX_PROGRAMS: usize = 32;
/// The most bytes in a program's spec.
pub const MAX_SPEC: usize = 16 << 20;

/// What a peer says about itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Its id.
    pub id: MemberId,
    /// Its name, unique among the members.
    pub name: String,
    /// Where peers reach it.
    pub address: String,
    /// Where clients reach it.
    pub http: String,
    /// Its worker threads.
    pub threads: u32,
}

/// A peer that has joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Who it is.
    pub profile: Profile,
    /// False from when the leader lost it until the leader hears it again.
    pub alive: bool,
    /// Its totals when it was last lost. While it lives, its heartbeats have newer ones.
    pub counters: Counters,
}

/// An actor and the peer that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    /// Its number in the program's plan.
    pub actor: u32,
    /// Its name within the program.
    pub name: String,
    /// Its peer.
    pub peer: MemberId,
}

/// A deployed program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Its name. Deploying adds `-2`, `-3` and so on if that is taken.
    pub name: String,
    /// The peer that its client talks to.
    pub door: MemberId,
    /// The door's own number for it, by which a repeated deployment is known.
    pub ticket: u64,
    /// The rules and options, which mean nothing to this crate.
    pub spec: Bytes,
    /// The default number of shards. With the spec, it gives every peer the same plan.
    pub parallelism: u32,
    /// Where its actors are.
    pub actors: Vec<Placed>,
    /// Why it cannot go on. It stays listed until its door has told the client.
    pub failure: Option<String>,
}

impl Program {
    /// The peers without which it cannot run.
    pub fn peers(&self) -> BTreeSet<MemberId> {
        self.actors.iter().map(|placed| placed.peer).chain([self.door]).collect()
    }
}

/// An entry of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Add a member. It replaces a lost one of the same name.
    Join(Profile),
    /// A member has stopped answering; these were its last totals.
    Lose(MemberId, Counters),
    /// A lost member answers again.
    Regain(MemberId),
    /// A member is stopping for good, with these totals.
    Leave(MemberId, Counters),
    /// Start a program.
    Deploy(Program),
    /// Stop a program and forget it.
    Remove(ProgramId),
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Join(profile) => write!(f, "join {}", profile.name),
            Self::Lose(id, _) => write!(f, "lose {id}"),
            Self::Regain(id) => write!(f, "regain {id}"),
            Self::Leave(id, _) => write!(f, "leave {id}"),
            Self::Deploy(program) => write!(f, "deploy {}", program.name),
            Self::Remove(id) => write!(f, "remove program {}", id.0),
        }
    }
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// A live member has this name.
    #[error("the mesh already has a peer named `{0}`; choose another with --name")]
    NameTaken(String),
    /// There are [`MAX_MEMBERS`] already.
    #[error("the mesh already has {MAX_MEMBERS} peers, which is the limit")]
    TooManyMembers,
    /// There are [`MAX_PROGRAMS`] already.
    #[error(
        "the mesh already runs {MAX_PROGRAMS} programs, which is the limit; wait for one to end"
    )]
    TooManyPrograms,
    /// The spec is over [`MAX_SPEC`].
    #[error("the rules are over {} MiB; pass large sets of facts with --input", MAX_SPEC >> 20)]
    SpecTooLarge,
    /// The program was placed on a peer that is not a live member.
    #[error("peer `{0}` is no longer alive")]
    PeerGone(String),
}

/// The result of a command.
pub type Outcome = Result<(), Refusal>;

/// The replicated state of a mesh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshState {
    /// How many commands have been applied.
    pub version: u64,
    /// The first member ever, whose id tells this mesh from others.
    pub founder: Option<MemberId>,
    /// The members, in order of joining.
    pub members: Vec<Member>,
    /// The programs.
    pub programs: BTreeMap<ProgramId, Program>,
    /// The id that the next program will get.
    pub next_program: ProgramId,
    /// The totals that belong to no present member.
    pub counters: Counters,
}

impl MeshState {
    /// The member with this id, alive or lost.
    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.profile.id == id)
    }

    /// Whether this is a member that has not been lost.
    pub fn is_alive(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(|member| member.alive)
    }

    /// A member's name, or its id if it is no member.
    pub fn name_of(&self, id: MemberId) -> String {
        self.member(id).map_or_else(|| id.to_string(), |member| member.profile.name.clone())
    }

    /// The program that `door` deployed under `ticket`.
    pub fn program_of(&self, door: MemberId, ticket: u64) -> Option<(ProgramId, &Program)> {
        let mut programs = self.programs.iter().map(|(&id, program)| (id, program));
        programs.find(|(_, program)| (program.door, program.ticket) == (door, ticket))
    }

    /// Applies the next command of the log.
    pub fn apply(&mut self, command: Command) -> Outcome {
        self.version += 1;
        match command {
            Command::Join(profile) => return self.join(profile),
            Command::Deploy(program) => return self.deploy(program),
            Command::Lose(id, counters) => {
                self.lose(id, counters, "stopped answering");
                let mut lost = self.members.iter().filter(|member| !member.alive);
                if lost.clone().count() > MAX_LOST
                    && let Some(oldest) = lost.next()
                {
                    self.forget(oldest.profile.id);
                }
            }
            Command::Regain(id) => {
                if let Some(member) = self.member_mut(id) {
                    member.alive = true;
                }
            }
            Command::Leave(id, counters) => {
                self.lose(id, counters, "was stopped");
                self.forget(id);
            }
            Command::Remove(id) => drop(self.programs.remove(&id)),
        }
        Ok(())
    }

    fn member_mut(&mut self, id: MemberId) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.profile.id == id)
    }

    fn join(&mut self, profile: Profile) -> Outcome {
        if self.member(profile.id).is_some() {
            return Ok(());
        }
        if self.members.iter().filter(|member| member.alive).count() >= MAX_MEMBERS {
            return Err(Refusal::TooManyMembers);
        }
        match self.members.iter().find(|member| member.profile.name == profile.name) {
            Some(namesake) if namesake.alive => return Err(Refusal::NameTaken(profile.name)),
            Some(namesake) => self.forget(namesake.profile.id),
            None => {}
        }
        self.founder.get_or_insert(profile.id);
        self.members.push(Member { profile, alive: true, counters: Counters::default() });
        Ok(())
    }

    fn lose(&mut self, id: MemberId, counters: Counters, how: &str) {
        let Some(member) = self.member_mut(id) else {
            return;
        };
        member.alive = false;
        member.counters = member.counters.latest(counters);
        let failure = format!("peer `{}` {how}", member.profile.name);
        // Only its door would remove a program, so one without a door goes at once.
        self.programs.retain(|_, program| program.door != id);
        for program in self.programs.values_mut() {
            if program.peers().contains(&id) {
                program.failure.get_or_insert_with(|| failure.clone());
            }
        }
    }

    fn forget(&mut self, id: MemberId) {
        for member in self.members.extract_if(.., |member| member.profile.id == id) {
            self.counters = self.counters.plus(member.counters);
        }
    }

    fn deploy(&mut self, mut program: Program) -> Outcome {
        if self.program_of(program.door, program.ticket).is_some() {
            return Ok(());
        }
        if self.programs.len() >= MAX_PROGRAMS {
            return Err(Refusal::TooManyPrograms);
        }
        if program.spec.len() > MAX_SPEC {
            return Err(Refusal::SpecTooLarge);
        }
        if let Some(gone) = program.peers().into_iter().find(|&id| !self.is_alive(id)) {
            return Err(Refusal::PeerGone(self.name_of(gone)));
        }
        let wanted = program.name.clone();
        let mut suffix = 1;
        while self.programs.values().any(|other| other.name == program.name) {
            suffix += 1;
            program.name = format!("{wanted}-{suffix}");
        }
        self.programs.insert(self.next_program, program);
        self.next_program.0 += 1;
        Ok(())
    }
}
