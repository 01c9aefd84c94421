//! Modules inside a spec, as a mesh stores and sends it.

use rete_dataflow::{Plan, Source, Spec, Target};

const PADDING: usize = 300_000;
const TARGET: Target = Target { parallelism: 1 };

/// It names one binary module under two paths.
fn spec() -> Spec {
    let text = "(defwasm a (module \"a.wasm\")) (defwasm b (module \"b.wasm\"))".to_owned();
    let mut spec = Spec { sources: vec![Source { name: "r".into(), text }], ..Spec::default() };
    let padding = "\\fe".repeat(PADDING);
    let binary = wat::parse_str(format!("(module (data \"{padding}\"))")).unwrap();
    spec.read_modules(|_| Ok(binary.clone())).unwrap();
    assert!(spec.modules.hashes().eq([blake3::hash(&binary).to_hex().as_str()]));
    spec
}

#[test]
fn a_module_is_held_once_and_compactly() {
    let (spec, mut cbor) = (spec(), Vec::new());
    ciborium::into_writer(&spec, &mut cbor).unwrap();
    let json = serde_json::to_vec(&spec).unwrap();
    assert!((PADDING..PADDING + 1000).contains(&spec.bytes()));
    assert!(cbor.len() < PADDING + 1000 && json.len() < PADDING * 4 / 3 + 1000);
    for read in [ciborium::from_reader(&cbor[..]).unwrap(), serde_json::from_slice(&json).unwrap()]
    {
        assert!(
            Plan::new(&read, TARGET).unwrap().spec().modules.hashes().eq(spec.modules.hashes())
        );
    }
}

#[test]
fn a_module_that_is_damaged_or_missing_is_refused() {
    let json = serde_json::to_string(&spec()).unwrap();
    let damaged: Spec = serde_json::from_str(&json.replacen("/v7+", "AAAA", 1)).unwrap();
    assert_says(Plan::new(&damaged, TARGET).err().unwrap(), "do not have the hash");
    let missing = Spec { sources: damaged.sources, ..Spec::default() };
    assert_says(Plan::new(&missing, TARGET).err().unwrap(), "was not given with the rules");
}

#[test]
fn a_spec_without_modules_is_stored_without_the_field() {
    let json = serde_json::to_string(&Spec::default()).unwrap();
    assert!(!json.contains("modules"), "{json}");
    assert!(serde_json::from_str::<Spec>(&json).unwrap().modules.is_empty());
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}
