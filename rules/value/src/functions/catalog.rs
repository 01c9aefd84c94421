//! Every function with its meaning and an example, from which `rete functions` and the reference are made.

use std::sync::LazyLock;

/// Each section has a heading, perhaps a line of text, and then a line for each function.
const TABLE: &str = include_str!("catalog.txt");

/// One function.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// A call, with a word in capitals for each argument.
    pub usage: &'static str,
    /// What it gives or does.
    pub meaning: &'static str,
    /// An expression, and what printing its value shows.
    pub example: &'static str,
    pub result: &'static str,
}

/// The functions of one family.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    /// What holds for all of them, in Markdown. It may be empty.
    pub note: &'static str,
    pub functions: Vec<Description>,
}

/// All functions. The last section has those of `aggregate`.
pub static CATALOG: LazyLock<Vec<Section>> =
    LazyLock::new(|| TABLE.split("\n\n").map(Section::read).collect());

impl Section {
    fn read(text: &'static str) -> Self {
        let mut lines = text.lines().peekable();
        let title = lines.next().unwrap_or_default().trim_start_matches("# ");
        let note = lines.next_if(|line| !line.starts_with('(')).unwrap_or_default();
        let function = |line: &'static str| {
            let mut columns = line.split(" ¦ ");
            let [usage, meaning, example, result] =
                std::array::from_fn(|_| columns.next().unwrap_or_default());
            Description { usage, meaning, example, result }
        };
        Self { title, note, functions: lines.map(function).collect() }
    }
}

impl Description {
    pub fn name(&self) -> &'static str {
        self.usage[1..].split([' ', ')']).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_has_every_function_and_no_other() {
        let (_, ordinary) = CATALOG.split_last().unwrap();
        let described = ordinary.iter().flat_map(|it| &it.functions).map(Description::name);
        assert_eq!(BTreeSet::from_iter(described), BTreeSet::from_iter(crate::functions::names()));
    }
}
