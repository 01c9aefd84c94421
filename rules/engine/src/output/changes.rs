//! Changes to memory, as they travel between actors.

use rete_program::TemplateId;
use rete_value::Value;
use rete_value::pack::{self, packed};
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    /// The fact enters unless an equal one is in memory.
    Assert,
    /// The fact enters in any case.
    Occur,
    /// The newest equal fact leaves. If its template has a key, a void value equals any.
    Retract,
    /// The partial match with this identity leaves.
    Withdraw,
    /// The clock starts. It has no template and no values.
    Start,
    /// The event of this step is late. It has no template and no values.
    Late,
    /// Like `Assert`, and a `Sweep` of this step spares the fact.
    Renew,
    /// All facts of the template leave that this step has not renewed. It has no values.
    Sweep,
    /// No event will be retracted from now on. It has no template and no values.
    AppendOnly,
}

impl ChangeKind {
    /// Whether it tells of its step, and not of a fact.
    #[inline]
    pub fn is_signal(self) -> bool {
        matches!(self, Self::Start | Self::Late | Self::Sweep | Self::AppendOnly)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub stamp: Stamp,
    pub kind: ChangeKind,
    pub template: TemplateId,
    pub len: u32,
}

packed!(
    enum ChangeKind {
        Assert = 0,
        Occur = 1,
        Retract = 2,
        Withdraw = 3,
        Start = 4,
        Late = 5,
        Renew = 6,
        Sweep = 7,
        AppendOnly = 8,
    }
);

packed!(struct Change { stamp, kind, template, len });

/// A batch of changes to memory, in the order of their stamps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    #[serde(with = "pack::list")]
    pub heads: Vec<Change>,
    #[serde(with = "pack::list")]
    pub values: Vec<Value>,
    /// How many events were lost from it on the way.
    pub lost: u64,
    /// For those whose order can show in the output: the index, and its [`super::Position`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    positions: Vec<(usize, ByteBuf)>,
}

impl Changes {
    /// The `values` are those of each head in turn.
    pub fn new(heads: Vec<Change>, values: Vec<Value>) -> Self {
        Self { heads, values, ..Self::default() }
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        stamp: Stamp,
        kind: ChangeKind,
        template: TemplateId,
        row: impl IntoIterator<Item = Value>,
    ) {
        let before = self.values.len();
        self.values.extend(row);
        self.heads.push(Change { stamp, kind, template, len: (self.values.len() - before) as u32 });
    }

    /// Gives the last change a position, unless that is empty.
    #[inline]
    pub fn place_last(&mut self, position: &[u8]) {
        if !position.is_empty() {
            self.positions.push((self.heads.len() - 1, position.to_vec().into()));
        }
    }

    /// The position of the change with this index. It is empty if it has none.
    #[inline]
    pub fn position(&self, index: usize) -> &[u8] {
        position(&self.positions, index)
    }

    /// The values and the position of the change after the first `skipped.0`, which have `skipped.1` values.
    #[inline(always)]
    pub fn take(&mut self, (index, values): (usize, usize)) -> (&mut [Value], &[u8]) {
        (
            &mut self.values[values..][..self.heads[index].len as usize],
            position(&self.positions, index),
        )
    }

    /// The changes after the first `skipped.0`, which have `skipped.1` values.
    pub fn after(&self, skipped: (usize, usize)) -> impl Iterator<Item = (&Change, &[Value])> {
        let mut rest = &self.values[skipped.1..];
        self.heads[skipped.0..]
            .iter()
            .map_while(move |head| Some((head, rest.split_off(..head.len as usize)?)))
    }

    /// Takes out the changes before `stamp`.
    pub fn drop_before(&mut self, stamp: Stamp) {
        let count = self.heads.partition_point(|head| head.stamp < stamp);
        self.values.drain(..self.heads.drain(..count).map(|head| head.len as usize).sum::<usize>());
        self.positions.retain(|(index, _)| *index >= count);
        self.positions.iter_mut().for_each(|(index, _)| *index -= count);
    }

    /// Up to `count` changes, of which the first is `distance` behind the one at this place.
    #[inline]
    pub(crate) fn upcoming(
        &self,
        (at, values): (usize, usize),
        distance: usize,
        count: usize,
    ) -> Upcoming<'_> {
        let (passed, rest) = self.heads[at..].split_at(distance.min(self.heads.len() - at));
        let values = values + passed.iter().map(|head| head.len as usize).sum::<usize>();
        Upcoming { heads: rest[..count.min(rest.len())].iter(), values: &self.values[values..] }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.heads) + size_of_val(&*self.values) + size_of_val(&*self.positions)
    }
}

#[inline(always)]
fn position(all: &[(usize, ByteBuf)], index: usize) -> &[u8] {
    all.binary_search_by_key(&index, |(index, _)| *index).map_or(&[], |at| &all[at].1)
}

/// The template and the values of each of some changes. Those without values are left out.
#[derive(Clone)]
pub(crate) struct Upcoming<'c> {
    heads: std::slice::Iter<'c, Change>,
    values: &'c [Value],
}

impl<'c> Iterator for Upcoming<'c> {
    type Item = (TemplateId, &'c [Value]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let head = self.heads.find(|head| head.len > 0)?;
        Some((head.template, self.values.split_off(..head.len as usize)?))
    }
}
