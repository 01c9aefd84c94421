//! What clients can ask of any peer. The HTTP server keeps nothing for them, so they may change
//! peers at any time and repeat any request.

mod admin;
mod auth;
mod backups;
mod connectors;
mod dead_letters;
mod deploying;
mod events;
mod facts;
mod inspecting;
mod invite;
mod listener;
mod monitoring;
mod output;
mod page;
mod placement;
mod programs;
mod queries;
mod redeploy;
mod request;
pub mod routes;
mod server;

pub use server::HttpServer;
