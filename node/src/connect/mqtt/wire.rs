//! The packets of MQTT 5 and 3.1.1, as far as a client at QoS 1 needs them.

use bytes::{Buf, Bytes, BytesMut};

use crate::connect::address::Broker;

pub(super) const PING: [u8; 2] = [0xC0, 0];
pub(super) const DISCONNECT: [u8; 2] = [0xE0, 0];
/// The greatest number that a length or a subscription's id may be.
pub(super) const MAX_NUMBER: usize = (1 << 28) - 1;

/// The seconds of silence after which a broker may take the client for dead.
const KEEP_ALIVE: u16 = 60;
/// How many messages a broker may have under way: no more than can be known when they come again.
const RECEIVE_MAXIMUM: u16 = rete_protocol::replicated::MAX_FINGERPRINTS as u16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Three = 4,
    Five = 5,
}

/// What a broker keeps while the client is away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    /// Its subscriptions, and their messages.
    Session,
    /// Nothing. What it has kept so far is dropped.
    Nothing,
}

/// Those properties of MQTT 5 that matter here.
#[derive(Clone, Default)]
pub(super) struct Properties {
    pub subscription_ids: Vec<u32>,
    pub keep_alive: Option<u32>,
    pub receive_maximum: Option<u32>,
    pub maximum_qos: Option<u32>,
    pub maximum_packet: Option<u32>,
    pub lacks_subscription_ids: bool,
}

pub(super) struct Publish {
    pub topic: String,
    /// None at QoS 0.
    pub id: Option<u16>,
    pub dup: bool,
    /// Whether it comes because of a new subscription, and not because it has just been published.
    pub retain: bool,
    /// The subscriptions that it comes for, if the broker says.
    pub subscription_ids: Vec<u32>,
    pub payload: Bytes,
}

pub(super) enum Packet {
    /// Its version shows in its length.
    ConnAck {
        version: Version,
        resumed: bool,
        code: u8,
        limits: Properties,
    },
    Publish(Publish),
    /// These have a packet id and a reason code.
    PubAck(u16, u8),
    SubAck(u16, u8),
    UnsubAck(u16),
    PingResp,
    Disconnect(u8),
}

fn number(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A URL's limit keeps every text within 16 bits.
fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn packet(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = vec![kind];
    bytes.extend(number(parts.iter().map(|part| part.len()).sum()));
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    bytes
}

pub(super) fn acknowledgement(id: u16) -> Vec<u8> {
    packet(0x40, &[&id.to_be_bytes()])
}

impl Version {
    fn properties(self, bytes: &[u8]) -> Vec<u8> {
        if self == Self::Five { [&number(bytes.len()), bytes].concat() } else { Vec::new() }
    }

    pub fn connect(self, broker: &Broker, client: &str, keep: Keep) -> Vec<u8> {
        let (mut flags, mut names) = (u8::from(keep == Keep::Nothing) << 1, text(client));
        if !broker.user.is_empty() {
            flags |= 0x80;
            names.extend(text(&broker.user));
            if let Some(password) = broker.password.as_ref().filter(|it| !it.is_empty()) {
                flags |= 0x40;
                names.extend(text(password));
            }
        }
        let mut properties = [&[0x21][..], &RECEIVE_MAXIMUM.to_be_bytes()].concat();
        if keep == Keep::Session {
            // The session never expires.
            properties.extend([0x11, 0xFF, 0xFF, 0xFF, 0xFF]);
        }
        let (head, properties) = ([self as u8, flags], self.properties(&properties));
        packet(0x10, &[&text("MQTT"), &head, &KEEP_ALIVE.to_be_bytes(), &properties, &names])
    }

    /// At QoS 1, or without an id at QoS 0.
    pub fn publish(self, id: Option<u16>, topic: &str, payload: &[u8]) -> Vec<u8> {
        let (kind, id) = id.map_or((0x30, Vec::new()), |id| (0x32, id.to_be_bytes().into()));
        packet(kind, &[&text(topic), &id, &self.properties(&[]), payload])
    }

    /// In MQTT 5, a subscription that the session has already gets its retained messages only `again`.
    pub fn subscribe(self, id: u16, filter: &str, tag: Option<u32>, again: bool) -> Vec<u8> {
        let tag = tag.map(|tag| [vec![0x0B], number(tag as usize)].concat()).unwrap_or_default();
        let options = if self == Self::Five && !again { 0x11 } else { 0x01 };
        packet(0x82, &[&id.to_be_bytes(), &self.properties(&tag), &text(filter), &[options]])
    }

    pub fn unsubscribe(self, id: u16, filter: &str) -> Vec<u8> {
        packet(0xA2, &[&id.to_be_bytes(), &self.properties(&[]), &text(filter)])
    }

    /// Takes the first packet out of `buffer`, once it is all there.
    pub fn take(self, buffer: &mut BytesMut) -> Result<Option<Packet>, &'static str> {
        const MALFORMED: &str = "it sends what is not MQTT";
        let Some((&kind, mut rest)) = buffer.split_first() else { return Ok(None) };
        if ![2, 3, 4, 9, 11, 13, 14].contains(&(kind >> 4)) {
            return Err(MALFORMED);
        }
        let Some(length) = read_number(&mut rest) else {
            return if buffer.len() > 4 { Err(MALFORMED) } else { Ok(None) };
        };
        if rest.len() < length {
            return Ok(None);
        }
        buffer.advance(buffer.len() - rest.len());
        // A copy, so that a message which waits does not hold on to the whole buffer.
        let body = Bytes::copy_from_slice(&buffer.split_to(length));
        self.read(kind, body).map(Some).ok_or(MALFORMED)
    }

    fn read(self, kind: u8, mut body: Bytes) -> Option<Packet> {
        let body = &mut body;
        let properties = |body: &mut Bytes| match self {
            Self::Five => read_properties(body),
            Self::Three => Some(Properties::default()),
        };
        Some(match kind >> 4 {
            2 => {
                let (resumed, code) = (body.try_get_u8().ok()? & 1 == 1, body.try_get_u8().ok()?);
                let version = if body.is_empty() { Self::Three } else { Self::Five };
                let limits =
                    if body.is_empty() { Properties::default() } else { properties(body)? };
                Packet::ConnAck { version, resumed, code, limits }
            }
            3 => {
                let topic = String::from_utf8_lossy(&read_bytes(body)?).into_owned();
                let id = (kind & 6 != 0).then(|| body.try_get_u16()).transpose().ok()?;
                let (dup, retain) = (kind & 8 != 0, kind & 1 != 0);
                let subscription_ids = properties(body)?.subscription_ids;
                let payload = std::mem::take(body);
                Packet::Publish(Publish { topic, id, dup, retain, subscription_ids, payload })
            }
            4 => Packet::PubAck(body.try_get_u16().ok()?, body.try_get_u8().unwrap_or(0)),
            9 => {
                let (id, _) = (body.try_get_u16().ok()?, properties(body)?);
                Packet::SubAck(id, body.try_get_u8().ok()?)
            }
            11 => Packet::UnsubAck(body.try_get_u16().ok()?),
            13 => Packet::PingResp,
            _ => Packet::Disconnect(body.try_get_u8().unwrap_or(0)),
        })
    }
}

fn read_number(bytes: &mut impl Buf) -> Option<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = bytes.try_get_u8().ok()?;
        value |= usize::from(byte & 127) << shift;
        if byte < 128 {
            return Some(value);
        }
    }
    None
}

fn split(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn read_bytes(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u16().ok()?;
    split(bytes, length.into())
}

fn read_properties(body: &mut Bytes) -> Option<Properties> {
    let length = read_number(body)?;
    let (bytes, mut all) = (&mut split(body, length)?, Properties::default());
    while let Ok(name) = bytes.try_get_u8() {
        let value = match name {
            0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2A => bytes.try_get_u8().ok()?.into(),
            0x13 | 0x21..=0x23 => bytes.try_get_u16().ok()?.into(),
            0x02 | 0x11 | 0x18 | 0x27 => bytes.try_get_u32().ok()?,
            0x0B => read_number(bytes)? as u32,
            0x26 => read_bytes(bytes).and(read_bytes(bytes)).map(|_| 0)?,
            _ => read_bytes(bytes).map(|_| 0)?,
        };
        match name {
            0x0B => all.subscription_ids.push(value),
            0x13 => all.keep_alive = Some(value),
            0x21 => all.receive_maximum = Some(value),
            0x24 => all.maximum_qos = Some(value),
            0x27 => all.maximum_packet = Some(value),
            0x29 => all.lacks_subscription_ids = value == 0,
            _ => {}
        }
    }
    Some(all)
}

/// What a reason code of MQTT 5 stands for.
pub(super) fn reason(code: u8) -> String {
    let meaning = match code {
        0x83 => "the broker is not willing to accept it",
        0x85 => "the client id is not valid",
        0x87 => "not authorized",
        0x88 | 0x89 | 0x8B => "the broker is unavailable",
        0x8A => "banned",
        0x8D => "the broker has heard nothing for too long",
        0x8E => "another client has taken this client id",
        0x8F | 0x90 => "the topic is not valid",
        0x95 => "the packet is too large",
        0x96 | 0x97 | 0x9F => "a quota is used up",
        0x99 => "the payload is not valid",
        0x9B => "QoS 1 is not supported",
        0x9E => "shared subscriptions are not supported",
        0xA2 => "wildcards are not supported",
        _ => "no reason is given",
    };
    format!("{meaning} (code {code:#04x})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_taken_only_when_whole_and_no_bytes_cause_a_panic() {
        let properties = [0x0B, 0x81, 1, 0x26, 0, 1, b'k', 0, 1, b'v', 0x0B, 7];
        let body =
            [&text("a/b")[..], &[0, 9], &Version::Five.properties(&properties), &[b'x'; 200]];
        let whole = packet(0x3B, &body);
        for end in 0..whole.len() {
            assert!(matches!(Version::Five.take(&mut whole[..end].into()), Ok(None)));
        }
        let Ok(Some(Packet::Publish(it))) = Version::Five.take(&mut whole[..].into()) else {
            panic!("it is a message");
        };
        assert_eq!((&*it.topic, it.id, it.dup, it.retain), ("a/b", Some(9), true, true));
        assert_eq!((it.subscription_ids, it.payload.len()), (vec![129, 7], 200));
        for (at, byte) in (0..24).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut damaged = BytesMut::from(&whole[..]);
            damaged[at] = byte;
            _ = Version::Five.take(&mut damaged);
        }
    }
}
