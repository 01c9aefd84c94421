//! `rete test`: finds the files of tests, runs them, and sums up.

mod file;
mod judge;
mod junit;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;

use crate::Failure;
use crate::failure::print;
use file::TestFile;

const SUFFIX: &str = ".test.toml";

#[derive(Args)]
pub(super) struct TestArgs {
    /// Files of tests, files of rules with tests beside them, or folders to search
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Run only the tests that have this in their name
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// How one test has ended.
struct Outcome {
    file: String,
    name: String,
    time: Duration,
    /// What was wrong, if anything.
    fault: Option<String>,
}

/// For the files of each program, the rules that no test has fired so far.
type Unfired = BTreeMap<Vec<PathBuf>, BTreeSet<String>>;

impl TestArgs {
    pub fn execute(&self) -> Result<(), Failure> {
        let (mut files, mut outcomes, mut unfired) = (BTreeSet::new(), Vec::new(), Unfired::new());
        for path in &self.paths {
            files.extend(find(path)?);
        }
        for path in &files {
            print(&format!("{}\n", path.display()))?;
            self.run_file(path, &mut outcomes, &mut unfired)?;
        }
        if outcomes.is_empty() {
            let only = self.only.as_deref().unwrap_or_default();
            return Err(Failure::Usage(format!("--only: no test has `{only}` in its name")));
        }
        for (files, rules) in
            unfired.iter().filter(|(_, rules)| !rules.is_empty() && self.only.is_none())
        {
            let files = Vec::from_iter(files.iter().map(|it| it.display().to_string())).join(", ");
            let rules = Vec::from_iter(rules.iter().map(String::as_str)).join(", ");
            print(&format!("no test fired these rules of {files}: {rules}\n"))?;
        }
        if let Some(path) = &self.junit {
            std::fs::write(path, junit::render(&outcomes)).map_err(|error| {
                Failure::Input(format!("--junit: cannot write {}: {error}", path.display()))
            })?;
        }
        let failed = outcomes.iter().filter(|it| it.fault.is_some()).count();
        print(&format!("{} passed, {failed} failed\n", outcomes.len() - failed))?;
        if failed == 0 { Ok(()) } else { Err(Failure::Input(format!("{failed} test(s) failed"))) }
    }

    fn run_file(
        &self,
        path: &Path,
        outcomes: &mut Vec<Outcome>,
        unfired: &mut Unfired,
    ) -> Result<(), Failure> {
        let mut started = Instant::now();
        let mut record = |name: &str, fault: Option<String>| {
            let details =
                fault.iter().flat_map(|it| it.lines()).map(|line| format!("       {line}\n"));
            let verdict = if fault.is_some() { "FAIL" } else { "ok  " };
            let text = format!("  {verdict} {name}\n{}", String::from_iter(details));
            let time = std::mem::replace(&mut started, Instant::now()).elapsed();
            outcomes.push(Outcome {
                file: path.display().to_string(),
                name: name.into(),
                time,
                fault,
            });
            print(&text)
        };
        let file = match TestFile::read(path) {
            Ok(file) => file,
            Err(failure) => {
                return record("reading the file and its rules", Some(failure.to_string()));
            }
        };
        let unfired = unfired.entry(file.rules.clone()).or_insert_with(|| file.rule_names.clone());
        let only = self.only.as_deref().unwrap_or_default();
        for test in file.tests.iter().filter(|it| it.name.contains(only)) {
            let result = trial::run(&file, test, |rule| _ = unfired.remove(rule));
            record(&test.name, result.err().map(|it| it.to_string()))?;
        }
        Ok(())
    }
}

/// The files of tests that an argument stands for.
fn find(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    let cannot_read =
        |path: &Path, error| Failure::Input(format!("cannot read {}: {error}", path.display()));
    if !path.metadata().map_err(|error| cannot_read(path, error))?.is_dir() {
        let is_tests = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        return Ok(vec![if is_tests { path.into() } else { path.with_extension(&SUFFIX[1..]) }]);
    }
    let (mut found, mut folders) = (Vec::new(), vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().map_err(|error| cannot_read(&folder, error))?.flatten() {
            let (name, path) = (entry.file_name().to_string_lossy().to_lowercase(), entry.path());
            // A link to a folder is not followed, so the search ends.
            if entry.file_type().is_ok_and(|it| it.is_dir()) {
                folders.extend((!name.starts_with('.')).then_some(path));
            } else if name.ends_with(SUFFIX) {
                found.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
            }
        }
    }
    if found.is_empty() {
        let path = path.display();
        return Err(Failure::Input(format!(
            "there are no tests in {path}; those of rules.clp go into rules{SUFFIX}, beside it"
        )));
    }
    Ok(found)
}
