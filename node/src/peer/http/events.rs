//! A program's output as server-sent events.

use std::convert::Infallible;

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use rete_protocol::ProgramId;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::output::{Page, PageQuery};
use super::request::ErrorResponse;
use super::server::HttpServer;
use crate::api::{ApiError, Problem, Wanted};
use crate::peer::connectors::identity;

/// Half of all connections, so that other requests still get in.
const MAX_STREAMS: usize = 128;
static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

struct Follower {
    server: HttpServer,
    name: String,
    program: ProgramId,
    /// The id after which it goes on.
    from: u64,
    _permit: SemaphorePermit<'static>,
}

pub(super) fn are_wanted(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|it| it.to_str().ok());
    accepted.any(|it| it.to_ascii_lowercase().contains("text/event-stream"))
}

pub(super) async fn follow(
    server: HttpServer,
    name: String,
    mut query: PageQuery,
    headers: &HeaderMap,
) -> Result<Response, ErrorResponse> {
    let mut resumed = None;
    if let Some(last) = headers.get("last-event-id").filter(|it| !it.is_empty()) {
        let last = last.to_str().unwrap_or_default().trim();
        let (stream, id) = last.split_once('-').map_or((None, last), |it| (Some(it.0), it.1));
        resumed = stream.map(String::from);
        query.from = Some(id.parse().map_err(|_| {
            ApiError::Input(
                "Last-Event-ID must be the id of an event, or of an item, such as 17".into(),
            )
        })?);
    }
    let _permit = STREAMS.try_acquire().map_err(|_| {
        ApiError::Busy(format!("this peer has {MAX_STREAMS} streams of events; ask another"))
    })?;
    let mut first = server.page(&name, query, Wanted::All).await?;
    // All the output of a program that has taken the name is new to the client.
    if resumed.is_some_and(|it| it != server.stream_of(&first)) {
        first = server.page(&name, PageQuery { from: Some(0), last: None }, Wanted::All).await?;
    }
    let follower = Follower { server, name, program: first.origin.0, from: first.next, _permit };
    let pages = stream::iter([follower.server.events(first)])
        .chain(stream::unfold(Some(follower), Follower::next));
    Ok(Sse::new(pages.flat_map(stream::iter).map(Ok::<_, Infallible>)).into_response())
}

impl Follower {
    /// The stream just ends if the mesh is busy, so that the client comes again, perhaps to another peer.
    async fn next(state: Option<Self>) -> Option<(Vec<Event>, Option<Self>)> {
        let own = state?;
        let query = PageQuery { from: Some(own.from), last: None };
        let error = match own.server.page(&own.name, query, Wanted::All).await {
            Ok(page) if page.origin.0 == own.program => {
                let from = page.next;
                return Some((own.server.events(page), Some(Self { from, ..own })));
            }
            Ok(_) => "the program has been removed, and another has its name".into(),
            Err(ApiError::Busy(_)) => return None,
            Err(error) => error.to_string(),
        };
        Some((Vec::from_iter(Event::default().event("end").json_data(Problem { error })), None))
    }
}

impl HttpServer {
    fn stream_of(&self, page: &Page) -> String {
        format!("{:016x}", identity(&self.cluster.state(), page.origin.0))
    }

    /// An empty page gives a comment, which shows both ends that the connection is alive.
    fn events(&self, page: Page) -> Vec<Event> {
        let (stream, Page { items, missed, origin: (_, ids), .. }) = (self.stream_of(&page), page);
        let gap = (missed > 0).then(|| Event::default().event("missed").data(missed.to_string()));
        let pause = items.is_empty().then(|| Event::default().comment(""));
        let items = ids
            .into_iter()
            .zip(items)
            .map(|(id, json)| Event::default().id(format!("{stream}-{id}")).data(json.get()));
        gap.into_iter().chain(items).chain(pause).collect()
    }
}
