//! Copies a mesh's programs into a file, and back.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rete_protocol::Digest;
use rete_protocol::frame::{from_cbor, to_cbor};
use rete_protocol::replicated::Saved;
use rete_protocol::state::{Connectors, Outbox, Refusal};
use ureq::http::Method;

use super::Client;
use super::streams::unreadable;
use crate::api::ApiError;
use crate::connect::Settings;
use crate::{Failure, backup, signals};

/// How long one chunk may take.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How often a backup begins, if a checkpoint is replaced just before its chunks are pinned.
const ATTEMPTS: u32 = 8;

impl Client {
    fn transfer(&self, method: &Method, path: &str, body: &[u8]) -> Result<Vec<u8>, ApiError> {
        self.request(method, path, body, TIMEOUT)
    }

    /// Writes the deployed programs to `file`, and gives them with its size.
    pub fn back_up(&self, file: &Path) -> Result<(Vec<Saved>, u64), Failure> {
        let (mut attempt, partial) = (1, Arc::<Mutex<PathBuf>>::default());
        let unfinished = partial.clone();
        _ = signals::on_stop(move |_, status| {
            _ = unfinished.lock().map(|path| std::fs::remove_file(&*path));
            std::process::exit(status)
        });
        loop {
            let path = format!("/backups/{}", rand::random::<u64>());
            let programs = self.transfer(&Method::PUT, &path, &[])?;
            let result = self.copy(&path, &programs, file, &partial);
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
        partial: &Mutex<PathBuf>,
    ) -> Result<Result<(Vec<Saved>, u64), String>, Failure> {
        let programs: Vec<Saved> = from_cbor(programs).map_err(unreadable)?;
        if programs.is_empty() {
            return Err(Failure::Input(
                "no program is deployed on this mesh, so no backup is written".into(),
            ));
        }
        let mut writer = backup::Writer::create(file, &programs)?;
        _ = partial.lock().map(|mut path| *path = writer.partial().into());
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
        let check = |programs: &[Saved]| {
            let mut names = programs.iter().map(|it| &it.program.config.name);
            let taken = names.find(|&name| self.status.programs.iter().any(|it| it.name == *name));
            taken.map_or(Ok(()), |name| {
                Err(Failure::Input(Refusal::AlreadyThere(name.clone()).to_string()))
            })
        };
        let path = format!("/restores/{}", rand::random::<u64>());
        let write = |chunk: &[u8]| Ok(self.transfer(&Method::POST, &path, chunk).map(drop)?);
        let mut programs = backup::read(file, check, write)?;
        for Saved { program, .. } in programs.iter_mut().filter(|_| !with_connectors) {
            let Settings { reading, .. } =
                from_cbor(&program.connectors.settings).unwrap_or_default();
            let settings = to_cbor(&Settings { reading, ..Settings::default() }).into();
            (program.connectors, program.outbox) =
                (Connectors { settings, ..Connectors::default() }, Outbox::default());
        }
        self.transfer(&Method::PUT, &path, &to_cbor(&programs))?;
        Ok(programs)
    }
}
