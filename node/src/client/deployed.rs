//! A deployed program, seen from a client: deploying it, looking it up and removing it.

use std::sync::Arc;

use rete_rules::{Plan, Target};
use ureq::http::Method;

use super::streams::{Link, from_json};
use super::{Call, Client, GRACE};
use crate::Failure;
use crate::peer::api::{Deployed, POLL, RunRequest, Trouble};

/// The program that has a certain name, if any has.
#[derive(Clone)]
pub struct Program {
    pub(super) link: Link,
}

/// A program's rules at one moment.
#[derive(Clone)]
pub struct Rules {
    pub(super) ticket: u64,
    /// Feeds depend only on the templates, so it need not be divided as on the mesh.
    pub plan: Arc<Plan>,
}

impl Program {
    /// The program of this name on the client's mesh.
    pub fn new(client: Client, name: &str) -> Self {
        let escaped = name.bytes().map(|byte| match byte {
            b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        });
        let path = format!("/programs/{}", escaped.collect::<String>());
        Self { link: Link { client: Arc::new(client), path } }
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
