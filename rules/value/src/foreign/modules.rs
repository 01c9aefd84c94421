//! The WebAssembly files of a program, as they travel with it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The content of `.wasm` and `.wat` files, held once under its BLAKE3 hash in hexadecimal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Modules {
    /// The hash for each path.
    paths: BTreeMap<String, String>,
    contents: BTreeMap<String, Content>,
}

#[derive(Clone)]
struct Content(Arc<[u8]>);

impl Modules {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.contents.is_empty()
    }

    /// Adds the file at `path`, which must be new.
    pub fn insert(&mut self, path: String, bytes: Vec<u8>) {
        let hash = blake3::hash(&bytes).to_string();
        self.contents.insert(hash.clone(), Content(bytes.into()));
        self.paths.insert(path, hash);
    }

    pub fn has(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    /// The hashes of the different contents, in order.
    pub fn hashes(&self) -> impl Iterator<Item = &str> {
        self.contents.keys().map(String::as_str)
    }

    pub fn bytes(&self) -> usize {
        self.contents.values().map(|content| content.0.len()).sum()
    }

    /// The content of `path`, once it has been checked against its hash.
    pub fn verified(&self, path: &str) -> Result<(blake3::Hash, &[u8]), String> {
        let found = self.paths.get(path).and_then(|hash| self.contents.get_key_value(hash));
        let (named, Content(bytes)) = found.ok_or("this module was not given with the rules")?;
        let hash = blake3::hash(bytes);
        if hash.to_hex().as_str() == named {
            Ok((hash, bytes))
        } else {
            Err("the bytes of this module do not have the hash that they came with".to_owned())
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// A byte string in CBOR. In JSON it is Base64, as a list of numbers would be thrice as long.
impl Serialize for Content {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            to.serialize_str(&STANDARD.encode(&self.0))
        } else {
            to.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = if from.is_human_readable() {
            let wrong = |why| de::Error::custom(format!("a module is not in Base64: {why}"));
            STANDARD.decode(String::deserialize(from)?).map_err(wrong)?
        } else {
            serde_bytes::ByteBuf::deserialize(from)?.into_vec()
        };
        Ok(Self(bytes.into()))
    }
}
