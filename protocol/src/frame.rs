//! Messages on a byte stream.
//!
//! A message is one CBOR value, cut into one or more frames. A frame is a version byte, a byte
//! that is 1 if the message goes on in the next frame and 0 if not, a big-endian `u32` length,
//! and that many bytes.

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The wire version. Raise it with any change to a message that peers or clients exchange.
pub const VERSION: u8 = 3;

/// The most bytes in one frame, after its header.
pub const MAX_FRAME: usize = 1 << 20;

const HEADER: usize = 6;

/// Why a stream cannot be read any further.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The other side runs an incompatible release.
    #[error(
        "the other side speaks wire version {0} and this one speaks {VERSION}; \
         run the same release of rete on both"
    )]
    Version(u8),
    /// A frame or message is longer than the reader allows.
    #[error("a message of {size} bytes or more is over the limit of {limit}")]
    TooLarge {
        /// The size as far as it is known.
        size: usize,
        /// The limit that it passed.
        limit: usize,
    },
    /// The bytes are not the message that was expected.
    #[error("a message is malformed: {0}")]
    Malformed(String),
}

/// Encodes a value as CBOR, without frames.
///
/// # Panics
/// If the value's `Serialize` fails, which a derived one never does.
pub fn to_cbor<T: Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("writing to memory cannot fail");
    bytes
}

/// Decodes exactly one CBOR value.
pub fn from_cbor<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, FrameError> {
    let value = ciborium::from_reader(&mut bytes)
        .map_err(|error| FrameError::Malformed(error.to_string()))?;
    if !bytes.is_empty() {
        return Err(FrameError::Malformed("bytes follow its end".into()));
    }
    Ok(value)
}

/// Encodes a message as frames.
pub fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    let body = to_cbor(message);
    let frames = body.len().div_ceil(MAX_FRAME);
    let mut out = Vec::with_capacity(body.len() + frames * HEADER);
    for (index, chunk) in body.chunks(MAX_FRAME).enumerate() {
        out.extend([VERSION, u8::from(index + 1 < frames)]);
        out.extend((chunk.len() as u32).to_be_bytes());
        out.extend_from_slice(chunk);
    }
    out
}

/// Turns bytes back into messages, however the stream was cut on the way.
///
/// It allocates only for bytes that have arrived, never for a length that a header claims.
#[derive(Debug)]
pub struct Decoder {
    limit: usize,
    input: BytesMut,
    earlier_frames: Vec<u8>,
}

impl Decoder {
    /// A decoder that refuses messages of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, input: BytesMut::new(), earlier_frames: Vec::new() }
    }

    /// Takes the next bytes of the stream. Drain [`Self::poll_message`] before adding more.
    pub fn handle_bytes(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The next message, once all of it has arrived. After an error, close the stream.
    pub fn poll_message<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        while let Some(&[version, more, length @ ..]) = self.input.first_chunk::<HEADER>() {
            let length = u32::from_be_bytes(length) as usize;
            self.check_header(version, more, length)?;
            if self.input.len() < HEADER + length {
                break;
            }
            self.input.advance(HEADER);
            let body = self.input.split_to(length);
            if more == 0 && self.earlier_frames.is_empty() {
                return from_cbor(&body).map(Some);
            }
            self.earlier_frames.extend_from_slice(&body);
            if more == 0 {
                return from_cbor(&std::mem::take(&mut self.earlier_frames)).map(Some);
            }
        }
        Ok(None)
    }

    fn check_header(&self, version: u8, more: u8, length: usize) -> Result<(), FrameError> {
        if version != VERSION {
            return Err(FrameError::Version(version));
        }
        if more > 1 || length == 0 {
            return Err(FrameError::Malformed("its header is invalid".into()));
        }
        let so_far = self.earlier_frames.len().saturating_add(length);
        for (size, limit) in [(length, MAX_FRAME), (so_far, self.limit)] {
            if size > limit {
                return Err(FrameError::TooLarge { size, limit });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    fn decode(bytes: &[u8], limit: usize) -> Result<Option<Bytes>, FrameError> {
        let mut decoder = Decoder::new(limit);
        decoder.handle_bytes(bytes);
        decoder.poll_message()
    }

    #[test]
    fn messages_survive_any_cut_of_the_stream() {
        let sent = [0, 5, MAX_FRAME - 5, MAX_FRAME, 2 * MAX_FRAME + 7]
            .map(|size| (0..size).map(|i| i as u8).collect::<Bytes>());
        let stream: Vec<u8> = sent.iter().flat_map(encode).collect();
        for cut in [5, 4097, stream.len()] {
            let mut decoder = Decoder::new(3 * MAX_FRAME);
            let mut received: Vec<Bytes> = Vec::new();
            for piece in stream.chunks(cut) {
                decoder.handle_bytes(piece);
                while let Some(message) = decoder.poll_message().unwrap() {
                    received.push(message);
                }
            }
            assert!(received == sent, "cut every {cut} bytes");
        }
    }

    #[test]
    fn another_version_is_refused_by_number() {
        assert_eq!(decode(&[9, 0, 0, 0, 0, 1], 99), Err(FrameError::Version(9)));
    }

    #[test]
    fn limits_apply_before_the_body_arrives() {
        let huge_frame = decode(&[VERSION, 0, 255, 255, 255, 255], usize::MAX);
        assert!(matches!(huge_frame, Err(FrameError::TooLarge { limit: MAX_FRAME, .. })));

        let two_frames = encode(&Bytes::from(vec![0; 2 * MAX_FRAME - 99]));
        let long_message = decode(&two_frames[..MAX_FRAME + 2 * HEADER], MAX_FRAME + 1);
        assert!(matches!(long_message, Err(FrameError::TooLarge { .. })));
    }

    #[test]
    fn malformed_frames_are_errors() {
        let cases: [&[u8]; 4] = [
            &[VERSION, 2, 0, 0, 0, 1, 0x40],
            &[VERSION, 1, 0, 0, 0, 0],
            &[VERSION, 0, 0, 0, 0, 1, 0xff],
            &[VERSION, 0, 0, 0, 0, 2, 0x40, 0x40],
        ];
        for bytes in cases {
            assert!(matches!(decode(bytes, 99), Err(FrameError::Malformed(_))), "{bytes:?}");
        }
    }
}
