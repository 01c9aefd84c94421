//! Loads the small programs in `cases/`, each with its input and its right result.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

/// One run of `rete run rules.clp ARGS [--input input.fct]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// What the case shows.
    pub name: String,
    /// The whole program, with its file's prelude in front.
    pub rules: String,
    /// The input as CLIPS facts, if there is any.
    pub facts: Option<String>,
    /// Further files, by name.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// Further arguments of the command.
    #[serde(default)]
    pub args: Vec<String>,
    /// The lines of standard output, if they are checked.
    pub expect: Option<Vec<String>>,
    /// Whether their order counts.
    #[serde(default)]
    pub ordered: bool,
    /// The exit status.
    #[serde(default)]
    pub status: i32,
    /// Words that standard error must hold.
    #[serde(default)]
    pub stderr: Vec<String>,
}

impl Case {
    /// Says how `output` differs from the expected lines, if it does.
    pub fn output_fault(&self, output: &str) -> Option<String> {
        let mut expected: Vec<_> = self.expect.as_ref()?.iter().map(String::as_str).collect();
        let mut lines: Vec<_> = output.lines().collect();
        if !self.ordered {
            expected.sort_unstable();
            lines.sort_unstable();
        }
        (lines != expected).then(|| format!("printed {lines:?}, expected {expected:?}"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    #[serde(default)]
    prelude: String,
    case: Vec<Case>,
}

/// Loads the cases of `cases/NAME.toml`.
///
/// # Panics
/// If the file is missing or malformed.
pub fn load(name: &str) -> Vec<Case> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("cases/{name}.toml"));
    let text = std::fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut suite: Suite =
        toml::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    for case in &mut suite.case {
        case.rules.insert_str(0, &suite.prelude);
    }
    suite.case
}
