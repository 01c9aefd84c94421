//! What a sink makes of a fact: its body, and its topic or key. Values stay text wherever they are put.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::{Map, Value};

use super::SinkRecord;

/// After a slot's name, it asks for the value as JSON has it, and not for its text.
const AS_JSON: &str = ":json";

/// A fact as it is sent.
#[derive(Clone)]
pub struct Encoded {
    pub id: u64,
    pub resends: u32,
    pub body: Bytes,
    /// Its topic in MQTT, or its key in Kafka. None if that is made of one slot, which is `nil`.
    pub label: Option<String>,
}

/// What a value must not be taken for.
#[derive(Clone, Copy)]
pub enum Escape {
    Nothing,
    /// Slack's mentions and links.
    Slack,
    /// The levels and wildcards of a topic.
    Topic,
}

pub struct Encoder {
    pub body: Option<(Value, Escape)>,
    pub label: Option<(String, Escape)>,
}

/// The parts of a text with `{slot}` in it: each is plain text, or else the name of a slot.
fn parts(mut text: &str) -> impl Iterator<Item = Result<&str, &str>> {
    std::iter::from_fn(move || {
        let (part, len) = match text.find(['{', '}']) {
            _ if text.is_empty() => return None,
            Some(0) if text.starts_with("{{") || text.starts_with("}}") => (Ok(&text[..1]), 2),
            Some(0) if let Some(end) = text.find('}').filter(|&it| it > 1) => {
                (Err(&text[1..end]), end + 1)
            }
            at => at.map_or((Ok(text), text.len()), |at| (Ok(&text[..at.max(1)]), at.max(1))),
        };
        text = &text[len..];
        Some(part)
    })
}

fn strings(body: &Value) -> Vec<&str> {
    match body {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "nil".into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text_of)).join(" ").into(),
        other => other.to_string().into(),
    }
}

impl Escape {
    fn apply(self, text: &str, out: &mut String) {
        for c in text.chars() {
            match (self, c) {
                (Self::Slack, '&') => out.push_str("&amp;"),
                (Self::Slack, '<') => out.push_str("&lt;"),
                (Self::Slack, '>') => out.push_str("&gt;"),
                (Self::Topic, _)
                    if "/+#$%".contains(c) || c.is_control() || c as u32 & 0xfffe == 0xfffe =>
                {
                    out.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")))
                }
                _ => out.push(c),
            }
        }
    }
}

fn fill(text: &str, fact: &Map<String, Value>, escape: Escape) -> String {
    let mut filled = String::new();
    for part in parts(text) {
        match part {
            Ok(plain) => filled += plain,
            Err(name) => match name
                .strip_suffix(AS_JSON)
                .map_or((fact.get(name), false), |it| (fact.get(it), true))
            {
                (Some(value), true) => escape.apply(&value.to_string(), &mut filled),
                (Some(value), false) => escape.apply(&text_of(value), &mut filled),
                (None, _) => filled.extend(["{", name, "}"]),
            },
        }
    }
    filled
}

/// The name in `text`, if that is one `{slot}` and no more.
fn only_slot(text: &str) -> Option<&str> {
    let mut parts = parts(text);
    parts.next()?.err().filter(|_| parts.next().is_none())
}

fn fill_body(body: &Value, fact: &Map<String, Value>, escape: Escape) -> Value {
    match body {
        Value::String(text) => {
            match only_slot(text).and_then(|it| fact.get(it.strip_suffix(AS_JSON)?)) {
                Some(Value::String(_)) if let Escape::Slack = escape => {
                    fill(&text.replace(AS_JSON, ""), fact, escape).into()
                }
                Some(value) => value.clone(),
                None => fill(text, fact, escape).into(),
            }
        }
        Value::Array(items) => items.iter().map(|it| fill_body(it, fact, escape)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key.clone(), fill_body(it, fact, escape))).collect()
        }
        other => other.clone(),
    }
}

impl Encoder {
    /// The slots that it names.
    pub fn slots(&self) -> impl Iterator<Item = &str> {
        let texts = self
            .body
            .iter()
            .flat_map(|it| strings(&it.0))
            .chain(self.label.iter().map(|it| &*it.0));
        texts
            .flat_map(parts)
            .filter_map(Result::err)
            .map(|it| it.strip_suffix(AS_JSON).unwrap_or(it))
    }

    pub fn encode(&self, record: &SinkRecord) -> Encoded {
        let fact = self
            .slots()
            .next()
            .and_then(|_| serde_json::from_slice(&record.json).ok())
            .unwrap_or_default();
        let body = self
            .body
            .as_ref()
            .map(|(body, escape)| fill_body(body, &fact, *escape).to_string().into());
        let is_nil = |(text, escape): &&(String, _)| {
            matches!(escape, Escape::Nothing)
                && only_slot(text).is_some_and(|it| fact.get(it) == Some(&Value::Null))
        };
        let label = self
            .label
            .as_ref()
            .filter(|it| !is_nil(it))
            .map(|(text, escape)| fill(text, &fact, *escape));
        Encoded {
            id: record.id,
            resends: record.resends,
            body: body.unwrap_or_else(|| record.json.clone()),
            label,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_text_in_a_body_and_in_a_topic() {
        let json = json!({"@id": 7, "who": "<!channel> \"{n}\" $a/#", "n": [1, 2.5], "none": null})
            .to_string()
            .into();
        let record = SinkRecord { id: 7, json, resends: 0 };
        let body =
            json!({"text": "{{{@id}}} {who} {n} {none}", "raw": ["{n:json}", "{who:json}", 1]});
        let encoded = |escape| {
            let encoder = Encoder {
                body: Some((body.clone(), escape)),
                label: Some(("a/{who}/{".into(), Escape::Topic)),
            };
            let Encoded { body, label, .. } = encoder.encode(&record);
            assert_eq!(label.unwrap(), "a/<!channel> \"{n}\" %24a%2F%23/{");
            serde_json::from_slice::<Value>(&body).unwrap()
        };
        for (escape, who) in [
            (Escape::Nothing, "<!channel> \"{n}\" $a/#"),
            (Escape::Slack, "&lt;!channel&gt; \"{n}\" $a/#"),
        ] {
            assert_eq!(
                encoded(escape),
                json!({"text": format!("{{7}} {who} 1 2.5 nil"), "raw": [[1, 2.5], who, 1]})
            );
        }
    }
}
