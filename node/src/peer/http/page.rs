//! The files of the dashboard, which are built in.

use axum::extract::{Path, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::request::ErrorResponse;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/page");
const INDEX: &str = "index.html";

/// Only this peer's own files and routes. Trusted types make the browser refuse to parse any string
/// as markup, so that a slip in a script cannot run what a user has written.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

fn find(name: &str) -> Option<Response> {
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Some((headers, FILES.get_file(name)?.contents()).into_response())
}

/// The file that a request asks for, if it asks for one.
pub(super) fn asked_for(request: &Request) -> Option<Response> {
    let path = request.uri().path();
    let name = if path == "/" { INDEX } else { path.strip_prefix("/page/")? };
    find(name).filter(|_| request.method() == Method::GET)
}

pub(super) async fn index() -> Result<Response, ErrorResponse> {
    file(Path(INDEX.into())).await
}

pub(super) async fn file(Path(name): Path<String>) -> Result<Response, ErrorResponse> {
    find(&name)
        .ok_or_else(|| ErrorResponse(StatusCode::NOT_FOUND, "the page has no such file".into()))
}
