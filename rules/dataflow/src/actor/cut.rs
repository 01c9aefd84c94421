//! Cuts an encoded feed into its outline and its shares.

use rete_value::Value;
use rete_value::pack::{Pack, Reader};
use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::outline::{OUTLINE, Outline, Outliner, rank};
use super::record::Unpacker;
use super::share::{self, Dealer};
use super::{ActorId, Feed, Message, wire};
use crate::plan::Plan;

/// A part of a feed, for one actor.
pub struct FeedPart {
    /// The gate or a matcher.
    pub actor: ActorId,
    /// What that actor asks for it by; see [`super::Want`].
    pub number: u64,
    /// For [`super::Supply::Part`].
    pub bytes: Vec<u8>,
}

/// A [`Message::Feed`] whose lists are still packed.
#[derive(Deserialize)]
enum Packed {
    Feed {
        #[serde(flatten)]
        head: Feed,
        records: ByteBuf,
        values: ByteBuf,
    },
}

/// The feed without its records, its outline, and its shares by actor.
type Cut = (Feed, Outline, Vec<Vec<u8>>);

/// Events mostly come in order. Then each is looked at once, and its bytes go to the shares as they are.
fn cut_sorted(plan: &Plan, arrived: i64, bytes: &[u8]) -> Option<Cut> {
    let Packed::Feed { head, records, values } = wire::decode(wire::MESSAGE_VERSION, bytes).ok()?;
    let (head, mut records, mut values) =
        (Feed { arrived, ..head }, Unpacker::new(&records), Reader(&values));
    let (mut outliner, mut dealer, mut row) =
        (Outliner::new(plan, &head)?, Dealer::new(plan), Vec::new());
    while let Some(record) = records.next().ok()? {
        let start = values.0;
        row.clear();
        for _ in 0..record.len {
            row.push(Value::unpack(&mut values).ok()?);
        }
        let (event, packed) =
            (outliner.note(&record, &row)?, &start[..start.len() - values.0.len()]);
        dealer.deal(&event, outliner.rank(&event)?, |share| share.extend_from_slice(packed));
    }
    Some((head, outliner.finish().filter(|_| values.0.is_empty())?, dealer.finish()))
}

fn cut_unsorted(plan: &Plan, arrived: i64, bytes: &[u8]) -> Option<Cut> {
    let Message::Feed(feed) = Message::decode(bytes, plan).ok()? else { return None };
    let feed = Feed { arrived, ..feed };
    let (events, outline) = rank(plan, &feed)?;
    let shares = share::of_all(plan, &events);
    Some((Feed { records: Vec::new(), values: Vec::new(), ..feed }, outline, shares))
}

impl FeedPart {
    /// The parts of the encoded feed that has `arrived` then, for the actors of `plan`. None unless it is sound,
    /// and has only events.
    pub fn cut(plan: &Plan, arrived: i64, bytes: &[u8]) -> Option<Vec<Self>> {
        let (head, outline, mut shares) =
            cut_sorted(plan, arrived, bytes).or_else(|| cut_unsorted(plan, arrived, bytes))?;
        let (templates, bytes) =
            (outline.templates(), wire::encode(wire::MESSAGE_VERSION, &(head, outline)));
        let readers =
            plan.units.iter().enumerate().filter(|it| plan.routes.reads_any(it.0, &templates));
        let shares = readers.flat_map(|(_, unit)| unit.actors()).filter_map(|actor| {
            let bytes = std::mem::take(&mut shares[actor.0 as usize]);
            Some(Self { actor, number: plan.shard_id(actor)?, bytes })
        });
        Some(
            [Self { actor: ActorId::GATE, number: OUTLINE, bytes }]
                .into_iter()
                .chain(shares)
                .collect(),
        )
    }
}
