//! All that the log amounts to: the mesh state, and each program's input since its checkpoint.
//!
//! The two are apart because feeds are many, and the mesh state is copied when it changes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bookmarks::{BookmarkUpdate, Bookmarks};
use crate::feeders::{Feeders, MAX_FEEDERS, Place, Retention};
use crate::migrate::FirstFeeders;
use crate::offsets::Offsets;
use crate::replicas::{Blob, Holders, StoredFeed};
use crate::state::{Batch, Command, MeshState, Outcome, Program, Refusal};
use crate::{Digest, ProgramId};

/// The most bytes in one batch of feeds.
pub const MAX_BATCH: usize = 256 << 20;
/// A program takes no more input while it has this many bytes since its last checkpoint.
pub const MAX_INPUT: usize = 512 << 20;
/// The most feeders of one program that are remembered for good as having been taken over.
const MAX_TAKEN_OVER: usize = 4096;
/// The most [`Batch::fingerprints`] of one program that are remembered.
pub const MAX_FINGERPRINTS: usize = 4096;

/// The state machine of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicatedState {
    /// Members, programs and placement.
    pub mesh: Arc<MeshState>,
    inputs: BTreeMap<ProgramId, Input>,
}

/// The feeds of one program, in the order in which its gate takes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    first: u64,
    /// Each with the wall time at which it came.
    feeds: VecDeque<(i64, StoredFeed)>,
    bytes: usize,
    /// Those before `first` that the checkpoint still needs.
    #[serde(default)]
    waiting: BTreeMap<u64, (i64, StoredFeed)>,
    /// How many of `bytes` lie beside the log.
    #[serde(default)]
    beside: usize,
    feeders: FirstFeeders,
    /// By their [`Retention`].
    #[serde(rename = "terms", default)]
    retained: [Feeders; 2],
    #[serde(default)]
    taken_over: VecDeque<u64>,
    /// By source, the feeder that listens to it.
    #[serde(default)]
    listeners: BTreeMap<u64, u64>,
    #[serde(rename = "marks", default)]
    fingerprints: Fingerprints,
    /// When the last feed before `first` came. A checkpoint may cover it while the gate is still at it.
    #[serde(default)]
    last_covered: i64,
    #[serde(default)]
    bookmarks: Bookmarks,
    #[serde(default)]
    offsets: Offsets,
}

/// One program as a backup has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    /// Its rules, its checkpoint and its connectors.
    pub program: Program,
    /// Its input since the checkpoint, and how far its senders have got.
    pub input: Input,
}

impl Saved {
    /// The digests of all that it has beside the log.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        let parts = self.program.checkpoint.iter().flat_map(|it| &it.parts);
        parts.flat_map(|it| &it.chunks).copied().chain(self.input.blobs().map(|it| it.digest))
    }

    /// Names other holders for each part of its checkpoint and each feed, which are given by their digests.
    pub fn set_holders<E>(
        &mut self,
        find: impl Fn(&[Digest]) -> Result<Holders, E>,
    ) -> Result<(), E> {
        for part in self.program.checkpoint.iter_mut().flat_map(|it| &mut it.parts) {
            part.holders = find(&part.chunks)?;
        }
        self.input.blobs_mut().try_for_each(|blob| find(&[blob.digest]).map(|it| blob.holders = it))
    }

    /// Roughly its size in bytes, without what lies beside the log.
    pub fn weight(&self) -> usize {
        self.program.config.spec.len() + self.input.bytes.saturating_sub(self.input.beside)
    }
}

/// The hashes of the latest messages from brokers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprints(VecDeque<u64>);

impl Fingerprints {
    /// Remembers one more, and forgets the oldest beyond [`MAX_FINGERPRINTS`].
    pub fn add(&mut self, fingerprint: u64) {
        if self.0.len() == MAX_FINGERPRINTS {
            self.0.pop_front();
        }
        self.0.push_back(fingerprint);
    }

    /// Whether it is among them.
    pub fn has(&self, fingerprint: u64) -> bool {
        self.0.contains(&fingerprint)
    }
}

impl Input {
    /// The fingerprints of the latest messages in it, also those that a checkpoint covers.
    pub fn fingerprints(&self) -> &Fingerprints {
        &self.fingerprints
    }

    /// How far the senders have got that have not finished.
    pub fn bookmarks(&self) -> &Bookmarks {
        &self.bookmarks
    }

    /// How far the partitions of its topics have been stored.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// The feed with this number and its time of arrival, if it has come and the checkpoint cannot do without it.
    pub fn get(&self, number: u64) -> Option<&(i64, StoredFeed)> {
        let at = number.checked_sub(self.first);
        at.map_or_else(|| self.waiting.get(&number), |at| self.feeds.get(at as usize))
    }

    /// Those of its feeds that lie beside the log.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.waiting.values().chain(&self.feeds).filter_map(|(_, feed)| feed.blob())
    }

    fn blobs_mut(&mut self) -> impl Iterator<Item = &mut Blob> {
        let feeds = self.waiting.values_mut().chain(&mut self.feeds);
        feeds.filter_map(
            |(_, feed)| if let StoredFeed::Beside(blob) = feed { Some(blob) } else { None },
        )
    }

    /// When a feed came, for any that has not passed the output. The mesh's own feeds have no time.
    pub fn arrival(&self, number: u64) -> Option<i64> {
        let covered = (self.first.checked_sub(1) == Some(number)).then_some(self.last_covered);
        covered.or(self.get(number).map(|feed| feed.0)).filter(|&arrived| arrived != 0)
    }

    /// The number that the next feed will get.
    pub fn end(&self) -> u64 {
        self.first + self.feeds.len() as u64
    }

    /// How many feeds are kept, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.feeds.len(), self.bytes)
    }

    /// Where the input ended after a feeder's latest feed, once it has all those before `next`.
    pub fn end_for(&self, feeder: u64, next: u64) -> Option<u64> {
        self.place_of(feeder).filter(|place| place.0 >= next).map(|(_, end)| end)
    }

    fn place_of(&self, feeder: u64) -> Option<Place> {
        self.retained.iter().find_map(|it| it.get(feeder)).or_else(|| self.feeders.get(feeder))
    }

    fn push(&mut self, arrived: i64, feed: StoredFeed) {
        self.bytes += feed.bytes();
        self.beside += feed.blob().map_or(0, |it| it.bytes);
        self.feeds.push_back((arrived, feed));
    }

    /// Whether `program` takes feeds for the rules with this ticket now.
    pub fn check(&self, program: &Program, ticket: u64) -> Outcome {
        match &program.failure {
            Some(stop) => Err(Refusal::Stopped(stop.clone())),
            None if program.change.is_some() => Err(Refusal::Changing),
            None if program.config.ticket != ticket => Err(Refusal::Changed),
            None if self.bytes >= MAX_INPUT => Err(Refusal::Backlog),
            None => Ok(()),
        }
    }

    /// What is here already is accepted again whatever has become of the program since.
    fn add(&mut self, mesh: &MeshState, program: &Program, batch: Batch) -> Outcome {
        for retention in
            [Retention::Short, Retention::Long].into_iter().filter(|_| batch.retention.is_some())
        {
            self.retained[retention as usize].pass(batch.arrived, retention);
        }
        let peers = batch.retention.map(|retention| &self.retained[retention as usize]);
        let (is_full, has_forgotten) =
            peers.map_or((false, false), |it| (it.len() >= MAX_FEEDERS, it.has_forgotten));
        let next = match batch.feeder.map(|feeder| self.place_of(feeder)) {
            Some(Some((next, _))) => next,
            Some(None) if is_full => return Err(Refusal::TooManyFeeders),
            // It has been quiet for longer than any batch is tried again.
            Some(None) if has_forgotten => batch.first,
            Some(None) => 0,
            None if batch.first == self.end() => batch.first,
            None => return Err(Refusal::Overtaken),
        };
        let repeated = next.checked_sub(batch.first).ok_or(Refusal::OutOfOrder(next))?;
        let Some(fresh) = batch.feeds.get(repeated as usize..).filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        self.check(program, batch.ticket)?;
        // A peer that is leaving waits only for what it holds by then.
        let is_kept = |it: &Blob| {
            it.version >= mesh.fence && it.holders.iter().all(|&id| mesh.takes_work(id))
        };
        if !fresh.iter().filter_map(StoredFeed::blob).all(is_kept) {
            return Err(Refusal::Fenced);
        }
        batch
            .feeder
            .into_iter()
            .try_for_each(|feeder| self.update_bookmark(feeder, batch.bookmark_update.clone()))?;
        batch.advance.iter().try_for_each(|it| self.offsets.apply(it))?;
        fresh.iter().for_each(|feed| self.push(batch.arrived, feed.clone()));
        batch.fingerprints.iter().for_each(|&fingerprint| self.fingerprints.add(fingerprint));
        let place = (next.saturating_add(fresh.len() as u64), self.end());
        match (batch.feeder, batch.retention) {
            (Some(feeder), Some(retention)) => {
                self.retained[retention as usize].insert(feeder, place)
            }
            (Some(feeder), None) => self.feeders.insert(feeder, place),
            (None, _) => {}
        }
        Ok(())
    }

    fn update_bookmark(&mut self, feeder: u64, bookmark_update: Option<BookmarkUpdate>) -> Outcome {
        if self.is_taken_over(feeder) {
            return Err(Refusal::TakenOver);
        }
        let Some(bookmark_update) = bookmark_update else { return Ok(()) };
        let left = if let BookmarkUpdate::TakeOver { from, .. } = bookmark_update {
            Some(from)
        } else {
            None
        };
        self.bookmarks.apply(feeder, bookmark_update, self.end())?;
        self.take_over(left);
        Ok(())
    }

    fn listen(&mut self, source: u64, feeder: u64) -> Outcome {
        if self.is_taken_over(feeder) {
            return Err(Refusal::TakenOver);
        }
        let earlier = self.listeners.insert(source, feeder);
        self.take_over(earlier.filter(|&it| it != feeder));
        Ok(())
    }

    fn take_over(&mut self, feeder: Option<u64>) {
        self.taken_over.extend(feeder);
        self.taken_over.drain(..self.taken_over.len().saturating_sub(MAX_TAKEN_OVER));
    }

    /// Whether another feeder goes on in its place, so that no more of its feeds are stored.
    pub fn is_taken_over(&self, feeder: u64) -> bool {
        self.taken_over.contains(&feeder)
    }

    fn drop_before(&mut self, number: u64, waiting: &[u64]) {
        self.waiting.retain(|number, _| waiting.binary_search(number).is_ok());
        while self.first < number
            && let Some((arrived, feed)) = self.feeds.pop_front()
        {
            self.bytes -= feed.bytes();
            self.beside -= feed.blob().map_or(0, |it| it.bytes);
            self.waiting
                .extend(waiting.binary_search(&self.first).map(|_| (self.first, (arrived, feed))));
            (self.first, self.last_covered) = (self.first + 1, arrived);
        }
    }
}

impl ReplicatedState {
    /// A program's input, once it has had any.
    pub fn input(&self, program: ProgramId) -> Option<&Input> {
        self.inputs.get(&program)
    }

    /// Its deployed programs, as they would resume after a crash of all peers.
    pub fn save(&self) -> Vec<Saved> {
        let deployed = self.mesh.programs.iter().filter(|(_, it)| it.config.deployed);
        let save = |(&id, program): (&ProgramId, &Arc<Program>)| Saved {
            program: Program::clone(program),
            input: self.input(id).cloned().unwrap_or_default(),
        };
        deployed.map(save).collect()
    }

    fn restore(&mut self, ticket: u64, saved: Vec<Saved>) -> Outcome {
        let mesh = Arc::make_mut(&mut self.mesh);
        mesh.version += 1;
        let is_kept = |it: &Blob| it.holders.iter().all(|&id| mesh.takes_work(id));
        if !mesh.superseded.contains(&ticket)
            && !saved.iter().flat_map(|it| it.input.blobs()).all(is_kept)
        {
            return Err(Refusal::Fenced);
        }
        let (programs, inputs): (_, Vec<_>) =
            saved.into_iter().map(|it| (it.program, it.input)).unzip();
        self.inputs.extend(mesh.restore(ticket, programs)?.into_iter().zip(inputs));
        Ok(())
    }

    /// The feeds of all programs that lie beside the log.
    pub fn blobs(&self) -> impl Iterator<Item = (ProgramId, &Blob)> {
        self.inputs.iter().flat_map(|(&id, input)| input.blobs().map(move |blob| (id, blob)))
    }

    /// The holders of each of those, and of each part of a checkpoint.
    pub fn holders(&self) -> impl Iterator<Item = &Holders> {
        let checkpoints = self.mesh.programs.values().flat_map(|it| &it.checkpoint);
        checkpoints.flat_map(|it| it.holders()).chain(self.blobs().map(|(_, it)| &it.holders))
    }

    /// Roughly its size in bytes.
    pub fn weight(&self) -> usize {
        let programs =
            self.mesh.programs.values().map(|it| it.config.spec.len() + 64 * it.actors.len());
        let input = |it: &Input| {
            it.bytes - it.beside + 16 * it.retained.iter().map(Feeders::len).sum::<usize>()
        };
        programs.chain(self.inputs.values().map(input)).sum()
    }

    /// Applies the next command of the log.
    pub fn apply(&mut self, mut command: Command) -> Outcome {
        let pending = match &mut command {
            Command::Feed(batch) => {
                let program = self.mesh.programs.get(&batch.program).ok_or(Refusal::NoProgram)?;
                return self.inputs.entry(batch.program).or_default().add(
                    &self.mesh,
                    program,
                    batch.clone(),
                );
            }
            Command::Restore(ticket, saved) => return self.restore(*ticket, std::mem::take(saved)),
            Command::Listen { program, source, feeder } => {
                self.mesh.programs.get(program).ok_or(Refusal::NoProgram)?;
                return self.inputs.entry(*program).or_default().listen(*source, *feeder);
            }
            Command::Tick(epoch, feed) => {
                self.mesh
                    .running(*epoch)
                    .filter(|it| it.change.is_none())
                    .ok_or(Refusal::Overtaken)?;
                self.inputs
                    .entry(epoch.program)
                    .or_default()
                    .push(0, StoredFeed::Inline(feed.clone()));
                return Ok(());
            }
            Command::HoldFeeds(program, ids, member) if self.mesh.takes_work(*member) => {
                ids.sort_unstable();
                let blobs = self.inputs.get_mut(program).into_iter().flat_map(Input::blobs_mut);
                blobs
                    .filter(|it| ids.binary_search(&it.id).is_ok())
                    .for_each(|it| _ = it.holders.insert(*member));
                None
            }
            Command::Change(ticket, change) => self.mesh.program_of(*ticket).map(|program| {
                change.feeds = self.inputs.get(&program.epoch.program).map_or(0, Input::end) + 1;
                (program.epoch.program, change.boundary.clone())
            }),
            Command::Replace(epoch, ..) => self.mesh.running(*epoch).and_then(|program| {
                Some((epoch.program, program.change.as_ref()?.boundary.clone()))
            }),
            _ => None,
        };
        let may_forget =
            matches!(command, Command::Join(_) | Command::Lose(..) | Command::Leave(..));
        let outcome = Arc::make_mut(&mut self.mesh).apply(command);
        if let Some((program, boundary)) = pending.filter(|_| outcome.is_ok()) {
            self.inputs.entry(program).or_default().push(0, StoredFeed::Inline(boundary));
        }
        self.inputs.retain(|id, input| {
            let Some(program) = self.mesh.programs.get(id) else { return false };
            match &program.checkpoint {
                _ if program.failure.is_some() => input.drop_before(u64::MAX, &[]),
                Some(checkpoint) => input.drop_before(checkpoint.feeds, &checkpoint.waiting),
                None => {}
            }
            if may_forget {
                input
                    .blobs_mut()
                    .for_each(|it| it.holders.retain(|&id| self.mesh.member(id).is_some()));
            }
            true
        });
        outcome
    }
}
