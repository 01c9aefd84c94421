//! Messages and saved state as bytes: a version, then CBOR.

use rete_program::{TemplateId, TemplateKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ChangeKind, Changes, Message};
use crate::plan::Plan;

/// The first byte of every message, and of every saved actor.
pub(super) const MESSAGE_VERSION: u8 = 1;
pub(super) const ACTOR_VERSION: u8 = 2;

/// Why a message or a saved actor was refused.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    /// Another version wrote it.
    #[error(
        "the data has format version {0}, which this build does not read; run the same version of rete everywhere"
    )]
    Version(u8),
    /// It is damaged, or belongs to another program.
    #[error("the data is malformed: {0}")]
    Malformed(String),
    /// The plan has no channel for it.
    #[error("actor {to} takes no such message from actor {from}")]
    Misdirected {
        /// The sender.
        from: u32,
        /// The receiver.
        to: u32,
    },
}

pub(super) fn encode(version: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![version];
    ciborium::into_writer(value, &mut bytes).expect("writing to memory does not fail");
    bytes
}

pub(super) fn decode<T: DeserializeOwned>(version: u8, bytes: &[u8]) -> Result<T, WireError> {
    match bytes.split_first() {
        Some((&first, body)) if first == version => {
            ciborium::from_reader(body).map_err(|error| WireError::Malformed(error.to_string()))
        }
        Some((&other, _)) => Err(WireError::Version(other)),
        None => Err(WireError::Malformed("it is empty".to_owned())),
    }
}

/// Whether rows of these templates and lengths are well formed and use up `values` values.
fn rows_fit(
    plan: &Plan,
    rows: impl Iterator<Item = (TemplateId, u32)>,
    values: usize,
    from_outside: bool,
) -> bool {
    let fits = |(id, len): (TemplateId, u32)| {
        let template = plan.program.templates.get(id as usize)?;
        let fits = match template.kind {
            TemplateKind::Slots => len as usize == template.slots.len(),
            TemplateKind::Ordered => len as usize <= rete_value::MAX_FIELDS,
            TemplateKind::Partial => !from_outside && len > 0,
            TemplateKind::Hidden => false,
        };
        fits.then_some(len as usize)
    };
    rows.map(fits).sum::<Option<usize>>() == Some(values)
}

fn changes_fit(plan: &Plan, changes: &Changes) -> bool {
    let facts = changes.heads.iter().filter(|c| !c.kind.is_signal() || c.len > 0);
    let partial = |id| plan.program.template(id).kind == TemplateKind::Partial;
    rows_fit(plan, facts.map(|c| (c.template, c.len)), changes.values.len(), false)
        && changes.heads.iter().all(|c| c.kind != ChangeKind::Withdraw || partial(c.template))
}

impl super::Feed {
    /// The bytes of a [`Message::Feed`] with it.
    pub fn encode(&self) -> Vec<u8> {
        #[derive(Serialize)]
        enum Borrowed<'a> {
            Feed(&'a super::Feed),
        }
        encode(MESSAGE_VERSION, &Borrowed::Feed(self))
    }
}

impl super::Report {
    /// Reads an encoded [`Message::Report`], which needs no plan.
    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        match decode(MESSAGE_VERSION, bytes)? {
            Message::Report(report) if report.lines.iter().count() == report.lines.heads.len() => {
                Ok(report)
            }
            _ => Err(WireError::Malformed("it is no report".to_owned())),
        }
    }
}

impl Message {
    /// The message as bytes.
    pub fn encode(&self) -> Vec<u8> {
        encode(MESSAGE_VERSION, self)
    }

    /// Reads a message, and checks that its facts have the shapes of `plan`.
    pub fn decode(bytes: &[u8], plan: &Plan) -> Result<Self, WireError> {
        let message = decode(MESSAGE_VERSION, bytes)?;
        let fits = match &message {
            Self::Feed(feed) => rows_fit(
                plan,
                feed.records.iter().map(|r| (r.template, r.len)),
                feed.values.len(),
                true,
            ),
            Self::Changes(changes, _) | Self::Spans(changes, ..) => changes_fit(plan, changes),
            Self::Progress(progress) => progress.relayed.iter().all(|it| changes_fit(plan, &it.1)),
            Self::Lines(lines, _) => {
                lines.placed().count() == lines.heads.len()
                    && lines.relayed.iter().all(|it| changes_fit(plan, &it.1))
            }
            Self::Report(report) => report.lines.iter().count() == report.lines.heads.len(),
            Self::Credit(..) | Self::Barrier(_) => true,
        };
        fits.then_some(message)
            .ok_or_else(|| WireError::Malformed("its facts do not fit the program".to_owned()))
    }
}
