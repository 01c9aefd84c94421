//! Messages on a byte stream.
//!
//! A message is cut into one or more frames. A frame is a version byte, a byte that is 1 if the
//! message goes on in the next frame and 0 if not, a big-endian `u32` length, and that many bytes.
//!
//! A message is one CBOR value. Its large byte strings, the *payloads*, may be left empty there and
//! follow it instead, each after its length as a big-endian `u64`. A reader then need not copy them.

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The wire version. Raise it with any change to a message that peers or clients exchange.
pub const VERSION: u8 = 5;

/// The most bytes in one frame, after its header.
pub const MAX_FRAME: usize = 1 << 20;

const HEADER: usize = 6;

/// Payloads that have fewer bytes together stay in their message.
const WORTH_DETACHING: usize = 4 << 10;

/// Finds the payloads of a message, always in the same order.
pub type Payloads<T> = fn(&mut T) -> Vec<&mut Bytes>;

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

/// Decodes the CBOR value at the start of `bytes`, and moves past it.
pub fn take_cbor<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, FrameError> {
    ciborium::from_reader(bytes).map_err(|error| FrameError::Malformed(error.to_string()))
}

/// Decodes exactly one CBOR value.
pub fn from_cbor<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, FrameError> {
    let value = take_cbor(&mut bytes)?;
    check_end(bytes).map(|()| value)
}

fn check_end(rest: &[u8]) -> Result<(), FrameError> {
    rest.is_empty()
        .then_some(())
        .ok_or_else(|| FrameError::Malformed("bytes follow its end".into()))
}

/// The bytes of a message, in pieces that share the memory of its payloads.
pub fn detach<T: Serialize>(mut message: T, payloads: Payloads<T>) -> Vec<Bytes> {
    let (slots, mut pieces) = (payloads(&mut message), vec![Bytes::new()]);
    if slots.iter().map(|it| it.len()).sum::<usize>() >= WORTH_DETACHING {
        for payload in slots.into_iter().map(std::mem::take) {
            pieces.extend([Bytes::copy_from_slice(&(payload.len() as u64).to_be_bytes()), payload]);
        }
    }
    pieces[0] = to_cbor(&message).into();
    pieces
}

/// The message for which [`detach`] gave these bytes. Its payloads share their memory.
pub fn attach<T: DeserializeOwned>(bytes: &Bytes, payloads: Payloads<T>) -> Result<T, FrameError> {
    let mut rest = &bytes[..];
    let mut message = take_cbor(&mut rest)?;
    if !rest.is_empty() {
        for slot in payloads(&mut message) {
            let length = rest.try_get_u64().ok().and_then(|it| usize::try_from(it).ok());
            let payload = length.and_then(|length| rest.split_off(..length));
            *slot = bytes.slice_ref(payload.ok_or_else(cut_short)?);
        }
    }
    check_end(rest).map(|()| message)
}

fn cut_short() -> FrameError {
    FrameError::Malformed("it is cut short".into())
}

/// Adds the frames of the message that these pieces make up.
pub fn put_frames(pieces: &[Bytes], out: &mut Vec<u8>) {
    let (mut left, mut room) = (pieces.iter().map(Bytes::len).sum::<usize>(), 0);
    out.reserve(left + left.div_ceil(MAX_FRAME) * HEADER);
    for mut piece in pieces.iter().map(|it| &it[..]) {
        while !piece.is_empty() {
            if room == 0 {
                room = left.min(MAX_FRAME);
                left -= room;
                out.extend([VERSION, u8::from(left > 0)]);
                out.extend((room as u32).to_be_bytes());
            }
            let (now, later) = piece.split_at(room.min(piece.len()));
            out.extend_from_slice(now);
            (piece, room) = (later, room - now.len());
        }
    }
}

/// Encodes a message as frames.
pub fn encode<T: Serialize>(message: T, payloads: Payloads<T>) -> Vec<u8> {
    let mut out = Vec::new();
    put_frames(&detach(message, payloads), &mut out);
    out
}

/// The message for which [`encode`] gave these frames.
pub fn decode<T: DeserializeOwned>(frames: &[u8], payloads: Payloads<T>) -> Result<T, FrameError> {
    let mut decoder =
        Decoder { body: Vec::with_capacity(frames.len()), ..Decoder::new(frames.len()) };
    for piece in frames.chunks(MAX_FRAME / 64) {
        decoder.handle_bytes(piece);
        if let Some(bytes) = decoder.poll_message()? {
            return attach(&bytes, payloads);
        }
    }
    Err(cut_short())
}

/// Turns a stream back into the bytes of its messages, however it was cut on the way.
///
/// It never allocates for more than the one frame whose header has arrived.
#[derive(Debug)]
pub struct Decoder {
    limit: usize,
    input: BytesMut,
    /// The message so far, how much of its latest frame is missing, and whether it ends with that.
    body: Vec<u8>,
    missing: usize,
    is_last: bool,
}

impl Decoder {
    /// A decoder that refuses messages of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, input: BytesMut::new(), body: Vec::new(), missing: 0, is_last: false }
    }

    /// Takes the next bytes of the stream. Drain [`Self::poll_message`] before adding more.
    pub fn handle_bytes(&mut self, bytes: &[u8]) {
        let count = if self.input.is_empty() { self.missing.min(bytes.len()) } else { 0 };
        self.body.extend_from_slice(&bytes[..count]);
        self.missing -= count;
        self.input.extend_from_slice(&bytes[count..]);
    }

    /// The next message, once all of it has arrived. After an error, close the stream.
    pub fn poll_message(&mut self) -> Result<Option<Bytes>, FrameError> {
        loop {
            let count = self.missing.min(self.input.len());
            self.body.extend_from_slice(&self.input[..count]);
            self.input.advance(count);
            self.missing -= count;
            if self.missing == 0 && std::mem::take(&mut self.is_last) {
                return Ok(Some(std::mem::take(&mut self.body).into()));
            }
            let Some(&[version, more, length @ ..]) = self.input.first_chunk::<HEADER>() else {
                return Ok(None);
            };
            let length = u32::from_be_bytes(length) as usize;
            self.check_header(version, more, length)?;
            self.input.advance(HEADER);
            self.body.reserve(length);
            (self.missing, self.is_last) = (length, more == 0);
        }
    }

    fn check_header(&self, version: u8, more: u8, length: usize) -> Result<(), FrameError> {
        if version != VERSION {
            return Err(FrameError::Version(version));
        }
        if more > 1 || length == 0 {
            return Err(FrameError::Malformed("its header is invalid".into()));
        }
        let so_far = self.body.len().saturating_add(length);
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
    use super::*;

    const WHOLE: Payloads<Bytes> = |it| vec![it];

    fn decode(bytes: &[u8], limit: usize) -> Result<Option<Bytes>, FrameError> {
        let mut decoder = Decoder::new(limit);
        decoder.handle_bytes(bytes);
        decoder.poll_message()?.map(|it| attach(&it, WHOLE)).transpose()
    }

    #[test]
    fn messages_survive_any_cut_of_the_stream() {
        let sent = [0, 5, MAX_FRAME - 9, MAX_FRAME, 2 * MAX_FRAME + 7]
            .map(|size| (0..size).map(|i| i as u8).collect::<Bytes>());
        let stream: Vec<u8> = sent.iter().flat_map(|it| encode(it.clone(), WHOLE)).collect();
        for cut in [5, 4097, stream.len()] {
            let mut decoder = Decoder::new(3 * MAX_FRAME);
            let mut received: Vec<Bytes> = Vec::new();
            for piece in stream.chunks(cut) {
                decoder.handle_bytes(piece);
                while let Some(message) = decoder.poll_message().unwrap() {
                    received.push(attach(&message, WHOLE).unwrap());
                }
            }
            assert!(received == sent, "cut every {cut} bytes");
        }
    }

    #[test]
    fn payloads_are_not_copied_and_none_may_be_missing() {
        let each: Payloads<Vec<Bytes>> = |all| all.iter_mut().collect();
        let sent = Vec::from([WORTH_DETACHING, 0, 3].map(|size| Bytes::from(vec![7; size])));
        let bytes = Bytes::from(detach(sent.clone(), each).concat());
        let received = attach(&bytes, each).unwrap();
        assert!(received == sent && bytes.as_ptr_range().contains(&received[0].as_ptr()));
        assert_eq!(attach(&bytes.slice(..bytes.len() - 1), each), Err(cut_short()));
    }

    #[test]
    fn another_version_is_refused_by_number() {
        assert_eq!(decode(&[9, 0, 0, 0, 0, 1], 99), Err(FrameError::Version(9)));
    }

    #[test]
    fn limits_apply_before_the_body_arrives() {
        let huge_frame = decode(&[VERSION, 0, 255, 255, 255, 255], usize::MAX);
        assert!(matches!(huge_frame, Err(FrameError::TooLarge { limit: MAX_FRAME, .. })));

        let two_frames = encode(Bytes::from(vec![0; 2 * MAX_FRAME - 99]), WHOLE);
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
