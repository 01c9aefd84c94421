//! The functions of text and of addresses. A pattern is matched by trying every way.

use std::net::IpAddr;

use super::functions::Function;
use super::value::Value;

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "str-cat" => |v| Some(string(&String::from_iter(v.iter().map(Value::printed)))),
        "starts-with" => |v| any(v, |text, part| Some(text.starts_with(part))),
        "ends-with" => |v| any(v, |text, part| Some(text.ends_with(part))),
        "contains" => |v| any(v, |text, part| Some(text.contains(part))),
        "eq-ignore-case" => {
            |v| any(v, |text, other| Some(text.to_lowercase() == other.to_lowercase()))
        }
        "contains-ignore-case" => {
            |v| any(v, |text, part| Some(text.to_lowercase().contains(&part.to_lowercase())))
        }
        "in-cidr" => |v| any(v, in_cidr),
        "trim" => |v| {
            let unwanted = text(&v[1])?;
            Some(string(text(&v[0])?.trim_matches(|it| unwanted.contains(it))))
        },
        "split" => |v| Some(Value::Multi(text(&v[0])?.split(&text(&v[1])?).map(string).collect())),
        "wildcard-match" => |v| {
            let pattern = text(&v[0])?.replace('.', "[.]").replace('?', ".").replace('*', ".*");
            Some(Value::boolean(find(&format!("^{pattern}$"), &text(&v[1])?, 0).is_some()))
        },
        "regex-match" => |v| Some(Value::boolean(find(&text(&v[0])?, &text(&v[1])?, 0).is_some())),
        "regex-captures" => |v| {
            let whole = text(&v[1])?;
            Some(Value::Multi(
                find(&text(&v[0])?, &whole, 0)
                    .map(|(from, to)| string(&whole[from..to]))
                    .into_iter()
                    .collect(),
            ))
        },
        "regex-replace" => |v| {
            let (pattern, whole, new) = (text(&v[0])?, text(&v[1])?, text(&v[2])?);
            let (mut done, mut result) = (0, String::new());
            while let Some((from, to)) = find(&pattern, &whole, done) {
                assert!(from < to, "no test replaces an empty match");
                result += &[&whole[done..from], &new].concat();
                done = to;
            }
            Some(string(&(result + &whole[done..])))
        },
        _ => return None,
    })
}

pub fn string(text: &str) -> Value {
    Value::String(text.into())
}

pub fn text(value: &Value) -> Option<String> {
    let is_text = !matches!(value, Value::Multi(_) | Value::Address(_)) && *value != Value::nil();
    is_text.then(|| value.printed())
}

fn any(values: &[Value], holds: fn(&str, &str) -> Option<bool>) -> Option<Value> {
    let first = text(&values[0])?;
    for other in &values[1..] {
        if holds(&first, &text(other)?)? {
            return Some(Value::boolean(true));
        }
    }
    Some(Value::boolean(false))
}

fn in_cidr(address: &str, range: &str) -> Option<bool> {
    let bits = |text: &str| {
        Some(match text.parse().ok()? {
            IpAddr::V4(address) => format!("{:032b}", address.to_bits()),
            IpAddr::V6(address) => format!("{:0128b}", address.to_bits()),
        })
    };
    let (first, length) = range.split_once('/')?;
    let (address, first) = (bits(address)?, bits(first)?);
    Some(address.len() == first.len() && address.starts_with(first.get(..length.parse().ok()?)?))
}

/// The first match at `start` or later. It knows `|`, `^`, `$`, `.`, `[abc]`, `*`, `+` and `?`, in ASCII.
fn find(pattern: &str, text: &str, start: usize) -> Option<(usize, usize)> {
    let at = |from| pattern.split('|').find_map(|choice| end_of_match(choice, text, from));
    (start..=text.len()).find_map(|from| Some((from, at(from)?)))
}

fn end_of_match(pattern: &str, text: &str, at: usize) -> Option<usize> {
    let (atom, rest) = match pattern.chars().next() {
        None => return Some(at),
        Some('^') => return end_of_match(&pattern[1..], text, at).filter(|_| at == 0),
        Some('$') => return end_of_match(&pattern[1..], text, at).filter(|_| at == text.len()),
        Some('[') => pattern.split_at(pattern.find(']').expect("a class ends") + 1),
        Some(_) => pattern.split_at(1),
    };
    let (least, most, rest) = match rest.chars().next() {
        Some('*') => (0, usize::MAX, &rest[1..]),
        Some('+') => (1, usize::MAX, &rest[1..]),
        Some('?') => (0, 1, &rest[1..]),
        _ => (1, 1, rest),
    };
    let fits = |letter: &char| atom == "." || atom.trim_matches(['[', ']']).contains(*letter);
    let longest = text[at..].chars().take_while(fits).take(most).count();
    (least..=longest).rev().find_map(|count| end_of_match(rest, text, at + count))
}
