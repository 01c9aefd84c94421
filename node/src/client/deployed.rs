//! A deployed program, seen from a client: deploying it, looking it up and removing it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rete_dataflow::{Feed, Plan, Target};
use rete_protocol::bookmarks::BookmarkUpdate;
use rete_protocol::state::Consent;
use ureq::http::Method;

use super::posting::Place;
use super::streams::{Link, from_json};
use super::{Client, GRACE};
use crate::Failure;
use crate::api::{
    ApiError, Cursor, Deployed, Deployment, POLL, ProgramStatus, Question, Reading, Reports,
    Status, Wanted,
};

/// Longer than a peer works on a question.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);

/// The program that has a certain name, if any has.
#[derive(Clone)]
pub struct Program {
    pub(super) link: Link,
    name: String,
}

/// A program's rules at one moment.
#[derive(Clone)]
pub struct Rules {
    pub(super) ticket: u64,
    /// Feeds depend only on the templates, so it need not be divided as on the mesh.
    pub plan: Arc<Plan>,
}

/// `name` as one part of a path.
fn escaped(name: &str) -> impl Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}

/// What the mesh says of a change, as lines.
fn summary(body: &[u8]) -> Result<String, Failure> {
    Ok(if body.is_empty() { String::new() } else { from_json::<String>(body)? + "\n" })
}

/// For a change, status 409 means that it would lose something.
pub(super) fn refusal(error: ApiError) -> Failure {
    if let ApiError::Outdated(why) = error { Failure::Input(why) } else { error.into() }
}

impl Program {
    /// The program of this name on the client's mesh.
    pub fn new(client: Client, name: &str) -> Self {
        let path = format!("/programs/{}", escaped(name));
        Self { link: Link { client: Arc::new(client), path }, name: name.into() }
    }

    /// Starts it, or changes it. Gives what the mesh says of that.
    pub fn deploy(&self, deployment: &Deployment) -> Result<String, Failure> {
        let path = format!("{}/{}", self.link.path, rand::random::<u64>());
        summary(&self.link.client.put_rules(&path, &deployment.run.spec, deployment)?)
    }

    /// Returns it to its previous rules.
    pub fn roll_back(&self, consent: Consent) -> Result<String, Failure> {
        let ticket = rand::random::<u64>();
        self.change(&Method::POST, &format!("/rollback?ticket={ticket}&"), consent)
    }

    /// Stops it, and drops its facts and its output.
    pub fn undeploy(&self, consent: Consent) -> Result<String, Failure> {
        self.describe()?;
        self.change(&Method::DELETE, "?", consent)
    }

    fn change(&self, method: &Method, route: &str, consent: Consent) -> Result<String, Failure> {
        let (force, dry) = (consent == Consent::Force, consent == Consent::DryRun);
        let route = format!("{route}force={force}&dry-run={dry}");
        summary(&self.call(method, &route, ANSWER_TIMEOUT).map_err(refusal)?)
    }

    /// Which program it is, and where its output ends just now.
    pub fn output_end(&self) -> Result<Reports, ApiError> {
        Ok(self.link.read(Reading::new(Cursor::default(), Wanted::Nothing).at_once())?.0)
    }

    /// How it fares, if it is there.
    pub fn status(&self) -> Result<Option<ProgramStatus>, ApiError> {
        let status: Status =
            from_json(&self.link.client.request(&Method::GET, "/status", &[], GRACE)?)?;
        Ok(status.programs.into_iter().find(|it| it.deployed && it.name == self.name))
    }

    /// Lets its subscriptions go on, if they were waiting for files.
    pub fn resume_subscriptions(&self) -> Result<(), Failure> {
        let path = format!("{}/connectors", self.link.path);
        Ok(self.link.client.request(&Method::PATCH, &path, b"{}", 4 * POLL + GRACE).map(drop)?)
    }

    /// The answer to a question about it, as JSON.
    pub fn ask(&self, question: &Question) -> Result<Vec<u8>, ApiError> {
        let (method, route, body) = match question {
            Question::Query(text, limit) => {
                (Method::POST, format!("query?limit={limit}"), text.as_str())
            }
            Question::Why(id) => (Method::GET, format!("why/{id}"), ""),
            Question::WhyNot(rule) => (Method::GET, format!("why-not/{}", escaped(rule)), ""),
        };
        let path = format!("{}/{route}", self.link.path);
        self.link.client.request(&method, &path, body.as_bytes(), ANSWER_TIMEOUT)
    }

    /// Its present rules.
    pub fn rules(&self) -> Result<Rules, ApiError> {
        let Deployed { ticket, spec, .. } = self.describe()?;
        let plan = Plan::new(&spec, Target { parallelism: 1 }).map_err(|error| {
            ApiError::Failed(format!(
                "this release of rete cannot compile the program's rules:\n{error}"
            ))
        })?;
        Ok(Rules { ticket, plan })
    }

    /// Changes a bookmark, in one step with storing a feed that has no records.
    pub(super) fn update_bookmark(
        &self,
        feed: Feed,
        bookmark_update: BookmarkUpdate,
    ) -> Result<(), ApiError> {
        let post = || {
            let (ticket, feeds) = (self.describe()?.ticket, [&feed].into_iter());
            self.link
                .post(ticket, rand::random(), Place::only(), feeds, Some(bookmark_update.clone()))
                .map(drop)
        };
        post().or_else(|it| if let ApiError::Outdated(_) = it { post() } else { Err(it) })
    }

    /// Its rules and options, and how far its senders have got.
    pub fn describe(&self) -> Result<Deployed, ApiError> {
        from_json(&self.call(&Method::GET, "", 2 * POLL + GRACE)?)
    }

    /// Makes a request without a body. `route` follows the program's own path.
    pub(super) fn call(
        &self,
        method: &Method,
        route: &str,
        timeout: Duration,
    ) -> Result<Vec<u8>, ApiError> {
        self.link.client.request(method, &format!("{}{route}", self.link.path), &[], timeout)
    }
}
