//! The requests that carry a program's input and output.

use std::sync::Arc;
use std::time::Duration;

use rete_dataflow::{Feed, Report};
use rete_protocol::bookmarks::BookmarkUpdate;
use rete_protocol::frame::{self, MAX_FRAME};
use rete_protocol::replicated::MAX_BATCH;
use rete_protocol::state::{MAX_SPEC, Refusal};
use serde::de::DeserializeOwned;
use ureq::http::Method;

use super::posting::Place;
use super::{Call, Client, GRACE};
use crate::Failure;
use crate::api::{ApiError, Feeds, Posting, Reading, Reports, SPARE_OUTPUT_FROM, allowance};

/// Long enough to compile the largest rules, and to carry a large state over to them.
const DEPLOY_TIMEOUT: Duration = Duration::from_secs(120);
/// One program of a mesh.
#[derive(Clone)]
pub struct Link {
    pub client: Arc<Client>,
    /// The start of the paths of its routes.
    pub path: String,
}

pub fn unreadable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::Failed(format!("cannot read the peer's answer: {cause}"))
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(unreadable)
}

impl Client {
    /// Sends rules to `path`, and gives the answer.
    pub(super) fn put_rules(
        &self,
        path: &str,
        spec: &rete_dataflow::Spec,
        request: &impl serde::Serialize,
    ) -> Result<Vec<u8>, Failure> {
        // The peer would refuse it in mid-upload, which looks like a broken connection from here.
        if spec.bytes() > MAX_SPEC {
            return Err(Failure::Input(Refusal::SpecTooLarge.to_string()));
        }
        if let Some(problem) = self.status.problem.as_ref().filter(|_| !self.status.majority) {
            return Err(Failure::Mesh(problem.clone()));
        }
        let json = serde_json::to_vec(request).map_err(|it| Failure::Input(it.to_string()))?;
        self.request(&Method::PUT, path, &json, DEPLOY_TIMEOUT).map_err(super::deployed::refusal)
    }
}

impl Link {
    /// Has feeds stored, and gives how many the program has had from all senders.
    pub fn post<'a>(
        &self,
        ticket: u64,
        feeder: u64,
        place: Place,
        feeds: impl Iterator<Item = &'a Feed>,
        bookmark_update: Option<BookmarkUpdate>,
    ) -> Result<u64, ApiError> {
        let (url, peers) = self.client.next_in_turn();
        let feeds = feeds.map(|feed| feed.encode().into()).collect();
        let posting = Posting { follows: place.follows(), peers };
        let feeds = Feeds { ticket, feeder, first: place.first, feeds, bookmark_update, posting };
        let body = frame::encode(feeds, Feeds::payloads);
        if body.len() > MAX_BATCH - MAX_FRAME {
            return Err(ApiError::Input(format!(
                "one batch of input is over {} MiB, which a mesh cannot take; make its records smaller",
                MAX_BATCH >> 20
            )));
        }
        let (path, timeout) = (format!("{}/feeds", self.path), allowance(body.len()) + GRACE);
        let call = |tries| {
            if tries > 0 {
                place.fall_back();
            }
            Call { method: Method::POST, path: path.clone(), body: &body, timeout }
        };
        let spread = url.filter(|_| place.is_large).map(|url| self.client.try_at(&url, &call(0)));
        let failed = u32::from(spread.is_some());
        let retry = || self.client.call_with_retries(|tries| call(failed + tries));
        from_json(&spread.flatten().map_or_else(retry, Ok)?)
    }

    /// The next output, and its reports decoded. There may be none.
    pub fn read(&self, reading: Reading) -> Result<(Reports, Vec<Report>), ApiError> {
        let body = self.client.call_with_retries(|tries| {
            let mut reading = reading;
            reading.tries = tries;
            let path = format!("{}/reports?{}", self.path, reading.query());
            Call { method: Method::GET, path, body: &[], timeout: reading.patience() + GRACE }
        })?;
        let answer = frame::decode(&body, Reports::payloads).map_err(unreadable)?;
        self.client.learn(answer.endpoints.iter());
        let is_spared = |url: &String| {
            answer.endpoints.len() >= SPARE_OUTPUT_FROM && answer.holder.as_ref() == Some(url)
        };
        self.client.spread_over(answer.endpoints.iter().filter(|url| !is_spared(url)));
        let reports = answer.excerpt.reports.iter().map(|bytes| Report::decode(bytes));
        let reports = reports.collect::<Result<_, _>>().map_err(unreadable)?;
        Ok((answer, reports))
    }
}
