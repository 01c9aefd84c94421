//! Members come and go, and the programs that they held go on elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MAX_LOST, MAX_MEMBERS, MeshState, Outcome, Refusal};
use crate::{Counters, MemberId};

/// What a peer says about itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Its id.
    pub id: MemberId,
    /// How often its process has started before. The actors of an earlier incarnation are gone.
    #[serde(rename = "life")]
    pub incarnation: u64,
    /// Its name, unique among the members.
    pub name: String,
    /// Where peers reach it.
    pub address: String,
    /// Where clients reach it.
    pub http: String,
    /// Its worker threads.
    pub threads: u32,
    /// Whether it comes and goes, so that the mesh must not need it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transient: bool,
}

/// A peer that has joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Who it is.
    pub profile: Profile,
    /// False from when the leader lost it until the leader hears it again.
    pub alive: bool,
    /// Whether it is giving up its actors and its vote.
    pub leaving: bool,
    /// Whether this incarnation of it was told to stop. It gives up its actors, and stays a member.
    #[serde(default)]
    pub stopping: bool,
    /// Its totals when it was last lost. While it lives, its heartbeats have newer ones.
    pub counters: Counters,
}

impl Member {
    /// Whether it may be given actors.
    pub fn takes_work(&self) -> bool {
        self.alive && !self.is_draining()
    }

    /// Whether it may be given copies to keep.
    pub fn keeps_copies(&self) -> bool {
        self.takes_work() && !self.profile.transient
    }

    /// Whether it is giving up its actors.
    pub fn is_draining(&self) -> bool {
        self.leaving || self.stopping
    }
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

    /// Whether this is a member that is neither lost nor draining.
    pub fn takes_work(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(Member::takes_work)
    }

    /// A member's name, or its id if it is no member.
    pub fn name_of(&self, id: MemberId) -> String {
        self.member(id).map_or_else(|| id.to_string(), |member| member.profile.name.clone())
    }

    /// Whether an actor that can still run is on this member, or on its way there.
    pub fn holds_actors(&self, id: MemberId) -> bool {
        self.programs.values().filter(|program| program.failure.is_none()).any(|program| {
            program.actors_on(id).next().is_some()
                || program.moves.values().any(|moving| moving.target == id)
        })
    }

    pub(super) fn check_takes_work(&self, id: MemberId) -> Outcome {
        self.takes_work(id).then_some(()).ok_or_else(|| Refusal::PeerGone(self.name_of(id)))
    }

    fn member_mut(&mut self, id: MemberId) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.profile.id == id)
    }

    pub(super) fn join(&mut self, profile: Profile) -> Outcome {
        let id = profile.id;
        if self.member(id).is_some_and(|member| member.profile.incarnation >= profile.incarnation) {
            return Ok(());
        }
        let others = self.members.iter().filter(|member| member.profile.id != id);
        if others.clone().filter(|member| member.alive).count() >= MAX_MEMBERS {
            return Err(Refusal::TooManyMembers);
        }
        let was_steady = self.member(id).is_none_or(|member| !member.profile.transient);
        let is_steady = |it: &Member| it.alive && !it.leaving && !it.profile.transient;
        if profile.transient && was_steady && !others.clone().any(is_steady) {
            return Err(Refusal::OnlyTransient);
        }
        match others.clone().find(|member| member.profile.name == profile.name) {
            Some(namesake) if namesake.alive => return Err(Refusal::NameTaken(profile.name)),
            Some(namesake) => self.forget(namesake.profile.id),
            None => {}
        }
        self.founder.get_or_insert(id);
        let counters = Counters::default();
        let member = Member { profile, alive: true, leaving: false, stopping: false, counters };
        if let Some(earlier) = self.member_mut(id) {
            let earlier = std::mem::replace(earlier, member);
            self.counters = self.counters.plus(earlier.counters);
            self.recover_from(id);
        } else {
            self.members.push(member);
        }
        self.welcome(id);
        Ok(())
    }

    pub(super) fn readdress(&mut self, profile: Profile) -> Outcome {
        let is_same = |it: &&mut Member| it.profile.incarnation == profile.incarnation;
        let known =
            &mut self.member_mut(profile.id).filter(is_same).ok_or(Refusal::Overtaken)?.profile;
        (known.address, known.http) = (profile.address, profile.http);
        Ok(())
    }

    pub(super) fn lose(&mut self, id: MemberId, counters: Counters) {
        let Some(member) = self.member_mut(id) else { return };
        member.alive = false;
        member.counters = member.counters.latest(counters);
        self.recover_from(id);
        let mut lost = self.members.iter().filter(|member| !member.alive);
        if lost.clone().count() > MAX_LOST
            && let Some(oldest) = lost.next()
        {
            self.forget(oldest.profile.id);
        }
    }

    pub(super) fn regain(&mut self, id: MemberId) {
        if let Some(member) = self.member_mut(id).filter(|member| !member.alive) {
            member.alive = true;
            self.welcome(id);
        }
    }

    fn check_has_successor(&self, id: MemberId) -> Outcome {
        let has_successor = self.members.iter().any(|it| it.profile.id != id && it.keeps_copies());
        has_successor.then_some(()).ok_or_else(|| Refusal::LastPeer(self.name_of(id)))
    }

    pub(super) fn stop(&mut self, id: MemberId, incarnation: u64) -> Outcome {
        self.check_has_successor(id)?;
        let member = self.member_mut(id).filter(|member| member.profile.incarnation == incarnation);
        member.ok_or(Refusal::Overtaken)?.stopping = true;
        Ok(())
    }

    pub(super) fn drain(&mut self, id: MemberId) -> Outcome {
        self.check_has_successor(id)?;
        self.member_mut(id).into_iter().for_each(|member| member.leaving = true);
        Ok(())
    }

    pub(super) fn leave(&mut self, id: MemberId, counters: Counters) -> Outcome {
        if self.holds_actors(id) {
            return Err(Refusal::NotDrained(self.name_of(id)));
        }
        if let Some(member) = self.member_mut(id) {
            member.counters = member.counters.latest(counters);
        }
        self.forget(id);
        Ok(())
    }

    fn forget(&mut self, id: MemberId) {
        for member in self.members.extract_if(.., |member| member.profile.id == id) {
            self.counters = self.counters.plus(member.counters);
        }
        for program in self.programs.values_mut().map(Arc::make_mut) {
            program.newcomers.remove(&id);
            program
                .checkpoint
                .iter_mut()
                .flat_map(|it| &mut it.parts)
                .for_each(|it| _ = it.holders.remove(&id));
        }
    }

    fn welcome(&mut self, id: MemberId) {
        for program in self.programs.values_mut() {
            if program.actors_on(id).next().is_none() {
                Arc::make_mut(program).newcomers.insert(id);
            }
        }
    }

    /// Sends each program that had an actor on `id` back to its checkpoint. If `id` is lost, those
    /// actors go to the members that have the fewest for their threads.
    fn recover_from(&mut self, id: MemberId) {
        let stays = self.is_alive(id);
        let alive = self.members.iter().filter(|member| member.alive);
        for program in self.programs.values_mut().map(Arc::make_mut) {
            program.moves.retain(|_, moving| moving.target != id);
            let orphans: Vec<_> = program.actors_on(id).collect();
            if orphans.is_empty() {
                continue;
            }
            program.restart(self.version);
            self.counters.recoveries += u64::from(program.failure.is_none());
            let mut held = BTreeMap::<MemberId, u64>::new();
            program.actors.iter().for_each(|placed| *held.entry(placed.peer).or_default() += 1);
            for actor in orphans.into_iter().filter(|_| !stays) {
                let successor = alive.clone().min_by_key(|member| {
                    let count = held.get(&member.profile.id).unwrap_or(&0) + 1;
                    (member.is_draining(), (count << 16) / u64::from(member.profile.threads.max(1)))
                });
                if let Some(successor) = successor.map(|member| member.profile.id) {
                    *held.entry(successor).or_default() += 1;
                    program.actors[actor as usize].peer = successor;
                    program.newcomers.remove(&successor);
                }
            }
        }
    }
}
