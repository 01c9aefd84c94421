//! Stored values, with a version and checksums.
//!
//! A record is `rete`, the format version as a byte, the length of the body as a big-endian `u64`,
//! 8 bytes of the body's blake3 hash, 4 bytes of the hash of all that, and the body, which is CBOR.

use anyhow::Result;
use bytes::Bytes;
use rete_protocol::frame::{from_cbor, to_cbor};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::{Folder, damaged};

/// Raise it with any change to what is stored, and go on reading the earlier ones.
const FORMAT: u8 = 2;
const MAGIC: &[u8] = b"rete";
const CHECKED: usize = 21;
const HEADER: usize = CHECKED + 4;

/// Why a file cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("it is damaged at byte {0}")]
    At(usize),
    #[error(
        "it has format {0}, and this release reads up to format {FORMAT}; use a newer rete-peer"
    )]
    Format(u8),
}

/// A value as one record.
pub fn seal(value: &impl Serialize) -> Vec<u8> {
    let body = to_cbor(value);
    let length = (body.len() as u64).to_be_bytes();
    let header = [MAGIC, &[FORMAT], &length, &blake3::hash(&body).as_bytes()[..8]].concat();
    [&header, &blake3::hash(&header).as_bytes()[..4], &body].concat()
}

/// The length of the whole record that starts here, if its header is sound.
fn length(bytes: &[u8]) -> Option<usize> {
    let (header, check) = bytes.get(..HEADER)?.split_at(CHECKED);
    let body = u64::from_be_bytes(header[5..13].try_into().ok()?) as usize;
    (header.starts_with(MAGIC) && blake3::hash(header).as_bytes().starts_with(check))
        .then_some(body.saturating_add(HEADER))
}

fn body(bytes: &[u8]) -> Option<&[u8]> {
    let body = bytes.get(HEADER..length(bytes)?)?;
    blake3::hash(body).as_bytes().starts_with(&bytes[13..CHECKED]).then_some(body)
}

/// The values in a file, and where the last of them ends. A crash can tear only the last record, so
/// a bad one with a sound header after it is damage.
pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<(Vec<T>, usize), Damage> {
    let (mut values, mut end) = (Vec::new(), 0);
    while let Some(body) = body(&bytes[end..]) {
        if !(1..=FORMAT).contains(&bytes[end + MAGIC.len()]) {
            return Err(Damage::Format(bytes[end + MAGIC.len()]));
        }
        values.push(from_cbor(body).map_err(|_| Damage::At(end))?);
        end += HEADER + body.len();
    }
    let rest = bytes[end..].get(length(&bytes[end..]).unwrap_or(1)..).unwrap_or_default();
    if memchr::memmem::find_iter(rest, MAGIC).any(|at| length(&rest[at..]).is_some()) {
        return Err(Damage::At(end));
    }
    Ok((values, end))
}

/// Writes a file that is one value.
pub fn write(folder: &dyn Folder, name: &str, value: &impl Serialize) -> std::io::Result<()> {
    folder.put(&[(name.into(), Bytes::from(seal(value)))])
}

/// Reads a file that is one value, if it exists.
pub fn read<T: DeserializeOwned>(folder: &dyn Folder, name: &str) -> Result<Option<T>> {
    let bytes = folder.read(name).map_err(|error| damaged(folder, name, error))?;
    let Some(bytes) = bytes else { return Ok(None) };
    let (mut values, end) = unseal(&bytes).map_err(|damage| damaged(folder, name, damage))?;
    let value = values.pop().filter(|_| end == bytes.len());
    value.map(Some).ok_or_else(|| damaged(folder, name, Damage::At(end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn three() -> (Vec<u8>, usize) {
        (["one", "two", "six"].map(|word| seal(&word)).concat(), seal(&"one").len())
    }

    #[test]
    fn a_torn_end_is_dropped() {
        let (file, each) = three();
        for cut in 0..=file.len() {
            for tail in [&[][..], &[0; 99]] {
                let (values, end) = unseal::<String>(&[&file[..cut], tail].concat()).unwrap();
                assert_eq!((values.len(), end), (cut / each, cut / each * each));
            }
        }
    }

    #[test]
    fn any_changed_byte_before_the_last_record_is_found() {
        let (file, each) = three();
        for at in 0..2 * each {
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert_eq!(unseal::<String>(&changed), Err(Damage::At(at / each * each)));
        }
    }

    #[test]
    fn a_later_format_is_refused_by_number() {
        let mut file = seal(&"one");
        file[MAGIC.len()] = 9;
        let check = blake3::hash(&file[..CHECKED]);
        file[CHECKED..HEADER].copy_from_slice(&check.as_bytes()[..4]);
        assert_eq!(unseal::<String>(&file), Err(Damage::Format(9)));
    }
}
