//! Reading a request, and refusing one.

use std::time::Duration;

use axum::Json;
use axum::body::{Bytes, to_bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::api::{ApiError, Problem};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// An error status, with its reason.
pub(super) struct ErrorResponse(pub StatusCode, pub String);

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        (self.0, Json(Problem { error: self.1 })).into_response()
    }
}

impl From<ApiError> for ErrorResponse {
    fn from(error: ApiError) -> Self {
        let status = match error {
            ApiError::Input(_) => StatusCode::BAD_REQUEST,
            ApiError::Unknown(_) => StatusCode::NOT_FOUND,
            ApiError::Outdated(_) | ApiError::Lossy(_) => StatusCode::CONFLICT,
            ApiError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            ApiError::Failed(_) => StatusCode::GONE,
            ApiError::Busy(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl From<QueryRejection> for ErrorResponse {
    fn from(rejection: QueryRejection) -> Self {
        Self(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

/// The query of a request, or why it is wrong.
pub(super) type QueryResult<T> = Result<Query<T>, QueryRejection>;

pub(super) async fn read_body(request: Request, limit: usize) -> Result<Bytes, ErrorResponse> {
    let too_large = || {
        let reason = format!("the request is over the limit of {} MiB", limit >> 20);
        ErrorResponse(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let length = request.headers().get(CONTENT_LENGTH);
    if length.and_then(|length| length.to_str().ok()?.parse().ok()) > Some(limit) {
        return Err(too_large());
    }
    match timeout(BODY_TIMEOUT, to_bytes(request.into_body(), limit)).await {
        // The only other cause is a broken connection, on which no answer is read.
        Ok(body) => body.map_err(|_| too_large()),
        Err(_) => {
            Err(ErrorResponse(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into()))
        }
    }
}

pub(super) async fn read_json<T: DeserializeOwned>(
    request: Request,
    limit: usize,
    what: &str,
) -> Result<T, ErrorResponse> {
    serde_json::from_slice(&read_body(request, limit).await?).map_err(|error| {
        ErrorResponse(
            StatusCode::BAD_REQUEST,
            format!("the body does not describe {what}: {error}"),
        )
    })
}
