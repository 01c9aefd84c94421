//! Copies a mesh's programs into a file, and back.

use std::path::Path;
use std::time::Duration;

use rete_protocol::Digest;
use rete_protocol::frame::{from_cbor, to_cbor};
use rete_protocol::replicated::Saved;
use rete_protocol::state::{Connectors, Outbox, Refusal};
use ureq::http::Method;

use super::streams::unreadable;
use super::{Call, Client};
use crate::api::ApiError;
use crate::{Failure, backup};

/// How long one chunk may take.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How often a backup begins, if a checkpoint is replaced just before its chunks are pinned.
const ATTEMPTS: u32 = 8;

impl Client {
    fn transfer(&self, method: &Method, path: &str, body: &[u8]) -> Result<Vec<u8>, ApiError> {
        self.call_with_retries(|_| Call {
            method: method.clone(),
            path: path.into(),
            body,
            timeout: TIMEOUT,
        })
    }

    /// Writes the deployed programs to `file`, and gives them with its size.
    pub fn back_up(&self, file: &Path) -> Result<(Vec<Saved>, u64), Failure> {
        let mut attempt = 1;
        loop {
            let path = format!("/backups/{}", rand::random::<u64>());
            let programs = self.transfer(&Method::PUT, &path, &[])?;
            let result = self.copy(&path, &programs, file);
            _ = self.transfer(&Method::DELETE, &path, &[]);
            match result? {
                Ok(done) => return Ok(done),
                Err(why) if attempt == ATTEMPTS => {
                    return Err(Failure::Mesh(format!("no backup is written: {why}")));
                }
                Err(_) => attempt += 1,
            }
        }
    }

    /// The inner error is why a chunk is missing.
    fn copy(
        &self,
        path: &str,
        programs: &[u8],
        file: &Path,
    ) -> Result<Result<(Vec<Saved>, u64), String>, Failure> {
        let programs: Vec<Saved> = from_cbor(programs).map_err(unreadable)?;
        let mut writer = backup::Writer::create(file, &programs)?;
        for digest in backup::digests(&programs) {
            match self.transfer(&Method::GET, &format!("{path}/{digest}"), &[]) {
                Ok(chunk) if Digest::of(&chunk) == digest => writer.add(&chunk)?,
                Ok(_) => return Ok(Err("a chunk was damaged on its way".into())),
                Err(ApiError::Unknown(why)) => return Ok(Err(why)),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Ok((programs, writer.finish()?)))
    }

    /// Starts the programs in `file`, and gives them.
    pub fn restore(&self, file: &Path, with_connectors: bool) -> Result<Vec<Saved>, Failure> {
        for Saved { program, .. } in backup::read(file, |_| Ok(()))? {
            if self.status.programs.iter().any(|it| it.name == program.config.name) {
                return Err(Failure::Input(Refusal::AlreadyThere(program.config.name).to_string()));
            }
        }
        let path = format!("/restores/{}", rand::random::<u64>());
        let mut programs = backup::read(file, |chunk| {
            Ok(self.transfer(&Method::POST, &path, chunk).map(drop)?)
        })?;
        for Saved { program, .. } in programs.iter_mut().filter(|_| !with_connectors) {
            (program.connectors, program.outbox) = (Connectors::default(), Outbox::default());
        }
        self.transfer(&Method::PUT, &path, &to_cbor(&programs))?;
        Ok(programs)
    }
}
