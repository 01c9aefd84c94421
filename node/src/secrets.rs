//! The mesh key and the HTTP token, and the files that hold them.
//!
//! Neither type implements `Debug` or `Display`, and no error here quotes what it has read, so
//! neither can reach a log by accident.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::failure::tell;
use crate::{Failure, platform};

/// The environment variable that holds the mesh key.
pub const KEY_VARIABLE: &str = "RETE_MESH_KEY";
/// The environment variable that holds the HTTP token.
pub const TOKEN_VARIABLE: &str = "RETE_HTTP_TOKEN";

/// The longest token, and so the most that is worth reading of a file.
const LONGEST: usize = 1024;
/// A token shorter than this may be guessed.
const SAFE_LENGTH: usize = 16;
const READ_ONLY_PREFIX: &str = "read-";

/// What a peer must know to connect to the others. It compares in constant time.
#[derive(Clone, PartialEq, Eq)]
pub struct MeshKey(blake3::Hash);

impl MeshKey {
    /// A new key from a cryptographic generator.
    pub fn random() -> Self {
        Self(blake3::Hash::from_bytes(rand::random()))
    }

    /// The key in the environment, if there is one.
    pub fn from_env() -> Result<Option<Self>, Failure> {
        variable(KEY_VARIABLE).map(|text| Self::parse(&text, KEY_VARIABLE)).transpose()
    }

    /// The key in a file, if that exists.
    pub fn from_file(path: &Path) -> Result<Option<Self>, Failure> {
        let source = format!("the mesh key file {}", path.display());
        match read_private(path, &source) {
            Ok(text) => Self::parse(&text, &source).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Failure::Usage(format!("cannot read {source}: {error}"))),
        }
    }

    fn parse(text: &str, source: &str) -> Result<Self, Failure> {
        blake3::Hash::from_hex(text.trim()).map(Self).map_err(|_| {
            Failure::Usage(format!(
                "{source} does not hold a mesh key, which is 64 hex digits as `rete invite` prints them"
            ))
        })
    }

    /// Puts the key in a file that only its owner can read. A crash leaves no half of it.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(platform::folder_of(path))?;
        writeln!(file, "{}", self.reveal())?;
        platform::persist(file, path)
    }

    /// A key for one purpose, which tells nothing of this key or of those for other purposes.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, self.0.as_bytes())
    }

    /// Its bytes, as the log has them.
    pub fn bytes(&self) -> [u8; 32] {
        self.0.into()
    }

    /// The key with these bytes.
    pub fn of(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    /// Its 64 hex digits.
    pub fn reveal(&self) -> String {
        self.0.to_hex().to_string()
    }
}

/// What a client must send to a peer. It is visible ASCII.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// The token in `file`, or else that in the environment, if there is one.
    pub fn find(file: Option<&Path>) -> Result<Option<Self>, Failure> {
        let Some(path) = file else {
            return variable(TOKEN_VARIABLE).map(|it| Self::parse(&it, TOKEN_VARIABLE)).transpose();
        };
        let source = format!("the HTTP token file {}", path.display());
        let text = read_private(path, &source)
            .map_err(|error| Failure::Usage(format!("cannot read {source}: {error}")))?;
        Self::parse(&text, &source).map(Some)
    }

    fn parse(text: &str, source: &str) -> Result<Self, Failure> {
        let text = text.trim();
        if (1..=LONGEST).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic()) {
            return Ok(Self(text.into()));
        }
        Err(Failure::Usage(format!(
            "{source} does not hold a token, which is 1 to {LONGEST} ASCII characters without \
             spaces; `openssl rand -hex 32` makes a good one"
        )))
    }

    /// Whether trying tokens could find this one.
    pub fn is_short(&self) -> bool {
        self.0.len() < SAFE_LENGTH
    }

    /// The token that can only read. It tells nothing of this one.
    pub fn read_only(&self) -> Self {
        if self
            .0
            .strip_prefix(READ_ONLY_PREFIX)
            .is_some_and(|it| blake3::Hash::from_hex(it).is_ok())
        {
            return self.clone();
        }
        let derived = blake3::derive_key("rete http token: read only", self.0.as_bytes());
        Self(format!("{READ_ONLY_PREFIX}{}", blake3::Hash::from(derived)))
    }

    /// Its text.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The value of an `Authorization` header that presents it.
    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// Whether an `Authorization` header presents it. Hashes compare in constant time.
    pub fn is_in(&self, authorization: &str) -> bool {
        authorization.split_once(' ').is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && blake3::hash(token.trim().as_bytes()) == blake3::hash(self.0.as_bytes())
        })
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|it| !it.is_empty()).map(|it| it.to_string_lossy().into())
}

/// Reads a secret, and warns if it is none.
fn read_private(path: &Path, source: &str) -> io::Result<String> {
    let file = File::open(path)?;
    if platform::is_public(&file.metadata()?) {
        let path = path.display();
        tell(format_args!("warning: other users can read {source}; run `chmod 600 {path}`"));
    }
    let mut bytes = Vec::new();
    file.take(2 * LONGEST as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_64_hex_digits_and_a_bad_one_is_not_quoted() {
        let key = MeshKey::random();
        let shouted = format!(" {}\r\n", key.reveal().to_uppercase());
        assert!(MeshKey::parse(&shouted, "it").is_ok_and(|it| it == key));
        for bad in [&key.reveal()[1..], &"g".repeat(64), &"é".repeat(32)] {
            let error = MeshKey::parse(bad, "it").err().unwrap().to_string();
            assert!(error.contains("64 hex digits") && !error.contains(bad));
        }
    }

    #[test]
    fn only_the_whole_token_matches() {
        let token = Token::parse("open-sesame\n", "it").unwrap();
        assert!(token.is_in(&token.bearer()) && token.is_in("bearer open-sesame"));
        for wrong in ["", "Bearer ", "Bearer open", "Bearer open-sesame2", "Basic open-sesame"] {
            assert!(!token.is_in(wrong), "{wrong}");
        }
        assert!(Token::parse("\n", "it").is_err() && Token::parse("a b", "it").is_err());
    }
}
