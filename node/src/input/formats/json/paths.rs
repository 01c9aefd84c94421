//! Finds the values of one object of JSON by their paths, such as `user.name`, `tags[0]` or `hosts[].ip`.
//!
//! It opens only the objects and arrays that a wanted path leads into. It remembers the keys that it has met, in their
//! order, as the next record mostly has the same.

use std::collections::HashMap;
use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use crate::input::layout::loosely_equal;

/// Beyond this many paths, only wanted ones are remembered.
const MAX_PATHS: usize = 1 << 14;
/// How many keys of one object are searched one by one.
const MAX_CHILDREN: usize = 256;
/// How many paths of a record, and how deep, a message may choose from.
const MAX_LISTED: (usize, usize) = (1000, 12);
/// The path of the record itself, and the one that stands for all that are not remembered.
const ROOT: usize = 0;
const OTHER: usize = 1;

#[derive(Clone, Default)]
struct Path {
    name: String,
    /// Whether a wanted path leads into it.
    is_opened: bool,
    keys: Vec<(Box<str>, usize)>,
    /// The elements that are wanted of it, each by its index or else all.
    elements: Vec<(Option<usize>, usize)>,
    /// The latest record that has had it, and its values there.
    record: u64,
    spans: Vec<Range<usize>>,
}

#[derive(Clone)]
pub struct Paths {
    wanted: Vec<String>,
    all: Vec<Path>,
    by_name: HashMap<String, usize>,
    record: u64,
}

pub fn parser(bytes: &[u8]) -> Jiter<'_> {
    // Python and others write `NaN` for a missing number.
    Jiter::new(bytes).with_allow_inf_nan()
}

/// What follows `start` in `path`, in any letter case.
pub fn below<'a>(path: &'a str, start: &str) -> Option<&'a str> {
    path.split_at_checked(start.len()).filter(|it| it.0.eq_ignore_ascii_case(start)).map(|it| it.1)
}

fn joined(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.into() } else { format!("{parent}.{key}") }
}

impl Paths {
    pub fn new(wanted: Vec<String>) -> Self {
        let root = Path { is_opened: true, ..Path::default() };
        Self { wanted, all: vec![root, Path::default()], by_name: HashMap::new(), record: 0 }
    }

    /// The names of all that it has met, each at its number.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.all.iter().map(|it| it.name.as_str())
    }

    pub fn name(&self, path: usize) -> &str {
        &self.all[path].name
    }

    /// Where the latest record has its values.
    #[inline]
    pub fn spans(&self, path: usize) -> &[Range<usize>] {
        let path = &self.all[path];
        if path.record == self.record { &path.spans } else { &[] }
    }

    /// The values of the latest record, `text`, into which no wanted path leads. Each has its path, and they are in
    /// order. None if the keys alone do not settle which of them a path has.
    pub fn values(&self, text: &str) -> Option<Vec<(Range<usize>, usize)>> {
        let mut values = Vec::new();
        for (id, path) in self.all.iter().enumerate() {
            match self.spans(id) {
                [] => {}
                [span] if path.is_opened && !text[span.start..].starts_with('[') => {}
                [span] if !path.is_opened && id != OTHER => values.push((span.clone(), id)),
                _ => return None,
            }
        }
        values.sort_unstable_by_key(|it| it.0.start);
        Some(values)
    }

    /// Reads the object at the start of `bytes`, and gives its length.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<usize, JiterError> {
        self.record += 1;
        let mut json = parser(bytes);
        json.peek()?;
        self.object(&mut json, ROOT, 0).map(|()| json.current_index())
    }

    /// `base` is where the bytes of `json` start in the record.
    fn object(&mut self, json: &mut Jiter, parent: usize, base: usize) -> Result<(), JiterError> {
        let (mut next, mut expected) = (json.known_object()?, 0);
        while let Some(key) = next {
            let path = match self.all[parent].keys.get(expected) {
                Some((known, path)) if **known == *key => *path,
                _ => self.find(parent, key, &mut expected),
            };
            let peek = json.peek()?;
            self.value(json, peek, path, base)?;
            (next, expected) = (json.next_key()?, expected + 1);
        }
        Ok(())
    }

    #[inline]
    fn value(
        &mut self,
        json: &mut Jiter,
        peek: Peek,
        path: usize,
        base: usize,
    ) -> Result<(), JiterError> {
        let start = base + json.current_index();
        match peek {
            Peek::Object if self.all[path].is_opened => self.object(json, path, base)?,
            Peek::Array if self.all[path].is_opened => self.array(json, path, base)?,
            _ => json.known_skip(peek)?,
        }
        let Path { record, spans, .. } = &mut self.all[path];
        if std::mem::replace(record, self.record) != self.record || path == OTHER {
            spans.clear();
        }
        spans.push(start..base + json.current_index());
        Ok(())
    }

    fn array(&mut self, json: &mut Jiter, parent: usize, base: usize) -> Result<(), JiterError> {
        let (mut next, mut index) = (json.known_array()?, 0);
        while let Some(peek) = next {
            let start = json.current_index();
            json.known_skip(peek)?;
            for at in 0..self.all[parent].elements.len() {
                let (wanted, path) = self.all[parent].elements[at];
                if wanted.is_none_or(|it| it == index) {
                    self.value(
                        &mut parser(json.slice_to_current(start)),
                        peek,
                        path,
                        base + start,
                    )?;
                }
            }
            (next, index) = (json.array_step()?, index + 1);
        }
        Ok(())
    }

    /// Also sets where among the keys of `parent` it is.
    fn find(&mut self, parent: usize, key: &str, place: &mut usize) -> usize {
        if let Some(at) = self.all[parent].keys.iter().position(|it| *it.0 == *key) {
            *place = at;
            return self.all[parent].keys[at].1;
        }
        let path = self.named(joined(&self.all[parent].name, key));
        let keys = &mut self.all[parent].keys;
        *place = keys.len();
        keys.extend((keys.len() < MAX_CHILDREN).then(|| (key.into(), path)));
        path
    }

    fn named(&mut self, name: String) -> usize {
        if let Some(&known) = self.by_name.get(&name) {
            return known;
        }
        let rests =
            Vec::from_iter(self.wanted.iter().filter_map(|it| below(it, &name)).map(String::from));
        let is_opened = rests.iter().any(|it| it.starts_with(['.', '[']));
        if self.all.len() >= MAX_PATHS
            && !is_opened
            && !self.wanted.iter().any(|it| loosely_equal(&name, it))
        {
            return OTHER;
        }
        let mut elements = Vec::new();
        for (index, _) in rests.iter().filter_map(|it| it.strip_prefix('[')?.split_once(']')) {
            let (number, path) = (index.parse().ok(), self.named(format!("{name}[{index}]")));
            let is_new =
                (number.is_some() || index.is_empty()) && !elements.contains(&(number, path));
            elements.extend(is_new.then_some((number, path)));
        }
        self.by_name.insert(name.clone(), self.all.len());
        self.all.push(Path { name, is_opened, elements, ..Path::default() });
        self.all.len() - 1
    }
}

/// The paths of the values in `text` that a slot could hold, after `start`.
#[cold]
pub fn leaves(start: &str, text: &str) -> Vec<String> {
    fn walk(
        json: &mut Jiter,
        name: String,
        depth: usize,
        found: &mut Vec<String>,
    ) -> Result<(), JiterError> {
        match json.peek()? {
            peek if found.len() >= MAX_LISTED.0 || depth == MAX_LISTED.1 => {
                json.known_skip(peek)?
            }
            Peek::Object => {
                let mut next = json.known_object()?.map(|key| joined(&name, key));
                while let Some(path) = next {
                    walk(json, path, depth + 1, found)?;
                    next = json.next_key()?.map(|key| joined(&name, key));
                }
            }
            Peek::Array => {
                let mut next = json.known_array()?;
                match next {
                    Some(Peek::Object) => {
                        walk(json, format!("{name}[0]"), depth + 1, found)?;
                        next = json.array_step()?;
                    }
                    _ => found.push(name),
                }
                while let Some(peek) = next {
                    json.known_skip(peek)?;
                    next = json.array_step()?;
                }
            }
            peek => {
                json.known_skip(peek)?;
                found.push(name);
            }
        }
        Ok(())
    }
    let mut found = Vec::new();
    _ = walk(&mut parser(text.as_bytes()), start.into(), 0, &mut found);
    found
}
