//! A deployed program, seen from a client: deploying it, looking it up and removing it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rete_protocol::bookmarks::Marking;
use rete_rules::{Feed, Plan, Target};
use ureq::http::Method;

use super::streams::{Link, from_json};
use super::{Call, Client, GRACE};
use crate::Failure;
use crate::connect::Settings;
use crate::peer::api::{
    Cursor, Deployed, POLL, ProgramStatus, Question, Reading, Reports, RunRequest, Status, Trouble,
    Wanted,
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

impl Program {
    /// The program of this name on the client's mesh.
    pub fn new(client: Client, name: &str) -> Self {
        let path = format!("/programs/{}", escaped(name));
        Self { link: Link { client: Arc::new(client), path }, name: name.into() }
    }

    /// Starts it, or changes its rules. Gives what the mesh says of that.
    pub fn deploy(&self, request: &RunRequest) -> Result<String, Failure> {
        let path = format!("{}/{}", self.link.path, rand::random::<u64>());
        Ok(from_json(&self.link.client.put_rules(&path, request)?)?)
    }

    /// Stops it, and drops its facts and its output.
    pub fn undeploy(&self) -> Result<(), Failure> {
        self.describe()?;
        Ok(self.call(&Method::DELETE).map(drop)?)
    }

    /// Which program it is, and where its output ends just now.
    pub fn output_end(&self) -> Result<Reports, Trouble> {
        Ok(self.link.read(Reading::new(Cursor::default(), Wanted::Nothing).at_once())?.0)
    }

    /// How it fares, if it is there.
    pub fn status(&self) -> Result<Option<ProgramStatus>, Trouble> {
        let call =
            |_| Call { method: Method::GET, path: "/status".into(), body: &[], timeout: GRACE };
        let status: Status = from_json(&self.link.client.insist(call)?)?;
        Ok(status.programs.into_iter().find(|it| it.deployed && it.name == self.name))
    }

    /// Replaces its subscriptions and sinks. A new sink starts after the item with the id `after`.
    pub fn connect(&self, settings: &Settings, after: u64) -> Result<(), Failure> {
        let json = serde_json::to_vec(settings).map_err(|it| Failure::Input(it.to_string()))?;
        let path = format!("{}/connectors?after={after}", self.link.path);
        let call = |_| Call {
            method: Method::PUT,
            path: path.clone(),
            body: &json,
            timeout: 2 * POLL + GRACE,
        };
        Ok(self.link.client.insist(call).map(drop)?)
    }

    /// The answer to a question about it, as JSON.
    pub fn ask(&self, question: &Question) -> Result<Vec<u8>, Trouble> {
        let (method, route, body) = match question {
            Question::Query(text, limit) => {
                (Method::POST, format!("query?limit={limit}"), text.as_str())
            }
            Question::Why(id) => (Method::GET, format!("why/{id}"), ""),
            Question::WhyNot(rule) => (Method::GET, format!("why-not/{}", escaped(rule)), ""),
        };
        self.link.client.insist(|_| Call {
            method: method.clone(),
            path: format!("{}/{route}", self.link.path),
            body: body.as_bytes(),
            timeout: ANSWER_TIMEOUT,
        })
    }

    /// Its present rules.
    pub fn rules(&self) -> Result<Rules, Trouble> {
        let Deployed { ticket, spec, .. } = self.describe()?;
        let plan = Plan::new(&spec, Target { parallelism: 1 }).map_err(|error| {
            Trouble::Failed(format!(
                "this release of rete cannot compile the program's rules:\n{error}"
            ))
        })?;
        Ok(Rules { ticket, plan })
    }

    /// Changes a bookmark, in one step with storing a feed that has no records.
    pub(super) fn mark(&self, feed: Feed, marking: Marking) -> Result<(), Trouble> {
        let post = || {
            let (ticket, feeds) = (self.describe()?.ticket, [feed.clone()].into_iter());
            self.link.post(ticket, rand::random(), 0, feeds, Some(marking.clone())).map(drop)
        };
        post().or_else(|it| if let Trouble::Outdated(_) = it { post() } else { Err(it) })
    }

    pub(super) fn describe(&self) -> Result<Deployed, Trouble> {
        from_json(&self.call(&Method::GET)?)
    }

    fn call(&self, method: &Method) -> Result<Vec<u8>, Trouble> {
        let Link { client, path } = &self.link;
        client.insist(|_| Call {
            method: method.clone(),
            path: path.clone(),
            body: &[],
            timeout: 2 * POLL + GRACE,
        })
    }
}
