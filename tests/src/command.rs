//! Runs the `rete` command as a user would.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// How a command ended.
#[derive(Debug)]
pub struct Done {
    /// Its exit status; none if a signal ended it.
    pub status: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Done {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        Self::reading(command, Stdio::null())
    }

    /// The same with this text on its standard input.
    pub fn answered(command: &mut Command, answers: &str) -> Self {
        let project = Project::new("").with("answers", answers);
        Self::reading(
            command,
            std::fs::File::open(project.0.path().join("answers")).expect("it was written").into(),
        )
    }

    fn reading(command: &mut Command, input: Stdio) -> Self {
        let output = command.stdin(input).output().expect("the command starts");
        let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The lines of standard output of a command that must have succeeded.
    #[track_caller]
    pub fn lines(&self) -> Vec<&str> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout.lines().collect()
    }

    /// The same, sorted.
    #[track_caller]
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines = self.lines();
        lines.sort_unstable();
        lines
    }

    /// Asserts the exit status, and that standard error holds each of `words`.
    #[track_caller]
    pub fn assert(&self, status: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "`{word}` is not in:\n{}", self.stderr);
        }
        self
    }
}

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The `rete` command in `folder`, with the words of `args`.
pub fn rete(folder: impl AsRef<Path>, args: &str) -> Command {
    // A test program is in `deps`, one folder below the binaries.
    let test = std::env::current_exe().expect("the test has a path");
    let mut command = Command::new(test.with_file_name("../rete"));
    command.current_dir(folder).args(args.split_whitespace());
    command
}

/// A temporary folder that holds `rules.clp` and some input.
pub struct Project(TempDir);

impl Project {
    /// A folder with these rules.
    pub fn new(rules: &str) -> Self {
        Self(TempDir::new().expect("a temporary folder")).with("rules.clp", rules)
    }

    /// Adds or replaces a file.
    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).expect("the file is written");
        self
    }

    /// The content of a file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).expect("the file exists")
    }

    /// The `rete` command in this folder.
    pub fn command(&self, args: &str) -> Command {
        rete(&self.0, args)
    }

    /// Runs `rete run rules.clp` with `args`.
    pub fn run(&self, args: &str) -> Done {
        Done::of(&mut self.command(&format!("run rules.clp {args}")))
    }
}
