//! The file of `rete backup`.
//!
//! It is a first line with the format version, then pieces, each after its length as a big-endian `u64`. The first
//! piece is the programs as CBOR. The others are their chunks, in the order in which the programs first name them.
//! The blake3 hash of all that ends the file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use rete_protocol::Digest;
use rete_protocol::frame::{from_cbor, to_cbor};
use rete_protocol::replicated::Saved;
use tempfile::NamedTempFile;

use crate::api::MAX_BACKUP_PIECE;
use crate::{Failure, platform};

const MAGIC: &[u8; 12] = b"rete backup ";
/// Raise it with any change to what is stored, and go on reading the earlier ones.
const FORMAT: &[u8; 2] = b"1\n";

/// The chunks of these programs, each once, in the order of the file.
pub fn digests(programs: &[Saved]) -> Vec<Digest> {
    let mut seen = BTreeSet::new();
    programs.iter().flat_map(Saved::digests).filter(|&it| seen.insert(it)).collect()
}

/// A backup that is being written. Only its owner can read it, and until it is whole it is `FILE.partial-*`.
pub struct Writer {
    path: PathBuf,
    file: NamedTempFile,
    hasher: blake3::Hasher,
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::Input(format!("cannot write the backup {}: {error}", path.display()))
}

impl Writer {
    /// It will take the place of an earlier backup, but of no other file.
    pub fn create(path: &Path, programs: &[Saved]) -> Result<Self, Failure> {
        if path.as_os_str() == "-" {
            return Err(Failure::Usage(
                "a backup may have to begin again, so it needs the name of a file".into(),
            ));
        }
        // A link stays one.
        let path = &path.canonicalize().unwrap_or_else(|_| path.into());
        let is_backup = || {
            let mut start = [0; MAGIC.len()];
            path.is_file()
                && File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
                && start == *MAGIC
        };
        if path.metadata().is_ok_and(|it| !(it.is_file() && it.len() == 0 || is_backup())) {
            return Err(Failure::Usage(format!(
                "{} exists and is not a backup; choose another name",
                path.display()
            )));
        }
        let file = NamedTempFile::with_prefix_in(
            format!("{}.partial-", path.file_name().unwrap_or_default().display()),
            platform::folder_of(path),
        )
        .map_err(|it| cannot_write(path, it))?;
        let mut writer = Self { path: path.into(), file, hasher: blake3::Hasher::new() };
        writer.write(&[MAGIC, FORMAT])?;
        writer.add(&to_cbor(&programs))?;
        Ok(writer)
    }

    fn write(&mut self, parts: &[&[u8]]) -> Result<(), Failure> {
        parts.iter().for_each(|it| _ = self.hasher.update(it));
        parts
            .iter()
            .try_for_each(|it| self.file.write_all(it))
            .map_err(|it| cannot_write(&self.path, it))
    }

    /// Where it is until it is whole.
    pub fn partial(&self) -> &Path {
        self.file.path()
    }

    /// Adds the next piece.
    pub fn add(&mut self, piece: &[u8]) -> Result<(), Failure> {
        self.write(&[&(piece.len() as u64).to_be_bytes(), piece])
    }

    /// Gives the file its name, and tells its size.
    pub fn finish(mut self) -> Result<u64, Failure> {
        self.write(&[self.hasher.finalize().as_bytes()])?;
        platform::persist(self.file, &self.path).map_err(|it| cannot_write(&self.path, it))?;
        Ok(self.hasher.count())
    }
}

/// Reads a backup, which for `-` is standard input. `check` sees the programs first, and `take` gets each chunk. The
/// programs come out only if the whole file is sound.
pub fn read(
    path: &Path,
    check: impl FnOnce(&[Saved]) -> Result<(), Failure>,
    mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<Vec<Saved>, Failure> {
    let refuse = |why: &str| Failure::Input(format!("cannot restore {}: {why}", path.display()));
    let damaged = || refuse("it is cut short or damaged, so nothing is restored; use another copy");
    let file =
        if path.as_os_str() == "-" { platform::duplicate(io::stdin()) } else { File::open(path) };
    let mut file = BufReader::new(file.map_err(|it| refuse(&it.to_string()))?);
    let mut hasher = blake3::Hasher::new();
    // It allocates only for bytes that are there, never for a length that the file claims.
    let mut next = |length: usize, hasher: &mut blake3::Hasher| {
        let mut bytes = Vec::new();
        file.by_ref()
            .take(length as u64)
            .read_to_end(&mut bytes)
            .map_err(|it| refuse(&it.to_string()))?;
        hasher.update(&bytes);
        Ok::<_, Failure>(bytes)
    };
    let start = next(MAGIC.len() + FORMAT.len(), &mut hasher)?;
    match start.strip_prefix(MAGIC) {
        Some(format) if format == FORMAT => {}
        Some([b'2'..=b'9', _]) => {
            return Err(refuse("a later release has written it; use that release"));
        }
        None if !MAGIC.starts_with(&start) => {
            return Err(refuse("it is not a file that `rete backup` has written"));
        }
        _ => return Err(damaged()),
    }
    let mut piece = || {
        let length =
            next(8, &mut hasher)?.try_into().map(u64::from_be_bytes).map_err(|_| damaged())?;
        let bytes = next(length.min(MAX_BACKUP_PIECE as u64) as usize, &mut hasher)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(damaged()) }
    };
    let programs: Vec<Saved> = from_cbor(&piece()?).map_err(|_| damaged())?;
    check(&programs)?;
    for digest in digests(&programs) {
        take(&Some(piece()?).filter(|it| Digest::of(it) == digest).ok_or_else(damaged)?)?;
    }
    let hash = hasher.finalize();
    if next(blake3::OUT_LEN + 1, &mut hasher)? == hash.as_bytes() {
        Ok(programs)
    } else {
        Err(damaged())
    }
}
