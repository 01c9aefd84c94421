//! The answers of `/programs/NAME/dead-letters`.

use serde::{Deserialize, Serialize};

use crate::connect::Undelivered;

/// The JSON response to `GET`.
#[derive(Serialize, Deserialize)]
pub struct DeadLetterPage {
    /// Some of them, oldest first. There are no more if it is empty.
    pub items: Vec<Undelivered>,
    /// The `from` of the next request.
    pub next: u64,
}

/// The JSON response to `POST` and `DELETE`.
#[derive(Serialize, Deserialize)]
pub struct Affected {
    /// How many are being sent again, or have been removed.
    pub count: usize,
}
