//! A deployed program's dead letters, seen from a client.

use serde::de::DeserializeOwned;
use ureq::http::Method;

use super::streams::from_json;
use super::{GRACE, Program};
use crate::api::{Affected, ApiError, DeadLetterPage, POLL};

impl Program {
    /// Some of those that follow `from`, which is 0 or the `next` of a page. `id` picks one item.
    pub fn dead_letters(&self, from: u64, id: Option<u64>) -> Result<DeadLetterPage, ApiError> {
        self.call_dead_letters(&Method::GET, from, id)
    }

    /// Has them sent again. Gives how many.
    pub fn resend_dead_letters(&self, id: Option<u64>) -> Result<usize, ApiError> {
        self.call_dead_letters(&Method::POST, 0, id).map(|Affected { count }| count)
    }

    /// Removes them. Gives how many.
    pub fn discard_dead_letters(&self, id: Option<u64>) -> Result<usize, ApiError> {
        self.call_dead_letters(&Method::DELETE, 0, id).map(|Affected { count }| count)
    }

    fn call_dead_letters<T: DeserializeOwned>(
        &self,
        method: &Method,
        from: u64,
        id: Option<u64>,
    ) -> Result<T, ApiError> {
        let query = [("from", Some(from).filter(|&it| it > 0)), ("id", id)];
        let query = query.into_iter().filter_map(|(name, it)| Some(format!("{name}={}", it?)));
        let route = format!("/dead-letters?{}", Vec::from_iter(query).join("&"));
        from_json(&self.call(method, &route, 2 * POLL + GRACE)?)
    }
}
