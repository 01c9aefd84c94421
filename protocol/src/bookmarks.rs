//! How far each sender has got that has not finished, so that it can go on there after it was killed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::state::{Outcome, Refusal};

/// The most bookmarks of one program. The one that has stood still for longest goes first.
pub const MAX_BOOKMARKS: usize = 256;
/// The most digests in one: one for each doubling of the count of records, and the last.
pub const MAX_DIGESTS: usize = 65;

/// What one sender has stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// A hash of the names of its files, if its records alone do not tell its input from another.
    pub files: Option<u64>,
    /// Counts of records, each with a hash of that many of its first. The last count is that of all.
    pub digests: Vec<(u64, u64)>,
}

impl Bookmark {
    /// How many records are stored.
    pub fn records(&self) -> u64 {
        self.digests.last().map_or(0, |&(records, _)| records)
    }
}

/// What a batch does to the bookmarks, in one step with storing its feeds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BookmarkUpdate {
    /// Its feeder has got this far.
    Keep(Bookmark),
    /// Another feeder goes on from a bookmark, if that has not moved.
    TakeOver {
        /// The feeder that has left it, and may store no more.
        from: u64,
        /// Its [`Bookmark::records`].
        records: u64,
        /// The feeder that has it from now on.
        #[serde(rename = "heir")]
        successor: u64,
    },
    /// This feeder has finished, so its input counts again if it is sent again.
    Finish(u64),
}

/// The bookmarks of one program by feeder, each with where the input ended when it last moved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmarks(BTreeMap<u64, (u64, Bookmark)>);

impl Bookmarks {
    /// Each with its feeder.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Bookmark)> {
        self.0.iter().map(|(&feeder, (_, bookmark))| (feeder, bookmark))
    }

    /// Applies what a batch of `feeder` brings, when the input ends at `end`.
    pub(crate) fn apply(
        &mut self,
        feeder: u64,
        bookmark_update: BookmarkUpdate,
        end: u64,
    ) -> Outcome {
        let (owner, mut bookmark) = match bookmark_update {
            BookmarkUpdate::Keep(bookmark) => (feeder, bookmark),
            BookmarkUpdate::TakeOver { from, records, successor } => {
                let (_, left) = self.0.get(&from).ok_or(Refusal::Overtaken)?;
                let left = Some(left.clone()).filter(|it| it.records() == records);
                let bookmark = left.ok_or(Refusal::Overtaken)?;
                self.0.remove(&from);
                (successor, bookmark)
            }
            BookmarkUpdate::Finish(feeder) => {
                self.0.remove(&feeder);
                return Ok(());
            }
        };
        bookmark.digests.drain(..bookmark.digests.len().saturating_sub(MAX_DIGESTS));
        self.0.insert(owner, (end, bookmark));
        if self.0.len() > MAX_BOOKMARKS
            && let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, (moved, _))| *moved)
        {
            self.0.remove(&oldest);
        }
        Ok(())
    }
}
