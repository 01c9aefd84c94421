//! The modules of the peer import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The names from `peer` down.
type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

fn read_sources(folder: &Path, module: &Module, sources: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own =
            if name == "mod" { module.clone() } else { [&module[..], &[name.into()]].concat() };
        if path.is_dir() {
            read_sources(&path, &own, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
            // An inner module's `super` is the file itself.
            let code = lines
                .filter(|line| !line.trim().starts_with("//") && line.trim() != "use super::*;");
            sources.insert(own, code.collect());
        }
    }
}

/// Adds all that the path or the tree of paths at the start of `text` names, and gives what follows it.
fn read_tree<'a>(mut text: &'a str, mut path: Module, found: &mut Vec<Module>) -> &'a str {
    loop {
        if let Some(mut rest) = text.trim_start().strip_prefix('{') {
            while !rest.trim_start().starts_with('}') {
                rest = read_tree(rest, path.clone(), found);
                rest = rest[rest.find([',', '}']).unwrap()..].trim_start_matches(',');
            }
            return &rest.trim_start()[1..];
        }
        let word = text.trim_start();
        let (name, rest) =
            word.split_at(word.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
        match name {
            "super" => drop(path.pop()),
            "self" => {}
            _ => path.push(name.into()),
        }
        let Some(more) = rest.strip_prefix("::") else {
            found.push(path);
            return rest;
        };
        text = more;
    }
}

fn imports(sources: &BTreeMap<Module, String>) -> Graph {
    let of = |(module, text): (&Module, &String)| {
        let mut found = Vec::new();
        let parent = module[..module.len().saturating_sub(1)].to_vec();
        for (start, base) in
            [("crate::peer::", Vec::new()), ("super::", parent), ("pub use ", module.clone())]
        {
            for (at, _) in text.match_indices(start).filter(|(at, _)| !text[..*at].ends_with("::"))
            {
                read_tree(&text[at + start.len()..], base.clone(), &mut found);
            }
        }
        let file = |mut path: Module| {
            while !sources.contains_key(&path) {
                path.pop();
            }
            path
        };
        (module.clone(), found.into_iter().map(file).filter(|it| it != module).collect())
    };
    sources.iter().map(of).collect()
}

/// The modules that are left after all are taken away which import none that is left.
fn in_cycles(mut graph: Graph) -> Vec<String> {
    while let Some(leaf) = graph.iter().find(|it| it.1.iter().all(|to| !graph.contains_key(to))) {
        graph.remove(&leaf.0.clone());
    }
    graph.keys().map(|module| module.join("::")).collect()
}

#[test]
fn neither_files_nor_parts_of_the_peer_form_a_cycle() {
    let mut sources = BTreeMap::new();
    read_sources(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("../node/src/peer"),
        &Vec::new(),
        &mut sources,
    );
    let (files, mut parts) = (imports(&sources), Graph::new());
    for (from, to) in files.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))) {
        let [from, to] = [from, to].map(|it| it[..it.len().min(1)].to_vec());
        parts.entry(from.clone()).or_default().extend((from != to).then_some(to));
    }
    assert_eq!(in_cycles(files), [""; 0]);
    assert_eq!(in_cycles(parts), [""; 0]);

    *sources.get_mut(["cluster", "part"].map(String::from).as_slice()).unwrap() +=
        "use crate::peer::{lock, jobs::Jobs};";
    assert!(in_cycles(imports(&sources)).contains(&"jobs::part".into()));
}
