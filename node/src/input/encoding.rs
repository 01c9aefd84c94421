//! Turns bytes into text, for input, rules and models alike.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use rete_dataflow::MAX_SOURCE_BYTES;

/// How files start that are not text, or not of a kind that is read.
const FOREIGN: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "it is a workbook or a zip archive; save the sheet as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "it is an Office file; save it as CSV or as plain text"),
    (b"{\\rt", "it is rich text; save it as plain text"),
    (b"\x28\xb5\x2f\xfd", "it is packed with zstd; unpack it with `zstdcat`"),
    (b"\xfd7zX", "it is packed with xz; unpack it with `xzcat`"),
    (b"\xff\xfe\0\0", "it is UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "it is UTF-32; save it as UTF-8"),
    (b"PAR1\x15", "it is Parquet, which is read only from a regular file that is not gzipped"),
];

/// `raw` as UTF-8, from the encoding of its byte-order mark or else of `label`. Without either it is passed on as it is.
pub fn decoded<R: BufRead>(mut raw: R, label: Option<&str>) -> io::Result<impl Read + use<R>> {
    let start = raw.fill_buf()?;
    if let Some((_, why)) = FOREIGN.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(*why));
    }
    if label.is_none() && matches!(start, [1..=127, 0, _, 0, ..] | [0, 1..=127, 0, _, ..]) {
        return Err(io::Error::other(
            "line 1 is not UTF-8 text; save the file as UTF-8, or for input name its encoding, as in --encoding utf-16le",
        ));
    }
    DecodeReaderBytesBuilder::new()
        .encoding(label.and_then(|it| Encoding::for_label(it.as_bytes())))
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(true)
        .build_with_buffer(raw, [0; 4096])
}

/// `text` with each CRLF and each bare CR as LF.
pub fn unix_lines(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}

/// How many lines end in `bytes`.
pub fn line_ends(bytes: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
    ends.filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() as u64
}

/// The text of a file of rules or of a model, without a byte-order mark and with lines that end with LF.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    // Decoding can shorten a file, which would hide from the compiler that it was cut off.
    if bytes.len() > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than the limit of {} MiB", MAX_SOURCE_BYTES >> 20));
    }
    let mut text = Vec::new();
    decoded(bytes, None)
        .and_then(|mut it| it.read_to_end(&mut text))
        .map_err(|it| it.to_string())?;
    let text = std::str::from_utf8(&text).map_err(|error| {
        let line = 1 + line_ends(&text[..error.valid_up_to()]);
        format!("line {line} is not UTF-8 text; save the file as UTF-8")
    })?;
    Ok(unix_lines(text.into()).into_owned())
}
