//! The messages of the HTTP API, shared by the peer and its client.

mod dead_letters;
mod deployment;
mod status;

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use rete_dataflow::{Clock, Report, Spec, Tally};
use rete_protocol::ProgramId;
use rete_protocol::bookmarks::{Bookmark, BookmarkUpdate};
use rete_protocol::state::Delivery;
use serde::{Deserialize, Serialize};
use ureq::http::Uri;

pub use dead_letters::{Affected, DeadLetterPage};
pub use deployment::{Amendment, Connected, Deployment, Setting};
pub use status::{
    ActorStatus, ConnectorStatus, Health, MoveTiming, PeerStatus, ProgramStatus, RuleMemory,
    SourceStatus, Status,
};

/// How long a request waits for news before it is answered without.
pub const POLL: Duration = Duration::from_secs(1);

/// Why a program that may lose events takes no request that waits.
pub const NO_DECISIONS: &str = "a program with best-effort delivery gives no decisions, as a recovery could change them; deploy it with --delivery confirmed";

/// What a client with the token that can only read is told of any other request.
pub const READ_ONLY: &str = "this token can only read; use the one that `rete token` prints";

/// The most bytes in a chunk of a backup, and in the description of its programs.
pub const MAX_BACKUP_PIECE: usize = 2 << 30;

/// The header in which a client may name its mesh, so that a peer of another one refuses it.
pub const MESH_HEADER: &str = "rete-mesh";

/// How long a connection may take to bring the whole head of its next request.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

const LONGEST_NAME: usize = 64;

/// Checks the name of a peer or a program.
pub fn parse_name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if (1..=LONGEST_NAME).contains(&text.chars().count()) && text.chars().all(allowed) {
        Ok(text.into())
    } else {
        Err(format!("a name is 1 to {LONGEST_NAME} letters, digits, `-`, `_` or `.`"))
    }
}

/// A hint to put after a message about a wrong name, if one of the `known` names is near it.
pub fn suggestion<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> String {
    let near = rete_dataflow::nearest(wrong, known);
    near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// In a mesh of this many peers, the one with a program's output takes no batches of its input in.
pub const SPARE_OUTPUT_FROM: usize = 4;

/// Whether the host of a URL is this machine, whichever that is.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Whether a URL means another peer on each machine.
pub fn is_loopback_url(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback_host))
}

/// Whether the peers with these addresses seem to run on one machine.
pub fn shares_machine(one: &str, other: &str) -> bool {
    remote_host(one) == remote_host(other)
}

/// The host in a peer's address, unless that is loopback.
pub fn remote_host(address: &str) -> Option<&str> {
    address.split('/').nth(2).filter(|host| !is_loopback_host(host))
}

/// The JSON response to `GET /invite`.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    /// The shell command with which a peer joins. It holds the mesh key, if there is one.
    pub command: String,
    /// Whether it works only on the mesh's own machine.
    pub loopback_only: bool,
}

/// How long a peer works on a request of this size before it says that it is busy.
pub fn allowance(bytes: usize) -> Duration {
    2 * POLL + Duration::from_micros(bytes as u64 / 2)
}

/// The JSON body of `PUT /runs/TICKET`.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunRequest {
    /// The rules and options.
    pub spec: Spec,
    /// A first placement by hand.
    pub place: Option<PlaceFile>,
    /// How channels between peers treat loss.
    #[serde(default)]
    pub delivery: Delivery,
}

/// The file behind `--place`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlaceFile {
    /// Its path, for error messages.
    pub path: String,
    /// Its contents.
    pub text: String,
}

/// The JSON response to `GET /programs/NAME`.
#[derive(Serialize, Deserialize)]
pub struct Deployed {
    /// The ticket of its present rules.
    pub ticket: u64,
    /// Those rules, and its options.
    pub spec: Spec,
    /// How channels between peers treat loss.
    pub delivery: Delivery,
    /// Its subscriptions and sinks.
    pub connectors: Connected,
    /// How many feeds it has had.
    pub feeds: u64,
    /// How far the senders have got that have not finished, each with its number.
    pub bookmarks: Vec<(u64, Bookmark)>,
}

/// The framed body of `POST .../feeds`. The JSON response is how many feeds the program has had.
#[derive(Clone, Serialize, Deserialize)]
pub struct Feeds {
    /// The ticket of the rules that they are encoded for.
    pub ticket: u64,
    /// A random number that the sender keeps to.
    pub feeder: u64,
    /// The sender's own number for the first of them, from 0.
    pub first: u64,
    /// The encoded feeds.
    pub feeds: Vec<Bytes>,
    /// What they do to the bookmarks.
    pub bookmark_update: Option<BookmarkUpdate>,
    /// How they are sent.
    #[serde(default)]
    pub posting: Posting,
}

/// How a sender posts its batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Posting {
    /// Whether the batch before this one may still be on its way.
    pub follows: bool,
    /// Over how many peers it spreads them.
    pub peers: usize,
}

impl Feeds {
    /// Its [payloads](rete_protocol::frame::Payloads).
    pub fn payloads(&mut self) -> Vec<&mut Bytes> {
        self.feeds.iter_mut().collect()
    }

    /// One feed with the sender's number `first`.
    pub fn single(ticket: u64, feeder: u64, first: u64, feed: Bytes) -> Self {
        Self {
            ticket,
            feeder,
            first,
            feeds: vec![feed],
            bookmark_update: None,
            posting: Posting::default(),
        }
    }
}

/// A place in a program's output; see [`rete_dataflow::Tally`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Pieces of output.
    pub lines: u64,
    /// The items among them, which is the id of the latest.
    pub items: u64,
    /// Rejected records.
    pub rejects: u64,
    /// Feeds that have had all their effects.
    pub passed: u64,
}

impl Cursor {
    /// Where a report ends.
    pub fn after(report: &Report) -> Self {
        let Tally { lines, items, rejects, .. } = report.tally;
        Self { lines, items, rejects, passed: report.passed }
    }

    /// The place of a reader who wants only the items after this one.
    pub fn after_item(items: u64) -> Self {
        Self { items, lines: u64::MAX, rejects: u64::MAX, passed: u64::MAX }
    }

    /// Whether a reader who is here has all up to `other`.
    pub fn has_passed(&self, other: &Self) -> bool {
        self.and(*other) == *self
    }

    /// The place of a reader who has all up to here and up to `other`.
    pub fn and(self, other: Self) -> Self {
        Self {
            lines: self.lines.max(other.lines),
            items: self.items.max(other.items),
            rejects: self.rejects.max(other.rejects),
            passed: self.passed.max(other.passed),
        }
    }
}

/// Which reports a reader wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wanted {
    /// All.
    #[default]
    All,
    /// Those with rejects.
    Rejects,
    /// Those with rejects or receipts for the feeds that have not passed the cursor.
    Receipts,
    /// None: it only asks where the output stands.
    Nothing,
}

/// The query of `GET .../reports`: a [`Cursor`], and what is wanted after it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    lines: u64,
    items: u64,
    /// The rejects that the reader has.
    pub rejects: u64,
    passed: u64,
    /// What it wants.
    pub wanted: Wanted,
    /// How many of its requests for this have come to nothing. A report may be very large, so each
    /// makes the peer try for longer.
    pub tries: u32,
    /// Whether to answer even if there is no news.
    pub at_once: bool,
}

impl Reading {
    /// A first try.
    pub fn new(Cursor { lines, items, rejects, passed }: Cursor, wanted: Wanted) -> Self {
        Self { lines, items, rejects, passed, wanted, tries: 0, at_once: false }
    }

    /// The same, to be answered even if there is no news.
    pub fn at_once(self) -> Self {
        Self { at_once: true, ..self }
    }

    /// Where the reader is.
    pub fn cursor(&self) -> Cursor {
        Cursor { lines: self.lines, items: self.items, rejects: self.rejects, passed: self.passed }
    }

    /// Itself, as it stands in a URL.
    pub fn query(&self) -> String {
        let Self { lines, items, rejects, passed, wanted, tries, at_once } = self;
        format!(
            "lines={lines}&items={items}&rejects={rejects}&passed={passed}&wanted={wanted:?}&tries={tries}\
             &at_once={at_once}"
        )
    }

    /// How long a peer works on this request before it says that it is busy.
    pub fn patience(&self) -> Duration {
        2 * POLL * (1 + self.tries.saturating_sub(2).min(16))
    }
}

/// Some of a program's output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    /// Encoded reports. The first may repeat some of what the reader has.
    pub reports: Vec<Bytes>,
    /// Where the output that is still kept begins.
    pub start: Cursor,
    /// Where to go on from.
    pub end: Cursor,
    /// With [`Wanted::Receipts`], where the clock stands.
    pub clock: Clock,
}

/// The framed response to `GET .../reports`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reports {
    /// The program. Another that is deployed under its name after it has another id.
    pub program: ProgramId,
    /// Its output.
    pub excerpt: Excerpt,
    /// The URLs of the live peers, any of which can take over from this one.
    pub endpoints: Vec<String>,
    /// The URL of the peer that has the output, and so has work that no other has.
    pub holder: Option<String>,
}

impl Reports {
    /// Its [payloads](rete_protocol::frame::Payloads).
    pub fn payloads(&mut self) -> Vec<&mut Bytes> {
        self.excerpt.reports.iter_mut().collect()
    }
}

/// The JSON body of `POST /moves`.
#[derive(Debug, Serialize, Deserialize)]
pub struct MoveRequest {
    /// The actor, as a [`Status`] names it.
    pub actor: String,
    /// The peer that is to hold it.
    pub peer: String,
}

/// The JSON body of `POST /leaves`.
#[derive(Debug, Serialize, Deserialize)]
pub struct LeaveRequest {
    /// The peer that is to go.
    pub peer: String,
    /// Whether to go on without it at once, as after a crash.
    #[serde(default)]
    pub force: bool,
}

/// The JSON response to a move or a leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Progress {
    /// It has happened.
    Done,
    /// It is under way; ask again.
    Pending,
}

/// Why a request was not served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The request was at fault. Status 400.
    #[error("{0}")]
    Input(String),
    /// It names something that the mesh does not have. Status 404.
    #[error("{0}")]
    Unknown(String),
    /// Its feeds are encoded for rules that have been replaced. Status 409.
    #[error("{0}")]
    Outdated(String),
    /// It would lose something, and is not forced. Status 409.
    #[error("{0}")]
    Lossy(String),
    /// Its body comes to more than a limit. Status 413.
    #[error("{0}")]
    TooLarge(String),
    /// The program cannot go on. Status 410.
    #[error("{0}")]
    Failed(String),
    /// It may succeed later, or through another peer. Status 503.
    #[error("{0}")]
    Busy(String),
}

/// The JSON body of every response with an error status.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    /// What went wrong.
    pub error: String,
}

/// The most matches that a query lists, and how many it lists unless told.
pub const MAX_ROWS: usize = 100_000;
/// See [`MAX_ROWS`].
pub const USUAL_ROWS: usize = 100;

/// What can be asked about a deployed program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// What matches these conditions? The answer lists at most so many matches.
    Query(String, usize),
    /// What lies behind the item of output with this id?
    Why(u64),
    /// At which condition does this rule run out of matches?
    WhyNot(String),
}

/// All that a replay of the history can answer.
#[derive(Clone, Serialize, Deserialize)]
pub enum Inquiry {
    /// One that has a command of its own.
    Question(Question),
    /// How often has each rule fired lately, and at what cost?
    Profile,
    /// What would these rules have put out?
    WhatIf(Box<Spec>),
}
