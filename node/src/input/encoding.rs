//! Turns bytes into text, for input, rules and models alike.
//!
//! It drives `encoding_rs` itself, because `encoding_rs_io` blocks on a pipe and replaces malformed
//! bytes without a word.

use std::borrow::Cow;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use rete_dataflow::MAX_SOURCE_BYTES;

/// How many bytes [`sniff`] looks at.
pub(super) const SNIFFED: usize = 4;

/// How files start that are not text, or not of a kind that is read.
const FOREIGN: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "it is a workbook or a zip archive; save the sheet as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "it is an Office file; save it as CSV or as plain text"),
    (b"{\\rt", "it is rich text; save it as plain text"),
    (b"\x28\xb5\x2f\xfd", "it is packed with zstd; unpack it with `zstdcat`"),
    (b"\xfd7zX", "it is packed with xz; unpack it with `xzcat`"),
    (b"\xff\xfe\0\0", "it is UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "it is UTF-32; save it as UTF-8"),
];

/// The encoding that the start of a file shows, if any, and the length of its byte-order mark.
pub(super) fn sniff(start: &[u8]) -> Result<(Option<&'static Encoding>, usize), &'static str> {
    if let Some((_, why)) = FOREIGN.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(why);
    }
    Ok(match (Encoding::for_bom(start), start) {
        (Some((encoding, mark)), _) => (Some(encoding), mark),
        (None, [1..=255, 0, 1..=255, 0, ..]) => (Some(UTF_16LE), 0),
        (None, [0, 1..=255, 0, 1..=255, ..]) => (Some(UTF_16BE), 0),
        _ => (None, 0),
    })
}

/// Adds `raw` to `text` as UTF-8. What is malformed becomes a byte that UTF-8 never has, so that
/// its record is refused and not changed.
pub(super) fn transcode(decoder: &mut Decoder, mut raw: &[u8], last: bool, text: &mut Vec<u8>) {
    let mut piece = [0; 4096];
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(raw, &mut piece, last);
        text.extend_from_slice(&piece[..written]);
        raw = &raw[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => text.push(0xff),
        }
    }
}

/// A line that is not UTF-8, as Windows-1252. `None` if it reads like damaged UTF-8, or like another
/// script, whose words have no ASCII letters.
pub(super) fn western(line: &[u8]) -> Option<Cow<'_, str>> {
    let (sound, broken) = line.utf8_chunks().fold((0, 0), |(sound, broken), chunk| {
        let wide = chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        (sound + wide, broken + chunk.invalid().len())
    });
    let is_foreign = |run: &[u8]| !run.iter().any(u8::is_ascii) && run[0] != run[1];
    let is_unassigned = |byte| [0x81, 0x8d, 0x8f, 0x90, 0x9d].contains(byte);
    (sound <= broken && !line.windows(4).any(is_foreign) && !line.iter().any(is_unassigned))
        .then(|| WINDOWS_1252.decode_without_bom_handling(line).0)
}

/// `text` with each CRLF and each bare CR as LF.
pub(super) fn unix_lines(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}

/// How many lines end in `bytes`.
pub(super) fn line_ends(bytes: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
    ends.filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() as u64
}

/// The text of a file of rules or of a model, which is UTF-8, UTF-16 or Windows-1252. It has no
/// byte-order mark, and its lines end with LF.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    // Decoding can shorten a file, which would hide from the compiler that it was cut off.
    if bytes.len() > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than the limit of {} MiB", MAX_SOURCE_BYTES >> 20));
    }
    let (known, mark) = sniff(bytes)?;
    let (mut bytes, mut transcoded, mut text) = (&bytes[mark..], Vec::new(), String::new());
    if let Some(encoding) = known.filter(|&encoding| encoding != UTF_8) {
        transcode(&mut encoding.new_decoder_without_bom_handling(), bytes, true, &mut transcoded);
        bytes = &transcoded;
    }
    for line in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
        let decoded = std::str::from_utf8(line).ok().map(Cow::from);
        let Some(decoded) = decoded.or_else(|| western(line).filter(|_| known.is_none())) else {
            let line = 1 + line_ends(text.as_bytes());
            let tried = known.map_or("UTF-8 or Windows-1252", Encoding::name);
            return Err(format!("line {line} is not {tried} text; save the file as UTF-8"));
        };
        text += &decoded;
    }
    Ok(unix_lines(text.into()).into_owned())
}
