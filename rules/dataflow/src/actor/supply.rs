//! Input that actors fetch from their host: feeds for the gate, and shares of them for the matchers.

use super::outline::{OUTLINE, rank};
use super::{Actor, Feed, Message, Role, WireError, share, wire};

/// What an actor needs to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Want {
    /// The number of a feed, counted from 0.
    pub feed: u64,
    /// The [`FeedPart::number`](super::FeedPart::number) of the part that will do, if any will.
    pub part: Option<u64>,
}

impl Want {
    /// Whether it is the gate's part that will do.
    pub fn is_outline(self) -> bool {
        self.part == Some(OUTLINE)
    }
}

/// What a host gives for a [`Want`].
#[derive(Clone, Copy)]
pub enum Supply<'a> {
    /// The encoded feed, and the wall time at which it came. That will always do.
    Whole(i64, &'a [u8]),
    /// The part that was named.
    Part(&'a [u8]),
}

impl Actor {
    /// For a gate that has nothing left to send, the next feed. For a matcher, a share that it waits for.
    pub fn want(&self) -> Option<Want> {
        let (feed, part) = match &self.role {
            Role::Gate(gate) => (gate.wanted_feed()?, Some(OUTLINE).filter(|_| !gate.wants_whole)),
            Role::Matcher(it) => {
                (it.wanted_share(&self.plan, self.id)?, self.plan.shard_id(self.id))
            }
            Role::Output(_) => return None,
        };
        // A barrier that has come stands before the next feed.
        (self.id != super::ActorId::GATE || self.alignment.is_empty())
            .then_some(Want { feed, part })
    }

    /// Takes what it [wants](Self::want). It may want more after that.
    pub fn supply(&mut self, supply: Supply) -> Result<(), WireError> {
        let Some(Want { feed: number, .. }) = self.want() else { return Ok(()) };
        let whole = |arrived, bytes| read_feed(&self.plan, arrived, bytes);
        match (&mut self.role, supply) {
            (Role::Gate(gate), Supply::Whole(arrived, bytes)) => {
                _ = gate.receive(whole(arrived, bytes)?)
            }
            (Role::Gate(gate), Supply::Part(bytes)) => {
                let (head, outline) = wire::decode(wire::MESSAGE_VERSION, bytes)?;
                gate.receive_outline(head, outline);
            }
            (Role::Matcher(matcher), Supply::Whole(arrived, bytes)) => {
                let feed = whole(arrived, bytes)?;
                let (events, _) = rank(&self.plan, &feed).ok_or_else(misfit)?;
                let own = share::of_all(&self.plan, &events).swap_remove(self.id.0 as usize);
                matcher.take_shares((&self.plan, self.id), Some((number, own)))?;
            }
            (Role::Matcher(matcher), Supply::Part(bytes)) => {
                matcher.take_shares((&self.plan, self.id), Some((number, bytes.into())))?;
            }
            (Role::Output(_), _) => {}
        }
        Ok(())
    }

    /// Gives a gate the whole of one of its [`Part::waiting`](super::Part::waiting) feeds. Once it has all, a
    /// checkpoint with it needs nothing else.
    pub fn take_in(&mut self, number: u64, arrived: i64, bytes: &[u8]) -> Result<(), WireError> {
        let Role::Gate(gate) = &mut self.role else { return Err(misfit()) };
        gate.take_in(&self.plan, number, read_feed(&self.plan, arrived, bytes)?)
            .then_some(())
            .ok_or_else(misfit)
    }
}

fn read_feed(plan: &crate::plan::Plan, arrived: i64, bytes: &[u8]) -> Result<Feed, WireError> {
    let Message::Feed(feed) = Message::decode(bytes, plan)? else { return Err(misfit()) };
    Ok(Feed { arrived, ..feed })
}

fn misfit() -> WireError {
    WireError::Malformed("it is not the feed that was asked for".into())
}
