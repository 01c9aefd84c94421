//! `rete example`: the examples are built in, so that an installed `rete` needs no checkout.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};

use crate::Failure;
use crate::failure::print;

/// `samples` is a link to the workspace's `examples`, which a package gets as a copy.
static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/samples");

/// The name and the text of each section of their README.
fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    let readme = EXAMPLES.get_file("README.md").and_then(|file| file.contents_utf8());
    let sections = readme.unwrap_or_default().split("\n## ").skip(1);
    sections.filter_map(|it| it.split_once('\n')).map(|(name, text)| (name, text.trim()))
}

fn list() -> String {
    let line = |(name, text): (&str, &str)| {
        format!(
            "{name:10} {}\n",
            text.split("\n\n").next().unwrap_or_default().replace('\n', "\n           ")
        )
    };
    sections().map(line).collect()
}

pub(super) fn write(name: Option<&str>, folder: Option<PathBuf>) -> Result<(), Failure> {
    let Some(name) = name else { return print(&list()) };
    let found = sections().find(|(known, _)| *known == name).zip(EXAMPLES.get_dir(name));
    let ((_, text), files) = found.ok_or_else(|| {
        let names: Vec<_> = sections().map(|(name, _)| name).collect();
        Failure::Usage(format!("no example is named `{name}`; there are {}", names.join(", ")))
    })?;
    let folder = folder.unwrap_or_else(|| name.into());
    let shown = folder.display();
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::Input(format!(
            "{shown} is not empty; name another folder, as in `rete example {name} FOLDER`"
        )));
    }
    let written = std::fs::create_dir_all(&folder).and_then(|()| {
        std::fs::write(folder.join("README.md"), format!("# {name}\n\n{text}\n"))?;
        files.files().try_for_each(|file| {
            std::fs::write(
                folder.join(file.path().file_name().unwrap_or_default()),
                file.contents(),
            )
        })
    });
    written.map_err(|error| Failure::Input(format!("cannot write into {shown}: {error}")))?;
    let command = text.lines().find(|line| line.starts_with("rete run")).unwrap_or_default();
    print(&format!("Wrote {shown}. In that folder, run:\n  {command}\n"))
}
